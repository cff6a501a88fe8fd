# The library's objects are linked in, so that the linker can reroute their allocations.
voisin_test_program(guest voisin_objects fixture.c index_operations.c large.c operations.c
                    runner.c test_audit.c test_process.c test_resize.c test_searchers.c
                    test_sweep.c usage.c change_operations.c cloud_operations.c file_operations.c
                    bit_operations.c code_operations.c capture_operations.c auto_operations.c
                    ../support/oracle.c ../support/table.c)
voisin_plant_faults(guest)
target_link_options(guest PRIVATE LINKER:--wrap=atexit)
if(CMAKE_CROSSCOMPILING_EMULATOR)
    target_compile_definitions(guest PRIVATE EMULATED)
endif()

add_executable(guest_load load.c)
target_include_directories(guest_load PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(guest_load PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
add_dependencies(guest_load voisin)

# The test driver is on the path for the CPU too, so that loading a driver there would succeed, and
# be seen.
set(driver_folder ${PROJECT_BINARY_DIR}/test-driver)
set(find_driver LD_LIBRARY_PATH=${driver_folder})
voisin_test(guest.cpu "guest;cpu" ${find_driver})
set_tests_properties(guest.cpu PROPERTIES COST 50) # Long tests start first.
voisin_test(guest.load "guest_load;$<TARGET_FILE:voisin>" ${find_driver})

# A sanitizer adds its own libraries, symbols and thread-local storage.
if(NOT VOISIN_SANITIZE)
    add_test(NAME guest.library
             COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:voisin> -DNM=${CMAKE_NM}
                     -DREADELF=${CMAKE_READELF} "-DOBJECTS=$<TARGET_OBJECTS:voisin_objects>"
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLibrary.cmake)
endif()

if(VOISIN_HAVE_CUDA)
    add_library(test_driver SHARED driver/context.c driver/core.c driver/memory.c driver/module.c
                driver/pool.c driver/share.c driver/stream.c driver/virtual.c)
    set_target_properties(test_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                          C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${driver_folder})
    string(REGEX MATCH "[0-9]+" capability "${VOISIN_CUDA_IMAGES}")
    target_compile_definitions(test_driver PRIVATE DEFAULT_CAPABILITY=${capability})
    target_include_directories(test_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_include_directories(test_driver SYSTEM PRIVATE ${VOISIN_CUDA_INCLUDE_DIR})
    target_link_libraries(test_driver PRIVATE Threads::Threads)
    target_link_options(test_driver PRIVATE LINKER:-Bsymbolic)

    target_sources(guest PRIVATE host.c test_contexts.c test_cuda_audit.c test_driver.c test_gpus.c
                   test_imports.c test_memory.c test_pointers.c test_several.c test_staging.c
                   test_streams.c)
    add_dependencies(guest test_driver)
    add_dependencies(guest_load test_driver)
    voisin_test(guest.test_driver "guest;test-driver" ${find_driver} VK_ICD_FILENAMES=none.json)
    set_tests_properties(guest.test_driver PROPERTIES COST 100)
    # These read the card's free memory, and fill it.
    voisin_test(guest.cuda "guest;cuda")
    set_tests_properties(guest.cuda PROPERTIES RUN_SERIAL ON)
endif()

if(VOISIN_HAVE_VULKAN)
    target_sources(guest PRIVATE vulkan/kit.c vulkan/operations.c vulkan/spy.c
                   vulkan/test_allocator.c vulkan/test_budgets.c vulkan/test_cards.c
                   vulkan/test_exit.c vulkan/test_exports.c vulkan/test_marks.c
                   vulkan/test_queues.c)
    voisin_embed_glsl(guest ramp_shaders "ramp vulkan/ramp.comp" "best vulkan/ramp.comp WIDE"
                      "best vulkan/ramp.comp" "wide vulkan/ramp.comp WIDE")
    voisin_fuzz_target(fuzz_spirv voisin_objects vulkan/fuzz.c)
    voisin_lavapipe_test(guest.vulkan "guest;vulkan;!(every_*_fail*|*_may_exit_*)")
    voisin_lavapipe_test(guest.vulkan.sweep "guest;vulkan;every_*_fail*" VOISIN_TEST_SWEEP=10)
    voisin_lavapipe_test(guest.vulkan.sweep.minimum "guest;vulkan;every_!(*codes*)_fail*"
                         VOISIN_TEST_SWEEP=10 VOISIN_VULKAN_LIMITS=minimum)
    # The layer's own memory grows, and it does not outlive the start of an exit.
    voisin_lavapipe_test(guest.vulkan.bare "guest;vulkan;@(cycles_*|*_may_exit_*)"
                         VK_INSTANCE_LAYERS= VOISIN_TEST_CYCLES=100)
    if(VOISIN_HAVE_CUDA)
        voisin_lavapipe_test(guest.vulkan.twins "guest;twins" ${find_driver})
    endif()
endif()
