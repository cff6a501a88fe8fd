#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x_id = 0) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference) readonly buffer Arguments { Words from, to; uint scale, groups[2]; };
layout(push_constant) uniform Launch { Arguments c; };

void main()
{
    uvec3 id = gl_WorkGroupID;
    uint group = (id.z * c.groups[1] + id.y) * c.groups[0] + id.x;
    uint at = group * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    c.to.at[at] = c.scale * c.from.at[at] + id.z;
}
