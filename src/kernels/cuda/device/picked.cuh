/* Multiplying vectors that are picked one by one from narrow matrices.
 *
 * A group takes up to 128 queries against any number of rows, 128 rows and 64 dimensions to a step.
 * Each of its 8 warps owns 16 queries. A stage holds a step's queries, then its rows, 128 bytes to
 * each, with chunk c of vector v in place c ^ v % 8: the order that wgmma calls the 128-byte
 * swizzle, and one in which neither the copies nor ldmatrix meet a bank conflict. Two groups share
 * a multiprocessor, so that one multiplies while the other goes through its scores. */
#pragma once

#include "fragments.cuh"

namespace picked
{

constexpr int TILE = VS_PICKED_TILE, VECTOR_BYTES = VS_PICKED_CHUNKS * VS_CHUNK_BYTES;
constexpr int HALF_BYTES = TILE * VECTOR_BYTES;
using Scores = Fragments<1, TILE / 8>;

/* number(i) is the i-th vector's row in the matrix. Rows may have a chunk less than queries. */
template <class Number> struct Vectors {
    const void *matrix;
    int tile_rows, chunks, count;
    Number number;
};

template <class Number>
INLINE Vectors<Number> vectors(const void *matrix, int tile_rows, int chunks, int count,
                               Number number)
{
    return {matrix, tile_rows, chunks, count, number};
}

INLINE unsigned place(int vector, int chunk)
{
    return vector * VECTOR_BYTES + (chunk ^ vector % 8) * VS_CHUNK_BYTES;
}

/* Zeros unless `real`. */
INLINE void copy_chunk(unsigned to, const uint4 *from, bool real)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(real ? 16 : 0)
                 : "memory");
#else
    *(uint4 *)__cvta_shared_to_generic(to) = real ? __ldg(from) : uint4{};
#endif
}

INLINE void commit_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

INLINE void await_copies(bool all)
{
#if __CUDA_ARCH__ >= 800
    if (all)
        asm volatile("cp.async.wait_group 0;" ::: "memory");
    else
        asm volatile("cp.async.wait_group 1;" ::: "memory");
#endif
}

/* The places of vectors past the last keep whatever they held, and give scores that mean nothing.
 */
template <class Number>
INLINE void copy_vectors(unsigned to, const Vectors<Number> &from, int first, int chunk)
{
    int own = threadIdx.x % VS_PICKED_CHUNKS;
    bool real = chunk + own < from.chunks;
    const uint4 *column = (const uint4 *)from.matrix + (real ? chunk + own : 0) * from.tile_rows;
#pragma unroll
    for (int i = 0; i < TILE; i += VS_THREADS / VS_PICKED_CHUNKS) {
        int vector = i + threadIdx.x / VS_PICKED_CHUNKS;
        if (first + vector < from.count)
            copy_chunk(
                to + place(vector, own),
                column + narrow_index(from.number(first + vector), 0, from.chunks, from.tile_rows),
                real);
    }
}

struct ByWarp {
    static constexpr int QUERIES = 16; /* That multiply together. */

    static INLINE void publish()
    {
    }

    static INLINE void multiply(Scores &scores, unsigned stage, int warp, int chunks, bool first)
    {
#pragma unroll
        for (int i = 0; i < 4 * TILE / 8 && first; i++)
            scores[0][i / 4][i % 4] = 0;
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk += 2) {
            unsigned own = stage + place(lane_id() % 16, chunk + lane_id() / 16);
            uint4 queries = load_matrices(own + 16 * warp * VECTOR_BYTES);
#pragma unroll
            for (int n = 0; n < TILE / 8; n += 2) {
                uint4 rows = load_matrices(own + HALF_BYTES + 8 * n * VECTOR_BYTES);
                multiply_fragment(scores[0][n], queries, rows.x, rows.z);
                multiply_fragment(scores[0][n + 1], queries, rows.y, rows.w);
            }
        }
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct ByWarpgroup {
    static constexpr int QUERIES = 64;

    /* The tensor cores read shared memory through another proxy than the copies wrote it. */
    static INLINE void publish()
    {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    /* The swizzle, the bytes to the next 8 vectors, and the start. */
    static INLINE uint64_t describe(unsigned address)
    {
        return (uint64_t)1 << 62 | (uint64_t)(8 * VECTOR_BYTES / 16) << 32 | 1 << 16 |
               (address & 0x3ffff) / 16;
    }

    static INLINE void multiply(Scores &s, unsigned stage, int warp, int, bool first)
    {
        uint64_t queries = describe(stage + warp / 4 * QUERIES * VECTOR_BYTES);
        uint64_t rows = describe(stage + HALF_BYTES);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int chunk = 0; chunk < VS_PICKED_CHUNKS; chunk += 2)
            asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
                         "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64_OPERANDS
                         "}, %64, %65, add, 1, 1, 0, 0; }"
                         : SIXTEEN_FRAGMENTS(0)
                         : "l"(queries + chunk), "l"(rows + chunk),
                           "r"((int)(chunk > 0 || !first)));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN_FRAGMENTS(0)::"memory");
    }
};
#endif

/* Calls take(scores, row) for each tile, whose first row that is, in each warp that has a query.
 * `memory` is shared, with room to align the stages. The group must meet at a barrier between two
 * calls. */
template <class Multiplier, class Queries, class Rows, class Take>
INLINE void sweep(void *memory, int stages, const Queries &queries, const Rows &rows, Take take)
{
    unsigned start =
        (shared_address(memory) + VS_PICKED_ALIGNMENT - 1) & ~(VS_PICKED_ALIGNMENT - 1u);
    /* The shuffle tells the compiler that a whole warp has this value. */
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    bool idle = 16 * warp / Multiplier::QUERIES * Multiplier::QUERIES >= queries.count;
    int chunks = queries.chunks, next_row = 0, next_chunk = 0, next_stage = 0, stage = 0;
    auto copy_next = [&] {
        unsigned to = start + next_stage * VS_PICKED_STAGE_BYTES;
        if (next_row < rows.count) {
            copy_vectors(to + HALF_BYTES, rows, next_row, next_chunk);
            copy_vectors(to, queries, 0, next_chunk);
        }
        commit_copies();
        next_stage = next_stage + 1 == stages ? 0 : next_stage + 1;
        next_chunk += VS_PICKED_CHUNKS;
        if (next_chunk >= chunks) {
            next_chunk = 0;
            next_row += TILE;
        }
    };

#pragma unroll 1
    for (int ahead = 0; ahead < max(stages - 1, 1); ahead++)
        copy_next();
    Scores scores = {};
    for (int row = 0; row < rows.count; row += TILE) {
        for (int chunk = 0; chunk < chunks; chunk += VS_PICKED_CHUNKS) {
            await_copies(stages < VS_PICKED_MAX_STAGES);
            Multiplier::publish();
            __syncthreads();
            if (stages > 1)
                copy_next();
            if (!idle)
                Multiplier::multiply(scores, start + stage * VS_PICKED_STAGE_BYTES, warp,
                                     min(chunks - chunk, (int)VS_PICKED_CHUNKS), chunk == 0);
            stage = stage + 1 == stages ? 0 : stage + 1;
            if (stages == 1) {
                __syncthreads();
                copy_next();
            }
        }
        if (16 * warp < queries.count)
            take(scores, row);
    }
}

} // namespace picked
