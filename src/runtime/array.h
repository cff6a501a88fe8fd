/* Arrays that have been checked: `stride` is never 0, and `data` is set for a buffer too. */
#ifndef VS_RUNTIME_ARRAY_H
#define VS_RUNTIME_ARRAY_H

#include "runtime/buffer.h"

static inline size_t vs_array_row_bytes(const voisin_array *array)
{
    return (size_t)array->cols * voisin_type_size(array->type);
}

/* Packed rows at an offset in a buffer. */
voisin_array vs_array_at(voisin_buffer *buffer, size_t offset, voisin_type type, int64_t rows,
                         int64_t cols);

/* Rows [first, first + count). An absent array stays absent. */
voisin_array vs_array_slice(voisin_array array, int64_t first, int64_t count);

#endif
