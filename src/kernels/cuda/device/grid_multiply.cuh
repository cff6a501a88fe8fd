/* The products of a warp's 32 rows of grid codes and up to 64 queries in shared memory. The codes
 * are unpacked from global memory straight into the int8 operands of mma.sync or, on Hopper, of
 * wgmma.
 *
 * Lane 4g + t holds rows g, g + 8, g + 16 and g + 24. Of each 8 queries it ends up with the
 * products of queries 2t and 2t + 1. In each step it unpacks dimensions 16t to 16t + 15, so the
 * order of dimensions within an instruction is not the natural one, and the queries must match it:
 *
 *   - For mma.sync a query's codes are in order, and a lane loads its own 16.
 *   - For wgmma they are [step][chunk][query][t][4], where chunk c has dimensions 16t + 4c on. */
#pragma once

#include "grid_score.cuh"

namespace grid
{

constexpr int OCTETS = VS_GRID_QUERIES / 8, LANE_ROWS = 4;

using Sums = int[OCTETS][LANE_ROWS][2];
using Operands = uint2[LANE_ROWS][2]; /* [row][half of the step]. */

/* Multiplies 16 rows by 8 queries in 32 dimensions. `upper` and `lower` are rows g and g + 8. */
INLINE void multiply(int (&upper)[2], int (&lower)[2], uint2 a_upper, uint2 a_lower, uint2 b)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
        : "r"(a_upper.x), "r"(a_lower.x), "r"(a_upper.y), "r"(a_lower.y), "r"(b.x), "r"(b.y));
#else
    auto quarter = [](int(&sums)[2], unsigned a, unsigned b) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[0]), "+r"(sums[1])
            : "r"(a), "r"(b));
    };
    quarter(upper, a_upper.x, b.x);
    quarter(lower, a_lower.x, b.x);
    quarter(upper, a_upper.y, b.y);
    quarter(lower, a_lower.y, b.y);
#endif
}

INLINE void multiply_by_warp(const Operands &a, const int8_t *queries, int pitch, int step,
                             int octets, Sums &sums)
{
    queries += lane_id() / 4 * pitch + lane_id() % 4 * 16 + step * VS_GRID_STEP;
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        if (octet >= octets)
            break;
        uint4 b = *(const uint4 *)(queries + octet * 8 * pitch);
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r += 2)
                multiply(sums[octet][r], sums[octet][r + 1], a[r][half], a[r + 1][half],
                         half ? uint2{b.z, b.w} : uint2{b.x, b.y});
        }
    }
}

#define OCTET(i, r) "+r"(s[i][r][0]), "+r"(s[i][r][1]), "+r"(s[i][r + 1][0]), "+r"(s[i][r + 1][1])
#define ALL_OCTETS(r)                                                                              \
    OCTET(0, r), OCTET(1, r), OCTET(2, r), OCTET(3, r), OCTET(4, r), OCTET(5, r), OCTET(6, r),     \
        OCTET(7, r)

/* All four warps of a warpgroup call this together. */
INLINE void multiply_by_warpgroup(Operands &a, const int8_t *queries, int step, Sums &s)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int CHUNK_BYTES = VS_GRID_QUERIES * 16;
    /* The unpacking must not sink below the fence. */
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++)
        asm volatile("" : "+r"(a[r][0].x), "+r"(a[r][0].y), "+r"(a[r][1].x), "+r"(a[r][1].y));
    asm volatile("wgmma.fence.sync.aligned;" : ALL_OCTETS(0), ALL_OCTETS(2)::"memory");
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int half = i / 2, r = i % 2 * 2;
        uint64_t b =
            describe(shared_address(queries) + (4 * step + 2 * half) * CHUNK_BYTES, CHUNK_BYTES);
        asm volatile(
            "{ .reg .pred add; setp.eq.b32 add, 0, 0;\n"
            "wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.s8 "
            "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
            "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
            "{%32, %33, %34, %35}, %36, add; }"
            : ALL_OCTETS(r)
            : "r"(a[r][half].x), "r"(a[r + 1][half].x), "r"(a[r][half].y), "r"(a[r + 1][half].y),
              "l"(b));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_OCTETS(0), ALL_OCTETS(2)::"memory");
#endif
}

#undef OCTET
#undef ALL_OCTETS

/* The next step's codes are loaded while this step's are multiplied. */
template <bool HOPPER, class Codes>
INLINE void multiply_rows(const vs_cuda_grid_args &args, const int (&rows)[LANE_ROWS], int octets,
                          const int8_t *queries, Sums &sums)
{
    int words = vs_grid_words(args.grid), steps = (args.grid.dim - 1) / VS_GRID_STEP + 1;
    Codes next[LANE_ROWS];
    const uint32_t *codes[LANE_ROWS];
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++)
        codes[r] = codes_of(args, rows[r]);
    auto load = [&](int step) {
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++)
            next[r].load(codes[r], words, step);
    };
    load(0);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        Operands a;
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            a[r][0] = {next[r].four(0), next[r].four(1)};
            a[r][1] = {next[r].four(2), next[r].four(3)};
        }
        if (step + 1 < steps)
            load(step + 1);
        if (HOPPER)
            multiply_by_warpgroup(a, queries, step, sums);
        else
            multiply_by_warp(a, queries, args.pitch, step, octets, sums);
    }
}

} // namespace grid
