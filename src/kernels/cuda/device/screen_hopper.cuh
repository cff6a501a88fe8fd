/* The screen on Hopper.
 *
 * A block takes 192 queries and one slice of the rows. Bulk copies stream tiles of 256 rows through
 * a ring of stages in shared memory. Each of three warpgroups owns 64 queries, and multiplies them
 * by every tile with wgmma. The warpgroups are not synchronised with each other, so two can use the
 * tensor cores while the third processes its scores. The queries stay in shared memory if they fit,
 * and otherwise arrive with each stage.
 *
 * The last warp to finish with a stage starts that stage's next copy. A dedicated producer warp
 * would leave the others too few registers for their 128 scores each.
 *
 * Shared memory holds, in order: barriers, the collectors' queues, a ring of biases, the resident
 * queries, and the stages. */
#pragma once

#include "collect.cuh"

namespace hopper
{

constexpr int ROW_CHUNK_BYTES = VS_ROW_TILE * VS_CHUNK_BYTES;
constexpr int QUERY_CHUNK_BYTES = VS_QUERY_TILE * VS_CHUNK_BYTES;
constexpr int BIAS_BYTES = VS_ROW_TILE * sizeof(float);
using Scores = Fragments<1, 32>;

INLINE void barrier_init(unsigned barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

INLINE void barrier_expect(unsigned barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

INLINE void barrier_wait(unsigned barrier, int parity)
{
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

INLINE void bulk_copy(unsigned to, const void *from, int bytes, unsigned barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

#define ALL_128_OPERANDS                                                                           \
    FIRST_64_OPERANDS                                                                              \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, "                          \
    "%77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "                  \
    "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, "                 \
    "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "                     \
    "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define ALL_FRAGMENTS(AS) SIXTEEN_FRAGMENTS(AS, 0), SIXTEEN_FRAGMENTS(AS, 16)

/* Issues one wgmma, of 64 queries x 256 rows x 2 chunks. Unless ADD, it overwrites the scores. */
template <bool INT8, bool ADD> INLINE void multiply(Scores &s, uint64_t queries, uint64_t rows)
{
    if constexpr (INT8)
        asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {" ALL_128_OPERANDS
                     "}, %128, %129, %130;"
                     : ALL_FRAGMENTS(AS_INTEGER)
                     : "l"(queries), "l"(rows), "n"((int)ADD));
    else
        asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" ALL_128_OPERANDS
                     "}, %128, %129, %130, 1, 1, 0, 0;"
                     : ALL_FRAGMENTS(AS_FLOAT)
                     : "l"(queries), "l"(rows), "n"((int)ADD));
}

/* Issues the products of `chunks` chunks as one wgmma commit group. Each count has its own unrolled
 * code, because in a loop the compiler would end the group after every instruction. */
template <bool INT8, bool ADD, int MOST = VS_HOPPER_STAGE_CHUNKS>
INLINE void multiply_stage(Scores &s, uint64_t queries, uint64_t rows, int chunks)
{
    if constexpr (MOST > 2) {
        if (chunks < MOST)
            return multiply_stage<INT8, ADD, MOST - 2>(s, queries, rows, chunks);
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    multiply<INT8, ADD>(s, queries, rows);
#pragma unroll
    for (int chunk = 2; chunk < MOST; chunk += 2)
        multiply<INT8, true>(s, queries + chunk * QUERY_CHUNK_BYTES / 16,
                             rows + chunk * ROW_CHUNK_BYTES / 16);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Listing the scores as operands stops the compiler from reading them before the wait. */
template <bool INT8> INLINE void await_scores(Scores &s)
{
    if constexpr (INT8)
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_FRAGMENTS(AS_INTEGER)::"memory");
    else
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_FRAGMENTS(AS_FLOAT)::"memory");
}

/* Float16 sums start from their rows' biases, which is faster than adding those afterwards. The
 * assembler merges the two lines' loads of a pair. It must, since shared memory is nearly
 * saturated. */
INLINE void load_biases(Scores &s, unsigned biases)
{
#pragma unroll
    for (int i = 0; i < 64; i++)
        asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                     : "=f"(s[0][i / 2][i % 2 * 2]), "=f"(s[0][i / 2][i % 2 * 2 + 1])
                     : "r"(biases + lane_id() % 4 * 8 + i / 2 * 32)
                     : "memory");
}

struct Barriers {
    uint64_t filled[VS_HOPPER_MAX_STAGES], queries_filled;
    unsigned finished[VS_HOPPER_MAX_STAGES]; /* Warps that are done with the stage. */
};
static_assert(sizeof(Barriers) <= VS_HOPPER_BARRIER_BYTES, "the host sizes shared memory");

/* The part of one tile that fills one stage. A tile's biases are needed after its stages have been
 * reused, so they have their own ring. One more slot than there are stages is enough, because a
 * warp uses a tile's biases before it finishes with any stage of the next tile. */
struct Step {
    int tile, chunk, bias_slot;

    INLINE void advance(const vs_cuda_pass_args &args)
    {
        chunk += args.stage_chunks;
        if (chunk >= args.chunks) {
            chunk = 0;
            tile++;
            bias_slot = bias_slot == args.stages ? 0 : bias_slot + 1;
        }
    }
};

/* The state of the ring. Each warp has its own copy, and all go through the same steps. */
template <bool INT8> struct Pipeline {
    static constexpr int SLOT_BYTES = BIAS_BYTES << INT8; /* For int8, the rows' steps follow. */

    const vs_cuda_pass_args &args;
    int set, warpgroups, end_tile;
    Step now, ahead; /* The next step to multiply, and the next to copy. */
    int stage = 0, parity = 0;

    static INLINE Barriers &barriers()
    {
        return *(Barriers *)dynamic_shared;
    }

    static INLINE char *biases(int slot)
    {
        return dynamic_shared + VS_HOPPER_FIXED_BYTES + slot * SLOT_BYTES;
    }

    INLINE unsigned resident(int warpgroup) const
    {
        return shared_address(biases(args.stages + 1)) +
               (args.resident ? warpgroup * args.chunks * QUERY_CHUNK_BYTES : 0);
    }

    INLINE unsigned rows(int which) const
    {
        int streamed = args.resident ? 0 : VS_HOPPER_WARPGROUPS * QUERY_CHUNK_BYTES;
        return resident(VS_HOPPER_WARPGROUPS) +
               which * args.stage_chunks * (ROW_CHUNK_BYTES + streamed);
    }

    /* The shared address of a warpgroup's queries for stage `which`, whose first chunk is
     * `chunk`. */
    INLINE unsigned queries(int which, int warpgroup, int chunk) const
    {
        return args.resident ? resident(warpgroup) + chunk * QUERY_CHUNK_BYTES
                             : rows(which) + args.stage_chunks *
                                                 (ROW_CHUNK_BYTES + warpgroup * QUERY_CHUNK_BYTES);
    }

    INLINE void copy_queries(int which, int chunk, int chunks, unsigned barrier) const
    {
#pragma unroll 1
        for (int warpgroup = 0; warpgroup < warpgroups; warpgroup++) {
            size_t tile = set * VS_HOPPER_WARPGROUPS + warpgroup;
            bulk_copy(queries(which, warpgroup, chunk),
                      (const char *)args.queries + (tile * args.chunks + chunk) * QUERY_CHUNK_BYTES,
                      chunks * QUERY_CHUNK_BYTES, barrier);
        }
    }

    INLINE void copy_ahead(int which) const
    {
        if (ahead.tile >= end_tile)
            return;
        size_t tile = ahead.tile;
        int chunks = min(args.stage_chunks, args.chunks - ahead.chunk);
        int chunk_bytes = ROW_CHUNK_BYTES + (args.resident ? 0 : warpgroups * QUERY_CHUNK_BYTES);
        unsigned filled = shared_address(&barriers().filled[which]);
        barrier_expect(filled, chunks * chunk_bytes + (ahead.chunk == 0 ? SLOT_BYTES : 0));
        bulk_copy(rows(which),
                  (const char *)args.rows + (tile * args.chunks + ahead.chunk) * ROW_CHUNK_BYTES,
                  chunks * ROW_CHUNK_BYTES, filled);
        unsigned slot = shared_address(biases(ahead.bias_slot));
        if (ahead.chunk == 0)
            bulk_copy(slot, args.bias + tile * VS_ROW_TILE, BIAS_BYTES, filled);
        if (ahead.chunk == 0 && INT8)
            bulk_copy(slot + BIAS_BYTES, args.row_steps + tile * VS_ROW_TILE, BIAS_BYTES, filled);
        if (!args.resident)
            copy_queries(which, ahead.chunk, chunks, filled);
    }

    INLINE void start()
    {
        unsigned queries_filled = shared_address(&barriers().queries_filled);
        if (threadIdx.x == 0) {
            for (int which = 0; which < args.stages; which++) {
                barrier_init(shared_address(&barriers().filled[which]), 1);
                barriers().finished[which] = 0;
            }
            barrier_init(queries_filled, 1);
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            if (args.resident) {
                barrier_expect(queries_filled, warpgroups * args.chunks * QUERY_CHUNK_BYTES);
                copy_queries(0, 0, args.chunks, queries_filled);
            }
        }
#pragma unroll 1
        for (int which = 0; which < args.stages; which++, ahead.advance(args))
            if (threadIdx.x == 0)
                copy_ahead(which);
        __syncthreads();
        if (args.resident)
            barrier_wait(queries_filled, 0);
    }

    INLINE void finish_with(int which)
    {
        unsigned last = 4 * warpgroups - 1;
        if (lane_id() == 0 && atomicInc(&barriers().finished[which], last) == last)
            copy_ahead(which);
        __syncwarp();
        ahead.advance(args);
    }

    /* Returns the stage that it multiplies. */
    template <bool ADD> INLINE int multiply_next(int warpgroup, Scores &scores)
    {
        int which = stage, chunks = min(args.stage_chunks, args.chunks - now.chunk);
        uint64_t left = describe(queries(stage, warpgroup, now.chunk), QUERY_CHUNK_BYTES);
        uint64_t right = describe(rows(stage), ROW_CHUNK_BYTES);
        barrier_wait(shared_address(&barriers().filled[stage]), parity);
        if constexpr (!INT8 && !ADD)
            load_biases(scores, shared_address(biases(now.bias_slot)));
        multiply_stage<INT8, ADD || !INT8>(scores, left, right, chunks);
        now.advance(args);
        if (++stage == args.stages) {
            stage = 0;
            parity ^= 1;
        }
        return which;
    }

    /* The first stage has code of its own, so that the compiler knows the last tile's scores to be
     * dead. */
    INLINE void multiply_tile(int warpgroup, Scores &scores)
    {
        int previous = multiply_next<false>(warpgroup, scores);
        while (now.chunk > 0) {
            int which = multiply_next<true>(warpgroup, scores);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            finish_with(previous);
            previous = which;
        }
        await_scores<INT8>(scores);
        finish_with(previous);
    }
};

/* Multiplies the block's queries by its slice of rows. make(warp, first_query) returns the object
 * that consumes a warp's scores, through its `take` and `finish`. */
template <bool INT8, class Make>
INLINE void pass(const vs_cuda_pass_args &args, Share share, Make make)
{
    /* The shuffle tells the compiler that the value is uniform across the warp. */
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), warpgroup = warp / 4;
    int queries = share.count - share.set * VS_HOPPER_QUERIES;
    int warpgroups = min((queries + VS_QUERY_TILE - 1) / VS_QUERY_TILE, (int)VS_HOPPER_WARPGROUPS);
    Step first = {share.first_tile};
    Pipeline<INT8> ring = {args, share.set, warpgroups, share.end_tile, first, first};
    ring.start();
    if (warpgroup >= warpgroups)
        return;

    int first_query = share.set * VS_HOPPER_QUERIES + 16 * warp;
    auto consumer = make(warp, first_query);
    QuerySteps<INT8, 1> query_steps(args, share, first_query);
    Scores scores = {};
    while (ring.now.tile < ring.end_tile) {
        unsigned row = ring.now.tile * VS_ROW_TILE;
        const float2 *bias = (float2 *)ring.biases(ring.now.bias_slot) + lane_id() % 4;
        ring.multiply_tile(warpgroup, scores);
        if constexpr (INT8)
            scale_and_add_biases(
                scores, query_steps, [&](int n) { return bias[VS_ROW_TILE / 2 + 4 * n]; },
                [&](int n) { return bias[4 * n]; });
        consumer.take(scores, row);
    }
    consumer.finish();
}

template <bool INT8, bool SAMPLE> INLINE void collect(const vs_cuda_pass_args &args)
{
    if (uses_sparse(args.sparse) || (!SAMPLE && all_overflowed(args, VS_HOPPER_QUERIES)))
        return;
    Queue *queues = (Queue *)(dynamic_shared + VS_HOPPER_BARRIER_BYTES);
    pass<INT8>(args, Share::of_grid(args), [&](int warp, int query) {
        return Collector < 1, 32, SAMPLE, !INT8 && !SAMPLE > (args, queues[warp], query);
    });
}

template <bool INT8> INLINE void mark(const vs_cuda_mark_args &args)
{
    Share share = Share::of_pending(args, VS_HOPPER_QUERIES);
    if (share.first_tile < share.end_tile)
        pass<INT8>(args.pass, share,
                   [&](int, int query) { return Marker<1, 32>(args.crowd, share.count, query); });
}

} // namespace hopper

SCREEN_KERNELS(hopper, VS_HOPPER_THREADS, , false)
SCREEN_KERNELS(hopper, VS_HOPPER_THREADS, _int8, true)
