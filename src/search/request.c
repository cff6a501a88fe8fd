#include "search/request.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/float_mode.h"
#include "base/metric.h"
#include "runtime/stream.h"

/* A tree finds one neighbour in about the time of this many of a scan's multiplications. */
#define TREE_WORK 4000
/* Reranking the candidates for one result takes about as long as screening this many rows. Sorting
 * the result costs TREE_WORK more. */
#define ROWS_PER_RESULT 128
/* A walk scores one row in the time that a batch takes to screen this many. */
#define WALK_WORK 8

voisin_status vs_metric_check(voisin_metric metric)
{
    if (vs_metric_of(metric))
        return VOISIN_OK;
    if (metric == VOISIN_METRIC_EUCLIDEAN)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the metric euclidean is only for searches. Use l2, which is its square");
    return vs_fail(VOISIN_ERROR_INVALID, "metric %d is not a voisin_metric", (int)metric);
}

voisin_status vs_bits_check(voisin_metric metric, const voisin_array *array, const char *name,
                            int64_t bytes)
{
    if (metric != VOISIN_METRIC_HAMMING || vs_array_absent(array))
        return VOISIN_OK;
    if (array->type != VOISIN_TYPE_U8)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: the array is %s; the hamming metric takes uint8, with 8 bits packed in "
                       "each",
                       name, voisin_type_name(array->type));
    if (bytes && array->cols != bytes)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: each has %" PRId64 " bytes, but the rows searched have %" PRId64
                       " bits, packed in %" PRId64 " bytes",
                       name, array->cols, 8 * bytes, bytes);
    if (array->cols > VOISIN_MAX_DIM / 8)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: each has %" PRId64 " bytes; the hamming metric takes up to %d", name,
                       array->cols, VOISIN_MAX_DIM / 8);
    return VOISIN_OK;
}

voisin_status vs_request_check(voisin_device *device, const voisin_array *queries, int64_t dim,
                               int64_t k, const voisin_array *ids, const voisin_array *distances,
                               vs_request *out)
{
    *out = (vs_request){.k = k, .scratch_limit = VS_DEFAULT_SCRATCH};
    if (k < 1)
        return vs_fail(VOISIN_ERROR_INVALID, "k is %" PRId64 "; it must be at least 1", k);
    VS_TRY(vs_operand_rows(device, queries, "queries", dim, &out->queries));
    vs_shape shape = {VOISIN_TYPE_I64, queries->rows, k, "queries x k"};
    VS_TRY(vs_operand_output(device, ids, "out_ids", shape, &out->ids));
    shape.type = VOISIN_TYPE_NONE;
    VS_TRY(vs_operand_output(device, distances, "out_distances", shape, &out->distances));
    if (ids->type == VOISIN_TYPE_NONE && distances->type == VOISIN_TYPE_NONE)
        return vs_fail(VOISIN_ERROR_INVALID, "neither out_ids nor out_distances is given");
    return VOISIN_OK;
}

/* The next number of 24 significant bits, `steps` further from zero. */
static double step_key(double key, int steps)
{
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    bits = ((bits >> 29) + (uint64_t)steps) << 29;
    memcpy(&key, &bits, sizeof key);
    return key;
}

/* The lowest key that is not below `value`. */
static double key_from(double value)
{
    double key = step_key(value, 0);
    return (key < value ? step_key(key, 1) : key) + 0.0;
}

/* The lowest key whose length is not below `radius`. */
static double key_of_length(double radius)
{
    if (radius <= 0 || radius > 0x1p200)
        return radius <= 0 ? 0 : INFINITY;
    double key = key_from(radius * radius);
    while (key > 0 && vs_length_of(step_key(key, -1)) >= radius)
        key = step_key(key, -1);
    while (vs_length_of(key) < radius)
        key = step_key(key, 1);
    return key;
}

voisin_status vs_request_cut(vs_request *request, voisin_metric metric, double radius)
{
    if (isnan(radius))
        return vs_fail(VOISIN_ERROR_INVALID, "the radius is NaN");
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    vs_epilogue *epilogue = &request->epilogue;
    epilogue->cuts = true;
    epilogue->limit =
        epilogue->lengths ? key_of_length(radius) : key_from(vs_metric_of(metric)->sign * radius);
    if (fabs(epilogue->limit) <= FLT_MAX) {
        request->form = VS_OUTPUT_WITHIN_RADIUS;
        request->radius = epilogue->limit;
    }
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

/* Looking up one id on the host takes about as long as matching this many rows with a kernel. */
static int64_t rows_per_lookup(const voisin_device *device)
{
    return device->info.kind == VOISIN_DEVICE_CPU ? 32 : 256;
}

voisin_status vs_request_filter(vs_request *request, voisin_device *device, voisin_stream *stream,
                                vs_filter_arguments given, int64_t rows, voisin_filter **made)
{
    vs_operand allow;
    VS_TRY(vs_operand_ids(device, given.allow, "allow", &allow));
    if (!!allow.array.type + !!given.filter + !!given.filters > 1)
        return vs_fail(VOISIN_ERROR_INVALID, "a search takes only one of `allow`, `filter` and "
                                             "`filters`. Combine them with voisin_filter_combine");
    request->filter = given.filter;
    request->filters = given.filters;
    if (allow.home || allow.array.rows == 0 || allow.array.rows > rows / rows_per_lookup(device)) {
        request->allow = allow;
        return VOISIN_OK;
    }
    int64_t *ids = NULL;
    voisin_status status = vs_ids_to_host(device, stream, allow, &ids);
    if (status == VOISIN_OK)
        status = voisin_filter_from_ids(ids, allow.array.rows, made);
    request->filter = *made;
    free(ids);
    return status;
}

static voisin_range slice_filters(voisin_range filters, int64_t first, int64_t count)
{
    size_t size = filters.size ? sizeof(vs_query_filter) : 0;
    return (voisin_range){filters.buffer, filters.offset + (size_t)first * size,
                          (size_t)count * size};
}

vs_request vs_request_slice(const vs_request *request, int64_t first, int64_t count)
{
    vs_request part = *request;
    part.queries = vs_operand_slice(request->queries, first, count);
    part.ids = vs_operand_slice(request->ids, first, count);
    part.distances = vs_operand_slice(request->distances, first, count);
    part.self += first;
    part.walk.absent = request->walk.absent ? request->walk.absent + first : NULL;
    part.filters = request->filters ? request->filters + first : NULL;
    part.candidates = vs_array_slice(request->candidates, first, count);
    part.own_filters = slice_filters(request->own_filters, first, count);
    part.routing.own_filters = slice_filters(request->routing.own_filters, first, count);
    part.routing.given = vs_array_slice(request->routing.given, first, count);
    part.progress = vs_progress_part(&request->progress, first, count, request->queries.array.rows);
    return part;
}

vs_request vs_request_for(const voisin_device *device, vs_request request)
{
    request.queries = vs_operand_for(device, request.queries);
    request.ids = vs_operand_for(device, request.ids);
    request.distances = vs_operand_for(device, request.distances);
    request.allow = vs_operand_for(device, request.allow);
    return request;
}

double vs_request_work(const vs_request *request, const vs_rows *rows, const voisin_device *device)
{
    if (request->scanner == &vs_kernels_of(device)->trees.scan)
        return TREE_WORK * (double)request->k;
    double count = (double)rows->stored.rows;
    if (request->walk.ef) {
        count = WALK_WORK * (double)(request->walk.ef * rows->graph.degree);
    } else if (request->routing.centroids) {
        double lists = (double)request->routing.centroids->stored.rows;
        count *= rows->spills.type ? 2 : 1;
        count = lists + count * (double)request->routing.nprobe / lists;
    } else if (request->routing.given.type) {
        count /= (double)rows->centroids->stored.rows;
    }
    double results = VS_MIN((double)request->k, count), dim = (double)vs_rows_dim(rows);
    return count * dim + results * (TREE_WORK + ROWS_PER_RESULT * dim);
}

voisin_status vs_counts_open(const vs_request *request, voisin_stream *stream, voisin_range *counts)
{
    *counts = (voisin_range){0};
    if (!request->counts)
        return VOISIN_OK;
    counts->size = VS_COUNTS * sizeof(uint64_t);
    VS_TRY(vs_buffer_pooled(stream, counts->size, &counts->buffer));
    return voisin_buffer_fill(stream, *counts, 0);
}

/* Several devices may add to the caller's counts at once. */
voisin_status vs_counts_close(const vs_request *request, voisin_stream *stream, voisin_range counts,
                              voisin_status status)
{
    if (!counts.buffer)
        return status;
    uint64_t read[VS_COUNTS] = {0};
    if (status == VOISIN_OK)
        status = voisin_buffer_read(stream, read, counts);
    voisin_buffer_release(counts.buffer, stream);
    VS_TRY(vs_stream_finish(stream, status));
    voisin_search_counts *sum = request->counts;
    __atomic_fetch_add(&sum->screened, read[VS_COUNT_SCREENED], __ATOMIC_RELAXED);
    __atomic_fetch_add(&sum->reranked, read[VS_COUNT_RERANKED], __ATOMIC_RELAXED);
    __atomic_fetch_add(&sum->fallback, read[VS_COUNT_FALLBACK], __ATOMIC_RELAXED);
    return VOISIN_OK;
}
