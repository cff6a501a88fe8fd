/* Search's CUDA kernels, as one module. docs/cuda.md follows a batch through them. */
#include "finish.cuh"
#include "narrow.cuh"
#include "plain.cuh"
#include "screen_few.cuh"
#include "store.cuh"
#include "tree_walk.cuh"

#if __CUDA_ARCH__ >= 750
#include "screen_tensor.cuh"
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "screen_hopper.cuh"
#endif
