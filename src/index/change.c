/* What every change to an index goes through: beginning, measuring recall, and ending. The small
 * changes are here too: resetting an index, and its settings. */
#include <inttypes.h>
#include <string.h>

#include "index/hubs.h"
#include "runtime/capture.h"
#include "runtime/stream.h"

/* Compacting when one row in this many is dead keeps the average cost of a removed row constant. */
#define DEAD_SHARE 4

static voisin_status make_drafts(voisin_index *index, voisin_stream *stream)
{
    VS_EACH_MEMBER (member, index) {
        bool first = member == index->members;
        vs_postponed_settle(&member->postponed, &member->store);
        member->draft = vs_store_draft(&member->store);
        VS_TRY(vs_stream_obtain(member->device, first ? stream : NULL, &member->stream));
        VS_TRY(vs_contexts_fence(&member->queued, member->stream));
    }
    return VOISIN_OK;
}

voisin_status vs_gate_enter(voisin_index *index)
{
    if (!index->metadata.automatic)
        return VOISIN_OK;
    if (!vs_lock_is_sound(&index->gate))
        return vs_refuse_forked();
    return vs_lock_acquire(&index->gate, &(vs_ticket){VS_LOCK_WRITE, 0}, vs_index_poll(index));
}

void vs_gate_leave(voisin_index *index)
{
    if (index->metadata.automatic)
        vs_lock_release(&index->gate, (vs_ticket){VS_LOCK_WRITE, 0});
}

static voisin_status lock_and_draft(voisin_index *index, voisin_stream *stream)
{
    VS_TRY(vs_index_lock(index, VS_LOCK_WRITE, &(vs_ticket){0}));
    voisin_status status = make_drafts(index, stream);
    if (status != VOISIN_OK)
        vs_change_close(index, stream);
    return status;
}

/* The change is going to wait for the work that is queued before it. It does that before it takes
 * the lock, so that other searches go on meanwhile. */
voisin_status vs_change_open(voisin_index *index, voisin_stream *stream)
{
    if (stream)
        VS_TRY(voisin_stream_synchronize(stream));
    VS_EACH_MEMBER (member, index)
        VS_TRY(vs_contexts_await(&member->queued, vs_index_poll(index)));
    vs_capture_collect();
    VS_TRY(lock_and_draft(index, stream));
    voisin_status status = VOISIN_OK;
    for (int i = 0; i < index->member_count && status == VOISIN_OK; i++)
        status = vs_member_repair(&index->members[i], true);
    if (status != VOISIN_OK)
        vs_change_close(index, stream);
    return status;
}

void vs_change_close(voisin_index *index, const voisin_stream *stream)
{
    VS_EACH_MEMBER (member, index) {
        vs_stream_return(member->stream, stream);
        member->stream = NULL;
    }
    index->count = index->metadata.count;
    vs_index_unlock(index, (vs_ticket){VS_LOCK_WRITE, 0});
}

static voisin_status begin(voisin_index *index, voisin_stream *stream, bool repairs)
{
    VS_TRY(vs_gate_enter(index));
    voisin_status status = (repairs ? vs_change_open : lock_and_draft)(index, stream);
    if (status != VOISIN_OK)
        vs_gate_leave(index);
    return status;
}

voisin_status vs_change_begin(voisin_index *index, voisin_stream *stream)
{
    return begin(index, stream, true);
}

void vs_change_end(voisin_index *index, const voisin_stream *stream)
{
    vs_change_close(index, stream);
    vs_gate_leave(index);
}

vs_member *vs_index_home(voisin_index *index, vs_operand operand)
{
    vs_member *member = index->members;
    while (operand.home && member->device != operand.home)
        member++;
    return member;
}

int64_t vs_index_drafted_count(const voisin_index *index)
{
    int64_t count = 0;
    for (int i = 0; i < index->shard_count; i++)
        count += vs_store_count(&index->members[i].draft);
    return count;
}

voisin_status vs_index_compact(voisin_index *index, vs_member *member)
{
    voisin_status status = member->store.dead ? vs_member_compact(member, 0) : VOISIN_OK;
    index->ops->commit(index, VOISIN_OK);
    return status;
}

void vs_index_compact_if_due(voisin_index *index)
{
    VS_EACH_MEMBER (member, index) {
        const vs_store *store = &member->store;
        if (!store->dead || store->dead * DEAD_SHARE < store->rows.stored.rows)
            continue;
        vs_message earlier;
        vs_message_save(&earlier);
        vs_index_compact(index, member);
        vs_message_restore(&earlier);
    }
}

bool vs_recall_is_stale(const vs_metadata *metadata, int64_t changes)
{
    int64_t share = metadata->automatic || metadata->tuning ? VS_AUTO_STALE_SHARE : VS_STALE_SHARE;
    return share * (metadata->recall.changes + changes) >= metadata->recall.rows;
}

bool vs_index_will_measure(const vs_metadata *metadata, int64_t count, int64_t changes)
{
    return vs_chooses_effort(metadata, 0, 0) && count >= VS_FEWEST_MEASURED &&
           vs_recall_is_stale(metadata, changes);
}

/* A query's best rows in the whole index are among its best rows in each shard. So the index's
 * recall is at least that of its worst shard. */
voisin_status vs_index_lower_recall(voisin_index *index, int64_t count, const vs_progress *progress,
                                    vs_recall *recall)
{
    const vs_metadata *metadata = &index->metadata;
    vs_hubs_forget(index);
    for (int i = 0; i < index->shard_count; i++) {
        const vs_member *member = &index->members[i];
        vs_progress part = vs_progress_part(progress, i, 1, index->shard_count);
        if (member->draft.filling || vs_store_count(&member->draft) < VS_FEWEST_MEASURED ||
            (metadata->kind->has_graph && !vs_kernels_of(member->device)->walk.run))
            continue;
        voisin_status status = metadata->kind->measure(&member->draft, metadata, member->stream,
                                                       index->scratch_limit, &part, recall);
        recall->rows = status == VOISIN_OK ? count : 0;
        if (status != VOISIN_OK)
            return status == VOISIN_ERROR_MEMORY ? VOISIN_OK : status;
    }
    return VOISIN_OK;
}

voisin_status vs_index_measure(voisin_index *index, int64_t count, int64_t changes,
                               const vs_progress *progress, vs_recall *recall)
{
    const vs_metadata *metadata = &index->metadata;
    *recall = metadata->recall;
    recall->rows = vs_recall_is_stale(metadata, changes) ? 0 : recall->rows;
    recall->changes = recall->rows ? recall->changes + changes : 0;
    if (!vs_index_will_measure(metadata, count, changes))
        return VOISIN_OK;

    /* An index that has shrunk keeps its old curves as an upper limit. Fewer rows never give a
     * better recall, but they may seem to, because compaction moves rows that were trained on into
     * the positions that were held out. */
    if (count >= metadata->recall.rows) {
        memset(recall->curves, 0xff, sizeof recall->curves);
        memset(recall->unspilled, 0xff, sizeof recall->unspilled);
    }
    return vs_index_lower_recall(index, count, progress, recall);
}

voisin_status vs_index_measure_now(voisin_index *index, const vs_progress *progress)
{
    vs_metadata *metadata = &index->metadata;
    vs_recall recall;
    VS_TRY(vs_index_measure(index, metadata->count, metadata->recall.rows, progress, &recall));
    metadata->recall = recall;
    return VOISIN_OK;
}

void vs_index_empty(voisin_index *index)
{
    vs_metadata *metadata = &index->metadata;
    metadata->codec = vs_codec_for(metadata->codec, index->members->centroids.codec->real);
    metadata->count = metadata->recall.rows = 0;
    VS_EACH_MEMBER (member, index) {
        member->draft = vs_store_emptied(&member->store, metadata->codec);
        member->draft.expected_queries = INT64_MAX; /* A mapped store may have had 0. */
        member->reserved = 0;
        member->postponed.queries = 0;
    }
    index->ops->commit(index, VOISIN_OK);
}

voisin_status voisin_index_reset(voisin_index *index)
{
    VS_REQUIRE(index);
    VS_TRY(begin(index, NULL, false));
    vs_index_empty(index);
    index->metadata.next_id = index->metadata.planned = 0;
    index->metadata.positional = true;
    VS_EACH_MEMBER (member, index)
        vs_context_release(member->device, NULL);
    vs_change_end(index, NULL);
    return VOISIN_OK;
}

voisin_status vs_index_choose_effort(voisin_index *index, const vs_progress *progress)
{
    vs_metadata *metadata = &index->metadata;
    int64_t before = metadata->nprobe;
    vs_recall recall;
    metadata->nprobe = 0;
    voisin_status status = vs_index_measure(index, metadata->count, 0, progress, &recall);
    if (status == VOISIN_OK)
        metadata->recall = recall;
    else
        metadata->nprobe = before;
    return status;
}

static voisin_status set_effort(voisin_index *index, int64_t nprobe)
{
    vs_metadata *metadata = &index->metadata;
    if (nprobe) {
        vs_ticket ticket;
        VS_TRY(vs_index_lock(index, VS_LOCK_WRITE, &ticket));
        metadata->nprobe = nprobe;
        vs_index_unlock(index, ticket);
        return VOISIN_OK;
    }
    VS_TRY(vs_change_begin(index, NULL));
    voisin_status status = vs_index_choose_effort(index, &(vs_progress){0});
    vs_change_end(index, NULL);
    return status;
}

voisin_status voisin_index_set_nprobe(voisin_index *index, int64_t nprobe)
{
    VS_REQUIRE(index);
    VS_TRY(vs_effort_of(&index->metadata, nprobe, 0, &(int64_t){0}));
    return !index->metadata.automatic && vs_shows_lists(&index->metadata)
               ? set_effort(index, nprobe)
               : VOISIN_OK;
}

voisin_status voisin_index_set_ef(voisin_index *index, int64_t ef)
{
    VS_REQUIRE(index);
    VS_TRY(vs_effort_of(&index->metadata, 0, ef, &ef));
    return !index->metadata.automatic && index->metadata.kind->has_graph ? set_effort(index, ef)
                                                                         : VOISIN_OK;
}

voisin_status voisin_index_set_next_id(voisin_index *index, int64_t next_id)
{
    VS_REQUIRE(index);
    vs_ticket ticket;
    VS_TRY(vs_gate_enter(index));
    int64_t count = 0;
    voisin_status status = vs_index_lock(index, VS_LOCK_WRITE, &ticket);
    if (status == VOISIN_OK) {
        count = index->metadata.count;
        index->metadata.next_id = next_id >= count ? next_id : index->metadata.next_id;
        vs_index_unlock(index, ticket);
    }
    vs_gate_leave(index);
    VS_TRY(status);
    if (next_id < count)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "next_id is %" PRId64 "; it must be at least the number of rows, %" PRId64,
                       next_id, count);
    return VOISIN_OK;
}
