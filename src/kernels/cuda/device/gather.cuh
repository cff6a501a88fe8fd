/* Tensor-core products of vectors that are gathered one by one, for IVF lists, sparse filters and
 * `assign`.
 *
 * A block takes up to 128 queries against any number of rows, in steps of 128 rows and 8
 * chunks. Each of its 8 warps owns 16 queries. A stage in shared memory holds a step's queries
 * and then its rows, 128 bytes for each vector, with chunk c of vector v at position c ^ v % 8.
 * That is wgmma's 128-byte swizzle, and it spares both the copies and ldmatrix any bank conflict.
 * Two blocks share a multiprocessor, so that one multiplies while the other processes its
 * scores. */
#pragma once

#include "fragments.cuh"
#include "row.cuh"

namespace gather
{

constexpr int TILE = VS_GATHER_TILE, VECTOR_BYTES = VS_GATHER_CHUNKS * VS_CHUNK_BYTES;
constexpr int HALF_BYTES = TILE * VECTOR_BYTES;
using Scores = Fragments<1, TILE / 8>;

/* The vectors to gather: vector i is row number(i) of the matrix. Rows may have one chunk fewer
 * than queries. */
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

INLINE unsigned offset_of(int vector, int chunk)
{
    return vector * VECTOR_BYTES + (chunk ^ vector % 8) * VS_CHUNK_BYTES;
}

/* Copies one chunk to shared memory, or writes zeros unless `real`. */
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

/* The shared memory of vectors past the last is left as it was, so their scores are meaningless. */
template <class Number>
INLINE void copy_vectors(unsigned to, const Vectors<Number> &from, int first, int chunk)
{
    int own = threadIdx.x % VS_GATHER_CHUNKS;
    bool real = chunk + own < from.chunks;
    const uint4 *column = (const uint4 *)from.matrix + (real ? chunk + own : 0) * from.tile_rows;
#pragma unroll
    for (int i = 0; i < TILE; i += VS_THREADS / VS_GATHER_CHUNKS) {
        int vector = i + threadIdx.x / VS_GATHER_CHUNKS;
        if (first + vector < from.count)
            copy_chunk(to + offset_of(vector, own),
                       column +
                           chunk_index(from.number(first + vector), 0, from.chunks, from.tile_rows),
                       real);
    }
}

/* Product-quantised rows to gather, which are decoded on their way to shared memory. */
struct CodedRows {
    const vs_cuda_rows &base;
    const int *numbers;
    int count;
};

/* Decodes this thread's chunk of four rows, in runs of RUN values that each lie in one part. Rows
 * past the last repeat it, and columns past the last are zeros. So no load depends on a branch, and
 * many are in flight. */
template <int RUN> INLINE void decode_rows(unsigned to, const CodedRows &from, int first, int chunk)
{
    struct __align__(4 * RUN) Run
    {
        float values[RUN];
    };
    const vs_cuda_rows &base = from.base;
    int own = threadIdx.x % VS_GATHER_CHUNKS, column = (chunk + own) * VS_CHUNK_DIMS;
#pragma unroll(RUN)
    for (int i = 0; i < TILE; i += VS_THREADS / VS_GATHER_CHUNKS) {
        int vector = i + threadIdx.x / VS_GATHER_CHUNKS;
        const char *codes =
            row_of<char>(base.stored, from.numbers[min(first + vector, from.count - 1)]);
        float values[VS_CHUNK_DIMS];
#pragma unroll
        for (int j = 0; j < VS_CHUNK_DIMS; j += RUN) {
            Run run =
                *(const Run *)entry_at(base.book, base.dim, codes, min(column + j, base.dim - RUN));
#pragma unroll
            for (int r = 0; r < RUN; r++)
                values[j + r] = run.values[r] * (column + j < base.dim ? base.book.scale : 0);
        }
        uint4 halves;
#pragma unroll
        for (int j = 0; j < VS_CHUNK_DIMS / 2; j++)
            ((__half2 *)&halves)[j] = __floats2half2_rn(values[2 * j], values[2 * j + 1]);
        *(uint4 *)__cvta_shared_to_generic(to + offset_of(vector, own)) = halves;
    }
}

INLINE void copy_vectors(unsigned to, const CodedRows &from, int first, int chunk)
{
    if (from.base.book.width % 4 == 0)
        decode_rows<4>(to, from, first, chunk);
    else if (from.base.book.width % 2 == 0)
        decode_rows<2>(to, from, first, chunk);
    else
        decode_rows<1>(to, from, first, chunk);
}

template <bool INT8> struct ByWarp {
    static constexpr int QUERIES = 16; /* The queries that one instruction multiplies. */
    static constexpr bool INTEGERS = INT8;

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
            unsigned own = stage + offset_of(lane_id() % 16, chunk + lane_id() / 16);
            uint4 queries = load_matrices(own + 16 * warp * VECTOR_BYTES);
#pragma unroll
            for (int n = 0; n < TILE / 8; n += 2) {
                uint4 rows = load_matrices(own + HALF_BYTES + 8 * n * VECTOR_BYTES);
                multiply_chunks<INT8>(scores[0][n], queries, rows.x, rows.z);
                multiply_chunks<INT8>(scores[0][n + 1], queries, rows.y, rows.w);
            }
        }
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct ByWarpgroup {
    static constexpr int QUERIES = 64;
    static constexpr bool INTEGERS = false;

    /* wgmma reads shared memory through the async proxy, and the copies wrote it through the
     * generic one. */
    static INLINE void publish()
    {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    /* The wgmma descriptor: the swizzle mode, the bytes to the next 8 vectors, and the address. */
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
        for (int chunk = 0; chunk < VS_GATHER_CHUNKS; chunk += 2)
            asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
                         "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64_OPERANDS
                         "}, %64, %65, add, 1, 1, 0, 0; }"
                         : SIXTEEN_FRAGMENTS(AS_FLOAT, 0)
                         : "l"(queries + chunk), "l"(rows + chunk),
                           "r"((int)(chunk > 0 || !first)));
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN_FRAGMENTS(AS_FLOAT, 0)::"memory");
    }
};
#endif

/* Multiplies the queries by all the rows. For each tile of rows, every warp that has a query calls
 * take(scores, first_row). `memory` is shared memory, with enough slack to align the stages. There
 * must be a barrier between two calls. */
template <class Multiplier, class Queries, class Rows, class Take>
INLINE void pass(void *memory, int stages, const Queries &queries, const Rows &rows, Take take)
{
    unsigned start =
        (shared_address(memory) + VS_GATHER_ALIGNMENT - 1) & ~(VS_GATHER_ALIGNMENT - 1u);
    /* The shuffle tells the compiler that the value is uniform across the warp. */
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    bool idle = 16 * warp / Multiplier::QUERIES * Multiplier::QUERIES >= queries.count;
    int chunks = queries.chunks, next_row = 0, next_chunk = 0, next_stage = 0, stage = 0;
    auto copy_next = [&] {
        unsigned to = start + next_stage * VS_GATHER_STAGE_BYTES;
        if (next_row < rows.count) {
            copy_vectors(to + HALF_BYTES, rows, next_row, next_chunk);
            copy_vectors(to, queries, 0, next_chunk);
        }
        commit_copies();
        next_stage = next_stage + 1 == stages ? 0 : next_stage + 1;
        next_chunk += VS_GATHER_CHUNKS;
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
        for (int chunk = 0; chunk < chunks; chunk += VS_GATHER_CHUNKS) {
            await_copies(stages < VS_GATHER_MAX_STAGES);
            Multiplier::publish();
            __syncthreads();
            if (stages > 1)
                copy_next();
            if (!idle)
                Multiplier::multiply(scores, start + stage * VS_GATHER_STAGE_BYTES, warp,
                                     min(chunks - chunk, (int)VS_GATHER_CHUNKS), chunk == 0);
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

} // namespace gather
