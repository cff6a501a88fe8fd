/* The kernels that score grid codes with NEON, without and with the dot-product extension. A
 * register holds one word of 4 rows, and a tile keeps the sums of up to 6 queries by one panel in
 * 24 registers. Both multiply signed bytes, so 8-bit codes are first centred on 0. */
#include "kernels/cpu/grid_level.h"

#if defined(__aarch64__) && defined(__AARCH64EL__)

#include "kernels/cpu/neon.h"

/* Adds one step of 4 rows, times that of a query, to their sums. */
typedef int32x4_t multiply_add(int32x4_t sums, int8x16_t rows, const int8_t *step);

/* Two products are at most 2 * 128 * 127, which fits in 16 bits. */
VS_INLINE int32x4_t add_widening(int32x4_t sums, int8x16_t rows, const int8_t *step)
{
    int8x16_t query = vreinterpretq_s8_s32(vdupq_n_s32(vs_load_word(step)));
    return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(rows), vget_low_s8(query)),
                                        vmull_high_s8(rows, query)));
}

/* Writes one query's vs_grid_score for a panel, and returns the mask of the kept rows. */
VS_INLINE uint16_t finish(const vs_grid_tile *tile, int query, int panel, const int32x4_t sums[4])
{
    vs_grid_member member = tile->members[query];
    const uint32_t *factors =
        vs_grid_panel_at(tile, panel) + (ptrdiff_t)tile->words * VS_PANEL_ROWS;
    int32x4_t start = vdupq_n_s32(vs_grid_start(&member, tile->bits, tile->bits == 8));
    uint32x4_t dropped[4];
    VS_UNROLL
    for (size_t i = 0; i < 4; i++) {
        uint32x4_t packed = vld1q_u32(factors + VS_PANEL_ROWS + 4 * i);
        float32x4_t offset = vreinterpretq_f32_u32(vld1q_u32(factors + 4 * i));
        float32x4_t scale = vreinterpretq_f32_u32(packed >> 12 << 11);
        float32x4_t error = vreinterpretq_f32_u32(packed << 20 >> 1);
        float32x4_t products = vcvtq_f32_s32(vaddq_s32(vshlq_n_s32(sums[i], 1), start));
        float32x4_t all =
            vfmaq_n_f32(vdupq_n_f32(member.terms.constant), offset, member.terms.per_offset);
        all = vfmaq_n_f32(all, error, member.terms.per_error);
        all = vfmaq_n_f32(all, scale * products, member.terms.per_product);
        vst1q_f32(vs_grid_scores_at(tile, query, panel) + 4 * i, all);
        dropped[i] = vcgtq_f32(all, vdupq_n_f32(member.cutoff));
    }
    return (uint16_t)~vs_neon_mask(dropped);
}

/* `width` is the bits that each code takes in the panel. */
VS_INLINE bool score_panels(const vs_grid_tile *tile, vs_masks *masks, int queries, int width,
                            multiply_add *multiply)
{
    unsigned any = 0;
    uint8x16_t centre = vdupq_n_u8(tile->bits == 8 ? 0x80 : 0);
    for (int p = 0; p < tile->panels; p++) {
        const uint8_t *codes = (const uint8_t *)vs_grid_panel_at(tile, p);
        const int8_t *step = tile->codes;
        int32x4_t sums[VS_TILE_QUERIES][4];
        VS_UNROLL
        for (int i = 0; i < 4 * queries; i++)
            sums[i / 4][i % 4] = vdupq_n_s32(0);
        int left = tile->words;
        do {
            vs_stream_ahead(codes, queries, tile->ahead);
            VS_UNROLL
            for (int shift = 0; shift < 8; shift += width, step += VS_STEP) {
                uint8x16_t rows[4];
                VS_UNROLL
                for (size_t i = 0; i < 4; i++) {
                    rows[i] = vld1q_u8(codes + 16 * i);
                    rows[i] = width == 8 ? rows[i] ^ centre
                                         : rows[i] >> shift & (uint8_t)vs_grid_mask(width);
                }
                VS_UNROLL
                for (ptrdiff_t q = 0; q < queries; q++) {
                    VS_UNROLL
                    for (int i = 0; i < 4; i++)
                        sums[q][i] = multiply(sums[q][i], vreinterpretq_s8_u8(rows[i]),
                                              step + q * tile->depth);
                }
            }
            codes += VS_STEP_BYTES;
        } while (--left > 0);
        vs_stream_ahead(codes, queries, tile->ahead);
        vs_stream_ahead(codes + VS_STEP_BYTES, queries, tile->ahead);
        VS_UNROLL
        for (int q = 0; q < queries; q++)
            any |= masks[q].panel[p] = finish(tile, q, p, sums[q]);
    }
    return any;
}

VS_INLINE bool score_packed(const vs_grid_tile *tile, vs_masks *masks, multiply_add *multiply)
{
    return tile->bits == 1   ? score_panels(tile, masks, 1, 1, multiply)
           : tile->bits == 2 ? score_panels(tile, masks, 1, 2, multiply)
                             : score_panels(tile, masks, 1, 4, multiply);
}

VS_INLINE bool unpacked_widening(const vs_grid_tile *tile, vs_masks *masks, int queries)
{
    return score_panels(tile, masks, queries, 8, add_widening);
}

VS_DOT_TARGET VS_INLINE bool unpacked_dot(const vs_grid_tile *tile, vs_masks *masks, int queries)
{
    return score_panels(tile, masks, queries, 8, vs_neon_dot);
}

/* Each takes a local copy of the tile, which the compiler knows that no store aliases. */
static bool score_widening(const vs_grid_tile *tile, vs_masks *masks)
{
    vs_grid_tile own = *tile;
    return own.packed ? score_packed(&own, masks, add_widening)
                      : VS_BY_QUERIES(unpacked_widening, &own, masks);
}

VS_DOT_TARGET static bool score_dot(const vs_grid_tile *tile, vs_masks *masks)
{
    vs_grid_tile own = *tile;
    return own.packed ? score_packed(&own, masks, vs_neon_dot)
                      : VS_BY_QUERIES(unpacked_dot, &own, masks);
}

const vs_grid_level vs_grid_neon = {&vs_grid_floats_reference, score_widening};
const vs_grid_level vs_grid_neondot = {&vs_grid_floats_reference, score_dot};

#endif
