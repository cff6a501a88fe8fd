#version 460
/* Converts between rotated rows and their grid codes, as kernels/grid.h specifies. To encode, a
 * team takes one row. With DECODE, a thread takes one value. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_coding_args
#include "common.glsl"
#include "floats.glsl"
#include "grid.glsl"

#define BITS args.bits
#define CODE_WORDS ((args.dim * BITS + 31) / 32)

Words values, origin, codes;

void locate(uint row, uint coded_row)
{
    values = Words(advance(args.values, row, 4 * args.dim));
    origin = Words(advance(args.origins, WORD(args.labels, coded_row), 4 * args.dim));
    codes = Words(advance(args.codes, coded_row, args.code_stride));
}

float level_of(uint code)
{
    return float(2 * int(code) + 1 - (1 << BITS));
}

#if DECODE

void main()
{
    uint row, j;
    if (!find_cell(args.cells, row, j))
        return;
    locate(row, present(args.indices) ? WORD(args.indices, row) : row);
    float level = level_of(codes.at[j * BITS / 32] >> grid_shift(BITS, j) & ((1u << BITS) - 1));
    float along = args.metric == L2 || args.plain != 0 ? 1 : uintBitsToFloat(codes.at[CODE_WORDS]);
    values.at[j] = floatBitsToUint(along * uintBitsToFloat(origin.at[j]) +
                                   grid_scale(codes.at[CODE_WORDS + 1]) * level);
}

#else

#include "team.glsl"

const float LARGEST = exp2(60.0), SMALLEST = exp2(-50.0);

float along = 1; /* How much of the origin is taken away. */
float shrink = 1;

float residual(uint j)
{
    precise float value = uintBitsToFloat(values.at[j]) - along * uintBitsToFloat(origin.at[j]);
    precise float shrunk = value * shrink;
    return shrunk;
}

uint code_of(float value, float inverse_step)
{
    precise float position = value * inverse_step * 0.5;
    int middle = 1 << (BITS - 1);
    return uint(clamp(int(floor(position)) + middle, 0, 2 * middle - 1));
}

/* Returns the inverse of the best step, and that step's r . v and v . v. */
vec3 choose_step(float spread, float peak)
{
    uint tries = BITS == 2 || BITS == 4 ? 5 : 1, i = 0;
    vec3 best;
    float best_fit = -1;
    do {
        float size = tries == 1 ? peak / float(1 << BITS)
                                : spread * (BITS == 2 ? 0.498 : 0.168) * (0.82 + 0.09 * float(i));
        float inverse_step = peak > 0 ? 1 / size : 0;
        vec2 sums = vec2(0);
        for (uint j = lane; j < dim; j += LANES) {
            float value = residual(j), level = level_of(code_of(value, inverse_step));
            sums += vec2(value, level) * level;
        }
        sums = team_sum(sums.xyxy).xy;
        float fit = sums.x * sums.x / max(sums.y, 1);
        best = i == 0 || fit > best_fit ? vec3(inverse_step, sums) : best;
        best_fit = max(best_fit, fit);
    } while (++i < tries);
    return best;
}

/* Writes the codes, and returns the norm of r - scale * v. */
float write_codes(float inverse_step, float scale)
{
    uint each = 32 / BITS;
    float square = 0;
    for (uint first = lane * each; first < dim; first += LANES * each) {
        uint word = 0, j = first;
        do {
            float value = residual(j);
            uint code = code_of(value, inverse_step);
            float missed = value - scale * level_of(code);
            square += missed * missed;
            word |= code << grid_shift(BITS, j);
        } while (++j < min(first + each, dim));
        codes.at[first / each] = word;
    }
    return sqrt(team_sum(vec4(square)).x);
}

float row_error(float missed, float kept, float offset)
{
    float rounding = 4 * (args.rotation_slack + args.sum_slack);
    float whole = args.metric == L2 ? 0 : abs(offset) + missed + kept;
    return (missed + QUERY_ERROR * (kept + missed) + rounding / LEAST_RESIDUAL * whole) *
           (1 + 2 * args.sum_slack);
}

void main()
{
    bool busy = join_team(), l2 = args.metric == L2;
    locate(busy ? item : 0, busy ? item : 0);
    float offset = 1;
    if (!l2) {
        float product = 0;
        along = float(args.plain);
        for (uint j = lane; j < dim; j += LANES)
            product += residual(j) * uintBitsToFloat(origin.at[j]);
        offset = team_sum(vec4(product)).x;
        along = args.plain != 0 ? 1 : offset;
    }

    /* The largest magnitudes of the residual, and of the row and its origin. */
    uvec2 peaks = uvec2(0);
    for (uint j = lane; j < dim; j += LANES) {
        uint given = max(values.at[j] & ~SIGN, origin.at[j] & ~SIGN);
        peaks = max(peaks, uvec2(magnitude(residual(j)), given));
    }
    peaks = team_max(peaks.xyxy).xy;
    bool bad = peaks.x > magnitude(LARGEST) || !is_finite(peaks.y) ||
               magnitude(offset) > magnitude(args.plain != 0 ? LARGEST * LARGEST : LARGEST) ||
               (l2 && peaks.y != 0 && peaks.y < magnitude(SMALLEST));
    int exponent = scale_of(peaks.x);
    shrink = power_of_two(-exponent);

    float square = 0;
    for (uint j = lane; j < dim; j += LANES)
        square += residual(j) * residual(j);
    square = team_sum(vec4(square)).x;
    bad = bad || times_power(sqrt(square), exponent) > magnitude(LARGEST);

    vec3 best = choose_step(sqrt(square / float(args.dim)), uintBitsToFloat(peaks.x) * shrink);
    uint factor =
        (times_power(best.y > 0 ? square / best.y : 0, exponent) + (1u << 10)) >> 11 << 12;
    float scale = uintBitsToFloat(times_power(grid_scale(factor), -exponent));
    float missed = write_codes(best.x, scale), grow = power_of_two(exponent);
    float error = row_error(missed * grow, scale * sqrt(best.z) * grow, offset);
    if (!busy || lane != 0)
        return;
    codes.at[CODE_WORDS] = l2 ? times_power(square, 2 * exponent) : floatBitsToUint(offset);
    codes.at[CODE_WORDS + 1] = factor | (magnitude(error) + (1u << 19) - 1) >> 19;
    if (bad && present(args.bad))
        atomicMin(Words(args.bad).at[0], item);
}

#endif
