/* Exactness, on data chosen to break a screen, a threshold or a list. */
#include <float.h>
#include <math.h>

#include "conformance/suite.h"

static void copy_row(table to, int64_t to_row, table from, int64_t from_row)
{
    memmove(row_at(to, to_row), row_at(from, from_row), (size_t)to.dim * sizeof(double));
}

static void scale_row(table data, int64_t row, double factor)
{
    for (int64_t i = 0; i < data.dim; i++)
        row_at(data, row)[i] *= factor;
}

/* Each query is a random row, moved by about `spread` in each dimension. */
static table queries_near(table base, int64_t count, double spread)
{
    table queries = table_normal(count, base.dim, 0, spread);
    for (int64_t query = 0; query < count; query++) {
        const double *row = row_at(base, (int64_t)random_below((uint64_t)base.rows));
        for (int64_t i = 0; i < base.dim; i++)
            row_at(queries, query)[i] += row[i];
    }
    return queries;
}

static void a_small_search_gives_the_answer_worked_by_hand(void **state)
{
    (void)state;
    const float base[][4] = {{0, 0, 0, 0}, {3, 4, 0, 0}, {0, 2, 0, 0}, {3, 4, 0, 0}, {-1, 0, 0, 0}};
    const float query[4] = {0, 2, 0, 0};
    const struct {
        int64_t ids[6];
        float distances[6];
    } expected[] = {
        [VOISIN_METRIC_L2] = {{2, 0, 4, 1, 3, -1}, {0, 4, 5, 13, 13, INFINITY}},
        [VOISIN_METRIC_IP] = {{1, 3, 2, 0, 4, -1}, {8, 8, 4, 0, 0, -INFINITY}},
        [VOISIN_METRIC_COSINE] = {{2, 1, 3, 0, 4, -1}, {1, 0.8f, 0.8f, 0, 0, -INFINITY}},
    };
    FOR_EACH_METRIC (metric) {
        results found = search_rows(device, (voisin_knn_params){
                                                .base = voisin_array_f32(base[0], 5, 4),
                                                .queries = voisin_array_f32(query, 1, 4),
                                                .k = 6,
                                                .metric = metric,
                                            });
        assert_memory_equal(found.ids, expected[metric].ids, sizeof expected[metric].ids);
        assert_memory_equal(found.distances, expected[metric].distances, sizeof(float[6]));
    }
}

/* Results of unlike devices are merged by distance, so all must round the same way. */
static void a_distance_is_the_float64_value_rounded_once(void **state)
{
    (void)state;
    const int64_t dims[] = {1, 3, 4, 21};
    for (size_t i = 0; i < 3 * COUNT(dims); i++) {
        voisin_metric metric = (voisin_metric)(i % 3);
        table base = table_normal(200, dims[i / 3], 1, 1), query = table_normal(1, base.dim, 1, 1);
        for (int64_t at = 0; at < base.rows * base.dim; at++)
            base.values[at] *= pow(10, 24 * random_uniform() * (double)(at % 3 == 0) - 12);
        results found = search_rows(
            device, (voisin_knn_params){.base = table_encode(base, VOISIN_TYPE_F64, 0),
                                        .queries = table_encode(query, VOISIN_TYPE_F64, 0),
                                        .k = base.rows,
                                        .metric = metric});
        for (int64_t rank = 0; rank < found.k; rank++) {
            const double *q = query.values, *x = row_at(base, found.ids[rank]);
            double sum = 0, qq = 0, xx = 0;
            for (int64_t j = 0; j < base.dim; j++) {
                sum += metric == VOISIN_METRIC_L2 ? (q[j] - x[j]) * (q[j] - x[j]) : q[j] * x[j];
                qq += q[j] * q[j];
                xx += x[j] * x[j];
            }
            float expected = (float)(metric == VOISIN_METRIC_COSINE ? sum / sqrt(qq * xx) : sum);
            assert_memory_equal(&found.distances[rank], &expected, sizeof expected);
        }
    }
}

static void odd_sizes_and_dimensions(void **state)
{
    (void)state;
    const int64_t dims[] = {1,  2,  3,  4,  5,  7,   8,   15,  16,  17,  25,  31, 33,
                            47, 63, 65, 81, 96, 100, 127, 129, 200, 257, 300, 769};
    const int64_t rows[] = {1, 2, 31, 127, 255, 256, 257, 1000, 4095, 4097, 5003};
    const int64_t queries[] = {1, 2, 3, 4, 5, 17, 63, 65, 129, 193};
    for (size_t i = 0; i < 3 * COUNT(dims); i++) {
        int64_t dim = dims[i / 3], count = rows[random_below(COUNT(rows))];
        int64_t asked = queries[random_below(COUNT(queries))];
        asked = dim * count * asked > sized(20000000, 2000000) ? 5 : asked;
        check_search(table_normal(count, dim, 0.5, 1), table_normal(asked, dim, 0.5, 1),
                     (voisin_metric)(i % 3), 1 + (int64_t)random_below(20));
        free_all();
    }
}

static void the_largest_dimension(void **state)
{
    (void)state;
    table base = table_normal(40, VOISIN_MAX_DIM, 0, 1);
    /* All of one sign and size: the largest sums that a narrow accumulator can meet. */
    for (int64_t i = 0; i < 4 * base.dim; i++)
        base.values[i] = (i / base.dim % 2 ? -1 : 1) * (9 + 0.01 * base.values[i]);
    FOR_EACH_METRIC (metric)
        check_search(base, table_slice(base, 0, 6), metric, 3);
}

static void many_rows_and_many_queries(void **state)
{
    (void)state;
    table base = table_normal(sized(90001, 9001), 12, 1, 1);
    check_search(base, table_normal(201, 12, 1, 1), VOISIN_METRIC_L2, 10);
    check_search(base, table_normal(70, 12, 0, 1), VOISIN_METRIC_IP, 1);
    check_search(base, table_normal(3, 12, 1, 1), VOISIN_METRIC_COSINE, 10);
    base = table_normal(sized(9000, 900), 330, 1, 1);
    check_search(base, table_normal(66, 330, 1, 1), VOISIN_METRIC_L2, 4);
}

static void any_k(void **state)
{
    (void)state;
    const int64_t ks[] = {1, 2, 32, 33, 100, 257, 1000, 1300, 5000, 19999, 20000};
    table base = table_normal(20000, 20, 0, 1), queries = table_normal(sized(6, 2), 20, 0, 1);
    for (size_t i = 0; i < COUNT(ks); i++)
        check_search(base, queries, (voisin_metric)(i % 3), ks[i]);
    check_search(table_normal(9000, 3, 0, 1), table_normal(5, 3, 0, 1), VOISIN_METRIC_L2, 3000);
}

/* CUDA samples so few rows only for a large batch with a large k, as when queries choose their
 * lists. */
static void a_large_k_for_many_queries_among_few_rows(void **state)
{
    (void)state;
    table rows = table_normal(3300, 12, 0, 1);
    check_search(rows, table_normal(sized(520, 4), 12, 0, 1), VOISIN_METRIC_L2, 70);
    check_search(rows, table_normal(sized(520, 4), 12, 0, 1), VOISIN_METRIC_IP, 100);
}

static void k_above_the_row_count(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        check_search(table_normal(1, 9, 0, 1), table_normal(3, 9, 0, 1), metric, 2);
        check_search(table_normal(7, 2, 0, 1), table_normal(70, 2, 0, 1), metric, 8);
        check_search(table_normal(300, 40, 0, 1), table_normal(5, 40, 0, 1), metric, 70000);
    }
}

static void no_rows_or_no_queries(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        check_search(table_zeros(0, 3), table_normal(2, 3, 0, 1), metric, 1);
        check_search(table_zeros(0, 50), table_normal(100, 50, 0, 1), metric, 4);
        check_search(table_normal(10, 50, 0, 1), table_zeros(0, 50), metric, 4);
        check_search(table_zeros(0, 50), table_zeros(0, 50), metric, 4);
    }
}

static void thousands_of_duplicates(void **state)
{
    (void)state;
    for (int64_t dim = 3; dim < 40; dim += 21) {
        table base = table_normal(16000, dim, 0, 1), queries = queries_near(base, 70, 0.3);
        /* Long rows win by inner product too. One crowd is a run, and two are scattered. */
        for (int64_t row = 0; row < 3; row++)
            scale_row(base, row, 3);
        for (int64_t row = 3; row < base.rows; row++)
            if (row >= 11000 || row % 3 == 0 || row % 50 == 1)
                copy_row(base, row, base, row >= 11000 ? 2 : row % 3 != 0);
        for (int64_t query = 0; query < 12; query++)
            copy_row(queries, 5 * query, base, query % 3);
        FOR_EACH_METRIC (metric) {
            check_search(base, queries, metric, 10);
            check_search(base, table_slice(queries, 0, 1), metric, 4000);
        }
    }
}

static void rows_that_are_all_the_same(void **state)
{
    (void)state;
    table queries = table_normal(5, 10, 0, 1);
    FOR_EACH_METRIC (metric) {
        check_search(table_normal(6000, 10, 7, 0), queries, metric, 5);
        check_search(table_zeros(6000, 10), queries, metric, 5);
    }
}

static void zero_vectors_among_others(void **state)
{
    (void)state;
    table base = table_normal(5000, 16, 2, 1), queries = table_normal(9, 16, -2, 1);
    for (int64_t row = 0; row < base.rows; row += 700)
        scale_row(base, row, 0);
    scale_row(queries, 4, 0);
    FOR_EACH_METRIC (metric)
        check_search(base, queries, metric, 12);
}

static void data_far_from_the_origin(void **state)
{
    (void)state;
    const double centres[] = {1e3, -3e5, 1e7};
    for (size_t i = 0; i < COUNT(centres); i++) {
        FOR_EACH_METRIC (metric) {
            int64_t dim = i == 0 ? 3 : 30;
            table base = table_normal(sized(6000, 1000), dim, centres[i], 2);
            check_search(base, table_normal(20, dim, centres[i], 2), metric, 7);
            check_search(base, table_normal(3, dim, 0, 2), metric, 7);
        }
    }
}

/* Within a cluster, distances are far below what a narrow type can tell apart. */
static void tight_clusters_far_apart(void **state)
{
    (void)state;
    const int64_t sizes[] = {40, 400, 4000};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        table base = table_normal(12000, 18, 0, 0.01), centres = table_normal(300, 18, 0, 100);
        for (int64_t at = 0; at < base.rows * base.dim; at++)
            base.values[at] += row_at(centres, at / base.dim / sizes[i])[at % base.dim];
        FOR_EACH_METRIC (metric)
            check_search(base, queries_near(base, 20, 0.01), metric, 9);
    }
}

/* Two hundred rows are at nearly one distance from each query, in every direction, so rounding
 * alone decides their order on the screen. A bound that is too tight loses some of the best. */
static void near_ties_that_only_refinement_can_order(void **state)
{
    (void)state;
    for (int64_t dim = 6; dim < 200; dim *= 5) {
        table base = table_normal(8000, dim, 0, 3), queries = table_normal(20, dim, 0, 3);
        for (int64_t row = 0; row < base.rows; row += 2) {
            double *x = row_at(base, row), length = 0;
            for (int64_t i = 0; i < dim; i++)
                length += x[i] * x[i];
            scale_row(base, row, sqrt((double)dim / length) * (0.5 + 2e-4 * random_uniform()));
            for (int64_t i = 0; i < dim; i++)
                x[i] += row_at(queries, row / 2 % queries.rows)[i];
        }
        FOR_EACH_METRIC (metric)
            check_search(base, queries, metric, 10);
    }
}

static void all_values_huge_or_all_tiny(void **state)
{
    (void)state;
    const double spreads[] = {1e-42, 1e-30, 1e-20, 1e19, 1e30, FLT_MAX / 3.01};
    for (size_t i = 0; i < COUNT(spreads); i++) {
        FOR_EACH_METRIC (metric) {
            int64_t dim = (i + metric) % 3 ? 14 : 2;
            check_search(table_normal(3000, dim, 0, spreads[i]),
                         table_normal(6, dim, 0, spreads[i]), metric, 5);
        }
    }
}

static void values_of_very_different_magnitude(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        /* From row to row. */
        table base = table_normal(5000, 11, 0, 1), queries = table_normal(40, 11, 0, 1);
        for (int64_t row = 0; row < base.rows; row++)
            scale_row(base, row, pow(10, 76 * random_uniform() - 39));
        for (int64_t row = 0; row < queries.rows; row++)
            scale_row(queries, row, pow(10, 76 * random_uniform() - 39));
        check_search(base, queries, metric, 6);

        /* From dimension to dimension. */
        base = table_normal(5000, 13, 0, 1);
        for (int64_t at = 0; at < base.rows * base.dim; at++)
            base.values[at] *= pow(30, (double)(at % base.dim) - 6);
        check_search(base, queries_near(base, 20, 1e3), metric, 6);

        /* A few wild rows and queries among tame ones. */
        base = table_normal(9000, 24, 1, 1);
        queries = table_normal(30, 24, 1, 1);
        for (int64_t i = 0; i < 12; i++) {
            scale_row(base, 701 * i, pow(1000, (double)i + 1));
            scale_row(queries, 2 * i, pow(100, (double)i - 4));
        }
        copy_row(queries, 1, base, 701);
        check_search(base, queries, metric, 15);
    }
}

/* Every row beats all before it, or the best rows come with a period, or all together. */
static void rows_in_an_unlucky_order(void **state)
{
    (void)state;
    table queries = table_normal(8, 8, 0, 0.01);
    for (int order = 0; order < 3; order++) {
        table base = table_normal(30000, 8, 0, 0.01);
        for (int64_t row = 0; row < base.rows; row++)
            row_at(base, row)[0] += order == 0   ? (double)(base.rows - row) / 100
                                    : order == 1 ? (double)(row % 16)
                                                 : (row / 500 != 31) * 5.0;
        check_search(base, queries, VOISIN_METRIC_L2, 10);
        check_search(base, queries, VOISIN_METRIC_L2, 300);
    }
}

static void a_query_that_is_not_finite_finds_nothing(void **state)
{
    (void)state;
    for (int64_t dim = 2; dim < 50; dim += 35) {
        table base = table_normal(3000, dim, 0, 1), queries = table_normal(70, dim, 0, 1);
        row_at(queries, 0)[0] = NAN;
        row_at(queries, 9)[dim - 1] = INFINITY;
        row_at(queries, 69)[1] = -INFINITY;
        FOR_EACH_METRIC (metric) {
            check_search(base, queries, metric, 3);
            check_search(base, table_slice(queries, 0, 1), metric, 3);
        }
    }
}

static void rows_against_themselves(void **state)
{
    (void)state;
    const int64_t shapes[][3] = {{1, 5, 2}, {9, 5, 9}, {1500, 3, 6}, {1500, 10, 1}, {3000, 6, 6}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        table base = table_normal(shapes[i][0], shapes[i][1], 0, 1);
        /* A row is left out, but its copies are not, even when k of them come before it. */
        for (int64_t row = 3; row < base.rows; row += 100)
            copy_row(base, row, base, 0);
        voisin_knn_params params = {.base = table_encode(base, VOISIN_TYPE_F32, 0),
                                    .k = shapes[i][2],
                                    .metric = (voisin_metric)((i + 2) % 3)};
        for (int exclude = 0; exclude < 2; exclude++) {
            params.exclude_self = exclude;
            assert_exact(base, base, params.metric, exclude, search_rows(device, params));
        }
    }
}

int run_result_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_small_search_gives_the_answer_worked_by_hand),
        TEST(a_distance_is_the_float64_value_rounded_once),
        TEST(odd_sizes_and_dimensions),
        TEST(the_largest_dimension),
        TEST(many_rows_and_many_queries),
        TEST(any_k),
        TEST(a_large_k_for_many_queries_among_few_rows),
        TEST(k_above_the_row_count),
        TEST(no_rows_or_no_queries),
        TEST(thousands_of_duplicates),
        TEST(rows_that_are_all_the_same),
        TEST(zero_vectors_among_others),
        TEST(data_far_from_the_origin),
        TEST(tight_clusters_far_apart),
        TEST(near_ties_that_only_refinement_can_order),
        TEST(all_values_huge_or_all_tiny),
        TEST(values_of_very_different_magnitude),
        TEST(rows_in_an_unlucky_order),
        TEST(a_query_that_is_not_finite_finds_nothing),
        TEST(rows_against_themselves),
    };
    return cmocka_run_group_tests_name("results", tests, NULL, NULL);
}
