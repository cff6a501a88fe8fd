/* All of the CUDA search kernels, compiled as one module. docs/internals/kernels-cuda.md follows a
 * batch through them. */
#include "average.cuh"
#include "cloud_scan.cuh"
#include "cloud_small.cuh"
#include "cloud_tree.cuh"
#include "codes.cuh"
#include "draw.cuh"
#include "fallback.cuh"
#include "farthest_tree.cuh"
#include "filter.cuh"
#include "finish.cuh"
#include "grid_results.cuh"
#include "group.cuh"
#include "hamming.cuh"
#include "list_fallback.cuh"
#include "match.cuh"
#include "pq.cuh"
#include "prepare.cuh"
#include "screen_few.cuh"
#include "store.cuh"
#include "tree_walk.cuh"

#if __CUDA_ARCH__ >= 750
#include "assign.cuh"
#include "cloud_screen.cuh"
#include "grid_tiles.cuh"
#include "linking.cuh"
#include "list_screen.cuh"
#include "screen_tensor.cuh"
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "screen_hopper.cuh"
#endif
