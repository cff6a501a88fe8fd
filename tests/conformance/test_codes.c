/* RaBitQ and SQ8 with no whole rows: their specs, their sizes, how good their estimates are, and
 * that those do not depend on how a search is made. */
#include <math.h>
#include <stdio.h>

#include <voisin/contents.h>

#include "conformance/codes.h"

static const struct {
    const char *name;
    int bits;
    double recall; /* At least, at k = 10 among 2,000 normal rows of 96 dimensions. */
    double error;  /* At most, of a decoded row, relative to the row. */
} codecs[] = {
    {"RaBitQ1", 1, 0.30, 0.90},      {"RaBitQ2", 2, 0.58, 0.42},
    {"RaBitQ4", 4, 0.84, 0.12},      {"RaBitQ8", 8, 0.97, 0.01},
    {"SQ8", 8, 0.97, 0.01},          {"PlainRaBitQ4", 4, 0.84, 0.12},
    {"PlainRaBitQ1", 1, 0.25, 0.90}, {"PlainRaBitQ2", 2, 0.53, 0.42},
};

static void code_specs_are_read_as_faiss_spells_them(void **state)
{
    (void)state;
    require_codes();
    const char *names[][2] = {
        {"rabitq", "RaBitQ1"},
        {"ivf16, RABITQ4 , refine( flat )", "IVF16,RaBitQ4,Refine(Flat)"},
        {"SQ8,RFlat", "SQ8,Refine(Flat)"},
        {"RaBitQ,Refine(SQfp16)", "RaBitQ1,Refine(SQfp16)"},
    };
    voisin_index *index = NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        voisin_index_params params = {.dim = 9, .spec = names[i][0]};
        assert_ok(voisin_index_create(device, &params, &index));
        voisin_index_info info = describe(index);
        assert_string_equal(info.spec, names[i][1]);
        assert_int_equal(info.lists, i == 1 ? 16 : 0);
        assert_fails(VOISIN_ERROR_INVALID, "not trained", add(index, as_f32(table_zeros(1, 9))));
        voisin_index_release(index);
    }
    const char *wrong[] = {"RaBitQ3",           "RaBitQ16",          "RaBitQ4,",
                           "SQ8,Refine(SQ8)",   "Flat,Refine(Flat)", "SQ8,Refine(",
                           "SQ8,Refine(Flat),x"};
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_fails(VOISIN_ERROR_UNSUPPORTED, wrong[i],
                     voisin_index_create(device, &(voisin_index_params){.dim = 9, .spec = wrong[i]},
                                         &index));
    voisin_index_params params = {.dim = 9, .spec = "SQ8", .refine_on = VOISIN_REFINE_ON_HOST};
    assert_fails(VOISIN_ERROR_INVALID, "no whole rows",
                 voisin_index_create(device, &params, &index));
}

static void each_codec_reaches_its_recall_within_its_bytes(void **state)
{
    (void)state;
    require_codes();
    voisin_array rows = as_f32(table_normal(2000, 96, 0.5, 1));
    voisin_array queries = as_f32(table_normal(60, 96, 0.5, 1));
    FOR_EACH_METRIC (metric) {
        results truth = search_rows(
            device,
            (voisin_knn_params){.base = rows, .queries = queries, .k = 10, .metric = metric});
        for (size_t i = 0; i < COUNT(codecs); i++) {
            voisin_index *index = filled(
                device, (voisin_index_params){.spec = codecs[i].name, .metric = metric}, rows);
            double recall = recall_of(search_index(index, queries, 10), truth);
            if (recall < codecs[i].recall)
                fail_msg("%s, metric %d: recall %.3f", codecs[i].name, metric, recall);
            size_t bytes = describe(index).bytes;
            assert_ok(voisin_index_reset(index));
            assert_in_range(bytes - describe(index).bytes, 1,
                            2000 * (12 * codecs[i].bits + 16) * 1.05);
            voisin_index_release(index);
        }
    }
}

/* The root mean square of decoded - row, over that of the rows. */
static double decoding_error(voisin_index *index, table rows)
{
    double *decoded = allocate((size_t)(rows.rows * rows.dim), sizeof *decoded);
    voisin_export_params all = {.count = rows.rows,
                                .out_rows =
                                    voisin_array_of(VOISIN_TYPE_F64, decoded, rows.rows, rows.dim)};
    assert_ok(voisin_index_export(index, &all));
    double missed = 0, total = 0;
    for (int64_t i = 0; i < rows.rows * rows.dim; i++) {
        missed += pow(decoded[i] - rows.values[i], 2);
        total += pow(rows.values[i], 2);
    }
    return sqrt(missed / total);
}

static void decoded_rows_are_near_their_originals_in_any_dimension(void **state)
{
    (void)state;
    require_codes();
    const int64_t dims[] = {1, 2, 3, 31, 64, 100, 127, 1100};
    for (size_t d = 0; d < COUNT(dims); d++) {
        table rows = table_normal(50, dims[d], 0, d % 2 ? 1e-9 : 1e9);
        for (size_t i = 0; i < COUNT(codecs); i++) {
            voisin_index_params params = {.spec = codecs[i].name, .metric = (voisin_metric)(i % 2)};
            voisin_index *index = filled(device, params, as_f32(rows));
            double error = decoding_error(index, rows);
            if (!(error <= codecs[i].error))
                fail_msg("%s in %d dimensions: %.4f", codecs[i].name, (int)dims[d], error);
            voisin_index_release(index);
        }
    }
}

/* A file may be written on one device and read on another, so all must rotate rows alike. */
static void codes_mean_the_same_on_the_cpu_up_to_the_longest_rows(void **state)
{
    (void)state;
    require_codes();
    voisin_device *cpu = open_list("cpu", 0);
    const int64_t dims[] = {6, 100, 2051, 4099, VOISIN_MAX_DIM - 1};
    for (size_t i = 0; i < COUNT(codecs); i++) {
        int64_t dim = dims[i % COUNT(dims)];
        table rows = table_normal(6, dim, 0, 1);
        const char *spec = codecs[i < COUNT(dims) ? (i + 4) % COUNT(dims) : i].name;
        for (int from_cpu = 0; from_cpu < 2; from_cpu++) {
            voisin_index_params params = {.spec = spec, .metric = (voisin_metric)(i % 2)};
            voisin_index *made = filled(from_cpu ? cpu : device, params, as_f32(rows));
            voisin_index *read = load(from_cpu ? device : cpu, save(made), VOISIN_SPLIT_AUTO);
            assert_true(fabs(decoding_error(read, rows) - decoding_error(made, rows)) < 1e-5);
            results a = search_index(made, as_f32(rows), 2),
                    b = search_index(read, as_f32(rows), 2);
            for (int64_t at = 0; at < 2 * rows.rows; at++)
                assert_true(fabsf(a.distances[at] - b.distances[at]) < 0.01f * (float)dim);
            voisin_index_release(made);
            voisin_index_release(read);
        }
    }
    voisin_device_release(cpu);
}

static void estimates_are_the_same_in_any_batch_and_for_any_k(void **state)
{
    (void)state;
    require_codes();
    const int64_t dims[] = {5, 128, 300, 1100, 40, 17, 64, 33};
    for (size_t i = 0; i < COUNT(codecs); i++) {
        char spec[32];
        snprintf(spec, sizeof spec, "%s%s", i % 2 ? "" : "IVF7,", codecs[i].name);
        int64_t count = sized(dims[i] > 1000 ? 1500 : 6000, 700);
        table rows = table_blobs(count + 150, dims[i], 5, 1, 1);
        voisin_array queries = as_f32(table_slice(rows, count, 150));
        voisin_index_params params = {.spec = spec, .metric = (voisin_metric)(i % 3), .nprobe = 3};
        voisin_index *index = filled(device, params, as_f32(table_slice(rows, 0, count - 90)));
        assert_ok(add(index, as_f32(table_slice(rows, count - 90, 90))));
        results all = search_index(index, queries, 10);
        queries.rows = 3;
        assert_true(results_equal(search_index(index, queries, 10), results_slice(all, 0, 3)));
        queries.rows = 20;
        results deep = search_index(index, queries, count + 1);
        for (int64_t query = 0; query < 20; query++) {
            assert_memory_equal(deep.ids + query * deep.k, all.ids + query * 10,
                                10 * sizeof(int64_t));
            assert_int_equal(deep.ids[query * deep.k + count], -1);
        }
        voisin_index *loaded = load(device, save(index), VOISIN_SPLIT_AUTO);
        voisin_index *mapped = map(device, save(index));
        assert_true(results_equal(search_index(loaded, queries, 10), results_slice(all, 0, 20)));
        assert_true(results_equal(search_index(mapped, queries, 10), results_slice(all, 0, 20)));
        assert_string_equal(describe(mapped).spec, spec);
        voisin_index_release(mapped);
        voisin_index_release(loaded);
        voisin_index_release(index);
    }
}

static void plain_codes_pass_through_the_layout_of_faiss(void **state)
{
    (void)state;
    require_codes();
    enum {
        ROWS = 200,
        DIM = 21,
        BYTES = 3 + 8 + 20
    };
    voisin_array rows = as_f32(table_blobs(ROWS, DIM, 5, 1, 1));
    FOR_EACH_METRIC (metric) {
        voisin_index *index = filled(
            device, (voisin_index_params){.spec = "IVF3,PlainRaBitQ4", .metric = metric}, rows);
        results before = search_index(index, rows, 5);
        voisin_array codes = voisin_array_of(VOISIN_TYPE_U8, allocate(ROWS, BYTES), ROWS, BYTES);
        int64_t lists[ROWS], ids[ROWS];
        int32_t labels[ROWS];
        assert_ok(voisin_index_export(
            index, &(voisin_export_params){
                       .count = ROWS,
                       .out_codes = codes,
                       .out_ids = voisin_array_of(VOISIN_TYPE_I64, ids, ROWS, 1),
                       .out_lists = voisin_array_of(VOISIN_TYPE_I64, lists, ROWS, 1)}));
        for (int i = 0; i < ROWS; i++)
            labels[i] = (int32_t)lists[i];
        assert_ok(voisin_index_reset(index));
        assert_ok(voisin_index_add(
            index, &(voisin_add_params){.rows = codes,
                                        .ids = voisin_array_of(VOISIN_TYPE_I64, ids, ROWS, 1),
                                        .encoded = true,
                                        .lists = labels}));
        assert_true(results_equal(search_index(index, rows, 5), before));
        voisin_index_release(index);
    }
}

static void equal_codes_are_ordered_by_id(void **state)
{
    (void)state;
    require_codes();
    int64_t count = sized(9000, 1000), *ids = allocate((size_t)count, sizeof *ids);
    table rows = table_blobs(count, 20, 2, 1, 0);
    for (int64_t row = 0; row < count; row++)
        ids[row] = 2 * count - row;
    voisin_index *index = filled(device, (voisin_index_params){.spec = "RaBitQ4"}, as_f32(rows));
    assert_ok(voisin_index_reset(index));
    assert_ok(voisin_index_add(
        index, &(voisin_add_params){.rows = as_f32(rows), .ids = voisin_array_i64(ids, count, 1)}));
    results found = search_index(index, as_f32(table_slice(rows, 0, 40)), 4);
    for (int64_t i = 0; i / 4 < 40; i++)
        assert_int_equal(found.ids[i], count + 2 - i / 4 % 2 + 2 * (i % 4));
    voisin_index_release(index);
}

static void a_filter_leaves_the_estimates_as_they_are(void **state)
{
    (void)state;
    require_codes();
    enum {
        ROWS = 1500,
        QUERIES = 24,
        K = 5
    };
    voisin_array rows = as_f32(table_normal(ROWS, 24, 0, 1));
    voisin_search_params params = {as_f32(table_normal(QUERIES, 24, 0, 1)), ROWS, .nprobe = 6};
    voisin_index *index = filled(device, (voisin_index_params){.spec = "IVF6,RaBitQ2"}, rows);
    results all = ask(index, params);
    voisin_filter *filters[QUERIES];
    for (int64_t query = 0; query < QUERIES; query++)
        assert_ok(
            voisin_filter_from_range(query, query % 2 ? query + 9 : ROWS / 2, &filters[query]));
    params.k = K;
    params.filters = filters;
    results some = ask(index, params);
    for (int64_t query = 0; query < QUERIES; query++) {
        for (int64_t at = query * ROWS, rank = query * K; rank < (query + 1) * K; at++) {
            if (all.ids[at] < query || all.ids[at] > (query % 2 ? query + 9 : ROWS / 2))
                continue;
            assert_int_equal(some.ids[rank], all.ids[at]);
            assert_true(some.distances[rank++] == all.distances[at]);
        }
        voisin_filter_release(filters[query]);
    }
    voisin_index_release(index);
}

static void rows_beyond_the_range_of_codes_are_refused_by_number(void **state)
{
    (void)state;
    require_codes();
    table rows = table_normal(40, 16, 0, 1), tiny = table_normal(40, 16, 0, 1e-25);
    FOR_EACH_METRIC (metric) {
        voisin_index_params params = {.spec = "RaBitQ4", .metric = metric};
        row_at(rows, 17)[3] = 1;
        voisin_index *index = filled(device, params, as_f32(rows));
        row_at(rows, 17)[3] = 3e38;
        if (metric == VOISIN_METRIC_COSINE)
            assert_ok(add(index, as_f32(rows)));
        else
            assert_fails(VOISIN_ERROR_INVALID, "row 17 is out of range", add(index, as_f32(rows)));
        assert_int_equal(voisin_index_count(index), metric == VOISIN_METRIC_COSINE ? 80 : 40);
        assert_ok(voisin_index_reset(index));
        assert_fails(VOISIN_ERROR_INVALID, "none to train on",
                     voisin_index_train(
                         index, &(voisin_train_params){.rows = as_f32(table_slice(tiny, 0, 0))}));
        assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = as_f32(tiny)}));
        if (metric == VOISIN_METRIC_L2) {
            assert_fails(VOISIN_ERROR_INVALID, "row 0 is out of range", add(index, as_f32(tiny)));
        } else {
            assert_ok(add(index, as_f32(tiny)));
            voisin_knn_params exact = {as_f32(tiny), as_f32(rows), 5, .metric = metric};
            assert_true(
                recall_of(search_index(index, exact.queries, 5), search_rows(device, exact)) > 0.8);
        }
        voisin_index_release(index);
    }
}

/* In 3 dimensions, a tree finds the lists to probe. */
static void a_filter_that_allows_no_row_of_codes_gives_no_result(void **state)
{
    (void)state;
    require_codes();
    const int64_t absent = 99999;
    voisin_filter *none;
    assert_ok(voisin_filter_from_ids(&absent, 1, &none));
    voisin_filter *own[] = {none, none, NULL};
    for (int64_t dim = 3; dim <= 20; dim += 17) {
        table rows = table_normal(1200, dim, 0, 1);
        voisin_index *index =
            filled(device, (voisin_index_params){.spec = "IVF8,SQ8"}, as_f32(rows));
        voisin_array queries = as_f32(table_slice(rows, 0, 3));
        results shared = ask(index, (voisin_search_params){queries, .k = 2, .filter = none});
        results each = ask(index, (voisin_search_params){queries, .k = 2, .filters = own});
        for (int i = 0; i < 6; i++)
            assert_true(shared.ids[i] == -1 && (each.ids[i] == -1) == (i < 4));
        voisin_index_release(index);
    }
    voisin_filter_release(none);
}

int run_code_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(code_specs_are_read_as_faiss_spells_them),
        TEST(each_codec_reaches_its_recall_within_its_bytes),
        TEST(decoded_rows_are_near_their_originals_in_any_dimension),
        TEST(codes_mean_the_same_on_the_cpu_up_to_the_longest_rows),
        TEST(estimates_are_the_same_in_any_batch_and_for_any_k),
        TEST(plain_codes_pass_through_the_layout_of_faiss),
        TEST(equal_codes_are_ordered_by_id),
        TEST(a_filter_leaves_the_estimates_as_they_are),
        TEST(a_filter_that_allows_no_row_of_codes_gives_no_result),
        TEST(rows_beyond_the_range_of_codes_are_refused_by_number),
    };
    return cmocka_run_group_tests_name("codes", tests, NULL, NULL);
}
