#include "io/reader.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"

#define REPORT_BYTES ((size_t)1 << 20)

/* Rows copied together, so that a transposition uses all of each cache line that it reads. */
#define BLOCK_ROWS 64

/* Inlined for each constant `size`, which turns the copy of an element into one move. */
static inline __attribute__((always_inline)) void gather(char *to, const vs_matrix *from,
                                                         size_t size)
{
    bool swap = from->big_endian != VS_BIG_ENDIAN;
    size_t rows = (size_t)from->rows;
    size_t cols = (size_t)from->cols;
    size_t block = from->col_step == size ? 1 : BLOCK_ROWS;
    for (size_t first = 0; first < rows; first += block)
        for (size_t col = 0; col < cols; col++)
            for (size_t row = first; row < VS_MIN(first + block, rows); row++) {
                const char *in = from->start + row * from->row_step + col * from->col_step;
                char *out = to + (row * cols + col) * size;
                if (swap)
                    for (size_t i = 0; i < size; i++)
                        out[i] = in[size - 1 - i];
                else
                    memcpy(out, in, size);
            }
}

voisin_status vs_reader_adopt(vs_reader *reader, vs_matrix matrix)
{
    size_t size = voisin_type_size(matrix.type);
    bool native = size == 1 || matrix.big_endian == VS_BIG_ENDIAN;
    bool adjacent = matrix.cols == 1 || matrix.col_step == size;
    bool aligned = (((uintptr_t)matrix.start | matrix.row_step) & (size - 1)) == 0;
    if (native && adjacent && aligned && matrix.rows > 0) {
        reader->rows = voisin_array_of(matrix.type, matrix.start, matrix.rows, matrix.cols);
        reader->rows.stride = matrix.rows > 1 ? matrix.row_step : 0;
        return VOISIN_OK;
    }
    VS_TRY(vs_reader_resize(reader, matrix.type, matrix.rows, matrix.cols));
    if (size == 1)
        gather(reader->copy, &matrix, 1);
    else if (size == 2)
        gather(reader->copy, &matrix, 2);
    else if (size == 4)
        gather(reader->copy, &matrix, 4);
    else
        gather(reader->copy, &matrix, 8);
    return VOISIN_OK;
}

voisin_status vs_reader_resize(vs_reader *reader, voisin_type type, int64_t rows, int64_t cols)
{
    void *copy =
        vs_realloc(reader->copy, vs_size_mul((size_t)rows, (size_t)cols), voisin_type_size(type));
    if (!copy)
        return VOISIN_ERROR_MEMORY;
    reader->copy = copy;
    reader->rows = voisin_array_of(type, copy, rows, cols);
    return VOISIN_OK;
}

void vs_reader_note(vs_reader *reader, const char *format, ...)
{
    size_t used = strlen(reader->notes);
    size_t room = sizeof reader->notes - used;
    if (room < 3)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->notes + used, room - 1, format, arguments);
    va_end(arguments);
    memcpy(reader->notes + strlen(reader->notes), "\n", 2);
}

voisin_status vs_reader_advance(vs_reader *reader, const char *at)
{
    size_t done = (size_t)(at - reader->bytes.at);
    if (!reader->progress.report || done - reader->reported < REPORT_BYTES)
        return VOISIN_OK;
    reader->reported = done;
    double part = (double)done / (double)vs_span_size(reader->bytes);
    if (!reader->progress.report(reader->progress.user, part))
        return vs_fail(VOISIN_ERROR_CANCELLED, "reading was cancelled");
    return VOISIN_OK;
}

voisin_status vs_check_promise(voisin_type type, int64_t rows, int64_t cols, size_t held)
{
    size_t row_bytes = vs_size_mul((size_t)cols, voisin_type_size(type));
    size_t promised = vs_size_mul((size_t)rows, row_bytes);
    if (cols == 0 || row_bytes > VS_SIZE_LIMIT)
        return vs_malformed("header: a row cannot have %" PRId64 " dimensions", cols);
    if (promised > held)
        return vs_malformed("the header promises %" PRId64 " x %" PRId64 " %s values, but the %zu "
                            "bytes after it end in row %zu: the file is cut short or is in another "
                            "format",
                            rows, cols, voisin_type_name(type), held, held / row_bytes);
    if (promised < held)
        return vs_malformed("the header promises %" PRId64 " x %" PRId64 " %s values, but %zu more "
                            "bytes follow them: data was appended, or the type is another",
                            rows, cols, voisin_type_name(type), held - promised);
    return VOISIN_OK;
}
