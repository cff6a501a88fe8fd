/* The public index: checks each call, takes the lock, and hands over to the rows or a lane. */
#include "index/index.h"

#include <inttypes.h>
#include <strings.h>

#include "base/alloc.h"
#include "runtime/device.h"
#include "runtime/stream.h"

/* glibc's default lets a steady flow of searches keep a change waiting for ever. */
#ifdef PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#define FAIR_LOCK PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define FAIR_LOCK PTHREAD_RWLOCK_INITIALIZER
#endif

voisin_status voisin_index_create(voisin_device *device, const voisin_index_params *params,
                                  voisin_index **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_metric_check(params->metric));
    if (params->dim < 1 || params->dim > VOISIN_MAX_DIM)
        return vs_fail(VOISIN_ERROR_INVALID, "dim is %" PRId64 "; it must be 1 to %d", params->dim,
                       VOISIN_MAX_DIM);
    if (params->spec && strcasecmp(params->spec, "Flat") != 0)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "index kind \"%.60s\" is not supported; this release has Flat",
                       params->spec);

    voisin_index *index = vs_calloc(1, sizeof *index);
    if (!index)
        return VOISIN_ERROR_MEMORY;
    *index = (voisin_index){
        .device = vs_device_retain(device),
        .references = 1,
        .dim = params->dim,
        .scratch_limit = params->scratch_bytes ? params->scratch_bytes : VS_DEFAULT_SCRATCH,
        .lock = FAIR_LOCK,
        .flat = vs_flat_empty(params->metric, params->dim),
        .lanes = {.device = device, .lock = PTHREAD_MUTEX_INITIALIZER},
    };
    *out = index;
    return VOISIN_OK;
}

/* With searches still queued, the memory is freed on a stream that waits for them. Only if there is
 * no stream to be had does the caller wait. */
static void destroy(voisin_index *index)
{
    vs_message earlier;
    vs_message_save(&earlier);
    voisin_stream *after = NULL;
    if (vs_lanes_busy(&index->lanes)) {
        voisin_stream_create(index->device, &after);
        vs_lanes_fence(&index->lanes, after);
    }
    vs_lanes_clear(&index->lanes, after);
    vs_flat_clear(&index->flat, after);
    voisin_stream_release(after);
    voisin_device_release(index->device);
    pthread_mutex_destroy(&index->lanes.lock);
    pthread_rwlock_destroy(&index->lock);
    free(index);
    vs_message_restore(&earlier);
}

void voisin_index_release(voisin_index *index)
{
    if (index && atomic_fetch_sub(&index->references, 1) == 1)
        destroy(index);
}

int64_t voisin_index_count(voisin_index *index)
{
    if (!index)
        return 0;
    pthread_rwlock_rdlock(&index->lock);
    int64_t count = index->flat.rows.stored.rows;
    pthread_rwlock_unlock(&index->lock);
    return count;
}

/* Scratch that is kept for later searches gives way to rows. */
static voisin_status append(voisin_index *index, voisin_stream *stream, vs_operand rows)
{
    VS_TRY(vs_lanes_fence(&index->lanes, stream));
    voisin_status status = vs_flat_append(&index->flat, stream, rows);
    if (status != VOISIN_OK)
        status = vs_stream_settle(stream, status);
    if (status == VOISIN_ERROR_MEMORY && vs_lanes_reclaim(&index->lanes))
        status = vs_flat_append(&index->flat, stream, rows);
    return status;
}

voisin_status voisin_index_add(voisin_index *index, const voisin_add_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_operand rows;
    VS_TRY(vs_operand_rows(index->device, &params->rows, "rows", index->dim, &rows));
    voisin_stream *own = NULL;
    if (!params->stream)
        VS_TRY(voisin_stream_create(index->device, &own));

    pthread_rwlock_wrlock(&index->lock);
    voisin_status status = append(index, own ? own : params->stream, rows);
    pthread_rwlock_unlock(&index->lock);
    voisin_stream_release(own);
    return status;
}

voisin_status vs_index_search(voisin_index *index, const voisin_search_params *params, vs_seat seat)
{
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_job job;
    VS_TRY(vs_job_check(index->device, &params->queries, index->dim, params->k, &params->out_ids,
                        &params->out_distances, &job));
    job.scratch_limit = seat.scratch_limit;
    job.progress = params->progress;
    voisin_stream *stream = params->stream ? params->stream : seat.stream, *own = NULL;
    if (!stream)
        VS_TRY(voisin_stream_create(index->device, &own));

    pthread_rwlock_rdlock(&index->lock);
    voisin_status status = vs_lanes_run(&index->lanes, seat.lane, &job, &index->flat.rows,
                                        own ? own : stream, params->stream != NULL);
    pthread_rwlock_unlock(&index->lock);
    voisin_stream_release(own);
    return status;
}

voisin_status voisin_index_search(voisin_index *index, const voisin_search_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    return vs_index_search(index, params, (vs_seat){.scratch_limit = index->scratch_limit});
}
