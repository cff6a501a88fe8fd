/* A row x in the list of centroid c is spilled to the centroid that is nearest to 2x - c, among the
 * few that are nearest to x. That is SOAR's loss (arXiv 2404.00774) made linear, and finds about as
 * many neighbours. It needs only the keys from x to those few centroids, which one scan gives, and
 * the keys from c to them, which the host computes. So no back end needs a kernel for it. */
#include "index/spill.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "kernels/cpu/cpu.h"
#include "runtime/stream.h"
#include "search/request.h"
#include "search/segments.h"

#define CHOICES 16
#define STEP_POINTS 65536

#define TRIAL_K 10
#define TAIL_RECALL 0.99

/* One step's points, and what has been found for them, on the host. */
typedef struct spilling {
    voisin_stream *stream;
    const vs_rows *centroids;
    voisin_device *cpu;
    size_t scratch_limit;
    voisin_buffer *scratch;
    int64_t count, choices, task_points;
    int32_t *nearest; /* [point][choice]. */
    double *distances;
    /* All the centroids in float32 or, if that is fewer, one for each entry of `nearest`. */
    float *values;
    bool gathered;
    int32_t *labels, *spills;
} spilling;

static vs_operand on_host(const voisin_stream *stream, voisin_type type, void *data, int64_t rows,
                          int64_t cols)
{
    return vs_operand_host(stream->device, type, data, rows, cols);
}

static voisin_status find_nearest(voisin_stream *stream, const vs_rows *rows, vs_request request,
                                  voisin_buffer **scratch)
{
    request.k = request.ids.array.cols;
    request.scanner = vs_exact_scanner(rows, stream->device, request.queries.array.rows, request.k);
    return vs_stream_finish(stream,
                            vs_request_run(&request, &(vs_store){.rows = *rows}, stream, scratch));
}

static double key_between(const spilling *work, int64_t entry, int64_t other)
{
    int64_t dim = work->centroids->stored.cols;
    const float *a = work->values + (work->gathered ? entry : work->nearest[entry]) * dim;
    const float *b = work->values + (work->gathered ? other : work->nearest[other]) * dim;
    return vs_level_of(work->cpu)->exact(work->centroids->metric, a, b, dim);
}

/* For ip and cosine, c stands for the point's projection on that centroid. */
static int32_t choose(const spilling *work, int64_t point)
{
    int64_t first = point * work->choices, best = first + 1;
    bool l2 = work->centroids->metric == VOISIN_METRIC_L2;
    double weight = l2 ? -1 : work->distances[first] / key_between(work, first, first);
    double least = INFINITY;
    for (int64_t entry = first + 1; entry < first + work->choices; entry++) {
        double loss =
            (l2 ? 2 : -2) * work->distances[entry] + weight * key_between(work, first, entry);
        best = loss < least ? entry : best;
        least = loss < least ? loss : least;
    }
    return work->nearest[best];
}

static void choose_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const spilling *work = context;
    int64_t end = VS_MIN((task + 1) * work->task_points, work->count);
    for (int64_t point = task * work->task_points; point < end; point++) {
        work->labels[point] = work->nearest[point * work->choices];
        work->spills[point] = choose(work, point);
    }
}

static voisin_status read_centroids(const spilling *work)
{
    vs_move move = {.from = work->centroids->stored};
    int64_t count = work->gathered ? work->count * work->choices : move.from.rows;
    if (work->gathered)
        VS_TRY(vs_indices_create(work->stream, work->nearest, count, &move.indices));
    voisin_status status = vs_rows_deliver(
        work->stream, move,
        on_host(work->stream, VOISIN_TYPE_F32, work->values, count, move.from.cols));
    voisin_buffer_release(move.indices.buffer, work->stream);
    return vs_stream_finish(work->stream, status);
}

static voisin_status run_step(spilling *work, voisin_array points, vs_operand labels,
                              vs_operand spills)
{
    voisin_stream *stream = work->stream;
    int64_t count = work->count = points.rows;
    vs_request request = {
        .queries = vs_operand_own(points),
        .ids = on_host(stream, VOISIN_TYPE_I32, work->nearest, count, work->choices),
        .distances = on_host(stream, VOISIN_TYPE_F64, work->distances, count, work->choices),
        .scratch_limit = work->scratch_limit};
    VS_TRY(find_nearest(stream, work->centroids, request, &work->scratch));
    if (work->gathered)
        VS_TRY(read_centroids(work));
    vs_pool_run(vs_cpu_pool(work->cpu), vs_div_up(count, work->task_points), choose_task, work);
    VS_TRY(
        vs_operand_copy(stream, labels, on_host(stream, VOISIN_TYPE_I32, work->labels, count, 1)));
    return vs_stream_finish(
        stream,
        vs_operand_copy(stream, spills, on_host(stream, VOISIN_TYPE_I32, work->spills, count, 1)));
}

voisin_status vs_spill_assign(voisin_stream *stream, const vs_rows *centroids, voisin_array points,
                              vs_operand labels, vs_operand spills, size_t scratch_limit)
{
    int64_t lists = centroids->stored.rows, step = VS_MIN(points.rows, STEP_POINTS);
    spilling work = {stream,
                     centroids,
                     stream->device,
                     scratch_limit,
                     .choices = VS_MIN(lists, CHOICES),
                     .task_points = vs_task_items(CHOICES * points.cols)};
    if (stream->device->info.kind != VOISIN_DEVICE_CPU)
        VS_TRY(vs_device_host(stream->device, &work.cpu));
    size_t entries = (size_t)(step * work.choices);
    work.gathered = entries < (size_t)lists;
    work.nearest = vs_realloc(NULL, entries + 2 * (size_t)step, sizeof *work.nearest);
    work.distances = vs_realloc(NULL, entries, sizeof *work.distances);
    work.values =
        vs_realloc(NULL, VS_MIN(entries, (size_t)lists), (size_t)points.cols * sizeof(float));
    voisin_status status = VOISIN_ERROR_MEMORY;
    if (work.nearest && work.distances && work.values) {
        work.labels = work.nearest + entries;
        work.spills = work.labels + step;
        status = work.gathered ? VOISIN_OK : read_centroids(&work);
    }
    for (int64_t first = 0; first < points.rows && status == VOISIN_OK; first += step) {
        int64_t count = VS_MIN(step, points.rows - first);
        status = run_step(&work, vs_array_slice(points, first, count),
                          vs_operand_slice(labels, first, count),
                          vs_operand_slice(spills, first, count));
    }
    voisin_buffer_release(work.scratch, stream);
    free(work.nearest);
    free(work.distances);
    free(work.values);
    return status;
}

/* A trial finds each query's neighbours in the sample, and the ranks of their lists for it. */
typedef struct spill_trial {
    voisin_stream *stream;
    const vs_rows *centroids;
    voisin_array queries;
    size_t scratch_limit;
    voisin_buffer *scratch;
    int32_t *labels, *spills; /* [query][TRIAL_K]. */
    int32_t *ranked, *ranks;  /* One query's lists in order, and each list's place among those. */
    int32_t *found[2]; /* For each rank, the neighbours that it adds: without spills and with. */
} spill_trial;

static voisin_status label_neighbours(spill_trial *trial, voisin_array rows)
{
    voisin_stream *stream = trial->stream;
    int64_t total = trial->queries.rows * TRIAL_K;
    vs_store sample =
        vs_store_empty(trial->centroids->metric, vs_codec_flat(rows.type), rows.cols, NULL);
    sample.expected_queries = trial->queries.rows;
    vs_store_borrow(&sample, rows);
    voisin_array numbers = {0}, neighbours = {0};
    voisin_status status = vs_prepare_once(&sample, stream, true);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, VOISIN_TYPE_I32, trial->queries.rows, TRIAL_K, &numbers);
    vs_request request = {.queries = vs_operand_own(trial->queries),
                          .ids = vs_operand_own(numbers),
                          .scratch_limit = trial->scratch_limit};
    if (status == VOISIN_OK)
        status = find_nearest(stream, &sample.rows, request, &trial->scratch);
    vs_store_clear(&sample, stream);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, rows.type, total, rows.cols, &neighbours);
    if (status == VOISIN_OK) {
        vs_move move = {.from = rows,
                        .indices = vs_array_at(numbers.buffer, 0, VOISIN_TYPE_I32, total, 1)};
        status = vs_rows_deliver(stream, move, vs_operand_own(neighbours));
    }
    if (status == VOISIN_OK)
        status = vs_spill_assign(stream, trial->centroids, neighbours,
                                 on_host(stream, VOISIN_TYPE_I32, trial->labels, total, 1),
                                 on_host(stream, VOISIN_TYPE_I32, trial->spills, total, 1),
                                 trial->scratch_limit);
    voisin_buffer_release(numbers.buffer, stream);
    voisin_buffer_release(neighbours.buffer, stream);
    return status;
}

static void count_found(const spill_trial *trial, int64_t query, const int32_t *ranked)
{
    for (int32_t rank = 0; rank < trial->centroids->stored.rows; rank++)
        trial->ranks[ranked[rank]] = rank;
    for (int64_t i = query * TRIAL_K; i < (query + 1) * TRIAL_K; i++) {
        int32_t first = trial->ranks[trial->labels[i]];
        trial->found[0][first]++;
        trial->found[1][VS_MIN(first, trial->ranks[trial->spills[i]])]++;
    }
}

static int64_t nprobe_for(const int32_t *found, int64_t wanted)
{
    int64_t nprobe = 0;
    for (; wanted > 0; nprobe++)
        wanted -= found[nprobe];
    return nprobe;
}

static vs_spill_efforts efforts_for(const spill_trial *trial, double recall)
{
    int64_t wanted = (int64_t)(recall * 0x1p32) * trial->queries.rows * TRIAL_K >> 32;
    return (vs_spill_efforts){nprobe_for(trial->found[0], wanted),
                              nprobe_for(trial->found[1], wanted)};
}

voisin_status vs_spill_trial(voisin_stream *stream, const vs_rows *centroids, voisin_array rows,
                             voisin_array queries, double aim, size_t scratch_limit,
                             vs_list_trial *out)
{
    int64_t lists = centroids->stored.rows, total = queries.rows * TRIAL_K;
    spill_trial trial = {stream, centroids, queries, .scratch_limit = scratch_limit};
    trial.labels = vs_calloc((size_t)(2 * total + (3 + queries.rows) * lists), sizeof(int32_t));
    if (!trial.labels)
        return VOISIN_ERROR_MEMORY;
    trial.spills = trial.labels + total;
    trial.found[0] = trial.spills + total;
    trial.found[1] = trial.found[0] + lists;
    trial.ranks = trial.found[1] + lists;
    trial.ranked = trial.ranks + lists;
    vs_request ranking = {.queries = vs_operand_own(queries),
                          .ids =
                              on_host(stream, VOISIN_TYPE_I32, trial.ranked, queries.rows, lists),
                          .scratch_limit = scratch_limit};
    voisin_status status = label_neighbours(&trial, rows);
    if (status == VOISIN_OK)
        status = find_nearest(stream, centroids, ranking, &trial.scratch);
    if (status == VOISIN_OK) {
        for (int64_t query = 0; query < queries.rows; query++)
            count_found(&trial, query, trial.ranked + query * lists);
        *out = (vs_list_trial){efforts_for(&trial, aim), efforts_for(&trial, TAIL_RECALL)};
    }
    voisin_buffer_release(trial.scratch, stream);
    free(trial.labels);
    return status;
}
