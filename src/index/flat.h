/* The rows of an exact search and their screen or trees: checking, storing and growing them. The
 * caller does the locking, and orders its stream after any search that still reads them. */
#ifndef VS_INDEX_FLAT_H
#define VS_INDEX_FLAT_H

#include "index/operand.h"
#include "kernels/kernels.h"

typedef struct vs_flat {
    vs_rows rows;
    voisin_buffer *owned; /* Behind `rows.stored`, unless those are borrowed. */
    int64_t queries;      /* How many will be searched: INT64_MAX when there is no telling. */
    int64_t k;            /* For how many neighbours, as far as is known. */
    int64_t number;       /* What messages call the first row of an append or a borrow. */
} vs_flat;

voisin_status vs_metric_check(voisin_metric metric);

/* No rows, for an index. */
vs_flat vs_flat_empty(voisin_metric metric, int64_t dim);

/* Copies in all the rows or none, and returns with the work done. */
voisin_status vs_flat_append(vs_flat *flat, voisin_stream *stream, vs_operand rows);

/* Whether the device can search these rows where they are. */
bool vs_flat_can_borrow(vs_operand rows);

/* Makes such rows, at least one, those of an empty `flat`. Its screen may still be queued. */
voisin_status vs_flat_borrow(vs_flat *flat, voisin_stream *stream, vs_operand rows);

/* Frees the memory after the work queued on `stream`, and leaves `flat` empty. */
void vs_flat_clear(vs_flat *flat, voisin_stream *stream);

#endif
