/* The CPU's kernels for grid codes, called directly: the rotation, the codes, the bound and the
 * rerank. */
#include "base/checked.h"
#include "cpu/data.h"
#include "cpu/direct.h"
#include "kernels/grid.h"
#include "support/test.h"

#define LISTS 3
#define QUERIES 9

static const voisin_metric metrics[] = {VOISIN_METRIC_L2, VOISIN_METRIC_IP, VOISIN_METRIC_COSINE};

/* The two threads of one device serve every test. */
static voisin_stream stream;
static const vs_grid_kernels *kernels;

/* Rows, their codes in LISTS lists and two segments, and queries that probe every list. */
typedef struct grid_fixture {
    vs_rows rows, centroids;
    int64_t count, dim;
    float *values, *queries;
    int32_t probes[QUERIES][LISTS];
    voisin_buffer segments[2];
    uint32_t first_bad;
} grid_fixture;

typedef struct grid_results {
    int64_t k, *ids;
    double *distances;
} grid_results;

static float *rotated(vs_grid grid, const float *from, int64_t count, bool unit, bool inverse)
{
    float *to = data_alloc((size_t)(count * grid.dim) * sizeof *to);
    assert_ok(kernels->rotate(
        &stream, &(vs_rotate){grid, packed(VOISIN_TYPE_F32, from, count, grid.dim),
                              packed(VOISIN_TYPE_F32, to, count, grid.dim), unit, inverse}));
    return to;
}

static voisin_range whole(voisin_buffer *buffer)
{
    return (voisin_range){.buffer = buffer, .size = buffer->size};
}

static vs_grid_coding coding_of(const grid_fixture *on, float *values)
{
    return (vs_grid_coding){
        .grid = on->rows.grid,
        .metric = on->rows.metric,
        .values = packed(VOISIN_TYPE_F32, values, on->count, on->dim),
        .codes = on->rows.stored,
        .labels = on->rows.labels,
        .origins = on->centroids.origins,
    };
}

static void build_segments(grid_fixture *on)
{
    on->rows.segment_count = 2;
    on->rows.segments[0] = (vs_segment){&on->segments[0], .count = on->count - on->count / 5};
    on->rows.segments[1] =
        (vs_segment){&on->segments[1], on->count - on->count / 5, .count = on->count / 5};
    for (int i = 0; i < 2; i++) {
        size_t scratch;
        on->segments[i] = guarded(
            kernels->lists.bytes(stream.device, &on->rows, on->rows.segments[i].count, &scratch));
        assert_ok(
            kernels->lists.build(&stream, &on->rows, &on->rows.segments[i], (voisin_range){0}));
    }
}

/* Takes over `values`, which has the rows and then the queries. The first rows are the centroids,
 * so those have no residual. */
static void open_codes(grid_fixture *on, vs_grid grid, voisin_metric metric, float *values,
                       int64_t count, bool refined)
{
    int64_t dim = grid.dim, words = vs_grid_words(grid) + VS_GRID_FACTORS;
    int32_t *labels = data_alloc((size_t)count * sizeof *labels);
    for (int64_t row = 0; row < count; row++) {
        labels[row] = (int32_t)(row % LISTS);
        for (int32_t list = 0; list < LISTS; list++) {
            if (data_key(metric, values + row * dim, values + list * dim, dim) <
                data_key(metric, values + row * dim, values + labels[row] * dim, dim))
                labels[row] = list;
        }
    }
    *on = (grid_fixture){.count = count, .dim = dim, .values = values, .first_bad = VS_NO_BAD_ROW};
    on->queries = values + count * dim;
    for (int i = 0; i < QUERIES * LISTS; i++)
        on->probes[i / LISTS][i % LISTS] = (i + i / LISTS) % LISTS;
    on->centroids.stored = packed(VOISIN_TYPE_F32, values, LISTS, dim);
    on->centroids.origins =
        packed(VOISIN_TYPE_F32, rotated(grid, values, LISTS, metric != VOISIN_METRIC_L2, false),
               LISTS, dim);
    on->rows = (vs_rows){
        .metric = metric,
        .stored = packed(VOISIN_TYPE_I32, data_alloc((size_t)(count * words) * 4), count, words),
        .grid = grid,
        .refined = refined,
        .labels = packed(VOISIN_TYPE_I32, labels, count, 1),
        .centroids = &on->centroids,
    };
    vs_grid_coding coding =
        coding_of(on, rotated(grid, values, count, metric == VOISIN_METRIC_COSINE, false));
    voisin_buffer bad = {.address = &on->first_bad, .size = sizeof on->first_bad};
    coding.first_bad = whole(&bad);
    assert_ok(kernels->encode(&stream, &coding));
    free(coding.values.data);
    build_segments(on);
}

static void close_codes(grid_fixture *on)
{
    check_and_free(&on->segments[0]);
    check_and_free(&on->segments[1]);
    free(on->rows.stored.data);
    free(on->rows.labels.data);
    free(on->centroids.origins.data);
    free(on->values);
}

static grid_results new_results(int64_t k)
{
    return (grid_results){k, data_alloc((size_t)(QUERIES * k) * 8),
                          data_alloc((size_t)(QUERIES * k) * 8)};
}

static void free_results(grid_results results)
{
    free(results.ids);
    free(results.distances);
}

static void check_same_and_free(grid_results found, grid_results expected)
{
    assert_memory_equal(found.ids, expected.ids, (size_t)(QUERIES * found.k) * 8);
    assert_memory_equal(found.distances, expected.distances, (size_t)(QUERIES * found.k) * 8);
    free_results(found);
}

static vs_output output_of(grid_results to, int64_t first, int64_t count)
{
    return (vs_output){
        .k = to.k,
        .ids = packed(VOISIN_TYPE_I64, to.ids + first * to.k, count, to.k),
        .distances = packed(VOISIN_TYPE_F64, to.distances + first * to.k, count, to.k),
    };
}

static void run_scan(vs_scanner scanner, const vs_scan *scan)
{
    voisin_buffer scratch = guarded(scanner.bytes(stream.device, scan));
    assert_ok(scanner.run(&stream, scan, whole(&scratch)));
    check_and_free(&scratch);
}

/* Scans `batch` queries at a time. `scan` has the caution and the filters. */
static grid_results scan_codes(const grid_fixture *on, vs_scan scan, int64_t k, int64_t batch)
{
    grid_results results = new_results(k);
    scan.rows = &on->rows;
    for (int64_t first = 0; first < QUERIES; first += batch) {
        int64_t count = VS_MIN(batch, QUERIES - first);
        scan.queries = packed(VOISIN_TYPE_F32, on->queries + first * on->dim, count, on->dim);
        scan.probes = packed(VOISIN_TYPE_I32, on->probes[first], count, LISTS);
        scan.output = output_of(results, first, count);
        run_scan(kernels->lists.scan, &scan);
        scan.filters.offset += (size_t)count * sizeof(vs_query_filter);
    }
    return results;
}

/* The rotation as grid.h defines it, with the transform as a matrix. */
static void rotate_by_definition(double *x, int dim)
{
    int span = 1 << vs_rotation_log(dim), half = (dim + 1) / 2;
    double *copy = data_alloc((size_t)span * sizeof *copy);
    for (int round = 0; round < VS_ROTATION_ROUNDS; round++) {
        for (int j = 0; j < dim; j++)
            x[j] = vs_rotation_flips(round, j) ? -x[j] : x[j];
        double *part = x + (round % 2 ? dim - span : 0);
        memcpy(copy, part, (size_t)span * sizeof *copy);
        for (int i = 0; i < span; i++) {
            double sum = 0;
            for (int j = 0; j < span; j++)
                sum += __builtin_parity((unsigned)(i & j)) ? -copy[j] : copy[j];
            part[i] = sum / sqrt(span);
        }
        for (int j = 0; span < dim && j < dim / 2; j++) {
            double a = x[j], b = x[j + half];
            x[j] = (a + b) / sqrt(2);
            x[j + half] = (a - b) / sqrt(2);
        }
    }
    free(copy);
}

static void the_rotation_is_orthogonal_and_inverts(void **state)
{
    (void)state;
    data_seed(1);
    for (int dim = 1; dim < 700; dim += dim < 70 ? 1 : 93) {
        vs_grid grid = {dim, 1, .rotates = true};
        float *x = data_rows(DATA_NORMAL, 2, dim), *y = rotated(grid, x, 2, false, false);
        float *back = rotated(grid, y, 2, false, true);
        double a = -data_key(VOISIN_METRIC_IP, x, x, dim), slack = vs_rotation_slack(grid);
        double b = -data_key(VOISIN_METRIC_IP, x + dim, x + dim, dim);
        assert_true(fabs(data_key(VOISIN_METRIC_IP, y, y, dim) + a) <= 3 * slack * a);
        assert_true(fabs(data_key(VOISIN_METRIC_IP, y, y + dim, dim) -
                         data_key(VOISIN_METRIC_IP, x, x + dim, dim)) <= 3 * slack * sqrt(a * b));
        assert_true(data_key(VOISIN_METRIC_L2, x, back, dim) <= 4 * slack * slack * a);

        double *exact = data_alloc((size_t)dim * sizeof *exact), error = 0;
        for (int j = 0; j < dim; j++)
            exact[j] = x[j];
        rotate_by_definition(exact, dim);
        for (int j = 0; j < dim; j++)
            error += (exact[j] - y[j]) * (exact[j] - y[j]);
        assert_true(error <= slack * slack * a);
        free(exact), free(back), free(y), free(x);
    }
}

/* Data of the given kind, at a random size that the codes can hold. Some columns may be constant,
 * and some rows and queries are copies of rows, or nearly so. */
static float *hard_rows(data_kind kind, int64_t count, int64_t dim)
{
    float *values = data_rows(kind, count + QUERIES, dim), peak = 0;
    for (int64_t i = 0; i < (count + QUERIES) * dim; i++)
        peak = fmaxf(peak, fabsf(values[i]));
    double gain = data_between(0, 3) && peak > 0 ? ldexp(1, (int)data_between(-45, 50)) / peak : 1;
    int64_t constant = data_between(0, 1) * data_between(0, dim - 1);
    for (int64_t i = 0; i < (count + QUERIES) * dim; i++)
        values[i] = i >= dim && i % dim < constant ? values[i % dim] : (float)(values[i] * gain);
    for (int64_t row = LISTS; row < count + QUERIES; row += data_between(1, 5)) {
        const float *copied = values + data_between(0, data_between(0, 1) ? LISTS : row) * dim;
        double noise = data_between(0, 1) ? ldexp(1, (int)-data_between(4, 24)) : 0;
        for (int64_t j = 0; j < dim; j++)
            values[row * dim + j] = (float)(copied[j] * (1 - noise * fabs(data_normal())));
    }
    return values;
}

static vs_grid random_grid(int most)
{
    int dim = (int)data_between(1, data_between(0, 1) ? 5 : most);
    return (vs_grid){dim, (int16_t)(1 << data_between(0, 3)), .rotates = data_between(0, 3) > 0};
}

/* The rows as their codes stand for them. For free(). */
static float *decoded_rows(const grid_fixture *on)
{
    float *values = data_alloc((size_t)(on->count * on->dim) * sizeof *values);
    vs_grid_coding coding = coding_of(on, values);
    assert_ok(kernels->decode(&stream, &coding));
    float *back = rotated(on->rows.grid, values, on->count, false, true);
    free(values);
    return back;
}

/* Points the residuals of some queries along the error of a row, where the bound is tightest. */
static void aim_queries(const grid_fixture *on)
{
    float *decoded = decoded_rows(on);
    for (int64_t q = 0; q < QUERIES; q += 2) {
        int64_t row = data_between(0, on->count - 1), dim = on->dim;
        const float *x = on->values + row * dim;
        const float *centroid = on->values + ((int32_t *)on->rows.labels.data)[row] * dim;
        double norm = sqrt(-data_key(VOISIN_METRIC_IP, x, x, dim));
        double gain = on->rows.metric == VOISIN_METRIC_COSINE && norm > 0 ? 1 / norm : 1;
        double length = ldexp(1, (int)data_between(-4, 12));
        for (int64_t j = 0; j < dim; j++) {
            float value = (float)((on->rows.metric == VOISIN_METRIC_L2 ? centroid[j] : 0) +
                                  length * (gain * x[j] - decoded[row * dim + j]));
            on->queries[q * dim + j] = isfinite(value) ? value : 0;
        }
    }
    free(decoded);
}

static void no_key_is_below_its_bound(void **state)
{
    (void)state;
    int checked = 0, trials = 1500;
    for (int trial = 0; trial < trials; trial++) {
        data_seed((uint64_t)trial);
        vs_grid grid = random_grid(trial % 50 ? 150 : 3000);
        voisin_metric metric = metrics[trial % 3];
        grid_fixture on;
        open_codes(&on, grid, metric, hard_rows(trial % DATA_KINDS, 30, grid.dim), 30, trial % 2);
        aim_queries(&on);
        grid_results found = scan_codes(&on, (vs_scan){.caution = 1}, on.count, QUERIES);
        checked += on.first_bad == VS_NO_BAD_ROW;
        for (int64_t i = 0; on.first_bad == VS_NO_BAD_ROW && i < QUERIES * on.count; i++) {
            assert_in_range(found.ids[i], 0, on.count - 1);
            double bound = metric == VOISIN_METRIC_L2 ? found.distances[i] : -found.distances[i];
            double key = data_key(metric, on.queries + i / on.count * on.dim,
                                  on.values + found.ids[i] * on.dim, on.dim);
            if (!(bound <= round_by_library(key)))
                fail_msg("trial %d: the key %a is below its bound %a", trial, key, bound);
        }
        free_results(found);
        close_codes(&on);
    }
    assert_true(checked > trials * 2 / 3);
}

static void rows_out_of_range_are_reported(void **state)
{
    (void)state;
    for (int trial = 0; trial < 3; trial++) {
        float *values = data_rows(DATA_NORMAL, 20 + QUERIES, 8);
        for (int j = 0; j < 8; j++) {
            values[j] = 0;
            values[11 * 8 + j] *= trial < 2 ? 0x1p62f : 0x1p-55f;
        }
        grid_fixture on;
        open_codes(&on, (vs_grid){8, 4, .rotates = true}, metrics[trial % 2], values, 20, false);
        assert_int_equal(on.first_bad, 11);
        close_codes(&on);
    }
}

/* The limits are a little above the errors of the best uniform quantisers of normal values, with
 * the unbiased scale. */
static void estimates_and_decoded_rows_are_close(void **state)
{
    (void)state;
    static const double errors[] = {0.8, 0.39, 0.115, 0.008};
    for (int trial = 0; trial < 8; trial++) {
        data_seed((uint64_t)trial);
        vs_grid grid = {300, (int16_t)(1 << trial % 4), .rotates = true};
        voisin_metric metric = metrics[trial / 4];
        grid_fixture on;
        open_codes(&on, grid, metric, data_rows(DATA_NORMAL, 60 + QUERIES, 300), 60, false);
        double spread = metric == VOISIN_METRIC_L2 ? 2 : 1, error = errors[trial % 4], sum = 0;
        float *back = decoded_rows(&on);
        assert_true(data_key(VOISIN_METRIC_L2, back, on.values, on.count * on.dim) <
                    error * error * spread * (double)(on.count * on.dim));

        grid_results found = scan_codes(&on, (vs_scan){0}, on.count, QUERIES);
        for (int64_t i = 0; i < QUERIES * on.count; i++) {
            double key = data_key(metric, on.queries + i / on.count * on.dim,
                                  on.values + found.ids[i] * on.dim, on.dim);
            sum += pow(found.distances[i] - (metric == VOISIN_METRIC_L2 ? key : -key), 2);
        }
        assert_true(sqrt(sum / (double)(QUERIES * on.count * on.dim)) <
                    1.1 * spread * spread * hypot(error, 0.008));
        free_results(found), free(back);
        close_codes(&on);
    }
}

static void every_level_and_batch_gives_the_same_bits(void **state)
{
    (void)state;
    for (int trial = 0; trial < 33; trial++) {
        grid_fixture first, on;
        grid_results expected = {0};
        for (int level = 0; level <= best_level(); level++) {
            stream.device->path = level;
            data_seed((uint64_t)trial);
            vs_grid grid = random_grid(700);
            int64_t count = data_between(5, trial % 8 ? 100 : 1200), k = data_between(1, 40);
            vs_scan scan = {.caution = (float)data_between(0, 2) / 2};
            grid_fixture *at = level ? &on : &first;
            open_codes(at, grid, metrics[trial % 3], hard_rows(trial % DATA_KINDS, count, grid.dim),
                       count, (trial + level) % 2);
            if (level == 0)
                expected = scan_codes(at, scan, k, QUERIES);
            assert_memory_equal(at->rows.stored.data, first.rows.stored.data,
                                (size_t)count * at->rows.stored.stride);
            check_same_and_free(scan_codes(at, scan, k, 1), expected);
            check_same_and_free(scan_codes(at, scan, k, 2 + trial % 8), expected);
            if (level)
                close_codes(at);
        }
        free_results(expected);
        close_codes(&first);
    }
}

/* Every code of the rows and the queries is at an end of its range, so any sum that can overflow
 * does. */
static void the_largest_products_are_exact(void **state)
{
    (void)state;
    for (int trial = 0; trial < 4; trial++) {
        vs_grid grid = {trial < 3 ? 2100 : 65536, (int16_t)(1 << trial), .rotates = false};
        float *values = data_alloc((size_t)((5 + QUERIES) * grid.dim) * sizeof *values);
        for (int i = 0; i < (5 + QUERIES) * grid.dim; i++)
            values[i] = i / grid.dim < LISTS ? 0.0f : i / grid.dim % 2 ? 1.0f : -1.0f;
        grid_fixture on;
        open_codes(&on, grid, VOISIN_METRIC_IP, values, 5, true);
        for (int i = 0; i < 2 * (best_level() + 1); i++) {
            stream.device->path = i / 2;
            for (int64_t row = LISTS; row < 5; row++) {
                uint32_t *words = vs_row_at(&on.rows.stored, row);
                memset(words, row % 2 ? 0xff : 0, (size_t)vs_grid_words(grid) * sizeof *words);
                words[vs_grid_words(grid) + 1] = vs_grid_pack(1, 0);
            }
            check_and_free(&on.segments[0]), check_and_free(&on.segments[1]);
            build_segments(&on);
            grid_results found = scan_codes(&on, (vs_scan){0}, 5, i % 2 ? 1 : QUERIES);
            double most = (double)grid.dim * ((1 << grid.bits) - 1);
            for (int64_t q = 0; q < QUERIES; q++) {
                assert_true(fabs(found.distances[5 * q] / most - 1) < 1e-6);
                assert_true(fabs(found.distances[5 * q + 4] / most + 1) < 1e-6);
            }
            free_results(found);
        }
        close_codes(&on);
    }
}

static void any_bits_in_a_row_are_harmless(void **state)
{
    (void)state;
    for (int trial = 0; trial < 24; trial++) {
        data_seed((uint64_t)trial);
        vs_grid grid = random_grid(100);
        grid_fixture on;
        open_codes(&on, grid, metrics[trial % 3], data_rows(DATA_NORMAL, 400 + QUERIES, grid.dim),
                   400, false);
        for (size_t i = 0; i < 300 * on.rows.stored.stride; i++)
            ((uint8_t *)on.rows.stored.data)[i] = (uint8_t)VS_MIN(data_between(0, 400), 255);
        grid_results found = scan_codes(&on, (vs_scan){.caution = (float)(trial % 2)}, 60, 5);
        for (int64_t i = 0; i < QUERIES * found.k; i++) {
            assert_in_range(found.ids[i], 0, on.count - 1);
            assert_true(isfinite(found.distances[i]));
        }
        free_results(found);
        close_codes(&on);
    }
}

static void filters_only_remove_rows(void **state)
{
    (void)state;
    for (int trial = 0; trial < 12; trial++) {
        data_seed((uint64_t)trial);
        vs_grid grid = random_grid(100);
        grid_fixture on;
        open_codes(&on, grid, metrics[trial % 3], data_rows(DATA_NORMAL, 900 + QUERIES, grid.dim),
                   900, trial % 2);
        voisin_buffer allowed = random_set(900, trial % 4 < 2 ? 5 : 80), own = random_set(900, 30);
        int32_t listed[900], count = 0;
        for (int32_t row = 0; row < 900; row++) {
            listed[count] = row;
            count += in_set(&own, row);
        }
        vs_query_filter filters[QUERIES];
        for (uint32_t q = 0; q < QUERIES; q++)
            filters[q] = (vs_query_filter){
                (uintptr_t)(q % 4 == VS_FILTER_SET ? own.address : listed), count, q % 4};
        voisin_buffer each = {.address = filters, .size = sizeof filters};

        grid_results all = scan_codes(&on, (vs_scan){0}, 900, QUERIES);
        vs_scan scan = {.allowed = whole(&allowed), .filters = whole(&each)};
        grid_results found = scan_codes(&on, scan, 20, 1 + trial % QUERIES);
        for (int64_t q = 0; q < QUERIES; q++) {
            int64_t at = q * 20;
            for (int64_t i = q * 900; i < (q + 1) * 900 && at < (q + 1) * 20; i++) {
                if (!in_set(&allowed, all.ids[i]) ||
                    (q % 4 && in_set(&own, all.ids[i]) == (q % 4 == VS_FILTER_EXCEPT)))
                    continue;
                assert_int_equal(found.ids[at], all.ids[i]);
                assert_true(found.distances[at++] == all.distances[i]);
            }
            assert_true(at == (q + 1) * 20 || found.ids[at] == -1);
        }
        free_results(found), free_results(all);
        check_and_free(&allowed), check_and_free(&own);
        close_codes(&on);
    }
}

static void a_settled_rerank_gives_the_flat_scans_bits(void **state)
{
    (void)state;
    int settled_count = 0, unsettled_count = 0;
    for (int trial = 0; trial < 90; trial++) {
        data_seed((uint64_t)trial);
        vs_grid grid = random_grid(100);
        grid_fixture on;
        open_codes(&on, grid, metrics[trial % 3], hard_rows(trial % DATA_KINDS, 100, grid.dim), 100,
                   true);
        int64_t k = data_between(1, 30), depth = trial % 2 ? 101 : k + 20;
        grid_results bounds = scan_codes(&on, (vs_scan){.caution = 1}, depth, QUERIES);
        grid_results found = new_results(k), expected = new_results(k);
        int32_t candidates[QUERIES * 101], settled[QUERIES];
        for (int64_t i = 0; i < QUERIES * depth; i++)
            candidates[i] = (int32_t)bounds.ids[i];
        vs_rows flat = {.metric = on.rows.metric,
                        .stored = packed(VOISIN_TYPE_F32, on.values, on.count, on.dim)};
        vs_rerank rerank = {
            .rows = &flat,
            .queries = packed(VOISIN_TYPE_F32, on.queries, QUERIES, on.dim),
            .candidates = packed(VOISIN_TYPE_I32, candidates, QUERIES, depth),
            .bounds = packed(VOISIN_TYPE_F64, bounds.distances, QUERIES, depth),
            .output = output_of(found, 0, QUERIES),
            .settled = packed(VOISIN_TYPE_I32, settled, QUERIES, 1),
        };
        voisin_buffer scratch = guarded(kernels->rerank_bytes(stream.device, &rerank));
        assert_ok(kernels->rerank(&stream, &rerank, whole(&scratch)));
        check_and_free(&scratch);
        run_scan(vs_kernels_of(stream.device)->scan,
                 &(vs_scan){.rows = &flat,
                            .queries = rerank.queries,
                            .output = output_of(expected, 0, QUERIES)});
        for (int64_t q = 0; on.first_bad == VS_NO_BAD_ROW && q < QUERIES; q++) {
            assert_true(settled[q] || depth <= on.count);
            settled_count += settled[q] && depth <= on.count;
            unsettled_count += !settled[q];
            if (settled[q]) {
                assert_memory_equal(found.ids + q * k, expected.ids + q * k, (size_t)k * 8);
                assert_memory_equal(found.distances + q * k, expected.distances + q * k,
                                    (size_t)k * 8);
            }
        }
        free_results(bounds), free_results(found), free_results(expected);
        close_codes(&on);
    }
    assert_true(settled_count > 50 && unsettled_count > 50);
}

/* An argument is a pattern of the tests to run. */
int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rotation_is_orthogonal_and_inverts),
        cmocka_unit_test(no_key_is_below_its_bound),
        cmocka_unit_test(rows_out_of_range_are_reported),
        cmocka_unit_test(estimates_and_decoded_rows_are_close),
        cmocka_unit_test(every_level_and_batch_gives_the_same_bits),
        cmocka_unit_test(the_largest_products_are_exact),
        cmocka_unit_test(any_bits_in_a_row_are_harmless),
        cmocka_unit_test(filters_only_remove_rows),
        cmocka_unit_test(a_settled_rerank_gives_the_flat_scans_bits),
    };
    stream = open_stream(best_level(), 2);
    kernels = vs_kernels_of(stream.device)->grid;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    voisin_device_release(stream.device);
    return failures;
}
