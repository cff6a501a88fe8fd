/* Grouping by label, for k-means, for the members of IVF lists, and for a batch's probes. */
#ifndef VS_KERNELS_VULKAN_GROUP_H
#define VS_KERNELS_VULKAN_GROUP_H

#include "kernels/vulkan/work.h"

size_t vs_grouping_bytes(int64_t count);

/* Takes `labels`, `count`, `groups` and `first` from the arguments, and fills their `order` and
 * `offsets`. Positions with a label of -1 come after the last group. */
void vs_work_group(vs_work *work, struct vs_group_args args, vs_u64 scratch);

/* The tiles of a segment with `count` rows, or of flat rows. Some of a segment's are empty. */
int64_t vs_count_tiles(const vs_rows *rows, int64_t count);

#endif
