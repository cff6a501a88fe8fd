/* Rows and their screen, as the CUDA kernels see them. */
#ifndef VS_KERNELS_CUDA_ROWS_H
#define VS_KERNELS_CUDA_ROWS_H

#include "base/checked.h"
#include "kernels/cuda/module.h"
#include "runtime/array.h"

static inline vs_matrix vs_matrix_of(const voisin_array *array)
{
    return (vs_matrix){.data = array->data, .stride = array->stride, .type = array->type};
}

/* NULL for a range with no buffer. */
static inline void *vs_cuda_address(voisin_range range)
{
    return range.buffer ? vs_range_address(range) : NULL;
}

/* Lays out the next part of a buffer, like vs_size_take. `start` is NULL when only measuring. */
void *vs_cuda_carve(char *start, size_t *end, int64_t count, size_t size);

/* Whether the matrix units can take the stored rows as they are. */
static inline bool vs_cuda_reads_codes(const vs_rows *rows)
{
    return rows->stored.type == VOISIN_TYPE_F16 && rows->stored.cols % VS_CHUNK_DIMS == 0;
}

vs_base vs_cuda_base(const vs_rows *rows);

/* Lays out the next part of a buffer as a screen whose tiles have `tile_rows` rows. */
vs_screen vs_cuda_carve_screen(char *start, size_t *end, const vs_base *base, int64_t capacity,
                               int tile_rows, bool sampled);

/* Fits the screen's centre and scale to the rows. */
void vs_launch_fit(vs_launches *launches, const vs_base *base);

/* Narrows the rows from `first` on. From 0, every place that has no row becomes padding. */
void vs_launch_narrow(vs_launches *launches, const vs_base *base, int64_t first);

#endif
