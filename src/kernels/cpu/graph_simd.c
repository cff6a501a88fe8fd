/* The inner kernels of a graph, for each SIMD level. Scoring a sketch is written for each
 * instruction set. The other kernels are plain loops, with their sums in a fixed order, which the
 * compiler vectorises for each level. */
#include "kernels/cpu/graph.h"
#include "kernels/cpu/hamming.h"
#include "kernels/cpu/quad.h"

#define SUMS 32
#define BLOCK_BYTES (VS_SKETCH_BLOCK / 2)

typedef const uint8_t *four_sketches[4];

/* `products` are of the query's codes and the rows' codes, not yet their levels. */
VS_INLINE quad scores_of(const vs_sketch_query *query, const four_sketches sketches,
                         quad_words products)
{
    typedef double pair __attribute__((vector_size(sizeof(quad))));
    double factors[4];
    VS_UNROLL
    for (int i = 0; i < 4; i++)
        memcpy(&factors[i], sketches[i] + query->factors, sizeof(vs_sketch_factors));
    quad low = (quad)(pair){factors[0], factors[1]}, high = (quad)(pair){factors[2], factors[3]};
    return __builtin_shufflevector(low, high, 1, 3, 5, 7) -
           __builtin_shufflevector(low, high, 0, 2, 4, 6) * query->step *
               __builtin_convertvector(2 * products - 15 * query->sum, quad);
}

typedef float eight __attribute__((vector_size(8 * sizeof(float))));

/* The transform of a power of two of values, times `gain`. It pairs the farthest values first, so
 * only its last three passes work within a vector. */
VS_INLINE void hadamard(float *values, int64_t count, float gain)
{
    eight x, y;
    for (int64_t half = count / 2; half >= 8; half /= 2) {
        for (int64_t i = 0; i < count; i = (i + 8 + half) & ~half) {
            memcpy(&x, values + i, sizeof x);
            memcpy(&y, values + i + half, sizeof y);
            eight sum = x + y, difference = x - y;
            memcpy(values + i, &sum, sizeof sum);
            memcpy(values + i + half, &difference, sizeof difference);
        }
    }
    for (int64_t i = 0; i < count; i += 8) {
        memcpy(&x, values + i, sizeof x);
        x = (eight){x[4], x[5], x[6], x[7], x[0], x[1], x[2], x[3]} +
            x * (eight){1, 1, 1, 1, -1, -1, -1, -1};
        x = (eight){x[2], x[3], x[0], x[1], x[6], x[7], x[4], x[5]} +
            x * (eight){1, 1, -1, -1, 1, 1, -1, -1};
        x = (eight){x[1], x[0], x[3], x[2], x[5], x[4], x[7], x[6]} +
            x * (eight){1, -1, 1, -1, 1, -1, 1, -1};
        x *= gain;
        memcpy(values + i, &x, sizeof x);
    }
}

/* Each round flips signs, applies the Walsh-Hadamard transform to the first or the last power of
 * two of the values, and mixes the two halves. */
VS_INLINE void rotate(float *restrict values, const float *restrict signs, int64_t depth)
{
    int64_t half = depth / 2, power = (int64_t)1 << (63 - __builtin_clzll((uint64_t)depth));
    float shrink = 1 / sqrtf((float)power);
    for (int round = 0; round < VS_SKETCH_ROUNDS; round++, signs += depth) {
        float *part = values + round % 2 * (depth - power);
        for (int64_t j = 0; j < depth; j++)
            values[j] *= signs[j];
        hadamard(part, power, shrink);
        for (int64_t j = 0; power < depth && j < half; j++) {
            float low = values[j] * 0.70710678f, high = values[half + j] * 0.70710678f;
            values[j] = low + high;
            values[half + j] = low - high;
        }
    }
}

VS_INLINE void centre(double *restrict values, const double *restrict mean, double unit,
                      int64_t dim, float *restrict to)
{
    for (int64_t j = 0; j < dim; j++) {
        values[j] = (values[j] - mean[j]) * unit;
        to[j] = (float)values[j];
    }
}

VS_INLINE float quantise(const float *restrict values, int64_t depth, int8_t *restrict codes,
                         int32_t *sum)
{
    /* The bits of floats that have no sign are in the order of their values. */
    int32_t largest = 0, total = 0;
    for (int64_t j = 0; j < depth; j++)
        largest = VS_MAX(largest, vs_load_word(values + j) & INT32_MAX);
    float step;
    memcpy(&step, &largest, sizeof largest);
    step /= 127;
    float inverse = step > 0 ? 1 / step : 0;
    for (int64_t j = 0; j < depth; j++) {
        int code = (int)vs_sketch_clamp(values[j] * inverse + 127.5f, 254) - 127;
        codes[j] = (int8_t)code;
        total += code;
    }
    *sum = total;
    return step;
}

VS_INLINE float dot(const float *a, const float *b, int64_t dim)
{
    eight sums[SUMS / 8] = {0}, x, y;
    int64_t j = 0;
    for (; j + SUMS <= dim; j += SUMS) {
        VS_UNROLL
        for (int64_t i = 0; i < SUMS / 8; i++) {
            memcpy(&x, a + j + 8 * i, sizeof x);
            memcpy(&y, b + j + 8 * i, sizeof y);
            sums[i] += x * y;
        }
    }
    for (; j + 8 <= dim; j += 8) {
        memcpy(&x, a + j, sizeof x);
        memcpy(&y, b + j, sizeof y);
        sums[0] += x * y;
    }
    x = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float sum = ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
    for (; j < dim; j++)
        sum += a[j] * b[j];
    return sum;
}

VS_INLINE float weigh(const uint8_t *restrict codes, const float *restrict quadratic,
                      const float *restrict linear, int64_t dim, float *restrict spare)
{
    for (int64_t j = 0; j < dim; j++) {
        float code = codes[j];
        spare[j] = code * (code * quadratic[j] + linear[j]);
    }
    eight sums[2] = {0}, x;
    int64_t j = 0;
    for (; j + 16 <= dim; j += 16) {
        VS_UNROLL
        for (int64_t i = 0; i < 2; i++) {
            memcpy(&x, spare + j + 8 * i, sizeof x);
            sums[i] += x;
        }
    }
    x = sums[0] + sums[1];
    float sum = ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
    for (; j < dim; j++)
        sum += spare[j];
    return sum;
}

VS_INLINE float subtract(const float *restrict row, float gain, const float *restrict origin,
                         int64_t dim, float *restrict to)
{
    for (int64_t j = 0; j < dim; j++)
        to[j] = gain * row[j] - origin[j];
    return dot(to, to, dim);
}

VS_INLINE void round_values(const float *values, float gain, int64_t depth, int16_t *to)
{
    for (int64_t j = 0; j < (depth & -16); j++)
        to[j] = (int16_t)(int32_t)(gain * values[j]);
}

VS_INLINE void products(const int16_t *a, const int16_t *const *others, int64_t depth, int32_t *to)
{
    const int16_t *b = others[0], *c = others[1], *d = others[2], *e = others[3];
    int32_t ab = 0, ac = 0, ad = 0, ae = 0;
    for (int64_t j = 0; j < (depth & -16); j++) {
        ab += a[j] * b[j];
        ac += a[j] * c[j];
        ad += a[j] * d[j];
        ae += a[j] * e[j];
    }
    memcpy(to, (int32_t[VS_PRODUCTS]){ab, ac, ad, ae}, VS_PRODUCTS * sizeof *to);
}

VS_INLINE void score_bits(size_t bytes, const vs_sketch_query *query, const int32_t *rows,
                          int count, const int32_t *coming, int coming_count,
                          float *restrict scores)
{
    for (int i = 0; i < VS_MAX(count, coming_count); i++) {
        if (i % 4 == 0 && i < coming_count)
            vs_sketch_fetch(query, coming + i, VS_MIN(coming_count - i, 4));
        if (i < count)
            scores[i] =
                (float)vs_count_words((const uint8_t *)query->codes,
                                      query->sketches + (size_t)rows[i] * query->stride, 0, bytes);
    }
}

/* Defines the table `name`, around a function `multiply` of a query's codes and four sketches. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE_KERNELS(name, TARGET, multiply)                                                     \
    TARGET static void name##_score(const vs_sketch_query *query, const int32_t *rows, int count,  \
                                    const int32_t *coming, int coming_count,                       \
                                    float *restrict scores)                                        \
    {                                                                                              \
        const vs_sketch_query own = *query;                                                        \
        for (int i = 0; i < VS_MAX(count, coming_count); i += 4) {                                 \
            if (i < coming_count)                                                                  \
                vs_sketch_fetch(&own, coming + i, VS_MIN(coming_count - i, 4));                    \
            if (i >= count)                                                                        \
                continue;                                                                          \
            four_sketches sketches;                                                                \
            vs_sketch_find(&own, rows + i, count - i, sketches);                                   \
            quad four = scores_of(&own, sketches, multiply(own.codes, sketches, own.depth));       \
            memcpy(scores + i, &four, sizeof four);                                                \
        }                                                                                          \
    }                                                                                              \
    TARGET static void name##_score_bits(const vs_sketch_query *query, const int32_t *rows,        \
                                         int count, const int32_t *coming, int coming_count,       \
                                         float *restrict scores)                                   \
    {                                                                                              \
        VS_BY_LENGTH(score_bits, (size_t)query->depth, query, rows, count, coming, coming_count,   \
                     scores);                                                                      \
    }                                                                                              \
    TARGET static int32_t name##_hamming(const uint8_t *a, const uint8_t *b, size_t bytes)         \
    {                                                                                              \
        return vs_count_words(a, b, 0, bytes);                                                     \
    }                                                                                              \
    TARGET static void name##_centre(double *values, const double *mean, double unit, int64_t dim, \
                                     float *to)                                                    \
    {                                                                                              \
        centre(values, mean, unit, dim, to);                                                       \
    }                                                                                              \
    TARGET static void name##_rotate(float *values, const float *signs, int64_t depth)             \
    {                                                                                              \
        rotate(values, signs, depth);                                                              \
    }                                                                                              \
    TARGET static float name##_quantise(const float *values, int64_t depth, int8_t *codes,         \
                                        int32_t *sum)                                              \
    {                                                                                              \
        return quantise(values, depth, codes, sum);                                                \
    }                                                                                              \
    TARGET static float name##_weigh(const uint8_t *codes, const float *quadratic,                 \
                                     const float *linear, int64_t dim, float *spare)               \
    {                                                                                              \
        return weigh(codes, quadratic, linear, dim, spare);                                        \
    }                                                                                              \
    TARGET static float name##_dot(const float *a, const float *b, int64_t dim)                    \
    {                                                                                              \
        return dot(a, b, dim);                                                                     \
    }                                                                                              \
    TARGET static float name##_subtract(const float *row, float gain, const float *origin,         \
                                        int64_t dim, float *to)                                    \
    {                                                                                              \
        return subtract(row, gain, origin, dim, to);                                               \
    }                                                                                              \
    TARGET static void name##_round(const float *values, float gain, int64_t depth, int16_t *to)   \
    {                                                                                              \
        round_values(values, gain, depth, to);                                                     \
    }                                                                                              \
    TARGET static void name##_products(const int16_t *a, const int16_t *const *others,             \
                                       int64_t depth, int32_t *to)                                 \
    {                                                                                              \
        products(a, others, depth, to);                                                            \
    }                                                                                              \
    static const vs_graph_kernels name = {name##_score,  name##_score_bits, name##_hamming,        \
                                          name##_centre, name##_rotate,     name##_quantise,       \
                                          name##_weigh,  name##_dot,        name##_subtract,       \
                                          name##_round,  name##_products}
/* NOLINTEND(bugprone-macro-parentheses) */

VS_INLINE quad_words multiply_reference(const int8_t *codes, const four_sketches sketches,
                                        int64_t depth)
{
    quad_words sums = {0};
    for (int i = 0; i < 4; i++) {
        const uint8_t *sketch = sketches[i];
        int32_t sum = 0;
        for (int64_t first = 0; first < depth; first += VS_SKETCH_BLOCK, sketch += BLOCK_BYTES)
            for (int64_t j = 0; j < BLOCK_BYTES; j++)
                sum += (sketch[j] & 15) * codes[first + j] +
                       (sketch[j] >> 4) * codes[first + BLOCK_BYTES + j];
        sums[i] = sum;
    }
    return sums;
}

DEFINE_KERNELS(reference, , multiply_reference);

#if defined(__x86_64__)

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx2,popcnt,avx512f,avx512vnni")))

AVX2 VS_INLINE quad_words fold_avx2(const __m256i sums[4])
{
    __m256i low = _mm256_add_epi32(_mm256_unpacklo_epi32(sums[0], sums[1]),
                                   _mm256_unpackhi_epi32(sums[0], sums[1]));
    __m256i high = _mm256_add_epi32(_mm256_unpacklo_epi32(sums[2], sums[3]),
                                    _mm256_unpackhi_epi32(sums[2], sums[3]));
    __m256i both =
        _mm256_add_epi32(_mm256_unpacklo_epi64(low, high), _mm256_unpackhi_epi64(low, high));
    return (quad_words)_mm_add_epi32(_mm256_castsi256_si128(both),
                                     _mm256_extracti128_si256(both, 1));
}

/* Four products of at most 15 * 127 cannot saturate 16 bits. */
AVX2 VS_INLINE quad_words multiply_avx2(const int8_t *codes, const four_sketches sketches,
                                        int64_t depth)
{
    const __m256i *query = (const __m256i *)codes, mask = _mm256_set1_epi8(15);
    __m256i sums[4] = {0};
    for (int64_t at = 0; at < depth / 2; at += BLOCK_BYTES, query += 2) {
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            __m256i block = _mm256_loadu_si256((const __m256i *)(sketches[i] + at));
            __m256i low = _mm256_maddubs_epi16(_mm256_and_si256(block, mask), query[0]);
            __m256i high =
                _mm256_maddubs_epi16(_mm256_and_si256(_mm256_srli_epi16(block, 4), mask), query[1]);
            sums[i] = _mm256_add_epi32(
                sums[i], _mm256_madd_epi16(_mm256_add_epi16(low, high), _mm256_set1_epi16(1)));
        }
    }
    return fold_avx2(sums);
}

/* A register takes two blocks. After an odd block it takes the factors, which meet zeros. */
AVX512 VS_INLINE quad_words multiply_avx512(const int8_t *codes, const four_sketches sketches,
                                            int64_t depth)
{
    const __m512i *query = (const __m512i *)codes, mask = _mm512_set1_epi32(0x0f0f0f0f);
    __m512i sums[4] = {0};
    for (int64_t at = 0; at < depth / 2; at += (int64_t)2 * BLOCK_BYTES, query += 2) {
        __m512i next = at + BLOCK_BYTES < depth / 2 ? query[1] : _mm512_setzero_si512();
        __m512i lows = _mm512_shuffle_i64x2(query[0], next, 0x44);
        __m512i highs = _mm512_shuffle_i64x2(query[0], next, 0xee);
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            __m512i blocks = _mm512_loadu_si512(sketches[i] + at);
            sums[i] = _mm512_dpbusd_epi32(sums[i], blocks & mask, lows);
            sums[i] = _mm512_dpbusd_epi32(sums[i], _mm512_srli_epi32(blocks, 4) & mask, highs);
        }
    }
    __m256i halves[4];
    VS_UNROLL
    for (int i = 0; i < 4; i++)
        halves[i] = _mm256_add_epi32(_mm512_castsi512_si256(sums[i]),
                                     _mm512_extracti64x4_epi64(sums[i], 1));
    return fold_avx2(halves);
}

DEFINE_KERNELS(avx2, AVX2, multiply_avx2);
DEFINE_KERNELS(avx512, AVX512, multiply_avx512);

const vs_graph_kernels *vs_graph_kernels_of(const vs_level *level)
{
    return level == &vs_level_reference ? &reference : level == &vs_level_avx2 ? &avx2 : &avx512;
}

#elif defined(__aarch64__) && defined(__AARCH64EL__)

#include <arm_neon.h>

#ifdef __clang__
#define DOT_PRODUCT __attribute__((target("dotprod")))
#else
#define DOT_PRODUCT __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

/* Part 0 to 3 of a block, as 16 codes in the order of their dimensions. */
VS_INLINE int8x16_t codes_of(const uint8_t *block, int64_t part)
{
    uint8x16_t bytes = vld1q_u8(block + part % 2 * 16);
    return vreinterpretq_s8_u8(part < 2 ? vandq_u8(bytes, vdupq_n_u8(15)) : vshrq_n_u8(bytes, 4));
}

VS_INLINE quad_words fold_neon(const int32x4_t sums[4])
{
    return (quad_words)vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
}

/* Four products of at most 15 * 127 fit in 16 bits. */
VS_INLINE quad_words multiply_neon(const int8_t *codes, const four_sketches sketches, int64_t depth)
{
    int32x4_t sums[4] = {0};
    for (int64_t at = 0; at < depth / 2; at += BLOCK_BYTES, codes += VS_SKETCH_BLOCK) {
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            int16x8_t low = vdupq_n_s16(0), high = low;
            VS_UNROLL
            for (int64_t part = 0; part < 4; part++) {
                int8x16_t row = codes_of(sketches[i] + at, part),
                          query = vld1q_s8(codes + 16 * part);
                low = vmlal_s8(low, vget_low_s8(row), vget_low_s8(query));
                high = vmlal_high_s8(high, row, query);
            }
            sums[i] = vpadalq_s16(sums[i], vaddq_s16(low, high));
        }
    }
    return fold_neon(sums);
}

DOT_PRODUCT VS_INLINE quad_words multiply_dot(const int8_t *codes, const four_sketches sketches,
                                              int64_t depth)
{
    int32x4_t sums[4] = {0};
    for (int64_t at = 0; at < depth / 2; at += BLOCK_BYTES) {
        VS_UNROLL
        for (int64_t part = 0; part < 4; part++, codes += 16) {
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                sums[i] = vdotq_s32(sums[i], codes_of(sketches[i] + at, part), vld1q_s8(codes));
        }
    }
    return fold_neon(sums);
}

DEFINE_KERNELS(neon, , multiply_neon);
DEFINE_KERNELS(neondot, DOT_PRODUCT, multiply_dot);

const vs_graph_kernels *vs_graph_kernels_of(const vs_level *level)
{
    return level == &vs_level_reference ? &reference : level == &vs_level_neon ? &neon : &neondot;
}

#else

const vs_graph_kernels *vs_graph_kernels_of(const vs_level *level)
{
    (void)level;
    return &reference;
}

#endif
