/* Graphs over compressed codes, with and without whole rows to rerank. */
#include <math.h>

#include "conformance/graphs.h"
#include "conformance/walks.h"

/* The index as it is in a file, on a CPU and mapped, finds what a scan of the same codes does. */
static void check_coded_graph(const char *spec, voisin_metric metric)
{
    table rows = smooth(3300, 40);
    voisin_index *built = graph_of(device, (voisin_index_params){.spec = spec, .metric = metric},
                                   as_f32(table_slice(rows, 0, 3000)));
    assert_string_equal(describe(built).spec, spec);
    assert_ok(add(built, as_f32(table_slice(rows, 3000, 300))));
    remove_ids(built, ids_from(0, 100, 7));
    assert_sound_graph(built);
    voisin_device *cpu;
    assert_ok(voisin_device_open("cpu", NULL, &cpu));
    voisin_index *indexes[] = {map(cpu, save(built)), on_cpu(built)};
    voisin_filter *filters[3] = {NULL};
    for (int i = 1; i < 3; i++) {
        id_list ids = ids_from(1, i == 1 ? 1650 : 30, 2);
        assert_ok(voisin_filter_from_ids(ids.values, ids.count, &filters[i]));
    }
    table queries = smooth(100, 40);
    *row_at(queries, 5) = NAN;
    for (size_t i = 0; i < COUNT(indexes); i++) {
        voisin_search_params asked = {as_f32(queries), .k = 5};
        assert_true(recall_against_scan(indexes[i], asked) >= 0.92);
        asked.ef = 20;
        assert_true(recall_of_walk(indexes[i], asked) >= 0.85);
        for (size_t f = 1; f < COUNT(filters); f++) {
            asked.filter = filters[f];
            assert_true(recall_against_scan(indexes[i], asked) >= 0.85);
        }
        voisin_index_release(indexes[i]);
    }
    voisin_filter_release(filters[1]);
    voisin_filter_release(filters[2]);
    voisin_device_release(cpu);
}

static void a_graph_over_codes_finds_what_their_scan_does(void **state)
{
    (void)state;
    static const char *const specs[] = {"Graph16,RaBitQ2,Refine(Flat)",
                                        "Graph16,PQ10x6",
                                        "Graph16,SQ8",
                                        "Graph16,RaBitQ4",
                                        "Graph16,PQ20x4",
                                        "Graph16,QT_8bit",
                                        "Graph16,SQ8,Refine(SQfp16)",
                                        "Graph16,RaBitQ1,Refine(Flat)",
                                        "Graph16,PQ8x5",
                                        "Graph16,QT_4bit",
                                        "Graph16,QT_6bit"};
    for (int i = 0; i < sized(COUNT(specs), 1); i++)
        check_coded_graph(specs[i], (voisin_metric)((i + i / 4) % 3));
}

/* Codes rule out no row for a row of zeros, so its candidates come from a scan of the whole rows.
 */
static void a_refined_graph_takes_a_row_that_ties_with_all(void **state)
{
    (void)state;
    skip_on_software();
    enum {
        FIRST_ID = 1000000000
    };
    table rows = table_normal(6000, 64, 0, 1), zeros = table_normal(2, 64, 0, 0);
    memcpy(row_at(zeros, 1), row_at(rows, 77), sizeof(double[63]));
    voisin_index *index;
    voisin_index_params params = {
        .dim = 64, .spec = "Graph32,RaBitQ4,Refine(Flat)", .metric = VOISIN_METRIC_COSINE};
    assert_ok(voisin_index_create(device, &params, &index));
    assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = as_f32(rows)}));
    voisin_array ids = voisin_array_i64(ids_from(FIRST_ID, rows.rows, 1).values, rows.rows, 1);
    assert_ok(voisin_index_add(index, &(voisin_add_params){as_f32(rows), .ids = ids}));
    assert_ok(add(index, as_f32(zeros)));
    index = on_cpu(index);
    results found = ask(index, (voisin_search_params){as_f32(zeros), .k = 2, .ef = 40});
    assert_true(found.ids[2] == FIRST_ID + rows.rows + 1 && found.ids[3] == FIRST_ID + 77);
    voisin_index_release(index);
}

int run_coded_graph_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_graph_over_codes_finds_what_their_scan_does),
        HOST_TEST(a_refined_graph_takes_a_row_that_ties_with_all),
    };
    return cmocka_run_group_tests_name("coded graph", tests, NULL, NULL);
}
