/* The kernels of a vs_pq_level, on the compiler's vector types. The including file first defines
 * TARGET and LANES, and afterwards these five:
 *
 *   fused(a, b, c)      a * b + c
 *   lower(a, b)         the smaller of each pair of int32
 *   any(words)          whether any bit is set
 *   widen(bytes)        LANES bytes, as floats
 *   pick(table, codes)  for each byte of `codes`, that byte of a table of 16 */
#ifndef VS_KERNELS_CPU_PQ_KERNELS_H
#define VS_KERNELS_CPU_PQ_KERNELS_H

#include "base/checked.h"
#include "base/type.h"
#include "kernels/cpu/pq_level.h"

#define ENCODE_VECTORS 4
#define PANEL_VECTORS (VS_PANEL_ROWS / LANES)

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint8_t octets __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

TARGET VS_INLINE floats fused(floats a, floats b, floats c);
TARGET VS_INLINE words lower(words a, words b);
TARGET VS_INLINE bool any(words values);
TARGET VS_INLINE floats widen(const uint8_t *bytes);
TARGET VS_INLINE octets pick(const uint8_t *table, octets codes);

TARGET VS_INLINE floats splat(float value)
{
    return value - (floats){0};
}

TARGET VS_INLINE float total_of(floats values)
{
    float sum = 0;
    VS_UNROLL
    for (int i = 0; i < LANES; i++)
        sum += values[i];
    return sum;
}

TARGET static void encode(const float *values, int width, const float *entries, size_t stride,
                          int count, int32_t *codes)
{
    for (int first = 0; first < VS_PQ_ENCODE_ROWS; first += ENCODE_VECTORS * LANES) {
        words best[ENCODE_VECTORS];
        VS_UNROLL
        for (int i = 0; i < ENCODE_VECTORS; i++)
            best[i] = INT32_MAX - (words){0};
        const float *entry = entries;
        for (int number = 0; number < count; number++, entry += stride) {
            floats sums[ENCODE_VECTORS];
            const floats *column = (const floats *)(values + first);
            VS_UNROLL
            for (int i = 0; i < ENCODE_VECTORS; i++)
                sums[i] = (column[i] - entry[0]) * (column[i] - entry[0]);
            for (int j = 1; j < width; j++) {
                column += VS_PQ_ENCODE_ROWS / LANES;
                VS_UNROLL
                for (int i = 0; i < ENCODE_VECTORS; i++)
                    sums[i] += (column[i] - entry[j]) * (column[i] - entry[j]);
            }
            VS_UNROLL
            for (int i = 0; i < ENCODE_VECTORS; i++)
                best[i] = lower(best[i], ((words)sums[i] & ~(int32_t)VS_PQ_RANK_MASK) | number);
        }
        VS_UNROLL
        for (int i = 0; i < ENCODE_VECTORS; i++)
            ((words *)(codes + first))[i] = best[i] & (int32_t)VS_PQ_RANK_MASK;
    }
}

TARGET VS_INLINE void copy_parts(vs_pq pq, int bits, size_t width, const uint8_t *codes,
                                 const float *entries, float *row)
{
    size_t dim = (size_t)pq.dim;
    if (bits == 4) {
        for (int pair = 0; pair < pq.parts / 2; pair++, entries += 2 * width, row += 2 * width) {
            size_t both = codes[pair];
            memcpy(row, entries + (both & 15) * dim, width * sizeof *row);
            memcpy(row + width, entries + (both >> 4) * dim + width, width * sizeof *row);
        }
    }
    for (int part = bits == 4 ? pq.parts / 2 * 2 : 0; part < pq.parts;
         part++, entries += width, row += width)
        memcpy(row, entries + (size_t)vs_pq_code(bits, codes, part) * dim, width * sizeof *row);
}

TARGET VS_INLINE void copy_of_width(vs_pq pq, size_t width, const uint8_t *codes,
                                    const float *entries, float *row)
{
    if (pq.bits == 8)
        copy_parts(pq, 8, width, codes, entries, row);
    else if (pq.bits == 4)
        copy_parts(pq, 4, width, codes, entries, row);
    else
        copy_parts(pq, pq.bits, width, codes, entries, row);
}

TARGET static void decode(vs_pq pq, const uint8_t *codes, const float *entries, const float *origin,
                          float *row)
{
    size_t width = (size_t)(pq.dim / pq.parts);
    if (width == 1)
        copy_of_width(pq, 1, codes, entries, row);
    else if (width == 2)
        copy_of_width(pq, 2, codes, entries, row);
    else if (width == 4)
        copy_of_width(pq, 4, codes, entries, row);
    else if (width == 8)
        copy_of_width(pq, 8, codes, entries, row);
    else
        copy_parts(pq, pq.bits, width, codes, entries, row);
    for (int j = 0; origin && j < pq.dim; j++)
        row[j] += origin[j];
}

TARGET static float dot(const float *a, const float *b, int count)
{
    floats sums[2] = {{0}};
    int j = 0;
    for (; j + 2 * LANES <= count; j += 2 * LANES) {
        sums[0] = fused(*(const floats *)(a + j), *(const floats *)(b + j), sums[0]);
        sums[1] = fused(((const floats *)(a + j))[1], ((const floats *)(b + j))[1], sums[1]);
    }
    float sum = total_of(sums[0] + sums[1]);
    for (; j < count; j++)
        sum += a[j] * b[j];
    return sum;
}

TARGET static float even_term(int dim, const uint8_t *codes, const float *entries,
                              const float *origin)
{
    const float *last = entries + (ptrdiff_t)UINT8_MAX * dim, share = 1.0f / UINT8_MAX;
    floats sums = {0};
    int j = 0;
    for (; j + LANES <= dim; j += LANES) {
        floats low = *(const floats *)(entries + j), twice = 2 * *(const floats *)(origin + j);
        floats value = fused(widen(codes + j) * share, *(const floats *)(last + j) - low, low);
        sums += value * (value + twice);
    }
    float sum = total_of(sums);
    for (; j < dim; j++) {
        float value = (float)codes[j] * share * (last[j] - entries[j]) + entries[j];
        sum += value * (value + 2 * origin[j]);
    }
    return sum;
}

TARGET static void tabulate(vs_pq pq, const float *query, const float *columns, float *table)
{
    ptrdiff_t width = pq.dim / pq.parts, count = (ptrdiff_t)1 << pq.bits;
    for (int part = 0; part < pq.parts;
         part++, query += width, columns += width * count, table += count) {
        ptrdiff_t e = 0;
        for (; e + (ptrdiff_t)4 * LANES <= count; e += (ptrdiff_t)4 * LANES) {
            floats sums[4] = {{0}};
            for (ptrdiff_t j = 0; j < width; j++) {
                VS_UNROLL
                for (int i = 0; i < 4; i++)
                    sums[i] = fused(splat(query[j]), ((const floats *)(columns + j * count + e))[i],
                                    sums[i]);
            }
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                ((floats *)(table + e))[i] = sums[i];
        }
        for (; e < count; e++) {
            table[e] = 0;
            for (ptrdiff_t j = 0; j < width; j++)
                table[e] += query[j] * columns[j * count + e];
        }
    }
}

TARGET VS_INLINE void look_up_rows(int bits, int parts, const float *table,
                                   const uint8_t *const *rows, float *to)
{
    float sums[VS_PQ_LOOKUP_ROWS] = {0};
    int part = 0;
    /* One load fetches four codes, which leaves the load ports to the table. */
    for (; bits == 8 && part + 4 <= parts; part += 4, table += 4 << 8) {
        VS_UNROLL
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++) {
            const uint8_t *codes = rows[i] + part;
            uint32_t four = codes[0] | codes[1] << 8 | codes[2] << 16 | (uint32_t)codes[3] << 24;
            sums[i] += (table[four & 255] + (table + 256)[four >> 8 & 255]) +
                       ((table + 512)[four >> 16 & 255] + (table + 768)[four >> 24]);
            __asm__("" : "+r"(table)); /* Stops GCC from building vectors of these one by one. */
        }
    }
    for (; part < parts; part++, table += (ptrdiff_t)1 << bits) {
        VS_UNROLL
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
            sums[i] += table[vs_pq_code(bits, rows[i], part)];
    }
    VS_UNROLL
    for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
        ((volatile float *)to)[i] = sums[i];
}

TARGET static void look_up(vs_pq pq, const float *table, const uint8_t *const *rows, int count,
                           float *sums)
{
    for (int first = 0; first < count; first += VS_PQ_LOOKUP_ROWS) {
        if (pq.bits == 8)
            look_up_rows(8, pq.parts, table, rows + first, sums + first);
        else
            look_up_rows(pq.bits, pq.parts, table, rows + first, sums + first);
    }
}

/* LANES 6-bit codes, as floats. Each four take three bytes, which are loaded with the byte before
 * them if `back` is 1, and otherwise with the byte after. */
TARGET VS_INLINE floats widen_sixes(const uint8_t *bytes, int back)
{
    words codes = {0};
    VS_UNROLL
    for (ptrdiff_t group = 0; group < LANES / 4; group++) {
        words own, shifts;
        VS_UNROLL
        for (int i = 0; i < LANES; i++) {
            own[i] = i / 4 == group ? 63 : 0;
            shifts[i] = i % 4 * 6 + 8 * back;
        }
        codes |= (vs_load_word(bytes + 3 * group - back) - (words){0}) >> shifts & own;
    }
    return __builtin_convertvector(codes, floats);
}

TARGET VS_INLINE void weigh_rows(int bits, int dim, const float *weights,
                                 const uint8_t *const *rows, float *sums)
{
    floats totals[VS_PQ_LOOKUP_ROWS] = {{0}};
    int j = 0;
    if (bits == 6 && dim > LANES) {
        VS_UNROLL
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
            totals[i] = widen_sixes(rows[i], 0) * *(const floats *)weights;
        j = LANES;
    }
    for (; (bits == 8 || j) && j + LANES <= dim; j += LANES) {
        VS_UNROLL
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
            totals[i] = fused(bits == 8 ? widen(rows[i] + j) : widen_sixes(rows[i] + j - j / 4, 1),
                              *(const floats *)(weights + j), totals[i]);
    }
    VS_UNROLL
    for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
        sums[i] = total_of(totals[i]);
    for (; j < dim; j++)
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
            sums[i] += weights[j] * (float)vs_pq_code(bits, rows[i], j);
}

TARGET static void weigh(vs_pq pq, const float *weights, const uint8_t *const *rows, int count,
                         float *sums)
{
    for (int first = 0; first < count; first += VS_PQ_LOOKUP_ROWS) {
        if (pq.bits == 8)
            weigh_rows(8, pq.dim, weights, rows + first, sums + first);
        else
            weigh_rows(6, pq.dim, weights, rows + first, sums + first);
    }
}

TARGET VS_INLINE void multiply_tile(ptrdiff_t dim, const float *queries, int count,
                                    const floats *panel, float *to)
{
    floats sums[VS_TILE_QUERIES][PANEL_VECTORS];
    VS_UNROLL
    for (int i = 0; i < count * PANEL_VECTORS; i++)
        sums[i / PANEL_VECTORS][i % PANEL_VECTORS] = (floats){0};
    for (ptrdiff_t j = 0; j < dim; j++, panel += PANEL_VECTORS) {
        VS_UNROLL
        for (int q = 0; q < count; q++) {
            floats value = splat(queries[q * dim + j]);
            VS_UNROLL
            for (int i = 0; i < PANEL_VECTORS; i++)
                sums[q][i] = fused(value, panel[i], sums[q][i]);
        }
    }
    VS_UNROLL
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count * PANEL_VECTORS; i++)
        ((floats *)(to + i / PANEL_VECTORS * VS_PQ_BLOCK_ROWS))[i % PANEL_VECTORS] =
            sums[i / PANEL_VECTORS][i % PANEL_VECTORS];
}

TARGET static void multiply(int dim, const float *queries, int count, const float *panel,
                            float *sums)
{
    for (ptrdiff_t q = 0, step; q < count; q += step) {
        const float *from = queries + q * dim;
        float *to = sums + q * VS_PQ_BLOCK_ROWS;
        step = count - q >= VS_TILE_QUERIES ? VS_TILE_QUERIES : count - q >= 3 ? 3 : 1;
        if (step == VS_TILE_QUERIES)
            multiply_tile(dim, from, VS_TILE_QUERIES, (const floats *)panel, to);
        else if (step == 3)
            multiply_tile(dim, from, 3, (const floats *)panel, to);
        else
            multiply_tile(dim, from, 1, (const floats *)panel, to);
    }
}

TARGET VS_INLINE int32_t lowest_of(words bits)
{
#if LANES == 8
    bits = lower(bits, __builtin_shufflevector(bits, bits, 4, 5, 6, 7, 0, 1, 2, 3));
    bits = lower(bits, __builtin_shufflevector(bits, bits, 2, 3, 0, 1, 6, 7, 4, 5));
    return lower(bits, __builtin_shufflevector(bits, bits, 1, 0, 3, 2, 5, 4, 7, 6))[0];
#else
    bits = lower(bits, __builtin_shufflevector(bits, bits, 2, 3, 0, 1));
    return lower(bits, __builtin_shufflevector(bits, bits, 1, 0, 3, 2))[0];
#endif
}

/* Turns floats into integers that sort as they do, and back. */
TARGET VS_INLINE words ordered(words bits)
{
    return bits ^ (bits >> 31 & INT32_MAX);
}

TARGET static vs_pq_rounding tabulate_bytes(vs_pq pq, bool l2, const float *query,
                                            const float *columns, float *table, uint8_t *bytes)
{
    enum {
        VECTORS = 16 / LANES
    };
    int width = pq.dim / pq.parts;
    const floats *column = (const floats *)columns;
    floats least = {0};
    float range = 0, previous = 0; /* Of the widest pair of parts, and of the last part. */
    for (ptrdiff_t part = 0; part < pq.parts; part++) {
        floats sums[VECTORS] = {{0}};
        for (int j = 0; j < width; j++, query++, column += VECTORS) {
            VS_UNROLL
            for (int i = 0; i < VECTORS; i++)
                sums[i] = l2 ? fused(column[i] - *query, column[i] - *query, sums[i])
                             : fused(column[i], splat(-*query), sums[i]);
        }
        words low = ordered((words)sums[0]);
        VS_UNROLL
        for (int i = 1; i < VECTORS; i++)
            low = lower(low, ordered((words)sums[i]));
        floats lowest = (floats)ordered(lowest_of(low) - (words){0});
        least += lowest;
        words widest = {0}; /* Negated. */
        VS_UNROLL
        for (int i = 0; i < VECTORS; i++) {
            ((floats *)table)[part * VECTORS + i] = sums[i] - lowest;
            widest = lower(widest, -((words)(sums[i] - lowest) & INT32_MAX));
        }
        float own = vs_float_from_bits((uint32_t)-lowest_of(widest));
        previous = part % 2 ? previous + own : own;
        range = previous <= range || isnan(range) ? range : previous;
    }
    /* The two parts in a byte of a code must sum to 8 bits, and a row to 16. */
    int top = VS_MIN(UINT8_MAX, UINT16_MAX / vs_pq_bytes(pq)), shift = 0;
    while (4 << shift <= top + 1)
        shift++;
    bool usable = range > 0x1p-100f && range < INFINITY;
    /* A whole number of high steps to the unit leaves a table of integers no low plane. */
    float scale = usable ? (float)top / range : 0;
    scale = scale >= 8 && scale < 0x1p20f ? (float)(int32_t)scale : scale;
    float inverse = scale * (float)(1 << shift);
    size_t plane = vs_pq_plane_bytes(pq), count = usable ? 16 * (size_t)pq.parts : 0;
    uint8_t *restrict high = bytes, *restrict low = bytes + plane;
    int32_t all = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t steps = (int32_t)(table[i] * inverse);
        all |= steps;
        high[i] = (uint8_t)(steps >> shift);
        low[i] = (uint8_t)(steps & ((1 << shift) - 1));
    }
    memset(high + count, 0, plane - count);
    memset(low + count, 0, plane - count);
    float step = usable ? 1 / inverse : 0, missed = (usable ? step : range) * (float)pq.parts;
    return all % (1 << shift) ? (vs_pq_rounding){least[0], step, missed, shift}
                              : (vs_pq_rounding){least[0], step * (float)(1 << shift), missed, 0};
}

/* The sums of a vector of rows. Two adjacent rows share 16 bits while they are summed. */
typedef struct slab_sums {
    shorts even, odd;
} slab_sums;

TARGET VS_INLINE void sum_plane(ptrdiff_t size, const uint8_t *codes, int count,
                                const uint8_t *const *tables, slab_sums *sums)
{
    _Static_assert(VS_PQ_SLAB_ROWS == 2 * 16, "a byte of a slab is as long as its part of a plane");
    VS_UNROLL
    for (int q = 0; q < count; q++)
        sums[q] = (slab_sums){{0}, {0}};
    for (ptrdiff_t at = 0; at < size; at += VS_PQ_SLAB_ROWS) {
        __builtin_prefetch(codes + at + 2048);
        octets pairs = *(const octets *)(codes + at);
        octets low = pairs & 15, high = (octets)((shorts)pairs >> 4) & 15;
        VS_UNROLL
        for (int q = 0; q < count; q++) {
            shorts both = (shorts)(pick(tables[q] + at, low) + pick(tables[q] + at + 16, high));
            sums[q].even += both;
            sums[q].odd += both >> 8;
        }
    }
    VS_UNROLL
    for (int q = 0; q < count; q++)
        sums[q].even -= sums[q].odd << 8;
}

TARGET VS_INLINE floats join(words high, words low, int shift)
{
    return __builtin_convertvector(((high & 0xffff) << shift) + (low & 0xffff), floats);
}

/* Adds the low plane to a slab's sums from the high one, which are `stride` apart. */
TARGET static void finish_slab(ptrdiff_t size, const uint8_t *slab, const vs_slab_query *query,
                               const slab_sums *highs, ptrdiff_t stride, float *sums)
{
    const uint8_t *table = query->table + size;
    for (floats *to = (floats *)sums; to < (floats *)(sums + VS_PQ_SLAB_ROWS);
         to += 4, highs += stride, slab += sizeof(octets)) {
        slab_sums low;
        sum_plane(query->shift ? size : 0, slab, 1, &table, &low);
        to[0] = join((words)highs->even, (words)low.even, query->shift);
        to[1] = join((words)highs->odd, (words)low.odd, query->shift);
        to[2] = join((words)highs->even >> 16, (words)low.even >> 16, query->shift);
        to[3] = join((words)highs->odd >> 16, (words)low.odd >> 16, query->shift);
    }
}

TARGET VS_INLINE void look_up_together(ptrdiff_t size, const uint8_t *slabs, int slab_count,
                                       vs_slab_query *queries, int count)
{
    enum {
        VECTORS = VS_PQ_SLAB_ROWS / sizeof(octets)
    };
    const uint8_t *tables[VS_PQ_SLAB_QUERIES];
    shorts limits[VS_PQ_SLAB_QUERIES];
    VS_UNROLL
    for (int q = 0; q < count; q++) {
        tables[q] = queries[q].table;
        limits[q] =
            (uint16_t)VS_MIN(queries[q].limit >> queries[q].shift, UINT16_MAX) - (shorts){0};
        queries[q].reached = 0;
    }
    for (ptrdiff_t slab = 0; slab < slab_count; slab++, slabs += size) {
        slab_sums highs[VECTORS][VS_PQ_SLAB_QUERIES];
        words within[VS_PQ_SLAB_QUERIES] = {{0}};
        VS_UNROLL
        for (size_t i = 0; i < VECTORS; i++) {
            slab_sums sums[VS_PQ_SLAB_QUERIES];
            sum_plane(size, slabs + i * sizeof(octets), count, tables, sums);
            VS_UNROLL
            for (int q = 0; q < count; q++) {
                highs[i][q] = sums[q];
                within[q] |= (words)((sums[q].even <= limits[q]) | (sums[q].odd <= limits[q]));
            }
        }
        VS_UNROLL
        for (int q = 0; q < count; q++) {
            if (!any(within[q]))
                continue;
            queries[q].reached |= 1u << slab;
            finish_slab(size, slabs, &queries[q], &highs[0][q], VS_PQ_SLAB_QUERIES,
                        queries[q].sums + slab * VS_PQ_SLAB_ROWS);
        }
    }
}

TARGET static void look_up_slabs(int code_bytes, const uint8_t *slabs, int slab_count,
                                 vs_slab_query *queries, int count)
{
    ptrdiff_t size = (ptrdiff_t)VS_PQ_SLAB_ROWS * code_bytes;
    if (count == VS_PQ_SLAB_QUERIES)
        look_up_together(size, slabs, slab_count, queries, VS_PQ_SLAB_QUERIES);
    else if (count >= 2)
        look_up_together(size, slabs, slab_count, queries, 2);
    if (count % 2)
        look_up_together(size, slabs, slab_count, queries + count - 1, 1);
}

TARGET static bool find_merits(vs_pq_terms terms, float floor, int count, float *sums)
{
    words below = ~(words){0};
    for (int i = 0; i < count; i += LANES) {
        floats merits = fused(*(floats *)(sums + i), splat(terms.per_sum), splat(terms.constant));
        if (terms.offsets)
            merits -= *(const floats *)(terms.offsets + i);
        if (terms.gains)
            merits *= *(const floats *)(terms.gains + i);
        words sound = merits < INFINITY;
        below &= merits < floor;
        *(words *)(sums + i) = ((words)merits & sound) | ((words)splat(INFINITY) & ~sound);
    }
    return any(~below);
}

#define VS_PQ_KERNELS(weigh_kernel, slab_kernel)                                                   \
    {                                                                                              \
        LANES, encode, decode, dot, even_term, tabulate, look_up, weigh_kernel, multiply,          \
            tabulate_bytes, slab_kernel, find_merits                                               \
    }

#endif
