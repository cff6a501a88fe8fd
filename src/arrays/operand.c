#include "arrays/operand.h"

#include <inttypes.h>
#include <string.h>

#include <voisin/search.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "runtime/device.h"
#include "runtime/stream.h"

/* Rows go from one GPU to another device through this much host memory. */
#define RELAY_BYTES ((size_t)16 << 20)

static bool is_host(const voisin_device *device)
{
    return device->info.kind == VOISIN_DEVICE_CPU;
}

/* Finds the member that has the memory. Each GPU refuses a pointer into another GPU's memory, so a
 * refusal is an error only if no member accepts the pointer. */
static voisin_status find_home(voisin_device *device, const void *pointer, size_t size,
                               bool written, voisin_device **home)
{
    voisin_status refusal = VOISIN_OK;
    for (; device; device = device->next) {
        bool reachable = false;
        voisin_status status = device->driver->locate(device, pointer, size, written, &reachable);
        if (status == VOISIN_OK && reachable && !is_host(device)) {
            *home = device;
            return VOISIN_OK;
        }
        if (status != VOISIN_OK && status != VOISIN_ERROR_INVALID)
            return status;
        refusal = status == VOISIN_OK ? refusal : status;
    }
    return refusal;
}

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
        array.data = vs_range_address(range);
        *out = vs_operand_own(array);
        return VOISIN_OK;
    }
    voisin_status status = find_home(device, array.data, extent, written, &out->home);
    if (status != VOISIN_OK)
        return vs_fail(status, "%s: %s", name, voisin_last_error());
    *out = vs_operand_for(device, *out);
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

static voisin_status check_id_type(const voisin_array *array, const char *name)
{
    if (array->type == VOISIN_TYPE_I64)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID, "%s: the array is %s; ids are int64", name,
                   voisin_type_name(array->type));
}

voisin_status vs_operand_ids(voisin_device *device, const voisin_array *array, const char *name,
                             vs_operand *out)
{
    *out = (vs_operand){0};
    if (vs_array_absent(array))
        return VOISIN_OK;
    VS_TRY(check_id_type(array, name));
    if (array->rows < 0 || array->rows > VOISIN_MAX_ROWS || array->cols != 1)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %" PRId64 " x %" PRId64
                       "; ids are one column of up to %d rows",
                       name, array->rows, array->cols, VOISIN_MAX_ROWS);
    return resolve(device, array, name, false, out);
}

voisin_status vs_operand_id_rows(voisin_device *device, const voisin_array *array, const char *name,
                                 int64_t queries, vs_operand *out)
{
    VS_TRY(check_id_type(array, name));
    if (array->rows != queries || array->cols > VOISIN_MAX_ROWS)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %" PRId64 " x %" PRId64
                       "; ids are one column, or a row for each of the %" PRId64 " queries",
                       name, array->rows, array->cols, queries);
    return resolve(device, array, name, false, out);
}

voisin_status vs_operand_output(voisin_device *device, const voisin_array *array, const char *name,
                                vs_shape shape, vs_operand *out)
{
    *out = (vs_operand){0};
    if (vs_array_absent(array))
        return VOISIN_OK;
    bool real = array->type == VOISIN_TYPE_F32 || array->type == VOISIN_TYPE_F64;
    if (shape.type ? array->type != shape.type : !real)
        return vs_fail(VOISIN_ERROR_INVALID, "%s: the array is %s; it must be %s", name,
                       voisin_type_name(array->type),
                       shape.type ? voisin_type_name(shape.type) : "float32 or float64");
    if (array->rows != shape.rows || array->cols != shape.cols)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %" PRId64 " x %" PRId64 "; it must be %s, %" PRId64
                       " x %" PRId64,
                       name, array->rows, array->cols, shape.words, shape.rows, shape.cols);
    return resolve(device, array, name, true, out);
}

vs_operand vs_operand_host(const voisin_device *device, voisin_type type, const void *data,
                           int64_t rows, int64_t cols)
{
    if (!data)
        return (vs_operand){0};
    vs_operand operand = {voisin_array_of(type, data, rows, cols), .on_host = !is_host(device)};
    operand.array.stride = vs_array_row_bytes(&operand.array);
    return operand;
}

vs_operand vs_operand_own(voisin_array array)
{
    voisin_device *device = array.buffer ? array.buffer->device : NULL;
    return (vs_operand){array, .home = device && !is_host(device) ? device : NULL};
}

vs_operand vs_operand_for(const voisin_device *device, vs_operand operand)
{
    voisin_array *array = &operand.array;
    if (array->type == VOISIN_TYPE_NONE || array->rows == 0)
        return operand;
    if (!operand.home && array->buffer && array->buffer->device != device) {
        array->buffer = NULL;
        array->offset = 0;
    }
    operand.on_host = operand.home ? operand.home != device : !is_host(device);
    return operand;
}

vs_operand vs_operand_slice(vs_operand operand, int64_t first, int64_t count)
{
    operand.array = vs_array_slice(operand.array, first, count);
    return operand;
}

/* For arrays that are each on the stream's device or on the host. */
static voisin_status copy_directly(voisin_stream *stream, vs_operand to, vs_operand from)
{
    vs_copy copy = {
        .to = to.array,
        .from = from.array,
        .to_host = to.on_host,
        .from_host = from.on_host,
        .width = vs_array_row_bytes(&from.array),
        .rows = from.array.rows,
    };
    if (copy.to.stride == copy.width && copy.from.stride == copy.width) {
        copy.width = copy.to.stride = copy.from.stride = copy.width * (size_t)copy.rows;
        copy.rows = 1;
    }
    if (!copy.to_host || !copy.from_host)
        return stream->device->driver->copy(stream, &copy);
    VS_TRY(voisin_stream_synchronize(stream));
    for (size_t row = 0; row < (size_t)copy.rows; row++)
        memcpy((char *)copy.to.data + row * copy.to.stride,
               (const char *)copy.from.data + row * copy.from.stride, copy.width);
    return VOISIN_OK;
}

/* Copies between host memory and an array on any device, using that device, and waits. */
static voisin_status copy_and_wait(voisin_stream *stream, vs_operand to, vs_operand from)
{
    voisin_device *home = to.home ? to.home : from.home;
    voisin_stream *own = NULL;
    if (home && home != stream->device) {
        VS_TRY(voisin_stream_create(home, &own));
        stream = own;
    }
    voisin_status status = copy_directly(stream, vs_operand_for(stream->device, to),
                                         vs_operand_for(stream->device, from));
    status = vs_stream_finish(stream, status);
    voisin_stream_release(own);
    return status;
}

static voisin_status relay(voisin_stream *stream, vs_operand to, vs_operand from)
{
    const voisin_array *rows = &from.array;
    size_t width = vs_array_row_bytes(rows);
    int64_t step = VS_MIN(rows->rows, (int64_t)(RELAY_BYTES / width) + 1);
    void *memory = vs_alloc_aligned((size_t)step * width);
    voisin_status status = memory ? voisin_stream_synchronize(stream) : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < rows->rows && status == VOISIN_OK; first += step) {
        int64_t count = VS_MIN(step, rows->rows - first);
        vs_operand between = vs_operand_host(stream->device, rows->type, memory, count, rows->cols);
        status = copy_and_wait(stream, between, vs_operand_slice(from, first, count));
        if (status == VOISIN_OK)
            status = copy_and_wait(stream, vs_operand_slice(to, first, count), between);
    }
    free(memory);
    return status;
}

voisin_status vs_operand_copy(voisin_stream *stream, vs_operand to, vs_operand from)
{
    if (from.array.rows == 0)
        return VOISIN_OK;
    bool foreign = (to.on_host && to.home) || (from.on_host && from.home);
    return foreign ? relay(stream, to, from) : copy_directly(stream, to, from);
}
