/* The CPU's search of a graph. Each query is one thread's work.
 *
 * A walk keeps a pool of the best rows that it has scored, in order, up to the ef-th allowed one.
 * It starts with the entries, and expands the best row that it has not expanded yet, by scoring the
 * rows that this row points to. It ends when it has expanded the whole pool. Rows that are removed
 * or filtered out are walked through like any others, and only do not count towards ef. If they
 * push the results so deep that the pool is too small for that, the walk is repeated with a larger
 * one.
 *
 * Scores come from sketches, or from the rows' own codes. The pool is then reranked exactly, best
 * first, until the errors seen so far make a better row unlikely. If those errors drown the
 * differences between the rows, as in a tight cluster, the query walks on with exact keys. A query
 * whose walk finds too few allowed rows, finds them too deep, or takes as long as a scan would, is
 * left to the flat scan. */
#include "kernels/cpu/graph_walk.h"

#include "kernels/cpu/exact.h"

/* The rerank goes on while a row's estimate is within this many typical errors of the k-th key. It
 * takes at least FEWEST_RERANKED rows, to learn the typical error. */
#define DOUBT 3
#define FEWEST_RERANKED 12
/* Sketches order a pool well if the variance of its keys is this many times that of their errors.
 */
#define LEAST_CLARITY 6
#define FETCH_AHEAD 3
#define FIRST_ENTRIES 3
/* Each of the first steps is likely to find a better row than any so far, so the next waits for it.
 */
#define LONE_STEPS 3
/* A walk is not repeated for a pool that is larger by only one part in this many. */
#define SPARED_SHARE 4
#define START_STEP 16 /* Entries are scored this many at a time. */

/* Rows that are about to be scored. */
typedef struct walk_step {
    int count, fetched; /* The first `fetched` have been requested from memory. */
    int32_t rows[VOISIN_MAX_DEGREE + 1];
} walk_step;

static double exact_key(const graph_walk *walk, int32_t row)
{
    const voisin_array *stored = &walk->batch->rows->stored;
    if (walk->bits)
        return walk->kernels->hamming(walk->bits, vs_row_at(stored, row), (size_t)stored->cols);
    if (vs_rows_are_coded(walk->batch->rows))
        return vs_coder_key(walk->coder, walk->batch, row);
    return vs_batch_key(walk->batch, walk->query, row, walk->decoded);
}

static void fetch_row(const graph_walk *walk, int32_t row)
{
    const voisin_array *stored = &walk->batch->rows->stored;
    vs_row_fetch_all(stored, row, vs_array_row_bytes(stored));
}

/* Keeps the rows that have not been seen, and for exact keys starts to load the first. */
static inline void take_unseen(graph_walk *walk, const int32_t *rows, int count, walk_step *step)
{
    uint32_t limit = (uint32_t)walk->graph->count;
    uint16_t *seen = walk->seen;
    int kept = 0, bits = walk->seen_bits;
    /* In one loop, each look-up could wait for the address of the store before it. */
    uint8_t fresh[VOISIN_MAX_DEGREE];
    for (int i = 0; i < count; i++) {
        uint32_t row = (uint32_t)rows[i];
        uint16_t *slot = &seen[row & ((1u << bits) - 1)], rest = (uint16_t)(row >> bits);
        fresh[i] = (*slot != rest) & (row < limit);
        *slot = rest;
    }
    for (int a = 0; walk->absent && a < walk->absent->count; a++)
        for (int i = 0; i < count; i++)
            fresh[i] &= rows[i] != walk->absent->rows[a];
    for (int i = 0; i < count; i++) {
        step->rows[kept] = rows[i];
        kept += fresh[i];
    }
    step->count = kept;
    step->fetched = 0;
    for (int i = 0; i < VS_MIN(kept, FETCH_AHEAD) && walk->exact; i++)
        fetch_row(walk, step->rows[i]); /* NOLINT(clang-analyzer-core.*): kept rows are set */
}

VS_INLINE void fetch_sketches(const graph_walk *walk, walk_step *step, int end)
{
    if (!walk->exact)
        vs_sketch_fetch(&walk->sketch, step->rows + step->fetched, end - step->fetched);
    step->fetched = end;
}

/* As the `score` of vs_graph_kernels. */
static inline void estimate(const graph_walk *walk, const vs_sketch_query *query,
                            const int32_t *rows, int count, const int32_t *coming, int coming_count,
                            float *scores)
{
    if (!walk->coder) {
        (walk->bits ? walk->kernels->score_bits : walk->kernels->score)(query, rows, count, coming,
                                                                        coming_count, scores);
        return;
    }
    vs_sketch_fetch(query, coming, coming_count);
    vs_coder_score(walk->coder, rows, count, scores);
}

/* Memory takes only some twenty requests at a time, so those for the coming step are spread over
 * all of this one: its scoring, its merging, and the start of the next. */
static inline void score(graph_walk *walk, walk_step *step, walk_step *coming)
{
    fetch_sketches(walk, step, step->count);
    coming->fetched = VS_MIN((coming->count * 2 / 3 + 3) & -4, coming->count);
    walk->counts[walk->exact ? VS_COUNT_FALLBACK : VS_COUNT_SCREENED] += (uint64_t)step->count;
    uint64_t items[VOISIN_MAX_DEGREE + 1];
    int count = 0;
    if (walk->exact) {
        for (int i = 0; i < step->count; i++) {
            if (i + FETCH_AHEAD < step->count)
                fetch_row(walk, step->rows[i + FETCH_AHEAD]);
            double key = exact_key(walk, step->rows[i]);
            items[count] = item_of(walk, step->rows[i], key);
            count += key <= walk->cutoff;
        }
    } else {
        float scores[VOISIN_MAX_DEGREE + 3], cutoff = (float)walk->cutoff;
        estimate(walk, &walk->sketch, step->rows, step->count, coming->rows, coming->fetched,
                 scores);
        for (int i = 0; i < step->count; i++) {
            items[count] = (uint64_t)i;
            count += scores[i] <= cutoff;
        }
        for (int i = 0; i < count; i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.*): the first `count` items are set */
            items[i] = item_of(walk, step->rows[items[i]], scores[items[i]]);
    }
    if (count)
        merge(walk, items, count);
    fetch_sketches(walk, coming, VS_MIN(coming->fetched + 4, coming->count));
}

static void start_from(graph_walk *walk, const int32_t *rows, int64_t count)
{
    walk_step steps[2];
    steps[0].count = steps[0].fetched = 0;
    for (int64_t turn = 0; turn <= vs_div_up(count, START_STEP); turn++) {
        int64_t first = VS_MIN(turn * START_STEP, count);
        take_unseen(walk, rows + first, (int)VS_MIN(count - first, START_STEP),
                    &steps[1 - turn % 2]);
        score(walk, &steps[turn % 2], &steps[1 - turn % 2]);
    }
}

static void clear_pool(graph_walk *walk)
{
    walk->size = walk->allowed = walk->next = walk->hops = 0;
    walk->cutoff = INFINITY;
    memset(walk->seen, 0xff, sizeof *walk->seen << walk->seen_bits);
}

/* Returns the position of the best item from `from` on that has not been expanded, or the size. */
static inline int64_t next_to_expand(const graph_walk *walk, int64_t from)
{
    while (from < walk->size && walk->pool[from] & EXPANDED)
        from++;
    return from;
}

/* How far into the pool the results reach. */
static int64_t rank_of_results(const graph_walk *walk)
{
    int64_t rank = 0;
    for (int64_t left = walk->batch->kept; left > 0 && rank < walk->size; rank++)
        left -= (walk->pool[rank] & ALLOWED) != 0;
    return rank;
}

static bool is_too_deep(const graph_walk *walk)
{
    int64_t deepest = walk->batch->scan->walk.deepest;
    return deepest && rank_of_results(walk) > deepest;
}

/* Returns whether the walk ended in time, with a full pool. Each step's rows are scored only after
 * the next step's have been requested from memory. */
static bool expand_all(graph_walk *walk)
{
    const vs_graph *graph = walk->graph;
    walk_step steps[2];
    steps[0].count = steps[0].fetched = 0;
    /* Once `deepest` rows are expanded, one look tells whether to give up early. */
    int64_t deepest = walk->batch->scan->walk.deepest, unchecked = deepest ? deepest : INT64_MAX;
    for (int turn = 0; walk->hops < walk->capacity;) {
        walk_step *ready = &steps[turn], *coming = &steps[1 - turn];
        walk->next = next_to_expand(walk, walk->next);
        if (walk->next > unchecked && walk->hops > deepest) {
            if (is_too_deep(walk))
                return false;
            unchecked = INT64_MAX;
        }
        if (walk->next >= walk->size || (walk->hops <= LONE_STEPS && ready->count)) {
            if (ready->count == 0)
                return walk->allowed >= walk->ef;
            coming->count = 0;
            score(walk, ready, coming);
            ready->count = 0;
            continue;
        }
        walk->pool[walk->next] |= EXPANDED;
        int64_t after = next_to_expand(walk, walk->next);
        if (after < walk->size)
            fetch_edges(walk, row_of(walk, walk->pool[after]));
        take_unseen(walk, vs_edges_of(graph, row_of(walk, walk->pool[walk->next])),
                    (int)graph->degree, coming);
        score(walk, ready, coming);
        walk->hops++;
        turn ^= 1;
    }
    return false;
}

/* Scores every entry from the start of its sketch, and lists the best few. */
static void rank_entries(graph_walk *walk, const vs_sketch_query *rough, walk_step *best)
{
    const int32_t *entries = walk->graph->entries->address;
    int count = (int)walk->graph->entry_count, ahead = VS_MIN(count, START_STEP);
    float lowest[FIRST_ENTRIES + 1], limit = INFINITY;
    estimate(walk, rough, entries, count, entries + ahead, count - ahead, walk->entry_scores);
    walk->counts[VS_COUNT_SCREENED] += (uint64_t)count;
    best->count = 0;
    for (int i = 0; i < count; i++) {
        float score = walk->entry_scores[i];
        if (!(score < limit))
            continue;
        int at = best->count;
        for (; at > 0 && lowest[at - 1] > score; at--) {
            lowest[at] = lowest[at - 1];
            best->rows[at] = best->rows[at - 1];
        }
        lowest[at] = score;
        best->rows[at] = entries[i];
        best->count = VS_MIN(best->count + 1, FIRST_ENTRIES);
        limit = best->count == FIRST_ENTRIES ? lowest[FIRST_ENTRIES - 1] : limit;
    }
}

/* Walks from the best few entries. Most of the others are then far beyond the pool, and only the
 * rest are scored in full. Returns as expand_all does. */
static bool walk_on_sketches(graph_walk *walk)
{
    const int32_t *entries = walk->graph->entries->address;
    float error = 0;
    vs_sketch_query rough =
        walk->bits ? walk->sketch : vs_sketch_query_shortened(&walk->sketch, &error);
    walk_step step;
    rank_entries(walk, &rough, &step);
    start_from(walk, step.rows, step.count);
    expand_all(walk);
    float limit = (float)walk->cutoff + DOUBT * error;
    step.count = 0;
    for (int64_t i = 0; i < walk->graph->entry_count; i++) {
        if (walk->entry_scores[i] > limit)
            continue;
        step.rows[step.count++] = entries[i];
        if (step.count == VOISIN_MAX_DEGREE) {
            start_from(walk, step.rows, step.count);
            step.count = 0;
        }
    }
    start_from(walk, step.rows, step.count);
    return expand_all(walk);
}

static bool has_copies(const graph_walk *walk, int32_t row)
{
    return walk->graph->copies && !walk->batch->scan->walk.skips_copies &&
           vs_next_copy(walk->graph, row) >= 0;
}

/* Offers an item's row and its copies, as far as they are allowed. */
static void offer(const graph_walk *walk, uint64_t item, double key)
{
    int32_t row = row_of(walk, item);
    if (item & ALLOWED)
        vs_batch_offer(walk->batch, walk->query, row, key);
    if (!has_copies(walk, row) || key > vs_query_cutoff(walk->query))
        return;
    /* Counting the steps ends a circular chain, which only a damaged file has. */
    int64_t wanted = walk->batch->kept - (item & ALLOWED ? 1 : 0), steps = walk->graph->copies;
    while (wanted > 0 && steps-- > 0 && (row = vs_next_copy(walk->graph, row)) >= 0) {
        if (walk->filtered && !is_allowed(walk, row))
            continue;
        vs_batch_offer(walk->batch, walk->query, row, key);
        wanted--;
    }
}

/* Gives the query its results. Returns false if the sketches cannot tell the pool's rows apart:
 * their errors are not far below the spread of the true keys. */
static bool rerank(graph_walk *walk)
{
    int64_t size = 0, done = 0, fewest = VS_MAX(walk->batch->kept, FEWEST_RERANKED);
    for (int64_t i = 0; i < walk->size; i++) {
        walk->pool[size] = walk->pool[i];
        size += walk->pool[i] & ALLOWED || has_copies(walk, row_of(walk, walk->pool[i]));
    }
    walk->size = size;
    for (int64_t i = 0; i < VS_MIN(size, FETCH_AHEAD); i++)
        fetch_row(walk, row_of(walk, walk->pool[i]));
    double errors = 0, mean = 0, spread = 0;
    for (; done < size; done++) {
        double estimate = key_of(walk, walk->pool[done]);
        if (!walk->exact)
            estimate = walk->sketch.slope * estimate + walk->sketch.intercept;
        if (done == fewest)
            vs_batch_tighten(walk->batch, walk->query);
        double beyond = estimate - vs_query_cutoff(walk->query);
        if (done >= fewest && beyond > 0 && beyond * beyond * (double)done > DOUBT * DOUBT * errors)
            break;
        if (done + FETCH_AHEAD < size)
            fetch_row(walk, row_of(walk, walk->pool[done + FETCH_AHEAD]));
        double key = exact_key(walk, row_of(walk, walk->pool[done])), before = key - mean;
        offer(walk, walk->pool[done], key);
        errors += (key - estimate) * (key - estimate);
        mean += before / (double)(done + 1);
        spread += before * (key - mean);
    }
    walk->counts[VS_COUNT_RERANKED] += (uint64_t)done;
    return walk->exact || done < size || LEAST_CLARITY * errors <= spread;
}

static vs_sketch_query sketch_query(const graph_walk *walk)
{
    const vs_rows *rows = walk->batch->rows;
    if (walk->coder)
        return vs_coder_begin(walk->coder, walk->number);
    if (walk->bits)
        return (vs_sketch_query){rows->stored.data,
                                 rows->stored.stride,
                                 rows->stored.cols,
                                 (const int8_t *)walk->bits,
                                 .slope = 1,
                                 .factors = (size_t)rows->stored.cols - 1,
                                 .lead = (size_t)rows->stored.cols - 1};
    vs_row values = {.values = walk->query->values};
    if (!walk->query->values)
        values = (vs_row){.values = walk->query->doubles, .f64 = true};
    return vs_sketch_query_of(walk->batch->level, rows, values, walk->sketch_scratch);
}

/* Returns whether the pool is far too small for the depth at which a filter has left the results.
 * `least` is then the size that it needs. */
static bool is_too_shallow(graph_walk *walk)
{
    const vs_graph_walk *plan = &walk->batch->scan->walk;
    if (!walk->filtered || !plan->pool_for)
        return false;
    int64_t k = walk->batch->kept, rank = rank_of_results(walk);
    int64_t needed = rank > k ? plan->pool_for(plan, k, rank) : 0;
    bool shallow = needed > walk->size + walk->size / SPARED_SHARE && needed > walk->least;
    walk->least = shallow ? needed : walk->least;
    return shallow;
}

/* Starts from the rows in `best` if there are any. Returns as expand_all does. */
static bool fill_pool(graph_walk *walk, const walk_step *best)
{
    const vs_graph *graph = walk->graph;
    do {
        if (walk->least && !vs_walk_pays(graph, walk->least, graph->count))
            return false;
        clear_pool(walk);
        if (walk->exact)
            start_from(walk, best->count ? best->rows : graph->entries->address,
                       best->count ? best->count : graph->entry_count);
        if (!(walk->exact ? expand_all(walk) : walk_on_sketches(walk)) || is_too_deep(walk))
            return false;
    } while (is_too_shallow(walk));
    return true;
}

bool vs_walk_search(graph_walk *walk)
{
    const vs_rows *rows = walk->batch->rows;
    vs_cpu_query *query = walk->query;
    vs_top_k no_results = query->top_k;
    walk_step best = {0};
    walk->least = 0;
    if (walk->coder || rows->graph.sketches || walk->bits) {
        walk->sketch = sketch_query(walk);
        walk->exact = false;
        if (!fill_pool(walk, &best))
            return false;
        if (rerank(walk))
            return true;
        for (; best.count < VS_MIN(walk->size, VOISIN_MAX_DEGREE); best.count++)
            best.rows[best.count] = row_of(walk, walk->pool[best.count]);
        query->top_k = no_results;
        query->cutoff = no_results.cutoff;
    }
    walk->exact = true;
    return fill_pool(walk, &best) && rerank(walk);
}
