/* Adding rows to an index, beside or in place of those that it has, and reserving memory for them.
 */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/auto/auto.h"
#include "index/drift.h"
#include "index/encoded.h"
#include "index/hubs.h"
#include "runtime/stream.h"

voisin_status vs_ids_check(const int64_t *ids, int64_t count, int64_t number, int64_t *next_id)
{
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] == -1)
            return vs_fail(
                VOISIN_ERROR_INVALID,
                "row %" PRId64
                " has the id -1, which marks a missing result; an id may be any other int64",
                number + i);
        *next_id = VS_MAX(*next_id, ids[i] + (ids[i] < INT64_MAX));
    }
    return VOISIN_OK;
}

/* Lists are slow to search without their screen. Packed codes have none, and gain only their first
 * memory from the heap. An index under a budget must be able to grow in place, which that cannot.
 */
static bool may_postpone(const voisin_index *index)
{
    const vs_metadata *metadata = &index->metadata;
    bool screens_lists = metadata->kind->has_lists && !vs_codec_is_packed(metadata->codec);
    return index->member_count == 1 && index->device->info.kind == VOISIN_DEVICE_CPU &&
           index->device->budget == SIZE_MAX && !metadata->automatic &&
           !metadata->kind->has_graph && !screens_lists && !vs_chooses_effort(metadata, 0, 0);
}

voisin_status vs_index_append(voisin_index *index, vs_addition addition)
{
    vs_metadata *metadata = &index->metadata;
    int64_t count = addition.rows.array.rows;
    if (count + addition.reserve == 0)
        return VOISIN_OK;
    if (count > VOISIN_MAX_ROWS - metadata->count)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "an index holds at most %d rows, not %" PRId64 " and %" PRId64 " more",
                       VOISIN_MAX_ROWS, metadata->count, count);
    voisin_type real = metadata->codec->real;
    if (metadata->codec->for_f64 && count && !addition.encoded)
        VS_TRY(vs_needed_type(vs_index_home(index, addition.rows)->stream, addition.rows, &real));
    addition.codec = vs_codec_for(metadata->codec, real);
    addition.scratch_limit = index->scratch_limit;
    addition.may_postpone = may_postpone(index);

    vs_progress whole = addition.progress, measuring = vs_progress_part(&whole, 4, 1, 5);
    int64_t changes = addition.replaces ? 2 * count : count;
    if (vs_index_will_measure(metadata, metadata->count + count, changes))
        addition.progress = vs_progress_part(&whole, 0, 4, 5);
    vs_recall recall;
    voisin_status status = index->ops->append(index, &addition);
    if (status == VOISIN_OK && addition.replaces)
        status = index->ops->remove(
            index, vs_operand_host(index->device, VOISIN_TYPE_I64, addition.ids, count, 1));
    int64_t total = vs_index_drafted_count(index), removed = metadata->count + count - total;
    if (status == VOISIN_OK)
        status = vs_index_measure(index, total, count + removed, &measuring, &recall);
    if (status == VOISIN_OK)
        status = vs_progress_report(&whole, NULL, 1, 1);
    index->ops->commit(index, status);
    VS_TRY(status);
    metadata->recall = recall;
    metadata->codec = addition.codec;
    metadata->count = total;
    return VOISIN_OK;
}

/* `addition.ids` have been checked, and `next_id` is above them. */
static voisin_status add(voisin_index *index, vs_addition addition, int64_t next_id,
                         const voisin_add_params *params)
{
    vs_metadata *metadata = &index->metadata;
    int64_t count = addition.rows.array.rows, before = metadata->count;
    VS_TRY(vs_index_ready(index, "add rows"));
    if (!addition.ids && count > INT64_MAX - metadata->next_id)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "no default id is left above the index's largest. Give ids with the rows");
    addition.first_id = metadata->next_id;
    int64_t earlier = metadata->recall.changes;
    bool watched;
    VS_TRY(vs_hubs_before_add(index, &addition, &watched));
    void *imported = NULL;
    voisin_status status = vs_encoded_import(index, &addition, &imported);
    if (status == VOISIN_OK)
        status = vs_index_append(index, addition);
    free(imported);
    VS_TRY(status);
    metadata->turnover += count;
    if (count)
        metadata->positional &= !addition.ids && metadata->next_id == before;
    metadata->next_id =
        VS_MAX(next_id, metadata->next_id + VS_MIN(count, INT64_MAX - metadata->next_id));
    if (params->out_first_id)
        *params->out_first_id = addition.first_id;
    if (params->out_replaced)
        *params->out_replaced = before + count - metadata->count;
    if (watched)
        vs_hubs_after_add(index, &addition);
    vs_drift_check(index, earlier, vs_index_upkeep(index));
    if (addition.replaces)
        vs_index_compact_if_due(index);
    return VOISIN_OK;
}

static voisin_status change_and_add(voisin_index *index, vs_addition addition, int64_t next_id,
                                    const voisin_add_params *params)
{
    VS_TRY(vs_change_begin(index, params->stream));
    voisin_status status = add(index, addition, next_id, params);
    vs_change_end(index, params->stream);
    return status;
}

static voisin_status refuse_repeats(const int64_t *ids, int64_t count)
{
    vs_id_map *seen = count > 1 ? vs_id_map_create(count) : NULL;
    voisin_status status = seen || count <= 1 ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t i = 0; seen && i < count && status == VOISIN_OK; i++) {
        int32_t earlier = vs_id_map_first(seen, ids[i]);
        status = earlier < 0 ? vs_id_map_add(seen, ids[i], (int32_t)i)
                             : vs_fail(VOISIN_ERROR_INVALID,
                                       "rows %d and %" PRId64 " both have the id %" PRId64
                                       "; an upsert takes one row for each id",
                                       earlier, i, ids[i]);
    }
    vs_id_map_free(seen);
    return status;
}

/* The caller frees `*copy`, even after a failure. */
static voisin_status read_ids(voisin_device *device, const voisin_add_params *params,
                              int64_t **copy)
{
    vs_operand ids;
    VS_TRY(vs_operand_ids(device, &params->ids, "ids", &ids));
    if (ids.array.type && ids.array.rows != params->rows.rows)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "ids: there are %" PRId64 " for %" PRId64 " rows; give one for each",
                       ids.array.rows, params->rows.rows);
    return ids.array.rows ? vs_ids_to_host(device, params->stream, ids, copy) : VOISIN_OK;
}

static voisin_status add_or_upsert(voisin_index *index, const voisin_add_params *params,
                                   bool replaces)
{
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_addition addition = {
        .replaces = replaces,
        .progress = vs_progress_of(params->progress, replaces ? "the upsert" : "the add")};
    VS_TRY(vs_bits_check(index->metadata.metric, &params->rows, "rows", index->metadata.dim));
    if (params->lists && !params->encoded)
        return vs_fail(VOISIN_ERROR_INVALID, "lists: they go with `encoded` rows only");
    VS_TRY(params->encoded ? vs_encoded_check(index, params, &addition)
                           : vs_operand_rows(index->device, &params->rows, "rows",
                                             index->metadata.dim, &addition.rows));
    if (replaces && vs_array_absent(&params->ids))
        return vs_fail(VOISIN_ERROR_INVALID, "ids: an upsert needs one for each row");

    int64_t *ids = NULL, count = params->rows.rows, next_id = 0;
    voisin_status status = read_ids(index->device, params, &ids);
    addition.ids = ids;
    if (status == VOISIN_OK && ids)
        status = vs_ids_check(ids, count, 0, &next_id);
    if (status == VOISIN_OK && ids && replaces)
        status = refuse_repeats(ids, count);
    if (status == VOISIN_OK)
        status = vs_auto_prepare(index, addition.rows, params->stream, &addition.progress);
    if (status == VOISIN_OK) {
        status = change_and_add(index, addition, next_id, params);
        if (status == VOISIN_ERROR_INVALID && vs_auto_drop_codes(index, addition.rows))
            status = change_and_add(index, addition, next_id, params);
        status = vs_auto_conclude(index, count, status);
    }
    free(ids);
    return status;
}

voisin_status voisin_index_add(voisin_index *index, const voisin_add_params *params)
{
    return add_or_upsert(index, params, false);
}

voisin_status voisin_index_upsert(voisin_index *index, const voisin_add_params *params)
{
    return add_or_upsert(index, params, true);
}

static voisin_status reserve(voisin_index *index, int64_t rows)
{
    VS_TRY(vs_index_ready(index, "reserve memory"));
    VS_TRY(vs_index_append(
        index, (vs_addition){.reserve = VS_MAX(rows - index->metadata.count, 0), .tight = true}));
    VS_EACH_MEMBER (member, index)
        member->reserved = VS_MIN(member->store.rows.capacity, rows);
    return VOISIN_OK;
}

voisin_status voisin_index_reserve(voisin_index *index, int64_t rows)
{
    VS_REQUIRE(index);
    if (rows < 0 || rows > VOISIN_MAX_ROWS)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "cannot reserve %" PRId64 " rows; an index holds 0 to %d", rows,
                       VOISIN_MAX_ROWS);
    VS_TRY(vs_change_begin(index, NULL));
    voisin_status status = reserve(index, rows);
    vs_change_end(index, NULL);
    return status;
}
