#include "index/hubs.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "index/knn.h"
#include "index/watch.h"
#include "kernels/cpu/exact.h"

/* A row is long if its square is above this multiple of the mean. No unit row is. */
#define LONG_SQUARE 1.02f
/* The index is measured once the watched recall has fallen by more than this, unless it is still
 * this far above the aim. */
#define MOST_FALL 0.01
#define AMPLE_MARGIN 0.03
/* Walks go through removed rows, which a copy or a file of the graph lacks. So once one in this
 * many of the watched results has been removed, a graph is compacted, and measured as it then is.
 */
#define LOST_SHARE 8

typedef struct vs_hubs {
    float long_square;
    bool uneven; /* A long row has been seen. Until then the watch only has its queries. */
    bool knows_winners, begun;
    double first_recalls[VS_WATCH_DEPTHS];
    /* Each query's best rows of the latest add. */
    int64_t positions[VS_TUNING_QUERIES * VS_WATCH_RESULTS];
    float scores[VS_TUNING_QUERIES * VS_WATCH_RESULTS];
    vs_watch watch;
    float rows[];
} vs_hubs;

/* Of float32 rows on the host. Sets `*mean` to their mean square, and returns the largest. */
static float largest_square(const voisin_array *rows, float *mean)
{
    float largest = 0;
    *mean = 0;
    for (int64_t i = 0; i < rows->rows; i++) {
        float square = (float)vs_square(vs_floats(vs_row_at(rows, i)), rows->cols);
        largest = VS_MAX(largest, square);
        *mean += square / (float)rows->rows;
    }
    return largest;
}

static bool is_any_long(const vs_hubs *hubs, vs_operand rows)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    float mean;
    volatile bool any = largest_square(&rows.array, &mean) > hubs->long_square;
    vs_float_mode_leave(&callers);
    return any;
}

/* Long rows may be too few for the sample to have one, but those that matter win its searches. */
static voisin_status look_at_winners(voisin_index *index)
{
    int64_t dim = index->metadata.dim, count = 0;
    float *rows = vs_realloc(NULL, 1, vs_tuning_bytes(dim));
    voisin_status status = rows ? vs_watch_read_winners(&index->hubs->watch, index, rows, &count)
                                : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK)
        index->hubs->uneven = is_any_long(
            index->hubs, vs_operand_host(index->device, VOISIN_TYPE_F32, rows, count, dim));
    index->hubs->knows_winners = true;
    free(rows);
    return status;
}

static voisin_status create(voisin_index *index)
{
    int64_t dim = index->metadata.dim;
    vs_hubs *hubs = index->hubs = vs_calloc(1, sizeof *hubs + vs_tuning_bytes(dim));
    if (!hubs)
        return VOISIN_ERROR_MEMORY;
    hubs->watch.rows = hubs->rows;
    hubs->watch.follows_adds = true;
    VS_TRY(vs_watch_sample(&hubs->watch, index, index->metadata.count, VS_TUNING_QUERIES));
    vs_operand sample =
        vs_operand_host(index->device, VOISIN_TYPE_F32, hubs->rows, hubs->watch.count, dim);
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    float mean, largest = largest_square(&sample.array, &mean);
    hubs->long_square = LONG_SQUARE * mean;
    hubs->uneven = largest > hubs->long_square;
    vs_float_mode_leave(&callers);
    vs_watch_tune(&hubs->watch, &index->metadata);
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
    params.stream = index->members->stream;
    return vs_knn(index->device, &params, vs_progress_part(&addition->progress, 0, 0, 1));
}

/* Where the host cannot simply read the rows, their squares are their distances from the origin. */
static voisin_status has_long_row(voisin_index *index, const vs_addition *addition, bool *has)
{
    const voisin_array *rows = &addition->rows.array;
    if (!addition->rows.home && rows->type == VOISIN_TYPE_F32) {
        *has = is_any_long(index->hubs, addition->rows);
        return VOISIN_OK;
    }
    float *origin = vs_calloc((size_t)(rows->cols + rows->rows), sizeof *origin);
    if (!origin)
        return VOISIN_ERROR_MEMORY;
    float *squares = origin + rows->cols;
    voisin_status status =
        find_best(index, addition,
                  (voisin_knn_params){.base = voisin_array_f32(origin, 1, rows->cols),
                                      .k = 1,
                                      .queries = as_given(addition->rows),
                                      .out_distances = voisin_array_f32(squares, rows->rows, 1)});
    *has = false;
    for (int64_t i = 0; i < rows->rows; i++)
        *has |= squares[i] > index->hubs->long_square;
    free(origin);
    return status;
}

static int64_t watched_results(const vs_hubs *hubs)
{
    return (int64_t)VS_USUAL_K * hubs->watch.count;
}

/* Changes that no watch has followed, as before a file was saved, may have lowered the recall
 * already. A fall is then counted from the aim, and a graph's changes count as lost results. */
static voisin_status begin(voisin_index *index, const vs_progress *progress)
{
    vs_hubs *hubs = index->hubs;
    VS_TRY(vs_watch_recall(&hubs->watch, index, progress, hubs->first_recalls));
    const vs_recall *recall = &index->metadata.recall;
    double least = recall->changes ? vs_recall_aim(index->metadata.aim, false) : 0;
    for (int depth = 0; depth < VS_WATCH_DEPTHS; depth++)
        hubs->first_recalls[depth] = VS_MAX(hubs->first_recalls[depth], least);
    if (index->metadata.kind->has_graph)
        hubs->watch.lost = recall->changes * watched_results(hubs) / recall->rows;
    hubs->begun = true;
    return VOISIN_OK;
}

/* `addition` is NULL for a removal. */
static voisin_status prepare(voisin_index *index, const vs_addition *addition)
{
    VS_TRY(index->hubs ? VOISIN_OK : create(index));
    vs_hubs *hubs = index->hubs;
    /* Rows that are only added to lists leave the old ones as easy to find as they were. */
    bool touches_old = !addition || addition->replaces || index->metadata.kind->has_graph;
    VS_TRY(touches_old && !hubs->uneven && !hubs->knows_winners ? look_at_winners(index)
                                                                : VOISIN_OK);
    VS_TRY(addition && !hubs->uneven ? has_long_row(index, addition, &hubs->uneven) : VOISIN_OK);
    if (!hubs->uneven)
        return VOISIN_OK;
    vs_progress start =
        addition ? vs_progress_part(&addition->progress, 0, 0, 1) : (vs_progress){0};
    VS_TRY(hubs->begun ? VOISIN_OK : begin(index, &start));
    if (!addition)
        return VOISIN_OK;
    int64_t count = hubs->watch.count, k = VS_WATCH_RESULTS;
    return find_best(
        index, addition,
        (voisin_knn_params){.base = as_given(addition->rows),
                            .queries = voisin_array_f32(hubs->rows, count, index->metadata.dim),
                            .k = k,
                            .metric = VOISIN_METRIC_IP,
                            .out_ids = voisin_array_i64(hubs->positions, count, k),
                            .out_distances = voisin_array_f32(hubs->scores, count, k)});
}

/* The watch cannot follow a change that is not `plain`. An add itself refuses a row that is not
 * finite, and any change goes ahead if memory is short here. */
static voisin_status before(voisin_index *index, const vs_addition *addition, int64_t changes,
                            bool plain, bool *watched)
{
    const vs_metadata *metadata = &index->metadata;
    *watched = false;
    if (plain && changes == 0)
        return VOISIN_OK;
    if (!plain || metadata->metric != VOISIN_METRIC_IP || !vs_codec_knows_recall(metadata->codec) ||
        metadata->count == 0 || vs_recall_is_stale(metadata, changes)) {
        vs_hubs_forget(index);
        return VOISIN_OK;
    }
    vs_message earlier;
    vs_message_save(&earlier);
    voisin_status status = prepare(index, addition);
    *watched = status != VOISIN_OK || index->hubs->uneven;
    if (status == VOISIN_OK)
        return status;
    vs_hubs_forget(index);
    if (status != VOISIN_ERROR_INVALID && status != VOISIN_ERROR_MEMORY)
        return status;
    vs_message_restore(&earlier);
    return VOISIN_OK;
}

voisin_status vs_hubs_before_add(voisin_index *index, const vs_addition *addition, bool *watched)
{
    return before(index, addition, addition->rows.array.rows, !addition->encoded, watched);
}

voisin_status vs_hubs_before_removal(voisin_index *index, vs_operand ids, bool *watched)
{
    return before(index, NULL, ids.array.rows, true, watched);
}

static bool has_fallen(const voisin_index *index, const double *recalls)
{
    double aim = vs_recall_aim(index->metadata.aim, false);
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    volatile bool fallen = false;
    for (int depth = 0; depth < VS_WATCH_DEPTHS; depth++)
        fallen |= recalls[depth] < index->hubs->first_recalls[depth] - MOST_FALL &&
                  recalls[depth] < aim + AMPLE_MARGIN;
    vs_float_mode_leave(&callers);
    return fallen;
}

/* Files do not keep the watch, so each result that a graph loses also counts as its share of the
 * rows changed. */
static voisin_status follow_removal(voisin_index *index, vs_operand removed)
{
    vs_watch *watch = &index->hubs->watch;
    vs_recall *recall = &index->metadata.recall;
    int64_t *ids = NULL, before = watch->lost;
    voisin_status status = vs_ids_to_host(index->device, index->members->stream, removed, &ids);
    if (status == VOISIN_OK)
        status = vs_watch_remove(watch, ids, removed.array.rows);
    free(ids);
    if (index->metadata.kind->has_graph) {
        int64_t share = (watch->lost - before) * recall->rows / watched_results(index->hubs);
        recall->changes = VS_MIN(recall->changes + share, recall->rows);
    }
    return status;
}

static voisin_status compact_and_measure(voisin_index *index, const vs_progress *progress)
{
    VS_EACH_MEMBER (member, index)
        VS_TRY(vs_index_compact(index, member));
    return vs_index_measure_now(index, progress);
}

/* Any add changes a graph's edges, so each of its rows has one more query searched again. Once
 * rows are `renumbered`, the watch cannot search, and any result that it lost counts as a fall. */
static voisin_status follow(voisin_index *index, const vs_addition *addition, vs_operand removed,
                            bool renumbered)
{
    vs_hubs *hubs = index->hubs;
    vs_metadata *metadata = &index->metadata;
    VS_TRY(removed.array.type ? follow_removal(index, removed) : VOISIN_OK);
    if (addition) {
        vs_watch_add(&hubs->watch, addition, hubs->positions, hubs->scores);
        vs_watch_doubt(&hubs->watch, metadata->kind->has_graph ? addition->rows.array.rows : 0);
    }
    vs_progress upkeep = addition ? vs_index_upkeep(index) : (vs_progress){0};
    if (metadata->kind->has_graph && LOST_SHARE * hubs->watch.lost > watched_results(hubs))
        return compact_and_measure(index, &upkeep);
    double recalls[VS_WATCH_DEPTHS];
    VS_TRY(renumbered ? VOISIN_OK : vs_watch_recall(&hubs->watch, index, &upkeep, recalls));
    if (renumbered ? hubs->watch.lost == 0 : !has_fallen(index, recalls))
        return VOISIN_OK;
    metadata->recall.changes = 0;
    return vs_index_lower_recall(index, metadata->count, &upkeep, &metadata->recall);
}

/* A change that has measured the index after all has freed the watch. */
static void after(voisin_index *index, const vs_addition *addition, vs_operand removed,
                  bool renumbered)
{
    vs_recall *recall = &index->metadata.recall;
    if (recall->changes == 0)
        return;
    vs_message earlier;
    vs_message_save(&earlier);
    if (!index->hubs || follow(index, addition, removed, renumbered) != VOISIN_OK ||
        recall->rows == 0)
        recall->rows = recall->changes = 0;
    vs_message_restore(&earlier);
}

void vs_hubs_after_add(voisin_index *index, const vs_addition *addition)
{
    const int64_t *replaced = addition->replaces ? addition->ids : NULL;
    after(index, addition,
          vs_operand_host(index->device, VOISIN_TYPE_I64, replaced, addition->rows.array.rows, 1),
          false);
}

void vs_hubs_after_removal(voisin_index *index, vs_operand ids, bool renumbered)
{
    after(index, NULL, ids, renumbered);
}

void vs_hubs_forget(voisin_index *index)
{
    free(index->hubs);
    index->hubs = NULL;
}
