#include "kernels/cpu/batch.h"

#include <sched.h>

#include "base/checked.h"
#include "kernels/cpu/measure.h"
#include "kernels/cpu/sweep.h"

/* Tries of a busy query before its thread is taken to be waiting for a core. */
#define SPINS 1000

/* Offsets into the scratch. */
typedef struct layout {
    size_t each, values, codes, starts, results, workers;
    size_t worker_bytes; /* A vs_sweep, or while queries are prepared, one of them in float32. */
    size_t end;
} layout;

static layout lay_out(const voisin_device *device, const vs_scan *scan)
{
    const voisin_array *stored = &scan->rows->stored;
    size_t count = (size_t)scan->queries.rows;
    size_t room = (size_t)vs_best_room(VS_MIN(scan->k, stored->rows));
    int64_t depth = vs_round_up(stored->cols, VS_STEP);
    layout at = {.worker_bytes = vs_sweep_bytes(vs_level_of(device), scan)};
    at.each = vs_size_take(&at.end, count, sizeof(vs_query));
    at.values = vs_size_take(&at.end, count, (size_t)stored->cols * sizeof(double));
    at.codes = vs_size_take(&at.end, count, (size_t)depth);
    at.starts = vs_size_take(&at.end, count, (size_t)vs_start_count(depth) * sizeof(uint16_t));
    at.results = vs_size_take(&at.end, count, room * sizeof(vs_result));
    at.workers =
        vs_size_take(&at.end, (size_t)vs_pool_threads(vs_cpu_pool(device)), at.worker_bytes);
    return at;
}

size_t vs_batch_bytes(const voisin_device *device, const vs_scan *scan)
{
    return lay_out(device, scan).end;
}

static void prepare_query(const vs_batch *batch, int64_t q, float *single)
{
    const vs_scan *scan = batch->scan;
    vs_query *query = &batch->each[q];
    double *values = batch->values + q * batch->dim;
    *query = (vs_query){
        .cutoff = INFINITY,
        .gain = 1,
        .self = scan->exclude_self ? scan->self + q : -1,
        .best = vs_best_empty(batch->results + q * vs_best_room(batch->kept), batch->kept),
    };
    query->finite = batch->dim <= VS_WIDE_DIM ? vs_row_to_f64(&scan->queries, q, values)
                                              : vs_row_to_f32(&scan->queries, q, single);
    if (!query->finite)
        return;
    for (int64_t j = 0; batch->dim > VS_WIDE_DIM && j < batch->dim; j++)
        values[j] = single[j];
    if (batch->rows->metric == VOISIN_METRIC_COSINE)
        query->gain = vs_query_gain(values, batch->dim);
    if (batch->rows->screen)
        query->bound = vs_narrow_query(&batch->frame, single, batch->codes + q * batch->depth,
                                       batch->starts + q * vs_start_count(batch->depth));
}

static void prepare_task(void *context, int64_t task, int worker)
{
    const vs_batch *batch = context;
    int64_t first = task * batch->task_queries;
    for (int64_t q = first; q < VS_MIN(first + batch->task_queries, batch->count); q++)
        prepare_query(batch, q, (float *)(batch->workers + (size_t)worker * batch->worker_bytes));
}

void vs_batch_begin(vs_batch *batch, const voisin_device *device, const vs_scan *scan,
                    void *scratch)
{
    const vs_rows *rows = scan->rows;
    layout at = lay_out(device, scan);
    char *base = scratch;
    *batch = (vs_batch){
        .scan = scan,
        .rows = rows,
        .allowed = vs_set_words(scan->allowed),
        .level = vs_level_of(device),
        .pool = vs_cpu_pool(device),
        .count = scan->queries.rows,
        .dim = rows->stored.cols,
        .depth = vs_round_up(rows->stored.cols, VS_STEP),
        .kept = VS_MIN(scan->k, rows->stored.rows),
        .each = (vs_query *)(base + at.each),
        .values = (double *)(base + at.values),
        .codes = (int8_t *)(base + at.codes),
        .starts = (uint16_t *)(base + at.starts),
        .results = (vs_result *)(base + at.results),
        .workers = base + at.workers,
        .worker_bytes = at.worker_bytes,
        .task_queries = vs_task_items(rows->stored.cols),
    };
    if (batch->kept == 0)
        return;
    if (rows->screen)
        batch->frame = vs_screen_frame(batch->level, rows);
    vs_pool_run(batch->pool, vs_div_up(batch->count, batch->task_queries), prepare_task, batch);
}

static void seize(vs_query *query)
{
    for (int tries = 1; atomic_load_explicit(&query->busy, memory_order_relaxed) ||
                        atomic_exchange_explicit(&query->busy, true, memory_order_acquire);
         tries = tries % SPINS + 1) {
        if (tries == SPINS)
            sched_yield();
    }
}

void vs_batch_offer(const vs_batch *batch, vs_query *query, int64_t row, double measure)
{
    double key = measure * query->gain;
    if (key > vs_query_cutoff(query) || row == query->self)
        return;
    int64_t id = vs_id_of(batch->rows, row);
    if (batch->shared)
        seize(query);
    if (vs_best_offer(&query->best, key, id))
        atomic_store_explicit(&query->cutoff, query->best.cutoff, memory_order_relaxed);
    atomic_store_explicit(&query->busy, false, memory_order_release);
}

void vs_write_results(const vs_scan *scan, int64_t q, const vs_best *best)
{
    bool l2 = scan->rows->metric == VOISIN_METRIC_L2;
    for (int64_t i = 0; i < scan->k; i++) {
        vs_result result = i < best->count ? best->list[i] : (vs_result){INFINITY, -1};
        double distance = l2 ? result.key : 0 - result.key; /* Never -0. */
        if (scan->ids.type == VOISIN_TYPE_I64)
            ((int64_t *)vs_row_at(&scan->ids, q))[i] = result.id;
        else if (scan->ids.type == VOISIN_TYPE_I32)
            ((int32_t *)vs_row_at(&scan->ids, q))[i] = (int32_t)result.id;
        if (scan->distances.type == VOISIN_TYPE_F32)
            ((float *)vs_row_at(&scan->distances, q))[i] = (float)distance;
        else if (scan->distances.type == VOISIN_TYPE_F64)
            ((double *)vs_row_at(&scan->distances, q))[i] = distance;
    }
}

static void write_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const vs_batch *batch = context;
    int64_t first = task * batch->task_queries;
    for (int64_t q = first; q < VS_MIN(first + batch->task_queries, batch->count); q++) {
        vs_best best = batch->kept > 0 ? batch->each[q].best : (vs_best){0};
        vs_best_sort(&best);
        vs_write_results(batch->scan, q, &best);
    }
}

void vs_batch_finish(vs_batch *batch)
{
    batch->task_queries = vs_task_items(8 * batch->kept + 1);
    vs_pool_run(batch->pool, vs_div_up(batch->count, batch->task_queries), write_task, batch);
}
