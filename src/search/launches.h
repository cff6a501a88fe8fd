/* Runs the planned groups of a filtered search. Those with the same plan share a launch. */
#ifndef VS_SEARCH_LAUNCHES_H
#define VS_SEARCH_LAUNCHES_H

#include "search/filtered.h"

typedef struct vs_filtered_search {
    vs_request request;
    const vs_store *store;
    voisin_stream *stream;
    voisin_buffer **scratch;
    vs_subset shared; /* Of all the queries, unless the request has `filters`. */
} vs_filtered_search;

static inline int vs_compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* An order in which groups that can share a launch are equal. */
int vs_compare_plans(const vs_query_group *a, const vs_query_group *b);

/* For groups that can. The request has their queries, one group's after another's. */
voisin_status vs_launch_alike(const vs_filtered_search *s, const vs_request *request,
                              const vs_query_group *groups, int64_t count);

/* For all the search's groups, sorted by plan. `order` has the numbers of their queries, one
 * group's after another's, and then space for as many more. */
voisin_status vs_launch_in_order(const vs_filtered_search *s, const vs_query_group *groups,
                                 int64_t count, int32_t *order);

#endif
