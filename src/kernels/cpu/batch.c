/* Preparing the queries of a CPU scan, collecting their results from several threads, and writing
 * the outputs. See batch.h. */
#include "kernels/cpu/batch.h"

#include "base/checked.h"
#include "base/metric.h"
#include "base/status.h"
#include "base/thread.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/grid_cpu.h"

/* After this many tries at a query's lock, its holder is probably descheduled, so yield. */
#define SPINS 1000
#define FETCH_AHEAD 4

/* Offsets into the scratch. */
typedef struct batch_layout {
    size_t queries, singles, doubles, codes, starts, results, probed, workers;
    size_t end;
} batch_layout;

static bool needs_doubles(const vs_scan *scan)
{
    return !scan->rows->grid.bits &&
           (vs_rows_dim(scan->rows) < VS_LONG_DIM || vs_scan_is_f64(scan));
}

static size_t probed_bytes(const vs_scan *scan)
{
    return scan->spilled ? vs_set_bytes(scan->rows->centroids->stored.rows) : 0;
}

static batch_layout lay_out(const voisin_device *device, const vs_scan *scan, int64_t slots,
                            size_t worker_bytes)
{
    size_t count = (size_t)slots, dim = (size_t)vs_rows_dim(scan->rows);
    size_t capacity = (size_t)vs_top_k_capacity(VS_MIN(scan->output.k, scan->rows->stored.rows));
    int64_t depth = scan->rows->grid.bits ? 0 : vs_round_up((int64_t)dim, VS_STEP);
    batch_layout at = {0};
    at.queries = vs_size_take(&at.end, count, sizeof(vs_cpu_query));
    at.singles = vs_size_take(&at.end, count, dim * sizeof(float));
    at.doubles = vs_size_take(&at.end, needs_doubles(scan) ? count : 0, dim * sizeof(double));
    at.codes = vs_size_take(&at.end, count, (size_t)depth);
    at.starts = vs_size_take(&at.end, count, (size_t)vs_start_count(depth) * sizeof(uint16_t));
    at.results = vs_size_take(&at.end, count, capacity * sizeof(vs_result));
    at.probed = vs_size_take(&at.end, count, probed_bytes(scan));
    at.workers = vs_size_take(&at.end, (size_t)vs_pool_threads(vs_cpu_pool(device)), worker_bytes);
    return at;
}

size_t vs_batch_bytes(const voisin_device *device, const vs_scan *scan, int64_t slots,
                      size_t worker_bytes)
{
    return lay_out(device, scan, slots, worker_bytes).end;
}

static bool are_equal(const float *singles, const double *doubles, int64_t count)
{
    int differ = 0;
    for (int64_t j = 0; j < count; j++)
        differ |= singles[j] != doubles[j];
    return !differ;
}

/* Returns whether the query is finite. */
static bool read_query(const vs_cpu_batch *batch, int64_t q, vs_cpu_query *query)
{
    const voisin_array *queries = &batch->scan->queries;
    int64_t dim = batch->dim, row = batch->first + q;
    double *doubles = batch->doubles ? batch->doubles + q * dim : NULL;
    query->values = NULL;
    query->doubles = doubles;
    if (doubles && !vs_row_to_f64(queries, row, doubles))
        return false;
    if (!doubles || (dim > VS_POINT_DIM && !vs_rows_are_f64(batch->rows))) {
        float *singles = batch->singles + q * dim;
        if (queries->type != VOISIN_TYPE_F32)
            vs_row_to_f32(queries, row, singles);
        if (queries->type != VOISIN_TYPE_F64 || !doubles || are_equal(singles, doubles, dim))
            query->values = queries->type == VOISIN_TYPE_F32 ? vs_row_at(queries, row) : singles;
    }
    if (batch->rows->screen) {
        vs_row values = {.values = query->values};
        if (!query->values)
            values = (vs_row){.values = doubles, .f64 = true};
        query->quantised =
            vs_quantise_query(&batch->quantiser, values, batch->codes + q * batch->depth,
                              batch->starts + q * vs_start_count(batch->depth));
        if (query->quantised.intercept < INFINITY)
            return true;
    }
    return !query->values || batch->level->all_finite(query->values, dim);
}

static void find_norm(const vs_cpu_batch *batch, vs_cpu_query *query)
{
    vs_reals values = query->values ? vs_floats(query->values) : vs_doubles(query->doubles);
    double square = vs_square(values, batch->dim);
    query->norm = sqrt(square);
    if (batch->rows->metric == VOISIN_METRIC_COSINE)
        query->gain = vs_inverse_norm(square);
}

static void read_grid_query(const vs_cpu_batch *batch, int64_t q, vs_cpu_query *query)
{
    float *rotated = batch->singles + q * batch->dim;
    query->values = rotated;
    query->gain = vs_grid_read_query(batch->level, batch->scan, batch->first + q, rotated);
    query->finite = query->gain > 0;
    if (batch->scan->caution > 0)
        query->norm = sqrt(vs_square(vs_floats(rotated), batch->dim));
}

static const uint32_t *note_probes(const vs_cpu_batch *batch, int64_t q)
{
    const vs_scan *scan = batch->scan;
    uint32_t *set = batch->probed + (size_t)q * probed_bytes(scan) / sizeof *set;
    const int32_t *lists = vs_row_at(&scan->probes, batch->first + q);
    memset(set, 0, probed_bytes(scan));
    for (int64_t i = 0; i < scan->probes.cols && lists[i] >= 0; i++)
        set[lists[i] / 32] |= 1u << lists[i] % 32;
    return set;
}

void vs_batch_prepare(const vs_cpu_batch *batch)
{
    const vs_scan *scan = batch->scan;
    const vs_query_filter *filters = scan->filters.size ? vs_host_address(scan->filters) : NULL;
    size_t bytes = vs_array_row_bytes(&scan->queries);
    for (int64_t q = 0; q < batch->count; q++) {
        if (q + FETCH_AHEAD < batch->count)
            vs_row_fetch(&scan->queries, batch->first + q + FETCH_AHEAD, bytes);
        vs_cpu_query *query = &batch->queries[q];
        atomic_init(&query->busy, false);
        atomic_init(&query->cutoff, vs_output_limit(&scan->output));
        query->norm = query->gain = 1;
        query->self = scan->exclude_self ? scan->self + batch->first + q : -1;
        query->filter = filters ? filters[batch->first + q] : (vs_query_filter){0};
        query->probed = scan->spilled ? note_probes(batch, q) : NULL;
        query->top_k =
            vs_top_k_empty(batch->results + q * vs_top_k_capacity(batch->kept), batch->kept);
        query->top_k.cutoff = vs_output_limit(&scan->output);
        if (batch->rows->grid.bits) {
            read_grid_query(batch, q, query);
            continue;
        }
        query->finite = batch->kept > 0 && read_query(batch, q, query);
        if (query->finite && batch->rows->metric != VOISIN_METRIC_L2)
            find_norm(batch, query);
    }
}

void vs_batch_begin(vs_cpu_batch *batch, const voisin_device *device, const vs_scan *scan,
                    int64_t slots, size_t worker_bytes, void *scratch, vs_poller *poller)
{
    const vs_rows *rows = scan->rows;
    batch_layout at = lay_out(device, scan, slots, worker_bytes);
    char *base = scratch;
    *batch = (vs_cpu_batch){
        .scan = scan,
        .rows = rows,
        .allowed = vs_set_words(scan->allowed),
        .level = vs_level_of(device),
        .pool = vs_cpu_pool(device),
        .count = scan->queries.rows,
        .dim = vs_rows_dim(rows),
        .depth = rows->grid.bits ? 0 : vs_round_up(rows->stored.cols, VS_STEP),
        .kept = VS_MIN(scan->output.k, rows->stored.rows),
        .queries = (vs_cpu_query *)(base + at.queries),
        .singles = (float *)(base + at.singles),
        .doubles = needs_doubles(scan) ? (double *)(base + at.doubles) : NULL,
        .codes = (int8_t *)(base + at.codes),
        .starts = (uint16_t *)(base + at.starts),
        .results = (vs_result *)(base + at.results),
        .probed = (uint32_t *)(base + at.probed),
        .workers = base + at.workers,
        .worker_bytes = worker_bytes,
        .poller = poller,
    };
    vs_poller_start(poller, scan->poll);
    if (rows->screen && batch->kept > 0)
        batch->quantiser = vs_screen_quantiser(batch->level, rows);
}

vs_cpu_batch vs_batch_part(const vs_cpu_batch *batch, int64_t first, int64_t count, int64_t slot)
{
    vs_cpu_batch part = *batch;
    part.first = first;
    part.count = count;
    part.queries += slot;
    part.singles += slot * part.dim;
    part.doubles = part.doubles ? part.doubles + slot * part.dim : NULL;
    part.codes += slot * part.depth;
    part.starts += slot * vs_start_count(part.depth);
    part.results += slot * vs_top_k_capacity(part.kept);
    part.probed += (size_t)slot * probed_bytes(part.scan) / sizeof *part.probed;
    return part;
}

void vs_query_lock(vs_cpu_query *query)
{
    for (int tries = 1; (atomic_load_explicit(&query->busy, memory_order_relaxed) ||
                         atomic_exchange_explicit(&query->busy, true, memory_order_acquire));
         tries = tries % SPINS + 1) {
        if (tries == SPINS)
            vs_thread_yield();
    }
}

void vs_batch_tighten(const vs_cpu_batch *batch, vs_cpu_query *query)
{
    vs_batch_lock(batch, query);
    if (query->top_k.count >= query->top_k.k)
        vs_top_k_prune(&query->top_k);
    vs_batch_unlock(query);
}

void vs_write_results(const vs_scan *scan, int64_t q, const vs_top_k *top_k)
{
    bool ascends = vs_metric_of(scan->rows->metric)->sign > 0;
    const vs_output output = scan->output;
    void *ids = output.ids.type ? vs_row_at(&output.ids, q) : NULL;
    void *distances = output.distances.type ? vs_row_at(&output.distances, q) : NULL;
    const vs_result *list = top_k->list;
    for (int64_t i = 0, count = top_k->count; i < output.k; i++) {
        vs_result result = i < count ? list[i] : (vs_result){INFINITY, -1};
        vs_epilogue_apply(&output.epilogue, &result.id, &result.key);
        double distance = ascends ? result.key : 0 - result.key; /* Never -0. */
        if (output.ids.type == VOISIN_TYPE_I64)
            ((int64_t *)ids)[i] = result.id;
        else if (output.ids.type == VOISIN_TYPE_I32)
            ((int32_t *)ids)[i] = (int32_t)result.id;
        if (output.distances.type == VOISIN_TYPE_F32)
            ((float *)distances)[i] = (float)distance;
        else if (output.distances.type == VOISIN_TYPE_F64)
            ((double *)distances)[i] = distance;
    }
}

void vs_batch_write(const vs_cpu_batch *batch)
{
    for (int64_t q = 0; q < batch->count; q++) {
        vs_top_k_sort(&batch->queries[q].top_k);
        vs_write_results(batch->scan, batch->first + q, &batch->queries[q].top_k);
    }
}

static vs_cpu_batch part_of_task(const vs_cpu_batch *batch, int64_t task)
{
    int64_t first = task * batch->task_queries;
    return vs_batch_part(batch, first, VS_MIN(batch->task_queries, batch->count - first), first);
}

static void prepare_task(void *context, int64_t task, int worker)
{
    (void)worker;
    vs_cpu_batch part = part_of_task(context, task);
    vs_batch_prepare(&part);
}

static void write_task(void *context, int64_t task, int worker)
{
    vs_cpu_batch part = part_of_task(context, task);
    for (int64_t q = 0; part.conclude && q < part.count; q++)
        part.conclude(part.context, part.first + q, worker);
    vs_batch_write(&part);
}

voisin_status vs_batch_run(vs_cpu_batch *batch, int64_t tasks, vs_task *run, void *context)
{
    batch->shared = tasks > 1 && vs_pool_threads(batch->pool) > 1;
    batch->context = context;
    batch->task_queries = vs_task_items(batch->dim);
    vs_pool_run(batch->pool, vs_div_up(batch->count, batch->task_queries), prepare_task, batch);
    VS_TRY(vs_pool_run_polled(batch->pool, tasks, run, context, batch->poller));
    batch->task_queries = vs_task_items((batch->conclude ? batch->dim + 8 : 8) * batch->kept + 1);
    vs_pool_run(batch->pool, vs_div_up(batch->count, batch->task_queries), write_task, batch);
    return VOISIN_OK;
}
