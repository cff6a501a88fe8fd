/* The arguments of the CUDA kernels that do not search: those that copy, match, count, group,
 * average and draw rows. */
#ifndef VS_KERNELS_CUDA_ROW_ARGS_H
#define VS_KERNELS_CUDA_ROW_ARGS_H

#include "kernels/cuda/args.h"

enum {
    VS_DIGIT_BITS = 8,
    VS_DIGITS = 1 << VS_DIGIT_BITS,
    VS_GROUP_TILE = 8 * VS_THREADS, /* Positions that one block sorts. */
    VS_SUM_RUN = 128,               /* Positions that one thread adds up. */
};

/* For both `store` and `move`. */
typedef struct vs_cuda_move_args {
    vs_cuda_matrix from, to;
    const int32_t *indices, *labels;
    const float *centroids;
    uint32_t *first_bad, *first_rounded; /* Either may be NULL. */
    int64_t rows;
    int32_t columns; /* Elements in a row, or units if `unit` is set. */
    /* If rows are copied bit for bit: the bytes that a thread copies at once. Otherwise 0. */
    int32_t unit;
    uint32_t number;
} vs_cuda_move_args;

typedef struct vs_cuda_pq_args {
    vs_pq pq;
    vs_cuda_matrix values, codes;
    const float *book, *origins;
    const int32_t *labels, *indices;
    int32_t count;
    int32_t run; /* The fewest parts that fill whole bytes. */
} vs_cuda_pq_args;

typedef struct vs_cuda_match_args {
    const int64_t *row_ids, *wanted;
    const uint32_t *among;
    uint32_t *found, *oldest;
    /* A hash table. Each slot has an index into `wanted`, and the first row with that id. */
    uint32_t *indices, *first_rows;
    uint32_t mask;
    int64_t rows, count;
} vs_cuda_match_args;

typedef struct vs_cuda_tally_args {
    const int32_t *labels;
    const uint32_t *among;
    int32_t *sizes;
    int32_t count;
} vs_cuda_tally_args;

/* One pass of a radix sort of positions by their labels. */
typedef struct vs_cuda_group_args {
    const int32_t *labels;
    const int32_t *in; /* NULL: the positions in order. */
    int32_t *out, *offsets;
    int32_t *counts; /* [digit][tile] */
    int32_t *totals; /* [digit] */
    int32_t count, tiles, groups, shift;
} vs_cuda_group_args;

typedef struct vs_cuda_average_args {
    vs_cuda_matrix points, means;
    const int32_t *order, *offsets;
    const double *weights; /* NULL: all are 1. */
    double *gains;         /* For cosine: each point's weight over its length. */
    /* [run + group][dim]: the sum of the points that are in both that run and that group. */
    double *sums;
    double *weight_sums; /* With `weights`: one for each row of `sums`. */
    int32_t count, groups, dim;
    bool unit;
} vs_cuda_average_args;

typedef struct vs_cuda_draw_args {
    const int32_t *labels;
    const double *distances, *weights;
    int32_t *nearest, *indices;
    float *log_gaps;
    unsigned long long
        /* For each point to draw: the highest score so far in the high word, and its point in the
         * low. */
        *best;
    int32_t count, draw_count, first;
    uint32_t seed;
    bool cosine;
} vs_cuda_draw_args;

#endif
