/* Grid codes, which the codecs RaBitQ and SQ8 store: their layout, the arithmetic that every back
 * end shares, and the operations that each supplies. The rules at the top of kernels.h apply.
 * docs/internals/codes.md describes the design, and derives the bound.
 *
 * A row is rotated, its list's origin is taken away, and each value of that residual is rounded to
 * one of 2^bits evenly spaced levels. A query is rotated too, and for each list that it probes, its
 * own residual is rounded to int8. One integer product then gives the row's "score": an estimate of
 * its key or, if the scan asks for it, a lower bound. */
#ifndef VS_KERNELS_GRID_H
#define VS_KERNELS_GRID_H

#include "kernels/kernels.h"

#ifndef __CUDACC__
#include "base/type.h"
#endif

/* The layout of a row.
 *
 * A row of `stored` is int32 words: vs_grid_words of codes, and then two factors. Code u stands for
 * the odd level 2u - (2^bits - 1). Dimension j is in word j / (32 / bits), at vs_grid_shift. So
 * (word >> bits * i) & vs_grid_mask is four consecutive codes, one in each byte. The codes past the
 * last dimension are 0.
 *
 * The first factor is a float32, the `offset`. The second packs the `scale` and the `error`. With v
 * the levels and c the origin, the rotated row is about
 *
 *     c + scale * v            for l2, where `offset` is the residual's squared norm;
 *     offset * c + scale * v   for ip and cosine, where c is a unit vector or zero, and `offset` is
 *                              its product with the row. For cosine the row has unit length.
 *
 * A plain grid has the first form for every metric. For ip and cosine, its `offset` is the product
 * of c and the residual. It has no bound, so its scans have no `caution`. */
#define VS_GRID_FACTORS 2

VS_HOST_AND_DEVICE int vs_grid_words(vs_grid grid)
{
    return (grid.dim * grid.bits + 31) / 32;
}

VS_HOST_AND_DEVICE int vs_grid_shift(int bits, int dimension)
{
    int within = dimension % (32 / bits);
    return within % 4 * 8 + within / 4 * bits;
}

VS_HOST_AND_DEVICE uint32_t vs_grid_mask(int bits)
{
    return ((1u << bits) - 1) * 0x01010101u;
}

/* Whether a residual is a vector less its origin, and not less a multiple of that. */
VS_HOST_AND_DEVICE bool vs_grid_subtracts(vs_grid grid, bool l2)
{
    return l2 || grid.plain;
}

#ifdef __CUDACC__ /* C code has these from base/type.h. */
VS_HOST_AND_DEVICE float vs_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

VS_HOST_AND_DEVICE uint32_t vs_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
#endif

/* The scale is a float32 with no sign and 12 bits of mantissa, and the error one with 4. */
VS_HOST_AND_DEVICE float vs_grid_scale(uint32_t packed)
{
    return vs_float_from_bits(packed >> 12 << 11);
}

VS_HOST_AND_DEVICE float vs_grid_error(uint32_t packed)
{
    return vs_float_from_bits((packed & 0xfff) << 19);
}

/* Rounds the scale to nearest, and the error up. */
VS_HOST_AND_DEVICE uint32_t vs_grid_pack(float scale, float error)
{
    return (vs_float_bits(scale) + (1u << 10)) >> 11 << 12 |
           (vs_float_bits(error) + (1u << 19) - 1) >> 19;
}

/* The rotation, which is part of the file format.
 *
 * With P the largest power of two that is at most the dimension d, each round does this:
 *   1. It negates each value j for which vs_rotation_flips(round, j).
 *   2. It applies the Walsh-Hadamard transform, in natural order and divided by sqrt(P), to the
 *      first P values in an even round, and to the last P in an odd round.
 *   3. Unless d is P: with h = (d + 1) / 2, it replaces each pair (x[j], x[j + h]), for j < d / 2,
 *      with their sum and their difference, each divided by sqrt(2).
 * Each step is its own inverse. A grid that does not rotate has no rounds. */
#define VS_ROTATION_ROUNDS 4

VS_HOST_AND_DEVICE bool vs_rotation_flips(int round, int dimension)
{
    return vs_draw_hash((uint32_t)round + 1, (uint32_t)dimension / 32) >> dimension % 32 & 1;
}

VS_HOST_AND_DEVICE int vs_rotation_log(int dim)
{
    int log = 0;
    while (2 << log <= dim)
        log++;
    return log;
}

/* Bounds on float32's errors, which hold even if each operation truncates. */

/* How far a computed rotation may be from the true one, relative to the vector's norm. It also
 * covers rounding the input to float32, and taking away an origin. */
VS_HOST_AND_DEVICE float vs_rotation_slack(vs_grid grid)
{
    return (float)((grid.rotates ? VS_ROTATION_ROUNDS * (vs_rotation_log(grid.dim) + 5) : 0) + 4) *
           0x1p-23f;
}

/* The relative error of a sum of `dim` products, and of a few operations on that sum. */
VS_HOST_AND_DEVICE float vs_sum_slack(vs_grid grid)
{
    return (float)(grid.dim + 32) * 0x1p-22f;
}

/* A row's `error` allows for a query whose int8 codes are out by this share of its norm. */
#define VS_QUERY_ERROR 0x1p-7f
/* For ip and cosine, the bound takes a query's residual to be at least this share of the query. */
#define VS_LEAST_RESIDUAL 0.125f
#define VS_GRID_LARGEST 0x1p60f
#define VS_GRID_SMALLEST 0x1p-50f

/* For ip and cosine. */
VS_HOST_AND_DEVICE float vs_grid_largest_offset(vs_grid grid)
{
    return grid.plain ? VS_GRID_LARGEST * VS_GRID_LARGEST : VS_GRID_LARGEST;
}

/* Encoding.
 *
 * The level of a value is the nearest odd number to value / step, within the grid. The encoder
 * tries vs_grid_tries steps, and keeps the first of those whose levels v make the smallest angle
 * with the residual r. The scale is then |r|^2 / (r . v), which makes estimates unbiased, or 0 if r
 * is 0. So that no sum underflows or overflows, an encoder first divides r by a power of two. */
VS_HOST_AND_DEVICE int vs_grid_tries(int bits)
{
    return bits == 2 || bits == 4 ? 5 : 1;
}

/* `spread` is the residual's root mean square, and `peak` its largest magnitude, which is above 0.
 * The middle try is the best step for normally distributed values. */
VS_HOST_AND_DEVICE float vs_grid_step(int bits, int try_number, float spread, float peak)
{
    if (vs_grid_tries(bits) == 1)
        return peak / (float)(1 << bits);
    return spread * (bits == 2 ? 0.498f : 0.168f) * (0.82f + 0.09f * (float)try_number);
}

VS_HOST_AND_DEVICE int vs_grid_code(int bits, float value, float inverse_step)
{
    float half = (float)(1 << (bits - 1));
    return (int)fminf(fmaxf(floorf(value * inverse_step * 0.5f) + half, 0), 2 * half - 1);
}

/* A row's `error`. `missed` is the norm of r - scale * v, with the scale as it is stored. `kept` is
 * the norm of scale * v, and `offset` is the row's. */
VS_HOST_AND_DEVICE float vs_grid_row_error(vs_grid grid, bool l2, float missed, float kept,
                                           float offset)
{
    float slack = vs_sum_slack(grid), rounding = 4 * (vs_rotation_slack(grid) + slack);
    float whole = l2 ? 0 : fabsf(offset) + missed + kept;
    return (missed + VS_QUERY_ERROR * (kept + missed) + rounding / VS_LEAST_RESIDUAL * whole) *
           (1 + 2 * slack);
}

/* Scoring.
 *
 * A scan first rotates each query. For cosine it brings the query to unit length before that, and
 * for ip it divides it by its "unit": the largest power of two that is at most its largest
 * magnitude, or 1 for a zero query. The query's residual p in a list is query - origin for l2, and
 * otherwise query - along * origin, where `along` is their product. In a plain grid the unit is 1,
 * and p is as for l2. */

/* What a back end measures of one query in one list. */
typedef struct vs_grid_residual {
    float square; /* |p|^2. It may have overflowed, or be NaN. */
    float along;  /* For ip and cosine. */
    float step;   /* p is about `step` times its int8 codes, which a back end may limit further. */
    float missed; /* The norm of p - step * codes. */
    float query_norm, origin_norm;
} vs_grid_residual;

/* The query's side of a score. */
typedef struct vs_grid_terms {
    float constant, per_offset, per_product, per_error;
} vs_grid_terms;

/* A statistical bound allows for this share of the proven rounding, which is still several times
 * the usual. It matters only for rows that lie far from the origin, beside their distances. */
#define VS_USUAL_ROUNDING 0.25f

/* `caution` is the scan's. */
VS_HOST_AND_DEVICE vs_grid_terms vs_grid_terms_of(vs_grid grid, bool l2, float caution,
                                                  vs_grid_residual p)
{
    vs_grid_terms terms = {0, 0, 0, 0};
    if (!(p.square <= 0x1p124f)) {
        terms.constant = caution > 0 ? 0 : 0x1p124f;
        return terms;
    }
    float norm = sqrtf(p.square), twice = l2 ? 2.0f : 1.0f, reach = caution * norm;
    terms.constant = l2 ? p.square : grid.plain ? -p.along : 0;
    terms.per_offset = l2 ? 1 : grid.plain ? -1 : -p.along;
    terms.per_product = -twice * p.step;
    if (caution >= 1) {
        float slack = vs_sum_slack(grid) + 4 * vs_rotation_slack(grid);
        float moved =
            vs_rotation_slack(grid) * (l2 ? p.query_norm + 3 * p.origin_norm : 0) + 0x1p-60f;
        reach = fmaxf(norm, (p.missed + moved + 0x1p-18f * norm) / VS_QUERY_ERROR);
        reach = fmaxf(reach, l2 ? 0 : VS_LEAST_RESIDUAL * p.query_norm) * (1 + slack);
        terms.constant -= slack * terms.constant + 2.5f * moved * (l2 ? norm : 0) + 0x1p-100f;
        terms.per_offset -= l2 ? slack : 0;
    } else if (caution > 0) {
        float noise = VS_USUAL_ROUNDING * vs_rotation_slack(grid),
              moved = l2 ? noise * p.query_norm : 0;
        reach += caution * moved / VS_QUERY_ERROR;
        terms.constant -= moved * (2 * caution * norm + moved);
        terms.per_offset -= l2 ? 0 : 2 * noise * fabsf(p.along);
    }
    terms.per_error = -twice * reach;
    return terms;
}

/* `product` is that of the query's int8 codes and the row's levels. Every code path of a back end
 * must give the same bits. The key is this score, raised to 0 for l2, and times the query's unit
 * for ip. */
VS_HOST_AND_DEVICE float vs_grid_score(vs_grid_terms terms, float offset, float scale, float error,
                                       int32_t product)
{
    float fixed = fmaf(terms.per_error, error, fmaf(terms.per_offset, offset, terms.constant));
    return fmaf(terms.per_product, scale * (float)product, fixed);
}

/* The operations. Their arrays have at least one row. */

/* Rotates finite rows. If a row overflows, its values become infinite or NaN. */
typedef struct vs_rotate {
    vs_grid grid;
    voisin_array from; /* float32 or float64. */
    voisin_array to;   /* Packed float32. It may be `from` itself. */
    bool unit;         /* Each row that is not zero is first brought to unit length. */
    bool inverse;
} vs_rotate;

/* Converts between rotated rows and their codes. */
typedef struct vs_grid_coding {
    vs_grid grid;
    voisin_metric metric;
    voisin_array values;  /* The rotated rows, as packed float32. Encoding may overwrite them. */
    voisin_array codes;   /* As in `stored`. */
    voisin_array labels;  /* One packed int32 for each row of `codes`. */
    voisin_array origins; /* As in vs_rows. */
    /* Decoding: a packed int32 for each row of `values`, which selects a row of `codes`. Absent:
     * row i comes from row i. */
    voisin_array indices;
    /* Encoding: a uint32 that is lowered to i if row i is out of range. That is so if its
     * residual's norm is NaN or above VS_GRID_LARGEST, or its offset is beyond
     * vs_grid_largest_offset. For l2 it is also so if the largest magnitude in the row and its
     * origin is above 0 and below VS_GRID_SMALLEST. */
    voisin_range first_bad;
} vs_grid_coding;

/* Gives candidates their exact keys, as a flat scan defines those, and writes the best.
 *
 * It takes a query's candidates in order, one or a fixed number at a time. It stops at the first
 * whose bound is worse than the k-th key so far, or than the output's limit. The query is then
 * "settled", as it is if its candidates end in -1. */
typedef struct vs_rerank {
    const vs_rows *rows;     /* float16, float32 or float64, with no lists and no screen. */
    voisin_array queries;    /* As in vs_scan. One that is not finite has no candidates. */
    voisin_array candidates; /* Packed int32, a row for each query: row numbers, and then -1. */
    /* Packed float64, of the same shape: the best distance or similarity that each candidate can
     * have, best first. On the CPU it may be absent, and all the candidates are then scored. */
    voisin_array bounds;
    /* For the CPU alone, and optional: packed int64 of that shape, in place of the rows' ids. */
    voisin_array candidate_ids;
    vs_output output;     /* Written for every query. `k` is at most the number of candidates. */
    voisin_array settled; /* Output: a packed int32 for each query, 1 or 0. */
    voisin_range counts;  /* As in vs_scan. */
} vs_rerank;

typedef struct vs_grid_kernels {
    voisin_status (*rotate)(voisin_stream *stream, const vs_rotate *rotate);
    voisin_status (*encode)(voisin_stream *stream, const vs_grid_coding *coding);
    voisin_status (*decode)(voisin_stream *stream, const vs_grid_coding *coding);
    /* As the `lists` of vs_kernels, but a row's key comes from its score. Grid codes are always in
     * lists, perhaps just one, and have no screen. A scan never has `exclude_self`, and counts its
     * pairs as screened. Any bits in a row of `stored` must be harmless. */
    vs_segmenter lists;
    size_t (*rerank_bytes)(const voisin_device *device, const vs_rerank *rerank);
    voisin_status (*rerank)(voisin_stream *stream, const vs_rerank *rerank, voisin_range scratch);
} vs_grid_kernels;

#endif
