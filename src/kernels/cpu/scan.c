/* The CPU's scan of a flat index. The queries are split into groups and the rows into slices, and
 * each task is one pass (pass.h) of a group over a slice. When there is only one slice, the task
 * also prepares its queries and writes their results, while they are still in cache. */
#include "base/checked.h"
#include "kernels/cpu/pass.h"

/* With fewer queries than this for each thread, memory bandwidth is the limit, so the threads split
 * the rows between them. */
#define FEW_QUERIES 48
/* Slices are long enough that threads seldom contend for a query's lock. */
#define SLICE_ROWS_PER_RESULT 16
/* After the warm-up, the rows are cut into at most this many stretches: see split_rows. */
#define STRETCHES 1024
/* With no screen there are as few as this many, if that lets each be long enough to stream well. */
#define FEWEST_STRETCHES 16
#define STREAMED_VALUES (1 << 17)
/* The words of the allowed set that are sampled to estimate its density. */
#define SAMPLE_WORDS 64
/* Quantising a query takes about as long as scoring this many rows in float32. */
#define ROWS_PER_QUANTISATION 8

typedef struct scan_job {
    vs_cpu_batch batch;
    int64_t slots, groups, slices;
    int64_t warm_up_rows; /* Slice i warms up on the i-th run of this many rows. */
    int64_t warmed_rows;  /* The rows that all the warm-ups cover together. */
    int64_t stretch_rows, stretches, stride;
} scan_job;

/* The batch has slots for one group of queries for each thread. A larger batch reuses the slots
 * group after group, and always has a single slice. */
static int64_t slot_count(const voisin_device *device, const vs_scan *scan)
{
    return VS_MIN(scan->queries.rows, vs_pool_threads(vs_cpu_pool(device)) *
                                          vs_pass_max_queries(scan->rows->stored.cols));
}

/* Whether the filter allows so few rows that quantising the queries would cost more than the screen
 * could save. */
static bool few_are_allowed(const vs_scan *scan)
{
    const uint32_t *allowed = vs_set_words(scan->allowed);
    int64_t rows = scan->rows->stored.rows, count = 0;
    int64_t most = VS_MIN(scan->output.k, rows) + ROWS_PER_QUANTISATION;
    for (int64_t word = 0; allowed && word < rows / 32 && count <= most; word++)
        count += allowed[word] ? __builtin_popcount(allowed[word]) : 0;
    if (allowed && rows % 32)
        count += __builtin_popcount(allowed[rows / 32] << (32 - rows % 32));
    return allowed && count <= most;
}

/* Estimates the work of a filtered scan, as the number of unfiltered rows that would take as
 * long. */
static int64_t working_rows(const vs_cpu_batch *batch)
{
    int64_t rows = batch->rows->stored.rows, words = VS_MIN(rows / 32, SAMPLE_WORDS), bits = 0;
    if (!batch->allowed || words == 0)
        return rows;
    for (int64_t i = 0; i < words; i++)
        bits += __builtin_popcount(batch->allowed[rows / 32 * i / words]);
    return VS_MIN(rows / batch->dim + rows * bits / (words * 8), rows);
}

/* Chooses the numbers of groups and slices so that all threads get equal work. The threads form
 * `sets` sets, and the threads of one set take the slices of one group. */
static void split_queries(scan_job *job, int threads)
{
    int64_t queries = job->batch.count, dim = job->batch.dim, rows = working_rows(&job->batch);
    int64_t most =
        VS_MIN(rows * dim / VS_TASK_ELEMENTS, rows / SLICE_ROWS_PER_RESULT / job->batch.kept);
    most = VS_MAX(VS_MIN(most, threads), 1);
    int64_t wanted = VS_MIN(vs_div_up((int64_t)threads * FEW_QUERIES, queries), most);
    int64_t sets = threads / wanted;
    job->slices = VS_MIN(threads / sets, most);

    int64_t fewest = vs_div_up(queries, vs_pass_max_queries(dim));
    int64_t worthwhile = VS_MAX(rows * dim / vs_div_up(VS_TASK_ELEMENTS, queries), 1);
    job->groups = VS_MIN(vs_round_up(fewest, VS_MIN(sets, worthwhile)), queries);
}

/* Stretches are visited with a stride of about 0.618 of their number, which scatters them. If they
 * were visited in order and the rows were sorted from far to near, every row would beat all the
 * rows before it, and the screen would rule out none. */
static void split_rows(scan_job *job)
{
    int64_t count = job->batch.rows->stored.rows;
    job->warm_up_rows = vs_pass_warm_up_rows(&job->batch, vs_div_up(count, job->slices));
    job->warmed_rows = VS_MIN(job->warm_up_rows * job->slices, count);
    count -= job->warmed_rows;
    int64_t streamed = job->batch.rows->screen ? 0 : STREAMED_VALUES / job->batch.dim;
    job->stretch_rows =
        vs_round_up(VS_MAX(count / STRETCHES, VS_MIN(streamed, count / FEWEST_STRETCHES)) + 1,
                    vs_pass_block_rows(&job->batch));
    job->stretches = vs_div_up(count, job->stretch_rows);
    job->stride = job->stretches * 618 / 1000;
    while (vs_common_divisor(job->stretches, job->stride) != 1)
        job->stride++;
}

static void scan_task(void *context, int64_t task, int worker)
{
    const scan_job *job = context;
    const vs_rows *rows = job->batch.rows;
    int64_t group = task / job->slices, slice = task % job->slices;
    int64_t each = job->batch.count / job->groups, extra = job->batch.count % job->groups;
    int64_t first = group * each + VS_MIN(group, extra), count = each + (group < extra);
    int64_t slot =
        job->slots < job->batch.count ? worker * vs_pass_max_queries(job->batch.dim) : first;
    vs_cpu_batch part = vs_batch_part(&job->batch, first, count, slot);
    if (job->slices == 1)
        vs_batch_prepare(&part);
    vs_cpu_pass *pass = vs_pass_begin(&part, worker);
    for (int64_t q = 0; q < count; q++)
        vs_pass_add_query(pass, q);

    vs_row_range range = {NULL, rows->screen ? vs_screen_panels(rows) : NULL,
                          slice * job->warm_up_rows,
                          VS_MIN((slice + 1) * job->warm_up_rows, job->warmed_rows)};
    vs_pass_scan(pass, range);
    int64_t last = job->stretches * (slice + 1) / job->slices;
    for (int64_t i = job->stretches * slice / job->slices; i < last; i++) {
        if (vs_poller_stops(part.poller, worker))
            return;
        range.first = job->warmed_rows + i * job->stride % job->stretches * job->stretch_rows;
        range.end = VS_MIN(range.first + job->stretch_rows, rows->stored.rows);
        vs_pass_scan(pass, range);
    }
    vs_pass_end(pass);
    if (job->slices == 1)
        vs_batch_write(&part);
}

voisin_status vs_cpu_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    vs_rows bare;
    vs_scan unscreened;
    if (few_are_allowed(scan)) {
        bare = *scan->rows;
        bare.screen = NULL;
        unscreened = *scan;
        unscreened.rows = &bare;
        scan = &unscreened;
    }
    scan_job job = {.slots = slot_count(stream->device, scan)};
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, scan, job.slots, vs_pass_bytes(stream->device, scan),
                   vs_range_address(scratch), &poller);
    if (job.batch.kept == 0) {
        for (int64_t q = 0; q < scan->queries.rows; q++)
            vs_write_results(scan, q, &(vs_top_k){0});
        return VOISIN_OK;
    }
    split_queries(&job, vs_pool_active(job.batch.pool));
    split_rows(&job);
    if (job.slices == 1)
        return vs_pool_run_polled(job.batch.pool, job.groups, scan_task, &job, &poller);
    return vs_batch_run(&job.batch, job.groups * job.slices, scan_task, &job);
}

size_t vs_cpu_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan, slot_count(device, scan), vs_pass_bytes(device, scan));
}
