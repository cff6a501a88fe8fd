/* Vulkan's search shaders, and the functions of its kernel table. docs/vulkan.md describes them. */
#ifndef VS_KERNELS_VULKAN_MODULE_H
#define VS_KERNELS_VULKAN_MODULE_H

#include <voisin/module.h>

#include "kernels/kernels.h"

/* A shader's variant for aligned, short or wide rows comes right after it. */
typedef enum vs_shader {
    VS_SHADER_CONVERT,
    VS_SHADER_MARK,
    VS_SHADER_MARK_ALIGNED,
    VS_SHADER_MARK_DOUBLE,
    VS_SHADER_COLLECT_BY_THREAD,
    VS_SHADER_COLLECT_BY_THREAD_SHORT,
    VS_SHADER_COLLECT_BY_GROUP,
    VS_SHADER_COLLECT_BY_GROUP_SHORT,
    VS_SHADER_COLLECT_ALL,
    VS_SHADER_COLLECT_ALL_SHORT,
    VS_SHADER_UNHEAP,
    VS_SHADER_WRITE_RESULTS,
    VS_SHADER_MERGE_PAIRS,
    VS_SHADER_MERGE_ENTRIES,
    VS_SHADER_MERGE_POINTS,
    VS_SHADER_MERGE_POINTS_WIDE,
    VS_SHADER_MAKE_POINTS,
    VS_SHADER_MAKE_POINTS_WIDE,
    VS_SHADER_FIT_BOXES,
    VS_SHADER_FIT_BOXES_WIDE,
    VS_SHADER_WALK,
    VS_SHADER_WALK_WIDE,
    VS_SHADER_MAKE_PAIRS,
    VS_SHADER_FIND_GROUPS,
    VS_SHADER_CUT_TILES,
    VS_SHADER_LIST_WANTED,
    VS_SHADER_MATCH_ROWS,
    VS_SHADER_FETCH_OLDEST,
    VS_SHADER_WEIGH,
    VS_SHADER_SUM,
    VS_SHADER_SCALE_SUMS,
    VS_SHADER_COUNT,
} vs_shader;

extern const voisin_module_params vs_vulkan_module;

voisin_status vs_vulkan_store(voisin_stream *stream, const voisin_array *from,
                              const voisin_array *to, voisin_range first_bad, int64_t number);
voisin_status vs_vulkan_move(voisin_stream *stream, const vs_move *move);

/* For flat and IVF rows alike. */
size_t vs_vulkan_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_vulkan_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

bool vs_vulkan_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                         bool built);
size_t vs_vulkan_tree_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                            size_t *scratch);
voisin_status vs_vulkan_tree_build(voisin_stream *stream, const vs_rows *rows,
                                   const vs_segment *tree, voisin_range scratch);
size_t vs_vulkan_tree_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_vulkan_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

size_t vs_vulkan_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                             size_t *scratch);
voisin_status vs_vulkan_lists_build(voisin_stream *stream, const vs_rows *rows,
                                    const vs_segment *segment, voisin_range scratch);

size_t vs_vulkan_match_bytes(const voisin_device *device, const vs_match *match);
voisin_status vs_vulkan_match(voisin_stream *stream, const vs_match *match, voisin_range scratch);

size_t vs_vulkan_group_bytes(const voisin_device *device, const vs_group *group);
voisin_status vs_vulkan_group(voisin_stream *stream, const vs_group *group, voisin_range scratch);

size_t vs_vulkan_average_bytes(const voisin_device *device, const vs_average *average);
voisin_status vs_vulkan_average(voisin_stream *stream, const vs_average *average,
                                voisin_range scratch);

#endif
