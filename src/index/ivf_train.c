/* Finds an IVF index's centroids by k-means, with as many rounds and rows as FAISS uses. */
#include "base/checked.h"
#include "base/hardware.h"
#include "cluster/clustering.h"
#include "cluster/sample.h"
#include "index/ivf.h"
#include "index/spec.h"
#include "runtime/stream.h"

#define DEFAULT_ROUNDS 10
#define ROWS_PER_LIST 256
#define FEWEST_ROWS_PER_LIST 40 /* When the budget is too small for more. */

/* Early rounds move the means much farther than the noise of a small sample does, so each of these
 * "thin" rounds draws its own sample of this many rows a list. Full rounds follow. */
#define THIN_ROWS_PER_LIST 64
#define MOST_THIN_ROUNDS 8
#define FEWEST_FULL_ROUNDS 2
/* A thin sample misses a few small clusters by chance, which is no reason to reseed them. */
#define LISTS_PER_MISSED 32
/* Thin rounds are not used if a full one takes less than this share of `work_per_report`. */
#define LEAST_WORK 0.1

/* Such rows are most likely a mapped file, and checking them all would read it from the disk. */
static bool outgrow_memory(const voisin_device *device, vs_operand rows)
{
    size_t bytes = (size_t)rows.array.rows * vs_array_row_bytes(&rows.array);
    size_t limit = vs_memory_limit(), memory = vs_physical_memory();
    bool on_host = rows.on_host || device->info.kind == VOISIN_DEVICE_CPU;
    return on_host && bytes > VS_MIN(device->budget, VS_MIN(limit, memory));
}

/* Host rows reach a GPU faster than one thread can read them. */
static voisin_status check_finite(voisin_stream *stream, vs_operand rows)
{
    return rows.on_host && stream->device->info.software
               ? vs_rows_check(&rows.array, 0)
               : vs_rows_store(stream, rows, &(voisin_array){0}, 0);
}

/* All the rows must be finite, so those that are not sampled are checked too, in place. Of rows
 * that outgrow memory, only the sample is checked, unless a bad row has to be named. */
static voisin_status take_sample(voisin_stream *stream, vs_operand rows, int64_t count,
                                 uint64_t seed, bool hold_out, voisin_array *sample)
{
    VS_TRY(vs_array_create(stream, rows.array.type, count, rows.array.cols, sample));
    if (!rows.on_host && stream->device->info.kind != VOISIN_DEVICE_CPU) {
        /* The GPU checks while the host chooses the sample. */
        vs_queued_check check;
        voisin_status status = vs_queued_check_begin(stream, rows, 0, &check);
        if (status == VOISIN_OK)
            status = vs_sample_rows(stream, rows, ~seed, hold_out, *sample);
        return vs_queued_check_end(stream, &check, status);
    }
    VS_TRY(vs_sample_rows(stream, rows, ~seed, hold_out, *sample));
    voisin_status status = outgrow_memory(stream->device, rows)
                               ? check_finite(stream, vs_operand_own(*sample))
                               : VOISIN_ERROR_INVALID;
    return status == VOISIN_ERROR_INVALID ? check_finite(stream, rows) : status;
}

static int64_t count_thin_rounds(const vs_clustering *run, int64_t rounds)
{
    int64_t count = run->points.rows, lists = run->means.rows;
    double work = (double)count * (double)lists * (double)run->means.cols;
    if (count / 2 < THIN_ROWS_PER_LIST * lists ||
        work < LEAST_WORK * vs_kernels_of(run->stream->device)->work_per_report)
        return 0;
    return VS_MIN(VS_MAX(rounds - FEWEST_FULL_ROUNDS, 0), MOST_THIN_ROUNDS);
}

static voisin_status copy_means(const vs_clustering *to, const vs_clustering *from)
{
    return vs_operand_copy(to->stream, vs_operand_own(to->means), vs_operand_own(from->means));
}

static voisin_status run_thin_rounds(vs_clustering *run, voisin_array sample, int64_t rounds,
                                     uint64_t seed, const vs_progress *progress)
{
    vs_clustering thin = {.stream = run->stream,
                          .metric = run->metric,
                          .checked = true,
                          .may_be_empty = run->means.rows / LISTS_PER_MISSED};
    vs_operand points = {.array = run->points};
    voisin_status status = vs_sample_rows(run->stream, points, seed, false, sample);
    if (status == VOISIN_OK)
        status = vs_clustering_open(&thin, vs_operand_own(sample), sample.type, run->means.rows);
    if (status == VOISIN_OK)
        status = copy_means(&thin, run);
    for (int64_t round = 0; round < rounds && status == VOISIN_OK; round++) {
        vs_progress part = vs_progress_part(progress, round, 1, rounds);
        if (round > 0)
            status = vs_sample_rows(run->stream, points, seed + (uint64_t)round, false, sample);
        thin.assigner.primed = false; /* Its quantised points are those of the last sample. */
        if (status == VOISIN_OK)
            status = vs_clustering_iterate(&thin, 1, NULL, &part);
    }
    if (status == VOISIN_OK)
        status = copy_means(run, &thin);
    vs_clustering_close(&thin);
    voisin_buffer_release(thin.means.buffer, run->stream);
    return status;
}

static voisin_status run_rounds(vs_clustering *run, const voisin_train_params *params)
{
    int64_t rounds = params->rounds ? params->rounds : DEFAULT_ROUNDS;
    int64_t thin = count_thin_rounds(run, rounds), full = rounds - thin;
    voisin_array sample = {0};
    if (thin)
        VS_TRY(vs_array_create(run->stream, run->points.type, THIN_ROWS_PER_LIST * run->means.rows,
                               run->points.cols, &sample));

    double thin_work = (double)thin * (double)sample.rows;
    vs_progress early = vs_progress_of(params->progress, "training"), late = early;
    early.to = late.from = thin_work / (thin_work + (double)full * (double)run->points.rows);
    voisin_status status =
        thin ? run_thin_rounds(run, sample, thin, params->seed + 1, &early) : VOISIN_OK;
    voisin_buffer_release(sample.buffer, run->stream);
    VS_TRY(status);
    return vs_clustering_iterate(run, full, NULL, &late);
}

voisin_status vs_ivf_train(voisin_stream *stream, const vs_metadata *metadata,
                           const voisin_train_params *params, vs_operand rows, voisin_type real,
                           voisin_array *centroids)
{
    vs_clustering run = {.stream = stream, .metric = vs_spec_routing(metadata)};
    voisin_array sample = {0};
    voisin_status status = VOISIN_OK;
    int64_t lists = metadata->lists, total = rows.array.rows;
    bool hold_out = total >= VS_FEWEST_MEASURED && vs_trainable(total) >= lists;
    int64_t count = VS_MIN(hold_out ? vs_trainable(total) : total, ROWS_PER_LIST * lists);
    size_t affordable = stream->device->budget / 2 / voisin_type_size(real) / (size_t)metadata->dim;
    count = VS_MIN(count, VS_MAX((int64_t)affordable, FEWEST_ROWS_PER_LIST * lists));
    if (count < total) {
        status = take_sample(stream, rows, count, params->seed, hold_out, &sample);
        rows = vs_operand_own(sample);
        run.checked = true;
    }
    if (status == VOISIN_OK)
        status = vs_clustering_open(&run, rows, real, lists);
    if (status == VOISIN_OK)
        status = vs_clustering_start(&run, (vs_operand){0}, params->seed);
    if (status == VOISIN_OK)
        status = run_rounds(&run, params);
    status = vs_stream_finish(stream, status);
    vs_clustering_close(&run);
    voisin_buffer_release(sample.buffer, stream);
    *centroids = run.means;
    return status;
}
