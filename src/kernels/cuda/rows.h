/* Storing rows on a CUDA GPU and deriving their screen. kernels.h describes the table's entries. */
#ifndef VS_KERNELS_CUDA_ROWS_H
#define VS_KERNELS_CUDA_ROWS_H

#include "base/checked.h"
#include "kernels/cuda/args.h"

static inline vs_matrix vs_matrix_of(const voisin_array *array)
{
    return (vs_matrix){.data = array->data, .stride = array->stride, .type = array->type};
}

#define VS_LONGEST_LIST (1 << 30)

/* Entries in a list that holds the best `keep`, takes up to `step` more at a time, and is not cut
 * back too often. */
static inline int64_t vs_list_room(int64_t keep, int64_t step)
{
    return vs_round_up(keep + VS_MAX(keep / 2, step) + step, step);
}

/* Lays out the next part of a buffer, like vs_size_take. `start` is NULL when only measuring. */
void *vs_cuda_carve(char *start, size_t *end, int64_t count, size_t size);

/* The rows as kernels see them. */
vs_base vs_cuda_base(const vs_rows *rows);

voisin_status vs_cuda_store(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                            voisin_range first_bad, int64_t number);
size_t vs_cuda_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries);
voisin_status vs_cuda_derive(voisin_stream *stream, const vs_rows *rows, int64_t first);

#endif
