/* An operand is a caller's array that has been checked, together with where its memory is. For a
 * handle of several devices, `on_host` is as the first member sees it. */
#ifndef VS_ARRAYS_OPERAND_H
#define VS_ARRAYS_OPERAND_H

#include "runtime/array.h"

typedef struct vs_operand {
    voisin_array array;  /* `stride` is never 0, and `data` is set for a buffer too. */
    bool on_host;        /* It is on the host or on another GPU, so this device needs a copy. */
    voisin_device *home; /* The GPU whose memory it is in. NULL: host memory. */
} vs_operand;

static inline bool vs_array_absent(const voisin_array *array)
{
    return array->type == VOISIN_TYPE_NONE && !array->data && !array->buffer;
}

/* Checks an input of any row type; `dim` is 0 where any dimension will do. Messages call it
 * `name`. */
voisin_status vs_operand_rows(voisin_device *device, const voisin_array *array, const char *name,
                              int64_t dim, vs_operand *out);

/* Checks a list of ids, which may be absent. */
voisin_status vs_operand_ids(voisin_device *device, const voisin_array *array, const char *name,
                             vs_operand *out);

/* Checks a matrix that has a row of ids for each of so many queries. */
voisin_status vs_operand_id_rows(voisin_device *device, const voisin_array *array, const char *name,
                                 int64_t queries, vs_operand *out);

/* What an output must be. */
typedef struct vs_shape {
    voisin_type type; /* VOISIN_TYPE_NONE: float32 or float64. */
    int64_t rows, cols;
    const char *words; /* The shape as messages give it, such as "queries x k". */
} vs_shape;

/* Checks an output, which may be absent. */
voisin_status vs_operand_output(voisin_device *device, const voisin_array *array, const char *name,
                                vs_shape shape, vs_operand *out);

/* Packed host memory, as `device` sees it. Absent if `data` is NULL. */
vs_operand vs_operand_host(const voisin_device *device, voisin_type type, const void *data,
                           int64_t rows, int64_t cols);

/* An array of the library's own in a buffer, as that buffer's device sees it. */
vs_operand vs_operand_own(voisin_array array);

/* The operand as another device sees it. */
vs_operand vs_operand_for(const voisin_device *device, vs_operand operand);

vs_operand vs_operand_slice(vs_operand operand, int64_t first, int64_t count);

/* Queues a copy between arrays of one type and shape, both as the stream's device sees them. */
voisin_status vs_operand_copy(voisin_stream *stream, vs_operand to, vs_operand from);

#endif
