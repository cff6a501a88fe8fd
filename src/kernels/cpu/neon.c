/* The two SIMD levels for NEON, without and with the dot-product extension. A register holds one
 * 32-bit sum for each of 4 rows, so one query against a panel takes 4 registers. Rows are stored as
 * signed codes, with no offset.
 *
 * With the extension, sdot multiplies and adds one step of 4 rows at once, and a tile has 6
 * queries. Without it a tile has 4. The first two and the last two dimensions of each step are then
 * separated, multiplied into the same 16-bit lanes (two products of at most 127^2 fit), and added
 * pairwise to the 32-bit sums. */
#include "base/hardware.h"
#include "kernels/cpu/level.h"

#if defined(__aarch64__) && defined(__AARCH64EL__)

#include "kernels/cpu/exact.h"
#include "kernels/cpu/neon.h"

#define TARGET
#define LANES 4

#include "kernels/cpu/floats_nearest.h"
#include "kernels/cpu/floats_quantise.h"
#include "kernels/cpu/floats_select.h"

VS_INLINE void store_bytes(uint8_t *bytes, words all)
{
    uint16x4_t halves = vmovn_u32((uint32x4_t)all);
    uint32_t four = vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves))), 0);
    memcpy(bytes, &four, sizeof four);
}

VS_INLINE floats higher(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

VS_INLINE floats add_product(floats a, floats b, floats sum)
{
    return vfmaq_f32(sum, a, b);
}

VS_INLINE float highest(floats all)
{
    return vmaxvq_f32(all);
}

VS_INLINE unsigned at_least(floats all, float floor)
{
    return vaddvq_u32((uint32x4_t)((all >= floor) & (words){1, 2, 4, 8}));
}

/* Returns the mask of the rows that the screen keeps. Also writes the screen's sums to `values`,
 * unless that is NULL. */
VS_INLINE uint16_t screen_sum(const vs_panel *panel, const vs_query_bound *bound,
                              const int32x4_t sums[4], float *values)
{
    uint32x4_t kept[4];
    VS_UNROLL
    for (size_t i = 0; i < 4; i++) {
        float32x4_t value = vdupq_n_f32(bound->margin);
        value = vfmaq_n_f32(value, vld1q_f32(panel->bias + 4 * i), bound->inverse);
        value = vfmaq_n_f32(value, vld1q_f32(panel->error + 4 * i), bound->norm);
        value = vfmaq_n_f32(value, vld1q_f32(panel->norm + 4 * i), bound->error);
        value = vfmaq_f32(value, vld1q_f32(panel->scale + 4 * i), vcvtq_f32_s32(sums[i]));
        kept[i] = vcgezq_f32(value);
        if (values)
            store(values + 4 * i, value);
    }
    return vs_neon_mask(kept);
}

/* Adds one step of a panel, times that of each query, to the sums. */
typedef void multiply_step(const uint8_t *codes, const int8_t *query, int64_t depth, int queries,
                           int32x4_t sums[][4]);

VS_INLINE void step_widening(const uint8_t *codes, const int8_t *query, int64_t depth, int queries,
                             int32x4_t sums[][4])
{
    int8x16_t front[2], back[2]; /* The first two and the last two dimensions of 8 rows. */
    VS_UNROLL
    for (size_t half = 0; half < 2; half++) {
        uint16x8_t a = vreinterpretq_u16_u8(vld1q_u8(codes + 32 * half));
        uint16x8_t b = vreinterpretq_u16_u8(vld1q_u8(codes + 32 * half + 16));
        front[half] = vreinterpretq_s8_u16(vuzp1q_u16(a, b));
        back[half] = vreinterpretq_s8_u16(vuzp2q_u16(a, b));
    }
    VS_UNROLL
    for (int q = 0; q < queries; q++) {
        int16x4_t step = vreinterpret_s16_s32(vdup_n_s32(vs_load_word(query + q * depth)));
        int8x16_t first = vreinterpretq_s8_s16(vdupq_lane_s16(step, 0));
        int8x16_t second = vreinterpretq_s8_s16(vdupq_lane_s16(step, 1));
        VS_UNROLL
        for (size_t half = 0; half < 2; half++) {
            int16x8_t low = vmull_s8(vget_low_s8(front[half]), vget_low_s8(first));
            low = vmlal_s8(low, vget_low_s8(back[half]), vget_low_s8(second));
            int16x8_t high = vmlal_high_s8(vmull_high_s8(front[half], first), back[half], second);
            sums[q][2 * half] = vpadalq_s16(sums[q][2 * half], low);
            sums[q][2 * half + 1] = vpadalq_s16(sums[q][2 * half + 1], high);
        }
    }
}

VS_DOT_TARGET VS_INLINE void step_dot(const uint8_t *codes, const int8_t *query, int64_t depth,
                                      int queries, int32x4_t sums[][4])
{
    uint8x16_t rows[4];
    VS_UNROLL
    for (size_t i = 0; i < 4; i++)
        rows[i] = vld1q_u8(codes + 16 * i);
    VS_UNROLL
    for (int q = 0; q < queries; q++) {
        VS_UNROLL
        for (size_t i = 0; i < 4; i++)
            sums[q][i] = vs_neon_dot(sums[q][i], vreinterpretq_s8_u8(rows[i]), query + q * depth);
    }
}

VS_INLINE bool screen_queries(const vs_cpu_tile *tile, vs_masks *masks, int queries,
                              multiply_step *multiply)
{
    unsigned any = 0;
    int64_t depth = tile->depth;
    for (int p = 0; p < tile->panels; p++) {
        const vs_panel *panel = vs_panel_at(tile->rows, depth, p);
        int32x4_t sums[VS_TILE_QUERIES][4];
        VS_UNROLL
        for (int i = 0; i < 4 * queries; i++)
            sums[i / 4][i % 4] = vdupq_n_s32(0);
        vs_stream_terms(panel, queries, VS_STREAM_BYTES);
        int64_t j = 0;
        do {
            vs_stream_ahead(panel->codes + j * VS_PANEL_ROWS, queries, VS_STREAM_BYTES);
            multiply(panel->codes + j * VS_PANEL_ROWS, tile->codes + j, depth, queries, sums);
            j += VS_STEP;
        } while (j < depth);
        VS_UNROLL
        for (int q = 0; q < queries; q++) {
            if (tile->sums)
                screen_sum(panel, &tile->bounds[q], sums[q], vs_sums_at(tile, q, p));
            else
                any |= masks[q].panel[p] = screen_sum(panel, &tile->bounds[q], sums[q], NULL);
        }
    }
    return any;
}

static bool screen_widening(const vs_cpu_tile *tile, vs_masks *masks)
{
    switch (tile->queries) {
    case 1:
        return screen_queries(tile, masks, 1, step_widening);
    case 2:
        return screen_queries(tile, masks, 2, step_widening);
    case 3:
        return screen_queries(tile, masks, 3, step_widening);
    default:
        return screen_queries(tile, masks, 4, step_widening);
    }
}

VS_DOT_TARGET VS_INLINE bool screen_queries_dot(const vs_cpu_tile *tile, vs_masks *masks,
                                                int queries)
{
    return screen_queries(tile, masks, queries, step_dot);
}

VS_DOT_TARGET static bool screen_dot(const vs_cpu_tile *tile, vs_masks *masks)
{
    return VS_BY_QUERIES(screen_queries_dot, tile, masks);
}

/* A panel is 8 registers of 2 rows. */
VS_INLINE bool filter_panels(bool l2, const vs_short_rows *rows, const double *query, double gain,
                             double cutoff, vs_masks *masks)
{
    unsigned any = 0;
    const double *cells = rows->values;
    for (int p = 0; p < rows->panels; p++) {
        float64x2_t sums[8] = {0};
        for (int j = 0; j < rows->dim; j++) {
            float64x2_t value = vdupq_n_f64(query[j]);
            VS_UNROLL
            for (size_t i = 0; i < 8; i++, cells += 2) {
                float64x2_t x = l2 ? vsubq_f64(value, vld1q_f64(cells)) : vld1q_f64(cells);
                sums[i] = vaddq_f64(sums[i], vmulq_f64(l2 ? x : value, x));
            }
        }
        VS_UNROLL
        for (size_t i = 0; i < 8; i++) {
            if (!l2) {
                sums[i] = vmulq_n_f64(vmulq_f64(sums[i], vld1q_f64(cells)), gain);
                cells += 2;
            }
        }
        uint32x4_t kept[4];
        VS_UNROLL
        for (size_t i = 0; i < 4; i++)
            kept[i] =
                vuzp1q_u32(vreinterpretq_u32_u64(vcleq_f64(sums[2 * i], vdupq_n_f64(cutoff))),
                           vreinterpretq_u32_u64(vcleq_f64(sums[2 * i + 1], vdupq_n_f64(cutoff))));
        any |= masks->panel[p] = vs_neon_mask(kept);
    }
    return any;
}

static bool filter_short(const vs_short_rows *rows, const double *query, double gain, double cutoff,
                         vs_masks *masks)
{
    if (rows->metric == VOISIN_METRIC_L2)
        return filter_panels(true, rows, query, gain, cutoff, masks);
    return filter_panels(false, rows, query, gain, cutoff, masks);
}

static bool has_neon(void)
{
    return true;
}

/* Both levels use the reference's `exact`, which compilers vectorise since AArch64 always has
 * NEON. */
const vs_level vs_level_neon = {
    .name = "neon",
    .usable = has_neon,
    .format = {.limit = 127},
    .lanes = LANES,
    .tile_queries = 4,
    .tile_panels = 1,
    .block_bytes = 20 << 10,
    .quantise = quantise,
    .screen = screen_widening,
    .find_floor = find_floor,
    .compact = compact,
    .all_finite = all_finite,
    .estimate = estimate,
    .estimate_rows = estimate_rows,
    .nearest = nearest,
    .filter_short = filter_short,
    .exact = vs_exact_reference,
    .exact_f64 = exact_f64,
    .walk = vs_walk_neon,
    .grid = &vs_grid_neon,
    .pq = &vs_pq_neon,
};

const vs_level vs_level_neondot = {
    .name = "neondot",
    .usable = vs_cpu_has_arm_dot_product,
    .format = {.limit = 127},
    .lanes = LANES,
    .tile_queries = 6,
    .tile_panels = 1,
    .block_bytes = 40 << 10,
    .quantise = quantise,
    .screen = screen_dot,
    .find_floor = find_floor,
    .compact = compact,
    .all_finite = all_finite,
    .estimate = estimate,
    .estimate_rows = estimate_rows,
    .nearest = nearest,
    .filter_short = filter_short,
    .exact = vs_exact_reference,
    .exact_f64 = exact_f64,
    .walk = vs_walk_neon,
    .grid = &vs_grid_neondot,
    .pq = &vs_pq_neon,
};

#endif
