/* The entries of the CPU's kernel table, which kernels.h specifies, and what they share. */
#ifndef VS_KERNELS_CPU_CPU_H
#define VS_KERNELS_CPU_CPU_H

#include "kernels/cpu/best.h"
#include "kernels/cpu/narrow.h"
#include "kernels/kernels.h"
#include "runtime/array.h"
#include "runtime/cpu/cpu.h"

voisin_status vs_cpu_store(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                           voisin_range first_bad, int64_t number);
size_t vs_cpu_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries);
voisin_status vs_cpu_derive(voisin_stream *stream, const vs_rows *rows, int64_t first);
size_t vs_cpu_scan_bytes(const voisin_device *device, const vs_scan *scan);
voisin_status vs_cpu_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);

/* Write one row of an array as float32 or as float64. False if it is not finite in float32. */
bool vs_row_to_f32(const voisin_array *from, int64_t row, float *to);
bool vs_row_to_f64(const voisin_array *from, int64_t row, double *to);

/* Fills one query's row of each output from a sorted list. */
void vs_write_results(const vs_scan *scan, int64_t q, const vs_best *best);

/* The parts of a screen that has been derived. */
vs_frame vs_screen_frame(const vs_level *level, const vs_rows *rows);
const vs_panel *vs_screen_panels(const vs_rows *rows);

static inline const vs_level *vs_level_of(const voisin_device *device)
{
    return vs_levels[device->path];
}

static inline void *vs_row_at(const voisin_array *array, int64_t row)
{
    return (char *)array->data + (size_t)row * array->stride;
}

/* How many items make a task that repays waking a thread, when each touches `elements` numbers. */
static inline int64_t vs_task_items(int64_t elements)
{
    return 1 + (1 << 15) / elements;
}

#endif
