/* A codec is a storage format: how a row becomes the code that an index keeps, and back. Each
 * codec is one entry in codec.c, and each back end's scans can read its codes. */
#ifndef VS_STORE_CODEC_H
#define VS_STORE_CODEC_H

#include "arrays/transfer.h"
#include "kernels/grid.h"
#include "kernels/pq.h"
#include "store/rabitq.h"
#include "store/section.h"

/* Rows to encode or decode, on one device. */
typedef struct vs_coding {
    voisin_array codes;
    /* If codes are residuals: a list number for each code, and the lists' centroids or, with a
     * grid or a `pq`, their origins. */
    voisin_array labels, centroids;
    vs_grid grid;
    voisin_metric metric;
    vs_pq pq;
} vs_coding;

/* Encodes finite, packed rows of the codec's `real` type, and waits. It may overwrite the rows.
 * Messages call the first row `number`. */
typedef voisin_status vs_row_encoder(voisin_stream *stream, voisin_array rows, vs_coding to,
                                     int64_t number);

/* Queues the decoding of the codes at `indices`, or of all of them if that is absent. */
typedef voisin_status vs_row_decoder(voisin_stream *stream, vs_coding from, voisin_array indices,
                                     vs_operand to);

/* Queues the decoding of the codes at `indices`, or of all of them, into packed float32 rows. */
typedef voisin_status vs_step_decoder(voisin_stream *stream, vs_coding from, voisin_array indices,
                                      voisin_array stage);

/* A vs_row_decoder that passes the rows through a stage. */
voisin_status vs_decode_in_steps(voisin_stream *stream, vs_step_decoder *decoder, vs_coding from,
                                 voisin_array indices, vs_operand to);

/* Where FAISS's scalar quantizers get each dimension's range. */
typedef enum vs_ranges {
    VS_RANGE_NONE,
    VS_RANGE_FOR_EACH, /* The extremes of that dimension in training... */
    VS_RANGE_FOR_ALL,  /* ...or of all the dimensions. */
    VS_RANGE_BYTES,    /* Codes are the values themselves: 0 to 255... */
    VS_RANGE_SIGNED,   /* ...or -128 to 127. */
} vs_ranges;

#define VS_FAISS_RABITQ (-4)  /* FAISS's RaBitQ classes hold these codes, in their own layout. */
#define VS_FAISS_PRODUCT (-3) /* FAISS's PQ classes hold these codes. */
#define VS_FAISS_FLAT (-1)    /* FAISS's flat classes hold these codes. */
#define VS_FAISS_LACKS (-2)   /* FAISS's files cannot. */

typedef struct vs_codec {
    const char *name;    /* In an index's spec. */
    uint64_t saved_as;   /* Its number in Voisin's files. */
    unsigned sections;   /* The set of its sections there. */
    int faiss_quantizer; /* Its ScalarQuantizer type in FAISS's files, or one of those above. */
    voisin_type type;    /* Of a code's elements. Without a grid, each dimension has one. */
    vs_grid grid;        /* Of grid codes. Its `dim` is 0: see vs_codec_grid. */
    /* Whether the codes are product-quantised. A scalar quantizer is such a codec with `ranges` and
     * `bits`, and a part for each dimension. PQ takes its parts and bits from the spec. */
    bool has_codebook;
    vs_ranges ranges;
    int bits;
    /* For "Refine": the codec of the whole rows, which are kept beside the codes. */
    const struct vs_codec *whole;
    voisin_type real; /* Holds a decoded row, and a centroid, without loss. */
    /* The entry with the same name that is for float64 rows. NULL: float64 rows are rounded. */
    const struct vs_codec *for_f64;
    vs_row_encoder *encode; /* NULL: the codec is lossless, and a code is the row itself. */
    vs_row_decoder *decode;
} vs_codec;

/* Ends in NULL. An entry for float32 rows comes before its `for_f64`, and one with no `whole`
 * before those of the same name that have one. */
extern const vs_codec *const vs_codecs[];

/* "Flat", for float32 or float64 rows, or for the uint8 that hold hamming's bits. */
const vs_codec *vs_codec_flat(voisin_type real);

/* "PQ". */
const vs_codec *vs_codec_product(void);

/* The smallest that holds FAISS's RaBitQ codes of this many bits, or else the largest. */
const vs_codec *vs_codec_plain_rabitq(int bits);

/* If the codec's ranges need no training, writes them as its parameters and returns true. */
bool vs_codec_fixed_ranges(const vs_codec *codec, int64_t dim, float *parameters);

/* Whether the codes are not simply a float for each dimension. They are then always in lists. */
static inline bool vs_codec_is_packed(const vs_codec *codec)
{
    return codec->grid.bits || codec->has_codebook;
}

/* Without whole rows, nothing can measure how many neighbours packed codes lose. */
static inline bool vs_codec_knows_recall(const vs_codec *codec)
{
    return !vs_codec_is_packed(codec) || codec->whole;
}

/* The entry with this codec's name that suits float32 or float64 rows. */
const vs_codec *vs_codec_for(const vs_codec *codec, voisin_type real);

/* The entry that keeps these codes and, beside them, whole rows of that codec. NULL if none does.
 */
const vs_codec *vs_codec_refined(const vs_codec *codec, const vs_codec *whole);

static inline vs_grid vs_codec_grid(const vs_codec *codec, int64_t dim)
{
    vs_grid grid = codec->grid;
    grid.dim = (int32_t)dim;
    return grid;
}

/* The type and width of the codes, as an array of no rows. Absent if `codec` is NULL. With a
 * codebook, the width is not known here: see vs_pq_bytes. */
static inline voisin_array vs_codec_shape(const vs_codec *codec, int64_t dim)
{
    if (!codec)
        return (voisin_array){0};
    int64_t words = vs_grid_words(vs_codec_grid(codec, dim)) + VS_GRID_FACTORS;
    return vs_array_shape(codec->type, codec->grid.bits ? words : dim);
}

#endif
