/* Ranges of buffers, for the runtime and the layers above it. */
#ifndef VS_RUNTIME_BUFFER_H
#define VS_RUNTIME_BUFFER_H

#include "runtime/driver.h"

/* Refuses a range, named by `what`, that is not within a buffer of this device. */
voisin_status vs_range_check(const voisin_device *device, voisin_range range, const char *what);

static inline void *vs_range_address(voisin_range range)
{
    return range.buffer->address ? (char *)range.buffer->address + range.offset : NULL;
}

static inline voisin_range vs_range_all(voisin_buffer *buffer)
{
    return (voisin_range){buffer, 0, buffer->size};
}

/* A buffer of the default kind, whose release waits for no other stream, for work on `stream`. */
voisin_status vs_buffer_pooled(voisin_stream *stream, size_t size, voisin_buffer **out);

#endif
