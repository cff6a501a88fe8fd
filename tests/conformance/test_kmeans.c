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

int run_kmeans_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(kmeans_finds_the_means_of_separate_blobs),
        TEST(kmeans_improves_each_round_and_labels_exactly),
        TEST(kmeans_repeats_with_any_threads_memory_and_rounding_mode),
        TEST(kmeans_leaves_a_cluster_empty_only_for_want_of_points),
        TEST(kmeans_keeps_float64_survey_coordinates),
        TEST(kmeans_refuses_unsound_input_and_can_be_cancelled),
        TEST(a_long_round_or_a_large_k_can_be_cancelled_midway),
    };
    return cmocka_run_group_tests_name("kmeans", tests, NULL, NULL);
}
