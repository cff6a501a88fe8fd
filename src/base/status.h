/* Reporting failures. A function that fails returns a status, and sets the calling thread's error
 * message, which voisin_last_error returns. */
#ifndef VS_BASE_STATUS_H
#define VS_BASE_STATUS_H

#include <voisin/status.h>

#define VS_MESSAGE_BYTES 1024

/* Replaces this thread's message. voisin_last_error() may be among the arguments. */
void vs_set_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A copy of this thread's message. Code that cleans up after a failure saves and restores the
 * message, because the clean-up may fail too and would overwrite it. */
typedef struct vs_message {
    char text[VS_MESSAGE_BYTES];
} vs_message;

void vs_message_save(vs_message *saved);
void vs_message_restore(const vs_message *saved);

/* Sets the message and yields the status: `return vs_fail(VOISIN_ERROR_IO, "%s: ...", path);`. A
 * macro, so that static analysis sees which status comes back. */
#define vs_fail(status, ...) (vs_set_message(__VA_ARGS__), (status))

/* Returns from the enclosing function if `call` fails. Use it only where nothing needs
 * releasing. */
#define VS_TRY(call)                                                                               \
    do {                                                                                           \
        voisin_status tried_ = (call);                                                             \
        if (tried_ != VOISIN_OK)                                                                   \
            return tried_;                                                                         \
    } while (0)

/* Returns VOISIN_ERROR_INVALID, naming the argument, if it is NULL. */
#define VS_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return vs_fail(VOISIN_ERROR_INVALID, "%s: `%s` is NULL", vs_public_name(__func__),     \
                           #pointer);                                                              \
    } while (0)

/* Returns VOISIN_ERROR_INVALID if a parameter struct's `reserved` words are not zero, as they are
 * when a program sets a field from a newer release. */
#define VS_REQUIRE_KNOWN(params)                                                                   \
    VS_TRY(vs_check_reserved(__func__, (params)->reserved, sizeof(params)->reserved))

/* The name of a public function as it is, and "voisin" for any other. */
const char *vs_public_name(const char *function);

voisin_status vs_check_reserved(const char *function, const uint64_t *reserved, size_t bytes);

#endif
