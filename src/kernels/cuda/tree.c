#include "kernels/cuda/tree.h"

#include "base/checked.h"
#include "kernels/cuda/module.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/tree_args.h"
#include "runtime/buffer.h"

/* The tree gives each query one thread, whose time grows with k, where the scan spreads even one
 * query over the whole GPU. The limits are where the two cross on an H100. */
bool vs_cuda_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                       bool built)
{
    (void)device;
    bool many = queries >= 32;
    if (k <= 16)
        return built || many;
    return many && k <= rows / 8 && (double)queries * (double)rows >= 3e7;
}

static size_t point_bytes(bool wide)
{
    return 4 * (wide ? sizeof(double) : sizeof(float));
}

static size_t lay_out(char *start, int64_t count, bool wide, vs_tree_view *view)
{
    size_t end = 0;
    *view = (vs_tree_view){.count = (int32_t)count, .leaves = 1};
    while (view->leaves < vs_div_up(count, VS_LEAF_POINTS))
        view->leaves *= 2;
    view->points = vs_cuda_carve(start, &end, count, point_bytes(wide));
    view->boxes = vs_cuda_carve(start, &end, 2 * (int64_t)view->leaves, 2 * point_bytes(wide));
    return end;
}

size_t vs_cuda_tree_bytes(const voisin_device *device, const voisin_array *rows, size_t *scratch)
{
    (void)device;
    bool wide = rows->type == VOISIN_TYPE_F64;
    *scratch = (size_t)rows->rows * point_bytes(wide);
    return lay_out(NULL, rows->rows, wide, &(vs_tree_view){0});
}

/* Passes go back and forth between `out` and `spare`, starting where the last will end in `out`. */
static void sort(vs_launches *launches, const voisin_array *rows, int64_t first_id, bool wide,
                 void *out, void *spare)
{
    int64_t tiles = vs_div_up(rows->rows, VS_SORT_TILE);
    int passes = 0;
    while ((int64_t)1 << passes < tiles)
        passes++;
    vs_sort_args args = {
        .from = vs_matrix_of(rows),
        .out = passes % 2 ? spare : out,
        .count = (int32_t)rows->rows,
        .dim = (int32_t)rows->cols,
        .first_id = (uint32_t)first_id,
    };
    vs_launch(launches, wide ? VS_SORT_TILES_WIDE : VS_SORT_TILES, tiles, 1, 0, &args);
    for (args.run = VS_SORT_TILE; args.run < args.count; args.run *= 2) {
        args.in = args.out;
        args.out = args.in == out ? spare : out;
        vs_launch(launches, wide ? VS_MERGE_RUNS_WIDE : VS_MERGE_RUNS, tiles, 1, 0, &args);
    }
}

voisin_status vs_cuda_tree_build(voisin_stream *stream, const voisin_array *rows,
                                 const vs_tree *tree, voisin_range scratch)
{
    bool wide = rows->type == VOISIN_TYPE_F64;
    vs_box_args args;
    lay_out(tree->buffer->address, tree->count, wide, &args.tree);
    vs_launches launches = vs_launches_begin(stream);
    sort(&launches, rows, tree->first, wide, args.tree.points, vs_range_address(scratch));
    args.level = args.tree.leaves;
    do {
        vs_launch(&launches, wide ? VS_FIT_BOXES_WIDE : VS_FIT_BOXES,
                  vs_div_up(args.level, VS_THREADS), 1, 0, &args);
        args.level /= VS_THREADS;
    } while (args.level > 1);
    return vs_launches_end(&launches, "building a tree");
}

/* The scratch of a search. The queries' type is not known when it is sized. */
typedef struct places {
    void *sorted, *spare, *heaps;
    size_t bytes;
} places;

static places find_places(char *start, int64_t queries, int64_t keep)
{
    places at = {0};
    at.sorted = vs_cuda_carve(start, &at.bytes, queries, point_bytes(true));
    /* The heaps take over the spare once the sort is done. */
    size_t heap_bytes = keep > VS_SHARED_HEAP ? (size_t)keep * VS_HEAP_ENTRY_BYTES : 0;
    at.spare = vs_cuda_carve(start, &at.bytes, queries, VS_MAX(point_bytes(true), heap_bytes));
    at.heaps = at.spare;
    return at;
}

size_t vs_cuda_tree_scan_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries,
                               int64_t k)
{
    (void)device;
    return find_places(NULL, queries, VS_MIN(k, rows->stored.rows)).bytes;
}

voisin_status vs_cuda_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    const vs_rows *rows = scan->rows;
    const voisin_array *queries = &scan->queries;
    bool wide_rows = rows->stored.type == VOISIN_TYPE_F64;
    bool wide = wide_rows || queries->type == VOISIN_TYPE_F64;
    vs_walk_args args = {
        .ids = vs_matrix_of(&scan->ids),
        .distances = vs_matrix_of(&scan->distances),
        .k = scan->k,
        .self = scan->exclude_self ? scan->self : INT64_MIN,
        .tree_count = rows->tree_count,
        .count = (int32_t)queries->rows,
        .keep = (int32_t)VS_MIN(scan->k, rows->stored.rows),
    };
    for (int i = 0; i < rows->tree_count; i++)
        lay_out(rows->trees[i].buffer->address, rows->trees[i].count, wide_rows, &args.trees[i]);
    places at = find_places(vs_range_address(scratch), args.count, args.keep);
    args.heaps = at.heaps;

    /* A cloud against itself is in order already. */
    bool own = rows->tree_count == 1 && queries->data == rows->stored.data &&
               queries->rows == rows->stored.rows && queries->type == rows->stored.type &&
               queries->stride == rows->stored.stride;
    args.queries = own ? args.trees[0].points : at.sorted;
    vs_launches launches = vs_launches_begin(stream);
    if (!own)
        sort(&launches, queries, 0, wide, at.sorted, at.spare);
    size_t shared_heaps = args.keep <= VS_SHARED_HEAP ? (size_t)args.keep * VS_WALK_THREADS : 0;
    vs_launch(&launches,
              wide_rows ? VS_WALK_WIDE
              : wide    ? VS_WALK_MIXED
                        : VS_WALK,
              vs_div_up(args.count, VS_WALK_THREADS), 1, shared_heaps * VS_HEAP_ENTRY_BYTES, &args);
    return vs_launches_end(&launches, "searching a tree");
}
