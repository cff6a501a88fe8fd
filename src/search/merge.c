#include "search/merge.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "runtime/stream.h"

voisin_status vs_merger_init(vs_merger *best, const vs_request *request, voisin_metric metric)
{
    *best = (vs_merger){
        .queries = request->queries.array.rows, .k = request->k, .metric = vs_metric_of(metric)};
    size_t count = vs_size_mul((size_t)best->queries, (size_t)best->k);
    best->ids = vs_calloc(count, sizeof *best->ids);
    best->scores = vs_calloc(count, sizeof *best->scores);
    if (!best->ids || !best->scores)
        return VOISIN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        best->ids[i] = -1;
        best->scores[i] = best->metric->missing;
    }
    return VOISIN_OK;
}

void vs_merger_free(vs_merger *best)
{
    free(best->ids);
    free(best->scores);
}

vs_request vs_merger_redirect(const vs_merger *part, const voisin_device *device,
                              vs_request request)
{
    request.ids = vs_operand_host(device, VOISIN_TYPE_I64, part->ids, part->queries, part->k);
    request.distances =
        vs_operand_host(device, VOISIN_TYPE_F64, part->scores, part->queries, part->k);
    request.epilogue = (vs_epilogue){0};
    return request;
}

typedef struct scored_id {
    double score;
    int64_t id;
} scored_id;

static scored_id result_at(const vs_merger *list, int64_t at, int64_t first)
{
    return (scored_id){list->scores[at], list->ids[at] == -1 ? -1 : list->ids[at] + first};
}

/* A missing result has an infinite score, so it loses to every real one. */
static bool beats(const vs_merger *best, scored_id fresh, scored_id kept)
{
    if (fresh.score == kept.score)
        return fresh.id < kept.id;
    return best->metric->sign * fresh.score < best->metric->sign * kept.score;
}

/* First counts how many of the best k each list supplies. Then merges them in place, from the back.
 */
static void merge_query(vs_merger *best, const vs_merger *part, int64_t first, int64_t start)
{
    int64_t kept = start, fresh = start;
    for (int64_t rank = 0; rank < best->k; rank++) {
        if (beats(best, result_at(part, fresh, first), result_at(best, kept, 0)))
            fresh++;
        else
            kept++;
    }
    for (int64_t to = start + best->k - 1; fresh > start; to--) {
        scored_id last = result_at(part, fresh - 1, first);
        if (kept > start && beats(best, last, result_at(best, kept - 1, 0)))
            last = result_at(best, --kept, 0);
        else
            fresh--;
        best->ids[to] = last.id;
        best->scores[to] = last.score;
    }
}

void vs_merger_take(vs_merger *best, const vs_merger *part, int64_t first)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int64_t query = 0; query < best->queries; query++)
        merge_query(best, part, first, query * best->k);
    vs_float_mode_leave(&callers);
}

/* Rounds the values to float32, and packs them at the start of the same memory. */
static void round_in_place(double *values, size_t count)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (size_t i = 0; i < count; i++) {
        float rounded = (float)values[i];
        memcpy((char *)values + i * sizeof rounded, &rounded, sizeof rounded);
    }
    vs_float_mode_leave(&callers);
}

/* The same for ids, which the library's own searches may take as int32. */
static void narrow_in_place(int64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int32_t narrow = (int32_t)ids[i];
        memcpy((char *)ids + i * sizeof narrow, &narrow, sizeof narrow);
    }
}

static void apply_epilogue(vs_merger *best, const vs_epilogue *epilogue)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int64_t at = 0; at < best->queries * best->k; at++) {
        double key = best->metric->sign * best->scores[at];
        vs_epilogue_apply(epilogue, &best->ids[at], &key);
        best->scores[at] = best->metric->sign * key;
    }
    vs_float_mode_leave(&callers);
}

voisin_status vs_merger_deliver(vs_merger *best, const vs_request *request, voisin_stream *stream)
{
    if (request->epilogue.cuts || request->epilogue.lengths || request->epilogue.first_id)
        apply_epilogue(best, &request->epilogue);
    voisin_type type = request->distances.array.type;
    if (type == VOISIN_TYPE_F32)
        round_in_place(best->scores, (size_t)(best->queries * best->k));
    voisin_type id_type = request->ids.array.type;
    if (id_type == VOISIN_TYPE_I32)
        narrow_in_place(best->ids, (size_t)(best->queries * best->k));
    voisin_status status = VOISIN_OK;
    if (id_type)
        status = vs_operand_copy(
            stream, request->ids,
            vs_operand_host(stream->device, id_type, best->ids, best->queries, best->k));
    if (status == VOISIN_OK && type)
        status = vs_operand_copy(
            stream, request->distances,
            vs_operand_host(stream->device, type, best->scores, best->queries, best->k));
    return vs_stream_finish(stream, status);
}
