/* A small flat index on a CPU fills its screen only once it has had enough queries. */
#include <pthread.h>

#include "conformance/model.h"

#define ROWS 3000
#define DIM 32
#define THREADS 4

static const char *const specs[] = {"Flat", "SQfp16"};

static void need_cpu(void)
{
    if (voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU)
        return;
    printf("skipped: only a CPU postpones its screen\n");
    skip();
}

static model small_model(const char *spec, voisin_metric metric)
{
    table rows = table_normal(ROWS, DIM, 5, 1);
    model m =
        model_create(device, (voisin_index_params){DIM, spec, .metric = metric}, 2 * rows.rows);
    model_train(&m, (voisin_train_params){.rows = as_f32(rows), .rounds = 2});
    model_add(&m, table_slice(rows, 0, ROWS - 100), VOISIN_TYPE_F32, NO_IDS);
    model_add(&m, table_slice(rows, ROWS - 100, 100), VOISIN_TYPE_F32, NO_IDS);
    return m;
}

/* It counts as one query. */
static bool screens(voisin_index *index)
{
    voisin_search_counts counts = {0};
    ask(index, (voisin_search_params){as_f32(table_normal(1, DIM, 5, 1)), 5, .counts = &counts});
    assert_true(!counts.screened != !counts.fallback);
    return counts.screened;
}

static void check(model *m, int64_t queries)
{
    model_search(m, (question){table_normal(queries, DIM, 5, 1), .k = 10});
}

static void a_screen_is_filled_by_searches_and_kept_by_changes(void **state)
{
    (void)state;
    need_cpu();
    for (size_t i = 0; i < COUNT(specs); i++) {
        FOR_EACH_METRIC (metric) {
            model m = small_model(specs[i], metric);
            check(&m, 3);
            model_remove(&m, ids_from(0, ROWS / 3, 2), false);
            model_add(&m, table_normal(50, DIM, 5, 1), VOISIN_TYPE_F64, NO_IDS);
            assert_false(screens(m.index));
            voisin_index_info before, after;
            assert_ok(voisin_index_describe(m.index, &before));
            for (int query = 0; query < SCREEN_QUERIES; query++)
                check(&m, 1);
            assert_true(screens(m.index));
            assert_ok(voisin_index_describe(m.index, &after));
            assert_int_equal(before.bytes, after.bytes);

            table more = table_normal(20, DIM, 5, 1);
            model_add(&m, more, VOISIN_TYPE_F32, NO_IDS);
            assert_true(screens(m.index));
            model_search(&m, (question){more, .k = 3});

            model_reset(&m);
            model_add(&m, table_normal(ROWS, DIM, 5, 1), VOISIN_TYPE_F32, NO_IDS);
            assert_false(screens(m.index));
            check(&m, SCREEN_QUERIES);
            voisin_index_release(m.index);
        }
    }
}

static void an_index_that_grows_large_fills_its_screen_at_once(void **state)
{
    (void)state;
    need_cpu();
    for (size_t i = 0; i < COUNT(specs); i++) {
        model m = small_model(specs[i], VOISIN_METRIC_L2);
        assert_ok(voisin_index_reserve(m.index, 300000));
        assert_true(screens(m.index));
        check(&m, 5);
        voisin_index_release(m.index);
    }
}

/* A search through a tree counts nothing. */
static void a_blank_screen_keeps_no_index_from_its_tree(void **state)
{
    (void)state;
    need_cpu();
    table rows = table_normal(40000, 4, 0, 1);
    for (int64_t step = 5000; step <= rows.rows; step *= 8) {
        model m = model_create(device, (voisin_index_params){4, .spec = "Flat"}, rows.rows);
        for (int64_t first = 0; first < rows.rows; first += step)
            model_add(&m, table_slice(rows, first, step), VOISIN_TYPE_F32, NO_IDS);
        table queries = table_normal(100, 4, 0, 1);
        voisin_search_counts counts = {0};
        ask(m.index, (voisin_search_params){as_f32(queries), 5, .counts = &counts});
        assert_int_equal(counts.screened + counts.fallback, 0);
        model_search(&m, (question){queries, .k = 5});
        voisin_index_release(m.index);
    }
}

static void lists_fill_their_screen_at_once(void **state)
{
    (void)state;
    need_cpu();
    model m = small_model("IVF8,Flat", VOISIN_METRIC_L2);
    assert_true(screens(m.index));
    voisin_index_release(m.index);
}

typedef struct asking {
    voisin_index *index;
    voisin_array queries;
    int64_t step;
    results found;
    voisin_status status;
    pthread_t thread;
} asking;

static void *ask_in_steps(void *argument)
{
    asking *me = argument;
    for (int64_t first = 0; first < me->queries.rows && !me->status; first += me->step) {
        results part = results_slice(me->found, first, me->step);
        voisin_search_params params = {me->queries, part.k, ids_of(part),
                                       .out_distances = distances_of(part)};
        params.queries.data = (float *)me->queries.data + first * DIM;
        params.queries.rows = me->step;
        me->status = voisin_index_search(me->index, &params);
    }
    return NULL;
}

static void threads_search_while_one_of_them_fills_the_screen(void **state)
{
    (void)state;
    need_cpu();
    for (size_t i = 0; i < COUNT(specs); i++) {
        model m = small_model(specs[i], VOISIN_METRIC_L2);
        table queries = table_normal(60, DIM, 5, 1);
        asking threads[THREADS];
        for (int t = 0; t < THREADS; t++)
            threads[t] = (asking){m.index, as_f32(queries), t < 2 ? 1 : 30,
                                  .found = results_create(queries.rows, 10)};
        for (asking *t = threads; t < threads + THREADS; t++)
            assert_int_equal(pthread_create(&t->thread, NULL, ask_in_steps, t), 0);
        for (asking *t = threads; t < threads + THREADS; t++)
            pthread_join(t->thread, NULL);
        results expected = model_search(&m, (question){queries, .k = 10});
        for (asking *t = threads; t < threads + THREADS; t++)
            assert_true(t->status == VOISIN_OK && results_equal(t->found, expected));
        voisin_index_release(m.index);
    }
}

int run_postponed_tests(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(a_screen_is_filled_by_searches_and_kept_by_changes),
        HOST_TEST(an_index_that_grows_large_fills_its_screen_at_once),
        HOST_TEST(a_blank_screen_keeps_no_index_from_its_tree),
        HOST_TEST(lists_fill_their_screen_at_once),
        HOST_TEST(threads_search_while_one_of_them_fills_the_screen),
    };
    return cmocka_run_group_tests_name("postponed", tests, NULL, NULL);
}
