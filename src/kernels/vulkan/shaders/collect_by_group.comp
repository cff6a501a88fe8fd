#version 460
/* The collector for few queries or a large k. Each workgroup takes one query. It queues the marked
 * rows and computes their exact keys, one row for each thread. Those that beat the k-th best are
 * merged into the query's sorted result list, in place. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_collect_args
#define ENTRY_ACCESS coherent
#include "common.glsl"
#if CODES
#include "code_key.glsl"
#else
#define CANDIDATES_AT args.candidates_at
#include "key.glsl"
#endif
#include "cursor.glsl"

uint me = gl_LocalInvocationID.x;

shared uint queued, incoming_count;
shared uint queue[THREADS];
shared uvec4 incoming[THREADS];
/* For each incoming entry, best first: how many of the list's entries stay ahead of it. */
shared uint positions[THREADS];

void wait_for_list()
{
    memoryBarrierBuffer();
    barrier();
}

/* Repeated ids can make equal entries, which are ordered by their index in `incoming`. */
uint rank_among_incoming(uvec4 entry, uint count)
{
    uint rank = 0;
    for (uint i = 0; i < count; i++) {
        uint high = incoming[i].w;
        bool ahead = high < entry.w;
        if (high == entry.w) {
            uvec4 other = incoming[i];
            ahead = other == entry ? i < me : precedes(other, entry);
        }
        rank += uint(ahead);
    }
    return rank;
}

uint position_in(uvec2 list, uvec4 entry)
{
    uint low = 0, high = args.keep;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool before = precedes(entry, load_entry(list, middle));
        high = before ? middle : high;
        low = before ? low : middle + 1;
    }
    return low;
}

uint incoming_ahead_of(uint position, uint count)
{
    uint low = 0, high = count;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool ahead = positions[middle] <= position;
        low = ahead ? middle + 1 : low;
        high = ahead ? high : middle;
    }
    return low;
}

void merge(uvec2 list, uint count)
{
    uvec4 entry;
    uint target = NONE;
    if (me < count) {
        entry = incoming[me];
        uint rank = rank_among_incoming(entry, count), position = position_in(list, entry);
        positions[rank] = position;
        target = rank + position;
    }
    wait_for_list();

    /* Work from the end, so that an entry only moves to a position that has already been read. */
    int first = int(positions[0]), end = int(args.keep);
    do {
        int position = end - 1 - int(me);
        uvec4 old;
        uint moved = NONE;
        if (position >= first) {
            old = load_entry(list, position);
            moved = position + incoming_ahead_of(position, count);
        }
        wait_for_list();
        if (moved < args.keep)
            store_entry(list, moved, old);
    } while ((end -= int(THREADS)) > first);
    if (target < args.keep)
        store_entry(list, target, entry);
}

void main()
{
    uint query = gl_WorkGroupID.x;
    uvec2 record = record_of(query), list = advance(record, args.list_at, 16u);
    if (Words(record).at[VS_WORD_MARKED] == 0)
        return;

    Cursor cursor = Cursor(0, me, uvec4(0));
    uint count;
    do {
        if (me == 0)
            queued = incoming_count = 0;
        barrier();
        bool taken;
        do {
            uint mark = peek(cursor, record, THREADS);
            uint slot = mark == NONE ? NONE : atomicAdd(queued, 1);
            taken = slot < THREADS;
            if (taken) {
                queue[slot] = mark;
                drop(cursor, mark);
            }
        } while (taken);
        barrier();

        count = queued;
        if (me < count) {
            uvec4 entry = exact_entry(query, queue[me]);
            if (precedes(entry, load_entry(list, args.keep - 1)))
                incoming[atomicAdd(incoming_count, 1)] = entry;
        }
        barrier();
        if (incoming_count != 0)
            merge(list, incoming_count);
        wait_for_list();
    } while (count > THREADS);
    if (me == 0)
        Words(record).at[VS_WORD_MARKED] = 0;
}
