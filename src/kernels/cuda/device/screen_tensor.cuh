/* The screen on the tensor cores of compute capability 7.5 and later, through mma.sync.
 *
 * A block takes 128 queries and one slice of the rows, a tile of 256 rows at a time. Each of its 8
 * warps owns 64 queries x 64 rows. Steps of 4 chunks alternate between two stages in shared
 * memory, and the next step is fetched into registers while the current one is multiplied. That
 * fits in the 64 KiB of the smallest card, so all cards run the same code, apart from the shape of
 * the instruction. */
#pragma once

#include "collect.cuh"

namespace tensor
{

struct Stage {
    uint4 rows[VS_TENSOR_CHUNKS][VS_ROW_TILE];
    uint4 queries[2][VS_TENSOR_CHUNKS][VS_QUERY_TILE];
};
static_assert(sizeof(Stage) == VS_TENSOR_STAGE_BYTES, "the host sizes shared memory");
using Scores = Fragments<4, 8>;

/* What one thread fetches for a step: one row of each chunk, and one chunk of one query from each
 * of the two query tiles. Chunks past the last are neither fetched nor multiplied. */
struct Fetched {
    uint4 rows[VS_TENSOR_CHUNKS], queries[2];

    INLINE void fetch(const vs_cuda_pass_args &args, int set, size_t tile, int chunk)
    {
        const uint4 *from = (const uint4 *)args.rows + (tile * args.chunks + chunk) * VS_ROW_TILE;
#pragma unroll
        for (int i = 0; i < VS_TENSOR_CHUNKS; i++)
            if (chunk + i < args.chunks)
                rows[i] = __ldg(from + i * VS_ROW_TILE + threadIdx.x);
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (chunk + threadIdx.x / VS_QUERY_TILE < args.chunks)
                queries[i] = __ldg((const uint4 *)args.queries + threadIdx.x +
                                   ((size_t)(2 * set + i) * args.chunks + chunk) * VS_QUERY_TILE);
    }

    INLINE void put(Stage &stage) const
    {
#pragma unroll
        for (int i = 0; i < VS_TENSOR_CHUNKS; i++)
            stage.rows[i][threadIdx.x] = rows[i];
#pragma unroll
        for (int i = 0; i < 2; i++)
            stage.queries[i][threadIdx.x / VS_QUERY_TILE][threadIdx.x % VS_QUERY_TILE] = queries[i];
    }
};

template <int WIDTH> INLINE uint4 load_vectors(const uint4 (*chunks)[WIDTH], int first)
{
    return load_matrices(shared_address(&chunks[lane_id() / 16][first + lane_id() % 16]));
}

template <bool INT8>
INLINE void multiply_step(Scores &scores, const Stage &stage, int chunk, int half, int first_row)
{
    uint4 queries[4];
#pragma unroll
    for (int m = 0; m < 4; m++)
        queries[m] = load_vectors(&stage.queries[half][chunk], 16 * m);
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
        uint4 rows = load_vectors(&stage.rows[chunk], first_row + 8 * n);
#pragma unroll
        for (int m = 0; m < 4; m++) {
            multiply_chunks<INT8>(scores[m][n], queries[m], rows.x, rows.z);
            multiply_chunks<INT8>(scores[m][n + 1], queries[m], rows.y, rows.w);
        }
    }
}

/* As hopper::pass. */
template <bool INT8, class Make>
INLINE void pass(const vs_cuda_pass_args &args, Share share, Make make)
{
    Stage *stages = (Stage *)dynamic_shared;
    int warp = threadIdx.x / 32, half = warp / 4, first_row = warp % 4 * 64;
    int first_query = share.set * VS_TENSOR_QUERIES + half * VS_QUERY_TILE;
    bool idle = first_query >= share.count;
    int first_tile = share.first_tile, end_tile = share.end_tile;
    auto consumer = make(warp, first_query);
    QuerySteps<INT8, 4> query_steps(args, share, first_query);

    Fetched next = {};
    next.fetch(args, share.set, first_tile, 0);
    for (int tile = first_tile, turn = 0; tile < end_tile; tile++) {
        unsigned row = tile * VS_ROW_TILE + first_row;
        float2 bias[8], steps[8];
#pragma unroll
        for (int n = 0; n < 8; n++) {
            bias[n] = __ldg((const float2 *)(args.bias + row) + 4 * n + lane_id() % 4);
            if constexpr (INT8)
                steps[n] = __ldg((const float2 *)(args.row_steps + row) + 4 * n + lane_id() % 4);
        }

        Scores scores = {};
        for (int chunk = 0; chunk < args.chunks; chunk += VS_TENSOR_CHUNKS, turn ^= 1) {
            /* One barrier is enough: every thread finished reading this stage before it passed the
             * previous barrier. */
            next.put(stages[turn]);
            __syncthreads();
            if (chunk + VS_TENSOR_CHUNKS < args.chunks)
                next.fetch(args, share.set, tile, chunk + VS_TENSOR_CHUNKS);
            else if (tile + 1 < end_tile)
                next.fetch(args, share.set, tile + 1, 0);
#pragma unroll
            for (int i = 0; i < VS_TENSOR_CHUNKS; i += 2)
                if (!idle && chunk + i < args.chunks)
                    multiply_step<INT8>(scores, stages[turn], i, half, first_row);
        }
        if (idle)
            continue;
        auto biases = [&](int n) { return bias[n]; };
        if constexpr (INT8)
            scale_and_add_biases(
                scores, query_steps, [&](int n) { return steps[n]; }, biases);
        else
            add_biases(scores, biases);
        consumer.take(scores, row);
    }
    consumer.finish();
}

template <bool INT8, bool SAMPLE> INLINE void collect(const vs_cuda_pass_args &args)
{
    if (uses_sparse(args.sparse) || (!SAMPLE && all_overflowed(args, VS_TENSOR_QUERIES)))
        return;
    Queue *queues = (Queue *)((Stage *)dynamic_shared + 2);
    pass<INT8>(args, Share::of_grid(args), [&](int warp, int query) {
        return Collector<4, 8, SAMPLE>(args, queues[warp], query);
    });
}

template <bool INT8> INLINE void mark(const vs_cuda_mark_args &args)
{
    Share share = Share::of_pending(args, VS_TENSOR_QUERIES);
    if (share.first_tile < share.end_tile)
        pass<INT8>(args.pass, share,
                   [&](int, int query) { return Marker<4, 8>(args.crowd, share.count, query); });
}

} // namespace tensor

SCREEN_KERNELS(tensor, VS_THREADS, , false)
SCREEN_KERNELS(tensor, VS_THREADS, _int8, true)
