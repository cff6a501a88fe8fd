/* The SIMD level in portable C. Tests check every other level against it, and it runs on processors
 * that have no other. Its screen accepts the codes of any level's format. */
#include "kernels/cpu/exact.h"
#include "kernels/cpu/level.h"

#define TARGET
#define LANES 4

#include "kernels/cpu/floats_nearest.h"
#include "kernels/cpu/floats_quantise.h"
#include "kernels/cpu/floats_select.h"

VS_INLINE void store_bytes(uint8_t *bytes, words all)
{
    for (int i = 0; i < LANES; i++)
        bytes[i] = (uint8_t)all[i];
}

VS_INLINE floats higher(floats a, floats b)
{
    words first = a > b;
    return (floats)(((words)a & first) | ((words)b & ~first));
}

VS_INLINE floats add_product(floats a, floats b, floats sum)
{
    return a * b + sum;
}

VS_INLINE float highest(floats all)
{
    return VS_MAX(VS_MAX(all[0], all[1]), VS_MAX(all[2], all[3]));
}

VS_INLINE unsigned at_least(floats all, float floor)
{
    words bits = (all >= floor) & (words){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

/* One step of the query is repeated for every row of the panel. The inner loop is then a flat loop
 * over 64 bytes, which compilers vectorise. */
static void multiply(const vs_cpu_tile *tile, const vs_panel *panel, const int8_t *query,
                     int32_t sums[VS_STEP_BYTES])
{
    uint8_t zero = (uint8_t)tile->format->zero;
    memset(sums, 0, VS_STEP_BYTES * sizeof *sums);
    for (int64_t j = 0; j < tile->depth; j += VS_STEP) {
        const uint8_t *codes = panel->codes + j * VS_PANEL_ROWS;
        int8_t repeated[VS_STEP_BYTES];
        for (size_t i = 0; i < VS_STEP_BYTES; i += VS_STEP)
            memcpy(repeated + i, query + j, VS_STEP);
        for (size_t i = 0; i < VS_STEP_BYTES; i++)
            sums[i] += (int8_t)(codes[i] - zero) * repeated[i];
    }
}

static bool screen(const vs_cpu_tile *tile, vs_masks *masks)
{
    unsigned any = 0;
    for (int p = 0; p < tile->panels; p++) {
        const vs_panel *panel = vs_panel_at(tile->rows, tile->depth, p);
        for (int q = 0; q < tile->queries; q++) {
            const vs_query_bound *bound = &tile->bounds[q];
            int32_t sums[VS_STEP_BYTES];
            multiply(tile, panel, tile->codes + q * tile->depth, sums);
            float values[VS_PANEL_ROWS];
            unsigned mask = 0;
            for (size_t r = 0; r < VS_PANEL_ROWS; r++) {
                const int32_t *parts = sums + r * VS_STEP;
                values[r] = bound->inverse * panel->bias[r] + bound->margin;
                values[r] += bound->norm * panel->error[r];
                values[r] += bound->error * panel->norm[r];
                values[r] += (float)(parts[0] + parts[1] + parts[2] + parts[3]) * panel->scale[r];
                mask |= (unsigned)(values[r] >= 0) << r;
            }
            if (tile->sums)
                memcpy(vs_sums_at(tile, q, p), values, sizeof values);
            else
                any |= masks[q].panel[p] = (uint16_t)mask;
        }
    }
    return any;
}

static bool filter_short(const vs_short_rows *rows, const double *query, double gain, double cutoff,
                         vs_masks *masks)
{
    unsigned any = 0;
    voisin_metric metric = rows->metric;
    for (int p = 0; p < rows->panels; p++) {
        const double *cells = rows->values + p * vs_column_cells(metric, rows->dim);
        unsigned mask = 0;
        for (int r = 0; r < VS_PANEL_ROWS; r++) {
            double exact = VS_BY_METRIC(vs_exact_short, metric, query, cells + r, rows->dim);
            mask |= (unsigned)((metric == VOISIN_METRIC_L2 ? exact : exact * gain) <= cutoff) << r;
        }
        any |= masks->panel[p] = (uint16_t)mask;
    }
    return any;
}

double vs_exact_reference(voisin_metric metric, const float *query, const float *row, int64_t dim)
{
    return VS_BY_METRIC(vs_exact_long, metric, vs_floats(query), vs_floats(row), dim);
}

static bool usable(void)
{
    return true;
}

const vs_level vs_level_reference = {
    .name = "reference",
    .usable = usable,
    .format = {.limit = 127},
    .lanes = LANES,
    .tile_queries = VS_TILE_QUERIES,
    .tile_panels = 1,
    .block_bytes = 16 << 10,
    .quantise = quantise,
    .screen = screen,
    .find_floor = find_floor,
    .compact = compact,
    .all_finite = all_finite,
    .estimate = estimate,
    .estimate_rows = estimate_rows,
    .nearest = nearest,
    .filter_short = filter_short,
    .exact = vs_exact_reference,
    .exact_f64 = exact_f64,
    .walk = vs_walk_reference,
    .grid = &vs_grid_reference,
    .pq = &vs_pq_reference,
};
