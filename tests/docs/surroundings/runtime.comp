/* Fills the second range with floats that rise by a constant. */
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_GOOGLE_include_directive : require

#define motion_constants float
#include "modules-and-images-3.inc"

void main()
{
    uint at = gl_WorkGroupID.x;
    arguments.total.at[at] = floatBitsToUint(at * arguments.c);
}
