/* Loads four dimensions of a row or of a query for product.glsl, and subtracts the centre.
 *
 * `load_four` returns zeros for an absent vector, and past a vector's end. `subtract` rounds only
 * the difference to float32, so data far from the origin keeps the bits that tell its rows
 * apart. */

#if FLOAT64

const uint QUERY_AT = VS_F64_QUERY_AT;

/* Four raw values: float64 in both quads, or float32 in the first. */
struct Four {
    uvec4 first, second;
};

bool has_doubles(bool stored)
{
    return !stored || STORED_F64;
}

Four load_four(uvec2 vector, bool stored, uint col)
{
    if (!present(vector) || col >= DIM)
        return Four(uvec4(0), uvec4(0));
    bool doubles = has_doubles(stored);
#if ALIGNED
    Quads quads = Quads(advance(vector, col, doubles ? 8u : 4u));
    return Four(quads.at[0], doubles ? quads.at[1] : uvec4(0));
#else
    if (!doubles)
        return Four(load_values(vector, ROUND.stored.type, centroid_of(tile), col), uvec4(0));
    uvec2 values[4];
    [[unroll]] for (uint i = 0; i < 4; i++)
        values[i] = col + i < DIM ? Pairs(vector).at[col + i] : uvec2(0);
    return Four(uvec4(values[0], values[1]), uvec4(values[2], values[3]));
#endif
}

/* A value is exactly high + middle * 2^-23 + low * 2^-29: its first 24 bits, the next 23 and the
 * last 6. A part is extracted by giving its bits the value's own sign and exponent, and subtracting
 * the implicit leading 1. */
struct Parts {
    vec4 high, middle, low;
};

Parts split(Four four, bool doubles)
{
    if (!doubles)
        return Parts(uintBitsToFloat(four.first), vec4(0), vec4(0));
    uvec4 high = uvec4(truncate_double(four.first.xy), truncate_double(four.first.zw),
                       truncate_double(four.second.xy), truncate_double(four.second.zw));
    uvec4 unit = high & (SIGN | INFINITY32), rest = uvec4(four.first.xz, four.second.xz);
    precise vec4 middle = uintBitsToFloat(unit | (rest >> 6 & 0x7fffff)) - uintBitsToFloat(unit);
    precise vec4 low = uintBitsToFloat(unit | (rest & 0x3f)) - uintBitsToFloat(unit);
    return Parts(uintBitsToFloat(high), middle, low);
}

vec4 subtract(Four values, bool stored, Four centre)
{
    Parts a = split(values, has_doubles(stored)), b = split(centre, has_doubles(true));
    precise vec4 most = fma(a.middle - b.middle, vec4(exp2(-23.0)), a.high - b.high);
    precise vec4 difference = fma(a.low - b.low, vec4(exp2(-29.0)), most);
    return difference;
}

#else

const uint QUERY_AT = VS_QUERY_AT;

#define Four vec4

Four load_four(uvec2 vector, bool stored, uint col)
{
    if (!present(vector))
        return vec4(0);
#if !ALIGNED
    if (stored)
        return uintBitsToFloat(load_values(vector, ROUND.stored.type, centroid_of(tile), col));
#endif
    return uintBitsToFloat(col < DIM ? Quads(vector).at[col / 4] : uvec4(0));
}

vec4 subtract(Four values, bool stored, Four centre)
{
    precise vec4 difference = values - centre;
    return difference;
}

#endif
