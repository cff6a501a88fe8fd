/* Hamming distances in plain C, AVX2, AVX-512 and NEON: see hamming.h. In a block kernel, each
 * 32-bit lane of a register belongs to one row, so no sum crosses lanes. */
#include <stdatomic.h>

#include "base/checked.h"
#include "kernels/cpu/hamming.h"

#define ROWS VS_BIT_BLOCK_ROWS

typedef int32_t row_counter(const uint8_t *query, const uint8_t *row, size_t at, size_t bytes);

VS_INLINE int32_t count_rows_of(size_t bytes, row_counter *count, const uint8_t *restrict query,
                                vs_bit_rows rows, int32_t *restrict distances)
{
    int32_t least = INT32_MAX;
    for (int r = 0; r < rows.count; r++) {
        const uint8_t *row = rows.first + (size_t)r * rows.stride;
        for (size_t at = 0; at < bytes; at += 64)
            vs_stream_ahead(row + at, 1, VS_STREAM_BYTES);
        distances[r] = count(query, row, 0, bytes);
        least = VS_MIN(least, distances[r]);
    }
    return least;
}

VS_INLINE int32_t count_rows(row_counter *count, const uint8_t *query, const vs_bit_rows *rows,
                             int32_t *distances)
{
    return VS_BY_LENGTH(count_rows_of, rows->bytes, count, query, *rows, distances);
}

static int32_t rows_reference(const uint8_t *query, const vs_bit_rows *rows, int32_t *distances)
{
    return count_rows_of(rows->bytes, vs_count_words, query, *rows, distances);
}

static const vs_bit_kernels reference = {rows_reference, NULL, INT32_MAX, false};

#if defined(__x86_64__)

#include <immintrin.h>

#include "kernels/cpu/x86.h"

#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx2,popcnt,avx512f,avx512bw,avx512vpopcntdq")))

AVX2 static int32_t rows_avx2(const uint8_t *query, const vs_bit_rows *rows, int32_t *distances)
{
    return count_rows(vs_count_words, query, rows, distances);
}

/* A byte shuffle looks up the bits that are set in each half byte. A byte holds the sum of 63. */
AVX2 static int32_t block_avx2(const uint32_t *query, const uint32_t *block, int64_t words,
                               int32_t *distances)
{
    const __m256i table =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    __m256i least;
    int64_t j = 0;
    do {
        bool first = j == 0;
        __m256i sums[ROWS / 8] = {0};
        for (int64_t end = VS_MIN(j + 63, words); j < end; j++) {
            __m256i q = _mm256_set1_epi32((int32_t)query[j]);
            const __m256i *x = (const __m256i *)(block + j * ROWS);
            VS_UNROLL
            for (int i = 0; i < ROWS / 8; i++)
                sums[i] = _mm256_add_epi8(sums[i], _mm256_shuffle_epi8(table, q ^ x[i]));
        }
        least = _mm256_set1_epi32(INT32_MAX);
        VS_UNROLL
        for (int i = 0; i < ROWS / 8; i++) {
            __m256i *to = (__m256i *)distances + i;
            __m256i sum = _mm256_madd_epi16(_mm256_maddubs_epi16(sums[i], _mm256_set1_epi8(1)),
                                            _mm256_set1_epi16(1));
            sum = first ? sum : _mm256_add_epi32(sum, _mm256_loadu_si256(to));
            _mm256_storeu_si256(to, sum);
            least = _mm256_min_epi32(least, sum);
        }
    } while (j < words);
    __m128i four = _mm_min_epi32(_mm256_castsi256_si128(least), _mm256_extracti128_si256(least, 1));
    four = _mm_min_epi32(four, _mm_shuffle_epi32(four, 0x4e));
    return _mm_cvtsi128_si32(_mm_min_epi32(four, _mm_shuffle_epi32(four, 0xb1)));
}

AVX512 VS_INLINE int32_t count_avx512(const uint8_t *query, const uint8_t *row, size_t at,
                                      size_t bytes)
{
    if (bytes <= 32)
        return vs_count_words(query, row, at, bytes);
    __m512i sum = _mm512_setzero_si512();
    for (; at + 64 <= bytes; at += 64)
        sum += _mm512_popcnt_epi64(_mm512_loadu_si512(query + at) ^ _mm512_loadu_si512(row + at));
    if (at < bytes) {
        __mmask64 rest = ((uint64_t)1 << (bytes - at)) - 1;
        sum += _mm512_popcnt_epi64(_mm512_maskz_loadu_epi8(rest, query + at) ^
                                   _mm512_maskz_loadu_epi8(rest, row + at));
    }
    return (int32_t)_mm512_reduce_add_epi64(sum);
}

AVX512 static int32_t rows_avx512(const uint8_t *query, const vs_bit_rows *rows, int32_t *distances)
{
    return count_rows(count_avx512, query, rows, distances);
}

AVX512 static int32_t block_avx512(const uint32_t *query, const uint32_t *block, int64_t words,
                                   int32_t *distances)
{
    __m512i sums[ROWS / 16] = {0};
    for (int64_t j = 0; j < words; j++) {
        __m512i q = _mm512_set1_epi32((int32_t)query[j]);
        const __m512i *x = (const __m512i *)(block + j * ROWS);
        VS_UNROLL
        for (int i = 0; i < ROWS / 16; i++)
            sums[i] = _mm512_add_epi32(sums[i], _mm512_popcnt_epi32(q ^ x[i]));
    }
    __m512i least = sums[0];
    VS_UNROLL
    for (int i = 0; i < ROWS / 16; i++) {
        _mm512_storeu_si512((__m512i *)distances + i, sums[i]);
        least = _mm512_min_epi32(least, sums[i]);
    }
    return _mm512_reduce_min_epi32(least);
}

static const vs_bit_kernels avx2 = {rows_avx2, block_avx2, 8, true};
static const vs_bit_kernels avx512 = {rows_avx512, block_avx512, 8, false};

/* The first processors with VNNI lack the vector population count. CPUID is slow in a virtual
 * machine, so the answer is kept. */
const vs_bit_kernels *vs_bit_kernels_of(const vs_level *level)
{
    static _Atomic(const vs_bit_kernels *) best;
    if (level != &vs_level_avx512vnni)
        return level == &vs_level_avx2 ? &avx2 : &reference;
    if (!best)
        best = vs_x86_has(VS_X86_ZMM, bit_AVX512BW, bit_AVX512VPOPCNTDQ) ? &avx512 : &avx2;
    return best;
}

#elif defined(__aarch64__) && defined(__AARCH64EL__)

#include <arm_neon.h>

/* A lane gains at most 16 for each 16 bytes, so 16 bits hold the sum for the longest row. */
VS_INLINE int32_t count_neon(const uint8_t *query, const uint8_t *row, size_t at, size_t bytes)
{
    uint16x8_t sum = vdupq_n_u16(0);
    for (; at + 16 <= bytes; at += 16)
        sum = vpadalq_u8(sum, vcntq_u8(vld1q_u8(query + at) ^ vld1q_u8(row + at)));
    return (int32_t)vaddlvq_u16(sum) + vs_count_words(query, row, at, bytes);
}

static int32_t rows_neon(const uint8_t *query, const vs_bit_rows *rows, int32_t *distances)
{
    return count_rows(count_neon, query, rows, distances);
}

/* A byte holds the sum of 31 counts. */
static int32_t block_neon(const uint32_t *query, const uint32_t *block, int64_t words,
                          int32_t *distances)
{
    uint32x4_t least;
    int64_t j = 0;
    do {
        bool first = j == 0;
        uint8x16_t sums[ROWS / 4] = {0};
        for (int64_t end = VS_MIN(j + 31, words); j < end; j++) {
            uint32x4_t q = vdupq_n_u32(query[j]);
            VS_UNROLL
            for (int64_t i = 0; i < ROWS / 4; i++)
                sums[i] += vcntq_u8(vreinterpretq_u8_u32(q ^ vld1q_u32(block + j * ROWS + 4 * i)));
        }
        least = vdupq_n_u32(INT32_MAX);
        VS_UNROLL
        for (int64_t i = 0; i < ROWS / 4; i++) {
            uint32_t *to = (uint32_t *)distances + 4 * i;
            uint32x4_t sum =
                vpadalq_u16(first ? vdupq_n_u32(0) : vld1q_u32(to), vpaddlq_u8(sums[i]));
            vst1q_u32(to, sum);
            least = vminq_u32(least, sum);
        }
    } while (j < words);
    return (int32_t)vminvq_u32(least);
}

static const vs_bit_kernels neon = {rows_neon, block_neon, 16, false};

const vs_bit_kernels *vs_bit_kernels_of(const vs_level *level)
{
    return level == &vs_level_reference ? &reference : &neon;
}

#else

const vs_bit_kernels *vs_bit_kernels_of(const vs_level *level)
{
    (void)level;
    return &reference;
}

#endif
