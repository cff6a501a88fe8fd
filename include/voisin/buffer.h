/* Buffers: memory on a device. Any thread may use a buffer; streams and events order the uses. */
#ifndef VOISIN_BUFFER_H
#define VOISIN_BUFFER_H

#include <voisin/status.h>

/* Flags combine freely, but for pooled with dedicated. One that the device cannot honour is
 * refused, never dropped. */
enum {
    /* An allocation of its own. */
    VOISIN_BUFFER_DEDICATED = 1 << 0,
    /* The host may read, or write, through voisin_buffer_host_pointer. On a discrete GPU this is
     * pinned host memory, which kernels reach over the bus. */
    VOISIN_BUFFER_HOST_READABLE = 1 << 1,
    VOISIN_BUFFER_HOST_WRITABLE = 1 << 2,
    /* voisin_buffer_export may be called on it. Vulkan alone. */
    VOISIN_BUFFER_EXPORTABLE = 1 << 3,
    /* From the device's private pool: neither creating nor releasing it waits for other streams.
     * This is the default, except that on MoltenVK a buffer that the host cannot reach is
     * dedicated. */
    VOISIN_BUFFER_POOLED = 1 << 4,
};

typedef struct voisin_buffer_params {
    size_t size; /* Bytes; may be 0. The content starts undefined. */
    uint32_t flags;
    /* The buffer is for work queued on this stream from now on, or ordered after it. NULL: it is
     * ready for every stream when the call returns. */
    voisin_stream *stream;
    uint64_t reserved[4];
} voisin_buffer_params;

/* Bytes [offset, offset + size) of a buffer. */
typedef struct voisin_range {
    voisin_buffer *buffer;
    size_t offset;
    size_t size;
} voisin_range;

/* The memory is aligned to 256 bytes. A shader may read the whole word that holds its last byte. */
VOISIN_API voisin_status voisin_buffer_create(voisin_device *device,
                                              const voisin_buffer_params *params,
                                              voisin_buffer **out);

/* The memory is reused only after the work queued on `stream` so far. Pass NULL when no work that
 * uses the buffer is pending. Releasing a dedicated GPU buffer may wait for the whole device. */
VOISIN_API void voisin_buffer_release(voisin_buffer *buffer, voisin_stream *stream);

VOISIN_API size_t voisin_buffer_size(const voisin_buffer *buffer);

/* The flags that it was created with, and whichever of pooled and dedicated it is. */
VOISIN_API uint32_t voisin_buffer_flags(const voisin_buffer *buffer);

/* The address at which the device's own code reaches the buffer: a device pointer on CUDA, and a
 * buffer device address on Vulkan, which is of use to shaders alone. */
VOISIN_API void *voisin_buffer_address(const voisin_buffer *buffer);

/* NULL unless the buffer is host-readable or host-writable. */
VOISIN_API void *voisin_buffer_host_pointer(const voisin_buffer *buffer);

/* Copies from host memory, which must stay alive and unchanged until the stream has done it. */
VOISIN_API voisin_status voisin_buffer_write(voisin_stream *stream, voisin_range to,
                                             const void *from);

/* Copies to host memory, which holds the bytes once the stream has done it. This and a large write
 * may wait for the stream; a copy to or from a host-visible buffer never does. */
VOISIN_API voisin_status voisin_buffer_read(voisin_stream *stream, void *to, voisin_range from);

/* Copies between two ranges of equal size that do not overlap. */
VOISIN_API voisin_status voisin_buffer_copy(voisin_stream *stream, voisin_range to,
                                            voisin_range from);

/* Repeats a 32-bit word. The range's offset and size are multiples of 4. */
VOISIN_API voisin_status voisin_buffer_fill(voisin_stream *stream, voisin_range to, uint32_t word);

#endif
