/* Takes surplus duplicates out of a scan before it starts, so that thousands of identical rows cost
 * each query little more than k do. */
#ifndef VS_KERNELS_VULKAN_DUPLICATES_H
#define VS_KERNELS_VULKAN_DUPLICATES_H

#include "kernels/vulkan/work.h"

/* The scratch for that. 0 if it would not pay. */
size_t vs_duplicates_bytes(const voisin_device *device, const vs_scan *scan);

/* Returns the scan's allowed set without those rows. It is in the scratch. */
voisin_range vs_work_drop_duplicates(vs_vulkan_work *work, const vs_scan *scan,
                                     voisin_range scratch);

#endif
