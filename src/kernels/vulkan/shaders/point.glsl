/* Points of a tree, in float32 or, if WIDE, float64. They are sorted by the bits of their
 * coordinates, as if those were fixed-point numbers of unlimited length: that is Morton order, for
 * any range of magnitudes. A box is two points, its corners, whose tags are its smallest id. */

/* In the tag of a query that is not finite, and of the high corner of an empty box. */
const uint VOID = SIGN;

#if WIDE
#define Coordinate uvec2
#else
#define Coordinate uint
#endif

struct Point {
    Coordinate at[3]; /* Never -0. */
    uint tag;         /* Its row, or which query it is. */
};

#if WIDE

Point load_point(uvec2 points, uint i)
{
    Quads quads = Quads(advance(points, i, 32u));
    uvec4 first = quads.at[0], second = quads.at[1];
    return Point(uvec2[](first.xy, first.zw, second.xy), second.z);
}

void store_point(uvec2 points, uint i, Point point)
{
    Quads quads = Quads(advance(points, i, 32u));
    quads.at[0] = uvec4(point.at[0], point.at[1]);
    quads.at[1] = uvec4(point.at[2], point.tag, 0);
}

bool is_below(uvec2 a, uvec2 b)
{
    return less64(to_ordered(a), to_ordered(b));
}

/* Grows with the place value of the highest bit in which two numbers differ; 0 if they do not. */
uint parting(uvec2 a, uvec2 b)
{
    uvec2 differing = a ^ b;
    uint bit = differing.y != 0 ? 32 + min(findMSB(differing.y), 20) : findMSB(differing.x);
    uint exponent = max(max(a.y, b.y) >> 20 & 0x7ff, 1);
    return differing.y >= SIGN ? NONE : a == b ? 0 : exponent + bit;
}

#else

Point load_point(uvec2 points, uint i)
{
    uvec4 quad = QUAD(points, i);
    return Point(uint[](quad.x, quad.y, quad.z), quad.w);
}

void store_point(uvec2 points, uint i, Point point)
{
    QUAD(points, i) = uvec4(point.at[0], point.at[1], point.at[2], point.tag);
}

bool is_below(uint a, uint b)
{
    return to_ordered(a) < to_ordered(b);
}

uint parting(uint a, uint b)
{
    uint place = exponent_of(max(a, b)) + min(findMSB(a ^ b), 23);
    return (a ^ b) >= SIGN ? NONE : a == b ? 0 : place;
}

#endif

/* The axis on which they part first decides. Identical points are equal. */
bool precedes(Point a, Point b)
{
    uint highest = 0;
    bool before = false;
    [[unroll]] for (uint axis = 0; axis < 3; axis++) {
        uint level = parting(a.at[axis], b.at[axis]);
        before = level > highest ? is_below(a.at[axis], b.at[axis]) : before;
        highest = max(highest, level);
    }
    return before;
}
