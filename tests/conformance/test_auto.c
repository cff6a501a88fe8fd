/* Auto indexes, the recall that an index aims at, and tuning it with queries. */
#include <pthread.h>
#include <stdatomic.h>

#include "conformance/codes.h"

#define QUERIES 200

static bool is_cpu(void)
{
    return voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU;
}

static voisin_index *create(voisin_device *on, voisin_index_params params)
{
    voisin_index *index = NULL;
    params.spec = params.spec ? params.spec : "auto";
    assert_ok(voisin_index_create(on, &params, &index));
    return index;
}

static double recall_among(voisin_index *index, voisin_array rows, voisin_array queries, int64_t k)
{
    results truth =
        search_rows(device, (voisin_knn_params){.base = rows, .queries = queries, .k = k});
    return recall_of(search_index(index, queries, k), truth);
}

static void a_small_auto_index_is_exact_and_takes_no_knobs(void **state)
{
    (void)state;
    table rows = table_normal(500, 12, 0, 1), queries = table_normal(9, 12, 0, 1);
    voisin_index *index = create(device, (voisin_index_params){.dim = 12, .recall = 0.9});
    assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = as_f32(queries)}));
    assert_ok(add(index, as_f32(rows)));
    voisin_index *loaded = load(device, save(index), VOISIN_SPLIT_AUTO);
    voisin_index_info info = describe(loaded);
    assert_string_equal(info.spec, "Auto");
    assert_string_equal(info.layout, "Flat");
    assert_true(info.aim == 0.9 && info.recall == 1);
    assert_exact(rows, queries, VOISIN_METRIC_L2, false, search_index(loaded, as_f32(queries), 5));
    assert_fails(VOISIN_ERROR_INVALID, "Ask for a recall", voisin_index_set_nprobe(index, 4));
    assert_fails(VOISIN_ERROR_INVALID, "recall is 2", voisin_index_set_recall(index, 2));
    voisin_index_release(loaded);
    voisin_index_release(index);
}

typedef struct reader {
    voisin_index *index;
    voisin_array query;
    atomic_bool stop;
    int searches, wrong;
} reader;

/* The query is the row whose id is 7. */
static void *keep_searching(void *context)
{
    reader *r = context;
    for (int64_t id = -1; !r->stop || r->searches == 0; r->searches++) {
        voisin_search_params params = {r->query, 1, voisin_array_i64(&id, 1, 1), .recall = 1};
        r->wrong += voisin_index_search(r->index, &params) != VOISIN_OK || id != 7;
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
    return NULL;
}

/* The rows arrive cluster by cluster, with ids that are 7 more than their positions. */
static void grow(voisin_device *on, voisin_index_params params, int64_t steps, const char *layout)
{
    const int64_t count = is_cpu() ? 36000 : 564000, dim = params.dim = 128;
    table centres = table_normal(count / 60, dim, 0, 1), data = table_normal(count, dim, 0, 0.5);
    table queries = table_normal(QUERIES, dim, 0, 0.5);
    /* A walk needs clusters that touch, so these lie in three dimensions. */
    for (int64_t i = 0; layout[0] == 'G' && i < centres.rows * dim; i++)
        centres.values[i] *= i % dim < 3 ? 10 : 0;
    int64_t *ids = allocate((size_t)count, sizeof *ids);
    for (int64_t row = 0; row < count; row++) {
        ids[row] = row + 7;
        for (int64_t j = 0; j < dim; j++) {
            row_at(data, row)[j] += row_at(centres, row / 60)[j];
            if (row < QUERIES)
                row_at(queries, row)[j] += row_at(centres, row * centres.rows / QUERIES)[j];
        }
    }
    voisin_array rows = as_f32(data), part = rows;
    reader r = {create(on, params), .query = rows};
    r.query.rows = 1;
    pthread_t thread;
    for (int64_t step = 0; step < steps; step++) {
        part.rows = count / steps;
        part.data = (float *)rows.data + step * part.rows * dim;
        voisin_add_params adding = {part,
                                    .ids = voisin_array_i64(ids + step * part.rows, part.rows, 1)};
        voisin_index_add(r.index, &adding); /* The count is checked once the thread has ended. */
        if (step == 0)
            assert_int_equal(pthread_create(&thread, NULL, keep_searching, &r), 0);
    }
    r.stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(r.wrong, 0);
    voisin_index *loaded = load(on, save(r.index), params.split);
    voisin_index_info info = describe(loaded);
    assert_true(info.count == count && info.next_id == count + 7);
    assert_memory_equal(info.layout, layout, strlen(layout));

    results truth = search_rows(device, (voisin_knn_params){rows, as_f32(queries), .k = 10});
    for (int64_t i = 0; i < 10 * queries.rows; i++)
        truth.ids[i] += 7;
    assert_true(recall_of(search_index(loaded, as_f32(queries), 10), truth) >=
                params.recall - 0.01);
    assert_true(results_equal(
        ask(r.index, (voisin_search_params){as_f32(queries), 10, .recall = 1}), truth));
    assert_ok(voisin_index_reset(r.index));
    assert_ok(add(r.index, as_f32(queries)));
    assert_string_equal(describe(r.index).layout, "Flat");
    voisin_index_release(loaded);
    voisin_index_release(r.index);
}

static void auto_reorganises_as_it_grows_while_searches_go_on(void **state)
{
    (void)state;
    if (sized(1, 0) == 0)
        skip(); /* A GPU scans up to 2^25 values, which takes a software one minutes. */
    size_t mark = allocation_mark();
    grow(device, (voisin_index_params){.recall = 0.9}, 12, "IVF");
    free_since(mark);
    if (is_cpu()) /* Rows that come in bulk get a graph. */
        grow(device, (voisin_index_params){.recall = 0.9}, 2, "Graph32");
    free_since(mark);
    voisin_device *both = open_list("#,#", 0);
    grow(both, (voisin_index_params){.recall = 0.98, .split = VOISIN_SPLIT_SHARDS}, 12, "IVF");
    voisin_device_release(both);
}

static void auto_scans_rows_that_lists_would_not_help(void **state)
{
    (void)state;
    if (sized(1, 0) == 0)
        skip();
    voisin_index *index = create(device, (voisin_index_params){.dim = 256, .recall = 0.99});
    assert_ok(add(index, as_f32(table_normal(is_cpu() ? 8200 : 132000, 256, 0, 1))));
    assert_string_equal(describe(index).layout, "Flat");
    voisin_index_release(index);
}

static void under_a_budget_auto_keeps_every_digit_or_names_a_lossy_spec(void **state)
{
    (void)state;
    require_codes();
    const int64_t count = 12000, dim = 96;
    table data = table_blobs(count, dim, 300, 1, 0.3);
    voisin_array queries = as_f32(table_slice(data, 0, 10));
    voisin_device *small = open_again((voisin_device_params){.memory_budget = 3 << 20});
    voisin_index *index = create(small, (voisin_index_params){.dim = dim});
    assert_ok(add(index, as_f32(table_slice(data, 0, 2000))));
    voisin_array rest = as_f32(table_slice(data, 2000, count - 2000));
    if (is_cpu()) {
        assert_fails(VOISIN_ERROR_MEMORY, "the lossy spec IVF", add(index, rest));
        assert_int_equal(voisin_index_count(index), 2000);
    } else {
        assert_ok(add(index, rest));
        assert_int_equal(describe(index).refine_on, VOISIN_REFINE_ON_HOST);
    }
    assert_exact(table_slice(data, 0, voisin_index_count(index)), table_slice(data, 0, 10),
                 VOISIN_METRIC_L2, false,
                 ask(index, (voisin_search_params){queries, 5, .recall = 1}));
    voisin_index_release(index);
    voisin_device_release(small);
}

/* The rows are in tight clusters, and the queries lie between those. */
static void tuning_holds_the_recall_for_queries_unlike_the_rows(void **state)
{
    (void)state;
    const int64_t count = 20000;
    table data = table_blobs(count, 16, 200, 1, 0.2);
    voisin_array rows = as_f32(data), queries = as_f32(table_normal(QUERIES, 16, 0, 1));
    voisin_tune_params tuning = {.queries =
                                     table_encode(table_normal(300, 16, 0, 1), VOISIN_TYPE_F64, 1)};
    voisin_index *index = filled(device, (voisin_index_params){.spec = "IVF64,Flat", .recall = 0.9},
                                 as_f32(table_slice(data, 0, count / 2)));
    assert_true(recall_among(index, as_f32(table_slice(data, 0, count / 2)), queries, 10) < 0.8);
    assert_ok(voisin_index_tune(index, &tuning));
    for (int mapped = 0; mapped < 2; mapped++) {
        voisin_index *copy = mapped ? map(device, save(index)) : load(device, save(index), 0);
        assert_ok(add(copy, as_f32(table_slice(data, count / 2, count / 2))));
        assert_true(recall_among(copy, rows, queries, 10) >= 0.89);
        int64_t nprobe = describe(copy).nprobe;
        assert_ok(voisin_index_set_recall(copy, 0.99));
        assert_true(recall_among(copy, rows, queries, 10) >= 0.98 &&
                    describe(copy).nprobe > nprobe);
        assert_ok(voisin_index_tune(copy, &(voisin_tune_params){0}));
        assert_true(describe(copy).nprobe < nprobe);
        voisin_index_release(copy);
    }
    tuning.queries.rows = 99;
    assert_fails(VOISIN_ERROR_INVALID, "there are 99", voisin_index_tune(index, &tuning));
    voisin_index_release(index);
}

int run_auto_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_small_auto_index_is_exact_and_takes_no_knobs),
        HOST_TEST(auto_reorganises_as_it_grows_while_searches_go_on),
        HOST_TEST(auto_scans_rows_that_lists_would_not_help),
        HOST_TEST(under_a_budget_auto_keeps_every_digit_or_names_a_lossy_spec),
        HOST_TEST(tuning_holds_the_recall_for_queries_unlike_the_rows),
    };
    return cmocka_run_group_tests_name("auto", tests, NULL, NULL);
}
