/* IVF with no nprobe named: it reaches a recall of 0.95, and gives k rows whenever k are allowed.
 */
#include <math.h>

#include "conformance/model.h"

/* What a few hundred queries may show of an index that aims at 0.95. */
#define LEAST_RECALL 0.935

static voisin_index *trained(voisin_device *on, voisin_index_params params, table rows)
{
    voisin_index *index;
    params.dim = rows.dim;
    assert_ok(voisin_index_create(on, &params, &index));
    assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = as_f32(rows), .rounds = 3}));
    return index;
}

/* Against every list, which other tests hold to a brute force. No result that those give may be
 * missing. */
static double recall_of(voisin_index *index, voisin_search_params params)
{
    size_t mark = allocation_mark();
    results found = ask(index, params);
    params.nprobe = VOISIN_MAX_LISTS;
    results truth = ask(index, params);
    double sign = describe(index).metric == VOISIN_METRIC_L2 ? 1 : -1, hits = 0;
    for (int64_t i = 0; i < found.queries * found.k; i++) {
        assert_int_equal(found.ids[i] < 0, truth.ids[i] < 0);
        hits += sign * found.distances[i] <= sign * truth.distances[i - i % found.k + found.k - 1];
    }
    free_since(mark);
    return hits / (double)(found.queries * found.k);
}

/* Row i is in cluster i * clusters / count, so the rows are sorted by cluster. */
static table around(table centres, int64_t count, double spread)
{
    table rows = table_normal(count, centres.dim, 0, spread);
    for (int64_t i = 0; i < count * rows.dim; i++)
        rows.values[i] += row_at(centres, i / rows.dim * centres.rows / count)[i % rows.dim];
    return rows;
}

static void the_default_effort_reaches_its_recall_at_any_k(void **state)
{
    (void)state;
    FOR_EACH_METRIC (metric) {
        table centres = table_normal(sized(150, 75), 12, 0, metric == VOISIN_METRIC_L2 ? 6 : 0);
        table rows = around(centres, sized(12000, 3000), 1);
        voisin_index_params params = {.metric = metric};
        params.spec = metric % 2 ? "IVF64,SQfp16" : "IVF64,Flat";
        voisin_index *index = trained(device, params, rows);
        assert_ok(add(index, as_f32(rows)));
        voisin_index_info info = describe(index);
        assert_true(info.picks_nprobe && info.nprobe < 40);
        assert_true(info.recall >= 0.95 && info.recall <= 1);

        voisin_search_params asked = {as_f32(around(centres, sized(300, 150), 1)), .k = 10};
        assert_true(fabs(recall_of(index, asked) - info.recall) < 0.03);
        for (asked.k = 2; asked.k <= sized(1250, 250); asked.k *= 5)
            assert_true(recall_of(index, asked) >= LEAST_RECALL);
        voisin_index_release(index);
    }
}

/* In many dimensions, a row that was trained on has most of its neighbours in its own list. */
static void rows_that_were_trained_on_do_not_flatter_the_recall(void **state)
{
    (void)state;
    table rows = table_normal(sized(4000, 2000), 64, 0, 1);
    voisin_index_params params = {.spec = "IVF100,Flat", .metric = VOISIN_METRIC_COSINE};
    voisin_index *index = trained(device, params, rows);
    assert_ok(add(index, as_f32(rows)));
    voisin_search_params asked = {as_f32(table_normal(300, 64, 0, 1)), .k = 3};
    assert_true(describe(index).nprobe < 100 && recall_of(index, asked) >= LEAST_RECALL);
    voisin_index_release(index);
}

static void copies_of_one_row_do_not_flatter_the_recall(void **state)
{
    (void)state;
    for (int64_t period = 5; period <= 125; period *= 25) {
        table rows = table_normal(sized(12000, 4000), 24, 0, 1);
        voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF64,Flat"}, rows);
        for (int64_t i = 0; i < rows.rows * rows.dim; i++)
            rows.values[i] = i / rows.dim % period ? 100 : rows.values[i];
        assert_ok(add(index, as_f32(rows)));
        voisin_search_params asked = {as_f32(table_normal(300, 24, 0, 1)), .k = 1};
        for (; asked.k <= 10; asked.k += 9)
            assert_true(recall_of(index, asked) >= LEAST_RECALL);
        voisin_index_release(index);
    }
}

static void copies_of_every_row_do_not_flatter_the_recall(void **state)
{
    (void)state;
    static const struct {
        int64_t copies, distinct;
        double noise;
    } cases[] = {{2, 2000, 0},    {12, 1000, 0.01}, {120, 400, 0},
                 {12, 1000, 0.2}, {2, 2000, 0.2},   {3, 2000, 0.2}};
    for (int i = 0; i < sized(COUNT(cases), 1); i++) {
        table distinct = table_normal(cases[i].distinct, 16, 0, 1);
        table rows = around(distinct, distinct.rows * cases[i].copies, cases[i].noise);
        voisin_index_params params = {.spec = "IVF32,Flat", .metric = (voisin_metric)(i % 3)};
        voisin_index *index = trained(device, params, table_normal(4000, 16, 0, 1));
        assert_ok(add(index, as_f32(rows)));
        voisin_search_params asked = {as_f32(table_normal(600, 16, 0, 1)), .k = 1};
        for (; asked.k <= 10; asked.k += 9)
            assert_true(recall_of(index, asked) >= LEAST_RECALL);
        assert_true(describe(index).nprobe < 32);
        voisin_index_release(index);
    }
}

static void recall_holds_as_rows_come_sorted_by_cluster_and_go(void **state)
{
    (void)state;
    table centres = table_normal(20, 10, 0, 1), rows = around(centres, sized(10000, 4000), 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF64,Flat"}, rows);
    voisin_search_params asked = {as_f32(around(centres, 200, 1)), .k = 10};
    for (int64_t first = 0; first < rows.rows; first += 500)
        assert_ok(add(index, as_f32(table_slice(rows, first, 500))));
    assert_true(describe(index).nprobe < 40 && recall_of(index, asked) >= LEAST_RECALL);

    for (int64_t part = 0; part < 3; part++) {
        id_list gone = ids_from(part, rows.rows / 5, 5);
        assert_ok(voisin_index_remove(
            index,
            &(voisin_remove_params){voisin_array_i64(gone.values, gone.count, 1),
                                    .renumber = false},
            NULL));
        assert_true(recall_of(index, asked) >= LEAST_RECALL);
    }
    voisin_index_release(index);
}

/* The index is not yet due to measure itself again. */
static void recall_holds_as_rows_come_on_a_topic_that_training_did_not_see(void **state)
{
    (void)state;
    const int64_t count = sized(8000, 3000), part = count / 40;
    table centres = table_normal(16, 24, 0, 4), rows = around(centres, count, 1);
    FOR_EACH_METRIC (metric) {
        voisin_index_params params = {.spec = "IVF32,Flat", .metric = metric};
        voisin_index *index = trained(device, params, rows);
        assert_ok(add(index, as_f32(rows)));
        int64_t before = describe(index).nprobe;
        for (int i = 0; i < 3; i++)
            assert_ok(add(index, as_f32(around(centres, part, 1))));
        assert_int_equal(describe(index).nprobe, before);

        for (int i = 0; i < 12; i++)
            assert_ok(add(index, as_f32(table_normal(part, 24, 0, 4))));
        voisin_search_params asked = {as_f32(around(centres, 160, 1)), .k = 10};
        double old = recall_of(index, asked);
        asked.queries = as_f32(table_normal(160, 24, 0, 4));
        double fresh = recall_of(index, asked);
        assert_true((43 * old + 12 * fresh) / 55 >= LEAST_RECALL);
        voisin_index_release(index);
    }
}

static bool interrupt_once(void *calls)
{
    return ++*(int *)calls == 1;
}

static void an_interrupted_check_of_new_rows_keeps_them_and_the_recall(void **state)
{
    (void)state;
    int calls = 0;
    voisin_device *own = open_again((voisin_device_params){.interrupt = {interrupt_once, &calls}});
    table centres = table_normal(16, 24, 0, 4), rows = around(centres, 3000, 1);
    voisin_index *index = trained(own, (voisin_index_params){.spec = "IVF32,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    assert_true(calls == 0 && describe(index).nprobe < 32);
    assert_ok(add(index, as_f32(around(centres, 150, 1))));
    assert_true(calls == 1 && describe(index).count == 3150 && describe(index).nprobe == 32);
    assert_ok(add(index, as_f32(around(centres, 1, 1))));
    assert_true(describe(index).nprobe < 32);
    voisin_index_release(index);
    voisin_device_release(own);
}

/* The row is the best result of many queries that do not probe its list. */
static void a_long_row_that_comes_late_is_found_with_ip(void **state)
{
    (void)state;
    const char *specs[] = {"IVF64,Flat", "IVF64,SQfp16", "IVF64,RaBitQ4,Refine(Flat)", "Graph16"};
    table centres = table_normal(16, 24, 0, 3), rows = around(centres, sized(8000, 3000), 1);
    table hub = table_normal(1, rows.dim, 0, 1);
    for (int64_t j = 0; j < rows.dim; j++)
        hub.values[j] = 40 * row_at(centres, 0)[j] + 20 * row_at(centres, 1)[j];
    for (size_t i = 0; i < COUNT(specs); i++) {
        voisin_device *on = open_list(i == 1 ? "#,cpu" : "#", 0);
        voisin_index_params params = {
            .spec = specs[i], .metric = VOISIN_METRIC_IP, .split = VOISIN_SPLIT_SHARDS};
        voisin_index *index = trained(on, params, rows);
        assert_ok(add(index, as_f32(rows)));
        assert_ok(add(index, as_f32(hub)));
        voisin_array queries = as_f32(around(centres, 320, 1));
        results found = search_index(index, queries, 1);
        results truth = ask(index, (voisin_search_params){queries, 1, .recall = 1});
        int hits = 0, won = 0;
        for (int64_t q = 0; q < queries.rows; q++) {
            hits += found.ids[q] == truth.ids[q];
            won += truth.ids[q] == rows.rows;
        }
        assert_true(won > queries.rows / 4 && hits >= LEAST_RECALL * (double)queries.rows);
        voisin_index_release(index);
        voisin_device_release(on);
    }
}

/* Upserts give new rows the ids of the watched queries themselves. */
static void ordinary_changes_leave_the_effort_of_ip_alone(void **state)
{
    (void)state;
    table centres = table_normal(16, 24, 0, 3), rows = around(centres, 4000, 1);
    voisin_index_params params = {.spec = "IVF64,Flat", .metric = VOISIN_METRIC_IP, .recall = 0.98};
    voisin_index *index = trained(device, params, rows);
    assert_ok(add(index, as_f32(rows)));
    int64_t before = describe(index).nprobe;
    for (int64_t first = 0; first < rows.rows; first += 400) {
        voisin_add_params same = {as_f32(table_slice(rows, first, 80)),
                                  .ids = voisin_array_i64(ids_from(first, 80, 1).values, 80, 1)};
        assert_ok(voisin_index_upsert(index, &same));
    }
    assert_true(before < 32 && describe(index).nprobe <= before + 1);
    voisin_index_release(index);
}

static void filters_keep_the_recall_and_give_k_rows(void **state)
{
    (void)state;
    table centres = table_normal(30, 10, 0, 2), rows = around(centres, sized(9000, 3000), 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF100,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    const id_list filters[] = {
        ids_from(0, 0, 1),
        ids_from(5, 4, 500),
        ids_below(50, rows.rows),
        ids_below(rows.rows / 10, rows.rows),
        ids_from(0, rows.rows / 2, 2),
        ids_from(0, rows.rows / 10, 1),        /* Three clusters, far from most queries. */
        ids_below(rows.rows, 100 * rows.rows), /* Few of these are in the index. */
    };
    voisin_search_params asked = {as_f32(around(centres, 120, 1)), .k = 10};
    for (size_t i = 0; i < COUNT(filters); i++) {
        asked.allow = voisin_array_i64(filters[i].values, filters[i].count, 1);
        assert_true(recall_of(index, asked) >= LEAST_RECALL);
        asked.allow = (voisin_array){0};
        asked.filter = filter_made(filter_of_ids(filters[i]));
        assert_true(recall_of(index, asked) >= LEAST_RECALL);
        asked.filter = NULL;
    }

    /* Each query has one of those filters, and then denies its own 100 nearest rows. */
    voisin_filter *own[120];
    asked.filters = own;
    for (size_t q = 0; q < COUNT(own); q++)
        own[q] =
            q < COUNT(filters) ? filter_made(filter_of_ids(filters[q])) : own[q % COUNT(filters)];
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    results near = ask(index, (voisin_search_params){asked.queries, 100, .nprobe = 100});
    for (size_t q = 0; q < COUNT(own); q++)
        own[q] = filter_made(filter_not(filter_of_ids((id_list){100, near.ids + 100 * q})));
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    voisin_index_release(index);
}

/* The results for this filter, which must be the same for its ids as an array. */
static void check_both_forms(voisin_index *index, table queries, id_list ids)
{
    voisin_search_params asked = {as_f32(queries), .k = 10,
                                  .allow = voisin_array_i64(ids.values, ids.count, 1)};
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    results of_array = ask(index, asked);
    asked.allow = (voisin_array){0};
    asked.filter = filter_made(filter_of_ids(ids));
    assert_memory_equal(ask(index, asked).ids, of_array.ids,
                        (size_t)(queries.rows * asked.k) * sizeof *of_array.ids);
}

/* The first query is in a denied cluster, and the last in an allowed one. */
static void check_query_alone(voisin_index *index, table queries, id_list ids)
{
    voisin_search_params asked = {as_f32(queries), .k = 10,
                                  .filter = filter_made(filter_of_ids(ids))};
    results together = ask(index, asked);
    voisin_search_counts counts[2] = {0};
    for (int last = 0; last < 2; last++) {
        int64_t query = last ? queries.rows - 1 : 0;
        asked.queries = as_f32(table_slice(queries, query, 1));
        asked.counts = &counts[last];
        assert_memory_equal(ask(index, asked).ids, together.ids + query * 10, sizeof(int64_t[10]));
    }
    assert_true(counts[1].screened + counts[1].fallback < counts[0].screened + counts[0].fallback);
}

static void a_filter_that_denies_the_queries_own_cluster_keeps_the_recall(void **state)
{
    (void)state;
    table centres = table_normal(10, 24, 0, 1.5), rows = around(centres, sized(60000, 12000), 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF128,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    for (int64_t denied = 1; denied <= 4; denied += 3) {
        int64_t first = denied * rows.rows / 10;
        check_both_forms(index, around(table_slice(centres, 0, denied), 200, 1),
                         ids_from(first, rows.rows - first, 1));
    }
    check_query_alone(index, around(centres, 20, 1), ids_from(rows.rows / 2, rows.rows / 2, 1));
    check_both_forms(index, around(centres, 200, 1), ids_from(200, rows.rows - 200, 1));
    check_both_forms(index, around(centres, 200, 1), ids_below(rows.rows / 3, rows.rows));
    voisin_index_release(index);
}

/* In many dimensions, those rows are a part of many lists, and nearly all of none. */
static void denying_thousands_of_the_nearest_rows_keeps_the_recall(void **state)
{
    (void)state;
    table rows = table_normal(sized(100000, 20000), 16, 0, 1), queries = table_normal(30, 16, 0, 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF256,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    results near = ask(index, (voisin_search_params){as_f32(queries), 4000, .nprobe = 256});
    voisin_filter *own[30];
    for (int64_t q = 0; q < queries.rows; q++)
        own[q] = filter_made(filter_not(filter_of_ids((id_list){near.k, near.ids + near.k * q})));
    voisin_search_params asked = {as_f32(queries), .k = 10, .filters = own};
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    voisin_index_release(index);
}

/* Such a search learns nothing from the device, and the filter's length misleads it here. */
static void a_search_that_only_enqueues_gives_k_rows_too(void **state)
{
    (void)state;
    table centres = table_normal(30, 6, 0, 9), rows = around(centres, 3000, 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF100,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    id_list allow = ids_from(0, 6000, 250);
    results found = results_create(40, 12);
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    voisin_buffer *buffers[] = {
        upload(stream, as_f32(around(centres, 40, 1)).data, sizeof(float[40][6])),
        upload(stream, allow.values, sizeof(int64_t[6000])),
        upload(stream, found.ids, sizeof(int64_t[40][12]))};
    voisin_search_params params = {.queries = voisin_array_in(VOISIN_TYPE_F32, buffers[0], 40, 6),
                                   .k = 12,
                                   .allow = voisin_array_in(VOISIN_TYPE_I64, buffers[1], 6000, 1),
                                   .out_ids = voisin_array_in(VOISIN_TYPE_I64, buffers[2], 40, 12),
                                   .stream = stream};
    assert_ok(voisin_index_search(index, &params));
    assert_ok(voisin_buffer_read(stream, found.ids,
                                 (voisin_range){buffers[2], 0, sizeof(int64_t[40][12])}));
    assert_ok(voisin_stream_synchronize(stream));
    for (int64_t i = 0; i < found.queries * found.k; i++)
        assert_true(found.ids[i] >= 0 && found.ids[i] % 250 == 0);
    for (size_t i = 0; i < COUNT(buffers); i++)
        voisin_buffer_release(buffers[i], stream);
    voisin_stream_release(stream);
    voisin_index_release(index);
}

/* Most lists are empty or have one row, and the queries are among those. */
static void queries_beside_empty_and_tiny_lists_get_k_rows(void **state)
{
    (void)state;
    table centroids = table_normal(200, 5, 0, 100);
    voisin_index *index;
    assert_ok(voisin_index_create(device, &(voisin_index_params){.dim = 5, .spec = "IVF200,Flat"},
                                  &index));
    assert_ok(voisin_index_train(index, &(voisin_train_params){.centroids = as_f32(centroids)}));
    assert_ok(add(index, as_f32(around(table_slice(centroids, 0, 4), 2000, 1))));
    voisin_search_params asked = {as_f32(centroids), .k = 10};
    assert_int_equal(describe(index).nprobe, 1);
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    assert_ok(add(index, as_f32(table_slice(centroids, 100, 60))));
    recall_of(index, asked);
    voisin_index_release(index);
}

static void the_effort_survives_files_and_copies_and_can_be_set_and_unset(void **state)
{
    (void)state;
    table rows = table_normal(2600, 8, 0, 1);
    voisin_index_params params = {.spec = "IVF32,Flat", .nprobe = 1};
    voisin_index *index = trained(device, params, rows), *copies[2];
    assert_ok(add(index, as_f32(table_slice(rows, 0, 2000))));
    voisin_index_info info = describe(index);
    assert_true(!info.picks_nprobe && info.nprobe == 1 && info.recall == 0);
    voisin_search_params asked = {as_f32(table_normal(100, 8, 0, 1)), .k = 10};
    assert_true(recall_of(index, asked) < 0.8);

    assert_ok(voisin_index_set_nprobe(index, 0));
    assert_ok(add(index, as_f32(table_slice(rows, 2000, 600))));
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    info = describe(index);
    copies[0] = load(device, save(index), VOISIN_SPLIT_AUTO);
    assert_ok(voisin_index_copy(index, device, NULL, &copies[1]));
    for (size_t i = 0; i < COUNT(copies); i++) {
        assert_true(describe(copies[i]).recall == info.recall);
        assert_true(results_equal(ask(copies[i], asked), ask(index, asked)));
        voisin_index_release(copies[i]);
    }
    assert_ok(voisin_index_set_nprobe(index, 2));
    assert_true(fabs(describe(index).recall - recall_of(index, asked)) < 0.08);
    voisin_index_release(index);
}

static void shards_reach_the_recall_too(void **state)
{
    (void)state;
    voisin_device *two = open_list("#,cpu", 0);
    table centres = table_normal(20, 10, 0, 1), rows = around(centres, 5000, 1);
    voisin_index_params params = {.spec = "IVF50,Flat", .split = VOISIN_SPLIT_SHARDS};
    voisin_index *index = trained(two, params, rows);
    assert_ok(add(index, as_f32(rows)));
    voisin_search_params asked = {as_f32(around(centres, 120, 1)), .k = 10};
    assert_true(describe(index).nprobe < 50 && recall_of(index, asked) >= LEAST_RECALL);
    id_list few = ids_below(60, rows.rows);
    asked.allow = voisin_array_i64(few.values, few.count, 1);
    assert_true(recall_of(index, asked) >= LEAST_RECALL);
    voisin_index_release(index);
    voisin_device_release(two);
}

static void a_radius_search_gives_a_query_the_same_rows_in_any_batch(void **state)
{
    (void)state;
    table rows = table_normal(3000, 8, 0, 1);
    voisin_index *index = trained(device, (voisin_index_params){.spec = "IVF64,Flat"}, rows);
    assert_ok(add(index, as_f32(rows)));
    table queries = table_normal(100, 8, 0, 1);
    voisin_radius_params params = {as_f32(queries), .radius = 5};
    voisin_matches *all, *last, *truth;
    assert_ok(voisin_index_search_radius(index, &params, &all));
    params.nprobe = 64;
    assert_ok(voisin_index_search_radius(index, &params, &truth));
    assert_true(all->offsets[100] >= LEAST_RECALL * (double)truth->offsets[100]);
    params = (voisin_radius_params){as_f32(table_slice(queries, 80, 20)), .radius = 5};
    assert_ok(voisin_index_search_radius(index, &params, &last));
    assert_int_equal(last->offsets[20], all->offsets[100] - all->offsets[80]);
    assert_memory_equal(last->ids, all->ids + all->offsets[80], (size_t)last->offsets[20] * 8);
    voisin_matches_release(all);
    voisin_matches_release(last);
    voisin_matches_release(truth);
    voisin_index_release(index);
}

int run_recall_tests(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(the_default_effort_reaches_its_recall_at_any_k),
        HOST_TEST(rows_that_were_trained_on_do_not_flatter_the_recall),
        HOST_TEST(copies_of_one_row_do_not_flatter_the_recall),
        HOST_TEST(copies_of_every_row_do_not_flatter_the_recall),
        HOST_TEST(recall_holds_as_rows_come_sorted_by_cluster_and_go),
        HOST_TEST(recall_holds_as_rows_come_on_a_topic_that_training_did_not_see),
        HOST_TEST(an_interrupted_check_of_new_rows_keeps_them_and_the_recall),
        HOST_TEST(a_long_row_that_comes_late_is_found_with_ip),
        HOST_TEST(ordinary_changes_leave_the_effort_of_ip_alone),
        HOST_TEST(filters_keep_the_recall_and_give_k_rows),
        HOST_TEST(a_filter_that_denies_the_queries_own_cluster_keeps_the_recall),
        HOST_TEST(denying_thousands_of_the_nearest_rows_keeps_the_recall),
        TEST(a_search_that_only_enqueues_gives_k_rows_too),
        TEST(queries_beside_empty_and_tiny_lists_get_k_rows),
        HOST_TEST(the_effort_survives_files_and_copies_and_can_be_set_and_unset),
        HOST_TEST(shards_reach_the_recall_too),
        TEST(a_radius_search_gives_a_query_the_same_rows_in_any_batch),
    };
    return cmocka_run_group_tests_name("recall", tests, NULL, NULL);
}
