/* Converts between plain grid codes and FAISS's RaBitQ codes, on the host.
 *
 * FAISS's code starts with the sign of each dimension, from the lowest bit of the first byte on,
 * and two float32 factors. With more than one bit, a third factor follows, then the other bits of
 * each dimension in turn, and then two more factors. */
#ifndef VS_STORE_RABITQ_H
#define VS_STORE_RABITQ_H

#include "kernels/grid.h"

#define VS_RABITQ_MOST_BITS 9

typedef struct vs_rabitq {
    vs_grid grid;
    int bits; /* FAISS's. If they are 9, importing drops the last. */
    bool l2;
} vs_rabitq;

static inline size_t vs_rabitq_sign_bytes(vs_rabitq format)
{
    return ((size_t)format.grid.dim + 7) / 8;
}

#define VS_RABITQ_TOO_LONG "a row is too long for the float32 factors of FAISS's RaBitQ codes"

size_t vs_rabitq_bytes(vs_rabitq format);

/* `origin` is the centroid of the row's list. Returns false if a factor is out of range. */
bool vs_rabitq_import(vs_rabitq format, const float *origin, const uint8_t *code, uint32_t *row);

/* The format's bits are those of its grid. Returns false if importing the code would fail. */
bool vs_rabitq_export(vs_rabitq format, const float *origin, const uint32_t *row, uint8_t *code);

#endif
