#version 460
/* The steps of averaging groups of points, in Reals (real.glsl). The points, sorted by group, are
 * summed in aligned chunks of 64, whatever their groups. Those sums are summed in chunks of 64 in
 * turn, and so on. A group's sum is then made from the largest chunks that lie within it, so no
 * thread runs long, however large the group is. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_average_args
#include "common.glsl"
#include "element.glsl"
#include "real.glsl"

Real load_real(uvec2 reals, uint i)
{
    uvec4 quad = QUAD(reals, i);
    return Real(quad.xy, int(quad.z), quad.w);
}

void store_real(uvec2 reals, uint i, Real value)
{
    QUAD(reals, i) = uvec4(value.mantissa, value.exponent, value.sign);
}

Real load_from(uint row, uint col)
{
    if (args.from.type == VS_TYPE_REAL)
        return load_real(advance(args.from.data, row, args.from.stride), col);
    return real_of_double(load_double(args.from, row, col));
}

#if LENGTHS

/* Each thread computes 1 / the norm of one row, two columns at a time to halve its loop
 * iterations. */
void work(uint row, uint unused)
{
    Real sum = ZERO;
    uint col = 0;
    do {
        Real a = load_from(row, col), b = col + 1 < args.from.cols ? load_from(row, col + 1) : ZERO;
        sum = add(sum, add(multiply(a, a), multiply(b, b)));
    } while ((col += 2) < args.from.cols);
    store_real(args.inverse_lengths, row, inverse_root(sum));
}

#elif SUMS

/* The address of the sums of the chunk that begins at `position`. Higher levels are stored
 * first. */
uvec2 chunk_at(uint level, uint position)
{
    uint bits = VS_CHUNK_BITS * level, first = 2 * (args.count >> bits >> VS_CHUNK_BITS);
    return advance(args.partials, first + (position >> bits), args.to.stride);
}

/* The extra column after a point's last one sums the weights. */
Real term_of(uint point, uint col)
{
    Real term = ONE;
    if (col < args.from.cols) {
        term = load_from(point, col);
        if (present(args.inverse_lengths))
            term = multiply(term, load_real(args.inverse_lengths, point));
    }
    if (present(args.weights))
        term = multiply(term, real_of_double(PAIR(args.weights, point)));
    return term;
}

/* The sum of one column of a run of at most 64 float32 points, several times sooner than by adding
 * Reals. It is kept as a 64-bit integer in two's complement, in units of 2^-56 of the largest term
 * so far. */
Real sum_floats(uint position, uint end, uint col)
{
    uvec2 sum = uvec2(0), column = advance(args.from.data, col, 4u);
    uint top = 1;
    do {
        uint bits = Words(advance(column, WORD(args.order, position), args.from.stride)).at[0];
        uint raised = max(exponent_of(bits), top);
        uvec2 fill = uvec2(int(sum.y) >> 31);
        if (raised != top)
            sum = shift_right(sum ^ fill, raised - top) ^ fill;
        top = raised;
        uvec2 term = shift_right(uvec2(0, mantissa_of(bits) << 1), top - exponent_of(bits));
        sum = bits >= SIGN ? subtract64(sum, term) : add64(sum, term);
    } while (++position < end);
    uint sign = sum.y & SIGN;
    return real_of(sign != 0 ? subtract64(uvec2(0), sum) : sum, int(top) - 183, sign);
}

/* A thread sums one column of one chunk, or of one group. */
void work(uint row, uint col)
{
    uint bits = VS_CHUNK_BITS * args.level;
    uint first = args.level != 0 ? row << bits : WORD(args.offsets, row);
    uint end = args.level != 0 ? (row + 1) << bits : WORD(args.offsets, row + 1);
    bool plain = args.from.type == F32 && !present(args.inverse_lengths) && !present(args.weights);
    Real sum = ZERO;
    for (uint position = first; position < end;) {
        uint fitting = min(findLSB(position | SIGN), findMSB(end - position)) / VS_CHUNK_BITS;
        uint level = min(fitting, args.level - 1);
        uint next = position + (1u << (VS_CHUNK_BITS * level));
        Real term;
        if (level != 0) {
            term = load_real(chunk_at(level, position), col);
        } else if (plain) {
            next = min((position | ((1u << VS_CHUNK_BITS) - 1)) + 1, end);
            term = sum_floats(position, next, col);
        } else {
            term = term_of(WORD(args.order, position), col);
        }
        sum = add(sum, term);
        position = next;
    }
    uvec2 sums = args.level != 0 ? chunk_at(args.level, first)
                                 : advance(args.to.data, row, args.to.stride);
    store_real(sums, col, sum);
}

#else

/* Each thread divides one column of one group's sum: by the sum's norm for ip and cosine, and
 * otherwise by the group's weight. */
void work(uint group, uint col)
{
    uint count = WORD(args.offsets, group + 1) - WORD(args.offsets, group);
    Real weight =
        present(args.weights) ? load_from(group, args.from.cols) : real_of(uvec2(count, 0), 0, 0);
    if (weight.mantissa.y == 0)
        return;
    Real scale = present(args.inverse_lengths) ? load_real(args.inverse_lengths, group)
                                               : inverse_root(multiply(weight, weight));
    uvec2 mean = real_to_double(multiply(load_from(group, col), scale));
    uint type = args.to.type, single = double_to_float(mean);
    store_bits(address_of(args.to, group, col), type,
               type == F64 ? mean : uvec2(type == F16 ? float_to_half(single) : single, 0));
}

#endif

void main()
{
    uint row, col;
    if (find_cell(args.cells, row, col))
        work(row, col);
}
