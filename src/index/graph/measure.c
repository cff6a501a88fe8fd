/* A graph measures its own recall. A sample of its rows serve as queries, and an exact search gives
 * their true neighbours. They are then searched at each step of ef in turn, by walks that do not
 * enter the query's own row or its copies, whose edges would lead straight to its neighbours.
 * Recall at a k above NEIGHBOURS is not measured: ef is taken to grow with k. */
#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/metric.h"
#include "cluster/sample.h"
#include "index/graph/graph.h"
#include "runtime/stream.h"

#define MOST_HEADS 384
#define QUERIES (2 * MOST_HEADS)
#define ROWS_PER_QUERY 16
#define NEIGHBOURS 100
#define RESULTS (NEIGHBOURS + 1) /* One may be the query's own row. */
#define MEASURED_DEPTHS 5        /* Those whose k is at most NEIGHBOURS. */
#define FIRST_STEP 5             /* ef = 8. A smaller pool is no faster. */
#define SPARSE_EF 1024           /* From here on, only every other step is measured. */
#define ENOUGH 0.992             /* Larger steps are not measured once every k has this recall. */

typedef struct graph_calibration {
    vs_store store;
    voisin_stream *stream;
    vs_request request;
    voisin_buffer *scratch;
    int64_t heads; /* The queries after these are copies. */
    int32_t own_rows[QUERIES];
    int32_t found[QUERIES * RESULTS];
    vs_absent_rows absent[QUERIES];
    vs_copy_scores absent_keys[QUERIES];
    /* Each query's keys, the best first and without its own row's, and then infinity. */
    double keys[QUERIES * RESULTS], truth[QUERIES * RESULTS];
} graph_calibration;

/* A copy usually finds its neighbours with no effort, so the next head is taken in its place. The
 * copies are kept too, since with ip they may all miss theirs. */
static voisin_status take_queries(graph_calibration *run, voisin_array *queries)
{
    const vs_store *store = &run->store;
    const vs_graph *graph = &store->rows.graph;
    int64_t wanted = VS_MIN(vs_store_count(store) / ROWS_PER_QUERY, MOST_HEADS), count = 0;
    int32_t positions[MOST_HEADS];
    vs_sample_positions(0, vs_store_count(store), wanted, positions);
    for (int64_t q = 0, row = 0; q < wanted; q++) {
        row = VS_MAX(row, vs_live_row(store->live, positions[q]));
        while (row < graph->count && (vs_is_copy(graph, row) || !vs_live_has(store->live, row)))
            row++;
        if (row < graph->count)
            run->own_rows[count++] = (int32_t)row++;
    }
    run->heads = count;
    for (int64_t q = 0; q < wanted && count < 2 * run->heads; q++) {
        int64_t row = vs_live_row(store->live, positions[q]);
        if (row < graph->count && vs_is_copy(graph, row))
            run->own_rows[count++] = (int32_t)row;
    }
    if (count == 0)
        return VOISIN_OK;
    VS_TRY(vs_array_create(run->stream, store->codec->real, count, vs_rows_dim(&store->rows),
                           queries));
    run->request.queries = vs_operand_own(*queries);
    vs_reading reading = {run->own_rows, .count = count, .by_number = true,
                          .rows = run->request.queries};
    return vs_store_read(store, run->stream, &reading);
}

/* From a query's exact results. A copy in a chain is reached only through its head. */
static void choose_absent(graph_calibration *run, int64_t q, const int32_t *rows,
                          const double *keys)
{
    _Static_assert(NEIGHBOURS < VS_MOST_ABSENT, "all of a query's neighbours may be absent");
    int32_t own = q < run->heads ? run->own_rows[q] : -1;
    run->absent_keys[q] = vs_copy_scores_of(rows, keys, RESULTS, own);
    vs_absent_rows *absent = &run->absent[q];
    if (own >= 0)
        absent->rows[absent->count++] = own;
    for (int i = 0; i < RESULTS && absent->count <= NEIGHBOURS; i++)
        if (vs_is_copy_score(run->absent_keys[q], keys[i]) && rows[i] >= 0 && rows[i] != own &&
            !vs_is_copy(&run->store.rows.graph, rows[i]))
            absent->rows[absent->count++] = rows[i];
}

/* With an `ef` of 0, the search is exact. */
static voisin_status search(graph_calibration *run, int64_t ef, double *keys)
{
    voisin_device *device = run->stream->device;
    vs_request request = run->request;
    int64_t queries = request.queries.array.rows;
    request.k = ef ? VS_MIN(ef + 1, RESULTS) : RESULTS;
    request.ids = vs_operand_host(device, VOISIN_TYPE_I32, run->found, queries, request.k);
    request.distances = vs_operand_host(device, VOISIN_TYPE_F64, keys, queries, request.k);
    request.ids.array.stride = RESULTS * sizeof *run->found;
    request.distances.array.stride = RESULTS * sizeof *keys;
    request.scanner = &vs_kernels_of(device)->walk;
    request.walk = (vs_graph_walk){.ef = ef, .absent = run->absent};
    VS_TRY(vs_request_run(&request, &run->store, run->stream, &run->scratch));
    double sign = vs_metric_of(run->store.rows.metric)->sign;
    for (int64_t q = 0; q < queries; q++, keys += RESULTS) {
        const int32_t *rows = run->found + q * RESULTS;
        for (int64_t i = 0; i < request.k; i++)
            keys[i] *= sign;
        if (!ef)
            choose_absent(run, q, rows, keys);
        int64_t kept = 0;
        for (int64_t i = 0; i < request.k; i++)
            if (rows[i] != run->own_rows[q])
                keys[kept++] = keys[i];
        while (kept < RESULTS)
            keys[kept++] = INFINITY;
    }
    return VOISIN_OK;
}

/* The share of its k best rows, but the absent ones, that a query's last search found. A row that
 * ties with the true k-th counts. */
static double share_found(const graph_calibration *run, int64_t q, int64_t k)
{
    vs_copy_scores skipped = run->absent_keys[q];
    const double *keys = run->keys + q * RESULTS, *truth = run->truth + q * RESULTS;
    int wanted = 0, found = 0;
    double last = -INFINITY;
    for (int i = 0; i < NEIGHBOURS && wanted < k; i++) {
        if (vs_is_copy_score(skipped, truth[i]))
            continue;
        last = truth[i];
        wanted++;
    }
    for (int i = 0; i < NEIGHBOURS && found < wanted && keys[i] <= last; i++)
        found += !vs_is_copy_score(skipped, keys[i]);
    return wanted ? found / (double)wanted : 1;
}

/* The recall of the last search, for `heads` queries from `first` on. */
static double least_recall(const graph_calibration *run, int64_t first, int64_t k)
{
    double count = (double)run->heads, sum = 0, squares = 0;
    for (int64_t q = first; q < first + run->heads; q++) {
        double share = share_found(run, q, k);
        sum += share;
        squares += share * share;
    }
    double mean = sum / count;
    return vs_recall_least(mean, squares / count - mean * mean, count);
}

/* Fills one step of the curves, and returns whether larger ones need measuring. */
static bool record(const graph_calibration *run, int step, vs_recall *measured)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    bool enough = true;
    for (int depth = 0; depth < MEASURED_DEPTHS; depth++) {
        int64_t k = vs_recall_depth(depth);
        int64_t copies = run->request.queries.array.rows - run->heads;
        double recall = k <= vs_recall_step(step)
                            ? fmin(least_recall(run, 0, k), least_recall(run, copies, k))
                            : 0;
        for (int later = step; later < VS_RECALL_STEPS; later++)
            measured->curves[depth][later] = (uint16_t)(recall * VS_FULL_RECALL);
        enough &= recall >= ENOUGH;
    }
    vs_float_mode_leave(&callers);
    return !enough;
}

static voisin_status measure_steps(graph_calibration *run, const vs_progress *progress,
                                   vs_recall *measured)
{
    int last = FIRST_STEP;
    while (vs_walk_pays(&run->store.rows.graph, vs_recall_step(last), vs_store_count(&run->store)))
        last++;
    bool goes_on = run->request.queries.array.rows > 0 && last > FIRST_STEP;
    run->request.progress = vs_progress_part(progress, 0, 1, 2);
    if (goes_on)
        VS_TRY(search(run, 0, run->truth));
    for (int step = FIRST_STEP; step < last && goes_on; step++) {
        bool skips = vs_recall_step(step) > SPARSE_EF && step + 1 < last;
        step += skips;
        run->request.progress = vs_progress_part(progress, last + step, 1, 2 * (int64_t)last);
        VS_TRY(search(run, vs_recall_step(step), run->keys));
        goes_on = record(run, step, measured);
        for (int depth = 0; skips && depth < MEASURED_DEPTHS; depth++) {
            uint16_t *curve = measured->curves[depth] + step;
            curve[-1] = (uint16_t)((curve[-2] + curve[0]) / 2);
        }
    }
    return VOISIN_OK;
}

voisin_status vs_graph_measure(const vs_store *store, const vs_metadata *metadata,
                               voisin_stream *stream, size_t scratch_limit,
                               const vs_progress *progress, vs_recall *recall)
{
    if (!vs_store_is_linked(store))
        return vs_fail(VOISIN_ERROR_MEMORY, "there was no memory for the graph");
    graph_calibration *run = vs_calloc(1, sizeof *run);
    if (!run)
        return VOISIN_ERROR_MEMORY;
    run->store = vs_store_without_ids(store);
    run->stream = stream;
    run->request.scratch_limit = scratch_limit;
    vs_recall measured = {0};
    voisin_array queries = {0};
    memset(run->own_rows, -1, sizeof run->own_rows);
    voisin_status status = metadata->tuning ? vs_tuning_upload(metadata, stream, &queries)
                                            : take_queries(run, &queries);
    run->request.queries = vs_operand_own(queries);
    run->heads = metadata->tuning ? queries.rows : run->heads;
    if (status == VOISIN_OK)
        status = measure_steps(run, progress, &measured);
    /* A few new rows can become the very nearest of many queries, as long ones do for ip. Auto
     * expects such drift, so it gives a small k no less effort than the usual one. */
    const uint16_t *usual = measured.curves[vs_recall_depth_for(VS_USUAL_K)];
    for (int depth = 0; metadata->automatic && measured.curves[depth] != usual; depth++)
        for (int step = 0; step < VS_RECALL_STEPS; step++)
            measured.curves[depth][step] = VS_MIN(measured.curves[depth][step], usual[step]);
    /* k grows about as much in a depth as ef does in 10 / 3 steps. */
    for (int depth = 0; depth < VS_RECALL_DEPTHS && status == VOISIN_OK; depth++) {
        int known = VS_MIN(depth, MEASURED_DEPTHS - 1), shift = ((depth - known) * 10 + 1) / 3;
        for (int step = 0; step < VS_RECALL_STEPS; step++) {
            uint16_t value = step < shift ? 0 : measured.curves[known][step - shift];
            recall->curves[depth][step] = VS_MIN(recall->curves[depth][step], value);
        }
    }
    voisin_buffer_release(run->scratch, stream);
    voisin_buffer_release(queries.buffer, stream);
    free(run);
    return status;
}
