#include "index/member.h"

#include "base/checked.h"
#include "index/graph/graph.h"
#include "index/spec.h"
#include "runtime/device.h"
#include "runtime/stream.h"
#include "store/grid_codec.h"
#include "store/pq_codec.h"

/* A full store is compacted, and not grown, if one row in this many is dead. A mapped store is
 * always grown, since compacting it would copy the file. */
#define DEAD_SHARE 8

void vs_member_init(vs_member *member, voisin_device *device, const vs_metadata *metadata)
{
    const vs_rows *centroids = metadata->kind->has_lists ? &member->centroids.rows : NULL;
    voisin_metric routing = vs_spec_routing(metadata);
    *member = (vs_member){
        .device = device,
        .metadata = metadata,
        .store = vs_store_empty(metadata->metric, metadata->codec, metadata->dim, centroids),
        .centroids = vs_store_empty(routing, vs_codec_flat(VOISIN_TYPE_F32), metadata->dim, NULL),
    };
    vs_store_set_pq(&member->store, vs_pq_of(metadata));
    if (metadata->spilled)
        vs_store_spill(&member->store);
    member->store.kind = metadata->kind;
    member->store.whole_on_disk = metadata->whole_on_disk;
    member->store.rows.copies_codes &= !metadata->whole_on_disk;
    member->store.on_demand = &member->on_demand;
    member->store.rows.graph.degree = metadata->degree;
    member->store.rows.residual = metadata->residual;
    member->centroids.kind = vs_kind_exact(routing, member->centroids.codec, metadata->dim);
    vs_postponed_init(&member->postponed);
    vs_contexts_init(&member->queued, device);
}

voisin_status vs_member_use_host(vs_member *member)
{
    voisin_device *cpu = NULL;
    VS_TRY(vs_device_host(member->device, &cpu));
    return voisin_stream_create(cpu, &member->store.host);
}

voisin_status vs_member_prepare_centroids(const vs_member *member, vs_store *draft,
                                          vs_operand parameters)
{
    const vs_rows *rows = &member->store.rows;
    if (rows->pq.bits)
        return vs_stream_finish(member->stream,
                                vs_codebook_create(member->stream, rows->pq,
                                                   vs_operand_for(member->device, parameters),
                                                   rows->residual, &draft->rows));
    if (!rows->grid.bits)
        return VOISIN_OK;
    return vs_stream_finish(
        member->stream, vs_origins_create(member->stream, rows->grid, rows->metric, &draft->rows));
}

voisin_status vs_member_read_codebook(const vs_member *member, voisin_stream *stream, vs_operand to)
{
    vs_pq pq = member->store.rows.pq;
    if (!pq.bits || !to.array.type)
        return VOISIN_OK;
    vs_move move = {
        .from = vs_codebook_array(pq, member->centroids.rows.origins, VS_CODEBOOK_PARAMETERS)};
    return vs_stream_finish(stream, vs_rows_deliver(stream, move, to));
}

void vs_member_destroy(vs_member *member)
{
    voisin_stream *after = NULL;
    vs_contexts_clear(&member->queued, &after);
    vs_store_clear(&member->store, after);
    vs_store_clear(&member->centroids, after);
    voisin_stream_release(after);
    vs_fork_mutex_destroy(&member->queued.mutex);
    vs_postponed_destroy(&member->postponed);
    voisin_stream_release(member->store.host);
}

voisin_status vs_member_search(vs_member *member, vs_request request, vs_context *reserved,
                               voisin_stream *stream, bool may_queue)
{
    if (!request.recall && !request.nprobe && !member->metadata->nprobe)
        request.recall = member->metadata->aim;
    if (request.captured) {
        if (member->store.rows.refined)
            return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                           "the given stream is capturing a graph, which cannot hold a search of "
                           "an index with Refine");
        VS_TRY(vs_store_lend(&member->store, stream));
        VS_TRY(member->store.rows.centroids ? vs_store_lend(&member->centroids, stream)
                                            : VOISIN_OK);
    }
    const vs_store *store = &member->store;
    vs_store filled;
    /* A change that searches may yet add rows, which it would leave out of the screen. */
    if (store->rows.blank_screen && !member->stream &&
        vs_postponed_fill(&member->postponed, &store->rows, stream, request.queries.array.rows)) {
        filled = *store;
        filled.rows.blank_screen = false;
        store = &filled;
    }
    store->kind->plan(&request, store, member->metadata, member->device);
    return vs_context_run(reserved, &member->queued, &request, store, stream, may_queue);
}

voisin_status vs_member_repair(vs_member *member, bool last_resort)
{
    voisin_status status = vs_store_unshare(&member->store, member->stream);
    if (status == VOISIN_OK)
        status = vs_draft_repair(&member->store, member->stream, last_resort);
    member->draft = vs_store_draft(&member->store);
    return status;
}

bool vs_member_can_spare(const vs_member *member, size_t bytes)
{
    voisin_memory_stats memory;
    voisin_device *cpu = member->store.host ? member->store.host->device : member->device;
    return vs_device_memory(cpu, &memory) == VOISIN_OK && bytes <= memory.available / 2;
}

voisin_status vs_member_compact(vs_member *member, int64_t capacity)
{
    size_t copied = vs_store_count(&member->store) ? vs_store_mapped_bytes(&member->store) : 0;
    if (copied && !vs_member_can_spare(member, copied))
        return VOISIN_OK;
    /* Where most rows are gone, too few edges are left to repair a graph from, and it is built
     * anew. */
    vs_store *store = &member->store;
    voisin_status status = VOISIN_OK;
    if (store->dead && !store->compaction && store->dead < vs_store_count(store))
        status = vs_graph_without_removed(store, member->stream, &store->compacted_graph);
    if (status == VOISIN_OK)
        status = vs_store_compact(store, member->stream, VS_MAX(capacity, member->reserved));
    if (!store->compaction)
        vs_graph_drop(store, &store->compacted_graph);
    member->draft = vs_store_draft(&member->store);
    return status == VOISIN_OK ? vs_member_repair(member, false) : status;
}

voisin_status vs_member_append(vs_member *member, vs_addition addition)
{
    const vs_store *store = &member->store;
    int64_t more = addition.rows.array.rows + addition.reserve, rows = store->rows.stored.rows;
    if (rows + more > store->rows.capacity && store->dead && !vs_store_mapped_bytes(store) &&
        (store->dead >= rows / DEAD_SHARE || addition.reserve))
        VS_TRY(vs_member_compact(member, store->rows.capacity));
    voisin_status status = vs_draft_append(&member->draft, member->stream, &addition);
    if (status != VOISIN_ERROR_MEMORY || (addition.tight && !store->dead))
        return status;
    vs_member_commit(member, status);
    VS_TRY(vs_member_compact(member, vs_store_count(store) + more));
    addition.tight = true;
    return vs_draft_append(&member->draft, member->stream, &addition);
}
