/* Vulkan's `assign`, on devices that multiply int8 as cooperative matrices. Points are taken in
 * blocks. A block is quantised, and each point gets a lower bound on its nearest centroid's score.
 * The block then goes through the centroids in rounds, which mark those that reach the bound and
 * choose among them: in float32, and by exact keys where that leaves a doubt. */
#include "kernels/vulkan/int8.h"

#define MOST_ROUND_ROWS 4096
#define MOST_BLOCK_BYTES ((int64_t)160 << 20)
#define MULTIPLIED_ROWS 64 /* At a time. */
/* One dispatch can take every point that is left with at most this many marks. A point with more
 * may need an exact key for every centroid, so those take many dispatches, which seldom find one.
 */
#define USUAL_MARKS 8

typedef struct vulkan_assign_plan {
    int64_t round_rows; /* 0: even the shortest round would not fit the budgets. */
    int64_t mark_work;  /* The most that one mark costs. */
    int64_t block;
    size_t list_bytes, marks, bytes; /* The int8 points come first in the scratch. */
} vulkan_assign_plan;

static vulkan_assign_plan make_plan(const voisin_device *device, const vs_assign *assign)
{
    vs_budget budget = vs_budget_of(device);
    int64_t dim = assign->points.cols, count = assign->points.rows;
    vulkan_assign_plan plan = {.mark_work = vs_key_work(dim, false)};
    int64_t affordable = VS_MIN(budget.work / budget.saturating_threads / plan.mark_work,
                                budget.iterations / (dim / 4 + 48));
    plan.round_rows = VS_MIN(affordable, MOST_ROUND_ROWS) / MULTIPLIED_ROWS * MULTIPLIED_ROWS;
    plan.round_rows = VS_MIN(plan.round_rows, assign->centroids->stored.rows);
    int64_t words = vs_round_up(plan.round_rows, VS_ASSIGN_SPAN) / 32;
    plan.list_bytes = (size_t)vs_round_up(2 + words, 4) * 2 * sizeof(vs_u32);

    int64_t point_work = (plan.round_rows + 1) * vs_div_up(dim + 128, 256);
    int64_t most = MOST_BLOCK_BYTES / (int64_t)(vs_int8_vector_bytes(dim) + plan.list_bytes);
    plan.block = VS_MAX(VS_MIN(VS_MIN(most, budget.work / point_work), count), 1);
    vs_size_take(&plan.bytes, (size_t)plan.block, vs_int8_vector_bytes(dim));
    plan.marks = vs_size_take(&plan.bytes, (size_t)plan.block, plan.list_bytes);
    return plan;
}

bool vs_vulkan_assign_pays(const voisin_device *device, const vs_assign *assign)
{
    const vs_rows *centroids = assign->centroids;
    return device->path & VS_VULKAN_BY_MATRICES && centroids->screen && !centroids->segment_count &&
           assign->points.type == VOISIN_TYPE_F32 && make_plan(device, assign).round_rows;
}

size_t vs_vulkan_assign_bytes(const voisin_device *device, const vs_assign *assign)
{
    return make_plan(device, assign).bytes;
}

static void screen(vs_vulkan_work *work, vs_shader shader, const struct vs_vulkan_assign_args *args)
{
    int64_t rows = (int64_t)args->end - args->first;
    vs_work_spend(work, args->count, rows * vs_div_up(args->dim + 128, 256) + args->dim / 16);
    vs_dispatch(&work->series, shader, vs_div_up(args->count, VS_GROUP_THREADS), 1, args,
                sizeof *args);
}

static void thin(vs_vulkan_work *work, const vs_assign *assign,
                 const struct vs_vulkan_assign_args *round)
{
    struct vs_vulkan_thin_args args = {
        .points = vs_vulkan_matrix_of(&assign->points),
        .centroids = vs_vulkan_matrix_of(&assign->centroids->stored),
        .marks = round->marks,
        .list_bytes = round->list_bytes,
        .dim = round->dim,
        .metric = assign->centroids->metric,
        .rough = assign->rough,
    };
    int64_t lanes = vs_int8_lanes(args.dim), turns = 2 * ((int64_t)round->end - round->first + 1);
    vs_work_cells(work, VS_SHADER_ASSIGN_THIN, round->count, lanes,
                  turns * (args.dim / lanes / 16 + 2), &args.cells, sizeof args);
}

/* Chooses for the points that have from `fewest` to `most` marks. */
static void choose(vs_vulkan_work *work, const vulkan_assign_plan *plan,
                   const struct vs_vulkan_choose_args *all, int64_t fewest, int64_t most)
{
    int64_t units = most * plan->mark_work, total = all->round.queries;
    int64_t step = VS_MAX(work->budget.work / units, 1);
    for (int64_t first = 0; first < total; first += step) {
        struct vs_vulkan_choose_args args = *all;
        args.round.queries = (vs_u32)VS_MIN(step, total - first);
        args.round.records += (vs_u64)first * args.round.record_bytes;
        args.marks += (vs_u64)first * args.list_bytes;
        args.labels += (vs_u64)first * sizeof(int32_t);
        args.distances += args.distances ? (vs_u64)first * sizeof(double) : 0;
        args.fewest_marks = (vs_u32)fewest;
        args.most_marks = (vs_u32)most;
        vs_work_spend(work, args.round.queries, units);
        vs_dispatch(&work->series, VS_SHADER_ASSIGN_CHOOSE,
                    vs_div_up(args.round.queries, VS_GROUP_THREADS), 1, &args, sizeof args);
    }
}

static void assign_block(vs_vulkan_work *work, const vulkan_assign_plan *plan,
                         const vs_assign *assign, vs_u64 scratch)
{
    const vs_rows *centroids = assign->centroids;
    int64_t rows = centroids->stored.rows;
    struct vs_vulkan_assign_args args = {
        .points = scratch,
        .rows = vs_int8_rows_of(centroids),
        .labels = vs_start_of(&assign->labels),
        .marks = scratch + plan->marks,
        .list_bytes = (vs_u32)plan->list_bytes,
        .dim = (vs_u32)assign->points.cols,
        .count = (vs_u32)assign->points.rows,
    };
    vs_int8_quantise_points(work, centroids, &assign->points, scratch);
    if (assign->hinted)
        screen(work, VS_SHADER_ASSIGN_HINT, &args);
    for (int64_t first = 0; first < rows && !assign->hinted; first += plan->round_rows) {
        args.first = (vs_u32)first;
        args.end = (vs_u32)VS_MIN(first + plan->round_rows, rows);
        screen(work, VS_SHADER_ASSIGN_MAXIMA, &args);
    }
    for (int64_t first = 0; first < rows; first += plan->round_rows) {
        int64_t count = VS_MIN(plan->round_rows, rows - first);
        args.first = (vs_u32)first;
        args.end = (vs_u32)(first + count);
        screen(work, VS_SHADER_ASSIGN_MARK, &args);
        thin(work, assign, &args);
        struct vs_vulkan_choose_args choice = {
            .round = {.stored = vs_vulkan_matrix_of(&centroids->stored),
                      .records = vs_start_of(&assign->points),
                      .record_bytes = assign->points.stride,
                      .metric = centroids->metric,
                      .queries = args.count},
            .marks = args.marks,
            .labels = args.labels,
            .distances = first + count == rows ? vs_start_of(&assign->distances) : 0,
            .list_bytes = args.list_bytes,
        };
        choose(work, plan, &choice, 0, USUAL_MARKS);
        choose(work, plan, &choice, USUAL_MARKS + 1, count + 1);
    }
}

voisin_status vs_vulkan_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch)
{
    vulkan_assign_plan plan = make_plan(stream->device, assign);
    int64_t total = assign->points.rows, step = vs_div_up(total, vs_div_up(total, plan.block));
    vs_vulkan_work work = vs_work_begin(stream);
    for (int64_t first = 0; first < total; first += step) {
        vs_assign block = vs_assign_slice(*assign, first, VS_MIN(step, total - first));
        assign_block(&work, &plan, &block, vs_address_of(scratch));
    }
    return vs_dispatches_end(&work.series, "assign points");
}
