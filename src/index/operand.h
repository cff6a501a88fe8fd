/* A caller's array once it is checked, and found to be on the device or on the host. */
#ifndef VS_INDEX_OPERAND_H
#define VS_INDEX_OPERAND_H

#include "runtime/array.h"

typedef struct vs_operand {
    voisin_array array; /* `stride` is never 0, and `data` is set for a buffer too. */
    bool on_host;       /* The device cannot reach it, so it has to be copied. */
} vs_operand;

/* Checks an input of any row type; `dim` is 0 where any dimension will do. Messages call it
 * `name`. */
voisin_status vs_operand_rows(voisin_device *device, const voisin_array *array, const char *name,
                              int64_t dim, vs_operand *out);

/* Checks an output, which may be absent. */
voisin_status vs_operand_output(voisin_device *device, const voisin_array *array, const char *name,
                                voisin_type type, int64_t rows, int64_t cols, vs_operand *out);

vs_operand vs_operand_slice(vs_operand operand, int64_t first, int64_t count);

/* Queues a copy between arrays of one type and shape, of which at least one is on the host. */
voisin_status vs_operand_copy(voisin_stream *stream, vs_operand to, vs_operand from);

#endif
