/* PQ, and FAISS's scalar quantizers: a search is exact for the rows as they are decoded, the
 * encoder takes the nearest entries, and the codebook survives files and copies. */
#include <math.h>
#include <stdio.h>

#include <voisin/contents.h>

#include "conformance/codes.h"

static void require_pq(void)
{
    voisin_index *index = NULL;
    voisin_status status =
        voisin_index_create(device, &(voisin_index_params){.dim = 1, .spec = "PQ1"}, &index);
    voisin_index_release(index);
    if (status == VOISIN_ERROR_UNSUPPORTED)
        skip();
}

static table decoded_rows(voisin_index *index)
{
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    table rows = table_zeros(info.count, info.dim);
    voisin_export_params all = {
        .count = info.count,
        .out_rows = voisin_array_of(VOISIN_TYPE_F64, rows.values, info.count, info.dim)};
    assert_ok(voisin_index_export(index, &all));
    return rows;
}

/* Many queries at once and one alone take different paths. */
static void check_like_flat(voisin_index *index, voisin_metric metric, table queries, int64_t k)
{
    voisin_index *flat = index_of(as_f32(decoded_rows(index)), metric);
    results expected = search_index(flat, as_f32(queries), k);
    voisin_search_params all = {.queries = as_f32(queries), .k = k, .nprobe = 1000};
    assert_true(results_equal(ask(index, all), expected));
    all.queries = as_f32(table_slice(queries, 1, 1));
    assert_true(results_equal(ask(index, all), results_slice(expected, 1, 1)));
    voisin_index_release(flat);
}

static void pq_gives_the_bits_of_a_flat_search_of_its_decoded_rows(void **state)
{
    (void)state;
    require_pq();
    const struct {
        const char *spec;
        int64_t dim;
    } cases[] = {
        {"PQ8", 32},        {"IVF6,PQ5", 40},  {"IVF6,PQ12x4", 24},  {"PQ7x4", 21},
        {"IVF3,PQ5x7", 15}, {"PQ2x3", 144},    {"IVF6,QT_8bit", 27}, {"QT_6bit", 16},
        {"QT_4bit", 264},   {"IVF2,PQ1x1", 2}, {"PQ3x2", 3},         {"IVF3,QT_6bit", 43},
        {"QT_6bit", 7},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        size_t mark = allocation_mark();
        table all = table_blobs(sized(1300, 330), cases[i].dim, 9, 2, 1);
        voisin_array rows = as_f32(table_slice(all, 30, all.rows - 30));
        FOR_EACH_METRIC (metric) {
            voisin_index *index = filled(
                device, (voisin_index_params){.spec = cases[i].spec, .metric = metric}, rows);
            assert_ok(add(index, as_f32(table_slice(all, 0, 7))));
            check_like_flat(index, metric, table_slice(all, 0, sized(30, 4)), i % 2 ? 10 : 70);
            voisin_index_release(index);
        }
        free_since(mark);
    }
}

static void pq_is_exact_for_rows_and_queries_of_any_scale(void **state)
{
    (void)state;
    require_pq();
    const char *specs[] = {"IVF3,PQ4x5", "IVF3,PQ8x4", "QT_8bit"};
    /* The rows' centre and spread, and the queries' spread. */
    const double scales[][3] = {{1e4, 1, 1},   {0, 1e14, 1e14}, {0, 1e-13, 1e-13}, {0, 1, 1e30},
                                {0, 1, 1e-30}, {0, 1e6, 1e6},   {5, 0, 1}};
    for (size_t i = 0; i < COUNT(specs) * COUNT(scales); i++) {
        const double *scale = scales[i / COUNT(specs)];
        voisin_array rows = as_f32(table_normal(sized(600, 100), 16, scale[0], scale[1]));
        FOR_EACH_METRIC (metric) {
            voisin_index_params params = {.spec = specs[i % COUNT(specs)], .metric = metric};
            voisin_index *index = filled(device, params, rows);
            check_like_flat(index, metric, table_normal(sized(20, 3), 16, scale[0], scale[2]), 5);
            voisin_index_release(index);
        }
    }
}

/* Entries of small integers make many keys tie, and half of the rows are one of two. */
static void pq_is_exact_where_rows_and_keys_tie(void **state)
{
    (void)state;
    require_pq();
    table book = table_normal(16, 20, 0, 1), all = table_normal(sized(3000, 400), 20, 0, 1);
    for (int64_t i = 0; i < all.rows * all.dim; i++)
        all.values[i] = round(all.values[i]);
    for (int64_t i = 0; i < book.rows * book.dim; i++)
        book.values[i] = book.values[i] > 0;
    for (int64_t row = 2; row < all.rows; row += 2)
        memcpy(row_at(all, row), row_at(all, row % 3 == 0), (size_t)all.dim * sizeof(double));
    FOR_EACH_METRIC (metric) {
        voisin_index_params params = {.dim = all.dim, .spec = "PQ10x4", .metric = metric};
        voisin_index *index = NULL;
        assert_ok(voisin_index_create(device, &params, &index));
        assert_ok(voisin_index_train(index, &(voisin_train_params){.codebook = as_f32(book)}));
        assert_ok(add(index, as_f32(all)));
        check_like_flat(index, metric, table_slice(all, 0, sized(20, 4)), 10);
        voisin_index_release(index);
    }
}

static void pq_encodes_each_part_as_its_nearest_entry(void **state)
{
    (void)state;
    require_pq();
    for (int bits = 3; bits <= 8; bits++) {
        int64_t parts = 5, width = bits == 3 ? 70 : bits - 3, dim = parts * width;
        char spec[16];
        snprintf(spec, sizeof spec, "PQ5x%d", bits);
        table book = table_normal(1 << bits, dim, 0, 1), rows = table_normal(45, dim, 0, 1);
        voisin_index *index = NULL;
        assert_ok(
            voisin_index_create(device, &(voisin_index_params){.dim = dim, .spec = spec}, &index));
        assert_ok(voisin_index_train(index, &(voisin_train_params){.codebook = as_f32(book)}));
        assert_ok(add(index, as_f32(rows)));
        int64_t bytes = (parts * bits + 7) / 8;
        uint8_t *codes = allocate(45, (size_t)bytes);
        voisin_export_params all = {.count = 45,
                                    .out_codes = voisin_array_of(VOISIN_TYPE_U8, codes, 45, bytes)};
        assert_ok(voisin_index_export(index, &all));
        table decoded = decoded_rows(index);
        for (int64_t cell = 0; cell < 45 * parts; cell++) {
            int64_t row = cell / parts, first = cell % parts * width, code = 0;
            for (int64_t bit = cell % parts * bits, i = 0; i < bits; i++, bit++)
                code |= (codes[row * bytes + bit / 8] >> bit % 8 & 1) << i;
            assert_memory_equal(row_at(decoded, row) + first, row_at(book, code) + first,
                                (size_t)width * sizeof(double));
            double slack, own = key_of(row_at(rows, row) + first, row_at(book, code) + first, width,
                                       VOISIN_METRIC_L2, &slack);
            for (int64_t e = 0; e < book.rows; e++)
                assert_true(own <= 1.0001 * key_of(row_at(rows, row) + first,
                                                   row_at(book, e) + first, width, VOISIN_METRIC_L2,
                                                   &slack));
        }
        int32_t lists[45] = {0};
        voisin_add_params again = {.rows = all.out_codes, .encoded = true, .lists = lists};
        assert_ok(voisin_index_add(index, &again));
        assert_memory_equal(row_at(decoded_rows(index), 45), decoded.values,
                            (size_t)(45 * dim) * sizeof(double));
        lists[44] = 1;
        assert_fails(VOISIN_ERROR_INVALID, "row 44 is in list 1", voisin_index_add(index, &again));
        voisin_index_release(index);
    }
}

/* The best quantiser of a normal value with 16 levels has a mean squared error of 0.0095, and that
 * of a pair with 16 has 0.108 for each. */
static void pq_training_comes_near_the_best_codebook(void **state)
{
    (void)state;
    require_pq();
    table rows = table_normal(sized(6000, 1000), 4, 3, 1);
    const struct {
        const char *spec;
        double error;
    } cases[] = {{"PQ4x4", 0.0125}, {"IVF1,PQ2x4", 0.116}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        voisin_index *index =
            filled(device, (voisin_index_params){.spec = cases[i].spec}, as_f32(rows));
        table decoded = decoded_rows(index);
        double error = 0;
        for (int64_t j = 0; j < rows.rows * 4; j++)
            error += pow(decoded.values[j] - rows.values[j], 2) / (double)(rows.rows * 4);
        if (error > cases[i].error)
            fail_msg("%s: %.4f", cases[i].spec, error);
        voisin_index_release(index);
    }
}

static void pq_survives_files_copies_removal_and_filters(void **state)
{
    (void)state;
    require_pq();
    const char *specs[] = {"IVF4,PQ4", "PQ8x4", "IVF4,QT_6bit"};
    table rows = table_blobs(400, 16, 5, 2, 1);
    voisin_array queries = as_f32(table_slice(rows, 0, 9));
    int64_t gone[] = {0, 3, 399}, allowed[200];
    for (int64_t i = 0; i < 200; i++)
        allowed[i] = 2 * i;
    voisin_device *cpu = open_list("cpu", 0), *several = open_list("#,cpu", 0);
    for (size_t i = 0; i < COUNT(specs); i++) {
        voisin_index *index = filled(device, (voisin_index_params){.spec = specs[i]}, as_f32(rows));
        voisin_index *flat = index_of(as_f32(decoded_rows(index)), VOISIN_METRIC_L2);
        voisin_remove_params removal = {.ids = voisin_array_i64(gone, 3, 1)};
        assert_ok(voisin_index_remove(index, &removal, NULL));
        assert_ok(voisin_index_remove(flat, &removal, NULL));
        voisin_index *copies[] = {index, load(device, save(index), 0), map(cpu, save(index)),
                                  load(several, save(index), VOISIN_SPLIT_SHARDS)};
        for (size_t c = 0; c < COUNT(copies); c++) {
            voisin_search_params params = {.queries = queries, .k = 6, .recall = 1};
            assert_true(results_equal(ask(copies[c], params), ask(flat, params)));
            params.allow = voisin_array_i64(allowed, 200, 1);
            assert_true(results_equal(ask(copies[c], params), ask(flat, params)));
            voisin_index_release(copies[c]);
        }
        voisin_index_release(flat);
    }
    voisin_device_release(cpu);
    voisin_device_release(several);
}

static void pq_refuses_bad_specs_and_training(void **state)
{
    (void)state;
    require_pq();
    const char *wrong[][2] = {{"PQ5", "must divide"}, {"PQ0", "must divide"}};
    voisin_index *index = NULL;
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_fails(VOISIN_ERROR_INVALID, wrong[i][1],
                     voisin_index_create(
                         device, &(voisin_index_params){.dim = 8, .spec = wrong[i][0]}, &index));
    const char *lacking[] = {"PQ", "PQ4x", "PQ4x9", "PQ4x0", "PQ4,RFlat"};
    for (size_t i = 0; i < COUNT(lacking); i++)
        assert_fails(VOISIN_ERROR_UNSUPPORTED, "PQ",
                     voisin_index_create(
                         device, &(voisin_index_params){.dim = 8, .spec = lacking[i]}, &index));
    assert_ok(voisin_index_create(device, &(voisin_index_params){.dim = 8, .spec = "ivf2, pq4x4fs"},
                                  &index));
    voisin_array two = as_f32(table_normal(2, 8, 0, 1));
    assert_fails(VOISIN_ERROR_INVALID, "needs `rows`",
                 voisin_index_train(index, &(voisin_train_params){.centroids = two}));
    assert_fails(
        VOISIN_ERROR_INVALID, "it has 2 rows, and this index's has 16",
        voisin_index_train(index, &(voisin_train_params){.centroids = two, .codebook = two}));
    voisin_train_params huge = {.rows = as_f32(table_normal(40, 8, 0, 1e25))};
    assert_fails(VOISIN_ERROR_INVALID, "Scale the rows", voisin_index_train(index, &huge));
    watcher progress = {0};
    voisin_train_params good = {.rows = as_f32(table_normal(40, 8, 0, 1)),
                                .progress = {watch, &progress}};
    assert_ok(voisin_index_train(index, &good));
    assert_true(progress.last == 1 && !progress.fell);
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    assert_string_equal(info.spec, "IVF2,PQ4x4");
    voisin_index_release(index);
}

int run_pq_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(pq_gives_the_bits_of_a_flat_search_of_its_decoded_rows),
        TEST(pq_is_exact_for_rows_and_queries_of_any_scale),
        TEST(pq_is_exact_where_rows_and_keys_tie),
        TEST(pq_encodes_each_part_as_its_nearest_entry),
        HOST_TEST(pq_training_comes_near_the_best_codebook),
        HOST_TEST(pq_survives_files_copies_removal_and_filters),
        TEST(pq_refuses_bad_specs_and_training),
    };
    return cmocka_run_group_tests_name("pq", tests, NULL, NULL);
}
