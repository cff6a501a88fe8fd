/* The GPUs' int8 screens. CTest also forces them on other tests, by VOISIN_COARSE on CUDA and by
 * VOISIN_VULKAN_PATH on Vulkan. */
#include "conformance/codes.h"
#include "conformance/model.h"

static bool is_set(const char *variable)
{
    return getenv(variable) && *getenv(variable);
}

static size_t bytes_of(voisin_index *index)
{
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    return info.bytes;
}

/* Elements of very unequal sizes, which one step for each vector rounds worst, with some vectors
 * that no step suits. */
static table spiky(int64_t count, int64_t dim)
{
    static const double scales[] = {1, 1, 1, 3, 0.3, 1, 1e-20, 1, 1e18, 1, 0, 1, 1e-42};
    table rows = table_normal(count, dim, 0, 1);
    for (int64_t i = 0; i < count; i++) {
        row_at(rows, i)[i * 7 % dim] *= i % 3 ? 1 : 200;
        for (int64_t j = 0; j < dim; j++)
            row_at(rows, i)[j] =
                (float)(row_at(rows, i)[j] * (i % 50 ? 1 : scales[i / 50 % COUNT(scales)]));
    }
    return rows;
}

static void int8_misses_no_row_of_spiky_vectors(void **state)
{
    (void)state;
    for (int64_t dim = 35; dim < 200; dim += 125) {
        FOR_EACH_METRIC (metric) {
            size_t mark = allocation_mark();
            table rows = spiky(sized(12000, 1500), dim);
            check_search(rows, table_slice(rows, 0, sized(660, 140)), metric,
                         metric == VOISIN_METRIC_IP ? 1 : 7);
            free_since(mark);
        }
    }
}

static void int8_serves_a_large_k(void **state)
{
    (void)state;
    table rows = table_normal(sized(150000, 5000), 32, 0, 1);
    for (int64_t k = 257; k < sized(2100, 600); k = 2 * k - 1)
        check_search(rows, table_normal(sized(12, 2), 32, 0, 1), VOISIN_METRIC_L2, k);
    /* There are fewer groups of rows than results, so the sample gives no threshold. */
    check_search(table_slice(rows, 0, 900), table_normal(sized(300, 2), 32, 0, 1), VOISIN_METRIC_IP,
                 400);
}

/* A tenth of the queries are in a cluster that overflows their candidates. */
static void int8_leaves_crowded_queries_to_a_finer_search(void **state)
{
    (void)state;
    table rows = table_normal(sized(40000, 5000), 32, 0, 1), queries = table_normal(150, 32, 0, 1);
    for (int64_t i = 0; i < rows.rows * rows.dim; i++)
        rows.values[i] = (float)(i / rows.dim % 2 ? rows.values[i] : 3 + rows.values[i] / 100);
    for (int64_t i = 0; i < queries.rows * queries.dim; i++)
        queries.values[i] =
            (float)(i / queries.dim % 10 ? queries.values[i] : 3 + queries.values[i] / 100);
    static const char *const specs[] = {"Flat", "IVF8,Flat"};
    for (size_t i = 0; i < COUNT(specs); i++) {
        model m = model_of(specs[i], VOISIN_METRIC_L2, rows, NO_IDS);
        for (int64_t k = 1; k <= 10; k += 9)
            model_search(&m, (question){.queries = queries, .k = k, .nprobe = i ? 8 : 0});
        voisin_index_release(m.index);
    }
}

/* Half the rows are in two clusters, each so tight that float32 can tell its rows apart only by
 * their differences. */
static void int8_leaves_few_exact_keys_in_tight_clusters(void **state)
{
    (void)state;
    const voisin_device_info *info = voisin_device_describe(device);
    const char *path = getenv("VOISIN_VULKAN_PATH");
    bool int8 = is_set("VOISIN_VULKAN_PATH") && strcmp(path, "floats") != 0;
    if (info->kind != VOISIN_DEVICE_VULKAN || !int8)
        skip();
    table rows = table_normal(sized(40000, 8000), 36, 0, 1);
    for (int64_t i = 0; i < rows.rows * rows.dim; i++) {
        int64_t cluster = i / rows.dim % 4;
        rows.values[i] =
            (float)(cluster > 1 ? rows.values[i] : (cluster ? 30 : -30) + rows.values[i] / 100);
    }
    question asked = {table_slice(rows, 0, sized(1200, 40)), .k = 10};
    model m = model_of("Flat", VOISIN_METRIC_L2, rows, NO_IDS);
    m.every = 7;
    model_search(&m, asked);
    voisin_search_counts counts = {0};
    ask(m.index, (voisin_search_params){as_f32(asked.queries), .k = 10, .counts = &counts});
    assert_in_range(counts.reranked, 0, asked.queries.rows * 200);
    voisin_index_release(m.index);
}

/* The clusters are of unequal sizes, and the rows of the first are together. The queries are enough
 * to be sorted into sets, some of which lie across clusters. A few are in none, or have no bound.
 */
static void int8_finds_each_crowded_querys_own_cluster(void **state)
{
    (void)state;
    static const int of_row[] = {0, 1, 2, 1, 3, 1, 2, 4};
    for (int64_t dim = 32; dim <= 33; dim++) {
        FOR_EACH_METRIC (metric) {
            if (sized(0, 1) && metric == (dim % 4 ? VOISIN_METRIC_IP : VOISIN_METRIC_COSINE))
                continue;
            size_t mark = allocation_mark();
            table centres = table_normal(5, dim, 0, 10);
            table rows = table_normal(sized(70000, 9000), dim, 0, 0.02);
            table queries = table_normal(sized(1500, 300), dim, 0, 0.02);
            for (int64_t i = 0; i < rows.rows * dim; i++) {
                int64_t row = i / dim, cluster = row < rows.rows / 8 ? 0 : of_row[row % 8];
                rows.values[i] = (float)(rows.values[i] + row_at(centres, cluster)[i % dim]);
            }
            for (int64_t i = 0; i < queries.rows * dim; i++) {
                double centre = i / dim % 7 > 4 ? 0 : row_at(centres, i / dim % 7)[i % dim];
                queries.values[i] =
                    (float)((queries.values[i] + centre) * (i / dim % 99 ? 1 : 1e13));
            }
            model m = model_of("Flat", metric, rows, NO_IDS);
            m.every = sized(11, 3);
            model_remove(&m, ids_from(5, rows.rows / 20, 19), false);
            model_search(&m, (question){queries, .k = dim % 4 ? 20 : 3});
            voisin_index_release(m.index);
            free_since(mark);
        }
    }
}

/* Rows that vary in 16 directions, around centres that are `apart`. */
static voisin_array wide_rows(int64_t count, double apart)
{
    const int64_t dim = 256;
    table hidden = table_blobs(count, 16, 20, apart, 1);
    float *values = allocate((size_t)(count * dim), sizeof *values);
    for (int64_t i = 0; i < count * dim; i++)
        values[i] =
            (float)(row_at(hidden, i / dim)[i % 16] + row_at(hidden, i / dim)[i % dim / 16] / 2);
    return voisin_array_f32(values, count, dim);
}

static void cuda_keeps_int8_only_where_it_leaves_few_rows(void **state)
{
    (void)state;
    if (voisin_device_describe(device)->kind != VOISIN_DEVICE_CUDA || !screens_gathered_rows() ||
        is_set("VOISIN_COARSE"))
        skip();
    for (int tight = 0; tight < 2; tight++) {
        size_t mark = allocation_mark();
        voisin_array rows = wide_rows(600000, tight ? 30 : 0), queries = rows;
        /* int8 must not need the memory of float16 on the way. */
        size_t budget = tight ? 0 : (size_t)(rows.rows * rows.cols) * sizeof(float) / 10 * 14;
        voisin_device *own = open_again((voisin_device_params){.memory_budget = budget});
        voisin_index *index;
        assert_ok(voisin_index_create(own, &(voisin_index_params){.dim = rows.cols}, &index));
        assert_ok(add(index, rows));
        double share =
            (double)bytes_of(index) / ((double)rows.rows * (double)rows.cols * sizeof(float));
        assert_true(tight ? share > 1.5 : share < 1.3);
        queries.rows = 300;
        voisin_search_counts counts = {0};
        assert_true(results_equal(
            ask(index, (voisin_search_params){queries, .k = 10, .counts = &counts}),
            search_rows(device, (voisin_knn_params){.base = rows, .queries = queries, .k = 10})));
        assert_true(counts.fallback == 0 && (tight || counts.reranked < (int64_t)300 * 80));
        voisin_index_release(index);
        voisin_device_release(own);
        free_since(mark);
    }
}

int run_int8_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(int8_misses_no_row_of_spiky_vectors),
        TEST(int8_serves_a_large_k),
        TEST(int8_leaves_crowded_queries_to_a_finer_search),
        TEST(int8_leaves_few_exact_keys_in_tight_clusters),
        TEST(int8_finds_each_crowded_querys_own_cluster),
        HOST_TEST(cuda_keeps_int8_only_where_it_leaves_few_rows),
    };
    return cmocka_run_group_tests_name("int8", tests, NULL, NULL);
}
