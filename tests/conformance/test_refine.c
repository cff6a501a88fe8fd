/* Codes with whole rows to rerank from. With a recall of 1, every search must give the bits that a
 * flat index of those rows gives, so no true neighbour may fall outside the proven bound. */
#include <math.h>
#include <stdio.h>

#include <voisin/contents.h>
#include <voisin/radius.h>

#include "conformance/codes.h"

#define QUERIES 40

/* An index with Refine, and a flat one of the same rows. */
typedef struct twins {
    voisin_index *coded, *flat;
} twins;

/* Whole rows on a GPU's host get the CPU's keys, which may differ from the GPU's in the last bit.
 * So the flat index is on the device that reranks. */
static twins twins_of(voisin_device *on, voisin_index_params params, voisin_array rows)
{
    voisin_device *holder = params.refine_on == VOISIN_REFINE_ON_HOST ? open_list("cpu", 0) : NULL;
    voisin_index_params flat = {.spec = strstr(params.spec, "SQfp16") ? "SQfp16" : "Flat",
                                .metric = params.metric};
    twins pair = {filled(on, params, rows), filled(holder ? holder : device, flat, rows)};
    voisin_device_release(holder);
    return pair;
}

static void release(twins pair)
{
    voisin_index_release(pair.coded);
    voisin_index_release(pair.flat);
}

static voisin_search_counts assert_same(twins pair, voisin_search_params params)
{
    voisin_search_counts counts = {0};
    results expected = ask(pair.flat, params);
    params.recall = 1;
    params.counts = &counts;
    assert_true(results_equal(ask(pair.coded, params), expected));
    return counts;
}

/* The last QUERIES rows are the queries. */
static table hard_data(int shape, int64_t count, int64_t dim)
{
    table data = shape == 0   ? table_normal(count, dim, 1e4, 1)
                 : shape == 1 ? table_blobs(count, dim, 6, 100, 0.01)
                 : shape == 2 ? table_blobs(count, dim, 4, 1, 0)
                              : table_normal(count, dim, 0, 1);
    for (int64_t row = 0; row < count && shape >= 3; row++) {
        double gain = shape == 3 ? pow(10, 24 * random_uniform() - 12) : row % 7 > 0;
        for (int64_t j = 0; j < dim; j++)
            row_at(data, row)[j] = gain * (shape == 4 && j % 2 ? 5 : row_at(data, row)[j]);
    }
    row_at(data, count - 1)[0] = 1e30;
    row_at(data, count - 2)[0] = NAN;
    memset(row_at(data, count - 3), 0, (size_t)dim * sizeof(double));
    return data;
}

static void no_true_neighbour_falls_outside_the_proven_bound(void **state)
{
    (void)state;
    require_codes();
    const char *codes[] = {"RaBitQ4", "IVF4,RaBitQ4", "IVF4,RaBitQ8", "SQ8", "IVF4,RaBitQ2"};
    const int64_t dims[] = {1, 7, 48, 130}, count = sized(1200, 300);
    for (int trial = 0; trial < 15 * sized(2, 1); trial++) {
        size_t mark = allocation_mark();
        char spec[48];
        snprintf(spec, sizeof spec, "%s,Refine(Flat)", codes[random_below(COUNT(codes))]);
        table data = hard_data(trial % 5, count + QUERIES, dims[random_below(COUNT(dims))]);
        voisin_index_params params = {
            .spec = spec, .metric = (voisin_metric)(trial % 3), .refine_on = 1 + random_below(2)};
        twins pair = twins_of(device, params, as_f32(table_slice(data, 0, count)));
        assert_same(pair, (voisin_search_params){as_f32(table_slice(data, count, QUERIES)),
                                                 .k = trial % 2 ? 10 : 1});
        release(pair);
        free_since(mark);
    }
}

static void the_bound_leaves_few_rows_to_rerank(void **state)
{
    (void)state;
    require_codes();
    int64_t count = sized(20000, 3000);
    table data = table_blobs(count + QUERIES, 64, count / 50, 1, 0.4);
    voisin_search_params params = {as_f32(table_slice(data, count, QUERIES)), .k = 10};
    FOR_EACH_METRIC (metric) {
        voisin_index_params settings = {.spec = "IVF16,RaBitQ4,Refine(Flat)", .metric = metric};
        twins pair = twins_of(device, settings, as_f32(table_slice(data, 0, count)));
        voisin_search_counts exact = assert_same(pair, params), usual = {0};
        assert_in_range(exact.reranked, 10 * QUERIES, 100 * QUERIES);
        assert_int_equal(exact.fallback, 0);
        voisin_search_params counted = params;
        counted.counts = &usual;
        assert_true(recall_of(ask(pair.coded, counted), ask(pair.flat, params)) >= 0.94);
        assert_true(usual.reranked < exact.reranked && usual.screened < exact.screened);
        release(pair);
    }
}

static void one_bit_with_refine_reaches_the_recall_that_is_asked_for(void **state)
{
    (void)state;
    require_codes();
    int64_t count = sized(5000, 1500);
    voisin_search_params params = {as_f32(table_normal(100, 48, 0, 1)), .k = 10};
    twins pair = twins_of(device, (voisin_index_params){.spec = "RaBitQ1,Refine(Flat)"},
                          as_f32(table_normal(count, 48, 0, 1)));
    results truth = ask(pair.flat, params);
    assert_true(recall_of(ask(pair.coded, params), truth) >= 0.97);
    assert_same(pair, params);
    params.recall = 0.999;
    assert_true(recall_of(ask(pair.coded, params), truth) >= 0.999);
    params.out_ids = ids_of(truth);
    params.nprobe = 1;
    assert_fails(VOISIN_ERROR_INVALID, "not both", voisin_index_search(pair.coded, &params));
    params.recall = 95;
    assert_fails(VOISIN_ERROR_INVALID, "recall is 95", voisin_index_search(pair.coded, &params));
    release(pair);
}

/* Rounding in the rotation is then larger than the codes' own error. */
static void the_default_recall_holds_far_from_the_origin(void **state)
{
    (void)state;
    require_codes();
    FOR_EACH_METRIC (metric) {
        double offset = metric == VOISIN_METRIC_COSINE ? 1e3 : 1e6;
        voisin_search_params params = {as_f32(table_normal(sized(100, 10), 33, offset, 1)),
                                       .k = 10};
        twins pair = twins_of(
            device, (voisin_index_params){.spec = "RaBitQ4,Refine(Flat)", .metric = metric},
            as_f32(table_normal(sized(2500, 500), 33, offset, 1)));
        assert_true(recall_of(ask(pair.coded, params), ask(pair.flat, params)) >= 0.97);
        release(pair);
    }
}

static void thousands_of_duplicates_are_still_ordered_by_id(void **state)
{
    (void)state;
    require_codes();
    int64_t count = sized(20000, 2000);
    table data = table_normal(count, 16, 0, 1);
    for (int64_t row = 3; row < count; row += 2)
        memcpy(row_at(data, row), row_at(data, 1), 16 * sizeof(double));
    for (uint64_t where = VOISIN_REFINE_ON_DEVICE; where <= VOISIN_REFINE_ON_HOST; where++) {
        voisin_index_params params = {
            .spec = "RaBitQ4,Refine(Flat)", .refine_on = where, .scratch_bytes = 300000};
        twins pair = twins_of(device, params, as_f32(data));
        assert_same(pair, (voisin_search_params){as_f32(table_slice(data, 0, 9)), .k = 3});
        release(pair);
    }
}

static void assert_same_under_filters(twins pair, voisin_search_params params, int64_t *ids,
                                      int64_t count)
{
    voisin_filter *filters[QUERIES];
    for (int64_t query = 0; query < QUERIES; query++)
        assert_ok(
            voisin_filter_from_ids(ids + query, query % 3 ? count - QUERIES : 4, &filters[query]));
    assert_same(pair, params);
    params.allow = voisin_array_i64(ids, count / 2, 1);
    assert_same(pair, params);
    params.allow = (voisin_array){0};
    params.filter = filters[1];
    assert_same(pair, params);
    params.filter = NULL;
    params.filters = filters;
    assert_same(pair, params);
    for (int64_t query = 0; query < QUERIES; query++)
        voisin_filter_release(filters[query]);
}

static void assert_same_rows_and_matches(twins pair, voisin_array queries, int64_t *ids)
{
    voisin_matches *matches[2];
    double *rows[2];
    results nearest = search_index(pair.flat, queries, 8);
    for (int i = 0; i < 2; i++) {
        voisin_index *index = i ? pair.flat : pair.coded;
        voisin_radius_params within = {queries, nearest.distances[7], .recall = 1};
        assert_ok(voisin_index_search_radius(index, &within, &matches[i]));
        rows[i] = allocate(9 * (size_t)queries.cols, sizeof(double));
        voisin_fetch_params fetch = {
            voisin_array_i64(ids, 9, 1),
            .out_rows = voisin_array_of(VOISIN_TYPE_F64, rows[i], 9, queries.cols)};
        assert_ok(voisin_index_fetch(index, &fetch));
    }
    assert_memory_equal(rows[0], rows[1], 9 * (size_t)queries.cols * sizeof(double));
    assert_memory_equal(matches[0]->offsets, matches[1]->offsets, (QUERIES + 1) * sizeof(int64_t));
    assert_memory_equal(matches[0]->ids, matches[1]->ids,
                        (size_t)matches[1]->offsets[QUERIES] * sizeof(int64_t));
    voisin_matches_release(matches[0]);
    voisin_matches_release(matches[1]);
}

static void replace(voisin_index **index, voisin_index *with)
{
    voisin_index_release(*index);
    *index = with;
}

static void go_through_changes(voisin_device *on, voisin_index_params params, voisin_type later)
{
    const int64_t count = sized(1600, 400), dim = 19;
    table data = table_blobs(count, dim, 3, 1, 1), more = table_blobs(count, dim, 9, 1, 1e-3);
    twins pair = twins_of(on, params, as_f32(data));
    int64_t *ids = allocate((size_t)count, sizeof *ids);
    for (int64_t i = 0; i < count; i++)
        ids[i] = 3 * (count - i);
    voisin_search_params search = {table_encode(table_slice(more, 0, QUERIES), later, 0), .k = 6};
    replace(&pair.coded, map(on, save(pair.coded)));
    assert_same(pair, search);
    for (int i = 0; i < 2; i++)
        assert_ok(
            voisin_index_upsert(i ? pair.flat : pair.coded,
                                &(voisin_add_params){.rows = table_encode(more, later, 0),
                                                     .ids = voisin_array_i64(ids, count, 1)}));
    assert_same_under_filters(pair, search, ids, count);
    for (int i = 0; i < 2; i++) /* Enough to have the index compacted. */
        assert_ok(voisin_index_remove(
            i ? pair.flat : pair.coded,
            &(voisin_remove_params){.ids = voisin_array_i64(ids + count / 2, count / 2, 1)}, NULL));
    assert_same(pair, search);
    replace(&pair.coded, load(on, save(pair.coded), params.split));
    assert_same(pair, search);
    assert_same_rows_and_matches(pair, search.queries, ids);
    release(pair);
}

static void refined_indexes_stay_exact_through_changes_filters_and_files(void **state)
{
    (void)state;
    require_codes();
    const char *specs[] = {"IVF5,RaBitQ4,Refine(Flat)", "SQ8,Refine(SQfp16)",
                           "RaBitQ2,Refine(Flat)"};
    for (int i = 0; i < 6; i++) {
        voisin_index_params params = {
            .spec = specs[i / 2], .metric = (voisin_metric)(i % 3), .refine_on = 1u + i % 2};
        go_through_changes(device, params, i < 2 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32);
    }
}

static void refined_replicas_and_shards_are_exact(void **state)
{
    (void)state;
    require_codes();
    voisin_device *both = open_list("#,#", 0);
    for (int i = 0; i < 2; i++) {
        voisin_index_params params = {.spec = "IVF3,RaBitQ4,Refine(Flat)",
                                      .split = i ? VOISIN_SPLIT_SHARDS : VOISIN_SPLIT_REPLICAS,
                                      .refine_on = 1u + i};
        go_through_changes(both, params, VOISIN_TYPE_F32);
    }
    voisin_device_release(both);
}

/* A CPU has no other memory than the host's, so its rows are in a mapped file. */
static void an_exact_search_covers_rows_four_times_the_budget(void **state)
{
    (void)state;
    require_codes();
    const int64_t count = sized(32768, 16384), dim = 128;
    table data = table_blobs(count + 8, dim, count / 40, 1, 0.3);
    voisin_index_params params = {.spec = "RaBitQ4,Refine(Flat)",
                                  .refine_on = VOISIN_REFINE_ON_HOST};
    voisin_array rows = as_f32(table_slice(data, 0, count));
    voisin_device *small =
        open_again((voisin_device_params){.memory_budget = (size_t)(count * dim)});
    bool on_cpu = voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU;
    twins pair = twins_of(on_cpu ? device : small, params, rows);
    voisin_search_params search = {as_f32(table_slice(data, count, 8)), .k = 10};
    assert_same(pair, search);
    saved file = save(pair.coded);
    replace(&pair.coded, NULL);
    pair.coded = map(small, file);
    assert_same(pair, search);
    voisin_index_info info;
    assert_ok(voisin_index_describe(pair.coded, &info));
    assert_int_equal(info.host_bytes, on_cpu ? 0 : count * dim * 4);
    release(pair);
    voisin_device_release(small);
}

int run_refine_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_true_neighbour_falls_outside_the_proven_bound),
        TEST(the_bound_leaves_few_rows_to_rerank),
        HOST_TEST(one_bit_with_refine_reaches_the_recall_that_is_asked_for),
        TEST(the_default_recall_holds_far_from_the_origin),
        TEST(thousands_of_duplicates_are_still_ordered_by_id),
        TEST(refined_indexes_stay_exact_through_changes_filters_and_files),
        HOST_TEST(refined_replicas_and_shards_are_exact),
        HOST_TEST(an_exact_search_covers_rows_four_times_the_budget),
    };
    return cmocka_run_group_tests_name("refine", tests, NULL, NULL);
}
