#include "arrays/transfer.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/status.h"
#include "runtime/stream.h"

#define STAGE_BYTES ((size_t)16 << 20)

voisin_status vs_array_create(voisin_stream *stream, voisin_type type, int64_t rows, int64_t cols,
                              voisin_array *out)
{
    voisin_buffer *buffer = NULL;
    size_t bytes = vs_size_mul((size_t)rows, (size_t)cols * voisin_type_size(type));
    VS_TRY(vs_buffer_pooled(stream, bytes, &buffer));
    *out = vs_array_at(buffer, 0, type, rows, cols);
    return VOISIN_OK;
}

voisin_status vs_stage_create(voisin_stream *stream, voisin_type type, int64_t rows, int64_t cols,
                              voisin_array *out)
{
    rows = VS_MIN(rows, (int64_t)(STAGE_BYTES / voisin_type_size(type)) / cols);
    for (;; rows /= 2) {
        voisin_status status = vs_array_create(stream, type, rows, cols, out);
        if (status != VOISIN_ERROR_MEMORY || rows <= 1)
            return status;
    }
}

static vs_operand host_like(const voisin_stream *stream, const void *data, voisin_array array)
{
    return vs_operand_host(stream->device, array.type, data, array.rows, array.cols);
}

voisin_status vs_array_write(voisin_stream *stream, voisin_array to, const void *from)
{
    return vs_stream_finish(
        stream, vs_operand_copy(stream, vs_operand_own(to), host_like(stream, from, to)));
}

voisin_status vs_array_read(voisin_stream *stream, void *to, voisin_array from)
{
    return vs_stream_finish(
        stream, vs_operand_copy(stream, host_like(stream, to, from), vs_operand_own(from)));
}

voisin_status vs_ids_to_host(voisin_device *device, voisin_stream *stream, vs_operand ids,
                             int64_t **copy)
{
    *copy = vs_realloc(NULL, (size_t)ids.array.rows, sizeof **copy);
    if (!*copy)
        return VOISIN_ERROR_MEMORY;
    if (!ids.home) {
        VS_TRY(stream ? voisin_stream_synchronize(stream) : VOISIN_OK);
        for (int64_t i = 0; i < ids.array.rows; i++)
            (*copy)[i] =
                *(const int64_t *)((const char *)ids.array.data + (size_t)i * ids.array.stride);
        return VOISIN_OK;
    }
    voisin_stream *used = NULL;
    VS_TRY(vs_stream_obtain(device, stream, &used));
    vs_operand to = vs_operand_host(device, VOISIN_TYPE_I64, *copy, ids.array.rows, 1);
    voisin_status status = vs_stream_finish(used, vs_operand_copy(used, to, ids));
    vs_stream_return(used, stream);
    return status;
}

voisin_status vs_indices_create(voisin_stream *stream, const int32_t *indices, int64_t count,
                                voisin_array *out)
{
    VS_TRY(vs_array_create(stream, VOISIN_TYPE_I32, count, 1, out));
    voisin_status status = vs_array_write(stream, *out, indices);
    if (status != VOISIN_OK) {
        voisin_buffer_release(out->buffer, stream);
        *out = (voisin_array){0};
    }
    return status;
}

voisin_status vs_flags_open(voisin_stream *stream, size_t words, voisin_range *flag)
{
    *flag = (voisin_range){.size = words * sizeof(uint32_t)};
    VS_TRY(vs_buffer_pooled(stream, flag->size, &flag->buffer));
    return voisin_buffer_fill(stream, *flag, VS_NO_BAD_ROW);
}

voisin_status vs_flags_close(voisin_stream *stream, voisin_range flag, voisin_status status,
                             uint32_t *bad)
{
    if (status == VOISIN_OK)
        status = voisin_buffer_read(stream, bad, flag);
    voisin_buffer_release(flag.buffer, stream);
    return vs_stream_finish(stream, status);
}

static bool host_rows_fit_f32(const voisin_array *rows)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    int changed = 0;
    for (int64_t row = 0; row < rows->rows && !changed; row++) {
        const double *values = vs_array_slice(*rows, row, 1).data;
        for (int64_t j = 0; j < rows->cols; j++)
            changed |= (float)values[j] != values[j];
    }
    vs_float_mode_leave(&callers);
    return !changed;
}

voisin_status vs_needed_type(voisin_stream *stream, vs_operand rows, voisin_type *type)
{
    *type = vs_real_type(&rows.array);
    if (*type == VOISIN_TYPE_F32 || rows.array.cols <= VS_POINT_DIM)
        return VOISIN_OK;
    if (!rows.home) {
        *type = host_rows_fit_f32(&rows.array) ? VOISIN_TYPE_F32 : *type;
        return VOISIN_OK;
    }
    uint32_t words[2] = {0};
    voisin_range flags;
    voisin_status status = vs_flags_open(stream, VS_COUNT(words), &flags);
    if (status == VOISIN_OK)
        status =
            vs_kernels_of(stream->device)->store(stream, &rows.array, &(voisin_array){0}, flags, 0);
    VS_TRY(vs_flags_close(stream, flags, status, words));
    *type = words[1] == VS_NO_BAD_ROW ? VOISIN_TYPE_F32 : *type;
    return VOISIN_OK;
}

static voisin_status store_through_stage(voisin_stream *stream, vs_operand from,
                                         const voisin_array *to, voisin_range first_bad)
{
    const voisin_array *rows = &from.array;
    voisin_array stage;
    VS_TRY(vs_stage_create(stream, rows->type, rows->rows, rows->cols, &stage));
    voisin_status status = VOISIN_OK;
    for (int64_t first = 0; first < rows->rows && status == VOISIN_OK; first += stage.rows) {
        int64_t count = VS_MIN(stage.rows, rows->rows - first);
        voisin_array staged = vs_array_slice(stage, 0, count);
        voisin_array part = vs_array_slice(*to, first, count);
        status =
            vs_operand_copy(stream, vs_operand_own(staged), vs_operand_slice(from, first, count));
        if (status == VOISIN_OK)
            status = vs_kernels_of(stream->device)->store(stream, &staged, &part, first_bad, first);
    }
    voisin_buffer_release(stage.buffer, stream);
    return status;
}

static voisin_status queue_store(voisin_stream *stream, vs_operand from, const voisin_array *to,
                                 voisin_range first_bad)
{
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    if (!from.on_host)
        return kernels->store(stream, &from.array, to, first_bad, 0);
    if (from.array.type != to->type)
        return store_through_stage(stream, from, to, first_bad);
    VS_TRY(vs_operand_copy(stream, vs_operand_own(*to), from));
    return kernels->store(stream, to, &(voisin_array){0}, first_bad, 0);
}

static voisin_status refuse_row(voisin_type type, int64_t row)
{
    return vs_fail(VOISIN_ERROR_INVALID, "row %" PRId64 " holds NaN or infinity%s", row,
                   type == VOISIN_TYPE_F64 ? ", or a value too large for float32" : "");
}

voisin_status vs_queued_check_begin(voisin_stream *stream, vs_operand rows, int64_t number,
                                    vs_queued_check *check)
{
    *check = (vs_queued_check){.type = rows.array.type, .number = number};
    VS_TRY(vs_flags_open(stream, 1, &check->flag));
    VS_TRY(queue_store(stream, rows, &(voisin_array){0}, check->flag));
    VS_TRY(voisin_event_create(stream->device, NULL, &check->done));
    return voisin_event_record(check->done, stream);
}

/* The flag is read on another stream, which waits for the check alone. */
voisin_status vs_queued_check_end(voisin_stream *stream, vs_queued_check *check,
                                  voisin_status status)
{
    voisin_stream *reader = NULL;
    uint32_t bad = VS_NO_BAD_ROW;
    if (status == VOISIN_OK)
        status = voisin_stream_create(stream->device, &reader);
    if (status == VOISIN_OK)
        status = voisin_stream_wait(reader, check->done);
    if (status == VOISIN_OK)
        status = voisin_buffer_read(reader, &bad, check->flag);
    if (reader)
        status = vs_stream_finish(reader, status);
    voisin_stream_release(reader);
    voisin_event_release(check->done);
    voisin_buffer_release(check->flag.buffer, stream);
    VS_TRY(status);
    return bad == VS_NO_BAD_ROW ? VOISIN_OK : refuse_row(check->type, check->number + bad);
}

voisin_status vs_rows_store(voisin_stream *stream, vs_operand from, const voisin_array *to,
                            int64_t number)
{
    if (to->type == VOISIN_TYPE_U8)
        return vs_stream_finish(stream, vs_operand_copy(stream, vs_operand_own(*to), from));
    uint32_t bad = VS_NO_BAD_ROW;
    voisin_range flag;
    voisin_status status = vs_flags_open(stream, 1, &flag);
    if (status == VOISIN_OK)
        status = queue_store(stream, from, to, flag);
    VS_TRY(vs_flags_close(stream, flag, status, &bad));
    return bad == VS_NO_BAD_ROW ? VOISIN_OK : refuse_row(from.array.type, number + bad);
}

voisin_status vs_rows_convert(voisin_stream *stream, vs_operand from, const voisin_array *to)
{
    if (from.array.type == to->type)
        return vs_operand_copy(stream, vs_operand_own(*to), from);
    voisin_range ignored;
    voisin_status status = vs_flags_open(stream, 1, &ignored);
    if (status == VOISIN_OK)
        status = queue_store(stream, from, to, ignored);
    voisin_buffer_release(ignored.buffer, stream);
    return status;
}

/* Compares the values' bits, so that the caller's floating-point mode makes no difference. With the
 * sign cleared, a larger magnitude always has larger bits. */
static bool row_is_finite(voisin_type type, const void *row, int64_t dim)
{
    const uint64_t rounds_to_infinity = 0x47effffff0000000;
    uint16_t short_infinity = type == VOISIN_TYPE_F16 ? 0x7c00 : 0x7f80;
    int bad = 0;
    if (type == VOISIN_TYPE_F32)
        for (int64_t j = 0; j < dim; j++)
            bad |= (((const uint32_t *)row)[j] & INT32_MAX) >= 0x7f800000;
    else if (type == VOISIN_TYPE_F64)
        for (int64_t j = 0; j < dim; j++)
            bad |= (((const uint64_t *)row)[j] & INT64_MAX) >= rounds_to_infinity;
    else if (type == VOISIN_TYPE_F16 || type == VOISIN_TYPE_BF16)
        for (int64_t j = 0; j < dim; j++)
            bad |= (((const uint16_t *)row)[j] & INT16_MAX) >= short_infinity;
    return !bad;
}

voisin_status vs_rows_check(const voisin_array *rows, int64_t number)
{
    for (int64_t row = 0; row < rows->rows; row++)
        if (!row_is_finite(rows->type, (char *)rows->data + (size_t)row * rows->stride, rows->cols))
            return refuse_row(rows->type, number + row);
    return VOISIN_OK;
}

static vs_move move_slice(vs_move move, int64_t first, int64_t count)
{
    move.indices = vs_array_slice(move.indices, first, count);
    if (move.indices.type == VOISIN_TYPE_NONE) {
        move.from = vs_array_slice(move.from, first, count);
        move.labels = vs_array_slice(move.labels, first, count);
    }
    return move;
}

voisin_status vs_rows_deliver(voisin_stream *stream, vs_move move, vs_operand to)
{
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    int64_t total = to.array.rows;
    if (to.array.type == VOISIN_TYPE_NONE || total == 0)
        return VOISIN_OK;
    bool has_gaps = move.from.buffer && move.from.buffer->gaps;
    if (move.from.type == to.array.type && move.indices.type == VOISIN_TYPE_NONE && !has_gaps)
        return vs_operand_copy(stream, to, vs_operand_own(move.from));
    move.to = to.array;
    if (!to.on_host)
        return kernels->move(stream, &move);

    voisin_array stage;
    VS_TRY(vs_stage_create(stream, to.array.type, total, to.array.cols, &stage));
    voisin_status status = VOISIN_OK;
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += stage.rows) {
        int64_t count = VS_MIN(stage.rows, total - first);
        vs_move part = move_slice(move, first, count);
        part.to = vs_array_slice(stage, 0, count);
        status = kernels->move(stream, &part);
        if (status == VOISIN_OK)
            status = vs_operand_copy(stream, vs_operand_slice(to, first, count),
                                     vs_operand_own(part.to));
    }
    voisin_buffer_release(stage.buffer, stream);
    return status;
}
