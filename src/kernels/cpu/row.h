/* Reading one stored row on the CPU, and a row's id and its bit in a set of rows.
 *
 * Grid codes and product-quantised codes have scans of their own. The rest of the CPU back end
 * reads rows through vs_row_of and vs_row_read.
 *
 * Rows that are mapped from a FAISS file may start at any byte, and may have gaps between them. */
#ifndef VS_KERNELS_CPU_ROW_H
#define VS_KERNELS_CPU_ROW_H

#include <string.h>

#include "kernels/cpu/level.h"
#include "kernels/kernels.h"
#include "runtime/array.h"

typedef struct vs_row {
    const void *values;
    bool half, f64;        /* The values are float16, or float64. With neither, they are float32. */
    bool unaligned;        /* Matters only for float32 values: they lack a float's alignment. */
    const float *centroid; /* The centroid that float16 residuals are added to, or NULL. */
} vs_row;

/* vs_row_at for an array that may be a column of codes, whose buffer may have gaps. */
static inline const void *vs_code_at(const voisin_array *array, int64_t row)
{
    const uint32_t *gaps = array->buffer ? array->buffer->gaps : NULL;
    size_t skipped = gaps ? gaps[array->offset / array->stride + (size_t)row] : 0;
    return (const char *)vs_row_at(array, row) + skipped * sizeof(uint64_t);
}

/* Whether vs_row_read decodes these rows into a buffer, rather than returning them in place. */
static inline bool vs_rows_need_decoding(const vs_rows *rows)
{
    return rows->stored.type == VOISIN_TYPE_F16 || (uintptr_t)rows->stored.data % sizeof(float);
}

/* A row of float16, float32 or float64 values, with no centroid. */
static inline vs_row vs_row_in(const voisin_array *array, int64_t row)
{
    return (vs_row){.values = vs_code_at(array, row),
                    .half = array->type == VOISIN_TYPE_F16,
                    .f64 = array->type == VOISIN_TYPE_F64,
                    .unaligned = (uintptr_t)array->data % sizeof(float)};
}

static inline vs_row vs_row_of(const vs_rows *rows, int64_t row)
{
    vs_row found = vs_row_in(&rows->stored, row);
    const voisin_array *origins = vs_origins_of(rows);
    if (origins)
        found.centroid = vs_row_at(origins, ((const int32_t *)rows->labels.data)[row]);
    return found;
}

/* Writes finite float16 values, at any alignment, as float32. Adds a centroid unless that is NULL.
 */
void vs_widen_halves(const void *halves, const float *centroid, int64_t count, float *to);

/* Returns `count` float32 values from column `first` on, of a row that is not float64. They are the
 * stored values themselves, or else are decoded into `buffer`. */
static inline const float *vs_row_read(vs_row row, int64_t first, int64_t count, float *buffer)
{
    if (!row.half && !row.unaligned)
        return (const float *)row.values + first;
    const char *bytes = row.values;
    if (row.half)
        vs_widen_halves(bytes + (size_t)first * sizeof(uint16_t),
                        row.centroid ? row.centroid + first : NULL, count, buffer);
    else
        memcpy(buffer, bytes + (size_t)first * sizeof(float), (size_t)count * sizeof(float));
    return buffer;
}

static inline double vs_row_value(vs_row row, int64_t column)
{
    float buffer;
    return row.f64 ? ((const double *)row.values)[column] : *vs_row_read(row, column, 1, &buffer);
}

#define VS_ROW_START_BYTES 512

/* Prefetches the start of a row. The hardware prefetcher fetches the rest. */
static inline __attribute__((always_inline)) void vs_row_fetch(const voisin_array *array,
                                                               int64_t row, size_t row_bytes)
{
    const char *values = vs_code_at(array, row);
    for (size_t at = 0; at < row_bytes && at < VS_ROW_START_BYTES; at += 64)
        __builtin_prefetch(values + at);
}

/* Prefetches all of a row that is needed very soon, unless it is long. */
static inline __attribute__((always_inline)) void vs_row_fetch_all(const voisin_array *array,
                                                                   int64_t row, size_t row_bytes)
{
    const char *values = vs_code_at(array, row);
    for (size_t at = 0; at < row_bytes && at < 4096; at += 64)
        vs_fetch_far(values + at);
}

static inline int64_t vs_id_of(const vs_rows *rows, int64_t row)
{
    return rows->ids.type == VOISIN_TYPE_NONE ? row : ((const int64_t *)rows->ids.data)[row];
}

/* The range must have a buffer. */
static inline void *vs_host_address(voisin_range range)
{
    return (char *)range.buffer->address + range.offset;
}

/* Returns NULL for the set of all rows. */
static inline uint32_t *vs_set_words(voisin_range set)
{
    return set.buffer ? vs_host_address(set) : NULL;
}

static inline bool vs_set_has(const uint32_t *set, int64_t row)
{
    return !set || set[row >> 5] >> (row & 31) & 1;
}

#endif
