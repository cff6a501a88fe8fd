/* Training an IVF index, with FAISS's settings. */
#include <inttypes.h>

#include "index/clustering.h"
#include "index/index.h"
#include "index/sample.h"
#include "runtime/stream.h"

#define DEFAULT_ROUNDS 10
#define ROWS_PER_LIST 256

voisin_status vs_index_set_centroids(voisin_index *index, vs_operand centroids, voisin_type real)
{
    vs_outline *outline = &index->outline;
    voisin_status status = VOISIN_OK;
    for (int i = 0; i < index->member_count; i++) {
        vs_member *member = &index->members[i];
        vs_batch batch = {.rows = vs_operand_for(member->device, centroids), .type = real};
        member->draft = vs_store_emptied(&member->centroids, real);
        if (status == VOISIN_OK)
            status = vs_store_append(&member->draft, member->stream, &batch);
    }
    for (int i = 0; i < index->member_count; i++) {
        vs_member *member = &index->members[i];
        vs_store_settle(&member->centroids, &member->draft, member->stream, status == VOISIN_OK);
        member->draft = member->store;
    }
    if (status != VOISIN_OK)
        return vs_fail(status, "centroids: %s", voisin_last_error());
    vs_index_empty(index, outline->stored == VOISIN_TYPE_F16 ? VOISIN_TYPE_F16 : real);
    outline->trained = true;
    return VOISIN_OK;
}

/* Rows that are left out are checked where they are. */
static voisin_status take_sample(voisin_stream *stream, vs_operand rows, int64_t count,
                                 uint64_t seed, voisin_array *sample)
{
    VS_TRY(rows.on_host ? vs_rows_check(&rows.array, 0)
                        : vs_rows_store(stream, rows, &(voisin_array){0}, 0));
    VS_TRY(vs_array_create(stream, rows.array.type, count, rows.array.cols, sample));
    return vs_sample_rows(stream, rows, ~seed, *sample);
}

static voisin_status find_centroids(vs_clustering *run, const voisin_train_params *params,
                                    vs_operand rows, voisin_type real, int64_t lists)
{
    voisin_array sample = {0};
    voisin_status status = VOISIN_OK;
    if (rows.array.rows > ROWS_PER_LIST * lists) {
        status = take_sample(run->stream, rows, ROWS_PER_LIST * lists, params->seed, &sample);
        rows = vs_operand_own(sample);
    }
    vs_meter meter = vs_meter_of(params->progress, "training");
    if (status == VOISIN_OK)
        status = vs_clustering_open(run, rows, real, lists);
    if (status == VOISIN_OK)
        status = vs_clustering_start(run, (vs_operand){0}, params->seed);
    if (status == VOISIN_OK)
        status = vs_clustering_refine(run, params->rounds ? params->rounds : DEFAULT_ROUNDS, NULL,
                                      &meter);
    status = vs_stream_settle(run->stream, status);
    vs_clustering_close(run);
    voisin_buffer_release(sample.buffer, run->stream);
    return status;
}

static voisin_status train(voisin_index *index, const voisin_train_params *params, vs_operand given)
{
    const vs_outline *outline = &index->outline;
    if (outline->count)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "cannot train an index that holds %" PRId64
                       " rows, since they are filed under its centroids. Reset it first",
                       outline->count);
    voisin_type real =
        outline->stored == VOISIN_TYPE_F16 ? VOISIN_TYPE_F32 : vs_real_type(&given.array);
    if (!vs_array_absent(&params->centroids))
        return vs_index_set_centroids(index, given, real);

    vs_member *member = index->members;
    while (given.home && member->device != given.home)
        member++;
    given = vs_operand_for(member->device, given);
    vs_lanes_reclaim(&member->lanes);
    vs_clustering run = {.stream = member->stream, .metric = vs_spec_routing(outline)};
    voisin_status status = find_centroids(&run, params, given, real, outline->lists);
    if (status == VOISIN_OK)
        status = vs_index_set_centroids(index, vs_operand_own(run.means), real);
    voisin_buffer_release(run.means.buffer, run.stream);
    return status;
}

static voisin_status check(const voisin_index *index, const voisin_train_params *params,
                           vs_operand *given)
{
    int64_t dim = index->outline.dim, lists = index->outline.lists;
    VS_TRY(vs_stream_check(index->device, params->stream));
    if (params->rounds < 0)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "rounds is %" PRId64 "; it must be at least 1, or 0 for the default",
                       params->rounds);
    if (vs_array_absent(&params->rows) == vs_array_absent(&params->centroids))
        return vs_fail(VOISIN_ERROR_INVALID, "training takes either `rows` or `centroids`");
    if (vs_array_absent(&params->rows)) {
        VS_TRY(vs_operand_rows(index->device, &params->centroids, "centroids", dim, given));
        if (params->centroids.rows != lists)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "centroids: there are %" PRId64 " for %" PRId64
                           " lists; give one for each",
                           params->centroids.rows, lists);
        return VOISIN_OK;
    }
    VS_TRY(vs_operand_rows(index->device, &params->rows, "rows", dim, given));
    if (params->rows.rows < lists)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "rows: %" PRId64 " are too few to train %" PRId64
                       " lists. Give at least one for each, or use fewer lists",
                       params->rows.rows, lists);
    if (params->rows.rows > VOISIN_MAX_ROWS)
        return vs_fail(VOISIN_ERROR_INVALID, "rows: %" PRId64 " rows; there may be up to %d",
                       params->rows.rows, VOISIN_MAX_ROWS);
    return VOISIN_OK;
}

voisin_status voisin_index_train(voisin_index *index, const voisin_train_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    vs_operand given;
    VS_TRY(check(index, params, &given));
    if (!index->outline.lists)
        return VOISIN_OK;
    voisin_status status = vs_change_begin(index, params->stream);
    if (status == VOISIN_OK)
        status = train(index, params, given);
    vs_change_end(index, params->stream);
    return status;
}
