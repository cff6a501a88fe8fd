#version 460
/* Sorts row numbers by their labels, such as their IVF lists; the merge sort itself is merge.comp.
 * Here a "group" is the rows that have one label, and not a workgroup. The variant PAIRS makes the
 * (row, label) pairs to sort. The default variant turns the sorted pairs into `order` and
 * `offsets`. TILES then cuts each group into tiles of up to VS_TILE_ROWS rows, which a scan takes
 * one at a time. Each thread writes one element of each output. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_group_args
#include "common.glsl"

/* Where a group begins among the sorted pairs. */
uint offset_of(uint group)
{
    uint low = 0, high = args.count;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool before = PAIR(args.pairs, middle).y < group;
        low = before ? middle + 1 : low;
        high = before ? high : middle;
    }
    return low;
}

/* The number of a group's first tile. Each group gets at least as many tile numbers as its rows
 * need, and the spare tiles stay empty, so no prefix sum is needed. `sparse` gives each row a tile
 * number, which takes fewer in all when there are more groups than rows. */
uint first_tile(uint group)
{
    uint offset = WORD(args.offsets, group);
    return args.sparse != 0 ? offset : offset / VS_TILE_ROWS + group;
}

uvec4 describe_tile(uint tile)
{
    uint group = 0, high = args.groups - 1;
    while (group < high) {
        uint middle = (group + high + 1) / 2;
        bool reached = first_tile(middle) <= tile;
        group = reached ? middle : group;
        high = reached ? high : middle - 1;
    }
    uint first = WORD(args.offsets, group), size = WORD(args.offsets, group + 1) - first;
    uint skipped = min(tile - first_tile(group), size / VS_TILE_ROWS + 1) * VS_TILE_ROWS;
    return uvec4(group, first + skipped, min(size - min(skipped, size), VS_TILE_ROWS), 0);
}

void main()
{
    uint i, unused;
    if (!find_cell(args.cells, i, unused))
        return;
#if PAIRS
    PAIR(args.pairs, i) = uvec2(args.first + i, WORD(args.labels, i));
#elif TILES
    QUAD(args.tiles, i) = describe_tile(i);
#else
    if (i < args.count)
        WORD(args.order, i) = PAIR(args.pairs, i).x;
    if (i <= args.groups)
        WORD(args.offsets, i) = offset_of(i);
#endif
}
