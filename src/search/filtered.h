/* Searches that have a filter, or one for each query. */
#ifndef VS_SEARCH_FILTERED_H
#define VS_SEARCH_FILTERED_H

#include "search/request.h"
#include "search/selection.h"

/* Queries that have the same filter and the same effort, and how they are searched. */
typedef struct vs_query_group {
    vs_subset subset;
    int64_t queries;
    int64_t first;   /* Where its queries begin among those that are sorted by filter. */
    int64_t oldest;  /* The lowest number of one of its queries. */
    int64_t nprobe;  /* If the index has lists. For a graph it is the walk's ef, or 0. */
    int64_t deepest; /* As in vs_graph_walk. */
    bool gathered;   /* Its rows are copied out and all scanned, so that no other row is visited. */
    bool varies; /* Its filter clears some lists, so a query near those needs a higher nprobe. */
    /* It denies no row, and a search with filters could give it other results than one without. */
    bool unfiltered;
} vs_query_group;

/* The calls here take the arguments of vs_request_run, and return with their work done. */

/* filtered.c */
voisin_status vs_filtered_run(const vs_request *request, const vs_store *store,
                              voisin_stream *stream, voisin_buffer **scratch);

/* candidates.c */
voisin_status vs_candidates_run(const vs_request *request, const vs_store *store,
                                voisin_stream *stream, voisin_buffer **scratch);

/* groups.c. The request has the queries of `count` groups, one group's after another's. */

/* Searches a temporary copy of the groups' rows. */
voisin_status vs_groups_gather(vs_request request, const vs_query_group *groups, int64_t count,
                               const vs_store *store, voisin_stream *stream,
                               voisin_buffer **scratch);

/* Searches the store itself. The groups have the same nprobe, and the same vs_group_anchor. */
voisin_status vs_groups_scan(vs_request request, const vs_query_group *groups, int64_t count,
                             const vs_store *store, voisin_stream *stream, voisin_buffer **scratch);

/* About how much temporary memory the group takes in whichever of those calls it is planned for. */
size_t vs_group_bytes(const vs_query_group *group, const vs_store *store);

/* A query's own filter is a set or a list, and never both. So a set with exceptions has to be the
 * set of the whole scan. This returns such a set, or NULL. */
static inline voisin_buffer *vs_group_anchor(const vs_query_group *group)
{
    return group->subset.base && group->subset.except.count ? group->subset.base->set : NULL;
}

#endif
