/* The push constants of the shaders that choose a graph's edges, in C and GLSL as args.h's are.
 * kernels/linking.h defines the arrays. */
#ifndef VS_KERNELS_VULKAN_LINKING_ARGS_H
#define VS_KERNELS_VULKAN_LINKING_ARGS_H

#include "kernels/vulkan/args.h"

#define VS_PRUNE_DEPTH 16 /* The dimensions that are in shared memory at once. */

struct vs_vulkan_linking_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix stored;
    vs_u64 heads, found, order, offsets, edges;
    vs_u64 outputs; /* The lengths or, for hashing, the hashes. */
    vs_u32 metric, degree, k, count, first;
    vs_u32 most_turns; /* How often a row may prune, to take in the rows that point to it. */
};

#endif
