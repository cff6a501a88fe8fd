/* Making every head of a graph reachable from the entries.
 *
 * Each head that is not an entry gets a "parent": a reachable row that points to it. No later add
 * drops the edge from a parent, so the head stays reachable. A head that nothing reachable points
 * to is adopted by a row near it. If there is none, as in a cluster far from all others, it becomes
 * an entry. */
#include "index/graph/linker.h"

#define UNREACHED (-1)
#define FETCH_AHEAD 8
#define RUN_ROWS 32
#define FEWEST_SHARED 2048 /* A level of fewer rows is one thread's work. */
/* While a level is searched, the parent of each row that it reaches is this plus the lowest row so
 * far that points to it. That is negative, and below UNREACHED. */
#define CLAIMED INT32_MIN

typedef struct reach_search {
    vs_linker *linker;
    vs_graph *graph;
    int32_t *parents;
    int32_t *queue;
    int64_t done, queued, level_end;
} reach_search;

static void reach(reach_search *s, int32_t row, int32_t parent)
{
    s->parents[row] = parent;
    s->queue[s->queued++] = row;
}

static void claim_targets(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    reach_search *s = context;
    int64_t first = s->done + item * RUN_ROWS, degree = s->graph->degree;
    int32_t found[RUN_ROWS * VOISIN_MAX_DEGREE], *parents = s->parents;
    int64_t count = 0;
    for (int64_t at = first; at < VS_MIN(first + RUN_ROWS, s->level_end); at++) {
        for (int64_t i = 0; i < degree && at + FETCH_AHEAD < s->level_end; i += 16)
            __builtin_prefetch(vs_edges_of(s->graph, s->queue[at + FETCH_AHEAD]) + i);
        const int32_t *edges = vs_edges_of(s->graph, s->queue[at]);
        int32_t claim = CLAIMED + s->queue[at];
        for (int64_t i = 0; i < degree && edges[i] >= 0; i++) {
            int32_t *parent = &parents[edges[i]], seen = __atomic_load_n(parent, __ATOMIC_RELAXED);
            while (seen < 0 && claim < seen &&
                   !__atomic_compare_exchange_n(parent, &seen, claim, true, __ATOMIC_RELAXED,
                                                __ATOMIC_RELAXED))
                continue;
            if (seen == UNREACHED)
                found[count++] = edges[i];
        }
    }
    memcpy(s->queue + __atomic_fetch_add(&s->queued, count, __ATOMIC_RELAXED), found,
           (size_t)count * sizeof *found);
}

/* A breadth-first search from the queued rows, a level at a time. */
static voisin_status spread(reach_search *s)
{
    for (; s->done < s->queued; s->done = s->level_end) {
        s->level_end = s->queued;
        int64_t runs = vs_div_up(s->level_end - s->done, RUN_ROWS);
        if (s->level_end - s->done >= FEWEST_SHARED)
            VS_TRY(vs_linker_each(s->linker, runs, claim_targets, s, &(vs_progress){0}));
        else
            for (int64_t run = 0; run < runs; run++)
                claim_targets(s, run, NULL);
        for (int64_t at = s->level_end; at < s->queued; at++)
            s->parents[s->queue[at]] -= CLAIMED;
    }
    return VOISIN_OK;
}

/* The nearest of a new row's targets that is below `first` and points back to it, or UNREACHED. */
static int32_t old_parent(const vs_graph *graph, int32_t row, int64_t first)
{
    const int32_t *edges = vs_edges_of(graph, row);
    for (int i = 0, count = first ? vs_edge_count(graph, row) : 0; i < count; i++)
        for (int64_t j = 0; edges[i] < first && j < graph->degree; j++)
            if (vs_edges_of(graph, edges[i])[j] == row)
                return edges[i];
    return UNREACHED;
}

/* The edge that a reached row could give to a new child: the first that is unused, or else the last
 * that is not to a child. NULL if there is none among the last eighth, so that many orphans do not
 * use up a row that walks rely on. */
static int32_t *spare_edge(const reach_search *s, int32_t row)
{
    if (s->parents[row] == UNREACHED)
        return NULL;
    int32_t *edges = vs_edges_of(s->graph, row);
    int count = vs_edge_count(s->graph, row);
    if (count < s->graph->degree)
        return edges + count;
    for (int64_t left = vs_div_up(count, 8); left > 0; left--)
        if (s->parents[edges[--count]] != row)
            return edges + count;
    return NULL;
}

/* The first row with a spare edge among an orphan's targets, their targets, and `otherwise`. */
static int32_t find_adopter(const reach_search *s, int32_t orphan, int32_t otherwise)
{
    const int32_t *edges = vs_edges_of(s->graph, orphan);
    int count = vs_edge_count(s->graph, orphan);
    bool near_reached = false;
    for (int i = 0; i < count; i++) {
        if (spare_edge(s, edges[i]))
            return edges[i];
        near_reached |= s->parents[edges[i]] != UNREACHED;
    }
    for (int i = 0; i < count; i++) {
        const int32_t *further = vs_edges_of(s->graph, edges[i]);
        for (int64_t j = 0; j < s->graph->degree && further[j] >= 0; j++)
            if (spare_edge(s, further[j]))
                return further[j];
    }
    return near_reached && otherwise >= 0 && spare_edge(s, otherwise) ? otherwise : UNREACHED;
}

static voisin_status adopt(reach_search *s, int32_t orphan, int32_t previous)
{
    int32_t adopter = find_adopter(s, orphan, previous);
    if (adopter != UNREACHED) {
        VS_TRY(vs_linker_will_change(s->linker, adopter));
        const int32_t *edges = vs_edges_of(s->graph, adopter), *edge = edges;
        while (edge < edges + s->graph->degree && *edge != orphan)
            edge++;
        if (edge == edges + s->graph->degree)
            *spare_edge(s, adopter) = orphan;
    }
    reach(s, orphan, adopter == UNREACHED ? orphan : adopter);
    VS_TRY(spread(s));
    if (adopter == UNREACHED) {
        VS_TRY(vs_linker_will_change(s->linker, orphan));
        vs_marks_of(s->graph)[orphan] |= VS_ENTRY;
    }
    return VOISIN_OK;
}

voisin_status vs_reach_all(vs_linker *linker, int64_t first, int64_t end)
{
    vs_graph *graph = linker->graph;
    const vs_store *owner = linker->draft ? linker->draft : &(vs_store){0};
    VS_TRY(vs_graph_fit(owner, linker->host, graph, &graph->parents, graph->marks->size));
    reach_search s = {linker, graph, graph->parents->address,
                      .queue = vs_linker_take(linker, end - first, sizeof(int32_t))};
    if (!s.queue)
        return VOISIN_ERROR_MEMORY;
    for (int32_t row = (int32_t)first; row < end; row++) {
        bool entry = vs_marks_of(graph)[row] & VS_ENTRY;
        s.parents[row] = entry ? row : old_parent(graph, row, first);
        if (s.parents[row] != UNREACHED)
            reach(&s, row, s.parents[row]);
    }
    VS_TRY(spread(&s));
    for (int32_t row = (int32_t)first, previous = UNREACHED; row < end; row++) {
        if (s.parents[row] != UNREACHED || vs_is_copy(graph, row))
            continue;
        VS_TRY(adopt(&s, row, previous));
        previous = row;
    }
    vs_linker_give_back(linker, s.queue);
    int64_t copies = first ? graph->copies : 0;
    for (int64_t row = first; row < end; row++)
        copies += s.parents[row] == UNREACHED;
    VS_TRY(vs_graph_take_in(owner, linker->host, graph, linker->marked_old_rows ? 0 : first, end));
    graph->copies = copies;
    return VOISIN_OK;
}
