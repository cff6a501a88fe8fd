#include "cluster/clustering.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/heap.h"
#include "cluster/sample.h"
#include "runtime/stream.h"
#include "search/segments.h"

/* Directions whose cosine is above 1 minus this may not be told apart after rounding. */
#define SAME_DIRECTION 0x1p-20
/* Far points are fetched this much at a time. */
#define BLOCK_BYTES ((size_t)1 << 20)

voisin_status vs_clustering_open(vs_clustering *run, vs_operand points, voisin_type type, int64_t k)
{
    const voisin_array *given = &points.array;
    voisin_array copy = {0};
    if (points.on_host || given->type != type)
        VS_TRY(vs_array_create(run->stream, type, given->rows, given->cols, &copy));
    run->copy = copy.buffer;
    run->points = copy.buffer ? copy : *given;
    run->assigner.limit = SIZE_MAX;
    run->clusters = (vs_groups){run->stream, run->metric, run->points, run->weights, .count = k};
    VS_TRY(vs_array_create(run->stream, type, k, given->cols, &run->means));
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_I32, given->rows, 1, &run->labels));
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_F64, given->rows, 1, &run->distances));
    VS_TRY(vs_groups_open(&run->clusters));
    return run->checked && !copy.buffer ? VOISIN_OK : vs_rows_store(run->stream, points, &copy, 0);
}

void vs_clustering_close(vs_clustering *run)
{
    vs_assigner_clear(&run->assigner, run->stream);
    vs_groups_close(&run->clusters);
    voisin_buffer_release(run->distances.buffer, run->stream);
    voisin_buffer_release(run->labels.buffer, run->stream);
    voisin_buffer_release(run->copy, run->stream);
}

/* No square of a float32 overflows or underflows in float64. */
static bool floats_to_unit_length(float *row, int64_t dim)
{
    double squares = 0;
    for (int64_t j = 0; j < dim; j++)
        squares += (double)row[j] * row[j];
    double length = sqrt(squares);
    for (int64_t j = 0; length > 0 && j < dim; j++)
        row[j] = (float)(row[j] / length);
    return length > 0;
}

static bool doubles_to_unit_length(double *row, int64_t dim)
{
    double largest = 0, squares = 0;
    for (int64_t j = 0; j < dim; j++)
        largest = VS_MAX(largest, fabs(row[j]));
    if (!(largest > 0))
        return false;
    for (int64_t j = 0; j < dim; j++) {
        row[j] /= largest;
        squares += row[j] * row[j];
    }
    double length = sqrt(squares);
    for (int64_t j = 0; j < dim; j++)
        row[j] /= length;
    return true;
}

/* Returns false, and changes nothing, for a row of zeros. */
static bool to_unit_length(voisin_type type, void *row, int64_t dim)
{
    return type == VOISIN_TYPE_F64 ? doubles_to_unit_length(row, dim)
                                   : floats_to_unit_length(row, dim);
}

static voisin_status normalise_means(vs_clustering *run)
{
    const voisin_array *means = &run->means;
    char *rows = vs_alloc_aligned((size_t)means->rows * means->stride);
    voisin_status status = rows ? vs_array_read(run->stream, rows, *means) : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK) {
        vs_float_mode callers;
        vs_float_mode_enter(&callers);
        for (int64_t i = 0; i < means->rows; i++)
            to_unit_length(means->type, rows + (size_t)i * means->stride, means->cols);
        vs_float_mode_leave(&callers);
        status = vs_array_write(run->stream, *means, rows);
    }
    free(rows);
    return status;
}

voisin_status vs_clustering_start(vs_clustering *run, vs_operand start, uint64_t seed)
{
    if (start.array.type == VOISIN_TYPE_NONE) {
        VS_TRY(vs_sample_rows(run->stream, (vs_operand){.array = run->points}, seed, false,
                              run->means));
    } else {
        voisin_status status = vs_rows_store(run->stream, start, &run->means, 0);
        if (status != VOISIN_OK)
            return vs_fail(status, "start: %s", voisin_last_error());
    }
    return vs_clustering_is_spherical(run) ? normalise_means(run) : VOISIN_OK;
}

voisin_status vs_clustering_assign(vs_clustering *run, voisin_array centroids, voisin_metric metric,
                                   vs_assign how)
{
    vs_store store = vs_store_empty(metric, vs_codec_flat(centroids.type), centroids.cols, NULL);
    store.expected_queries = run->points.rows;
    bool screened = !vs_kernels_of(run->stream->device)->assign_quantises;
    how.centroids = &store.rows;
    how.points = how.population = run->points;
    vs_store_borrow(&store, centroids);
    voisin_status status = vs_prepare_once(&store, run->stream, screened);
    if (status == VOISIN_OK)
        status = vs_assigner_run(&run->assigner, run->stream, how);
    vs_store_clear(&store, run->stream);
    return status;
}

/* Reseeding gives the means of empty clusters new places. It runs on the host. */
typedef struct reseeding {
    vs_clustering *run;
    double *gaps;    /* How far each point is from its mean, times its weight. */
    vs_heap far;     /* The points whose gap is above 0. */
    uint64_t *taken; /* A table of the hashes of the rows that have become means. */
    uint64_t mask;
    int32_t *indices; /* One block of far points, and their rows. */
    char *block;
    char *means;
} reseeding;

static void make_heap(reseeding *r)
{
    const double *weights = r->run->host_weights;
    bool spherical = vs_clustering_is_spherical(r->run);
    for (int64_t i = 0; i < r->run->points.rows; i++) {
        r->gaps[i] = spherical ? 1 - SAME_DIRECTION - r->gaps[i] : r->gaps[i];
        r->gaps[i] *= weights ? weights[i] : 1;
        if (r->gaps[i] > 0)
            r->far.items[r->far.count++] = (int32_t)i;
    }
    vs_heap_order(&r->far);
}

/* Whether no identical row has become a mean yet. A hash collision only makes this skip a point. */
static bool take(reseeding *r, const char *row, size_t bytes)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, row + at, sizeof word);
        hash = (hash + word) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
    }
    hash += !hash;
    uint64_t slot = hash & r->mask;
    for (; r->taken[slot]; slot = (slot + 1) & r->mask)
        if (r->taken[slot] == hash)
            return false;
    r->taken[slot] = hash;
    return true;
}

static voisin_status fetch_farthest(reseeding *r, int64_t count)
{
    const vs_clustering *run = r->run;
    for (int64_t i = 0; i < count; i++)
        r->indices[i] = vs_heap_pop(&r->far);
    vs_move move = {.from = run->points};
    VS_TRY(vs_indices_create(run->stream, r->indices, count, &move.indices));
    voisin_status status = vs_rows_deliver(
        run->stream, move,
        vs_operand_host(run->stream->device, move.from.type, r->block, count, move.from.cols));
    voisin_buffer_release(move.indices.buffer, run->stream);
    return vs_stream_finish(run->stream, status);
}

static int64_t next_empty(const vs_clustering *run, int64_t cluster)
{
    while (cluster < run->means.rows && run->clusters.masses[cluster] != 0)
        cluster++;
    return cluster;
}

static voisin_status reseed(reseeding *r, int64_t step, bool *moved)
{
    const vs_clustering *run = r->run;
    const voisin_array *means = &run->means;
    VS_TRY(vs_array_read(run->stream, r->gaps, run->distances));
    VS_TRY(vs_array_read(run->stream, r->means, *means));
    make_heap(r);
    for (int64_t empty = next_empty(run, 0); empty < means->rows && r->far.count;) {
        int64_t count = VS_MIN(step, r->far.count);
        VS_TRY(fetch_farthest(r, count));
        for (int64_t i = 0; i < count && empty < means->rows; i++) {
            char *row = r->block + (size_t)i * means->stride;
            if (vs_clustering_is_spherical(run) && !to_unit_length(means->type, row, means->cols))
                continue;
            if (!take(r, row, means->stride))
                continue;
            memcpy(r->means + (size_t)empty * means->stride, row, means->stride);
            empty = next_empty(run, empty + 1);
            *moved = true;
        }
    }
    return *moved ? vs_array_write(run->stream, *means, r->means) : VOISIN_OK;
}

/* Finds each point's distance from its mean. The assigner's scratch is then freed, to leave memory
 * for fetching the far points. */
static voisin_status measure(vs_clustering *run)
{
    voisin_metric metric = vs_clustering_gap_metric(run);
    vs_assign how = {
        .again = metric == run->metric, .labels = run->clusters.order, .distances = run->distances};
    voisin_status status = vs_clustering_assign(run, run->means, metric, how);
    vs_assigner_clear(&run->assigner, run->stream);
    return status;
}

/* Moves the means of empty clusters onto the points that are farthest from their own means, and
 * says whether it moved any. It overwrites the clusters' order and `distances`, but not the labels.
 */
static voisin_status reseed_empty(vs_clustering *run, bool *moved)
{
    VS_TRY(measure(run));
    size_t count = (size_t)run->points.rows, k = (size_t)run->means.rows, slots = 4, end = 0;
    size_t step = VS_MIN(count, BLOCK_BYTES / run->means.stride);
    while (slots < 2 * k)
        slots *= 2;
    size_t gaps = vs_size_take(&end, count, sizeof(double));
    size_t heap = vs_size_take(&end, count, sizeof(int32_t));
    size_t taken = vs_size_take(&end, slots, sizeof(uint64_t));
    size_t indices = vs_size_take(&end, step, sizeof(int32_t));
    size_t block = vs_size_take(&end, step, run->means.stride);
    size_t means = vs_size_take(&end, k, run->means.stride);
    char *memory = vs_calloc(1, end);
    if (!memory)
        return VOISIN_ERROR_MEMORY;
    reseeding r = {
        .run = run,
        .gaps = (double *)(memory + gaps),
        .far = {(double *)(memory + gaps), (int32_t *)(memory + heap), 0},
        .taken = (uint64_t *)(memory + taken),
        .mask = slots - 1,
        .indices = (int32_t *)(memory + indices),
        .block = memory + block,
        .means = memory + means,
    };
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    voisin_status status = reseed(&r, (int64_t)step, moved);
    vs_float_mode_leave(&callers);
    free(memory);
    return status;
}

/* This has a round's only wait. The wait comes before the averaging, so that the device is busy
 * averaging while the host queues the next round. */
static voisin_status find_clusters(vs_clustering *run, bool rough, double *objective)
{
    vs_assign how = {
        .rough = rough, .again = true, .hinted = run->rounds > 0, .labels = run->labels};
    if (objective)
        how.distances = run->distances;
    VS_TRY(vs_clustering_assign(run, run->means, run->metric, how));
    VS_TRY(vs_groups_sort(&run->clusters, run->labels));
    return objective ? vs_groups_sum(&run->clusters, run->distances, objective) : VOISIN_OK;
}

static voisin_status fill_empty_clusters(vs_clustering *run, bool *moved)
{
    *moved = false;
    int64_t empty = 0;
    for (int64_t i = 0; i < run->means.rows; i++)
        empty += run->clusters.masses[i] == 0;
    return empty > run->may_be_empty ? reseed_empty(run, moved) : VOISIN_OK;
}

/* Comparing the old and new means costs a wait, so it is done only once no cluster has changed
 * size. */
static voisin_status move_means(vs_clustering *run, bool *moved)
{
    *moved = true;
    if (run->clusters.resized)
        return vs_groups_average(&run->clusters, run->means);
    size_t bytes = (size_t)run->means.rows * run->means.stride;
    char *before = vs_alloc_aligned(2 * bytes);
    voisin_status status =
        before ? vs_array_read(run->stream, before, run->means) : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK)
        status = vs_groups_average(&run->clusters, run->means);
    if (status == VOISIN_OK)
        status = vs_array_read(run->stream, before + bytes, run->means);
    if (status == VOISIN_OK)
        *moved = memcmp(before, before + bytes, bytes) != 0;
    free(before);
    return status;
}

static bool gains_little(const vs_clustering *run, double before, double after)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    double gain = vs_metric_of(run->metric)->sign * (before - after);
    bool little = gain <= run->tolerance * fabs(before);
    vs_float_mode_leave(&callers);
    return little;
}

voisin_status vs_clustering_iterate(vs_clustering *run, int64_t rounds, double *history,
                                    const vs_progress *progress)
{
    double objective = 0;
    bool measured = history || run->tolerance > 0, goes_on = true;
    for (run->rounds = 0; run->rounds < rounds && goes_on; run->rounds++) {
        bool moved = false, reseeded = false;
        double before = objective;
        run->assigner.progress = vs_progress_part(progress, run->rounds, 1, rounds);
        VS_TRY(find_clusters(run, true, measured ? &objective : NULL));
        VS_TRY(move_means(run, &moved));
        VS_TRY(fill_empty_clusters(run, &reseeded));
        if (history)
            history[run->rounds] = objective;
        bool converged = run->tolerance > 0 && run->rounds && gains_little(run, before, objective);
        goes_on = reseeded || (moved && !converged);
        VS_TRY(vs_progress_report(progress, NULL, goes_on ? run->rounds + 1 : rounds, rounds));
    }
    return VOISIN_OK;
}

/* A mean that is moved onto a point keeps that point from then on, though it may empty another
 * cluster. So each pass fills at least one cluster for good, and k passes are enough. */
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
