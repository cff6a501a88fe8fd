/* Reads delimited text: CSV, TSV, .txt and .xyz. Each line is a comment, part of the preamble above
 * the first row, a total, or a row. A line that is none of these fails the file. Whatever is
 * skipped is reported in a note. */

#include "io/vectors/text.h"
#include "base/alloc.h"
#include "base/status.h"
#include "io/vectors/format.h"
#include "io/vectors/number.h"

#define COMMENT_ADVICE "if the line is no row, start it with #"

/* The rows that are read before looking for columns of ids. */
#define ROWS_TO_JUDGE_IDS 256

/* Where blanks separate the fields, a label may contain blanks too, as in "New York 1 2". Joins
 * such a label into one field. */
static void join_label(vs_text_table *table)
{
    vs_lines *lines = &table->lines;
    int64_t extra = lines->count - table->layout.width;
    if (extra <= 0 || !table->layout.labelled || lines->separator != VS_BLANKS ||
        lines->comment_prefix)
        return;
    for (int64_t i = 1; i <= extra; i++)
        if (vs_text_kind_at(table, i) != VS_FIELD_WORD)
            return;
    lines->fields[0].text.end = lines->fields[extra].text.end;
    lines->count -= extra;
    memmove(lines->fields + 1, lines->fields + 1 + extra,
            (size_t)(lines->count - 1) * sizeof *lines->fields);
}

/* A line that starts like a comment but continues like a row is a row. Its first field may be a
 * label such as "#", or a spreadsheet's "#N/A", and neither must make the row vanish. */
static bool is_comment(const vs_text_table *table)
{
    const vs_lines *lines = &table->lines;
    if (!lines->comment_prefix)
        return false;
    if (!vs_text_has_row_width(table))
        return true;
    vs_field_counts counts = vs_text_count_values(table, 1);
    vs_span after = {lines->text.at + lines->comment_prefix, lines->fields[0].text.end};
    if (table->layout.labelled)
        return counts.of[VS_FIELD_NUMBER] < VS_MAX(counts.of[VS_FIELD_WORD], 1);
    if (after.at == after.end || !vs_is_letter(*after.at))
        return true;
    bool error_cell = after.end[-1] == '!' || after.end[-1] == '?' ||
                      vs_text_kind_at(table, 0) == VS_FIELD_MISSING;
    return !error_cell;
}

static voisin_status fail_at(const vs_text_table *table, int64_t column, const char *cause,
                             const char *advice)
{
    return vs_malformed("line %" PRId64 ", column %" PRId64 ": %s %s%s%s", table->lines.number,
                        column + 1, vs_quote(table->lines.fields[column].text).text, cause,
                        advice ? "; " : "", advice ? advice : "");
}

static voisin_status fail_value(const vs_text_table *table, int64_t column)
{
    vs_span text = table->lines.fields[column].text;
    switch (vs_text_kind_at(table, column)) {
    case VS_FIELD_EMPTY:
        return vs_malformed("line %" PRId64 ", column %" PRId64 ": the value is missing",
                            table->lines.number, column + 1);
    case VS_FIELD_NUMBER:
        if (vs_has_thousands_comma(text))
            return fail_at(table, column, "may have a thousands separator or a decimal comma",
                           "save numbers as 1234.5");
        return fail_at(table, column,
                       table->layout.decimal_mark == '.'
                           ? "has a decimal comma, but other values have a point"
                           : "has a point, but other values have a decimal comma",
                       "save numbers as 1234.5");
    case VS_FIELD_GARBLED:
        return fail_at(table, column, "is not a number",
                       "save numbers as -1234.5, with one kind of separator between them");
    default:
        return fail_at(table, column, "is not a number",
                       table->rows == 0 ? "correct it, " VS_COLUMNS_ADVICE " or, " COMMENT_ADVICE
                                        : "correct it, or " VS_COLUMNS_ADVICE);
    }
}

static voisin_status take_values(vs_text_table *table)
{
    const vs_text_layout *layout = &table->layout;
    vs_reader *reader = table->reader;
    if (table->rows == reader->rows.rows) {
        /* Rows of up to three dimensions are always read as float64. */
        bool precise = table->findings->float64 || layout->dims <= VS_POINT_COLUMNS;
        VS_TRY(vs_reader_resize(reader, precise ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32,
                                table->rows + table->rows / 2 + 1, layout->dims));
    }
    bool fits = true;
    for (int64_t i = 0; i < layout->dims; i++) {
        vs_span text = table->lines.fields[layout->dim_columns[i]].text;
        vs_decimal number;
        if (!vs_decimal_parse(text, layout->decimal_mark, &number))
            return fail_value(table, layout->dim_columns[i]);
        if (vs_number_overflows(text, number.value))
            return fail_at(table, layout->dim_columns[i], "is beyond the range of float32", NULL);
        fits &= reader->rows.type == VOISIN_TYPE_F64 || vs_decimal_fits_float32(&number);
        vs_reader_store(reader, table->rows * layout->dims + i, number.value);
    }
    if (!fits && !table->rounded) {
        table->rounded = true;
        table->rounded_row = table->rows;
    }
    table->rows++;
    return VOISIN_OK;
}

/* Asks for a new pass in float64 if float32 rounded one of the first `rows` rows. Rounding in a row
 * that was skipped as a total does not count. */
static void check_rounding(vs_text_table *table, int64_t rows)
{
    table->rounded &= table->rounded_row < table->rows;
    if (table->rounded && table->rounded_row < rows && !table->must_restart) {
        table->findings->float64 = true;
        table->must_restart = true;
    }
}

static voisin_status take_row(vs_text_table *table)
{
    const vs_lines *lines = &table->lines;
    const vs_text_layout *layout = &table->layout;
    if (!vs_text_has_row_width(table))
        return vs_malformed("line %" PRId64 ": %s has %" PRId64 " column%s, but line %" PRId64
                            " has %" PRId64 "; " COMMENT_ADVICE,
                            lines->number, vs_quote(lines->text).text, lines->count,
                            vs_plural(lines->count), layout->example_line, layout->width);
    vs_id_columns_check(table);
    VS_TRY(take_values(table));
    bool all_read = layout->dims == layout->width;
    for (int64_t i = 0; !all_read && i < VS_MIN(layout->width, lines->count); i++)
        if (layout->columns[i].role == VS_ROLE_TEXT && vs_text_kind_at(table, i) == VS_FIELD_NUMBER)
            return fail_at(table, i, "is a number in a column that began without any",
                           VS_COLUMNS_ADVICE);

    if (lines->comment_prefix && !layout->all_look_like_comments)
        vs_text_positions_add(&table->comment_like_rows, lines->number);
    vs_totals_check_row(table);
    if (table->rows == ROWS_TO_JUDGE_IDS)
        vs_id_columns_judge(table);
    check_rounding(table, table->rows - table->possible_totals.count);
    return VOISIN_OK;
}

static void note_columns(vs_text_table *table, vs_column_role role, const char *why)
{
    vs_text_positions columns = {0};
    for (int64_t i = 0; i < table->layout.width; i++)
        if (table->layout.columns[i].role == role)
            vs_text_positions_add(&columns, i + 1);
    vs_text_note(table, "skipped", "column", columns, why);
}

static voisin_status finish(vs_text_table *table)
{
    vs_reader *reader = table->reader;
    if (table->rows == 0)
        return vs_malformed("no line has numbers in the columns to read");
    vs_text_note(table, "skipped", "line", table->preamble, "header");
    vs_text_note(table, "skipped", "line", table->comments, "comment");
    note_columns(table, VS_ROLE_LABEL, "labels");
    note_columns(table, VS_ROLE_TEXT, "no numbers");
    note_columns(table, VS_ROLE_ID, "row numbers or ids; if not, " VS_COLUMNS_ADVICE);
    note_columns(table, VS_ROLE_EXTRA, "not x, y or z; for others, " VS_COLUMNS_ADVICE);
    vs_text_note(table, "read", "line", table->comment_like_rows,
                 "a row whose label starts as a comment does; if it is no row, remove it");
    int64_t with_totals = table->rows + table->totals.count;
    vs_totals_finish(table);
    if (table->row_count_line && table->declared_rows != table->rows &&
        table->declared_rows != with_totals)
        return vs_malformed("line %" PRId64
                            ": too short for a row, and as a count of rows it promises "
                            "%" PRId64 " where the file has %" PRId64,
                            table->row_count_line, table->declared_rows, table->rows);
    vs_id_columns_judge(table);
    vs_id_columns_note_doubts(table);
    check_rounding(table, table->rows);
    return vs_reader_resize(reader, reader->rows.type, table->rows, reader->rows.cols);
}

/* In files that have been joined, a header of numbers would pass for a row. */
static bool repeats_header(const vs_text_table *table)
{
    vs_span header = table->numbered_header, line = table->lines.text;
    return header.at && vs_span_size(line) == vs_span_size(header) &&
           memcmp(line.at, header.at, vs_span_size(line)) == 0;
}

static voisin_status take_line(vs_text_table *table)
{
    int64_t number = table->lines.number;
    join_label(table);
    if (is_comment(table)) {
        vs_text_positions_add(&table->comments, number);
        if (table->rows == 0)
            vs_preamble_take_comment(table);
    } else if (table->rows == 0 ? vs_preamble_take(table) : repeats_header(table)) {
        vs_text_positions_add(&table->preamble, number);
    } else if (vs_totals_lacks_id(table)) {
        vs_text_positions_add(&table->totals, number);
    } else {
        if (table->rows == 0)
            VS_TRY(vs_preamble_end(table));
        return take_row(table);
    }
    return VOISIN_OK;
}

static voisin_status take_lines(vs_text_table *table, vs_span text)
{
    vs_lines *lines = &table->lines;
    VS_TRY(vs_text_layout_infer(text, &table->reader->columns, lines, &table->layout));
    vs_lines_start(lines, text, table->layout.separator);
    while (!table->must_restart) {
        VS_TRY(vs_lines_next(lines));
        if (lines->count == 0)
            return finish(table);
        VS_TRY(take_line(table));
        VS_TRY(vs_reader_advance(table->reader, (vs_span){text.at, lines->rest.at}));
    }
    return VOISIN_OK;
}

static voisin_status read_table(vs_reader *reader, bool points)
{
    vs_span text = reader->bytes;
    if (vs_span_take(&text, "\xff\xfe") || vs_span_take(&text, "\xfe\xff"))
        return vs_malformed("byte 0: the text is UTF-16; save it as UTF-8");
    vs_span_take(&text, "\xef\xbb\xbf");
    /* There are few passes: float64 is chosen once, and an id column is found once and can then
     * only be withdrawn. */
    for (vs_text_findings findings = {0};;) {
        vs_text_table table = {.reader = reader, .points = points, .findings = &findings};
        voisin_status status = take_lines(&table, text);
        vs_text_layout_release(&table.layout);
        free(table.lines.fields);
        if (status != VOISIN_OK || !table.must_restart)
            return status;
        VS_TRY(vs_reader_restart(reader));
    }
}

voisin_status vs_text_read(vs_reader *reader)
{
    return read_table(reader, false);
}

voisin_status vs_xyz_read(vs_reader *reader)
{
    return read_table(reader, true);
}
