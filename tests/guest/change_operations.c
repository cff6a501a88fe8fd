/* The failure sweep's operations on the id map, upserts, reserving, filters and graphs. See
 * operations.h.
 */
#include "guest/operations.h"

#define HELD 400
#define PASSING 100

static voisin_add_params numbered_rows(const world *w, int64_t first, int64_t end)
{
    static int64_t ids[WORLD_ROWS];
    for (int64_t i = first; i < end; i++)
        ids[i] = i;
    return (voisin_add_params){rows_between(w->task, first, end),
                               .ids = voisin_array_i64(ids + first, end - first, 1)};
}

/* The ids are given, so finding a row needs the id map. */
static void fill(world *w, const char *spec)
{
    with_device(w);
    voisin_index_params params = {w->task.rows.cols, .spec = spec};
    assert_ok(voisin_index_create(w->device, &params, &w->index));
    if (spec[0] == 'I')
        assert_ok(voisin_index_train(
            w->index, &(voisin_train_params){.centroids = rows_between(w->task, 0, 3)}));
    voisin_add_params rows = numbered_rows(w, 0, HELD);
    assert_ok(voisin_index_add(w->index, &rows));
    w->count = HELD;
}

static void with_given_ids(world *w)
{
    fill(w, "Flat");
}

static void with_given_ids_in_lists(world *w)
{
    fill(w, "IVF3,Flat");
}

static void with_given_ids_in_a_graph(world *w)
{
    fill(w, "Graph8");
}

/* A row is replaced by an equal one, so the index still holds the task's first rows. */
static voisin_status upsert_between(world *w, int64_t first, int64_t end)
{
    voisin_add_params params = numbered_rows(w, first, end);
    voisin_status status = voisin_index_upsert(w->index, &params);
    if (status == VOISIN_OK)
        w->count = end;
    return status;
}

static voisin_status upsert_few(world *w)
{
    return upsert_between(w, HELD - 5, HELD + 5);
}

static voisin_status upsert_most(world *w)
{
    return upsert_between(w, 50, HELD);
}

/* A third of the rows are replaced, so the graph is repaired and not built anew. */
static voisin_status upsert_third(world *w)
{
    return upsert_between(w, HELD - 150, HELD);
}

static voisin_status reserve(world *w)
{
    return voisin_index_reserve(w->index, WORLD_ROWS);
}

static voisin_status remove_last(world *w)
{
    voisin_remove_params params = {.ids = voisin_array_i64((int64_t[]){HELD - 1}, 1, 1)};
    voisin_status status = voisin_index_remove(w->index, &params, NULL);
    if (status == VOISIN_OK)
        w->count = HELD - 1;
    return status;
}

static void with_a_row_gone_from_a_graph(world *w)
{
    with_given_ids_in_a_graph(w);
    assert_ok(remove_last(w));
}

static voisin_status double_rows(world *w)
{
    return upsert_between(w, HELD, 2 * (int64_t)HELD);
}

static voisin_status copy(world *w)
{
    return MAKE(w->other, voisin_index_copy(w->index, w->device, NULL, &w->other));
}

static voisin_status remove_unfiltered(world *w)
{
    voisin_filter *rest = NULL;
    voisin_status status = voisin_filter_invert(w->filters[0], &rest);
    if (status == VOISIN_OK)
        status = voisin_index_remove(w->index, &(voisin_remove_params){.filter = rest}, NULL);
    if (status == VOISIN_OK)
        w->count = PASSING;
    voisin_filter_release(rest);
    return status;
}

/* Both filters pass the first PASSING rows, one as a range and one as a combination. */
static voisin_status make_filters(world *w)
{
    static const uint8_t none[1];
    voisin_filter *parts[3] = {NULL};
    voisin_status status = voisin_filter_from_mask(none, 8, &parts[0]);
    if (status == VOISIN_OK)
        status = voisin_filter_from_ids((int64_t[]){HELD - 2, HELD - 3}, 2, &parts[1]);
    if (status == VOISIN_OK)
        status = voisin_filter_invert(parts[1], &parts[2]);
    if (status == VOISIN_OK && !w->filters[0])
        status = voisin_filter_from_range(0, PASSING - 1, &w->filters[0]);
    if (status == VOISIN_OK)
        status = voisin_filter_combine(VOISIN_FILTER_AND, w->filters[0], parts[2], &w->filters[1]);
    for (int i = 0; i < 3; i++)
        voisin_filter_release(parts[i]);
    return status;
}

static voisin_status search_filtered(world *w)
{
    voisin_search_params params = search_into(w->task, w->found);
    params.filter = w->filters[0];
    return voisin_index_search(w->index, &params);
}

static voisin_status search_each_filtered(world *w)
{
    voisin_search_params params = search_into(w->task, w->found);
    params.filters = (voisin_filter *[]){w->filters[1], w->filters[0]};
    return voisin_index_search(w->index, &params);
}

static voisin_status search_candidates(world *w)
{
    static int64_t ids[2 * PASSING];
    for (int i = 0; i < 2 * PASSING; i++)
        ids[i] = i % PASSING;
    voisin_search_params params = search_into(w->task, w->found);
    params.allow = voisin_array_i64(ids, 2, PASSING);
    return voisin_index_search(w->index, &params);
}

static void check_filtered(world *w)
{
    assert_solved(problem_prefix(w->task, PASSING), w->found);
}

static void with_filters(world *w)
{
    with_given_ids(w);
    assert_ok(make_filters(w));
}

/* What the filters remember is out of date. */
static void with_used_filters_and_lists(world *w)
{
    with_given_ids_in_lists(w);
    assert_ok(make_filters(w));
    assert_ok(search_each_filtered(w));
    assert_ok(upsert_between(w, HELD - 20, HELD + 20));
}

const operation change_operations[] = {
    {"upsert", with_given_ids, upsert_few, NULL, .any_shape = false},
    {"upsert and compact", with_given_ids, upsert_most, NULL, .computed = true},
    {"upsert into IVF", with_given_ids_in_lists, upsert_few, NULL, .any_shape = true,
     .computed = true},
    {"upsert into a graph", with_given_ids_in_a_graph, upsert_few, NULL, .any_shape = true,
     .computed = true},
    {"build a graph", with_given_ids_in_a_graph, double_rows, NULL, .any_shape = true,
     .computed = true},
    {"repair a graph", with_given_ids_in_a_graph, upsert_third, NULL, .any_shape = true,
     .computed = true},
    {"copy a graph", with_a_row_gone_from_a_graph, copy, NULL, .any_shape = true, .computed = true},
    {"reserve", with_queued_searches, reserve, NULL, .any_shape = true},
    {"remove one id", with_given_ids, remove_last, NULL, .any_shape = true},
    {"remove by a filter", with_filters, remove_unfiltered, NULL, .any_shape = true,
     .computed = true},
    {"make filters", NULL, make_filters, NULL, .any_shape = true},
    {"search with a new filter", with_filters, search_filtered, check_filtered, .any_shape = true},
    {"search with a filter for each query", with_filters, search_each_filtered, check_filtered,
     .any_shape = true},
    {"search a matrix of ids", with_given_ids, search_candidates, check_filtered,
     .any_shape = true},
    {"search IVF with used filters", with_used_filters_and_lists, search_each_filtered,
     check_filtered, .any_shape = true, .computed = true},
    {0},
};
