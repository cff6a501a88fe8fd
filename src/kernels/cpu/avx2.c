/* The SIMD level for AVX2 with FMA. The screen keeps the sums of 6 queries by one panel in 12
 * registers. A register holds 8 rows, with two 16-bit lanes for each.
 *
 * vpmaddubsw multiplies unsigned by signed bytes and adds adjacent products, with saturation. Rows
 * are stored as code + 90 and no code is above 90, so two products are at most 2 * 180 * 90 and
 * never saturate. The 16-bit sums may wrap, but they start at minus what the offset of 90 adds, and
 * the format's `int16_lanes` ensures that the true sum of a span fits. The sums are widened to 32
 * bits at the end of each span. */
#include "kernels/cpu/level.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/x86.h"

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8

#include "kernels/cpu/floats_nearest.h"
#include "kernels/cpu/floats_quantise.h"
#include "kernels/cpu/floats_select.h"

TARGET VS_INLINE void store_bytes(uint8_t *bytes, words all)
{
    __m256i low = _mm256_shuffle_epi8((__m256i)all, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(
        bytes, _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

TARGET VS_INLINE floats higher(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

TARGET VS_INLINE floats add_product(floats a, floats b, floats sum)
{
    return _mm256_fmadd_ps(a, b, sum);
}

TARGET VS_INLINE float highest(floats all)
{
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return VS_MAX(two[0], two[1]);
}

TARGET VS_INLINE unsigned at_least(floats all, float floor)
{
    return (unsigned)_mm256_movemask_ps((__m256)(all >= floor));
}

/* Assembly, because no register is spare: with intrinsics, GCC reloads the rows and copies the
 * sums. */
TARGET VS_INLINE void multiply_add(__m256i *sums, __m256i rows, __m256i query)
{
    __m256i pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
            : "+x"(*sums), "=&x"(pairs)
            : "x"(rows), "x"(query));
}

/* Adds the span of dimensions from `first` on to the totals. */
TARGET VS_INLINE void multiply_span(const vs_cpu_tile *tile, const vs_panel *panel, int64_t first,
                                    int queries, __m256i totals[][2])
{
    int64_t depth = tile->depth, end = VS_MIN(first + VS_SPAN, depth);
    const uint16_t *starts = tile->starts + 2 * (first / VS_SPAN);
    __m256i sums[VS_TILE_QUERIES][2];
    VS_UNROLL
    for (int q = 0; q < queries; q++)
        sums[q][0] = sums[q][1] =
            _mm256_set1_epi32(vs_load_word(starts + vs_start_count(depth) * q));

    const __m256i *codes = (const __m256i *)(panel->codes + first * VS_PANEL_ROWS);
    const int8_t *step = tile->codes + first;
    for (const int8_t *stop = tile->codes + end; step < stop; step += VS_STEP, codes += 2) {
        vs_stream_ahead(codes, queries, VS_STREAM_BYTES);
        __m256i low = _mm256_load_si256(codes), high = _mm256_load_si256(codes + 1);
        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            __m256i query = _mm256_set1_epi32(vs_load_word(step + q * depth));
            multiply_add(&sums[q][0], low, query);
            multiply_add(&sums[q][1], high, query);
        }
    }

    VS_UNROLL
    for (int i = 0; i < 2 * queries; i++) {
        __m256i widened = _mm256_madd_epi16(sums[i / 2][i % 2], _mm256_set1_epi16(1));
        totals[i / 2][i % 2] = first ? _mm256_add_epi32(totals[i / 2][i % 2], widened) : widened;
    }
}

/* The screen's sums for the 8 rows from `row` on. */
TARGET VS_INLINE __m256 screen_sum(const vs_panel *panel, int row, const vs_query_bound *bound,
                                   __m256i totals)
{
    __m256 value =
        _mm256_fmadd_ps(_mm256_set1_ps(bound->inverse), _mm256_load_ps(panel->bias + row),
                        _mm256_set1_ps(bound->margin));
    value = _mm256_fmadd_ps(_mm256_set1_ps(bound->norm), _mm256_load_ps(panel->error + row), value);
    value = _mm256_fmadd_ps(_mm256_set1_ps(bound->error), _mm256_load_ps(panel->norm + row), value);
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals), _mm256_load_ps(panel->scale + row), value);
}

TARGET VS_INLINE bool screen_queries(const vs_cpu_tile *tile, vs_masks *masks, int queries)
{
    unsigned any = 0;
    bool summed = tile->sums;
    for (int p = 0; p < tile->panels; p++) {
        const vs_panel *panel = vs_panel_at(tile->rows, tile->depth, p);
        __m256i totals[VS_TILE_QUERIES][2];
        vs_stream_terms(panel, queries, VS_STREAM_BYTES);
        multiply_span(tile, panel, 0, queries, totals);
        for (int64_t first = VS_SPAN; first < tile->depth; first += VS_SPAN)
            multiply_span(tile, panel, first, queries, totals);
        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            vs_query_bound bound = tile->bounds[q];
            __m256 low = screen_sum(panel, 0, &bound, totals[q][0]);
            __m256 high = screen_sum(panel, 8, &bound, totals[q][1]);
            if (summed) {
                _mm256_store_ps(vs_sums_at(tile, q, p), low);
                _mm256_store_ps(vs_sums_at(tile, q, p) + 8, high);
            } else {
                any |= masks[q].panel[p] =
                    (uint16_t) ~(_mm256_movemask_ps(low) | _mm256_movemask_ps(high) << 8);
            }
        }
    }
    return any;
}

TARGET static bool screen(const vs_cpu_tile *tile, vs_masks *masks)
{
    vs_cpu_tile own = *tile; /* A local copy, which the compiler knows that no store aliases. */
    return VS_BY_QUERIES(screen_queries, &own, masks);
}

TARGET VS_INLINE __m256d term(voisin_metric metric, __m256d query, __m256d row)
{
    if (metric != VOISIN_METRIC_L2)
        return _mm256_mul_pd(query, row);
    __m256d difference = _mm256_sub_pd(query, row);
    return _mm256_mul_pd(difference, difference);
}

/* A panel is 4 registers of 4 rows. */
TARGET VS_INLINE bool filter_panels(voisin_metric metric, int dim, const vs_short_rows *rows,
                                    const double *query, double gain, double cutoff,
                                    vs_masks *masks)
{
    unsigned any = 0;
    const __m256d *cells = (const __m256d *)rows->values;
    for (int p = 0; p < rows->panels; p++) {
        __m256d sums[4];
        VS_UNROLL
        for (int i = 0; i < 4; i++)
            sums[i] = term(metric, _mm256_set1_pd(query[0]), *cells++);
        for (int j = 1; j < dim; j++) {
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                sums[i] = _mm256_add_pd(sums[i], term(metric, _mm256_set1_pd(query[j]), *cells++));
        }
        int mask = 0;
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            if (metric != VOISIN_METRIC_L2)
                sums[i] = _mm256_mul_pd(_mm256_mul_pd(sums[i], *cells++), _mm256_set1_pd(gain));
            mask |= _mm256_movemask_pd(_mm256_cmp_pd(sums[i], _mm256_set1_pd(cutoff), _CMP_LE_OQ))
                    << 4 * i;
        }
        any |= masks->panel[p] = (uint16_t)mask;
    }
    return any;
}

TARGET bool vs_filter_short_avx2(const vs_short_rows *rows, const double *query, double gain,
                                 double cutoff, vs_masks *masks)
{
    if (rows->metric != VOISIN_METRIC_L2)
        return filter_panels(VOISIN_METRIC_IP, rows->dim, rows, query, gain, cutoff, masks);
    if (rows->dim == 3)
        return filter_panels(VOISIN_METRIC_L2, 3, rows, query, gain, cutoff, masks);
    return filter_panels(VOISIN_METRIC_L2, rows->dim, rows, query, gain, cutoff, masks);
}

TARGET VS_INLINE double fold(const __m256d sums[4])
{
    __m256d four = _mm256_add_pd(_mm256_add_pd(sums[0], sums[2]), _mm256_add_pd(sums[1], sums[3]));
    __m128d two = _mm_add_pd(_mm256_castpd256_pd128(four), _mm256_extractf128_pd(four, 1));
    return _mm_cvtsd_f64(two) + _mm_cvtsd_f64(_mm_unpackhi_pd(two, two));
}

/* The 16 partial sums are 4 registers. */
TARGET VS_INLINE double exact_as(voisin_metric metric, const float *query, const float *row,
                                 int64_t dim)
{
    __m256d sums[4] = {0}, lengths[4] = {0};
    int64_t j = 0;
    for (; j + VS_SUMS <= dim; j += VS_SUMS) {
        VS_UNROLL
        for (int64_t i = 0; i < 4; i++) {
            __m256d x = _mm256_cvtps_pd(_mm_loadu_ps(row + j + 4 * i));
            sums[i] = _mm256_add_pd(
                sums[i], term(metric, _mm256_cvtps_pd(_mm_loadu_ps(query + j + 4 * i)), x));
            /* The square of a float32 is exact, so fusing changes nothing. */
            lengths[i] = _mm256_fmadd_pd(x, x, lengths[i]);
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
    return vs_x86_has(VS_X86_YMM, 0, 0);
}

const vs_level vs_level_avx2 = {
    .name = "avx2",
    .usable = usable,
    .format = {.limit = 90, .zero = 90, .int16_lanes = true},
    .lanes = LANES,
    .tile_queries = 6,
    .tile_panels = 1,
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
    .grid = &vs_grid_avx2,
    .pq = &vs_pq_avx2,
};

#endif
