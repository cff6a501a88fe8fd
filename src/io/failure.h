/* Messages about files. */
#ifndef VS_IO_FAILURE_H
#define VS_IO_FAILURE_H

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/status.h"

/* "cannot open: Permission denied", for an errno value. */
static inline voisin_status vs_fail_system(const char *doing, int code)
{
    return vs_fail(code == ENOMEM ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_IO, "%s: %s", doing,
                   strerror(code));
}

/* Refuses a path that is neither a file nor a named pipe. */
static inline voisin_status vs_check_readable(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return vs_fail_system("cannot open", errno);
    if (!S_ISREG(facts.st_mode) && !S_ISFIFO(facts.st_mode))
        return vs_fail(VOISIN_ERROR_IO, "is a %s, not a file",
                       S_ISDIR(facts.st_mode) ? "folder" : "device");
    return VOISIN_OK;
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
