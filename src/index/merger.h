/* The best results so far of a search that goes over the rows part by part, kept on the host. */
#ifndef VS_INDEX_MERGER_H
#define VS_INDEX_MERGER_H

#include "index/job.h"

/* Scores are float64 so that those beyond float32's range still merge in their true order. */
typedef struct vs_merger {
    int64_t queries, k;
    bool ascending;
    int64_t *ids, *part_ids;
    double *scores, *part_scores;
} vs_merger;

/* Starts with no results. vs_merger_free is due after a failure too. */
voisin_status vs_merger_init(vs_merger *best, const vs_job *job, voisin_metric metric);
void vs_merger_free(vs_merger *best);

/* `job`, writing its results where vs_merger_take reads them. */
vs_job vs_merger_redirect(const vs_merger *best, const voisin_device *device, vs_job job);

/* Merges in a part whose first row is `first`. Parts come in the order of their rows. */
void vs_merger_take(vs_merger *best, int64_t first);

/* Writes the results to the job's outputs, and waits for that. */
voisin_status vs_merger_deliver(vs_merger *best, const vs_job *job, voisin_stream *stream);

#endif
