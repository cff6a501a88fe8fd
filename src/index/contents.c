/* Reading back what an index holds. */
#include <voisin/contents.h>

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/index.h"
#include "runtime/stream.h"

voisin_status vs_index_read(const voisin_index *index, voisin_stream *stream,
                            const vs_reading *reading)
{
    return index->sharded ? vs_shards_read(index, stream, reading)
                          : vs_store_read(&index->members->store, stream, reading);
}

voisin_status vs_index_read_centroids(const voisin_index *index, voisin_stream *stream,
                                      vs_operand to)
{
    vs_reading reading = {.count = to.array.rows, .rows = to};
    return vs_store_read(&index->members->centroids, stream, &reading);
}

static voisin_status refuse_id(voisin_stream *stream, vs_operand ids, int64_t at)
{
    int64_t id = 0;
    vs_operand to = vs_operand_host(stream->device, VOISIN_TYPE_I64, &id, 1, 1);
    VS_TRY(vs_stream_settle(stream, vs_operand_copy(stream, to, vs_operand_slice(ids, at, 1))));
    return vs_fail(VOISIN_ERROR_INVALID, "no row has the id %" PRId64, id);
}

static voisin_status fetch(const voisin_index *index, voisin_stream *stream, vs_operand ids,
                           vs_operand rows, int32_t *positions)
{
    if (index->sharded)
        VS_TRY(voisin_stream_synchronize(stream));
    VS_TRY(index->sharded ? vs_shards_find(index, ids, positions)
                          : vs_store_find(&index->members->store, stream, ids, positions));
    for (int64_t i = 0; i < ids.array.rows; i++)
        if (positions[i] < 0)
            return refuse_id(stream, ids, i);
    vs_reading reading = {.positions = positions, .count = ids.array.rows, .rows = rows};
    return vs_index_read(index, stream, &reading);
}

voisin_status voisin_index_fetch(voisin_index *index, const voisin_fetch_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_operand ids, rows;
    VS_TRY(vs_operand_ids(index->device, &params->ids, "ids", &ids));
    vs_shape shape = {VOISIN_TYPE_NONE, ids.array.rows, index->outline.dim, "ids x dim"};
    if (!ids.array.type || vs_array_absent(&params->out_rows))
        return vs_fail(VOISIN_ERROR_INVALID, "a fetch needs both `ids` and `out_rows`");
    VS_TRY(vs_operand_output(index->device, &params->out_rows, "out_rows", shape, &rows));

    voisin_stream *stream = NULL;
    VS_TRY(vs_stream_obtain(index->device, params->stream, &stream));
    int32_t *positions = vs_calloc((size_t)ids.array.rows, sizeof *positions);
    pthread_rwlock_rdlock(&index->lock);
    voisin_status status =
        positions ? fetch(index, stream, ids, rows, positions) : VOISIN_ERROR_MEMORY;
    pthread_rwlock_unlock(&index->lock);
    free(positions);
    vs_stream_return(stream, params->stream);
    return status;
}

static voisin_status check_export(const voisin_index *index, const voisin_export_params *params,
                                  vs_reading *reading, vs_operand *centroids)
{
    const vs_outline *outline = &index->outline;
    voisin_device *device = index->device;
    if (params->first < 0 || params->count < 0 ||
        (!params->out_total && params->count > outline->count - params->first))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "cannot export %" PRId64 " rows from position %" PRId64
                       ": the index has %" PRId64,
                       params->count, params->first, outline->count);
    if (!outline->lists &&
        !(vs_array_absent(&params->out_lists) && vs_array_absent(&params->out_centroids)))
        return vs_fail(VOISIN_ERROR_INVALID, "only an IVF index has lists and centroids");
    if (!vs_array_absent(&params->out_centroids))
        VS_TRY(vs_index_ready(index, "export centroids"));

    *reading = (vs_reading){.first = params->first, .count = params->count};
    vs_shape rows = {VOISIN_TYPE_NONE, params->count, outline->dim, "count x dim"};
    vs_shape column = {VOISIN_TYPE_I64, params->count, 1, "count x 1"};
    vs_shape lists = {VOISIN_TYPE_NONE, outline->lists, outline->dim, "lists x dim"};
    VS_TRY(vs_operand_output(device, &params->out_rows, "out_rows", rows, &reading->rows));
    VS_TRY(vs_operand_output(device, &params->out_ids, "out_ids", column, &reading->ids));
    VS_TRY(vs_operand_output(device, &params->out_lists, "out_lists", column, &reading->lists));
    return vs_operand_output(device, &params->out_centroids, "out_centroids", lists, centroids);
}

static void shorten(vs_reading *reading, int64_t total)
{
    reading->first = VS_MIN(reading->first, total);
    reading->count = VS_MIN(reading->count, total - reading->first);
    reading->rows = vs_operand_slice(reading->rows, 0, reading->count);
    reading->ids = vs_operand_slice(reading->ids, 0, reading->count);
    reading->lists = vs_operand_slice(reading->lists, 0, reading->count);
}

voisin_status voisin_index_export(voisin_index *index, const voisin_export_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    voisin_stream *stream = NULL;
    VS_TRY(vs_stream_obtain(index->device, params->stream, &stream));

    vs_reading reading;
    vs_operand centroids;
    pthread_rwlock_rdlock(&index->lock);
    voisin_status status = check_export(index, params, &reading, &centroids);
    if (status == VOISIN_OK && params->out_total) {
        *params->out_total = index->outline.count;
        shorten(&reading, index->outline.count);
    }
    if (status == VOISIN_OK)
        status = vs_index_read(index, stream, &reading);
    if (status == VOISIN_OK)
        status = vs_index_read_centroids(index, stream, centroids);
    pthread_rwlock_unlock(&index->lock);
    vs_stream_return(stream, params->stream);
    return status;
}
