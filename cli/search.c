/* voisin search */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "command.h"
#include "device.h"
#include "input.h"
#include "output.h"
#include "progress.h"

typedef struct search {
    const cli_options *options;
    cli_input inputs[2];
    const cli_input *base;
    const cli_input *queries; /* The base again, when there is no file of queries. */
    bool exclude_self;
    voisin_device *device;
    voisin_array ids;
    voisin_array distances;
} search;

/* Lists the outputs for the results as they now are, and returns how many there are. */
static size_t list_outputs(const search *job, voisin_output outputs[2])
{
    const char *distances = job->options->text[CLI_DISTANCES];
    outputs[0] = cli_output_to(job->options->text[CLI_OUTPUT]);
    outputs[0].rows = job->ids;
    outputs[0].distances = job->distances;
    outputs[1] = cli_output_to(distances);
    outputs[1].rows = job->distances;
    return distances ? 2 : 1;
}

static cli_status check_outputs(const search *job)
{
    voisin_output outputs[2];
    size_t count = list_outputs(job, outputs);
    return cli_outputs_check(job->options, outputs, count);
}

static cli_status read_inputs(search *job)
{
    int count = job->options->file_count;
    CLI_TRY(cli_inputs_open(job->options, job->inputs));
    for (int i = 0; i < count; i++)
        CLI_TRY(cli_input_make_vectors(&job->inputs[i]));
    job->base = &job->inputs[0];
    job->queries = &job->inputs[count - 1];
    return cli_inputs_match(job->base, job->queries);
}

static cli_status make_room_for_results(search *job)
{
    int64_t rows = job->queries->rows.rows;
    int64_t k = job->options->k;
    /* The system may grant more than it has, and kill the process when it is touched. */
    double bytes = (double)rows * (double)k * (sizeof(int64_t) + sizeof(float));
    if (bytes < (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE)) {
        job->ids = voisin_array_i64(calloc((size_t)(rows * k) + 1, sizeof(int64_t)), rows, k);
        job->distances = voisin_array_f32(calloc((size_t)(rows * k) + 1, sizeof(float)), rows, k);
    }
    if (!job->ids.data || !job->distances.data)
        return cli_fail("%" PRId64 " neighbours for each of %" PRId64
                        " quer%s need %.1f GiB, which "
                        "is more memory than there is; lower -k, or split the queries",
                        k, rows, rows == 1 ? "y" : "ies", bytes / 0x1p30);
    return CLI_DONE;
}

/* What a core with AVX2 needs, to within a few times: it prepares each row, screens each pair, and
 * recomputes a few rows for each neighbour. */
static double guess_core_seconds(const search *job)
{
    double rows = (double)job->base->rows.rows;
    double queries = (double)job->queries->rows.rows;
    double dim = (double)job->base->rows.cols;
    double k = job->options->k < job->base->rows.rows ? (double)job->options->k : rows;
    return 1e-9 * (rows * dim + queries * rows * (dim + 32) / 40 + queries * k * (dim + 200));
}

static cli_status find_neighbours(search *job)
{
    voisin_knn_params params = {
        .base = job->base->rows,
        .k = job->options->k,
        .out_ids = job->ids,
        .out_distances = job->distances,
        .metric = job->options->metric,
        .exclude_self = job->exclude_self,
        .progress = cli_progress_start("searching"),
    };
    if (job->queries != job->base)
        params.queries = job->queries->rows;
    voisin_status status = voisin_knn(job->device, &params);
    cli_progress_clear();
    /* Everything else that could be invalid has been checked. */
    if (status == VOISIN_ERROR_INVALID)
        return cli_fail("%s: %s", job->base->path, voisin_last_error());
    return status == VOISIN_OK ? CLI_DONE : cli_fail("%s", voisin_last_error());
}

/* An id of -1 is easily used as an index, so the user hears of it and of its cause. */
static void explain_missing(const search *job)
{
    int64_t rows = job->base->rows.rows;
    int64_t candidates = rows - job->exclude_self;
    if (job->ids.rows > 0 && candidates < job->ids.cols)
        cli_say("%s has only %" PRId64 " row%s, so results from rank %" PRId64 " on are id -1",
                job->base->path, rows, cli_plural(rows), candidates);

    const int64_t *ids = job->ids.data;
    int64_t first = 0;
    int64_t count = 0;
    for (int64_t query = 0; candidates > 0 && query < job->ids.rows; query++)
        if (ids[query * job->ids.cols] < 0 && count++ == 0)
            first = query;
    if (count == 1)
        cli_say("%s: row %" PRId64 " holds NaN or infinity, so its results are id -1",
                job->queries->path, first);
    else if (count > 1)
        cli_say("%s: %" PRId64 " rows, from row %" PRId64 " on, hold NaN or infinity, so their "
                "results are id -1",
                job->queries->path, count, first);
}

static cli_status carry_out(search *job)
{
    const cli_options *options = job->options;
    if (!options->text[CLI_K])
        return cli_misuse("search needs -k, the number of neighbours to find");
    if (job->exclude_self && options->file_count > 1)
        return cli_misuse(
            "--exclude-self is for a search of BASE against itself: leave out QUERIES");
    CLI_TRY(check_outputs(job));
    CLI_TRY(read_inputs(job));
    CLI_TRY(make_room_for_results(job));
    CLI_TRY(cli_device_open(options, guess_core_seconds(job), &job->device));
    CLI_TRY(find_neighbours(job));
    explain_missing(job);

    voisin_output outputs[2];
    size_t count = list_outputs(job, outputs);
    return cli_outputs_write(outputs, count);
}

static cli_status run(const cli_options *options)
{
    search job = {
        .options = options,
        .exclude_self = options->text[CLI_EXCLUDE_SELF] != NULL,
        .ids = voisin_array_i64(NULL, 0, options->k),
        .distances = voisin_array_f32(NULL, 0, options->k),
    };
    cli_status status = carry_out(&job);
    voisin_device_release(job.device);
    free(job.ids.data);
    free(job.distances.data);
    cli_input_close(&job.inputs[0]);
    cli_input_close(&job.inputs[1]);
    return status;
}

const cli_command cli_search = {
    .name = "search",
    .summary = "find the nearest rows of a file for each query",
    .synopsis = "BASE [QUERIES] -k K [OPTION...]",
    .description = "Finds the K nearest rows of BASE for each row of QUERIES, exactly. Without\n"
                   "QUERIES, every row of BASE is a query. Prints CSV with the columns\n"
                   "query,rank,id,distance, all counted from 0. A missing result has id -1.\n",
    .examples =
        "  The 10 nearest rows to each query:\n"
        "    voisin search base.npy queries.npy -k 10\n"
        "  Each point's 6 nearest other points, as NumPy arrays:\n"
        "    voisin search cloud.ply -k 6 --exclude-self -o ids.npy --distances d.npy\n"
        "  Similar words, from lines that each hold a word and its vector:\n"
        "    voisin search glove.txt -k 5 --metric cosine --exclude-self\n"
        "  A table whose last column, the 129th, is an id:\n"
        "    voisin search sift.tsv queries.tsv -k 10 --columns 1-128\n"
        "  Ground truth for a benchmark, on a GPU that other programs use too:\n"
        "    voisin search base.fbin q.fbin -k 100 -o gt.ibin --device cuda --memory 700M\n",
    .options = CLI_TAKES(CLI_K) | CLI_TAKES(CLI_METRIC) | CLI_TAKES(CLI_EXCLUDE_SELF) |
               CLI_TAKES(CLI_INDEX) | CLI_TAKES(CLI_OUTPUT) | CLI_TAKES(CLI_DISTANCES) |
               CLI_TAKES(CLI_COLUMNS) | CLI_TAKES_DEVICE,
    .most_files = 2,
    .run = run,
};
