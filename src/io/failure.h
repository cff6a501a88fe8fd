/* Messages about files. */
#ifndef VS_IO_FAILURE_H
#define VS_IO_FAILURE_H

#include <errno.h>
#include <string.h>

#include "base/status.h"

/* "cannot open: Permission denied", for an errno value. */
static inline voisin_status vs_fail_system(const char *doing, int code)
{
    return vs_fail(code == ENOMEM ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_IO, "%s: %s", doing,
                   strerror(code));
}

/* Puts a file's name before the message of a failure. A long name keeps its end, and leaves room
 * for the cause. */
static inline voisin_status vs_name_failure(const char *path, voisin_status status)
{
    const size_t most = VS_MESSAGE_BYTES / 2;
    size_t size = strlen(path);
    if (status != VOISIN_OK)
        vs_set_message("%s%s: %s", size > most ? "..." : "",
                       size > most ? path + size - most : path, voisin_last_error());
    return status;
}

#endif
