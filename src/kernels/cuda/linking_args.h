/* The arguments of the CUDA kernels that choose a graph's edges. kernels/linking.h defines them. */
#ifndef VS_KERNELS_CUDA_LINKING_ARGS_H
#define VS_KERNELS_CUDA_LINKING_ARGS_H

#include "kernels/cuda/args.h"
#include "kernels/linking.h"

enum {
    VS_PRUNE_THREADS = 128, /* A block holds one candidate for each. */
    VS_HASH_LANES = 8,      /* The lanes that hash one row. */
};

typedef struct vs_cuda_linking_args {
    vs_cuda_matrix stored;
    const int32_t *heads, *found, *order, *offsets;
    int32_t *edges;
    uint16_t *lengths;
    uint32_t *hashes;
    int32_t metric, dim, degree, k;
    int32_t count, first; /* Of the heads or, for hashing, the rows. */
} vs_cuda_linking_args;

#endif
