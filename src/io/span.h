/* Runs of a file's bytes. They are not NUL-terminated, and nothing here depends on the locale. */
#ifndef VS_IO_SPAN_H
#define VS_IO_SPAN_H

#include <string.h>

#include <voisin/api.h>

typedef struct vs_span {
    const char *at;
    const char *end;
} vs_span;

typedef struct vs_quoted {
    char text[136];
} vs_quoted;

static inline vs_span vs_span_of(const char *text)
{
    return (vs_span){text, text + strlen(text)};
}

static inline size_t vs_span_size(vs_span span)
{
    return (size_t)(span.end - span.at);
}

static inline bool vs_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool vs_is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static inline bool vs_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool vs_is_line_end(char c)
{
    return c == '\n' || c == '\r';
}

/* Whether the span, in any letter case, is `word`, which is in lower case. */
bool vs_span_is(vs_span span, const char *word);

/* The same for a list of words that ends in NULL. */
bool vs_span_is_any(vs_span span, const char *const *words);

/* Drops `prefix` if the span starts with it. */
bool vs_span_take(vs_span *span, const char *prefix);

/* Drops leading blanks and line ends. */
void vs_span_skip_space(vs_span *span);

/* Takes a line and its end (LF, CRLF or CR), and returns the line. */
vs_span vs_span_take_line(vs_span *span);

/* Takes the next blank-separated word, which is empty when there is none. */
vs_span vs_span_take_word(vs_span *span);

/* Takes leading digits. Fails, taking nothing, without one or beyond int64. */
bool vs_span_take_count(vs_span *span, int64_t *count);

/* Whether the span is such digits and nothing else. */
bool vs_span_to_count(vs_span span, int64_t *count);

/* The span's start between quotes, for a message. Bytes that are not printable ASCII become \xNN,
 * so that a file cannot drive the terminal and look-alike characters show. */
vs_quoted vs_quote(vs_span span);

#endif
