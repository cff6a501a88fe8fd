/* Scans in which each query has its own filter, called through the kernel table of the device that
 * VOISIN_TEST_DEVICE names. A query's results must be exact, and must have the same bits as a scan
 * of that query alone with the equivalent `allowed` set. An index supplies the rows. */
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "index/index.h"
#include "support/oracle.h"

#define GUARD_BYTES 256
#define POISON 0xa5a5a5a5u

static voisin_device *device;
static voisin_stream *stream;

/* Query q has the filter of kind q % kinds, and is near the same row as the others of that kind. */
typedef enum filter_kind {
    SET_OF_ONE_IN_32,
    EXCEPT_THE_NEAREST,
    SET_OF_HALF,
    SET_OF_EVERY_16TH,
    NO_FILTER,
    EXCEPT_NO_ROW,
    SET_OF_A_RANGE,
    FAST_KINDS, /* The kinds before this one must not slow a scan down. */
    SET_OF_THE_FAR_HALF = FAST_KINDS,
    SET_OF_NO_ROW,
    ONLY_A_FEW,
    ONLY_NO_ROW,
    ONLY_ONE_IN_20,
    EXCEPT_MOST,
    ALL_KINDS
} filter_kind;

typedef struct trial_shape {
    const char *spec;
    int64_t rows, dim, queries, k, nprobe;
    voisin_metric metric;
    int64_t distinct; /* The rows are copies of this many. 0: they all differ. */
    double barred;    /* The share of the rows that are not in the scan's `allowed` set. */
    bool f64, ids, exclude_self, unscreened, fast_kinds, radius;
    int64_t checked; /* About how many queries are checked. 0: two of each kind. */
} trial_shape;

typedef struct filter_trial {
    trial_shape shape;
    voisin_index *index;
    vs_rows rows;
    candidates all;
    int64_t *lists; /* Each row's list. */
    table queries;
    int kinds;
    bool *passes[ALL_KINDS], *allowed;
    int32_t *probes;
    vs_scan scan;
    voisin_buffer *buffers[ALL_KINDS + 8];
    int buffer_count;
} filter_trial;

static int64_t sized(int64_t count, int64_t on_software)
{
    return voisin_device_describe(device)->software ? on_software : count;
}

/* The data starts `lead` bytes into a buffer, and ends where the buffer does. */
static voisin_range upload(filter_trial *trial, const void *data, size_t size, size_t lead)
{
    voisin_range range = {NULL, lead, size};
    assert_ok(vs_buffer_pooled(stream, lead + size, &range.buffer));
    assert_ok(voisin_buffer_write(stream, range, data));
    trial->buffers[trial->buffer_count++] = range.buffer;
    return range;
}

static void release_last(filter_trial *trial)
{
    voisin_buffer_release(trial->buffers[--trial->buffer_count], stream);
}

/* The bits past the last row are set. */
static voisin_range upload_set(filter_trial *trial, const bool *members)
{
    size_t bytes = vs_set_bytes(trial->shape.rows);
    uint32_t *words = memset(allocate(bytes, 1), 0xff, bytes);
    for (int64_t row = 0; row < trial->shape.rows; row++)
        words[row / 32] ^= (uint32_t)!members[row] << row % 32;
    return upload(trial, words, bytes, sizeof *words);
}

typedef struct ranked_row {
    double key;
    int64_t row;
} ranked_row;

static int compare_ranked(const void *left, const void *right)
{
    const ranked_row *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : (int)(a->row - b->row);
}

/* The rows in order of their keys for a query or, with no query, in order of their ids. */
static int64_t *rows_in_order(const candidates *all, const double *query)
{
    size_t count = (size_t)all->base.rows;
    ranked_row *ranked = allocate(count, sizeof *ranked);
    double unused;
    for (int64_t row = 0; row < all->base.rows; row++) {
        double key =
            query ? key_of(query, row_at(all->base, row), all->base.dim, all->metric, &unused)
                  : (double)all->ids[row];
        ranked[row] = (ranked_row){key, row};
    }
    qsort(ranked, count, sizeof *ranked, compare_ranked);
    int64_t *order = allocate(count, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = ranked[i].row;
    return order;
}

/* The rows come in two adds, so that an IVF index has two segments. They are then read back, as the
 * codec has rounded them. */
static void build_index(filter_trial *trial)
{
    const trial_shape *shape = &trial->shape;
    table base = table_normal(shape->rows, shape->dim, 0, 1);
    int64_t *ids = allocate((size_t)shape->rows, sizeof *ids);
    for (int64_t row = 0; row < shape->rows; row++) {
        ids[row] = 2 * (int64_t)random_below((uint64_t)shape->rows) - shape->rows / 2 * 2;
        if (shape->distinct && row >= shape->distinct)
            memcpy(row_at(base, row),
                   row_at(base, (int64_t)random_below((uint64_t)shape->distinct)),
                   (size_t)shape->dim * sizeof(double));
    }
    voisin_type type = shape->f64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
    voisin_index_params params = {.dim = shape->dim, .spec = shape->spec, .metric = shape->metric};
    assert_ok(voisin_index_create(device, &params, &trial->index));
    assert_ok(voisin_index_train(
        trial->index, &(voisin_train_params){.rows = table_encode(base, type, 0), .rounds = 2}));
    for (int64_t first = 0, count; first < shape->rows; first += count) {
        count = first ? shape->rows - first : shape->rows - shape->rows / 9;
        voisin_add_params more = {.rows = table_encode(table_slice(base, first, count), type, 0)};
        if (shape->ids)
            more.ids = voisin_array_i64(ids + first, count, 1);
        assert_ok(voisin_index_add(trial->index, &more));
    }
    trial->lists = allocate((size_t)shape->rows, sizeof *trial->lists);
    voisin_export_params contents = {
        .count = shape->rows, .out_rows = voisin_array_f64(base.values, base.rows, base.dim)};
    if (shape->nprobe)
        contents.out_lists = voisin_array_i64(trial->lists, base.rows, 1);
    assert_ok(voisin_index_export(trial->index, &contents));
    trial->all = (candidates){base, shape->metric, shape->ids ? ids : NULL, NULL, NULL};
    trial->all.by_id = shape->ids ? rows_in_order(&trial->all, NULL) : NULL;
    vs_member *member = trial->index->members;
    trial->rows = member->store.rows;
    if (trial->rows.blank_screen)
        vs_postponed_fill(&member->postponed, &trial->rows, stream, INT32_MAX);
    trial->rows.blank_screen = false;
    trial->rows.screen = shape->unscreened ? NULL : trial->rows.screen;
}

/* `rank` is the row's place among all the rows, for the first query of this kind. */
static bool draw_pass(filter_kind kind, int64_t row, int64_t rank, int64_t rows)
{
    switch (kind) {
    case SET_OF_ONE_IN_32:
        return random_below(32) == 0;
    case EXCEPT_THE_NEAREST:
        return rank >= 120 || rank % 6 == 5;
    case SET_OF_HALF:
        return random_below(2);
    case SET_OF_EVERY_16TH:
        return row % 16 == 3;
    case SET_OF_A_RANGE:
        return row >= rows - rows / 10;
    case SET_OF_THE_FAR_HALF:
        return rank >= rows / 2;
    case ONLY_A_FEW:
        return row == 0 || row == rows - 1 || rank == 3 || random_below((uint64_t)rows) < 4;
    case ONLY_ONE_IN_20:
    case EXCEPT_MOST:
        return random_below(20) == 0;
    default:
        return kind == NO_FILTER || kind == EXCEPT_NO_ROW;
    }
}

static vs_query_filter make_filter(filter_trial *trial, filter_kind kind)
{
    static const vs_filter_form forms[ALL_KINDS] = {
        [SET_OF_ONE_IN_32] = VS_FILTER_SET,      [SET_OF_HALF] = VS_FILTER_SET,
        [SET_OF_EVERY_16TH] = VS_FILTER_SET,     [SET_OF_A_RANGE] = VS_FILTER_SET,
        [SET_OF_THE_FAR_HALF] = VS_FILTER_SET,   [SET_OF_NO_ROW] = VS_FILTER_SET,
        [EXCEPT_THE_NEAREST] = VS_FILTER_EXCEPT, [EXCEPT_NO_ROW] = VS_FILTER_EXCEPT,
        [EXCEPT_MOST] = VS_FILTER_EXCEPT,        [ONLY_A_FEW] = VS_FILTER_ONLY,
        [ONLY_NO_ROW] = VS_FILTER_ONLY,          [ONLY_ONE_IN_20] = VS_FILTER_ONLY,
    };
    int64_t rows = trial->shape.rows;
    const int64_t *order = rows_in_order(&trial->all, row_at(trial->queries, kind));
    bool *passes = trial->passes[kind] = allocate((size_t)rows, sizeof *passes);
    for (int64_t rank = 0; rank < rows; rank++)
        passes[order[rank]] = draw_pass(kind, order[rank], rank, rows);

    vs_query_filter filter = {.form = forms[kind]};
    int32_t *list = allocate((size_t)rows, sizeof *list);
    for (int32_t row = 0; row < rows && filter.form >= VS_FILTER_ONLY; row++)
        if (passes[row] == (filter.form == VS_FILTER_ONLY))
            list[filter.count++] = row;
    if (filter.form == VS_FILTER_SET)
        filter.address = (uintptr_t)vs_range_address(upload_set(trial, passes));
    else if (filter.count)
        filter.address = (uintptr_t)vs_range_address(
            upload(trial, list, (size_t)filter.count * sizeof *list, sizeof *list));
    return filter;
}

/* Runs a scan in poisoned scratch of the size that it asks for. The ids are int32 where they may
 * be, as they are in routing. */
static results run_scan(filter_trial *trial, vs_scan scan)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    const vs_scanner *scanner = scan.rows->centroids ? &kernels->lists.scan : &kernels->scan;
    results found = results_create(scan.queries.rows, scan.output.k);
    size_t count = (size_t)(found.queries * found.k);
    voisin_type type = scan.rows->ids.type ? VOISIN_TYPE_I64 : VOISIN_TYPE_I32;
    voisin_range ids = upload(trial, found.ids, count * voisin_type_size(type), 0);
    voisin_range distances = upload(trial, found.distances, count * sizeof(float), 0);
    scan.output.ids = vs_array_at(ids.buffer, 0, type, found.queries, found.k);
    scan.output.distances =
        vs_array_at(distances.buffer, 0, VOISIN_TYPE_F32, found.queries, found.k);

    vs_scan sizing = scan;
    sizing.filters.buffer = NULL;
    voisin_range scratch = {.size = (scanner->bytes(device, &sizing) + 3) / 4 * 4};
    assert_ok(vs_buffer_pooled(stream, scratch.size + GUARD_BYTES, &scratch.buffer));
    assert_ok(voisin_buffer_fill(stream, vs_range_all(scratch.buffer), POISON));
    assert_ok(scanner->run(stream, &scan, scratch));

    uint32_t guard[GUARD_BYTES / 4];
    int32_t *short_ids = allocate(count, sizeof *short_ids);
    assert_ok(voisin_buffer_read(stream, guard,
                                 (voisin_range){scratch.buffer, scratch.size, sizeof guard}));
    assert_ok(
        voisin_buffer_read(stream, type == VOISIN_TYPE_I32 ? (void *)short_ids : found.ids, ids));
    assert_ok(voisin_buffer_read(stream, found.distances, distances));
    assert_ok(voisin_stream_synchronize(stream));
    for (size_t i = 0; i < VS_COUNT(guard); i++)
        assert_int_equal(guard[i], POISON);
    for (size_t i = 0; i < count && type == VOISIN_TYPE_I32; i++)
        found.ids[i] = short_ids[i];
    voisin_buffer_release(scratch.buffer, stream);
    release_last(trial);
    release_last(trial);
    return found;
}

static void route(filter_trial *trial)
{
    vs_scan *scan = &trial->scan;
    results nearest = run_scan(trial, (vs_scan){.rows = trial->rows.centroids,
                                                .queries = scan->queries,
                                                .output.k = trial->shape.nprobe});
    size_t count = (size_t)(nearest.queries * nearest.k);
    trial->probes = allocate(count, sizeof *trial->probes);
    for (size_t i = 0; i < count; i++)
        trial->probes[i] = (int32_t)nearest.ids[i];
    voisin_range probes = upload(trial, trial->probes, count * sizeof *trial->probes, 0);
    scan->probes = vs_array_at(probes.buffer, 0, VOISIN_TYPE_I32, nearest.queries, nearest.k);
}

/* The first query after one of each kind is not finite. */
static void prepare_scan(filter_trial *trial)
{
    const trial_shape *shape = &trial->shape;
    int64_t count = shape->queries;
    trial->kinds = shape->fast_kinds ? FAST_KINDS : ALL_KINDS;
    trial->queries = table_normal(VS_MAX(count, ALL_KINDS + 1), shape->dim, 0, 0.05);
    for (int64_t at = 0; at < trial->queries.rows * shape->dim; at++)
        trial->queries.values[at] +=
            row_at(trial->all.base, at / shape->dim % trial->kinds % shape->rows)[at % shape->dim];
    *row_at(trial->queries, trial->kinds) = NAN;
    voisin_array host =
        table_encode(trial->queries, shape->f64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32, 0);
    voisin_range queries = upload(trial, host.data, (size_t)count * vs_array_row_bytes(&host), 0);

    vs_query_filter *filters = allocate((size_t)count, sizeof *filters);
    for (int64_t q = 0; q < count; q++)
        filters[q] =
            q < trial->kinds ? make_filter(trial, (filter_kind)q) : filters[q % trial->kinds];
    trial->allowed = allocate((size_t)shape->rows, sizeof *trial->allowed);
    for (int64_t row = 0; row < shape->rows; row++)
        trial->allowed[row] = random_uniform() >= shape->barred;
    trial->scan = (vs_scan){
        .rows = &trial->rows,
        .queries = vs_array_at(queries.buffer, 0, host.type, count, shape->dim),
        .output.k = shape->k,
        .exclude_self = shape->exclude_self,
        .allowed = shape->barred > 0 ? upload_set(trial, trial->allowed) : (voisin_range){0},
        .filters = upload(trial, filters, (size_t)count * sizeof *filters, sizeof(uint64_t)),
        .spare = 1 << 20,
    };
    if (shape->nprobe)
        route(trial);
}

static void check_query(filter_trial *trial, int64_t q, results found)
{
    const trial_shape *shape = &trial->shape;
    size_t mark = allocation_mark();
    bool *admitted = allocate((size_t)shape->rows, sizeof *admitted);
    for (int64_t row = 0; row < shape->rows; row++)
        admitted[row] = trial->allowed[row] && trial->passes[q % trial->kinds][row];
    vs_scan alone = trial->scan;
    alone.queries = vs_array_slice(alone.queries, q, 1);
    alone.probes = vs_array_slice(alone.probes, q, 1);
    alone.self = q;
    alone.filters = (voisin_range){0};
    alone.allowed = upload_set(trial, admitted);
    results expected = run_scan(trial, alone);
    release_last(trial);

    for (int64_t row = 0; row < shape->rows; row++) {
        bool probed = !shape->nprobe;
        for (int64_t i = 0; i < shape->nprobe; i++)
            probed |= trial->probes[q * shape->nprobe + i] == trial->lists[row];
        admitted[row] &= probed && !(shape->exclude_self && row == q);
    }
    if (!results_equal(found, expected))
        fail_with("%s, %d x %d, %d queries, k %d: query %d, of kind %d, differs when it is alone",
                  shape->spec, (int)shape->rows, (int)shape->dim, (int)shape->queries,
                  (int)shape->k, (int)q, (int)(q % trial->kinds));
    trial->all.admitted = admitted;
    assert_best(trial->all, row_at(trial->queries, q), found);
    free_since(mark);
}

/* The radius is that of one of the first query's results. */
static void check_radius(filter_trial *trial, results top_k)
{
    double sign = trial->shape.metric == VOISIN_METRIC_L2 ? 1 : -1;
    vs_scan scan = trial->scan;
    scan.output.form = VS_OUTPUT_WITHIN_RADIUS;
    scan.output.radius = VS_MIN(sign * top_k.distances[top_k.k / 2], 1e30);
    results found = run_scan(trial, scan);
    for (int64_t at = 0; at < found.queries * found.k; at++) {
        double key = VS_MIN(sign * top_k.distances[at], sign * found.distances[at]);
        if (key < scan.output.radius) {
            assert_int_equal(found.ids[at], top_k.ids[at]);
            assert_true(found.distances[at] == top_k.distances[at]);
        }
    }
}

/* Returns the scan's counts. The last query is always checked. */
static voisin_search_counts check_trial(trial_shape shape)
{
    size_t mark = allocation_mark();
    filter_trial trial = {.shape = shape};
    build_index(&trial);
    prepare_scan(&trial);
    uint64_t counts[VS_COUNTS] = {0};
    vs_scan counted = trial.scan;
    counted.counts = upload(&trial, counts, sizeof counts, 0);
    results found = run_scan(&trial, counted);
    assert_ok(voisin_buffer_read(stream, counts, counted.counts));
    assert_ok(voisin_stream_synchronize(stream));

    int64_t step = shape.queries / (shape.checked ? shape.checked : 2 * (int64_t)trial.kinds) + 1;
    step += step % trial.kinds == 0;
    for (int64_t q = shape.queries - 1; q >= 0; q -= step)
        check_query(&trial, q, results_slice(found, q, 1));
    if (shape.radius)
        check_radius(&trial, found);
    while (trial.buffer_count)
        release_last(&trial);
    voisin_index_release(trial.index);
    free_since(mark);
    return (voisin_search_counts){.screened = counts[VS_COUNT_SCREENED],
                                  .reranked = counts[VS_COUNT_RERANKED],
                                  .fallback = counts[VS_COUNT_FALLBACK]};
}

static int64_t pick(const int64_t *choices, size_t count)
{
    return choices[random_below(count)];
}

#define PICK(...) pick((const int64_t[]){__VA_ARGS__}, VS_COUNT(((const int64_t[]){__VA_ARGS__})))

static trial_shape draw_shape(const char *spec, int turn)
{
    trial_shape shape = {.spec = spec, .metric = (voisin_metric)(turn % 3)};
    shape.rows = sized(PICK(40, 700, 3000, 9000), PICK(40, 700)) + (int64_t)random_below(40);
    shape.dim = PICK(2, 3, 7, 16, 24, 33, 72);
    shape.queries = PICK(1, 2, 4, ALL_KINDS + 1, 2 * ALL_KINDS - 1, sized(200, 40));
    shape.k = PICK(1, 5, 10, 10, 40, 300);
    shape.distinct = PICK(0, 0, 0, 20);
    shape.barred = (double)PICK(0, 0, 10, 96) / 100;
    shape.f64 = PICK(0, 0, 0, 1) && !strstr(spec, "fp16");
    shape.ids = PICK(0, 1);
    shape.exclude_self = PICK(0, 1);
    shape.radius = turn % 2 == 0;
    return shape;
}

static void a_flat_scan_keeps_to_each_querys_filter(void **state)
{
    (void)state;
    seed_random(1);
    for (int turn = 0; turn < sized(60, 10); turn++) {
        trial_shape shape = draw_shape(turn % 4 == 3 ? "SQfp16" : "Flat", turn);
        shape.unscreened = turn % 7 == 6;
        check_trial(shape);
    }
}

static void a_scan_of_lists_keeps_to_each_querys_filter(void **state)
{
    (void)state;
    seed_random(2);
    for (int turn = 0; turn < sized(40, 8); turn++) {
        trial_shape shape = draw_shape(turn % 4 == 3 ? "IVF12,SQfp16" : "IVF12,Flat", turn);
        shape.nprobe = PICK(1, 3, 12);
        check_trial(shape);
    }
}

/* Each block of rows has many copies of each row, of which the one with the lowest id often fails
 * the filter. On CUDA there are too many for the screen. */
static void identical_rows_enter_only_if_they_pass(void **state)
{
    (void)state;
    seed_random(3);
    for (int turn = 0; turn < 4; turn++)
        check_trial((trial_shape){turn % 2 ? "IVF2,Flat" : "Flat", sized(15000, 900),
                                  turn < 2 ? 20 : 6, ALL_KINDS + 1, .k = 12,
                                  .nprobe = turn % 2 ? 2 : 0, .distinct = 3, .ids = turn > 0});
}

/* Result lists that are too long for a GPU's shared memory, or for one workgroup. */
static void k_may_exceed_the_rows_that_pass(void **state)
{
    (void)state;
    seed_random(4);
    for (int turn = 0; turn < sized(4, 1); turn++)
        check_trial((trial_shape){turn % 2 ? "IVF4,Flat" : "Flat", 8400, 8, sized(ALL_KINDS, 3),
                                  .k = turn < 2 ? 8300 : 1500, .nprobe = turn % 2 ? 3 : 0});
}

/* Enough queries that Vulkan collects with one thread for each, and that the CPU's threads each
 * take several groups. */
static void a_large_batch_keeps_to_its_filters(void **state)
{
    (void)state;
    seed_random(5);
    for (int turn = 0; turn < 4; turn++)
        check_trial((trial_shape){turn % 2 ? "IVF4,Flat" : "Flat", sized(2500, 300), 8,
                                  sized(40000, 1100), .k = turn < 2 ? 1 : 6,
                                  .nprobe = turn % 2 ? 2 : 0, .checked = ALL_KINDS});
}

/* On CUDA, a sparse `allowed` set replaces the full pass with a gathered one. */
static void a_sparse_allowed_set_combines_with_the_filters(void **state)
{
    (void)state;
    seed_random(6);
    check_trial((trial_shape){"Flat", sized(50000, 3000), 16, 140, .k = 10, .barred = 0.95,
                              .checked = ALL_KINDS});
}

/* Routing: a set of lists for each query, among few centroids and among many. */
static void a_scan_of_centroids_keeps_to_each_querys_set(void **state)
{
    (void)state;
    seed_random(7);
    check_trial((trial_shape){"Flat", 1024, 32, 70, .k = 64, .barred = 0.1});
    check_trial((trial_shape){"Flat", sized(16384, 2048), 32, 70, .k = 16, .checked = ALL_KINDS});
}

static void dense_sets_and_short_except_lists_stay_on_the_screen(void **state)
{
    (void)state;
    const char *path = getenv("VOISIN_CUDA_PATH");
    if (path && (strcmp(path, "few") == 0 || strcmp(path, "plain") == 0)) {
        printf("skipped: the path %s has no screen for lists\n", path);
        skip();
    }
    seed_random(8);
    static const char *const specs[] = {"Flat", "IVF8,Flat", "SQfp16", "IVF8,SQfp16"};
    for (int turn = 0; turn < sized(4, 2); turn++) {
        trial_shape shape = {specs[turn],
                             sized(60000, 20000),
                             16,
                             sized(150, FAST_KINDS),
                             .k = 10,
                             .nprobe = turn % 2 ? 6 : 0,
                             .fast_kinds = true,
                             .checked = FAST_KINDS};
        voisin_search_counts counts = check_trial(shape);
        assert_int_equal(counts.fallback, 0);
        assert_in_range(counts.reranked, 1, counts.screened / 30);
    }
}

/* An argument is a pattern of the tests to run. */
int main(int argc, char **argv)
{
    const char *name = getenv("VOISIN_TEST_DEVICE");
    voisin_status status =
        voisin_device_open(name ? name : "cpu", &(voisin_device_params){.threads = 3}, &device);
    if (status == VOISIN_OK)
        status = voisin_stream_create(device, &stream);
    if (status != VOISIN_OK) {
        bool absent = status == VOISIN_ERROR_UNAVAILABLE || status == VOISIN_ERROR_UNSUPPORTED;
        printf("%s: %s\n", absent ? "skipped" : "failed", voisin_last_error());
        return absent ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flat_scan_keeps_to_each_querys_filter),
        cmocka_unit_test(a_scan_of_lists_keeps_to_each_querys_filter),
        cmocka_unit_test(identical_rows_enter_only_if_they_pass),
        cmocka_unit_test(k_may_exceed_the_rows_that_pass),
        cmocka_unit_test(a_large_batch_keeps_to_its_filters),
        cmocka_unit_test(a_sparse_allowed_set_combines_with_the_filters),
        cmocka_unit_test(a_scan_of_centroids_keeps_to_each_querys_set),
        cmocka_unit_test(dense_sets_and_short_except_lists_stay_on_the_screen),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    free_all();
    voisin_stream_release(stream);
    voisin_device_release(device);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
