/* The counts of a search. Results are exact on every path, so only these tests notice a screen that
 * has stopped ruling rows out, or a search that takes the fallback when it need not. */
#include <inttypes.h>

#include "conformance/model.h"

#define ROWS 16000
#define DIM 32
#define LISTS 8
#define BATCH 70 /* Enough queries for voisin_knn to make a screen on every device. */

static bool is_on(voisin_device_kind kind)
{
    return voisin_device_describe(device)->kind == kind;
}

/* Whether a search should use a screen, by the rules in docs/internals/kernels-*.md. `spec` is NULL
 * for voisin_knn. */
static bool expects_screen(const char *spec, int64_t queries)
{
    if (!is_on(VOISIN_DEVICE_CUDA))
        return spec || queries > 1 || is_on(VOISIN_DEVICE_VULKAN);
    const char *path = getenv("VOISIN_CUDA_PATH");
    if (path && *path)
        return strcmp(path, "few") == 0 ? !spec || strcmp(spec, "Flat") == 0
                                        : screens_gathered_rows();
    return screens_gathered_rows() && (queries > 1 || (spec && strncmp(spec, "IVF", 3) != 0));
}

/* Whether queries among too many near-identical rows stay off the fallback. */
static bool spares_crowds(const char *spec, int64_t queries)
{
    const char *path = getenv("VOISIN_CUDA_PATH");
    return expects_screen(spec, queries) &&
           !(is_on(VOISIN_DEVICE_CUDA) && path && strcmp(path, "few") == 0);
}

/* The CPU does not screen a small search. */
static int64_t worth_screening(int64_t count, int64_t on_software)
{
    return is_on(VOISIN_DEVICE_CPU) ? count : sized(count, on_software);
}

static void assert_counts(bool as_expected, const char *what, voisin_search_counts counts)
{
    if (!as_expected)
        fail_with("%s: %" PRIu64 " screened, %" PRIu64 " reranked, %" PRIu64 " fallback", what,
                  counts.screened, counts.reranked, counts.fallback);
}

/* On ordinary data, a screen sees every pair and keeps the results and few others. */
static void assert_ordinary(const char *spec, int64_t queries, int64_t k, voisin_search_counts got)
{
    uint64_t pairs = (uint64_t)queries * ROWS;
    bool screened = got.screened == pairs && got.fallback == 0 &&
                    got.reranked >= (uint64_t)(queries * k) && got.reranked <= pairs / 5;
    bool unscreened = got.screened == 0 && got.reranked == 0 && got.fallback == pairs;
    assert_counts(expects_screen(spec, queries) ? screened : unscreened, spec ? spec : "knn", got);
}

static voisin_index *filled(voisin_device *on, voisin_index_params params, voisin_array rows)
{
    voisin_index *index;
    params.dim = rows.cols;
    assert_ok(voisin_index_create(on, &params, &index));
    if (strncmp(params.spec, "IVF", 3) == 0)
        assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = rows, .rounds = 2}));
    assert_ok(add(index, rows));
    fill_screen(index);
    return index;
}

static void search_counted(voisin_index *index, voisin_search_params params,
                           voisin_search_counts *counts)
{
    params.out_ids = ids_of(results_create(params.queries.rows, params.k));
    params.counts = counts;
    assert_ok(voisin_index_search(index, &params));
}

static voisin_search_counts counts_of(voisin_index *index, voisin_search_params params)
{
    voisin_search_counts counts = {0};
    search_counted(index, params, &counts);
    return counts;
}

static voisin_search_counts knn_counts(voisin_knn_params params)
{
    voisin_search_counts counts = {0};
    params.counts = &counts;
    search_rows(device, params);
    return counts;
}

/* One query and a batch, at k = 10 and 100. `spec` is NULL for voisin_knn. */
static void check_ordinary(const char *spec, voisin_metric metric, voisin_type type)
{
    size_t mark = allocation_mark();
    voisin_array rows = table_encode(table_normal(ROWS, DIM, 0, 1), type, 0);
    voisin_array queries = table_encode(table_normal(BATCH, DIM, 0, 1), type, 0);
    bool lists = spec && strncmp(spec, "IVF", 3) == 0;
    voisin_index_params params = {.spec = spec, .metric = metric, .nprobe = lists ? LISTS : 0};
    voisin_index *index = spec ? filled(device, params, rows) : NULL;
    for (int64_t k = 10; k <= 100; k *= 10) {
        for (int batch = 0; batch < 2; batch++) {
            queries.rows = batch ? worth_screening(BATCH, 4) : 1;
            assert_ordinary(
                spec, queries.rows, k,
                index ? counts_of(index, (voisin_search_params){.queries = queries, .k = k})
                      : knn_counts((voisin_knn_params){
                            .base = rows, .queries = queries, .k = k, .metric = metric}));
        }
    }
    voisin_index_release(index);
    free_since(mark);
}

static void counts_show_that_ordinary_data_is_screened(void **state)
{
    (void)state;
    static const char *const specs[] = {NULL, "Flat", "SQfp16", "IVF8,Flat", "IVF8,SQfp16"};
    for (size_t i = 0; i < COUNT(specs); i++) {
        FOR_EACH_METRIC (metric) {
            check_ordinary(specs[i], metric, VOISIN_TYPE_F32);
            check_ordinary(specs[i], metric, VOISIN_TYPE_F64);
        }
    }
}

static void counts_cover_only_the_lists_that_are_probed(void **state)
{
    (void)state;
    voisin_index *index =
        filled(device, (voisin_index_params){.spec = "IVF8,Flat", .nprobe = LISTS / 2},
               as_f32(table_normal(ROWS, DIM, 0, 1)));
    voisin_search_params params = {.queries = as_f32(table_normal(20, DIM, 0, 1)), .k = 10};
    voisin_search_counts got = counts_of(index, params);
    voisin_index_release(index);
    bool screened = expects_screen("IVF8,Flat", 20);
    assert_in_range(screened ? got.screened : got.fallback, 20 * ROWS / 4, 20 * ROWS * 3 / 4);
    assert_int_equal(screened ? got.fallback : got.screened, 0);
}

/* Two clusters far apart, each too tight for any screen to tell its rows apart by inner product. */
static void counts_show_rows_that_no_screen_can_separate(void **state)
{
    (void)state;
    table rows = table_normal(8192, DIM, 1, 1e-7);
    for (int64_t i = 0; i < rows.rows * DIM; i++)
        rows.values[i] *= i / DIM % 2 && i % 2 ? -1 : 1;
    table queries = table_normal(6, DIM, 1, 0.1);
    voisin_index *index = index_of(table_encode(rows, VOISIN_TYPE_F64, 0), VOISIN_METRIC_IP);
    voisin_search_counts got =
        counts_of(index, (voisin_search_params){.queries = as_f32(queries), .k = 10});
    voisin_index_release(index);
    uint64_t pairs = (uint64_t)(rows.rows * queries.rows);
    assert_counts(got.screened == (expects_screen("Flat", queries.rows) ? pairs : 0), "all", got);
    assert_counts(spares_crowds("Flat", queries.rows) ? got.reranked >= pairs / 4 && !got.fallback
                                                      : got.fallback == pairs,
                  "crowded", got);
}

/* Searches a model, checks its answers, and returns the counts of the same search. */
static voisin_search_counts check_counted(model *m, question asked)
{
    model_search(m, asked);
    voisin_search_params params = {
        .queries = as_f32(asked.queries), .k = asked.k, .nprobe = asked.nprobe};
    return counts_of(m->index, params);
}

/* Row i is near centre i % centres, by `spread`, or is an ordinary row if that centre is past the
 * table's last. */
static table crowded(int64_t count, table centres, int64_t period, double spread)
{
    table rows = table_normal(count, centres.dim, 0, 1);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < rows.dim && i % period < centres.rows; j++)
            row_at(rows, i)[j] = row_at(centres, i % period)[j] + spread * row_at(rows, i)[j];
    return rows;
}

/* Half the rows are copies of two. Some queries are at those two, some near them, and some not. */
static void thousands_of_duplicates_cost_about_as_much_as_a_few(void **state)
{
    (void)state;
    int64_t count = worth_screening(ROWS, 2000);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        FOR_EACH_METRIC (metric) {
            size_t mark = allocation_mark();
            table centres = table_normal(2, DIM, 0, 3), rows = crowded(count, centres, 4, 0);
            table queries = crowded(worth_screening(BATCH, 8), centres, 3, 0.1);
            memcpy(queries.values, centres.values, 2 * sizeof(double) * DIM);
            bool own_ids = (i + metric) % 2;
            model m = model_of(kinds[i], metric, rows, own_ids ? ids_below(count, count) : NO_IDS);
            m.every = 5;
            voisin_search_counts got = check_counted(&m, (question){queries, .k = 10, .nprobe = 6});
            /* The lists of SQfp16 on CUDA interleave the rows. */
            bool collapses = !(is_on(VOISIN_DEVICE_CUDA) && strcmp(kinds[i], "SQfp16") == 0);
            uint64_t most = (uint64_t)(queries.rows * (collapses ? count / 10 : count));
            assert_counts(!spares_crowds(kinds[i], queries.rows) ||
                              (got.fallback == 0 && got.reranked <= most),
                          kinds[i], got);

            /* The first copies are now removed, or are refused by a filter. */
            table few = table_slice(queries, 0, 6);
            model_remove(&m, ids_from(0, count / 8, 1), false);
            model_search(&m, (question){few, .k = 10, .nprobe = 6});
            model_search(&m, (question){few, .type = VOISIN_TYPE_F64, .k = 300, .nprobe = 6,
                                        .allow = ids_from(count / 4, count / 4, 3)});
            voisin_index_release(m.index);
            free_since(mark);
        }
    }
}

/* Each cluster is a thousand times tighter than the distances between them. */
static void a_query_in_a_tight_cluster_scores_no_other_cluster_again(void **state)
{
    (void)state;
    enum {
        CLUSTERS = 4
    };
    int64_t count = worth_screening(ROWS, 2000);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        FOR_EACH_METRIC (metric) {
            size_t mark = allocation_mark();
            table centres = table_normal(CLUSTERS, DIM, 0, 100);
            table rows = crowded(count, centres, CLUSTERS, 0.1);
            bool counted = metric == VOISIN_METRIC_L2 && i == 0;
            table queries =
                crowded(worth_screening(counted ? 1100 : BATCH, 8), centres, CLUSTERS, 0.1);
            model m = model_of(kinds[i], metric, rows, NO_IDS);
            m.every = 47;
            question asked = {queries, .k = metric == VOISIN_METRIC_IP ? 50 : 10, .nprobe = 6};
            voisin_search_counts got = check_counted(&m, asked);
            /* On CUDA, a few sets of queries lie across two clusters. */
            uint64_t most = (uint64_t)(queries.rows * (counted ? count * 2 / CLUSTERS : count));
            assert_counts(!spares_crowds(kinds[i], queries.rows) ||
                              (got.fallback == 0 && got.reranked <= most),
                          kinds[i], got);
            voisin_index_release(m.index);
            free_since(mark);
        }
    }
}

/* Inner product has no tree, and only Vulkan screens rows of three dimensions. */
static void counts_show_the_fallback_for_points_and_nothing_for_a_tree(void **state)
{
    (void)state;
    voisin_knn_params params = {.base = as_f32(table_normal(3000, 3, 0, 1)),
                                .queries = as_f32(table_normal(500, 3, 0, 1)),
                                .k = 5,
                                .metric = VOISIN_METRIC_IP};
    voisin_search_counts got = knn_counts(params);
    assert_int_equal(got.screened + got.fallback, 3000 * 500);
    assert_int_equal(is_on(VOISIN_DEVICE_VULKAN) ? got.fallback : got.screened, 0);
    params.metric = VOISIN_METRIC_L2;
    got = knn_counts(params);
    assert_int_equal(got.screened + got.reranked + got.fallback, 0);
}

/* A filter of many rows, and one of so few that back ends fetch them one by one. */
static void counts_include_every_allowed_row(void **state)
{
    (void)state;
    voisin_index *index = index_of(as_f32(table_normal(ROWS, DIM, 0, 1)), VOISIN_METRIC_L2);
    voisin_search_params params = {.queries = as_f32(table_normal(8, DIM, 0, 1)), .k = 10};
    int64_t *ids = allocate(ROWS, sizeof *ids);
    for (int64_t step = 2; step <= 200; step *= 10) {
        for (int64_t i = 0; i < ROWS / step; i++)
            ids[i] = i * step;
        params.allow = voisin_array_i64(ids, ROWS / step, 1);
        voisin_search_counts got = counts_of(index, params);
        assert_in_range(got.screened + got.fallback, 8 * (ROWS / step), 8 * ROWS);
        assert_in_range(got.reranked + got.fallback, 8 * 10, 8 * ROWS);
    }
    voisin_index_release(index);
}

static void counts_add_over_calls_and_devices(void **state)
{
    (void)state;
    voisin_array rows = as_f32(table_normal(ROWS, DIM, 0, 1));
    voisin_search_params params = {.queries = as_f32(table_normal(400, DIM, 0, 1)), .k = 10};
    params.queries.rows = worth_screening(400, 20);
    voisin_device *several = open_list("#,cpu", 0);
    for (voisin_split split = VOISIN_SPLIT_REPLICAS; split <= VOISIN_SPLIT_SHARDS; split++) {
        voisin_index *index =
            filled(several, (voisin_index_params){.spec = "Flat", .split = split}, rows);
        voisin_search_counts sum = {0};
        for (int64_t calls = 1; calls <= 2; calls++) {
            uint64_t reranked = sum.reranked;
            search_counted(index, params, &sum);
            assert_int_equal(sum.screened + sum.fallback, calls * params.queries.rows * ROWS);
            assert_true(sum.reranked > reranked || !expects_screen("Flat", params.queries.rows));
        }
        voisin_index_release(index);
    }
    voisin_device_release(several);
}

int run_count_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(counts_show_that_ordinary_data_is_screened),
        TEST(counts_cover_only_the_lists_that_are_probed),
        TEST(counts_show_rows_that_no_screen_can_separate),
        TEST(thousands_of_duplicates_cost_about_as_much_as_a_few),
        TEST(a_query_in_a_tight_cluster_scores_no_other_cluster_again),
        TEST(counts_show_the_fallback_for_points_and_nothing_for_a_tree),
        TEST(counts_include_every_allowed_row),
        TEST(counts_add_over_calls_and_devices),
    };
    return cmocka_run_group_tests_name("counts", tests, NULL, NULL);
}
