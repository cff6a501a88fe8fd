/* The layout of grid codes, and the arithmetic that kernels/grid.h specifies. A device may flush
 * subnormals, and a compiler may assume that floats are finite, so ranges are tested on bits. */

const uint FACTORS = 2;
const float QUERY_ERROR = exp2(-7.0), LEAST_RESIDUAL = 0.125, USUAL_ROUNDING = 0.25;

uint grid_shift(uint bits, uint dimension)
{
    uint within = dimension & (32 / bits - 1);
    return within % 4 * 8 + within / 4 * bits;
}

float grid_scale(uint factor)
{
    return uintBitsToFloat(factor >> 12 << 11);
}

float grid_error(uint factor)
{
    return uintBitsToFloat((factor & 0xfff) << 19);
}

/* The bits of a float's magnitude, which sort as magnitudes do, with NaN above all. */
uint magnitude(float value)
{
    return floatBitsToUint(value) & ~SIGN;
}

float power_of_two(int exponent)
{
    return uintBitsToFloat(uint(exponent + 127) << 23);
}

/* The exponent of a magnitude, limited so that its power of two and the inverse are normal. */
int scale_of(uint size)
{
    return clamp(int(size >> 23) - 127, -126, 126);
}

/* The bits of a finite value times 2^by, which may be subnormal or infinite. */
uint times_power(float value, int by)
{
    uint bits = floatBitsToUint(value), mantissa = mantissa_of(bits);
    int shift = 23 - findMSB(mantissa), exponent = int(exponent_of(bits)) - shift + by;
    uint size = min(pack_rounded(mantissa << (shift + 1), 1, min(exponent, 255), 23), INFINITY32);
    return (bits & SIGN) | (mantissa == 0 ? 0 : size);
}
