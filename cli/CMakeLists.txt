add_executable(voisin_cli
    device.c info.c input.c main.c message.c options.c output.c progress.c search.c)
target_link_libraries(voisin_cli PRIVATE voisin m)
set_target_properties(voisin_cli PROPERTIES OUTPUT_NAME voisin)
