#version 460
/* The last step of a round of `assign`. Each thread takes one point, and labels it with the nearest
 * of its marked centroids, by their exact keys. The round's records are the points themselves. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_choose_args
#define BARE_QUERIES 1
#include "common.glsl"
#include "assign.glsl"
#include "key.glsl"

void main()
{
    uint point = gl_GlobalInvocationID.x;
    Pairs list = Pairs(advance(args.marks, min(point, ROUND.queries - 1), args.list_bytes));
    uint marked = list.at[0].y;
    if (point >= ROUND.queries || marked < args.fewest_marks || marked > args.most_marks)
        return;
    MarkCursor cursor = MarkCursor(list.at[0].x, uvec2(0));
    uint row = take_mark(cursor, list);
    WORD(args.labels, point) = row;
    if (marked <= (present(args.distances) ? 0 : 1))
        return;

    uvec4 best = NOTHING;
    do {
        uvec4 entry = entry_of(key_of(record_of(point), row, uvec2(0)), uvec2(row, 0));
        best = precedes(entry, best) ? entry : best;
    } while ((row = take_mark(cursor, list)) != NONE);
    WORD(args.labels, point) = best.x;
    uvec2 key = from_ordered(best.zw);
    key.y ^= ROUND.metric != L2 && key != uvec2(0) ? SIGN : 0;
    if (present(args.distances))
        PAIR(args.distances, point) = key;
}
