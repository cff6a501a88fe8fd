/* The state of one pass over a table of delimited text, shared by the files of the text parser:
 *
 *   text_fields.c     splits lines into fields
 *   text_layout.c     infers the separator, the width and the columns from the first lines
 *   text_preamble.c   handles the lines above the first row, such as titles and headers
 *   text_ids.c        finds columns of ids that no header names
 *   text_totals.c     finds rows that sum up the others
 *   text.c            classifies each line, and reads the rows
 *
 * A line is a line of the file, and a row is a line that is read as a vector. A column is a column
 * of the file, and a dimension is a column that is read.
 * docs/reference/vector-files.md gives the rules as users see them. */
#ifndef VS_IO_VECTORS_TEXT_H
#define VS_IO_VECTORS_TEXT_H

#include <inttypes.h>

#include "base/checked.h"
#include "base/type.h"
#include "io/vectors/text_layout.h"

#define VS_COLUMNS_ADVICE "pick the columns to read with --columns"

/* x, y and z. */
#define VS_POINT_COLUMNS 3

/* A summary of a set of line numbers or column numbers, for a note. */
typedef struct vs_text_positions {
    int64_t count;
    int64_t first;
    int64_t last;
} vs_text_positions;

/* A column that is skipped because its first rows look like ids. */
typedef struct vs_id_column {
    bool found;
    /* Its values count up by one from `first`. Otherwise they are any whole numbers. */
    bool counts;
    int64_t column;
    double first;
} vs_id_column;

/* What is learnt only from reading the rows. When a pass changes a finding, the pass is abandoned,
 * and the next one starts from the top with the new findings. */
typedef struct vs_text_findings {
    bool float64;        /* A value has digits that float32 does not hold. */
    bool ids_judged;     /* The first rows have been checked for id columns. */
    vs_id_column ids[2]; /* For the first and the last column of numbers. */
} vs_text_findings;

typedef struct vs_text_table {
    vs_reader *reader;
    vs_text_findings *findings;
    bool must_restart;   /* The findings have changed during this pass. */
    bool points;         /* An .xyz file: only x, y and z are dimensions. */
    bool rounded;        /* Storing a value as float32 has lost digits. */
    int64_t rounded_row; /* The first row in which that happened. */
    vs_lines lines;
    vs_text_layout layout;
    int64_t rows;

    vs_text_positions comments;
    vs_text_positions comment_like_rows; /* Rows whose label starts as a comment does. */

    vs_text_positions preamble;
    int64_t names;    /* Fields in the preamble's last line if all are words, and otherwise 0. */
    bool has_header;  /* A line of the preamble names the columns. */
    bool first_named; /* The header names the first column. pandas leaves its index unnamed. */
    vs_span numbered_header; /* The header's text, if it numbers the columns. */
    int64_t row_count_line;  /* The line that declares the number of rows, or 0. */
    int64_t declared_rows;

    vs_text_positions totals; /* Lines that were skipped as totals. */
    /* The lines of the latest rows, if their labels suggest totals. */
    vs_text_positions possible_totals;
    /* One of those labels is a word such as "Total", not just empty. */
    bool possible_totals_labelled;
    int64_t possible_top_total; /* The first row's line if it is labelled as a total, or 0. */
    int64_t section_start;      /* The row after the latest one that is labelled as a total. */
} vs_text_table;

static inline void vs_text_positions_add(vs_text_positions *positions, int64_t number)
{
    if (positions->count++ == 0 || number < positions->first)
        positions->first = number;
    if (number > positions->last)
        positions->last = number;
}

/* Whether the caller selected the columns. If so, no column is skipped by guessing. */
static inline bool vs_text_has_selection(const vs_text_table *table)
{
    return table->reader->columns.ranges != NULL;
}

/* A value that has been read. */
static inline double vs_text_value(const vs_text_table *table, int64_t row, int64_t dim)
{
    const voisin_array *rows = &table->reader->rows;
    return vs_type_load(rows->type, rows->data, row * rows->cols + dim);
}

/* The kind of field that the current line has in a column. */
static inline vs_field_kind vs_text_kind_at(const vs_text_table *table, int64_t column)
{
    const vs_lines *lines = &table->lines;
    return column < lines->count ? vs_field_classify(lines->fields[column].text) : VS_FIELD_EMPTY;
}

/* Whether the current line is as wide as a row. It may have more fields if those are empty, and
 * fewer if the missing columns hold only text. */
static inline bool vs_text_has_row_width(const vs_text_table *table)
{
    for (int64_t i = table->layout.width; i < table->lines.count; i++)
        if (vs_text_kind_at(table, i) != VS_FIELD_EMPTY)
            return false;
    return table->lines.count >= table->layout.least_width;
}

/* Counts the kinds of field that the current line has in the columns that are read, from column
 * `first` on. */
static inline vs_field_counts vs_text_count_values(const vs_text_table *table, int64_t first)
{
    vs_field_counts counts = {0};
    for (int64_t i = first; i < VS_MIN(table->layout.width, table->lines.count); i++)
        if (table->layout.columns[i].role == VS_ROLE_VALUE)
            counts.of[vs_text_kind_at(table, i)]++;
    return counts;
}

/* Adds a note such as "skipped line 1 (header)" or "skipped 3 columns from column 4 to 9 (no
 * numbers)". Adds nothing if `positions` is empty. */
static inline void vs_text_note(vs_text_table *table, const char *verb, const char *noun,
                                vs_text_positions positions, const char *why)
{
    if (positions.count == 1)
        vs_reader_note(table->reader, "%s %s %" PRId64 " (%s)", verb, noun, positions.first, why);
    else if (positions.count > 1)
        vs_reader_note(table->reader, "%s %" PRId64 " %ss from %s %" PRId64 " to %" PRId64 " (%s)",
                       verb, positions.count, noun, noun, positions.first, positions.last, why);
}

/* text_preamble.c */

/* Called for each line until the first row. Returns whether the current line is a title, a header,
 * units or the like. In doubt it returns false, since a line that is wrongly taken for a row then
 * fails with a message. */
bool vs_preamble_take(vs_text_table *table);

/* Remembers the names in a comment above the first row, if it has one for each column. */
void vs_preamble_take_comment(vs_text_table *table);

/* Decides which columns are read, on reaching the first row. */
voisin_status vs_preamble_end(vs_text_table *table);

/* text_ids.c */

/* Looks for columns of ids in the rows so far, unless that has been done. */
void vs_id_columns_judge(vs_text_table *table);

/* Called before the current line is read as a row. Withdraws the finding of an id column if the
 * line contradicts it. */
void vs_id_columns_check(vs_text_table *table);

/* Adds a note about each column that was read but may hold ids. */
void vs_id_columns_note_doubts(vs_text_table *table);

/* text_totals.c */

/* Whether the current line is labelled as a total and has no id where the rows have one. Such a
 * line is a total, whatever its numbers. */
bool vs_totals_lacks_id(const vs_text_table *table);

/* Called after the current line is read as a row. Removes that row if it is a subtotal. */
void vs_totals_check_row(vs_text_table *table);

/* Removes totals from the top and the bottom of the table, and adds notes about the lines that were
 * skipped as totals or may be totals. */
void vs_totals_finish(vs_text_table *table);

#endif
