/* Reading rows back from an index: by id (fetch) and by position (export). */
#include <voisin/contents.h>

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/encoded.h"
#include "runtime/stream.h"

#define GAP_STAGE_BYTES ((size_t)4 << 20)

/* The shape of an output for `count` of the index's rows. */
static vs_shape shape_of_rows(const vs_metadata *metadata, int64_t count, bool by_id)
{
    if (metadata->metric == VOISIN_METRIC_HAMMING)
        return (vs_shape){VOISIN_TYPE_U8, count, metadata->dim,
                          by_id ? "ids x dim / 8" : "count x dim / 8"};
    return (vs_shape){VOISIN_TYPE_NONE, count, metadata->dim, by_id ? "ids x dim" : "count x dim"};
}

/* Refuses an id that has no row, unless it is the -1 of a missing result. */
static voisin_status check_missing(voisin_stream *stream, vs_operand ids, const int32_t *positions)
{
    int64_t count = ids.array.rows, *values = NULL;
    voisin_status status = vs_ids_to_host(stream->device, stream, ids, &values);
    for (int64_t i = 0; i < count && status == VOISIN_OK; i++)
        if (positions[i] < 0 && values[i] != -1)
            status = vs_fail(VOISIN_ERROR_INVALID, "no row has the id %" PRId64, values[i]);
    free(values);
    return status;
}

/* Reads the rows that exist into `stage`, and gathers the output from there. The last row of
 * `stage` is blank, and serves for each missing row. */
static voisin_status read_step(const voisin_index *index, voisin_stream *stream, voisin_array stage,
                               int32_t *positions, vs_operand rows, int32_t *indices)
{
    int32_t found = 0;
    for (int64_t i = 0; i < rows.array.rows; i++) {
        indices[i] = positions[i] < 0 ? (int32_t)stage.rows - 1 : found;
        if (positions[i] >= 0)
            positions[found++] = positions[i];
    }
    vs_reading reading = {positions, .count = found,
                          .rows = vs_operand_own(vs_array_slice(stage, 0, found))};
    VS_TRY(index->ops->read(index, stream, &reading));
    vs_move move = {.from = stage};
    VS_TRY(vs_indices_create(stream, indices, rows.array.rows, &move.indices));
    voisin_status status = vs_rows_deliver(stream, move, rows);
    voisin_buffer_release(move.indices.buffer, stream);
    return vs_stream_finish(stream, status);
}

/* Makes the last row of `stage` NaN or, if the rows are bits, zeros. */
static voisin_status blank_last_row(voisin_stream *stream, voisin_array stage)
{
    static const uint8_t zeros[VOISIN_MAX_DIM / 8];
    const uint32_t nan_in_either_type = 0x7ff80000;
    voisin_array last = vs_array_slice(stage, stage.rows - 1, 1);
    if (stage.type == VOISIN_TYPE_U8)
        return vs_array_write(stream, last, zeros);
    return voisin_buffer_fill(stream, (voisin_range){last.buffer, last.offset, last.stride},
                              nan_in_either_type);
}

/* Reads rows by position, in steps. A position of -1 gives a blank row. */
static voisin_status read_with_gaps(const voisin_index *index, voisin_stream *stream,
                                    int32_t *positions, vs_operand rows)
{
    int64_t total = rows.array.rows;
    int64_t step = VS_MIN(total, (int64_t)(GAP_STAGE_BYTES / vs_array_row_bytes(&rows.array)));
    voisin_array stage;
    VS_TRY(vs_array_create(stream, rows.array.type, step + 1, rows.array.cols, &stage));
    int32_t *indices = vs_calloc((size_t)step, sizeof *indices);
    voisin_status status = indices ? blank_last_row(stream, stage) : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += step)
        status = read_step(index, stream, stage, positions + first,
                           vs_operand_slice(rows, first, VS_MIN(step, total - first)), indices);
    free(indices);
    voisin_buffer_release(stage.buffer, stream);
    return status;
}

static voisin_status fetch(const voisin_index *index, voisin_stream *stream, vs_operand ids,
                           vs_operand rows, int32_t *positions, const voisin_fetch_params *params)
{
    VS_TRY(index->ops->find(index, stream, ids, params->newest, positions));
    bool *found = params->out_found;
    bool complete = true;
    for (int64_t i = 0; i < ids.array.rows; i++) {
        complete &= positions[i] >= 0;
        if (found)
            found[i] = positions[i] >= 0;
        if (params->out_positions)
            params->out_positions[i] = positions[i];
    }
    if (!rows.array.type)
        return VOISIN_OK;
    if (!complete) {
        VS_TRY(found ? VOISIN_OK : check_missing(stream, ids, positions));
        return read_with_gaps(index, stream, positions, rows);
    }
    vs_reading reading = {.positions = positions, .count = ids.array.rows, .rows = rows};
    return index->ops->read(index, stream, &reading);
}

voisin_status voisin_index_fetch(voisin_index *index, const voisin_fetch_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_operand ids, rows;
    VS_TRY(vs_operand_ids(index->device, &params->ids, "ids", &ids));
    vs_shape shape = shape_of_rows(&index->metadata, ids.array.rows, true);
    if (!ids.array.type ||
        (vs_array_absent(&params->out_rows) && !params->out_found && !params->out_positions))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "a fetch needs `ids`, and `out_rows` or `out_found` or `out_positions`");
    VS_TRY(vs_operand_output(index->device, &params->out_rows, "out_rows", shape, &rows));

    voisin_stream *stream = NULL;
    VS_TRY(vs_stream_obtain(index->device, params->stream, &stream));
    int32_t *positions = vs_calloc((size_t)ids.array.rows, sizeof *positions);
    vs_ticket ticket;
    voisin_status status =
        positions ? vs_index_lock_rows(index, VS_DERIVED_COUNTS, &ticket) : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK) {
        status = fetch(index, stream, ids, rows, positions, params);
        vs_index_unlock(index, ticket);
    }
    free(positions);
    vs_stream_return(stream, params->stream);
    return status;
}

static voisin_status check_export(const voisin_index *index, const voisin_export_params *params,
                                  vs_reading *reading, vs_operand *centroids)
{
    const vs_metadata *metadata = &index->metadata;
    voisin_device *device = index->device;
    if (params->first < 0 || params->count < 0 ||
        (!params->out_total && params->count > metadata->count - params->first))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "cannot export %" PRId64 " rows from position %" PRId64
                       ": the index has %" PRId64,
                       params->count, params->first, metadata->count);
    bool has_centre = metadata->kind == &vs_kind_centred && metadata->codec->grid.plain;
    if (!vs_shows_lists(metadata) && !(vs_array_absent(&params->out_lists) &&
                                       (has_centre || vs_array_absent(&params->out_centroids))))
        return vs_fail(VOISIN_ERROR_INVALID, "only an IVF index has lists and centroids");
    if (!vs_array_absent(&params->out_centroids))
        VS_TRY(vs_index_ready(index, "export centroids"));

    *reading = (vs_reading){.first = params->first, .count = params->count};
    vs_shape rows = shape_of_rows(metadata, params->count, false);
    vs_shape column = {VOISIN_TYPE_I64, params->count, 1, "count x 1"};
    vs_shape lists = {VOISIN_TYPE_NONE, metadata->lists, metadata->dim, "lists x dim"};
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

static voisin_status export_rows(const voisin_index *index, voisin_stream *stream,
                                 const voisin_export_params *params)
{
    vs_reading reading;
    vs_operand centroids;
    VS_TRY(check_export(index, params, &reading, &centroids));
    if (params->out_total) {
        *params->out_total = index->metadata.count;
        shorten(&reading, index->metadata.count);
    }
    VS_TRY(vs_encoded_export(index, stream, params, reading.first, reading.count));
    VS_TRY(index->ops->read(index, stream, &reading));
    return vs_store_read(&index->members->centroids, stream,
                         &(vs_reading){.count = centroids.array.rows, .rows = centroids});
}

voisin_status voisin_index_export(voisin_index *index, const voisin_export_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    voisin_stream *stream = NULL;
    VS_TRY(vs_stream_obtain(index->device, params->stream, &stream));

    vs_ticket ticket;
    voisin_status status = vs_index_lock_rows(index, 0, &ticket);
    if (status == VOISIN_OK) {
        status = export_rows(index, stream, params);
        vs_index_unlock(index, ticket);
    }
    vs_stream_return(stream, params->stream);
    return status;
}
