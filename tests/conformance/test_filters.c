/* Filters that are made once: on indexes large enough for each way of searching, across changes,
 * one for each query, and shared by threads. test_model.c mixes them with every other call. */
#include <pthread.h>

#include "conformance/model.h"

/* From a few rows to nearly all, as lists, sets, and sets with exceptions. */
static const model_filter **of_every_size(int64_t rows, size_t *count)
{
    const model_filter *half = filter_of_mask(rows, 0.5), *few = filter_of_ids(ids_below(40, rows));
    const model_filter *all[] = {
        NULL,
        filter_of_ids(ids_below(0, 1)),
        filter_of_ids(ids_below(3, rows)),
        few,
        filter_of_range(rows / 3, rows / 3 + rows / 50),
        filter_of_mask(rows, 0.1),
        half,
        filter_not(few),
        filter_join(VOISIN_FILTER_AND, half, filter_not(few)),
        filter_join(VOISIN_FILTER_XOR, half, filter_of_range(100, INT64_MAX)),
        filter_of_range(INT64_MIN, INT64_MAX),
    };
    *count = COUNT(all);
    return memcpy(allocate(1, sizeof all), all, sizeof all);
}

static void check_each_and_mixed(model *m, const model_filter **filters, size_t count)
{
    int64_t dim = m->rows.dim;
    for (size_t i = 0; i < count; i++)
        model_search(m, (question){table_normal(1 + (int64_t)i % 3, dim, 0, 1), .k = 7,
                                   .filter = filters[i]});
    question mixed = {table_normal(150, dim, 0, 1), .k = 5};
    mixed.filters = allocate(150, sizeof(model_filter *));
    for (int64_t q = 0; q < 150; q++)
        mixed.filters[q] = filters[random_below(count)];
    m->every = 7;
    results found = model_search(m, mixed);
    mixed.radius = found.distances[4] < 1e9 ? found.distances[4] : (double)dim / 2;
    model_search_radius(m, mixed);
    m->every = 1;
}

static void filters_of_every_size_stay_right_across_changes(void **state)
{
    (void)state;
    int64_t rows = sized(5000, 1500);
    for (size_t kind = 0; kind <= COUNT(kinds); kind++) {
        size_t mark = allocation_mark(), count;
        int64_t dim = kind < COUNT(kinds) ? 24 : 3;
        model m = model_of(kinds[kind % COUNT(kinds)], VOISIN_METRIC_L2,
                           table_normal(rows, dim, 0, 1), NO_IDS);
        const model_filter **filters = of_every_size(rows + 200, &count);
        check_each_and_mixed(&m, filters, count);
        model_remove(&m, ids_below(100, rows), false);
        model_add(&m, table_normal(150, dim, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        model_upsert(&m, table_normal(90, dim, 0, 1), VOISIN_TYPE_F32, ids_from(5, 90, 11));
        check_each_and_mixed(&m, filters, count);
        model_remove(&m, ids_from(0, rows / 2, 2), kind == 1);
        check_each_and_mixed(&m, filters, count);
        voisin_index_release(m.index);
        release_filters();
        free_since(mark);
    }
}

/* Each query is a row, and denies itself and its own nearest rows. */
static void each_query_denies_its_own_nearest_rows(void **state)
{
    (void)state;
    for (size_t kind = 0; kind < COUNT(kinds); kind += 2) {
        table rows = table_normal(sized(8000, 2000), 32, 0, 1);
        model m = model_of(kinds[kind], VOISIN_METRIC_L2, rows, NO_IDS);
        m.every = 9;
        question asked = {table_slice(rows, 0, 200), .k = 40};
        results nearest = model_search(&m, asked);
        asked.filters = allocate(200, sizeof(model_filter *));
        for (int64_t q = 0; q < 200; q++)
            asked.filters[q] =
                filter_not(filter_of_ids((id_list){1 + q % 40, nearest.ids + 40 * q}));
        asked.k = 10;
        model_search(&m, asked);
        voisin_index_release(m.index);
    }
}

/* Each id has three rows, but for one that has hundreds. A query's ids repeat, and some are
 * unknown, removed or -1. */
static void a_matrix_of_ids_is_a_filter_for_each_query(void **state)
{
    (void)state;
    enum {
        ROWS = 3000,
        QUERIES = 50,
        WIDTH = 12
    };
    table rows = table_normal(ROWS, 20, 0, 1);
    int64_t *ids = allocate(ROWS, sizeof *ids), allowed[QUERIES][WIDTH];
    for (int64_t i = 0; i < ROWS; i++)
        ids[i] = i < 500 ? 7 : i / 3;
    voisin_filter *filters[QUERIES];
    for (int64_t q = 0; q < QUERIES; q++) {
        for (int64_t i = 0; i < WIDTH; i++)
            allowed[q][i] = q == 3 || i == 5 ? -1 : (q * 97 + i % 9 * i % 9 * 131) % 1100;
        allowed[q][0] = q % 16 == 9 ? 7 : allowed[q][0];
        filters[q] = filter_made(filter_of_ids((id_list){WIDTH, allowed[q]}));
    }
    const char *specs[] = {"Flat", "SQfp16"};
    for (size_t i = 0; i < COUNT(specs); i++) {
        FOR_EACH_METRIC (metric) {
            voisin_index *index = NULL;
            voisin_index_params params = {rows.dim, specs[i], .metric = metric};
            assert_ok(voisin_index_create(device, &params, &index));
            assert_ok(voisin_index_add(
                index, &(voisin_add_params){as_f32(rows), .ids = voisin_array_i64(ids, ROWS, 1)}));
            assert_ok(voisin_index_remove(
                index, &(voisin_remove_params){.ids = voisin_array_i64(allowed[2], 3, 1)}, NULL));
            voisin_search_params each = {as_f32(table_slice(rows, 0, QUERIES)), .k = i ? 40 : 4};
            voisin_search_params matrix = each;
            each.filters = filters;
            matrix.allow = voisin_array_i64(allowed[0], QUERIES, WIDTH);
            assert_true(results_equal(ask(index, matrix), ask(index, each)));
            voisin_index_release(index);
        }
    }
}

static uint64_t rows_visited(voisin_index *index, table queries, const model_filter *filter)
{
    voisin_search_counts counts = {0};
    results found = results_create(queries.rows, 5);
    assert_ok(voisin_index_search(index, &(voisin_search_params){as_f32(queries), 5, ids_of(found),
                                                                 .counts = &counts,
                                                                 .filter = filter_made(filter)}));
    assert_true(found.ids[4] >= 0);
    return counts.screened + counts.fallback;
}

static void a_filter_of_few_rows_visits_only_those(void **state)
{
    (void)state;
    if (!screens_gathered_rows())
        skip();
    voisin_index *index = index_of(as_f32(table_normal(20000, 32, 0, 1)), VOISIN_METRIC_L2);
    table queries = table_normal(4, 32, 0, 1);
    assert_in_range(rows_visited(index, queries, filter_of_range(700, 799)), 1, 4 * 128);
    assert_in_range(rows_visited(index, queries, filter_of_ids(ids_from(3, 100, 97))), 1, 4 * 128);
    voisin_index_release(index);
}

typedef struct sharer {
    voisin_index *index;
    voisin_search_params params;
    pthread_t thread;
    int wrong;
} sharer;

static void *search_through_filter(void *argument)
{
    sharer *me = argument;
    const int64_t *ids = me->params.out_ids.data;
    for (int round = 0; round < 20; round++) {
        me->wrong += voisin_index_search(me->index, &me->params) != VOISIN_OK;
        for (int64_t i = 0; i < me->params.k; i++)
            me->wrong += !voisin_filter_passes(me->params.filter, ids[i]);
    }
    return NULL;
}

static void threads_share_a_filter_between_indexes_beside_changes(void **state)
{
    (void)state;
    table rows = table_normal(2000, 8, 0, 1);
    model models[] = {model_of("Flat", VOISIN_METRIC_L2, rows, NO_IDS),
                      model_of("IVF8,Flat", VOISIN_METRIC_L2, rows, ids_from(1999, 2000, -1))};
    voisin_filter *filter = filter_made(filter_of_mask(2400, 0.3));
    sharer sharers[4];
    for (size_t i = 0; i < COUNT(sharers); i++)
        sharers[i] = (sharer){models[i % 2].index,
                              .params = {as_f32(table_slice(rows, 0, 1)), 6,
                                         ids_of(results_create(1, 6)), .filter = filter}};
    for (size_t i = 0; i < COUNT(sharers); i++)
        assert_int_equal(
            pthread_create(&sharers[i].thread, NULL, search_through_filter, &sharers[i]), 0);
    for (int64_t i = 0; i < 12; i++) {
        model_remove(&models[i % 2], ids_from(100 * i, 150, 1), false);
        model_add(&models[i % 2], table_normal(30, 8, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    }
    for (size_t i = 0; i < COUNT(sharers); i++) {
        pthread_join(sharers[i].thread, NULL);
        assert_int_equal(sharers[i].wrong, 0);
    }
    voisin_index_release(models[0].index);
    voisin_index_release(models[1].index);
}

static void a_filter_passes_its_ids_to_the_ends_of_int64(void **state)
{
    (void)state;
    int64_t edges[] = {INT64_MIN, INT64_MIN + 1, -2, 0, 1, 7, 8, 12, 13, INT64_MAX - 1, INT64_MAX};
    const model_filter *filters[] = {
        filter_of_ids((id_list){3, (int64_t[]){INT64_MAX, -1, INT64_MIN}}),
        filter_of_range(INT64_MIN, 0),
        filter_of_range(8, INT64_MAX),
        filter_of_range(8, 7),
        filter_not(filter_of_mask(13, 1)),
    };
    for (size_t f = 0; f < COUNT(filters); f++) {
        assert_false(voisin_filter_passes(filter_made(filters[f]), -1));
        for (size_t i = 0; i < COUNT(edges); i++)
            assert_int_equal(voisin_filter_passes(filter_made(filters[f]), edges[i]),
                             filter_passes(filters[f], edges[i]));
    }
}

static void unsound_filters_are_refused(void **state)
{
    (void)state;
    voisin_filter *made;
    assert_fails(VOISIN_ERROR_INVALID, "NULL", voisin_filter_from_ids(NULL, 2, &made));
    assert_fails(VOISIN_ERROR_INVALID, "-3 ids", voisin_filter_from_mask(NULL, -3, &made));
    const model_filter *large = filter_of_range(0, 9);
    voisin_filter *small = filter_made(large);
    assert_fails(VOISIN_ERROR_INVALID, "operation 3",
                 voisin_filter_combine((voisin_filter_operation)3, small, small, &made));
    for (int parts = 1; parts < VOISIN_MAX_FILTER_PARTS; parts++)
        large = filter_not(large);
    assert_fails(VOISIN_ERROR_INVALID, "at most 1024",
                 voisin_filter_invert(filter_made(large), &made));
    assert_null(made);

    voisin_array rows = as_f32(table_normal(3, 4, 0, 1));
    voisin_index *index = index_of(rows, VOISIN_METRIC_L2);
    voisin_search_params params = {rows, 1, ids_of(results_create(3, 1)), .filter = small,
                                   .allow = voisin_array_i64((int64_t[]){1}, 1, 1)};
    assert_fails(VOISIN_ERROR_INVALID, "only one of", voisin_index_search(index, &params));
    params.allow = voisin_array_i64((int64_t[6]){0}, 3, 2);
    assert_fails(VOISIN_ERROR_INVALID, "only one of", voisin_index_search(index, &params));
    params.allow.rows = 2;
    assert_fails(VOISIN_ERROR_INVALID, "each of the 3 queries",
                 voisin_index_search(index, &params));
    voisin_index_release(index);
}

int run_filter_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(filters_of_every_size_stay_right_across_changes),
        TEST(each_query_denies_its_own_nearest_rows),
        TEST(a_matrix_of_ids_is_a_filter_for_each_query),
        TEST(a_filter_of_few_rows_visits_only_those),
        HOST_TEST(threads_share_a_filter_between_indexes_beside_changes),
        TEST(a_filter_passes_its_ids_to_the_ends_of_int64),
        TEST(unsound_filters_are_refused),
    };
    return cmocka_run_group_tests_name("filters", tests, NULL, NULL);
}
