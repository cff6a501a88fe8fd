/* Choosing the rows at which walks start.
 *
 * A graph of n rows has a sample of about the square root of n. A query scores them all, which
 * costs little beside its walk, and saves most of the steps towards its neighbourhood.
 *
 * An "island" is a cluster that only long edges lead out of: edges that are GAP times as long as
 * that from any of its rows to the nearest other. The few edges into it give a walk no sign of what
 * lies beyond them. So each island gets an entry of its own, unless it is so small that its rows
 * have many long edges. */
#include "index/graph/linker.h"
#include "kernels/linking.h"

#define GAP 2
#define FEWEST_ISLANDERS 8

#define MOST_ROUNDS 32
/* Rounds end once they cover ever fewer rows, and under one in this many. */
#define LEAST_GAIN 128
#define RUN_ROWS 128

#define NOT_MET (-1)
#define COVERED (-2) /* Short edges lead from the row to an entry. */

/* Rows that are entries already, as in a repaired graph, count towards the sample. */
static void sample_entries(vs_graph *graph, int64_t first, int64_t end)
{
    int64_t wanted = 1;
    while (wanted * wanted < end)
        wanted += wanted / 64 + 1;
    for (int64_t row = first; row < end; row++)
        wanted -= vs_marks_of(graph)[row] >= VS_ENTRY;
    for (int64_t row = first; row < end; row++)
        if (vs_draw_hash((uint32_t)end, (uint32_t)row) * end >> 32 < wanted &&
            !vs_is_copy(graph, row))
            vs_marks_of(graph)[row] |= VS_ENTRY;
}

typedef struct island_search {
    vs_linker *linker;
    vs_pruner *pruner;
    int64_t first, end; /* Rows before `first` are taken to be covered. */
    /* For each row from `first` on: NOT_MET, COVERED, or the row from which this search met it. */
    int32_t *states;
    int32_t *met;
    int64_t count;
    double limit; /* The longest edge that the search follows. */
    voisin_status status;
    uint8_t *rounds; /* For each row, the round in which it was covered, or 0. */
    uint8_t round;
} island_search;

static int32_t *state_of(const island_search *s, int32_t row)
{
    return &s->states[row - s->first];
}

static int32_t number_of(const island_search *s, int32_t row)
{
    return s->linker->numbers ? s->linker->numbers[row] : row;
}

static bool is_covered(const island_search *s, int32_t row)
{
    return row < s->first || *state_of(s, row) == COVERED;
}

static double known_length(const vs_linker *linker, int64_t row, int64_t edge)
{
    uint64_t bits = (uint64_t)linker->lengths[row * linker->graph->degree + edge]
                    << VS_LENGTH_SHIFT;
    double length;
    memcpy(&length, &bits, sizeof length);
    return length;
}

/* The pruner has begun with the row, unless a GPU has given the lengths. */
static double length_of(const island_search *s, int32_t row, int64_t edge)
{
    if (s->linker->lengths)
        return known_length(s->linker, row, edge);
    return vs_pruner_length(s->pruner, number_of(s, vs_edges_of(s->linker->graph, row)[edge]));
}

/* Follows the short edges of the rows that are met, breadth first. Returns a row that points to a
 * covered one, or -1 if there is none. */
static int32_t explore(island_search *s)
{
    const vs_graph *graph = s->linker->graph;
    for (int64_t done = 0; done < s->count; done++) {
        int32_t row = s->met[done];
        const int32_t *edges = vs_edges_of(graph, row);
        if (*edges >= 0 && is_covered(s, *edges))
            return row;
        if (!s->linker->lengths)
            vs_pruner_begin(s->pruner, number_of(s, row));
        for (int64_t i = 0; i < graph->degree && edges[i] >= 0; i++) {
            bool covered = is_covered(s, edges[i]);
            if (i > 0 && !covered && *state_of(s, edges[i]) != NOT_MET)
                continue;
            double length = s->limit < INFINITY ? length_of(s, row, i) : 0;
            s->limit = VS_MAX(s->limit, i == 0 ? GAP * length : 0);
            if (length > s->limit)
                break;
            if (covered)
                return row;
            if (*state_of(s, edges[i]) == NOT_MET) {
                *state_of(s, edges[i]) = row;
                s->met[s->count++] = edges[i];
            }
        }
    }
    return -1;
}

static voisin_status cover(island_search *s, int32_t row)
{
    vs_linker *linker = s->linker;
    *state_of(s, row) = s->met[0] = row;
    s->count = 1;
    s->limit = 0;
    int32_t last = -1;
    for (double before = -1; last < 0 && s->limit > before;) {
        before = s->limit;
        last = explore(s);
        if (s->limit == before && s->count < VS_MAX(linker->graph->degree / 2, FEWEST_ISLANDERS))
            s->limit = INFINITY;
    }
    bool is_island = last < 0;
    if (is_island) {
        last = s->met[s->count - 1];
        VS_TRY(vs_linker_will_change(linker, last));
        vs_marks_of(linker->graph)[last] |= VS_ENTRY;
        linker->marked_old_rows |= last < linker->graph->count;
    }
    for (int32_t from; (from = *state_of(s, last)) != COVERED; last = from)
        *state_of(s, last) = COVERED;
    for (int64_t i = 0; i < s->count; i++)
        if (*state_of(s, s->met[i]) != COVERED)
            *state_of(s, s->met[i]) = is_island ? COVERED : NOT_MET;
    return VOISIN_OK;
}

static void cover_all(void *context, int64_t item, vs_pruner *pruner)
{
    (void)item;
    island_search *s = context;
    const vs_graph *graph = s->linker->graph;
    s->pruner = pruner;
    for (int32_t row = (int32_t)s->first; row < s->end && s->status == VOISIN_OK; row++)
        if (*state_of(s, row) != COVERED && !vs_is_copy(graph, row))
            s->status = cover(s, row);
}

static void cover_run(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    island_search *s = context;
    int64_t covered = 0;
    for (int64_t row = item * RUN_ROWS; row < VS_MIN((item + 1) * RUN_ROWS, s->end); row++) {
        const int32_t *edges = vs_edges_of(s->linker->graph, row);
        if (s->rounds[row] || *edges < 0)
            continue;
        double limit = GAP * known_length(s->linker, row, 0);
        for (int64_t i = 0; i < s->linker->graph->degree && edges[i] >= 0 &&
                            known_length(s->linker, row, i) <= limit;
             i++) {
            uint8_t round = __atomic_load_n(&s->rounds[edges[i]], __ATOMIC_RELAXED);
            if (round && round < s->round) {
                __atomic_store_n(&s->rounds[row], s->round, __ATOMIC_RELAXED);
                *state_of(s, (int32_t)row) = COVERED;
                covered++;
                break;
            }
        }
    }
    if (covered)
        __atomic_fetch_add(&s->count, covered, __ATOMIC_RELAXED);
}

/* Where a GPU has given the edges' lengths, most rows are covered on several threads. Each round
 * covers the rows that have a short edge to those of earlier rounds. */
static voisin_status cover_in_rounds(island_search *s)
{
    vs_linker *linker = s->linker;
    s->rounds = vs_linker_take(linker, s->end, sizeof *s->rounds);
    if (!s->rounds)
        return VOISIN_ERROR_MEMORY;
    for (int32_t row = 0; row < s->end; row++)
        s->rounds[row] = *state_of(s, row) == COVERED;
    for (s->round = 2; s->round <= MOST_ROUNDS; s->round++) {
        int64_t before = s->count;
        s->count = 0;
        VS_TRY(
            vs_linker_each(linker, vs_div_up(s->end, RUN_ROWS), cover_run, s, &(vs_progress){0}));
        if (s->count <= VS_MIN(before, s->end / LEAST_GAIN))
            break;
    }
    vs_linker_give_back(linker, s->rounds);
    return VOISIN_OK;
}

/* Islands that grow by small adds are found each time that the rows pass a power of two. */
voisin_status vs_choose_entries(vs_linker *linker, int64_t first, int64_t end)
{
    sample_entries(linker->graph, first, end);
    if ((first ^ end) > first) {
        first = 0;
        if (!linker->lengths)
            VS_TRY(vs_linker_load_from(linker, 0));
    }
    island_search s = {linker, .first = first, .end = end,
                       .states = vs_linker_take(linker, end - first, 2 * sizeof(int32_t))};
    if (!s.states)
        return VOISIN_ERROR_MEMORY;
    s.met = s.states + end - first;
    for (int32_t row = (int32_t)first; row < end; row++)
        *state_of(&s, row) = vs_marks_of(linker->graph)[row] >= VS_ENTRY ? COVERED : NOT_MET;
    if (linker->lengths)
        VS_TRY(cover_in_rounds(&s));
    VS_TRY(vs_linker_each(linker, 1, cover_all, &s, &(vs_progress){0}));
    vs_linker_give_back(linker, s.states);
    return s.status;
}

/* The list of entries is small, so a change to it makes a new one. */
voisin_status vs_graph_take_in(const vs_store *draft, voisin_stream *host, vs_graph *graph,
                               int64_t first, int64_t end)
{
    const uint32_t *marks = vs_marks_of(graph);
    int64_t kept = first ? graph->entry_count : 0, count = kept;
    for (int64_t row = first; row < end; row++)
        count += marks[row] >= VS_ENTRY;
    if (count > kept || first == 0) {
        voisin_buffer *list = NULL;
        VS_TRY(vs_buffer_pooled(host, (size_t)(count + 1) * sizeof(int32_t), &list));
        int32_t *entries = list->address;
        if (kept)
            memcpy(entries, graph->entries->address, (size_t)kept * sizeof *entries);
        for (int64_t row = first; row < end; row++)
            if (marks[row] >= VS_ENTRY)
                entries[kept++] = (int32_t)row;
        vs_store_drop(draft, graph->entries, NULL);
        graph->entries = list;
    }
    graph->entry_count = count;
    graph->count = end;
    return VOISIN_OK;
}
