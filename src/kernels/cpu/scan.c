/* A scan of every row: each task sweeps one group of the queries over one slice of the rows. */
#include "base/checked.h"
#include "kernels/cpu/sweep.h"

/* With fewer queries than this for each thread, memory is the limit: threads share out the rows. */
#define FEW_QUERIES 48
/* A slice has enough rows that its threads seldom wait for each other's results. */
#define SLICE_ROWS_PER_RESULT 16
/* Rows are met in at most this many stretches. */
#define STRETCHES 1024

typedef struct scan_job {
    vs_batch batch;
    int64_t groups, slices;
    int64_t stretch_rows, stretches, hop;
} scan_job;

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
    int64_t queries = job->batch.count, dim = job->batch.dim, rows = job->batch.rows->stored.rows;
    int64_t most =
        VS_MIN(rows * dim / VS_TASK_ELEMENTS, rows / SLICE_ROWS_PER_RESULT / job->batch.kept);
    most = VS_MAX(VS_MIN(most, threads), 1);
    int64_t wanted = VS_MIN(vs_div_up((int64_t)threads * FEW_QUERIES, queries), most);
    int64_t teams = threads / wanted;
    job->slices = VS_MIN(threads / teams, most);

    int64_t fewest = vs_div_up(queries, vs_sweep_queries(dim));
    int64_t repaid = VS_MAX(rows * dim / vs_div_up(VS_TASK_ELEMENTS, queries), 1);
    job->groups = VS_MIN(vs_round_up(fewest, VS_MIN(teams, repaid)), queries);
}

/* Stretches are met in hops of about the golden section of their number. In their own order, rows
 * that are sorted towards a query would each beat all those before, and none would be ruled out. */
static void split_rows(scan_job *job)
{
    int64_t count = job->batch.rows->stored.rows;
    job->stretch_rows = vs_round_up(vs_div_up(count, STRETCHES), vs_sweep_block(&job->batch));
    job->stretches = vs_div_up(count, job->stretch_rows);
    job->hop = job->stretches * 618 / 1000;
    while (common_divisor(job->stretches, job->hop) != 1)
        job->hop++;
}

static void sweep_task(void *context, int64_t task, int worker)
{
    const scan_job *job = context;
    const vs_rows *rows = job->batch.rows;
    int64_t group = task / job->slices, slice = task % job->slices;
    int64_t each = job->batch.count / job->groups, extra = job->batch.count % job->groups;
    int64_t first = group * each + VS_MIN(group, extra), end = first + each + (group < extra);
    vs_sweep *sweep = vs_sweep_begin(&job->batch, worker);
    for (int64_t q = first; q < end; q++)
        vs_sweep_join(sweep, q);

    vs_places places = {.panels = rows->screen ? vs_screen_panels(rows) : NULL};
    int64_t last = job->stretches * (slice + 1) / job->slices;
    for (int64_t turn = job->stretches * slice / job->slices; turn < last; turn++) {
        places.first = turn * job->hop % job->stretches * job->stretch_rows;
        places.end = VS_MIN(places.first + job->stretch_rows, rows->stored.rows);
        vs_sweep_places(sweep, places);
    }
    vs_sweep_end(sweep);
}

voisin_status vs_cpu_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    scan_job job;
    vs_batch_begin(&job.batch, stream->device, scan, vs_range_address(scratch));
    if (job.batch.kept > 0) {
        split_queries(&job, vs_pool_threads(job.batch.pool));
        split_rows(&job);
        job.batch.shared = job.slices > 1;
        vs_pool_run(job.batch.pool, job.groups * job.slices, sweep_task, &job);
    }
    vs_batch_finish(&job.batch);
    return VOISIN_OK;
}

size_t vs_cpu_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan);
}
