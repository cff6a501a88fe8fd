/* The kernels for product-quantised codes with AVX2, which the AVX-512 level shares. */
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

const vs_pq_level vs_pq_avx2 = VS_PQ_KERNELS;

#endif
