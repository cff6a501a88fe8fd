/* The index behind the public handle. It has a lock, metadata, and a member on each device. */
#ifndef VS_INDEX_INDEX_H
#define VS_INDEX_INDEX_H

#include "base/lock.h"
#include "index/member.h"
#include "index/spec.h"

/* The steps of a call that depend on how the rows are spread over the members. single.c fills this
 * table for one device, and multi/ for several. The caller holds the index's lock. */
typedef struct vs_index_ops {
    /* Waits for its work unless `may_queue`. `reserved` and `stream` are the first member's. */
    voisin_status (*search)(voisin_index *index, const vs_request *request, vs_context *reserved,
                            voisin_stream *stream, bool may_queue);
    /* As vs_store_find and vs_store_read, with the positions of the whole index. */
    voisin_status (*find)(const voisin_index *index, voisin_stream *stream, vs_operand ids,
                          bool newest, int32_t *positions);
    voisin_status (*read)(const voisin_index *index, voisin_stream *stream,
                          const vs_reading *reading);

    /* These three change the drafts. `renumber` follows a `remove`. */
    voisin_status (*append)(voisin_index *index, const vs_addition *addition);
    voisin_status (*remove)(voisin_index *index, vs_operand ids);
    voisin_status (*renumber)(voisin_index *index);
    /* Keeps all the drafts if `status` is VOISIN_OK, and otherwise none. Returns `status`. */
    voisin_status (*commit)(voisin_index *index, voisin_status status);
} vs_index_ops;

struct voisin_index {
    voisin_device *device;
    _Atomic int64_t references; /* The caller's, and one for each searcher. */
    size_t scratch_limit;
    vs_lock lock;
    vs_lock gate; /* Held by each change of an Auto index, and while it rebuilds itself. */
    /* Its dim, metric and routing, and whether it is Auto, never change, and can be read without
     * the lock. So can its kind and lists, unless it is Auto. */
    vs_metadata metadata;
    _Atomic int64_t count; /* A copy of the metadata's, for callers that take no lock. */
    double check_due;      /* See vs_index_upkeep. */
    struct vs_hubs *hubs;  /* See hubs.h. NULL until a change needs it. */

    const vs_index_ops *ops;
    struct vs_multi *multi; /* NULL on one device. */
    voisin_split split;     /* As it is now, and as voisin_index_info tells it. */
    int shard_count;        /* The first this many members hold each row once between them. */
    int member_count;
    vs_member members[];
};

#define VS_EACH_MEMBER(member, index)                                                              \
    for (vs_member * (member) = (index)->members;                                                  \
         (member) < (index)->members + (index)->member_count; (member)++)

extern const vs_index_ops vs_single_ops;

/* index.c */

/* Checks the settings, and makes an index that has neither rows nor centroids. */
voisin_status vs_index_create(voisin_device *device, const vs_metadata *metadata,
                              size_t scratch_bytes, voisin_index **out);

/* What asks the device's `interrupt` whether to go on waiting. */
vs_poll vs_index_poll(voisin_index *index);

/* The progress for work that follows a committed add, which only that `interrupt` can cancel.
 * The caller has passed the gate of an Auto index, and holds the write lock of any other. */
vs_progress vs_index_upkeep(voisin_index *index);

voisin_status vs_refuse_forked(void);

/* Fails if that poll cancels the wait, or in a child that was forked during a change. */
voisin_status vs_index_lock(voisin_index *index, vs_lock_mode mode, vs_ticket *ticket);

static inline void vs_index_unlock(voisin_index *index, vs_ticket ticket)
{
    vs_lock_release(&index->lock, ticket);
}

/* Takes the lock for reading the rows, and the VS_DERIVED parts in `needs`. If a failed change has
 * left those unusable, it repairs them first. */
voisin_status vs_index_lock_rows(voisin_index *index, unsigned needs, vs_ticket *ticket);

/* Refuses an index that is not trained. `doing` is a verb for the message, such as "search". */
voisin_status vs_index_ready(const voisin_index *index, const char *doing);

/* change.c */

/* Takes the lock, and repairs what an earlier failure left. Gives each member a draft, and a stream
 * that is ordered after its searches. `stream` is the caller's, or NULL. Call vs_change_end only if
 * this succeeds. */
voisin_status vs_change_begin(voisin_index *index, voisin_stream *stream);
void vs_change_end(voisin_index *index, const voisin_stream *stream);

/* The two halves of those. The gate lets any thread through unless the index is Auto. */
voisin_status vs_gate_enter(voisin_index *index);
void vs_gate_leave(voisin_index *index);
voisin_status vs_change_open(voisin_index *index, voisin_stream *stream);
void vs_change_close(voisin_index *index, const voisin_stream *stream);

/* The calls from here on are made within a change. */

/* The member whose GPU has the operand, or else the first. */
vs_member *vs_index_home(voisin_index *index, vs_operand operand);

/* How many rows the index has if its drafts are kept. */
int64_t vs_index_drafted_count(const voisin_index *index);

/* Frees a member's removed rows, once the drafts are committed. A failure loses no row, but may
 * leave the member in need of repair. */
voisin_status vs_index_compact(voisin_index *index, vs_member *member);

/* Compacts each member in which many rows are dead. A failure changes no result, so none is
 * reported. */
void vs_index_compact_if_due(voisin_index *index);

/* Frees every member's rows. The index then keeps float64 only if its centroids need it. */
void vs_index_empty(voisin_index *index);

/* Whether the index has no measurement of its recall that would outlast so many more changes. */
bool vs_recall_is_stale(const vs_metadata *metadata, int64_t changes);

/* Whether the index is due to measure its recall, after `changes` rows have been added or removed
 * to leave `count`. */
bool vs_index_will_measure(const vs_metadata *metadata, int64_t count, int64_t changes);

/* Gives the metadata's `recall` for after such a change, and measures the drafts if that is due.
 * Without the memory to measure, the index counts as unmeasured, and its searches are exhaustive.
 */
voisin_status vs_index_measure(voisin_index *index, int64_t count, int64_t changes,
                               const vs_progress *progress, vs_recall *recall);

/* Measures an index whose drafts have been committed, as if that were due. */
voisin_status vs_index_measure_now(voisin_index *index, const vs_progress *progress);

/* Measures the drafts, which have `count` rows, and lowers the curves of `recall` to match. */
voisin_status vs_index_lower_recall(voisin_index *index, int64_t count, const vs_progress *progress,
                                    vs_recall *recall);

/* Ends any setting of nprobe or ef, and measures the index if it then has to. */
voisin_status vs_index_choose_effort(voisin_index *index, const vs_progress *progress);

/* add.c */

/* Refuses the id -1, and raises `*next_id` above the others, as far as int64 goes. */
voisin_status vs_ids_check(const int64_t *ids, int64_t count, int64_t number, int64_t *next_id);

/* Adds the rows, removes any that they replace, and commits. It updates the metadata, except for
 * `next_id` and `positional`. */
voisin_status vs_index_append(voisin_index *index, vs_addition addition);

/* train.c */

/* For an index with no rows. The centroids are kept as `real`. */
voisin_status vs_index_set_centroids(voisin_index *index, vs_operand centroids,
                                     vs_operand parameters, voisin_type real);

#endif
