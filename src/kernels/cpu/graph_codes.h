/* A "coder" scores the rows of a graph over grid codes or product-quantised codes, for one thread.
 * Such rows are all in one list, and have no sketches: a walk reads the codes themselves. */
#ifndef VS_KERNELS_CPU_GRAPH_CODES_H
#define VS_KERNELS_CPU_GRAPH_CODES_H

#include "kernels/cpu/batch.h"
#include "kernels/cpu/graph.h"
#include "kernels/cpu/grid_level.h"

typedef struct vs_coder {
    const vs_level *level;
    const vs_scan *scan;
    float *values, *spare, *scores;

    /* For grid codes. */
    int8_t *codes;
    uint32_t *panels;
    vs_grid_member member;
    double gain;

    /* For product-quantised codes: [part][entry], the query's terms and the entries' squares. */
    float *products, *squares;
    bool has_squares;
    float low_product, low_square; /* In an even format, the two sums for codes of 0. */
} vs_coder;

/* 0 for rows that are not such codes. */
size_t vs_coder_bytes(const vs_rows *rows);
vs_coder vs_coder_at(void *scratch, const vs_level *level, const vs_scan *scan);

/* Turns to a finite query of the scan. The result says where the codes are, and how a score gives
 * a key. */
vs_sketch_query vs_coder_begin(vs_coder *coder, int64_t query);

void vs_coder_score(const vs_coder *coder, const int32_t *rows, int count, float *scores);

/* The key that a scan of the codes gives a row. The batch has only that query. */
double vs_coder_key(const vs_coder *coder, const vs_cpu_batch *batch, int32_t row);

#endif
