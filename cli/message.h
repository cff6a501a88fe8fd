/* Exit statuses, and messages on standard error. */
#ifndef CLI_MESSAGE_H
#define CLI_MESSAGE_H

#include <stdio.h>

#include <voisin/status.h>

typedef enum cli_status {
    CLI_DONE = 0,
    CLI_FAILED = 1,
    CLI_USAGE = 2,
} cli_status;

/* Writes text with each control character as "?": a file's name may hold anything. */
void cli_put_text(FILE *stream, const char *text, size_t size);

/* One line, after "voisin: ". */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each says why, and yields the status. */
#define cli_fail(...) (cli_say(__VA_ARGS__), CLI_FAILED)
#define cli_misuse(...) (cli_say(__VA_ARGS__), CLI_USAGE)

/* Returns a failure to the caller. Only for places where nothing needs releasing. */
#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        cli_status tried_ = (call);                                                                \
        if (tried_ != CLI_DONE)                                                                    \
            return tried_;                                                                         \
    } while (0)

/* What a call into the library comes to. A failure is told in the library's words. */
static inline cli_status cli_check(voisin_status status)
{
    return status == VOISIN_OK ? CLI_DONE : cli_fail("%s", voisin_last_error());
}

/* The same for a call whose arguments are known to be sound but for the rows of this file. */
static inline cli_status cli_check_rows(const char *path, voisin_status status)
{
    if (status == VOISIN_ERROR_INVALID)
        return cli_fail("%s: %s", path, voisin_last_error());
    return cli_check(status);
}

static inline const char *cli_plural(long long count)
{
    return count == 1 ? "" : "s";
}

#endif
