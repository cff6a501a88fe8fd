/* CUDA's `tally`, `group`, `average` and `draw`: the steps of k-means and of building IVF lists,
 * apart from assigning points. */
#include "kernels/cuda/entries.h"
#include "kernels/cuda/row_args.h"
#include "kernels/cuda/rows.h"

voisin_status vs_cuda_tally(voisin_stream *stream, const vs_tally *tally)
{
    vs_cuda_tally_args args = {
        .labels = tally->labels.data,
        .among = vs_cuda_address(tally->among),
        .sizes = vs_cuda_address(tally->sizes),
        .count = (int32_t)tally->labels.rows,
    };
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_TALLY, args.count, &args);
    return vs_launches_end(&launches, "counting rows");
}

typedef struct radix_sort_plan {
    vs_cuda_group_args args;
    int32_t *spare;
    int passes;
    size_t bytes;
} radix_sort_plan;

static radix_sort_plan plan_sort(char *start, const vs_group *group)
{
    radix_sort_plan sort = {
        .args = {.labels = group->labels.data,
                 .count = (int32_t)group->labels.rows,
                 .tiles = (int32_t)vs_div_up(group->labels.rows, VS_GROUP_TILE),
                 .groups = (int32_t)group->groups},
        .passes = 1,
    };
    while ((group->groups - 1) >> sort.passes * VS_DIGIT_BITS)
        sort.passes++;
    sort.args.counts =
        vs_cuda_take(start, &sort.bytes, sort.args.tiles, VS_DIGITS * sizeof(int32_t));
    sort.args.totals = vs_cuda_take(start, &sort.bytes, VS_DIGITS, sizeof(int32_t));
    sort.spare =
        vs_cuda_take(start, &sort.bytes, sort.passes > 1 ? sort.args.count : 0, sizeof(int32_t));
    return sort;
}

size_t vs_cuda_group_bytes(const voisin_device *device, const vs_group *group)
{
    (void)device;
    return plan_sort(NULL, group).bytes;
}

voisin_status vs_cuda_group(voisin_stream *stream, const vs_group *group, voisin_range scratch)
{
    radix_sort_plan sort = plan_sort(vs_range_address(scratch), group);
    vs_cuda_group_args *args = &sort.args;
    args->offsets = vs_range_address(group->offsets);
    vs_cuda_launches launches = vs_launches_begin(stream);
    for (int pass = 0; pass < sort.passes; pass++) {
        args->in = args->out;
        args->out = (sort.passes - pass) % 2 ? vs_range_address(group->order) : sort.spare;
        args->shift = pass * VS_DIGIT_BITS;
        vs_launch(&launches, VS_GROUP_COUNT, args->tiles, 1, 0, args);
        vs_launch(&launches, VS_GROUP_SUM, VS_DIGITS, 1, 0, args);
        vs_launch(&launches, VS_GROUP_PLACE, args->tiles, 1, 0, args);
    }
    vs_launch_threads(&launches, VS_GROUP_OFFSETS, group->groups + 1, args);
    return vs_launches_end(&launches, "grouping rows");
}

static size_t lay_out_sums(char *start, const vs_average *average, vs_cuda_average_args *args)
{
    size_t end = 0;
    int64_t count = average->points.rows;
    int64_t parts = vs_div_up(count, VS_SUM_RUN) + average->means.rows;
    args->sums = vs_cuda_take(start, &end, parts, (size_t)average->points.cols * sizeof(double));
    if (average->weights.type)
        args->weight_sums = vs_cuda_take(start, &end, parts, sizeof(double));
    if (average->metric == VOISIN_METRIC_COSINE)
        args->gains = vs_cuda_take(start, &end, count, sizeof(double));
    return end;
}

size_t vs_cuda_average_bytes(const voisin_device *device, const vs_average *average)
{
    (void)device;
    return lay_out_sums(NULL, average, &(vs_cuda_average_args){0});
}

voisin_status vs_cuda_average(voisin_stream *stream, const vs_average *average,
                              voisin_range scratch)
{
    int64_t count = average->points.rows, runs = vs_div_up(count, VS_SUM_RUN);
    vs_cuda_average_args args = {
        .points = vs_matrix_of(&average->points),
        .means = vs_matrix_of(&average->means),
        .order = vs_range_address(average->order),
        .offsets = vs_range_address(average->offsets),
        .weights = average->weights.data,
        .count = (int32_t)count,
        .groups = (int32_t)average->means.rows,
        .dim = (int32_t)average->points.cols,
        .unit = average->metric != VOISIN_METRIC_L2,
    };
    lay_out_sums(vs_range_address(scratch), average, &args);
    vs_cuda_launches launches = vs_launches_begin(stream);
    if (args.gains)
        vs_launch_threads(&launches, VS_AVERAGE_WEIGH, count * VS_ROW_LANES, &args);
    vs_launch_threads(&launches, VS_AVERAGE_RUNS, runs * vs_div_up(args.dim, 4), &args);
    vs_launch_threads(&launches, VS_AVERAGE_GROUPS, 32 * average->means.rows, &args);
    return vs_launches_end(&launches, "averaging points");
}

size_t vs_cuda_draw_bytes(const voisin_device *device, const vs_draw *draw)
{
    (void)device;
    return (size_t)draw->indices.rows * sizeof(unsigned long long);
}

voisin_status vs_cuda_draw(voisin_stream *stream, const vs_draw *draw, voisin_range scratch)
{
    vs_cuda_draw_args args = {
        .labels = draw->labels.data,
        .distances = draw->distances.data,
        .weights = draw->weights.data,
        .nearest = draw->nearest.data,
        .indices = draw->indices.data,
        .log_gaps = draw->log_gaps.data,
        .best = vs_range_address(scratch),
        .count = (int32_t)draw->nearest.rows,
        .draw_count = (int32_t)draw->indices.rows,
        .first = draw->first,
        .seed = draw->seed,
        .cosine = draw->metric == VOISIN_METRIC_COSINE,
    };
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_fill(&launches, args.best, 2 * (size_t)args.draw_count, 0);
    vs_launch_threads(&launches, VS_DRAW_SCORES, args.count, &args);
    vs_launch_threads(&launches, VS_DRAW_INDICES, args.draw_count, &args);
    return vs_launches_end(&launches, "drawing points");
}
