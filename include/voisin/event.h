/* Events: marks in a stream, to order other streams after and to time work with. One thread at a
 * time may record an event; between records any number may query or wait for it. */
#ifndef VOISIN_EVENT_H
#define VOISIN_EVENT_H

#include <voisin/status.h>

typedef struct voisin_event_params {
    bool timed; /* Allows voisin_event_elapsed, and makes a record cost a little more. */
    uint64_t reserved[4];
} voisin_event_params;

/* `params` may be NULL. An event that was never recorded counts as done. */
VOISIN_API voisin_status voisin_event_create(voisin_device *device,
                                             const voisin_event_params *params, voisin_event **out);

/* Does not wait: streams that wait for the event still do. */
VOISIN_API void voisin_event_release(voisin_event *event);

/* Marks the work queued on `stream` so far, in place of the event's earlier mark. */
VOISIN_API voisin_status voisin_event_record(voisin_event *event, voisin_stream *stream);

/* Whether the marked work has ended. Does not block. */
VOISIN_API voisin_status voisin_event_query(voisin_event *event, bool *done);

/* Blocks until the marked work has ended. */
VOISIN_API voisin_status voisin_event_synchronize(voisin_event *event);

/* The time between two timed, recorded events. Blocks until both are done. */
VOISIN_API voisin_status voisin_event_elapsed(voisin_event *start, voisin_event *end,
                                              double *milliseconds);

#endif
