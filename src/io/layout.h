/* The shape of a table of text, worked out from its first lines. Reading then holds every line to
 * it, so a wrong guess ends in a message about a line, not in wrong numbers. */
#ifndef VS_IO_LAYOUT_H
#define VS_IO_LAYOUT_H

#include "io/columns.h"
#include "io/fields.h"

typedef enum vs_role {
    VS_ROLE_UNPICKED, /* Left out by the caller's choice of columns. */
    VS_ROLE_VALUE,
    VS_ROLE_LABEL, /* Names the rows or their classes, and may hold anything. */
    VS_ROLE_TEXT,  /* Words, or nothing. A number in it is an error. */
} vs_role;

typedef struct vs_layout {
    char separator;
    char point;          /* The decimal mark. */
    bool labelled;       /* The first column is mostly text, whether it was picked or not. */
    bool all_marked;     /* Every row starts as a comment would, like "#ff0000,255,0,0". */
    bool fractions;      /* Some value has a decimal mark. */
    int64_t width;       /* Fields in a row... */
    int64_t model;       /* ...such as the one on this line. */
    vs_role *roles;      /* Of each of them. */
    int64_t least_width; /* Without the columns of text at the end. */
    int64_t *picks;      /* The columns to read, from 0, in order. */
    int64_t pick_count;
} vs_layout;

/* Fills a zeroed layout, to be released after a failure too. `lines` is scratch. */
voisin_status vs_layout_infer(vs_span text, const vs_columns *columns, vs_lines *lines,
                              vs_layout *layout);
void vs_layout_release(vs_layout *layout);

/* Whether the text could be a whole number with a thousands comma, as "1,234" could. */
bool vs_is_grouped(vs_span text);

#endif
