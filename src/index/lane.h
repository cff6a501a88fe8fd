/* A lane is what one search in flight needs: a stream, an event and scratch. An index keeps as many
 * as it has had searches at once. */
#ifndef VS_INDEX_LANE_H
#define VS_INDEX_LANE_H

#include <pthread.h>

#include "index/job.h"

typedef struct vs_lane vs_lane;

typedef struct vs_lanes {
    pthread_mutex_t lock;
    vs_lane *first;
} vs_lanes;

/* Runs a job on a free lane: on `stream`, or on the lane's own when that is NULL. */
voisin_status vs_lanes_run(vs_lanes *lanes, voisin_device *device, const vs_job *job,
                           const vs_rows *rows, voisin_stream *stream);

/* Orders `stream` after every search that is still queued. None may be in vs_lanes_run. */
voisin_status vs_lanes_fence(vs_lanes *lanes, voisin_stream *stream);

/* Frees the lanes, their scratch after the work on `stream`. */
void vs_lanes_clear(vs_lanes *lanes, voisin_stream *stream);

#endif
