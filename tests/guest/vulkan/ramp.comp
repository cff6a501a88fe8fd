/* Writes floats: element i becomes (first + i) % 1009. With WIDE it counts in float64, which is an
 * optional feature, and adds one half. */
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x_id = 0) in;

layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Floats { float at[]; };
layout(buffer_reference) readonly buffer Arguments { Floats to; uint first, count; };
layout(push_constant) uniform Launch { Arguments c; };

void main()
{
    uint step = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    for (uint i = gl_GlobalInvocationID.x; i < c.count; i += step)
#ifdef WIDE
        c.to.at[i] = float(double((c.first + i) % 1009) + 0.5lf);
#else
        c.to.at[i] = float((c.first + i) % 1009);
#endif
}
