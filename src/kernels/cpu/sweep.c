/* A block of rows stays in the first-level cache while every query of the group passes over it, in
 * one of three ways: screened in int8, sifted in float64 if the rows are short, or else measured
 * one by one. Whichever it is, a row enters a query's best only by the key of measure.h. */
#include "kernels/cpu/sweep.h"

#include "base/checked.h"
#include "kernels/cpu/measure.h"

#define CACHE_LINE 64
/* Of a survivor's row; the processor's own prefetcher follows on from there. */
#define PREFETCH_BYTES 512

static bool is_short(const vs_rows *rows)
{
    return rows->stored.cols < VS_LONG_DIM;
}

/* What the loop reads for one panel's rows. */
static size_t panel_footprint(const vs_rows *rows)
{
    int64_t dim = rows->stored.cols;
    if (is_short(rows))
        return (size_t)vs_column_cells(rows->metric, dim) * sizeof(double);
    if (rows->screen)
        return vs_panel_bytes(vs_round_up(dim, VS_STEP));
    return (size_t)dim * VS_PANEL_ROWS * sizeof(float);
}

size_t vs_sweep_bytes(const vs_rows *rows)
{
    return sizeof(vs_sweep) + (is_short(rows) ? VS_BLOCK_PANELS * panel_footprint(rows) : 0);
}

int64_t vs_sweep_block(const vs_level *level, const vs_rows *rows)
{
    int64_t tile = rows->screen ? level->tile_panels : 1;
    int64_t panels = level->block_bytes / (int64_t)panel_footprint(rows) / tile * tile;
    return VS_MIN(VS_MAX(panels, tile), VS_BLOCK_PANELS) * VS_PANEL_ROWS;
}

void vs_sweep_begin(vs_sweep *sweep, const vs_level *level, const vs_rows *rows, vs_queries group,
                    vs_best *best)
{
    sweep->level = level;
    sweep->rows = rows;
    sweep->group = group;
    sweep->best = best;
    sweep->block = vs_sweep_block(level, rows);
    sweep->seen = 0;
    sweep->queued = 0;
    for (int64_t q = 0; rows->screen && q < group.count; q++) {
        sweep->probes[q] = group.each[q].bound.probe;
        sweep->probes[q].margin = vs_bound_margin(&group.each[q].bound, best[q].cutoff);
    }
}

/* Returns whether the query's cutoff may have fallen. */
static bool offer(const vs_sweep *sweep, int64_t q, int64_t row, double measure)
{
    const vs_query *query = &sweep->group.each[q];
    return row != query->self && vs_best_offer(&sweep->best[q], measure * query->gain, row);
}

static bool refine(const vs_sweep *sweep, int64_t q, int64_t row)
{
    const vs_rows *rows = sweep->rows;
    int64_t dim = rows->stored.cols;
    const double *query = sweep->group.values + q * dim;
    return offer(sweep, q, row,
                 sweep->level->measure(rows->metric, query, vs_row_at(&rows->stored, row), dim));
}

/* The mask of the 64 rows from `first` on, of which only those below `count` exist. */
static uint64_t kept_rows(const vs_masks *masks, int first, int count)
{
    const uint16_t *panels = masks->panel + first / VS_PANEL_ROWS;
    uint64_t bits = panels[0] | (uint64_t)panels[1] << 16 | (uint64_t)panels[2] << 32 |
                    (uint64_t)panels[3] << 48;
    return count - first < 64 ? bits & (((uint64_t)1 << (count - first)) - 1) : bits;
}

static void refine_queue(vs_sweep *sweep)
{
    for (int i = 0; i < sweep->queued; i++) {
        int64_t q = sweep->queue[i].query;
        if (refine(sweep, q, sweep->queue[i].row))
            sweep->probes[q].margin =
                vs_bound_margin(&sweep->group.each[q].bound, sweep->best[q].cutoff);
    }
    sweep->queued = 0;
}

static void fetch_row(const voisin_array *stored, int64_t row)
{
    const char *values = vs_row_at(stored, row);
    size_t bytes = VS_MIN((size_t)stored->cols * sizeof(float), PREFETCH_BYTES);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(values + at);
}

/* Survivors wait in the queue while their rows arrive from memory. `kept` and `fetched` are masks
 * of the 64 rows from `first` on. */
static void enqueue(vs_sweep *sweep, int64_t q, int64_t first, uint64_t kept, uint64_t *fetched)
{
    for (; kept; kept &= kept - 1) {
        int bit = __builtin_ctzll(kept);
        if (sweep->queued == VS_QUEUE_LENGTH)
            refine_queue(sweep);
        sweep->queue[sweep->queued++] = (vs_survivor){(int32_t)q, (int32_t)(first + bit)};
        if (!(*fetched >> bit & 1))
            fetch_row(&sweep->rows->stored, first + bit);
        *fetched |= (uint64_t)1 << bit;
    }
}

static void screen_block(vs_sweep *sweep, int64_t first, int count)
{
    const vs_level *level = sweep->level;
    const vs_queries *group = &sweep->group;
    int64_t depth = vs_round_up(sweep->rows->stored.cols, VS_STEP);
    vs_masks masks[VS_TILE_QUERIES] = {0};
    uint64_t fetched[VS_BLOCK_PANELS * VS_PANEL_ROWS / 64] = {0};
    vs_tile tile = {
        .format = &level->format,
        .depth = depth,
        .rows = vs_panel_at(vs_screen_panels(sweep->rows), depth, first / VS_PANEL_ROWS),
        .panels = (int)vs_div_up(count, VS_PANEL_ROWS),
    };
    for (int64_t q = 0; q < group->count; q += tile.queries) {
        tile.queries = (int)VS_MIN(level->tile_queries, group->count - q);
        tile.probes = sweep->probes + q;
        tile.codes = group->codes + q * depth;
        tile.starts = group->starts + q * 2 * vs_span_count(depth);
        if (!level->screen(&tile, masks))
            continue;
        for (int i = 0; i < tile.queries; i++) {
            for (int r = 0; r < count && group->each[q + i].finite; r += 64)
                enqueue(sweep, q + i, first + r, kept_rows(&masks[i], r, count), &fetched[r / 64]);
        }
    }
    refine_queue(sweep);
}

static double *cell_of(vs_sweep *sweep, int row)
{
    int64_t cells = vs_column_cells(sweep->rows->metric, sweep->rows->stored.cols);
    return sweep->columns + row / VS_PANEL_ROWS * cells + row % VS_PANEL_ROWS;
}

/* The last row is repeated to fill its panel. */
static vs_columns transpose(vs_sweep *sweep, int64_t first, int count)
{
    const voisin_array *stored = &sweep->rows->stored;
    vs_columns columns = {sweep->rows->metric, (int)stored->cols,
                          (int)vs_div_up(count, VS_PANEL_ROWS), sweep->columns};
    for (int r = 0; r < columns.panels * VS_PANEL_ROWS; r++) {
        const void *row = vs_row_at(stored, first + VS_MIN(r, count - 1));
        double *cell = cell_of(sweep, r), square = 0;
        for (int j = 0; j < columns.dim; j++, cell += VS_PANEL_ROWS) {
            *cell = stored->type == VOISIN_TYPE_F64 ? ((const double *)row)[j]
                                                    : ((const float *)row)[j];
            square += *cell * *cell;
        }
        if (columns.metric != VOISIN_METRIC_L2)
            *cell = vs_row_weight(columns.metric, square);
    }
    return columns;
}

static void sift_block(vs_sweep *sweep, int64_t first, int count)
{
    vs_columns columns = transpose(sweep, first, count);
    vs_masks masks = {0};
    for (int64_t q = 0; q < sweep->group.count; q++) {
        const vs_query *query = &sweep->group.each[q];
        const double *values = sweep->group.values + q * columns.dim;
        if (!query->finite ||
            !sweep->level->sift(&columns, values, query->gain, sweep->best[q].cutoff, &masks))
            continue;
        for (int r = 0; r < count; r += 64) {
            for (uint64_t kept = kept_rows(&masks, r, count); kept; kept &= kept - 1) {
                int row = r + __builtin_ctzll(kept);
                offer(sweep, q, first + row,
                      vs_measure_short(columns.metric, values, cell_of(sweep, row), columns.dim));
            }
        }
    }
}

static void measure_block(const vs_sweep *sweep, int64_t first, int count)
{
    for (int64_t q = 0; q < sweep->group.count; q++) {
        for (int r = 0; r < count && sweep->group.each[q].finite; r++)
            refine(sweep, q, first + r);
    }
}

void vs_sweep_rows(vs_sweep *sweep, int64_t first, int64_t end)
{
    while (first < end) {
        /* A block is judged by the cutoffs from before it, so the first ones are small. */
        int64_t early = vs_round_up(VS_MAX(sweep->seen, 1), VS_PANEL_ROWS);
        int count = (int)VS_MIN(VS_MIN(sweep->block, early), end - first);
        if (is_short(sweep->rows))
            sift_block(sweep, first, count);
        else if (sweep->rows->screen)
            screen_block(sweep, first, count);
        else
            measure_block(sweep, first, count);
        sweep->seen += count;
        first += count;
    }
}
