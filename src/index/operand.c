#include "index/operand.h"

#include <inttypes.h>

#include <voisin/search.h>

#include "base/checked.h"
#include "runtime/device.h"

static voisin_status resolve(voisin_device *device, const voisin_array *given, const char *name,
                             bool written, vs_operand *out)
{
    voisin_array array = *given;
    size_t element = voisin_type_size(array.type);
    size_t width = vs_size_mul((size_t)array.cols, element);
    array.stride = array.stride && array.rows > 1 ? array.stride : width;
    *out = (vs_operand){.array = array};
    if (array.rows == 0)
        return VOISIN_OK;

    size_t extent = vs_size_add(vs_size_mul((size_t)array.rows - 1, array.stride), width);
    if (extent > VS_SIZE_LIMIT)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: %" PRId64 " x %" PRId64 " is larger than any memory", name, array.rows,
                       array.cols);
    if (array.stride < width)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the stride, %zu bytes, is less than a row, %zu bytes", name,
                       array.stride, width);
    if (!array.data == !array.buffer || (array.data && array.offset))
        return vs_fail(VOISIN_ERROR_INVALID, "%s: give either `data`, or `buffer` and `offset`",
                       name);
    if (((uintptr_t)array.data | array.offset | array.stride) % element)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the start and the stride of %s rows must be multiples of %zu bytes",
                       name, voisin_type_name(array.type), element);

    if (array.buffer) {
        voisin_range range = {array.buffer, array.offset, extent};
        VS_TRY(vs_range_check(device, range, name));
        out->array.data = vs_range_address(range);
        return VOISIN_OK;
    }
    bool reachable = false;
    voisin_status status = device->driver->locate(device, array.data, extent, written, &reachable);
    if (status != VOISIN_OK)
        return vs_fail(status, "%s: %s", name, voisin_last_error());
    out->on_host = !reachable;
    return VOISIN_OK;
}

voisin_status vs_operand_rows(voisin_device *device, const voisin_array *array, const char *name,
                              int64_t dim, vs_operand *out)
{
    if (array->type < VOISIN_TYPE_F32 || array->type > VOISIN_TYPE_I8)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %s; rows are float32, float64, float16, bfloat16, uint8 "
                       "or int8",
                       name, voisin_type_name(array->type));
    if (array->rows < 0)
        return vs_fail(VOISIN_ERROR_INVALID, "%s: %" PRId64 " rows", name, array->rows);
    if (dim && array->cols != dim)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: %" PRId64 " dimensions, but the rows searched have %" PRId64, name,
                       array->cols, dim);
    if (array->cols < 1 || array->cols > VOISIN_MAX_DIM)
        return vs_fail(VOISIN_ERROR_INVALID, "%s: %" PRId64 " dimensions; there must be 1 to %d",
                       name, array->cols, VOISIN_MAX_DIM);
    return resolve(device, array, name, false, out);
}

voisin_status vs_operand_output(voisin_device *device, const voisin_array *array, const char *name,
                                voisin_type type, int64_t rows, int64_t cols, vs_operand *out)
{
    *out = (vs_operand){0};
    if (array->type == VOISIN_TYPE_NONE && !array->data && !array->buffer)
        return VOISIN_OK;
    if (array->type != type)
        return vs_fail(VOISIN_ERROR_INVALID, "%s: the array is %s; it must be %s", name,
                       voisin_type_name(array->type), voisin_type_name(type));
    if (array->rows != rows || array->cols != cols)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %" PRId64 " x %" PRId64
                       "; it must be queries x k, %" PRId64 " x %" PRId64,
                       name, array->rows, array->cols, rows, cols);
    return resolve(device, array, name, true, out);
}

vs_operand vs_operand_slice(vs_operand operand, int64_t first, int64_t count)
{
    operand.array = vs_array_slice(operand.array, first, count);
    return operand;
}

voisin_status vs_operand_copy(voisin_stream *stream, vs_operand to, vs_operand from)
{
    vs_copy copy = {
        .to = to.array,
        .from = from.array,
        .to_host = to.on_host,
        .from_host = from.on_host,
        .width = vs_array_row_bytes(&from.array),
        .rows = from.array.rows,
    };
    return copy.rows ? stream->device->driver->copy(stream, &copy) : VOISIN_OK;
}
