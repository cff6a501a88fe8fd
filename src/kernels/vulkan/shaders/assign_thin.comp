#version 460
/* Clears the marks of `assign` that float32 sums rule out, which nearly always leaves a point one.
 * A team takes one point, and one of its marks in each turn. Every team of a workgroup takes as many
 * turns as the busiest. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_thin_args
#include "common.glsl"
#include "assign.glsl"
#include "int8.glsl"
#include "team.glsl"

shared uint turns;

/* A lower and an upper bound on a centroid's key. Sizes are compared as bits, because a compiler
 * may assume that no float is infinite. */
vec2 bounds_of(uint row)
{
    uvec2 point = advance(args.points.data, item, args.points.stride);
    uvec2 other = advance(args.centroids.data, row, args.centroids.stride);
    vec4 sums = vec4(0);
    for (uint first = 4 * lane; row != NONE && first < dim; first += 16 * LANES) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            vec4 q = four_of(point, first + 4 * LANES * i, dim);
            vec4 x = four_of(other, first + 4 * LANES * i, dim);
            precise vec4 gaps = q - x;
            sums.xyz += args.metric == L2 ? vec3(dot(gaps, gaps))
                                          : vec3(dot(q, x), dot(q, q), dot(x, x));
        }
    }
    sums = team_sum(sums);

    uvec2 sizes = floatBitsToUint(sums.yz);
    bool bounded = max(sizes.x, sizes.y) <= floatBitsToUint(exp2(120.0)) &&
                   (args.metric != COSINE || min(sizes.x, sizes.y) >= floatBitsToUint(exp2(-70.0)));
    float error = 2 * rounding_of(dim), lengths = sqrt(sums.y + TINY) * sqrt(sums.z + TINY);
    vec2 key = args.metric == L2   ? vec2(sums.x, args.rough != 0 ? 0 : error * sums.x)
               : args.metric == IP ? vec2(-sums.x, error * lengths)
                                   : vec2(-sums.x / lengths, error);
    return bounded ? key.x + vec2(-1, 1) * (key.y + TINY) : vec2(-HUGE, HUGE);
}

/* The first pass finds the lowest upper bound. Only if two marks reach that does a second pass clear
 * the others one by one. */
void main()
{
    bool busy = join_team();
    Pairs list = Pairs(advance(args.marks, busy ? item : args.cells.first_row, args.list_bytes));
    uint marked = busy ? list.at[0].y : 0, pass = 0;
    uvec2 best = uvec2(NONE, 1);
    float least = NEVER, best_lower = NEVER, rival_lower = NEVER;
    do {
        bool doubted = marked > 1 && rival_lower <= least;
        barrier();
        turns = 0;
        barrier();
        if (doubted && lane == 0)
            atomicMax(turns, marked);
        barrier();

        MarkCursor cursor = MarkCursor(doubted ? list.at[0].x : 0, uvec2(0));
        for (uint turn = 0, end = turns; turn < end; turn++) {
            uint row = take_mark(cursor, list);
            vec2 bounds = bounds_of(row);
            if (row != NONE && pass == 0) {
                bool wins = bounds.y < least;
                rival_lower = min(rival_lower, wins ? best_lower : bounds.x);
                best_lower = wins ? bounds.x : best_lower;
                best.x = wins ? row : best.x;
                least = min(least, bounds.y);
            } else if (row != NONE && bounds.x > least && lane == 0) {
                list.at[cursor.left + 1].y &= ~(1u << (row - cursor.word.x) / MARK_SPACING);
                list.at[0].y--;
            }
        }
    } while (++pass < 2);
    if (marked > 1 && rival_lower > least && lane == 0) {
        list.at[0] = uvec2(1);
        list.at[1] = best;
    }
}
