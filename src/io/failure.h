/* Error messages about files. Readers and writers give the place and the cause, and the public call
 * then adds the file's name. */
#ifndef VS_IO_FAILURE_H
#define VS_IO_FAILURE_H

#include "base/status.h"
#include "io/span.h"

/* Fails because a file's content is not valid. */
#define vs_malformed(...) vs_fail(VOISIN_ERROR_FORMAT, __VA_ARGS__)

/* The ending of a plural noun: "s", or nothing for a count of 1. */
static inline const char *vs_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* If `status` is a failure, puts the file's name before the error message. A long name loses its
 * start, so that the cause still fits. */
static inline voisin_status vs_name_failure(const char *path, voisin_status status)
{
    const size_t most = VS_MESSAGE_BYTES / 2;
    size_t size = strlen(path);
    if (status != VOISIN_OK && size == 0)
        vs_set_message("the file's name is empty");
    else if (status != VOISIN_OK)
        vs_set_message("%s%s: %s", size > most ? "..." : "",
                       size > most ? path + size - most : path, voisin_last_error());
    return status;
}

#endif
