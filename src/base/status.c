/* Each thread's error message, and the public calls about statuses. */
#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/thread.h"

static vs_thread_key message_key;
static vs_once message_once = VS_ONCE_INIT;
static bool have_key;

/* Stored under the key when there is no memory for the real message. */
static const char lost[] = "out of host memory, even for this message";

static void drop_message(void *message)
{
    if (message != lost)
        free(message);
}

static void create_key(void)
{
    have_key = vs_thread_key_create(&message_key, drop_message);
}

void vs_set_message(const char *format, ...)
{
    char text[VS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    vs_run_once(&message_once, create_key);
    if (!have_key)
        return;
    char *message = vs_thread_key_get(message_key);
    if (!message || message == lost) {
        message = malloc(VS_MESSAGE_BYTES);
        if (!message || !vs_thread_key_set(message_key, message)) {
            free(message);
            (void)vs_thread_key_set(message_key, lost);
            return;
        }
    }
    memcpy(message, text, strlen(text) + 1);
}

const char *voisin_last_error(void)
{
    vs_run_once(&message_once, create_key);
    if (!have_key)
        return "no message: the process has used up its thread-specific keys";
    const char *message = vs_thread_key_get(message_key);
    return message ? message : "";
}

void vs_message_save(vs_message *saved)
{
    const char *message = voisin_last_error();
    memcpy(saved->text, message, strlen(message) + 1);
}

void vs_message_restore(const vs_message *saved)
{
    if (strcmp(saved->text, voisin_last_error()) != 0)
        vs_set_message("%s", saved->text);
}

voisin_status vs_fail_system(const char *doing, int code)
{
    return vs_fail(code == ENOMEM ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_IO, "%s: %s", doing,
                   strerror(code));
}

int voisin_status_errno(voisin_status status)
{
    switch (status) {
    case VOISIN_OK:
        return 0;
    case VOISIN_ERROR_INVALID:
        return -EINVAL;
    case VOISIN_ERROR_MEMORY:
        return -ENOMEM;
    case VOISIN_ERROR_UNAVAILABLE:
        return -ENODEV;
    case VOISIN_ERROR_UNSUPPORTED:
        return -ENOTSUP;
    case VOISIN_ERROR_FORMAT:
        return -EBADMSG;
    case VOISIN_ERROR_CANCELLED:
        return -ECANCELED;
    case VOISIN_ERROR_DEVICE:
    case VOISIN_ERROR_IO:
        break;
    }
    return -EIO;
}

const char *vs_public_name(const char *function)
{
    return strncmp(function, "voisin_", strlen("voisin_")) == 0 ? function : "voisin";
}

voisin_status vs_check_reserved(const char *function, const uint64_t *reserved, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof *reserved; i++)
        if (reserved[i])
            return vs_fail(VOISIN_ERROR_INVALID,
                           "%s: `reserved` is not zero. Zero the parameters first, or run with the "
                           "newer Voisin that the program was built for (this is %s)",
                           vs_public_name(function), voisin_version());
    return VOISIN_OK;
}
