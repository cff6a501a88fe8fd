/* How calls fail. The library never aborts, exits or prints. */
#ifndef VOISIN_STATUS_H
#define VOISIN_STATUS_H

#include <voisin/api.h>

typedef enum voisin_status {
    VOISIN_OK = 0,
    VOISIN_ERROR_INVALID = 1,     /* A bad argument or bad data. */
    VOISIN_ERROR_MEMORY = 2,      /* Out of host or device memory, or over the budget. */
    VOISIN_ERROR_UNAVAILABLE = 3, /* No such device, no driver, or no kernel image for it. */
    VOISIN_ERROR_UNSUPPORTED = 4, /* A sound request that this device or build cannot honour. */
    VOISIN_ERROR_DEVICE = 5,      /* The driver failed; the message has its own code. */
    VOISIN_ERROR_IO = 6,          /* A file could not be opened, read or written. */
    VOISIN_ERROR_FORMAT = 7,      /* A file's content is damaged or not understood. */
    VOISIN_ERROR_CANCELLED = 8,   /* A progress callback asked to stop. */
} voisin_status;

/* What failed in this thread's latest failed call; never NULL. The text is valid until the thread's
 * next call into the library, other than a release. */
VOISIN_API const char *voisin_last_error(void);

/* 0 for VOISIN_OK, else a negative errno value: -EINVAL, -ENOMEM, -ENODEV, -ENOTSUP, -EIO (device
 * and file), -EBADMSG or -ECANCELED. */
VOISIN_API int voisin_status_errno(voisin_status status);

#endif
