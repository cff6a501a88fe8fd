/* Streams: queues of work that runs in order on one device. On the CPU, work is done by the time
 * the call that queues it returns. Any thread may use a stream. */
#ifndef VOISIN_STREAM_H
#define VOISIN_STREAM_H

#include <voisin/status.h>

/* A new stream, which is not ordered against any other, CUDA's default stream included. A CUDA GPU
 * keeps 16 ready; with more than that in use, the driver now and then waits for running kernels to
 * make one. On Vulkan, busy streams beyond the number of hardware queues take turns. */
VOISIN_API voisin_status voisin_stream_create(voisin_device *device, voisin_stream **out);

/* Borrows the caller's CUstream or cudaStream_t, which must belong to the device's context and
 * outlive the calls it is given to. NULL is CUDA's legacy default stream, and the only value that
 * the CPU and Vulkan take: there it is one stream that the device keeps for all who ask. */
VOISIN_API voisin_status voisin_stream_wrap(voisin_device *device, void *native,
                                            voisin_stream **out);

/* Does not wait: work that is already queued still runs. */
VOISIN_API void voisin_stream_release(voisin_stream *stream);

/* The CUstream behind a CUDA stream; NULL for any other. */
VOISIN_API void *voisin_stream_native(const voisin_stream *stream);

/* Blocks until the work queued so far has ended. */
VOISIN_API voisin_status voisin_stream_synchronize(voisin_stream *stream);

/* Makes later work on the stream wait for the event's latest record, if it has one. Does not block
 * the caller. */
VOISIN_API voisin_status voisin_stream_wait(voisin_stream *stream, voisin_event *event);

#endif
