/* Moving rows to a device and back, with conversion and checks. Host rows that need converting pass
 * through a staging array of bounded size on the device. */
#ifndef VS_ARRAYS_TRANSFER_H
#define VS_ARRAYS_TRANSFER_H

#include "arrays/operand.h"
#include "kernels/kernels.h"

/* The smaller of float32 and float64 that holds every value of the rows' type. */
static inline voisin_type vs_real_type(const voisin_array *rows)
{
    return rows->type == VOISIN_TYPE_F64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
}

/* Whether an index needs float32 or float64 to hold these rows. Above VS_POINT_DIM it goes by the
 * values, since float64 arrays often hold only float32 values. If the rows are on a GPU, `stream`
 * belongs to that GPU. */
voisin_status vs_needed_type(voisin_stream *stream, vs_operand rows, voisin_type *type);

/* A packed array of no rows. */
static inline voisin_array vs_array_shape(voisin_type type, int64_t cols)
{
    return (voisin_array){
        .type = type, .cols = cols, .stride = (size_t)cols * voisin_type_size(type)};
}

/* A packed array in a pooled buffer of its own, which the caller releases. */
voisin_status vs_array_create(voisin_stream *stream, voisin_type type, int64_t rows, int64_t cols,
                              voisin_array *out);

/* Likewise a staging array. It has at most `rows` rows: fewer if they are large, or memory is
 * short. */
voisin_status vs_stage_create(voisin_stream *stream, voisin_type type, int64_t rows, int64_t cols,
                              voisin_array *out);

/* Copy packed host memory to or from an array on the device, and wait. */
voisin_status vs_array_write(voisin_stream *stream, voisin_array to, const void *from);
voisin_status vs_array_read(voisin_stream *stream, void *to, voisin_array from);

/* A packed copy of a list of ids, which the caller frees even after a failure. It waits for
 * `stream`, which may be NULL. */
voisin_status vs_ids_to_host(voisin_device *device, voisin_stream *stream, vs_operand ids,
                             int64_t **copy);

/* A new array of `count` row numbers from the host. */
voisin_status vs_indices_create(voisin_stream *stream, const int32_t *indices, int64_t count,
                                voisin_array *out);

/* Converts at least one row into `to`, which is float32 or float64, or absent to only check them.
 * Waits, and fails unless all are finite. Messages call the first row `number`. If both are uint8,
 * it only copies. */
voisin_status vs_rows_store(voisin_stream *stream, vs_operand from, const voisin_array *to,
                            int64_t number);

/* The same check, of rows on a GPU, in two halves. The second does not wait for the work that was
 * queued between them. It must be called even if the first failed, and passes on a failed `status`.
 */
typedef struct vs_queued_check {
    voisin_type type;
    int64_t number;
    voisin_range flag;
    voisin_event *done;
} vs_queued_check;

voisin_status vs_queued_check_begin(voisin_stream *stream, vs_operand rows, int64_t number,
                                    vs_queued_check *check);
voisin_status vs_queued_check_end(voisin_stream *stream, vs_queued_check *check,
                                  voisin_status status);

/* Queues the same conversion, and accepts rows that are not finite. */
voisin_status vs_rows_convert(voisin_stream *stream, vs_operand from, const voisin_array *to);

/* Fails unless all the rows, which are in host memory, are finite. It uses no device. */
voisin_status vs_rows_check(const voisin_array *rows, int64_t number);

/* Allocates words on the device that start as VS_NO_BAD_ROW, for a kernel to lower. Call
 * vs_flags_close afterwards, even if this fails. */
voisin_status vs_flags_open(voisin_stream *stream, size_t words, voisin_range *flag);

/* Reads the words into `bad` if `status` is VOISIN_OK, frees them, and waits for the stream. */
voisin_status vs_flags_close(voisin_stream *stream, voisin_range flag, voisin_status status,
                             uint32_t *bad);

/* Queues `move` with `to` as its destination, which may be on the host, absent or empty. */
voisin_status vs_rows_deliver(voisin_stream *stream, vs_move move, vs_operand to);

#endif
