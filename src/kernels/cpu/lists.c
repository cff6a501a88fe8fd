/* The CPU's IVF lists: building a segment, and scanning the lists that a batch probes.
 *
 * A segment holds the offset of each list, the row numbers sorted by list and, with a screen, the
 * quantised rows in that order. Lists are not padded, so one may begin or end within a panel. */
#include "base/checked.h"
#include "kernels/cpu/pass.h"
#include "kernels/cpu/saved.h"
#include "kernels/cpu/visits.h"

/* Lists differ in size, so each thread gets several tasks to balance the load. */
#define TASKS_PER_THREAD 8
#define MOST_TASK_VISITS 2048
#define FEWEST_EARLY_VISITS 4

/* Byte offsets into a segment. The lists' offsets come first, at 0. */
typedef struct lists_layout {
    size_t rows, panels, end;
} lists_layout;

typedef struct lists_job {
    vs_cpu_batch batch;
    vs_visit *visits;
    int64_t count, slices;
    vs_visit_runs runs;
} lists_job;

static lists_layout lay_out(const vs_rows *rows, int64_t count)
{
    lists_layout at = {0};
    vs_size_take(&at.end, (size_t)rows->centroids->stored.rows + 1, sizeof(int32_t));
    at.rows = vs_size_take(&at.end, (size_t)count, sizeof(int32_t));
    at.panels = vs_size_take(&at.end, rows->screen ? (size_t)vs_div_up(count, VS_PANEL_ROWS) : 0,
                             vs_panel_bytes(vs_round_up(rows->stored.cols, VS_STEP)));
    return at;
}

size_t vs_cpu_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                          size_t *scratch)
{
    (void)device;
    *scratch = 0;
    return lay_out(rows, count).end;
}

voisin_status vs_cpu_lists_build(voisin_stream *stream, const vs_rows *rows,
                                 const vs_segment *segment, voisin_range scratch)
{
    (void)scratch;
    lists_layout at = lay_out(rows, segment->count);
    char *base = segment->buffer->address;
    int32_t *order = (int32_t *)(base + at.rows);
    vs_sort_by_label(rows->labels.data, segment->first, segment->count,
                     rows->centroids->stored.rows, order, (int32_t *)base);
    if (rows->screen)
        vs_screen_quantise(
            stream->device, rows,
            (vs_row_range){order, (vs_panel *)(base + at.panels), 0, segment->count});
    return VOISIN_OK;
}

const int32_t *vs_lists_order(const vs_rows *rows, const vs_segment *segment)
{
    return (const int32_t *)((char *)segment->buffer->address + lay_out(rows, segment->count).rows);
}

bool vs_lists_are_safe(const vs_rows *rows, const vs_segment *segment)
{
    const int32_t *offsets = segment->buffer->address;
    int64_t lists = rows->centroids->stored.rows;
    bool safe = offsets[0] == 0 && offsets[lists] == segment->count;
    for (int64_t list = 0; list < lists; list++)
        safe &= offsets[list] <= offsets[list + 1];
    return safe && vs_all_below(vs_lists_order(rows, segment), segment->count, segment->count);
}

static vs_row_range list_in(const vs_rows *rows, const vs_segment *segment, int32_t list)
{
    lists_layout at = lay_out(rows, segment->count);
    const char *base = segment->buffer->address;
    const int32_t *offsets = (const int32_t *)base;
    return (vs_row_range){(const int32_t *)(base + at.rows),
                          rows->screen ? (const vs_panel *)(base + at.panels) : NULL, offsets[list],
                          offsets[list + 1]};
}

/* The scratch holds the visits, and then a tally for each list. */
static size_t tallies_offset(const vs_scan *scan)
{
    size_t end = 0;
    vs_size_take(&end, (size_t)scan->queries.rows, (size_t)scan->probes.cols * sizeof(vs_visit));
    return end;
}

size_t vs_visits_bytes(const vs_scan *scan)
{
    size_t end = tallies_offset(scan);
    vs_size_take(&end, scan->queries.rows > 1 ? (size_t)scan->rows->centroids->stored.rows : 0,
                 sizeof(int64_t));
    return end;
}

/* Appends the visits in columns `first` to below `end` of the probes to the `count` that there are,
 * and returns the new count. They are counting-sorted by list, unless there is only one query. */
static int64_t add_visits(const vs_scan *scan, int64_t first, int64_t end, vs_visit *visits,
                          int64_t count)
{
    int64_t *tallies = (int64_t *)((char *)visits + tallies_offset(scan));
    int64_t queries = scan->queries.rows, lists = scan->rows->centroids->stored.rows;
    if (queries > 1) {
        memset(tallies, 0, (size_t)lists * sizeof *tallies);
        for (int64_t q = 0; q < queries; q++) {
            const int32_t *wanted = vs_row_at(&scan->probes, q);
            for (int64_t i = first; i < end && wanted[i] >= 0; i++)
                tallies[wanted[i]]++;
        }
        for (int64_t list = 0; list < lists; list++) {
            count += tallies[list];
            tallies[list] = count - tallies[list];
        }
    }
    for (int64_t q = 0; q < queries; q++) {
        const int32_t *wanted = vs_row_at(&scan->probes, q);
        for (int64_t i = first; i < end && wanted[i] >= 0; i++)
            visits[queries > 1 ? tallies[wanted[i]]++ : count++] =
                (vs_visit){(int32_t)q, wanted[i]};
    }
    return count;
}

int64_t vs_visits_sort(const vs_scan *scan, vs_visit *scratch)
{
    int64_t nearest = add_visits(scan, 0, VS_MIN(scan->probes.cols, 1), scratch, 0);
    return add_visits(scan, 1, scan->probes.cols, scratch, nearest);
}

int64_t vs_visit_tasks(const vs_cpu_batch *batch, int64_t visits, int64_t least)
{
    const vs_rows *rows = batch->rows;
    int64_t threads = vs_pool_active(batch->pool);
    int64_t elements = vs_div_up(rows->stored.rows * batch->dim, rows->centroids->stored.rows);
    int64_t worthwhile = VS_MAX(elements / vs_div_up(least, visits), 1);
    return VS_MIN(threads > 1 ? threads * TASKS_PER_THREAD : 1, worthwhile);
}

vs_visit_runs vs_visit_runs_of(const vs_scan *scan, int64_t visits, int64_t size, int64_t threads)
{
    vs_visit_runs runs = {.visits = visits, .size = size};
    int64_t nearest = scan->queries.rows;
    int64_t early_size = VS_MAX(nearest / threads / TASKS_PER_THREAD, FEWEST_EARLY_VISITS);
    if (threads > 1 && nearest < visits && early_size < VS_MIN(nearest, size)) {
        runs.early_visits = nearest;
        runs.early_size = early_size;
        runs.early_count = vs_div_up(nearest, early_size);
    }
    runs.count = runs.early_count + vs_div_up(visits - runs.early_visits, size);
    return runs;
}

int64_t vs_visit_run_start(const vs_visit_runs *runs, int64_t run)
{
    if (run < runs->early_count)
        return run * runs->early_size;
    return VS_MIN(runs->early_visits + (run - runs->early_count) * runs->size, runs->visits);
}

/* A scan's scratch holds its batch, and then its visits. */
static size_t batch_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan, scan->queries.rows, vs_pass_bytes(device, scan));
}

size_t vs_cpu_lists_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_size_add(batch_bytes(device, scan), vs_visits_bytes(scan));
}

/* Returns the number of tasks. A task takes a run of visits. If there are too few visits to occupy
 * the threads, each list is also cut into slices, and a task takes one slice of each of its
 * lists. */
static int64_t split_visits(lists_job *job)
{
    int64_t threads = vs_pool_active(job->batch.pool);
    int64_t tasks = vs_visit_tasks(&job->batch, job->count, VS_TASK_ELEMENTS);
    int64_t size = VS_MIN(vs_div_up(job->count, tasks), MOST_TASK_VISITS);
    job->runs = vs_visit_runs_of(job->batch.scan, job->count, size, VS_MIN(threads, tasks));
    job->slices = VS_MAX(tasks / TASKS_PER_THREAD / job->runs.count, 1);
    return job->runs.count * job->slices;
}

static void scan_slice(const lists_job *job, vs_cpu_pass *pass, vs_segment segment, int32_t list,
                       int64_t slice)
{
    vs_row_range range = list_in(job->batch.rows, &segment, list);
    int64_t count = range.end - range.first;
    range.end = range.first + count * (slice + 1) / job->slices;
    range.first += count * slice / job->slices;
    vs_pass_scan(pass, range);
}

static void visit_task(void *context, int64_t task, int worker)
{
    const lists_job *job = context;
    const vs_rows *rows = job->batch.rows;
    int64_t slice = task % job->slices, at = vs_visit_run_start(&job->runs, task / job->slices);
    int64_t end = vs_visit_run_start(&job->runs, task / job->slices + 1);
    while (at < end && !vs_poller_stops(job->batch.poller, worker)) {
        int32_t list = job->visits[at].list;
        vs_cpu_pass *pass = vs_pass_begin(&job->batch, worker);
        int64_t full = VS_MIN(at + vs_pass_max_queries(job->batch.dim), end);
        for (; at < full && job->visits[at].list == list; at++)
            vs_pass_add_query(pass, job->visits[at].query);
        for (int i = 0; i < rows->segment_count; i++)
            scan_slice(job, pass, rows->segments[i], list, slice);
        if (job->batch.scan->spilled) {
            vs_pass_begin_spills(pass);
            for (int i = 0; i < rows->segment_count; i++)
                scan_slice(job, pass, vs_spilled_segment(&rows->segments[i]), list, slice);
        }
        vs_pass_end(pass);
    }
}

voisin_status vs_cpu_lists_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    char *base = vs_range_address(scratch);
    lists_job job = {.visits = (vs_visit *)(base + batch_bytes(stream->device, scan))};
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, scan, scan->queries.rows,
                   vs_pass_bytes(stream->device, scan), base, &poller);
    job.count = job.batch.kept > 0 ? vs_visits_sort(scan, job.visits) : 0;
    return vs_batch_run(&job.batch, job.count > 0 ? split_visits(&job) : 0, visit_task, &job);
}
