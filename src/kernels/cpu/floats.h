/* Vectors of LANES float32 values, for the kernels that are written once and compiled for every
 * SIMD level. The including file first defines TARGET, and LANES as 4, 8 or 16. It then defines the
 * five functions that are only declared here. */
#ifndef VS_KERNELS_CPU_FLOATS_H
#define VS_KERNELS_CPU_FLOATS_H

#include "base/checked.h"
#include "kernels/cpu/quad.h"

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t words __attribute__((vector_size(LANES * sizeof(float))));

TARGET VS_INLINE floats higher(floats a, floats b);
/* a * b + sum, fused if the level can. */
TARGET VS_INLINE floats add_product(floats a, floats b, floats sum);
TARGET VS_INLINE float highest(floats all);
/* A mask with a bit for each element that is at or above `floor`. */
TARGET VS_INLINE unsigned at_least(floats all, float floor);
/* Stores the low byte of each element. */
TARGET VS_INLINE void store_bytes(uint8_t *bytes, words all);

TARGET VS_INLINE floats load(const float *values)
{
    floats all;
    memcpy(&all, values, sizeof all);
    return all;
}

TARGET VS_INLINE void store(float *values, floats all)
{
    memcpy(values, &all, sizeof all);
}

/* Zeros all but the last `count` elements. */
TARGET VS_INLINE floats keep_last(floats all, int count)
{
    static const int32_t numbers[] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    words after;
    memcpy(&after, numbers + VS_COUNT(numbers) - LANES, sizeof after);
    return (floats)((words)all & (after < count));
}

/* Adds the vector's groups of four elements together, element by element. */
TARGET VS_INLINE quad fold_steps(floats all)
{
    union {
        floats all;
        quad steps[LANES / VS_STEP];
    } parts = {all};
    VS_UNROLL
    for (int width = LANES / VS_STEP / 2; width > 0; width /= 2) {
        VS_UNROLL
        for (int i = 0; i < width; i++)
            parts.steps[i] += parts.steps[i + width];
    }
    return parts.steps[0];
}

TARGET VS_INLINE float fold_floats(floats all)
{
    quad sums = fold_steps(all);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

#endif
