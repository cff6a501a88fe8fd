/* See effort.h. Denied rows are often a query's own nearest: the few that a user has seen, or all
 * those of the query's topic. Its results then rank behind them, and are spread over more lists. */
#include "search/effort.h"

#include "base/checked.h"

/* The effort allows for this many such rows. */
#define MOST_NEAR_DENIALS 3000
/* Of a large store, one row in this many more may be denied, and they still count as a few. */
#define FEW_SHARE 256
/* A list's allowed rows are this many standard deviations too few only if it was not chance. */
#define DEVIATIONS 5

int64_t vs_cleared_rows(const vs_list_sizes *allowed, const vs_store *store)
{
    int64_t lists = store->rows.centroids->stored.rows, count = 0, cleared = 0;
    for (int64_t list = 0; list < lists; list++)
        count += allowed->rows[list];
    int64_t share = (count << 16) / VS_MAX(vs_store_count(store), 1);
    for (int64_t list = 0; list < lists; list++) {
        int64_t size = store->sizes->rows[list], expected = size * share >> 16;
        int64_t lacking = expected - allowed->rows[list];
        int64_t variance = expected - (expected * share >> 16);
        if (2 * lacking > expected && lacking * lacking > variance * DEVIATIONS * DEVIATIONS)
            cleared += size - allowed->rows[list];
    }
    return cleared;
}

static int64_t wanted_rows(const vs_request *request, const vs_store *store)
{
    return VS_MIN(request->k, vs_store_count(store) + 1);
}

static int64_t nprobe_for_recall(const vs_request *request, const vs_store *store,
                                 vs_allowance allowed)
{
    int64_t live = vs_store_count(store);
    int64_t few = allowed.denied <= MOST_NEAR_DENIALS + live / FEW_SHARE ? allowed.denied : 0;
    /* The depth is among the allowed rows, and the cleared ones are counted among all. */
    int64_t cleared =
        VS_MIN(allowed.cleared, MOST_NEAR_DENIALS) * VS_MIN(allowed.count, live) / VS_MAX(live, 1);
    int64_t depth = wanted_rows(request, store) + VS_MIN(few + cleared, MOST_NEAR_DENIALS);
    return request->routing.nprobe_for(&request->routing, store, depth, allowed.count);
}

bool vs_allows_few(const vs_request *request, const vs_store *store, vs_allowance allowed)
{
    allowed.cleared = 0;
    return vs_rows_can_be_gathered(&store->rows) &&
           allowed.count * VS_GATHER_COST <= vs_store_count(store) *
                                                 nprobe_for_recall(request, store, allowed) /
                                                 request->routing.centroids->stored.rows;
}

/* To three significant bits, so that filters of about the same size share a launch. */
static int64_t round_effort(int64_t nprobe)
{
    int64_t unit = 1;
    while (nprobe > 8 * unit)
        unit *= 2;
    return vs_round_up(nprobe, unit);
}

/* Routing skips the lists that have no allowed row, so k lists always hold k rows. */
int64_t vs_filtered_nprobe(const vs_request *request, const vs_store *store, vs_allowance allowed)
{
    int64_t k = wanted_rows(request, store), nprobe = nprobe_for_recall(request, store, allowed);
    nprobe = VS_MAX(nprobe, allowed.sizes ? vs_lists_for(allowed.sizes, k + allowed.uncounted) : k);
    if (allowed.sizes)
        nprobe = VS_MAX(VS_MIN(nprobe, allowed.sizes->occupied), 1);
    return VS_MIN(allowed.count < vs_store_count(store) ? round_effort(nprobe) : nprobe,
                  request->routing.centroids->stored.rows);
}
