/* The memory layouts, block sizes and kernel arguments that CUDA's host code and kernels share.
 * docs/internals/kernels-cuda.md follows a batch through the kernels.
 *
 * Quantised vectors are float16 or, in a coarse screen, int8. A matrix of them is cut into tiles of
 * rows and chunks of 16 bytes, and stored as [tile][chunk][row in the tile]. Any run of a tile's
 * dimensions is then contiguous, and each 8 rows of a chunk are the 128 bytes that ldmatrix and
 * wgmma load without bank conflicts. Where rows are gathered one by one, as for IVF, a tile is a
 * single row. */
#ifndef VS_KERNELS_CUDA_ARGS_H
#define VS_KERNELS_CUDA_ARGS_H

#include "kernels/pq.h"

enum {
    VS_CHUNK_DIMS = 8, /* Of float16. */
    VS_CHUNK_BYTES = 16,
    /* The depth of one matrix instruction, which is two chunks. Quantised rows are padded with
     * zeros to a multiple of it. */
    VS_STEP_DIMS = 2 * VS_CHUNK_DIMS,
    VS_ROW_TILE = 256,
    VS_QUERY_TILE = 64,
    VS_SAMPLE_RUN = 16, /* The screen's sample takes one row from each run of this many. */
    VS_FIT_ROWS = 255,  /* Rows that the quantiser is fitted to. */

    VS_THREADS = 256, /* The block size, unless the list in module.h gives another. */
    VS_WARPS = VS_THREADS / 32,
    VS_ROW_LANES = 4, /* Lanes that quantise one row together. */

    /* The sample pass keeps one maximum score for each group of this many rows: see plan_screen. */
    VS_FINE_GROUP = 8,
    VS_COARSE_GROUP = 64,
    VS_FEW_COARSE_GROUP = 32,
    /* A warp's queue of scores that passed the threshold: see collect.cuh. */
    VS_QUEUE_RECORDS = 48,
    VS_QUEUE_BYTES = VS_QUEUE_RECORDS * 40,

    VS_FEW_QUERIES = 4,

    VS_TENSOR_QUERIES = 2 * VS_QUERY_TILE,
    VS_TENSOR_CHUNKS = 4,
    VS_TENSOR_STAGE_BYTES = (VS_ROW_TILE + VS_TENSOR_QUERIES) * VS_TENSOR_CHUNKS * VS_CHUNK_BYTES,
    VS_TENSOR_SHARED = 2 * VS_TENSOR_STAGE_BYTES + VS_WARPS * VS_QUEUE_BYTES,

    VS_HOPPER_WARPGROUPS = 3,
    VS_HOPPER_THREADS = 128 * VS_HOPPER_WARPGROUPS,
    VS_HOPPER_QUERIES = VS_HOPPER_WARPGROUPS * VS_QUERY_TILE,
    VS_HOPPER_MAX_STAGES = 15,
    VS_HOPPER_STAGE_CHUNKS = 8, /* The most chunks in one stage. */
    VS_HOPPER_BARRIER_BYTES = 256,
    VS_HOPPER_FIXED_BYTES = VS_HOPPER_BARRIER_BYTES + 4 * VS_HOPPER_WARPGROUPS * VS_QUEUE_BYTES,

    VS_GATHER_TILE = 128, /* The queries, and the rows, that gather.cuh multiplies at a time. */
    VS_GATHER_CHUNKS = 8,
    VS_GATHER_STAGE_BYTES = 2 * VS_GATHER_TILE * VS_GATHER_CHUNKS * VS_CHUNK_BYTES,
    VS_GATHER_ALIGNMENT = 1024,
    VS_GATHER_MAX_STAGES = 3,

    VS_FALLBACK_QUERIES = 64,
    VS_FALLBACK_ROWS = 128,
    VS_BUCKET_BITS = 12, /* Crowded queries are sorted by a hash of this many bits. */
    VS_BUCKETS = 1 << VS_BUCKET_BITS,

    VS_WARP_RANK = 64, /* The highest rank that one warp selects, rather than a block. */

    VS_ENTRY_BYTES = 16,
    VS_SHARED_ENTRIES = 2048, /* A longer result list is sorted in global memory. */
};

typedef struct vs_cuda_matrix {
    char *data; /* NULL: absent. */
    size_t stride;
    voisin_type type;
} vs_cuda_matrix;

/* The parameters of quantisation. A row is quantised as scale * (row - centre), and for cosine is
 * normalised first. The centre is in the vs_cuda_screen. */
typedef struct vs_cuda_quantiser {
    double scale; /* A power of two. */
    double centre_norm;
    /* The rho of the l2 bound in docs/internals/bounds.md. Any positive value is correct, and one
     * near the typical relative error gives the tightest bound. */
    double balance;
    double weights[VS_FIT_ROWS]; /* For cosine, while fitting: 1 / each fitted row's norm. */
} vs_cuda_quantiser;

/* The arrays in a screen's buffer. Let `product` be the inner product of a quantised query and a
 * quantised row. Apart from the query's own margin, the row's true score lies between product +
 * bias - width and product + bias. Higher scores are better. Padding rows have a bias of
 * -infinity. */
typedef struct vs_cuda_screen {
    vs_cuda_quantiser *quantiser;
    double *centre;
    void *quantised;
    float *bias, *width;
    /* Set if the rows are stored as float16 codes, which are then multiplied in place, with no
     * quantised copy. A row's product is gain * (query . code + query . (centroid - centre)). */
    float *gain;
    /* Set if the vectors are int8: what one unit of each row's codes stands for. */
    float *steps, *sample_steps;
    void *sample; /* A second copy of one row in VS_SAMPLE_RUN, spread over `sample_tiles` tiles. */
    float *sample_bias; /* Each sampled row's bias - width, which gives its lower bound. */
    int32_t tile_rows;
    int32_t tiles, sample_tiles; /* In tiles of VS_ROW_TILE rows. `sample_tiles` may be 0. */
} vs_cuda_screen;

/* The codebook of product-quantised rows, whose `centroids` are their origins. */
typedef struct vs_cuda_codebook {
    const float *entries; /* NULL for other rows. */
    int32_t bits, width;
    uint32_t reciprocal; /* A column's part is the high word of twice the column times this. */
    /* The screen multiplies each entry by `scale`, a power of two, and rounds it to float16. */
    float scale, inverse_scale;
} vs_cuda_codebook;

/* A vs_rows, as the kernels see it. */
typedef struct vs_cuda_rows {
    vs_cuda_matrix stored;
    const int64_t *ids;      /* NULL: a row's id is its number. */
    const uint32_t *allowed; /* The set of rows that may be results. NULL: all. */
    const int32_t *labels;   /* IVF only: each row's list. */
    const float *centroids;  /* Set if the rows are stored as residuals. */
    vs_cuda_codebook book;
    vs_cuda_screen screen; /* All zeros if the rows have no screen. */
    voisin_metric metric;
    int32_t count, dim, chunks;
    /* The lanes that compute one exact key together: about one for every 16 dimensions. */
    int32_t lanes;
    bool int8;
} vs_cuda_rows;

typedef struct vs_cuda_quantise_args {
    vs_cuda_rows base;
    int64_t first, end; /* The rows to quantise. Those past `base.count` become padding. */
    /* Tells vs_fit_scale to compute the quantiser's `weights`, rather than its scale. */
    bool weigh;
} vs_cuda_quantise_args;

/* The rows that a filter allows, compacted into a list in any order. If they are no more than
 * `capacity`, they are gathered one by one, and the pass over all the rows is skipped. */
typedef struct vs_cuda_sparse_filter {
    int32_t *count; /* NULL: there is no such list. */
    int32_t *rows;
    int32_t capacity;
} vs_cuda_sparse_filter;

/* For making a copy of the biases in which filtered-out rows have -infinity, as padding does. */
typedef struct vs_cuda_mask_args {
    vs_cuda_rows base;
    int64_t first, end;
    float *masked; /* The copy: for the rows from `first` on, or else for the whole sample. */
    bool sample;
    vs_cuda_sparse_filter sparse;
} vs_cuda_mask_args;

typedef struct vs_cuda_query {
    double norm;
    /* Twice the query's part of the error bound, in the units of the screen's scores. */
    float margin;
    float ideal; /* For `assign`: the score that a centroid equal to the point would have. */
    /* A threshold that every row within the scan's radius reaches. -FLT_MAX if it has no radius. */
    float floor;
    bool finite;
    bool finished; /* vs_finish_easy has written its results. */
} vs_cuda_query;

/* A row that passed a query's threshold, and the upper bound on its score. */
typedef struct vs_cuda_candidate {
    float upper;
    uint32_t row;
} vs_cuda_candidate;

/* Where a pending query sorts to, and its proven threshold. */
typedef struct vs_cuda_place {
    uint32_t bucket, rank;
    float threshold;
} vs_cuda_place;

/* The scratch for crowded queries: see crowd.cuh. */
typedef struct vs_cuda_crowd {
    /* A map for each `map_queries` of the sorted queries, which is a whole number of sets. For a
     * flat index, a map is the set of rows that its queries may need. For IVF, it has a uint64 for
     * each list, with a bit for each query that may need the list. NULL: the batch has no maps, and
     * its pending queries need every row. */
    uint32_t *maps;
    size_t map_words;
    int32_t map_queries;
    uint32_t *bucket_sizes; /* NULL: the queries are too few to be worth sorting. */
    vs_cuda_place *places;  /* In the order of `pending`. */
    /* The pending queries in their sorted order: their numbers, thresholds and, for a flat index,
     * quantised values. */
    uint32_t *sorted;
    float *thresholds;
    void *quantised;
    float *steps;
} vs_cuda_crowd;

/* One batch of queries: the argument of most kernels. Arrays are indexed by query. */
typedef struct vs_cuda_batch_args {
    vs_cuda_rows base;
    vs_cuda_matrix input, ids, distances;
    vs_epilogue epilogue;
    double radius; /* No row with a higher key is needed. It may be infinite. */
    int64_t k;
    int64_t self;                   /* Row self + i is excluded from the results of query i. */
    const vs_query_filter *filters; /* NULL: no query has its own filter. */
    int32_t count;
    int32_t keep; /* The smaller of k and the row count. */
    /* How many rows the screen must rank: `keep`, plus 1 if the query's own row is excluded. */
    int32_t need;
    bool any_order; /* As in vs_scan. */

    vs_cuda_query *queries;
    vs_cuda_matrix exact; /* The queries as float32 or float64. */
    void *quantised;
    float *steps; /* For int8, as in vs_cuda_screen. */
    int32_t query_tile;

    float *maxima;
    uint32_t maxima_count;
    /* A query's threshold is the rank-th highest of its maxima. That is proven if rank >= need, and
     * otherwise a guess that vs_finish checks. If `rank` is 0 there is no sample and no threshold,
     * and `maxima` holds the upper bound of every row. */
    int32_t rank;
    float *thresholds;
    vs_cuda_candidate *candidates;
    uint32_t *candidate_counts; /* Above `capacity` if the candidates overflowed. */
    int32_t capacity;

    void *lists; /* The result lists, if they are longer than VS_SHARED_ENTRIES. */
    int32_t list_capacity;

    /* The fallback searches the pending queries, which are those that the screen failed for, or all
     * the queries if there is no screen. A slot holds one query's result list for one slice of the
     * rows. */
    uint32_t *pending, *pending_count;
    uint32_t *items_taken; /* With a screen: how many of the fallback's items have been taken. */
    vs_cuda_crowd crowd;
    /* The lowest limit on each query's keys that any of its slices has found, as from to_ordered.
     * NULL for `assign`. */
    uint32_t *limits;
    /* For `assign`: k is 1, and `ids` already holds a good row for each pending query. */
    bool hinted;
    void *slots;
    int32_t *slot_counts;
    int32_t slot_count, slot_capacity, most_slices, fallback_blocks;
    int32_t item_queries; /* Queries in one item of work. */
} vs_cuda_batch_args;

/* One pass of the screen over tiles of quantised rows. The sample pass writes maxima, and the full
 * pass collects candidates. */
typedef struct vs_cuda_pass_args {
    const void *rows;
    const float *bias;
    const void *queries;
    const float *row_steps, *query_steps; /* NULL unless the vectors are int8. */
    int32_t tiles, slice_tiles, chunks, count;
    vs_cuda_sparse_filter sparse; /* If this list is used, the pass does nothing. */
    uint32_t first_row;           /* The row number of the first of `rows`. */
    /* The queries' own filters. NULL if there are none, or if the pass writes every row's bound. */
    const vs_query_filter *filters;

    float *maxima;
    uint32_t maxima_count;
    int32_t group_rows; /* The rows that share one maximum: 1, or a fine or a coarse group. */

    const float *thresholds; /* No row passes a threshold of NaN. */
    vs_cuda_candidate *candidates;
    uint32_t *candidate_counts;
    int32_t capacity;

    /* Hopper's and the gathered kernels' pipeline in shared memory. `resident`: the queries stay
     * there. */
    int32_t stages, stage_chunks, resident;
} vs_cuda_pass_args;

/* The marking pass. The queries of `pass` are the crowd's, and its `count` is unused. */
typedef struct vs_cuda_mark_args {
    vs_cuda_pass_args pass;
    vs_cuda_crowd crowd;
    const uint32_t *pending_count;
} vs_cuda_mark_args;

typedef struct vs_cuda_assign_args {
    vs_cuda_pass_args pass;
    vs_cuda_batch_args batch;
    bool rough;
} vs_cuda_assign_args;

#endif
