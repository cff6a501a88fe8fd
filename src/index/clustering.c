#include "index/clustering.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "index/mode.h"
#include "index/sample.h"
#include "runtime/stream.h"

static voisin_range range_of(voisin_array array)
{
    return (voisin_range){array.buffer, array.offset, (size_t)array.rows * array.stride};
}

static vs_group grouping(const vs_clustering *run)
{
    return (vs_group){run->labels, run->means.rows, range_of(run->order), range_of(run->offsets)};
}

static vs_average averaging(const vs_clustering *run)
{
    return (vs_average){run->metric, run->points, range_of(run->order), range_of(run->offsets),
                        run->means};
}

static vs_average averaging_distances(const vs_clustering *run)
{
    return (vs_average){VOISIN_METRIC_L2, run->distances, range_of(run->order),
                        range_of(run->offsets), run->spreads};
}

static voisin_status create_work(vs_clustering *run)
{
    const voisin_device *device = run->stream->device;
    int64_t count = run->points.rows, k = run->means.rows;
    size_t end = 0;
    size_t labels = vs_size_take(&end, (size_t)count, sizeof(int32_t));
    size_t distances = vs_size_take(&end, (size_t)count, sizeof(double));
    size_t order = vs_size_take(&end, (size_t)count, sizeof(int32_t));
    size_t offsets = vs_size_take(&end, (size_t)k + 1, sizeof(int32_t));
    size_t spreads = vs_size_take(&end, (size_t)k, sizeof(double));
    VS_TRY(vs_buffer_pooled(run->stream, end, &run->work));
    run->spreads = vs_array_at(run->work, spreads, VOISIN_TYPE_F64, k, 1);
    run->labels = vs_array_at(run->work, labels, VOISIN_TYPE_I32, count, 1);
    run->distances = vs_array_at(run->work, distances, VOISIN_TYPE_F64, count, 1);
    run->order = vs_array_at(run->work, order, VOISIN_TYPE_I32, count, 1);
    run->offsets = vs_array_at(run->work, offsets, VOISIN_TYPE_I32, k + 1, 1);

    vs_group group = grouping(run);
    vs_average average = averaging(run);
    size_t group_bytes = vs_kernels_of(device)->group_bytes(device, &group);
    size_t average_bytes = vs_kernels_of(device)->average_bytes(device, &average);
    average = averaging_distances(run);
    size_t spread_bytes = vs_kernels_of(device)->average_bytes(device, &average);
    run->scratch.size = VS_MAX(group_bytes, VS_MAX(average_bytes, spread_bytes));
    VS_TRY(vs_buffer_pooled(run->stream, run->scratch.size, &run->scratch.buffer));
    run->bounds = vs_calloc((size_t)k + 1, sizeof *run->bounds);
    return run->bounds ? VOISIN_OK : VOISIN_ERROR_MEMORY;
}

voisin_status vs_clustering_open(vs_clustering *run, vs_operand points, voisin_type type, int64_t k)
{
    const voisin_array *given = &points.array;
    voisin_array copy = {0};
    if (points.on_host || given->type != type)
        VS_TRY(vs_array_create(run->stream, type, given->rows, given->cols, &copy));
    run->copy = copy.buffer;
    run->points = copy.buffer ? copy : *given;
    run->labeller.limit = SIZE_MAX;
    VS_TRY(vs_array_create(run->stream, type, k, given->cols, &run->means));
    VS_TRY(create_work(run));
    return vs_rows_store(run->stream, points, &copy, 0);
}

void vs_clustering_close(vs_clustering *run)
{
    vs_labeller_clear(&run->labeller, run->stream);
    voisin_buffer_release(run->scratch.buffer, run->stream);
    voisin_buffer_release(run->work, run->stream);
    voisin_buffer_release(run->copy, run->stream);
    free(run->bounds);
}

voisin_status vs_clustering_start(vs_clustering *run, vs_operand start, uint64_t seed)
{
    if (start.array.type == VOISIN_TYPE_NONE) {
        VS_TRY(vs_sample_rows(run->stream, (vs_operand){.array = run->points}, seed, run->means));
    } else {
        voisin_status status = vs_rows_store(run->stream, start, &run->means, 0);
        if (status != VOISIN_OK)
            return vs_fail(status, "start: %s", voisin_last_error());
    }
    return run->metric == VOISIN_METRIC_L2 ? VOISIN_OK : vs_clustering_normalise(run);
}

voisin_status vs_clustering_assign(vs_clustering *run, voisin_metric metric, bool rough,
                                   bool measured)
{
    vs_store centroids = vs_store_empty(metric, run->means.type, run->means.cols, NULL);
    centroids.queries = run->points.rows;
    centroids.unscreened = vs_kernels_of(run->stream->device)->assign_narrows;
    vs_assign assign = {
        .centroids = &centroids.rows,
        .points = run->points,
        .population = run->points,
        .rough = rough,
        .again = metric == run->metric,
        .labels = run->labels,
        .distances = measured ? run->distances : (voisin_array){0},
    };
    voisin_status status = vs_store_borrow(&centroids, run->stream, run->means);
    if (status == VOISIN_OK)
        status = vs_labeller_run(&run->labeller, run->stream, assign);
    vs_store_clear(&centroids, run->stream);
    return status;
}

/* From each cluster's mean distance, so that only those come to the host. */
static voisin_status sum_distances(const vs_clustering *run, double *sum)
{
    vs_average average = averaging_distances(run);
    VS_TRY(voisin_buffer_fill(run->stream, range_of(run->spreads), 0));
    VS_TRY(vs_kernels_of(run->stream->device)->average(run->stream, &average, run->scratch));
    double *spreads = vs_calloc((size_t)run->spreads.rows, sizeof *spreads);
    voisin_status status =
        spreads ? vs_array_read(run->stream, spreads, run->spreads) : VOISIN_ERROR_MEMORY;
    fenv_t callers;
    vs_mode_enter(&callers);
    *sum = 0;
    for (int64_t i = 0; i < run->spreads.rows && status == VOISIN_OK; i++)
        *sum += spreads[i] * (run->bounds[i + 1] - run->bounds[i]);
    vs_mode_leave(&callers);
    free(spreads);
    return status;
}

/* The one wait of a round. It comes before the averaging, so that the device has that to do while
 * the host queues the next round. */
static voisin_status find_clusters(vs_clustering *run, bool rough, double *objective)
{
    VS_TRY(vs_clustering_assign(run, run->metric, rough, objective != NULL));
    vs_group group = grouping(run);
    VS_TRY(vs_kernels_of(run->stream->device)->group(run->stream, &group, run->scratch));
    VS_TRY(vs_array_read(run->stream, run->bounds, run->offsets));
    return objective ? sum_distances(run, objective) : VOISIN_OK;
}

static voisin_status fill_empty_clusters(vs_clustering *run, bool *moved)
{
    *moved = false;
    int64_t empty = 0;
    for (int64_t i = 0; i < run->means.rows; i++)
        empty += run->bounds[i] == run->bounds[i + 1];
    return empty > run->may_be_empty ? vs_clustering_reseed(run, moved) : VOISIN_OK;
}

voisin_status vs_clustering_refine(vs_clustering *run, int64_t rounds, double *history,
                                   const vs_meter *meter)
{
    vs_average average = averaging(run);
    for (int64_t round = 0; round < rounds; round++) {
        bool moved = false;
        run->labeller.meter = vs_meter_part(meter, round, 1, rounds);
        VS_TRY(find_clusters(run, true, history ? history + round : NULL));
        VS_TRY(vs_kernels_of(run->stream->device)->average(run->stream, &average, run->scratch));
        VS_TRY(fill_empty_clusters(run, &moved));
        VS_TRY(vs_meter_report(meter, NULL, round + 1, rounds));
    }
    return VOISIN_OK;
}

/* A mean that is put on a point keeps it, but may take all of another's. So each pass fills at
 * least one cluster for good, and k passes are enough. */
voisin_status vs_clustering_finish(vs_clustering *run, double *objective)
{
    for (int64_t pass = 0; pass < run->means.rows; pass++) {
        bool moved = false;
        VS_TRY(find_clusters(run, false, objective));
        VS_TRY(fill_empty_clusters(run, &moved));
        if (!moved)
            return VOISIN_OK;
    }
    return find_clusters(run, false, objective);
}
