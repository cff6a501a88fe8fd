/* See effort.h. Denied rows are often a query's own nearest: the few that a user has seen, or all
 * those of the query's topic. Its results then rank behind them, and are spread over more lists. */
#include "search/effort.h"

#include "base/checked.h"

/* Up to about this many denied rows are all taken to be the nearest. */
#define MOST_NEAR_DENIALS 3000
/* Of a large store, one row in this many more may be denied, and they still count as a few. */
#define FEW_SHARE 256
/* A list's allowed rows are this many standard deviations too few only if it was not chance. */
#define DEVIATIONS 5
/* A query's results are taken to be in its first few lists that are not cleared. */
#define RESULT_LISTS 3
/* The lists after those have denied rows that rank before the results too. */
#define CLEARED_MARGIN 2
/* Chance hardly ever puts a walk's results this many times as deep as it does on average. */
#define UNLIKELY_DEPTH 6

static bool is_cleared(const vs_list_sizes *allowed, int64_t count, const vs_store *store,
                       int64_t list)
{
    int64_t share = (count << 16) / VS_MAX(vs_store_count(store), 1);
    int64_t size = store->sizes->rows[list], expected = size * share >> 16;
    int64_t lacking = expected - allowed->rows[list];
    int64_t variance = expected - (expected * share >> 16);
    /* It has half the allowed rows that chance would give it, or twice the denied ones. */
    return lacking > VS_MIN(expected / 2, size - expected) &&
           lacking * lacking > variance * DEVIATIONS * DEVIATIONS;
}

bool vs_clears_any(const vs_list_sizes *allowed, int64_t count, const vs_store *store)
{
    for (int64_t list = 0; list < store->rows.centroids->stored.rows; list++)
        if (is_cleared(allowed, count, store, list))
            return true;
    return false;
}

static int64_t wanted_rows(const vs_request *request, const vs_store *store)
{
    return VS_MIN(request->k, vs_store_count(store) + 1);
}

int64_t vs_cleared_before(const vs_request *request, const vs_store *store, vs_allowance allowed,
                          const int32_t *nearest, int64_t count)
{
    int64_t cleared = 0, others = 0, found = 0;
    for (int64_t i = 0; i < count && nearest[i] >= 0; i++) {
        int32_t own = allowed.sizes->rows[nearest[i]];
        found += own;
        if (is_cleared(allowed.sizes, allowed.count, store, nearest[i]))
            cleared += store->sizes->rows[nearest[i]] - own;
        else if (own && ++others >= RESULT_LISTS && found >= wanted_rows(request, store))
            return CLEARED_MARGIN * cleared;
    }
    return cleared ? vs_store_count(store) - allowed.count : 0;
}

static bool are_few(int64_t denied, const vs_store *store)
{
    return denied <= MOST_NEAR_DENIALS + vs_store_count(store) / FEW_SHARE;
}

static int64_t nprobe_for_recall(const vs_request *request, const vs_store *store,
                                 vs_allowance allowed)
{
    int64_t live = vs_store_count(store);
    int64_t few = are_few(allowed.denied, store) ? allowed.denied : 0;
    /* The depth is among the allowed rows, and the cleared ones are counted among all. */
    int64_t cleared = allowed.cleared * allowed.count / VS_MAX(live, 1);
    int64_t depth = wanted_rows(request, store) + VS_MAX(few, cleared);
    return request->routing.nprobe_for(&request->routing, store, depth, allowed.count);
}

bool vs_allows_few(const vs_request *request, const vs_store *store, vs_allowance allowed)
{
    return vs_rows_can_be_gathered(&store->rows) &&
           allowed.count * VS_GATHER_COST <= vs_store_count(store) *
                                                 nprobe_for_recall(request, store, allowed) /
                                                 request->routing.centroids->stored.rows;
}

/* To so many significant bits, so that queries with about the same effort share a launch. */
static int64_t round_effort(int64_t nprobe, int bits)
{
    int64_t unit = 1;
    while (nprobe > unit << bits)
        unit *= 2;
    return vs_round_up(nprobe, unit);
}

/* Routing skips the lists that have no allowed row, so k lists always hold k rows. */
int64_t vs_filtered_nprobe(const vs_request *request, const vs_store *store, vs_allowance allowed)
{
    int64_t k = wanted_rows(request, store), nprobe = nprobe_for_recall(request, store, allowed);
    nprobe = VS_MAX(nprobe, vs_lists_for(allowed.sizes, k + allowed.uncounted));
    nprobe = allowed.cleared ? round_effort(nprobe, 1) : nprobe;
    nprobe = VS_MAX(VS_MIN(nprobe, allowed.sizes->occupied), 1);
    return VS_MIN(allowed.count < vs_store_count(store) ? round_effort(nprobe, 3) : nprobe,
                  request->routing.centroids->stored.rows);
}

/* Deeper results lie in other clusters than the query's, which its walk may never enter. */
int64_t vs_deepest_rank(const vs_request *request, const vs_store *store, int64_t allowed)
{
    int64_t live = vs_store_count(store);
    if (!request->walk.pool_for || are_few(live - allowed, store))
        return 0;
    int64_t usual = VS_MIN(wanted_rows(request, store) * store->rows.stored.rows / allowed, live);
    return round_effort(UNLIKELY_DEPTH * usual, 1);
}
