voisin_test_program(conformance voisin filters.c model.c readers.c suite.c test_arrays.c test_clouds.c
                    test_devices.c test_float16.c test_float64.c test_ids.c test_index.c test_ivf.c test_kmeans.c
                    test_auto.c test_hamming.c test_model.c test_radius.c test_recall.c
                    codes.c model_estimates.c test_codes.c test_refine.c graphs.c test_graph.c
                    test_counts.c test_postponed.c test_pq.c test_results.c test_runtime.c test_signed_ids.c test_filters.c
                    test_changes.c shapes.c test_batches.c test_farthest.c test_int8.c test_spill.c
                    walks.c test_graph_codes.c
                    ../support/oracle.c ../support/table.c)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(levels reference neon neondot)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(levels reference avx2 avx512vnni)
else()
    set(levels reference)
endif()
# The reference is the same C everywhere, and takes minutes under an emulator.
if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT levels STREQUAL reference)
    list(REMOVE_ITEM levels reference)
endif()
# All levels share the code that threads run, and each takes minutes under ThreadSanitizer.
if(VOISIN_SANITIZE MATCHES thread)
    set(levels "")
    voisin_test(conformance.cpu conformance VOISIN_TEST_DEVICE=cpu)
endif()
foreach(level IN LISTS levels)
    set(variant "")
    if(level STREQUAL reference AND NOT levels STREQUAL reference)
        set(variant VOISIN_TEST_VARIANT=1)
    endif()
    voisin_test(conformance.cpu.${level} conformance VOISIN_TEST_DEVICE=cpu VOISIN_SIMD=${level}
                ${variant})
endforeach()

# Wine has no GPU driver.
if(WIN32 AND CMAKE_CROSSCOMPILING)
    return()
endif()

if(VOISIN_HAVE_CUDA)
    target_compile_definitions(conformance PRIVATE HAVE_CUDA)
    voisin_embed_cuda(conformance affine_images affine.cu)
    voisin_test(conformance.cuda conformance VOISIN_TEST_DEVICE=cuda:0)
    foreach(path hopper tensor few plain)
        voisin_test(conformance.cuda.${path} conformance VOISIN_TEST_DEVICE=cuda:0
                    VOISIN_CUDA_PATH=${path})
    endforeach()
    foreach(path hopper tensor few)
        voisin_test(conformance.cuda.${path}.int8 conformance VOISIN_TEST_DEVICE=cuda:0
                    VOISIN_CUDA_PATH=${path} VOISIN_COARSE=always VOISIN_TEST_VARIANT=1)
    endforeach()
    # The code of the oldest card in the build, on whichever card is here.
    list(FILTER VOISIN_CUDA_IMAGES INCLUDE REGEX compute)
    list(GET VOISIN_CUDA_IMAGES 0 oldest)
    voisin_test(conformance.cuda.${oldest} conformance VOISIN_TEST_DEVICE=cuda:0
                VOISIN_CUDA_IMAGE=${oldest})
    # The pipelines of a T4, an RTX card and an A100.
    foreach(bytes 65536 101376 166912)
        voisin_test(conformance.cuda.shared_${bytes} conformance VOISIN_TEST_DEVICE=cuda:0
                    VOISIN_CUDA_IMAGE=${oldest} VOISIN_CUDA_SHARED=${bytes})
    endforeach()
endif()

if(VOISIN_HAVE_VULKAN)
    target_compile_definitions(conformance PRIVATE HAVE_VULKAN)
    voisin_embed_glsl(conformance affine_shaders "affine affine.comp")
    voisin_lavapipe_test(conformance.vulkan conformance)
    voisin_lavapipe_test(conformance.vulkan.minimum conformance VOISIN_VULKAN_LIMITS=minimum
                         VOISIN_TEST_VARIANT=1)
    # The int8 screen, which lavapipe has only if asked. Its matrices need Mesa 26.
    set(screened conformance "int8_*" "odd_sizes*" "ivf_finds*" "kmeans_improves*" "kmeans_labels*"
                 "thousands_of_duplicates_cost*")
    voisin_lavapipe_test(conformance.vulkan.dots "${screened};a_gpu_chooses_the_edges*"
                         VOISIN_VULKAN_PATH=dots)
    find_file(VOISIN_NEW_LAVAPIPE lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json HINTS ENV VULKAN_SDK
              PATH_SUFFIXES share/vulkan/icd.d)
    voisin_test(conformance.vulkan.matrices "${screened}" VOISIN_TEST_DEVICE=vulkan:0
                VK_ICD_FILENAMES=${VOISIN_NEW_LAVAPIPE} VOISIN_VULKAN_PATH=matrices)
    # The longest test starts first. The second then finds the shaders in Mesa's cache.
    set_tests_properties(conformance.vulkan PROPERTIES COST 200 TIMEOUT 1800)
    set_tests_properties(conformance.vulkan.minimum PROPERTIES COST 60 DEPENDS conformance.vulkan)
endif()
