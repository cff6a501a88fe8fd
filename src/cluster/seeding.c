/* Chooses the first means of k-means. Greedy k-means++ finds well-separated clusters, but takes a
 * pass over the points for each of its k means. This does as well in a fixed number of passes:
 *
 * 1. Each pass draws a batch of candidates, with chances that grow with the squared distance from
 *    the candidates so far, as k-means|| does. Together they are about twice as many as needed.
 * 2. Each candidate moves to the mean of the points that are nearest to it.
 * 3. Neighbouring candidates merge, those that raise the objective least first, until k are left.
 *
 * A cluster that has a candidate then keeps one, since merging within a cluster costs far less than
 * merging across. */
#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/heap.h"
#include "cluster/clustering.h"
#include "runtime/stream.h"
#include "search/request.h"
#include "search/segments.h"

#define PASSES 5
#define CANDIDATES_PER_MEAN 2
#define SMALLEST_BATCH 16
/* A candidate may merge with this many of its nearest. */
#define NEIGHBOURS 8

typedef struct candidates {
    voisin_array rows;
    double *masses; /* On the host: for each candidate, the total weight of the points that are
                       nearest to it. */
} candidates;

/* Moves each candidate to the mean of the points that are labelled with it, and finds its mass. */
static voisin_status summarise(vs_groups groups, voisin_array labels, candidates *to)
{
    groups.count = to->rows.rows;
    voisin_status status = vs_groups_open(&groups);
    if (status == VOISIN_OK)
        status = vs_groups_sort(&groups, labels);
    if (status == VOISIN_OK)
        status = vs_groups_average(&groups, to->rows);
    to->masses = groups.masses;
    groups.masses = NULL;
    vs_groups_close(&groups);
    return status;
}

static voisin_status run_passes(vs_clustering *run, vs_draw draw, voisin_range scratch,
                                voisin_array rows, const vs_progress *progress)
{
    const vs_kernels *kernels = vs_kernels_of(run->stream->device);
    int64_t batch = draw.indices.rows;
    vs_assign how = {
        .rough = true, .again = true, .labels = run->labels, .distances = run->distances};
    VS_TRY(kernels->draw(run->stream, &draw, scratch));
    draw.labels = run->labels;
    draw.distances = run->distances;
    for (int pass = 0; pass < PASSES; pass++) {
        vs_move move = {run->points, vs_array_slice(rows, pass * batch, batch),
                        .indices = draw.indices};
        run->assigner.progress = vs_progress_part(progress, pass, 1, PASSES);
        draw.first = (int32_t)(pass * batch);
        draw.seed = vs_draw_hash(draw.seed, (uint32_t)pass);
        VS_TRY(kernels->move(run->stream, &move));
        VS_TRY(vs_clustering_assign(run, move.to, draw.metric, how));
        VS_TRY(kernels->draw(run->stream, &draw, scratch));
        VS_TRY(vs_progress_report(progress, run->stream, pass + 1, PASSES));
    }
    return VOISIN_OK;
}

/* The array of the clusters' order is unused until the first round, so here it holds each point's
 * nearest candidate. */
static voisin_status draw_candidates(vs_clustering *run, uint64_t seed, const vs_progress *progress,
                                     candidates *drawn)
{
    voisin_stream *stream = run->stream;
    int64_t count = run->points.rows, batch = drawn->rows.rows / PASSES;
    vs_draw draw = {.metric = vs_clustering_gap_metric(run),
                    .nearest = run->clusters.order,
                    .weights = run->weights,
                    .seed = vs_draw_hash((uint32_t)(seed >> 32), (uint32_t)seed)};
    voisin_range scratch = {0};
    voisin_status status = vs_array_create(stream, VOISIN_TYPE_F32, count, 1, &draw.log_gaps);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, VOISIN_TYPE_I32, batch, 1, &draw.indices);
    if (status == VOISIN_OK) {
        scratch.size = vs_kernels_of(stream->device)->draw_bytes(stream->device, &draw);
        status = vs_buffer_pooled(stream, scratch.size, &scratch.buffer);
    }
    vs_assigner_clear(&run->assigner, stream);
    if (status == VOISIN_OK)
        status = run_passes(run, draw, scratch, drawn->rows, progress);
    vs_assigner_clear(&run->assigner, stream);
    voisin_buffer_release(scratch.buffer, stream);
    voisin_buffer_release(draw.indices.buffer, stream);
    voisin_buffer_release(draw.log_gaps.buffer, stream);
    VS_TRY(status);
    vs_groups cells = {stream, run->metric, run->points, .weights = run->weights};
    return summarise(cells, draw.nearest, drawn);
}

/* One round of merging, on the host. A group of merged candidates is known by its root. */
typedef struct merging {
    int64_t count;
    int32_t (*neighbours)[NEIGHBOURS];
    double (*distances)[NEIGHBOURS];
    double *masses; /* Of each root's group. */
    double *gains;  /* Minus the cost of each root's cheapest merge, when that was last found. */
    int32_t *parents, *items;
} merging;

static voisin_status find_neighbours(voisin_stream *stream, voisin_array rows, merging *round)
{
    const voisin_device *device = stream->device;
    vs_request request = {
        .queries = vs_operand_own(rows),
        .ids = vs_operand_host(device, VOISIN_TYPE_I32, round->neighbours, rows.rows, NEIGHBOURS),
        .distances =
            vs_operand_host(device, VOISIN_TYPE_F64, round->distances, rows.rows, NEIGHBOURS),
        .k = NEIGHBOURS,
        .exclude_self = true,
        .scratch_limit = VS_DEFAULT_SCRATCH,
    };
    vs_store store = vs_store_empty(VOISIN_METRIC_L2, vs_codec_flat(rows.type), rows.cols, NULL);
    store.expected_queries = rows.rows;
    store.expected_k = NEIGHBOURS;
    voisin_buffer *scratch = NULL;
    vs_store_borrow(&store, rows);
    voisin_status status = vs_prepare_once(&store, stream, true);
    request.scanner = vs_exact_scanner(&store.rows, device, rows.rows, NEIGHBOURS);
    if (status == VOISIN_OK)
        status = vs_request_run(&request, &store, stream, &scratch);
    voisin_buffer_release(scratch, stream);
    vs_store_clear(&store, stream);
    return vs_stream_finish(stream, status);
}

static int32_t root_of(const merging *round, int32_t member)
{
    int32_t *parents = round->parents;
    for (; parents[member] != member; member = parents[member])
        parents[member] = parents[parents[member]];
    return member;
}

/* Returns the group that is cheapest for this root to merge with, and sets the root's gain. Returns
 * -1 if all the root's neighbours are in its group already. Ward's cost is what a merge adds to the
 * sum of squared distances. */
static int32_t cheapest_merge(const merging *round, int32_t root)
{
    int32_t best = -1;
    for (int i = 0; i < NEIGHBOURS && (uint32_t)round->neighbours[root][i] < round->count; i++) {
        int32_t other = root_of(round, round->neighbours[root][i]);
        double a = round->masses[root], b = round->masses[other];
        double gain = a > 0 ? -round->distances[root][i] * (a / (a + b) * b) : 0;
        if (other != root && (best < 0 || gain > round->gains[root])) {
            best = other;
            round->gains[root] = gain;
        }
    }
    return best;
}

/* Makes up to `wanted` merges, the cheapest first. A root whose neighbours are all in its own group
 * may still have a cheap merge with a farther candidate. One merge is held back for each such root,
 * until the next round has searched again. */
static void merge_cheapest(merging *round, int64_t wanted)
{
    vs_heap heap = {round->gains, round->items, round->count};
    for (int32_t i = 0; i < round->count; i++)
        round->parents[i] = round->items[i] = i;
    for (int32_t i = 0; i < round->count; i++)
        cheapest_merge(round, i);
    vs_heap_order(&heap);
    while (wanted > 0 && heap.count > 0) {
        int32_t root = heap.items[0];
        double expected = round->gains[root];
        int32_t other = cheapest_merge(round, root);
        if (other >= 0 && round->gains[root] < expected) {
            vs_heap_sink(&heap, 0);
            continue;
        }
        vs_heap_pop(&heap);
        wanted--;
        if (other >= 0) {
            round->parents[root] = other;
            round->masses[other] += round->masses[root];
        }
    }
}

/* Numbers the groups and returns how many there are. `items` gets each group's root, and `parents`
 * each candidate's group number. */
static int64_t number_groups(merging *round)
{
    int32_t *numbers = round->neighbours[0], groups = 0;
    for (int32_t i = 0; i < round->count; i++) {
        round->parents[i] = root_of(round, i);
        numbers[i] = groups;
        if (round->parents[i] == i)
            round->items[groups++] = i;
    }
    for (int32_t i = 0; i < round->count; i++)
        round->parents[i] = numbers[round->parents[i]];
    return groups;
}

/* A group with no weight keeps its root's row. */
static voisin_status make_merged(const vs_clustering *run, const candidates *from,
                                 const merging *round, candidates *to)
{
    voisin_stream *stream = run->stream;
    voisin_metric metric = vs_clustering_is_spherical(run) ? VOISIN_METRIC_IP : run->metric;
    vs_groups groups = {stream, metric, .points = from->rows};
    vs_move roots = {.from = from->rows, .to = to->rows};
    voisin_array labels = {0};
    voisin_status status = vs_indices_create(stream, round->items, to->rows.rows, &roots.indices);
    if (status == VOISIN_OK)
        status = vs_indices_create(stream, round->parents, round->count, &labels);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, VOISIN_TYPE_F64, round->count, 1, &groups.weights);
    if (status == VOISIN_OK)
        status = vs_array_write(stream, groups.weights, from->masses);
    if (status == VOISIN_OK)
        status = vs_kernels_of(stream->device)->move(stream, &roots);
    if (status == VOISIN_OK)
        status = summarise(groups, labels, to);
    voisin_buffer_release(groups.weights.buffer, stream);
    voisin_buffer_release(labels.buffer, stream);
    voisin_buffer_release(roots.indices.buffer, stream);
    return status;
}

static voisin_status merge_round(const vs_clustering *run, const candidates *from, merging *round,
                                 candidates *to)
{
    const voisin_array *rows = &from->rows;
    VS_TRY(find_neighbours(run->stream, *rows, round));
    for (int64_t i = 0; i < round->count; i++)
        round->masses[i] = from->masses[i];
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    merge_cheapest(round, round->count - run->means.rows);
    vs_float_mode_leave(&callers);
    VS_TRY(vs_array_create(run->stream, rows->type, number_groups(round), rows->cols, &to->rows));
    return make_merged(run, from, round, to);
}

static void free_candidates(candidates *list, voisin_stream *stream)
{
    voisin_buffer_release(list->rows.buffer, stream);
    free(list->masses);
}

static voisin_status merge(const vs_clustering *run, candidates *left)
{
    size_t count = (size_t)left->rows.rows, end = 0;
    size_t neighbours = vs_size_take(&end, count, NEIGHBOURS * sizeof(int32_t));
    size_t distances = vs_size_take(&end, count, NEIGHBOURS * sizeof(double));
    size_t reals = vs_size_take(&end, count, 2 * sizeof(double));
    size_t numbers = vs_size_take(&end, count, 2 * sizeof(int32_t));
    char *memory = vs_alloc_aligned(end);
    if (!memory)
        return VOISIN_ERROR_MEMORY;
    merging round = {
        .neighbours = (void *)(memory + neighbours),
        .distances = (void *)(memory + distances),
        .masses = (double *)(memory + reals),
        .gains = (double *)(memory + reals) + count,
        .parents = (int32_t *)(memory + numbers),
        .items = (int32_t *)(memory + numbers) + count,
    };
    voisin_status status = VOISIN_OK;
    for (round.count = INT64_MAX; status == VOISIN_OK && left->rows.rows > run->means.rows &&
                                  left->rows.rows < round.count;) {
        candidates fewer = {0};
        round.count = left->rows.rows;
        status = merge_round(run, left, &round, &fewer);
        free_candidates(left, run->stream);
        *left = fewer;
    }
    free(memory);
    return status;
}

voisin_status vs_clustering_seed(vs_clustering *run, uint64_t seed, const vs_progress *progress)
{
    const voisin_array *means = &run->means;
    if (means->rows == 1 || means->rows > VOISIN_MAX_ROWS / (2 * CANDIDATES_PER_MEAN))
        return vs_clustering_start(run, (vs_operand){0}, seed);
    int64_t batch = VS_MAX(vs_div_up(CANDIDATES_PER_MEAN * means->rows, PASSES), SMALLEST_BATCH);
    batch = VS_MIN(batch, run->points.rows);
    candidates left = {0};
    VS_TRY(vs_array_create(run->stream, means->type, PASSES * batch, means->cols, &left.rows));
    voisin_status status = draw_candidates(run, seed, progress, &left);
    if (status == VOISIN_OK)
        status = merge(run, &left);
    if (status == VOISIN_OK)
        status =
            vs_clustering_start(run, vs_operand_own(vs_array_slice(left.rows, 0, means->rows)), 0);
    free_candidates(&left, run->stream);
    return status;
}
