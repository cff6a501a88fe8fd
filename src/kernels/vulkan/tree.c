/* Vulkan's spatial trees: building them, and recording their searches. A tree is its points in
 * Morton order, cut into leaves, under a complete binary tree of boxes.
 *
 * One query's walk (shaders/walk.comp) may visit every point, which could overrun a submission's
 * budget. So walks run in turns of bounded work, and each dispatch, or round, gives them a limited
 * number of turns. */
#include "kernels/vulkan/work.h"

/* The largest k for a walk. Above it, the scan is used. */
#define MOST_KEEP 1024
/* Queries are walked in blocks, whose records take up to this many quads. */
#define MOST_BLOCK_QUADS ((int64_t)1 << 23)
/* Each block waits for its slowest walk, which takes about as long as allocating this many quads.
 */
#define BLOCK_COST_QUADS ((int64_t)1 << 21)

#define KEY_STEPS ((int64_t)VS_POINT_DIM + 1)
/* The work of one distance. A turn computes one for each point of a leaf, and two for each step. */
#define DISTANCE_WORK ((int64_t)8)
/* A block is small enough that one submission could give each walk USUAL_TURNS, which is more than
 * most walks need, and that one round gives each walk at least FEWEST_TURNS. */
#define USUAL_TURNS 64
#define FEWEST_TURNS 2
/* If no walk can need more rounds than this, they are all recorded without asking the device. */
#define FEW_ROUNDS 3

#define POINT_WORK 8

/* A walk runs on one thread and takes time in proportion to k, so the scan is faster for a few
 * queries with a large k. */
bool vs_vulkan_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                         bool built)
{
    (void)device;
    int64_t keep = VS_MIN(k, rows);
    return keep <= MOST_KEEP && ((built && keep <= 32) || queries >= VS_MAX(keep, 32));
}

static size_t point_bytes(bool f64)
{
    return (size_t)VS_QUAD_BYTES << f64;
}

static int64_t count_leaves(int64_t count)
{
    return (int64_t)1 << vs_sort_passes(vs_div_up(count, VS_LEAF_SIZE));
}

/* A tree's buffer holds the points, and then two corners for each node. Node 1 is the root. */
size_t vs_vulkan_tree_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                            size_t *scratch)
{
    (void)device;
    *scratch = (size_t)count * point_bytes(vs_rows_are_f64(rows));
    return (size_t)(count + 4 * count_leaves(count)) * point_bytes(vs_rows_are_f64(rows));
}

static vs_u64 boxes_of(const vs_segment *tree, bool f64)
{
    return vs_vulkan_address(tree->buffer->address) + (vs_u64)tree->count * point_bytes(f64);
}

/* Sorts rows into points in Morton order. The merge passes alternate between `out` and `spare`, and
 * the first is chosen so that the last writes to `out`. */
static void sort_points(vs_vulkan_work *work, voisin_array rows, int64_t first_tag, bool f64,
                        vs_u64 out, vs_u64 spare)
{
    bool odd = vs_sort_passes(rows.rows) % 2;
    struct vs_vulkan_tree_args args = {.from = vs_vulkan_matrix_of(&rows),
                                       .points = odd ? spare : out,
                                       .first = (vs_u32)first_tag};
    vs_work_cells(work, VS_SHADER_MAKE_POINTS + f64, rows.rows, 1, POINT_WORK, &args.cells,
                  sizeof args);
    vs_work_sort(work, VS_SHADER_MERGE_POINTS + f64, args.points, odd ? out : spare, rows.rows, 1,
                 0);
}

voisin_status vs_vulkan_tree_build(voisin_stream *stream, const vs_rows *rows,
                                   const vs_segment *tree, voisin_range scratch)
{
    bool f64 = vs_rows_are_f64(rows);
    struct vs_vulkan_tree_args args = {
        .points = vs_vulkan_address(tree->buffer->address),
        .boxes = boxes_of(tree, f64),
        .ids = vs_start_of(&rows->ids),
        .count = (vs_u32)tree->count,
        .leaves = (vs_u32)count_leaves(tree->count),
    };
    vs_vulkan_work work = vs_work_begin(stream);
    sort_points(&work, vs_array_slice(rows->stored, tree->first, tree->count), tree->first, f64,
                args.points, vs_address_of(scratch));
    for (args.first = args.leaves; args.first > 0; args.first /= 2)
        vs_work_cells(&work, VS_SHADER_FIT_BOXES + f64, args.first, 1, VS_LEAF_SIZE, &args.cells,
                      sizeof args);
    return vs_dispatches_end(&work.series, "build a tree");
}

typedef struct vulkan_walk_plan {
    bool f64;
    int64_t keep, block;
    size_t record_bytes;
    int64_t turn_work;
    /* The turns that one round may give to a walk, and to all walks together. */
    int64_t turns_each, turns_in_all;
    /* Byte offsets into the scratch. The records come first. */
    size_t sorted, progress, occupied[VS_MAX_SEGMENTS], bytes;
} vulkan_walk_plan;

/* A bit for each node. */
static size_t occupied_bytes(const vs_segment *tree)
{
    return vs_set_bytes(2 * count_leaves(tree->count));
}

/* What a round leaves for the next: a quad (see VS_WORD_BUSY_GROUPS), and a word for each
 * workgroup. */
static size_t outcome_bytes(int64_t queries)
{
    return VS_QUAD_BYTES + (size_t)vs_div_up(queries, VS_GROUP_THREADS) * sizeof(vs_u32);
}

static vulkan_walk_plan make_plan(const voisin_device *device, const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    vs_budget budget = vs_budget_of(device);
    vulkan_walk_plan plan = {
        .f64 = vs_scan_is_f64(scan),
        .keep = VS_MIN(scan->output.k, rows->stored.rows),
    };
    plan.record_bytes = (size_t)(plan.keep + 1) * VS_QUAD_BYTES;
    int64_t heap_steps = vs_sort_passes(plan.keep) + 1;
    int64_t turn_steps =
        VS_LEAF_SIZE * (heap_steps + KEY_STEPS) + VS_TURN_BOXES * (2 * KEY_STEPS + 1) + 1;
    plan.turn_work =
        VS_LEAF_SIZE * (DISTANCE_WORK + heap_steps) + VS_TURN_BOXES * DISTANCE_WORK * 2;
    plan.turns_in_all = VS_MIN(budget.pass_work / plan.turn_work, UINT32_MAX);
    plan.turns_each =
        VS_MIN(budget.iterations / turn_steps, plan.turns_in_all / budget.saturating_threads);

    int64_t most =
        VS_MIN(budget.work / plan.turn_work / USUAL_TURNS, plan.turns_in_all / FEWEST_TURNS);
    most = VS_MIN(most - most % VS_GROUP_THREADS, MOST_BLOCK_QUADS / (plan.keep + 1));
    int64_t queries = scan->queries.rows, blocks = vs_div_up(queries, most);
    /* This number of blocks minimises the sum of those two costs. */
    while (blocks * (blocks + 1) * BLOCK_COST_QUADS < queries * (plan.keep + 1))
        blocks++;
    plan.block = blocks > 1 ? vs_div_up(queries, blocks) : queries;

    /* The sort uses the records as its spare buffer, before they are cleared. */
    vs_size_take(&plan.bytes, (size_t)plan.block, VS_MAX(plan.record_bytes, point_bytes(true)));
    plan.sorted =
        vs_size_take(&plan.bytes, scan->own ? 0 : (size_t)plan.block, point_bytes(plan.f64));
    plan.progress = vs_size_take(&plan.bytes, 1, VS_QUAD_BYTES + outcome_bytes(plan.block));
    for (int i = 0; i < rows->segment_count && scan->allowed.buffer; i++)
        plan.occupied[i] = vs_size_take(&plan.bytes, 1, occupied_bytes(&rows->segments[i]));
    return plan;
}

static bool is_for_scan(const vs_scan *scan)
{
    return VS_MIN(scan->output.k, scan->rows->stored.rows) > MOST_KEEP ||
           scan->output.k > INT32_MAX;
}

size_t vs_vulkan_tree_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return is_for_scan(scan) ? vs_vulkan_scan_bytes(device, scan) : make_plan(device, scan).bytes;
}

/* Finds the nodes of each tree that have an allowed point. */
static void mark_occupied(vs_vulkan_work *work, const vs_scan *scan, const vulkan_walk_plan *plan,
                          voisin_range scratch)
{
    for (int i = 0; i < scan->rows->segment_count; i++) {
        const vs_segment *tree = &scan->rows->segments[i];
        struct vs_vulkan_occupy_args args = {
            .points = vs_vulkan_address(tree->buffer->address),
            .allowed = vs_address_of(scan->allowed),
            .occupied = vs_address_of(scratch) + plan->occupied[i],
            .count = (vs_u32)tree->count,
            .leaves = (vs_u32)count_leaves(tree->count),
            .point_bytes = (vs_u32)point_bytes(vs_rows_are_f64(scan->rows)),
        };
        vs_work_clear(work, scratch, plan->occupied[i], occupied_bytes(tree));
        vs_work_cells(work, VS_SHADER_OCCUPY, vs_div_up(tree->count, VS_LEAF_SIZE), 1, VS_LEAF_SIZE,
                      &args.cells, sizeof args);
    }
}

/* Records one more round. It is an indirect dispatch, which is empty if the previous round finished
 * every walk. */
static void resume_walks(vs_vulkan_work *work, const vulkan_walk_plan *plan,
                         const struct vs_vulkan_walk_args *args, voisin_range scratch)
{
    voisin_range now = {scratch.buffer, scratch.offset + plan->progress, VS_QUAD_BYTES};
    voisin_range outcome = {scratch.buffer, now.offset + VS_QUAD_BYTES, VS_QUAD_BYTES};
    vs_dispatch_copy(&work->series, now, outcome);
    vs_work_clear(work, scratch, plan->progress + VS_QUAD_BYTES, outcome_bytes(args->query_count));
    vs_dispatch_indirect(&work->series, VS_SHADER_WALK + plan->f64, now, args, sizeof *args);
}

/* Each turn visits a leaf or takes all its steps, and a walk steps to each node at most once. That
 * bounds the number of rounds. But for a large search the bound is in the thousands, while ordinary
 * data needs one or two. In that case a loop asks the device after each round whether any walk is
 * unfinished. */
static void walk_tree(vs_vulkan_work *work, const vulkan_walk_plan *plan,
                      struct vs_vulkan_walk_args args, const vs_segment *tree, voisin_range scratch)
{
    int64_t leaves = count_leaves(tree->count);
    int64_t threads = vs_round_up(args.query_count, VS_GROUP_THREADS);
    int64_t longest_walk = leaves + 2 * leaves / VS_TURN_BOXES + 2;
    int64_t turns = VS_MIN(VS_MIN(plan->turns_each, plan->turns_in_all / threads), longest_walk);
    int64_t rounds = vs_div_up(longest_walk, turns);
    args.points = vs_vulkan_address(tree->buffer->address);
    args.boxes = boxes_of(tree, args.f64_tree);
    args.count = (vs_u32)tree->count;
    args.leaves = (vs_u32)leaves;

    args.starting = true;
    vs_work_spend(work, threads, turns * plan->turn_work);
    vs_work_clear(work, scratch, plan->progress + VS_QUAD_BYTES, outcome_bytes(threads));
    vs_dispatch(&work->series, VS_SHADER_WALK + plan->f64, threads / VS_GROUP_THREADS, 1, &args,
                sizeof args);

    args.starting = false;
    if (rounds > FEW_ROUNDS) {
        size_t going = plan->progress + VS_QUAD_BYTES + VS_WORD_BUSY_GROUPS * sizeof(vs_u32);
        vs_loop_begin(&work->series);
        resume_walks(work, plan, &args, scratch);
        vs_loop_end(&work->series,
                    (voisin_range){scratch.buffer, scratch.offset + going, sizeof(vs_u32)},
                    rounds - 1);
        work->spent = 0;
        return;
    }
    for (int64_t round = 1; round < rounds; round++) {
        vs_work_spend(work, threads, turns * plan->turn_work);
        resume_walks(work, plan, &args, scratch);
    }
}

/* A query's tag is its row of the outputs. That counts from the start of the scan if the queries
 * are the tree's own points, and otherwise from the start of the block. */
static void search_block(vs_vulkan_work *work, const vs_scan *scan, const vulkan_walk_plan *plan,
                         voisin_range scratch, int64_t first, int64_t count)
{
    const vs_rows *rows = scan->rows;
    int64_t first_query = scan->own ? 0 : first;
    struct vs_vulkan_walk_args args = {
        .queries = vs_address_of(scratch) + plan->sorted,
        .records = vs_address_of(scratch),
        .record_bytes = plan->record_bytes,
        .ids = vs_start_of(&rows->ids),
        .allowed = vs_address_of(scan->allowed),
        .progress = vs_address_of(scratch) + plan->progress,
        .query_count = (vs_u32)count,
        .keep = (vs_u32)plan->keep,
        .self = vs_self_of(scan, first_query),
        .f64_tree = vs_rows_are_f64(rows),
        .first_position = scan->own ? (vs_u32)first : UINT32_MAX,
        .turns_each = (vs_u32)plan->turns_each,
        .turns_in_all = (vs_u32)plan->turns_in_all,
    };
    if (scan->own)
        args.queries = vs_vulkan_address(rows->segments[0].buffer->address) +
                       (vs_u64)first * point_bytes(plan->f64);
    else
        sort_points(work, vs_array_slice(scan->queries, first, count), 0, plan->f64, args.queries,
                    args.records);

    vs_work_clear(work, scratch, 0, (size_t)count * plan->record_bytes);
    for (int i = 0; i < rows->segment_count; i++) {
        args.occupied = args.allowed ? vs_address_of(scratch) + plan->occupied[i] : 0;
        walk_tree(work, plan, args, &rows->segments[i], scratch);
    }
    vs_work_finish(work, scan, first_query,
                   (vs_vulkan_results){.records = args.records,
                                       .record_bytes = plan->record_bytes,
                                       .count = count,
                                       .keep = plan->keep,
                                       .list_at = 1,
                                       .heaps = true,
                                       .shuffled = true});
    vs_work_await(work);
}

voisin_status vs_vulkan_tree_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    if (is_for_scan(scan))
        return vs_vulkan_scan(stream, scan, scratch);
    vulkan_walk_plan plan = make_plan(stream->device, scan);
    int64_t total = scan->queries.rows;
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_watch(&work, scan->poll);
    if (scan->allowed.buffer)
        mark_occupied(&work, scan, &plan, scratch);
    for (int64_t first = 0; first < total; first += plan.block)
        search_block(&work, scan, &plan, scratch, first, VS_MIN(plan.block, total - first));
    return vs_dispatches_end(&work.series, "search a tree");
}
