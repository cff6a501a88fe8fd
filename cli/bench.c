/* voisin bench */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "bench_report.h"
#include "command.h"
#include "device.h"
#include "output.h"
#include "progress.h"
#include "room.h"
#include "saved.h"

#define DEFAULT_K 10
#define DEFAULT_SECONDS 1

typedef struct bench {
    cli_options *options; /* With the defaults filled in. */
    cli_job job;
    voisin_file *truth_file;
    voisin_array truth; /* Each query's k true ids, sorted. */
    cli_rig rig;
} bench;

static int compare_ids(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void sort_each(int64_t *ids, int64_t queries, int64_t k)
{
    for (int64_t query = 0; query < queries; query++)
        qsort(ids + query * k, (size_t)k, sizeof *ids, compare_ids);
}

/* The part of all the true ids that were found. Missing results are not among them. */
static double recall_of(int64_t *found, const voisin_array *truth)
{
    int64_t k = truth->cols, wanted = 0, hits = 0;
    sort_each(found, truth->rows, k);
    for (int64_t query = 0; query < truth->rows; query++, found += k) {
        const int64_t *ids = cli_row(truth, query);
        for (int64_t i = 0, j = 0; i < k; i++) {
            while (j < k && found[j] < ids[i])
                j++;
            bool hit = j < k && found[j] == ids[i];
            j += hit;
            wanted += ids[i] >= 0;
            hits += ids[i] >= 0 && hit;
        }
    }
    return wanted ? (double)hits / (double)wanted : 1;
}

static cli_status read_truth(bench *work)
{
    const char *path = work->options->text[CLI_TRUTH];
    CLI_TRY(cli_check(voisin_file_open(path, NULL, &work->truth_file)));
    const voisin_array *rows = &voisin_file_describe(work->truth_file)->rows;
    if (rows->type != VOISIN_TYPE_I32 && rows->type != VOISIN_TYPE_I64)
        return cli_fail("%s holds %s, not ids; use the .npy, .ivecs or .ibin of 'voisin search -o'",
                        path, voisin_type_name(rows->type));
    if (rows->rows != work->truth.rows || rows->cols < work->truth.cols)
        return cli_fail("%s is %" PRId64 " x %" PRId64 ", but there are %" PRId64
                        " queries and k is %" PRId64,
                        path, rows->rows, rows->cols, work->truth.rows, work->truth.cols);
    int64_t *ids = work->truth.data;
    for (int64_t query = 0; query < rows->rows; query++)
        for (int64_t rank = 0; rank < work->truth.cols; rank++)
            *ids++ = cli_integer(rows, query, rank);
    return CLI_DONE;
}

static cli_status find_truth(bench *work)
{
    cli_job *job = &work->job;
    const cli_input *base = job->base;
    voisin_knn_params params = {
        .base = base->rows,
        .queries = job->queries->rows,
        .k = work->truth.cols,
        .out_ids = work->truth,
        .metric = job->metric,
        .progress = cli_progress_start("finding the truth"),
    };
    CLI_TRY(cli_check_rows(base->path, voisin_knn(job->device, &params)));
    cli_progress_clear();
    int64_t *ids = work->truth.data;
    for (int64_t i = 0; base->ids && i < work->truth.rows * work->truth.cols; i++)
        ids[i] = ids[i] < 0 ? -1 : base->ids[ids[i]];
    return CLI_DONE;
}

/* Values above `most` mean the same as `most`, which is tried once. */
static void clamp(cli_list *list, int64_t most)
{
    int kept = 0;
    bool reached = false;
    for (int i = 0; i < list->count; i++) {
        bool reaches = list->values[i] >= most;
        if (!reaches || !reached)
            list->values[kept++] = reaches ? most : list->values[i];
        reached |= reaches;
    }
    list->count = kept;
}

static cli_status settle_options(cli_options *options)
{
    if (options->file_count < 2)
        return cli_misuse("bench needs two files, BASE and QUERIES");
    if (!options->throughput && options->thread_counts.count > 1)
        return cli_misuse("a list of --threads is for --mode throughput");
    options->k = options->k ? options->k : DEFAULT_K;
    options->seconds = options->text[CLI_SECONDS] ? options->seconds : DEFAULT_SECONDS;
    if (!options->throughput) {
        options->threads = (int)options->thread_counts.values[0];
        options->thread_counts = (cli_list){{1}, 1};
    } else if (!options->thread_counts.count) {
        voisin_device *cpu;
        CLI_TRY(cli_device_open_cpu(options, &cpu));
        options->thread_counts = (cli_list){{voisin_device_describe(cpu)->units}, 1};
        voisin_device_release(cpu);
    }
    if (!options->batches.count)
        options->batches = (cli_list){{1, INT64_MAX}, options->throughput ? 1 : 2};
    if (!options->nprobes.count)
        options->nprobes = (cli_list){{1, 4, 16, 64, 256}, 5};
    /* A benchmark is of the best device, however small the job. */
    if (!cli_device_named(options))
        options->text[CLI_DEVICE] = "auto";
    return CLI_DONE;
}

/* Callers on a CPU bring the threads themselves, so each call is to have only its own. */
static cli_status leave_one_thread_to_a_call(cli_job *job)
{
    if (!cli_device_is_cpu(job->device) || voisin_device_describe(job->device)->units == 1)
        return CLI_DONE;
    cli_options narrow = *job->options;
    narrow.threads = 1;
    voisin_device_release(job->device);
    CLI_TRY(cli_device_open_cpu(&narrow, &job->device));
    voisin_index *built = job->index;
    cli_status status = cli_check(voisin_index_copy(built, job->device, NULL, &job->index));
    voisin_index_release(built);
    return status;
}

static cli_status prepare(bench *work, double *build_seconds)
{
    cli_job *job = &work->job;
    const cli_options *options = work->options;
    CLI_TRY(cli_job_read(job, options, true));
    voisin_array queries = job->queries->rows;
    if (queries.rows == 0)
        return cli_fail("%s has no rows, so there is nothing to time", job->queries->path);
    if (job->as_saved && !job->base->index_info.trained)
        return cli_fail("%s is not trained, so there is nothing to time", job->base->path);
    work->truth = voisin_array_i64(NULL, queries.rows, options->k);
    CLI_TRY(cli_array_allocate(&work->truth, "the results"));
    CLI_TRY(options->text[CLI_TRUTH] ? read_truth(work) : cli_saved_export(job->base));

    CLI_TRY(cli_job_open_device(job, 0));
    if (!options->text[CLI_TRUTH])
        CLI_TRY(find_truth(work));
    sort_each(work->truth.data, queries.rows, options->k);

    double start = cli_now();
    CLI_TRY(cli_job_make_index(job, queries.rows, options->k));
    *build_seconds = cli_now() - start;
    if (options->throughput)
        CLI_TRY(leave_one_thread_to_a_call(job));
    work->rig.seconds = options->seconds;
    return cli_rig_open(&work->rig, job->device, job->index, queries, options->k);
}

static cli_status carry_out(bench *work)
{
    cli_options *options = work->options;
    double build_seconds;
    CLI_TRY(settle_options(options));
    CLI_TRY(prepare(work, &build_seconds));
    clamp(&options->nprobes, work->job.lists);
    clamp(&options->batches, work->truth.rows);

    cli_bench_begin(&work->job, build_seconds);
    int threads = options->thread_counts.count, batches = options->batches.count;
    for (int line = 0; line < options->nprobes.count * batches * threads; line++) {
        cli_trial trial = {
            .nprobe = options->nprobes.values[line / threads / batches],
            .batch = options->batches.values[line / threads % batches],
            .threads = options->thread_counts.values[line % threads],
        };
        CLI_TRY(cli_trial_run(&work->rig, &trial));
        trial.recall = recall_of(work->rig.found, &work->truth);
        cli_bench_line(&work->job, &trial, line == 0);
        if (ferror(stdout))
            return cli_fail_to_print(errno);
    }
    cli_bench_end(&work->job);
    return CLI_DONE;
}

static cli_status run(const cli_options *options)
{
    cli_options settled = *options;
    bench work = {.options = &settled};
    cli_status status = carry_out(&work);
    cli_rig_close(&work.rig);
    free(work.truth.data);
    voisin_file_release(work.truth_file);
    cli_job_close(&work.job);
    return status;
}

const cli_command cli_bench = {
    .name = "bench",
    .summary = "time searches, and measure their recall",
    .synopsis = "BASE QUERIES [OPTION...]",
    .description = "Searches BASE for QUERIES with each nprobe, batch size and number of threads,\n"
                   "and prints a line for each: the recall, the queries in a second, and the time\n"
                   "of one call by the wall clock and by the device's events. Queries and results\n"
                   "are in the device's memory. K is 10, and the device auto, unless given.\n",
    .examples = "  voisin bench base.npy queries.npy\n"
                "  voisin bench base.fbin q.fbin --index IVF1024,Flat --truth gt.ibin --json\n"
                "  voisin bench base.voisin q.npy --mode throughput --threads 1,4,16 --nprobe 32\n",
    .options = CLI_TAKES(CLI_K) | CLI_TAKES(CLI_METRIC) | CLI_TAKES(CLI_INDEX) |
               CLI_TAKES(CLI_SPLIT) | CLI_TAKES(CLI_MODE) | CLI_TAKES(CLI_NPROBES) |
               CLI_TAKES(CLI_BATCHES) | CLI_TAKES(CLI_THREAD_COUNTS) | CLI_TAKES(CLI_TRUTH) |
               CLI_TAKES(CLI_SECONDS) | CLI_TAKES(CLI_COLUMNS) | CLI_TAKES(CLI_DEVICE) |
               CLI_TAKES(CLI_MEMORY) | CLI_TAKES(CLI_JSON),
    .most_files = 2,
    .run = run,
};
