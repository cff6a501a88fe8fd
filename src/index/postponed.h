/* A small flat index on a CPU has the memory for its screen, but leaves it blank until it has had a
 * few queries. Filling it takes several times as long as adding the rows, and many small indexes
 * are searched only once or twice. Results are the same either way.
 *
 * The search that brings the count of queries far enough fills the screen, under the read lock.
 * Only a change may write to the store, so the store goes on calling its screen blank until then.
 */
#ifndef VS_INDEX_POSTPONED_H
#define VS_INDEX_POSTPONED_H

#include "base/fork_mutex.h"
#include "store/store.h"

typedef struct vs_postponed {
    _Atomic int64_t queries;
    _Atomic bool filled;
    vs_fork_mutex filling;
} vs_postponed;

/* It must then stay where it is. */
void vs_postponed_init(vs_postponed *postponed);
void vs_postponed_destroy(vs_postponed *postponed);

/* Before an append that needs this capacity: leaves the screen blank from now on if the draft is
 * new, small and `allowed` to. Has it filled once the draft is not small, or not allowed. */
void vs_postponed_decide(vs_store *draft, bool allowed, int64_t capacity);

/* Counts a search's queries for rows with a blank screen, and fills that if it is due. Returns
 * whether it is filled. */
bool vs_postponed_fill(vs_postponed *postponed, const vs_rows *rows, voisin_stream *stream,
                       int64_t queries);

/* As a change begins: tells the store if its screen has been filled. */
void vs_postponed_settle(vs_postponed *postponed, vs_store *store);

#endif
