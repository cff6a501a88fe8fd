/* How Vulkan's scan cuts a batch into blocks of queries, and lays out a block's scratch. */
#ifndef VS_KERNELS_VULKAN_SCAN_PLAN_H
#define VS_KERNELS_VULKAN_SCAN_PLAN_H

#include "kernels/vulkan/int8.h"

#define VS_GROUP_KEEP 8192 /* The largest k for collect_by_group.comp. */

typedef struct vs_vulkan_scan_plan {
    /* Whether the marking shader, and the collector, take the query in float64. For points the
     * collector always does, so that its keys are the same as a tree's. */
    bool f64_marks, f64_keys;
    int64_t operands;  /* Of a row of grid codes or of bits. 0 for other rows. */
    int64_t pair_work; /* The most work that one marked pair costs. */
    int64_t keep, block, tile_capacity;
    int64_t marks_at, list_at, list_capacity, record_quads; /* Offsets and sizes within a record. */
    vs_int8_plan int8; /* Its part of a record comes just before the marks. */
    /* Byte offsets into the scratch. The records come first, and so 0 means that a part is absent.
     */
    size_t grouping, visits, pending, crowd, duplicates, bytes;
} vs_vulkan_scan_plan;

vs_vulkan_scan_plan vs_vulkan_plan_scan(const voisin_device *device, const vs_scan *scan);

#endif
