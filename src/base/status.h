/* Setting the per-thread message behind voisin_last_error. */
#ifndef VS_BASE_STATUS_H
#define VS_BASE_STATUS_H

#include <voisin/status.h>

#define VS_MESSAGE_BYTES 1024

/* Replaces this thread's message. voisin_last_error() may be among the arguments. */
void vs_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A copy of this thread's message, to put back after cleaning up with calls that may fail too. */
typedef struct vs_message {
    char text[VS_MESSAGE_BYTES];
} vs_message;

void vs_message_save(vs_message *saved);
void vs_message_restore(const vs_message *saved);

/* Sets the message and yields the status: `return vs_fail(VOISIN_ERROR_IO, "%s: ...", path);`. A
 * macro, so that static analysis sees which status comes back. */
#define vs_fail(status, ...) (vs_set_message(__VA_ARGS__), (status))

/* Returns a failure to the caller. Only for places where nothing needs releasing. */
#define VS_TRY(call)                                                                               \
    do {                                                                                           \
        voisin_status tried_ = (call);                                                             \
        if (tried_ != VOISIN_OK)                                                                   \
            return tried_;                                                                         \
    } while (0)

/* Refuses a NULL argument by name. */
#define VS_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return vs_fail(VOISIN_ERROR_INVALID, "%s: `%s` is NULL", __func__, #pointer);          \
    } while (0)

/* Refuses a parameter struct that sets a field which this release does not know. */
#define VS_REQUIRE_KNOWN(params)                                                                   \
    VS_TRY(vs_check_reserved(__func__, (params)->reserved, sizeof(params)->reserved))

voisin_status vs_check_reserved(const char *function, const uint64_t *reserved, size_t bytes);

#endif
