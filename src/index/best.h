/* The best results so far of a search that goes over the rows part by part, kept on the host. */
#ifndef VS_INDEX_BEST_H
#define VS_INDEX_BEST_H

#include "index/job.h"

/* Scores are float64 so that those beyond float32's range still merge in their true order. */
typedef struct vs_best {
    int64_t queries, k;
    bool ascending;
    int64_t *ids, *part_ids;
    double *scores, *part_scores;
} vs_best;

/* Starts with no results. vs_best_free is due after a failure too. */
voisin_status vs_best_init(vs_best *best, const vs_job *job, voisin_metric metric);
void vs_best_free(vs_best *best);

/* `job`, writing its results where vs_best_merge reads them. */
vs_job vs_best_redirect(const vs_best *best, const voisin_device *device, vs_job job);

/* Merges in a part whose first row is `first`. Parts come in the order of their rows. */
void vs_best_merge(vs_best *best, int64_t first);

/* Writes the results to the job's outputs, and waits for that. */
voisin_status vs_best_deliver(vs_best *best, const vs_job *job, voisin_stream *stream);

#endif
