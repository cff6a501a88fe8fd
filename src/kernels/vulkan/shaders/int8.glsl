/* What the shaders of the int8 screen share. docs/internals/bounds.md derives its bound.
 *
 * A pair's score is higher the nearer its row is. Apart from the query's margin, it is at most
 * sum * the two steps + the row's bias, and at least that less the row's width. */

/* A bounded vector's scores are far smaller than this. A row that has no bound gets it as its bias,
 * and no threshold is lower than its negative. */
const float HUGE = exp2(124.0), TINY = exp2(-100.0);
const float NEVER = 8 * HUGE; /* A threshold that no score reaches. */

/* The words of a query's terms. */
const uint WORD_MARGIN = 1, WORD_THRESHOLD = 2, WORD_CANDIDATES = 3;

/* The quads of an int8 vector. */
uint quads_of(uint dim)
{
    return 1 + (dim + VS_INT8_STEP - 1) / VS_INT8_STEP * (VS_INT8_STEP / 16);
}

/* Four elements of a float32 vector, from element j on. Those past its end are 0. */
vec4 four_of(uvec2 vector, uint j, uint dim)
{
    if ((vector.x & 15) == 0 && j + 4 <= dim)
        return uintBitsToFloat(Quads(vector).at[j / 4]);
    uvec4 bits;
    [[unroll]] for (uint i = 0; i < 4; i++)
        bits[i] = j + i < dim ? Words(vector).at[j + i] : 0;
    return uintBitsToFloat(bits);
}

float highest(vec4 scores)
{
    return max(max(scores.x, scores.y), max(scores.z, scores.w));
}

/* The lowest upper bound that a result can have, given enough rows with this lower bound. */
float threshold_below(float lower, float margin)
{
    return max(lower - margin, -HUGE);
}

/* Covers the relative error of a float32 sum of this many terms, and of a few dozen more steps. */
float rounding_of(uint dim)
{
    return float(dim + 64) * exp2(-22.0);
}
