/* A segment makes a run of a store's rows fast to search: it is a spatial tree over them, or their
 * IVF lists. New rows get a new one, which also takes in the rows of
 * the smaller segments before it. So adding a batch costs about that batch's time, and a search has
 * only a few segments to visit. */
#ifndef VS_SEARCH_SEGMENTS_H
#define VS_SEARCH_SEGMENTS_H

#include "search/request.h"

/* Queues the building of a segment for the rows that have none, or of all the segments anew if they
 * are stale. */
voisin_status vs_segments_extend(vs_store *draft, voisin_stream *stream,
                                 const vs_segmenter *segmenter);

/* What builds and scans the lists of these rows. */
static inline const vs_segmenter *vs_lists_of(const vs_rows *rows, const voisin_device *device)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    if (rows->pq.bits && kernels->pq->lists)
        return kernels->pq->lists;
    return rows->grid.bits ? &kernels->grid->lists : &kernels->lists;
}

/* Whether such rows can have trees at all. */
static inline bool vs_trees_suit(voisin_metric metric, const vs_codec *codec, int64_t dim)
{
    return metric == VOISIN_METRIC_L2 && dim <= VS_POINT_DIM && !codec->encode;
}

/* For rows that suit trees: the device's trees if they repay building, and otherwise NULL. */
const vs_segmenter *vs_trees_if_worthwhile(const vs_store *store, const voisin_device *device);

/* For rows with no lists: the search of their trees if they have some and that is faster, and
 * otherwise the scan of every row. */
const vs_scanner *vs_exact_scanner(const vs_rows *rows, const voisin_device *device,
                                   int64_t queries, int64_t k);

/* Gives each of the request's queries its `k` nearest lists, in order, among those in the set
 * `among`, and waits. `*scratch` is as for vs_request_run. */
voisin_status vs_nearest_lists(vs_request request, const vs_rows *centroids, voisin_stream *stream,
                               voisin_buffer **scratch);

/* For a temporary store that has all its rows and no lists: queues whatever repays building, which
 * is trees and, if `screened`, a screen. Clear the store even if this fails. */
voisin_status vs_prepare_once(vs_store *store, voisin_stream *stream, bool screened);

#endif
