/* AVX-512 with VNNI. A register has one 32-bit sum for each row of a panel, and the screen holds 6
 * queries by 4 panels in 24 of them.
 *
 * vpdpbusd multiplies unsigned by signed bytes and adds each four to a sum, without saturation.
 * Rows are stored as code + 128, and sums start at minus the part that the 128 adds. They may wrap
 * on the way; the last is at most 65,536 * 127^2, which fits. */
#include "kernels/cpu/level.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/x86.h"

#define TARGET __attribute__((target("avx2,fma,avx512f,avx512vnni")))

#define TILE_PANELS 4

TARGET VS_INLINE uint16_t keep(const vs_panel *panel, const vs_probe *probe, __m512i sums)
{
    __m512 value = _mm512_set1_ps(probe->margin);
    value = _mm512_fmadd_ps(_mm512_set1_ps(probe->inverse), _mm512_load_ps(panel->bias), value);
    value = _mm512_fmadd_ps(_mm512_set1_ps(probe->norm), _mm512_load_ps(panel->error), value);
    value = _mm512_fmadd_ps(_mm512_set1_ps(probe->error), _mm512_load_ps(panel->norm), value);
    value = _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), _mm512_load_ps(panel->scale), value);
    return _mm512_cmp_ps_mask(value, _mm512_setzero_ps(), _CMP_GE_OQ);
}

/* Screens `panels` panels from `first` on. */
TARGET VS_INLINE bool screen_panels(const vs_tile *tile, vs_masks *masks, int queries, int first,
                                    int panels)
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
            sums[q][p] = _mm512_set1_epi32(tile->probes[q].start);
    }

    int64_t j = 0;
    do {
        __m512i codes[TILE_PANELS];
        VS_UNROLL
        for (int p = 0; p < panels; p++) {
            const uint8_t *step = rows[p]->codes + j * VS_PANEL_ROWS;
            vs_stream_ahead(step, queries, TILE_PANELS * vs_panel_bytes(depth));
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

    VS_UNROLL
    for (int p = 0; p < panels; p++) {
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            any |= masks[q].panel[first + p] = keep(rows[p], &tile->probes[q], sums[q][p]);
    }
    return any;
}

TARGET VS_INLINE bool screen_queries(const vs_tile *tile, vs_masks *masks, int queries)
{
    bool any = false;
    int p = 0;
    for (; p + TILE_PANELS <= tile->panels; p += TILE_PANELS)
        any |= screen_panels(tile, masks, queries, p, TILE_PANELS);
    for (; p < tile->panels; p++)
        any |= screen_panels(tile, masks, queries, p, 1);
    return any;
}

TARGET static bool screen(const vs_tile *tile, vs_masks *masks)
{
    return VS_BY_QUERIES(screen_queries, tile, masks);
}

static bool usable(void)
{
    return vs_x86_has(VS_X86_ZMM, bit_AVX512F, bit_AVX512VNNI);
}

const vs_level vs_level_avx512vnni = {
    .name = "avx512vnni",
    .usable = usable,
    .format = {.limit = 127, .zero = 128},
    .tile_queries = 6,
    .tile_panels = TILE_PANELS,
    .block_bytes = 20 << 10,
    .screen = screen,
    .sift = vs_sift_avx2,
    .measure = vs_measure_avx2,
    .walk = vs_walk_avx2,
};

#endif
