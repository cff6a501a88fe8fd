/* The kernels for product-quantised codes with AVX2, which the AVX-512 level shares but for two. */
#include "kernels/cpu/pq_level.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8

#include "kernels/cpu/pq_kernels.h"

TARGET VS_INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

TARGET VS_INLINE words lower(words a, words b)
{
    return (words)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

TARGET VS_INLINE bool any(words values)
{
    return !_mm256_testz_si256((__m256i)values, (__m256i)values);
}

TARGET VS_INLINE floats widen(const uint8_t *bytes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)bytes)));
}

TARGET VS_INLINE octets pick(const uint8_t *table, octets codes)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)table));
    return (octets)_mm256_shuffle_epi8(twice, (__m256i)codes);
}

const vs_pq_level vs_pq_avx2 = VS_PQ_KERNELS(weigh, look_up_slabs);

/* AVX-512 looks up two slabs at once, one in each half of a vector. */
#define WIDE __attribute__((target("avx2,fma,avx512f,avx512bw,avx512vl")))

typedef struct pair_sums {
    __m512i even, odd;
} pair_sums;

WIDE VS_INLINE __m512i pick_wide(const uint8_t *table, __m512i codes)
{
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i_u *)table)),
                               codes);
}

/* As sum_plane. */
WIDE VS_INLINE void sum_pair(ptrdiff_t size, const uint8_t *first, const uint8_t *second, int count,
                             const uint8_t *const *tables, pair_sums *sums)
{
    const __m512i nibble = _mm512_set1_epi8(15);
    VS_UNROLL
    for (int q = 0; q < count; q++)
        sums[q].even = sums[q].odd = _mm512_setzero_si512();
    for (ptrdiff_t at = 0; at < size; at += VS_PQ_SLAB_ROWS) {
        __builtin_prefetch(first + 2 * at + 2048);
        __m512i codes = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i_u *)(first + at)));
        codes = _mm512_inserti64x4(codes, _mm256_loadu_si256((const __m256i_u *)(second + at)), 1);
        __m512i low = codes & nibble, high = _mm512_srli_epi16(codes, 4) & nibble;
        VS_UNROLL
        for (int q = 0; q < count; q++) {
            __m512i both = _mm512_add_epi8(pick_wide(tables[q] + at, low),
                                           pick_wide(tables[q] + at + 16, high));
            sums[q].even = _mm512_add_epi16(sums[q].even, both);
            sums[q].odd = _mm512_add_epi16(sums[q].odd, _mm512_srli_epi16(both, 8));
        }
    }
    VS_UNROLL
    for (int q = 0; q < count; q++)
        sums[q].even = _mm512_sub_epi16(sums[q].even, _mm512_slli_epi16(sums[q].odd, 8));
}

/* `within` has 16 bits for each of the two slabs, and only a slab with any is finished. */
WIDE VS_INLINE void finish_pair(ptrdiff_t size, const uint8_t *slabs, ptrdiff_t first,
                                pair_sums sums, uint32_t within, vs_slab_query *query)
{
    slab_sums halves[] = {
        {(shorts)_mm512_castsi512_si256(sums.even), (shorts)_mm512_castsi512_si256(sums.odd)},
        {(shorts)_mm512_extracti64x4_epi64(sums.even, 1),
         (shorts)_mm512_extracti64x4_epi64(sums.odd, 1)}};
    for (ptrdiff_t slab = first; within; slab++, within >>= 16) {
        if (!(within & UINT16_MAX))
            continue;
        query->reached |= 1u << slab;
        finish_slab(size, slabs + slab * size, query, &halves[slab - first], 0,
                    query->sums + slab * VS_PQ_SLAB_ROWS);
    }
}

WIDE VS_INLINE void look_up_pairs(ptrdiff_t size, const uint8_t *slabs, int slab_count,
                                  vs_slab_query *queries, int count)
{
    const uint8_t *tables[VS_PQ_SLAB_QUERIES];
    __m512i limits[VS_PQ_SLAB_QUERIES];
    VS_UNROLL
    for (int q = 0; q < count; q++) {
        tables[q] = queries[q].table;
        limits[q] =
            _mm512_set1_epi16((short)VS_MIN(queries[q].limit >> queries[q].shift, UINT16_MAX));
        queries[q].reached = 0;
    }
    for (ptrdiff_t slab = 0; slab < slab_count; slab += 2) {
        bool alone = slab + 1 == slab_count;
        pair_sums sums[VS_PQ_SLAB_QUERIES];
        sum_pair(size, slabs + slab * size, slabs + (slab + !alone) * size, count, tables, sums);
        VS_UNROLL
        for (int q = 0; q < count; q++) {
            uint32_t within =
                _mm512_cmple_epu16_mask(_mm512_min_epu16(sums[q].even, sums[q].odd), limits[q]);
            if (within)
                finish_pair(size, slabs, slab, sums[q], alone ? within & UINT16_MAX : within,
                            &queries[q]);
        }
    }
}

WIDE static void look_up_slabs_wide(int code_bytes, const uint8_t *slabs, int slab_count,
                                    vs_slab_query *queries, int count)
{
    ptrdiff_t size = (ptrdiff_t)VS_PQ_SLAB_ROWS * code_bytes;
    if (count == VS_PQ_SLAB_QUERIES)
        look_up_pairs(size, slabs, slab_count, queries, VS_PQ_SLAB_QUERIES);
    else if (count >= 2)
        look_up_pairs(size, slabs, slab_count, queries, 2);
    if (count % 2)
        look_up_pairs(size, slabs, slab_count, queries + count - 1, 1);
}

WIDE VS_INLINE void weigh_sixteen(__m512 weights, __mmask16 real, const uint8_t *const *rows,
                                  int first, __m512 *totals)
{
    VS_UNROLL
    for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++) {
        __m512i codes = _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(real, rows[i] + first));
        totals[i] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(codes), weights, totals[i]);
    }
}

WIDE static void weigh_wide(vs_pq pq, const float *weights, const uint8_t *const *rows, int count,
                            float *sums)
{
    if (pq.bits != 8) {
        weigh(pq, weights, rows, count, sums);
        return;
    }
    for (int first = 0; first < count; first += VS_PQ_LOOKUP_ROWS) {
        __m512 totals[VS_PQ_LOOKUP_ROWS] = {{0}};
        int j = 0;
        for (; j + 16 <= pq.dim; j += 16)
            weigh_sixteen(_mm512_loadu_ps(weights + j), UINT16_MAX, rows + first, j, totals);
        __mmask16 rest = (__mmask16)((1u << (pq.dim - j)) - 1);
        if (rest)
            weigh_sixteen(_mm512_maskz_loadu_ps(rest, weights + j), rest, rows + first, j, totals);
        VS_UNROLL
        for (int i = 0; i < VS_PQ_LOOKUP_ROWS; i++)
            sums[first + i] = _mm512_reduce_add_ps(totals[i]);
    }
}

const vs_pq_level vs_pq_avx512 = VS_PQ_KERNELS(weigh_wide, look_up_slabs_wide);

#endif
