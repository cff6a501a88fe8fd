#version 460
/* Gives each point of an `assign` the lower bound of its hinted centroid, in place of the highest
 * lower bound of all. Each thread takes one point. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_assign_args
#include "common.glsl"
#include "int8.glsl"

void main()
{
    uint point = gl_GlobalInvocationID.x, quads = quads_of(args.dim), quad = 1;
    if (point >= args.count)
        return;
    Quads q = Quads(advance(args.points, point, 16 * quads));
    Quads x = Quads(advance(args.rows, WORD(args.labels, point), 16 * quads));
    ivec4 sums = ivec4(0);
    do {
        ivec4 a = ivec4(q.at[quad]), b = ivec4(x.at[quad]);
        [[unroll]] for (int bit = 0; bit < 32; bit += 8)
            sums += bitfieldExtract(a, bit, 8) * bitfieldExtract(b, bit, 8);
    } while (++quad < quads);
    vec4 terms = uintBitsToFloat(x.at[0]);
    float sum = float(sums.x + sums.y + sums.z + sums.w);
    Words(q).at[WORD_THRESHOLD] =
        floatBitsToUint(fma(sum * terms.x, uintBitsToFloat(q.at[0].x), terms.y - terms.z));
}
