/* The small kernels of the level that VOISIN_SIMD names, against the reference. */
#include <math.h>

#include "base/checked.h"
#include "cpu/data.h"
#include "kernels/cpu/exact.h"
#include "support/test.h"

static const vs_level *level;

typedef enum operands {
    RANDOM,
    CONSTANT, /* Every code is as large as the format allows, which gives the largest sums. */
    /* A 16-bit lane's whole sum of squares is in its first few codes, which gives the largest
     * products. */
    CROWDED,
    OPERAND_KINDS
} operands;

static size_t lane_of(int64_t j)
{
    return (size_t)(j / VS_SPAN * 2 + j % VS_STEP / 2);
}

static void draw_codes(operands kind, int64_t depth, int8_t *codes)
{
    int limit = level->format.limit, sign = data_between(0, 1) ? 1 : -1;
    int even = level->format.int16_lanes ? 22 : limit; /* 64 * 23^2 is above INT16_MAX. */
    for (int64_t first = 0; first < depth; first += VS_SPAN) {
        int left[2] = {INT16_MAX, INT16_MAX};
        for (int64_t j = first; j < VS_MIN(first + VS_SPAN, depth); j++) {
            int size = kind == RANDOM     ? (int)data_between(0, even)
                       : kind == CONSTANT ? even
                                          : limit;
            if (level->format.int16_lanes) {
                int *allowance = &left[lane_of(j) % 2];
                size = VS_MIN(size, (int)sqrt(*allowance));
                *allowance -= size * size;
            }
            codes[j] = (int8_t)(kind == RANDOM && data_between(0, 1) ? -size : sign * size);
        }
    }
}

/* A tile's operands, with the rows' codes kept as plain rows too. */
typedef struct tile_operands {
    vs_cpu_tile tile;
    vs_panel *panels;
    vs_query_bound *bounds;
    int8_t *queries, *rows;
    uint16_t *starts;
} tile_operands;

static vs_panel *panel_of(const tile_operands *made, int64_t row)
{
    return (vs_panel *)vs_panel_at(made->panels, made->tile.depth, row / VS_PANEL_ROWS);
}

static void draw_row(tile_operands *made, operands kind, int64_t row)
{
    int64_t depth = made->tile.depth, slot = row % VS_PANEL_ROWS;
    vs_panel *panel = panel_of(made, row);
    draw_codes(kind, depth, made->rows + row * depth);
    for (int64_t j = 0; j < depth; j++)
        panel->codes[(j / VS_STEP * VS_PANEL_ROWS + slot) * VS_STEP + j % VS_STEP] =
            (uint8_t)(made->rows[row * depth + j] + level->format.zero);
    panel->scale[slot] = (float)(1 << data_between(0, 1));
    panel->norm[slot] = (float)data_between(0, 100);
    panel->error[slot] = (float)data_between(0, 100);
    panel->bias[slot] = data_between(0, 99) ? (float)data_between(-1000, 0) : INFINITY;
}

static void draw_query(tile_operands *made, operands kind, int64_t q)
{
    int64_t depth = made->tile.depth;
    uint16_t *starts = made->starts + q * vs_start_count(depth);
    vs_query_bound *bound = &made->bounds[q];
    *bound = (vs_query_bound){.error = (float)data_between(0, 100),
                              .norm = (float)data_between(0, 100),
                              .inverse = (float)data_between(1, 9)};
    draw_codes(kind, depth, made->queries + q * depth);
    memset(starts, 0, (size_t)vs_start_count(depth) * sizeof *starts);
    for (int64_t j = 0; j < depth; j++) {
        int part = -level->format.zero * made->queries[q * depth + j];
        bound->start += part;
        starts[lane_of(j)] += (uint16_t)part;
    }
}

/* Every term is a small integer times a power of two, so no order of adding them changes a sign. */
static tile_operands draw_problem(operands kind, int64_t depth, int panels, int queries)
{
    size_t rows = (size_t)panels * VS_PANEL_ROWS, count = (size_t)queries;
    tile_operands made = {
        .panels = data_alloc((size_t)panels * vs_panel_bytes(depth)),
        .bounds = data_alloc(count * sizeof(vs_query_bound)),
        .queries = data_alloc(count * (size_t)depth),
        .rows = data_alloc(rows * (size_t)depth),
        .starts = data_alloc(count * (size_t)vs_start_count(depth) * sizeof(uint16_t)),
    };
    made.tile = (vs_cpu_tile){&level->format, depth,        made.panels, panels, queries,
                              made.bounds,    made.queries, made.starts, NULL,   0};
    for (size_t row = 0; row < rows; row++)
        draw_row(&made, kind, (int64_t)row);
    for (int q = 0; q < queries; q++)
        draw_query(&made, kind, q);
    return made;
}

static void free_problem(tile_operands *made)
{
    free(made->panels);
    free(made->bounds);
    free(made->queries);
    free(made->rows);
    free(made->starts);
}

/* The screen's sum, without the margin. */
static double screen_sum(const tile_operands *made, int64_t q, int64_t row)
{
    int64_t depth = made->tile.depth, slot = row % VS_PANEL_ROWS, product = 0;
    for (int64_t j = 0; j < depth; j++)
        product += (int64_t)made->queries[q * depth + j] * made->rows[row * depth + j];
    const vs_panel *panel = panel_of(made, row);
    const vs_query_bound *bound = &made->bounds[q];
    return (double)(float)product * panel->scale[slot] + bound->error * panel->norm[slot] +
           bound->norm * panel->error[slot] + bound->inverse * panel->bias[slot];
}

static bool is_kept(const vs_masks *masks, int64_t row)
{
    return masks->panel[row / VS_PANEL_ROWS] >> row % VS_PANEL_ROWS & 1;
}

static bool any_kept(const vs_masks *masks, int queries, int panels)
{
    unsigned bits = 0;
    for (int i = 0; i < queries * panels; i++)
        bits |= masks[i / panels].panel[i % panels];
    return bits;
}

static void screen_as_the_reference(const vs_cpu_tile *tile, vs_masks got[VS_TILE_QUERIES])
{
    vs_masks want[VS_TILE_QUERIES];
    memset(want, DATA_POISON, sizeof want);
    memset(got, DATA_POISON, sizeof want);
    vs_level_reference.screen(tile, want);
    bool any = level->screen(tile, got);
    assert_memory_equal(got, want, sizeof want);
    assert_int_equal(any, any_kept(want, tile->queries, tile->panels));
}

/* Sets each query's margin so that one row is just kept, and then just ruled out. */
static void check_edges(tile_operands *made)
{
    int64_t rows[VS_TILE_QUERIES] = {0};
    double sums[VS_TILE_QUERIES] = {0};
    for (int q = 0; q < made->tile.queries; q++) {
        do {
            rows[q] = data_between(0, made->tile.panels * VS_PANEL_ROWS - 1);
            sums[q] = screen_sum(made, q, rows[q]);
        } while (isinf(sums[q]));
    }
    for (int below = 0; below < 2; below++) {
        for (int q = 0; q < made->tile.queries; q++) {
            /* Beyond 2^23 the edge is a few of float32's steps wide. */
            double blur = fabs(sums[q]) < 0x1p23 ? 0 : fabs(sums[q]) * 0x1p-21;
            made->bounds[q].margin = (float)(below ? -sums[q] - 1 - blur : -sums[q] + blur);
        }
        vs_masks masks[VS_TILE_QUERIES];
        screen_as_the_reference(&made->tile, masks);
        for (int q = 0; q < made->tile.queries; q++)
            assert_int_equal(is_kept(&masks[q], rows[q]), !below);
    }
}

static void the_screen_is_exact_for_every_shape_of_tile(void **state)
{
    (void)state;
    data_seed(1);
    for (int queries = 1; queries <= level->tile_queries; queries++) {
        for (int i = 0; i < VS_BLOCK_PANELS * OPERAND_KINDS; i++) {
            tile_operands made = draw_problem(i % OPERAND_KINDS, VS_STEP * data_between(1, 100),
                                              1 + i / OPERAND_KINDS, queries);
            for (int turn = 0; turn < 4; turn++)
                check_edges(&made);
            free_problem(&made);
        }
    }
}

static void the_screen_writes_its_sums_when_asked_and_nothing_else(void **state)
{
    (void)state;
    enum {
        STRIDE = (VS_BLOCK_PANELS + 1) * VS_PANEL_ROWS
    };
    data_seed(6);
    for (int turn = 0; turn < 30; turn++) {
        tile_operands made =
            draw_problem(RANDOM, VS_STEP * data_between(1, 40),
                         (int)data_between(1, VS_BLOCK_PANELS), 1 + turn % level->tile_queries);
        float *sums = data_alloc(sizeof(float[VS_TILE_QUERIES][STRIDE]));
        made.tile.sums = sums;
        made.tile.sums_stride = STRIDE;
        assert_false(level->screen(&made.tile, NULL));
        for (int i = 0; i < VS_TILE_QUERIES * STRIDE; i++) {
            if (i / STRIDE < made.tile.queries && i % STRIDE < made.tile.panels * VS_PANEL_ROWS)
                assert_true(sums[i] == screen_sum(&made, i / STRIDE, i % STRIDE));
            else
                assert_int_equal(*(uint8_t *)&sums[i], DATA_POISON);
        }
        free(sums);
        free_problem(&made);
    }
}

/* A tenth of the values are -infinity, as skipped sums are. */
static void a_floor_is_reached_by_enough_values_and_compact_finds_them(void **state)
{
    (void)state;
    data_seed(7);
    for (int turn = 0; turn < 300; turn++) {
        int count = VS_COMPACT_STEP * (int)data_between(1, 40);
        int wanted = turn % 3 ? (int)data_between(1, count / 2) : 1;
        float *values = data_rows(turn % 2 ? DATA_FAR : DATA_NORMAL, 1, count);
        float *buffer = data_alloc((size_t)count * sizeof *buffer);
        uint16_t *positions = data_alloc((size_t)count * sizeof *positions);
        for (int i = 0; i < count / 10; i++)
            values[data_between(0, count - 1)] = -INFINITY;
        float floor = level->find_floor(values, count, wanted, buffer);
        int found = level->compact(values, count, floor, positions), reached = 0;
        for (int i = 0; i < count; i++) {
            if (values[i] >= floor)
                assert_int_equal(positions[reached++], i);
        }
        assert_int_equal(found, reached);
        assert_in_range(found, wanted, 2 * wanted + 8);
        free(values);
        free(buffer);
        free(positions);
    }
}

static void an_estimate_never_passes_the_key_and_comes_close_to_it(void **state)
{
    (void)state;
    data_seed(8);
    for (int turn = 0; turn < 3000; turn++) {
        voisin_metric metric = turn % 3;
        data_kind kind = turn / 3 % DATA_KINDS;
        int64_t dim = turn < 6 ? VOISIN_MAX_DIM : data_between(VS_LONG_DIM, 200);
        float *pair = data_rows(kind, 2, dim);
        vs_estimate row = {.query = pair, .row = pair + dim};
        level->estimate(metric == VOISIN_METRIC_L2, dim, 1, &row);
        double norm = sqrt(-data_key(VOISIN_METRIC_IP, pair, pair, dim));
        double key = data_key(metric, pair, row.row, dim),
               least = vs_least_key(metric, &row, norm, dim);
        assert_true(least <= key);
        float sums[4], squares[4];
        vs_estimates both = {metric == VOISIN_METRIC_L2, dim, pair, (const char *)pair,
                             (size_t)dim * sizeof *pair, 2,   sums, .squares = squares};
        level->estimate_rows(&both);
        vs_estimate second = {.sum = sums[1], .square = both.l2 ? 0 : squares[1]};
        assert_true(vs_least_key(metric, &second, norm, dim) <= key);
        least = fmin(least, vs_least_key(metric, &second, norm, dim));
        if (!isfinite(sums[0]) || !isfinite(sums[1]))
            assert_true(isnan(both.best));
        else if (both.l2)
            assert_true(both.best == 0);
        else
            assert_true(both.best == fmaxf(sums[0], sums[1]) &&
                        both.least_square == fminf(squares[0], squares[1]) &&
                        both.most_square == fmaxf(squares[0], squares[1]));
        double size = metric == VOISIN_METRIC_COSINE ? 1 : 4 * (double)dim;
        if (kind == DATA_NORMAL)
            assert_true(least > key - size * (double)dim * 0x1p-22);
        free(pair);
    }
}

static void the_screen_does_not_overflow_at_the_largest_dimension(void **state)
{
    (void)state;
    data_seed(2);
    for (int kind = 0; kind < OPERAND_KINDS; kind++) {
        tile_operands made = draw_problem(kind, VOISIN_MAX_DIM, 5, level->tile_queries);
        check_edges(&made);
        free_problem(&made);
    }
}

static void the_screen_keeps_all_or_none_at_the_extreme_margins(void **state)
{
    (void)state;
    data_seed(3);
    tile_operands made = draw_problem(RANDOM, 24, 7, 2);
    vs_masks masks[VS_TILE_QUERIES];
    made.bounds[0].margin = INFINITY;
    made.bounds[1].margin = -0x1p120f;
    screen_as_the_reference(&made.tile, masks);
    for (int row = 0; row < made.tile.panels * VS_PANEL_ROWS; row++) {
        float *bias = &panel_of(&made, row)->bias[row % VS_PANEL_ROWS];
        assert_true(is_kept(&masks[0], row));
        assert_int_equal(is_kept(&masks[1], row), *bias == INFINITY);
        *bias = 0;
    }
    made.bounds[0].margin = -0x1p120f;
    assert_false(level->screen(&made.tile, masks));
    free_problem(&made);
}

static void short_rows_are_filtered_at_the_last_bit(void **state)
{
    (void)state;
    data_seed(4);
    for (int turn = 0; turn < 1500; turn++) {
        vs_short_rows rows = {turn % 3, (int)data_between(1, VS_LONG_DIM - 1),
                              (int)data_between(1, VS_BLOCK_PANELS), NULL};
        int64_t cells = vs_column_cells(rows.metric, rows.dim);
        double *values = data_alloc((size_t)(rows.panels * cells) * sizeof *values);
        double query[VS_LONG_DIM], size = ldexp(1, (int)data_between(-540, 127));
        for (int64_t i = 0; i < rows.panels * cells; i++)
            values[i] = data_normal() * size;
        for (int j = 0; j < VS_LONG_DIM; j++)
            query[j] = data_normal() * size;
        rows.values = values;

        int64_t row = data_between(0, rows.panels * VS_PANEL_ROWS - 1);
        const double *cell = values + row / VS_PANEL_ROWS * cells + row % VS_PANEL_ROWS;
        double gain = rows.metric == VOISIN_METRIC_COSINE ? 4 + data_normal() : 1;
        double key = vs_exact_short(rows.metric, query, cell, rows.dim) * gain;
        double cutoffs[] = {key, nextafter(key, -INFINITY), -INFINITY};
        for (size_t i = 0; i < VS_COUNT(cutoffs); i++) {
            vs_masks want, got;
            memset(&want, DATA_POISON, sizeof want);
            got = want;
            vs_level_reference.filter_short(&rows, query, gain, cutoffs[i], &want);
            bool any = level->filter_short(&rows, query, gain, cutoffs[i], &got);
            assert_memory_equal(&got, &want, sizeof want);
            assert_int_equal(any, any_kept(&want, 1, rows.panels));
            assert_int_equal(is_kept(&got, row), i == 0);
        }
        free(values);
    }
}

static void the_exact_score_has_the_same_bits_and_the_right_value(void **state)
{
    (void)state;
    data_seed(5);
    for (int turn = 0; turn < 3000; turn++) {
        voisin_metric metric = turn % 3;
        int64_t dim = data_between(VS_STEP, 300);
        /* The row comes second, so that it is often unaligned and always ends its allocation. */
        float *pair = data_rows(turn / 3 % DATA_KINDS, 2, dim), *row = pair + dim;
        double got = level->exact(metric, pair, row, dim);
        double want = vs_level_reference.exact(metric, pair, row, dim);
        assert_memory_equal(&got, &want, sizeof got);

        double query_norm = sqrt(-data_key(VOISIN_METRIC_IP, pair, pair, dim));
        double row_norm = sqrt(-data_key(VOISIN_METRIC_IP, row, row, dim));
        double key = data_key(metric, pair, row, dim);
        double size = metric == VOISIN_METRIC_L2 ? key : query_norm * row_norm;
        if (metric == VOISIN_METRIC_COSINE) {
            key *= query_norm;
            size = query_norm;
        }
        assert_true(fabs(got - key) <= size * 0x1p-40);
        free(pair);
    }
}

int main(void)
{
    const char *name = getenv("VOISIN_SIMD");
    name = name ? name : "reference";
    for (int i = 0; i < vs_level_count; i++) {
        if (strcmp(name, vs_levels[i]->name) == 0 && vs_levels[i]->usable())
            level = vs_levels[i];
    }
    if (!level) {
        print_message("skipped: this processor cannot run the level %s\n", name);
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_screen_is_exact_for_every_shape_of_tile),
        cmocka_unit_test(the_screen_writes_its_sums_when_asked_and_nothing_else),
        cmocka_unit_test(a_floor_is_reached_by_enough_values_and_compact_finds_them),
        cmocka_unit_test(an_estimate_never_passes_the_key_and_comes_close_to_it),
        cmocka_unit_test(the_screen_does_not_overflow_at_the_largest_dimension),
        cmocka_unit_test(the_screen_keeps_all_or_none_at_the_extreme_margins),
        cmocka_unit_test(short_rows_are_filtered_at_the_last_bit),
        cmocka_unit_test(the_exact_score_has_the_same_bits_and_the_right_value),
    };
    return cmocka_run_group_tests_name(level->name, tests, NULL, NULL);
}
