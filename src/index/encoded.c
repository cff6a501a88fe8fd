#include "index/encoded.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "runtime/stream.h"

/* Gives the bytes of one code. */
static voisin_status check_format(const vs_metadata *metadata, int64_t *bytes)
{
    if (!metadata->codec->has_codebook && !metadata->codec->grid.plain)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "only an index with a codebook, or of PlainRaBitQ, has FAISS's codes");
    *bytes = metadata->codec->has_codebook ? vs_pq_bytes(vs_pq_of(metadata))
                                           : (int64_t)vs_rabitq_bytes(vs_rabitq_of(metadata));
    return VOISIN_OK;
}

static voisin_status check_home(const vs_metadata *metadata, vs_operand codes)
{
    return codes.home && metadata->codec->grid.plain
               ? vs_fail(VOISIN_ERROR_INVALID, "FAISS's RaBitQ codes must be in host memory")
               : VOISIN_OK;
}

voisin_status vs_encoded_check(const voisin_index *index, const voisin_add_params *params,
                               vs_addition *addition)
{
    const vs_metadata *metadata = &index->metadata;
    int64_t bytes = 0;
    VS_TRY(check_format(metadata, &bytes));
    if (params->rows.cols != bytes)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "rows: each has %" PRId64 " values, but this index's codes have %" PRId64
                       " bytes",
                       params->rows.cols, bytes);
    VS_TRY(vs_operand_rows(index->device, &params->rows, "rows", bytes, &addition->rows));
    if (params->rows.type != VOISIN_TYPE_U8 || (params->rows.rows && !params->lists))
        return vs_fail(VOISIN_ERROR_INVALID, "`encoded` rows must be uint8, and come with `lists`");
    VS_TRY(check_home(metadata, addition->rows));
    addition->encoded = true;
    addition->lists = params->lists;
    vs_records labels = {.count = params->rows.rows, .lists = (int32_t *)params->lists};
    return vs_records_check(&labels, metadata, 0, NULL);
}

/* A new array on the host. Its data is NULL if memory is short. */
static vs_operand allocate(const voisin_index *index, voisin_type type, int64_t rows, int64_t cols)
{
    void *data = vs_calloc((size_t)rows, (size_t)cols * voisin_type_size(type));
    return vs_operand_host(index->device, type, data, rows, cols);
}

static vs_operand allocate_stored(const voisin_index *index, int64_t count)
{
    voisin_array shape = vs_column_shape(&index->metadata, VS_COLUMN_CODES);
    return allocate(index, shape.type, count, shape.cols);
}

/* Waits for the stream. The caller frees the data, after a failure too. */
static voisin_status read_origins(const voisin_index *index, voisin_stream *stream,
                                  voisin_array *origins)
{
    const vs_metadata *metadata = &index->metadata;
    vs_reading reading = {.count = metadata->lists,
                          .rows = allocate(index, VOISIN_TYPE_F32, metadata->lists, metadata->dim)};
    *origins = reading.rows.array;
    return vs_stream_finish(
        stream, origins->data ? vs_store_read(&index->members->centroids, stream, &reading)
                              : VOISIN_ERROR_MEMORY);
}

voisin_status vs_encoded_import(const voisin_index *index, vs_addition *addition, void **made)
{
    voisin_array codes = addition->rows.array, origins;
    if (!addition->encoded || !index->metadata.codec->grid.plain || codes.rows == 0)
        return VOISIN_OK;
    addition->rows = allocate_stored(index, codes.rows);
    *made = addition->rows.array.data;
    if (!*made)
        return VOISIN_ERROR_MEMORY;
    voisin_status status = read_origins(index, index->members->stream, &origins);
    for (int64_t i = 0; i < codes.rows && status == VOISIN_OK; i++)
        if (!vs_rabitq_import(vs_rabitq_of(&index->metadata),
                              vs_row_at(&origins, addition->lists[i]), vs_row_at(&codes, i),
                              vs_row_at(&addition->rows.array, i)))
            status = vs_fail(VOISIN_ERROR_INVALID, "code %" PRId64 " has a factor out of range", i);
    free(origins.data);
    return status;
}

static voisin_status export_rabitq(const voisin_index *index, voisin_stream *stream,
                                   vs_reading reading)
{
    voisin_array codes = reading.rows.array, origins = {0};
    reading.rows = allocate_stored(index, reading.count);
    reading.lists = allocate(index, VOISIN_TYPE_I64, reading.count, 1);
    int64_t *lists = reading.lists.array.data;
    voisin_status status = lists && reading.rows.array.data
                               ? index->ops->read(index, stream, &reading)
                               : VOISIN_ERROR_MEMORY;
    status = status == VOISIN_OK ? read_origins(index, stream, &origins)
                                 : vs_stream_finish(stream, status);
    for (int64_t i = 0; lists && i < reading.count && status == VOISIN_OK; i++)
        if (!vs_rabitq_export(vs_rabitq_of(&index->metadata), vs_row_at(&origins, lists[i]),
                              vs_row_at(&reading.rows.array, i), vs_row_at(&codes, i)))
            status = vs_fail(VOISIN_ERROR_UNSUPPORTED, VS_RABITQ_TOO_LONG);
    free(origins.data);
    free(lists);
    free(reading.rows.array.data);
    return status;
}

static voisin_status export_codebook(const voisin_index *index, voisin_stream *stream,
                                     const voisin_array *out)
{
    if (!index->metadata.codec->has_codebook)
        return vs_array_absent(out) ? VOISIN_OK
                                    : vs_fail(VOISIN_ERROR_INVALID, "the index has no codebook");
    vs_pq pq = vs_pq_of(&index->metadata);
    vs_shape shape = {VOISIN_TYPE_NONE, vs_pq_parameter_rows(pq), pq.dim, "entries x dim"};
    vs_operand codebook;
    VS_TRY(vs_operand_output(index->device, out, "out_codebook", shape, &codebook));
    return vs_member_read_codebook(index->members, stream, codebook);
}

voisin_status vs_encoded_export(const voisin_index *index, voisin_stream *stream,
                                const voisin_export_params *params, int64_t first, int64_t count)
{
    const vs_metadata *metadata = &index->metadata;
    if (vs_array_absent(&params->out_codes) && vs_array_absent(&params->out_codebook))
        return VOISIN_OK;
    vs_shape shape = {VOISIN_TYPE_U8, params->count, 0, "count x bytes"};
    VS_TRY(check_format(metadata, &shape.cols));
    VS_TRY(vs_index_ready(index, "export codes"));
    vs_operand codes;
    VS_TRY(vs_operand_output(index->device, &params->out_codes, "out_codes", shape, &codes));
    VS_TRY(check_home(metadata, codes));
    VS_TRY(export_codebook(index, stream, &params->out_codebook));
    vs_reading reading = {.first = first,
                          .count = count,
                          .as_codes = true,
                          .rows = vs_operand_slice(codes, 0, count)};
    return metadata->codec->grid.plain ? export_rabitq(index, stream, reading)
                                       : index->ops->read(index, stream, &reading);
}
