#version 460
/* Counts rows by their lists. A thread takes one row. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_tally_args
#include "common.glsl"

void main()
{
    uint row, unused;
    if (find_cell(args.cells, row, unused) && is_in_set(args.among, row))
        atomicAdd(WORD(args.sizes, WORD(args.labels, row)), 1);
}
