/* A scan in three jobs: prepare each query; sweep each group of queries over each slice of the
 * rows; merge each query's slices and write its results. How the work is split changes no bit of
 * them, since the best k by (key, id) do not depend on the order in which rows are met. */
#include "base/checked.h"
#include "kernels/cpu/measure.h"
#include "kernels/cpu/sweep.h"

/* With fewer queries than this for each thread, memory is the limit: threads share out the rows. */
#define FEW_QUERIES 48
/* A group's codes are to stay in the second-level cache. */
#define GROUP_BYTES (192 << 10)
/* A slice has enough elements to repay waking a thread, and enough rows to repay its own k. */
#define SLICE_ELEMENTS (1 << 17)
#define SLICE_ROWS_PER_RESULT 16
/* Rows are met in at most this many stretches. */
#define STRETCHES 1024

/* Offsets into the scratch. */
typedef struct layout {
    size_t each, values, codes, starts, best, results, workers;
    size_t worker_bytes; /* A vs_sweep, or while queries are prepared, one of them in float32. */
    size_t end;
} layout;

typedef struct scan_job {
    const vs_scan *scan;
    const vs_level *level;
    vs_frame frame; /* With a screen. */
    vs_queries queries;
    int64_t kept;  /* Results that a query can have. */
    vs_best *best; /* [slice][query]. */
    vs_result *results;
    char *workers;
    size_t worker_bytes;
    int64_t groups, slices;
    int64_t stretch_rows, stretches, hop;
    int64_t task_queries; /* When preparing and when writing. */
} scan_job;

static int64_t most_slices(const vs_rows *rows, int64_t k, int threads)
{
    int64_t count = rows->stored.rows;
    int64_t most =
        VS_MIN(count * rows->stored.cols / SLICE_ELEMENTS, count / SLICE_ROWS_PER_RESULT / k);
    return VS_MAX(VS_MIN(most, threads), 1);
}

/* At least queries * slices, for this many queries or fewer. */
static size_t most_lists(const vs_rows *rows, int64_t queries, int64_t k, int threads)
{
    size_t sliced = vs_size_mul((size_t)queries, (size_t)most_slices(rows, k, threads));
    return VS_MAX((size_t)queries, VS_MIN(sliced, (size_t)threads * 4 * FEW_QUERIES));
}

static layout lay_out(const vs_rows *rows, int64_t queries, int64_t k, int threads)
{
    size_t count = (size_t)queries, dim = (size_t)rows->stored.cols;
    size_t lists = most_lists(rows, queries, k, threads);
    size_t room = (size_t)vs_best_room(VS_MIN(k, rows->stored.rows));
    int64_t depth = rows->screen ? vs_round_up(rows->stored.cols, VS_STEP) : 0;
    layout at = {0};
    vs_size_take(&at.worker_bytes, VS_MAX(vs_sweep_bytes(rows), dim * sizeof(float)), 1);
    at.each = vs_size_take(&at.end, count, sizeof(vs_query));
    at.values = vs_size_take(&at.end, count, dim * sizeof(double));
    at.codes = vs_size_take(&at.end, count, (size_t)depth);
    at.starts = vs_size_take(&at.end, count, (size_t)vs_span_count(depth) * 2 * sizeof(uint16_t));
    at.best = vs_size_take(&at.end, lists, sizeof(vs_best));
    at.results = vs_size_take(&at.end, lists, room * sizeof(vs_result));
    at.workers = vs_size_take(&at.end, (size_t)threads, at.worker_bytes);
    return at;
}

size_t vs_cpu_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return lay_out(scan->rows, scan->queries.rows, scan->k, vs_pool_threads(vs_cpu_pool(device)))
        .end;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Chooses groups and slices that give each thread an equal share. */
static void split_queries(scan_job *job, int threads)
{
    const vs_rows *rows = job->scan->rows;
    int64_t queries = job->queries.count, dim = rows->stored.cols;
    int64_t most = most_slices(rows, job->scan->k, threads);
    /* Fewer than twice this many slices come out, which most_lists relies on. */
    int64_t wanted = VS_MIN(vs_div_up((int64_t)threads * FEW_QUERIES, queries), most);
    int64_t teams = threads / wanted;
    job->slices = VS_MIN(threads / teams, most);

    int64_t largest = VS_MIN(VS_MAX(GROUP_BYTES / dim, FEW_QUERIES), VS_GROUP_QUERIES);
    int64_t fewest = vs_div_up(queries, largest);
    int64_t repaid = VS_MAX(rows->stored.rows * dim / vs_div_up(SLICE_ELEMENTS, queries), 1);
    job->groups = VS_MIN(vs_round_up(fewest, VS_MIN(teams, repaid)), queries);
}

/* Stretches are met in hops of about the golden section of their number. In their own order, rows
 * that are sorted towards a query would each beat all those before, and none would be ruled out. */
static void split_rows(scan_job *job)
{
    int64_t count = job->scan->rows->stored.rows;
    job->stretch_rows =
        vs_round_up(vs_div_up(count, STRETCHES), vs_sweep_block(job->level, job->scan->rows));
    job->stretches = vs_div_up(count, job->stretch_rows);
    job->hop = job->stretches * 618 / 1000;
    while (common_divisor(job->stretches, job->hop) != 1)
        job->hop++;
}

/* Queries `first` to `end` of them. */
static vs_queries some_queries(const scan_job *job, int64_t first, int64_t end)
{
    int64_t dim = job->scan->queries.cols, depth = vs_round_up(dim, VS_STEP);
    vs_queries some = job->queries;
    some.count = end - first;
    some.each += first;
    some.values += first * dim;
    if (some.codes) {
        some.codes += first * depth;
        some.starts += first * 2 * vs_span_count(depth);
    }
    return some;
}

static void prepare_query(const scan_job *job, int64_t q, float *single)
{
    const vs_scan *scan = job->scan;
    int64_t dim = scan->queries.cols;
    vs_queries one = some_queries(job, q, q + 1);
    vs_query query = {.gain = 1, .self = scan->exclude_self ? scan->self + q : -1};
    if (dim <= VS_WIDE_DIM) {
        query.finite = vs_row_to_f64(&scan->queries, q, one.values);
        if (!query.finite)
            memset(one.values, 0, (size_t)dim * sizeof *one.values);
    } else {
        query.finite = vs_row_to_f32(&scan->queries, q, single);
        if (!query.finite)
            memset(single, 0, (size_t)dim * sizeof *single);
        for (int64_t j = 0; j < dim; j++)
            one.values[j] = single[j];
    }
    if (scan->rows->metric == VOISIN_METRIC_COSINE) {
        double square = 0;
        for (int64_t j = 0; j < dim; j++)
            square += one.values[j] * one.values[j];
        query.gain = vs_inverse_norm(square);
    }
    if (one.codes)
        query.bound = vs_narrow_query(&job->frame, single, one.codes, one.starts);
    *one.each = query;
}

static void prepare_task(void *context, int64_t task, int worker)
{
    const scan_job *job = context;
    int64_t first = task * job->task_queries;
    for (int64_t q = first; q < VS_MIN(first + job->task_queries, job->queries.count); q++)
        prepare_query(job, q, (float *)(job->workers + (size_t)worker * job->worker_bytes));
}

static void sweep_task(void *context, int64_t task, int worker)
{
    const scan_job *job = context;
    const vs_rows *rows = job->scan->rows;
    int64_t group = task / job->slices, slice = task % job->slices, queries = job->queries.count;
    int64_t each = queries / job->groups, extra = queries % job->groups;
    int64_t first = group * each + VS_MIN(group, extra), end = first + each + (group < extra);
    for (int64_t list = slice * queries + first; list < slice * queries + end; list++)
        job->best[list] = vs_best_empty(job->results + list * vs_best_room(job->kept), job->kept);

    vs_sweep *sweep = (vs_sweep *)(job->workers + (size_t)worker * job->worker_bytes);
    vs_sweep_begin(sweep, job->level, rows, some_queries(job, first, end),
                   job->best + slice * queries + first);
    int64_t last = job->stretches * (slice + 1) / job->slices;
    for (int64_t turn = job->stretches * slice / job->slices; turn < last; turn++) {
        int64_t row = turn * job->hop % job->stretches * job->stretch_rows;
        vs_sweep_rows(sweep, row, VS_MIN(row + job->stretch_rows, rows->stored.rows));
    }
}

void vs_write_results(const vs_scan *scan, int64_t q, const vs_best *best)
{
    bool l2 = scan->rows->metric == VOISIN_METRIC_L2;
    for (int64_t i = 0; i < scan->k; i++) {
        vs_result result = i < best->count ? best->list[i] : (vs_result){INFINITY, -1};
        double distance = l2 ? result.key : 0 - result.key; /* Never -0. */
        if (scan->ids.type != VOISIN_TYPE_NONE)
            ((int64_t *)vs_row_at(&scan->ids, q))[i] = result.id;
        if (scan->distances.type == VOISIN_TYPE_F32)
            ((float *)vs_row_at(&scan->distances, q))[i] = (float)distance;
        else if (scan->distances.type == VOISIN_TYPE_F64)
            ((double *)vs_row_at(&scan->distances, q))[i] = distance;
    }
}

static void write_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const scan_job *job = context;
    int64_t queries = job->queries.count, first = task * job->task_queries;
    for (int64_t q = first; q < VS_MIN(first + job->task_queries, queries); q++) {
        vs_best best = job->slices > 0 ? job->best[q] : (vs_best){0};
        for (int64_t slice = 1; slice < job->slices; slice++) {
            const vs_best *other = &job->best[slice * queries + q];
            for (int64_t i = 0; i < other->count; i++)
                vs_best_offer(&best, other->list[i].key, other->list[i].id);
        }
        vs_best_sort(&best);
        vs_write_results(job->scan, q, &best);
    }
}

voisin_status vs_cpu_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    vs_pool *pool = vs_cpu_pool(stream->device);
    const vs_rows *rows = scan->rows;
    int64_t queries = scan->queries.rows;
    layout at = lay_out(rows, queries, scan->k, vs_pool_threads(pool));
    char *base = vs_range_address(scratch);
    scan_job job = {
        .scan = scan,
        .level = vs_level_of(stream->device),
        .queries = {queries, (vs_query *)(base + at.each), (double *)(base + at.values), NULL,
                    NULL},
        .kept = VS_MIN(scan->k, rows->stored.rows),
        .best = (vs_best *)(base + at.best),
        .results = (vs_result *)(base + at.results),
        .workers = base + at.workers,
        .worker_bytes = at.worker_bytes,
    };
    if (job.kept > 0) {
        if (rows->screen) {
            job.frame = vs_screen_frame(job.level, rows);
            job.queries.codes = (int8_t *)(base + at.codes);
            job.queries.starts = (uint16_t *)(base + at.starts);
        }
        split_queries(&job, vs_pool_threads(pool));
        split_rows(&job);
        job.task_queries = vs_task_items(rows->stored.cols);
        vs_pool_run(pool, vs_div_up(queries, job.task_queries), prepare_task, &job);
        vs_pool_run(pool, job.groups * job.slices, sweep_task, &job);
    }
    job.task_queries = vs_task_items(8 * job.kept + 1);
    vs_pool_run(pool, vs_div_up(queries, job.task_queries), write_task, &job);
    return VOISIN_OK;
}
