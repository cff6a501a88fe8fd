/* One run of k-means (Lloyd's algorithm) on one device. Its centroids are called means. */
#ifndef VS_CLUSTER_CLUSTERING_H
#define VS_CLUSTER_CLUSTERING_H

#include "base/metric.h"
#include "cluster/assigner.h"
#include "cluster/groups.h"
#include "store/store.h"

typedef struct vs_clustering {
    /* The caller sets these, before vs_clustering_open. */
    voisin_stream *stream;
    voisin_metric metric;
    bool checked;               /* The points are known to be finite. */
    voisin_array weights;       /* As in vs_average. */
    const double *host_weights; /* The same values, or NULL. */
    int64_t may_be_empty;       /* A round reseeds only when more clusters than this are. */
    double tolerance;           /* As in voisin_kmeans_params. */

    voisin_array points, means;     /* Of one type, float32 or float64. */
    voisin_array labels, distances; /* Of the latest assignment; distances only if it measured. */
    voisin_buffer *copy;            /* Holds the points, unless the caller's are used in place. */
    vs_groups clusters;
    vs_assigner assigner;
    int64_t rounds; /* How many the latest vs_clustering_iterate ran. */
} vs_clustering;

/* clustering.c */

/* Checks the points, of which there are at least k, and brings them to the device as `type`.
 * Call vs_clustering_close afterwards, even if this fails. */
voisin_status vs_clustering_open(vs_clustering *run, vs_operand points, voisin_type type,
                                 int64_t k);

/* Takes the first means from `start` or, when that is absent, from random points. */
voisin_status vs_clustering_start(vs_clustering *run, vs_operand start, uint64_t seed);

/* Moves each mean to the middle of its points, up to `rounds` times. `history`, unless NULL, gets
 * the objective at the start of each round that runs. */
voisin_status vs_clustering_iterate(vs_clustering *run, int64_t rounds, double *history,
                                    const vs_progress *progress);

/* Labels the points exactly, and leaves a cluster empty only if there are too few distinct points.
 * `objective` may be NULL. */
voisin_status vs_clustering_finish(vs_clustering *run, double *objective);

/* Frees all but the means, which the caller releases. */
void vs_clustering_close(vs_clustering *run);

/* Queues the labelling of every point by its nearest row of `centroids`. The caller has set the
 * outputs and the flags in `how`. */
voisin_status vs_clustering_assign(vs_clustering *run, voisin_array centroids, voisin_metric metric,
                                   vs_assign how);

static inline bool vs_clustering_is_spherical(const vs_clustering *run)
{
    return vs_metric_of(run->metric)->spherical;
}

/* The metric that tells how far a point is from a mean. An inner product does not, so ip uses the
 * cosine. */
static inline voisin_metric vs_clustering_gap_metric(const vs_clustering *run)
{
    return vs_clustering_is_spherical(run) ? VOISIN_METRIC_COSINE : run->metric;
}

/* seeding.c */

/* Spreads the first means over the points' clusters. */
voisin_status vs_clustering_seed(vs_clustering *run, uint64_t seed, const vs_progress *progress);

#endif
