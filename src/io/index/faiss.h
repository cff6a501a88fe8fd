/* FAISS's index files: the numbers in them, and names for those that are refused. Each class is a
 * tag of four letters and then its fields. docs/reference/index-files.md lists them. */
#ifndef VS_IO_INDEX_FAISS_H
#define VS_IO_INDEX_FAISS_H

#include "io/index/format.h"

enum {
    VS_FAISS_METRIC_IP = 0,
    VS_FAISS_METRIC_L2 = 1,
};

static inline bool vs_faiss_is(const char *tag, const char *expected)
{
    return memcmp(tag, expected, VS_TAG_BYTES) == 0;
}

/* `tags` are separated by spaces. */
static inline bool vs_faiss_is_among(const char *tag, const char *tags)
{
    while (!vs_faiss_is(tag, tags) && tags[VS_TAG_BYTES])
        tags += VS_TAG_BYTES + 1;
    return vs_faiss_is(tag, tags);
}

static inline uint64_t vs_faiss_metric(const vs_metadata *metadata)
{
    return metadata->metric == VOISIN_METRIC_IP ? VS_FAISS_METRIC_IP : VS_FAISS_METRIC_L2;
}

/* Reads a 64-bit field whose value follows from earlier ones. */
voisin_status vs_faiss_expect(vs_source *source, const char *name, size_t expected);

/* The class that has this tag, or NULL. */
const char *vs_faiss_class(const char *tag);

/* Each fails with a message that names the thing. `role` is "index", "quantizer" or the like. */
voisin_status vs_faiss_refuse_class(const char *role, const char *tag);
voisin_status vs_faiss_refuse_metric(uint64_t metric);
voisin_status vs_faiss_refuse_codes(uint64_t type);
voisin_status vs_faiss_refuse_lists(const char *tag);

/* faiss_hnsw.c: the part of an HNSW index between its header and its rows. */

/* Sets the metadata's degree and ef, given its count. The caller frees the edges, after a failure
 * too. */
voisin_status vs_faiss_read_graph(vs_source *source, vs_metadata *metadata, int32_t **edges);
voisin_status vs_faiss_write_graph(vs_saving *saving);

#endif
