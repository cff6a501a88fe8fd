/* The arguments of the CUDA kernels that scan IVF lists.
 *
 * A segment holds its row numbers sorted by list, and the offset where each list begins. A list's
 * members are its rows in each segment in turn, and then any that are spilled to it. A "pair" here
 * is a query and one list that it probes.
 *
 * A flat index of float16 codes uses these kernels too. It has no segments and no probes: row r is
 * in list r % lists, and every query probes every list. */
#ifndef VS_KERNELS_CUDA_LIST_ARGS_H
#define VS_KERNELS_CUDA_LIST_ARGS_H

#include "kernels/cuda/args.h"

enum {
    VS_ROUND_ROWS = 1024, /* A block takes a list's members in rounds of this many. */
    VS_ROUND_HITS = 256,  /* The candidates that a block buffers in one round. */
    VS_ROUND_BYTES = 16 + 8 * VS_GATHER_TILE + 12 * VS_ROUND_ROWS + 8 * VS_ROUND_HITS,
};

typedef struct vs_cuda_list_segment {
    const int32_t *offsets, *members;
    int32_t first;
} vs_cuda_list_segment;

/* For spilled lists: each query's set of lists, of `words` words, and each row's first list. */
typedef struct vs_cuda_probed {
    uint32_t *sets; /* NULL if the scan has no spilled rows. */
    const int32_t *labels;
    int32_t words;
} vs_cuda_probed;

/* An item of work for one block: some of a list's pairs, against its members `from` to below
 * `to`. */
typedef struct vs_cuda_list_item {
    int32_t list, first_pair, pairs, from, to;
} vs_cuda_list_item;

/* Zeroed before each batch. The arrays are indexed by pass: 0 is the sample pass, and 1 the full
 * pass. */
typedef struct vs_cuda_list_counters {
    int32_t items[2], taken[2], pairs;
} vs_cuda_list_counters;

typedef struct vs_cuda_list_args {
    vs_cuda_batch_args batch;
    vs_cuda_list_segment segments[2 * VS_MAX_SEGMENTS];
    vs_cuda_sparse_filter sparse; /* For a flat index with a sparse filter: replaces the lists. */
    const int32_t *probes;
    int32_t segment_count, lists, nprobe;
    int32_t first_spilled; /* The segments from this one on have rows by their second lists. */
    vs_cuda_probed probed;

    /* A query's sample is its nearest lists: enough of them to hold both this fraction of the rows
     * that it probes, and this many rows. */
    float sample_fraction;
    int64_t sample_rows;

    vs_cuda_list_counters *counters;
    /* [list][2]. First counts each list's pairs: [0] those in their query's sample, and [1] the
     * others. vs_list_plan then replaces each count with the offset of those pairs in `pairs`. */
    int32_t *tallies;
    /* [query][probe]: 2 * the pair's index among those of its tally, plus that tally's 0 or 1. -1
     * if the list is empty. */
    int32_t *ranks;
    int32_t *pairs; /* Each pair's query, sorted by list. */
    /* Set if the batch has a crowd. For each of `pairs`: whether a row reached the threshold. */
    uint8_t *reached;
    vs_cuda_list_item *items[2];
    int32_t item_rows, most_splits;
    int32_t pass, stages;
    unsigned long long *counts; /* The scan's counts, or NULL. */
} vs_cuda_list_args;

#endif
