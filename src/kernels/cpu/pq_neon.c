/* The kernels for product-quantised codes with NEON. */
#include "kernels/cpu/pq_level.h"

#ifdef __aarch64__

#include <arm_neon.h>

#define TARGET
#define LANES 4

#include "kernels/cpu/pq_kernels.h"

VS_INLINE floats fused(floats a, floats b, floats c)
{
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

VS_INLINE words lower(words a, words b)
{
    return (words)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

VS_INLINE bool any(words values)
{
    return vmaxvq_u32((uint32x4_t)values) != 0;
}

VS_INLINE floats widen(const uint8_t *bytes)
{
    uint8x8_t four = vreinterpret_u8_s32(vdup_n_s32(vs_load_word(bytes)));
    return (floats)vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(four))));
}

VS_INLINE octets pick(const uint8_t *table, octets codes)
{
    return (octets)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

const vs_pq_level vs_pq_neon = VS_PQ_KERNELS(weigh, look_up_slabs);

#endif
