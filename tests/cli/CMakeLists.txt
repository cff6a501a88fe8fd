# These tests are pytest's: `make test` runs them against the program that was built.

# Always compiled, so that it cannot rot. fuzz.c says how to run it.
add_library(fuzz_doctor_objects OBJECT fuzz.c)
target_link_libraries(fuzz_doctor_objects PRIVATE voisin_survey)
if(VOISIN_SANITIZE MATCHES "fuzzer-no-link")
    add_executable(fuzz_doctor)
    target_link_libraries(fuzz_doctor PRIVATE fuzz_doctor_objects voisin_survey)
    target_link_options(fuzz_doctor PRIVATE -fsanitize=fuzzer)
endif()

if(VOISIN_HAVE_CUDA)
    add_library(pretend MODULE pretend.c)
    target_include_directories(pretend PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_include_directories(pretend SYSTEM PRIVATE ${VOISIN_CUDA_INCLUDE_DIR})
    target_link_libraries(pretend PRIVATE test_driver)
endif()
