# What CI runs under the sanitizers and the emulator, which are 4 to 40 times slower: `make brief-*`.
# The release build runs every test, and so does `make test-*`.
#
# A row is a regular expression for CTest names, then the patterns of the test functions to run. With
# no pattern the whole program runs, and with "-" none of it. The first row that matches counts.
if(VOISIN_SANITIZE MATCHES thread)
    # Tests that start threads, or that split work over the pool in many ways.
    set(brief_rows
        "conformance.cpu *thread* *beside* a_cloud_* several_devices_give* several_devices_undo* several_devices_and* large_clouds_among* farthest_points_on*"
        "io.index *beside*"
        "cpu.(scan|table|tree)"
        "cpu.search threads_that* lists_give* trees_pass*"
        "guest.cpu *fork* *thread* a_searcher_sees* a_thousand_cycles*"
        "guest.load"
        "guest.test_driver *thread* *searcher* *queued*")
elseif(CMAKE_CROSSCOMPILING_EMULATOR)
    # The NEON kernels, and a few searches through all the rest.
    set(brief_rows
        "conformance.cpu.neon a_small_search* a_walk_finds*"
        "conformance.cpu.neondot a_small_search* a_walk_finds* every_row_type* survey_* near_ties* a_cloud_*"
        "cpu.(kernels.neon.*|levels|bound|scan|table|tree)"
        "cpu.grid every_level* the_largest*"
        "cpu.search each_point* identical_rows*"
        "guest.cpu *floating_point*"
        "guest.load"
        "io.(binary|text|write|index)")
else()
    # Everything, but the conformance suite at one level: cpu.kernels.* cover the others' code.
    set(brief_rows
        "conformance.cpu.(reference|avx512vnni|neondot) -"
        ".*vulkan.* -"
        "kernels.filters.cpu a_flat_scan* a_scan_of* identical_rows*"
        "kernels.filters.cuda.* -"
        ".*")
endif()

add_custom_target(brief)

# Labels a test that is being added, or adds one for each of its patterns.
function(_voisin_add_brief name command environment)
    foreach(row IN LISTS brief_rows ITEMS ".* -")
        string(REPLACE " " ";" patterns "${row}")
        list(POP_FRONT patterns names)
        if(name MATCHES "^(${names})$")
            break()
        endif()
    endforeach()
    if(patterns STREQUAL "-")
        return()
    endif()
    list(GET command 0 program)
    if(TARGET ${program})
        add_dependencies(brief ${program})
    endif()
    if(NOT patterns)
        set_tests_properties(${name} PROPERTIES LABELS brief)
    endif()
    foreach(pattern IN LISTS patterns)
        _voisin_require_function(${pattern})
        # A configuration of their own keeps these out of a whole run.
        add_test(NAME ${name}.${pattern} CONFIGURATIONS brief COMMAND ${command} ${pattern})
        set_tests_properties(${name}.${pattern} PROPERTIES LABELS brief SKIP_RETURN_CODE 77
                             TIMEOUT 600 ENVIRONMENT "${environment}")
    endforeach()
endfunction()

# cmocka passes when a pattern picks nothing.
function(_voisin_require_function pattern)
    string(REPLACE "*" "[a-z0-9_]*" expression ${pattern})
    file(GLOB sources test_*.c)
    foreach(source IN LISTS sources)
        file(STRINGS ${source} found REGEX "^static void ${expression}\\(void")
        if(found)
            return()
        endif()
    endforeach()
    message(FATAL_ERROR "tests/Brief.cmake: no test in this folder is named ${pattern}")
endfunction()
