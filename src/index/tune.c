/* The recall that an index aims at, and the queries with which it measures what it reaches. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "cluster/sample.h"
#include "index/index.h"
#include "runtime/stream.h"

/* Fewer say too little about a recall of 0.95. */
#define FEWEST_QUERIES 100

voisin_status voisin_index_set_recall(voisin_index *index, double recall)
{
    VS_REQUIRE(index);
    VS_TRY(vs_request_aim(&(vs_request){0}, recall));
    VS_TRY(vs_change_begin(index, NULL));
    voisin_status status = vs_index_choose_effort(index, &(vs_progress){0});
    if (status == VOISIN_OK) {
        index->metadata.aim = recall;
        index->metadata.planned = 0;
    }
    vs_change_end(index, NULL);
    return status;
}

/* Copies a sample of the queries to the host as float32, and refuses any that is not finite. */
static voisin_status read_sample(voisin_stream *stream, vs_operand queries, float *to)
{
    const voisin_array *given = &queries.array;
    int64_t count = VS_MIN(given->rows, VS_TUNING_QUERIES);
    voisin_array sample = {0}, floats = {0};
    voisin_status status =
        queries.on_host ? vs_rows_check(given, 0) : vs_rows_store(stream, queries, &floats, 0);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, given->type, count, given->cols, &sample);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, VOISIN_TYPE_F32, count, given->cols, &floats);
    if (status == VOISIN_OK)
        status = vs_sample_rows(stream, queries, 0, false, sample);
    if (status == VOISIN_OK)
        status = vs_rows_store(stream, vs_operand_own(sample), &floats, 0);
    if (status == VOISIN_OK)
        status = vs_array_read(stream, to, floats);
    voisin_buffer_release(sample.buffer, stream);
    voisin_buffer_release(floats.buffer, stream);
    return vs_stream_finish(stream, status);
}

/* `*tuning` is the index's afterwards, and is left as what the caller must free. */
static voisin_status tune(voisin_index *index, vs_operand queries, const vs_progress *progress,
                          float **tuning)
{
    vs_metadata *metadata = &index->metadata;
    if (queries.array.type) {
        vs_member *home = vs_index_home(index, queries);
        size_t bytes = vs_tuning_bytes(metadata->dim);
        *tuning = vs_alloc_aligned(bytes);
        if (!*tuning)
            return VOISIN_ERROR_MEMORY;
        memset(*tuning, 0xff, bytes);
        VS_TRY(read_sample(home->stream, vs_operand_for(home->device, queries), *tuning));
    }
    float *before = metadata->tuning;
    int64_t measured = metadata->recall.rows;
    metadata->tuning = *tuning;
    metadata->recall.rows = 0;
    voisin_status status = vs_index_choose_effort(index, progress);
    if (status == VOISIN_OK) {
        *tuning = before;
    } else {
        metadata->tuning = before;
        metadata->recall.rows = measured;
    }
    return status;
}

voisin_status voisin_index_tune(voisin_index *index, const voisin_tune_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_operand queries = {0};
    if (!vs_array_absent(&params->queries)) {
        VS_TRY(vs_operand_rows(index->device, &params->queries, "queries", index->metadata.dim,
                               &queries));
        VS_TRY(vs_bits_check(index->metadata.metric, &params->queries, "queries",
                             index->metadata.dim));
        if (queries.array.rows < FEWEST_QUERIES || queries.array.rows > VOISIN_MAX_ROWS)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "queries: there are %" PRId64 ", and measuring recall takes %d to %d",
                           queries.array.rows, FEWEST_QUERIES, VOISIN_MAX_ROWS);
    }
    vs_progress progress = vs_progress_of(params->progress, "tuning");
    float *tuning = NULL;
    VS_TRY(vs_change_begin(index, params->stream));
    voisin_status status = tune(index, queries, &progress, &tuning);
    vs_change_end(index, params->stream);
    free(tuning);
    return status;
}

int64_t vs_tuning_count(const vs_metadata *metadata)
{
    int64_t count = 1;
    while (count < VS_TUNING_QUERIES && !isnan(metadata->tuning[count * metadata->dim]))
        count++;
    return count;
}

voisin_status vs_tuning_upload(const vs_metadata *metadata, voisin_stream *stream,
                               voisin_array *queries)
{
    VS_TRY(vs_array_create(stream, VOISIN_TYPE_F32, vs_tuning_count(metadata), metadata->dim,
                           queries));
    return vs_array_write(stream, *queries, metadata->tuning);
}
