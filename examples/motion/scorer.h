/* Scores a sequence of frames on a device, while the caller reads the next frame.
 *
 * Fill motion_scorer_frame, then submit it. Up to MOTION_SLOTS frames may be submitted and not yet
 * collected; ask for the next frame only while there are fewer. After a failure, voisin_last_error
 * says why, and the scorer can only be closed. */
#ifndef MOTION_SCORER_H
#define MOTION_SCORER_H

#include <voisin/event.h>
#include <voisin/stream.h>

#include "kernels.h"

#define MOTION_SLOTS 2
#define MOTION_MOST_SIDE 32768

/* What the host shares with the device for one frame. It is the host's again once `done` is. */
typedef struct motion_slot {
    voisin_buffer *frame, *total;
    voisin_event *done;
} motion_slot;

typedef struct motion_scorer {
    motion_constants constants;
    voisin_module *module;
    voisin_stream *stream;
    voisin_buffer *luma, *blurred, *sums;
    motion_slot slots[MOTION_SLOTS];
    uint64_t submitted, collected;
} motion_scorer;

/* Each side is 1 to MOTION_MOST_SIDE. Close the scorer whether or not this succeeds. */
voisin_status motion_scorer_open(motion_scorer *scorer, voisin_device *device, int32_t width,
                                 int32_t height);

void motion_scorer_close(motion_scorer *scorer);

/* Where the next frame's width * height bytes of luma go. */
uint8_t *motion_scorer_frame(const motion_scorer *scorer);

/* Queues the work on that frame. */
voisin_status motion_scorer_submit(motion_scorer *scorer);

/* Waits for the oldest frame that is not yet collected. */
voisin_status motion_scorer_collect(motion_scorer *scorer, double *score);

#endif
