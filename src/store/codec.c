#include "store/codec.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"
#include "store/grid_codec.h"
#include "store/pq_codec.h"

static voisin_status encode_fp16(voisin_stream *stream, voisin_array rows, vs_coding to,
                                 int64_t number)
{
    vs_move move = {.from = rows, .to = to.codes, .labels = to.labels, .centroids = to.centroids};
    uint32_t bad = VS_NO_BAD_ROW;
    voisin_status status = vs_flags_open(stream, 1, &move.first_bad);
    if (status == VOISIN_OK)
        status = vs_kernels_of(stream->device)->move(stream, &move);
    VS_TRY(vs_flags_close(stream, move.first_bad, status, &bad));
    if (bad == VS_NO_BAD_ROW)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID,
                   "row %" PRId64 " overflows float16: a value%s is beyond 65504. Scale the rows, "
                   "or use Flat in place of SQfp16",
                   number + bad, to.labels.type ? "'s difference from its centroid" : "");
}

static voisin_status decode_floats(voisin_stream *stream, vs_coding from, voisin_array indices,
                                   vs_operand to)
{
    vs_move move = {
        .from = from.codes, .indices = indices, .labels = from.labels, .centroids = from.centroids};
    return vs_rows_deliver(stream, move, to);
}

voisin_status vs_decode_in_steps(voisin_stream *stream, vs_step_decoder *decoder, vs_coding from,
                                 voisin_array indices, vs_operand to)
{
    int64_t total = to.array.rows;
    if (!to.array.type || total == 0)
        return VOISIN_OK;
    voisin_array stage;
    VS_TRY(vs_stage_create(stream, VOISIN_TYPE_F32, total, to.array.cols, &stage));
    voisin_status status = VOISIN_OK;
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += stage.rows) {
        int64_t count = VS_MIN(stage.rows, total - first);
        vs_coding part = from;
        if (!indices.type) {
            part.codes = vs_array_slice(from.codes, first, count);
            part.labels = vs_array_slice(from.labels, first, count);
        }
        vs_move move = {.from = vs_array_slice(stage, 0, count)};
        status = decoder(stream, part, vs_array_slice(indices, first, count), move.from);
        if (status == VOISIN_OK)
            status = vs_rows_deliver(stream, move, vs_operand_slice(to, first, count));
    }
    voisin_buffer_release(stage.buffer, stream);
    return status;
}

static const vs_codec flat_f64 = {
    .name = "Flat",
    .saved_as = 2,
    .sections = VS_HAS(CODES),
    .faiss_quantizer = VS_FAISS_FLAT,
    .type = VOISIN_TYPE_F64,
    .real = VOISIN_TYPE_F64,
    .decode = decode_floats,
};

static const vs_codec flat_f32 = {
    .name = "Flat",
    .saved_as = 1,
    .sections = VS_HAS(CODES),
    .faiss_quantizer = VS_FAISS_FLAT,
    .type = VOISIN_TYPE_F32,
    .real = VOISIN_TYPE_F32,
    .for_f64 = &flat_f64,
    .decode = decode_floats,
};

static const vs_codec flat_bits = {
    .name = "Flat",
    .saved_as = 16,
    .sections = VS_HAS(CODES),
    .faiss_quantizer = VS_FAISS_FLAT,
    .type = VOISIN_TYPE_U8,
    .real = VOISIN_TYPE_U8,
    .decode = decode_floats,
};

static const vs_codec sq_fp16 = {
    .name = "SQfp16",
    .saved_as = 3,
    .sections = VS_HAS(CODES),
    .faiss_quantizer = 4,
    .type = VOISIN_TYPE_F16,
    .real = VOISIN_TYPE_F32,
    .encode = encode_fp16,
    .decode = decode_floats,
};

/* In files, a codec with whole rows has the number of its codes, plus 256 times that of the rows.
 */
#define GRID_ENTRY(title, number, bits, rotates, ...)                                              \
    {                                                                                              \
        .name = (title), .saved_as = (number), .faiss_quantizer = VS_FAISS_LACKS,                  \
        .type = VOISIN_TYPE_I32, .grid = {0, (bits), (rotates), false}, .encode = vs_grid_encode,  \
        .decode = vs_grid_decode,                                                                  \
        .sections = VS_HAS(CODES) | ((number) > 255 ? VS_HAS(WHOLE) : 0), __VA_ARGS__              \
    }

/* Four entries: the codes alone, and with whole rows of float32, float64 and float16. */
#define GRID_CODEC(entries, title, number, bits, rotates)                                          \
    static const vs_codec entries[] = {                                                            \
        GRID_ENTRY(title, number, bits, rotates, .real = VOISIN_TYPE_F32),                         \
        GRID_ENTRY(title, (number) + 256, bits, rotates, .real = VOISIN_TYPE_F32,                  \
                   .whole = &flat_f32, .for_f64 = &(entries)[2]),                                  \
        GRID_ENTRY(title, (number) + 512, bits, rotates, .real = VOISIN_TYPE_F64,                  \
                   .whole = &flat_f64),                                                            \
        GRID_ENTRY(title, (number) + 768, bits, rotates, .real = VOISIN_TYPE_F32,                  \
                   .whole = &sq_fp16),                                                             \
    }
#define ALL_OF(entries) &(entries)[0], &(entries)[1], &(entries)[2], &(entries)[3]

GRID_CODEC(rabitq_1, "RaBitQ1", 4, 1, true);
GRID_CODEC(rabitq_2, "RaBitQ2", 5, 2, true);
GRID_CODEC(rabitq_4, "RaBitQ4", 6, 4, true);
GRID_CODEC(rabitq_8, "RaBitQ8", 7, 8, true);
GRID_CODEC(sq_8, "SQ8", 8, 8, false);

#define PLAIN_ENTRY(bits, number)                                                                  \
    {                                                                                              \
        .name = "PlainRaBitQ" #bits, .saved_as = (number), .sections = VS_HAS(CODES),              \
        .faiss_quantizer = VS_FAISS_RABITQ, .type = VOISIN_TYPE_I32,                               \
        .grid = {0, (bits), .plain = true}, .real = VOISIN_TYPE_F32, .encode = vs_grid_encode,     \
        .decode = vs_grid_decode                                                                   \
    }

static const vs_codec plain_rabitq[] = {PLAIN_ENTRY(1, 9), PLAIN_ENTRY(2, 10), PLAIN_ENTRY(4, 11),
                                        PLAIN_ENTRY(8, 12)};

#define PQ_ENTRY(title, number, ...)                                                               \
    {                                                                                              \
        .name = (title), .saved_as = (number), .type = VOISIN_TYPE_U8, .has_codebook = true,       \
        .encode = vs_pq_encode, .decode = vs_pq_decode, .sections = VS_HAS(CODES), __VA_ARGS__     \
    }

/* PQ takes no Refine: its codes do not bound a row's error, so nothing would say when to stop. */
static const vs_codec product =
    PQ_ENTRY("PQ", 32, .faiss_quantizer = VS_FAISS_PRODUCT, .real = VOISIN_TYPE_F32);

/* FAISS's scalar quantizers, by the names of their types there. A name comes before its prefixes.
 */
#define SCALAR(title, qtype, width, source)                                                        \
    &(const vs_codec)PQ_ENTRY(title, 40 + (qtype), .faiss_quantizer = (qtype),                     \
                              .real = VOISIN_TYPE_F32, .bits = (width), .ranges = (source))

const vs_codec *const vs_codecs[] = {
    &flat_f32,
    &flat_f64,
    &sq_fp16,
    ALL_OF(rabitq_1),
    ALL_OF(rabitq_2),
    ALL_OF(rabitq_4),
    ALL_OF(rabitq_8),
    ALL_OF(sq_8),
    ALL_OF(plain_rabitq),
    &product,
    &flat_bits,
    SCALAR("QT_8bit_direct_signed", 8, 8, VS_RANGE_SIGNED),
    SCALAR("QT_8bit_direct", 5, 8, VS_RANGE_BYTES),
    SCALAR("QT_8bit_uniform", 2, 8, VS_RANGE_FOR_ALL),
    SCALAR("QT_8bit", 0, 8, VS_RANGE_FOR_EACH),
    SCALAR("QT_6bit", 6, 6, VS_RANGE_FOR_EACH),
    SCALAR("QT_4bit_uniform", 3, 4, VS_RANGE_FOR_ALL),
    SCALAR("QT_4bit", 1, 4, VS_RANGE_FOR_EACH),
    NULL,
};

const vs_codec *vs_codec_product(void)
{
    return &product;
}

const vs_codec *vs_codec_plain_rabitq(int bits)
{
    return &plain_rabitq[(bits > 1) + (bits > 2) + (bits > 4)];
}

bool vs_codec_fixed_ranges(const vs_codec *codec, int64_t dim, float *parameters)
{
    bool fixed = codec->ranges == VS_RANGE_BYTES || codec->ranges == VS_RANGE_SIGNED;
    for (int64_t j = 0; j < dim && fixed; j++) {
        parameters[j] = codec->ranges == VS_RANGE_BYTES ? -0.5f : -128.5f;
        parameters[dim + j] = UINT8_MAX;
    }
    return fixed;
}

const vs_codec *vs_codec_refined(const vs_codec *codec, const vs_codec *whole)
{
    const vs_codec *const *entry = vs_codecs;
    while (*entry && ((*entry)->whole != whole || strcmp((*entry)->name, codec->name) != 0))
        entry++;
    return *entry;
}

const vs_codec *vs_codec_flat(voisin_type real)
{
    return real == VOISIN_TYPE_U8 ? &flat_bits : vs_codec_for(&flat_f32, real);
}

const vs_codec *vs_codec_for(const vs_codec *codec, voisin_type real)
{
    const vs_codec *const *first = vs_codecs;
    while (first[1] && *first != codec && (*first)->for_f64 != codec)
        first++;
    return real == VOISIN_TYPE_F64 && (*first)->for_f64 ? (*first)->for_f64 : *first;
}
