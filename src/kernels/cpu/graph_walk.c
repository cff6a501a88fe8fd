/* The CPU's search of a graph. Each query is one thread's work.
 *
 * A walk keeps a pool of the best rows that it has scored, in order, up to the ef-th allowed one.
 * It starts with the entries, and expands the best row that it has not expanded yet, by scoring the
 * rows that this row points to. It ends when it has expanded the whole pool. Rows that are removed
 * or filtered out are walked through like any others, and only do not count towards ef.
 *
 * Scores come from sketches, or from the rows' own codes. The pool is then reranked exactly, best
 * first, until the errors seen so far make a better row unlikely. If those errors drown the
 * differences between the rows, as in a tight cluster, the query walks on with exact keys. A query
 * whose walk finds too few allowed rows, or takes as long as a scan would, is left to the flat
 * scan. */
#include "base/status.h"
#include "kernels/cpu/batch.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/graph_codes.h"
#include "kernels/cpu/grid_cpu.h"
#include "kernels/cpu/pq_cpu.h"

/* The rerank goes on while a row's estimate is within this many typical errors of the k-th key. It
 * takes at least FEWEST_RERANKED rows, to learn the typical error. */
#define DOUBT 3
#define FEWEST_RERANKED 12
#define FETCH_AHEAD 3
#define MOST_SEEN ((int64_t)1 << 17)
#define TASK_QUERIES 4
#define FIRST_ENTRIES 3
/* Each of the first steps is likely to find a better row than any so far, so the next waits for it.
 */
#define LONE_STEPS 3
#define START_STEP 16 /* Entries are scored this many at a time. */

/* An item of the pool is 64 bits: the leading bits of a key, a row number, and these two flags. */
enum {
    EXPANDED = 1,
    ALLOWED = 2,
    FLAG_BITS = 2,
};

/* Rows that are about to be scored. */
typedef struct walk_step {
    int count, fetched; /* The first `fetched` have been requested from memory. */
    int32_t rows[VOISIN_MAX_DEGREE + 1];
} walk_step;

typedef struct graph_walk {
    const vs_cpu_batch *batch;
    const vs_graph *graph;
    const vs_graph_kernels *kernels;
    vs_cpu_query *query;
    int64_t ef;
    bool filtered, exact;
    const uint8_t *bits;    /* For hamming: the query. */
    vs_coder *coder;        /* For rows that are codes. */
    int64_t number;         /* Of the query, in the scan. */
    vs_sketch_query sketch; /* Unless `exact`. */
    int32_t absent;         /* A row that the walk does not enter, or -1. */

    uint64_t *pool, low_bits; /* The bits of an item that are not its key. */
    int64_t size, capacity, allowed, hops;
    int64_t next;  /* The items before this one have all been expanded. */
    double cutoff; /* A row with a higher key cannot enter the pool. */

    /* A hash table of scored rows, in which a new row overwrites an old one. A row that is scored
     * again does no harm, so the table's size does not change the results. A row's low bits are its
     * slot, which holds the rest of them. */
    uint16_t *seen;
    int seen_bits;
    float *decoded, *entry_scores;
    void *sketch_scratch;
    uint64_t counts[VS_COUNTS];
} graph_walk;

typedef struct walk_layout {
    size_t pool, seen, decoded, entries, sketch, coder, end; /* Offsets into a thread's scratch. */
    int64_t capacity, seen_slots;
} walk_layout;

typedef struct walk_job {
    const vs_scan *scan;
    vs_cpu_batch batch; /* Its rows are those that have the keys: see `keyed_rows`. */
    walk_layout at;
    bool *unfinished; /* For each query. */
} walk_job;

static bool is_filtered(const vs_scan *scan)
{
    return scan->allowed.size || scan->filters.size;
}

static walk_layout lay_out(const vs_scan *scan)
{
    const vs_graph *graph = &scan->rows->graph;
    int64_t ef = scan->walk.ef, dim = vs_rows_dim(scan->rows);
    walk_layout at = {.capacity = VS_MIN(graph->count / graph->degree, VS_MOST_KEPT) + 4 * ef + 64,
                      .seen_slots = 1024};
    int64_t scored = (ef + 16) * graph->degree * (is_filtered(scan) ? 4 : 1);
    while (at.seen_slots < VS_MIN(2 * scored, MOST_SEEN) ||
           graph->count / at.seen_slots >= UINT16_MAX)
        at.seen_slots *= 2;
    at.pool = vs_size_take(&at.end, (size_t)at.capacity + VOISIN_MAX_DEGREE + 1, sizeof(uint64_t));
    at.seen = vs_size_take(&at.end, (size_t)at.seen_slots, sizeof(uint16_t));
    at.decoded = vs_size_take(&at.end, (size_t)dim, sizeof(float));
    at.entries = vs_size_take(&at.end, (size_t)graph->entry_count, sizeof(float));
    at.sketch = vs_size_take(&at.end, 1, vs_sketch_scratch(dim));
    at.coder = vs_size_take(&at.end, 1, vs_coder_bytes(scan->rows));
    return at;
}

/* The bits of keys, changed so that their order as integers is that of the keys. */
static inline uint64_t ordered_bits(double key)
{
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    return bits ^ ((0 - (bits >> 63)) | (uint64_t)1 << 63);
}

/* The highest key that an item can stand for. */
static inline double key_of(const graph_walk *walk, uint64_t item)
{
    item |= walk->low_bits;
    item ^= ((item >> 63) - 1) | (uint64_t)1 << 63;
    double key;
    memcpy(&key, &item, sizeof key);
    return key;
}

static inline int32_t row_of(const graph_walk *walk, uint64_t item)
{
    return (int32_t)((item & walk->low_bits) >> FLAG_BITS);
}

static bool is_allowed(const graph_walk *walk, int32_t row)
{
    const vs_query_filter *filter = &walk->query->filter;
    const void *address = (const void *)(uintptr_t)filter->address;
    if (!vs_set_has(walk->batch->allowed, row))
        return false;
    if (filter->form == VS_FILTER_NONE || filter->form == VS_FILTER_SET)
        return filter->form == VS_FILTER_NONE || vs_set_has(address, row);
    int32_t through = vs_count_through(address, filter->count, row);
    bool listed = through > 0 && ((const int32_t *)address)[through - 1] == row;
    return listed == (filter->form == VS_FILTER_ONLY);
}

VS_INLINE void fetch_edges(const graph_walk *walk, int32_t row)
{
    for (int64_t at = 0; at < walk->graph->degree; at += 16)
        __builtin_prefetch(vs_edges_of(walk->graph, row) + at);
}

static inline uint64_t item_of(const graph_walk *walk, int32_t row, double key)
{
    return (ordered_bits(key) & ~walk->low_bits) | (uint64_t)row << FLAG_BITS;
}

/* Drops what is beyond the ef-th allowed row, or beyond the capacity. */
static inline void trim(graph_walk *walk)
{
    if (!walk->filtered)
        walk->size = walk->allowed = VS_MIN(walk->size, walk->ef);
    while (walk->allowed > walk->ef || walk->size > walk->capacity)
        walk->allowed -= (walk->pool[--walk->size] & ALLOWED) != 0;
    if (walk->allowed < walk->ef)
        return;
    while (!(walk->pool[walk->size - 1] & ALLOWED))
        walk->size--;
    walk->cutoff = key_of(walk, walk->pool[walk->size - 1]);
}

/* Merges one step's items into the pool. Their binary searches do not wait for one another, and no
 * item of the pool moves twice. */
static void merge(graph_walk *walk, uint64_t *items, int count)
{
    uint64_t *pool = walk->pool, last = UINT64_MAX;
    int32_t places[VOISIN_MAX_DEGREE];
    for (int i = 1; i < count; i++) {
        uint64_t item = items[i];
        for (int j = 0; j < i; j++) {
            uint64_t other = items[j];
            items[j] = VS_MIN(item, other);
            item = VS_MAX(item, other);
        }
        items[i] = item;
    }
    for (int i = 0; i < count; i++) {
        int64_t at = 0;
        for (int64_t left = walk->size; left > 0; left /= 2)
            at += (left - left / 2) & -(int64_t)(pool[at + (left - 1) / 2] < items[i]);
        places[i] = (int32_t)at;
    }
    int kept = 0;
    pool[walk->size] = UINT64_MAX;
    for (int i = 0; i < count; i++) {
        uint64_t item = items[i];
        if (pool[places[i]] >> FLAG_BITS == item >> FLAG_BITS || item == last)
            continue;
        last = item;
        bool allowed = !walk->filtered || is_allowed(walk, row_of(walk, item));
        walk->allowed += allowed;
        places[kept] = places[i];
        items[kept++] = item | (allowed ? ALLOWED : 0);
    }
    if (kept == 0)
        return;
    if (places[0] <= walk->next + 1)
        fetch_edges(walk, row_of(walk, items[0]));
    walk->next = VS_MIN(walk->next, places[0]);
    for (int64_t i = kept - 1, end = walk->size; i >= 0; end = places[i--]) {
        memmove(pool + places[i] + i + 1, pool + places[i],
                (size_t)(end - places[i]) * sizeof *pool);
        pool[places[i] + i] = items[i];
    }
    walk->size += kept;
    trim(walk);
}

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
    int32_t absent = walk->absent;
    int kept = 0, bits = walk->seen_bits;
    /* In one loop, each look-up could wait for the address of the store before it. */
    uint8_t fresh[VOISIN_MAX_DEGREE];
    for (int i = 0; i < count; i++) {
        uint32_t row = (uint32_t)rows[i];
        uint16_t *slot = &seen[row & ((1u << bits) - 1)], rest = (uint16_t)(row >> bits);
        fresh[i] = (*slot != rest) & (row < limit) & (rows[i] != absent);
        *slot = rest;
    }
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
    for (int i = step->fetched; i < end && !walk->exact; i++)
        vs_sketch_fetch(&walk->sketch, step->rows[i], walk->sketch.factors);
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
    for (int i = 0; i < coming_count; i++)
        vs_sketch_fetch(query, coming[i], query->factors);
    vs_coder_score(walk->coder, rows, count, scores);
}

/* Memory takes only some twenty requests at a time, so those for the coming step are spread over
 * all of this one: its scoring, its merging, and the start of the next. */
static inline void score(graph_walk *walk, walk_step *step, walk_step *coming)
{
    fetch_sketches(walk, step, step->count);
    coming->fetched = coming->count * 2 / 3;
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
        float scores[VOISIN_MAX_DEGREE], cutoff = (float)walk->cutoff;
        estimate(walk, &walk->sketch, step->rows, step->count, coming->rows, coming->fetched,
                 scores);
        for (int i = 0; i < step->count; i++) {
            items[count] = (uint64_t)i;
            count += scores[i] <= cutoff;
        }
        for (int i = 0; i < count; i++)
            items[i] = item_of(walk, step->rows[items[i]], scores[items[i]]);
    }
    if (count)
        merge(walk, items, count);
    fetch_sketches(walk, coming, coming->count * 5 / 6);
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

/* Returns whether the walk ended in time, with a full pool. Each step's rows are scored only after
 * the next step's have been requested from memory. */
static bool expand_all(graph_walk *walk)
{
    const vs_graph *graph = walk->graph;
    walk_step steps[2];
    steps[0].count = steps[0].fetched = 0;
    for (int turn = 0; walk->hops < walk->capacity;) {
        walk_step *ready = &steps[turn], *coming = &steps[1 - turn];
        walk->next = next_to_expand(walk, walk->next);
        if (walk->next >= walk->size || (walk->hops <= LONE_STEPS && ready->count)) {
            if (ready->count == 0)
                return walk->allowed == walk->ef;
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
 * their errors are larger than the spread of the true keys. */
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
    return walk->exact || done < size || errors <= spread;
}

static vs_sketch_query sketch_query(const graph_walk *walk)
{
    const vs_rows *rows = walk->batch->rows;
    if (walk->coder)
        return vs_coder_begin(walk->coder, walk->number);
    if (walk->bits)
        return (vs_sketch_query){rows->stored.data, rows->stored.stride,
                                 rows->stored.cols, (const int8_t *)walk->bits,
                                 .slope = 1,        .factors = (size_t)rows->stored.cols - 1};
    vs_row values = {.values = walk->query->values};
    if (!walk->query->values)
        values = (vs_row){.values = walk->query->doubles, .f64 = true};
    return vs_sketch_query_of(walk->batch->level, rows, values, walk->sketch_scratch);
}

/* Returns whether the query has its results. */
static bool search(graph_walk *walk)
{
    const vs_rows *rows = walk->batch->rows;
    vs_cpu_query *query = walk->query;
    vs_top_k no_results = query->top_k;
    walk_step best = {0};
    if (walk->coder || rows->graph.sketches || walk->bits) {
        walk->sketch = sketch_query(walk);
        walk->exact = false;
        clear_pool(walk);
        if (!walk_on_sketches(walk))
            return false;
        if (rerank(walk))
            return true;
        for (; best.count < VS_MIN(walk->size, VOISIN_MAX_DEGREE); best.count++)
            best.rows[best.count] = row_of(walk, walk->pool[best.count]);
        query->top_k = no_results;
        query->cutoff = no_results.cutoff;
    }
    walk->exact = true;
    clear_pool(walk);
    if (best.count)
        start_from(walk, best.rows, best.count);
    else
        start_from(walk, rows->graph.entries->address, rows->graph.entry_count);
    return expand_all(walk) && rerank(walk);
}

static void walk_task(void *context, int64_t task, int worker)
{
    const walk_job *job = context;
    const vs_scan *scan = job->scan;
    const vs_graph *graph = &scan->rows->graph;
    char *scratch = job->batch.workers + (size_t)worker * job->at.end;
    int row_bits = 64 - __builtin_clzll((uint64_t)graph->count);
    vs_cpu_batch one;
    vs_coder coder;
    if (vs_rows_are_coded(scan->rows))
        coder = vs_coder_at(scratch + job->at.coder, job->batch.level, scan);
    graph_walk walk = {.batch = &one,
                       .graph = graph,
                       .kernels = vs_graph_kernels_of(job->batch.level),
                       .coder = vs_rows_are_coded(scan->rows) ? &coder : NULL,
                       .ef = scan->walk.ef,
                       .filtered = is_filtered(scan),
                       .pool = (uint64_t *)(scratch + job->at.pool),
                       .low_bits = ((uint64_t)1 << (row_bits + FLAG_BITS)) - 1,
                       .capacity = job->at.capacity,
                       .seen = (uint16_t *)(scratch + job->at.seen),
                       .seen_bits = __builtin_ctzll((uint64_t)job->at.seen_slots),
                       .decoded = (float *)(scratch + job->at.decoded),
                       .entry_scores = (float *)(scratch + job->at.entries),
                       .sketch_scratch = scratch + job->at.sketch};
    int64_t end = VS_MIN((task + 1) * TASK_QUERIES, job->batch.count);
    for (int64_t q = task * TASK_QUERIES; q < end && !vs_poller_stops(job->batch.poller, worker);
         q++) {
        one = vs_batch_part(&job->batch, q, 1, worker);
        vs_batch_prepare(&one);
        walk.query = one.queries;
        walk.number = q;
        if (scan->rows->metric == VOISIN_METRIC_HAMMING)
            walk.bits = vs_row_at(&scan->queries, q);
        walk.absent = scan->walk.absent ? scan->walk.absent[q] : -1;
        job->unfinished[q] = walk.query->finite && !(walk.ef && search(&walk));
        vs_batch_write(&one);
    }
    uint64_t *counts = scan->counts.buffer ? vs_host_address(scan->counts) : NULL;
    for (int i = 0; counts && i < VS_COUNTS; i++)
        __atomic_fetch_add(&counts[i], walk.counts[i], __ATOMIC_RELAXED);
}

/* The rows whose keys are the results': the whole rows, if the codes have those beside them. */
static vs_rows keyed_rows(const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    if (!scan->walk.whole.type)
        return *rows;
    return (vs_rows){rows->metric, scan->walk.whole, .ids = rows->ids, .capacity = rows->capacity,
                     .graph = rows->graph};
}

/* The scan for the queries that walks leave, and its scanner. Codes are scanned as their one list.
 * `probes` has a zero for each query. */
static const vs_scanner *plan_scan(const voisin_device *device, const vs_rows *keyed, void *probes,
                                   vs_scan *scan)
{
    scan->rows = keyed;
    if (!vs_rows_are_coded(keyed))
        return vs_flat_scanner(device, keyed);
    scan->probes = voisin_array_of(VOISIN_TYPE_I32, probes, scan->queries.rows, 1);
    scan->probes.stride = sizeof(int32_t);
    return keyed->grid.bits ? &vs_cpu_grid.lists.scan : &vs_cpu_pq.lists->scan;
}

/* The scratch starts with those probes, and the flags of the unfinished queries. */
static size_t flags_bytes(const vs_scan *scan)
{
    size_t end = 0;
    vs_size_take(&end, (size_t)scan->queries.rows, sizeof(int32_t) + sizeof(bool));
    return end;
}

/* With no ef, codes still go through the walks' tasks, to find the queries that are not finite. */
static bool has_tasks(const vs_scan *scan, const vs_rows *keyed)
{
    return scan->walk.ef || vs_rows_are_coded(keyed);
}

size_t vs_cpu_walk_bytes(const voisin_device *device, const vs_scan *scan)
{
    int threads = vs_pool_threads(vs_cpu_pool(device));
    vs_rows keyed = keyed_rows(scan);
    vs_scan rest = *scan;
    size_t scans = plan_scan(device, &keyed, NULL, &rest)->bytes(device, &rest);
    size_t walks =
        has_tasks(scan, &keyed) ? vs_batch_bytes(device, &rest, threads, lay_out(scan).end) : 0;
    return vs_size_add(flags_bytes(scan), VS_MAX(walks, scans));
}

static vs_scan scan_part(const vs_scan *scan, int64_t first, int64_t count)
{
    vs_scan part = *scan;
    part.queries = vs_array_slice(scan->queries, first, count);
    part.output.ids = vs_array_slice(scan->output.ids, first, count);
    part.output.distances = vs_array_slice(scan->output.distances, first, count);
    part.probes = vs_array_slice(scan->probes, first, count);
    part.filters.offset += (size_t)first * sizeof(vs_query_filter);
    part.self += first;
    return part;
}

voisin_status vs_cpu_walk(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    voisin_range rest = {scratch.buffer, scratch.offset + flags_bytes(scan),
                         scratch.size - flags_bytes(scan)};
    int64_t total = scan->queries.rows;
    int32_t *probes = memset(vs_range_address(scratch), 0, (size_t)total * sizeof *probes);
    vs_rows keyed = keyed_rows(scan), bare = keyed;
    vs_scan left = *scan, unscreened = *scan;
    vs_scan_entry *flat = plan_scan(stream->device, &keyed, probes, &left)->run;
    if (!has_tasks(scan, &keyed))
        return flat(stream, &left, rest);
    /* Without the screen, the queries are not quantised for it. */
    bare.screen = NULL;
    unscreened.rows = &bare;
    walk_job job = {scan, .at = lay_out(scan), .unfinished = (bool *)(probes + total)};
    vs_poller poller;
    vs_pool *pool = vs_cpu_pool(stream->device);
    vs_batch_begin(&job.batch, stream->device, &unscreened, vs_pool_threads(pool), job.at.end,
                   vs_range_address(rest), &poller);
    VS_TRY(vs_pool_run_polled(pool, vs_div_up(total, TASK_QUERIES), walk_task, &job, &poller));
    for (int64_t first = 0, end = 0; first < total; first = end + 1) {
        for (end = first; end < total && job.unfinished[end];)
            end++;
        vs_scan part = scan_part(&left, first, end - first);
        if (end > first)
            VS_TRY(flat(stream, &part, rest));
    }
    return VOISIN_OK;
}
