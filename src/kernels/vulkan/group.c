/* Vulkan's `group` and `tally`, and building the segments of IVF lists. */
#include "kernels/vulkan/group.h"

#define PAIR_BYTES 8
/* All rows may be in one list, and atomics on one word are serialised. */
#define TALLY_WORK 256

size_t vs_grouping_bytes(int64_t count)
{
    size_t end = 0;
    vs_size_take(&end, (size_t)count, (size_t)2 * PAIR_BYTES);
    return end;
}

void vs_work_group(vs_vulkan_work *work, struct vs_vulkan_group_args args, vs_u64 scratch)
{
    args.pairs = scratch;
    vs_work_cells(work, VS_SHADER_MAKE_PAIRS, args.count, 1, 1, &args.cells, sizeof args);
    args.pairs = vs_work_sort(work, VS_SHADER_MERGE_PAIRS, scratch,
                              scratch + (vs_u64)args.count * PAIR_BYTES, args.count, 1, 0);
    vs_work_cells(work, VS_SHADER_FIND_GROUPS, VS_MAX(args.count, args.groups + 1), 1,
                  VS_LOOKUP_WORK, &args.cells, sizeof args);
}

size_t vs_vulkan_group_bytes(const voisin_device *device, const vs_group *group)
{
    (void)device;
    return vs_grouping_bytes(group->labels.rows);
}

voisin_status vs_vulkan_group(voisin_stream *stream, const vs_group *group, voisin_range scratch)
{
    struct vs_vulkan_group_args args = {
        .labels = vs_start_of(&group->labels),
        .order = vs_address_of(group->order),
        .offsets = vs_address_of(group->offsets),
        .count = (vs_u32)group->labels.rows,
        .groups = (vs_u32)group->groups,
    };
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_group(&work, args, vs_address_of(scratch));
    return vs_dispatches_end(&work.series, "group rows");
}

voisin_status vs_vulkan_tally(voisin_stream *stream, const vs_tally *tally)
{
    struct vs_vulkan_tally_args args = {
        .labels = vs_start_of(&tally->labels),
        .among = vs_address_of(tally->among),
        .sizes = vs_address_of(tally->sizes),
    };
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_cells(&work, VS_SHADER_TALLY, tally->labels.rows, 1, TALLY_WORK, &args.cells,
                  sizeof args);
    return vs_dispatches_end(&work.series, "count the rows of lists");
}

int64_t vs_count_tiles(const vs_rows *rows, int64_t count)
{
    if (!rows->centroids)
        return vs_div_up(count, VS_TILE_ROWS);
    return VS_MIN(count, count / VS_TILE_ROWS + rows->centroids->stored.rows);
}

size_t vs_vulkan_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                             size_t *scratch)
{
    (void)device;
    *scratch = vs_grouping_bytes(count);
    vs_size_take(scratch, (size_t)rows->centroids->stored.rows + 1, sizeof(vs_u32));
    return (size_t)vs_count_tiles(rows, count) * VS_QUAD_BYTES + (size_t)count * sizeof(vs_u32);
}

voisin_status vs_vulkan_lists_build(voisin_stream *stream, const vs_rows *rows,
                                    const vs_segment *segment, voisin_range scratch)
{
    voisin_array labels = vs_array_slice(rows->labels, segment->first, segment->count);
    int64_t tiles = vs_count_tiles(rows, segment->count);
    vs_u64 start = vs_vulkan_address(segment->buffer->address);
    struct vs_vulkan_group_args args = {
        .labels = vs_start_of(&labels),
        .order = start + (vs_u64)tiles * VS_QUAD_BYTES,
        .offsets = vs_address_of(scratch) + vs_grouping_bytes(segment->count),
        .tiles = start,
        .count = (vs_u32)segment->count,
        .groups = (vs_u32)rows->centroids->stored.rows,
        .first = (vs_u32)segment->first,
        .sparse = tiles == segment->count,
    };
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_group(&work, args, vs_address_of(scratch));
    vs_work_cells(&work, VS_SHADER_CUT_TILES, tiles, 1, VS_LOOKUP_WORK, &args.cells, sizeof args);
    return vs_dispatches_end(&work.series, "build lists");
}
