/* The CPU's `walk`: it lays out each thread's scratch, walks for each query, and scans for the
 * queries that the walks leave. */
#include "base/status.h"
#include "kernels/cpu/graph_walk.h"
#include "kernels/cpu/grid_cpu.h"
#include "kernels/cpu/pq_cpu.h"

#define MOST_SEEN ((int64_t)1 << 17)
#define TASK_QUERIES 4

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
    at.entries = vs_size_take(&at.end, (size_t)graph->entry_count + 3, sizeof(float));
    at.sketch = vs_size_take(&at.end, 1, vs_sketch_scratch(dim));
    at.coder = vs_size_take(&at.end, 1, vs_coder_bytes(scan->rows));
    return at;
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
        walk.absent = scan->walk.absent ? &scan->walk.absent[q] : NULL;
        job->unfinished[q] = walk.query->finite && !(walk.ef && vs_walk_search(&walk));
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
