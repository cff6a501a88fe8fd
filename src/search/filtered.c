/* Plans a filtered search. The queries are grouped by filter, and each group gets a plan that suits
 * the number of its rows. A group is split if its queries need different efforts. */
#include "search/filtered.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "kernels/graph.h"
#include "runtime/stream.h"
#include "search/effort.h"
#include "search/launches.h"
#include "search/refine.h"
#include "search/segments.h"

/* The host lists a row for gathering in about this share of the time of a `work_per_report`. */
#define LISTING_REPORTS 2.5e-7
/* A scan with a filter for each query tests the rows that would be results but for that filter.
 * Each takes about as long as listing this many rows. */
#define REFUSAL_COST 1.2
/* A tree that allows every row visits about this many of them for each result. */
#define TREE_ROWS 100
/* Queries that have different plans are put in order this many bytes at a time, with their
 * results. */
#define ROUND_BYTES ((size_t)64 << 20)

static bool can_gather(const vs_filtered_search *s, vs_query_group group)
{
    group.gathered = true;
    return vs_rows_can_be_gathered(&s->store->rows) &&
           vs_group_bytes(&group, s->store) <= s->request.scratch_limit;
}

/* The caller sets `sizes`, once the lists have been counted. */
static vs_allowance allowance_of(const vs_subset *subset, const vs_store *store)
{
    const vs_selection *base = subset->base;
    int64_t among = base && subset->except.count ? base->count : vs_store_count(store);
    return (vs_allowance){subset->count, among - subset->count, .uncounted = subset->except.count};
}

/* `*exact` gets whether the search visits all the subset's rows. */
static voisin_status choose_nprobe(const vs_filtered_search *s, vs_query_group *group, bool *exact)
{
    const vs_selection *base = group->subset.base;
    vs_allowance allowed = allowance_of(&group->subset, s->store);
    group->nprobe = s->request.routing.centroids->stored.rows;
    *exact = can_gather(s, *group) && vs_allows_few(&s->request, s->store, allowed);
    if (*exact)
        return VOISIN_OK;
    VS_TRY(vs_subset_count_lists(&group->subset, s->store, s->stream));
    allowed.sizes = base ? base->sizes : s->store->sizes;
    group->nprobe = vs_filtered_nprobe(&s->request, s->store, allowed);
    *exact = group->nprobe >= allowed.sizes->occupied;
    group->varies = !*exact && base && base->clears;
    return VOISIN_OK;
}

/* Costs are in pairs of a query and a row. Reading a row from memory costs as much as several of
 * those, and is shared by all the request's queries. But a rerank that a statistical bound cuts
 * short is not exact as gathering is, so there the choice must not depend on the batch. */
static bool gathering_pays(const vs_filtered_search *s, const vs_query_group *group)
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

static bool gathers(const vs_filtered_search *s, const vs_query_group *group)
{
    return group->subset.base && can_gather(s, *group) && gathering_pays(s, group);
}

static voisin_status plan(const vs_filtered_search *s, voisin_filter *filter, vs_query_group *group)
{
    const vs_routing *routing = &s->request.routing;
    group->subset = s->shared;
    if (s->request.filters)
        VS_TRY(vs_subset_of(filter, s->store, s->stream, &group->subset));
    group->nprobe = routing->nprobe;
    bool exact = !routing->centroids || group->nprobe == routing->centroids->stored.rows;
    if (routing->centroids && routing->nprobe_for)
        VS_TRY(choose_nprobe(s, group, &exact));
    if (vs_walk_pays(&s->store->rows.graph, s->request.walk.ef, group->subset.count)) {
        group->nprobe = s->request.walk.ef;
        group->deepest = vs_deepest_rank(&s->request, s->store, group->subset.count);
        exact = false;
    }
    group->gathered = exact && gathers(s, group);
    group->unfiltered = !group->subset.base && !group->subset.except.count &&
                        vs_cuts_rerank_short(&s->request, s->store);
    return VOISIN_OK;
}

typedef struct filtered_query {
    voisin_filter *filter;
    int64_t number;
    int64_t nprobe; /* Once its group is split. */
} filtered_query;

static int by_filter(const void *left, const void *right)
{
    const filtered_query *a = left, *b = right;
    int order = vs_compare((uintptr_t)a->filter, (uintptr_t)b->filter);
    order = order ? order : vs_compare((uint64_t)a->nprobe, (uint64_t)b->nprobe);
    return order ? order : vs_compare((uint64_t)a->number, (uint64_t)b->number);
}

static int by_plan(const void *left, const void *right)
{
    const vs_query_group *a = left, *b = right;
    int order = vs_compare_plans(a, b);
    return order ? order : vs_compare((uint64_t)a->oldest, (uint64_t)b->oldest);
}

/* `nearest` gets a row for each query: its nearest lists that have any row, in order. */
static voisin_status find_nearest_lists(const vs_filtered_search *s, voisin_array *nearest)
{
    const vs_rows *centroids = s->request.routing.centroids;
    int64_t queries = s->request.queries.array.rows;
    int64_t count = VS_MIN(centroids->stored.rows, VS_NEAREST_LISTS);
    int32_t *lists = vs_realloc(NULL, (size_t)queries, (size_t)count * sizeof *lists);
    if (!lists)
        return VOISIN_ERROR_MEMORY;
    vs_request request = {
        .queries = s->request.queries,
        .ids = vs_operand_host(s->stream->device, VOISIN_TYPE_I32, lists, queries, count),
        .k = count,
        .among = s->request.routing.among,
        .scratch_limit = s->request.scratch_limit,
        .progress = vs_progress_part(&s->request.progress, 0, 0, 1)};
    *nearest = request.ids.array;
    return vs_nearest_lists(request, centroids, s->stream, s->scratch);
}

/* Replaces the group with one for each nprobe that its queries need. All but one are appended. */
static void split(const vs_filtered_search *s, const voisin_array *nearest, filtered_query *queries,
                  vs_query_group *group, vs_query_group *groups, int64_t *count)
{
    const vs_query_group whole = *group;
    vs_allowance allowed = allowance_of(&whole.subset, s->store);
    allowed.sizes = whole.subset.base->sizes;
    int64_t last = whole.first + whole.queries;
    for (filtered_query *query = queries + whole.first; query < queries + last; query++) {
        allowed.cleared = vs_cleared_before(&s->request, s->store, allowed,
                                            vs_row_at(nearest, query->number), nearest->cols);
        query->nprobe = vs_filtered_nprobe(&s->request, s->store, allowed);
    }
    qsort(queries + whole.first, (size_t)whole.queries, sizeof *queries, by_filter);
    for (int64_t first = whole.first, end = first; first < last; first = end) {
        while (end < last && queries[end].nprobe == queries[first].nprobe)
            end++;
        group = first == whole.first ? group : &groups[(*count)++];
        *group = (vs_query_group){whole.subset, .queries = end - first, .first = first,
                                  .oldest = queries[first].number, .nprobe = queries[first].nprobe};
        group->gathered = group->nprobe >= allowed.sizes->occupied && gathers(s, group);
    }
}

static voisin_status split_all(const vs_filtered_search *s, filtered_query *queries,
                               vs_query_group *groups, int64_t *count)
{
    voisin_array nearest = {0};
    voisin_status status = VOISIN_OK;
    for (int64_t i = 0; i < *count && status == VOISIN_OK; i++) {
        if (groups[i].varies && !nearest.type)
            status = find_nearest_lists(s, &nearest);
        if (groups[i].varies && status == VOISIN_OK)
            split(s, &nearest, queries, &groups[i], groups, count);
    }
    free(nearest.data);
    return status;
}

/* The arrays have an element for each query, and `order` has two. */
static voisin_status run_round(const vs_filtered_search *s, filtered_query *queries,
                               vs_query_group *groups, int32_t *order)
{
    int64_t total = s->request.queries.array.rows, count = 0;
    for (int64_t i = 0; i < total; i++)
        queries[i] =
            (filtered_query){s->request.filters ? s->request.filters[i] : NULL, .number = i};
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
    VS_TRY(split_all(s, queries, groups, &count));
    qsort(groups, (size_t)count, sizeof *groups, by_plan);
    for (int64_t group = 0, place = 0; group < count; group++)
        for (int64_t i = 0; i < groups[group].queries; i++)
            order[place++] = (int32_t)queries[groups[group].first + i].number;
    return vs_launch_in_order(s, groups, count, order);
}

static voisin_status run_rounds(vs_filtered_search s)
{
    const vs_request whole = s.request, *request = &whole;
    int64_t total = request->queries.array.rows;
    if (!request->filters) {
        vs_query_group all = {.queries = total};
        VS_TRY(plan(&s, NULL, &all));
        if (!all.varies)
            return vs_launch_alike(&s, request, &all, 1);
    }
    size_t each = 2 * vs_array_row_bytes(&request->queries.array) +
                  vs_array_row_bytes(&request->ids.array) +
                  vs_array_row_bytes(&request->distances.array) + sizeof(vs_query_group) +
                  sizeof(int32_t[VS_NEAREST_LISTS]);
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

static voisin_status select_and_run(const vs_request *request, const vs_store *store,
                                    voisin_stream *stream, voisin_buffer **scratch)
{
    vs_filtered_search s = {*request, store, stream, .scratch = scratch};
    if (!request->allow.array.type) {
        VS_TRY(vs_subset_of(request->filter, store, stream, &s.shared));
        return run_rounds(s);
    }
    vs_selections owner;
    vs_selections_init(&owner);
    s.request.allow = (vs_operand){0};
    voisin_status status =
        vs_subset_of_array(&owner, request->allow, store, stream, scratch, &s.shared);
    if (status == VOISIN_OK)
        status = run_rounds(s);
    vs_selections_destroy(&owner);
    return status;
}

voisin_status vs_filtered_run(const vs_request *request, const vs_store *store,
                              voisin_stream *stream, voisin_buffer **scratch)
{
    if (request->queries.array.rows == 0 || vs_store_count(store) == 0)
        return vs_request_run(request, store, stream, scratch);
    voisin_status status = select_and_run(request, store, stream, scratch);
    if (status != VOISIN_ERROR_MEMORY || !*scratch)
        return status;
    /* The scratch of an earlier search may have filled the budget. */
    voisin_buffer_release(*scratch, stream);
    *scratch = NULL;
    return select_and_run(request, store, stream, scratch);
}
