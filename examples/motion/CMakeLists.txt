# Built with Voisin, or on its own against an installed one.
if(NOT TARGET voisin::voisin)
    cmake_minimum_required(VERSION 3.22)
    project(motion C)
    find_package(voisin 0.1 REQUIRED)
    include(${voisin_DIR}/Cuda.cmake)
endif()

add_executable(motion kernels.c main.c scorer.c video.c)
target_link_libraries(motion PRIVATE voisin::voisin)
if(VOISIN_HAVE_CUDA)
    target_compile_definitions(motion PRIVATE MOTION_HAVE_CUDA)
    voisin_embed_cuda(motion motion_images kernels.cu)
endif()
