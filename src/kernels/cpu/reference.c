/* The kernels in plain C: what every other level is checked against, and what runs where there is
 * no other. The screen reads codes of any format. */
#include "kernels/cpu/level.h"
#include "kernels/cpu/measure.h"

/* One step of the query is repeated for every row, so that the inner loop is a flat one over the
 * step's 64 bytes, which compilers vectorise. */
static void multiply(const vs_tile *tile, const vs_panel *panel, const int8_t *query,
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

static bool screen(const vs_tile *tile, vs_masks *masks)
{
    unsigned any = 0;
    for (int p = 0; p < tile->panels; p++) {
        const vs_panel *panel = vs_panel_at(tile->rows, tile->depth, p);
        for (int q = 0; q < tile->queries; q++) {
            const vs_probe *probe = &tile->probes[q];
            int32_t sums[VS_STEP_BYTES];
            multiply(tile, panel, tile->codes + q * tile->depth, sums);
            unsigned mask = 0;
            for (size_t r = 0; r < VS_PANEL_ROWS; r++) {
                const int32_t *parts = sums + r * VS_STEP;
                float value = probe->inverse * panel->bias[r] + probe->margin;
                value += probe->norm * panel->error[r];
                value += probe->error * panel->norm[r];
                value += (float)(parts[0] + parts[1] + parts[2] + parts[3]) * panel->scale[r];
                mask |= (unsigned)(value >= 0) << r;
            }
            any |= masks[q].panel[p] = (uint16_t)mask;
        }
    }
    return any;
}

static bool sift(const vs_columns *rows, const double *query, double gain, double cutoff,
                 vs_masks *masks)
{
    unsigned any = 0;
    voisin_metric metric = rows->metric;
    for (int p = 0; p < rows->panels; p++) {
        const double *cells = rows->values + p * vs_column_cells(metric, rows->dim);
        unsigned mask = 0;
        for (int r = 0; r < VS_PANEL_ROWS; r++) {
            double measure = VS_BY_METRIC(vs_measure_short, metric, query, cells + r, rows->dim);
            mask |= (unsigned)((metric == VOISIN_METRIC_L2 ? measure : measure * gain) <= cutoff)
                    << r;
        }
        any |= masks->panel[p] = (uint16_t)mask;
    }
    return any;
}

double vs_measure_reference(voisin_metric metric, const double *query, const float *row,
                            int64_t dim)
{
    return VS_BY_METRIC(vs_measure_long, metric, query, row, dim);
}

static bool usable(void)
{
    return true;
}

const vs_level vs_level_reference = {
    .name = "reference",
    .usable = usable,
    .format = {.limit = 127},
    .tile_queries = VS_TILE_QUERIES,
    .tile_panels = 1,
    .block_bytes = 16 << 10,
    .screen = screen,
    .sift = sift,
    .measure = vs_measure_reference,
    .walk = vs_walk_reference,
};
