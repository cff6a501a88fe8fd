/* CUDA's kernel table, and the choice of path. */
#include "kernels/cuda/module.h"

#include <stdlib.h>
#include <strings.h>

#include "base/checked.h"
#include "base/status.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/scan.h"
#include "kernels/cuda/tree.h"
#include "kernels/cuda/tree_args.h"
#include "runtime/module.h"
#include "search_images.h"

static const voisin_kernel kernels[VS_CUDA_KERNEL_COUNT] = {
    [VS_STORE] = {.name = "vs_store", .threads = {VS_THREADS}},
    [VS_FIT_CENTRE] = {.name = "vs_fit_centre", .threads = {VS_THREADS}},
    [VS_FIT_SCALE] = {.name = "vs_fit_scale", .threads = {VS_THREADS}},
    [VS_NARROW_ROWS] = {.name = "vs_narrow_rows", .threads = {VS_THREADS}},
    [VS_PREPARE] = {.name = "vs_prepare", .threads = {VS_THREADS}},
    [VS_THRESHOLD] = {.name = "vs_threshold", .threads = {VS_THREADS}},
    [VS_FINISH] = {.name = "vs_finish", .threads = {VS_THREADS}},
    [VS_PLAIN] = {.name = "vs_plain", .threads = {VS_THREADS}},
    [VS_PLAIN_WIDE] = {.name = "vs_plain_wide", .threads = {VS_THREADS}},
    [VS_MERGE] = {.name = "vs_merge", .threads = {VS_THREADS}},
    [VS_FEW_SAMPLE] = {.name = "vs_few_sample", .threads = {VS_THREADS}},
    [VS_FEW_SCAN] = {.name = "vs_few_scan", .threads = {VS_THREADS}},
    [VS_TENSOR_SAMPLE] = {.name = "vs_tensor_sample", .threads = {VS_THREADS}, .optional = true},
    [VS_TENSOR_SCAN] = {.name = "vs_tensor_scan", .threads = {VS_THREADS}, .optional = true},
    [VS_HOPPER_SAMPLE] = {.name = "vs_hopper_sample",
                          .threads = {VS_HOPPER_THREADS},
                          .optional = true},
    [VS_HOPPER_SCAN] = {.name = "vs_hopper_scan", .threads = {VS_HOPPER_THREADS}, .optional = true},
    [VS_SORT_TILES] = {.name = "vs_sort_tiles", .threads = {VS_THREADS}},
    [VS_SORT_TILES_WIDE] = {.name = "vs_sort_tiles_wide", .threads = {VS_THREADS}},
    [VS_MERGE_RUNS] = {.name = "vs_merge_runs", .threads = {VS_THREADS}},
    [VS_MERGE_RUNS_WIDE] = {.name = "vs_merge_runs_wide", .threads = {VS_THREADS}},
    [VS_FIT_BOXES] = {.name = "vs_fit_boxes", .threads = {VS_THREADS}},
    [VS_FIT_BOXES_WIDE] = {.name = "vs_fit_boxes_wide", .threads = {VS_THREADS}},
    [VS_THREAD_WALK] = {.name = "vs_thread_walk", .threads = {VS_WALK_THREADS}},
    [VS_THREAD_WALK_MIXED] = {.name = "vs_thread_walk_mixed", .threads = {VS_WALK_THREADS}},
    [VS_THREAD_WALK_WIDE] = {.name = "vs_thread_walk_wide", .threads = {VS_WALK_THREADS}},
    [VS_WARP_WALK] = {.name = "vs_warp_walk", .threads = {VS_WALK_THREADS}},
    [VS_WARP_WALK_MIXED] = {.name = "vs_warp_walk_mixed", .threads = {VS_WALK_THREADS}},
    [VS_WARP_WALK_WIDE] = {.name = "vs_warp_walk_wide", .threads = {VS_WALK_THREADS}},
};

const voisin_module_params vs_cuda_module = {
    .images = search_images,
    .image_count = VS_COUNT(search_images),
    .kernels = kernels,
    .kernel_count = VS_COUNT(kernels),
};

vs_launches vs_launches_begin(voisin_stream *stream)
{
    vs_launches launches = {.stream = stream};
    launches.result = vs_cuda_enter(stream->device, &launches.visit);
    return launches;
}

void vs_launch(vs_launches *launches, vs_cuda_kernel kernel, int64_t groups_x, int64_t groups_y,
               size_t shared_bytes, const void *args)
{
    if (launches->result == CUDA_SUCCESS)
        launches->result = vs_cuda_launch_struct(
            launches->stream, &launches->stream->device->resident->kernels[kernel],
            (uint32_t)groups_x, (uint32_t)groups_y, (uint32_t)shared_bytes, args);
}

voisin_status vs_launches_end(vs_launches *launches, const char *doing)
{
    return vs_cuda_finish(&launches->visit, doing, launches->result);
}

static voisin_status choose_path(voisin_device *device)
{
    static const struct {
        const char *name;
        vs_cuda_kernel needs;
    } paths[] = {
        [VS_PATH_PLAIN] = {"plain", VS_PLAIN},
        [VS_PATH_FEW] = {"few", VS_FEW_SCAN},
        [VS_PATH_TENSOR] = {"tensor", VS_TENSOR_SCAN},
        [VS_PATH_HOPPER] = {"hopper", VS_HOPPER_SCAN},
    };
    const char *wanted = getenv("VOISIN_CUDA_PATH");
    if (!wanted || !*wanted) {
        device->path = vs_module_has(device->resident, VS_HOPPER_SCAN)   ? VS_PATH_HOPPER
                       : vs_module_has(device->resident, VS_TENSOR_SCAN) ? VS_PATH_TENSOR
                                                                         : VS_PATH_PLAIN;
        return VOISIN_OK;
    }
    for (int path = 0; path < (int)VS_COUNT(paths); path++) {
        if (strcasecmp(wanted, paths[path].name) != 0)
            continue;
        if (!vs_module_has(device->resident, paths[path].needs))
            return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                           "%s: VOISIN_CUDA_PATH is %s, which its kernel image, %s, does not have",
                           device->info.name, paths[path].name, device->info.image);
        device->path = path | VS_PATH_FORCED;
        return VOISIN_OK;
    }
    return vs_fail(VOISIN_ERROR_INVALID,
                   "VOISIN_CUDA_PATH \"%.40s\" is not one of hopper, tensor, few and plain",
                   wanted);
}

static const vs_kernels table = {
    .query_granule = 384, /* Whole groups of every screen. */
    .work_per_report = 0x1p43,
    .store = vs_cuda_store,
    .screen_bytes = vs_cuda_screen_bytes,
    .derive = vs_cuda_derive,
    .scan = {vs_cuda_scan_bytes, vs_cuda_scan},
    .tree_pays = vs_cuda_tree_pays,
    .trees = {vs_cuda_tree_bytes, vs_cuda_tree_build, {vs_cuda_tree_scan_bytes, vs_cuda_tree_scan}},
};

const vs_backend vs_cuda_backend = {.kernels = &table, .choose_path = choose_path};
