#version 460
/* The last steps of a search: sorts the result lists if they are heaps, and writes them to the
 * outputs. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_finish_args
#include "common.glsl"
#include "element.glsl"
#include "entry.glsl"
#include "real.glsl"

#if SORT_HEAPS

/* A thread sorts one heap. */
void main()
{
    uint position, unused;
    if (!find_cell(args.cells, position, unused))
        return;
    uvec2 heap = advance(advance(args.records, position, args.record_bytes), args.list_at, 16u);
    uvec4 top = load_entry(heap, 0);
    uint size = args.keep - 1;
    do {
        uvec4 last = load_entry(heap, size);
        store_entry(heap, size, top);
        top = replace_top(heap, size, last);
    } while (--size != 0);
}

#else

/* The square root of a key, rounded as a key is. */
uvec2 length_of(uvec2 key)
{
    Real square = real_of_double(key);
    return from_ordered(entry_of(real_to_double(multiply(square, inverse_root(square))), NO_ID).zw);
}

/* A thread writes one result. */
void main()
{
    uint position, rank;
    if (!find_cell(args.cells, position, rank))
        return;
    uvec2 record = advance(args.records, position, args.record_bytes);
    uint query = args.shuffled != 0 ? Words(record).at[VS_WORD_QUERY] : position;
    uvec4 entry = rank < args.keep ? load_entry(advance(record, args.list_at, 16u), rank) : NOTHING;
    entry = args.cuts != 0 && !less64(entry.zw, to_ordered(args.limit)) ? NOTHING : entry;
    uvec2 value = entry == NOTHING ? uvec2(0, INFINITY64) : from_ordered(entry.zw);
    uvec2 id = entry == NOTHING ? NO_ID : add64(flip_sign(entry.xy), args.first_id);
    if (args.lengths != 0 && entry != NOTHING)
        value = length_of(value);
    value.y ^= (args.metric == IP || args.metric == COSINE) && value != uvec2(0) ? SIGN : 0;
    bool bad = args.marks_bad != 0 && Words(record).at[VS_WORD_BAD] != 0;
    value = bad ? uvec2(0, 0x7ff80000) : value;

    if (present(args.ids.data))
        store_bits(address_of(args.ids, query, rank), args.ids.type, id);
    if (present(args.distances.data))
        store_bits(address_of(args.distances, query, rank), args.distances.type,
                   args.distances.type == F64
                       ? value
                       : uvec2(bad ? 0x7fc00000 : double_to_float(value), 0));
}

#endif
