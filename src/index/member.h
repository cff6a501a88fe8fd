/* A member is an index on one device. An index on several devices wraps a member for each. */
#ifndef VS_INDEX_MEMBER_H
#define VS_INDEX_MEMBER_H

#include "index/draft.h"
#include "index/postponed.h"
#include "search/context.h"

typedef struct vs_member {
    voisin_device *device;
    const vs_metadata *metadata; /* Of the whole index. */
    vs_store store, centroids;
    vs_on_demand on_demand; /* The store's. */
    vs_postponed postponed;
    int64_t reserved;   /* Compaction keeps the capacity for this many rows. */
    vs_contexts queued; /* Its searches that were left running. */
    /* During a change alone. */
    voisin_stream *stream;
    vs_store draft;
} vs_member;

/* The member must then stay where it is. */
void vs_member_init(vs_member *member, voisin_device *device, const vs_metadata *metadata);

/* Has a GPU's member keep its whole rows, of which it has none yet, on the host. */
voisin_status vs_member_use_host(vs_member *member);

/* Gives a draft of the member's centroids what the index's codec needs beside them, and waits.
 * `parameters` are those of its codebook, if it has one. */
voisin_status vs_member_prepare_centroids(const vs_member *member, vs_store *draft,
                                          vs_operand parameters);

/* Copies the parameters of its codebook, and waits. `to` may be absent. */
voisin_status vs_member_read_codebook(const vs_member *member, voisin_stream *stream,
                                      vs_operand to);

/* Does not wait. The memory is freed after the searches that are still queued. */
void vs_member_destroy(vs_member *member);

/* Plans the request and runs it, as vs_context_run describes. */
voisin_status vs_member_search(vs_member *member, vs_request request, vs_context *reserved,
                               voisin_stream *stream, bool may_queue);

/* For a mapped index, whose file may be far larger than memory: whether these bytes are at most
 * half of the memory that is left, within the budget and a container's limit. */
bool vs_member_can_spare(const vs_member *member, size_t bytes);

/* The next three need a draft that has not been changed yet. */

/* As vs_draft_repair, after vs_store_unshare. The centroids are only ever replaced whole. */
voisin_status vs_member_repair(vs_member *member, bool last_resort);

/* Appends to the draft. If memory is short, it compacts the store and tries again with no spare
 * capacity. */
voisin_status vs_member_append(vs_member *member, vs_addition addition);

/* As vs_store_compact, and repairs the store. A failure loses no row, but the store may then need
 * repair before it is used. A mapped store stays as it is, unless a copy of it can be spared. */
voisin_status vs_member_compact(vs_member *member, int64_t capacity);

/* vs_draft_end for the member's store. */
static inline voisin_status vs_member_commit(vs_member *member, voisin_status status)
{
    return vs_draft_end(&member->store, &member->draft, member->stream, status);
}

#endif
