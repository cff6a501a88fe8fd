/* The CPU's entries in the vs_grid_kernels table, and what their files share. */
#ifndef VS_KERNELS_CPU_GRID_CPU_H
#define VS_KERNELS_CPU_GRID_CPU_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/grid_level.h"

extern const vs_grid_kernels vs_cpu_grid;

vs_segment_sizer vs_cpu_grid_lists_bytes;
vs_segment_entry vs_cpu_grid_lists_build;
vs_scan_sizer vs_cpu_grid_scan_bytes;
vs_scan_entry vs_cpu_grid_scan;
size_t vs_cpu_grid_rerank_bytes(const voisin_device *device, const vs_rerank *rerank);
voisin_status vs_cpu_grid_rerank(voisin_stream *stream, const vs_rerank *rerank,
                                 voisin_range scratch);

/* Scales and rotates one of a scan's queries, as grid.h says. Returns what a score is multiplied by
 * to give a key, or 0 if the query is not finite. */
double vs_grid_read_query(const vs_level *level, const vs_scan *scan, int64_t q, float *to);

/* Prefetches a range of memory. */
VS_INLINE void vs_fetch(const void *start, size_t bytes)
{
    uintptr_t end = (uintptr_t)start + bytes;
    for (uintptr_t line = (uintptr_t)start / 64 * 64; line < end; line += 64)
        __builtin_prefetch((const void *)line);
}

/* The positions of one list's rows in a segment. */
typedef struct vs_grid_range {
    const int32_t *rows;    /* The row number at each position. */
    const uint32_t *panels; /* The rows from position 0 on. NULL if the segment has no copy. */
    int64_t first, end;
} vs_grid_range;

vs_grid_range vs_grid_list_in(const vs_rows *rows, const vs_segment *segment, int32_t list);

/* Makes panels of `count` stored rows. The last row is repeated to fill up its panel. */
void vs_grid_gather(const vs_level *level, const voisin_array *codes, const int32_t *numbers,
                    int64_t count, uint32_t *panels);

#endif
