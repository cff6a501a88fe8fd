/* The public calls that read a vector file. They load its bytes, and pass them to the parser that
 * the file's extension names. */
#include <voisin/file.h>

#include "base/alloc.h"
#include "base/float_mode.h"
#include "io/failure.h"
#include "io/overwrite.h"
#include "io/vectors/format.h"

struct voisin_file {
    voisin_file_info info;
    vs_reader reader; /* Its input is kept only if the rows point into the file's bytes. */
};

static voisin_status parse(vs_reader *reader, const vs_vector_format *format)
{
    const vs_input *input = &reader->input;
    if (input->size == 0)
        return vs_malformed("the file is empty");
    reader->bytes = (vs_span){input->bytes, input->bytes + input->size};
    if (vs_starts_as_index(reader->bytes))
        return vs_malformed("is a saved index, not a file of vectors; load it as an index");
    reader->type = format->type;
    vs_read_progress_begin(&reader->progress, 1);

    /* The caller's rounding mode must not change what a number means. */
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    voisin_status status = format->read(reader);
    vs_float_mode_leave(&callers);
    VS_TRY(status);
    return vs_format_is_delimited(format) ? VOISIN_OK : vs_reader_select_columns(reader);
}

static voisin_status load(voisin_file *file, const char *path, bool map)
{
    VS_TRY(vs_file_check_readable(path));
    const vs_vector_format *format = vs_format_of(path);
    if (!format)
        return vs_malformed("the extension must name the format, as one of %s",
                            vs_format_list(VOISIN_TYPE_NONE).text);

    vs_reader *reader = &file->reader;
    bool slow_to_parse = vs_format_is_delimited(format) || format->read == vs_ply_read;
    vs_read_progress_begin(&reader->progress, slow_to_parse ? VS_SHARE_OF_COPYING_TEXT : 0.9);
    VS_TRY(vs_input_open(&reader->input, path, map, &reader->progress));
    VS_TRY(parse(reader, format));
    vs_file_close(&reader->input.file);
    if (reader->copy)
        vs_input_free(&reader->input);
    file->info = (voisin_file_info){
        .rows = reader->rows,
        .format = format->extension,
        .notes = reader->notes,
        .delimited = vs_format_is_delimited(format),
        .mapped = reader->input.mapped,
    };
    return VOISIN_OK;
}

voisin_status voisin_file_open(const char *path, const voisin_file_params *params,
                               voisin_file **out)
{
    static const voisin_file_params defaults;
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(path);
    params = params ? params : &defaults;
    VS_REQUIRE_KNOWN(params);

    voisin_file *file = vs_calloc(1, sizeof *file);
    if (!file)
        return VOISIN_ERROR_MEMORY;
    file->reader.progress.callback = params->progress;
    voisin_status status = vs_column_selection_parse(params->columns, &file->reader.columns);
    if (status == VOISIN_OK)
        status = vs_name_failure(path, load(file, path, params->map));
    if (status == VOISIN_OK)
        *out = file;
    else
        voisin_file_release(file);
    return status;
}

void voisin_file_release(voisin_file *file)
{
    if (!file)
        return;
    vs_input_free(&file->reader.input);
    free(file->reader.columns.ranges);
    free(file->reader.copy);
    free(file);
}

const voisin_file_info *voisin_file_describe(const voisin_file *file)
{
    return file ? &file->info : NULL;
}

const char *voisin_file_format(const char *path)
{
    const vs_vector_format *format = path ? vs_format_of(path) : NULL;
    return format ? format->extension : NULL;
}
