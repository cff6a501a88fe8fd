/* IVF and float16 indexes: training, lists of every shape, and what they refuse. */
#include <math.h>

#include "conformance/model.h"

static voisin_index *create(voisin_device *on, const char *spec, int64_t dim)
{
    voisin_index *index;
    assert_ok(voisin_index_create(on, &(voisin_index_params){.dim = dim, .spec = spec}, &index));
    return index;
}

static voisin_status train(voisin_index *index, voisin_array rows)
{
    return voisin_index_train(index, &(voisin_train_params){.rows = rows});
}

static void kinds_are_named_as_in_faiss(void **state)
{
    (void)state;
    static const struct {
        const char *given, *spelled;
        int64_t lists;
    } known[] = {{"flat", "Flat", 0},
                 {"SQFP16", "SQfp16", 0},
                 {"ivf1,flat", "IVF1,Flat", 1},
                 {"IVF1000, SQfp16", "IVF1000,SQfp16", 1000},
                 {"IVF16777216,Flat", "IVF16777216,Flat", 16777216}};
    voisin_index *index;
    voisin_index_info info;
    for (size_t i = 0; i < COUNT(known); i++) {
        index = create(device, known[i].given, 5);
        assert_ok(voisin_index_describe(index, &info));
        assert_string_equal(info.spec, known[i].spelled);
        assert_true(info.lists == known[i].lists && info.nprobe == info.lists);
        assert_true(info.trained == !info.lists && info.bytes == 0);
        voisin_index_release(index);
    }
    static const char *const unknown[] = {"",          "IVF,Flat",   "IVF8",      "IVF8,RQ4",
                                          "Flat,Flat", "SQfp16Flat", "IVF-1,Flat"};
    voisin_index_params params = {.dim = 5};
    for (size_t i = 0; i < COUNT(unknown); i++) {
        params.spec = unknown[i];
        assert_fails(VOISIN_ERROR_UNSUPPORTED, "this release has Auto, and Flat, SQfp16",
                     voisin_index_create(device, &params, &index));
    }
    params.spec = "IVF0,Flat";
    assert_fails(VOISIN_ERROR_INVALID, "1 to 16777216",
                 voisin_index_create(device, &params, &index));
    params.spec = "IVF99999999999999999999999,Flat";
    assert_fails(VOISIN_ERROR_INVALID, "1 to 16777216",
                 voisin_index_create(device, &params, &index));
}

static void ivf_refuses_calls_out_of_turn_and_stays_as_it_was(void **state)
{
    (void)state;
    table rows = table_normal(3000, 6, 0, 1);
    model m = model_create(device, (voisin_index_params){.dim = 6, .spec = "IVF8,Flat"}, 3000);
    voisin_search_params search = {
        .queries = as_f32(table_zeros(1, 6)), .k = 1, .out_ids = ids_of(results_create(1, 1))};
    voisin_matches *matches;
    assert_fails(VOISIN_ERROR_INVALID, "cannot search: the IVF8,Flat index is not trained",
                 voisin_index_search(m.index, &search));
    assert_fails(VOISIN_ERROR_INVALID, "not trained",
                 voisin_index_search_radius(
                     m.index, &(voisin_radius_params){.queries = search.queries}, &matches));
    assert_fails(VOISIN_ERROR_INVALID, "cannot add rows", add(m.index, as_f32(rows)));
    assert_fails(VOISIN_ERROR_INVALID, "7 are too few to train 8 lists",
                 train(m.index, as_f32(table_slice(rows, 0, 7))));
    assert_fails(VOISIN_ERROR_INVALID, "5 dimensions", train(m.index, as_f32(table_zeros(9, 5))));
    assert_fails(VOISIN_ERROR_INVALID, "either", train(m.index, (voisin_array){0}));
    assert_fails(VOISIN_ERROR_INVALID, "3000 for 8 lists",
                 voisin_index_train(m.index, &(voisin_train_params){.centroids = as_f32(rows)}));

    /* Only 2,048 of these rows are sampled, but each is checked. */
    model_train(&m, (voisin_train_params){.rows = as_f32(rows)});
    for (int64_t row = 2990; row < 3000; row++) {
        table bad = table_normal(3000, 6, 0, 1);
        row_at(bad, row)[row % 6] = row % 2 ? NAN : -INFINITY;
        assert_fails(VOISIN_ERROR_INVALID, "row 299",
                     train(m.index, table_encode(bad, VOISIN_TYPE_F32 + row % 4, 1)));
        voisin_array placed = as_f32(bad);
        voisin_stream *stream;
        assert_ok(voisin_stream_create(device, &stream));
        placed.buffer = upload(stream, placed.data, (size_t)(bad.rows * bad.dim) * sizeof(float));
        placed.data = NULL;
        voisin_train_params resident = {.rows = placed, .stream = stream};
        assert_fails(VOISIN_ERROR_INVALID, "row 299", voisin_index_train(m.index, &resident));
        voisin_buffer_release(placed.buffer, stream);
        voisin_stream_release(stream);
    }
    watcher seen = {.stop_at = 3};
    voisin_train_params again = {.rows = as_f32(rows), .seed = 1, .progress = {watch, &seen}};
    assert_fails(VOISIN_ERROR_CANCELLED, "training", voisin_index_train(m.index, &again));

    model_add(&m, rows, VOISIN_TYPE_F32, NO_IDS);
    assert_fails(VOISIN_ERROR_INVALID, "holds 3000 rows", train(m.index, as_f32(rows)));
    search.nprobe = -1;
    assert_fails(VOISIN_ERROR_INVALID, "nprobe is -1", voisin_index_search(m.index, &search));
    model_export(&m, 0, 3000);
    model_search(&m, (question){.queries = table_normal(5, 6, 0, 1), .k = 4});
    voisin_index_release(m.index);
}

static void ivf_with_every_list_probed_equals_exact_search(void **state)
{
    (void)state;
    static const int64_t dims[] = {1, 3, 7, 40, 130};
    for (size_t i = 0; i < 2 * COUNT(dims); i++) {
        int64_t dim = dims[i / 2];
        voisin_metric metric = i % 2 ? (voisin_metric)(1 + i / 2 % 2) : VOISIN_METRIC_L2;
        table rows = table_normal((i % 2 ? 1 : 3) * sized(3000, 500), dim, 1, 2);
        voisin_array base = as_f32(rows), queries = as_f32(table_normal(150, dim, 1, 2));
        voisin_index *index;
        voisin_index_params params = {.dim = dim, .spec = "IVF12,Flat", .metric = metric};
        assert_ok(voisin_index_create(device, &params, &index));
        assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = base, .rounds = 2}));
        assert_ok(add(index, base));
        assert_ok(voisin_index_set_nprobe(index, i % 2 ? 12 : 1000));
        voisin_knn_params exact = {.base = base, .queries = queries, .k = 10, .metric = metric};
        assert_true(results_equal(search_index(index, queries, 10), search_rows(device, exact)));
        voisin_index_release(index);
    }
}

/* Batches large and small, and one query alone, each of which a GPU takes its own way. */
static void ivf_finds_the_best_rows_of_the_probed_lists(void **state)
{
    (void)state;
    static const struct {
        const char *spec;
        int64_t rows, dim;
        voisin_metric metric;
    } cases[] = {{"IVF16,Flat", 20000, 40, VOISIN_METRIC_L2},
                 {"IVF16,SQfp16", 6000, 130, VOISIN_METRIC_L2},
                 {"IVF100,Flat", 6000, 3, VOISIN_METRIC_L2},
                 {"IVF10,Flat", 5000, 130, VOISIN_METRIC_IP},
                 {"IVF20,SQfp16", 6000, 7, VOISIN_METRIC_IP},
                 {"IVF10,SQfp16", 6000, 40, VOISIN_METRIC_COSINE},
                 {"SQfp16", 12000, 40, VOISIN_METRIC_L2},
                 {"SQfp16", 4000, 130, VOISIN_METRIC_COSINE}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        size_t mark = allocation_mark();
        model m = model_of(cases[i].spec, cases[i].metric,
                           table_normal(cases[i].rows / sized(1, 8), cases[i].dim, 0.5, 1), NO_IDS);
        question asked = {
            .queries = table_normal(sized(400, 70), cases[i].dim, 0.5, 1), .k = 10, .nprobe = 5};
        row_at(asked.queries, 40)[0] = NAN;
        m.every = 40;
        results all = model_search(&m, asked);
        for (int64_t count = 1; count < 30; count *= 5) {
            question some = asked;
            some.queries = table_slice(asked.queries, count + 13, count);
            assert_true(
                results_equal(model_search(&m, some), results_slice(all, count + 13, count)));
        }
        m.every = 20;
        model_search(&m,
                     (question){.queries = table_slice(asked.queries, 0, sized(60, 6)), .k = 700});
        voisin_index_release(m.index);
        free_since(mark);
    }
}

/* Most rows are in one list and thousands of them are the same; half of the lists have none. */
static void ivf_with_uneven_and_empty_lists_and_duplicates(void **state)
{
    (void)state;
    for (int half = 0; half < 2; half++) {
        table centroids = table_normal(20, 40, 0, 6),
              rows = table_normal(sized(9000, 1500), 40, 0, 1);
        for (int64_t row = 0; row < rows.rows; row++)
            for (int64_t j = 0; j < 40; j++)
                row_at(rows, row)[j] = row_at(centroids, row % 30 ? 3 : row / 30 % 10)[j] +
                                       (row % 2 ? 0.25 : row_at(rows, row)[j]);
        voisin_index_params params = {.dim = 40, .spec = half ? "IVF20,SQfp16" : "IVF20,Flat"};
        model m = model_create(device, params, rows.rows);
        model_train(&m, (voisin_train_params){.centroids = as_f32(centroids)});
        assert_memory_equal(m.centroids.values, centroids.values, sizeof(double[20][40]));
        question asked = {.queries = table_normal(200, 40, 0, 0.3), .k = 12, .nprobe = 2};
        for (int64_t at = 0; at < 200 * asked.queries.dim; at++)
            asked.queries.values[at] += row_at(centroids, at / 40 % 2 ? 3 : at / 80 % 20)[at % 40];
        m.every = 11;
        model_search(&m, asked);
        model_add(&m, rows, VOISIN_TYPE_F32, ids_below(rows.rows, 1 << 20));
        model_search(&m, asked);
        asked.nprobe = 1;
        asked.k = 100;
        model_search(&m, asked);
        asked.queries = table_slice(asked.queries, 1, 1);
        model_search(&m, asked);
        voisin_index_release(m.index);
    }
}

/* Later rows drift and grow, so that the screen goes stale, and there are many segments. */
static void ivf_rows_added_in_many_batches(void **state)
{
    (void)state;
    for (int half = 0; half < 2; half++) {
        model m =
            model_create(device, (voisin_index_params){.dim = 24, .spec = kinds[2 + half]}, 9000);
        model_train(&m, (voisin_train_params){.rows = as_f32(table_normal(400, 24, 0, 1))});
        m.every = 7;
        for (int64_t count = 4000, turn = 0; m.rows.rows + count <= 9000; turn++) {
            double drift = (double)turn / 10;
            model_add(&m, table_normal(count, 24, drift, 1 + drift), VOISIN_TYPE_F32, NO_IDS);
            model_search(
                &m, (question){.queries = table_normal(turn % 2 ? 1 : 14, 24, drift, 1), .k = 5});
            count = count >= 5 ? count / 5 : 900;
        }
        model_export(&m, 0, m.rows.rows);
        voisin_index_release(m.index);
    }
}

static void ivf_keeps_float64_survey_coordinates(void **state)
{
    (void)state;
    table rows = table_normal(3000, 3, 5e6, 0.05);
    for (int wide_training = 0; wide_training < 2; wide_training++) {
        model m = model_create(device, (voisin_index_params){.dim = 3, .spec = "IVF8,Flat"}, 3000);
        model_train(&m, (voisin_train_params){.rows = wide_training
                                                          ? table_encode(rows, VOISIN_TYPE_F64, 0)
                                                          : as_f32(table_normal(50, 3, 5e6, 2))});
        model_add(&m, rows, VOISIN_TYPE_F64, NO_IDS);
        model_export(&m, 0, 3000);
        question asked = {table_normal(20, 3, 5e6, 0.05), VOISIN_TYPE_F64, .k = 6};
        model_search(&m, asked);
        voisin_index_info info;
        assert_ok(voisin_index_describe(m.index, &info));
        assert_int_equal(info.type, VOISIN_TYPE_F64);
        voisin_index_release(m.index);
    }
}

static void float16_indexes_refuse_what_overflows(void **state)
{
    (void)state;
    table rows = table_normal(300, 9, 1e5, 100), large = table_normal(40, 9, 0, 1);
    model m = model_of("SQfp16", VOISIN_METRIC_L2, table_normal(300, 9, 0, 1), NO_IDS);
    row_at(large, 31)[8] = -65520;
    assert_fails(VOISIN_ERROR_INVALID, "row 31 overflows float16", add(m.index, as_f32(large)));
    row_at(large, 31)[8] = -65519;
    model_add(&m, large, VOISIN_TYPE_F32, NO_IDS);
    model_export(&m, 0, 340);
    voisin_index_release(m.index);

    /* It is the difference from the centroid that has to fit. */
    m = model_of("IVF8,SQfp16", VOISIN_METRIC_L2, rows, NO_IDS);
    assert_fails(VOISIN_ERROR_INVALID, "row 0 overflows", add(m.index, as_f32(large)));
    model_export(&m, 0, 300);
    model_search(&m, (question){.queries = table_normal(5, 9, 1e5, 100), .k = 3});
    voisin_index_release(m.index);
}

static void an_add_that_is_out_of_memory_or_cancelled_adds_nothing(void **state)
{
    (void)state;
    voisin_device *small =
        open_again((voisin_device_params){.memory_budget = 6 << 20, .threads = 2});
    voisin_array many = voisin_array_of(VOISIN_TYPE_U8, allocate(200000, 32), 200000, 32);
    for (size_t kind = 0; kind < COUNT(kinds); kind++) {
        model m = model_create(small, (voisin_index_params){.dim = 32, .spec = kinds[kind]}, 3000);
        model_train(&m, (voisin_train_params){.rows = as_f32(table_normal(99, 32, 0, 1))});
        model_add(&m, table_normal(2000, 32, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        model_add(&m, table_normal(100, 32, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        model_remove(&m, ids_below(50, 2000), false);
        size_t used = voisin_device_memory_used(small);
        assert_fails(VOISIN_ERROR_MEMORY, "budget", add(m.index, many));
        /* The add compacted the index to make room, which gave it a column of ids. */
        assert_true(voisin_device_memory_used(small) <= used + sizeof(int64_t[3000]));
        assert_ok(voisin_index_reserve(m.index, 2200));
        used = voisin_device_memory_used(small);

        /* These fit the spare room, and are the very queries. */
        question asked = {.queries = table_normal(40, 32, 0, 1), .k = 3};
        watcher seen = {.stop_at = 1};
        voisin_add_params params = {.rows = as_f32(asked.queries),
                                    .ids = voisin_array_i64(ids_below(40, 9).values, 40, 1),
                                    .progress = {watch, &seen}};
        assert_fails(VOISIN_ERROR_CANCELLED, "the add", voisin_index_add(m.index, &params));
        assert_true(seen.last == 1 && voisin_device_memory_used(small) == used);
        m.every = 5;
        model_search(&m, asked);
        model_add(&m, table_normal(20, 32, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        model_search(&m, asked);
        model_export(&m, 0, m.rows.rows);
        voisin_index_release(m.index);
    }
    assert_int_equal(voisin_device_memory_used(small), 0);
    voisin_device_release(small);
}

static void an_ivf_index_at_rest_is_at_most_1_6_times_its_rows(void **state)
{
    (void)state;
    size_t before = voisin_device_memory_used(device), raw = sizeof(float[20000][128]);
    voisin_array rows = table_encode(table_normal(20000, 128, 100, 30), VOISIN_TYPE_U8, 0);
    voisin_index *index = create(device, "IVF16,Flat", 128);
    assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = rows, .rounds = 1}));
    assert_ok(add(index, rows));
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    assert_int_equal(info.bytes, voisin_device_memory_used(device) - before);
    assert_in_range(info.bytes, raw, raw / 10 * 16);
    voisin_index_release(index);
}

static void an_untrained_index_can_be_copied(void **state)
{
    (void)state;
    voisin_index_params params = {.dim = 4, .spec = "IVF8,SQfp16", .nprobe = 5};
    model m = model_create(device, params, 100);
    voisin_index *copy;
    assert_ok(voisin_index_copy(m.index, device, NULL, &copy));
    model_replace(&m, device, copy);
    table rows = table_normal(100, 4, 0, 1);
    assert_fails(VOISIN_ERROR_INVALID, "not trained", add(copy, as_f32(rows)));
    model_train(&m, (voisin_train_params){.rows = as_f32(rows)});
    model_add(&m, rows, VOISIN_TYPE_F32, NO_IDS);
    model_search(&m, (question){.queries = table_normal(9, 4, 0, 1), .k = 100});
    voisin_index_release(copy);
}

int run_ivf_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(kinds_are_named_as_in_faiss),
        TEST(ivf_refuses_calls_out_of_turn_and_stays_as_it_was),
        TEST(ivf_with_every_list_probed_equals_exact_search),
        TEST(ivf_finds_the_best_rows_of_the_probed_lists),
        TEST(ivf_with_uneven_and_empty_lists_and_duplicates),
        TEST(ivf_rows_added_in_many_batches),
        TEST(ivf_keeps_float64_survey_coordinates),
        TEST(float16_indexes_refuse_what_overflows),
        TEST(an_add_that_is_out_of_memory_or_cancelled_adds_nothing),
        HOST_TEST(an_ivf_index_at_rest_is_at_most_1_6_times_its_rows),
        TEST(an_untrained_index_can_be_copied),
    };
    return cmocka_run_group_tests_name("ivf", tests, NULL, NULL);
}
