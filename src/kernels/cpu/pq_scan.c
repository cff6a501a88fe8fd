/* The CPU's scan of product-quantised codes. It chooses a method, lays out the scratch, and gives
 * each task a run of visits (visits.h), which the task takes in passes (pq_pass.h). */
#include "base/checked.h"
#include "kernels/cpu/pq_pass.h"

#define GROUP_FLOATS (48 << 10) /* Of a group's queries, which should stay in the L2 cache. */
#define MOST_GROUP_QUERIES 96
#define MOST_SLAB_QUERIES 16
#define MOST_TASK_VISITS 2048

static int most_members(const vs_scan *scan)
{
    int most =
        VS_MIN(VS_MAX(GROUP_FLOATS / scan->rows->pq.dim, VS_TILE_QUERIES), MOST_GROUP_QUERIES);
    return (int)VS_MIN(scan->rows->pq.bits == 4 ? MOST_SLAB_QUERIES : most, scan->queries.rows);
}

static pq_worker_layout lay_out_worker(const vs_scan *scan)
{
    vs_pq pq = scan->rows->pq;
    size_t group = (size_t)most_members(scan), dim = (size_t)pq.dim;
    pq_worker_layout at = {0};
    at.queries = vs_size_take(&at.end, group, dim * sizeof(float));
    at.members = vs_size_take(&at.end, group, sizeof(pq_member));
    at.sums = vs_size_take(&at.end, group * PADDED_ROWS, sizeof(float));
    at.floor = vs_size_take(&at.end, VS_SHORTLIST_MOST, sizeof(float));
    at.row = vs_size_take(&at.end, dim, sizeof(float));
    at.table = vs_size_take(&at.end, (size_t)pq.parts << (pq.even && pq.bits != 4 ? 0 : pq.bits),
                            sizeof(float));
    at.bytes = vs_size_take(&at.end, pq.bits == 4 ? group : 0, 2 * vs_pq_plane_bytes(pq));
    at.panel =
        vs_size_take(&at.end, group > 1 && pq.bits != 4 ? dim : 0, VS_PANEL_ROWS * sizeof(float));
    return at;
}

static size_t batch_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan, scan->queries.rows, lay_out_worker(scan).end);
}

static bool has_own_tables(const vs_rows *rows)
{
    return rows->pq.bits == 4 && rows->residual && rows->metric == VOISIN_METRIC_L2;
}

static size_t state_bytes(const vs_scan *scan)
{
    bool tabled = scan->rows->pq.bits == 4 && !has_own_tables(scan->rows);
    return table_at(scan) + (tabled ? 2 * vs_pq_plane_bytes(scan->rows->pq) : 0);
}

static size_t states_bytes(const vs_scan *scan)
{
    return vs_size_mul((size_t)scan->queries.rows, state_bytes(scan));
}

size_t vs_cpu_pq_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_size_add(vs_size_add(batch_bytes(device, scan), states_bytes(scan)),
                       vs_visits_bytes(scan));
}

static pq_pass begin_pass(const pq_job *job, int worker)
{
    const vs_cpu_batch *batch = &job->batch;
    char *own = batch->workers + (size_t)worker * batch->worker_bytes;
    return (pq_pass){
        .job = job,
        .worker = worker,
        .queries = (float *)(own + job->at.queries),
        .sums = (float *)(own + job->at.sums),
        .floor = (float *)(own + job->at.floor),
        .row = (float *)(own + job->at.row),
        .table = (float *)(own + job->at.table),
        .panel = (float *)(own + job->at.panel),
        .bytes = (uint8_t *)(own + job->at.bytes),
        .members = (pq_member *)(own + job->at.members),
        .tabulated = -1,
    };
}

static void end_pass(const pq_pass *pass)
{
    voisin_range counts = pass->job->batch.scan->counts;
    for (int i = 0; counts.buffer && i < VS_COUNTS; i++)
        atomic_fetch_add((_Atomic uint64_t *)vs_host_address(counts) + i, pass->counts[i]);
}

static void conclude_query(void *context, int64_t query, int worker)
{
    pq_pass pass = begin_pass(context, worker);
    vs_shortlisting access = shortlist_of(&pass, query);
    vs_shortlist_finish(&access);
    pass.counts[VS_COUNT_RERANKED] = access.reranked;
    end_pass(&pass);
}

/* A table serves all of a query's visits, so those stay together. Otherwise the visits to a
 * list do, and find its rows in the cache. */
static bool sorts_by_list(pq_method method)
{
    return method != BY_TABLE;
}

static void visit_task(void *context, int64_t task, int worker)
{
    const pq_job *job = context;
    pq_pass pass = begin_pass(job, worker);
    int64_t run = task / job->slices, at = vs_visit_run_start(&job->runs, run);
    bool grouped = job->method == BY_PANELS || job->method == BY_SLABS;
    int group = grouped ? most_members(job->batch.scan) : 1;
    for (int64_t end = vs_visit_run_start(&job->runs, run + 1); at < end && !stops(&pass);
         at += pass.count) {
        pass.visits = job->visits + at;
        pass.count = 1;
        while (pass.count < VS_MIN(group, end - at) &&
               pass.visits[pass.count].list == pass.visits->list)
            pass.count++;
        vs_pq_scan_slice(&pass, task % job->slices);
    }
    end_pass(&pass);
}

/* Compares the methods' cycles for one query and one row. */
static pq_method choose_method(const vs_scan *scan)
{
    vs_pq pq = scan->rows->pq;
    if (pq.bits == 4)
        return BY_SLABS;
    double share = (double)scan->probes.cols / (double)scan->rows->centroids->stored.rows;
    double group = VS_MIN((double)scan->queries.rows * share, most_members(scan));
    double panels = pq.dim / 12.0 + (2.0 * pq.dim + 3.0 * pq.parts + 20) / group;
    double table = (pq.bits == 8 ? 0.8 : 2.5) * pq.parts +
                   (double)(pq.dim << pq.bits) / 8 / (share * (double)scan->rows->stored.rows + 1);
    if (group > 1 && panels < 8 + (pq.even ? pq.dim / (pq.bits == 8 ? 8.0 : 5.0) : table))
        return BY_PANELS;
    return pq.even ? BY_WEIGHTS : BY_TABLE;
}

static int64_t list_visits(const vs_scan *scan, pq_method method, vs_visit *visits)
{
    if (sorts_by_list(method))
        return vs_visits_sort(scan, visits);
    int64_t count = 0;
    for (int32_t query = 0; query < scan->queries.rows; query++) {
        const int32_t *lists = vs_row_at(&scan->probes, query);
        for (int64_t i = 0; i < scan->probes.cols && lists[i] >= 0; i++)
            visits[count++] = (vs_visit){query, lists[i]};
    }
    return count;
}

/* Returns the number of tasks. If whole groups of visits make too few, each list is also cut into
 * slices, and a task takes one slice of its lists. */
static int64_t split_visits(pq_job *job)
{
    const vs_scan *scan = job->batch.scan;
    int64_t threads = vs_pool_active(job->batch.pool), lists = scan->rows->centroids->stored.rows;
    int64_t tasks = vs_visit_tasks(&job->batch, job->count, (int64_t)4 * VS_TASK_ELEMENTS);
    int64_t together = job->method == BY_PANELS
                           ? VS_MIN(vs_div_up(job->count, lists), most_members(scan))
                           : vs_div_up(scan->probes.cols, threads);
    int64_t size = VS_MIN(VS_MAX(vs_div_up(job->count, tasks), together), MOST_TASK_VISITS);
    job->runs = vs_visit_runs_of(scan, job->count, size,
                                 sorts_by_list(job->method) ? VS_MIN(threads, tasks) : 1);
    int64_t runs = job->runs.count;
    job->slices = runs < threads ? VS_MAX(tasks / runs / 4, 1) : 1;
    return runs * job->slices;
}

voisin_status vs_cpu_pq_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    char *base = vs_range_address(scratch);
    char *states = base + batch_bytes(stream->device, scan);
    vs_visit *visits = (vs_visit *)(states + states_bytes(scan));
    pq_job job = {.level = vs_level_of(stream->device)->pq,
                  .pq = scan->rows->pq,
                  .entries = vs_codebook_of(scan->rows, VS_CODEBOOK_ENTRIES),
                  .columns = vs_codebook_of(scan->rows, VS_CODEBOOK_COLUMNS),
                  .at = lay_out_worker(scan),
                  .method = choose_method(scan),
                  .own_tables = has_own_tables(scan->rows),
                  .states = states,
                  .state_bytes = state_bytes(scan),
                  .visits = visits};
    job.integral = job.method == BY_SLABS && !scan->rows->residual &&
                   scan->rows->metric != VOISIN_METRIC_COSINE &&
                   are_integers(job.entries, (int64_t)job.pq.dim << job.pq.bits);
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, scan, scan->queries.rows, job.at.end, base, &poller);
    job.batch.conclude = conclude_query;
    for (int64_t query = 0; query < scan->queries.rows; query++)
        memset(state_of(&job, query), 0, sizeof(pq_query) + sizeof(vs_shortlist));
    job.count = job.batch.kept > 0 ? list_visits(scan, job.method, visits) : 0;
    return vs_batch_run(&job.batch, job.count > 0 ? split_visits(&job) : 0, visit_task, &job);
}
