/* What the two halves of the reader of FAISS's files share. faiss_read.c reads the classes and
 * their settings, and faiss_rows.c their rows and lists. */
#ifndef VS_IO_INDEX_FAISS_PARSER_H
#define VS_IO_INDEX_FAISS_PARSER_H

#include "io/index/faiss_codes.h"

typedef struct vs_faiss_parser {
    vs_loading *loading;
    vs_source *source;
    vs_metadata *metadata;
    size_t block_rows; /* Of a fast-scan class. Otherwise 0. */
    void *block;
    vs_rabitq rabitq; /* Of a RaBitQ class. Otherwise its bits are 0. */
    void *codes;      /* RaBitQ's, for one batch or, if `held`, for all the rows. */
    bool held;
    int64_t stated;  /* The rows that the header counts. */
    int64_t waiting; /* Rows in the batch. */
    size_t rows_at;  /* The offset of the first row. */
    void *sizes;     /* uint64: each list's rows or, if `sparse`, pairs of a list and its rows. */
    size_t filled;   /* The lists that `sizes` speaks of. */
    bool sparse, said_trained;
    void *ids;      /* int64: of the rows of an IVF index... */
    void *map;      /* ...and of an IndexIDMap. */
    int32_t *edges; /* Of an HNSW index. */
} vs_faiss_parser;

/* The bytes of a row in the file. */
static inline size_t vs_faiss_code_bytes(const vs_faiss_parser *in)
{
    return in->rabitq.bits ? vs_rabitq_bytes(in->rabitq) : vs_row_bytes(in->metadata);
}

/* Reads the length of the fast-scan blocks of this many rows. */
voisin_status vs_faiss_expect_blocks(const vs_faiss_parser *in, int64_t count);

/* Each reads all the rows: of an index without lists, or from the tag of the lists on. */
voisin_status vs_faiss_read_rows(vs_faiss_parser *in);
voisin_status vs_faiss_read_lists(vs_faiss_parser *in);

/* Hands over the rows that are waiting in the batch. */
voisin_status vs_faiss_flush_rows(vs_faiss_parser *in);

/* Gives the rows their ids. Those of a mapped index get their sections too. */
voisin_status vs_faiss_finish_rows(const vs_faiss_parser *in);

#endif
