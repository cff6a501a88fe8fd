/* The arguments of the CUDA kernels for grid codes. A scan of them is planned as one of IVF lists
 * is: see list_args.h. Its thresholds, maxima and candidates hold minus the scores, so that higher
 * is better. */
#ifndef VS_KERNELS_CUDA_GRID_ARGS_H
#define VS_KERNELS_CUDA_GRID_ARGS_H

#include "kernels/cuda/list_args.h"
#include "kernels/grid.h"

enum {
    /* Four lanes take this many of a row's dimensions at a time. A query's int8 codes are padded
     * with zeros to a multiple of it. */
    VS_GRID_STEP = 64,
    VS_GRID_QUERIES = 64,      /* The most queries that a block multiplies at a time. */
    VS_GRID_QUEUE = 160,       /* The candidates that a warp holds before it writes them out. */
    VS_GRID_SHORT_DIM = 1024,  /* Up to this, a warp rotates a row in shared memory. */
    VS_GRID_STREAM_DIM = 4096, /* Up to this, the streaming scan's query is in shared memory. */
    VS_GRID_FIXED_BYTES = VS_GRID_QUERIES * 32 + VS_WARPS * VS_GRID_QUEUE * 12 + 128,
};

typedef struct vs_cuda_rotate_args {
    vs_grid grid;
    vs_cuda_matrix from, to;
    int32_t count;
    bool unit, inverse;
} vs_cuda_rotate_args;

typedef struct vs_cuda_coding_args {
    vs_grid grid;
    vs_cuda_matrix values, codes;
    const int32_t *labels, *indices;
    const float *origins;
    uint32_t *first_bad;
    int32_t count;
    bool l2;
} vs_cuda_coding_args;

typedef struct vs_cuda_grid_query {
    double unit; /* Turns a score into a key. */
    float norm;  /* Of the rotated query. */
} vs_cuda_grid_query;

typedef struct vs_cuda_grid_args {
    vs_cuda_list_args lists;
    vs_grid grid;
    float caution;
    const float *origins;
    const void *spilled_codes; /* With the stride of the stored ones. */
    float *rotated;            /* The queries, packed. */
    vs_cuda_grid_query *queries;
    int8_t
        *long_queries; /* For the streaming scan, above VS_GRID_STREAM_DIM: one for each block. */

    int32_t pitch;       /* The bytes between two queries' int8 codes. */
    int32_t tile;        /* The queries that a block multiplies at a time: a multiple of 8. */
    int32_t stride;      /* The sample pass takes one of a list's rows in this many. */
    int32_t group_tiles; /* A thread's rows in this many tiles share one of the sample's maxima. */
} vs_cuda_grid_args;

typedef struct vs_cuda_rerank_args {
    vs_cuda_batch_args batch;
    const int32_t *candidates;
    const double *bounds;
    int32_t *settled;
    unsigned long long *counts;
    double limit;
    int32_t depth;
} vs_cuda_rerank_args;

#endif
