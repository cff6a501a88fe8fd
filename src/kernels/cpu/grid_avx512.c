/* The kernel that scores grid codes with AVX-512 VNNI. A register holds one word of a whole panel,
 * and a tile keeps the sums of up to 6 queries by 4 panels in 24 registers. vpdpbusd multiplies the
 * rows' unsigned codes by the query's signed ones. No sum exceeds 65,536 * 255 * 127, which fits.
 */
#include "kernels/cpu/grid_level.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,avx512f,avx512vnni")))
#define TILE_PANELS 4

/* Given the intrinsic, GCC copies each sum to another register and back. */
TARGET VS_INLINE void multiply_add(__m512i *sums, __m512i rows, __m512i query)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sums) : "v"(rows), "v"(query));
}

/* Writes one query's vs_grid_score for a panel, and returns the mask of the kept rows. */
TARGET VS_INLINE uint16_t finish(const vs_grid_tile *tile, int query, int panel, __m512i sums)
{
    const vs_grid_member *member = &tile->members[query];
    const __m512i *factors = (const __m512i *)vs_grid_panel_at(tile, panel) + tile->words;
    __m512i packed = _mm512_load_si512(factors + 1);
    __m512 scale = _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_srli_epi32(packed, 12), 11));
    __m512 error = _mm512_castsi512_ps(_mm512_srli_epi32(_mm512_slli_epi32(packed, 20), 1));
    __m512i products = _mm512_add_epi32(
        _mm512_add_epi32(sums, sums), _mm512_set1_epi32(vs_grid_start(member, tile->bits, false)));
    __m512 all = _mm512_fmadd_ps(_mm512_set1_ps(member->terms.per_offset), _mm512_load_ps(factors),
                                 _mm512_set1_ps(member->terms.constant));
    all = _mm512_fmadd_ps(_mm512_set1_ps(member->terms.per_error), error, all);
    all = _mm512_fmadd_ps(_mm512_set1_ps(member->terms.per_product),
                          _mm512_mul_ps(scale, _mm512_cvtepi32_ps(products)), all);
    _mm512_store_ps(vs_grid_scores_at(tile, query, panel), all);
    return _mm512_cmp_ps_mask(all, _mm512_set1_ps(member->cutoff), _CMP_NGT_UQ);
}

/* Codes are masked where they lie in their bytes. Each place in a byte has a sum of its own, which
 * is shifted down at the end. */
TARGET VS_INLINE bool score_packed(const vs_grid_tile *tile, vs_masks *masks, int bits)
{
    unsigned any = 0;
    for (int p = 0; p < tile->panels; p++) {
        const __m512i *codes = (const __m512i *)vs_grid_panel_at(tile, p);
        const int8_t *step = tile->codes;
        __m512i sums[8];
        VS_UNROLL
        for (int i = 0; i < 8 / bits; i++)
            sums[i] = _mm512_setzero_si512();
        for (const __m512i *end = codes + tile->words; codes < end; codes++) {
            vs_stream_ahead(codes, 1, tile->ahead);
            __m512i word = _mm512_load_si512(codes);
            VS_UNROLL
            for (int i = 0; i < 8 / bits; i++, step += VS_STEP) {
                __m512i mask = _mm512_set1_epi32((int32_t)(vs_grid_mask(bits) << i * bits));
                multiply_add(&sums[i], _mm512_and_si512(word, mask),
                             _mm512_set1_epi32(vs_load_word(step)));
            }
        }
        vs_stream_ahead(codes, 1, tile->ahead);
        vs_stream_ahead(codes + 1, 1, tile->ahead);
        VS_UNROLL
        for (int i = 1; i < 8 / bits; i++)
            sums[0] = _mm512_add_epi32(sums[0], _mm512_srai_epi32(sums[i], (unsigned)(i * bits)));
        any |= masks->panel[p] = finish(tile, 0, p, sums[0]);
    }
    return any;
}

/* Scores `panels` unpacked panels from `first` on. */
TARGET VS_INLINE bool score_panels(const vs_grid_tile *tile, vs_masks *masks, int queries,
                                   int first, int panels)
{
    __m512i sums[VS_TILE_QUERIES][TILE_PANELS];
    VS_UNROLL
    for (int i = 0; i < queries * panels; i++)
        sums[i / panels][i % panels] = _mm512_setzero_si512();
    size_t ahead = TILE_PANELS * vs_grid_panel_words(tile->words) * sizeof(uint32_t);
    ptrdiff_t word = 0;
    do {
        __m512i codes[TILE_PANELS];
        VS_UNROLL
        for (int p = 0; p < panels; p++) {
            const __m512i *at = (const __m512i *)vs_grid_panel_at(tile, first + p) + word;
            vs_stream_ahead(at, queries, ahead);
            codes[p] = _mm512_load_si512(at);
        }
        VS_UNROLL
        for (ptrdiff_t q = 0; q < queries; q++) {
            __m512i query =
                _mm512_set1_epi32(vs_load_word(tile->codes + q * tile->depth + word * VS_STEP));
            VS_UNROLL
            for (int p = 0; p < panels; p++)
                multiply_add(&sums[q][p], codes[p], query);
        }
    } while (++word < tile->words);

    unsigned any = 0;
    VS_UNROLL
    for (int i = 0; i < queries * panels; i++) {
        int p = i / queries, q = i % queries;
        any |= masks[q].panel[first + p] = finish(tile, q, first + p, sums[q][p]);
    }
    return any;
}

TARGET VS_INLINE bool score_unpacked(const vs_grid_tile *tile, vs_masks *masks, int queries)
{
    bool any = false;
    int p = 0;
    for (; p + TILE_PANELS <= tile->panels; p += TILE_PANELS)
        any |= score_panels(tile, masks, queries, p, TILE_PANELS);
    for (; p < tile->panels; p++)
        any |= score_panels(tile, masks, queries, p, 1);
    return any;
}

TARGET static bool score(const vs_grid_tile *tile, vs_masks *masks)
{
    vs_grid_tile own = *tile; /* A local copy, which the compiler knows that no store aliases. */
    if (!own.packed)
        return VS_BY_QUERIES(score_unpacked, &own, masks);
    return own.bits == 1   ? score_packed(&own, masks, 1)
           : own.bits == 2 ? score_packed(&own, masks, 2)
                           : score_packed(&own, masks, 4);
}

const vs_grid_level vs_grid_avx512vnni = {&vs_grid_floats_avx2, score};

#endif
