#version 460
/* The collector for many queries and a small k. Each thread takes one query, computes the exact
 * keys of its marked rows, and keeps the best in a heap. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_collect_args
#include "common.glsl"
#if CODES
#include "code_key.glsl"
#else
#define CANDIDATES_AT args.candidates_at
#include "key.glsl"
#endif
#include "cursor.glsl"

void main()
{
    uint query = gl_GlobalInvocationID.x;
    uvec2 record = record_of(query), heap = advance(record, args.list_at, 16u);
    if (query >= ROUND.queries || Words(record).at[VS_WORD_MARKED] == 0)
        return;
    Words(record).at[VS_WORD_MARKED] = 0;

    uvec4 worst = load_entry(heap, 0);
    Cursor cursor = Cursor(0, 0, uvec4(0));
    uint mark = peek(cursor, record, 1);
    if (mark == NONE) /* The query's own filter cleared every mark. */
        return;
    do {
        uvec4 entry = exact_entry(query, mark);
        if (precedes(entry, worst))
            worst = replace_top(heap, args.keep, entry);
        drop(cursor, mark);
        mark = peek(cursor, record, 1);
    } while (mark != NONE);
}
