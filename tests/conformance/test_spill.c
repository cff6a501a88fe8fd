/* Spilled lists. The model knows both of each row's lists, so it checks that a search gives the
 * best rows of those that it probes, and each of them once. */
#include "conformance/codes.h"
#include "conformance/model.h"

static void finish(model *m)
{
    voisin_index_release(m->index);
    release_filters();
}

/* Batches of each size take different kernels, and the later adds leave several segments. */
static void check_batches(const char *spec, voisin_metric metric, int64_t dim)
{
    size_t mark = allocation_mark();
    const int64_t count = sized(6000, 1500), many = sized(1200, 70);
    model m = model_of(spec, metric, table_blobs(count, dim, 9, 1, 1), NO_IDS);
    model_add(&m, table_normal(count / 9, dim, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    model_add(&m, table_normal(7, dim, 0, 1), VOISIN_TYPE_F32, NO_IDS);
    model_remove(&m, ids_below(count / 20, count), false);
    table queries = table_normal(many, dim, 0, 1);
    model_search(&m, (question){table_slice(queries, 0, 1), .k = 30, .nprobe = 7});
    model_search(&m, (question){table_slice(queries, 0, 5), .k = count, .nprobe = 3});
    m.every = many / 12;
    model_search(&m, (question){queries, .k = 10, .nprobe = 11});
    model_search(&m,
                 (question){queries, .k = 1, .nprobe = 2, .filter = filter_of_mask(count, 0.1)});
    finish(&m);
    free_since(mark);
}

static void spilled_rows_are_found_once_from_either_list(void **state)
{
    (void)state;
    check_batches("IVF40_Spill,Flat", VOISIN_METRIC_L2, 48);
    check_batches("IVF40_Spill,Flat", VOISIN_METRIC_IP, 33);
    check_batches("IVF40_Spill,Flat", VOISIN_METRIC_L2, 3);
    check_batches("IVF40_Spill,SQfp16", VOISIN_METRIC_COSINE, 40);
}

static void spilled_codes_are_reranked_once_from_either_list(void **state)
{
    (void)state;
    require_codes();
    check_batches("IVF40_Spill,RaBitQ8,Refine(Flat)", VOISIN_METRIC_L2, 72);
    check_batches("IVF40_Spill,SQ8,Refine(Flat)", VOISIN_METRIC_IP, 20);
}

/* Thousands of rows tie, so a GPU's candidates overflow, and its fallback must drop the repeats. */
static void spilled_duplicates_are_found_once(void **state)
{
    (void)state;
    const int64_t count = sized(9000, 3500), dim = 32;
    table rows = table_normal(count, dim, 0, 1);
    for (int64_t row = count / 4; row < count; row++)
        for (int64_t j = 0; j < dim; j++)
            row_at(rows, row)[j] = row_at(rows, 0)[j] + (row % 2 ? 0 : 1e-5 * random_normal());
    model m = model_of("IVF12_Spill,Flat", VOISIN_METRIC_L2, rows, NO_IDS);
    table queries = table_slice(rows, count / 4 - 40, 80);
    m.every = 5;
    for (int64_t nprobe = 1; nprobe < 12; nprobe += 5)
        model_search(&m, (question){queries, .k = 20, .nprobe = nprobe});
    finish(&m);
}

static void spilled_lists_reach_a_recall_with_fewer_probes(void **state)
{
    (void)state;
    require_codes();
    table data = table_normal(sized(8000, 3000), 12, 0, 1);
    voisin_array rows = as_f32(data), queries = as_f32(table_normal(sized(400, 150), 12, 0, 1));
    results truth = search_rows(device, (voisin_knn_params){rows, queries, .k = 10});
    const char *specs[] = {"IVF96,Flat", "ivf96_spill,Flat", "IVF96_Spill,RaBitQ2,Refine(Flat)"};
    voisin_index_info info[COUNT(specs)];
    for (size_t i = 0; i < COUNT(specs); i++) {
        voisin_index *index = filled(device, (voisin_index_params){.spec = specs[i]}, rows);
        assert_ok(voisin_index_describe(index, &info[i]));
        assert_true(recall_of(search_index(index, queries, 10), truth) >= 0.94);
        assert_true(i == 0 || 3 * info[i].nprobe < 2 * info[0].nprobe);
        voisin_index_release(index);
    }
    assert_string_equal(info[1].spec, "IVF96_Spill,Flat");
}

static void only_whole_rows_in_several_lists_can_be_spilled(void **state)
{
    (void)state;
    voisin_index *index;
    voisin_index_params params = {8, .spec = "IVF1_Spill,Flat"};
    assert_fails(VOISIN_ERROR_INVALID, "at least 2", voisin_index_create(device, &params, &index));
    params.spec = "IVF4_Spill,RaBitQ4";
    assert_fails(VOISIN_ERROR_UNSUPPORTED, "need whole rows",
                 voisin_index_create(device, &params, &index));
    params = (voisin_index_params){8, "IVF4_Spill,SQfp16", .residual = VOISIN_RESIDUAL_YES};
    assert_fails(VOISIN_ERROR_INVALID, "residuals", voisin_index_create(device, &params, &index));
}

int run_spill_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(spilled_rows_are_found_once_from_either_list),
        TEST(spilled_codes_are_reranked_once_from_either_list),
        TEST(spilled_duplicates_are_found_once),
        HOST_TEST(spilled_lists_reach_a_recall_with_fewer_probes),
        HOST_TEST(only_whole_rows_in_several_lists_can_be_spilled),
    };
    return cmocka_run_group_tests_name("spill", tests, NULL, NULL);
}
