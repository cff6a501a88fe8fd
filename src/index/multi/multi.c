/* The steps of a call for an index on several devices. */
#include "index/multi/multi.h"

#include "base/alloc.h"
#include "index/multi/workers.h"

static voisin_status search(voisin_index *index, const vs_request *request, vs_context *reserved,
                            voisin_stream *stream, bool may_queue)
{
    (void)may_queue;
    VS_TRY(voisin_stream_synchronize(stream));
    if (request->queries.array.rows == 0)
        return VOISIN_OK;
    return vs_is_sharded(index) ? vs_shards_search(index, request, reserved, stream)
                                : vs_replicas_search(index, request, reserved);
}

static voisin_status find(const voisin_index *index, voisin_stream *stream, vs_operand ids,
                          bool newest, int32_t *positions)
{
    if (!vs_is_sharded(index))
        return vs_single_ops.find(index, stream, ids, newest, positions);
    VS_TRY(voisin_stream_synchronize(stream));
    return vs_shards_find(index, ids, newest, positions);
}

static voisin_status read_rows(const voisin_index *index, voisin_stream *stream,
                               const vs_reading *reading)
{
    return (vs_is_sharded(index) ? vs_shards_read : vs_single_ops.read)(index, stream, reading);
}

/* Which rows of an addition go to each member. */
typedef struct delivery {
    voisin_index *index;
    const vs_addition *addition;
    int64_t firsts[VOISIN_MAX_MEMBERS], counts[VOISIN_MAX_MEMBERS];
    bool out_of_memory[VOISIN_MAX_MEMBERS];
} delivery;

static voisin_status append_to_member(void *context, int i, const vs_progress *progress)
{
    delivery *plan = context;
    vs_member *member = &plan->index->members[i];
    vs_addition part = *plan->addition;
    int64_t first = plan->firsts[i];
    if (part.reserve)
        part.reserve = plan->counts[i];
    else
        part.rows =
            vs_operand_for(member->device, vs_operand_slice(part.rows, first, plan->counts[i]));
    part.ids = part.ids ? part.ids + first : NULL;
    part.lists = part.lists ? part.lists + first : NULL;
    part.spills = part.spills ? part.spills + first : NULL;
    if (part.spilled_codes)
        part.spilled_codes +=
            (size_t)first * vs_column_shape(member->metadata, VS_COLUMN_SPILLED_CODES).stride;
    if (part.whole)
        part.whole += (size_t)first * vs_column_shape(member->metadata, VS_COLUMN_WHOLE).stride;
    part.first_id += first;
    part.number += first;
    part.progress = *progress;
    voisin_status status = vs_member_append(member, part);
    plan->out_of_memory[i] = status == VOISIN_ERROR_MEMORY;
    return status;
}

/* A failure drops every member's draft. */
static voisin_status deliver(delivery *plan)
{
    voisin_index *index = plan->index;
    vs_member_set members = 0;
    for (int i = 0; i < index->member_count; i++) {
        plan->firsts[i] = vs_is_sharded(index) && i ? plan->firsts[i - 1] + plan->counts[i - 1] : 0;
        plan->out_of_memory[i] = false;
        members |= (vs_member_set)(plan->counts[i] > 0) << i;
    }
    voisin_status status =
        vs_workers_run(members, append_to_member, plan, &plan->addition->progress);
    return status == VOISIN_OK ? status : vs_members_commit(index, status);
}

/* Free memory is only an estimate. A member that turns out to have less is offered half as much. */
static voisin_status deliver_to_shards(delivery *plan, int64_t count)
{
    voisin_index *index = plan->index;
    int64_t limits[VOISIN_MAX_MEMBERS] = {0};
    for (int i = 0; i < index->member_count; i++)
        limits[i] = count;
    VS_TRY(vs_extents_reserve(&index->multi->extents, index->member_count + 1));
    for (;;) {
        VS_TRY(vs_shards_place(index, plan->addition->codec, count, limits, plan->counts));
        voisin_status status = deliver(plan);
        for (int i = 0; i < index->member_count; i++) {
            index->multi->appended[i] = plan->addition->reserve ? 0 : plan->counts[i];
            limits[i] = plan->out_of_memory[i] ? plan->counts[i] / 2 : limits[i];
        }
        if (status != VOISIN_ERROR_MEMORY)
            return status;
    }
}

static voisin_status append(voisin_index *index, const vs_addition *addition)
{
    delivery plan = {.index = index, .addition = addition};
    int64_t count = addition->rows.array.rows + addition->reserve;
    bool may_shard = index->metadata.split != VOISIN_SPLIT_REPLICAS,
         replicate = !vs_is_sharded(index);
    if (replicate && may_shard)
        VS_TRY(vs_replicas_fit(index, addition->codec, count, &replicate));
    if (replicate) {
        for (int i = 0; i < index->member_count; i++)
            plan.counts[i] = count;
        voisin_status status = deliver(&plan);
        if (status != VOISIN_ERROR_MEMORY || !may_shard)
            return status;
    }
    return deliver_to_shards(&plan, count);
}

/* The extents are in positions, which the removal changes. So they pass through row numbers. */
static voisin_status remove_rows(voisin_index *index, vs_operand ids)
{
    vs_multi *multi = index->multi;
    int64_t count = multi->extents.count;
    VS_TRY(vs_extents_reserve(&multi->shortened, count + index->member_count));
    vs_extent *by_number = multi->shortened.list;
    for (int64_t i = 0; i < count; i++) {
        vs_extent extent = multi->extents.list[i];
        const vs_live *live = index->members[extent.member].draft.live;
        by_number[i] =
            (vs_extent){.local = vs_live_row(live, extent.local), .member = extent.member};
        by_number[i].count =
            vs_live_row(live, extent.local + extent.count - 1) + 1 - by_number[i].local;
    }
    VS_EACH_MEMBER (member, index)
        VS_TRY(
            vs_store_remove(&member->draft, member->stream, vs_operand_for(member->device, ids)));
    for (int64_t i = 0; i < count; i++) {
        vs_extent extent = by_number[i];
        const vs_live *live = index->members[extent.member].draft.live;
        int64_t first = vs_live_position(live, extent.local);
        vs_extents_push(&multi->shortened, extent.member, first,
                        vs_live_position(live, extent.local + extent.count) - first);
    }
    return VOISIN_OK;
}

/* Each row's id becomes its position in the whole index. */
static voisin_status renumber_shard(vs_member *member, int which, const vs_extents *extents)
{
    int64_t *ids = vs_calloc((size_t)vs_store_count(&member->draft), sizeof *ids);
    if (!ids)
        return VOISIN_ERROR_MEMORY;
    for (const vs_extent *extent = extents->list; extent < extents->list + extents->count; extent++)
        for (int64_t i = 0; i < extent->count && extent->member == which; i++)
            ids[extent->local + i] = extent->first + i;
    voisin_status status = vs_draft_renumber(&member->draft, member->stream, ids);
    free(ids);
    return status;
}

static voisin_status renumber(voisin_index *index)
{
    for (int i = 0; i < index->member_count; i++)
        VS_TRY(vs_is_sharded(index)
                   ? renumber_shard(&index->members[i], i, &index->multi->shortened)
                   : vs_draft_renumber(&index->members[i].draft, index->members[i].stream, NULL));
    return VOISIN_OK;
}

static voisin_status commit(voisin_index *index, voisin_status status)
{
    vs_multi *multi = index->multi;
    vs_members_commit(index, status);
    bool shortens = status == VOISIN_OK && multi->shortened.list, empty = true;
    free(shortens ? multi->extents.list : multi->shortened.list);
    multi->extents = shortens ? multi->shortened : multi->extents;
    multi->shortened = (vs_extents){0};
    for (int i = 0; i < index->member_count; i++) {
        const vs_store *store = &index->members[i].store;
        if (status == VOISIN_OK && multi->appended[i])
            vs_extents_push(&multi->extents, i, vs_store_count(store) - multi->appended[i],
                            multi->appended[i]);
        multi->appended[i] = 0;
        empty &= store->rows.capacity == 0;
    }
    if (empty)
        vs_set_sharded(index, index->metadata.split == VOISIN_SPLIT_SHARDS);
    else if (status != VOISIN_OK && multi->converted)
        vs_replicas_restore(index);
    multi->converted = false;
    return status;
}

bool vs_multi_wrap(voisin_index *index)
{
    static const vs_index_ops ops = {search,      find,     read_rows, append,
                                     remove_rows, renumber, commit};
    index->multi = vs_calloc(1, sizeof *index->multi);
    if (!index->multi)
        return false;
    index->ops = &ops;
    vs_set_sharded(index, index->metadata.split == VOISIN_SPLIT_SHARDS);
    return true;
}

void vs_multi_free(vs_multi *multi)
{
    if (multi)
        free(multi->extents.list);
    free(multi);
}
