add_executable(first_search first_search.c)
target_link_libraries(first_search PRIVATE voisin)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/motion/CMakeLists.txt)
    add_subdirectory(motion)
endif()
