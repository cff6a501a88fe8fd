/* The forms that inputs and outputs may take, and those that are refused. */
#include <math.h>

#include "conformance/suite.h"

static const voisin_type row_types[] = {VOISIN_TYPE_F32,  VOISIN_TYPE_F64, VOISIN_TYPE_F16,
                                        VOISIN_TYPE_BF16, VOISIN_TYPE_U8,  VOISIN_TYPE_I8};

static size_t extent_of(voisin_array array)
{
    size_t width = (size_t)array.cols * voisin_type_size(array.type);
    return (size_t)(array.rows - 1) * (array.stride ? array.stride : width) + width;
}

/* Moves an array into `*buffer`, one element in, so that it has no more than the least alignment.
 * The array then names the buffer, or its address. */
static voisin_array move_to_device(voisin_stream *stream, voisin_array array, bool by_address,
                                   voisin_buffer **buffer)
{
    size_t lead = voisin_type_size(array.type), size = lead + extent_of(array);
    char *copy = allocate(size, 1);
    memcpy(copy + lead, array.data, size - lead);
    *buffer = upload(stream, copy, size);
    array.data = by_address ? (char *)voisin_buffer_address(*buffer) + lead : NULL;
    array.buffer = by_address ? NULL : *buffer;
    array.offset = by_address ? 0 : lead;
    return array;
}

static void read_back(voisin_stream *stream, voisin_array to, voisin_buffer *buffer)
{
    assert_ok(voisin_buffer_read(stream, to.data,
                                 (voisin_range){buffer, voisin_type_size(to.type), extent_of(to)}));
    assert_ok(voisin_stream_synchronize(stream));
}

static void every_row_type_with_and_without_a_stride(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4 * COUNT(row_types); i++) {
        int64_t dim = i / COUNT(row_types) % 2 ? 3 : 21, padding = i < 2 * COUNT(row_types) ? 0 : 3;
        table base = table_normal(1500, dim, 20, 45), queries = table_normal(9, dim, 20, 45);
        base.values[0] = 3e-6; /* Subnormal in float16. */
        voisin_knn_params params = {
            .base = table_encode(base, row_types[i % COUNT(row_types)], padding),
            .queries = table_encode(queries, row_types[(i + i / 6) % COUNT(row_types)], padding),
            .k = 5,
            .metric = (voisin_metric)random_below(3),
        };
        results direct = search_rows(device, params);
        assert_exact(base, queries, params.metric, false, direct);
        voisin_index *index = index_of(params.base, params.metric);
        assert_true(results_equal(direct, search_index(index, params.queries, params.k)));
        voisin_index_release(index);
    }
}

static void arrays_on_the_device_on_a_stream(void **state)
{
    (void)state;
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    for (size_t i = 0; i < 4 * COUNT(row_types); i++) {
        bool by_address = i % 2 && voisin_device_describe(device)->kind != VOISIN_DEVICE_VULKAN;
        int64_t dim = i / 2 % 2 ? 2 : 36;
        table base = table_normal(2500, dim, 20, 45), queries = table_normal(67, dim, 20, 45);
        results found = results_create(queries.rows, 4);
        voisin_array arrays[] = {table_encode(base, row_types[i / 4], (int64_t)i % 3),
                                 table_encode(queries, row_types[i / 4], 1), ids_of(found),
                                 distances_of(found)};
        voisin_buffer *buffers[4];
        for (int j = 0; j < 4; j++)
            arrays[j] = move_to_device(stream, arrays[j], by_address, &buffers[j]);

        if (i % 3) {
            assert_ok(voisin_knn(device, &(voisin_knn_params){.base = arrays[0],
                                                              .queries = arrays[1],
                                                              .k = found.k,
                                                              .out_ids = arrays[2],
                                                              .out_distances = arrays[3],
                                                              .stream = stream}));
        } else {
            voisin_index *index;
            assert_ok(voisin_index_create(device, &(voisin_index_params){.dim = dim}, &index));
            assert_ok(
                voisin_index_add(index, &(voisin_add_params){.rows = arrays[0], .stream = stream}));
            assert_ok(voisin_index_search(index, &(voisin_search_params){.queries = arrays[1],
                                                                         .k = found.k,
                                                                         .out_ids = arrays[2],
                                                                         .out_distances = arrays[3],
                                                                         .stream = stream}));
            voisin_index_release(index); /* With the search perhaps still queued. */
        }
        read_back(stream, ids_of(found), buffers[2]);
        read_back(stream, distances_of(found), buffers[3]);
        for (int j = 0; j < 4; j++)
            voisin_buffer_release(buffers[j], stream);
        assert_exact(base, queries, VOISIN_METRIC_L2, false, found);
    }
    voisin_stream_release(stream);
}

static void outputs_with_a_stride_or_one_absent(void **state)
{
    (void)state;
    voisin_knn_params params = {.base = table_encode(table_normal(90, 7, 0, 1), VOISIN_TYPE_F32, 0),
                                .k = 3};
    results packed = search_rows(device, params), wide = results_create(90, 5);
    results untouched = results_create(1, 2);

    params.out_ids = voisin_array_i64(wide.ids, 90, 3);
    params.out_ids.stride = 5 * sizeof *wide.ids;
    assert_ok(voisin_knn(device, &params));
    params.out_ids = (voisin_array){0};
    params.out_distances = voisin_array_f32(wide.distances, 90, 3);
    params.out_distances.stride = 5 * sizeof *wide.distances;
    assert_ok(voisin_knn(device, &params));
    for (int64_t row = 0; row < 90; row++) {
        results line = results_slice(wide, row, 1);
        assert_true(results_equal((results){1, 3, line.ids, line.distances},
                                  results_slice(packed, row, 1)));
        assert_true(results_equal((results){1, 2, line.ids + 3, line.distances + 3}, untouched));
    }
}

/* float32 has steps of half a metre at these coordinates. */
static void survey_coordinates_keep_their_precision(void **state)
{
    (void)state;
    const double origin[] = {596700, 5243000, 80};
    for (int64_t dim = 1; dim <= 3; dim++) {
        table cloud = table_normal(1200, dim, 0, 0.05);
        for (int64_t at = 0; at < cloud.rows * dim; at++)
            cloud.values[at] += origin[at % dim];
        voisin_knn_params params = {
            .base = table_encode(cloud, VOISIN_TYPE_F64, 0), .k = 6, .exclude_self = true};
        assert_exact(cloud, cloud, VOISIN_METRIC_L2, true, search_rows(device, params));
    }
}

static void a_float64_query_too_small_to_square(void **state)
{
    (void)state;
    table base = table_normal(5000, 3, 0, 1), queries = table_normal(4, 3, 0, 1);
    voisin_knn_params params = {.base = table_encode(base, VOISIN_TYPE_F64, 0),
                                .queries = table_encode(queries, VOISIN_TYPE_F64, 0),
                                .k = 3,
                                .metric = VOISIN_METRIC_IP};
    results plain = search_rows(device, params);
    assert_exact(base, queries, VOISIN_METRIC_IP, false, plain);
    for (int i = 0; i < 4 * 3; i++)
        ((double *)params.queries.data)[i] *= 0x1p-570;
    assert_memory_equal(search_rows(device, params).ids, plain.ids, sizeof(int64_t[4][3]));
}

static void float64_rows_join_float32_rows(void **state)
{
    (void)state;
    table cloud = table_normal(900, 3, 1e6, 0.05), queries = table_normal(20, 3, 1e6, 0.05);
    voisin_array asked = table_encode(queries, VOISIN_TYPE_F64, 0);
    voisin_index *index =
        index_of(table_encode(table_slice(cloud, 0, 300), VOISIN_TYPE_F32, 0), VOISIN_METRIC_L2);
    for (int64_t count = 300;; count += 300) {
        assert_exact(table_slice(cloud, 0, count), queries, VOISIN_METRIC_L2, false,
                     search_index(index, asked, 5));
        if (count == cloud.rows)
            break;
        voisin_array more = table_encode(table_slice(cloud, count, 300),
                                         count == 300 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32, 0);
        assert_ok(voisin_index_add(index, &(voisin_add_params){.rows = more}));
    }
    voisin_index_release(index);
}

static void the_first_row_that_is_not_finite_is_named(void **state)
{
    (void)state;
    for (size_t i = 0; i < 8; i++) {
        voisin_type type = row_types[i / 2];
        table base = table_normal(5000, i % 2 ? 3 : 19, 0, 1);
        row_at(base, 4999)[0] = NAN;
        row_at(base, 3217)[2] = type == VOISIN_TYPE_F64 ? 1e39 : i % 2 ? NAN : -INFINITY;
        results found = results_create(5000, 1);
        assert_fails(VOISIN_ERROR_INVALID, "row 3217 holds NaN or infinity",
                     voisin_knn(device, &(voisin_knn_params){.base = table_encode(base, type, 0),
                                                             .k = 1,
                                                             .out_ids = ids_of(found)}));
    }
}

/* On a CPU only the scan reads the rows for so few queries, and it must not miss a far one. */
static void a_few_queries_find_the_row_that_is_not_finite(void **state)
{
    (void)state;
    const int64_t dims[] = {3, 9, 40};
    const double flaws[] = {NAN, INFINITY, -INFINITY}, first_values[] = {1, 0, NAN};
    for (int turn = 0; turn < 81; turn++) {
        voisin_metric metric = turn % 3;
        int64_t dim = dims[turn / 3 % 3], bad = (int64_t)random_below(1500);
        table base = table_normal(1500, dim, 0, 1);
        table queries = table_zeros(1 + (int64_t)random_below(4), dim);
        for (int64_t q = 0; q < queries.rows; q++)
            row_at(queries, q)[0] = first_values[turn / 9 % 3];
        row_at(base, bad)[turn % 2 * (dim - 1)] = flaws[turn / 27];
        char words[64];
        snprintf(words, sizeof words, "row %d holds NaN or infinity", (int)bad);
        voisin_knn_params params = {.base = as_f32(base),
                                    .queries = as_f32(queries),
                                    .k = 2,
                                    .metric = metric,
                                    .radius = turn % 5 ? NULL : &(double){0.5},
                                    .out_ids = ids_of(results_create(queries.rows, 2))};
        assert_fails(VOISIN_ERROR_INVALID, words, voisin_knn(device, &params));
    }
}

static void a_few_queries_get_the_results_that_they_have_among_many(void **state)
{
    (void)state;
    const int64_t dims[] = {2, 7, 15, 16, 47, 130};
    for (int turn = 0; turn < 18; turn++) {
        table base = table_normal(sized(3000, 300), dims[turn / 3], 0.5, 1);
        table queries = table_normal(120, dims[turn / 3], 0, 1);
        voisin_knn_params params = {
            .base = as_f32(base), .queries = as_f32(queries), .k = 5, .metric = turn % 3};
        results all = search_rows(device, params);
        params.queries.rows = 1 + turn % 4;
        assert_true(
            results_equal(search_rows(device, params), results_slice(all, 0, params.queries.rows)));
    }
}

static void unsound_arguments_are_refused_by_name(void **state)
{
    (void)state;
    float rows[10][4] = {{0}};
    results found = results_create(2, 3);
    const voisin_knn_params sound = {.base = voisin_array_f32(rows[0], 10, 4),
                                     .queries = voisin_array_f32(rows[0], 2, 4),
                                     .k = 3,
                                     .out_ids = ids_of(found)};
    voisin_buffer *small;
    assert_ok(voisin_buffer_create(device, &(voisin_buffer_params){.size = 159}, &small));
    assert_ok(voisin_knn(device, &sound));

#define REFUSED(change, words)                                                                     \
    do {                                                                                           \
        voisin_knn_params p = sound;                                                               \
        (change);                                                                                  \
        assert_fails(VOISIN_ERROR_INVALID, (words), voisin_knn(device, &p));                       \
    } while (0)
    REFUSED(p.k = 0, "k is 0");
    REFUSED(p.k = 4, "out_ids: the array is 2 x 3; it must be queries x k, 2 x 4");
    REFUSED(p.out_ids.type = VOISIN_TYPE_I32, "out_ids: the array is int32; it must be int64");
    REFUSED(p.out_ids = (voisin_array){0}, "neither out_ids nor out_distances");
    REFUSED(p.k = p.out_ids.cols = INT64_MAX, "larger than any memory");
    REFUSED(p.queries.cols = 3, "queries: 3 dimensions, but the rows searched have 4");
    REFUSED(p.queries.type = VOISIN_TYPE_NONE, "queries: the array is absent");
    REFUSED(p.base.cols = 0, "base: 0 dimensions");
    REFUSED(p.base.cols = VOISIN_MAX_DIM + 1, "there must be 1 to 65536");
    REFUSED(p.base.rows = -1, "base: -1 rows");
    REFUSED(p.base.rows = INT64_MAX, "larger than any memory");
    REFUSED(p.base.type = VOISIN_TYPE_I64, "base: the array is int64");
    REFUSED(p.base.type = (voisin_type)99, "of no known type");
    REFUSED(p.base.stride = 12, "base: the stride, 12 bytes, is less than a row");
    REFUSED(p.base.stride = 18, "multiples of 4 bytes");
    REFUSED(p.base.data = (char *)rows + 1, "multiples of 4 bytes");
    REFUSED(p.base.data = NULL, "base: give either `data`, or `buffer`");
    REFUSED(p.base.buffer = small, "base: give either `data`, or `buffer`");
    REFUSED(p.base = voisin_array_in(VOISIN_TYPE_F32, small, 10, 4), "runs past its buffer");
    REFUSED(p.metric = (voisin_metric)99, "metric 99");
    REFUSED(p.exclude_self = true, "give no queries");
    REFUSED(p.reserved[15] = 1, "`reserved` is not zero");
#undef REFUSED
    assert_fails(VOISIN_ERROR_INVALID, "`device` is NULL", voisin_knn(NULL, &sound));
    assert_fails(VOISIN_ERROR_INVALID, "`params` is NULL", voisin_knn(device, NULL));
    voisin_buffer_release(small, NULL);
}

static void a_gpu_pointer_that_runs_past_its_allocation_is_refused(void **state)
{
    (void)state;
    if (voisin_device_describe(device)->kind != VOISIN_DEVICE_CUDA)
        skip();
    voisin_buffer *buffer;
    voisin_buffer_params params = {.size = 4 << 20, .flags = VOISIN_BUFFER_DEDICATED};
    assert_ok(voisin_buffer_create(device, &params, &buffer));
    voisin_index *index = index_of(voisin_array_f32(NULL, 0, 256), VOISIN_METRIC_L2);
    voisin_add_params add = {.rows = voisin_array_f32(voisin_buffer_address(buffer), 4097, 256)};
    assert_fails(VOISIN_ERROR_INVALID, "run past the memory", voisin_index_add(index, &add));
    voisin_index_release(index);
    voisin_buffer_release(buffer, NULL);
}

int run_array_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_row_type_with_and_without_a_stride),
        TEST(arrays_on_the_device_on_a_stream),
        TEST(outputs_with_a_stride_or_one_absent),
        TEST(survey_coordinates_keep_their_precision),
        TEST(a_float64_query_too_small_to_square),
        TEST(float64_rows_join_float32_rows),
        TEST(the_first_row_that_is_not_finite_is_named),
        TEST(a_few_queries_find_the_row_that_is_not_finite),
        TEST(a_few_queries_get_the_results_that_they_have_among_many),
        TEST(unsound_arguments_are_refused_by_name),
        TEST(a_gpu_pointer_that_runs_past_its_allocation_is_refused),
    };
    return cmocka_run_group_tests_name("arrays", tests, NULL, NULL);
}
