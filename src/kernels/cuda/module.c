/* The CUDA back end's vs_kernels table, launching its kernels, and choosing a device's code
 * path. */
#include "kernels/cuda/module.h"

#include <stdlib.h>

#include "base/ascii.h"
#include "base/checked.h"
#include "base/status.h"
#include "kernels/cuda/cloud_args.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/linking_args.h"
#include "kernels/cuda/tree_args.h"
#include "runtime/module.h"
#include "search_images.h"

/* What a GPU of capability 9.0 has, and what its own kernels are planned for. */
#define HOPPER_SHARED_BYTES 232448

#define DESCRIBE(number, function, size, lacked)                                                   \
    [number] = {.name = #function, .threads = {size}, .optional = (lacked)},
static const voisin_kernel kernels[] = {VS_CUDA_KERNELS(DESCRIBE)};

const voisin_module_params vs_cuda_module = {
    .images = search_images,
    .image_count = VS_COUNT(search_images),
    .kernels = kernels,
    .kernel_count = VS_COUNT(kernels),
};

vs_cuda_launches vs_launches_begin(voisin_stream *stream)
{
    vs_cuda_launches launches = {.stream = stream};
    launches.result = vs_cuda_enter(stream->device, &launches.visit);
    return launches;
}

void vs_launch(vs_cuda_launches *launches, vs_cuda_kernel kernel, int64_t blocks_x,
               int64_t blocks_y, size_t shared_bytes, const void *args)
{
    if (launches->result == CUDA_SUCCESS)
        launches->result = vs_cuda_launch_struct(
            launches->stream, &launches->stream->device->search_module->kernels[kernel],
            (uint32_t)blocks_x, (uint32_t)blocks_y, (uint32_t)shared_bytes, args);
}

void vs_launch_threads(vs_cuda_launches *launches, vs_cuda_kernel kernel, int64_t threads,
                       const void *args)
{
    vs_launch(launches, kernel, vs_div_up(threads, VS_THREADS), 1, 0, args);
}

void vs_launch_fill(vs_cuda_launches *launches, void *to, size_t words, uint32_t word)
{
    if (launches->result == CUDA_SUCCESS)
        launches->result = vs_cu.fill((CUdeviceptr)to, word, words, launches->stream->native);
}

voisin_status vs_launches_end(vs_cuda_launches *launches, const char *doing)
{
    return vs_cuda_finish(&launches->visit, doing, launches->result);
}

int vs_cuda_matrix_path(const voisin_device *device)
{
    int path = device->path & ~VS_PATH_FORCED;
    return path == VS_PATH_FEW ? VS_PATH_FALLBACK : path;
}

static voisin_status choose_path(voisin_device *device)
{
    static const struct {
        const char *name;
        vs_cuda_kernel needs;
    } paths[] = {
        [VS_PATH_FALLBACK] = {"plain", VS_FALLBACK},
        [VS_PATH_FEW] = {"few", VS_FEW_SCAN},
        [VS_PATH_TENSOR] = {"tensor", VS_TENSOR_SCAN},
        [VS_PATH_HOPPER] = {"hopper", VS_HOPPER_SCAN},
    };
    const char *wanted = getenv("VOISIN_CUDA_PATH");
    bool has_shared = vs_cuda_gpu_of(device)->shared_bytes >= HOPPER_SHARED_BYTES;
    if (!wanted || !*wanted) {
        device->path = has_shared && vs_module_has(device->search_module, VS_HOPPER_SCAN)
                           ? VS_PATH_HOPPER
                       : vs_module_has(device->search_module, VS_TENSOR_SCAN) ? VS_PATH_TENSOR
                                                                              : VS_PATH_FALLBACK;
        return VOISIN_OK;
    }
    for (int path = 0; path < (int)VS_COUNT(paths); path++) {
        if (!vs_ascii_equal(wanted, paths[path].name))
            continue;
        if (!vs_module_has(device->search_module, paths[path].needs))
            return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                           "%s: VOISIN_CUDA_PATH is %s, which its kernel image, %s, does not have",
                           device->info.name, paths[path].name, device->info.image);
        if (path == VS_PATH_HOPPER && !has_shared)
            return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                           "%s: VOISIN_CUDA_PATH is hopper, which needs %d bytes of shared memory",
                           device->info.name, HOPPER_SHARED_BYTES);
        device->path = path | VS_PATH_FORCED;
        return VOISIN_OK;
    }
    return vs_fail(VOISIN_ERROR_INVALID,
                   "VOISIN_CUDA_PATH \"%.40s\" is not one of hopper, tensor, few and plain",
                   wanted);
}

static const vs_kernels table = {
    .query_granule = 384, /* A multiple of every screen's queries per block. */
    .work_per_report = 0x1p43,
    .store = vs_cuda_store,
    .move = vs_cuda_move,
    .screen_bytes = vs_cuda_screen_bytes,
    .update_screen = vs_cuda_update_screen,
    .coarse_limit = vs_cuda_coarse_limit,
    .scan = {vs_cuda_scan_bytes, vs_cuda_scan},
    .hamming = {vs_cuda_hamming_bytes, vs_cuda_hamming},
    .tree_pays = vs_cuda_tree_pays,
    .wide_tree_pays = vs_cuda_wide_tree_pays,
    .trees = {vs_cuda_tree_bytes, vs_cuda_tree_build, {vs_cuda_tree_scan_bytes, vs_cuda_tree_scan}},
    .lists = {vs_cuda_lists_bytes,
              vs_cuda_lists_build,
              {vs_cuda_lists_scan_bytes, vs_cuda_lists_scan}},
    .match_bytes = vs_cuda_match_bytes,
    .match = vs_cuda_match,
    .tally = vs_cuda_tally,
    .assign_quantises = true,
    .assign_bytes = vs_cuda_assign_bytes,
    .assign = vs_cuda_assign,
    .group_bytes = vs_cuda_group_bytes,
    .group = vs_cuda_group,
    .average_bytes = vs_cuda_average_bytes,
    .average = vs_cuda_average,
    .draw_bytes = vs_cuda_draw_bytes,
    .draw = vs_cuda_draw,
    .grid = &vs_cuda_grid,
    .pq = &vs_cuda_pq,
    .linking = &vs_cuda_linking,
    .clouds = &vs_cuda_clouds,
};

const vs_backend vs_cuda_backend = {.kernels = &table, .choose_path = choose_path};
