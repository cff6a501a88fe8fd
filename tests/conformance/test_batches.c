/* voisin_knn on batches of clouds, and its radius, its lengths and its unchecked form. The
 * reference is a plain scan of each cloud, which other tests hold against a float64 brute force. */
#include <math.h>

#include "conformance/shapes.h"

typedef struct answers {
    int64_t count;
    int64_t *ids;
    double *distances;
} answers;

/* Poisoned, and made the outputs of `params`. */
static answers answers_for(voisin_knn_params *params)
{
    int64_t queries = params->queries.type ? params->queries.rows : params->base.rows;
    answers made = {.count = queries * params->k};
    made.ids = memset(allocate((size_t)made.count, 8), 0x55, (size_t)made.count * 8);
    made.distances = memset(allocate((size_t)made.count, 8), 0x55, (size_t)made.count * 8);
    params->out_ids = voisin_array_i64(made.ids, queries, params->k);
    params->out_distances = voisin_array_f64(made.distances, queries, params->k);
    return made;
}

static answers ask_clouds(voisin_device *on, voisin_knn_params params)
{
    answers found = answers_for(&params);
    assert_ok(voisin_knn(on, &params));
    return found;
}

static void assert_same(answers found, answers wanted, int round)
{
    for (int64_t i = 0; i < wanted.count; i++) {
        bool both_nan = isnan(found.distances[i]) && isnan(wanted.distances[i]);
        if (found.ids[i] != wanted.ids[i] ||
            (found.distances[i] != wanted.distances[i] && !both_nan))
            fail_with("round %d, result %d: id %d at %a, not id %d at %a", round, (int)i,
                      (int)found.ids[i], found.distances[i], (int)wanted.ids[i],
                      wanted.distances[i]);
    }
}

static double root_in_24_bits(double square)
{
    int exponent = 0;
    float fraction = (float)frexp(sqrt(square), &exponent);
    return ldexp(fraction, exponent);
}

/* What `params` should give, but for its radius. */
static answers one_at_a_time(voisin_device *on, voisin_knn_params params, batch base, batch queries)
{
    answers all = answers_for(&params);
    bool euclidean = params.metric == VOISIN_METRIC_EUCLIDEAN;
    for (int64_t cloud = 0; cloud < base.count; cloud++) {
        int64_t first = queries.offsets[cloud], end = queries.offsets[cloud + 1];
        voisin_knn_params one = {
            .base = rows_between(params.base, base.offsets[cloud], base.offsets[cloud + 1]),
            .k = params.k,
            .metric = euclidean ? VOISIN_METRIC_L2 : params.metric,
            .exclude_self = params.exclude_self,
            .out_ids = rows_between(params.out_ids, first, end),
            .out_distances = rows_between(params.out_distances, first, end),
        };
        if (params.queries.type)
            one.queries = rows_between(params.queries, first, end);
        assert_ok(voisin_knn(on, &one));
        for (int64_t i = first * params.k; i < end * params.k; i++) {
            all.ids[i] += all.ids[i] >= 0 && params.offsets.type ? base.offsets[cloud] : 0;
            all.distances[i] = euclidean ? root_in_24_bits(all.distances[i]) : all.distances[i];
        }
    }
    return all;
}

static void cut(answers all, voisin_metric metric, double radius)
{
    bool similar = metric == VOISIN_METRIC_IP || metric == VOISIN_METRIC_COSINE;
    for (int64_t i = 0; i < all.count; i++) {
        if (similar ? all.distances[i] > radius : all.distances[i] < radius)
            continue;
        all.ids[i] = -1;
        all.distances[i] = similar ? -INFINITY : INFINITY;
    }
}

/* One of the distances or a number next to it, so that the border is tested. */
static double radius_among(answers all)
{
    double radius = all.count ? all.distances[random_below((uint64_t)all.count)] : 1;
    return random_below(2) ? radius : nextafter(radius, random_below(2) ? INFINITY : -INFINITY);
}

static batch random_batch(shape kind, int64_t count, int64_t dim, bool ragged)
{
    const int64_t choices[] = {0, 1, 2, 7, 31, 32, 33, 65, sized(130, 40), sized(300, 130)};
    int64_t sizes[8];
    for (int64_t i = 0; i < count; i++)
        sizes[i] = ragged || i == 0 ? choices[random_below(COUNT(choices))] : sizes[0];
    return batch_of(kind, sizes, count, dim);
}

static voisin_array in_random_type(table points, shape kind)
{
    voisin_type type = random_below(3) ? VOISIN_TYPE_F32 : VOISIN_TYPE_F64;
    if (kind == LATTICE && random_below(2))
        type = random_below(2) ? VOISIN_TYPE_F16 : VOISIN_TYPE_I8;
    return table_encode(points, type, (int64_t)random_below(2));
}

static void a_batch_equals_a_search_of_each_cloud(void **state)
{
    (void)state;
    const int64_t dims[] = {1, 2, 3, 3, 3, 4, 7, 8, 17, 64, sized(150, 33)};
    const int64_t ks[] = {1, 2, 6, 20, 31, 32, 33, 64, 70, 200};
    const voisin_metric metrics[] = {VOISIN_METRIC_L2, VOISIN_METRIC_L2, VOISIN_METRIC_EUCLIDEAN,
                                     VOISIN_METRIC_IP, VOISIN_METRIC_COSINE};
    voisin_device *devices[3] = {open_with_trees("never"), open_with_trees("always"), device};
    for (int round = 0; round < sized(15, 5) * SHAPE_COUNT; round++) {
        size_t mark = allocation_mark();
        shape kind = (shape)(round % SHAPE_COUNT);
        int64_t dim = dims[random_below(COUNT(dims))], count = 1 + (int64_t)random_below(5);
        bool ragged = random_below(2), own = random_below(2);
        batch base = random_batch(kind, count, dim, ragged), queries = base;
        voisin_knn_params params = {
            .base = in_random_type(base.points, kind),
            .k = ks[random_below(COUNT(ks))],
            .metric = metrics[random_below(COUNT(metrics))],
            .exclude_self = own && random_below(2),
            .clouds = ragged ? 0 : count,
            .offsets = ragged ? offsets_of(base) : (voisin_array){0},
        };
        if (!own) {
            shape other = random_below(2) ? kind : (shape)random_below(SHAPE_COUNT);
            queries = random_batch(other, count, dim, ragged);
            if (queries.points.rows && other != LATTICE)
                row_at(queries.points, queries.points.rows / 3)[0] *= random_below(3) ? 1 : NAN;
            params.queries = in_random_type(queries.points, other);
            params.query_offsets = ragged ? offsets_of(queries) : (voisin_array){0};
        }
        answers wanted = one_at_a_time(devices[0], params, base, queries);
        voisin_device *on = devices[random_below(3)];
        assert_same(ask_clouds(on, params), wanted, round);
        double radius = radius_among(wanted);
        params.radius = &radius;
        cut(wanted, params.metric, radius);
        assert_same(ask_clouds(on, params), wanted, round);
        free_since(mark);
    }
    voisin_device_release(devices[0]);
    voisin_device_release(devices[1]);
}

/* A GPU bounds the k-th distance from the minima of groups of rows, for clouds of up to 1,024
 * points in shared memory, and in more dimensions on the tensor cores. */
static void batches_at_the_edges_of_each_method(void **state)
{
    (void)state;
    const int64_t sizes[] = {512, 513, 1024, 1025, 700}, ks[] = {1, 17, 18, 19, 32, 47, 48, 49};
    const int64_t dims[] = {3, 8, 9, 32, 33, 64, 2};
    for (int round = 0; round < sized(4 * (int64_t)SHAPE_COUNT, 1); round++) {
        int64_t size = sizes[round % COUNT(sizes)], dim = dims[round % COUNT(dims)];
        batch base = batch_of((shape)(round % SHAPE_COUNT), (const int64_t[]){size, 70}, 2, dim);
        voisin_knn_params params = {.base = as_f32(base.points),
                                    .offsets = offsets_of(base),
                                    .k = ks[random_below(COUNT(ks))],
                                    .exclude_self = random_below(2)};
        answers wanted = one_at_a_time(device, params, base, base);
        double radius = radius_among(wanted);
        params.radius = round % 3 ? NULL : &radius;
        cut(wanted, VOISIN_METRIC_L2, params.radius ? radius : INFINITY);
        assert_same(ask_clouds(device, params), wanted, round);
        free_all();
    }
}

static void large_clouds_among_small_ones(void **state)
{
    (void)state;
    bool gpu = voisin_device_describe(device)->kind == VOISIN_DEVICE_CUDA;
    const int64_t sizes[] = {
        40, gpu ? 33000 : sized(2100, 800), 0, sized(1025, 9), 3, sized(1024, 70)};
    const int64_t query_sizes[] = {300, 500, 7, 0, 100, 129};
    voisin_device *scan = open_with_trees("never"), *tree = open_with_trees("always");
    for (int round = 0; round < (gpu ? 4 : 1) * SHAPE_COUNT; round++) {
        size_t mark = allocation_mark();
        shape kind = (shape)(round % SHAPE_COUNT);
        int64_t dim = random_below(2) ? 3 : 2 + (int64_t)random_below(7);
        batch base = batch_of(kind, sizes, COUNT(sizes), dim), queries = base;
        voisin_knn_params params = {.base = in_random_type(base.points, kind),
                                    .offsets = offsets_of(base),
                                    .k = random_below(4) ? 1 + (int64_t)random_below(20) : 70};
        if (random_below(3) == 0) {
            params.exclude_self = random_below(2);
        } else {
            queries =
                batch_of(random_below(2) ? kind : FAR_OUTLIERS, query_sizes, COUNT(sizes), dim);
            params.queries = as_f32(queries.points);
            params.query_offsets = offsets_of(queries);
        }
        assert_same(ask_clouds(tree, params), one_at_a_time(scan, params, base, queries), round);
        free_since(mark);
    }
    voisin_device_release(scan);
    voisin_device_release(tree);
}

static void either_output_of_a_batch_may_be_absent(void **state)
{
    (void)state;
    voisin_knn_params params = {.base = as_f32(cloud_of(BLOB, 120, 3)), .clouds = 3, .k = 5};
    results both = search_rows(device, params), each = results_create(120, 5);
    params.out_ids = ids_of(each);
    assert_ok(voisin_knn(device, &params));
    params.out_ids = (voisin_array){0};
    params.out_distances = distances_of(each);
    assert_ok(voisin_knn(device, &params));
    assert_true(results_equal(both, each));
}

/* Runs `params`, whose arrays are packed, with all of them in buffers and on a stream. */
static voisin_status ask_on_device(voisin_knn_params params, answers *found)
{
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    *found = answers_for(&params);
    params.stream = stream;
    enum {
        ARRAYS = 6
    };
    voisin_array *arrays[ARRAYS] = {&params.base,          &params.queries, &params.offsets,
                                    &params.query_offsets, &params.out_ids, &params.out_distances};
    for (size_t i = 0; i < ARRAYS; i++)
        *arrays[i] = arrays[i]->type ? on_device(stream, *arrays[i]) : *arrays[i];
    voisin_status status = voisin_knn(device, &params);
    size_t size = (size_t)found->count * 8;
    if (status == VOISIN_OK) {
        assert_ok(
            voisin_buffer_read(stream, found->ids, (voisin_range){params.out_ids.buffer, 0, size}));
        assert_ok(voisin_buffer_read(stream, found->distances,
                                     (voisin_range){params.out_distances.buffer, 0, size}));
        assert_ok(voisin_stream_synchronize(stream));
    }
    for (size_t i = 0; i < ARRAYS; i++)
        voisin_buffer_release(arrays[i]->buffer, stream);
    voisin_stream_release(stream);
    return status;
}

static void offsets_may_be_on_the_device_and_bad_ones_are_refused(void **state)
{
    (void)state;
    batch base = batch_of(BLOB, (const int64_t[]){30, 0, 50, 20}, 4, 3);
    voisin_knn_params params = {.base = as_f32(base.points), .offsets = offsets_of(base), .k = 4};
    answers found;
    assert_ok(ask_on_device(params, &found));
    assert_same(found, ask_clouds(device, params), 0);

    const int64_t bad[][5] = {{1, 30, 30, 80, 100},
                              {0, 30, 30, 80, 101},
                              {0, 30, 29, 80, 100},
                              {0, INT64_MIN, 30, 80, 100},
                              {0, 30, (int64_t)1 << 40, 80, 100}};
    voisin_device_kind kind = voisin_device_describe(device)->kind;
    for (size_t i = 0; i < COUNT(bad); i++) {
        params.offsets.data = (void *)bad[i];
        params.unchecked = false;
        assert_fails(VOISIN_ERROR_INVALID,
                     i < 2 ? "offsets: they run from" : "below the one before",
                     ask_on_device(params, &found));
        params.unchecked = true;
        if (kind != VOISIN_DEVICE_CUDA) {
            assert_fails(VOISIN_ERROR_INVALID, "offsets: ", ask_on_device(params, &found));
            continue;
        }
        assert_ok(ask_on_device(params, &found));
        for (int64_t at = 0; at < found.count; at++)
            assert_true(found.ids[at] == -1 && isnan(found.distances[at]));
    }
}

static void bad_batches_are_refused(void **state)
{
    (void)state;
    batch base = batch_of(BLOB, (const int64_t[]){6, 4}, 2, 3);
    voisin_knn_params good = {.base = as_f32(base.points), .k = 2}, params;
    answers_for(&good);
#define REFUSES(words, change)                                                                     \
    params = good;                                                                                 \
    change;                                                                                        \
    assert_fails(VOISIN_ERROR_INVALID, words, voisin_knn(device, &params))
    REFUSES("10 rows are not 3 clouds", params.clouds = 3);
    REFUSES("-1 clouds", params.clouds = -1);
    REFUSES("the radius is NaN", params.radius = &(double){NAN});
    REFUSES("needs both queries and offsets", params.query_offsets = offsets_of(base));
    good.offsets = offsets_of(base);
    REFUSES("either clouds or offsets", params.clouds = 2);
    REFUSES("offsets: there are 1", params.offsets.rows = 1);
    REFUSES("offsets: the array is float32", params.offsets.type = VOISIN_TYPE_F32);
    REFUSES("need query_offsets", params.queries = params.base);
    good.queries = good.base;
    REFUSES("but query_offsets has 1",
            params.query_offsets = voisin_array_i64((const int64_t[]){0, 10}, 2, 1));
    good.query_offsets = good.offsets;
    REFUSES("row 7 holds NaN", ((float *)params.base.data)[22] = NAN);
}

/* A row that is not finite should act as one that is too far away for a radius, or for cosine as
 * one that points the other way. */
static void check_unchecked(batch base, voisin_metric metric, bool ragged, int round)
{
    table points = base.points, far = table_zeros(points.rows, points.dim);
    bool *bad = allocate((size_t)points.rows, sizeof *bad), l2 = metric == VOISIN_METRIC_L2;
    voisin_type type = random_below(2) ? VOISIN_TYPE_F32 : VOISIN_TYPE_F64;
    for (int64_t row = 0; row < points.rows; row++) {
        bad[row] = random_below(row < base.offsets[1] ? 2 : 10) == 0;
        for (int64_t j = 0; j < points.dim; j++) {
            row_at(points, row)[j] = fabs(row_at(points, row)[j]) + 0.125;
            row_at(far, row)[j] = bad[row] ? -1e6 : row_at(points, row)[j];
        }
        if (bad[row])
            row_at(points, row)[row % points.dim] =
                (const double[]){NAN, -INFINITY, 1e300}[row % 3];
    }
    voisin_knn_params params = {.base = table_encode(far, type, 0),
                                .k = 1 + (int64_t)random_below(24),
                                .metric = metric,
                                .exclude_self = random_below(2),
                                .clouds = ragged ? 0 : base.count,
                                .offsets = ragged ? offsets_of(base) : (voisin_array){0}};
    answers wanted = one_at_a_time(device, params, base, base), found;
    cut(wanted, metric, l2 ? 1e9 : 0);
    for (int64_t i = 0; i < wanted.count; i++) {
        wanted.ids[i] = bad[i / params.k] ? -1 : wanted.ids[i];
        wanted.distances[i] = bad[i / params.k] ? NAN : wanted.distances[i];
    }
    params.base = table_encode(points, type, 0);
    params.unchecked = true;
    assert_ok(ask_on_device(params, &found));
    assert_same(found, wanted, round);
    params.queries = params.exclude_self ? params.queries : params.base;
    params.query_offsets = params.exclude_self ? params.query_offsets : params.offsets;
    assert_same(ask_clouds(device, params), wanted, round);
}

static void unchecked_rows_that_are_not_finite_are_no_neighbours(void **state)
{
    (void)state;
    voisin_device_kind kind = voisin_device_describe(device)->kind;
    const int64_t dims[] = {3, 2, 5, 3, 24};
    int round = 0;
    for (; round < 30; round++) {
        bool ragged = round % 2;
        const int64_t sizes[] = {ragged ? 9 : 150, 150, ragged ? 0 : 150, ragged ? 300 : 150};
        check_unchecked(batch_of(BLOB, sizes, COUNT(sizes), dims[round % COUNT(dims)]),
                        round % 3 ? VOISIN_METRIC_L2 : (voisin_metric)(1 + round / 6 % 2), ragged,
                        round);
    }
    /* Clouds that get a wide tree on the CPU, and a screen on a GPU. */
    int64_t size = kind == VOISIN_DEVICE_CUDA ? 12000 : sized(4000, 500);
    check_unchecked(batch_of(BLOB, &size, 1, 4), VOISIN_METRIC_L2, false, round++);
    if (kind == VOISIN_DEVICE_CUDA) {
        FOR_EACH_METRIC (metric)
            check_unchecked(batch_of(BLOB, (const int64_t[]){size, size}, 2, 32), metric, false,
                            round++);
    }
}

static void several_devices_and_a_small_budget_give_the_same(void **state)
{
    (void)state;
    int64_t sizes[40];
    for (size_t i = 0; i < COUNT(sizes); i++)
        sizes[i] = (int64_t)random_below((uint64_t)sized(400, 100));
    batch base = batch_of(LATTICE, sizes, COUNT(sizes), 3);
    double radius = 3;
    voisin_knn_params params = {.base = table_encode(base.points, VOISIN_TYPE_I8, 0),
                                .offsets = offsets_of(base),
                                .k = 12,
                                .metric = VOISIN_METRIC_EUCLIDEAN,
                                .radius = &radius};
    answers wanted = ask_clouds(device, params);
    voisin_device *others[2] = {
        open_list("#,cpu,#", 0),
        open_again((voisin_device_params){.memory_budget = 96 << 10, .threads = 1})};
    for (size_t i = 0; i < 2; i++) {
        watcher seen = {0};
        params.progress = (voisin_progress){watch, &seen};
        assert_same(ask_clouds(others[i], params), wanted, (int)i);
        assert_true(seen.last == 1 && !seen.fell);
    }

    /* One cloud goes to shards, or through the device in parts, and is merged before it is cut. */
    params = (voisin_knn_params){.base = params.base,
                                 .queries = rows_between(params.base, 0, 50),
                                 .k = 12,
                                 .metric = VOISIN_METRIC_EUCLIDEAN,
                                 .radius = &(double){1.5},
                                 .split = VOISIN_SPLIT_SHARDS};
    for (size_t i = 0; i < 2; i++) {
        assert_same(ask_clouds(others[i], params), ask_clouds(device, params), (int)i);
        voisin_device_release(others[i]);
    }
}

static void a_batch_can_be_cancelled(void **state)
{
    (void)state;
    watcher seen = {.stop_at = 1};
    voisin_knn_params params = {
        .base = as_f32(cloud_of(BLOB, 600, 3)), .clouds = 6, .k = 3, .progress = {watch, &seen}};
    answers_for(&params);
    assert_fails(VOISIN_ERROR_CANCELLED, "the search was cancelled", voisin_knn(device, &params));
}

int run_batch_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_batch_equals_a_search_of_each_cloud),
        TEST(batches_at_the_edges_of_each_method),
        TEST(large_clouds_among_small_ones),
        TEST(either_output_of_a_batch_may_be_absent),
        TEST(offsets_may_be_on_the_device_and_bad_ones_are_refused),
        TEST(bad_batches_are_refused),
        TEST(unchecked_rows_that_are_not_finite_are_no_neighbours),
        TEST(several_devices_and_a_small_budget_give_the_same),
        TEST(a_batch_can_be_cancelled),
    };
    return cmocka_run_group_tests_name("batches", tests, NULL, NULL);
}
