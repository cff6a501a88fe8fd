/* The exact key of a query and a row, by one thread. SHORT vectors have up to WIDE_DIM dimensions
 * and may be float64: their arithmetic is the trees'. Longer ones are float32, and their terms are
 * summed as 128-bit integers under the largest one's exponent, which a first pass finds. */
#include "round.glsl"
#include "real.glsl"
#include "entry.glsl"

/* q.x, q.q and x.x; or the squared distance alone. */
struct Sums {
    Real main, query, row;
};

#if SHORT

Sums sum_up(uvec2 record, uvec2 row, uvec2 centre)
{
    Sums sums = Sums(ZERO, ZERO, ZERO);
    uint col = 0;
    do {
        uvec2 q = Pairs(record).at[2 * VS_WIDE_QUERY_AT + col];
        uvec2 x = BATCH.stored.type == F64 ? Pairs(row).at[col]
                                           : float_to_double(load_value(row, centre, col));
        if (BATCH.metric == L2) {
            sums.main = add_squared_gap(sums.main, q, x);
        } else {
            Real a = real_of_double(q), b = real_of_double(x);
            sums.main = add(sums.main, multiply(a, b));
            sums.query = add(sums.query, multiply(a, a));
            sums.row = add(sums.row, multiply(b, b));
        }
    } while (++col < DIM);
    return sums;
}

#else

uvec4 load_four(uvec2 row, uvec2 centre, uint col)
{
    if (BATCH.stored.type == F32 && row.x % 16 == 0 && col + 4 <= DIM)
        return Quads(row).at[col / 4];
    return load_values(row, centre, col);
}

uvec4 shift_right(uvec4 bits, uint by)
{
    bits = by >= 128 ? uvec4(0) : by >= 64 ? uvec4(bits.zw, 0, 0) : bits;
    bits = (by & 32) != 0 ? uvec4(bits.yzw, 0) : bits;
    return bits >> (by & 31) | uvec4(bits.yzw, 0) << 1 << (~by & 31);
}

/* The exponent that a term is counted from, or 0 for a term that is zero. */
uint gap_exponent(uint a, uint b)
{
    return a == b ? 0 : 2 * max(exponent_of(a), exponent_of(b));
}

uint product_exponent(uint a, uint b)
{
    return min(a << 1, b << 1) == 0 ? 0 : exponent_of(a) + exponent_of(b);
}

/* (a - b)^2 in units of 2^(top - 362): below 2^112. */
uvec4 squared_gap(uint a, uint b, uint top)
{
    uint large = max(a & ~SIGN, b & ~SIGN), small = min(a & ~SIGN, b & ~SIGN);
    uvec2 first = shift_left(uvec2(mantissa_of(large), 0), 31);
    uvec2 second = shift_right(shift_left(uvec2(mantissa_of(small), 0), 31),
                               exponent_of(large) - exponent_of(small));
    uvec2 gap = (a ^ b) >= SIGN ? add64(first, second) : subtract64(first, second);
    return shift_right(multiply64(gap, gap), top - 2 * exponent_of(large));
}

/* a * b in units of 2^(top - 348), in two's complement: below 2^96 in size. */
uvec4 product(uint a, uint b, uint top)
{
    uvec4 whole = uvec4(0, multiply32(mantissa_of(a) << 8, mantissa_of(b) << 8), 0);
    uvec4 size = shift_right(whole, top - exponent_of(a) - exponent_of(b));
    return (a ^ b) >= SIGN ? add128(~size, uvec4(1, 0, 0, 0)) : size;
}

Real real_of_products(uvec4 sum, uint top)
{
    uint sign = sum.w & SIGN;
    return real_of(sign != 0 ? add128(~sum, uvec4(1, 0, 0, 0)) : sum, int(top) - 348, sign);
}

#define FOR_EACH_PAIR(work)                                                                        \
    {                                                                                              \
        uint col = 0;                                                                              \
        do {                                                                                       \
            uvec4 qs = Quads(record).at[VS_QUERY_AT + col / 4], xs = load_four(row, centre, col); \
            [[unroll]] for (uint i = 0; i < 4; i++) {                                              \
                uint q = qs[i], x = xs[i];                                                         \
                work                                                                               \
            }                                                                                      \
        } while ((col += 4) < DIM);                                                                \
    }

Sums sum_up(uvec2 record, uvec2 row, uvec2 centre)
{
    uint top = 0, query_top = 0, row_top = 0;
    FOR_EACH_PAIR({
        top = max(top, BATCH.metric == L2 ? gap_exponent(q, x) : product_exponent(q, x));
        query_top = max(query_top, 2 * exponent_of(q));
        row_top = max(row_top, 2 * exponent_of(x));
    })

    uvec4 sum = uvec4(0), query_sum = uvec4(0), row_sum = uvec4(0);
    if (BATCH.metric == L2) {
        FOR_EACH_PAIR(sum = add128(sum, squared_gap(q, x, top));)
        return Sums(real_of(sum, int(top) - 362, 0), ZERO, ZERO);
    }
    FOR_EACH_PAIR({
        sum = add128(sum, product(q, x, top));
        if (BATCH.metric == COSINE) {
            query_sum = add128(query_sum, product(q, q, query_top));
            row_sum = add128(row_sum, product(x, x, row_top));
        }
    })
    return Sums(real_of_products(sum, top), real_of_products(query_sum, query_top),
                real_of_products(row_sum, row_top));
}

#endif

/* The entry of the row that a bit of the query's marks stands for. */
uvec4 measure(uint query, uint mark)
{
    Tile tile = tile_of(mark / VS_TILE_ROWS);
    uint row = row_of(tile, mark % VS_TILE_ROWS);
    Sums sums = sum_up(record_of(query), stored_row(row), centroid_of(tile));
    Real key = sums.main;
    if (BATCH.metric == COSINE)
        key = multiply(key, inverse_root(multiply(sums.query, sums.row)));
    key.sign ^= BATCH.metric == L2 ? 0 : SIGN;
    return row == args.self + query ? NOTHING : entry_of(real_to_double(key), id_of(args.ids, row));
}
