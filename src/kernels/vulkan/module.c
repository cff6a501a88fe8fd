/* The Vulkan back end's shader module and its vs_kernels table. */
#include "kernels/vulkan/module.h"

#include <stdlib.h>

#include "base/ascii.h"
#include "base/checked.h"
#include "base/status.h"
#include "kernels/clouds.h"
#include "kernels/vulkan/grid.h"
#include "runtime/module.h"
#include "search_shaders.h"

_Static_assert(VS_POINT_DIM == 3, "the shaders' points have three coordinates");
_Static_assert(VS_SPAN_TILES *VS_TILE_ROWS == 32 * VS_GROUP_THREADS,
               "a thread has a word of a span");
_Static_assert(sizeof(struct vs_vulkan_mark_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_collect_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_convert_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_screen_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_select_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_choose_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_finish_args) <= VOISIN_MAX_CONSTANTS &&
                   sizeof(struct vs_vulkan_sample_args) <= VOISIN_MAX_CONSTANTS,
               "the largest arguments fit the push constants that every device has");

#define DESCRIBE(number, entry, source)                                                            \
    [number] = {.name = #entry,                                                                    \
                .threads = {VS_GROUP_THREADS},                                                     \
                .optional = (number) >= VS_SHADER_DOTS_SAMPLE},
static const voisin_kernel shaders[] = {VS_VULKAN_SHADERS(DESCRIBE)};

const voisin_module_params vs_vulkan_module = {
    .images = search_shaders,
    .image_count = VS_COUNT(search_shaders),
    .kernels = shaders,
    .kernel_count = VS_COUNT(shaders),
};

static bool can_take(const voisin_device *device, int path)
{
    const vs_vulkan_limits *limits = vs_vulkan_limits_of(device);
    if (path == VS_VULKAN_BY_FLOATS)
        return true;
    return limits->shared_bytes >= VS_INT8_SHARED_BYTES &&
           (path == VS_VULKAN_BY_DOTS
                ? vs_module_has(device->search_module, VS_SHADER_DOTS_SCAN)
                : vs_module_has(device->search_module, VS_SHADER_MATRICES_SCAN) &&
                      limits->int8_shape[0]);
}

static voisin_status choose_path(voisin_device *device)
{
    static const char *const names[] = {"floats", "dots", "matrices"};
    const char *wanted = getenv("VOISIN_VULKAN_PATH");
    if (!wanted || !*wanted) {
        bool dots =
            can_take(device, VS_VULKAN_BY_DOTS) && vs_vulkan_limits_of(device)->fast_dot_products;
        device->path = device->info.software                     ? VS_VULKAN_BY_FLOATS
                       : can_take(device, VS_VULKAN_BY_MATRICES) ? VS_VULKAN_BY_MATRICES
                       : dots                                    ? VS_VULKAN_BY_DOTS
                                                                 : VS_VULKAN_BY_FLOATS;
        return VOISIN_OK;
    }
    for (int path = 0; path < (int)VS_COUNT(names); path++) {
        if (!vs_ascii_equal(wanted, names[path]))
            continue;
        device->path = path | VS_VULKAN_FORCED;
        return can_take(device, path)
                   ? VOISIN_OK
                   : vs_fail(VOISIN_ERROR_UNAVAILABLE,
                             "%s: VOISIN_VULKAN_PATH is %s, which this device or this build lacks",
                             device->info.name, names[path]);
    }
    return vs_fail(VOISIN_ERROR_INVALID,
                   "VOISIN_VULKAN_PATH \"%.40s\" is not one of matrices, dots and floats", wanted);
}

static const vs_kernels table = {
    .query_granule = VS_GROUP_THREADS,
    .work_per_report = 0x1p39,
    .store = vs_vulkan_store,
    .move = vs_vulkan_move,
    .screen_bytes = vs_vulkan_screen_bytes,
    .update_screen = vs_vulkan_update_screen,
    .scan = {vs_vulkan_scan_bytes, vs_vulkan_scan},
    .hamming = {vs_vulkan_scan_bytes, vs_vulkan_scan},
    .tree_pays = vs_vulkan_tree_pays,
    .trees = {vs_vulkan_tree_bytes,
              vs_vulkan_tree_build,
              {vs_vulkan_tree_scan_bytes, vs_vulkan_tree_scan}},
    .lists = {vs_vulkan_lists_bytes, vs_vulkan_lists_build, {vs_vulkan_scan_bytes, vs_vulkan_scan}},
    .match_bytes = vs_vulkan_match_bytes,
    .match = vs_vulkan_match,
    .tally = vs_vulkan_tally,
    .assign_pays = vs_vulkan_assign_pays,
    .assign_bytes = vs_vulkan_assign_bytes,
    .assign = vs_vulkan_assign,
    .group_bytes = vs_vulkan_group_bytes,
    .group = vs_vulkan_group,
    .average_bytes = vs_vulkan_average_bytes,
    .average = vs_vulkan_average,
    .draw_bytes = vs_vulkan_draw_bytes,
    .draw = vs_vulkan_draw,
    .clouds = &vs_vulkan_clouds,
    .grid = &vs_vulkan_grid,
    .pq = &vs_vulkan_pq,
    .linking = &vs_vulkan_linking,
};

const vs_backend vs_vulkan_backend = {.kernels = &table, .choose_path = choose_path};
