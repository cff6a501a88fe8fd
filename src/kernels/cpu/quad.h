/* Vectors of four float32 values, which every processor has. */
#ifndef VS_KERNELS_CPU_QUAD_H
#define VS_KERNELS_CPU_QUAD_H

#include "kernels/cpu/level.h"

typedef float quad __attribute__((vector_size(VS_STEP * sizeof(float))));
typedef int32_t quad_words __attribute__((vector_size(sizeof(quad))));

/* In each lane, `b` unless `a` is lower. */
VS_INLINE quad lower_quad(quad a, quad b)
{
    quad_words lower = a < b;
    return (quad)(((quad_words)a & lower) | ((quad_words)b & ~lower));
}

VS_INLINE float lowest_in_quad(quad all)
{
    all = lower_quad(all, __builtin_shufflevector(all, all, 2, 3, 0, 1));
    return all[0] < all[1] ? all[0] : all[1];
}

VS_INLINE void transpose_quads(quad rows[4])
{
    quad a = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5),
         b = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
    quad c = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7),
         d = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
    rows[0] = __builtin_shufflevector(a, b, 0, 1, 4, 5);
    rows[1] = __builtin_shufflevector(a, b, 2, 3, 6, 7);
    rows[2] = __builtin_shufflevector(c, d, 0, 1, 4, 5);
    rows[3] = __builtin_shufflevector(c, d, 2, 3, 6, 7);
}

#endif
