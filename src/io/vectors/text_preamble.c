/* The preamble of a text table: the lines above its first row, such as titles, a count of rows, a
 * header and units. The header's names then decide which columns are read. */

#include "base/status.h"
#include "io/vectors/text.h"

/* With this many columns that count up by one, or this many rows of floats below them, a line of
 * whole numbers is taken for a header. */
#define MANY 16

/* Whole names of columns that are never dimensions. */
static const char *const labels[] = {"id",    "idx",    "index",      "name", "label",
                                     "class", "target", "unnamed: 0", NULL};

/* Whole names of ids. The last three are what pandas calls an index that it has saved before. */
static const char *const ids[] = {"#",        "no",           "no.",     "nr",
                                  "nr.",      "row",          "rownum",  "rowname",
                                  "rownames", "pid",          "fid",     "oid",
                                  "gid",      "qid",          "nid",     "pmid",
                                  "cluster",  "unnamed: 0.1", "level_0", "__index_level_0__",
                                  NULL};

/* A name that ends with one of these words is an id. */
static const char *const id_endings[] = {"id",   "ids",  "idx",   "key",    "pk", "uid",
                                         "uuid", "guid", "label", "labels", NULL};

/* These words make an id only after one of `row_nouns`: "row_index" is an id, and "heat_index" is
 * not. */
static const char *const number_endings[] = {"index", "number", "num", "no", "nr", NULL};

/* Nouns for what a row may stand for. They also tell "userid" from "valid". */
static const char *const row_nouns[] = {
    "row",      "line",    "record",   "doc",     "document", "user",    "item",
    "object",   "point",   "pt",       "node",    "vertex",   "sample",  "image",
    "img",      "frame",   "file",     "chunk",   "query",    "vector",  "product",
    "customer", "client",  "order",    "movie",   "track",    "patient", "subject",
    "case",     "class",   "cluster",  "session", "serial",   "page",    "post",
    "person",   "student", "employee", "account", "event",    "station", NULL};

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool in_word(char c)
{
    return vs_is_letter(c) || vs_is_digit(c) || (unsigned char)c > 127;
}

/* Takes the next word of "doc_id", "user-id" or "docId". It is empty when there is none. */
static vs_span take_word(vs_span *text)
{
    while (text->at < text->end && !in_word(*text->at))
        text->at++;
    const char *start = text->at;
    while (text->at < text->end && in_word(*text->at) &&
           !(text->at > start && is_upper(*text->at) && !is_upper(text->at[-1])))
        text->at++;
    return (vs_span){start, text->at};
}

static bool is_noun_then_id(vs_span word)
{
    return vs_span_size(word) > 2 && vs_span_is((vs_span){word.end - 2, word.end}, "id") &&
           vs_span_is_any((vs_span){word.at, word.end - 2}, row_nouns);
}

static vs_column_name classify_name(vs_span text)
{
    if (vs_span_is_any(text, labels))
        return VS_NAME_LABEL;
    if (vs_span_is_any(text, ids))
        return VS_NAME_ID;
    vs_span first = take_word(&text);
    vs_span last = first;
    vs_span before_last = {first.at, first.at};
    for (vs_span word = take_word(&text); word.at < word.end; word = take_word(&text)) {
        before_last = last;
        last = word;
    }
    if (vs_span_is(first, "id") || vs_span_is_any(last, id_endings) || is_noun_then_id(last) ||
        (vs_span_is_any(last, number_endings) && vs_span_is_any(before_last, row_nouns)))
        return VS_NAME_ID;
    return vs_span_is(first, "x")   ? VS_NAME_X
           : vs_span_is(first, "y") ? VS_NAME_Y
           : vs_span_is(first, "z") ? VS_NAME_Z
                                    : VS_NAME_OTHER;
}

/* Takes a line that declares the table's size: "ROWS", as above a list of points, or "ROWS
 * DIMENSIONS", as word2vec writes. Returns false for any other line. */
static bool take_row_count(vs_text_table *table)
{
    const vs_lines *lines = &table->lines;
    vs_text_layout *layout = &table->layout;
    int64_t cols = layout->width - layout->labelled;
    int64_t given = cols;
    if (table->row_count_line || lines->count > 2 ||
        (lines->count == 2 && !vs_span_to_count(lines->fields[1].text, &given)))
        return false;
    /* In word2vec's format each row starts with a word, which may itself be a number, as in
     * node2vec's files. */
    bool numbered = given == layout->width - 1 && layout->separator == VS_BLANKS &&
                    layout->columns[0].floats == 0 && layout->columns[layout->width - 1].floats > 0;
    if ((given != cols && !numbered) ||
        !vs_span_to_count(lines->fields[0].text, &table->declared_rows))
        return false;
    if (numbered)
        layout->columns[0].name = VS_NAME_LABEL;
    table->row_count_line = lines->number;
    return true;
}

/* Takes the first line of scikit-learn's data sets: "ROWS,FEATURES" and then the names of the
 * classes. Each row below has its features and then the number of its class. */
static bool take_counts_and_classes(vs_text_table *table)
{
    const vs_lines *lines = &table->lines;
    vs_text_layout *layout = &table->layout;
    vs_field_counts all = vs_lines_count_kinds(lines);
    int64_t classes = all.of[VS_FIELD_WORD], features;
    if (table->row_count_line || classes < 2 ||
        classes + all.of[VS_FIELD_EMPTY] != lines->count - 2 || layout->least_width < 3 ||
        layout->columns[2].numbers <= layout->columns[2].words ||
        !vs_span_to_count(lines->fields[1].text, &features) ||
        features != layout->least_width - 1 ||
        !vs_span_to_count(lines->fields[0].text, &table->declared_rows))
        return false;
    layout->columns[features].name = VS_NAME_LABEL;
    table->row_count_line = lines->number;
    return true;
}

/* For a line above the first row that is not as wide as a row: whether it is a title or
 * metadata. */
static bool take_title(vs_text_table *table)
{
    vs_field_counts all = vs_lines_count_kinds(&table->lines);
    int64_t words = all.of[VS_FIELD_WORD];
    int64_t numbers = all.of[VS_FIELD_NUMBER] + all.of[VS_FIELD_GARBLED];
    table->names = words == table->lines.count ? words : 0;
    vs_field_kind first = vs_text_kind_at(table, 0);
    if (first == VS_FIELD_NUMBER || first == VS_FIELD_GARBLED)
        return take_row_count(table);
    if (numbers == 0 || numbers < words)
        return true;
    return !table->has_header && numbers == words && 2 * numbers < table->layout.dims;
}

static bool names_ids(vs_column_name name)
{
    return name == VS_NAME_LABEL || name == VS_NAME_ID;
}

static void take_names(vs_text_table *table)
{
    vs_text_layout *layout = &table->layout;
    /* pandas leaves each level of its index unnamed. */
    int64_t levels = 0;
    while (levels < layout->least_width && vs_text_kind_at(table, levels) == VS_FIELD_EMPTY)
        levels++;
    levels = layout->least_width - levels >= 2 && !table->has_header ? levels : 0;
    for (int64_t i = levels > 1 ? levels : 1; i < layout->least_width; i++)
        if (layout->columns[i].role == VS_ROLE_VALUE && vs_text_kind_at(table, i) == VS_FIELD_EMPTY)
            return; /* Not a header, but a title that a spreadsheet padded with empty fields. */
    table->has_header = true;
    table->first_named |= vs_text_kind_at(table, 0) != VS_FIELD_EMPTY;
    for (int64_t i = 0; i < layout->least_width; i++) {
        vs_text_column *column = &layout->columns[i];
        vs_field_kind kind = vs_text_kind_at(table, i);
        if (i > 0 && i < levels)
            column->name = VS_NAME_ID;
        /* A second header line, of units or the like, does not override the first one's names. */
        if (column->name <= VS_NAME_OTHER && kind != VS_FIELD_EMPTY && kind != VS_FIELD_NUMBER)
            column->name = classify_name(table->lines.fields[i].text);
        /* If the column's only number was in the header, the column is text. */
        if (kind == VS_FIELD_NUMBER && column->numbers == 1 && column->words > 0 &&
            column->role == VS_ROLE_VALUE && !vs_text_has_selection(table))
            column->role = VS_ROLE_TEXT;
    }
}

/* The number of sampled rows besides the current line, if they are written as floats: that is, if
 * nearly every value has a decimal mark, as 3.0 does. Otherwise 0. */
static int64_t rows_of_floats(const vs_text_layout *layout)
{
    int64_t columns = 0, numbers = 0, floats = 0;
    for (int64_t i = 0; i < layout->width; i++) {
        const vs_text_column *column = &layout->columns[i];
        columns += column->floats > 0;
        numbers += column->floats > 0 ? column->numbers - 1 : 0;
        floats += column->floats;
    }
    bool most_columns = columns > 0 && 2 * columns > layout->dims;
    return most_columns && 10 * floats >= 9 * numbers ? numbers / columns : 0;
}

/* Whether the line numbers the columns, as pandas' "0,1,2" does, or a spreadsheet's "1,2,3,4". */
static bool take_numbered_header(vs_text_table *table)
{
    vs_progression progression = vs_lines_progression(&table->lines);
    if (table->has_header || progression.step != 1)
        return false;
    /* pandas leaves the name of its index column empty. */
    bool certain = progression.first == 0 && vs_text_kind_at(table, 0) == VS_FIELD_EMPTY;
    for (int64_t i = 0; i < table->lines.count; i++)
        certain |= vs_text_kind_at(table, i) == VS_FIELD_WORD &&
                   names_ids(classify_name(table->lines.fields[i].text));
    if (certain)
        return true;

    const vs_text_layout *layout = &table->layout;
    int64_t least_rows = progression.count > VS_POINT_COLUMNS ? 1
                         : progression.first == 0             ? 2
                                                              : MANY;
    bool stands_out =
        progression.count >= MANY && layout->progression_lines == 1 && layout->sampled > 1;
    if (!stands_out && rows_of_floats(layout) < least_rows)
        return false;
    vs_reader_note(table->reader,
                   "took line %" PRId64 " for a header, since it counts the columns; if it is a "
                   "row, write its first number as %" PRId64 "%c0",
                   table->lines.number, progression.first, layout->decimal_mark);
    return true;
}

bool vs_preamble_take(vs_text_table *table)
{
    if (take_counts_and_classes(table))
        return true;
    if (!vs_text_has_row_width(table))
        return take_title(table);
    vs_field_counts values = vs_text_count_values(table, 0);
    bool numbers = values.of[VS_FIELD_NUMBER] + values.of[VS_FIELD_GARBLED] > 0;
    bool unfilled = values.of[VS_FIELD_QUANTITY] + values.of[VS_FIELD_MISSING] == 0 &&
                    vs_lines_count_kinds(&table->lines).of[VS_FIELD_NUMBER] == 0;
    bool words = !numbers && (values.of[VS_FIELD_WORD] > 0 || (unfilled && !table->has_header));
    if (!words && !take_numbered_header(table))
        return false;
    table->numbered_header = words ? table->numbered_header : table->lines.text;
    table->names = 0;
    take_names(table);
    return true;
}

/* numpy.savetxt writes its header as "# id,x,y", and CloudCompare as "//X Y Z". */
void vs_preamble_take_comment(vs_text_table *table)
{
    const vs_lines *lines = &table->lines;
    vs_text_layout *layout = &table->layout;
    vs_span first = {lines->text.at + lines->comment_prefix, lines->fields[0].text.end};
    vs_span_skip_space(&first);
    int64_t shift = first.at == first.end && lines->separator == VS_BLANKS;
    if (lines->count - shift != layout->width ||
        vs_lines_count_kinds(lines).of[VS_FIELD_NUMBER] > 0)
        return;
    for (int64_t i = 0; i < layout->width; i++) {
        vs_text_column *column = &layout->columns[i];
        vs_span text =
            i + shift > 0 || first.at == first.end ? lines->fields[i + shift].text : first;
        if (column->comment_name <= VS_NAME_OTHER)
            column->comment_name = classify_name(text);
    }
}

/* Uses the names from a comment as the header. Where blanks separate the fields, an ordinary
 * sentence may have as many words as there are columns, and "# name of the set" must not make a
 * column be skipped. So there the names are used only with more evidence: a column of fractions, or
 * one named x. */
static void adopt_comment_names(vs_text_layout *layout)
{
    bool trusted = layout->separator != VS_BLANKS;
    for (int64_t i = 0; i < layout->width; i++)
        trusted |= layout->columns[i].fractional || layout->columns[i].comment_name == VS_NAME_X;
    for (int64_t i = 0; trusted && i < layout->width; i++) {
        vs_text_column *column = &layout->columns[i];
        if (column->name == VS_NAME_NONE && column->comment_name != VS_NAME_OTHER)
            column->name =
                column->comment_name == VS_NAME_LABEL ? VS_NAME_ID : column->comment_name;
    }
}

static void skip_labels(vs_text_table *table)
{
    vs_text_layout *layout = &table->layout;
    for (size_t i = 0; i < VS_COUNT(table->findings->ids); i++)
        if (table->findings->ids[i].found)
            layout->columns[table->findings->ids[i].column].role = VS_ROLE_ID;
    layout->dims = 0;
    for (int64_t i = 0; i < layout->width; i++) {
        vs_text_column *column = &layout->columns[i];
        bool label = column->name == VS_NAME_LABEL ||
                     (column->name == VS_NAME_ID && !column->fractional) ||
                     (i == 0 && table->has_header && !table->first_named);
        if (column->role == VS_ROLE_VALUE && label)
            column->role = VS_ROLE_LABEL;
        if (column->role == VS_ROLE_VALUE)
            layout->dim_columns[layout->dims++] = i;
    }
}

/* The first dimension with this name, or -1. */
static int64_t find_dim(const vs_text_layout *layout, vs_column_name name)
{
    for (int64_t dim = 0; dim < layout->dims; dim++)
        if (layout->columns[layout->dim_columns[dim]].name == name)
            return dim;
    return -1;
}

/* Keeps only the columns named x, y and z. If any is missing, keeps three consecutive ones,
 * starting from x or else from the first. */
static void keep_point_columns(vs_text_layout *layout)
{
    int64_t x = find_dim(layout, VS_NAME_X);
    int64_t y = find_dim(layout, VS_NAME_Y);
    int64_t z = find_dim(layout, VS_NAME_Z);
    if (x < 0 || y < 0 || z < 0) {
        x = VS_MIN(VS_MAX(x, 0), layout->dims - VS_POINT_COLUMNS);
        y = x + 1;
        z = x + 2;
    }
    const int64_t kept[VS_POINT_COLUMNS] = {layout->dim_columns[x], layout->dim_columns[y],
                                            layout->dim_columns[z]};
    for (int64_t dim = 0; dim < layout->dims; dim++)
        if (dim != x && dim != y && dim != z)
            layout->columns[layout->dim_columns[dim]].role = VS_ROLE_EXTRA;
    memcpy(layout->dim_columns, kept, sizeof kept);
    layout->dims = VS_POINT_COLUMNS;
}

/* A first row of evenly spaced whole numbers may be a header too, of years or wavelengths. */
static void note_possible_header(vs_text_table *table)
{
    const vs_text_layout *layout = &table->layout;
    vs_progression progression = vs_lines_progression(&table->lines);
    if (table->has_header || progression.step == 0)
        return;
    bool wide = progression.count > VS_POINT_COLUMNS;
    bool like_pandas = progression.first == 0 && progression.step == 1;
    bool doubtful = like_pandas ? layout->fractions || wide || layout->sampled >= MANY
                                : (wide && layout->progression_lines == 1 && layout->sampled > 1) ||
                                      (progression.count > 2 && rows_of_floats(layout) > 1);
    if (doubtful)
        vs_reader_note(table->reader,
                       "read line %" PRId64 " as a row, though it counts up as a header of numbers "
                       "does; if it is a header, start it with #",
                       table->lines.number);
}

voisin_status vs_preamble_end(vs_text_table *table)
{
    vs_text_layout *layout = &table->layout;
    note_possible_header(table);
    if (vs_text_has_selection(table))
        return VOISIN_OK;
    /* A line of names that has another width than the rows is an error, because decimal commas in a
     * comma-separated file would otherwise double the columns unnoticed. R's header has no name for
     * its column of row names, which is allowed for. */
    if (!table->has_header && table->names > 1 && layout->separator != VS_BLANKS &&
        table->names != layout->width - layout->labelled)
        return vs_malformed("line %" PRId64 " names %" PRId64 " columns, but line %" PRId64
                            " has %" PRId64 "; if it is a title, start it with #",
                            table->preamble.last, table->names, layout->example_line,
                            layout->width);
    if (!table->has_header)
        adopt_comment_names(layout);
    skip_labels(table);
    if (layout->dims == 0)
        return vs_malformed("the header names only ids or labels; " VS_COLUMNS_ADVICE);
    if (table->points && layout->dims > VS_POINT_COLUMNS)
        keep_point_columns(layout);
    return VOISIN_OK;
}
