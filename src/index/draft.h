/* Changes to one store, made to its draft (see store/store.h) and then kept or dropped. Each call
 * returns with its work done. */
#ifndef VS_INDEX_DRAFT_H
#define VS_INDEX_DRAFT_H

#include "index/kind.h"

/* Rows to append. */
typedef struct vs_addition {
    vs_operand rows;
    const vs_codec *codec; /* That the store is to have afterwards. */
    const int64_t *ids;    /* On the host, and checked. NULL: `first_id` and those after it. */
    int64_t first_id;
    bool replaces; /* For the index: the rows that already have these `ids` are removed. */
    /* The rows are codes that have been checked already. Their other columns, as far as they
     * have them yet, are packed on the host. */
    bool encoded;
    const int32_t *lists, *spills;
    const char *whole, *spilled_codes;
    int64_t reserve;   /* In place of rows: only make capacity for this many more. */
    bool tight;        /* If the store grows, it gets no spare capacity. */
    bool may_postpone; /* See postponed.h. */
    int64_t number;    /* What messages call the first row. */
    size_t scratch_limit;
    vs_progress progress;
} vs_addition;

voisin_status vs_draft_append(vs_store *draft, voisin_stream *stream, const vs_addition *addition);

/* As vs_store_renumber. */
voisin_status vs_draft_renumber(vs_store *draft, voisin_stream *stream, const int64_t *ids);

/* Calls the kind's `extend`, if it has one, with the default scratch. */
voisin_status vs_draft_extend(vs_store *draft, voisin_stream *stream);

/* Ends `filling`, and builds what searches need. */
voisin_status vs_draft_finish(vs_store *draft, voisin_stream *stream);
voisin_status vs_draft_finish_reporting(vs_store *draft, voisin_stream *stream,
                                        const vs_progress *progress);

/* If `status` is VOISIN_OK, the draft replaces the store. Otherwise the store stays, and is
 * repaired if it can be. Either way `draft` is then a new draft of it. Returns `status`, and leaves
 * the thread's message as it is. */
voisin_status vs_draft_end(vs_store *store, vs_store *draft, voisin_stream *stream,
                           voisin_status status);

/* For a store itself: finishes any compaction, and derives whatever is stale. As a `last_resort`, a
 * screen or trees that do not fit are left out, which makes searches slow but not wrong. */
voisin_status vs_draft_repair(vs_store *store, voisin_stream *stream, bool last_resort);

/* A store that grows in place adds this share of its capacity. */
#define VS_SPARE_SHARE 16

/* About how much device memory the store would need to hold exactly `count` rows of this codec. */
size_t vs_draft_estimate(const vs_store *store, const voisin_device *device, const vs_codec *codec,
                         int64_t count);

#endif
