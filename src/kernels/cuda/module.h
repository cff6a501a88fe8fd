/* Search's CUDA kernels on the host: their list, and launching them. */
#ifndef VS_KERNELS_CUDA_MODULE_H
#define VS_KERNELS_CUDA_MODULE_H

#include "kernels/cuda/args.h"
#include "runtime/cuda/gpu.h"

/* Each screen's scan follows its sample, and each walk's mixed and wide forms follow it. */
typedef enum vs_cuda_kernel {
    VS_STORE,
    VS_FIT_CENTRE,
    VS_FIT_SCALE,
    VS_NARROW_ROWS,
    VS_PREPARE,
    VS_THRESHOLD,
    VS_FINISH,
    VS_PLAIN,
    VS_PLAIN_WIDE,
    VS_MERGE,
    VS_FEW_SAMPLE,
    VS_FEW_SCAN,
    VS_TENSOR_SAMPLE,
    VS_TENSOR_SCAN,
    VS_HOPPER_SAMPLE,
    VS_HOPPER_SCAN,
    VS_SORT_TILES,
    VS_SORT_TILES_WIDE,
    VS_MERGE_RUNS,
    VS_MERGE_RUNS_WIDE,
    VS_FIT_BOXES,
    VS_FIT_BOXES_WIDE,
    VS_THREAD_WALK,
    VS_THREAD_WALK_MIXED,
    VS_THREAD_WALK_WIDE,
    VS_WARP_WALK,
    VS_WARP_WALK_MIXED,
    VS_WARP_WALK_WIDE,
    VS_CUDA_KERNEL_COUNT,
} vs_cuda_kernel;

/* `device->path`: the screen for all but a few queries, and whether it is forced on those too. */
enum {
    VS_PATH_PLAIN,
    VS_PATH_FEW,
    VS_PATH_TENSOR,
    VS_PATH_HOPPER,
    VS_PATH_FORCED = 4,
};

extern const voisin_module_params vs_cuda_module;

/* Launches within one visit to the driver. After a failure the rest do nothing, and vs_launches_end
 * returns it. */
typedef struct vs_launches {
    voisin_stream *stream;
    vs_cuda_visit visit;
    CUresult result;
} vs_launches;

vs_launches vs_launches_begin(voisin_stream *stream);
void vs_launch(vs_launches *launches, vs_cuda_kernel kernel, int64_t groups_x, int64_t groups_y,
               size_t shared_bytes, const void *args);
voisin_status vs_launches_end(vs_launches *launches, const char *doing);

#endif
