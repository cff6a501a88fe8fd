/* Every kind of rows that the CPU's table searches, against a plain brute force: with ids, a set of
 * allowed rows, float16 codes, trees and lists. Buffers have exactly the size that it asks for. */
#include <math.h>

#include "base/checked.h"
#include "base/type.h"
#include "cpu/data.h"
#include "cpu/direct.h"
#include "kernels/cpu/visits.h"
#include "support/test.h"

static const vs_kernels *kernels;

typedef struct index_shape {
    voisin_metric metric;
    data_kind kind;
    int64_t count, dim;
    int64_t lists; /* 0: not IVF. */
    bool trees, half, unscreened;
    int64_t id_range; /* 0: no ids. */
    int level, threads;
} index_shape;

/* Rows with all that is derived from them. */
typedef struct collection {
    voisin_stream stream;
    vs_rows rows, centroids;
    float *values; /* What the rows stand for. */
    voisin_buffer screen, segments[3];
} collection;

static void draw_rows(collection *made, index_shape form)
{
    vs_rows *rows = &made->rows;
    made->values = data_rows(form.kind, form.count, form.dim);
    int64_t *ids = data_alloc((size_t)form.count * sizeof *ids);
    int32_t *labels = data_alloc((size_t)form.count * sizeof *labels);
    uint16_t *codes = data_alloc((size_t)(form.count * form.dim) * sizeof *codes);
    float *centroids = data_rows(DATA_INTEGERS, form.lists, form.dim);
    for (int64_t i = 0; i < form.count; i++) {
        ids[i] = (data_between(0, VS_MAX(form.id_range - 1, 0)) - form.id_range / 2) * 0x1234567890;
        labels[i] = (int32_t)(data_between(0, VS_MAX(form.lists - 1, 0)) / data_between(1, 2));
        for (int64_t j = 0, at = i * form.dim; form.half && j < form.dim; j++, at++) {
            codes[at] = vs_round_to_half(fminf(fmaxf(made->values[at], -6e4f), 6e4f));
            made->values[at] =
                vs_f16_to_float(codes[at]) + (form.lists && form.metric != VOISIN_METRIC_COSINE
                                                  ? centroids[labels[i] * form.dim + j]
                                                  : 0);
        }
    }
    if (!form.half) {
        free(codes);
        codes = (uint16_t *)made->values;
    }
    rows->stored = packed(form.half ? VOISIN_TYPE_F16 : VOISIN_TYPE_F32, codes, 0, form.dim);
    rows->ids = packed(form.id_range ? VOISIN_TYPE_I64 : VOISIN_TYPE_NONE, ids, form.count, 1);
    rows->labels = packed(form.lists ? VOISIN_TYPE_I32 : VOISIN_TYPE_NONE, labels, form.count, 1);
    made->centroids.stored = packed(VOISIN_TYPE_F32, centroids, form.lists, form.dim);
    rows->centroids = form.lists ? &made->centroids : NULL;
    rows->residual = form.half && form.lists && form.metric != VOISIN_METRIC_COSINE;
}

/* The rows come in three uneven parts. */
static void open_collection(collection *made, index_shape form)
{
    *made = (collection){.stream = open_stream(form.level, form.threads),
                         .rows = {.metric = form.metric, .capacity = form.count}};
    vs_rows *rows = &made->rows;
    draw_rows(made, form);
    made->screen = guarded(kernels->screen_bytes(made->stream.device, rows, INT64_MAX));
    rows->screen = made->screen.size && !form.unscreened && !form.trees ? &made->screen : NULL;
    const vs_segmenter *kind = form.lists ? &kernels->lists : form.trees ? &kernels->trees : NULL;
    for (int64_t left = 2; left >= 0; left--) {
        int64_t first = rows->stored.rows;
        rows->stored.rows = form.count - form.count * left * left / 13;
        if (rows->stored.rows == first)
            continue;
        if (rows->screen)
            assert_ok(kernels->update_screen(&made->stream, rows, first));
        if (!kind)
            continue;
        vs_segment segment = {&made->segments[rows->segment_count], first,
                              .count = rows->stored.rows - first};
        size_t bytes;
        *segment.buffer = guarded(kind->bytes(made->stream.device, rows, segment.count, &bytes));
        voisin_buffer scratch = guarded(bytes);
        assert_ok(kind->build(&made->stream, rows, &segment, vs_range_all(&scratch)));
        check_and_free(&scratch);
        rows->segments[rows->segment_count++] = segment;
    }
}

static void close_collection(collection *made)
{
    for (int i = 0; i < made->rows.segment_count; i++)
        check_and_free(&made->segments[i]);
    check_and_free(&made->screen);
    if (made->rows.stored.data != made->values)
        free(made->rows.stored.data);
    free(made->values);
    free(made->rows.ids.data);
    free(made->rows.labels.data);
    free(made->centroids.stored.data);
    voisin_device_release(made->stream.device);
}

static bool is_candidate(const vs_scan *scan, int64_t q, int64_t row)
{
    bool probed = !scan->rows->centroids;
    for (int64_t i = 0; i < scan->probes.cols; i++)
        probed |= ((int32_t *)vs_row_at(&scan->probes, q))[i] ==
                  ((int32_t *)scan->rows->labels.data)[row];
    return probed && isfinite(*(float *)vs_row_at(&scan->queries, q)) &&
           (!scan->allowed.buffer || in_set(scan->allowed.buffer, row)) &&
           !(scan->exclude_self && row == scan->self + q);
}

static void assert_brute_force(const collection *made, const vs_scan *scan, int64_t q)
{
    const vs_rows *rows = &made->rows;
    int64_t dim = rows->stored.cols, count = 0;
    vs_result *all = data_alloc((size_t)rows->stored.rows * sizeof *all);
    for (int64_t row = 0; row < rows->stored.rows; row++) {
        if (!is_candidate(scan, q, row))
            continue;
        double key =
            data_key(rows->metric, vs_row_at(&scan->queries, q), made->values + row * dim, dim);
        all[count++] = (vs_result){round_by_library(key),
                                   rows->ids.type ? ((int64_t *)rows->ids.data)[row] : row};
    }
    qsort(all, (size_t)count, sizeof *all, compare_results);
    for (int64_t i = 0; i < scan->output.k; i++) {
        vs_result want = i < count ? all[i] : (vs_result){INFINITY, -1};
        int64_t id = (int64_t)(scan->output.ids.type == VOISIN_TYPE_I32
                                   ? ((int32_t *)vs_row_at(&scan->output.ids, q))[i]
                                   : ((int64_t *)vs_row_at(&scan->output.ids, q))[i]);
        double distance = ((double *)vs_row_at(&scan->output.distances, q))[i];
        if (id != want.id || distance != (rows->metric == VOISIN_METRIC_L2 ? want.key : -want.key))
            fail_with("metric %d, %d x %d rows, query %d, rank %d: %lld at %a, not %lld at %a",
                      (int)rows->metric, (int)rows->stored.rows, (int)dim, (int)q, (int)i,
                      (long long)id, distance, (long long)want.id, want.key);
    }
    free(all);
}

/* The queries are the first rows, round and round, and the third is not finite. `percent` of the
 * rows are allowed. Every `step`-th query is checked. */
static void check_search(index_shape form, int64_t queries, int64_t k, int percent, int64_t step)
{
    collection made;
    open_collection(&made, form);
    int64_t dim = form.dim, nprobe = form.lists ? data_between(1, form.lists) : 0;
    float *values = data_alloc((size_t)(queries * dim) * sizeof *values);
    int32_t *probes = data_alloc((size_t)(queries * nprobe) * sizeof *probes);
    for (int64_t q = 0; q < queries; q++) {
        memcpy(values + q * dim, made.values + q % form.count * dim, (size_t)dim * sizeof *values);
        values[q * dim] = q == 2 ? NAN : values[q * dim];
        for (int64_t i = 0, first = data_between(0, 99); i < nprobe; i++)
            probes[q * nprobe + i] = q == 2 ? -1 : (int32_t)((first + i) % form.lists);
    }
    voisin_type id_type = form.id_range || k % 2 ? VOISIN_TYPE_I64 : VOISIN_TYPE_I32;
    voisin_buffer allowed = random_set(form.count, percent);
    voisin_buffer ids = guarded((size_t)(queries * k) * voisin_type_size(id_type));
    voisin_buffer distances = guarded((size_t)(queries * k) * sizeof(double));
    vs_scan scan = {
        .rows = &made.rows,
        .queries = packed(VOISIN_TYPE_F32, values, queries, dim),
        .output.k = k,
        .exclude_self = data_between(0, 1),
        .allowed = percent < 100 ? vs_range_all(&allowed) : (voisin_range){0},
        .probes = packed(form.lists ? VOISIN_TYPE_I32 : VOISIN_TYPE_NONE, probes, queries, nprobe),
        .output.ids = packed(id_type, ids.address, queries, k),
        .output.distances = packed(VOISIN_TYPE_F64, distances.address, queries, k),
    };
    const vs_scanner *scanner = form.lists   ? &kernels->lists.scan
                                : form.trees ? &kernels->trees.scan
                                             : &kernels->scan;
    voisin_buffer scratch = guarded(scanner->bytes(made.stream.device, &scan));
    assert_ok(scanner->run(&made.stream, &scan, vs_range_all(&scratch)));
    for (int64_t q = 0; q < queries; q += step)
        assert_brute_force(&made, &scan, q);
    voisin_buffer *buffers[] = {&allowed, &ids, &distances, &scratch};
    for (size_t i = 0; i < VS_COUNT(buffers); i++)
        check_and_free(buffers[i]);
    free(values);
    free(probes);
    close_collection(&made);
}

static int draw_percent(void)
{
    static const int percents[] = {100, 100, 95, 50, 20, 3, 0};
    return percents[data_between(0, VS_COUNT(percents) - 1)];
}

static index_shape draw_shape(int turn)
{
    static const data_kind kinds[] = {DATA_NORMAL, DATA_INTEGERS, DATA_SPARSE, DATA_MIXED_ROWS,
                                      DATA_CLUSTERS};
    static const int64_t id_ranges[] = {0, 0, 1, 20, 1000000};
    index_shape form = {.metric = turn % 3, .kind = kinds[(size_t)turn / 3 % VS_COUNT(kinds)]};
    form.count = data_between(1, turn % 11 == 0 ? 40 : turn % 4 ? 1500 : 7000);
    form.dim = data_between(1, data_between(0, 2) ? 40 : turn % 7 ? 15 : 200);
    form.half = data_between(0, 2) == 0;
    form.unscreened = data_between(0, 5) == 0;
    form.id_range = id_ranges[data_between(0, VS_COUNT(id_ranges) - 1)];
    form.level = (int)data_between(0, best_level());
    form.threads = (int)data_between(1, 4);
    return form;
}

static void check_drawn_search(index_shape form)
{
    int64_t queries = data_between(1, data_between(0, 1) ? 4 : 60);
    int64_t k = data_between(1, data_between(0, 3) ? 12 : 400);
    check_search(form, queries, k, draw_percent(), 1 + queries / 20);
}

static void a_scan_keeps_to_the_allowed_rows_and_breaks_ties_by_id(void **state)
{
    (void)state;
    data_seed(1);
    for (int turn = 0; turn < 120; turn++)
        check_drawn_search(draw_shape(turn));
}

static void lists_give_the_best_rows_of_the_probed_ones(void **state)
{
    (void)state;
    data_seed(2);
    for (int turn = 0; turn < 120; turn++) {
        index_shape form = draw_shape(turn);
        form.lists = data_between(1, turn % 2 ? 5 : 70);
        check_drawn_search(form);
    }
}

static void trees_keep_to_the_allowed_rows_and_break_ties_by_id(void **state)
{
    (void)state;
    data_seed(3);
    for (int turn = 0; turn < 120; turn++) {
        index_shape form = draw_shape(3 * turn);
        form.dim = data_between(1, turn % 3 ? VS_POINT_DIM : VS_TREE_DIM);
        form.trees = true;
        form.half = false;
        check_drawn_search(form);
    }
}

static void threads_that_share_a_query_lose_none_of_its_rows(void **state)
{
    (void)state;
    data_seed(4);
    index_shape form = {.count = 20000, .dim = 32, .level = best_level(), .threads = 4};
    for (form.lists = 0; form.lists < 30; form.lists = 1 + 10 * form.lists) {
        check_search(form, 1, 300, 100, 1);
        check_search(form, 500, 5, form.lists ? 60 : 2, 167);
    }
}

/* There are 8 distinct points. A walk of all the copies of one, or a selection that is quadratic in
 * equal entries, would take minutes. */
static void identical_points_stay_cheap_whatever_their_ids(void **state)
{
    (void)state;
    data_seed(5);
    index_shape form = {
        .kind = DATA_INTEGERS, .count = 60000, .dim = 3, .level = best_level(), .threads = 2};
    form.id_range = 1;
    check_search(form, 1, form.count, 100, 1);
    form.trees = true;
    form.id_range = 1000000;
    check_search(form, 30000, 3, 100, 14999);
}

/* A few distinct rows, many times each: at 4 dimensions there are 16, and of the longer rows over
 * half are zero. */
static void identical_rows_enter_by_id_in_a_scan_and_in_lists(void **state)
{
    (void)state;
    data_seed(8);
    for (int turn = 0; turn < 12; turn++) {
        index_shape form = draw_shape(turn);
        form.kind = turn % 2 ? DATA_SPARSE : DATA_INTEGERS;
        form.dim = turn % 2 ? 17 : 4;
        form.count = 2500;
        form.lists = turn & 2;
        form.unscreened = false;
        check_search(form, 14, data_between(1, 40), turn < 8 ? 100 : 40, 3);
    }
}

/* Too few queries to mark the trees at once, and then enough. With no allowed row, each of those
 * would otherwise visit every point. */
static void trees_pass_over_what_has_no_allowed_row(void **state)
{
    (void)state;
    data_seed(7);
    index_shape form = {
        .count = 20000, .dim = 2, .trees = true, .level = best_level(), .threads = 2};
    for (int percent = 0; percent < 100; percent = 2 + 20 * percent)
        check_search(form, 70, 3, percent, 23);
    check_search(form, 100000, 1, 0, 49999);
}

static void check_labels(const collection *centroids, const vs_assign *assign)
{
    voisin_metric metric = centroids->rows.metric;
    int64_t dim = assign->points.cols;
    for (int64_t i = 0; i < assign->points.rows; i++) {
        const float *point = vs_row_at(&assign->points, i);
        int32_t label = ((int32_t *)assign->labels.data)[i];
        vs_result best = {INFINITY, 0};
        for (int64_t row = 0; row < centroids->rows.stored.rows; row++) {
            double key =
                round_by_library(data_key(metric, point, centroids->values + row * dim, dim));
            best = key < best.key ? (vs_result){key, row} : best;
        }
        assert_in_range(label, 0, centroids->rows.stored.rows - 1);
        const float *chosen = centroids->values + label * dim;
        double key = round_by_library(data_key(metric, point, chosen, dim));
        assert_true(((double *)assign->distances.data)[i] ==
                    (metric == VOISIN_METRIC_L2 ? key : -key));
        assert_int_equal(label, best.id);
    }
}

/* The second and third calls have new centroids, and the scratch of the first. */
static void each_point_gets_its_nearest_centroid(void **state)
{
    (void)state;
    data_seed(6);
    for (int turn = 0; turn < 36; turn++) {
        index_shape form = draw_shape(turn);
        form.count = 1 + form.count / (turn % 9 ? 6 : 1);
        form.id_range = 0;
        form.half = false;
        form.trees = turn % 12 == 3;
        form.dim = form.trees ? 3 : form.dim;
        int64_t count = data_between(1, turn % 9 ? 150 : 30);
        float *points = data_rows(form.kind, count, form.dim);
        voisin_buffer labels = guarded((size_t)count * 4), distances = guarded((size_t)count * 8);
        voisin_buffer scratch = {0};
        for (int round = 0; round < 3; round++) {
            collection centroids;
            open_collection(&centroids, form);
            vs_assign assign = {.centroids = &centroids.rows,
                                .points = packed(VOISIN_TYPE_F32, points, count, form.dim),
                                .labels = packed(VOISIN_TYPE_I32, labels.address, count, 1),
                                .distances = packed(VOISIN_TYPE_F64, distances.address, count, 1)};
            vs_scan scan = vs_scan_of(&assign);
            const vs_scanner *scanner =
                centroids.rows.segment_count ? &kernels->trees.scan : &kernels->scan;
            if (round == 0)
                scratch = guarded(scanner->bytes(centroids.stream.device, &scan));
            assert_ok(scanner->run(&centroids.stream, &scan, vs_range_all(&scratch)));
            check_labels(&centroids, &assign);
            close_collection(&centroids);
        }
        check_and_free(&scratch);
        check_and_free(&labels);
        check_and_free(&distances);
        free(points);
    }
}

/* The rows in float64, with digits that float32 would lose. For free(). */
static voisin_array widened(const float *rows, int64_t count, int64_t dim)
{
    double *values = data_alloc((size_t)(count * dim) * sizeof *values);
    for (int64_t i = 0; i < count * dim; i++)
        values[i] = rows[i] * (1 - (double)data_between(0, 3) * 0x1p-25);
    return packed(VOISIN_TYPE_F64, values, count, dim);
}

/* Returns the distances, and then the labels. */
static voisin_buffer label_points(voisin_stream *stream, vs_assign assign, bool scanned)
{
    int64_t count = assign.points.rows;
    voisin_buffer out = guarded((size_t)count * (sizeof(double) + sizeof(int32_t)));
    assign.distances = packed(VOISIN_TYPE_F64, out.address, count, 1);
    assign.labels = packed(VOISIN_TYPE_I32, (double *)out.address + count, count, 1);
    vs_scan scan = vs_scan_of(&assign);
    voisin_buffer scratch = guarded(scanned ? kernels->scan.bytes(stream->device, &scan)
                                            : kernels->assign_bytes(stream->device, &assign));
    assert_ok(scanned ? kernels->scan.run(stream, &scan, vs_range_all(&scratch))
                      : kernels->assign(stream, &assign, vs_range_all(&scratch)));
    check_and_free(&scratch);
    return out;
}

static void few_centroids_give_the_bits_of_a_scan_in_either_type(void **state)
{
    (void)state;
    data_seed(16);
    for (int turn = 0; turn < 3 * 4 * DATA_KINDS * 3; turn++) {
        int level = (int)data_between(0, best_level()), types = turn / 3 % 4;
        voisin_stream stream = open_stream(vs_levels[level]->usable() ? level : 0, 1 + turn % 2);
        int64_t dim = data_between(1, 40), k = data_between(1, 13), count = data_between(k, 100);
        float *values = data_rows((data_kind)(turn / 12 % DATA_KINDS), count + k, dim);
        /* Two centroids are equal, and so are a centroid and a point. */
        memmove(values + (k - 1) * dim, values, (size_t)dim * sizeof *values);
        memmove(values + k * dim, values + k / 2 * dim, (size_t)dim * sizeof *values);
        voisin_array singles = packed(VOISIN_TYPE_F32, values, count + k, dim),
                     doubles = widened(values, count + k, dim);
        vs_rows centroids = {.metric = (voisin_metric)(turn % 3),
                             .stored = vs_array_slice(types & 1 ? doubles : singles, 0, k),
                             .capacity = k};
        vs_assign assign = {.centroids = &centroids,
                            .points = vs_array_slice(types & 2 ? doubles : singles, k, count)};
        voisin_buffer expected = label_points(&stream, assign, true),
                      found = label_points(&stream, assign, false);
        assert_memory_equal(found.address, expected.address, found.size);
        check_and_free(&expected);
        check_and_free(&found);
        free(doubles.data);
        free(values);
        voisin_device_release(stream.device);
    }
}

static void runs_cover_the_visits_and_every_thread_shares_the_nearest(void **state)
{
    (void)state;
    data_seed(12);
    for (int turn = 0; turn < 2000; turn++) {
        vs_scan scan = {.queries.rows = data_between(1, 3000)};
        int64_t visits = data_between(1, 20 * scan.queries.rows), size = data_between(1, 2048);
        int64_t threads = data_between(1, 16), early = 0;
        vs_visit_runs runs = vs_visit_runs_of(&scan, visits, size, threads);
        assert_int_equal(vs_visit_run_start(&runs, 0), 0);
        assert_int_equal(vs_visit_run_start(&runs, runs.count), visits);
        for (int64_t run = 0; run < runs.count; run++) {
            int64_t first = vs_visit_run_start(&runs, run);
            assert_in_range(vs_visit_run_start(&runs, run + 1) - first, 1, size);
            early += first < scan.queries.rows;
        }
        if (visits > scan.queries.rows)
            assert_true(early >= VS_MIN(threads, scan.queries.rows / 4));
    }
}

/* An argument is a pattern of the tests to run. */
int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    kernels = vs_cpu_backend.kernels;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scan_keeps_to_the_allowed_rows_and_breaks_ties_by_id),
        cmocka_unit_test(lists_give_the_best_rows_of_the_probed_ones),
        cmocka_unit_test(trees_keep_to_the_allowed_rows_and_break_ties_by_id),
        cmocka_unit_test(threads_that_share_a_query_lose_none_of_its_rows),
        cmocka_unit_test(runs_cover_the_visits_and_every_thread_shares_the_nearest),
        cmocka_unit_test(identical_points_stay_cheap_whatever_their_ids),
        cmocka_unit_test(identical_rows_enter_by_id_in_a_scan_and_in_lists),
        cmocka_unit_test(trees_pass_over_what_has_no_allowed_row),
        cmocka_unit_test(each_point_gets_its_nearest_centroid),
        cmocka_unit_test(few_centroids_give_the_bits_of_a_scan_in_either_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
