/* The queries that the int8 screen of a flat index leaves pending are sorted into sets, of those
 * that are near each other. Each round then finds the rows that a set can reach, and multiplies
 * only those in float32. */
#ifndef VS_KERNELS_VULKAN_CROWD_H
#define VS_KERNELS_VULKAN_CROWD_H

#include "kernels/vulkan/int8.h"

/* The most tiles in such a round. */
#define VS_CROWD_TILES ((int64_t)8 * VS_SPAN_TILES)

/* Whether a block of so many queries repays the dispatches. */
bool vs_crowd_pays(const vs_rows *rows, int64_t queries);

/* The size of the list of pending queries, with the bitmaps that follow it if they pay. All but the
 * list's first `queries` words must start as zeros. */
size_t vs_pending_bytes(const vs_rows *rows, int64_t queries);

/* The size of the scratch for sorting. */
size_t vs_crowd_bytes(int64_t queries);

/* Follows vs_int8_scan. */
void vs_crowd_sort(const vs_int8_block *block, vs_u64 pending, vs_u64 scratch);

#endif
