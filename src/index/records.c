#include "index/records.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/index.h"
#include "store/pq_codec.h"

#define STEP_BYTES ((size_t)4 << 20)

voisin_array vs_column_shape(const vs_metadata *metadata, int column)
{
    const voisin_array shapes[VS_COLUMNS] = {
        [VS_COLUMN_CODES] = vs_codec_shape(metadata->codec, metadata->dim),
        [VS_COLUMN_IDS] = vs_array_shape(VOISIN_TYPE_I64, 1),
        [VS_COLUMN_LABELS] =
            vs_array_shape(metadata->kind->has_lists ? VOISIN_TYPE_I32 : VOISIN_TYPE_NONE, 1),
        [VS_COLUMN_WHOLE] = vs_codec_shape(metadata->codec->whole, metadata->dim),
        [VS_COLUMN_SPILLS] =
            vs_array_shape(metadata->spilled ? VOISIN_TYPE_I32 : VOISIN_TYPE_NONE, 1),
        [VS_COLUMN_SPILLED_CODES] =
            vs_codec_shape(metadata->spilled && metadata->codec->grid.bits ? metadata->codec : NULL,
                           metadata->dim),
    };
    if (column == VS_COLUMN_CODES && metadata->codec->has_codebook)
        return vs_array_shape(VOISIN_TYPE_U8, vs_pq_bytes(vs_pq_of(metadata)));
    return shapes[column];
}

int64_t vs_records_step(const vs_metadata *metadata)
{
    size_t record = vs_column_shape(metadata, VS_COLUMN_CODES).stride + sizeof(int64_t) +
                    sizeof(int32_t) + vs_column_shape(metadata, VS_COLUMN_WHOLE).stride;
    return VS_MAX(1, VS_MIN(metadata->count, (int64_t)(STEP_BYTES / record)));
}

voisin_status vs_records_create(vs_records *records, const vs_metadata *metadata, int64_t count)
{
    size_t offsets[VS_COLUMNS], end = 0;
    for (int c = 0; c < VS_COLUMNS; c++)
        offsets[c] = vs_size_take(&end, (size_t)count, vs_column_shape(metadata, c).stride);
    char *memory = vs_alloc_aligned(end);
    if (!memory)
        return VOISIN_ERROR_MEMORY;
    records->count = count;
    for (int c = 0; c < VS_COLUMNS; c++)
        records->columns[c] = vs_column_shape(metadata, c).type ? memory + offsets[c] : NULL;
    return VOISIN_OK;
}

vs_reading vs_records_reading(const vs_records *to, const vs_metadata *metadata,
                              const voisin_device *device, int64_t first)
{
    vs_reading reading = {.first = first, .count = to->count, .as_codes = true};
    for (int c = 0; c < VS_COLUMNS; c++) {
        voisin_array shape = vs_column_shape(metadata, c);
        reading.columns[c] =
            vs_operand_host(device, shape.type, to->columns[c], to->count, shape.cols);
    }
    return reading;
}

static voisin_status check_labels(const vs_records *records, int64_t lists, int64_t number)
{
    for (int64_t i = 0; i < records->count; i++)
        if (records->lists[i] < 0 || records->lists[i] >= lists)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "row %" PRId64 " is in list %d, but there are %" PRId64 " lists",
                           number + i, records->lists[i], lists);
    return VOISIN_OK;
}

static voisin_status check_spills(const vs_records *records, int64_t lists, int64_t number)
{
    for (int64_t i = 0; i < records->count; i++)
        if ((uint32_t)records->spills[i] >= lists || records->spills[i] == records->lists[i])
            return vs_fail(VOISIN_ERROR_INVALID,
                           "row %" PRId64 " has %d for its second list, which must be another of "
                           "the %" PRId64 " lists",
                           number + i, records->spills[i], lists);
    return VOISIN_OK;
}

static voisin_status check_finite(voisin_type type, const void *rows, int64_t count, int64_t dim,
                                  int64_t number)
{
    voisin_array array = vs_array_shape(type, dim);
    array.data = (void *)rows;
    array.rows = count;
    return vs_rows_check(&array, number);
}

static voisin_status check_factors(vs_grid grid, const char *rows, int64_t count, int64_t number)
{
    uint32_t factors[VS_GRID_FACTORS];
    size_t skipped = (size_t)vs_grid_words(grid) * sizeof(uint32_t);
    for (int64_t i = 0; i < count; i++, rows += skipped + sizeof factors) {
        memcpy(factors, rows + skipped, sizeof factors);
        if (!isfinite(vs_float_from_bits(factors[0])) || !isfinite(vs_grid_scale(factors[1])) ||
            !isfinite(vs_grid_error(factors[1])))
            return vs_fail(VOISIN_ERROR_INVALID,
                           "the code of row %" PRId64 " holds NaN or infinity", number + i);
    }
    return VOISIN_OK;
}

voisin_status vs_records_check(const vs_records *records, const vs_metadata *metadata,
                               int64_t number, int64_t *next_id)
{
    if (records->rows && !vs_codec_is_packed(metadata->codec))
        VS_TRY(check_finite(metadata->codec->type, records->rows, records->count, metadata->dim,
                            number));
    if (records->rows && metadata->codec->grid.bits)
        VS_TRY(check_factors(vs_codec_grid(metadata->codec, metadata->dim), records->rows,
                             records->count, number));
    if (records->whole)
        VS_TRY(check_finite(metadata->codec->whole->type, records->whole, records->count,
                            metadata->dim, number));
    if (records->ids)
        VS_TRY(vs_ids_check(records->ids, records->count, number, next_id));
    if (records->spills)
        VS_TRY(check_spills(records, metadata->lists, number));
    return records->lists ? check_labels(records, metadata->lists, number) : VOISIN_OK;
}

voisin_status vs_centroids_check(const void *centroids, const vs_metadata *metadata)
{
    voisin_type real = metadata->codec->real;
    if (check_finite(real, centroids, vs_trained_rows(metadata), metadata->dim, 0) != VOISIN_OK)
        return vs_fail(VOISIN_ERROR_INVALID, "centroids: %s", voisin_last_error());
    if (!metadata->codec->has_codebook || real != VOISIN_TYPE_F32)
        return VOISIN_OK;
    return vs_codebook_check(vs_pq_of(metadata),
                             (const float *)centroids + metadata->lists * metadata->dim);
}
