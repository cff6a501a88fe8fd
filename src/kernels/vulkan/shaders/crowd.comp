#version 460
/* Sorts the list of pending queries, so that those of one cluster share their sets. Each thread
 * takes one query.
 *
 * LABEL gives a query the lowest row among its candidates. Queries that have the same rows within
 * reach get the same label, or one close to it. The default variant then counts the queries that
 * come before its own, within a window of the list. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_crowd_args
#include "common.glsl"

void main()
{
    uint i, unused, count = WORD(args.pending, args.queries + 1);
    if (!find_cell(args.cells, i, unused) || i >= count)
        return;
#if LABEL
    uint query = WORD(args.pending, i), label = NONE, j = 0;
    Pairs candidates = Pairs(advance(args.candidates, query, args.record_bytes));
    do
        label = min(label, candidates.at[j].y);
    while (++j < args.listed);
    PAIR(args.pairs, i) = uvec2(query, label);
#else
    Pairs pairs = Pairs(args.pairs);
    uvec2 own = pairs.at[i];
    uint j = i - i % VS_CROWD_WINDOW, end = min(j + VS_CROWD_WINDOW, count), rank = j;
    do
        rank += uint(less64(pairs.at[j], own));
    while (++j < end);
    WORD(args.pending, rank) = own.x;
#endif
}
