/* Sharing one GPU's memory between Vulkan and CUDA with no copy, and ordering the work of the two.
 * Vulkan exports and CUDA imports; any other combination is VOISIN_ERROR_UNSUPPORTED.
 *
 * An export gives a new file descriptor, which is the caller's: close it, send it to another
 * process, or hand it to another library. An import leaves it open, whether or not it succeeds. */
#ifndef VOISIN_SHARE_H
#define VOISIN_SHARE_H

#include <voisin/buffer.h>
#include <voisin/device.h>

/* Opens the same card through its other back end: "cuda:N" for a Vulkan device, or the reverse.
 * `params` may be NULL. */
VOISIN_API voisin_status voisin_device_open_twin(const voisin_device *device,
                                                 const voisin_device_params *params,
                                                 voisin_device **out);

typedef struct voisin_buffer_handle {
    int fd;                 /* Of Vulkan's opaque kind, for the whole allocation. */
    bool dedicated;         /* It is a dedicated allocation, which an importer must be told. */
    uint32_t memory_type;   /* Its Vulkan memory type, for an importer that uses Vulkan. */
    size_t allocation_size; /* Bytes. A pooled one may hold other exportable buffers too. */
    size_t offset, size;    /* The buffer, within the allocation. */
    uint8_t uuid[16];       /* The card's. */
    uint64_t reserved[4];
} voisin_buffer_handle;

/* The buffer must be VOISIN_BUFFER_EXPORTABLE, and not empty. Keep it until the importers' work has
 * ended: once it is released, its bytes may go to another buffer. After a failure `fd` is -1. */
VOISIN_API voisin_status voisin_buffer_export(voisin_buffer *buffer, voisin_buffer_handle *out);

/* A buffer over the same memory, on the device with the handle's UUID. It takes nothing from the
 * budget. It is dedicated, so releasing it may wait for the whole device. */
VOISIN_API voisin_status voisin_buffer_import(voisin_device *device,
                                              const voisin_buffer_handle *handle,
                                              voisin_buffer **out);

/* A counter that starts at 0 and only rises. Streams of both back ends raise it and wait for it. */
typedef struct voisin_semaphore voisin_semaphore;

typedef struct voisin_semaphore_handle {
    int fd;           /* Of Vulkan's opaque kind, for a timeline semaphore. */
    uint8_t uuid[16]; /* The card's. */
    uint64_t reserved[4];
} voisin_semaphore_handle;

/* Refused on a device that could not export it. */
VOISIN_API voisin_status voisin_semaphore_create(voisin_device *device, voisin_semaphore **out);

/* After a failure `fd` is -1. */
VOISIN_API voisin_status voisin_semaphore_export(voisin_semaphore *semaphore,
                                                 voisin_semaphore_handle *out);

VOISIN_API voisin_status voisin_semaphore_import(voisin_device *device,
                                                 const voisin_semaphore_handle *handle,
                                                 voisin_semaphore **out);

/* Waits for the signals and waits that were queued through this handle, and may wait for the rest
 * of the work on its device. */
VOISIN_API void voisin_semaphore_release(voisin_semaphore *semaphore);

/* Raises the semaphore to `value` after the work queued on `stream` so far. Each value must be
 * above all before it, on either side. Does not block the caller. */
VOISIN_API voisin_status voisin_semaphore_signal(voisin_semaphore *semaphore, voisin_stream *stream,
                                                 uint64_t value);

/* Makes later work on `stream` wait until the semaphore reaches `value`. Does not block the caller.
 * Queue the signal first: streams can share a hardware queue, where a wait holds up all behind it.
 */
VOISIN_API voisin_status voisin_semaphore_wait(voisin_semaphore *semaphore, voisin_stream *stream,
                                               uint64_t value);

#endif
