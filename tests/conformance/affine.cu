#include "affine.h"

extern "C" __global__ void affine(const uint32_t *in, uint32_t *out, affine_constants c)
{
    uint32_t group = (blockIdx.z * c.groups[1] + blockIdx.y) * c.groups[0] + blockIdx.x;
    uint32_t at = group * AFFINE_THREADS + threadIdx.x;
    out[at] = c.scale * in[at] + blockIdx.z;
}
