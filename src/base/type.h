/* Reading array elements of any type on the host, including float16 and bfloat16. */
#ifndef VS_BASE_TYPE_H
#define VS_BASE_TYPE_H

#include <string.h>

#include <voisin/array.h>

static inline float vs_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t vs_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float vs_bf16_to_float(uint16_t bits)
{
    return vs_float_from_bits((uint32_t)bits << 16);
}

static inline float vs_f16_to_float(uint16_t bits)
{
    uint32_t exponent = bits >> 10 & 31;
    uint32_t fraction = bits & 1023;
    float size =
        exponent == 0
            ? (float)fraction * 0x1p-24f
            : vs_float_from_bits((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    return bits >> 15 ? -size : size;
}

/* Element `index` of an aligned row. Exact for every type but int64. */
double vs_type_load(voisin_type type, const void *row, int64_t index);

#endif
