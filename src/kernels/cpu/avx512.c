/* The SIMD level for AVX-512 with VNNI. A register holds one 32-bit sum for each row of a panel,
 * and the screen keeps the sums of 6 queries by 4 panels in 24 registers.
 *
 * vpdpbusd multiplies unsigned by signed bytes and adds each four products to a sum, without
 * saturation. Rows are stored as code + 128, and sums start at minus what that offset adds. A sum
 * may wrap on the way, but its final value is at most 65,536 * 127^2, which fits. */
#include "kernels/cpu/level.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/exact.h"
#include "kernels/cpu/x86.h"

#define TARGET __attribute__((target("avx2,fma,avx512f,avx512vnni")))
#define LANES 16

#define TILE_PANELS 4
#define NEAR_BYTES (12 << 10)

#include "kernels/cpu/floats_nearest.h"
#include "kernels/cpu/floats_quantise.h"
#include "kernels/cpu/floats_select.h"

TARGET VS_INLINE void store_bytes(uint8_t *bytes, words all)
{
    _mm_storeu_si128((__m128i *)bytes, _mm512_cvtepi32_epi8((__m512i)all));
}

TARGET VS_INLINE floats higher(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

TARGET VS_INLINE floats add_product(floats a, floats b, floats sum)
{
    return _mm512_fmadd_ps(a, b, sum);
}

TARGET VS_INLINE float highest(floats all)
{
    return _mm512_reduce_max_ps(all);
}

TARGET VS_INLINE unsigned at_least(floats all, float floor)
{
    return _mm512_cmp_ps_mask(all, _mm512_set1_ps(floor), _CMP_GE_OQ);
}

TARGET VS_INLINE __m512 screen_sum(const vs_panel *panel, const vs_query_bound *bound, __m512i sums)
{
    __m512 value = _mm512_set1_ps(bound->margin);
    value = _mm512_fmadd_ps(_mm512_set1_ps(bound->inverse), _mm512_load_ps(panel->bias), value);
    value = _mm512_fmadd_ps(_mm512_set1_ps(bound->norm), _mm512_load_ps(panel->error), value);
    value = _mm512_fmadd_ps(_mm512_set1_ps(bound->error), _mm512_load_ps(panel->norm), value);
    return _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), _mm512_load_ps(panel->scale), value);
}

/* As vs_stream_ahead, but into the L1 cache if the next panels fit there beside these. */
VS_INLINE void stream_next_panels(const void *codes, int queries, int64_t depth)
{
    size_t bytes = TILE_PANELS * vs_panel_bytes(depth);
    if (queries <= 3 && bytes <= NEAR_BYTES)
        __builtin_prefetch((const void *)((uintptr_t)codes + bytes));
    else
        vs_stream_ahead(codes, queries, bytes);
}

/* Screens `panels` panels from `first` on. */
TARGET VS_INLINE bool screen_panels(const vs_cpu_tile *tile, vs_masks *masks, int queries,
                                    int first, int panels)
{
    unsigned any = 0;
    int64_t depth = tile->depth;
    const vs_panel *rows[TILE_PANELS];
    __m512i sums[VS_TILE_QUERIES][TILE_PANELS];
    VS_UNROLL
    for (int p = 0; p < panels; p++) {
        rows[p] = vs_panel_at(tile->rows, depth, first + p);
        vs_stream_terms(rows[p], queries, TILE_PANELS * vs_panel_bytes(depth));
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            sums[q][p] = _mm512_set1_epi32(tile->bounds[q].start);
    }

    int64_t j = 0;
    do {
        __m512i codes[TILE_PANELS];
        VS_UNROLL
        for (int p = 0; p < panels; p++) {
            const uint8_t *step = rows[p]->codes + j * VS_PANEL_ROWS;
            stream_next_panels(step, queries, depth);
            codes[p] = _mm512_load_si512(step);
        }
        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            __m512i query = _mm512_set1_epi32(vs_load_word(tile->codes + q * depth + j));
            VS_UNROLL
            for (int p = 0; p < panels; p++) {
                /* Given the intrinsic, GCC copies each sum to another register and back. */
                __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[q][p]) : "v"(codes[p]), "v"(query));
            }
        }
        j += VS_STEP;
    } while (j < depth);

    /* If this test were inside the loops, GCC would spill half of `sums` to memory. */
    if (tile->sums) {
        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            vs_query_bound bound = tile->bounds[q];
            VS_UNROLL
            for (int p = 0; p < panels; p++)
                store(vs_sums_at(tile, q, first + p), screen_sum(rows[p], &bound, sums[q][p]));
        }
        return false;
    }
    VS_UNROLL
    for (int p = 0; p < panels; p++) {
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            any |= masks[q].panel[first + p] =
                (uint16_t)at_least(screen_sum(rows[p], &tile->bounds[q], sums[q][p]), 0);
    }
    return any;
}

TARGET VS_INLINE bool screen_queries(const vs_cpu_tile *tile, vs_masks *masks, int queries)
{
    bool any = false;
    int p = 0;
    for (; p + TILE_PANELS <= tile->panels; p += TILE_PANELS)
        any |= screen_panels(tile, masks, queries, p, TILE_PANELS);
    for (; p < tile->panels; p++)
        any |= screen_panels(tile, masks, queries, p, 1);
    return any;
}

TARGET static bool screen(const vs_cpu_tile *tile, vs_masks *masks)
{
    vs_cpu_tile own = *tile; /* A local copy, which the compiler knows that no store aliases. */
    return VS_BY_QUERIES(screen_queries, &own, masks);
}

TARGET VS_INLINE double fold(const __m512d sums[2])
{
    __m512d eight = sums[0] + sums[1];
    __m256d four = _mm512_castpd512_pd256(eight) + _mm512_extractf64x4_pd(eight, 1);
    __m128d two = _mm256_castpd256_pd128(four) + _mm256_extractf128_pd(four, 1);
    return two[0] + two[1];
}

/* The 16 partial sums are 2 registers. A product of two float32 is exact, and may be fused. */
TARGET VS_INLINE double exact_as(voisin_metric metric, const float *query, const float *row,
                                 int64_t dim)
{
    __m512d sums[2] = {0}, lengths[2] = {0};
    int64_t j = 0;
    for (; j + VS_SUMS <= dim; j += VS_SUMS) {
        VS_UNROLL
        for (int64_t i = 0; i < 2; i++) {
            __m512d q = _mm512_cvtps_pd(_mm256_loadu_ps(query + j + 8 * i));
            __m512d x = _mm512_cvtps_pd(_mm256_loadu_ps(row + j + 8 * i));
            if (metric == VOISIN_METRIC_L2)
                sums[i] += (q - x) * (q - x);
            else
                sums[i] = _mm512_fmadd_pd(q, x, sums[i]);
            lengths[i] = _mm512_fmadd_pd(x, x, lengths[i]);
        }
    }
    return vs_exact_rest(metric, vs_floats(query), vs_floats(row), j, dim, fold(sums),
                         fold(lengths));
}

TARGET static double exact(voisin_metric metric, const float *query, const float *row, int64_t dim)
{
    return VS_BY_METRIC(exact_as, metric, query, row, dim);
}

static bool usable(void)
{
    return vs_x86_has(VS_X86_ZMM, bit_AVX512F | bit_AVX512BW | bit_AVX512VL, bit_AVX512VNNI);
}

const vs_level vs_level_avx512vnni = {
    .name = "avx512vnni",
    .usable = usable,
    .format = {.limit = 127, .zero = 128},
    .lanes = LANES,
    .tile_queries = 6,
    .tile_panels = TILE_PANELS,
    .block_bytes = 20 << 10,
    .quantise = quantise,
    .screen = screen,
    .find_floor = find_floor,
    .compact = compact,
    .all_finite = all_finite,
    .estimate = estimate,
    .estimate_rows = estimate_rows,
    .nearest = nearest,
    .filter_short = vs_filter_short_avx2,
    .exact = exact,
    .exact_f64 = exact_f64,
    .walk = vs_walk_avx2,
    .grid = &vs_grid_avx512vnni,
    .pq = &vs_pq_avx512,
};

#endif
