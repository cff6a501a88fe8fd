foreach(part binary text write)
    voisin_test_program(test_io_${part} voisin test_${part}.c scratch.c)
    voisin_test(io.${part} test_io_${part})
endforeach()

voisin_test_program(test_io_number voisin_objects test_number.c)
voisin_test(io.number test_io_number)

# Always compiled, so that it cannot rot. fuzz.c says how to run it.
add_library(fuzz_io_objects OBJECT fuzz.c)
target_link_libraries(fuzz_io_objects PRIVATE voisin_objects)
if(VOISIN_SANITIZE MATCHES "fuzzer-no-link")
    add_executable(fuzz_io)
    target_link_libraries(fuzz_io PRIVATE fuzz_io_objects voisin_objects)
    target_link_options(fuzz_io PRIVATE -fsanitize=fuzzer)
endif()
