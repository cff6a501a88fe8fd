target_sources(voisin_objects PRIVATE
    columns.c csv.c fields.c file.c format.c layout.c npy.c number.c ply.c ply_header.c reader.c
    sink.c span.c target.c text.c vecs.c write.c)
