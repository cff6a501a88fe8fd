/* The spatial trees: points in Morton order, in leaves under a complete binary tree of boxes. */
#include "kernels/vulkan/work.h"

/* A walk keeps up to this many results. A scan takes over beyond. */
#define MOST_KEEP 1024
/* Queries are walked in blocks, whose records take up to this many quads. */
#define MOST_BLOCK_QUADS ((int64_t)1 << 23)

#define KEY_STEPS ((int64_t)VS_WIDE_DIM + 1)
#define TURN_WORK 256
#define FEWEST_TURNS 64 /* In a round. Most walks need fewer. */
/* A GPU is given no more rounds than this, and the last goes on until every walk is over. */
#define GPU_ROUNDS 8

#define POINT_WORK 8

/* One thread's walk takes time in proportion to k, so a few queries with a large k scan faster. */
bool vs_vulkan_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                         bool built)
{
    (void)device;
    int64_t keep = VS_MIN(k, rows);
    return keep <= MOST_KEEP && ((built && keep <= 32) || queries >= VS_MAX(keep, 32));
}

static size_t point_bytes(bool wide)
{
    return (size_t)VS_QUAD_BYTES << wide;
}

static int64_t count_leaves(int64_t count)
{
    return (int64_t)1 << vs_sort_passes(vs_div_up(count, VS_LEAF_SIZE));
}

static bool has_wide_rows(const vs_rows *rows)
{
    return rows->stored.type == VOISIN_TYPE_F64;
}

/* The points, and then two corners for each node. Node 1 is the root. */
size_t vs_vulkan_tree_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                            size_t *scratch)
{
    (void)device;
    *scratch = (size_t)count * point_bytes(has_wide_rows(rows));
    return (size_t)(count + 4 * count_leaves(count)) * point_bytes(has_wide_rows(rows));
}

static vs_u64 boxes_of(const vs_segment *tree, bool wide)
{
    return vs_vulkan_address(tree->buffer->address) + (vs_u64)tree->count * point_bytes(wide);
}

/* The points start where the sort's last pass will leave them in `out`. */
static void sort_points(vs_work *work, voisin_array rows, int64_t first_tag, bool wide, vs_u64 out,
                        vs_u64 spare)
{
    bool odd = vs_sort_passes(rows.rows) % 2;
    struct vs_tree_args args = {
        .from = vs_table_of(&rows), .points = odd ? spare : out, .first = (vs_u32)first_tag};
    vs_work_cells(work, VS_SHADER_MAKE_POINTS + wide, rows.rows, 1, POINT_WORK, &args.cells,
                  sizeof args);
    vs_work_sort(work, VS_SHADER_MERGE_POINTS + wide, args.points, odd ? out : spare, rows.rows, 1,
                 0);
}

voisin_status vs_vulkan_tree_build(voisin_stream *stream, const vs_rows *rows,
                                   const vs_segment *tree, voisin_range scratch)
{
    bool wide = has_wide_rows(rows);
    struct vs_tree_args args = {
        .points = vs_vulkan_address(tree->buffer->address),
        .boxes = boxes_of(tree, wide),
        .ids = vs_start_of(&rows->ids),
        .count = (vs_u32)tree->count,
        .leaves = (vs_u32)count_leaves(tree->count),
    };
    vs_work work = vs_work_begin(stream);
    sort_points(&work, vs_array_slice(rows->stored, tree->first, tree->count), tree->first, wide,
                args.points, vs_address_of(scratch));
    for (args.first = args.leaves; args.first > 0; args.first /= 2)
        vs_work_cells(&work, VS_SHADER_FIT_BOXES + wide, args.first, 1, VS_LEAF_SIZE, &args.cells,
                      sizeof args);
    return vs_dispatches_end(&work.series, "build a tree");
}

typedef struct plan {
    bool wide;
    int64_t keep, block;
    size_t record_bytes;
    int64_t turns_each;
    size_t sorted, progress, bytes; /* In the scratch, after the records. */
} plan;

/* Rounds that finish any walk of a tree. Each turn visits a leaf or takes all its steps, and a walk
 * steps to each node at most once. */
static int64_t count_rounds(const voisin_device *device, const plan *batch, int64_t points)
{
    int64_t leaves = count_leaves(points), turns = leaves + 2 * leaves / VS_TURN_BOXES + 2;
    int64_t crowded = vs_budget_of(device).work / TURN_WORK / batch->block;
    int64_t rounds = vs_div_up(turns, VS_MIN(batch->turns_each, crowded));
    return device->info.software ? rounds : VS_MIN(rounds, GPU_ROUNDS);
}

static plan make_plan(const voisin_device *device, const vs_scan *scan)
{
    vs_budget budget = vs_budget_of(device);
    plan batch = {
        .wide = has_wide_rows(scan->rows) || scan->queries.type == VOISIN_TYPE_F64,
        .keep = VS_MIN(scan->k, scan->rows->stored.rows),
    };
    int64_t most =
        VS_MIN(MOST_BLOCK_QUADS / (batch.keep + 1), budget.work / TURN_WORK / FEWEST_TURNS);
    batch.block = VS_MIN(scan->queries.rows, most);
    batch.record_bytes = (size_t)(batch.keep + 1) * VS_QUAD_BYTES;
    int64_t heap_steps = vs_sort_passes(batch.keep) + 1;
    batch.turns_each = budget.iterations / (VS_LEAF_SIZE * (heap_steps + KEY_STEPS) +
                                            VS_TURN_BOXES * (2 * KEY_STEPS + 1) + 1);

    /* The sort's spare is the records, before they are cleared. */
    int64_t rounds = count_rounds(device, &batch, scan->rows->stored.rows);
    vs_size_take(&batch.bytes, (size_t)batch.block, VS_MAX(batch.record_bytes, point_bytes(true)));
    batch.sorted =
        vs_size_take(&batch.bytes, scan->own ? 0 : (size_t)batch.block, point_bytes(batch.wide));
    batch.progress = vs_size_take(&batch.bytes, (size_t)rounds + 1, VS_QUAD_BYTES);
    return batch;
}

static bool is_for_scan(const vs_scan *scan)
{
    return VS_MIN(scan->k, scan->rows->stored.rows) > MOST_KEEP || scan->k > INT32_MAX;
}

size_t vs_vulkan_tree_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return is_for_scan(scan) ? vs_vulkan_scan_bytes(device, scan) : make_plan(device, scan).bytes;
}

/* Only the first round is sure to run. Each gives the next its groups if some walk is not over. */
static void walk_tree(vs_work *work, const plan *batch, struct vs_walk_args args,
                      const vs_segment *tree, voisin_range scratch)
{
    const voisin_device *device = scratch.buffer->device;
    int64_t rounds = count_rounds(device, batch, tree->count);
    vs_shader shader = VS_SHADER_WALK + batch->wide;
    args.points = vs_vulkan_address(tree->buffer->address);
    args.boxes = boxes_of(tree, args.wide_tree);
    args.count = (vs_u32)tree->count;
    args.leaves = (vs_u32)count_leaves(tree->count);

    vs_work_clear(work, scratch, batch->progress, (size_t)(rounds + 1) * VS_QUAD_BYTES);
    for (int64_t round = 0; round < rounds; round++) {
        size_t offset = scratch.offset + batch->progress + (size_t)round * VS_QUAD_BYTES;
        voisin_range groups = {scratch.buffer, offset, 3 * sizeof(vs_u32)};
        args.progress = vs_address_of(groups);
        args.starting = round == 0;
        if (round == rounds - 1 && !device->info.software)
            args.turns_each = args.turns_in_all = UINT32_MAX;
        int64_t turns = VS_MIN(batch->turns_each, args.count);
        vs_work_spend(work, VS_MIN(args.query_count * turns * TURN_WORK, work->budget.work));
        if (args.starting)
            vs_dispatch(&work->series, shader, vs_div_up(args.query_count, VS_GROUP_THREADS), 1,
                        &args, sizeof args);
        else
            vs_dispatch_indirect(&work->series, shader, groups, &args, sizeof args);
    }
}

/* The tree's own points are tagged with their place in the whole scan, and other queries with their
 * place in the block. */
static void search_block(vs_work *work, const vs_scan *scan, const plan *batch,
                         voisin_range scratch, int64_t first, int64_t count)
{
    const vs_rows *rows = scan->rows;
    int64_t first_query = scan->own ? 0 : first;
    struct vs_walk_args args = {
        .queries = vs_address_of(scratch) + batch->sorted,
        .records = vs_address_of(scratch),
        .record_bytes = batch->record_bytes,
        .ids = vs_start_of(&rows->ids),
        .allowed = vs_address_of(scan->allowed),
        .query_count = (vs_u32)count,
        .keep = (vs_u32)batch->keep,
        .self = vs_self_of(scan, first_query),
        .wide_tree = has_wide_rows(rows),
        .first_place = scan->own ? (vs_u32)first : UINT32_MAX,
        .turns_each = (vs_u32)batch->turns_each,
        .turns_in_all = (vs_u32)(work->budget.work / TURN_WORK),
    };
    if (scan->own)
        args.queries = vs_vulkan_address(rows->segments[0].buffer->address) +
                       (vs_u64)first * point_bytes(batch->wide);
    else
        sort_points(work, vs_array_slice(scan->queries, first, count), 0, batch->wide, args.queries,
                    args.records);

    vs_work_clear(work, scratch, 0, (size_t)count * batch->record_bytes);
    for (int i = 0; i < rows->segment_count; i++)
        walk_tree(work, batch, args, &rows->segments[i], scratch);
    vs_work_finish(work, scan, first_query,
                   (vs_lists){.records = args.records,
                              .record_bytes = batch->record_bytes,
                              .count = count,
                              .keep = batch->keep,
                              .list_at = 1,
                              .heaps = true,
                              .shuffled = true});
}

voisin_status vs_vulkan_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    if (is_for_scan(scan))
        return vs_vulkan_scan(stream, scan, scratch);
    plan batch = make_plan(stream->device, scan);
    int64_t total = scan->queries.rows;
    vs_work work = vs_work_begin(stream);
    for (int64_t first = 0; first < total; first += batch.block)
        search_block(&work, scan, &batch, scratch, first, VS_MIN(batch.block, total - first));
    return vs_dispatches_end(&work.series, "search a tree");
}
