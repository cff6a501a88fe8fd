/* Graphs. They are built and changed on the suite's device. Only a CPU walks, so a GPU's graph is
 * copied to one to be searched. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "conformance/graphs.h"
#include "conformance/model.h"
#include "conformance/walks.h"

/* What a few hundred queries may show of an index that aims at 0.95. */
#define LEAST_RECALL 0.935

static void assert_same_file(saved a, saved b)
{
    assert_true(a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0);
}

/* The sketches have one, two and three blocks, and a walk on them needs no exact keys but the last.
 */
static void a_walk_finds_the_neighbours_at_every_width(void **state)
{
    (void)state;
    for (int64_t dim = 33; dim < 200; dim += 62) {
        voisin_index *index =
            on_cpu(graph_of(device, (voisin_index_params){.ef = 24}, as_f32(smooth(1500, dim))));
        voisin_search_counts counts = {0};
        voisin_search_params asked = {as_f32(smooth(50, dim)), .k = 5, .counts = &counts};
        assert_true(recall_against_scan(index, asked) >= 0.97);
        assert_true(counts.screened < 30000 && counts.fallback < counts.screened / 4);
        voisin_index_release(index);
    }
}

static void a_graph_reaches_its_default_recall_with_every_metric(void **state)
{
    (void)state;
    skip_on_software();
    FOR_EACH_METRIC (metric) {
        table rows = smooth(8000, metric == VOISIN_METRIC_L2 ? 20 : 40);
        for (int64_t i = 0; i < rows.rows * rows.dim && metric != VOISIN_METRIC_L2; i++)
            rows.values[i] *= 1 + (double)(i / rows.dim % 7) / 3;
        voisin_index_params params = {.spec = metric % 2 ? "Graph16,SQfp16" : "Graph16",
                                      .metric = metric};
        voisin_index *index = on_cpu(graph_of(device, params, as_f32(rows)));
        voisin_index_info info = describe(index);
        assert_true(info.picks_nprobe && info.ef >= 10 && info.recall >= 0.95 && info.recall <= 1);
        voisin_search_params asked = {as_f32(smooth(300, rows.dim)), .k = 1};
        for (; asked.k <= 49; asked.k *= 7)
            assert_true(recall_of_walk(index, asked) >= LEAST_RECALL);
        asked.k = 10;
        asked.recall = 0.99;
        assert_true(recall_against_scan(index, asked) >= 0.98);
        assert_true(recall_against_scan(index, (voisin_search_params){as_f32(smooth(2, rows.dim)),
                                                                      .k = 3000}) == 1);
        assert_sound_graph(index);
        voisin_index_release(index);
    }
}

static void a_graph_is_the_same_for_any_number_of_threads(void **state)
{
    (void)state;
    skip_on_software();
    table rows = smooth(5400, 36);
    saved files[2];
    for (int i = 0; i < 2; i++) {
        voisin_device *on = open_again((voisin_device_params){.threads = 1 + 4 * i});
        voisin_index *index = graph_of(on, (voisin_index_params){.spec = "Graph8", .ef = 9},
                                       as_f32(table_slice(rows, 0, 5000)));
        assert_ok(add(index, as_f32(table_slice(rows, 5000, 400))));
        remove_ids(index, ids_from(0, 1800, 3));
        files[i] = save(index);
        voisin_index_release(index);
        voisin_device_release(on);
    }
    assert_same_file(files[0], files[1]);
}

/* So few rows are one tile, in which every device finds the same candidates. One row is far longer
 * than the rest, so that for ip they all point to it. */
static void a_gpu_chooses_the_edges_that_the_host_would(void **state)
{
    (void)state;
    if (voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU)
        skip();
    static const struct {
        const char *spec;
        int64_t dim;
        double scale;
    } cases[] = {{"Graph32", 70, 1},   {"Graph7", 20, 1e-25},      {"Graph64", 33, 1e25},
                 {"Graph16", 3, 1e25}, {"Graph16,SQfp16", 130, 1}, {"Graph16", 9, 1e-25}};
    voisin_device *cpu;
    assert_ok(voisin_device_open("cpu", NULL, &cpu));
    for (size_t c = 0; c < COUNT(cases); c++) {
        table rows = smooth(sized(1500, 300), cases[c].dim);
        for (int64_t i = 0; i < rows.rows * rows.dim; i++)
            rows.values[i] = i / rows.dim % 9 == 8
                                 ? rows.values[i - 3 * rows.dim]
                                 : rows.values[i] * cases[c].scale * (i < rows.dim ? 50 : 1);
        voisin_index_params params = {
            .spec = cases[c].spec, .metric = (voisin_metric)(c % 3), .ef = 9};
        voisin_index *built = graph_of(device, params, as_f32(rows)),
                     *expected = graph_of(cpu, params, as_f32(rows));
        assert_sound_graph(built);
        assert_true(shared_edges(built, expected) > 0.98);
        voisin_index_release(built);
        voisin_index_release(expected);
    }
    voisin_device_release(cpu);
}

/* As the budget falls, the host takes over the reverse edges, and then all of the pruning. */
static void a_gpu_builds_a_graph_within_a_tight_budget(void **state)
{
    (void)state;
    skip_on_software();
    if (voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU)
        skip();
    voisin_array rows = as_f32(smooth(30000, 16));
    voisin_index_params params = {.spec = "Graph64", .ef = 9};
    voisin_index *expected = graph_of(device, params, rows);
    for (size_t megabytes = 24; megabytes >= 12; megabytes /= 2) {
        voisin_device *on = open_again((voisin_device_params){.memory_budget = megabytes << 20});
        voisin_index *built = graph_of(on, params, rows);
        assert_sound_graph(built);
        assert_true(shared_edges(built, expected) > 0.98);
        voisin_index_release(built);
        voisin_device_release(on);
    }
    voisin_index_release(expected);
}

/* Every other row is the same one. */
static table half_identical(int64_t count, int64_t dim)
{
    table rows = smooth(count, dim);
    for (int64_t i = 0; i < count * dim; i++)
        rows.values[i] = i / dim % 2 ? rows.values[i] : 1;
    return rows;
}

static void replacing_every_row_three_times_keeps_the_recall_and_the_size(void **state)
{
    (void)state;
    skip_on_software();
    for (int identical = 0; identical < 2; identical++) {
        int64_t count = 4000, step = count / 40;
        table rows = (identical ? half_identical : smooth)(4 * count, 34);
        voisin_index_params params = {.ef = 12};
        voisin_index *index = graph_of(device, params, as_f32(table_slice(rows, 0, count)));
        size_t most = 0;
        for (int64_t first = count; first < rows.rows; first += step) {
            remove_ids(index, ids_from(first - count, step, 1));
            assert_ok(add(index, as_f32(table_slice(rows, first, step))));
            most = describe(index).bytes > most ? describe(index).bytes : most;
        }
        voisin_index *fresh = graph_of(device, params, as_f32(table_slice(rows, 3 * count, count)));
        assert_true((double)most <= 1.3 * (double)describe(fresh).bytes);
        assert_sound_graph(index);
        index = on_cpu(index);
        fresh = on_cpu(fresh);
        voisin_search_params asked = {as_f32(smooth(3000, rows.dim)), .k = 10};
        assert_true(recall_of_walk(index, asked) >= recall_of_walk(fresh, asked) - 0.01);
        voisin_index_release(index);
        voisin_index_release(fresh);
    }
}

static void rows_added_one_at_a_time_are_found_at_once(void **state)
{
    (void)state;
    table rows = smooth(3000 + sized(200, 20), 40);
    voisin_index *index =
        graph_of(device, (voisin_index_params){.ef = 20}, as_f32(table_slice(rows, 0, 3000)));
    for (int64_t row = 3000; row < rows.rows; row++) {
        voisin_array one = as_f32(table_slice(rows, row, 1));
        assert_ok(add(index, one));
        assert_int_equal(*ask(index, (voisin_search_params){one, .k = 1}).ids, row);
    }
    assert_sound_graph(index);
    voisin_index_release(index);
}

static void thousands_of_copies_are_all_found_and_outlive_their_head(void **state)
{
    (void)state;
    skip_on_software();
    table rows = half_identical(6000, 40);
    voisin_index *index = graph_of(device, (voisin_index_params){.spec = "Graph8", .ef = 16},
                                   as_f32(table_slice(rows, 0, 5000)));
    assert_ok(add(index, as_f32(table_slice(rows, 5000, 1000))));
    assert_true(assert_sound_graph(index) < 200);
    index = on_cpu(index);
    voisin_search_params copies = {as_f32(table_slice(rows, 0, 1)), .k = 100};
    for (int64_t gone = 0; gone < 2400; gone += 800) {
        assert_true(recall_of_walk(index, copies) == 1);
        assert_true(recall_of_walk(index, (voisin_search_params){as_f32(smooth(200, 40)), .k = 5}) >
                    0.9);
        remove_ids(index, ids_from(2 * gone, 800, 2));
        assert_sound_graph(index);
    }
    voisin_index_release(index);
}

static void near_copies_of_every_row_do_not_flatter_the_recall(void **state)
{
    (void)state;
    skip_on_software();
    table distinct = smooth(5000, 40), rows = table_normal(4 * distinct.rows, 40, 0, 0.01);
    for (int64_t i = 0; i < rows.rows * rows.dim; i++)
        rows.values[i] += distinct.values[i % (distinct.rows * rows.dim)];
    voisin_index *index = on_cpu(graph_of(device, (voisin_index_params){0}, as_f32(rows)));
    voisin_search_params asked = {as_f32(smooth(600, 40)), .k = 1};
    for (; asked.k <= 3; asked.k += 2)
        assert_true(recall_of_walk(index, asked) >= LEAST_RECALL);
    voisin_index_release(index);
}

/* The clusters are too tight for sketches, share no edge, and are more than the usual entries. */
static void tight_clusters_at_any_scale_are_all_entered(void **state)
{
    (void)state;
    skip_on_software();
    const double scales[] = {1, 1e-25, 1e25, 1};
    for (size_t i = 0; i < COUNT(scales); i++) {
        table centres = table_normal(80, 36, 0, 100), rows = smooth(4200, 36);
        for (int64_t j = 0; j < rows.rows * rows.dim; j++)
            rows.values[j] = scales[i] * (rows.values[j] * (i < 3 ? 1e-2 : 1e-9) +
                                          centres.values[j % (centres.rows * rows.dim)]);
        voisin_type type = i < 3 ? VOISIN_TYPE_F32 : VOISIN_TYPE_F64;
        voisin_index *index = on_cpu(graph_of(device, (voisin_index_params){.ef = 20},
                                              table_encode(table_slice(rows, 200, 4000), type, 0)));
        voisin_search_params asked = {table_encode(table_slice(rows, 0, 200), type, 0), .k = 1};
        results found = ask(index, asked);
        asked.recall = 1;
        results truth = ask(index, asked);
        int hits = 0;
        for (int q = 0; q < 200; q++)
            hits += found.ids[q] == truth.ids[q];
        assert_in_range(hits, 190, 200);
        voisin_index_release(index);
    }
}

static void a_graph_keeps_its_recall_under_any_filter_and_in_any_batch(void **state)
{
    (void)state;
    skip_on_software();
    table rows = smooth(10000, 36), queries = smooth(200, 36);
    voisin_index *index = on_cpu(graph_of(device, (voisin_index_params){0}, as_f32(rows)));
    id_list one_side = ids_from(0, rows.rows, 1);
    one_side.count = 0;
    for (int64_t row = 0; row < rows.rows; row++)
        if (*row_at(rows, row) > 2)
            one_side.values[one_side.count++] = row;
    const id_list lists[] = {ids_from(0, rows.rows / 2, 2), one_side,
                             ids_from(0, rows.rows / 100, 100), ids_from(7, 1, 1)};
    voisin_filter *filters[COUNT(lists)], **own = allocate(200, sizeof(voisin_filter *));
    results alone[COUNT(lists)];
    for (size_t i = 0; i < COUNT(lists); i++) {
        assert_ok(voisin_filter_from_ids(lists[i].values, lists[i].count, &filters[i]));
        voisin_search_params asked = {as_f32(queries), .k = 10, .filter = filters[i]};
        assert_true((i ? recall_against_scan : recall_of_walk)(index, asked) >= LEAST_RECALL);
        alone[i] = ask(index, asked);
        asked.filter = NULL;
        asked.allow = voisin_array_i64(lists[i].values, lists[i].count, 1);
        assert_true(results_equal(alone[i], ask(index, asked)));
    }
    for (size_t q = 0; q < 200; q++)
        own[q] = filters[q % COUNT(lists)];
    results mixed = ask(index, (voisin_search_params){as_f32(queries), .k = 10, .filters = own});
    for (int64_t q = 0; q < 200; q++)
        assert_true(results_equal(results_slice(mixed, q, 1), results_slice(alone[q % 4], q, 1)));
    for (size_t i = 0; i < COUNT(lists); i++)
        voisin_filter_release(filters[i]);
    voisin_index_release(index);
}

static void a_graph_finds_most_rows_within_a_radius(void **state)
{
    (void)state;
    skip_on_software();
    voisin_index *index =
        on_cpu(graph_of(device, (voisin_index_params){0}, as_f32(smooth(6000, 36))));
    voisin_radius_params params = {as_f32(smooth(100, 36)), .radius = 100};
    voisin_matches *found, *truth;
    assert_ok(voisin_index_search_radius(index, &params, &found));
    params.recall = 1;
    assert_ok(voisin_index_search_radius(index, &params, &truth));
    assert_in_range(truth->offsets[100], 1000, 100000);
    assert_in_range(found->offsets[100], truth->offsets[100] * 95 / 100, truth->offsets[100]);
    voisin_matches_release(found);
    voisin_matches_release(truth);
    voisin_index_release(index);
}

static void a_cancelled_add_leaves_the_graph_as_it_was(void **state)
{
    (void)state;
    table rows = half_identical(2600, 36);
    voisin_index *index = graph_of(device, (voisin_index_params){.spec = "Graph8", .ef = 8},
                                   as_f32(table_slice(rows, 0, 2000)));
    saved before = save(index);
    size_t bytes = describe(index).bytes;
    watcher seen = {0};
    voisin_add_params params = {as_f32(table_slice(rows, 2000, 600)), .progress = {watch, &seen}};
    for (int stop_at = 1;; stop_at++) {
        seen = (watcher){.stop_at = stop_at};
        voisin_status status = voisin_index_add(index, &params);
        assert_false(seen.fell);
        if (status == VOISIN_OK)
            break;
        assert_int_equal(status, VOISIN_ERROR_CANCELLED);
        assert_same_file(before, save(index));
        assert_int_equal(describe(index).bytes, bytes);
    }
    assert_true(seen.calls > 2 && seen.last == 1);
    assert_sound_graph(index);
    voisin_index_release(index);
}

static void a_graph_is_walked_alike_from_a_file_a_mapping_and_a_copy(void **state)
{
    (void)state;
    table rows = smooth(3300, 40);
    voisin_device *cpu;
    assert_ok(voisin_device_open("cpu", NULL, &cpu));
    voisin_index *built =
        graph_of(device, (voisin_index_params){0}, as_f32(table_slice(rows, 0, 3000)));
    remove_ids(built, ids_from(0, 100, 7));
    voisin_index *others[3] = {load(cpu, save(built), 0), map(cpu, save(built))};
    assert_ok(voisin_index_copy(built, cpu, NULL, &others[2]));
    voisin_search_params asked = {as_f32(smooth(50, 40)), .k = 10, .ef = 10};
    results expected = ask(others[0], asked);
    for (size_t i = 0; i < COUNT(others); i++) {
        assert_true(results_equal(expected, ask(others[i], asked)));
        assert_ok(add(others[i], as_f32(table_slice(rows, 3000, 300))));
        assert_true(recall_of_walk(others[i], (voisin_search_params){asked.queries, .k = 10}) >
                    0.9);
        assert_sound_graph(others[i]);
        voisin_index_release(others[i]);
    }
    voisin_index_release(built);
    voisin_device_release(cpu);
}

static void shards_of_a_graph_reach_the_recall_and_are_built_again_from_a_file(void **state)
{
    (void)state;
    skip_on_software();
    voisin_device *both = open_list("cpu,#", 0);
    voisin_index *index = graph_of(both, (voisin_index_params){.split = VOISIN_SPLIT_SHARDS},
                                   as_f32(smooth(8000, 36)));
    voisin_index *whole = on_cpu(load(device, save(index), 0));
    voisin_search_params asked = {as_f32(smooth(200, 36)), .k = 10};
    assert_true(recall_against_scan(index, asked) >= LEAST_RECALL);
    assert_true(recall_of_walk(whole, asked) >= LEAST_RECALL && assert_sound_graph(whole) > 0);
    voisin_index_release(index);
    voisin_index_release(whole);
    voisin_device_release(both);
}

typedef struct walker {
    voisin_index *index;
    voisin_array query;
    _Atomic bool stops;
    bool failed;
} walker;

static void *walk_until_stopped(void *context)
{
    walker *self = context;
    int64_t id = -1;
    voisin_search_params params = {self->query, .k = 1, .out_ids = voisin_array_i64(&id, 1, 1)};
    while (!self->stops && !self->failed)
        self->failed = voisin_index_search(self->index, &params) != VOISIN_OK || id != 0;
    return NULL;
}

static void walks_beside_adds_and_removals_find_a_row_that_stays(void **state)
{
    (void)state;
    skip_on_software();
    table rows = smooth(2600, 36);
    walker other = {
        graph_of(device, (voisin_index_params){.ef = 30}, as_f32(table_slice(rows, 0, 2000))),
        .query = as_f32(table_slice(rows, 0, 1))};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, walk_until_stopped, &other), 0);
    for (int64_t first = 2000; first < rows.rows; first += 100) {
        assert_ok(add(other.index, as_f32(table_slice(rows, first, 100))));
        remove_ids(other.index, ids_from(first - 1999, 100, 1));
    }
    other.stops = true;
    pthread_join(thread, NULL);
    assert_false(other.failed);
    voisin_index_release(other.index);
}

static void unsound_graph_settings_are_refused(void **state)
{
    (void)state;
    voisin_index *index;
    voisin_index_params params = {.dim = 4, .spec = "Graph3"};
    assert_fails(VOISIN_ERROR_INVALID, "4 to 256 edges",
                 voisin_index_create(device, &params, &index));
    params.spec = "Graph99999999999999999999,Flat";
    assert_fails(VOISIN_ERROR_INVALID, "4 to 256 edges",
                 voisin_index_create(device, &params, &index));
    params.spec = "Graph8,IVF4,Flat";
    assert_fails(VOISIN_ERROR_UNSUPPORTED, "Graph8,IVF4",
                 voisin_index_create(device, &params, &index));
    params.spec = " graph8 , flat";
    assert_ok(voisin_index_create(device, &params, &index));
    assert_string_equal(describe(index).spec, "Graph8");
    assert_fails(VOISIN_ERROR_INVALID, "ef is -1", voisin_index_set_ef(index, -1));
    assert_ok(voisin_index_set_ef(index, 70));
    assert_true(describe(index).ef == 70 && describe(index).degree == 8);
    voisin_index_release(index);
}

int run_graph_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_walk_finds_the_neighbours_at_every_width),
        TEST(a_graph_reaches_its_default_recall_with_every_metric),
        HOST_TEST(a_graph_is_the_same_for_any_number_of_threads),
        TEST(a_gpu_chooses_the_edges_that_the_host_would),
        HOST_TEST(a_gpu_builds_a_graph_within_a_tight_budget),
        HOST_TEST(replacing_every_row_three_times_keeps_the_recall_and_the_size),
        HOST_TEST(rows_added_one_at_a_time_are_found_at_once),
        HOST_TEST(thousands_of_copies_are_all_found_and_outlive_their_head),
        HOST_TEST(near_copies_of_every_row_do_not_flatter_the_recall),
        HOST_TEST(tight_clusters_at_any_scale_are_all_entered),
        HOST_TEST(a_graph_keeps_its_recall_under_any_filter_and_in_any_batch),
        TEST(a_graph_finds_most_rows_within_a_radius),
        HOST_TEST(a_cancelled_add_leaves_the_graph_as_it_was),
        HOST_TEST(a_graph_is_walked_alike_from_a_file_a_mapping_and_a_copy),
        HOST_TEST(shards_of_a_graph_reach_the_recall_and_are_built_again_from_a_file),
        HOST_TEST(walks_beside_adds_and_removals_find_a_row_that_stays),
        TEST(unsound_graph_settings_are_refused),
    };
    return cmocka_run_group_tests_name("graph", tests, NULL, NULL);
}
