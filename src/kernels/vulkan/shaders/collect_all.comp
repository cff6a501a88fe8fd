#version 460
/* For a list too long for one group. A thread takes one row of the round for one query, and puts
 * its entry, or nothing if it is not marked, after the list. The whole is then sorted. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_collect_args
#include "common.glsl"
#include "key.glsl"

void main()
{
    uint query = gl_WorkGroupID.y, mark = gl_GlobalInvocationID.x, bit = 1u << (mark % 32);
    uvec2 record = record_of(query);
    uvec4 entry = NOTHING;
    if ((atomicAnd(Words(record).at[4 * BATCH.marks_at + mark / 32], ~bit) & bit) != 0)
        entry = measure(query, mark);
    store_entry(advance(record, args.list_at, 16u), args.keep + mark, entry);
}
