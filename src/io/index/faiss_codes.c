#include "io/index/faiss_codes.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"

/* FAISS orders a codebook by part, then entry. This gives the place of its value `i` in Voisin's.
 */
static size_t place_of(vs_pq pq, size_t i)
{
    size_t width = (size_t)(pq.dim / pq.parts), run = i / width;
    return (run & ((1u << pq.bits) - 1)) * (size_t)pq.dim + (run >> pq.bits) * width + i % width;
}

/* Makes space for the parameters after the centroids. An index without lists has one, of zeros. */
static float *parameters_of(vs_loading *loading)
{
    const vs_metadata *metadata = &loading->metadata;
    float *all = vs_realloc(loading->centroids, vs_centroid_values(metadata), sizeof *all);
    if (!all)
        return NULL;
    if (!loading->centroids)
        memset(all, 0, (size_t)metadata->dim * sizeof *all);
    loading->centroids = all;
    return all + metadata->lists * metadata->dim;
}

voisin_status vs_faiss_append(vs_source *source, void **memory, size_t used, size_t count,
                              size_t width)
{
    VS_TRY(vs_source_append(source, memory, used * width, count * width));
    if (count > 0)
        vs_order_bytes((char *)*memory + used * width, count, width);
    return VOISIN_OK;
}

voisin_status vs_faiss_read_product_quantizer(vs_loading *loading)
{
    vs_metadata *metadata = &loading->metadata;
    vs_source *source = &loading->source;
    VS_TRY(vs_faiss_expect(source, "the product quantizer's dimension", (size_t)metadata->dim));
    uint64_t parts = vs_source_unsigned(source, 8), bits = vs_source_unsigned(source, 8);
    VS_TRY(source->status);
    if (parts < 1 || (uint64_t)metadata->dim % parts || bits < 1 || bits > 32)
        return vs_damaged("its product quantizer has %" PRIu64 " parts of %" PRIu64
                          " bits, for %" PRId64 " dimensions",
                          parts, bits, metadata->dim);
    if (bits > VS_PQ_MOST_BITS)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "FAISS's ProductQuantizer of %" PRIu64
                       " bits is not supported, only up to %d",
                       bits, VS_PQ_MOST_BITS);
    metadata->codec = vs_codec_product();
    metadata->parts = (int64_t)parts;
    metadata->bits = (int64_t)bits;
    vs_pq pq = vs_pq_of(metadata);
    size_t count = (size_t)pq.dim << pq.bits;
    VS_TRY(vs_faiss_expect(source, "the length of the codebook", count));
    if (!metadata->trained)
        return vs_source_skip(source, count * sizeof(float));
    void *values = NULL;
    voisin_status status = vs_faiss_append(source, &values, 0, count, sizeof(float));
    float *entries = status == VOISIN_OK ? parameters_of(loading) : NULL;
    for (size_t i = 0; entries && i < count; i++)
        entries[place_of(pq, i)] = ((const float *)values)[i];
    free(values);
    return entries || status != VOISIN_OK ? status : VOISIN_ERROR_MEMORY;
}

/* How many dimensions have a range of their own in the file. */
static size_t count_ranges(const vs_metadata *metadata)
{
    vs_ranges ranges = metadata->codec->ranges;
    return ranges == VS_RANGE_FOR_EACH ? (size_t)metadata->dim : ranges == VS_RANGE_FOR_ALL;
}

voisin_status vs_faiss_read_ranges(vs_loading *loading)
{
    const vs_metadata *metadata = &loading->metadata;
    vs_source *source = &loading->source;
    size_t count = count_ranges(metadata), dim = (size_t)metadata->dim;
    if (!metadata->trained || !metadata->codec->ranges)
        return vs_source_skip(source, vs_size_mul(vs_source_unsigned(source, 8), sizeof(float)));
    VS_TRY(vs_faiss_expect(source, "the length of the scalar quantizer's ranges", 2 * count));
    void *values = NULL;
    voisin_status status = vs_faiss_append(source, &values, 0, 2 * count, sizeof(float));
    float *low = status == VOISIN_OK ? parameters_of(loading) : NULL;
    for (size_t i = 0; low && count && i < 2 * dim; i++)
        low[i] = ((const float *)values)[count == 1 ? i / dim : i];
    if (low && !count)
        vs_codec_fixed_ranges(metadata->codec, metadata->dim, low);
    free(values);
    return low || status != VOISIN_OK ? status : VOISIN_ERROR_MEMORY;
}

/* Writes parameter `i`, or 0 for an index that is not trained. */
static void write_parameter(vs_saving *saving, size_t i)
{
    const vs_metadata *metadata = &saving->metadata;
    const float *all = saving->centroids;
    vs_sink_unsigned(&saving->sink,
                     all ? vs_float_bits(all[(size_t)(metadata->lists * metadata->dim) + i]) : 0,
                     sizeof(float));
}

void vs_faiss_write_product_quantizer(vs_saving *saving)
{
    vs_pq pq = vs_pq_of(&saving->metadata);
    size_t count = (size_t)pq.dim << pq.bits;
    const uint64_t fields[] = {(uint64_t)pq.dim, (uint64_t)pq.parts, (uint64_t)pq.bits, count};
    for (size_t i = 0; i < VS_COUNT(fields); i++)
        vs_sink_unsigned(&saving->sink, fields[i], 8);
    for (size_t i = 0; i < count; i++)
        write_parameter(saving, place_of(pq, i));
}

void vs_faiss_write_ranges(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    size_t count = metadata->trained ? count_ranges(metadata) : 0;
    vs_sink_unsigned(&saving->sink, 2 * count, 8);
    for (size_t i = 0; i < 2 * count; i++)
        write_parameter(saving, count == 1 ? i * (size_t)metadata->dim : i);
}

/* For each byte of the codes, each 32 rows have 16 bytes for its low part and then 16 for its high
 * part. Those hold rows 0, 8, 1, 9 and so on in their low halves, and the rows 16 later in their
 * high halves. */
static size_t byte_in_block(size_t row)
{
    return row / 32 * 32 + row % 8 * 2 + row / 8 % 2;
}

static size_t rest_in_block(vs_faiss_blocks format, size_t row)
{
    return format.rows * format.packed + row * (format.bytes - format.packed);
}

void vs_faiss_unpack_row(vs_faiss_blocks format, const uint8_t *block, size_t row, uint8_t *to)
{
    size_t shift = row / 16 % 2 * 4;
    memcpy(to + format.packed, block + rest_in_block(format, row), format.bytes - format.packed);
    block += byte_in_block(row);
    for (size_t byte = 0; byte < format.packed; byte++, block += format.rows)
        to[byte] = (uint8_t)((block[0] >> shift & 15) | (block[16] >> shift & 15) << 4);
}

void vs_faiss_pack_row(vs_faiss_blocks format, uint8_t *block, size_t row, const uint8_t *from)
{
    size_t shift = row / 16 % 2 * 4;
    memcpy(block + rest_in_block(format, row), from + format.packed, format.bytes - format.packed);
    block += byte_in_block(row);
    for (size_t byte = 0; byte < format.packed; byte++, block += format.rows) {
        block[0] |= (uint8_t)((from[byte] & 15) << shift);
        block[16] |= (uint8_t)(from[byte] >> 4 << shift);
    }
}
