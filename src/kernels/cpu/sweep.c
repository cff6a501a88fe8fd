/* A block of rows stays in the first-level cache while every query of the group passes over it, in
 * one of three ways: screened in int8, sifted in float64 if the rows are short, or else measured
 * one by one. Whichever it is, a row enters a query's best only by the key of measure.h. */
#include "kernels/cpu/sweep.h"

#include "base/checked.h"
#include "kernels/cpu/measure.h"

#define BLOCK_ROWS (VS_BLOCK_PANELS * VS_PANEL_ROWS)
#define QUEUE_LENGTH 64
/* A group's codes are to stay in the second-level cache. */
#define GROUP_BYTES (192 << 10)
#define GROUP_QUERIES 384
#define LEAST_GROUP_QUERIES 48

typedef struct block {
    const int32_t *rows; /* NULL: they count up from `first`. */
    const vs_panel *panels;
    int64_t first;
    int count;
    uint64_t live[BLOCK_ROWS / 64]; /* Which are to be met. */
} block;

typedef struct survivor {
    int32_t member, row;
} survivor;

struct vs_sweep {
    const vs_batch *batch;
    int64_t block_rows, seen;
    size_t row_bytes;
    /* The group: each member's query, and with a screen its part of a vs_tile. */
    int count;
    int64_t queries[GROUP_QUERIES];
    double cutoffs[GROUP_QUERIES]; /* What the margins are for. */
    vs_probe probes[GROUP_QUERIES];
    int8_t *codes;
    uint16_t *starts;
    int queued;
    survivor queue[QUEUE_LENGTH];
    float *row;      /* One, widened from float16. */
    double *columns; /* For short rows. */
};

/* Offsets from the sweep. */
typedef struct layout {
    size_t codes, starts, row, columns, end;
} layout;

static bool is_short(const vs_rows *rows)
{
    return rows->stored.cols < VS_LONG_DIM;
}

int64_t vs_sweep_queries(int64_t dim)
{
    return VS_MIN(VS_MAX(GROUP_BYTES / dim, LEAST_GROUP_QUERIES), GROUP_QUERIES);
}

static layout lay_out(const vs_level *level, const vs_scan *scan)
{
    (void)level;
    int64_t dim = scan->rows->stored.cols, depth = vs_round_up(dim, VS_STEP);
    size_t members = (size_t)VS_MIN(vs_sweep_queries(dim), scan->queries.rows);
    layout at = {0};
    vs_size_take(&at.end, 1, sizeof(vs_sweep));
    at.codes = vs_size_take(&at.end, members, (size_t)depth);
    at.starts = vs_size_take(&at.end, members, (size_t)vs_start_count(depth) * sizeof(uint16_t));
    at.row = vs_size_take(&at.end, (size_t)dim, sizeof(float));
    at.columns = vs_size_take(&at.end, is_short(scan->rows) ? VS_BLOCK_PANELS : 0,
                              (size_t)vs_column_cells(scan->rows->metric, dim) * sizeof(double));
    return at;
}

size_t vs_sweep_bytes(const vs_level *level, const vs_scan *scan)
{
    return lay_out(level, scan).end;
}

int64_t vs_sweep_block(const vs_batch *batch)
{
    const vs_rows *rows = batch->rows;
    int64_t panel_bytes = batch->dim * VS_PANEL_ROWS * (int64_t)sizeof(float), tile = 1;
    if (rows->screen) {
        panel_bytes = (int64_t)vs_panel_bytes(batch->depth);
        tile = batch->level->tile_panels;
    } else if (is_short(rows)) {
        panel_bytes = vs_column_cells(rows->metric, batch->dim) * (int64_t)sizeof(double);
    }
    int64_t panels = batch->level->block_bytes / panel_bytes / tile * tile;
    return VS_MIN(VS_MAX(panels, tile), VS_BLOCK_PANELS) * VS_PANEL_ROWS;
}

vs_sweep *vs_sweep_begin(const vs_batch *batch, int worker)
{
    char *base = batch->workers + (size_t)worker * batch->worker_bytes;
    layout at = lay_out(batch->level, batch->scan);
    vs_sweep *sweep = (vs_sweep *)base;
    sweep->batch = batch;
    sweep->block_rows = vs_sweep_block(batch);
    sweep->seen = sweep->count = sweep->queued = 0;
    sweep->row_bytes = vs_array_row_bytes(&batch->rows->stored);
    sweep->codes = (int8_t *)(base + at.codes);
    sweep->starts = (uint16_t *)(base + at.starts);
    sweep->row = (float *)(base + at.row);
    sweep->columns = (double *)(base + at.columns);
    return sweep;
}

static vs_query *query_of(const vs_sweep *sweep, int member)
{
    return &sweep->batch->each[sweep->queries[member]];
}

static void follow_cutoff(vs_sweep *sweep, int member)
{
    const vs_query *query = query_of(sweep, member);
    double cutoff = vs_query_cutoff(query);
    if (cutoff != sweep->cutoffs[member]) {
        sweep->cutoffs[member] = cutoff;
        sweep->probes[member].margin = vs_bound_margin(&query->bound, cutoff);
    }
}

void vs_sweep_join(vs_sweep *sweep, int64_t q)
{
    const vs_batch *batch = sweep->batch;
    if (!batch->each[q].finite)
        return;
    int member = sweep->count++;
    sweep->queries[member] = q;
    if (!batch->rows->screen)
        return;
    int64_t depth = batch->depth, starts = vs_start_count(depth);
    memcpy(sweep->codes + member * depth, batch->codes + q * depth, (size_t)depth);
    memcpy(sweep->starts + member * starts, batch->starts + q * starts,
           (size_t)starts * sizeof *sweep->starts);
    sweep->probes[member] = batch->each[q].bound.probe;
    sweep->cutoffs[member] = NAN;
    follow_cutoff(sweep, member);
}

static void refine(const vs_sweep *sweep, int member, int64_t row)
{
    const vs_batch *batch = sweep->batch;
    const float *values = vs_row_read(vs_row_of(batch->rows, row), 0, batch->dim, sweep->row);
    const double *query = batch->values + sweep->queries[member] * batch->dim;
    vs_batch_offer(batch, query_of(sweep, member), row,
                   batch->level->measure(batch->rows->metric, query, values, batch->dim));
}

static int64_t row_in(const block *part, int place)
{
    return part->rows ? part->rows[place] : part->first + place;
}

/* The live rows among the 64 from `first` on that a kernel kept. */
static uint64_t kept_rows(const block *part, const vs_masks *masks, int first)
{
    const uint16_t *panels = masks->panel + first / VS_PANEL_ROWS;
    return part->live[first / 64] & (panels[0] | (uint64_t)panels[1] << 16 |
                                     (uint64_t)panels[2] << 32 | (uint64_t)panels[3] << 48);
}

static void refine_queue(vs_sweep *sweep)
{
    for (int i = 0; i < sweep->queued; i++) {
        refine(sweep, sweep->queue[i].member, sweep->queue[i].row);
        follow_cutoff(sweep, sweep->queue[i].member);
    }
    sweep->queued = 0;
}

/* Survivors wait in the queue while their rows arrive from memory. `fetched` is like `live`. */
static void enqueue(vs_sweep *sweep, int member, const block *part, const vs_masks *masks,
                    uint64_t *fetched)
{
    for (int first = 0; first < part->count; first += 64) {
        for (uint64_t kept = kept_rows(part, masks, first); kept; kept &= kept - 1) {
            int bit = __builtin_ctzll(kept);
            int64_t row = row_in(part, first + bit);
            if (sweep->queued == QUEUE_LENGTH)
                refine_queue(sweep);
            sweep->queue[sweep->queued++] = (survivor){member, (int32_t)row};
            if (!(fetched[first / 64] >> bit & 1))
                vs_row_fetch(&sweep->batch->rows->stored, row, sweep->row_bytes);
            fetched[first / 64] |= (uint64_t)1 << bit;
        }
    }
}

static void screen_block(vs_sweep *sweep, const block *part)
{
    const vs_level *level = sweep->batch->level;
    vs_masks masks[VS_TILE_QUERIES] = {0};
    uint64_t fetched[BLOCK_ROWS / 64] = {0};
    vs_tile tile = {
        .format = &level->format,
        .depth = sweep->batch->depth,
        .rows = part->panels,
        .panels = (int)vs_div_up(part->count, VS_PANEL_ROWS),
    };
    for (int member = 0; member < sweep->count; member += tile.queries) {
        tile.queries = VS_MIN(level->tile_queries, sweep->count - member);
        tile.probes = sweep->probes + member;
        tile.codes = sweep->codes + member * tile.depth;
        tile.starts = sweep->starts + member * vs_start_count(tile.depth);
        if (!level->screen(&tile, masks))
            continue;
        for (int i = 0; i < tile.queries; i++)
            enqueue(sweep, member + i, part, &masks[i], fetched);
    }
    refine_queue(sweep);
}

static double *cell_of(const vs_sweep *sweep, int place)
{
    int64_t cells = vs_column_cells(sweep->batch->rows->metric, sweep->batch->dim);
    return sweep->columns + place / VS_PANEL_ROWS * cells + place % VS_PANEL_ROWS;
}

/* The last row is repeated to fill its panel. */
static vs_columns transpose(const vs_sweep *sweep, const block *part)
{
    const vs_rows *rows = sweep->batch->rows;
    vs_columns columns = {rows->metric, (int)rows->stored.cols,
                          (int)vs_div_up(part->count, VS_PANEL_ROWS), sweep->columns};
    bool wide = rows->stored.type == VOISIN_TYPE_F64;
    for (int place = 0; place < columns.panels * VS_PANEL_ROWS; place++) {
        vs_row row = vs_row_of(rows, row_in(part, VS_MIN(place, part->count - 1)));
        const float *values = vs_row_read(row, 0, columns.dim, sweep->row);
        double *cell = cell_of(sweep, place), square = 0;
        for (int j = 0; j < columns.dim; j++, cell += VS_PANEL_ROWS) {
            *cell = wide ? ((const double *)row.values)[j] : values[j];
            square += *cell * *cell;
        }
        if (columns.metric != VOISIN_METRIC_L2)
            *cell = vs_row_weight(columns.metric, square);
    }
    return columns;
}

static void sift_block(const vs_sweep *sweep, const block *part)
{
    const vs_batch *batch = sweep->batch;
    vs_columns columns = transpose(sweep, part);
    vs_masks masks = {0};
    for (int member = 0; member < sweep->count; member++) {
        vs_query *query = query_of(sweep, member);
        const double *values = batch->values + sweep->queries[member] * columns.dim;
        if (!batch->level->sift(&columns, values, query->gain, vs_query_cutoff(query), &masks))
            continue;
        for (int first = 0; first < part->count; first += 64) {
            for (uint64_t kept = kept_rows(part, &masks, first); kept; kept &= kept - 1) {
                int place = first + __builtin_ctzll(kept);
                vs_batch_offer(
                    batch, query, row_in(part, place),
                    vs_measure_short(columns.metric, values, cell_of(sweep, place), columns.dim));
            }
        }
    }
}

static void measure_block(const vs_sweep *sweep, const block *part)
{
    for (int member = 0; member < sweep->count; member++) {
        for (int first = 0; first < part->count; first += 64) {
            for (uint64_t live = part->live[first / 64]; live; live &= live - 1)
                refine(sweep, member, row_in(part, first + __builtin_ctzll(live)));
        }
    }
}

/* Bits `first` to `end` of 64, where either may lie outside. */
static uint64_t bits_between(int64_t first, int64_t end)
{
    if (end <= 0 || first >= 64)
        return 0;
    return UINT64_MAX << VS_MAX(first, 0) & UINT64_MAX >> (64 - VS_MIN(end, 64));
}

/* The block of up to `most` places from the panel where they begin. Returns its live rows. */
static int take_block(const vs_batch *batch, vs_places *places, int64_t most, block *part)
{
    int64_t first = places->first / VS_PANEL_ROWS * VS_PANEL_ROWS;
    *part = (block){
        .rows = places->rows ? places->rows + first : NULL,
        .panels = places->panels ? vs_panel_at(places->panels, batch->depth, first / VS_PANEL_ROWS)
                                 : NULL,
        .first = first,
        .count = (int)VS_MIN(most, places->end - first),
    };
    int count = 0;
    for (int at = 0; at < part->count; at += 64) {
        uint64_t live = bits_between(places->first - first - at, part->count - at);
        for (uint64_t left = batch->allowed ? live : 0; left; left &= left - 1) {
            int bit = __builtin_ctzll(left);
            live ^= (uint64_t)!vs_set_has(batch->allowed, row_in(part, at + bit)) << bit;
        }
        part->live[at / 64] = live;
        count += __builtin_popcountll(live);
    }
    places->first = first + part->count;
    return count;
}

void vs_sweep_places(vs_sweep *sweep, vs_places places)
{
    while (places.first < places.end && sweep->count > 0) {
        /* A block is judged by the cutoffs from before it, so the first ones are small. */
        int64_t early = vs_round_up(VS_MAX(sweep->seen, 1), VS_PANEL_ROWS);
        block part;
        int live = take_block(sweep->batch, &places, VS_MIN(sweep->block_rows, early), &part);
        if (live == 0)
            continue;
        if (part.panels)
            screen_block(sweep, &part);
        else if (is_short(sweep->batch->rows))
            sift_block(sweep, &part);
        else
            measure_block(sweep, &part);
        sweep->seen += live;
    }
}

void vs_sweep_end(vs_sweep *sweep)
{
    refine_queue(sweep);
}
