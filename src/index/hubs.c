#include "index/hubs.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "cluster/sample.h"
#include "index/knn.h"
#include "kernels/graph.h"

#define QUERIES VS_TUNING_QUERIES
/* A row is long if its square is above this multiple of the mean. No unit row is. */
#define LONG_SQUARE 1.02f
/* A new row is scored as it was given, and found as it is stored, which may be as float16. */
#define SCORE_SLACK 0x1p-9f
#define LANES 16

typedef struct watched_query {
    int64_t own_id; /* A query that is a row does not count as its own result. */
    float best;
    int step;  /* No lower step finds the best score. */
    bool sure; /* This step did, when it was last searched. */
} watched_query;

typedef struct vs_hub_watch {
    int count, turn; /* `turn` is the next query that a graph searches again. */
    float long_square;
    bool uneven; /* A long row has been seen. */
    bool begun;  /* The queries have their best scores. */
    watched_query each[QUERIES];
    float added[QUERIES]; /* Each query's best score among the rows of the latest add. */
    float rows[];
} vs_hub_watch;

/* The results of a search for some of the queries. */
typedef struct findings {
    int count, numbers[QUERIES];
    int64_t ids[QUERIES][2];
    float scores[QUERIES][2];
} findings;

static float square_of(const float *row, int64_t dim)
{
    float sums[LANES] = {0}, sum = 0;
    int64_t j = 0;
    for (; j + LANES <= dim; j += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += row[j + lane] * row[j + lane];
    for (; j < dim; j++)
        sum += row[j] * row[j];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* Of float32 rows on the host. Sets `*mean` to their mean square, and returns the largest. */
static float largest_square(const voisin_array *rows, float *mean)
{
    float largest = 0;
    *mean = 0;
    for (int64_t i = 0; i < rows->rows; i++) {
        float square = square_of(vs_row_at(rows, i), rows->cols);
        largest = VS_MAX(largest, square);
        *mean += square / (float)rows->rows;
    }
    return largest;
}

static voisin_status take_queries(const voisin_index *index, vs_hub_watch *watch)
{
    const vs_metadata *metadata = &index->metadata;
    int32_t positions[QUERIES];
    int64_t ids[QUERIES] = {0}, count = VS_MIN(metadata->count, QUERIES);
    vs_sample_positions(0, metadata->count, count, positions);
    vs_reading reading = {
        positions, .count = count,
        .rows = vs_operand_host(index->device, VOISIN_TYPE_F32, watch->rows, count, metadata->dim),
        .ids = vs_operand_host(index->device, VOISIN_TYPE_I64, ids, count, 1)};
    VS_TRY(index->ops->read(index, index->members->stream, &reading));
    fenv_t callers;
    vs_float_mode_enter(&callers);
    float mean, largest = largest_square(&reading.rows.array, &mean);
    watch->long_square = LONG_SQUARE * mean;
    watch->uneven = largest > watch->long_square;
    vs_float_mode_leave(&callers);
    watch->count = (int)(metadata->tuning ? vs_tuning_count(metadata) : count);
    if (metadata->tuning)
        memcpy(watch->rows, metadata->tuning, vs_tuning_bytes(metadata->dim));
    for (int q = 0; q < watch->count; q++)
        watch->each[q].own_id = metadata->tuning ? -1 : ids[q];
    return VOISIN_OK;
}

/* The rows of an add, as a public call takes them. */
static voisin_array as_given(vs_operand rows)
{
    rows.array.data = rows.array.buffer ? NULL : rows.array.data;
    return rows.array;
}

static voisin_status find_best(voisin_index *index, const vs_addition *addition,
                               voisin_knn_params params)
{
    params.k = 1;
    params.stream = index->members->stream;
    return vs_knn(index->device, &params, vs_progress_part(&addition->progress, 0, 0, 1));
}

/* Where the host cannot simply read the rows, their squares are their distances from the origin. */
static voisin_status has_long_row(voisin_index *index, const vs_addition *addition, bool *has)
{
    const voisin_array *rows = &addition->rows.array;
    float long_square = index->hub_watch->long_square, mean;
    if (!addition->rows.home && rows->type == VOISIN_TYPE_F32) {
        fenv_t callers;
        vs_float_mode_enter(&callers);
        *has = largest_square(rows, &mean) > long_square;
        vs_float_mode_leave(&callers);
        return VOISIN_OK;
    }
    float *origin = vs_calloc((size_t)(rows->cols + rows->rows), sizeof *origin);
    if (!origin)
        return VOISIN_ERROR_MEMORY;
    float *squares = origin + rows->cols;
    voisin_status status =
        find_best(index, addition,
                  (voisin_knn_params){.base = voisin_array_f32(origin, 1, rows->cols),
                                      .queries = as_given(addition->rows),
                                      .out_distances = voisin_array_f32(squares, rows->rows, 1)});
    *has = false;
    for (int64_t i = 0; i < rows->rows; i++)
        *has |= squares[i] > long_square;
    free(origin);
    return status;
}

static int64_t exhaustive_effort(const vs_metadata *metadata)
{
    return metadata->kind->has_graph ? VS_NO_WALK : metadata->lists;
}

/* Searches for the queries in `found->numbers`. */
static voisin_status search(voisin_index *index, int64_t effort, vs_progress progress,
                            findings *found)
{
    int64_t dim = index->metadata.dim, count = found->count;
    float *rows = vs_realloc(NULL, (size_t)(count * dim), sizeof *rows);
    if (!rows)
        return VOISIN_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        memcpy(rows + i * dim, index->hub_watch->rows + found->numbers[i] * dim,
               (size_t)dim * sizeof *rows);
    voisin_device *device = index->device;
    vs_request request = {.queries = vs_operand_host(device, VOISIN_TYPE_F32, rows, count, dim),
                          .ids = vs_operand_host(device, VOISIN_TYPE_I64, found->ids, count, 2),
                          .distances =
                              vs_operand_host(device, VOISIN_TYPE_F32, found->scores, count, 2),
                          .k = 2,
                          .nprobe = effort,
                          .scratch_limit = index->scratch_limit,
                          .progress = progress};
    voisin_status status = index->ops->search(index, &request, NULL, index->members->stream, false);
    free(rows);
    return status;
}

static float best_found(const findings *found, int i, const watched_query *query)
{
    int rank = found->ids[i][0] == query->own_id;
    return found->ids[i][rank] == -1 ? -INFINITY : found->scores[i][rank];
}

static void set_best(watched_query *query, float best)
{
    *query = (watched_query){query->own_id, best, .step = 0, .sure = false};
}

static voisin_status begin(voisin_index *index, const vs_progress *progress)
{
    vs_hub_watch *watch = index->hub_watch;
    findings found = {.count = watch->count};
    for (int q = 0; q < watch->count; q++)
        found.numbers[q] = q;
    VS_TRY(search(index, exhaustive_effort(&index->metadata), vs_progress_part(progress, 0, 0, 1),
                  &found));
    for (int q = 0; q < watch->count; q++)
        set_best(&watch->each[q], best_found(&found, q, &watch->each[q]));
    watch->begun = true;
    return VOISIN_OK;
}

static voisin_status score(voisin_index *index, const vs_addition *addition)
{
    int64_t dim = index->metadata.dim;
    if (!index->hub_watch) {
        index->hub_watch = vs_calloc(1, sizeof(vs_hub_watch) + vs_tuning_bytes(dim));
        VS_TRY(index->hub_watch ? take_queries(index, index->hub_watch) : VOISIN_ERROR_MEMORY);
    }
    vs_hub_watch *watch = index->hub_watch;
    bool has_long;
    VS_TRY(has_long_row(index, addition, &has_long));
    watch->uneven |= has_long;
    VS_TRY(watch->uneven && !watch->begun ? begin(index, &addition->progress) : VOISIN_OK);
    for (int q = 0; q < watch->count; q++)
        watch->added[q] = -INFINITY;
    if (!has_long)
        return VOISIN_OK;
    return find_best(
        index, addition,
        (voisin_knn_params){.base = as_given(addition->rows),
                            .queries = voisin_array_f32(watch->rows, watch->count, dim),
                            .metric = VOISIN_METRIC_IP,
                            .out_distances = voisin_array_f32(watch->added, watch->count, 1)});
}

/* The add itself refuses a row that is not finite, and it goes ahead if memory is short here. */
voisin_status vs_hubs_score(voisin_index *index, const vs_addition *addition, bool *watched)
{
    const vs_metadata *metadata = &index->metadata;
    int64_t count = addition->rows.array.rows;
    *watched = metadata->metric == VOISIN_METRIC_IP && vs_codec_knows_recall(metadata->codec) &&
               !addition->encoded && count && metadata->count &&
               !vs_recall_is_stale(metadata, count);
    if (!*watched)
        return VOISIN_OK;
    vs_message earlier;
    vs_message_save(&earlier);
    voisin_status status = score(index, addition);
    if (status == VOISIN_OK)
        return status;
    vs_hubs_forget(index);
    if (status != VOISIN_ERROR_INVALID && status != VOISIN_ERROR_MEMORY)
        return status;
    vs_message_restore(&earlier);
    return VOISIN_OK;
}

/* Searches with this step for the queries that may need no more. If not even an exhaustive search
 * finds a query's best score, that row has been removed. */
static voisin_status try_step(voisin_index *index, int step)
{
    vs_hub_watch *watch = index->hub_watch;
    findings found = {0};
    for (int q = 0; q < watch->count; q++)
        if (!watch->each[q].sure && watch->each[q].step <= step)
            found.numbers[found.count++] = q;
    if (found.count == 0)
        return VOISIN_OK;
    VS_TRY(search(index, vs_recall_step(step), (vs_progress){0}, &found));
    fenv_t callers;
    vs_float_mode_enter(&callers);
    for (int i = 0; i < found.count; i++) {
        watched_query *query = &watch->each[found.numbers[i]];
        float best = best_found(&found, i, query);
        query->sure = !(best < query->best - SCORE_SLACK * fabsf(query->best));
        query->step = step + !query->sure;
        if (!query->sure && vs_recall_step(step) >= exhaustive_effort(&index->metadata))
            set_best(query, best);
    }
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

/* Any add changes a graph's edges, so each of its rows has one more query searched again. */
static voisin_status check(voisin_index *index, int64_t rows)
{
    vs_metadata *metadata = &index->metadata;
    vs_hub_watch *watch = index->hub_watch;
    for (int q = 0; q < watch->count; q++)
        if (watch->added[q] > watch->each[q].best)
            set_best(&watch->each[q], watch->added[q]);
    for (int64_t i = 0; metadata->kind->has_graph && i < VS_MIN(rows, watch->count); i++) {
        watch->each[watch->turn].sure = false;
        watch->turn = (watch->turn + 1) % watch->count;
    }
    int last = 0;
    while (last < VS_RECALL_STEPS - 1 && vs_recall_step(last) < exhaustive_effort(metadata))
        last++;
    for (int step = 0; step <= last; step++)
        VS_TRY(metadata->recall.curves[0][step] ? try_step(index, step) : VOISIN_OK);
    for (int step = 0; step < last; step++) {
        int found = 0;
        for (int q = 0; q < watch->count; q++)
            found += watch->each[q].step <= step;
        vs_recall_lower_first(&metadata->recall, step, found, watch->count);
    }
    return VOISIN_OK;
}

void vs_hubs_check(voisin_index *index, int64_t rows)
{
    vs_recall *recall = &index->metadata.recall;
    bool measured = recall->changes == 0; /* An upsert may have made that due after all. */
    if (measured || (index->hub_watch && !index->hub_watch->uneven))
        return;
    vs_message earlier;
    vs_message_save(&earlier);
    if (!index->hub_watch || check(index, rows) != VOISIN_OK)
        recall->rows = recall->changes = 0;
    vs_message_restore(&earlier);
}

void vs_hubs_forget(voisin_index *index)
{
    free(index->hub_watch);
    index->hub_watch = NULL;
}
