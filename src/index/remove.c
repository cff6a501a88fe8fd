/* Removing rows. They are only marked at first, and their memory is freed once there are many. */
#include "base/alloc.h"
#include "index/drift.h"
#include "index/hubs.h"
#include "runtime/stream.h"
#include "search/selection.h"

/* `count` and `recall` get what the metadata is to have if the drafts are kept. */
static voisin_status draft_removal(voisin_index *index, vs_operand ids, bool renumbers,
                                   int64_t *count, vs_recall *recall)
{
    const vs_metadata *metadata = &index->metadata;
    VS_TRY(index->ops->remove(index, ids));
    *count = vs_index_drafted_count(index);
    VS_TRY(vs_index_measure(index, *count, metadata->count - *count, &(vs_progress){0}, recall));
    bool numbered = *count == metadata->count && metadata->positional;
    return renumbers && !numbered ? index->ops->renumber(index) : VOISIN_OK;
}

static voisin_status remove_rows(voisin_index *index, vs_operand ids, bool renumbers,
                                 int64_t *removed)
{
    vs_metadata *metadata = &index->metadata;
    int64_t count = 0, earlier = metadata->recall.changes;
    vs_recall recall = {0};
    bool watched;
    VS_TRY(vs_hubs_before_removal(index, ids, &watched));
    VS_TRY(index->ops->commit(index, draft_removal(index, ids, renumbers, &count, &recall)));
    if (removed)
        *removed = metadata->count - count;
    metadata->positional = renumbers || (metadata->positional && count == metadata->count);
    metadata->next_id = renumbers ? count : metadata->next_id;
    metadata->count = count;
    metadata->recall = recall;
    if (watched)
        vs_hubs_after_removal(index, ids, renumbers);
    if (renumbers)
        vs_hubs_forget(index);
    vs_drift_check(index, earlier, (vs_progress){0});
    vs_index_compact_if_due(index);
    return VOISIN_OK;
}

/* Appends the ids of the member's rows that pass. */
static voisin_status list_passing(const vs_member *member, voisin_filter *filter, int64_t **ids,
                                  int64_t *count)
{
    vs_subset subset;
    VS_TRY(vs_subset_of(filter, &member->store, member->stream, &subset));
    int64_t *longer = vs_realloc(*ids, (size_t)(*count + subset.count) + 1, sizeof *longer);
    *ids = longer ? longer : *ids;
    int32_t *rows = longer ? vs_realloc(NULL, (size_t)subset.count + 1, sizeof *rows) : NULL;
    if (!rows)
        return VOISIN_ERROR_MEMORY;
    vs_subset_write_rows(&subset, &member->store, rows);
    voisin_status status = vs_store_read_column(&member->store, member->stream, VS_COLUMN_IDS, rows,
                                                0, subset.count, longer + *count);
    *count += subset.count;
    free(rows);
    return status;
}

static voisin_status remove_passing(voisin_index *index, const voisin_remove_params *params,
                                    int64_t *removed)
{
    int64_t *ids = NULL, count = 0;
    voisin_status status = VOISIN_OK;
    for (int i = 0; i < index->shard_count && status == VOISIN_OK; i++)
        status = list_passing(&index->members[i], params->filter, &ids, &count);
    if (status == VOISIN_OK)
        status = remove_rows(index, vs_operand_host(index->device, VOISIN_TYPE_I64, ids, count, 1),
                             params->renumber, removed);
    free(ids);
    return status;
}

voisin_status voisin_index_remove(voisin_index *index, const voisin_remove_params *params,
                                  int64_t *removed)
{
    if (removed)
        *removed = 0;
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_stream_check(index->device, params->stream));
    vs_operand ids;
    VS_TRY(vs_operand_ids(index->device, &params->ids, "ids", &ids));
    if (ids.array.type && params->filter)
        return vs_fail(VOISIN_ERROR_INVALID, "a removal takes `ids` or `filter`, and not both");
    if (!ids.array.type && !params->filter && !params->renumber)
        return vs_fail(VOISIN_ERROR_INVALID, "ids: none are given to remove");

    VS_TRY(vs_change_begin(index, params->stream));
    voisin_status status = params->filter ? remove_passing(index, params, removed)
                                          : remove_rows(index, ids, params->renumber, removed);
    vs_change_end(index, params->stream);
    return status;
}
