/* Infers a table's separator, width, decimal mark and numeric columns from a sample of its
 * lines. */
#include "io/vectors/text_layout.h"

#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "io/vectors/number.h"
#include "io/vectors/text.h"

/* The sample is the first lines that hold a digit: this many, or fewer when they are long. */
#define SAMPLE_LINES 256
#define SAMPLE_LEAST_LINES 16
#define SAMPLE_BYTES ((size_t)1 << 18)
/* With fewer rows than this, every label may end in a number by chance. */
#define LEAST_GLUED 4

typedef struct line_sample {
    vs_span text;
    vs_lines *lines;
    bool with_comments; /* The sample includes the lines that look like comments. */
    int64_t count;
    size_t bytes;
} line_sample;

/* How well one candidate separator splits the sample. */
typedef struct separator_trial {
    char separator;
    int64_t lines;
    int64_t cut; /* Lines that it splits into several fields, not all of them words. */
    int64_t numbers;
    int64_t broken;  /* Fields that look partly like a number but are not one. */
    int64_t garbled; /* The broken fields that have no letters. */
} separator_trial;

/* What the sample has in one column. */
typedef struct column_counts {
    uint16_t of[VS_FIELD_KINDS];
    uint16_t glued;   /* Fields of text that end in a number, after another separator. */
    uint16_t indexed; /* Fields such as "3:0.5". */
    bool point;
    bool comma;            /* A number has a comma that cannot be a thousands separator. */
    bool any_decimal_mark; /* A number has a point, or any comma. */
} column_counts;

static void sample_start(line_sample *from, char separator)
{
    vs_lines_start(from->lines, from->text, separator);
    from->count = 0;
    from->bytes = 0;
}

static bool has_digit(vs_span text)
{
    while (text.at < text.end && !vs_is_digit(*text.at))
        text.at++;
    return text.at < text.end;
}

/* Moves to the sample's next line. Returns false at the end of the sample, and after a failure. */
static bool sample_next(line_sample *from, voisin_status *status)
{
    vs_lines *lines = from->lines;
    if (from->count == SAMPLE_LINES ||
        (from->count >= SAMPLE_LEAST_LINES && from->bytes > SAMPLE_BYTES))
        return false;
    while ((*status = vs_lines_next(lines)) == VOISIN_OK && lines->count > 0)
        if ((from->with_comments || !lines->comment_prefix) && has_digit(lines->text)) {
            from->count++;
            from->bytes += vs_span_size(lines->text);
            return true;
        }
    return false;
}

static voisin_status try_separator(line_sample *from, char separator, separator_trial *result)
{
    voisin_status status = VOISIN_OK;
    *result = (separator_trial){.separator = separator};
    for (sample_start(from, separator); sample_next(from, &status);) {
        vs_field_counts counts = vs_lines_count_kinds(from->lines);
        result->lines++;
        result->cut += from->lines->count > 1 && counts.of[VS_FIELD_WORD] < from->lines->count;
        result->numbers += counts.of[VS_FIELD_NUMBER];
        result->garbled += counts.of[VS_FIELD_GARBLED];
        result->broken += counts.of[VS_FIELD_GARBLED] + counts.of[VS_FIELD_QUANTITY];
    }
    return status;
}

static int64_t score(const separator_trial *result)
{
    return result->numbers - result->broken;
}

/* Finding more numbers is no gain if they are fragments of real ones, as when commas split "1
 * 234,5;5 678,1". */
static bool beats(const separator_trial *next, const separator_trial *best)
{
    return score(next) > score(best) && (next->broken == 0 || next->broken < best->broken);
}

/* A separator that stands between numbers in most rows wins over blanks, because blanks also occur
 * inside labels ("Sample 2") and numbers ("1 234"). The comma can still lose to blanks, since it
 * may be a decimal mark: "1,5 2,5". */
static voisin_status choose_separator(line_sample *from, char *separator)
{
    separator_trial blanks;
    VS_TRY(try_separator(from, VS_BLANKS, &blanks));
    separator_trial best = blanks;
    for (const char *candidate = "\t;,|"; *candidate; candidate++) {
        separator_trial next;
        VS_TRY(try_separator(from, *candidate, &next));
        bool common = 2 * next.cut > next.lines || blanks.numbers < next.numbers;
        bool between_numbers = next.numbers > 0 || next.broken >= 2 * next.cut;
        if (next.cut > 0 && common && between_numbers &&
            (best.separator == VS_BLANKS || beats(&next, &best)))
            best = next;
    }
    if (best.separator == ',' && best.garbled > 0 && score(&blanks) > score(&best))
        best = blanks;
    *separator = best.separator;
    return VOISIN_OK;
}

/* Groups the sample's lines by their number of fields, and takes the width of the group that holds
 * the most numbers. If no line has a number, the width stays 0. */
static voisin_status choose_width(line_sample *from, vs_text_layout *layout)
{
    struct {
        int64_t width, line, numbers;
    } seen[SAMPLE_LINES];
    size_t count = 0;
    int64_t most = 0;
    voisin_status status = VOISIN_OK;
    for (sample_start(from, layout->separator); sample_next(from, &status);) {
        size_t i = 0;
        while (i < count && seen[i].width != from->lines->count)
            i++;
        if (i == count) {
            seen[count].width = from->lines->count;
            seen[count++].numbers = 0;
        }
        if (seen[i].numbers == 0)
            seen[i].line = from->lines->number;
        vs_field_counts counts = vs_lines_count_kinds(from->lines);
        seen[i].numbers += counts.of[VS_FIELD_NUMBER] + counts.of[VS_FIELD_GARBLED];
        if (seen[i].numbers > most) {
            most = seen[i].numbers;
            layout->width = seen[i].width;
            layout->example_line = seen[i].line;
        }
    }
    return status;
}

bool vs_has_thousands_comma(vs_span text)
{
    if (!vs_span_take(&text, "-"))
        vs_span_take(&text, "+");
    size_t size = vs_span_size(text);
    if (size < 5 || size > 7 || *text.at == '0' || text.end[-4] != ',')
        return false;
    int64_t part;
    return vs_span_to_count((vs_span){text.at, text.end - 4}, &part) &&
           vs_span_to_count((vs_span){text.end - 3, text.end}, &part);
}

static void count_number(vs_span text, vs_text_column *column)
{
    double value = 0;
    int64_t digits;
    if (!vs_number_parse(text, '.', &value))
        vs_number_parse(text, ',', &value);
    if (!vs_span_take(&text, "-"))
        vs_span_take(&text, "+");
    column->numbers++;
    column->floats +=
        isfinite(value) && !(vs_span_to_count(text, &digits) || fabs(value) >= 0x1p63);
    column->fractional |= value > floor(value);
}

/* The number that ends the text, after one of the `marks`. Its `at` is NULL if there is none. */
static vs_span last_number(vs_span text, const char *marks)
{
    vs_span rest = {text.end, text.end};
    while (rest.at > text.at && !strchr(marks, rest.at[-1]))
        rest.at--;
    if (rest.at == text.at)
        return (vs_span){0};
    vs_span_skip_space(&rest);
    return vs_field_classify(rest) == VS_FIELD_NUMBER ? rest : (vs_span){0};
}

/* After a space, a whole number is usually part of a name, as in "Sample 2". */
static bool is_glued(vs_field field)
{
    vs_span spaced = last_number(field.text, " ");
    return !field.quoted && (last_number(field.text, "\t;|").at ||
                             (spaced.at && memchr(spaced.at, '.', vs_span_size(spaced))));
}

static void count_line(const vs_lines *lines, vs_text_layout *layout, column_counts *columns)
{
    layout->sampled++;
    layout->progression_lines += vs_lines_progression(lines).step > 0;
    for (int64_t i = 0; i < lines->count; i++) {
        vs_span text = lines->fields[i].text;
        vs_field_kind kind = vs_field_classify(text);
        bool point = kind == VS_FIELD_NUMBER && memchr(text.at, '.', vs_span_size(text));
        bool comma = kind == VS_FIELD_NUMBER && memchr(text.at, ',', vs_span_size(text));
        columns[i].of[kind]++;
        columns[i].glued += i == 0 && is_glued(lines->fields[i]);
        columns[i].indexed +=
            kind != VS_FIELD_EMPTY && vs_is_digit(*text.at) && last_number(text, ":").at;
        columns[i].point |= point;
        columns[i].comma |= comma && !vs_has_thousands_comma(text);
        columns[i].any_decimal_mark |= point || comma;
        layout->columns[i].words += kind == VS_FIELD_WORD || kind == VS_FIELD_QUANTITY;
        if (kind == VS_FIELD_NUMBER)
            count_number(text, &layout->columns[i]);
    }
}

static voisin_status count_columns(line_sample *from, vs_text_layout *layout,
                                   column_counts *columns)
{
    const vs_lines *lines = from->lines;
    bool row_names = layout->width > 1;
    voisin_status status = VOISIN_OK;
    for (sample_start(from, layout->separator); sample_next(from, &status);) {
        if (lines->count != layout->width)
            continue;
        vs_field_counts counts = vs_lines_count_kinds(lines);
        if (counts.of[VS_FIELD_NUMBER] + counts.of[VS_FIELD_GARBLED] == 0)
            continue;
        count_line(lines, layout, columns);
        /* R writes its row numbers in quotes, and its values without. */
        int64_t number;
        row_names = row_names && lines->fields[0].quoted && !lines->fields[1].quoted &&
                    vs_span_to_count(lines->fields[0].text, &number);
    }
    const uint16_t *first = columns[0].of;
    layout->labelled =
        row_names || first[VS_FIELD_WORD] + first[VS_FIELD_QUANTITY] > first[VS_FIELD_NUMBER];
    return status;
}

/* A column of malformed numbers is read too, so that the error message says what is wrong with
 * it. */
static void read_numeric_columns(vs_text_layout *layout, const column_counts *columns)
{
    for (int64_t i = 0; i < layout->width; i++) {
        const uint16_t *of = columns[i].of;
        bool numeric = of[VS_FIELD_NUMBER] ||
                       (!of[VS_FIELD_WORD] && of[VS_FIELD_GARBLED] + of[VS_FIELD_QUANTITY]);
        layout->columns[i].role = i == 0 && layout->labelled ? VS_ROLE_LABEL
                                  : numeric                  ? VS_ROLE_VALUE
                                                             : VS_ROLE_TEXT;
        if (layout->columns[i].role == VS_ROLE_VALUE)
            layout->dim_columns[layout->dims++] = i;
    }
}

/* Refuses a table whose values would be skipped as text. */
static voisin_status check_skipped(const vs_text_layout *layout, const column_counts *columns)
{
    if (layout->labelled && layout->sampled >= LEAST_GLUED && columns[0].glued == layout->sampled)
        return vs_malformed("line %" PRId64 ": column 1 ends in a number, as if another separator "
                            "stood before the first value; use one kind of separator or, if that "
                            "column is only a label, " VS_COLUMNS_ADVICE,
                            layout->example_line);
    bool sparse = layout->separator == VS_BLANKS && layout->dims == 1 && layout->width > 2;
    for (int64_t i = 1; sparse && i < layout->width; i++)
        sparse = columns[i].indexed == layout->sampled;
    if (sparse)
        return vs_malformed("line %" PRId64 ": the values are sparse, written as column:value; "
                            "save every column of each row as a plain number",
                            layout->example_line);
    return VOISIN_OK;
}

static voisin_status read_selected_columns(vs_text_layout *layout,
                                           const vs_column_selection *chosen)
{
    for (size_t i = 0; i < chosen->count; i++) {
        vs_column_range range = chosen->ranges[i];
        int64_t last = vs_column_range_last(range, layout->width);
        if (last > layout->width)
            return vs_malformed("column %" PRId64 " is asked for, but line %" PRId64
                                " has only %" PRId64,
                                last, layout->example_line, layout->width);
        for (int64_t column = range.first - 1; column < last; column++) {
            layout->columns[column].role = VS_ROLE_VALUE;
            layout->dim_columns[layout->dims++] = column;
        }
    }
    return VOISIN_OK;
}

static void choose_decimal_mark(vs_text_layout *layout, const column_counts *columns)
{
    bool point = false;
    bool comma = false;
    for (int64_t i = 0; i < layout->dims; i++) {
        const column_counts *column = &columns[layout->dim_columns[i]];
        point |= column->point;
        comma |= column->comma;
        layout->fractions |= column->any_decimal_mark;
    }
    layout->decimal_mark = comma && !point ? ',' : '.';
}

static voisin_status choose_columns(line_sample *from, const vs_column_selection *chosen,
                                    vs_text_layout *layout)
{
    size_t width = (size_t)layout->width;
    column_counts *columns = vs_calloc(width, sizeof *columns);
    layout->columns = vs_calloc(width, sizeof *layout->columns);
    layout->dim_columns = vs_calloc(width, sizeof *layout->dim_columns);
    voisin_status status = columns && layout->columns && layout->dim_columns
                               ? count_columns(from, layout, columns)
                               : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK && chosen->ranges) {
        status = read_selected_columns(layout, chosen);
    } else if (status == VOISIN_OK) {
        read_numeric_columns(layout, columns);
        status = check_skipped(layout, columns);
    }
    if (status == VOISIN_OK)
        choose_decimal_mark(layout, columns);
    free(columns);
    return status;
}

static voisin_status fail_without_rows(vs_span text)
{
    vs_span_skip_space(&text);
    if (text.at == text.end)
        return vs_malformed("the file is blank");
    return vs_malformed("found no row of numbers separated by commas, semicolons, tabs or spaces; "
                        "the file starts with %s",
                        vs_quote(vs_span_take_line(&text)).text);
}

voisin_status vs_text_layout_infer(vs_span text, const vs_column_selection *columns,
                                   vs_lines *lines, vs_text_layout *layout)
{
    line_sample from = {.text = text, .lines = lines};
    for (int pass = 0; pass < 2 && layout->width == 0; pass++) {
        layout->all_look_like_comments = from.with_comments = pass == 1;
        VS_TRY(choose_separator(&from, &layout->separator));
        VS_TRY(choose_width(&from, layout));
    }
    /* Comments that contain numbers are not a table, but lines such as "#a1,2,3" are. */
    if (layout->width == 0 || (layout->all_look_like_comments && layout->separator == VS_BLANKS))
        return fail_without_rows(text);
    VS_TRY(choose_columns(&from, columns, layout));
    if (layout->dims == 0)
        return fail_without_rows(text);
    layout->least_width = layout->width;
    while (layout->columns[layout->least_width - 1].role == VS_ROLE_TEXT)
        layout->least_width--;
    return VOISIN_OK;
}

void vs_text_layout_release(vs_text_layout *layout)
{
    free(layout->columns);
    free(layout->dim_columns);
}
