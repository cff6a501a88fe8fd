#include "kernels/vulkan/scan_plan.h"

#include "kernels/vulkan/crowd.h"
#include "kernels/vulkan/duplicates.h"
#include "kernels/vulkan/grid.h"
#include "kernels/vulkan/group.h"

#define MOST_BLOCK_QUERIES 32768
/* After the int8 screen, a search for the nearest row in up to this many dimensions gives each
 * query one thread in every dispatch, and so takes four times as many. */
#define MOST_NEAREST_DIMS 1024
#define MOST_BLOCK_QUADS ((int64_t)3 << 22) /* For its records, not counting marks. */
#define MOST_BLOCK_PROBES ((int64_t)1 << 22)

/* A block has space for the marks of TILES_EACH tiles for each query, plus SPARE_TILES, and of at
 * most MOST_BLOCK_TILES in all. */
#define TILES_EACH 256
#define SPARE_TILES 4096
#define MOST_BLOCK_TILES ((int64_t)1 << 22)

/* A record holds a header, the query, its result list, and a quad of marks for each tile of a
 * round. For collect_all.comp, the list also has space for a whole round's entries, and a second
 * buffer of the same size for the merge sort. */
vs_vulkan_scan_plan vs_vulkan_plan_scan(const voisin_device *device, const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    int64_t dim = vs_rows_dim(rows), probes = rows->centroids ? scan->probes.cols : 0;
    int64_t tiles = VS_MIN(vs_count_tiles(rows, rows->stored.rows), VS_MOST_GROUPS);
    vs_vulkan_scan_plan plan = {.keep = VS_MIN(scan->output.k, rows->stored.rows)};
    plan.operands = vs_count_operands(rows);
    if (plan.operands) {
        plan.pair_work = plan.operands + VS_KEY_WORK;
        plan.list_at = VS_QUERY_AT + (rows->grid.bits ? vs_visits_quads(scan) : plan.operands);
    } else {
        plan.f64_marks = vs_scan_is_f64(scan);
        plan.f64_keys = plan.f64_marks || dim <= VS_POINT_DIM;
        plan.pair_work = vs_key_work(dim, plan.f64_keys);
        plan.list_at = vs_query_end(dim, plan.f64_keys);
    }
    plan.pair_work += (int64_t)((scan->filters.size > 0) + scan->spilled) * VS_LOOKUP_WORK;
    if (plan.keep <= VS_GROUP_KEEP)
        plan.pair_work += 2 * vs_div_up(plan.keep, VS_GROUP_THREADS);
    plan.int8 = vs_int8_plan_of(scan);
    plan.marks_at = plan.list_at + plan.keep + plan.int8.quads;
    if (plan.keep > VS_GROUP_KEEP) {
        tiles = VS_MIN(tiles, vs_div_up(2 * plan.keep, VS_TILE_ROWS));
        plan.list_capacity = plan.keep + tiles * VS_TILE_ROWS;
        plan.marks_at = plan.list_at + 2 * plan.list_capacity;
    }
    if (scan->output.k > INT32_MAX || plan.marks_at + tiles > INT32_MAX / 4)
        return (vs_vulkan_scan_plan){.block = 1, .bytes = SIZE_MAX};

    int64_t most = VS_MIN(MOST_BLOCK_QUADS / plan.marks_at, MOST_BLOCK_PROBES / VS_MAX(probes, 1));
    /* The shortest round is one tile, and must fit a submission. */
    most = VS_MIN(most, vs_budget_of(device).work / (VS_TILE_ROWS * plan.pair_work));
    most = VS_MIN(most, plan.int8.need == 1 && dim <= MOST_NEAREST_DIMS ? 4 * MOST_BLOCK_QUERIES
                                                                        : MOST_BLOCK_QUERIES);
    plan.block = VS_MAX(VS_MIN(most, scan->queries.rows), 1);
    int64_t marks = VS_MIN(plan.block * TILES_EACH + SPARE_TILES, MOST_BLOCK_TILES);
    marks = VS_MIN(marks, plan.block * tiles);
    plan.tile_capacity = marks / plan.block;
    plan.record_quads = vs_round_up(plan.marks_at + plan.tile_capacity, 2);

    /* Not computed from `record_quads`, because a smaller batch could then need slightly more
     * scratch. */
    vs_size_take(&plan.bytes, (size_t)(plan.block * (plan.marks_at + 1) + marks), VS_QUAD_BYTES);
    if (plan.int8.quads)
        plan.pending = vs_size_take(&plan.bytes, 1, vs_pending_bytes(rows, plan.block));
    if (plan.int8.quads && vs_crowd_pays(rows, plan.block))
        plan.crowd = vs_size_take(&plan.bytes, 1, vs_crowd_bytes(plan.block));
    if (rows->centroids) {
        int64_t visits = plan.block * probes, lists = rows->centroids->stored.rows;
        plan.grouping = vs_size_take(&plan.bytes, 1, vs_grouping_bytes(visits));
        plan.visits = vs_size_take(&plan.bytes, (size_t)(visits + lists + 1), sizeof(vs_u32));
    }
    if (vs_duplicates_bytes(device, scan))
        plan.duplicates = vs_size_take(&plan.bytes, 1, vs_duplicates_bytes(device, scan));
    return plan;
}

size_t vs_vulkan_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_vulkan_plan_scan(device, scan).bytes;
}
