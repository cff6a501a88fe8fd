add_executable(first_search first_search.c)
target_link_libraries(first_search PRIVATE voisin)

add_subdirectory(motion)
