/* Giving points their nearest centroids, in batches that fit the scratch. */
#ifndef VS_INDEX_LABELLER_H
#define VS_INDEX_LABELLER_H

#include "index/meter.h"
#include "kernels/kernels.h"

typedef struct vs_labeller {
    size_t limit; /* On the scratch. It falls when the device has less. */
    voisin_buffer *scratch;
    vs_meter meter; /* Of the next call. Later ones report no more progress, but can stop. */
    bool primed;    /* The last call took all its points in one batch. */
} vs_labeller;

/* Queues the work. `assign.again` says that the points, and the centroids' metric and shape, are
 * those of the last call. */
voisin_status vs_labeller_run(vs_labeller *labeller, voisin_stream *stream, vs_assign assign);

/* Frees the scratch. The labeller can be used again. */
void vs_labeller_clear(vs_labeller *labeller, voisin_stream *stream);

#endif
