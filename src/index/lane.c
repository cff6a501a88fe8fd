#include "index/lane.h"

#include "base/alloc.h"
#include "base/status.h"

struct vs_lane {
    vs_lane *next;
    bool taken;
    bool pending; /* Its last search was only queued: `done` marks the end of it. */
    void *pending_on;
    voisin_stream *stream;
    voisin_event *done;
    voisin_buffer *scratch;
};

static void destroy(vs_lane *lane, voisin_stream *stream)
{
    voisin_buffer_release(lane->scratch, stream);
    voisin_event_release(lane->done);
    voisin_stream_release(lane->stream);
    free(lane);
}

/* Sharing scratch with a search that is queued on another stream would make this one wait for that
 * stream, and for whatever else is on it. */
static bool suits(vs_lane *lane, const voisin_stream *stream)
{
    bool done = false;
    if (lane->taken)
        return false;
    if (!lane->pending || (stream && stream->native == lane->pending_on))
        return true;
    return voisin_event_query(lane->done, &done) == VOISIN_OK && done;
}

static voisin_status take(vs_lanes *lanes, voisin_device *device, const voisin_stream *stream,
                          vs_lane **out)
{
    pthread_mutex_lock(&lanes->lock);
    vs_lane *lane = lanes->first;
    while (lane && !suits(lane, stream))
        lane = lane->next;
    if (lane)
        lane->taken = true;
    pthread_mutex_unlock(&lanes->lock);
    *out = lane;
    if (lane)
        return VOISIN_OK;

    lane = vs_calloc(1, sizeof *lane);
    if (!lane)
        return VOISIN_ERROR_MEMORY;
    voisin_status status = voisin_stream_create(device, &lane->stream);
    if (status == VOISIN_OK)
        status = voisin_event_create(device, NULL, &lane->done);
    if (status != VOISIN_OK) {
        destroy(lane, NULL);
        return status;
    }
    lane->taken = true;
    pthread_mutex_lock(&lanes->lock);
    lane->next = lanes->first;
    lanes->first = lane;
    pthread_mutex_unlock(&lanes->lock);
    *out = lane;
    return VOISIN_OK;
}

static voisin_status run(vs_lane *lane, const vs_job *job, const vs_rows *rows,
                         voisin_stream *given)
{
    voisin_stream *stream = given ? given : lane->stream;
    /* Even on what looks like the same stream: a handle may be reused, or differ by thread. */
    if (lane->pending)
        VS_TRY(voisin_stream_wait(stream, lane->done));

    voisin_status status = vs_job_run(job, rows, stream, &lane->scratch);
    if (status == VOISIN_OK && given && !vs_job_uses_host(job)) {
        status = voisin_event_record(lane->done, stream);
        if (status == VOISIN_OK) {
            lane->pending = true;
            lane->pending_on = stream->native;
            return VOISIN_OK;
        }
    }
    /* After a failure too, so that nothing writes to the outputs once the call has returned. */
    voisin_status waited = voisin_stream_synchronize(stream);
    lane->pending = waited != VOISIN_OK && voisin_event_record(lane->done, stream) == VOISIN_OK;
    lane->pending_on = stream->native;
    return status != VOISIN_OK ? status : waited;
}

voisin_status vs_lanes_run(vs_lanes *lanes, voisin_device *device, const vs_job *job,
                           const vs_rows *rows, voisin_stream *stream)
{
    vs_lane *lane = NULL;
    VS_TRY(take(lanes, device, stream, &lane));
    voisin_status status = run(lane, job, rows, stream);
    pthread_mutex_lock(&lanes->lock);
    lane->taken = false;
    pthread_mutex_unlock(&lanes->lock);
    return status;
}

voisin_status vs_lanes_fence(vs_lanes *lanes, voisin_stream *stream)
{
    for (vs_lane *lane = lanes->first; lane; lane = lane->next)
        if (lane->pending && voisin_stream_wait(stream, lane->done) != VOISIN_OK)
            VS_TRY(voisin_event_synchronize(lane->done));
    return VOISIN_OK;
}

void vs_lanes_clear(vs_lanes *lanes, voisin_stream *stream)
{
    while (lanes->first) {
        vs_lane *lane = lanes->first;
        lanes->first = lane->next;
        destroy(lane, stream);
    }
}
