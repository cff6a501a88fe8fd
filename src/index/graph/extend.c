/* Adding a store's new rows to its graph. A build is the case in which all the rows are new.
 *
 * Identical rows are chained to one head. Each new head chooses its edges from candidates, and is
 * then a candidate for each row that it chose. Last, the new heads are made reachable. Every step's
 * result depends only on the step before, so the graph is the same for any number of threads. */
#include "base/alloc.h"
#include "base/float_mode.h"
#include "index/graph/linker.h"

/* The new heads' edges, reversed. Each is 64 bits: its target, whether the target is not the
 * source's nearest row, and its source. They are grouped into buckets by target. */
typedef struct reversal {
    vs_linker *linker;
    const int32_t *heads;
    int64_t buckets;
    int64_t *ends; /* Of each bucket. They are counts at first, and then where each is filled to. */
    uint64_t *edges;
} reversal;

#define NOT_NEAREST ((uint64_t)1 << 31)

static void reverse_edges(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    const reversal *work = context;
    const vs_graph *graph = work->linker->graph;
    int32_t source = work->heads[item], *edges = vs_edges_of(graph, source);
    for (int i = 0, count = vs_edge_count(graph, source); i < count; i++) {
        int64_t *end = &work->ends[(uint32_t)edges[i] % (uint32_t)work->buckets];
        int64_t at = __atomic_fetch_add(end, 1, __ATOMIC_RELAXED);
        if (work->edges)
            work->edges[at] = (uint64_t)edges[i] << 32 | (i ? NOT_NEAREST : 0) | (uint64_t)source;
    }
}

static int compare_edges(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void sort_edges(uint64_t *edges, int64_t count)
{
    if (count > 64)
        qsort(edges, (size_t)count, sizeof *edges, compare_edges);
    for (int64_t i = 1; count <= 64 && i < count; i++) {
        uint64_t edge = edges[i];
        int64_t at = i;
        for (; at > 0 && edges[at - 1] > edge; at--)
            edges[at] = edges[at - 1];
        edges[at] = edge;
    }
}

/* A row keeps its edges to its children, on which their being reachable rests. As far as a quarter
 * of its edges go, it also takes each new row whose nearest it is, so that a search for that row
 * ends there.
 */
static void offer_sources(const vs_linker *linker, const uint64_t *reversed, int64_t count,
                          vs_pruner *pruner)
{
    const vs_graph *graph = linker->graph;
    int32_t row = (int32_t)(*reversed >> 32), *edges = vs_edges_of(graph, row);
    const int32_t *parents = voisin_buffer_address(graph->parents);
    int64_t pinned = 0;
    vs_pruner_begin(pruner, row);
    for (int i = 0, own = vs_edge_count(graph, row); i < own; i++) {
        bool child = edges[i] < graph->count && parents[edges[i]] == row;
        vs_pruner_offer(pruner, edges[i], child);
        pinned += child;
    }
    for (int64_t i = 0; i < count; i++) {
        bool pin = !(reversed[i] & NOT_NEAREST) && pinned < graph->degree / 4;
        vs_pruner_offer(pruner, (int32_t)(reversed[i] & INT32_MAX), pin);
        pinned += pin;
    }
    vs_graph_will_change(linker->draft, row);
    vs_pruner_end(pruner, edges);
}

/* In a build each bucket is one row's. Taking those in the order of the tiles keeps their
 * candidates in the cache. */
static void merge_bucket(void *context, int64_t item, vs_pruner *pruner)
{
    const reversal *work = context;
    int64_t bucket = work->linker->graph->count ? item : work->heads[item];
    uint64_t *edge = work->edges + (bucket ? work->ends[bucket - 1] : 0);
    uint64_t *end = work->edges + work->ends[bucket];
    sort_edges(edge, end - edge);
    for (uint64_t *next = edge; edge < end; edge = next) {
        while (next < end && *next >> 32 == *edge >> 32)
            next++;
        offer_sources(work->linker, edge, next - edge, pruner);
    }
}

/* Loads the rows that the heads' targets point to. */
static voisin_status load_second_neighbours(vs_linker *linker, const int32_t *heads, int64_t count)
{
    const vs_graph *graph = linker->graph;
    if (!linker->loaded || count * graph->degree * graph->degree > graph->count)
        return vs_linker_load_from(linker, 0);
    int32_t *rows = vs_linker_take(linker, count * graph->degree * graph->degree, sizeof *rows);
    if (!rows)
        return VOISIN_ERROR_MEMORY;
    int64_t listed = 0;
    for (const int32_t *head = heads; head < heads + count; head++)
        for (int i = 0, own = vs_edge_count(graph, *head); i < own; i++, listed += graph->degree)
            memcpy(rows + listed, vs_edges_of(graph, vs_edges_of(graph, *head)[i]),
                   (size_t)graph->degree * sizeof *rows);
    VS_TRY(vs_linker_load(linker, rows, listed));
    vs_linker_give_back(linker, rows);
    return VOISIN_OK;
}

static voisin_status add_reverse_edges(vs_linker *linker, const int32_t *heads, int64_t count,
                                       const vs_progress *progress)
{
    const vs_graph *graph = linker->graph;
    int64_t rows = linker->rows.stored.rows, total = 0;
    reversal work = {linker, heads,
                     .buckets = graph->count ? VS_MIN(count * graph->degree, rows) : rows};
    VS_TRY(load_second_neighbours(linker, heads, count));
    work.ends = vs_linker_take(linker, work.buckets, sizeof *work.ends);
    if (!work.ends)
        return VOISIN_ERROR_MEMORY;
    memset(work.ends, 0, (size_t)work.buckets * sizeof *work.ends);
    VS_TRY(vs_linker_each(linker, count, reverse_edges, &work, &(vs_progress){0}));
    for (int64_t bucket = 0; bucket < work.buckets; bucket++) {
        total += work.ends[bucket];
        work.ends[bucket] = total - work.ends[bucket];
    }
    VS_TRY(vs_graph_expect_changes(linker->draft, VS_MIN(total, graph->count)));
    work.edges = vs_linker_take(linker, total, sizeof *work.edges);
    if (!work.edges)
        return VOISIN_ERROR_MEMORY;
    VS_TRY(vs_linker_each(linker, count, reverse_edges, &work, &(vs_progress){0}));
    VS_TRY(
        vs_linker_each(linker, graph->count ? work.buckets : count, merge_bucket, &work, progress));
    vs_linker_give_back(linker, work.edges);
    vs_linker_give_back(linker, work.ends);
    return VOISIN_OK;
}

static voisin_status link_rows(vs_linker *linker, const vs_progress *progress)
{
    vs_graph *graph = linker->graph;
    int64_t first = graph->count, end = linker->rows.stored.rows, count = 0;
    if (first && !graph->parents) {
        vs_graph_records own = {graph->edges->address, graph->marks->address};
        VS_TRY(vs_graph_check(&own, first, graph->degree));
        VS_TRY(vs_reach_all(linker, 0, first));
    }
    int32_t *heads = vs_linker_take(linker, end - first, sizeof *heads);
    if (!heads)
        return VOISIN_ERROR_MEMORY;
    VS_TRY(vs_linker_take_fresh(linker));
    VS_TRY(vs_find_heads(linker, heads, &count));
    int64_t steps = first ? 5 : 3;
    vs_progress to_old = vs_progress_part(progress, 0, steps - 3, steps),
                to_new = vs_progress_part(progress, steps - 3, 2, steps),
                reversing = vs_progress_part(progress, steps - 1, 1, steps);
    if (first)
        VS_TRY(vs_link_to_old_rows(linker, heads, &count, &to_old));
    VS_TRY(vs_link_new_rows(linker, heads, count, &to_new));
    bool reversed = count == 0;
    if (linker->device_edges.type)
        VS_TRY(vs_device_reverse(linker, &reversing, &reversed));
    if (!reversed)
        VS_TRY(add_reverse_edges(linker, heads, count, &reversing));
    vs_linker_give_back(linker, heads);
    VS_TRY(vs_choose_entries(linker, first, end));
    return vs_reach_all(linker, first, end);
}

/* Brings the sketches up to date. Their centre is fitted anew each time the rows have doubled. */
static voisin_status sketch_rows(vs_store *draft, voisin_stream *stream)
{
    vs_graph *graph = &draft->rows.graph;
    int64_t dim = draft->rows.stored.cols, count = draft->rows.stored.rows;
    size_t bytes = vs_sketch_bytes(draft->rows.metric, dim, draft->rows.capacity);
    if (!bytes || vs_rows_are_coded(&draft->rows) || !vs_kernels_of(stream->device)->walk.run)
        return VOISIN_OK;
    size_t threads = (size_t)vs_pool_threads(vs_cpu_pool(stream->device));
    void *scratch = vs_alloc_aligned(threads * vs_sketch_scratch(dim));
    if (!scratch)
        return VOISIN_ERROR_MEMORY;
    if (count >= 2 * graph->fitted) {
        vs_store_drop(draft, graph->sketches, stream);
        graph->sketches = NULL;
        graph->sizes[&graph->sketches - graph->buffers] = 0;
        graph->sketched = graph->fitted = 0;
    }
    voisin_status status = vs_graph_fit(draft, stream, graph, &graph->sketches, bytes);
    if (status == VOISIN_OK) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): vs_graph_fit has set it */
        uint8_t *header = graph->sketches->address;
        if (graph->fitted == 0) {
            vs_float_mode callers;
            vs_float_mode_enter(&callers);
            vs_sketch_fit(&draft->rows, header, scratch);
            vs_float_mode_leave(&callers);
            graph->fitted = count;
        }
        vs_sketch_rows(stream->device, &draft->rows, graph->sketched, header,
                       header + vs_sketch_bytes(draft->rows.metric, dim, graph->sketched), scratch);
        graph->sketched = count;
    }
    free(scratch);
    return status;
}

/* A build costs less for each row than an add does, so as many new rows as old ones start over. */
voisin_status vs_graph_extend(vs_store *draft, voisin_stream *stream, size_t scratch_limit,
                              const vs_progress *progress)
{
    vs_graph *graph = &draft->rows.graph;
    int64_t rows = draft->rows.stored.rows;
    if (rows == 0)
        return VOISIN_OK;
    if (rows >= 2 * graph->count)
        vs_graph_drop(draft, graph);
    vs_linker linker = {draft, graph, draft, stream, .scratch_limit = scratch_limit};
    voisin_status status = vs_linker_open(&linker);
    if (status == VOISIN_OK)
        status = vs_graph_reserve(draft, linker.host, graph, draft->rows.capacity);
    if (status == VOISIN_OK && graph->count < rows)
        status = link_rows(&linker, progress);
    vs_linker_close(&linker);
    return status == VOISIN_OK ? sketch_rows(draft, stream) : status;
}
