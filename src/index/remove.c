/* Removing rows: they are marked, and their memory is taken back once they are many. */
#include "index/index.h"
#include "runtime/stream.h"

/* Compacting when one row in this many is dead keeps the cost of a removed row constant. */
#define DEAD_SHARE 4

/* The compacted draft shares nothing with the marked one, which it replaces. */
static voisin_status renumber(vs_member *member, const int64_t *ids)
{
    vs_store compact = member->draft;
    voisin_status status = vs_store_compact(&compact, member->stream, true, ids);
    if (status != VOISIN_OK) {
        vs_store_settle(&member->draft, &compact, member->stream, false);
        return status;
    }
    vs_store_settle(&member->store, &member->draft, member->stream, false);
    member->draft = compact;
    return VOISIN_OK;
}

/* The rows are removed whether or not this succeeds. */
static void compact_if_due(vs_member *member)
{
    if (member->store.dead == 0 || member->store.dead * DEAD_SHARE < member->store.rows.stored.rows)
        return;
    vs_message earlier;
    vs_message_save(&earlier);
    voisin_status status = vs_store_compact(&member->draft, member->stream, false, NULL);
    vs_store_settle(&member->store, &member->draft, member->stream, status == VOISIN_OK);
    vs_message_restore(&earlier);
}

/* Leaves in `count` how many rows stay. */
static voisin_status draft_removal(voisin_index *index, vs_operand ids, bool renumbers,
                                   int64_t *count)
{
    vs_member *member = index->members;
    VS_TRY(vs_store_remove(&member->draft, member->stream, ids));
    *count = vs_store_count(&member->draft);
    if (renumbers && (*count < index->outline.count || !index->outline.positional))
        VS_TRY(renumber(member, NULL));
    return VOISIN_OK;
}

static bool reclaim(voisin_index *index)
{
    bool freed = false;
    for (int i = 0; i < index->member_count; i++)
        freed |= vs_lanes_reclaim(&index->members[i].lanes);
    return freed;
}

static voisin_status remove_rows(voisin_index *index, vs_operand ids, bool renumbers,
                                 int64_t *removed)
{
    vs_outline *outline = &index->outline;
    int64_t count = 0;
    voisin_status status;
    do
        status = vs_change_settle(index, draft_removal(index, ids, renumbers, &count));
    while (status == VOISIN_ERROR_MEMORY && reclaim(index));
    VS_TRY(status);

    if (removed)
        *removed = outline->count - count;
    outline->positional = renumbers || (outline->positional && count == outline->count);
    outline->next_id = renumbers ? count : outline->next_id;
    outline->count = count;
    for (int i = 0; i < index->member_count; i++)
        compact_if_due(&index->members[i]);
    return VOISIN_OK;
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
    if (!ids.array.type && !params->renumber)
        return vs_fail(VOISIN_ERROR_INVALID, "ids: none are given to remove");

    voisin_status status = vs_change_begin(index, params->stream);
    if (status == VOISIN_OK)
        status = remove_rows(index, ids, params->renumber, removed);
    vs_change_end(index, params->stream);
    return status;
}
