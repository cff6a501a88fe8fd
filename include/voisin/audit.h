/* The audit: what did some code, Voisin's or anyone's, leave changed for the rest of the process?
 *
 * Take a snapshot before the code and one after it, on the same thread, and compare them. A
 * snapshot holds the thread's floating-point control bits, whether Vulkan is loaded and, once the
 * CUDA driver is running, the thread's current context and capture mode, and for each active
 * primary context its flags, limits, cache configuration, current memory pool with its attributes,
 * and sticky error. */
#ifndef VOISIN_AUDIT_H
#define VOISIN_AUDIT_H

#include <voisin/status.h>

typedef struct voisin_audit voisin_audit;

typedef enum voisin_finding {
    /* Something that other code in the process relies on is no longer as it was. */
    VOISIN_FINDING_CHANGE = 0,
    /* Worth knowing, but no fault in itself: a driver started, a primary context became active,
     * or a GPU's free memory differs, which other processes can cause too. */
    VOISIN_FINDING_NOTE = 1,
} voisin_finding;

/* `words` is one line for people to read, valid during the call. */
typedef void voisin_audit_listener(void *user, voisin_finding finding, const char *words);

/* Takes a snapshot. Never loads or starts the driver, creates a context, waits for a stream or
 * changes a setting. No other thread may be destroying a primary context meanwhile. */
VOISIN_API voisin_status voisin_audit_take(voisin_audit **out);

VOISIN_API void voisin_audit_release(voisin_audit *audit);

/* Tells `listener` each change and then each note, and counts the changes. `listener` and `changes`
 * may each be NULL. Snapshots that two different threads took are refused. */
VOISIN_API voisin_status voisin_audit_compare(const voisin_audit *before, const voisin_audit *after,
                                              voisin_audit_listener *listener, void *user,
                                              size_t *changes);

#endif
