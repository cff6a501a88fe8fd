/* An index on several devices. It wraps one member for each device, and spreads the rows over them
 * as replicas (each member has all the rows) or as shards (each row is on one member). */
#ifndef VS_INDEX_MULTI_MULTI_H
#define VS_INDEX_MULTI_MULTI_H

#include "index/index.h"
#include "index/multi/extents.h"

typedef struct vs_multi {
    vs_extents extents; /* Of shards. */
    /* Of replicas: each member's multiplications a second when last measured, or 0. */
    _Atomic double speeds[VOISIN_MAX_MEMBERS];

    /* What the change in progress has done to shards, for `commit` to keep or drop. */
    int64_t appended[VOISIN_MAX_MEMBERS]; /* Rows, for each member. */
    vs_extents shortened; /* After a removal, the new extents. Otherwise it has no `list`. */
    bool converted;       /* The shards were replicas when the change began. */
} vs_multi;

/* multi.c */

/* Gives a new index of several members its `multi` and its `ops`. False if there is no memory. */
bool vs_multi_wrap(voisin_index *index);
void vs_multi_free(vs_multi *multi);

static inline bool vs_is_sharded(const voisin_index *index)
{
    return index->split == VOISIN_SPLIT_SHARDS;
}

static inline void vs_set_sharded(voisin_index *index, bool sharded)
{
    index->split = sharded ? VOISIN_SPLIT_SHARDS : VOISIN_SPLIT_REPLICAS;
    index->shard_count = sharded ? index->member_count : 1;
    index->multi->extents.count = 0;
}

/* vs_member_commit for every member. */
static inline voisin_status vs_members_commit(voisin_index *index, voisin_status status)
{
    VS_EACH_MEMBER (member, index)
        vs_member_commit(member, status);
    return status;
}

/* replicas.c and shards.c. Each call returns with its work done. `reserved` and `stream` are the
 * first member's, and the stream is idle. */

voisin_status vs_replicas_search(voisin_index *index, const vs_request *request,
                                 vs_context *reserved);
voisin_status vs_shards_search(voisin_index *index, const vs_request *request, vs_context *reserved,
                               voisin_stream *stream);
voisin_status vs_shards_find(const voisin_index *index, vs_operand ids, bool newest,
                             int32_t *positions);
voisin_status vs_shards_read(const voisin_index *index, voisin_stream *stream,
                             const vs_reading *reading);

/* placement.c. Within a change, for rows that are to be stored by `codec`. */

/* Whether every member seems to have the memory for `count` more rows, and for searches. */
voisin_status vs_replicas_fit(voisin_index *index, const vs_codec *codec, int64_t count, bool *fit);

/* Divides `count` new rows among the members by their free memory: `counts[i]` for member i, and at
 * most `limits[i]`. Replicas become shards here, unless even shards could not take the rows. */
voisin_status vs_shards_place(voisin_index *index, const vs_codec *codec, int64_t count,
                              const int64_t *limits, int64_t *counts);

/* Undoes that conversion, after the add has failed. If this fails too, the index stays sharded. The
 * thread's message is left as it is. */
void vs_replicas_restore(voisin_index *index);

#endif
