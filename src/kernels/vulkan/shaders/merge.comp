#version 460
/* One pass of a stable merge sort, of POINTS, of ENTRIES, or else of pairs by their second word. A
 * thread finds where its share of a merge begins in each run, and merges from there. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_merge_args
#include "common.glsl"
#include "floats.glsl"

#if POINTS
#include "point.glsl"
#define Item Point
#define LOAD load_point
#define STORE store_point
#elif ENTRIES
#include "entry.glsl"
#define Item uvec4
#define LOAD load_entry
#define STORE store_entry
#else
#define Item uvec2
#define LOAD PAIR
#define STORE(pairs, i, pair) PAIR(pairs, i) = pair
#define precedes(a, b) (a.y < b.y)
#endif

void main()
{
    uint array, share;
    if (!find_cell(args.cells, array, share))
        return;
    uvec2 from = advance(args.from, array, args.stride), to = advance(args.to, array, args.stride);
    uint each = min(2 * args.run, VS_SORT_EACH), at = share * each;
    uint start = at & -(2 * args.run), middle = start + min(args.run, args.count - start);
    uint end = middle + min(args.run, args.count - middle);

    /* With the left run at `left`, the right one is at `both - left`. */
    uint both = at + middle, left = max(both, end + start) - end, high = min(at, middle);
    while (left < high) {
        uint probe = left + (high - left) / 2;
        bool taken = !precedes(LOAD(from, both - probe - 1), LOAD(from, probe));
        left = taken ? probe + 1 : left;
        high = taken ? high : probe;
    }

    uint right = both - left, last = min(at + each, end);
    Item a = LOAD(from, min(left, end - 1)), b = LOAD(from, min(right, end - 1));
    do {
        bool from_right = left == middle || (right < end && precedes(b, a));
        Item item = from_right ? b : a;
        STORE(to, at, item);
        left += uint(!from_right);
        right += uint(from_right);
        item = LOAD(from, min(from_right ? right : left, end - 1));
        a = from_right ? a : item;
        b = from_right ? item : b;
    } while (++at < last);
}
