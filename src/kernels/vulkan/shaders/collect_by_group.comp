#version 460
/* A group takes a query. It queues the marked rows, measures a row to a thread, and merges those
 * that beat the worst into the query's sorted list, in place. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_collect_args
#define ENTRY_ACCESS coherent
#include "common.glsl"
#include "key.glsl"
#include "cursor.glsl"

uint me = gl_LocalInvocationID.x;

shared uint queued, fresh_count;
shared uint queue[THREADS];
shared uvec4 fresh[THREADS];
/* For each fresh entry, the best first, how many of the list stay ahead of it. */
shared uint places[THREADS];

void wait_for_list()
{
    memoryBarrierBuffer();
    barrier();
}

/* Equal entries, which repeated ids can make, go by slot. */
uint rank_among_fresh(uvec4 entry, uint count)
{
    uint rank = 0;
    for (uint i = 0; i < count; i++) {
        uint high = fresh[i].w;
        bool ahead = high < entry.w;
        if (high == entry.w) {
            uvec4 other = fresh[i];
            ahead = other == entry ? i < me : precedes(other, entry);
        }
        rank += uint(ahead);
    }
    return rank;
}

uint place_in(uvec2 list, uvec4 entry)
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

uint fresh_ahead_of(uint place, uint count)
{
    uint low = 0, high = count;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool ahead = places[middle] <= place;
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
        entry = fresh[me];
        uint rank = rank_among_fresh(entry, count), place = place_in(list, entry);
        places[rank] = place;
        target = rank + place;
    }
    wait_for_list();

    /* From the end, so that an entry moves only to a place that has been read. */
    int first = int(places[0]), end = int(args.keep);
    do {
        int place = end - 1 - int(me);
        uvec4 old;
        uint moved = NONE;
        if (place >= first) {
            old = load_entry(list, place);
            moved = place + fresh_ahead_of(place, count);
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
            queued = fresh_count = 0;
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
            uvec4 entry = measure(query, queue[me]);
            if (precedes(entry, load_entry(list, args.keep - 1)))
                fresh[atomicAdd(fresh_count, 1)] = entry;
        }
        barrier();
        if (fresh_count != 0)
            merge(list, fresh_count);
        wait_for_list();
    } while (count > THREADS);
    if (me == 0)
        Words(record).at[VS_WORD_MARKED] = 0;
}
