/* The CPU back end's entries in the vs_kernels table, which kernels.h specifies, and the helpers
 * that several of its files share. docs/internals/kernels-cpu.md describes the whole. */
#ifndef VS_KERNELS_CPU_CPU_H
#define VS_KERNELS_CPU_CPU_H

#include "kernels/cpu/quantise.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/top_k.h"
#include "runtime/cpu/cpu.h"

vs_store_entry vs_cpu_store;
vs_move_entry vs_cpu_move;
vs_screen_sizer vs_cpu_screen_bytes;
vs_screen_entry vs_cpu_update_screen;
vs_tree_chooser vs_cpu_tree_pays;
vs_wide_tree_chooser vs_cpu_wide_tree_pays;
vs_segment_sizer vs_cpu_tree_bytes, vs_cpu_lists_bytes;
vs_segment_entry vs_cpu_tree_build, vs_cpu_lists_build;
vs_scan_sizer vs_cpu_scan_bytes, vs_cpu_tree_scan_bytes, vs_cpu_lists_scan_bytes;
vs_scan_entry vs_cpu_scan, vs_cpu_tree_scan, vs_cpu_lists_scan;
vs_scan_sizer vs_cpu_hamming_bytes;
vs_scan_entry vs_cpu_hamming;
vs_match_sizer vs_cpu_match_bytes;
vs_match_entry vs_cpu_match;
vs_tally_entry vs_cpu_tally;
vs_assign_chooser vs_cpu_assign_pays;
vs_assign_sizer vs_cpu_assign_bytes;
vs_assign_entry vs_cpu_assign;
vs_group_sizer vs_cpu_group_bytes;
vs_group_entry vs_cpu_group;
vs_average_sizer vs_cpu_average_bytes;
vs_average_entry vs_cpu_average;
vs_draw_sizer vs_cpu_draw_bytes;
vs_draw_entry vs_cpu_draw;

/* Positions `first` to below `end` in some ordering of the rows: the stored order for a flat index,
 * and the order by list for an IVF segment. */
typedef struct vs_row_range {
    const int32_t *rows;    /* The row number at each position. NULL: position i is row i. */
    const vs_panel *panels; /* With a screen: the quantised rows, from position 0 on. */
    int64_t first, end;
} vs_row_range;

/* Rounds to float16: to nearest with ties to even, and to infinity on overflow. */
uint16_t vs_round_to_half(float value);

/* The counting sort behind vs_group, for labels[first] to labels[first + count - 1]. */
void vs_sort_by_label(const int32_t *labels, int64_t first, int64_t count, int64_t groups,
                      int32_t *order, int32_t *offsets);

bool vs_row_is_finite(const voisin_array *from, int64_t row);

/* Each converts one row of an array, and returns whether the row is finite in float32. */
bool vs_row_to_f32(const voisin_array *from, int64_t row, float *to);
bool vs_row_to_f64(const voisin_array *from, int64_t row, double *to);

/* Writes query q's row of each of the scan's outputs, from a list that has been sorted. */
void vs_write_results(const vs_scan *scan, int64_t q, const vs_top_k *top_k);

/* These read the screen of rows that have one, once vs_cpu_update_screen has filled it. */
vs_cpu_quantiser vs_screen_quantiser(const vs_level *level, const vs_rows *rows);
const vs_panel *vs_screen_panels(const vs_rows *rows);

/* Quantises the rows in a range into the range's panels. The positions before `range.first` must
 * have been quantised already. */
void vs_screen_quantise(const voisin_device *device, const vs_rows *rows, vs_row_range range);

static inline const vs_level *vs_level_of(const voisin_device *device)
{
    return vs_levels[device->path];
}

/* An atomic minimum. */
static inline void vs_lower_word(_Atomic uint32_t *word, uint32_t value)
{
    uint32_t seen = atomic_load(word);
    while (value < seen && !atomic_compare_exchange_weak(word, &seen, value))
        continue;
}

/* How many items a task needs to be worth waking a thread, if each item touches `elements`
 * numbers. */
static inline int64_t vs_task_items(int64_t elements)
{
    return 1 + (1 << 15) / elements;
}

#endif
