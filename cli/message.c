#include "message.h"

#include <stdarg.h>
#include <string.h>

#include "progress.h"

void cli_put_text(FILE *stream, const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < size; i++) {
        /* U+0080 to U+009F are controls too. */
        bool wide = bytes[i] == 0xc2 && i + 1 < size && (bytes[i + 1] & 0xe0) == 0x80;
        putc(wide || bytes[i] < ' ' || bytes[i] == 0x7f ? '?' : bytes[i], stream);
        i += wide;
    }
}

void cli_say(const char *format, ...)
{
    char text[16384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    cli_progress_clear();
    fputs("voisin: ", stderr);
    cli_put_text(stderr, text, strlen(text));
    fputc('\n', stderr);
    fflush(stderr);
}
