/* The kernel that the runtime's tests launch: out = scale * in + the group's last coordinate. */
#ifndef TESTS_CONFORMANCE_AFFINE_H
#define TESTS_CONFORMANCE_AFFINE_H

#include <stdint.h>

#define AFFINE_THREADS 32

typedef struct affine_constants {
    uint32_t scale;
    uint32_t groups[2];
} affine_constants;

#endif
