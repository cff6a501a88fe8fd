#include "kernels/vulkan/work.h"

/* The work that one multiprocessor does in under a second, and the multiprocessors to count on in a
 * GPU that does not tell. */
#define UNIT_WORK ((int64_t)1 << 28)
#define FEWEST_UNITS 16

/* Lavapipe ends an invocation silently after 65,535 iterations. On a GPU, the limit keeps one slow
 * thread within the watchdog's time. */
#define SOFTWARE_ITERATIONS 56000
#define GPU_ITERATIONS ((int64_t)1 << 19)

#define MERGE_WORK 64

vs_budget vs_budget_of(const voisin_device *device)
{
    if (device->info.software)
        return (vs_budget){FEWEST_UNITS * UNIT_WORK, SOFTWARE_ITERATIONS, VS_GROUP_THREADS / 4};
    int64_t units = VS_MAX(device->info.units, FEWEST_UNITS);
    return (vs_budget){units * UNIT_WORK, GPU_ITERATIONS, units * VS_GROUP_THREADS};
}

vs_work vs_work_begin(voisin_stream *stream)
{
    return (vs_work){.series = vs_dispatches_begin(stream), .budget = vs_budget_of(stream->device)};
}

void vs_work_spend(vs_work *work, int64_t units)
{
    if (work->spent > 0 && work->spent + units > work->budget.work) {
        vs_dispatches_cut(&work->series);
        work->spent = 0;
    }
    work->spent += units;
}

void vs_work_cells(vs_work *work, vs_shader shader, int64_t rows, int64_t cols, int64_t units,
                   vs_cells *cells, size_t size)
{
    int64_t groups = VS_MIN(work->budget.work / units / VS_GROUP_THREADS + 1, VS_MOST_GROUPS);
    for (int64_t first = 0; first < rows * cols; first += groups * VS_GROUP_THREADS) {
        int64_t count = VS_MIN(rows * cols - first, groups * VS_GROUP_THREADS);
        *cells =
            (vs_cells){(vs_u32)(first / cols), (vs_u32)(first % cols), (vs_u32)cols, (vs_u32)count};
        vs_work_spend(work, count * units);
        vs_dispatch(&work->series, shader, vs_div_up(count, VS_GROUP_THREADS), 1, cells, size);
    }
}

int vs_sort_passes(int64_t count)
{
    int passes = 0;
    while ((int64_t)1 << passes < count)
        passes++;
    return passes;
}

vs_u64 vs_work_sort(vs_work *work, vs_shader merge, vs_u64 items, vs_u64 spare, int64_t count,
                    int64_t arrays, size_t stride)
{
    struct vs_merge_args args = {.stride = stride, .count = (vs_u32)count};
    for (int64_t run = 1; run < count; run *= 2) {
        args.from = items;
        args.to = spare;
        args.run = (vs_u32)run;
        vs_work_cells(work, merge, arrays, vs_div_up(count, VS_MIN(2 * run, VS_SORT_EACH)),
                      MERGE_WORK, &args.cells, sizeof args);
        spare = args.from;
        items = args.to;
    }
    return items;
}

void vs_work_finish(vs_work *work, const vs_scan *scan, int64_t first, vs_lists lists)
{
    voisin_array ids = vs_array_slice(scan->ids, first, lists.count);
    voisin_array distances = vs_array_slice(scan->distances, first, lists.count);
    struct vs_finish_args args = {
        .ids = vs_table_of(&ids),
        .distances = vs_table_of(&distances),
        .records = lists.records,
        .record_bytes = lists.record_bytes,
        .list_at = (vs_u32)lists.list_at,
        .keep = (vs_u32)lists.keep,
        .metric = scan->rows->metric,
        .shuffled = lists.shuffled,
    };
    if (lists.heaps && lists.keep > 1)
        vs_work_cells(work, VS_SHADER_UNHEAP, lists.count, 1,
                      lists.keep * vs_sort_passes(lists.keep), &args.cells, sizeof args);
    vs_work_cells(work, VS_SHADER_WRITE_RESULTS, lists.count, scan->k, 4, &args.cells, sizeof args);
}

/* Rows and queries number under 2^31, so no sum that starts out of range wraps round to a row. */
vs_u32 vs_self_of(const vs_scan *scan, int64_t first)
{
    int64_t self = scan->self + first;
    return (vs_u32)(scan->exclude_self && self > INT32_MIN && self <= INT32_MAX ? self : INT32_MIN);
}
