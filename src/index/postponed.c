#include "index/postponed.h"

#include <stdatomic.h>

#include "kernels/cpu/cpu.h"
#include "runtime/stream.h"

/* Scanning the rows for this many queries takes about as long as filling a screen. */
#define REPAYING_QUERIES 24
/* These limit how long a search is held up. */
#define MOST_VALUES (1 << 23)
#define MOST_ROWS (1 << 18)

/* A fill that a fork has cut short is simply done again. */
static void ignore_fork(void *state, bool torn)
{
    (void)state, (void)torn;
}

void vs_postponed_init(vs_postponed *postponed)
{
    vs_fork_mutex_init(&postponed->filling, ignore_fork, NULL);
}

void vs_postponed_destroy(vs_postponed *postponed)
{
    vs_fork_mutex_destroy(&postponed->filling);
}

void vs_postponed_decide(vs_store *draft, bool allowed, int64_t capacity)
{
    vs_rows *rows = &draft->rows;
    allowed &= capacity <= MOST_ROWS && capacity * vs_rows_dim(rows) <= MOST_VALUES;
    if (rows->blank_screen && !allowed)
        draft->stale |= VS_DERIVED_SCREEN;
    rows->blank_screen = allowed && (rows->blank_screen || rows->capacity == 0);
}

bool vs_postponed_fill(vs_postponed *postponed, const vs_rows *rows, voisin_stream *stream,
                       int64_t queries)
{
    if (postponed->filled)
        return true;
    if (!rows->screen || !rows->stored.rows ||
        atomic_fetch_add(&postponed->queries, queries) + queries < REPAYING_QUERIES)
        return false;
    vs_fork_mutex_lock(&postponed->filling);
    if (!postponed->filled)
        vs_cpu_update_screen(stream, rows, 0);
    postponed->filled = true;
    vs_fork_mutex_unlock(&postponed->filling);
    return true;
}

void vs_postponed_settle(vs_postponed *postponed, vs_store *store)
{
    if (!postponed->filled)
        return;
    store->rows.blank_screen = false;
    postponed->filled = false;
    postponed->queries = 0;
}
