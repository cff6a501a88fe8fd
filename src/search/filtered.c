/* Plans a filtered search. The queries are grouped by filter, and each group gets a plan that suits
 * the number of its rows. Groups with the same plan then run together, in one launch. */
#include "search/filtered.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "kernels/graph.h"
#include "runtime/stream.h"
#include "search/effort.h"
#include "search/refine.h"

/* The host lists a row for gathering in about this share of the time of a `work_per_report`. */
#define LISTING_REPORTS 2.5e-7
/* A scan with a filter for each query tests the rows that would be results but for that filter.
 * Each takes about as long as listing this many rows. */
#define REFUSAL_COST 1.2
/* A tree that allows every row visits about this many of them for each result. */
#define TREE_ROWS 100
/* Queries that have their own filters are put in order this many bytes at a time, with their
 * results. */
#define ROUND_BYTES ((size_t)64 << 20)

typedef struct filtered_search {
    vs_request request;
    const vs_store *store;
    voisin_stream *stream;
    voisin_buffer **scratch;
} filtered_search;

static bool can_gather(const filtered_search *s, vs_query_group group)
{
    group.gathered = true;
    return vs_rows_can_be_gathered(&s->store->rows) &&
           vs_group_bytes(&group, s->store) <= s->request.scratch_limit;
}

/* `*exact` gets whether the search visits all the subset's rows. */
static voisin_status choose_nprobe(const filtered_search *s, vs_query_group *group, bool *exact)
{
    const vs_subset *subset = &group->subset;
    const vs_selection *base = subset->base;
    int64_t among = base && subset->except.count ? base->count : vs_store_count(s->store);
    vs_allowance allowed = {subset->count, among - subset->count,
                            .uncounted = subset->except.count};
    group->nprobe = s->request.routing.centroids->stored.rows;
    *exact = can_gather(s, *group) && vs_allows_few(&s->request, s->store, allowed);
    if (*exact)
        return VOISIN_OK;
    VS_TRY(vs_subset_count_lists(subset, s->store, s->stream));
    allowed.sizes = base ? base->sizes : s->store->sizes;
    allowed.cleared = base ? base->cleared : 0;
    group->nprobe = vs_filtered_nprobe(&s->request, s->store, allowed);
    *exact = group->nprobe >= allowed.sizes->occupied;
    return VOISIN_OK;
}

/* Costs are in pairs of a query and a row. Reading a row from memory costs as much as several of
 * those, and is shared by all the request's queries. But a rerank that a statistical bound cuts
 * short is not exact as gathering is, so there the choice must not depend on the batch. */
static bool gathering_pays(const filtered_search *s, const vs_query_group *group)
{
    if (vs_cuts_rerank_short(&s->request, s->store))
        return group->subset.count * VS_GATHER_COST <= s->store->rows.stored.rows;
    const vs_kernels *kernels = vs_kernels_of(s->stream->device);
    double rows = (double)group->subset.count, queries = (double)group->queries;
    double visited = (double)s->store->rows.stored.rows,
           reading = (double)kernels->query_granule / 4;
    if (s->request.scanner == &kernels->trees.scan)
        visited *= VS_MIN(TREE_ROWS * (double)s->request.k / (rows + 1), 1);
    double share = queries / (double)s->request.queries.array.rows;
    double listing = LISTING_REPORTS * kernels->work_per_report /
                     (double)VS_MAX(vs_rows_dim(&s->store->rows), 64);
    double refusals = share < 1 ? REFUSAL_COST * (double)s->request.k * visited / (rows + 1) : 0;
    return rows * (listing + VS_GATHER_COST * reading + 2 * queries) <
           visited * (share * reading + queries) + queries * refusals * listing;
}

static voisin_status plan(const filtered_search *s, voisin_filter *filter, vs_query_group *group)
{
    const vs_routing *routing = &s->request.routing;
    VS_TRY(vs_subset_of(filter, s->store, s->stream, &group->subset));
    group->nprobe = routing->nprobe;
    bool exact = !routing->centroids || group->nprobe == routing->centroids->stored.rows;
    if (routing->centroids && routing->nprobe_for)
        VS_TRY(choose_nprobe(s, group, &exact));
    if (vs_walk_pays(&s->store->rows.graph, s->request.walk.ef, group->subset.count)) {
        group->nprobe = s->request.walk.ef;
        exact = false;
    }
    group->gathered =
        exact && group->subset.base && can_gather(s, *group) && gathering_pays(s, group);
    group->unfiltered = !group->subset.base && !group->subset.except.count &&
                        vs_cuts_rerank_short(&s->request, s->store);
    return VOISIN_OK;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_plans(const vs_query_group *a, const vs_query_group *b)
{
    if (a->gathered || b->gathered)
        return compare(a->gathered, b->gathered);
    int order = compare((uint64_t)a->nprobe, (uint64_t)b->nprobe);
    order = order ? order : compare(a->unfiltered, b->unfiltered);
    return order ? order : compare((uintptr_t)vs_group_anchor(a), (uintptr_t)vs_group_anchor(b));
}

static voisin_status run_each(const filtered_search *s, const vs_request *request,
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
static voisin_status run_alike(const filtered_search *s, const vs_request *request,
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
static voisin_status run_groups(const filtered_search *s, const vs_request *request,
                                const vs_query_group *groups, int64_t count)
{
    for (int64_t at = 0, end = 0, first = 0; at < count; at = end) {
        int64_t queries = 0;
        size_t bytes = 0;
        for (; end < count && compare_plans(&groups[at], &groups[end]) == 0;
             queries += groups[end++].queries) {
            bytes += vs_group_bytes(&groups[end], s->store);
            if (end > at && bytes > request->scratch_limit)
                break;
        }
        vs_request part = vs_request_slice(request, first, queries);
        VS_TRY(run_alike(s, &part, groups + at, end - at));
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

/* `order` has the query at each place, and then space for as many more numbers. */
static voisin_status run_reordered(const filtered_search *s, const vs_query_group *groups,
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

static voisin_status run_in_order(const filtered_search *s, const vs_query_group *groups,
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

typedef struct filtered_query {
    voisin_filter *filter;
    int64_t number;
} filtered_query;

static int by_filter(const void *left, const void *right)
{
    const filtered_query *a = left, *b = right;
    int order = compare((uintptr_t)a->filter, (uintptr_t)b->filter);
    return order ? order : compare((uint64_t)a->number, (uint64_t)b->number);
}

static int by_plan(const void *left, const void *right)
{
    const vs_query_group *a = left, *b = right;
    int order = compare_plans(a, b);
    return order ? order : compare((uint64_t)a->oldest, (uint64_t)b->oldest);
}

/* The arrays have an element for each query, and `order` has two. */
static voisin_status run_round(const filtered_search *s, filtered_query *queries,
                               vs_query_group *groups, int32_t *order)
{
    int64_t total = s->request.queries.array.rows, count = 0;
    for (int64_t i = 0; i < total; i++)
        queries[i] = (filtered_query){s->request.filters[i], i};
    qsort(queries, (size_t)total, sizeof *queries, by_filter);
    vs_progress_polls polls = {&s->request.progress, 0};
    vs_poller poller;
    vs_poller_start(&poller, vs_progress_poll(&polls));
    for (int64_t first = 0, end = 0; first < total; first = end) {
        while (end < total && queries[end].filter == queries[first].filter)
            end++;
        groups[count++] = (vs_query_group){
            .queries = end - first, .first = first, .oldest = queries[first].number};
    }
    /* This puts them in the order of their first queries, which does not depend on addresses. */
    qsort(groups, (size_t)count, sizeof *groups, by_plan);
    for (vs_query_group *group = groups; group < groups + count; group++) {
        VS_TRY(plan(s, queries[group->first].filter, group));
        VS_TRY(vs_poller_check(&poller));
    }
    qsort(groups, (size_t)count, sizeof *groups, by_plan);
    for (int64_t group = 0, place = 0; group < count; group++)
        for (int64_t i = 0; i < groups[group].queries; i++)
            order[place++] = (int32_t)queries[groups[group].first + i].number;
    return run_in_order(s, groups, count, order);
}

voisin_status vs_filtered_run(const vs_request *request, const vs_store *store,
                              voisin_stream *stream, voisin_buffer **scratch)
{
    filtered_search s = {*request, store, stream, scratch};
    int64_t total = request->queries.array.rows;
    if (total == 0 || vs_store_count(store) == 0)
        return vs_request_run(request, store, stream, scratch);
    if (request->filter) {
        vs_query_group all = {.queries = total};
        VS_TRY(plan(&s, request->filter, &all));
        return run_alike(&s, request, &all, 1);
    }
    size_t each = 2 * vs_array_row_bytes(&request->queries.array) +
                  vs_array_row_bytes(&request->ids.array) +
                  vs_array_row_bytes(&request->distances.array) + sizeof(vs_query_group);
    int64_t step = VS_MIN((int64_t)(VS_MIN(ROUND_BYTES, request->scratch_limit) / each) + 1, total);
    filtered_query *queries = vs_calloc((size_t)step, sizeof *queries);
    vs_query_group *groups = vs_calloc((size_t)step, sizeof *groups);
    int32_t *order = vs_calloc((size_t)step, 2 * sizeof *order);
    voisin_status status = queries && groups && order ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += step) {
        s.request = vs_request_slice(request, first, VS_MIN(step, total - first));
        status = run_round(&s, queries, groups, order);
    }
    free(queries);
    free(groups);
    free(order);
    return status;
}
