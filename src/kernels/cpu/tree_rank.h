/* A rank: a squared distance and a tag in one float64, which compares as the pair does.
 *
 * The distance is multiplied by 2^64, which is exact and leaves none subnormal, and is then rounded
 * as by vs_round_key. That clears the low 29 bits for the tag. */
#ifndef VS_KERNELS_CPU_TREE_RANK_H
#define VS_KERNELS_CPU_TREE_RANK_H

#include "kernels/cpu/tree.h"

#define VS_RANK_SCALE 0x1p64
#define VS_TAG_MASK (((uint64_t)1 << VS_TAG_BITS) - 1)

/* Above the rank of any row, and below that of a box at VS_NOWHERE. */
#define VS_RANK_LIMIT 0x1p500

/* Rounds the bits of a float64, or a vector of them, to nearest with ties to even. */
#define VS_RANK_ROUND(bits)                                                                        \
    (((bits) + VS_TAG_MASK / 2 + ((bits) >> VS_TAG_BITS & 1)) & ~VS_TAG_MASK)

VS_INLINE uint64_t vs_rank_bits(double rank)
{
    uint64_t bits;
    memcpy(&bits, &rank, sizeof bits);
    return bits;
}

VS_INLINE double vs_rank_from_bits(uint64_t bits)
{
    double rank;
    memcpy(&rank, &bits, sizeof rank);
    return rank;
}

/* An infinite distance takes the tag 0, and stays infinite. */
VS_INLINE double vs_rank_of(double distance, uint32_t tag)
{
    uint64_t bits = vs_rank_bits(distance * VS_RANK_SCALE);
    return vs_rank_from_bits(VS_RANK_ROUND(bits) | tag);
}

/* vs_round_key of the distance. */
VS_INLINE double vs_rank_key(double rank)
{
    return vs_rank_from_bits(vs_rank_bits(rank) & ~VS_TAG_MASK) * (1 / VS_RANK_SCALE);
}

VS_INLINE uint32_t vs_rank_tag(double rank)
{
    return (uint32_t)(vs_rank_bits(rank) & VS_TAG_MASK);
}

#endif
