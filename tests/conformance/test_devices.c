/* One handle for several devices. They are the suite's device and the CPU, or the list in
 * VOISIN_TEST_DEVICES. */
#include <math.h>
#include <pthread.h>

#include "conformance/model.h"

#define MIB ((size_t)1 << 20)
#define FOR_EACH_SPLIT(split)                                                                      \
    for (voisin_split split = VOISIN_SPLIT_REPLICAS; (split) <= VOISIN_SPLIT_SHARDS; (split)++)

static voisin_device *open_pair(size_t budget)
{
    const char *list = getenv("VOISIN_TEST_DEVICES");
    return open_list(list ? list : "#,cpu", budget);
}

static void close_empty(voisin_device *several)
{
    assert_int_equal(voisin_device_memory_used(several), 0);
    voisin_device_release(several);
}

static voisin_split split_of(voisin_index *index)
{
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    return info.split;
}

/* Takes memory on the first member alone. */
static voisin_buffer *occupy(voisin_device *several, size_t size)
{
    voisin_buffer *buffer;
    assert_ok(voisin_buffer_create(several, &(voisin_buffer_params){.size = size}, &buffer));
    return buffer;
}

static void several_devices_are_named_by_a_list(void **state)
{
    (void)state;
    voisin_device *several = open_list("CPU, # ,cpu", 0);
    assert_string_equal(voisin_device_describe(several)->name, "cpu");
    assert_string_equal(voisin_device_member(several, 1)->name,
                        voisin_device_member(device, 0)->name);
    assert_true(voisin_device_member(several, 2) && !voisin_device_member(several, 3));
    assert_true(!voisin_device_member(several, -1) && !voisin_device_passed_over(several, 0));
    voisin_index *index;
    assert_fails(
        VOISIN_ERROR_INVALID, "split 3",
        voisin_index_create(several, &(voisin_index_params){.dim = 1, .split = 3}, &index));
    voisin_device_release(several);

    static const char *const unsound[] = {"cpu,", ",cpu", "cpu,auto", "all,cpu"};
    for (size_t i = 0; i < COUNT(unsound); i++)
        assert_fails(VOISIN_ERROR_INVALID, "each entry",
                     voisin_device_open(unsound[i], NULL, &several));
    assert_fails(VOISIN_ERROR_INVALID, "\"tpu\"", voisin_device_open("cpu,tpu", NULL, &several));
    char many[4 * (VOISIN_MAX_MEMBERS + 1)];
    for (size_t i = 0; i < sizeof many; i++)
        many[i] = "cpu,"[i % 4];
    many[sizeof many - 1] = 0;
    assert_fails(VOISIN_ERROR_INVALID, "at most 64", voisin_device_open(many, NULL, &several));
    assert_null(several);

    assert_ok(voisin_device_open(many + 4, &(voisin_device_params){.threads = 1}, &several));
    voisin_index_params params = {.dim = 2, .spec = "Flat", .split = VOISIN_SPLIT_SHARDS};
    model m = model_create(several, params, 200);
    model_add(&m, table_normal(200, 2, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    model_search(&m, (question){.queries = table_normal(3, 2, 0, 1), .k = 200});
    voisin_index_release(m.index);
    close_empty(several);
}

static void several_devices_in_random_sequences_match_the_reference(void **state)
{
    (void)state;
    voisin_device *two = open_pair(0), *three = open_list("cpu,#,#", 0);
    run_sequences((voisin_device *[]){two, two, three, device}, 4, 1000, (int)sized(28, 4));
    close_empty(two);
    close_empty(three);
}

static void several_devices_give_one_devices_bits_and_file(void **state)
{
    (void)state;
    voisin_device *twice = open_list("#,#", 0);
    table rows = table_normal(4000, 24, 0, 1);
    voisin_array queries = as_f32(table_normal(sized(500, 60), 24, 0, 1));
    for (size_t kind = 0; kind < COUNT(kinds); kind++) {
        model all[3];
        for (voisin_split split = 0; split < 3; split++) {
            model *m = &all[split];
            voisin_index_params params = {.dim = 24, .spec = kinds[kind], .split = split};
            *m = model_create(split ? twice : device, params, rows.rows);
            m->every = 50;
            model_train(m, (voisin_train_params){.rows = as_f32(rows), .rounds = 2});
            model_add(m, table_slice(rows, 0, 2500), VOISIN_TYPE_F32, NO_IDS);
            model_remove(m, ids_from(100, 300, 7), false);
            model_add(m, table_slice(rows, 2500, 1500), VOISIN_TYPE_F32, ids_from(2000, 1500, -1));
            assert_int_equal(split_of(m->index), split);
        }
        results expected = search_index(all[0].index, queries, 7);
        saved file = save(all[0].index);
        FOR_EACH_SPLIT(split)
        {
            assert_true(results_equal(search_index(all[split].index, queries, 7), expected));
            saved again = save(all[split].index);
            assert_true(again.size == file.size && !memcmp(again.bytes, file.bytes, file.size));
            voisin_index_release(all[split].index);
        }
        voisin_index_release(all[0].index);
    }
    close_empty(twice);
}

/* With the budget, the rows go through in parts, each of them shared out. */
static void several_devices_search_without_an_index(void **state)
{
    (void)state;
    table rows = table_normal(sized(3000, 750), sized(64, 256), 100, 30);
    voisin_knn_params params = {
        .base = table_encode(rows, VOISIN_TYPE_U8, 0), .k = 3, .exclude_self = true};
    results expected = search_rows(device, params);
    for (size_t budget = 0; budget < MIB; budget += 600 << 10) {
        voisin_device *twice = open_list("#,#", budget);
        for (params.split = 0; params.split < 3; params.split++)
            assert_true(results_equal(search_rows(twice, params), expected));
        close_empty(twice);
    }
}

static void several_devices_undo_an_add_that_fails_on_one(void **state)
{
    (void)state;
    voisin_device *several = open_pair(8 * MIB);
    FOR_EACH_SPLIT(split)
    {
        model m = model_create(
            several, (voisin_index_params){.dim = 32, .spec = "Flat", .split = split}, 4000);
        model_add(&m, table_normal(2000, 32, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        model_add(&m, table_normal(100, 32, 0, 1), VOISIN_TYPE_F32, NO_IDS);
        size_t used = voisin_device_memory_used(several);

        /* The first shard takes its part of these, in spare room, and they are the queries. */
        question asked = {.queries = table_normal(400, 32, 0, 1), .k = 3};
        row_at(asked.queries, 399)[0] = NAN;
        assert_fails(VOISIN_ERROR_INVALID, "row 399 ", add(m.index, as_f32(asked.queries)));
        voisin_buffer *taken = occupy(several, 7 * MIB);
        if (split == VOISIN_SPLIT_REPLICAS)
            assert_fails(VOISIN_ERROR_MEMORY, "budget",
                         add(m.index, as_f32(table_zeros(9000, 32))));
        voisin_buffer_release(taken, NULL);
        assert_int_equal(voisin_device_memory_used(several), used);
        m.every = 19;
        model_search(&m, asked);
        model_export(&m, 0, 2100);
        voisin_index_release(m.index);
    }
    close_empty(several);
}

static void several_devices_replicate_what_fits_and_shard_by_free_memory(void **state)
{
    (void)state;
    voisin_device *several = open_pair(8 * MIB);
    voisin_buffer *taken = occupy(several, 6 * MIB);
    model m = model_create(several, (voisin_index_params){.dim = 64, .spec = "Flat"}, 16000);
    question asked = {.queries = table_normal(8, 64, 0, 1), .k = 5};
    model_add(&m, table_normal(1000, 64, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    model_remove(&m, ids_below(50, 1000), false);
    voisin_array too_many = voisin_array_of(VOISIN_TYPE_U8, allocate(50000, 64), 50000, 64);
    assert_fails(VOISIN_ERROR_MEMORY, "room for", add(m.index, too_many));
    assert_int_equal(split_of(m.index), VOISIN_SPLIT_REPLICAS);
    model_search(&m, asked);

    /* Half of these would not fit the first. */
    model_add(&m, table_normal(15000, 64, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    assert_int_equal(split_of(m.index), VOISIN_SPLIT_SHARDS);
    model_search(&m, asked);
    saved file = save(m.index);
    model_replace(&m, several, NULL);
    m.index = load(several, file, VOISIN_SPLIT_AUTO);
    assert_int_equal(split_of(m.index), VOISIN_SPLIT_SHARDS);
    model_export(&m, 0, m.rows.rows);
    model_reset(&m);
    assert_int_equal(split_of(m.index), VOISIN_SPLIT_REPLICAS);
    voisin_index_release(m.index);
    voisin_buffer_release(taken, NULL);
    close_empty(several);
}

static bool stop_at_the_end(void *user, double done)
{
    (void)user;
    return done < 1;
}

static void several_devices_stay_replicas_when_an_add_that_needs_shards_fails(void **state)
{
    (void)state;
    voisin_device *several = open_pair(6 * MIB);
    for (size_t kind = 0; kind < COUNT(kinds); kind += 2) {
        model m =
            model_create(several, (voisin_index_params){.dim = 64, .spec = kinds[kind]}, 1000);
        table rows = table_normal(1000, 64, 0, 1), more = table_normal(22000, 64, 0, 1);
        model_train(&m, (voisin_train_params){.rows = as_f32(rows), .rounds = 1});
        model_add(&m, rows, VOISIN_TYPE_F32, NO_IDS);
        model_remove(&m, ids_below(25 * (int64_t)kind, 1000), false);
        voisin_add_params cancelled = {as_f32(more), .progress = {stop_at_the_end, NULL}};
        assert_fails(VOISIN_ERROR_CANCELLED, "cancelled", voisin_index_add(m.index, &cancelled));
        row_at(more, more.rows - 1)[0] = NAN;
        assert_fails(VOISIN_ERROR_INVALID, "NaN", add(m.index, as_f32(more)));
        assert_int_equal(split_of(m.index), VOISIN_SPLIT_REPLICAS);
        m.every = 40;
        model_search(&m, (question){table_normal(sized(2000, 200), 64, 0, 1), .k = 5});
        model_export(&m, 0, m.rows.rows);
        assert_ok(voisin_index_add(m.index, &(voisin_add_params){.rows = cancelled.rows}));
        assert_int_equal(split_of(m.index), VOISIN_SPLIT_SHARDS);
        voisin_index_release(m.index);
    }
    close_empty(several);
}

static void several_devices_keep_memory_for_searches_as_replicas_become_shards(void **state)
{
    (void)state;
    voisin_device *several = open_list("cpu,cpu,cpu", 4 * MIB);
    voisin_array added = as_f32(table_normal(200, 32, 0, 1));
    table queries = table_normal(10, 32, 0, 1);
    for (int lists = 0; lists < 2; lists++) {
        voisin_index *index;
        voisin_index_params params = {.dim = 32, .spec = lists ? "IVF8,Flat" : "Flat"};
        assert_ok(voisin_index_create(several, &params, &index));
        assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = as_f32(queries)}));
        for (int as_shards = 0; as_shards < 40;) {
            assert_ok(add(index, added));
            search_index(index, as_f32(queries), 10);
            as_shards += split_of(index) == VOISIN_SPLIT_SHARDS;
        }
        voisin_index_release(index);
    }
    close_empty(several);
}

/* They are stored, copied and read back in several steps, each of 16 MiB. */
static void several_devices_take_more_rows_than_a_stage_holds(void **state)
{
    (void)state;
    const int64_t count = 4200, dim = 1024;
    uint8_t *bytes = allocate((size_t)count, (size_t)dim);
    float *back = allocate((size_t)count, (size_t)dim * sizeof(float));
    for (int64_t at = 0; at < count * dim; at++)
        bytes[at] = (uint8_t)(at % 251);
    voisin_device *several = open_pair(0);
    for (int half = 0; half < 2; half++) {
        voisin_index *index, *copy;
        assert_ok(voisin_index_create(
            device, &(voisin_index_params){.dim = dim, .spec = kinds[half]}, &index));
        watcher seen = {0};
        voisin_add_params more = {.rows = voisin_array_of(VOISIN_TYPE_U8, bytes, count, dim),
                                  .progress = {watch, &seen}};
        assert_ok(voisin_index_add(index, &more));
        assert_true(!seen.fell && seen.last == 1 && seen.calls > half);
        assert_ok(voisin_index_copy(index, several,
                                    &(voisin_copy_params){.split = VOISIN_SPLIT_SHARDS}, &copy));
        voisin_index_release(index);
        voisin_export_params all = {.count = count, .out_rows = voisin_array_f32(back, count, dim)};
        memset(back, 0xff, (size_t)(count * dim) * sizeof *back);
        assert_ok(voisin_index_export(copy, &all));
        voisin_index_release(copy);
        int wrong = 0;
        for (int64_t at = 0; at < count * dim; at++)
            wrong += back[at] != (float)bytes[at];
        assert_int_equal(wrong, 0);
    }
    close_empty(several);
}

typedef struct own_thread {
    watcher seen;
    pthread_t caller;
    bool strayed;
} own_thread;

static bool watch_thread(void *user, double done)
{
    own_thread *me = user;
    me->strayed |= !pthread_equal(pthread_self(), me->caller);
    return watch(&me->seen, done);
}

static void several_devices_report_progress_on_the_callers_thread(void **state)
{
    (void)state;
    voisin_device *several = open_pair(0);
    table rows = table_normal(600, 8, 0, 1), queries = table_normal(60, 8, 0, 1);
    FOR_EACH_SPLIT(split)
    {
        voisin_index *index;
        voisin_index_params params = {.dim = 8, .scratch_bytes = 1, .split = split};
        assert_ok(voisin_index_create(several, &params, &index));
        own_thread me = {.seen.stop_at = 1, .caller = pthread_self()};
        voisin_add_params more = {.rows = as_f32(rows), .progress = {watch_thread, &me}};
        assert_fails(VOISIN_ERROR_CANCELLED, "the add", voisin_index_add(index, &more));
        assert_ok(voisin_index_add(index, &more));

        results found = results_create(60, 3);
        voisin_search_params search = {as_f32(queries), 3, ids_of(found), distances_of(found),
                                       .progress = more.progress};
        me.seen = (watcher){.stop_at = 1};
        assert_fails(VOISIN_ERROR_CANCELLED, "the search", voisin_index_search(index, &search));
        me.seen = (watcher){0};
        assert_ok(voisin_index_search(index, &search));
        assert_true(!me.strayed && !me.seen.fell && me.seen.last == 1);
        assert_exact(rows, queries, VOISIN_METRIC_L2, false, found);
        voisin_index_release(index);
    }
    close_empty(several);
}

static void several_devices_serve_a_searcher_and_kmeans(void **state)
{
    (void)state;
    voisin_device *several = open_pair(0);
    table rows = table_normal(500, 5, 0, 1);
    voisin_index *index;
    voisin_searcher *searcher;
    voisin_index_params params = {.dim = 5, .split = VOISIN_SPLIT_SHARDS};
    assert_ok(voisin_index_create(several, &params, &index));
    assert_ok(voisin_searcher_create(index, NULL, &searcher));
    assert_ok(add(index, as_f32(rows)));
    voisin_index_release(index);
    results found = results_create(500, 2);
    voisin_search_params search = {as_f32(rows), 2, ids_of(found), distances_of(found),
                                   .stream = voisin_searcher_stream(searcher)};
    assert_ok(voisin_searcher_search(searcher, &search));
    assert_exact(rows, rows, VOISIN_METRIC_L2, false, found);
    voisin_searcher_release(searcher);

    double objectives[2];
    voisin_device *twice = open_list("#,#", 0);
    for (int i = 0; i < 2; i++)
        assert_ok(voisin_kmeans(
            i ? twice : device,
            &(voisin_kmeans_params){as_f32(rows), 7, 2, .out_objective = &objectives[i]}));
    assert_true(objectives[0] == objectives[1]);
    close_empty(twice);
    close_empty(several);
}

int run_device_tests(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(several_devices_are_named_by_a_list),
        HOST_TEST(several_devices_in_random_sequences_match_the_reference),
        HOST_TEST(several_devices_give_one_devices_bits_and_file),
        HOST_TEST(several_devices_search_without_an_index),
        HOST_TEST(several_devices_undo_an_add_that_fails_on_one),
        HOST_TEST(several_devices_replicate_what_fits_and_shard_by_free_memory),
        HOST_TEST(several_devices_stay_replicas_when_an_add_that_needs_shards_fails),
        HOST_TEST(several_devices_keep_memory_for_searches_as_replicas_become_shards),
        HOST_TEST(several_devices_take_more_rows_than_a_stage_holds),
        HOST_TEST(several_devices_report_progress_on_the_callers_thread),
        HOST_TEST(several_devices_serve_a_searcher_and_kmeans),
    };
    return cmocka_run_group_tests_name("devices", tests, NULL, NULL);
}
