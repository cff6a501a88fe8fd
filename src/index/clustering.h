/* A k-means run on one device. */
#ifndef VS_INDEX_CLUSTERING_H
#define VS_INDEX_CLUSTERING_H

#include "index/labeller.h"
#include "index/store.h"

typedef struct vs_clustering {
    voisin_stream *stream;
    voisin_metric metric;
    voisin_array points, means;     /* Of one type, float32 or float64. */
    voisin_array labels, distances; /* Of the latest assignment; distances only if it measured. */
    voisin_array spreads;           /* Each cluster's mean distance. */
    voisin_array order, offsets;    /* As vs_group leaves them. */
    voisin_buffer *copy;            /* Behind the points, unless they are borrowed. */
    voisin_buffer *work;            /* Behind the four arrays above. */
    voisin_range scratch;           /* For grouping and averaging. */
    int32_t *bounds;                /* The host's copy of the offsets. */
    int64_t may_be_empty;           /* A round reseeds only when more clusters than this are. */
    vs_labeller labeller;
} vs_clustering;

/* clustering.c */

/* Checks the points, of which there are at least k, and brings them to the device as `type`. The
 * caller has set `stream` and `metric`. vs_clustering_close is due after a failure too. */
voisin_status vs_clustering_open(vs_clustering *run, vs_operand points, voisin_type type,
                                 int64_t k);

/* Takes the first means from `start` or, when that is absent, from the points. */
voisin_status vs_clustering_start(vs_clustering *run, vs_operand start, uint64_t seed);

/* Moves each mean to the middle of its points, `rounds` times. `history`, unless NULL, gets the
 * objective at the start of each. */
voisin_status vs_clustering_refine(vs_clustering *run, int64_t rounds, double *history,
                                   const vs_meter *meter);

/* Labels the points exactly, and leaves no cluster empty that need be. `objective` may be NULL. */
voisin_status vs_clustering_finish(vs_clustering *run, double *objective);

/* Frees all but the means, which the caller releases. */
void vs_clustering_close(vs_clustering *run);

/* Queues the labelling of every point by `metric`, and with `measured` its distance. */
voisin_status vs_clustering_assign(vs_clustering *run, voisin_metric metric, bool rough,
                                   bool measured);

/* reseed.c */

/* Brings the means to unit length. */
voisin_status vs_clustering_normalise(vs_clustering *run);

/* Puts the means that `bounds` shows to be empty on the points farthest from their own, and says
 * whether it moved any. It overwrites `order` and `distances`, but not the labels. */
voisin_status vs_clustering_reseed(vs_clustering *run, bool *moved);

#endif
