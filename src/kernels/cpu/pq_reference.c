/* The kernels for product-quantised codes in portable C. */
#define TARGET
#define LANES 4

#include "kernels/cpu/pq_kernels.h"

VS_INLINE floats fused(floats a, floats b, floats c)
{
    return a * b + c;
}

VS_INLINE words lower(words a, words b)
{
    return (a & (a < b)) | (b & ~(a < b));
}

VS_INLINE bool any(words values)
{
    return (values[0] | values[1] | values[2] | values[3]) != 0;
}

VS_INLINE floats widen(const uint8_t *bytes)
{
    return (floats){bytes[0], bytes[1], bytes[2], bytes[3]};
}

VS_INLINE octets pick(const uint8_t *table, octets codes)
{
    octets picked = {0};
    VS_UNROLL
    for (size_t i = 0; i < sizeof picked; i++)
        picked[i] = table[codes[i]];
    return picked;
}

const vs_pq_level vs_pq_reference = VS_PQ_KERNELS(weigh, look_up_slabs);
