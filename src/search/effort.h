/* How far a filtered search of lists or of a graph looks, if its effort is to follow the filter.
 * That depends on nothing but the allowed rows and the query, so a query's results are the same in
 * any batch. */
#ifndef VS_SEARCH_EFFORT_H
#define VS_SEARCH_EFFORT_H

#include "search/request.h"

/* Gathering a row and reading it back takes about as long as this many reads of a row's screen. */
#define VS_GATHER_COST 16

/* Decoded grid codes would give other distances than the codes' own estimates. */
static inline bool vs_rows_can_be_gathered(const vs_rows *rows)
{
    return !rows->grid.bits || rows->refined;
}

/* What is known of the rows that a filter allows. */
typedef struct vs_allowance {
    int64_t count;
    int64_t denied; /* The other rows or, if a larger subset has exceptions, those alone. */
    const vs_list_sizes *sizes; /* They may count `uncounted` rows that are not allowed. */
    int64_t uncounted;
    int64_t cleared; /* As vs_cleared_before gives it. */
} vs_allowance;

/* A list is *cleared* if it has far fewer of the `count` allowed rows than chance would give it. */
bool vs_clears_any(const vs_list_sizes *allowed, int64_t count, const vs_store *store);

/* vs_cleared_before looks at up to this many of a query's lists. */
#define VS_NEAREST_LISTS 64

/* About how many denied rows of cleared lists rank before a query's results. `nearest` has its
 * first `count` lists, in order. If the results may lie beyond those, every denied row counts. */
int64_t vs_cleared_before(const vs_request *request, const vs_store *store, vs_allowance allowed,
                          const int32_t *nearest, int64_t count);

/* Whether the rows are so few that the search should visit them all. It needs no `sizes`. */
bool vs_allows_few(const vs_request *request, const vs_store *store, vs_allowance allowed);

int64_t vs_filtered_nprobe(const vs_request *request, const vs_store *store, vs_allowance allowed);

/* The `deepest` of a walk among `allowed` rows, of which there is at least one. */
int64_t vs_deepest_rank(const vs_request *request, const vs_store *store, int64_t allowed);

#endif
