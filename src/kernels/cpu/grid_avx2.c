/* The kernels for grid codes with AVX2. A register holds one word of 8 rows, and a tile keeps the
 * sums of up to 6 queries by one panel in 12 registers.
 *
 * vpmaddubsw multiplies the rows' unsigned codes by the query's signed ones, and adds adjacent
 * products. Codes of up to 4 bits are summed in 16 bits for as many steps as cannot overflow, and
 * are then widened. 8-bit codes would saturate, so they are centred on 0, and give their signs to
 * the query. */
#include "kernels/cpu/grid_level.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8

#include "kernels/cpu/grid_floats.h"

/* Assembly, because no register is spare: with intrinsics, GCC copies the sums. */
TARGET VS_INLINE void multiply_add(__m256i *sums, __m256i rows, __m256i query)
{
    __m256i pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
            : "+x"(*sums), "=&x"(pairs)
            : "x"(rows), "x"(query));
}

TARGET VS_INLINE __m256i add_widened(__m256i totals, __m256i sums)
{
    return _mm256_add_epi32(totals, _mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
}

/* How many products of pairs of codes, at most `top`, fit in a 16-bit sum. */
VS_INLINE ptrdiff_t span_for(int top)
{
    return INT16_MAX / (2 * INT8_MAX * top);
}

/* For one query and packed codes. Those are masked where they lie in each half of a byte, which
 * saves shifts. Each place has a sum of its own, which is shifted down as it is widened. */
TARGET VS_INLINE void multiply_packed(const vs_grid_tile *tile, const __m256i *codes, int bits,
                                      __m256i totals[2])
{
    int places = 4 / bits;
    ptrdiff_t span = span_for(((1 << bits) - 1) << (4 - bits)) / 2;
    const int8_t *step = tile->codes;
    for (ptrdiff_t left = tile->words; left > 0; left -= span) {
        __m256i sums[4][2];
        VS_UNROLL
        for (int place = 0; place < places; place++)
            sums[place][0] = sums[place][1] = _mm256_setzero_si256();
        const __m256i *end = codes + 2 * VS_MIN(left, span);
        do {
            vs_stream_ahead(codes, 1, tile->ahead);
            __m256i low = _mm256_load_si256(codes), high = _mm256_load_si256(codes + 1);
            VS_UNROLL
            for (int i = 0; i < 2 * places; i++, step += VS_STEP) {
                int place = i % places;
                if (i == places) {
                    low = _mm256_srli_epi32(low, 4);
                    high = _mm256_srli_epi32(high, 4);
                }
                __m256i mask = _mm256_set1_epi32((int32_t)(vs_grid_mask(bits) << place * bits));
                __m256i query = _mm256_set1_epi32(vs_load_word(step));
                multiply_add(&sums[place][0], low & mask, query);
                multiply_add(&sums[place][1], high & mask, query);
            }
            codes += 2;
        } while (codes < end);
        VS_UNROLL
        for (int half = 0; half < 2; half++) {
            VS_UNROLL
            for (int place = 1; place < places; place++)
                sums[0][half] = _mm256_add_epi16(
                    sums[0][half], _mm256_srai_epi16(sums[place][half], place * bits));
            totals[half] = add_widened(totals[half], sums[0][half]);
        }
    }
}

/* For unpacked codes of up to 4 bits. */
TARGET VS_INLINE void multiply_unpacked(const vs_grid_tile *tile, const __m256i *codes, int queries,
                                        ptrdiff_t span, __m256i totals[][2])
{
    const int8_t *step = tile->codes;
    for (ptrdiff_t left = tile->words; left > 0; left -= span) {
        __m256i sums[VS_TILE_QUERIES][2];
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            sums[q][0] = sums[q][1] = _mm256_setzero_si256();
        const __m256i *end = codes + 2 * VS_MIN(left, span);
        do {
            __m256i low = _mm256_load_si256(codes), high = _mm256_load_si256(codes + 1);
            VS_UNROLL
            for (ptrdiff_t q = 0; q < queries; q++) {
                __m256i query = _mm256_set1_epi32(vs_load_word(step + q * tile->depth));
                multiply_add(&sums[q][0], low, query);
                multiply_add(&sums[q][1], high, query);
            }
            step += VS_STEP;
            codes += 2;
        } while (codes < end);
        VS_UNROLL
        for (int i = 0; i < 2 * queries; i++)
            totals[i / 2][i % 2] = add_widened(totals[i / 2][i % 2], sums[i / 2][i % 2]);
    }
}

/* For 8-bit codes, half a panel at a time. Two products are at most 2 * 128 * 127. */
TARGET VS_INLINE void multiply_bytes(const vs_grid_tile *tile, const __m256i *codes, int queries,
                                     __m256i totals[][2])
{
    VS_UNROLL
    for (int half = 0; half < 2; half++) {
        for (ptrdiff_t word = 0; word < tile->words; word++) {
            if (half == 0)
                vs_stream_ahead(codes + 2 * word, queries, tile->ahead);
            __m256i rows = _mm256_load_si256(codes + 2 * word + half) ^ _mm256_set1_epi8(INT8_MIN);
            __m256i sizes = _mm256_abs_epi8(rows);
            const int8_t *step = tile->codes + word * VS_STEP;
            VS_UNROLL
            for (ptrdiff_t q = 0; q < queries; q++) {
                __m256i query = _mm256_set1_epi32(vs_load_word(step + q * tile->depth));
                totals[q][half] = add_widened(
                    totals[q][half], _mm256_maddubs_epi16(sizes, _mm256_sign_epi8(query, rows)));
            }
        }
    }
}

/* vs_grid_score of 8 rows. */
TARGET VS_INLINE __m256 scores_of(vs_grid_terms terms, const __m256i *factors, __m256i products)
{
    __m256i packed = _mm256_load_si256(factors + 2);
    __m256 scale = (__m256)_mm256_slli_epi32(_mm256_srli_epi32(packed, 12), 11);
    __m256 error = (__m256)_mm256_srli_epi32(_mm256_slli_epi32(packed, 20), 1);
    __m256 fixed =
        _mm256_fmadd_ps(_mm256_set1_ps(terms.per_offset), (__m256)_mm256_load_si256(factors),
                        _mm256_set1_ps(terms.constant));
    fixed = _mm256_fmadd_ps(_mm256_set1_ps(terms.per_error), error, fixed);
    return _mm256_fmadd_ps(_mm256_set1_ps(terms.per_product), scale * _mm256_cvtepi32_ps(products),
                           fixed);
}

/* `width` is the bits that a code takes in the panel. With `bytes`, it uses all 8. */
TARGET VS_INLINE bool score_panels(const vs_grid_tile *tile, vs_masks *masks, int queries,
                                   int width, bool bytes)
{
    unsigned any = 0;
    ptrdiff_t span = span_for((1 << tile->bits) - 1);
    for (int p = 0; p < tile->panels; p++) {
        const __m256i *codes = (const __m256i *)vs_grid_panel_at(tile, p);
        const __m256i *factors = codes + 2 * (ptrdiff_t)tile->words;
        __m256i totals[VS_TILE_QUERIES][2];
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            totals[q][0] = totals[q][1] = _mm256_setzero_si256();
        if (bytes)
            multiply_bytes(tile, codes, queries, totals);
        else if (width < 8)
            multiply_packed(tile, codes, width, totals[0]);
        else
            multiply_unpacked(tile, codes, queries, span, totals);
        vs_stream_ahead(factors, queries, tile->ahead);
        vs_stream_ahead(factors + 2, queries, tile->ahead);

        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            vs_grid_member member = tile->members[q];
            __m256i start = _mm256_set1_epi32(vs_grid_start(&member, tile->bits, bytes));
            int mask = 0;
            VS_UNROLL
            for (ptrdiff_t half = 0; half < 2; half++) {
                __m256i twice = _mm256_add_epi32(totals[q][half], totals[q][half]);
                __m256 all =
                    scores_of(member.terms, factors + half, _mm256_add_epi32(twice, start));
                _mm256_store_ps(vs_grid_scores_at(tile, q, p) + 8 * half, all);
                all = _mm256_cmp_ps(all, _mm256_set1_ps(member.cutoff), _CMP_NGT_UQ);
                mask |= _mm256_movemask_ps(all) << 8 * half;
            }
            any |= masks[q].panel[p] = (uint16_t)mask;
        }
    }
    return any;
}

TARGET VS_INLINE bool score_unpacked(const vs_grid_tile *tile, vs_masks *masks, int queries)
{
    return tile->bits == 8 ? score_panels(tile, masks, queries, 8, true)
                           : score_panels(tile, masks, queries, 8, false);
}

TARGET static bool score(const vs_grid_tile *tile, vs_masks *masks)
{
    vs_grid_tile own = *tile; /* A local copy, which the compiler knows that no store aliases. */
    if (!own.packed)
        return VS_BY_QUERIES(score_unpacked, &own, masks);
    return own.bits == 1   ? score_panels(&own, masks, 1, 1, false)
           : own.bits == 2 ? score_panels(&own, masks, 1, 2, false)
                           : score_panels(&own, masks, 1, 4, false);
}

const vs_grid_floats vs_grid_floats_avx2 = {rotate, encode, quantise, transpose, unpack};

const vs_grid_level vs_grid_avx2 = {&vs_grid_floats_avx2, score};

#endif
