#version 460
/* Farthest-point sampling. The ids are first cleared to -1. Each step then has two dispatches. In
 * the first, a workgroup takes one tile of a cloud, lowers its points' gaps to the latest point,
 * and finds the tile's highest gap. In the second, a workgroup chooses one cloud's next point.
 *
 * A gap is the bits of a key, with the complement of the point's position in the 29 low bits. The
 * highest gap then has the lowest position of any tie. A point that has been chosen, or is not
 * finite, has the gap 0. Cloud c's tiles are numbered from first_row / THREADS + c on, which takes
 * no prefix sum. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_sample_args
#include "common.glsl"
#include "cloud.glsl"
#include "element.glsl"
#include "entry.glsl"
#include "real.glsl"

const uint POSITION_MASK = (1u << 29) - 1;

#define CHOSEN(cloud, step) Pairs(address_of(args.ids, cloud, step)).at[0]

#if CLEAR

void main()
{
    uint cloud, step;
    if (find_cell(args.cells, cloud, step))
        CHOSEN(cloud, step) = NO_ID;
}

#else

shared uvec2 highest[THREADS];

uvec2 higher(uvec2 a, uvec2 b)
{
    return less64(a, b) ? b : a;
}

/* Only thread 0 gets the answer. */
uvec2 group_highest(uvec2 gap)
{
    uint me = gl_LocalInvocationID.x;
    [[unroll]] for (uint width = THREADS / 2; width > 0; width /= 2) {
        if (me >= width && me < 2 * width)
            highest[me] = gap;
        barrier();
        if (me < width)
            gap = higher(gap, highest[me + width]);
    }
    return gap;
}

uint first_tile(uint cloud)
{
    return first_row(args.clouds, cloud) / THREADS + cloud;
}

/* What is added to a position in the cloud to give its id. */
uvec2 first_id(uint cloud)
{
    uint first = present(args.clouds.offsets) ? first_row(args.clouds, cloud) : 0;
    return add64(args.first_id, uvec2(first, 0));
}

#if GAPS

uint remainder(uvec2 number, uint divisor)
{
    uint rest = number.y % divisor;
    for (int bit = 30; bit >= 0; bit -= 2)
        rest = (rest << 2 | (number.x >> bit & 3)) % divisor;
    return rest;
}

/* Zero past the row's end. */
Real coordinate(uint row, uint col)
{
    return real_of_double(col < args.points.cols ? load_double(args.points, row, col) : uvec2(0));
}

/* Takes two columns at a time, to keep the longest rows within the budget of loop iterations. */
uvec2 key_between(uint a, uint b)
{
    Real sum = ZERO;
    for (uint col = 0; col < args.points.cols; col += 2) {
        sum = add_squared_gap(sum, coordinate(a, col), coordinate(b, col));
        sum = add_squared_gap(sum, coordinate(a, col + 1), coordinate(b, col + 1));
    }
    return from_ordered(entry_of(real_to_double(sum), NO_ID).zw);
}

uvec2 update_gap(uint cloud, uint position)
{
    uint first = first_row(args.clouds, cloud);
    uvec2 tag = uvec2(POSITION_MASK - position, 0), gap = uvec2(0);
    if (args.step == 0) {
        /* These gaps are above every real one, and the start's is the highest. */
        uvec2 start = present(args.starts) ? PAIR(args.starts, cloud) : args.start;
        bool starts = position == remainder(start, cloud_size(args.clouds, cloud));
        if (row_is_finite(args.points, first + position))
            gap = tag | uvec2(0, INFINITY64 - uint(!starts));
    } else {
        uvec2 latest = CHOSEN(cloud, args.step - 1), kept = PAIR(args.gaps, first + position);
        uint chosen = subtract64(latest, first_id(cloud)).x;
        if (kept != uvec2(0) && position != chosen) {
            gap = key_between(first + chosen, first + position) | tag;
            gap = less64(gap, kept) ? gap : kept;
        }
    }
    PAIR(args.gaps, first + position) = gap;
    return gap;
}

void main()
{
    uint tile = args.first_group + gl_WorkGroupID.x;
    uint cloud = find_cloud(args.clouds, tile, THREADS, 1);
    uint position = (tile - first_tile(cloud)) * THREADS + gl_LocalInvocationID.x;
    uvec2 gap = position < cloud_size(args.clouds, cloud) ? update_gap(cloud, position) : uvec2(0);
    gap = group_highest(gap);
    if (gl_LocalInvocationID.x == 0)
        PAIR(args.gaps, args.rows + tile) = gap;
}

#else

void main()
{
    uint cloud = args.first_group + gl_WorkGroupID.x;
    uvec2 gap = uvec2(0);
    uint end = first_tile(cloud + 1);
    for (uint tile = first_tile(cloud) + gl_LocalInvocationID.x; tile < end; tile += THREADS)
        gap = higher(gap, PAIR(args.gaps, args.rows + tile));
    gap = group_highest(gap);
    if (gl_LocalInvocationID.x == 0 && gap != uvec2(0))
        CHOSEN(cloud, args.step) = add64(first_id(cloud), uvec2(~gap.x & POSITION_MASK, 0));
}

#endif
#endif
