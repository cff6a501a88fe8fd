/* The CPU's trees against its scan, through the kernel table with buffers of exactly the size that
 * it asks for. The conformance suite has the shapes of real clouds. */
#include <fenv.h>
#include <math.h>

#include "base/checked.h"
#include "cpu/data.h"
#include "cpu/direct.h"
#include "kernels/cpu/tree.h"
#include "support/test.h"

static const vs_kernels *kernels;

typedef struct tree_case {
    voisin_array rows, queries;
    int64_t k;
    bool exclude_self;
} tree_case;

typedef struct tree_method {
    int level, threads;
    int trees; /* 0 for the scan. */
    int64_t batch;
    int64_t first_id; /* As if there were this many rows before, in no tree. */
} tree_method;

static voisin_array slice(voisin_array array, int64_t first, int64_t count)
{
    array.data = vs_row_at(&array, first);
    array.rows = count;
    return array;
}

/* For free(). float64 rows are multiplied by `scale`. */
static voisin_array make_rows(data_kind kind, int64_t count, int64_t dim, bool f64, double scale)
{
    float *values = data_rows(kind, count, dim);
    if (!f64)
        return packed(VOISIN_TYPE_F32, values, count, dim);
    double *scaled = data_alloc((size_t)(count * dim) * sizeof *scaled);
    for (int64_t i = 0; i < count * dim; i++)
        scaled[i] = values[i] * scale;
    free(values);
    return packed(VOISIN_TYPE_F64, scaled, count, dim);
}

static voisin_buffer build(voisin_stream *stream, voisin_array rows, vs_segment tree)
{
    size_t scratch_bytes;
    /* Only the tree's own rows exist. */
    vs_rows all = {.stored = rows};
    all.stored.data = (void *)((uintptr_t)rows.data - (size_t)tree.first * rows.stride);
    voisin_buffer buffer =
        guarded(kernels->trees.bytes(stream->device, &all, tree.count, &scratch_bytes));
    voisin_buffer scratch = guarded(scratch_bytes);
    tree.buffer = &buffer;
    assert_ok(kernels->trees.build(stream, &all, &tree, (voisin_range){&scratch, 0, scratch.size}));
    check_and_free(&scratch);
    return buffer;
}

/* Ids, then distances in float64. Each tree has three quarters of the rows that are left. */
static int64_t *run(const tree_case *job, tree_method how)
{
    voisin_stream stream = open_stream(how.level, how.threads);
    vs_rows rows = {.metric = VOISIN_METRIC_L2, .stored = job->rows};
    stream.device->trees = 1; /* A wide tree must not give way to the scan. */
    rows.stored.rows += how.first_id;
    voisin_buffer buffers[VS_MAX_SEGMENTS];
    for (int64_t first = 0; rows.segment_count < how.trees && first < job->rows.rows;) {
        int i = rows.segment_count++;
        int64_t left = job->rows.rows - first, count = i + 1 < how.trees ? left - left / 4 : left;
        rows.segments[i] = (vs_segment){&buffers[i], how.first_id + first, .count = count};
        buffers[i] = build(&stream, slice(job->rows, first, count), rows.segments[i]);
        first += count;
    }

    const vs_scanner *scanner = how.trees ? &kernels->trees.scan : &kernels->scan;
    int64_t k = job->k, queries = job->queries.rows, batch = how.batch ? how.batch : queries;
    int64_t *results = data_alloc((size_t)(queries * k) * 2 * sizeof *results);
    voisin_buffer scratch = guarded(scanner->bytes(
        stream.device, &(vs_scan){.rows = &rows, .queries.rows = batch, .output.k = k}));
    for (int64_t q = 0; q < queries; q += batch) {
        int64_t count = VS_MIN(batch, queries - q);
        vs_scan scan = {
            .rows = &rows,
            .queries = slice(job->queries, q, count),
            .output.k = k,
            .exclude_self = job->exclude_self,
            .self = how.first_id + q,
            .output.ids = packed(VOISIN_TYPE_I64, results + q * k, count, k),
            .output.distances = packed(VOISIN_TYPE_F64, results + (queries + q) * k, count, k),
        };
        assert_ok(scanner->run(&stream, &scan, (voisin_range){&scratch, 0, scratch.size}));
    }
    for (int64_t i = 0; i < queries * k; i++)
        results[i] -= results[i] < 0 ? 0 : how.first_id;
    check_and_free(&scratch);
    for (int i = 0; i < rows.segment_count; i++)
        check_and_free(&buffers[i]);
    voisin_device_release(stream.device);
    return results;
}

/* At every level that this processor can run. */
static void assert_equals_scan(const tree_case *job, tree_method how)
{
    int64_t *expected = run(job, (tree_method){.level = best_level(), .threads = 1});
    size_t bytes = (size_t)(job->queries.rows * job->k) * 2 * sizeof *expected;
    for (how.level = 0; how.level <= best_level(); how.level++) {
        int64_t *results = run(job, how);
        if (memcmp(results, expected, bytes) != 0)
            fail_with("%d x %d rows in %d trees, k = %d: %s differs from the scan",
                      (int)job->rows.rows, (int)job->rows.cols, how.trees, (int)job->k,
                      vs_levels[how.level]->name);
        free(results);
    }
    free(expected);
}

static void no_split_of_the_rows_or_the_work_changes_a_bit(void **state)
{
    (void)state;
    data_seed(1);
    /* A full leaf, node and level, and one row more. */
    const int64_t sizes[] = {1, 16, 17, 128, 129, 700, 1024, 1025};
    for (int round = 0; round < 8 * DATA_KINDS; round++) {
        data_kind kind = (data_kind)(round % DATA_KINDS);
        int64_t dim = data_between(1, 3), count = sizes[round / DATA_KINDS];
        tree_case job = {.rows = make_rows(kind, count, dim, data_between(0, 1), 0.3),
                         .k = data_between(1, 20),
                         .exclude_self = data_between(0, 1)};
        voisin_array others =
            make_rows((data_kind)data_between(0, DATA_KINDS - 1), 90, dim, data_between(0, 1), 0.3);
        job.queries = data_between(0, 1) ? job.rows : others;
        assert_equals_scan(&job, (tree_method){.threads = (int)data_between(1, 4),
                                               .trees = (int)data_between(1, 4),
                                               .batch = data_between(0, 1) * data_between(1, 70)});
        free(job.rows.data);
        free(others.data);
    }
}

/* A level's walk is specialised for a top k in 2, 4, 8 and up to 64 vectors of 1, 2 or 4 lanes, and
 * for a larger k. */
static void k_at_the_edge_of_every_kind_of_list(void **state)
{
    (void)state;
    data_seed(2);
    voisin_array rows = make_rows(DATA_INTEGERS, 600, 3, false, 1);
    for (int64_t edge = 2; edge <= 1024; edge *= 2) {
        for (int64_t k = edge - 1; k <= edge + 1; k++) {
            for (int exclude_self = 0; exclude_self < 2; exclude_self++)
                assert_equals_scan(&(tree_case){rows, slice(rows, 0, 20), k, exclude_self},
                                   (tree_method){.threads = 1, .trees = 2});
        }
    }
    free(rows.data);
}

static void ids_too_large_for_a_tag_still_break_ties(void **state)
{
    (void)state;
    enum {
        ROWS = 900
    };
    data_seed(3);
    const int64_t ends[] = {1 << VS_TAG_BITS, (1 << VS_TAG_BITS) + 1, (1 << VS_TAG_BITS) + ROWS / 2,
                            VOISIN_MAX_ROWS};
    for (size_t i = 0; i < 2 * VS_COUNT(ends); i++) {
        voisin_array rows = make_rows(i % 2 ? DATA_SPARSE : DATA_INTEGERS, ROWS, 2, false, 1);
        assert_equals_scan(&(tree_case){rows, rows, 5, true},
                           (tree_method){.threads = 2, .trees = 2, .first_id = ends[i / 2] - ROWS});
        free(rows.data);
    }
}

/* From where squares begin to lose bits to where they all vanish. */
static void subnormal_distances_keep_their_order(void **state)
{
    (void)state;
    data_seed(4);
    for (int exponent = -505; exponent >= -545; exponent -= 5) {
        voisin_array rows = make_rows(DATA_NORMAL, 500, 3, true, ldexp(1, exponent));
        assert_equals_scan(&(tree_case){rows, slice(rows, 0, 30), exponent % 2 ? 6 : 300, false},
                           (tree_method){.threads = 1, .trees = 1});
        free(rows.data);
    }
}

/* The nearer a row, the later its id; from far enough away all tie once rounded, and the first ids
 * win. A walk that went by the unrounded distance would visit every row, and take many minutes. */
static void far_queries_do_not_visit_every_row(void **state)
{
    (void)state;
    enum {
        ROWS = 100000,
        K = 3
    };
    float *line = data_alloc(ROWS * sizeof *line), *far = data_alloc(ROWS * sizeof *far);
    for (int i = 0; i < ROWS; i++) {
        line[i] = (float)i;
        far[i] = 0x1p45f + 0x1p22f * (float)i;
    }
    tree_case job = {packed(VOISIN_TYPE_F32, line, ROWS, 1), packed(VOISIN_TYPE_F32, far, ROWS, 1),
                     K, false};
    int64_t *found = run(&job, (tree_method){.level = best_level(), .threads = 2, .trees = 1});
    job.queries.rows = 20;
    int64_t *expected = run(&job, (tree_method){.level = best_level(), .threads = 2});
    assert_int_equal(expected[0], 0);
    assert_memory_equal(found, expected, (size_t)job.queries.rows * K * sizeof *found);
    free(found);
    free(expected);
    free(line);
    free(far);
}

/* Results would be right in any order of the points; only the time would show a poor one. */
static void no_two_children_of_a_node_overlap(void **state)
{
    (void)state;
    enum {
        ROWS = 20000
    };
    data_seed(5);
    voisin_stream stream = open_stream(0, 3);
    for (data_kind kind = 0; kind < DATA_KINDS; kind++) {
        voisin_array rows = make_rows(kind, ROWS, kind % 3 ? 3 : 6, kind % 2, 1);
        voisin_buffer buffer = build(&stream, rows, (vs_segment){.count = ROWS});
        vs_tree_parts tree =
            vs_tree_parts_of(&(vs_rows){.stored = rows}, &(vs_segment){&buffer, .count = ROWS});
        for (int64_t index = 0; index <= tree.nodes_before[tree.top]; index++) {
            vs_node node = vs_node_at(&tree, tree.cloud.axes, 0, index);
            for (int later = 1; later < VS_NODE_CHILDREN; later++) {
                for (int earlier = 0; earlier < later; earlier++) {
                    bool apart = false;
                    for (int axis = 0; axis < tree.cloud.axes; axis++)
                        apart |= node.high[axis][earlier] <= node.low[axis][later];
                    assert_true(apart);
                }
            }
        }
        check_and_free(&buffer);
        free(rows.data);
    }
    voisin_device_release(stream.device);
}

/* From 16 dimensions on, a key's terms are summed in groups. */
static void wide_trees_give_the_bits_of_the_scan(void **state)
{
    (void)state;
    data_seed(7);
    const int64_t dims[] = {4, 5, 6, 8, 15, 16, 17, 31, VS_TREE_DIM}, ks[] = {1, 7, 20, 40, 300};
    for (int turn = 0; turn < 45; turn++) {
        int64_t dim = dims[turn % VS_COUNT(dims)];
        voisin_array rows = make_rows((data_kind)(turn % DATA_KINDS), 330, dim, turn % 2, 0.3);
        assert_equals_scan(&(tree_case){rows, slice(rows, 0, 40), ks[turn % 5], turn % 4 == 0},
                           (tree_method){.threads = 2, .trees = 1 + turn % 3});
        free(rows.data);
    }
}

static void wide_rows_get_a_tree_if_they_fill_few_dimensions(void **state)
{
    (void)state;
    data_seed(8);
    voisin_stream stream = open_stream(0, 1);
    vs_rows rows = {.stored = make_rows(DATA_NORMAL, 20000, 24, false, 1)};
    assert_false(kernels->wide_tree_pays(stream.device, &rows, 20000, 10, false));
    float *values = rows.stored.data;
    for (int64_t i = 0; i < rows.stored.rows * 24; i++)
        values[i] = i % 24 < 2 ? values[i] : sinf(values[i - 1]) + values[i - 2] / 2;
    assert_true(kernels->wide_tree_pays(stream.device, &rows, 20000, 10, false));
    assert_false(kernels->wide_tree_pays(stream.device, &rows, 10, 10, false));
    free(values);
    voisin_device_release(stream.device);
}

static void the_callers_rounding_mode_changes_nothing(void **state)
{
    (void)state;
    data_seed(6);
    voisin_array rows = make_rows(DATA_MIXED, 300, 3, true, 0.3);
    assert_int_equal(fesetround(FE_UPWARD), 0);
    assert_equals_scan(&(tree_case){rows, rows, 4, true}, (tree_method){.threads = 1, .trees = 1});
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
    free(rows.data);
}

static void a_tree_is_chosen_where_it_repays_building(void **state)
{
    (void)state;
    const int64_t million = 1000000;
    assert_true(kernels->tree_pays(NULL, million, million, 6, false));
    assert_false(kernels->tree_pays(NULL, million, 10, 6, false));
    assert_true(kernels->tree_pays(NULL, million, 1, 6, true));
    assert_false(kernels->tree_pays(NULL, million, million, million, true));
    assert_false(kernels->tree_pays(NULL, 0, INT64_MAX, 1, false));
    assert_true(kernels->tree_pays(NULL, VOISIN_MAX_ROWS, INT64_MAX, 1, false));
    assert_false(kernels->tree_pays(NULL, VOISIN_MAX_ROWS, INT64_MAX, INT64_MAX, false));
}

int main(void)
{
    kernels = vs_cpu_backend.kernels;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_split_of_the_rows_or_the_work_changes_a_bit),
        cmocka_unit_test(k_at_the_edge_of_every_kind_of_list),
        cmocka_unit_test(ids_too_large_for_a_tag_still_break_ties),
        cmocka_unit_test(subnormal_distances_keep_their_order),
        cmocka_unit_test(far_queries_do_not_visit_every_row),
        cmocka_unit_test(no_two_children_of_a_node_overlap),
        cmocka_unit_test(wide_trees_give_the_bits_of_the_scan),
        cmocka_unit_test(wide_rows_get_a_tree_if_they_fill_few_dimensions),
        cmocka_unit_test(the_callers_rounding_mode_changes_nothing),
        cmocka_unit_test(a_tree_is_chosen_where_it_repays_building),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
