foreach(part binary text write)
    voisin_test_program(test_io_${part} voisin test_${part}.c scratch.c)
    voisin_test(io.${part} test_io_${part})
endforeach()

voisin_test_program(test_io_number voisin_objects test_number.c)
voisin_test(io.number test_io_number)

voisin_fuzz_target(fuzz_io voisin_objects fuzz.c)
