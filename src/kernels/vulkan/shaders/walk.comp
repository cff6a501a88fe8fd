#version 460
/* Searches one tree. A thread takes a query, and keeps its best in a heap. The queries are in Morton
 * order, so neighbouring threads visit much the same nodes.
 *
 * A walk starts at the leaf where its query would sort, and works outward. It needs no stack: one
 * bit a level says whether that ancestor's sibling is still to be seen. So a walk that runs out of
 * turns is three words in its record's header, and the next round takes it up.
 *
 * Distances are first taken in float32, and exactly only where that leaves doubt. If WIDE, the
 * queries are float64, the tree may be, and every distance is exact. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_walk_args
#include "common.glsl"
#include "floats.glsl"
#include "real.glsl"
#include "entry.glsl"
#include "point.glsl"

Point query;
uvec2 heap;
uvec4 worst;
/* As bits: a rough distance below `sure` beats the worst, and one above `limit` cannot. */
uint sure, limit;

uint node; /* 0 when the walk is over. */
uint unseen;
bool open; /* The node may hold a better point, and has not been entered. */

#if WIDE

Point load_stored(uvec2 points, uint i)
{
    if (args.wide_tree != 0)
        return load_point(points, i);
    uvec4 quad = QUAD(points, i);
    return Point(uvec2[](float_to_double(quad.x), float_to_double(quad.y), float_to_double(quad.z)),
                 quad.w);
}

#define WIDEN(coordinate) coordinate

void set_worst(uvec4 entry)
{
    worst = entry;
    sure = limit = 0;
}

uint rough_distance(Point low, Point high)
{
    return 0;
}

#else

#define load_stored load_point
#define WIDEN float_to_double

/* The margins are wider than the roundings of a rough distance and of a key, and than underflow. */
void set_worst(uvec4 entry)
{
    const float margin = exp2(-19.0), tiny = exp2(-120.0);
    const uint huge = floatBitsToUint(exp2(126.0));
    uint bits = double_to_float(from_ordered(entry.zw));
    float key = uintBitsToFloat(min(bits, huge));
    worst = entry;
    limit = bits < huge ? floatBitsToUint(key * (1 + margin) + tiny) : INFINITY32;
    sure = key > 2 * tiny ? floatBitsToUint(key * (1 - margin) - tiny) : 0;
}

vec3 position_of(Point point)
{
    return uintBitsToFloat(uvec3(point.at[0], point.at[1], point.at[2]));
}

uint rough_distance(Point low, Point high)
{
    vec3 at = position_of(query);
    precise vec3 gap = at - min(max(at, position_of(low)), position_of(high));
    return floatBitsToUint(dot(gap, gap));
}

#endif

uvec4 measure(Point point, uvec2 id)
{
    Real sum = ZERO;
    [[unroll]] for (uint axis = 0; axis < 3; axis++)
        sum = add_squared_gap(sum, WIDEN(query.at[axis]), WIDEN(point.at[axis]));
    return entry_of(real_to_double(sum), id);
}

/* No point in the box has a better entry, and a box of identical points has their best. */
uvec4 measure_box(uint box)
{
    Point low = load_stored(args.boxes, 2 * box), high = load_stored(args.boxes, 2 * box + 1);
    Point nearest = query;
    [[unroll]] for (uint axis = 0; axis < 3; axis++) {
        nearest.at[axis] = is_below(query.at[axis], low.at[axis])    ? low.at[axis]
                           : is_below(high.at[axis], query.at[axis]) ? high.at[axis]
                                                                     : query.at[axis];
    }
    return high.tag >= VOID ? NOTHING : measure(nearest, uvec2(low.tag, high.tag));
}

uint rough_box(uint box)
{
    Point low = load_stored(args.boxes, 2 * box), high = load_stored(args.boxes, 2 * box + 1);
    return high.tag >= VOID ? NONE : rough_distance(low, high);
}

/* Goes down to the nearer child of an open node, or else across to the lowest unseen sibling. */
void take_step()
{
    bool down = open;
    uint levels = down ? 0 : findLSB(unseen);
    node = down ? 2 * node : node >> levels ^ 1;
    unseen = down ? 2 * unseen : unseen >> levels ^ 1;

    uint left = rough_box(node), right = down ? rough_box(node + 1) : NONE;
    uint nearer = min(left, right);
    bool go_right = right < left, come_back = max(left, right) <= limit;
    open = nearer < sure;
    if (!open && nearer <= limit) {
        /* Boxes that may tie go by key and id, or a far query could meet its ties worst first. */
        uvec4 first = NOTHING, second = NOTHING;
        uint box = node + uint(down);
        do {
            second = first;
            first = measure_box(box);
        } while (box-- > node);
        go_right = precedes(second, first);
        open = precedes(go_right ? second : first, worst);
        come_back = precedes(go_right ? first : second, worst);
    }
    node += uint(go_right);
    unseen += uint(come_back);
}

/* Marking first, and measuring after, keeps neighbouring threads together in the cheap part. */
void visit_leaf()
{
    uint first = (node - args.leaves) * VS_LEAF_SIZE, count = min(args.count - first, VS_LEAF_SIZE);
    uint marked = 0;
    [[unroll]] for (uint i = 0; i < VS_LEAF_SIZE; i++) {
        Point point = load_stored(args.points, first + min(i, count - 1));
        marked |= uint(rough_distance(point, point) <= limit) << i;
    }
    marked &= (1u << count) - 1;
    if (marked == 0)
        return;
    do {
        Point point = load_stored(args.points, first + findLSB(marked));
        if (point.tag != args.self + query.tag && is_in_set(args.allowed, point.tag)) {
            uvec4 entry = measure(point, id_of(args.ids, point.tag));
            if (precedes(entry, worst))
                set_worst(replace_top(heap, args.keep, entry));
        }
    } while ((marked &= marked - 1) != 0);
}

/* The first leaf that does not end before the query. */
uint home_leaf()
{
    uint low = 0, high = (args.count - 1) / VS_LEAF_SIZE;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool before = precedes(load_stored(args.points, (middle + 1) * VS_LEAF_SIZE - 1), query);
        low = before ? middle + 1 : low;
        high = before ? high : middle;
    }
    return low;
}

void main()
{
    uint place = gl_GlobalInvocationID.x;
    if (place >= args.query_count)
        return;
    query = load_point(args.queries, place);
    uvec2 record = advance(args.records, place, args.record_bytes);
    heap = advance(record, 1, 16u);

    uvec4 header = Quads(record).at[0];
    uint walks = Words(args.progress).at[3];
    if (args.starting != 0) {
        uint leaf = args.first_place == NONE ? home_leaf() : (args.first_place + place) / VS_LEAF_SIZE;
        header = uvec4(query.tag >= VOID ? 0 : args.leaves + leaf, args.leaves - 1, 0, 1);
        walks = args.query_count;
    }
    node = header.x;
    unseen = header.y;
    open = header.w != 0;

    if (node != 0) {
        set_worst(load_entry(heap, 0));
        uint turns = min(args.turns_each, args.turns_in_all / walks);
        do {
            if (open && node >= args.leaves) {
                visit_leaf();
                open = false;
            }
            uint steps = VS_TURN_BOXES;
            if (open || unseen != 0) {
                do
                    take_step();
                while (--steps != 0 && (open ? node < args.leaves : unseen != 0));
            }
            node = open || unseen != 0 ? node : 0;
        } while (--turns != 0 && node != 0);
    }

    Quads(record).at[0] = uvec4(node, unseen, query.tag & ~VOID, open);
    Words next = Words(advance(args.progress, 1, 16u));
    if (node != 0 && atomicAdd(next.at[3], 1) == 0) {
        next.at[0] = gl_NumWorkGroups.x;
        next.at[1] = next.at[2] = 1;
    }
}
