/* k-means. */
#include <fenv.h>
#include <math.h>

#include "conformance/suite.h"

typedef struct clusters {
    table centroids;
    int64_t *labels, *sizes;
    double objective, *history;
} clusters;

static clusters cluster(voisin_device *on, voisin_kmeans_params params)
{
    int64_t count = params.points.rows;
    clusters found = {
        .centroids = table_zeros(params.k, params.points.cols),
        .labels = allocate((size_t)count, sizeof(int64_t)),
        .sizes = allocate((size_t)params.k, sizeof(int64_t)),
        .history = allocate(params.rounds ? (size_t)params.rounds : 20, sizeof(double)),
    };
    params.out_centroids = voisin_array_f64(found.centroids.values, params.k, params.points.cols);
    params.out_labels = voisin_array_i64(found.labels, count, 1);
    params.out_objective = &found.objective;
    params.out_history = found.history;
    assert_ok(voisin_kmeans(on, &params));
    for (int64_t i = 0; i < count; i++) {
        assert_in_range(found.labels[i], 0, params.k - 1);
        found.sizes[found.labels[i]]++;
    }
    return found;
}

static bool same_clusters(clusters a, clusters b, int64_t count)
{
    return a.objective == b.objective && !memcmp(a.labels, b.labels, (size_t)count * 8) &&
           !memcmp(a.centroids.values, b.centroids.values,
                   (size_t)(a.centroids.rows * a.centroids.dim) * 8);
}

static int64_t count_empty(clusters found)
{
    int64_t empty = 0;
    for (int64_t i = 0; i < found.centroids.rows; i++)
        empty += found.sizes[i] == 0;
    return empty;
}

/* Each label is the nearest centroid, and the objective is their sum. */
static void assert_labelled(table points, voisin_metric metric, clusters found)
{
    double sum = 0, slack = 0, tolerance, more;
    for (int64_t i = 0; i < points.rows; i++) {
        const double *point = row_at(points, i);
        double key =
            key_of(point, row_at(found.centroids, found.labels[i]), points.dim, metric, &tolerance);
        for (int64_t c = 0; c < found.centroids.rows; c++) {
            double other = key_of(point, row_at(found.centroids, c), points.dim, metric, &more);
            assert_true(key <= other + fmax(tolerance, more));
        }
        sum += metric == VOISIN_METRIC_L2 ? key : -key;
        slack += tolerance;
    }
    assert_true(fabs(found.objective - sum) <= slack);
}

/* Point i is near centre i % k. */
static table blobs(int64_t count, table centres, double spread)
{
    table points = table_normal(count, centres.dim, 0, spread);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < centres.dim; j++)
            row_at(points, i)[j] += row_at(centres, i % centres.rows)[j];
    return points;
}

static double length_of(const double *row, int64_t dim)
{
    double squares = 0;
    for (int64_t j = 0; j < dim; j++)
        squares += row[j] * row[j];
    return sqrt(squares);
}

static void assert_means(table points, voisin_metric metric, clusters found, double tolerance)
{
    table sums = table_zeros(found.centroids.rows, points.dim);
    for (int64_t i = 0; i < points.rows; i++) {
        double length =
            metric == VOISIN_METRIC_COSINE ? length_of(row_at(points, i), points.dim) : 1;
        for (int64_t j = 0; j < points.dim; j++)
            row_at(sums, found.labels[i])[j] += row_at(points, i)[j] / length;
    }
    for (int64_t c = 0; c < sums.rows; c++) {
        double divisor = metric == VOISIN_METRIC_L2 ? (double)found.sizes[c]
                                                    : length_of(row_at(sums, c), sums.dim);
        for (int64_t j = 0; j < sums.dim; j++)
            assert_true(fabs(row_at(found.centroids, c)[j] - row_at(sums, c)[j] / divisor) <=
                        tolerance);
    }
}

/* Lengths differ widely, so that ip and cosine give different centroids. */
static void kmeans_finds_the_means_of_separate_blobs(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        table points = blobs(3000, table_normal(10, 40, 0, 1), 0.05);
        for (int64_t at = 0; at < points.rows * 40 && metric != VOISIN_METRIC_L2; at++)
            points.values[at] *= (double)(1 + at / 40 % 7 * 3);
        voisin_kmeans_params params = {
            .points = table_encode(points, VOISIN_TYPE_F32, 3),
            .k = 10,
            .rounds = 2,
            .metric = metric,
            .start = table_encode(table_slice(points, 0, 10), VOISIN_TYPE_F64, 1)};
        clusters found = cluster(device, params);
        for (int64_t i = 0; i < points.rows; i++)
            assert_int_equal(found.labels[i], i % 10);
        assert_means(points, metric, found, 3e-7);
        assert_labelled(points, metric, found);
    }
}

static void kmeans_improves_each_round_and_labels_exactly(void **state)
{
    (void)state;
    static const int64_t dims[] = {1, 3, 7, 40, 130, 2};
    for (size_t i = 0; i < COUNT(dims); i++) {
        voisin_metric metric = i < 3 ? VOISIN_METRIC_L2 : (voisin_metric)(i % 3);
        table points = table_normal(2500, dims[i], 20, 30);
        voisin_kmeans_params params = {.points = table_encode(points, VOISIN_TYPE_F32 + i, 0),
                                       .k = dims[i] == 7 ? 300 : 33,
                                       .rounds = 5,
                                       .metric = metric};
        clusters found = cluster(device, params);
        double sign = metric == VOISIN_METRIC_L2 ? 1 : -1;
        for (int round = 1; round < 5; round++)
            assert_true(sign * found.history[round] <
                        sign * found.history[round - 1] + 1e-3 * found.history[round]);
        assert_true(sign * found.objective < sign * found.history[0]);
        assert_int_equal(count_empty(found), 0);
        assert_labelled(points, metric, found);
    }
}

/* Centroids start on points, of which some are identical, some too close for int8 to separate, and
 * some too long or too short for any bound. The widest points take Vulkan several rounds. */
static void kmeans_labels_crowded_and_extreme_points_exactly(void **state)
{
    (void)state;
    static const double scales[] = {0, 1e-25, 1e19, 1e-41};
    static const int64_t dims[] = {32, 37, 150};
    for (size_t i = 0; i < COUNT(dims) * 3; i++) {
        size_t mark = allocation_mark();
        voisin_metric metric = (voisin_metric)(i % 3);
        int64_t dim = dims[i / 3], k = dim == 32 ? sized(4200, 600) : dim == 37 ? 260 : 330;
        table points = table_normal(k + 150, dim, 0, 1);
        for (int64_t at = 0; at < points.rows * dim; at++) {
            int64_t point = at / dim;
            double *value = &points.values[at];
            *value = point % 10 == 1 ? 2 : point % 3 ? *value : 3 + *value / 1000;
            *value = (float)(*value * (point % 50 == 7 ? scales[point / 50 % COUNT(scales)] : 1));
        }
        voisin_kmeans_params params = {.points =
                                           table_encode(points, VOISIN_TYPE_F32, (int64_t)i % 2),
                                       .k = k,
                                       .rounds = 2,
                                       .metric = metric,
                                       .start = as_f32(table_slice(points, 100, k))};
        assert_labelled(points, metric, cluster(device, params));
        free_since(mark);
    }
}

static void kmeans_repeats_with_any_threads_memory_and_rounding_mode(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        voisin_kmeans_params params = {.points = as_f32(table_normal(3000, 20, 1, 1)),
                                       .k = 40,
                                       .rounds = 3,
                                       .seed = 5,
                                       .metric = metric};
        clusters first = cluster(device, params);
        voisin_device *other = open_again(
            (voisin_device_params){.threads = 1 + 2 * (int)metric, .memory_budget = 800 << 10});
        fesetround(FE_UPWARD);
        clusters second = cluster(other, params);
        int mode = fegetround();
        fesetround(FE_TONEAREST);
        voisin_device_release(other);
        assert_true(mode == FE_UPWARD && same_clusters(first, second, 3000));
        params.seed = 6;
        assert_false(same_clusters(first, cluster(device, params), 3000));
    }
}

/* Nearly all the points are one, so nearly all the first centroids are too. */
static void kmeans_leaves_a_cluster_empty_only_for_want_of_points(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        table distinct = table_normal(25, 9, 0, 1), points = table_zeros(3000, 9);
        for (int64_t i = 0; i < points.rows; i++)
            memcpy(row_at(points, i), row_at(distinct, i % 30 ? 0 : i / 30 % 25),
                   sizeof(double[9]));
        voisin_kmeans_params params = {.points = as_f32(points), .rounds = 1, .metric = metric};
        for (params.k = 10; params.k <= 40; params.k += 15) {
            clusters found = cluster(device, params);
            assert_int_equal(count_empty(found), params.k > 25 ? params.k - 25 : 0);
            assert_labelled(points, metric, found);
        }
    }
    voisin_kmeans_params zeros = {
        .points = as_f32(table_zeros(50, 5)), .k = 50, .metric = VOISIN_METRIC_COSINE};
    assert_int_equal(count_empty(cluster(device, zeros)), 49);
}

static void kmeans_keeps_float64_survey_coordinates(void **state)
{
    (void)state;
    table points = blobs(2000, table_normal(8, 3, 5e6, 0.1), 0.001);
    voisin_kmeans_params params = {.points = table_encode(points, VOISIN_TYPE_F64, 0), .k = 8};
    params.start = table_encode(table_slice(points, 0, 8), VOISIN_TYPE_F64, 0);
    clusters found = cluster(device, params);
    for (int64_t i = 0; i < points.rows; i++)
        assert_int_equal(found.labels[i], i % 8);
    assert_means(points, VOISIN_METRIC_L2, found, 1e-7);
    assert_labelled(points, VOISIN_METRIC_L2, found);
}

static void kmeans_refuses_unsound_input_and_can_be_cancelled(void **state)
{
    (void)state;
    table points = table_normal(30, 4, 0, 1);
    voisin_kmeans_params params = {.points = as_f32(points), .k = 31};
    assert_fails(VOISIN_ERROR_INVALID, "number of points, 30", voisin_kmeans(device, &params));
    params.k = 0;
    assert_fails(VOISIN_ERROR_INVALID, "k is 0", voisin_kmeans(device, &params));
    params.k = 3;
    params.start = as_f32(table_zeros(3, 5));
    assert_fails(VOISIN_ERROR_INVALID, "k x dim, 3 x 4", voisin_kmeans(device, &params));
    row_at(points, 2)[3] = NAN;
    params.start = as_f32(table_slice(points, 0, 3));
    assert_fails(VOISIN_ERROR_INVALID, "start: row 2 ", voisin_kmeans(device, &params));
    params.start = (voisin_array){0};

    watcher seen = {.stop_at = 4};
    params.progress = (voisin_progress){watch, &seen};
    assert_fails(VOISIN_ERROR_CANCELLED, "cancelled", voisin_kmeans(device, &params));
    seen = (watcher){0};
    assert_ok(voisin_kmeans(device, &params));
    assert_true(!seen.fell && seen.last == 1);
    params.points = as_f32(points);
    assert_fails(VOISIN_ERROR_INVALID, "row 2 holds NaN", voisin_kmeans(device, &params));
}

/* Skipped on a GPU, which does this much between two reports. */
static void a_long_round_or_a_large_k_can_be_cancelled_midway(void **state)
{
    (void)state;
    if (voisin_device_describe(device)->kind != VOISIN_DEVICE_CPU)
        skip();
    watcher seen = {.stop_at = 1};
    voisin_kmeans_params kmeans = {.points = as_f32(table_normal(200000, 1, 0, 1)),
                                   .k = 190000,
                                   .rounds = 1,
                                   .progress = {watch, &seen}};
    assert_fails(VOISIN_ERROR_CANCELLED, "cancelled", voisin_kmeans(device, &kmeans));
    assert_true(seen.last > 0 && seen.last < 0.5);

    seen = (watcher){.stop_at = 1};
    voisin_knn_params knn = {.base = as_f32(table_normal(1000, 200, 0, 1)),
                             .k = 1000,
                             .out_ids = ids_of(results_create(1000, 1000)),
                             .progress = {watch, &seen}};
    assert_fails(VOISIN_ERROR_CANCELLED, "cancelled", voisin_knn(device, &knn));
    assert_true(seen.last > 0 && seen.last < 1);
}

/* Blob b has the points b, b + blobs and so on, but the last `tiny` have only three each. */
static table blobs_of(int64_t count, int64_t dim, int64_t blobs, int64_t tiny, int64_t *truth)
{
    table centres = table_normal(blobs, dim, 0, 30), points = table_normal(count, dim, 0, 1);
    for (int64_t i = 0; i < count; i++) {
        truth[i] = i < 3 * blobs ? i % blobs : i % (blobs - tiny);
        for (int64_t j = 0; j < dim; j++)
            row_at(points, i)[j] += row_at(centres, truth[i])[j];
    }
    return points;
}

static bool finds_the_blobs(clusters found, const int64_t *truth, int64_t count)
{
    bool same = count_empty(found) == 0;
    for (int64_t i = 0; i < count; i++)
        same &= found.labels[i] == found.labels[truth[i]];
    return same;
}

static void kmeans_finds_well_separated_blobs_for_every_seed(void **state)
{
    (void)state;
    static const struct {
        int64_t dim, blobs, tiny;
    } shapes[] = {{16, 10, 0}, {3, 7, 0}, {24, 150, 0}, {16, 12, 3}};
    int64_t count = sized(3000, 1500), *truth = allocate((size_t)count, sizeof *truth);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        table points = blobs_of(count, shapes[i].dim, shapes[i].blobs, shapes[i].tiny, truth);
        int64_t rounds = 0;
        voisin_kmeans_params params = {as_f32(points), shapes[i].blobs, .out_rounds = &rounds};
        for (params.seed = 0; params.seed < (uint64_t)sized(6, 2); params.seed++) {
            params.metric = shapes[i].dim > 3 ? (voisin_metric)(params.seed % 3) : VOISIN_METRIC_L2;
            clusters found = cluster(device, params);
            assert_true(finds_the_blobs(found, truth, count));
            assert_in_range(rounds, 1, 3);
            assert_true(found.history[19] == found.objective);
        }
    }
}

static void kmeans_restarts_keep_the_best_of_their_runs(void **state)
{
    (void)state;
    int64_t truth[600];
    table points = blobs_of(600, 4, 8, 0, truth);
    voisin_kmeans_params params = {as_f32(points), 8, .random_start = true, .seed = 3};
    clusters first = cluster(device, params), best = first;
    for (params.restarts = 2; params.restarts <= 8; params.restarts *= 2) {
        clusters found = cluster(device, params);
        assert_labelled(points, VOISIN_METRIC_L2, found);
        assert_true(found.objective <= best.objective && found.history[19] == found.objective);
        best = found;
    }
    assert_true(best.objective < first.objective);
    params.start = as_f32(table_slice(points, 0, 8));
    assert_fails(VOISIN_ERROR_INVALID, "restarts", voisin_kmeans(device, &params));
}

static void kmeans_stops_when_a_round_gains_less_than_the_tolerance(void **state)
{
    (void)state;
    int64_t rounds = 0;
    voisin_kmeans_params params = {as_f32(table_normal(2000, 6, 0, 1)),
                                   30,
                                   .rounds = 50,
                                   .random_start = true,
                                   .tolerance = 0.01,
                                   .out_rounds = &rounds};
    const double *sums = cluster(device, params).history;
    assert_in_range(rounds, 3, 20);
    for (int64_t round = 1; round < rounds; round++)
        assert_int_equal(sums[round - 1] - sums[round] <= 0.01 * sums[round - 1],
                         round == rounds - 1);
    params.tolerance = NAN;
    assert_fails(VOISIN_ERROR_INVALID, "tolerance", voisin_kmeans(device, &params));
}

static void a_weight_counts_a_point_that_many_times(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        table points = table_normal(900, 7, 0, 1), weights = table_zeros(900, 1);
        table repeated = table_zeros(1350, 7);
        for (int64_t i = 0, at = 0; i < points.rows; i++) {
            weights.values[i] = (double)(i % 4);
            for (int64_t copy = 0; copy < i % 4; copy++)
                memcpy(row_at(repeated, at++), row_at(points, i), sizeof(double[7]));
        }
        voisin_kmeans_params params = {table_encode(repeated, VOISIN_TYPE_F64, 0), 5, .rounds = 1,
                                       .metric = metric, .start = as_f32(table_normal(5, 7, 0, 1))};
        clusters expected = cluster(device, params);
        params.points = table_encode(points, VOISIN_TYPE_F64, 0);
        params.weights = as_f32(weights);
        clusters found = cluster(device, params);
        for (int64_t i = 0; i < 35; i++)
            assert_true(fabs(found.centroids.values[i] - expected.centroids.values[i]) < 1e-12);
        assert_true(fabs(found.objective / expected.objective - 1) < 1e-7);
    }
}

static void points_with_no_weight_get_no_centroid(void **state)
{
    (void)state;
    int64_t truth[800];
    table points = blobs_of(800, 8, 8, 0, truth), weights = table_zeros(800, 1);
    voisin_kmeans_params params = {as_f32(points), 4, .weights = as_f32(weights)};
    assert_fails(VOISIN_ERROR_INVALID, "all are 0", voisin_kmeans(device, &params));
    for (int64_t i = 0; i < points.rows; i++)
        weights.values[i] = truth[i] < 4 ? 1e-20 : 0;
    params.weights = as_f32(weights);
    assert_true(cluster(device, params).objective < 1e-20 * 400 * 9);
    params.start = as_f32(table_slice(points, 4, 4));
    clusters found = cluster(device, params);
    int64_t weighed[4] = {0};
    for (int64_t i = 0; i < points.rows; i++)
        weighed[found.labels[i]] += truth[i] < 4;
    assert_true(weighed[0] && weighed[1] && weighed[2] && weighed[3]);
    weights.values[9] = -1;
    params.weights = as_f32(weights);
    assert_fails(VOISIN_ERROR_INVALID, "point 9 is negative", voisin_kmeans(device, &params));
}

static void kmeans_keeps_float64_in_any_dimension(void **state)
{
    (void)state;
    int64_t truth[900];
    table points = blobs_of(900, 6, 5, 0, truth);
    for (int64_t i = 0; i < points.rows * points.dim; i++)
        points.values[i] += 1e12;
    voisin_kmeans_params params = {table_encode(points, VOISIN_TYPE_F64, 1), .k = 5};
    clusters found = cluster(device, params);
    assert_labelled(points, VOISIN_METRIC_L2, found);
    assert_true(finds_the_blobs(found, truth, 900) && found.objective < 900 * 7);
}

int run_kmeans_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(kmeans_finds_the_means_of_separate_blobs),
        TEST(kmeans_improves_each_round_and_labels_exactly),
        TEST(kmeans_labels_crowded_and_extreme_points_exactly),
        TEST(kmeans_repeats_with_any_threads_memory_and_rounding_mode),
        TEST(kmeans_leaves_a_cluster_empty_only_for_want_of_points),
        TEST(kmeans_keeps_float64_survey_coordinates),
        TEST(kmeans_refuses_unsound_input_and_can_be_cancelled),
        TEST(a_long_round_or_a_large_k_can_be_cancelled_midway),
        TEST(kmeans_finds_well_separated_blobs_for_every_seed),
        TEST(kmeans_restarts_keep_the_best_of_their_runs),
        TEST(kmeans_stops_when_a_round_gains_less_than_the_tolerance),
        TEST(a_weight_counts_a_point_that_many_times),
        TEST(points_with_no_weight_get_no_centroid),
        TEST(kmeans_keeps_float64_in_any_dimension),
    };
    return cmocka_run_group_tests_name("kmeans", tests, NULL, NULL);
}
