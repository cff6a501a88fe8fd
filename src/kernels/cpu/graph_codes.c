/* Scoring scattered rows of codes for one query, as a walk does. Grid codes get the scores that
 * their scan would give, from the same kernel. Product-quantised codes are estimated from a table,
 * or as numbers if they are evenly spaced, and are decoded for their keys. */
#include "kernels/cpu/graph_codes.h"

#include "kernels/cpu/exact.h"
#include "kernels/cpu/grid_cpu.h"
#include "kernels/cpu/pq_cpu.h"

#define RUN_ROWS 32 /* Rows are scored this many at a time, which is two panels. */

/* Byte offsets into the scratch. */
typedef struct coder_layout {
    size_t values, spare, codes, panels, scores, products, squares, end;
} coder_layout;

static int depth_of(vs_grid grid)
{
    return grid.bits ? vs_grid_words(grid) * (32 / grid.bits) : 0;
}

/* An even format has no table of entries, but two coefficients for each dimension. */
static size_t table_size(vs_pq pq)
{
    return (size_t)pq.parts << (pq.even ? 1 : pq.bits);
}

static coder_layout lay_out(const vs_rows *rows)
{
    size_t dim = (size_t)vs_rows_dim(rows), panels = rows->grid.bits ? RUN_ROWS / VS_PANEL_ROWS : 0;
    coder_layout at = {0};
    at.values = vs_size_take(&at.end, dim, sizeof(float));
    at.spare = vs_size_take(&at.end, dim, sizeof(float));
    at.codes = vs_size_take(&at.end, VS_MAX((size_t)depth_of(rows->grid), dim + 1), 1);
    at.panels = vs_size_take(&at.end, panels * vs_grid_panel_words(vs_grid_words(rows->grid)),
                             sizeof(uint32_t));
    at.scores = vs_size_take(&at.end, (size_t)VS_BLOCK_PANELS * VS_PANEL_ROWS, sizeof(float));
    at.products = vs_size_take(&at.end, table_size(rows->pq), sizeof(float));
    at.squares = vs_size_take(&at.end, table_size(rows->pq), sizeof(float));
    return at;
}

size_t vs_coder_bytes(const vs_rows *rows)
{
    return vs_rows_are_coded(rows) ? lay_out(rows).end : 0;
}

vs_coder vs_coder_at(void *scratch, const vs_level *level, const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    coder_layout at = lay_out(rows);
    char *base = scratch;
    return (vs_coder){level,
                      scan,
                      .values = (float *)(base + at.values),
                      .spare = (float *)(base + at.spare),
                      .codes = (int8_t *)(base + at.codes),
                      .panels = (uint32_t *)(base + at.panels),
                      .scores = (float *)(base + at.scores),
                      .products = (float *)(base + at.products),
                      .squares = (float *)(base + at.squares)};
}

static void tabulate_squares(const vs_coder *coder)
{
    vs_pq pq = coder->scan->rows->pq;
    const float *column = vs_codebook_of(coder->scan->rows, VS_CODEBOOK_COLUMNS);
    ptrdiff_t entries = (ptrdiff_t)1 << pq.bits;
    memset(coder->squares, 0, table_size(pq) * sizeof(float));
    for (int j = 0; j < pq.dim; j++, column += entries) {
        float *restrict squares = coder->squares + j / (pq.dim / pq.parts) * entries;
        for (ptrdiff_t e = 0; e < entries; e++)
            squares[e] += column[e] * column[e];
    }
}

static void begin_tables(vs_coder *coder, int64_t query, vs_sketch_query *made)
{
    const vs_rows *rows = coder->scan->rows;
    vs_row_to_f32(&coder->scan->queries, query, coder->values);
    coder->level->pq->tabulate(rows->pq, coder->values, vs_codebook_of(rows, VS_CODEBOOK_COLUMNS),
                               coder->products);
    if (rows->metric != VOISIN_METRIC_IP && !coder->has_squares)
        tabulate_squares(coder);
    coder->has_squares = true;
    bool l2 = rows->metric == VOISIN_METRIC_L2;
    for (size_t i = 0, size = table_size(rows->pq); i < size; i++)
        coder->products[i] = l2 ? coder->squares[i] - 2 * coder->products[i] : -coder->products[i];
    double square = vs_square(vs_floats(coder->values), rows->pq.dim);
    made->intercept = l2 ? square : 0;
    made->slope = rows->metric == VOISIN_METRIC_COSINE ? vs_inverse_norm(square) : 1;
}

/* A value is low + code * step, so each sum over the dimensions is a constant, plus a quadratic in
 * each code. A table has the quadratic coefficients, and then the linear ones. */
static void begin_even(vs_coder *coder, int64_t query, vs_sketch_query *made)
{
    const vs_rows *rows = coder->scan->rows;
    int dim = rows->pq.dim, last = (1 << rows->pq.bits) - 1;
    const float *low = vs_codebook_of(rows, VS_CODEBOOK_ENTRIES),
                *high = low + (ptrdiff_t)last * dim;
    float *values = coder->values;
    bool l2 = rows->metric == VOISIN_METRIC_L2;
    vs_row_to_f32(&coder->scan->queries, query, values);
    for (int j = 0; j < dim; j++) {
        float step = (high[j] - low[j]) / (float)last;
        values[j] -= l2 ? low[j] : 0;
        coder->products[j] = l2 ? step * step : 0;
        coder->products[dim + j] = (l2 ? -2.0f : -1.0f) * values[j] * step;
        coder->squares[j] = step * step;
        coder->squares[dim + j] = 2 * low[j] * step;
    }
    double square = vs_square(vs_floats(values), dim);
    coder->low_product = l2 ? 0 : (float)-vs_dot(vs_floats(values), vs_floats(low), dim);
    coder->low_square = (float)vs_square(vs_floats(low), dim);
    made->intercept = l2 ? square : 0;
    made->slope = rows->metric == VOISIN_METRIC_COSINE ? vs_inverse_norm(square) : 1;
}

vs_sketch_query vs_coder_begin(vs_coder *coder, int64_t query)
{
    const vs_rows *rows = coder->scan->rows;
    vs_grid grid = rows->grid;
    vs_sketch_query made = {rows->stored.data, rows->stored.stride,
                            .factors = rows->stored.stride - 1, .lead = rows->stored.stride - 1};
    if (!grid.bits) {
        (rows->pq.even ? begin_even : begin_tables)(coder, query, &made);
        return made;
    }
    made.slope = coder->gain = vs_grid_read_query(coder->level, coder->scan, query, coder->values);
    memset(coder->codes + grid.dim, 0, (size_t)(depth_of(grid) - grid.dim));
    coder->member = coder->level->grid->floats->quantise(
        grid, rows->metric == VOISIN_METRIC_L2, 0, coder->values, 1, rows->centroids->origins.data,
        coder->spare, coder->codes);
    coder->member.cutoff = INFINITY;
    return made;
}

static void score_grid(const vs_coder *coder, const int32_t *numbers, int count)
{
    vs_grid grid = coder->scan->rows->grid;
    vs_grid_tile tile = {.bits = grid.bits,
                         .packed = grid.bits < 8,
                         .words = vs_grid_words(grid),
                         .depth = depth_of(grid),
                         .rows = coder->panels,
                         .panels = (int)vs_div_up(count, VS_PANEL_ROWS),
                         .queries = 1,
                         .members = &coder->member,
                         .codes = coder->codes,
                         .scores = coder->scores};
    vs_masks masks[VS_TILE_QUERIES];
    vs_grid_gather(coder->level, &coder->scan->rows->stored, numbers, count, coder->panels);
    coder->level->grid->score(&tile, masks);
}

static void look_up(const vs_coder *coder, const int32_t *numbers, int count)
{
    const vs_rows *rows = coder->scan->rows;
    const uint8_t *codes[RUN_ROWS];
    int padded = (int)vs_round_up(count, VS_PQ_LOOKUP_ROWS);
    for (int i = 0; i < padded; i++)
        codes[i] = vs_row_at(&rows->stored, numbers[VS_MIN(i, count - 1)]);
    coder->level->pq->look_up(rows->pq, coder->products, codes, padded, coder->scores);
    if (rows->metric != VOISIN_METRIC_COSINE)
        return;
    float *squares = coder->scores + RUN_ROWS;
    coder->level->pq->look_up(rows->pq, coder->squares, codes, padded, squares);
    for (int i = 0; i < count; i++)
        coder->scores[i] *= squares[i] > 0 ? 1 / sqrtf(squares[i]) : 0;
}

/* A row's codes, with a byte for each. */
static const uint8_t *unpacked(const vs_coder *coder, int32_t row)
{
    vs_pq pq = coder->scan->rows->pq;
    const uint8_t *restrict codes = vs_row_at(&coder->scan->rows->stored, row);
    uint8_t *restrict to = (uint8_t *)coder->codes;
    if (pq.bits == 8)
        return codes;
    for (ptrdiff_t j = 0; pq.bits == 4 && j < vs_pq_bytes(pq); j++) {
        to[2 * j] = codes[j] & 15;
        to[2 * j + 1] = codes[j] >> 4;
    }
    for (int j = 0; pq.bits != 4 && j < pq.dim; j++)
        to[j] = (uint8_t)vs_pq_code(pq.bits, codes, j);
    return to;
}

static void weigh(const vs_coder *coder, const int32_t *numbers, int count)
{
    const vs_graph_kernels *kernels = vs_graph_kernels_of(coder->level);
    int dim = coder->scan->rows->pq.dim;
    for (int i = 0; i < count; i++) {
        const uint8_t *codes = unpacked(coder, numbers[i]);
        coder->scores[i] =
            coder->low_product +
            kernels->weigh(codes, coder->products, coder->products + dim, dim, coder->spare);
        if (coder->scan->rows->metric != VOISIN_METRIC_COSINE)
            continue;
        float square = coder->low_square + kernels->weigh(codes, coder->squares,
                                                          coder->squares + dim, dim, coder->spare);
        coder->scores[i] *= square > 0 ? 1 / sqrtf(square) : 0;
    }
}

void vs_coder_score(const vs_coder *coder, const int32_t *rows, int count, float *scores)
{
    const vs_rows *stored = coder->scan->rows;
    for (int first = 0; first < count; first += RUN_ROWS) {
        int some = VS_MIN(count - first, RUN_ROWS);
        (stored->grid.bits ? score_grid
         : stored->pq.even ? weigh
                           : look_up)(coder, rows + first, some);
        memcpy(scores + first, coder->scores, (size_t)some * sizeof *scores);
    }
}

double vs_coder_key(const vs_coder *coder, const vs_cpu_batch *batch, int32_t row)
{
    const vs_rows *rows = coder->scan->rows;
    if (rows->grid.bits) {
        score_grid(coder, &row, 1);
        float score = *coder->scores;
        return rows->metric == VOISIN_METRIC_L2 && !(score > 0) ? 0 : score * coder->gain;
    }
    coder->level->pq->decode(rows->pq, vs_row_at(&rows->stored, row),
                             vs_codebook_of(rows, VS_CODEBOOK_ENTRIES), NULL, coder->spare);
    return vs_batch_key_of(batch, batch->queries, coder->spare, false);
}
