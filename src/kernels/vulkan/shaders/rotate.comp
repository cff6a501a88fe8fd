#version 460
/* Rotates rows and queries for grid codes, as kernels/grid.h specifies. A team takes one vector,
 * and divides it by a power of two meanwhile, so that nothing overflows or underflows. The vector
 * is kept in shared memory if it fits, and otherwise in the output. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_rotate_args
#include "common.glsl"
#include "element.glsl"
#include "real.glsl"
#include "hash.glsl"
#include "grid.glsl"
#include "team.glsl"

const uint SHARED_VALUES = 3072;
/* A lower unit could make a key subnormal. Such a query's score is all slack in any case. */
const int LEAST_UNIT = -800;
const float ROOT_HALF = 0.70710678118654752;

layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Vector { uint at[]; };

shared uint values[SHARED_VALUES];
Vector vector;
uint start;

#define IN_SHARED (args.dim <= SHARED_VALUES)

float get(uint j)
{
    return uintBitsToFloat(IN_SHARED ? values[start + j] : vector.at[j]);
}

void set(uint j, float value)
{
    if (IN_SHARED)
        values[start + j] = floatBitsToUint(value);
    else
        vector.at[j] = floatBitsToUint(value);
}

void wait_for_team()
{
    if (!IN_SHARED)
        memoryBarrierBuffer();
    barrier();
}

void butterfly(uint low, uint high, float factor)
{
    float a = get(low), b = get(high);
    precise float sum = (a + b) * factor, difference = (a - b) * factor;
    set(low, sum);
    set(high, difference);
}

void flip_signs(uint turn)
{
    for (uint j = lane; j < dim; j += LANES)
        set(j,
            uintBitsToFloat(floatBitsToUint(get(j)) ^ draw_hash(turn + 1, j / 32) >> j % 32 << 31));
    wait_for_team();
}

void transform(uint turn)
{
    int stages = findMSB(args.dim);
    uint size = 1u << stages, first = turn % 2 * (args.dim - size);
    float factor = power_of_two(-(stages / 2)) * (stages % 2 != 0 ? ROOT_HALF : 1.0);
    for (uint span = 1; span < size; span *= 2) {
        for (uint pair = lane; pair < min(size / 2, dim); pair += LANES) {
            uint low = first + pair + (pair & -span);
            butterfly(low, low + span, 2 * span == size ? factor : 1.0);
        }
        wait_for_team();
    }
}

void mix_halves()
{
    for (uint j = lane; j < (bitCount(dim) == 1 ? 0 : dim / 2); j += LANES)
        butterfly(j, j + (dim + 1) / 2, ROOT_HALF);
    wait_for_team();
}

Real load(uint j)
{
    return real_of_double(load_double(args.from, item, j));
}

void main()
{
    bool busy = join_team();
    vector = Vector(advance(args.to, item, args.to_stride));
    start = me / LANES * args.dim;

    uint highest = 0;
    for (uint j = lane; j < dim; j += LANES)
        highest = max(highest, uint(load(j).exponent - ZERO_EXPONENT));
    highest = team_max(uvec4(highest)).x;
    int exponent = highest == 0 ? 0 : int(highest) + ZERO_EXPONENT;

    float square = 0;
    for (uint j = lane; j < dim; j += LANES) {
        Real real = load(j);
        int below = real.exponent - exponent - 31;
        float size = below < -126 ? 0 : float(real.mantissa.y) * power_of_two(below);
        set(j, real.sign != 0 ? -size : size);
        square += size * size;
    }
    float factor = 1;
    if (args.scaling == VS_SCALE_TO_UNIT_LENGTH) {
        factor = inversesqrt(max(team_sum(vec4(square)).x, 1.0));
        exponent = 0;
    } else if (args.scaling == VS_SCALE_BY_UNIT) {
        int unit = max(exponent, LEAST_UNIT);
        exponent -= unit;
        if (busy && lane == 0)
            Words(advance(args.units, item, args.to_stride)).at[0] = unit;
    }
    wait_for_team();

    for (uint i = 0; i < 3 * args.rounds; i++) {
        uint stage = args.inverse != 0 ? 3 * args.rounds - 1 - i : i;
        if (stage % 3 == 0)
            flip_signs(stage / 3);
        else if (stage % 3 == 1)
            transform(stage / 3);
        else
            mix_halves();
    }
    for (uint j = lane; j < dim; j += LANES)
        vector.at[j] = times_power(get(j) * factor, exponent);
}
