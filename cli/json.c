#include "json.h"

#include <stdint.h>
#include <stdio.h>

#define REPLACEMENT 0xfffd

/* Decodes one character, and returns how many bytes it had. */
static int decode(const unsigned char *bytes, uint32_t *character)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *character = bytes[0] < 0x80 ? bytes[0] : REPLACEMENT;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 1;
    int size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t value = bytes[0] & (0x7fu >> size);
    for (int i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000))
        return 1;
    *character = value;
    return size;
}

void cli_json_text(const char *text)
{
    if (!*text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    while (*text) {
        uint32_t c;
        text += decode((const unsigned char *)text, &c);
        if (c == '"' || c == '\\')
            printf("\\%c", (int)c);
        else if (c >= ' ' && c <= '~')
            putchar((int)c);
        else if (c < 0x10000)
            printf("\\u%04x", c);
        else
            printf("\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10), 0xdc00 + (c & 0x3ff));
    }
    putchar('"');
}
