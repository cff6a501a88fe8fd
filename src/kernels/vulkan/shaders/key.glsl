/* The exact key of a query and a row, computed by one thread. With FLOAT64, the query is float64,
 * the row may be, and the arithmetic is that of real.glsl, as in the trees. Otherwise both are
 * float32, and their terms are summed as 128-bit integers, scaled to the largest exponent so
 * far. */
#include "row.glsl"
#include "real.glsl"
#include "entry.glsl"

/* q.x, q.q and x.x. For l2, `both` is the squared distance and the others are unused. */
struct Sums {
    Real both, query, row;
};

#if FLOAT64

/* Zero past the row's end, where the query has zeros too. */
Real load_real(uvec2 row, uvec2 centre, uint col)
{
    return STORED_F64 ? real_of_double(col < DIM ? Pairs(row).at[col] : uvec2(0))
                      : real_of_float(load_value(row, ROUND.stored.type, centre, col));
}

void add_term(inout Sums sums, Real q, Real x)
{
    if (ROUND.metric == L2) {
        sums.both = add_squared_gap(sums.both, q, x);
        return;
    }
    sums.both = add(sums.both, multiply(q, x));
    if (ROUND.metric == COSINE)
        sums = Sums(sums.both, add(sums.query, multiply(q, q)), add(sums.row, multiply(x, x)));
}

/* Takes two columns at a time, to keep the longest rows within the budget of loop iterations. */
Sums sum_up(uvec2 record, uvec2 row, uvec2 centre)
{
    Sums sums = Sums(ZERO, ZERO, ZERO);
    Quads query = Quads(advance(record, VS_F64_QUERY_AT, 16u));
    uint col = 0;
    do {
        uvec4 q = query.at[col / 2];
        add_term(sums, real_of_double(q.xy), load_real(row, centre, col));
        add_term(sums, real_of_double(q.zw), load_real(row, centre, col + 1));
    } while ((col += 2) < DIM);
    return sums;
}

#else

uvec4 load_four(uvec2 row, uvec2 centre, uint col)
{
    if (STORED_F32 && (row.x | 4 * DIM) % 16 == 0)
        return Quads(row).at[col / 4];
    return load_values(row, ROUND.stored.type, centre, col);
}

uvec4 shift_right(uvec4 bits, uint by)
{
    bits = by >= 128 ? uvec4(0) : by >= 64 ? uvec4(bits.zw, 0, 0) : bits;
    bits = (by & 32) != 0 ? uvec4(bits.yzw, 0) : bits;
    return bits >> (by & 31) | uvec4(bits.yzw, 0) << 1 << (~by & 31);
}

/* A sum in two's complement, and the exponent that sets its unit. */
struct Total {
    uvec4 sum;
    uint top;
};

/* Rescales the sum so that terms with these exponents fit. A term that is zero has the exponent
 * 0. */
void raise(inout Total total, uvec4 exponents)
{
    uint top = max(max(max(exponents.x, exponents.y), max(exponents.z, exponents.w)), total.top);
    uvec4 fill = uvec4(int(total.sum.w) >> 31);
    total = Total(shift_right(total.sum ^ fill, top - total.top) ^ fill, top);
}

uvec4 exponents_of(uvec4 bits)
{
    return max(bits >> 23 & 0xff, 1);
}

/* (a - b)^2 in units of 2^(top - 360). The result is below 2^110. */
uvec4 squared_gap(uint a, uint b, uint top)
{
    uint large = max(a & ~SIGN, b & ~SIGN), small = min(a & ~SIGN, b & ~SIGN);
    uvec2 first = shift_left(uvec2(mantissa_of(large), 0), 30);
    uvec2 second = shift_right(shift_left(uvec2(mantissa_of(small), 0), 30),
                               exponent_of(large) - exponent_of(small));
    uvec2 gap = (a ^ b) >= SIGN ? add64(first, second) : subtract64(first, second);
    return shift_right(multiply64(gap, gap), top - 2 * exponent_of(large));
}

/* a * b in units of 2^(top - 348), in two's complement. Its magnitude is below 2^96. */
uvec4 product(uint a, uint b, uint top)
{
    uvec4 whole = uvec4(0, multiply32(mantissa_of(a) << 8, mantissa_of(b) << 8), 0);
    uvec4 size = shift_right(whole, top - exponent_of(a) - exponent_of(b));
    return (a ^ b) >= SIGN ? add128(~size, uvec4(1, 0, 0, 0)) : size;
}

void add_squared_gaps(inout Total total, uvec4 a, uvec4 b)
{
    raise(total, uvec4(notEqual(a, b)) * 2 * max(exponents_of(a), exponents_of(b)));
    [[unroll]] for (uint i = 0; i < 4; i++)
        total.sum = add128(total.sum, squared_gap(a[i], b[i], total.top));
}

void add_products(inout Total total, uvec4 a, uvec4 b)
{
    raise(total, min(min(a << 1, b << 1), 1) * (exponents_of(a) + exponents_of(b)));
    [[unroll]] for (uint i = 0; i < 4; i++)
        total.sum = add128(total.sum, product(a[i], b[i], total.top));
}

Real real_of(Total total, int unit)
{
    uint sign = total.sum.w & SIGN;
    uvec4 size = sign != 0 ? add128(~total.sum, uvec4(1, 0, 0, 0)) : total.sum;
    return real_of(size, int(total.top) + unit, sign);
}

/* With BARE_QUERIES, a record is just a float32 query, and the rows are float32 too. */
uvec4 four_of_query(uvec2 record, uint col)
{
#if BARE_QUERIES
    return load_four(record, uvec2(0), col);
#else
    return Quads(advance(record, VS_QUERY_AT, 16u)).at[col / 4];
#endif
}

Sums sum_up(uvec2 record, uvec2 row, uvec2 centre)
{
    Total both = Total(uvec4(0), 0), query_square = both, row_square = both;
    uint col = 0;
    if (ROUND.metric == L2) {
        do
            add_squared_gaps(both, four_of_query(record, col), load_four(row, centre, col));
        while ((col += 4) < DIM);
        return Sums(real_of(both, -360), ZERO, ZERO);
    }
    do {
        uvec4 q = four_of_query(record, col), x = load_four(row, centre, col);
        add_products(both, q, x);
        if (ROUND.metric == COSINE) {
            add_products(query_square, q, q);
            add_products(row_square, x, x);
        }
    } while ((col += 4) < DIM);
    return Sums(real_of(both, -348), real_of(query_square, -348), real_of(row_square, -348));
}

#endif

/* `centre` is the address of the centroid that the row is a residual from, or 0. */
uvec2 key_of(uvec2 record, uint row, uvec2 centre)
{
    Sums sums = sum_up(record, stored_row(row), centre);
    Real key = sums.both;
    if (ROUND.metric == COSINE)
        key = multiply(key, inverse_root(multiply(sums.query, sums.row)));
    key.sign ^= ROUND.metric == L2 ? 0 : SIGN;
    return real_to_double(key);
}

#if !BARE_QUERIES

uvec4 entry_of_row(uint query, uint row, uvec2 centre)
{
    return entry_of(key_of(record_of(query), row, centre), id_of(args.ids, row));
}

/* The entry for one of a query's marks, or NOTHING if it is the query's own row. */
uvec4 exact_entry(uint query, uint mark)
{
    Tile tile = tile_of(mark / VS_TILE_ROWS);
    uint row = row_of(tile, mark % VS_TILE_ROWS);
#ifdef CANDIDATES_AT
    if (CANDIDATES_AT != 0)
        row = PAIR(advance(record_of(query), CANDIDATES_AT, 16u), mark).y;
#endif
    uvec4 entry = entry_of_row(query, row, centroid_of(tile));
    return row == args.self + query ? NOTHING : entry;
}

#endif
