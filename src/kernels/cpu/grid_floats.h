/* The kernels of a vs_grid_floats, written once for vectors of any width. The including file first
 * defines TARGET, and LANES as 4 or 8. No operation is fused and every sum has a fixed order, so
 * the bits do not depend on the instruction set. */
#ifndef VS_KERNELS_CPU_GRID_FLOATS_H
#define VS_KERNELS_CPU_GRID_FLOATS_H

#include "base/checked.h"
#include "kernels/cpu/grid_level.h"

#define PARTIAL_SUMS 32
#define PIECE 256 /* The encoder holds this many levels at a time, on the stack. */

#define ANYWHERE aligned(4), may_alias
typedef float floats __attribute__((vector_size(4 * LANES), ANYWHERE));
typedef int32_t ints __attribute__((vector_size(4 * LANES), ANYWHERE));
typedef float four_floats __attribute__((vector_size(16), ANYWHERE));
typedef uint32_t four_words __attribute__((vector_size(16), ANYWHERE));

/* A vector whose elements are `element(0, ...)`, `element(1, ...)` and so on. */
#define FOUR(first, element, ...)                                                                  \
    element(first, __VA_ARGS__), element((first) + 1, __VA_ARGS__),                                \
        element((first) + 2, __VA_ARGS__), element((first) + 3, __VA_ARGS__)
#if LANES == 4
#define EACH(...)                                                                                  \
    {                                                                                              \
        FOUR(0, __VA_ARGS__)                                                                       \
    }
#else
#define EACH(...)                                                                                  \
    {                                                                                              \
        FOUR(0, __VA_ARGS__), FOUR(4, __VA_ARGS__)                                                 \
    }
#endif

TARGET VS_INLINE float dot(const float *a, const float *b, int count)
{
    floats running[PARTIAL_SUMS / LANES];
    VS_UNROLL
    for (int i = 0; i < PARTIAL_SUMS / LANES; i++)
        running[i] = (floats){0};
    ptrdiff_t j = 0;
    for (; j + PARTIAL_SUMS <= count; j += PARTIAL_SUMS) {
        VS_UNROLL
        for (int i = 0; i < PARTIAL_SUMS / LANES; i++)
            running[i] += ((const floats *)(a + j))[i] * ((const floats *)(b + j))[i];
    }
    VS_UNROLL
    for (int width = PARTIAL_SUMS / LANES / 2; width > 0; width /= 2) {
        VS_UNROLL
        for (int i = 0; i < width; i++)
            running[i] += running[i + width];
    }
    four_floats four = {running[0][0], running[0][1], running[0][2], running[0][3]};
#if LANES == 8
    four += (four_floats){running[0][4], running[0][5], running[0][6], running[0][7]};
#endif
    for (; j + 4 <= count; j += 4)
        four += *(const four_floats *)(a + j) * *(const four_floats *)(b + j);
    float sum = (four[0] + four[2]) + (four[1] + four[3]);
    for (; j < count; j++)
        sum += a[j] * b[j];
    return sum;
}

/* The largest magnitude, or NaN if there is one. */
TARGET VS_INLINE float peak_of(const float *values, int count)
{
    int32_t peak = 0;
    for (int j = 0; j < count; j++) {
        int32_t size = (int32_t)(vs_float_bits(values[j]) & INT32_MAX);
        peak = VS_MAX(peak, size);
    }
    return vs_float_from_bits((uint32_t)peak);
}

#define SHIFTED(i, value) ((value) << (i))
#define PARTNER(i, vector, distance) (vector)[(i) ^ (distance)]
#define SIGN(i, distance) ((i) & (distance) ? -1.0f : 1.0f)

/* Applies vs_rotation_flips, with one hash for every 32 values. */
TARGET VS_INLINE void flip(int round, float *values, int dim)
{
    const ints bits = EACH(SHIFTED, 1);
    for (int first = 0; first < dim; first += 32) {
        uint32_t flips = vs_draw_hash((uint32_t)round + 1, (uint32_t)first / 32);
        int j = first, end = VS_MIN(first + 32, dim);
        for (; j + LANES <= end; j += LANES, flips >>= LANES)
            *(ints *)(values + j) ^= ((bits & (int32_t)flips) == bits) & INT32_MIN;
        for (; j < end; j++, flips >>= 1)
            values[j] = vs_float_from_bits(vs_float_bits(values[j]) ^ flips << 31);
    }
}

TARGET VS_INLINE void butterflies(float *a, float *b, int count, float gain)
{
    int j = 0;
    for (; j + LANES <= count; j += LANES) {
        floats x = *(floats *)(a + j), y = *(floats *)(b + j);
        *(floats *)(a + j) = (x + y) * gain;
        *(floats *)(b + j) = (x - y) * gain;
    }
    for (; j < count; j++) {
        float x = a[j], y = b[j];
        a[j] = (x + y) * gain;
        b[j] = (x - y) * gain;
    }
}

/* The stages of the transform that stay within one vector. */
TARGET VS_INLINE floats hadamard_within(floats x)
{
    x = (floats)EACH(PARTNER, x, 1) + x * (floats)EACH(SIGN, 1);
    x = (floats)EACH(PARTNER, x, 2) + x * (floats)EACH(SIGN, 2);
#if LANES == 8
    x = (floats)EACH(PARTNER, x, 4) + x * (floats)EACH(SIGN, 4);
#endif
    return x;
}

/* Two stages at once, on four vectors that are `half` values apart. */
TARGET VS_INLINE void hadamard_across(float *values, ptrdiff_t half)
{
    floats *a = (floats *)values, *b = (floats *)(values + half);
    floats *c = (floats *)(values + 2 * half), *d = (floats *)(values + 3 * half);
    floats x[4] = {*a + *b, *a - *b, *c + *d, *c - *d};
    *a = x[0] + x[2];
    *b = x[1] + x[3];
    *c = x[0] - x[2];
    *d = x[1] - x[3];
}

TARGET VS_INLINE void hadamard(float *values, int count, float gain)
{
    int half = 1;
    if (count < LANES) {
        for (int j = 0; j < count; j++)
            values[j] *= gain;
    } else {
        for (int j = 0; j < count; j += LANES)
            *(floats *)(values + j) = hadamard_within(*(floats *)(values + j) * gain);
        for (half = LANES; 4 * half <= count; half *= 4) {
            for (int j = 0; j < count; j = (j + LANES + 3 * half) & ~(3 * half))
                hadamard_across(values + j, half);
        }
    }
    for (; half < count; half *= 2) {
        for (int j = 0; j < count; j += 2 * half)
            butterflies(values + j, values + j + half, half, 1);
    }
}

TARGET static void rotate(vs_grid grid, bool inverse, float *values)
{
    int dim = grid.dim, span = 1 << vs_rotation_log(dim);
    int steps = grid.rotates ? 3 * VS_ROTATION_ROUNDS : 0;
    float gain = (float)(1 / sqrt(span));
    for (int i = 0; i < steps; i++) {
        int step = inverse ? steps - 1 - i : i, round = step / 3;
        if (step % 3 == 0)
            flip(round, values, dim);
        else if (step % 3 == 1)
            hadamard(values + (round % 2 ? dim - span : 0), span, gain);
        else if (span < dim)
            butterflies(values, values + (dim + 1) / 2, dim / 2, 0.70710678118654752f);
    }
}

/* Writes the levels of the values' vs_grid_code, and returns the sum of their squares. */
TARGET VS_INLINE int32_t find_levels(int bits, const float *values, int count, float inverse_step,
                                     float *restrict levels)
{
    int32_t half = 1 << (bits - 1), square = 0;
    for (int j = 0; j < count; j++) {
        float scaled = values[j] * inverse_step * 0.5f;
        int32_t below = (int32_t)scaled;
        below -= scaled < (float)below;
        below = VS_MAX(below, -half);
        int32_t level = 2 * VS_MIN(below, half - 1) + 1;
        levels[j] = (float)level;
        square += level * level;
    }
    return square;
}

typedef struct grid_fit {
    float inverse_step;
    double product, square; /* r . v and v . v. */
} grid_fit;

TARGET VS_INLINE grid_fit best_fit(vs_grid grid, const float *residual, float spread, float peak)
{
    grid_fit best = {0, 0, 1};
    for (int i = 0; i < vs_grid_tries(grid.bits); i++) {
        grid_fit fit = {1 / vs_grid_step(grid.bits, i, spread, peak), 0, 0};
        for (int first = 0; first < grid.dim; first += PIECE) {
            int count = VS_MIN(PIECE, grid.dim - first);
            float levels[PIECE];
            fit.square += find_levels(grid.bits, residual + first, count, fit.inverse_step, levels);
            fit.product += dot(residual + first, levels, count);
        }
        if (fit.product * fit.product * best.square > best.product * best.product * fit.square)
            best = fit;
    }
    return best;
}

TARGET VS_INLINE void pack_levels(int bits, const float *levels, int count, uint32_t *words)
{
    uint8_t codes[PIECE + 32];
    for (int j = 0; j < count; j++)
        codes[j] = (uint8_t)(((int32_t)levels[j] + (1 << bits) - 1) >> 1);
    memset(codes + count, 0, 32);
    for (int j = 0; j < count; words++) {
        uint32_t word = 0;
        for (int shift = 0; shift < 8; shift += bits, j += VS_STEP)
            word |= (uint32_t)vs_load_word(codes + j) << shift;
        *words = word;
    }
}

/* Writes the codes, and leaves residual - scale * levels in `residual`. */
TARGET VS_INLINE void write_codes(vs_grid grid, float *residual, float inverse_step, float scale,
                                  uint32_t *words)
{
    for (int first = 0; first < grid.dim; first += PIECE) {
        int count = VS_MIN(PIECE, grid.dim - first);
        float levels[PIECE];
        find_levels(grid.bits, residual + first, count, inverse_step, levels);
        pack_levels(grid.bits, levels, count, words + first * grid.bits / 32);
        for (int j = 0; j < count; j++)
            residual[first + j] -= scale * levels[j];
    }
}

TARGET static bool encode(vs_grid grid, bool l2, float *values, const float *origin,
                          uint32_t *stored)
{
    int dim = grid.dim, words = vs_grid_words(grid);
    float size = l2 ? VS_MAX(peak_of(values, dim), peak_of(origin, dim)) : 1;
    float offset = vs_grid_subtracts(grid, l2) ? 1 : dot(values, origin, dim);
    for (int j = 0; j < dim; j++)
        values[j] -= offset * origin[j];
    offset = grid.plain && !l2 ? dot(values, origin, dim) : offset;
    float peak = peak_of(values, dim);
    if (!(peak <= VS_GRID_LARGEST && fabsf(offset) <= vs_grid_largest_offset(grid))) {
        memset(stored, 0, (size_t)(words + VS_GRID_FACTORS) * sizeof *stored);
        return false;
    }

    float unit = vs_float_from_bits(VS_MAX(vs_float_bits(peak) >> 23, 1u) << 23), gain = 1 / unit;
    for (int j = 0; j < dim; j++)
        values[j] *= gain;
    float square = dot(values, values, dim), scale = 0;
    grid_fit fit = {0, 0, 0};
    if (peak > 0) {
        fit = best_fit(grid, values, sqrtf(square / (float)dim), peak * gain);
        scale = vs_grid_scale(vs_grid_pack((float)(square / fit.product * unit), 0));
    }
    write_codes(grid, values, fit.inverse_step, scale * gain, stored);

    offset = l2 ? square * unit * unit : offset;
    float missed = sqrtf(dot(values, values, dim)) * unit, kept = scale * (float)sqrt(fit.square);
    stored[words] = vs_float_bits(offset);
    stored[words + 1] = vs_grid_pack(scale, vs_grid_row_error(grid, l2, missed, kept, offset));
    return sqrtf(square) * unit <= VS_GRID_LARGEST && (size == 0 || size >= VS_GRID_SMALLEST);
}

/* Adding this to a small float32 rounds it to an integer, which is then in the low bits. */
#define ROUNDER 0x1.8p23f

TARGET static vs_grid_member quantise(vs_grid grid, bool l2, float caution, const float *query,
                                      float query_norm, const float *origin, float *restrict buffer,
                                      int8_t *restrict codes)
{
    int dim = grid.dim;
    vs_grid_residual p = {.along = l2 ? 1 : dot(query, origin, dim), .query_norm = query_norm};
    float share = vs_grid_subtracts(grid, l2) ? 1 : p.along;
    for (int j = 0; j < dim; j++)
        buffer[j] = query[j] - share * origin[j];
    p.square = dot(buffer, buffer, dim);
    float peak = peak_of(buffer, dim);

    uint32_t sum = 0;
    if (peak >= 0x1p-100f && peak <= 0x1p100f) {
        float inverse = INT8_MAX / peak;
        p.step = peak / INT8_MAX;
        for (int j = 0; j < dim; j++) {
            float rounded = buffer[j] * inverse + ROUNDER;
            codes[j] = (int8_t)vs_float_bits(rounded);
            sum += vs_float_bits(rounded);
            buffer[j] -= p.step * (rounded - ROUNDER);
        }
        sum -= (uint32_t)dim * vs_float_bits(ROUNDER);
    } else {
        memset(codes, 0, (size_t)dim);
    }
    if (caution >= 1) {
        p.missed = sqrtf(dot(buffer, buffer, dim));
        p.origin_norm = l2 ? sqrtf(dot(origin, origin, dim)) : 1;
    }
    return (vs_grid_member){vs_grid_terms_of(grid, l2, caution, p), (int32_t)sum, INFINITY};
}

/* Moves four words of four rows. */
TARGET VS_INLINE void transpose_square(const uint32_t *const rows[4], int word, uint32_t *to)
{
    four_words pairs[4];
    VS_UNROLL
    for (int i = 0; i < 4; i += 2) {
        four_words a = *(const four_words *)(rows[i] + word);
        four_words b = *(const four_words *)(rows[i + 1] + word);
        pairs[i] = (four_words){a[0], b[0], a[1], b[1]};
        pairs[i + 1] = (four_words){a[2], b[2], a[3], b[3]};
    }
    VS_UNROLL
    for (ptrdiff_t i = 0; i < 2; i++) {
        four_words a = pairs[i], b = pairs[i + 2];
        uint32_t *at = to + (word + 2 * i) * VS_PANEL_ROWS;
        *(four_words *)at = (four_words){a[0], a[1], b[0], b[1]};
        *(four_words *)(at + VS_PANEL_ROWS) = (four_words){a[2], a[3], b[2], b[3]};
    }
}

TARGET static void transpose(const uint32_t *const rows[VS_PANEL_ROWS], int words, uint32_t *panel)
{
    if (words < 4) {
        for (int i = 0; i < words * VS_PANEL_ROWS; i++)
            panel[i] = rows[i % VS_PANEL_ROWS][i / VS_PANEL_ROWS];
        return;
    }
    for (int row = 0; row < VS_PANEL_ROWS; row += 4) {
        const uint32_t *four[4] = {rows[row], rows[row + 1], rows[row + 2], rows[row + 3]};
        for (int word = 0; word < words - 4; word += 4)
            transpose_square(four, word, panel + row);
        transpose_square(four, words - 4, panel + row);
    }
}

TARGET static void unpack(int bits, int words, const uint32_t *restrict from, uint32_t *restrict to)
{
    uint32_t mask = vs_grid_mask(bits);
    for (int word = 0; word < words; word++, from += VS_PANEL_ROWS) {
        for (int shift = 0; shift < 8; shift += bits, to += VS_PANEL_ROWS) {
            for (int row = 0; row < VS_PANEL_ROWS; row++)
                to[row] = from[row] >> shift & mask;
        }
    }
    memcpy(to, from, vs_grid_panel_words(0) * sizeof *to);
}

#endif
