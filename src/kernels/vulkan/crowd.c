#include "kernels/vulkan/crowd.h"

#define FEWEST_QUERIES 256
/* The part of the rows that overflows a query's candidates is not listed, and has up to this many.
 */
#define UNLISTED 16
#define MOST_LISTED 2048 /* That are read for a label. */
#define STEPS_PER_UNIT 8

bool vs_crowd_pays(const vs_rows *rows, int64_t queries)
{
    return !rows->centroids && queries >= FEWEST_QUERIES;
}

size_t vs_pending_bytes(const vs_rows *rows, int64_t queries)
{
    int64_t sets = vs_crowd_pays(rows, queries) ? vs_div_up(queries, VS_SET_QUERIES) : 0;
    return (size_t)(queries + 2) * sizeof(vs_u32) + (size_t)(sets * VS_CROWD_TILES) * VS_QUAD_BYTES;
}

size_t vs_crowd_bytes(int64_t queries)
{
    return (size_t)queries * 2 * sizeof(vs_u32);
}

void vs_crowd_sort(const vs_int8_block *block, vs_u64 pending, vs_u64 scratch)
{
    const vs_vulkan_round *round = &block->round;
    struct vs_vulkan_crowd_args args = {
        .pending = pending,
        .pairs = scratch,
        .candidates = round->records + (vs_u64)vs_int8_candidates_at(block) * VS_QUAD_BYTES,
        .record_bytes = round->record_bytes,
        .queries = round->queries,
        .listed = (vs_u32)VS_MIN(block->plan.capacity - UNLISTED, MOST_LISTED),
    };
    vs_work_cells(block->work, VS_SHADER_LABEL_CROWD, round->queries, 1, args.listed, &args.cells,
                  sizeof args);
    vs_work_cells(block->work, VS_SHADER_SORT_CROWD, round->queries, 1,
                  VS_MIN(round->queries, VS_CROWD_WINDOW) / STEPS_PER_UNIT, &args.cells,
                  sizeof args);
}
