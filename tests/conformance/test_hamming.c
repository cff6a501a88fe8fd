/* The hamming metric. Its results are whole numbers with ties in order of id, so they must equal
 * those of a brute force exactly. */
#include <math.h>

#include "conformance/graphs.h"

#define HAMMING VOISIN_METRIC_HAMMING

/* Random rows, `padding` bytes apart. Each is one of `distinct` patterns, or with 0 its own. */
static voisin_array random_bits(int64_t rows, int64_t bytes, int64_t padding, int64_t distinct)
{
    int64_t stride = bytes + padding;
    uint8_t *all = allocate((size_t)(rows * stride + padding), 1);
    for (int64_t at = 0; at < rows * stride + padding; at++)
        all[at] = (uint8_t)random_below(256);
    for (int64_t row = distinct; distinct && row < rows; row++)
        memcpy(all + padding + row * stride,
               all + padding + (int64_t)random_below((uint64_t)distinct) * stride, (size_t)bytes);
    voisin_array array = voisin_array_of(VOISIN_TYPE_U8, all + padding, rows, bytes);
    array.stride = (size_t)stride;
    return array;
}

static uint8_t *bits_at(voisin_array rows, int64_t row)
{
    return (uint8_t *)rows.data + (size_t)row * rows.stride;
}

static voisin_array some_of(voisin_array rows, int64_t first, int64_t count)
{
    rows.data = bits_at(rows, first);
    rows.rows = count;
    return rows;
}

/* The rows that a search may find. */
typedef struct bit_truth {
    voisin_array rows;
    const int64_t *ids;            /* NULL: positions. An id of -1 marks a removed row. */
    voisin_filter *const *filters; /* One for each query, or NULL. */
    bool exclude_self;
    double radius; /* 0: none. */
} bit_truth;

typedef struct bit_result {
    int64_t distance, id;
} bit_result;

static int compare_results(const void *left, const void *right)
{
    const bit_result *a = left, *b = right;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* Writes one query's rows, best first, and returns their number. */
static int64_t rank_rows(bit_truth truth, voisin_array queries, int64_t q, bit_result *ranked)
{
    int64_t count = 0;
    for (int64_t row = 0; row < truth.rows.rows; row++) {
        bit_result one = {0, truth.ids ? truth.ids[row] : row};
        for (int64_t j = 0; j < queries.cols; j++)
            one.distance +=
                __builtin_popcount(bits_at(queries, q)[j] ^ bits_at(truth.rows, row)[j]);
        voisin_filter *filter = truth.filters ? truth.filters[q] : NULL;
        if (one.id != -1 && !(truth.exclude_self && row == q) &&
            (!filter || voisin_filter_passes(filter, one.id)) &&
            (truth.radius == 0 || (double)one.distance < truth.radius))
            ranked[count++] = one;
    }
    qsort(ranked, (size_t)count, sizeof *ranked, compare_results);
    return count;
}

/* Of a large batch, checks about 40 queries and the last. */
static void assert_nearest(bit_truth truth, voisin_array queries, results found)
{
    bit_result *ranked = allocate((size_t)truth.rows.rows, sizeof *ranked);
    for (int64_t q = queries.rows - 1; q >= 0; q -= queries.rows / 80 * 2 + 1) {
        int64_t count = rank_rows(truth, queries, q, ranked);
        for (int64_t i = 0; i < found.k; i++) {
            int64_t id = found.ids[q * found.k + i];
            float distance = found.distances[q * found.k + i];
            if (id != (i < count ? ranked[i].id : -1) ||
                distance != (i < count ? (float)ranked[i].distance : INFINITY))
                fail_with("%ld rows of %ld bytes, query %ld of %ld, rank %ld of %ld: id %ld at %g",
                          (long)truth.rows.rows, (long)queries.cols, (long)q, (long)queries.rows,
                          (long)i, (long)found.k, (long)id, (double)distance);
        }
    }
}

static voisin_index *index_of_bits(voisin_device *on, bit_truth truth, voisin_split split)
{
    voisin_index *index;
    voisin_index_params params = {.dim = 8 * truth.rows.cols, .metric = HAMMING, .split = split};
    assert_ok(voisin_index_create(on, &params, &index));
    voisin_add_params adding = {.rows = truth.rows};
    if (truth.ids)
        adding.ids = voisin_array_i64(truth.ids, truth.rows.rows, 1);
    assert_ok(voisin_index_add(index, &adding));
    return index;
}

static void check_index(voisin_index *index, bit_truth truth, voisin_array queries, int64_t k)
{
    results found = results_create(queries.rows, k);
    assert_ok(voisin_index_search(index, &(voisin_search_params){
                                             .queries = queries,
                                             .k = k,
                                             .out_ids = ids_of(found),
                                             .out_distances = distances_of(found),
                                             .filters = truth.filters,
                                             .radius = truth.radius != 0 ? &truth.radius : NULL,
                                         }));
    assert_nearest(truth, queries, found);
}

/* They fall, rise again, and repeat. None is -1. */
static int64_t *mixed_ids(int64_t count)
{
    int64_t *ids = allocate((size_t)count, sizeof *ids);
    for (int64_t row = 0; row < count; row++)
        ids[row] = 2 * llabs(count * 3 / 4 - row) - 100;
    return ids;
}

static void hamming_is_exact_for_every_width_and_alignment(void **state)
{
    (void)state;
    static const int64_t widths[] = {1, 3, 4, 8, 12, 16, 31, 32, 61, 64, 96, 129, 264};
    for (size_t i = 0; i < COUNT(widths); i++) {
        bit_truth truth = {.rows = random_bits(700 + (int64_t)i, widths[i], (int64_t)(i % 3), 0)};
        voisin_index *index = index_of_bits(device, truth, 0);
        voisin_array queries = random_bits(70, widths[i], (int64_t)(i % 2), 0);
        check_index(index, truth, queries, 10);
        check_index(index, truth, some_of(queries, 1, 3), 1);
        voisin_index_release(index);
        voisin_knn_params params = {truth.rows, some_of(queries, 0, 17), 5, .metric = HAMMING};
        assert_nearest(truth, params.queries, search_rows(device, params));
    }
}

static void hamming_counts_every_bit_of_the_longest_rows(void **state)
{
    (void)state;
    bit_truth truth = {.rows = random_bits(20, VOISIN_MAX_DIM / 8, 0, 0)};
    memset(bits_at(truth.rows, 0), 0, VOISIN_MAX_DIM / 8);
    memset(bits_at(truth.rows, 1), 0xff, VOISIN_MAX_DIM / 8);
    voisin_index *index = index_of_bits(device, truth, 0);
    check_index(index, truth, truth.rows, 21);
    check_index(index, truth, some_of(truth.rows, 0, 2), 20);
    voisin_index_release(index);
}

static void hamming_orders_ties_by_id_for_any_k_and_batch(void **state)
{
    (void)state;
    const struct {
        int64_t rows, bytes, distinct, queries, k;
    } shapes[] = {
        {sized(70000, 5000), 8, 0, 1, 10},
        {sized(70000, 5000), 16, 3, 2, 300},
        {sized(9000, 700), 2, 0, sized(3000, 600), 7},
        {sized(9000, 1500), 32, 1, 40, 33},
        {9000, 5, 0, 2, 8500},
        {5, 8, 0, 20, 9},
        {0, 8, 0, 20, 2},
    };
    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        int64_t rows = shapes[i / 2].rows, bytes = shapes[i / 2].bytes;
        bit_truth truth = {.rows = random_bits(rows, bytes, 0, shapes[i / 2].distinct),
                           i % 2 ? mixed_ids(rows) : NULL};
        voisin_index *index = index_of_bits(device, truth, 0);
        check_index(index, truth, random_bits(shapes[i / 2].queries, bytes, 0, 0), shapes[i / 2].k);
        voisin_index_release(index);
    }
}

/* Every row beats all those before it, for as long as there are bits to clear. */
static void hamming_is_exact_when_rows_come_farthest_first(void **state)
{
    (void)state;
    bit_truth truth = {.rows = random_bits(4096, 128, 0, 0)};
    for (int64_t row = 0; row < truth.rows.rows; row++)
        for (int64_t j = 0; j < 128; j++)
            bits_at(truth.rows, row)[j] = j < row / 32   ? 0
                                          : j > row / 32 ? 0xff
                                                         : 0xff >> row / 4 % 8;
    /* So many queries leave a GPU few slices of the rows, and each must prune its results. */
    int64_t count = voisin_device_describe(device)->kind == VOISIN_DEVICE_CUDA ? 20000 : 20;
    voisin_array queries = random_bits(count, 128, 0, 1);
    memset(queries.data, 0, (size_t)queries.rows * queries.stride);
    voisin_index *index = index_of_bits(device, truth, 0);
    check_index(index, truth, queries, 6);
    voisin_index_release(index);
}

static void hamming_knn_reads_device_rows_in_place_and_takes_batches(void **state)
{
    (void)state;
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    for (int64_t padding = 0; padding < 6; padding += 1 + padding) {
        bit_truth truth = {.rows = random_bits(600, 24, padding, 200), .exclude_self = true};
        voisin_array base = truth.rows;
        base.buffer = upload(stream, bits_at(base, 0) - padding, 600 * base.stride);
        base.data = NULL;
        base.offset = (size_t)padding;
        assert_ok(voisin_stream_synchronize(stream));
        voisin_knn_params params = {base, .k = 4, .metric = HAMMING, .exclude_self = true};
        assert_nearest(truth, truth.rows, search_rows(device, params));
        voisin_buffer_release(base.buffer, stream);
    }
    voisin_stream_release(stream);

    voisin_array rows = random_bits(300, 6, 0, 0), queries = random_bits(12, 6, 0, 0);
    results found =
        search_rows(device, (voisin_knn_params){rows, queries, 3, .metric = HAMMING, .clouds = 3});
    for (int64_t i = 0; i < 3; i++)
        assert_nearest((bit_truth){.rows = some_of(rows, 100 * i, 100)}, some_of(queries, 4 * i, 4),
                       results_slice(found, 4 * i, 4));
}

static void assert_fetched(voisin_index *index, voisin_array rows, int64_t id, int64_t row)
{
    uint8_t *got = memset(allocate(2, (size_t)rows.cols), 0xa5, 2 * (size_t)rows.cols);
    assert_ok(voisin_index_fetch(
        index, &(voisin_fetch_params){.ids = voisin_array_i64((const int64_t[]){id, -1}, 2, 1),
                                      voisin_array_of(VOISIN_TYPE_U8, got, 2, rows.cols)}));
    assert_memory_equal(got, bits_at(rows, row), (size_t)rows.cols);
    assert_memory_equal(got + rows.cols, allocate((size_t)rows.cols, 1), (size_t)rows.cols);
}

static void check_changes(voisin_device *on, voisin_split split)
{
    const int64_t count = 1500;
    int64_t *ids = allocate(count, sizeof *ids);
    for (int64_t row = 0; row < count; row++)
        ids[row] = row;
    voisin_array rows = random_bits(count, 7, 2, 0), queries = random_bits(20, 7, 0, 0);
    voisin_index *index = index_of_bits(on, (bit_truth){.rows = some_of(rows, 0, 100)}, split);
    assert_ok(add(index, some_of(rows, 100, count - 101)));
    assert_ok(voisin_index_upsert(index, &(voisin_add_params){.rows = some_of(rows, count - 1, 1),
                                                              voisin_array_i64(&ids[5], 1, 1)}));
    ids[5] = -1;
    ids[count - 1] = 5;
    bit_truth truth = {.rows = rows, ids};
    /* The second removal is large enough to compact the rows. */
    for (int64_t end = 40; end < count; end *= 30) {
        int64_t first = end / 4;
        voisin_remove_params removal = {.ids = voisin_array_i64(ids + first, end - first, 1)};
        assert_ok(voisin_index_remove(index, &removal, NULL));
        memset(ids + first, 0xff, (size_t)(end - first) * sizeof *ids);
        check_index(index, truth, queries, 12);
        assert_fetched(index, rows, 5, count - 1);
    }

    saved file = save(index);
    voisin_index *copies[] = {load(on, file, split), map(on, file), NULL};
    assert_ok(voisin_index_copy(index, device, &(voisin_copy_params){0}, &copies[2]));
    for (size_t i = 0; i < COUNT(copies); i++) {
        voisin_index_info info;
        assert_ok(voisin_index_describe(copies[i], &info));
        assert_true(info.dim == 56 && info.metric == HAMMING && info.type == VOISIN_TYPE_U8);
        assert_string_equal(info.spec, "Flat");
        check_index(copies[i], truth, queries, 12);
        assert_fetched(copies[i], rows, 1300, 1300);
        voisin_index_release(copies[i]);
    }
    voisin_index_release(index);
}

static void a_hamming_index_is_changed_fetched_saved_and_copied(void **state)
{
    (void)state;
    check_changes(device, VOISIN_SPLIT_AUTO);
}

static void hamming_works_on_several_devices(void **state)
{
    (void)state;
    voisin_device *several = open_list("#,cpu", 0);
    for (voisin_split split = VOISIN_SPLIT_REPLICAS; split <= VOISIN_SPLIT_SHARDS; split++) {
        check_changes(several, split);
        bit_truth truth = {.rows = random_bits(900, 4, 0, 0), .exclude_self = true};
        voisin_knn_params params = {truth.rows, .k = 8, .metric = HAMMING, .exclude_self = true,
                                    .split = split};
        assert_nearest(truth, truth.rows, search_rows(several, params));
    }
    voisin_device_release(several);
}

/* The share of the results that are as near as the true k-th. Their distances must be exact. */
static double graph_recall(voisin_index *index, bit_truth truth, voisin_array queries)
{
    results found = search_index(index, queries, 10);
    bit_result *ranked = allocate((size_t)truth.rows.rows, sizeof *ranked);
    int64_t near = 0;
    for (int64_t q = 0; q < queries.rows; q++) {
        rank_rows(truth, queries, q, ranked);
        for (int64_t at = q * found.k; at < (q + 1) * found.k; at++) {
            assert_in_range(found.ids[at], 0, truth.rows.rows - 1);
            assert_int_equal(truth.ids[found.ids[at]], found.ids[at]);
            bit_result own;
            rank_rows((bit_truth){.rows = some_of(truth.rows, found.ids[at], 1)}, queries, q, &own);
            assert_true(found.distances[at] == (float)own.distance);
            near += own.distance <= ranked[found.k - 1].distance;
        }
    }
    return (double)near / (double)(queries.rows * found.k);
}

/* The first add has more rows than are linked at once. Some rows are identical. */
static void a_graph_of_bits_reaches_its_recall_through_changes_and_files(void **state)
{
    (void)state;
    int64_t count = sized(12000, 900), first = count * 3 / 4;
    voisin_array rows = random_bits(count + 40, 13, 0, 0), queries = some_of(rows, count, 40);
    for (int64_t row = 100; row < rows.rows; row++) {
        memcpy(bits_at(rows, row), bits_at(rows, (int64_t)random_below((uint64_t)row)), 13);
        for (uint64_t flips = random_below(12); flips > 0; flips--)
            bits_at(rows, row)[random_below(13)] ^= (uint8_t)(1 << random_below(8));
    }
    int64_t *ids = allocate((size_t)count, sizeof *ids);
    for (int64_t row = 0; row < count; row++)
        ids[row] = row;
    bit_truth truth = {some_of(rows, 0, count), .ids = ids};
    voisin_index *index;
    assert_ok(voisin_index_create(device, &(voisin_index_params){.dim = 104, "Graph16", HAMMING},
                                  &index));
    assert_ok(add(index, some_of(rows, 0, first)));
    assert_ok(add(index, some_of(rows, first, count - first)));
    assert_sound_graph(index);
    assert_true(graph_recall(index, truth, queries) >= 0.93);

    assert_ok(voisin_index_remove(
        index, &(voisin_remove_params){.ids = voisin_array_i64(ids, count / 3, 1)}, NULL));
    memset(ids, 0xff, (size_t)(count / 3) * sizeof *ids);
    assert_sound_graph(index);
    voisin_device *cpu = open_list("cpu", 0);
    voisin_index *copies[] = {index, load(cpu, save(index), VOISIN_SPLIT_AUTO),
                              map(cpu, save(index))};
    for (size_t i = 0; i < COUNT(copies); i++)
        assert_true(graph_recall(copies[i], truth, queries) >= 0.93);
    for (size_t i = 0; i < COUNT(copies); i++)
        voisin_index_release(copies[i]);
    voisin_device_release(cpu);
}

static void hamming_finds_only_the_rows_that_filters_pass(void **state)
{
    (void)state;
    bit_truth truth = {.rows = random_bits(6000, 16, 0, 0), mixed_ids(6000)};
    voisin_index *index = index_of_bits(device, truth, 0);
    voisin_filter *kinds[7] = {NULL}, *filters[35];
    assert_ok(voisin_filter_from_range(0, 3000, &kinds[1]));
    assert_ok(voisin_filter_from_range(-60, -52, &kinds[2]));
    assert_ok(voisin_filter_from_ids((const int64_t[]){4, 8000, 62, 7}, 4, &kinds[3]));
    assert_ok(voisin_filter_invert(kinds[3], &kinds[4]));
    assert_ok(voisin_filter_from_range(20000, 20001, &kinds[5]));
    assert_ok(voisin_filter_from_range(5000, 5700, &kinds[6]));
    voisin_array queries = some_of(truth.rows, 4430, COUNT(filters));
    truth.filters = filters;
    /* All the queries have each filter in turn, and then they have different ones. */
    for (size_t shared = 1; shared <= COUNT(kinds); shared++) {
        for (size_t q = 0; q < COUNT(filters); q++)
            filters[q] = kinds[shared < COUNT(kinds) ? shared : q % COUNT(kinds)];
        check_index(index, truth, queries, 10);
    }
    for (size_t i = 0; i < COUNT(kinds); i++)
        voisin_filter_release(kinds[i]);
    voisin_index_release(index);
}

static void a_hamming_radius_is_strict_and_finds_every_row(void **state)
{
    (void)state;
    static const double radii[] = {-3, 1, 5, 5.5, INFINITY};
    bit_truth truth = {.rows = random_bits(1200, 2, 0, 0)};
    voisin_array queries = some_of(truth.rows, 0, 18);
    voisin_index *index = index_of_bits(device, truth, 0);
    bit_result *ranked = allocate(1200, sizeof *ranked);
    for (size_t i = 0; i < COUNT(radii); i++) {
        truth.radius = radii[i];
        check_index(index, truth, queries, 60);
        voisin_matches *all;
        assert_ok(voisin_index_search_radius(
            index, &(voisin_radius_params){.queries = queries, radii[i]}, &all));
        for (int64_t q = 0; q < queries.rows; q++) {
            int64_t count = rank_rows(truth, queries, q, ranked), at = all->offsets[q];
            assert_int_equal(all->offsets[q + 1] - at, count);
            for (int64_t j = 0; j < count; j++)
                assert_true(all->ids[at + j] == ranked[j].id &&
                            all->distances[at + j] == (float)ranked[j].distance);
        }
        voisin_matches_release(all);
    }
    voisin_index_release(index);
}

static void hamming_counts_its_pairs_as_screened(void **state)
{
    (void)state;
    voisin_search_counts counts = {0};
    search_rows(device, (voisin_knn_params){random_bits(999, 8, 0, 0), random_bits(30, 8, 0, 0), 2,
                                            .metric = HAMMING, .counts = &counts});
    assert_true(counts.screened == (uint64_t)999 * 30 && counts.reranked + counts.fallback == 0);
}

static void hamming_refuses_what_is_not_packed_bits(void **state)
{
    (void)state;
    voisin_index *index;
    static const int64_t dims[] = {-8, 0, 12, VOISIN_MAX_DIM + 8};
    for (size_t i = 0; i < COUNT(dims); i++)
        assert_fails(VOISIN_ERROR_INVALID, "multiple of 8",
                     voisin_index_create(
                         device, &(voisin_index_params){.dim = dims[i], NULL, HAMMING}, &index));
    static const char *const specs[] = {"SQfp16", "IVF4,Flat", "Graph16,SQfp16"};
    for (size_t i = 0; i < COUNT(specs); i++)
        assert_fails(VOISIN_ERROR_UNSUPPORTED, "needs the index kind Flat",
                     voisin_index_create(
                         device, &(voisin_index_params){.dim = 64, specs[i], HAMMING}, &index));

    voisin_array bits = random_bits(3, 2, 0, 0), unpacked = random_bits(3, 16, 0, 0);
    voisin_array floats = as_f32(table_zeros(3, 2));
    index = index_of_bits(device, (bit_truth){.rows = bits}, 0);
    results found = results_create(3, 2);
    voisin_matches *matches;
    const voisin_status invalid = VOISIN_ERROR_INVALID;
    for (int i = 0; i < 2; i++) {
        voisin_array bad = i ? unpacked : floats;
        const char *words = i ? "16 bits, packed in 2 bytes" : "float32; the hamming metric takes";
        assert_fails(invalid, words, add(index, bad));
        assert_fails(
            invalid, words,
            voisin_index_search(index, &(voisin_search_params){.queries = bad, 2, ids_of(found)}));
        assert_fails(invalid, words,
                     voisin_index_search_radius(index, &(voisin_radius_params){.queries = bad, 2},
                                                &matches));
        assert_fails(invalid, words,
                     voisin_knn(device, &(voisin_knn_params){bits, bad, 2, ids_of(found),
                                                             .metric = HAMMING}));
    }
    assert_fails(invalid, "must be uint8",
                 voisin_index_export(index, &(voisin_export_params){.first = 0, 3, floats}));
    assert_fails(
        invalid, "base: the array is float32",
        voisin_knn(device, &(voisin_knn_params){floats, .k = 2, ids_of(found), .metric = HAMMING}));
    assert_fails(
        VOISIN_ERROR_UNSUPPORTED, "k-means has no hamming",
        voisin_kmeans(device, &(voisin_kmeans_params){.points = bits, .k = 2, .metric = HAMMING}));
    voisin_index_release(index);
}

int run_hamming_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(hamming_is_exact_for_every_width_and_alignment),
        TEST(hamming_counts_every_bit_of_the_longest_rows),
        TEST(hamming_orders_ties_by_id_for_any_k_and_batch),
        TEST(hamming_is_exact_when_rows_come_farthest_first),
        TEST(hamming_knn_reads_device_rows_in_place_and_takes_batches),
        TEST(a_hamming_index_is_changed_fetched_saved_and_copied),
        TEST(a_graph_of_bits_reaches_its_recall_through_changes_and_files),
        TEST(hamming_works_on_several_devices),
        TEST(hamming_finds_only_the_rows_that_filters_pass),
        TEST(a_hamming_radius_is_strict_and_finds_every_row),
        TEST(hamming_counts_its_pairs_as_screened),
        TEST(hamming_refuses_what_is_not_packed_bits),
    };
    return cmocka_run_group_tests_name("hamming", tests, NULL, NULL);
}
