/* Merges, on the host, the results of a search that takes the rows in several parts: the shards of
 * an index, or the pieces of an array that is too large for the device. */
#ifndef VS_SEARCH_MERGE_H
#define VS_SEARCH_MERGE_H

#include "base/metric.h"
#include "search/request.h"

/* Scores are float64 so that those beyond float32's range still merge in their true order. */
typedef struct vs_merger {
    int64_t queries, k;
    const vs_metric *metric;
    int64_t *ids;
    double *scores;
} vs_merger;

/* Starts with no results. Call vs_merger_free afterwards, even if this fails. */
voisin_status vs_merger_init(vs_merger *best, const vs_request *request, voisin_metric metric);
void vs_merger_free(vs_merger *best);

/* `request` on `device`, writing its results to `part`. Its epilogue is left for
 * vs_merger_deliver. */
vs_request vs_merger_redirect(const vs_merger *part, const voisin_device *device,
                              vs_request request);

/* Merges in a part, whose ids count from `first`. Parts may come in any order. */
void vs_merger_take(vs_merger *best, const vs_merger *part, int64_t first);

/* Writes the results to the request's outputs, and waits. Only vs_merger_free may follow. */
voisin_status vs_merger_deliver(vs_merger *best, const vs_request *request, voisin_stream *stream);

#endif
