#include "search/launches.h"

#include "base/checked.h"
#include "runtime/stream.h"

int vs_compare_plans(const vs_query_group *a, const vs_query_group *b)
{
    if (a->gathered || b->gathered)
        return vs_compare(a->gathered, b->gathered);
    int order = vs_compare((uint64_t)a->nprobe, (uint64_t)b->nprobe);
    order = order ? order : vs_compare((uint64_t)a->deepest, (uint64_t)b->deepest);
    order = order ? order : vs_compare(a->unfiltered, b->unfiltered);
    return order ? order : vs_compare((uintptr_t)vs_group_anchor(a), (uintptr_t)vs_group_anchor(b));
}

static voisin_status run_each(const vs_filtered_search *s, const vs_request *request,
                              const vs_query_group *groups, int64_t count)
{
    for (int64_t i = 0, first = 0; i < count; first += groups[i++].queries) {
        vs_request part = vs_request_slice(request, first, groups[i].queries);
        voisin_status status =
            vs_groups_gather(part, &groups[i], 1, s->store, s->stream, s->scratch);
        if (status == VOISIN_ERROR_MEMORY)
            status = vs_groups_scan(part, &groups[i], 1, s->store, s->stream, s->scratch);
        VS_TRY(status);
    }
    return VOISIN_OK;
}

/* Without the memory to gather, a scan of the store gives the same results. */
voisin_status vs_launch_alike(const vs_filtered_search *s, const vs_request *request,
                              const vs_query_group *groups, int64_t count)
{
    count = groups->unfiltered ? 1 : count;
    /* Several groups are gathered as lists, which hamming has no scan for. */
    if (groups->gathered && count > 1 && s->store->rows.metric == VOISIN_METRIC_HAMMING)
        return run_each(s, request, groups, count);
    voisin_status status = (groups->gathered ? vs_groups_gather : vs_groups_scan)(
        *request, groups, count, s->store, s->stream, s->scratch);
    if (status != VOISIN_ERROR_MEMORY || (count == 1 && !groups->gathered))
        return status;
    for (int64_t i = 0, first = 0; i < count; first += groups[i++].queries)
        VS_TRY(vs_groups_scan(vs_request_slice(request, first, groups[i].queries), &groups[i], 1,
                              s->store, s->stream, s->scratch));
    return VOISIN_OK;
}

/* The request has the groups' queries in order. */
static voisin_status run_groups(const vs_filtered_search *s, const vs_request *request,
                                const vs_query_group *groups, int64_t count)
{
    for (int64_t at = 0, end = 0, first = 0; at < count; at = end) {
        int64_t queries = 0;
        size_t bytes = 0;
        for (; end < count && vs_compare_plans(&groups[at], &groups[end]) == 0;
             queries += groups[end++].queries) {
            bytes += vs_group_bytes(&groups[end], s->store);
            if (end > at && bytes > request->scratch_limit)
                break;
        }
        vs_request part = vs_request_slice(request, first, queries);
        VS_TRY(vs_launch_alike(s, &part, groups + at, end - at));
        first += queries;
    }
    return VOISIN_OK;
}

/* A new array on the device with the operand's shape, or an absent one. */
static voisin_status create_like(voisin_stream *stream, vs_operand like, vs_operand *out)
{
    voisin_array array = {0};
    if (like.array.type)
        VS_TRY(vs_array_create(stream, like.array.type, like.array.rows, like.array.cols, &array));
    *out = array.type ? vs_operand_own(array) : like;
    return VOISIN_OK;
}

/* Device arrays for running a request's queries in another order. */
typedef struct reordering {
    voisin_array order, places; /* The query at each place, and the place of each query. */
    vs_operand given; /* The queries as they are, if they have to be copied to the device. */
    vs_request request;
} reordering;

static voisin_status run_reordered(const vs_filtered_search *s, const vs_query_group *groups,
                                   int64_t count, int32_t *order, reordering *work)
{
    const vs_request *request = &s->request;
    voisin_stream *stream = s->stream;
    int64_t queries = request->queries.array.rows;
    for (int64_t place = 0; place < queries; place++)
        order[queries + order[place]] = (int32_t)place;
    VS_TRY(vs_indices_create(stream, order, queries, &work->order));
    VS_TRY(vs_indices_create(stream, order + queries, queries, &work->places));
    VS_TRY(create_like(stream, request->queries, &work->request.queries));
    VS_TRY(create_like(stream, request->ids, &work->request.ids));
    VS_TRY(create_like(stream, request->distances, &work->request.distances));
    vs_move move = {.from = request->queries.array, .indices = work->order};
    if (request->queries.on_host) {
        VS_TRY(create_like(stream, request->queries, &work->given));
        VS_TRY(vs_operand_copy(stream, work->given, request->queries));
        move.from = work->given.array;
    }
    VS_TRY(vs_rows_deliver(stream, move, work->request.queries));
    VS_TRY(run_groups(s, &work->request, groups, count));
    VS_TRY(vs_rows_deliver(
        stream, (vs_move){.from = work->request.ids.array, .indices = work->places}, request->ids));
    return vs_rows_deliver(
        stream, (vs_move){.from = work->request.distances.array, .indices = work->places},
        request->distances);
}

voisin_status vs_launch_in_order(const vs_filtered_search *s, const vs_query_group *groups,
                                 int64_t count, int32_t *order)
{
    int64_t in_place = 0, queries = s->request.queries.array.rows;
    while (in_place < queries && order[in_place] == in_place)
        in_place++;
    if (in_place == queries)
        return run_groups(s, &s->request, groups, count);
    reordering work = {.request = s->request};
    vs_request *sorted = &work.request;
    sorted->queries = sorted->ids = sorted->distances = (vs_operand){0};
    voisin_status status =
        vs_stream_finish(s->stream, run_reordered(s, groups, count, order, &work));
    voisin_array arrays[] = {work.order,        work.places,
                             work.given.array,  sorted->queries.array,
                             sorted->ids.array, sorted->distances.array};
    for (size_t i = 0; i < VS_COUNT(arrays); i++)
        voisin_buffer_release(arrays[i].buffer, s->stream);
    return status;
}
