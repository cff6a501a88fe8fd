find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# voisin_test_program(NAME LIBRARY SOURCE...): LIBRARY is `voisin` for a test of the public
# interface, or `voisin_objects` for one that reaches inside.
function(voisin_test_program name library)
    add_executable(${name} ${ARGN})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
    target_link_libraries(${name} PRIVATE ${library} ${CMOCKA_LIBRARY} Threads::Threads m)
endfunction()

# voisin_test(NAME PROGRAM [VARIABLE=VALUE...]): exit status 77 means skipped.
function(voisin_test name program)
    add_test(NAME ${name} COMMAND ${program})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT "${ARGN}")
endfunction()

add_subdirectory(conformance)
add_subdirectory(cpu)
add_subdirectory(guest)
add_subdirectory(io)
add_subdirectory(cli)
