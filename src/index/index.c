/* The public index: checks each call, takes the lock, and hands over to the rows or a lane. */
#include <voisin/index.h>

#include <inttypes.h>
#include <strings.h>

#include "base/alloc.h"
#include "index/flat.h"
#include "index/lane.h"
#include "runtime/device.h"

struct voisin_index {
    voisin_device *device;
    voisin_stream *stream; /* For changes that are given none, and for freeing. */
    int64_t dim;
    size_t scratch_limit;
    pthread_rwlock_t lock;
    vs_flat flat;
    vs_lanes lanes;
};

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
        .device = device, /* The stream keeps it alive. */
        .dim = params->dim,
        .scratch_limit = params->scratch_bytes ? params->scratch_bytes : VS_DEFAULT_SCRATCH,
        .lock = FAIR_LOCK,
        .flat = vs_flat_empty(params->metric, params->dim),
        .lanes = {.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    voisin_status status = voisin_stream_create(device, &index->stream);
    if (status != VOISIN_OK) {
        free(index);
        return status;
    }
    *out = index;
    return VOISIN_OK;
}

void voisin_index_release(voisin_index *index)
{
    if (!index)
        return;
    vs_lanes_fence(&index->lanes, index->stream);
    vs_lanes_clear(&index->lanes, index->stream);
    vs_flat_clear(&index->flat, index->stream);
    voisin_stream_release(index->stream);
    pthread_mutex_destroy(&index->lanes.lock);
    pthread_rwlock_destroy(&index->lock);
    free(index);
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

voisin_status voisin_index_add(voisin_index *index, const voisin_add_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    voisin_stream *stream = params->stream ? params->stream : index->stream;
    VS_TRY(vs_device_owns(index->device, stream->device, "the stream"));
    vs_operand rows;
    VS_TRY(vs_operand_rows(index->device, &params->rows, "rows", index->dim, &rows));

    pthread_rwlock_wrlock(&index->lock);
    voisin_status status = vs_lanes_fence(&index->lanes, stream);
    if (status == VOISIN_OK)
        status = vs_flat_append(&index->flat, stream, rows);
    pthread_rwlock_unlock(&index->lock);
    return status;
}

voisin_status voisin_index_search(voisin_index *index, const voisin_search_params *params)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    if (params->stream)
        VS_TRY(vs_device_owns(index->device, params->stream->device, "the stream"));
    vs_job job;
    VS_TRY(vs_job_check(index->device, &params->queries, index->dim, params->k, &params->out_ids,
                        &params->out_distances, &job));
    job.scratch_limit = index->scratch_limit;
    job.progress = params->progress;

    pthread_rwlock_rdlock(&index->lock);
    voisin_status status =
        vs_lanes_run(&index->lanes, index->device, &job, &index->flat.rows, params->stream);
    pthread_rwlock_unlock(&index->lock);
    return status;
}
