/* An IVF index measures its own recall. A sample of its rows serve as queries, each left out of its
 * own result. An exact search gives their true neighbours, and a search of the centroids ranks the
 * lists. A neighbour is found if its list's rank is below nprobe, so those two searches give the
 * recall at every nprobe and every k. With spilled lists, the better of its two ranks counts.
 *
 * Finding thousands of true neighbours would be slow. So for a large k, the search is of a thinned
 * set that has one row in THINNING, and each neighbour found there stands for THINNING neighbours.
 *
 * A row that has many copies may find its neighbours with no effort, or with ip miss them all. The
 * real queries may or may not repeat it. So recall is the lower of two: one for new queries, in
 * which it counts once and its copies are not its neighbours, and one of the sample as it is. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "cluster/sample.h"
#include "index/ivf.h"
#include "runtime/stream.h"
#include "search/segments.h"

#define USUAL_QUERIES 256
/* More queries narrow the margin that a curve must keep. They cost a GPU little, and are worth it
 * where the rare neighbours in far lists decide the effort. */
#define QUERIES 1024 /* At most. */
_Static_assert(VS_TUNING_QUERIES <= QUERIES, "a calibration holds every tuning query");
#define NEIGHBOURS 100
#define RESULTS (NEIGHBOURS + 1) /* One may be the query's own row. */
#define THINNING 32
#define UNSEEN_MISSES 3
#define FEWEST_QUERIES 32 /* With fewer different ones, no recall is claimed. */
#define HASHED_RANKS 16
/* Ranking the lists takes queries x lists entries on the host. This many are held at a time. */
#define MOST_RANKS ((int64_t)4 << 20)

/* For one k and each nprobe, summed over the queries: the share of its neighbours that a query
 * misses, and the square of that share. `count` is the number of queries with any neighbour. */
typedef struct misses {
    double sums[VS_RECALL_STEPS], squares[VS_RECALL_STEPS];
    int count;
} misses;

typedef struct miss_tally {
    misses by_depth[VS_RECALL_DEPTHS], unspilled;
} miss_tally;

typedef struct calibration {
    const vs_store *store;
    voisin_stream *stream;
    size_t scratch_limit;
    voisin_buffer *scratch;
    voisin_array queries;
    int32_t own_rows[QUERIES];
    /* Each query's neighbours, the nearest first, among all the rows and among the thinned ones:
     * first as row numbers, which find_their_lists replaces with list numbers. */
    int32_t (*neighbours)[2][RESULTS];
    int32_t (*spills)[2][RESULTS]; /* Their second lists. It is `neighbours` if there are none. */
    int32_t (*found)[RESULTS];     /* The results of one search. */
    double (*scores)[RESULTS];
    bool any_copies;
    int lengths[2][QUERIES];
    vs_copy_scores copy_scores[QUERIES];
    struct {
        int first, count;
    } copies[2][QUERIES]; /* The run of its neighbours that are copies of a query. */
    /* Queries count as the same if their neighbours and their nearest lists are. */
    uint64_t hashes[QUERIES], seen[2 * QUERIES];
    /* A query counts the same in both recalls, unless it has copies or is a repeat. */
    miss_tally common, different, all;
} calibration;

static vs_operand on_host(const calibration *run, void *data, int64_t rows, int64_t cols)
{
    return vs_operand_host(run->stream->device, VOISIN_TYPE_I32, data, rows, cols);
}

static voisin_status take_queries(calibration *run, const vs_metadata *metadata)
{
    const vs_store *store = run->store;
    int32_t positions[QUERIES];
    const voisin_device_info *device = &run->stream->device->info;
    bool many = (metadata->automatic || metadata->spilled) && device->kind != VOISIN_DEVICE_CPU &&
                !device->software;
    int64_t runs = store->rows.stored.rows / VS_HOLDOUT_RUN;
    int64_t count = VS_MIN(runs, many ? QUERIES : USUAL_QUERIES);
    vs_sample_positions(0, runs, count, positions);
    for (int64_t q = 0; q < count; q++) {
        /* If that row has been removed, the next live row is taken. */
        int64_t position = vs_live_position(store->live, vs_held_out(positions[q]));
        positions[q] = (int32_t)VS_MIN(position, vs_store_count(store) - 1);
        run->own_rows[q] = (int32_t)vs_live_row(store->live, positions[q]);
    }
    VS_TRY(vs_array_create(run->stream, store->codec->real, count, vs_rows_dim(&store->rows),
                           &run->queries));
    vs_reading reading = {
        .positions = positions, .count = count, .rows = vs_operand_own(run->queries)};
    return vs_store_read(store, run->stream, &reading);
}

/* One allocation has all the arrays that go by the number of queries. It starts at `scores`. */
static voisin_status allocate(calibration *run)
{
    size_t queries = (size_t)run->queries.rows, copies = run->store->rows.spills.type ? 2 : 1;
    run->scores = vs_calloc(queries, sizeof *run->scores + sizeof *run->found +
                                         copies * sizeof *run->neighbours);
    if (!run->scores)
        return VOISIN_ERROR_MEMORY;
    run->found = (void *)(run->scores + queries);
    run->neighbours = (void *)(run->found + queries);
    run->spills = run->neighbours + (copies - 1) * queries;
    return VOISIN_OK;
}

/* Where a query has too few neighbours, the rest of its entries stay 0, which is a valid row. */
static void take_neighbours(calibration *run, int q, bool thinned)
{
    const int32_t *rows = run->found[q];
    const double *scores = run->scores[q];
    if (!thinned)
        run->copy_scores[q] = vs_copy_scores_of(rows, scores, RESULTS, run->own_rows[q]);
    bool scored = !thinned || run->any_copies;
    int length = 0, copies = 0;
    for (int i = 0; i < RESULTS; i++) {
        if (rows[i] < 0 || rows[i] == run->own_rows[q])
            continue;
        if (scored && vs_is_copy_score(run->copy_scores[q], scores[i]) && !copies++)
            run->copies[thinned][q].first = length;
        run->neighbours[q][thinned][length++] = rows[i];
    }
    run->lengths[thinned][q] = length;
    run->copies[thinned][q].count = copies;
    run->any_copies |= copies > 0;
}

/* Searches all the rows, or the thinned ones in the set `among`. If no query has copies among all
 * the rows, the thinned ones need no scores. */
static voisin_status find_neighbours(calibration *run, voisin_range among,
                                     const vs_progress *progress)
{
    int64_t queries = run->queries.rows;
    const vs_rows *centroids = run->store->rows.centroids;
    const voisin_device *device = run->stream->device;
    bool thinned = among.buffer;
    vs_request request = {.queries = vs_operand_own(run->queries),
                          .ids = on_host(run, run->found, queries, RESULTS),
                          .k = RESULTS,
                          .by_number = true,
                          .among = among,
                          .scratch_limit = run->scratch_limit,
                          .scanner = &vs_lists_of(&run->store->rows, device)->scan,
                          .routing = {centroids, .nprobe = centroids->stored.rows},
                          .progress = *progress};
    if (!thinned || run->any_copies)
        request.distances = vs_operand_host(device, VOISIN_TYPE_F64, run->scores, queries, RESULTS);
    VS_TRY(vs_stream_finish(run->stream,
                            vs_request_run(&request, run->store, run->stream, &run->scratch)));
    for (int q = 0; q < queries; q++)
        take_neighbours(run, q, thinned);
    return VOISIN_OK;
}

static void drop_copies(calibration *run, int64_t q)
{
    for (int thinned = 0; thinned < 2; thinned++) {
        int first = run->copies[thinned][q].first, count = run->copies[thinned][q].count;
        run->lengths[thinned][q] -= count;
        size_t rest = (size_t)(run->lengths[thinned][q] - first) * sizeof(int32_t);
        int32_t *lists = run->neighbours[q][thinned], *spills = run->spills[q][thinned];
        memmove(lists + first, lists + first + count, rest);
        if (spills != lists)
            memmove(spills + first, spills + first + count, rest);
    }
}

static uint64_t hash_more(uint64_t hash, const int32_t *numbers, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        hash = (hash + (uint32_t)numbers[i] + 1) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
    }
    return hash;
}

/* Returns whether the hash has been seen before. */
static bool note_seen(calibration *run, uint64_t hash)
{
    size_t slot = hash % VS_COUNT(run->seen);
    while (run->seen[slot] && run->seen[slot] != (hash | 1))
        slot = (slot + 1) % VS_COUNT(run->seen);
    bool seen = run->seen[slot];
    run->seen[slot] = hash | 1;
    return seen;
}

static voisin_status find_their_lists(calibration *run)
{
    for (int64_t q = 0; q < run->queries.rows; q++)
        run->hashes[q] = hash_more(0, run->neighbours[q][0], NEIGHBOURS);
    int64_t total = run->queries.rows * 2 * RESULTS;
    int32_t *all = (int32_t *)run->neighbours;
    const vs_rows *rows = &run->store->rows;
    vs_move move = {.from = rows->spills};
    VS_TRY(vs_indices_create(run->stream, all, total, &move.indices));
    voisin_status status = VOISIN_OK;
    if (rows->spills.type)
        status = vs_rows_deliver(run->stream, move, on_host(run, run->spills, total, 1));
    move.from = rows->labels;
    if (status == VOISIN_OK)
        status = vs_rows_deliver(run->stream, move, on_host(run, all, total, 1));
    voisin_buffer_release(move.indices.buffer, run->stream);
    return vs_stream_finish(run->stream, status);
}

/* Of each 32 consecutive rows, a hash picks one for the thinned set. If that row has been removed,
 * the set has none of the 32. */
static voisin_status find_thinned_neighbours(calibration *run, const vs_progress *progress)
{
    _Static_assert(THINNING == 32, "a word of a set has 32 rows");
    const vs_live *live = run->store->live;
    voisin_range set = {.size = vs_set_bytes(run->store->rows.stored.rows)};
    uint32_t *words = vs_alloc_aligned(set.size);
    if (!words)
        return VOISIN_ERROR_MEMORY;
    for (uint32_t i = 0; i < set.size / sizeof *words; i++)
        words[i] = 1u << (vs_draw_hash(0, i) >> 27) & (live ? live->bits[i] : UINT32_MAX);
    voisin_status status = vs_buffer_pooled(run->stream, set.size, &set.buffer);
    if (status == VOISIN_OK)
        status = voisin_buffer_write(run->stream, set, words);
    if (status == VOISIN_OK)
        status = find_neighbours(run, set, progress);
    voisin_buffer_release(set.buffer, run->stream);
    status = vs_stream_finish(run->stream, status);
    free(words);
    return status;
}

/* Recall is tabulated at a fixed series of nprobe values, and a step is an index into that series
 * (see recall.h). This tells how many of a query's `count` nearest neighbours each step gains. */
typedef struct step_gains {
    int gained[VS_RECALL_STEPS], count;
} step_gains;

/* Takes in more neighbours, up to `count` in all. For each list, `steps` has the first step at
 * which the query probes that list. */
static void extend(step_gains *gains, const uint8_t *steps, const int32_t *lists,
                   const int32_t *spills, int count)
{
    for (int i = gains->count; i < count; i++)
        gains->gained[VS_MIN(steps[lists[i]], steps[spills[i]])]++;
    gains->count = count;
}

static void add_misses(misses *to, const step_gains *gains)
{
    to->count += gains->count > 0;
    double share = 1.0 / VS_MAX(gains->count, 1);
    for (int step = 0, missed = gains->count; (missed -= gains->gained[step]) > 0; step++) {
        to->sums[step] += missed * share;
        to->squares[step] += missed * share * (missed * share);
    }
}

static void add_query(const calibration *run, int64_t query, const uint8_t *steps, miss_tally *to)
{
    step_gains gains[2] = {0}, unspilled = {0};
    for (int depth = 0; depth < VS_RECALL_DEPTHS; depth++) {
        int64_t k = vs_recall_depth(depth);
        bool thinned = k > VS_MIN(NEIGHBOURS, 2 * run->lengths[0][query]);
        const int32_t *lists = run->neighbours[query][thinned];
        int count = (int)VS_MIN(thinned ? vs_div_up(k, THINNING) : k, run->lengths[thinned][query]);
        extend(&gains[thinned], steps, lists, run->spills[query][thinned], count);
        add_misses(&to->by_depth[depth], &gains[thinned]);
        if (k == VS_USUAL_K)
            extend(&unspilled, steps, lists, lists, count);
    }
    add_misses(&to->unspilled, &unspilled);
}

/* Ranks the lists for each query. Empty lists are skipped, as they are in a search. */
static voisin_status rank_lists(calibration *run, int64_t first, int64_t count, int32_t *ranked,
                                uint8_t *steps)
{
    const vs_store *store = run->store;
    /* `last` is the first step that probes every list. Only the lists that earlier steps probe have
     * to be ranked, since all the others get the step `last`. */
    int last = 1;
    while (vs_recall_step(last) < store->sizes->occupied)
        last++;
    int64_t ranks = vs_recall_step(last - 1);
    vs_request request = {.queries = vs_operand_own(vs_array_slice(run->queries, first, count)),
                          .ids = on_host(run, ranked, count, ranks),
                          .k = ranks,
                          .among =
                              store->occupied ? vs_range_all(store->occupied) : (voisin_range){0},
                          .scratch_limit = run->scratch_limit};
    VS_TRY(vs_nearest_lists(request, store->rows.centroids, run->stream, &run->scratch));
    uint32_t lists = (uint32_t)store->rows.centroids->stored.rows;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int64_t q = 0; q < count; q++) {
        const int32_t *order = ranked + q * ranks;
        memset(steps, last, lists);
        /* A query that is not finite, as from a damaged and mapped file, ranks no list. */
        for (int64_t rank = 0, step = 0; rank < ranks; step++)
            for (int64_t end = VS_MIN(vs_recall_step((int)step), ranks); rank < end; rank++)
                if ((uint32_t)order[rank] < lists)
                    steps[order[rank]] = (uint8_t)step;
        int64_t query = first + q;
        bool repeats =
            note_seen(run, hash_more(run->hashes[query], order, VS_MIN(ranks, HASHED_RANKS)));
        bool has_copies = run->copies[0][query].count || run->copies[1][query].count;
        add_query(run, query, steps, repeats || has_copies ? &run->all : &run->common);
        if (has_copies && !repeats) {
            drop_copies(run, query);
            add_query(run, query, steps, &run->different);
        }
    }
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

static voisin_status count_found(calibration *run)
{
    int64_t lists = run->store->rows.centroids->stored.rows;
    int64_t queries = run->queries.rows, step = VS_MIN(vs_div_up(MOST_RANKS, lists), queries);
    int32_t *ranked = vs_realloc(NULL, (size_t)(step * lists), sizeof *ranked);
    uint8_t *steps = vs_calloc((size_t)lists, 1);
    voisin_status status = ranked && steps ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < queries && status == VOISIN_OK; first += step)
        status = rank_lists(run, first, VS_MIN(step, queries - first), ranked, steps);
    free(ranked);
    free(steps);
    return status;
}

/* The recall that is likely to be reached at a step, had `more` further queries each missed this
 * share of their neighbours. If too few queries had neighbours it is 0, and a default search with
 * that k probes every list. */
static double least_recall(const misses *measured, int step, int more, double share)
{
    if (measured->count < FEWEST_QUERIES)
        return 0;
    double count = measured->count + more, mean = (measured->sums[step] + more * share) / count;
    double variance = (measured->squares[step] + more * share * share) / count - mean * mean;
    return vs_recall_least(1 - mean, variance, count);
}

static void add_to(misses *to, const misses *more)
{
    to->count += more->count;
    for (int step = 0; step < VS_RECALL_STEPS; step++) {
        to->sums[step] += more->sums[step];
        to->squares[step] += more->squares[step];
    }
}

static void lower_to(uint16_t *point, double recall)
{
    *point = VS_MIN(*point, (uint16_t)(recall * VS_FULL_RECALL));
}

/* Lowers each point of the curves to the recall of the two tallies together. A small k has so few
 * neighbours that all may be found by luck. So it claims no more than it could with a few further
 * misses, unless a larger k, whose neighbours are harder to find, reaches that much. */
static void lower_curves(miss_tally *tally, const miss_tally *common, vs_recall *recall)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int depth = 0; depth < VS_RECALL_DEPTHS; depth++)
        add_to(&tally->by_depth[depth], &common->by_depth[depth]);
    add_to(&tally->unspilled, &common->unspilled);
    for (int step = 0; step < VS_RECALL_STEPS; step++) {
        double deeper = 0;
        for (int depth = VS_RECALL_DEPTHS; depth-- > 0;) {
            const misses *measured = &tally->by_depth[depth];
            double k = (double)vs_recall_depth(depth), least = least_recall(measured, step, 0, 0);
            if (k < VS_USUAL_K)
                least =
                    fmin(least, fmax(least_recall(measured, step, UNSEEN_MISSES, 1 / k), deeper));
            lower_to(&recall->curves[depth][step], least);
            deeper = least;
        }
        lower_to(&recall->unspilled[step], least_recall(&tally->unspilled, step, 0, 0));
    }
    vs_float_mode_leave(&callers);
}

voisin_status vs_ivf_measure(const vs_store *store, const vs_metadata *metadata,
                             voisin_stream *stream, size_t scratch_limit,
                             const vs_progress *progress, vs_recall *recall)
{
    calibration *run = vs_calloc(1, sizeof *run);
    if (!run)
        return VOISIN_ERROR_MEMORY;
    run->store = store;
    run->stream = stream;
    run->scratch_limit = scratch_limit;
    vs_progress all = vs_progress_part(progress, 0, 6, 8),
                thinned = vs_progress_part(progress, 6, 1, 8);
    memset(run->own_rows, -1, sizeof run->own_rows);
    voisin_status status = metadata->tuning ? vs_tuning_upload(metadata, stream, &run->queries)
                                            : take_queries(run, metadata);
    if (status == VOISIN_OK)
        status = allocate(run);
    if (status == VOISIN_OK)
        status = find_neighbours(run, (voisin_range){0}, &all);
    if (status == VOISIN_OK)
        status = find_thinned_neighbours(run, &thinned);
    if (status == VOISIN_OK)
        status = find_their_lists(run);
    if (status == VOISIN_OK)
        status = count_found(run);
    if (status == VOISIN_OK) {
        lower_curves(&run->different, &run->common, recall);
        lower_curves(&run->all, &run->common, recall);
    }
    voisin_buffer_release(run->scratch, run->stream);
    voisin_buffer_release(run->queries.buffer, run->stream);
    free(run->scores);
    free(run);
    return status;
}
