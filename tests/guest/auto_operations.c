/* The failure sweep's operations on spilled lists, on Auto indexes and on hubs. See operations.h.
 */
#include "guest/operations.h"

#define FIRST_ROWS 400
#define LISTS 3

/* The CPU's Auto scans fewer values than these. */
#define AUTO_ROWS 8192
#define AUTO_DIM 256
#define AUTO_TOPICS 100

#define MEASURED_ROWS 1024
#define NARROW_DIM 8

static voisin_status add_the_rest(world *w)
{
    voisin_add_params params = {.rows = rows_between(w->task, w->count, WORLD_ROWS)};
    voisin_status status = voisin_index_add(w->index, &params);
    w->count = status == VOISIN_OK ? WORLD_ROWS : w->count;
    return status;
}

/* The index is asked for exact results, which the sweep checks. */
static void with_spec(world *w, const char *spec)
{
    with_device(w);
    voisin_index_params params = {.dim = w->task.rows.cols, .spec = spec, .recall = 1};
    assert_ok(voisin_index_create(w->device, &params, &w->index));
    assert_ok(voisin_index_train(w->index,
                                 &(voisin_train_params){.rows = rows_between(w->task, 0, LISTS)}));
    w->count = FIRST_ROWS;
    assert_ok(voisin_index_add(w->index,
                               &(voisin_add_params){.rows = rows_between(w->task, 0, w->count)}));
}

static void with_spilled_lists(world *w)
{
    with_spec(w, "IVF3_Spill,Flat");
}

static void with_spilled_codes(world *w)
{
    with_spec(w, "IVF3_Spill,RaBitQ4,Refine(Flat)");
}

static void with_small_auto(world *w)
{
    with_spec(w, "Auto");
}

static voisin_status copy(world *w)
{
    return MAKE(w->other, voisin_index_copy(w->index, w->device, NULL, &w->other));
}

static void check_copy(world *w)
{
    assert_index_solves(w->other, problem_prefix(w->task, w->count));
}

static voisin_status tune(world *w)
{
    return voisin_index_tune(w->index, &(voisin_tune_params){.queries = w->task.rows});
}

const operation spill_operations[] = {
    {"add to spilled lists", with_spilled_lists, add_the_rest, NULL, .any_shape = true,
     .computed = true},
    {"add to spilled codes", with_spilled_codes, add_the_rest, NULL, .any_shape = true,
     .computed = true},
    {"copy spilled lists", with_spilled_lists, copy, check_copy, .any_shape = true,
     .computed = true},
    {"add to Auto", with_small_auto, add_the_rest, NULL, .any_shape = true},
    {"tune", with_small_auto, tune, NULL, .any_shape = true},
    {0},
};

static float auto_rows[AUTO_ROWS][AUTO_DIM];

/* Each row is about two topics, so Auto gives it spilled lists and codes. */
static void make_rows(void)
{
    for (int row = 0; row < AUTO_ROWS; row++) {
        for (int j = 0; j < AUTO_DIM; j++)
            auto_rows[row][j] = (float)random_normal();
        for (int topic = 0; topic < 2; topic++)
            auto_rows[row][random_below(AUTO_TOPICS)] += 50;
    }
}

static void with_auto_about_to_grow(world *w)
{
    if (auto_rows[0][0] == 0)
        make_rows();
    with_device(w);
    voisin_index_params params = {.dim = AUTO_DIM, .spec = "Auto", .recall = 0.995};
    assert_ok(voisin_index_create(w->device, &params, &w->other));
    assert_ok(voisin_index_add(
        w->other,
        &(voisin_add_params){.rows = voisin_array_f32(auto_rows[0], FIRST_ROWS, AUTO_DIM)}));
}

static voisin_status grow(world *w)
{
    voisin_array rest = voisin_array_f32(auto_rows[FIRST_ROWS], AUTO_ROWS - FIRST_ROWS, AUTO_DIM);
    return voisin_index_add(w->other, &(voisin_add_params){.rows = rest});
}

/* Whichever layout the failure has left, every row is there once. */
static void check_grown(world *w)
{
    assert_int_equal(voisin_index_count(w->other), AUTO_ROWS);
    for (int row = 0; row < AUTO_ROWS; row += AUTO_ROWS / 3) {
        int64_t ids[2];
        voisin_search_params params = {voisin_array_f32(auto_rows[row], 1, AUTO_DIM), 2,
                                       .out_ids = voisin_array_i64(ids, 1, 2)};
        assert_ok(voisin_index_search(w->other, &params));
        assert_true(ids[0] == row && ids[1] != row && ids[1] >= 0);
    }
}

static float long_row[NARROW_DIM] = {1000, 1000, 1000};

static void with_measured_lists_for_ip(world *w)
{
    if (auto_rows[0][0] == 0)
        make_rows();
    with_device(w);
    voisin_index_params params = {
        .dim = NARROW_DIM, .spec = "IVF4,Flat", .metric = VOISIN_METRIC_IP};
    voisin_array rows = voisin_array_f32(auto_rows[0], MEASURED_ROWS, NARROW_DIM);
    assert_ok(voisin_index_create(w->device, &params, &w->other));
    assert_ok(voisin_index_train(w->other, &(voisin_train_params){.rows = rows, .rounds = 1}));
    assert_ok(voisin_index_add(w->other, &(voisin_add_params){.rows = rows}));
}

static voisin_status add_a_hub(world *w)
{
    return voisin_index_add(
        w->other, &(voisin_add_params){.rows = voisin_array_f32(long_row, 1, NARROW_DIM)});
}

/* The query is more like most rows of other lists than like the hub, but the hub is longer. */
static void check_hub(world *w)
{
    float query[NARROW_DIM] = {1, 0, 0, 1, -1, 1, -1, 1};
    int64_t ids[2];
    voisin_search_params params = {voisin_array_f32(query, 1, NARROW_DIM), 2,
                                   .out_ids = voisin_array_i64(ids, 1, 2)};
    assert_ok(voisin_index_search(w->other, &params));
    assert_true(ids[0] == MEASURED_ROWS && ids[1] < MEASURED_ROWS);
}

const operation auto_operations[] = {
    {"add a hub", with_measured_lists_for_ip, add_a_hub, check_hub, .any_shape = true},
    {"reorganise Auto", with_auto_about_to_grow, grow, check_grown, .any_shape = true},
    {0},
};
