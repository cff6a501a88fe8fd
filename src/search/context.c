#include "search/context.h"

#include "base/alloc.h"
#include "base/status.h"
#include "runtime/stream.h"
#include "search/filtered.h"

/* While a context is `taken`, the fields after that flag belong to its search. At other times the
 * list's mutex guards them. */
struct vs_context {
    vs_context *next;
    bool reserved;
    bool taken;
    bool pending;     /* Its last search was left running, and `done` marks that search's end. */
    void *pending_on; /* The native handle of that search's stream. */
    voisin_event *done;
    voisin_buffer *scratch;
};

/* A forked child abandons whatever another thread may have been halfway through changing. */
static void take_over(void *context, bool torn)
{
    vs_contexts *list = context;
    if (torn)
        list->first = NULL;
    for (vs_context **link = &list->first; *link;) {
        if ((*link)->taken)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
}

/* Whether no search is using the context, on the host or on the device. */
static bool is_idle(vs_context *context)
{
    if (context->taken)
        return false;
    if (context->pending) {
        bool done = false;
        vs_message earlier;
        vs_message_save(&earlier);
        context->pending = voisin_event_query(context->done, &done) != VOISIN_OK || !done;
        vs_message_restore(&earlier);
    }
    return !context->pending;
}

static size_t visit_idle_scratch(vs_cache *cache, bool frees)
{
    vs_contexts *list = (vs_contexts *)cache;
    size_t bytes = 0;
    vs_fork_mutex_lock(&list->mutex);
    for (vs_context *context = list->first; context; context = context->next) {
        if (!is_idle(context))
            continue;
        bytes += voisin_buffer_size(context->scratch);
        if (frees) {
            voisin_buffer_release(context->scratch, NULL);
            context->scratch = NULL;
        }
    }
    vs_fork_mutex_unlock(&list->mutex);
    return bytes;
}

void vs_contexts_init(vs_contexts *list, voisin_device *device)
{
    *list = (vs_contexts){.cache = {visit_idle_scratch}, .device = device};
    vs_fork_mutex_init(&list->mutex, take_over, list);
}

/* The device's list, which is made on first use. NULL if there is no memory for it. */
static vs_contexts *contexts_of(voisin_device *device)
{
    vs_cache *known = device->cache;
    vs_contexts *list = known ? NULL : vs_calloc(1, sizeof *list);
    if (!list)
        return (vs_contexts *)known;
    vs_contexts_init(list, device);
    if (!atomic_compare_exchange_strong(&device->cache, &known, &list->cache))
        free(list);
    return (vs_contexts *)device->cache;
}

static voisin_status create(vs_contexts *list, bool reserved, vs_context **out)
{
    vs_context *context = list ? vs_calloc(1, sizeof *context) : NULL;
    if (!context)
        return VOISIN_ERROR_MEMORY;
    *context = (vs_context){.reserved = reserved, .taken = !reserved};
    voisin_status status = voisin_event_create(list->device, NULL, &context->done);
    if (status != VOISIN_OK) {
        free(context);
        return status;
    }
    vs_fork_mutex_lock(&list->mutex);
    context->next = list->first;
    list->first = context;
    vs_fork_mutex_unlock(&list->mutex);
    *out = context;
    return VOISIN_OK;
}

/* A context whose search is queued on another stream does not suit: sharing it would make this
 * search wait for that stream, and for whatever else is on it. */
static bool suits(vs_context *context, const voisin_stream *stream, bool may_queue)
{
    if (context->reserved || context->taken)
        return false;
    return (may_queue && stream->native == context->pending_on) || is_idle(context);
}

static void give_back(vs_contexts *list, vs_context *context)
{
    vs_fork_mutex_lock(&list->mutex);
    context->taken = false;
    vs_fork_mutex_unlock(&list->mutex);
}

/* Takes a context, and orders `stream` after that context's last search. This is needed even on
 * what looks like the same stream, since a native handle may be reused, or mean a stream for each
 * thread. */
static voisin_status take(vs_contexts *list, vs_context *reserved, voisin_stream *stream,
                          bool may_queue, vs_context **out)
{
    vs_fork_mutex_lock(&list->mutex);
    vs_context *context = reserved ? reserved : list->first;
    while (!reserved && context && !suits(context, stream, may_queue))
        context = context->next;
    bool contested = context && context->taken;
    if (context)
        context->taken = true;
    vs_fork_mutex_unlock(&list->mutex);
    if (contested)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the searcher is in another call. Give each thread a clone of it");
    if (!context)
        return create(list, false, out);
    *out = context;
    voisin_status status = context->pending ? voisin_stream_wait(stream, context->done) : VOISIN_OK;
    if (status != VOISIN_OK)
        give_back(list, context);
    return status;
}

static voisin_status record(vs_context *context, voisin_stream *stream)
{
    VS_TRY(voisin_event_record(context->done, stream));
    context->pending = true;
    context->pending_on = stream->native;
    return VOISIN_OK;
}

/* Marks the end of the work on `stream`, for the scratch and for the index. */
static voisin_status leave_running(vs_context *context, vs_contexts *queued, voisin_stream *stream)
{
    vs_context *marker = NULL;
    VS_TRY(record(context, stream));
    VS_TRY(take(queued, NULL, stream, true, &marker));
    voisin_status status = record(marker, stream);
    give_back(queued, marker);
    return status;
}

/* Only a call that `waits` can read which rows an array allows, and suit its effort to them. */
static voisin_status run(vs_context *context, vs_contexts *queued, const vs_request *request,
                         const vs_store *store, voisin_stream *stream, bool waits)
{
    bool adapts =
        waits && request->allow.array.type && (request->routing.nprobe_for || request->walk.ef);
    voisin_status status = (request->candidates.type ? vs_candidates_run
                            : request->filter || request->filters || adapts
                                ? vs_filtered_run
                                : vs_request_run)(request, store, stream, &context->scratch);
    if (status == VOISIN_OK && !waits && leave_running(context, queued, stream) == VOISIN_OK)
        return VOISIN_OK;
    status = vs_stream_finish(stream, status);
    if (status == VOISIN_OK) {
        context->pending = false;
        return VOISIN_OK;
    }
    /* If it was the wait that failed, kernels may still be using the scratch and the index. */
    vs_message first;
    vs_message_save(&first);
    leave_running(context, queued, stream);
    vs_message_restore(&first);
    return status;
}

/* A graph may be replayed at any time, so it takes no context. Scratch that is allocated and freed
 * during the capture belongs to the graph. */
static voisin_status run_captured(const vs_request *request, const vs_store *store,
                                  voisin_stream *stream)
{
    voisin_buffer *scratch = NULL;
    voisin_status status = vs_request_run(request, store, stream, &scratch);
    voisin_buffer_release(scratch, stream);
    return status;
}

voisin_status vs_context_run(vs_context *reserved, vs_contexts *queued, const vs_request *request,
                             const vs_store *store, voisin_stream *stream, bool may_queue)
{
    if (request->captured)
        return run_captured(request, store, stream);
    vs_contexts *list = contexts_of(stream->device);
    vs_context *context = NULL;
    VS_TRY(list ? take(list, reserved, stream, may_queue, &context) : VOISIN_ERROR_MEMORY);
    bool waits = !may_queue || vs_request_uses_host(request) || request->progress.callback.report ||
                 store->rows.refined || stream->device->info.kind == VOISIN_DEVICE_CPU;
    voisin_status status = run(context, queued, request, store, stream, waits);
    give_back(list, context);
    return status;
}

static voisin_status order_after(const vs_context *context, voisin_stream *stream)
{
    if (stream && voisin_stream_wait(stream, context->done) == VOISIN_OK)
        return VOISIN_OK;
    return voisin_event_synchronize(context->done);
}

voisin_status vs_contexts_fence(vs_contexts *queued, voisin_stream *stream)
{
    voisin_status status = VOISIN_OK;
    vs_fork_mutex_lock(&queued->mutex);
    for (vs_context *context = queued->first; context && status == VOISIN_OK;
         context = context->next)
        if (!context->taken && !is_idle(context))
            status = order_after(context, stream);
    vs_fork_mutex_unlock(&queued->mutex);
    return status;
}

voisin_status vs_contexts_await(vs_contexts *queued, vs_poll poll)
{
    bool running = false;
    vs_fork_mutex_lock(&queued->mutex);
    for (vs_context *context = queued->first; context && !running; context = context->next)
        running = !is_idle(context);
    vs_fork_mutex_unlock(&queued->mutex);
    if (!running)
        return VOISIN_OK;
    voisin_stream *stream = NULL;
    VS_TRY(voisin_stream_create(queued->device, &stream));
    voisin_status status = vs_contexts_fence(queued, stream);
    if (status == VOISIN_OK)
        status = vs_stream_await(stream, poll);
    voisin_stream_release(stream);
    return status;
}

void vs_contexts_clear(vs_contexts *list, voisin_stream **after)
{
    vs_fork_mutex_lock(&list->mutex);
    for (vs_context **link = &list->first; *link;) {
        vs_context *context = *link;
        if (context->reserved || context->taken) {
            link = &context->next;
            continue;
        }
        bool running = !is_idle(context);
        if (running && !*after)
            voisin_stream_create(list->device, after);
        if (running)
            order_after(context, *after);
        *link = context->next;
        voisin_buffer_release(context->scratch, running ? *after : NULL);
        voisin_event_release(context->done);
        free(context);
    }
    vs_fork_mutex_unlock(&list->mutex);
}

voisin_status vs_context_reserve(voisin_device *device, vs_context **out)
{
    return create(contexts_of(device), true, out);
}

void vs_context_release(voisin_device *device, vs_context *reserved)
{
    vs_contexts *list = (vs_contexts *)device->cache;
    if (!list)
        return;
    if (reserved) {
        vs_fork_mutex_lock(&list->mutex);
        reserved->reserved = false;
        vs_fork_mutex_unlock(&list->mutex);
    }
    vs_message earlier;
    vs_message_save(&earlier);
    voisin_stream *after = NULL;
    vs_contexts_clear(list, &after);
    voisin_stream_release(after);
    vs_message_restore(&earlier);
}
