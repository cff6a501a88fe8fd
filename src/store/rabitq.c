/* With c the origin and r = x - c, FAISS's factors are, in order:
 *
 *   1. |r|^2 for l2, and |r|^2 - |x|^2 for ip.
 *   2. The scale of the signs, times the root of the dimension.
 *   3. The likely error of an estimate from the signs, for a query at distance 1 from c.
 *   4. The row's `offset`.
 *   5. Its `scale`, times -4 for l2 and 2 for ip. */
#include "store/rabitq.h"

#include <stdlib.h>

#include "base/checked.h"

#define FACTOR sizeof(float)
/* FAISS scores a row in full unless its signs rule it out by this many standard deviations. */
#define DEVIATIONS 1.9
/* A low estimate of |r|^2 / |scale * v|^2, which makes the third factor generous. */
#define LEAST_FIT 0.8

static size_t extra_bytes(vs_rabitq format)
{
    return ((size_t)format.grid.dim * (size_t)(format.bits - 1) + 7) / 8;
}

size_t vs_rabitq_bytes(vs_rabitq format)
{
    return vs_rabitq_sign_bytes(format) + extra_bytes(format) + (format.bits > 1 ? 5 : 2) * FACTOR;
}

static double get_factor(const uint8_t *at)
{
    return vs_float_from_bits(at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24);
}

static void put_factor(uint8_t *at, double value)
{
    for (size_t i = 0; i < FACTOR; i++)
        at[i] = (uint8_t)(vs_float_bits((float)value) >> 8 * i);
}

static double square_of(const float *origin, int dim)
{
    double sum = 0;
    for (int j = 0; j < dim; j++)
        sum += (double)origin[j] * origin[j];
    return sum;
}

/* `first` is a code's first factor. Returns false if a factor is out of range. */
static bool import_factors(vs_rabitq format, const float *origin, const uint8_t *first,
                           uint32_t factors[2])
{
    int dim = format.grid.dim, dropped = VS_MAX(format.bits - format.grid.bits, 0);
    double offset = get_factor(first), scale = get_factor(first + FACTOR) / sqrt(dim);
    if (format.bits > 1) {
        const uint8_t *last = first + 3 * FACTOR + extra_bytes(format);
        offset = get_factor(last);
        scale = get_factor(last + FACTOR) * (1 << dropped) / (format.l2 ? -4 : 2);
    } else if (!format.l2) {
        offset = -(offset + square_of(origin, dim)) / 2;
    }
    if (!(scale >= 0 && scale <= VS_GRID_LARGEST && fabs(offset) <= 0x1p120))
        return false;
    factors[0] = vs_float_bits((float)offset);
    factors[1] = vs_grid_pack(fabsf((float)scale), 0);
    return true;
}

bool vs_rabitq_import(vs_rabitq format, const float *origin, const uint8_t *code, uint32_t *row)
{
    int dim = format.grid.dim, bits = format.grid.bits, extra = format.bits - 1;
    int dropped = VS_MAX(format.bits - bits, 0), words = vs_grid_words(format.grid);
    uint32_t centring = ((1u << bits) - (1u << (format.bits - dropped))) / 2;
    const uint8_t *first = code + vs_rabitq_sign_bytes(format), *rest = first + 3 * FACTOR;
    memset(row, 0, (size_t)words * sizeof *row);
    for (int j = 0; j < dim; j++) {
        uint32_t value = (code[j / 8] >> j % 8 & 1u) << extra, at = (uint32_t)(j * extra);
        if (extra)
            value |=
                (uint32_t)(rest[at / 8] | rest[at / 8 + 1] << 8) >> at % 8 & ((1u << extra) - 1);
        row[j * bits / 32] |= ((value >> dropped) + centring) << vs_grid_shift(bits, j);
    }
    return import_factors(format, origin, first, row + words);
}

bool vs_rabitq_export(vs_rabitq format, const float *origin, const uint32_t *row, uint8_t *code)
{
    int dim = format.grid.dim, bits = format.bits, extra = bits - 1, top = (1 << bits) - 1;
    uint8_t *first = code + vs_rabitq_sign_bytes(format);
    double sum = 0, squares = 0;
    memset(code, 0, vs_rabitq_bytes(format));
    for (int j = 0; j < dim; j++) {
        int value = (int)(row[j * bits / 32] >> vs_grid_shift(bits, j) & (uint32_t)top);
        int level = abs(2 * value - top), low = (value & top >> 1) << j * extra % 8;
        code[j / 8] |= (uint8_t)(value >> extra << j % 8);
        if (extra) {
            uint8_t *rest = first + 3 * FACTOR + j * extra / 8;
            rest[0] |= (uint8_t)low;
            rest[1] |= (uint8_t)(low >> 8);
        }
        sum += level;
        squares += level * level;
    }
    const uint32_t *factors = row + vs_grid_words(format.grid);
    double offset = vs_float_from_bits(factors[0]), scale = vs_grid_scale(factors[1]);
    double signs = scale * sqrt(dim) * squares / sum;
    put_factor(first, format.l2 ? offset : -2 * offset - square_of(origin, dim));
    put_factor(first + FACTOR, signs);
    if (extra) {
        double variance =
            (signs * signs - LEAST_FIT * scale * scale * squares) / VS_MAX(dim - 1, 1);
        uint8_t *last = first + 3 * FACTOR + extra_bytes(format);
        put_factor(first + 2 * FACTOR, (format.l2 ? 2 : 1) * DEVIATIONS * sqrt(variance));
        put_factor(last, offset);
        put_factor(last + FACTOR, scale * (format.l2 ? -4 : 2));
    }
    uint32_t again[2];
    return import_factors(format, origin, first, again);
}
