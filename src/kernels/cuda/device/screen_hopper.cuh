/* The screen on Hopper.
 *
 * A group takes 192 queries against a slice of the rows. Tiles of 256 rows stream through a ring of
 * stages in shared memory by bulk copies. Three warpgroups own 64 queries each and multiply them by
 * every tile with wgmma; they run freely, so the tensor cores work for two while the third goes
 * through its scores. Queries stay in shared memory where they fit, and otherwise come with each
 * stage. The last warp to finish with a stage starts its next copy: a warp that only loads would
 * leave the others too few registers for 128 scores each.
 *
 * Shared memory: barriers, queues, a ring of biases, resident queries, stages. */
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

/* An unswizzled operand: its start, the bytes to the next chunk, and the bytes to the next 8 rows,
 * each in units of 16. */
INLINE uint64_t describe(unsigned address, int chunk_bytes)
{
    return (uint64_t)(128 / 16) << 32 |
           (unsigned)(chunk_bytes / 16 << 16 | (address & 0x3ffff) / 16);
}

/* Starts 64 queries x 256 rows x 16 dimensions. */
INLINE void multiply(Scores &s, uint64_t queries, uint64_t rows, int accumulate)
{
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" FIRST_64_OPERANDS
                 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, "
                 "%77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "
                 "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, "
                 "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "
                 "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127 "
                 "}, %128, %129, add, 1, 1, 0, 0; }"
                 : SIXTEEN_FRAGMENTS(0), SIXTEEN_FRAGMENTS(16)
                 : "l"(queries), "l"(rows), "r"(accumulate));
}

/* Starts the products of `chunks` chunks as one group. Each count has straight code of its own: in
 * a loop, the compiler would close a group after every instruction. */
template <int MOST>
INLINE void multiply_stage(Scores &s, uint64_t queries, uint64_t rows, int chunks, int accumulate)
{
    if constexpr (MOST > 2) {
        if (chunks < MOST)
            return multiply_stage<MOST - 2>(s, queries, rows, chunks, accumulate);
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int chunk = 0; chunk < MOST; chunk += 2)
        multiply(s, queries + chunk * QUERY_CHUNK_BYTES / 16, rows + chunk * ROW_CHUNK_BYTES / 16,
                 chunk > 0 || accumulate);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Naming the scores keeps the compiler from reading them any earlier. */
INLINE void await_scores(Scores &s)
{
    asm volatile("wgmma.wait_group.sync.aligned 0;"
                 : SIXTEEN_FRAGMENTS(0), SIXTEEN_FRAGMENTS(16)::"memory");
}

struct Barriers {
    uint64_t filled[VS_HOPPER_MAX_STAGES], queries_filled;
    unsigned finished[VS_HOPPER_MAX_STAGES]; /* Warps that are done with the stage. */
};
static_assert(sizeof(Barriers) <= VS_HOPPER_BARRIER_BYTES, "the host sizes shared memory");

/* A stage's worth of one tile. A tile's biases outlive its stages, so they have a ring of their
 * own. One slot more than there are stages is enough: a warp finishes with a stage of the next tile
 * only after it has used them. */
struct Step {
    int tile, chunk, bias_slot;

    INLINE void advance(const vs_pass_args &args)
    {
        chunk += args.stage_chunks;
        if (chunk >= args.chunks) {
            chunk = 0;
            tile++;
            bias_slot = bias_slot == args.stages ? 0 : bias_slot + 1;
        }
    }

    INLINE int bias_offset() const
    {
        return VS_HOPPER_FIXED_BYTES + bias_slot * BIAS_BYTES;
    }
};

/* Every warp follows the same steps through the ring. */
struct Pipeline {
    const vs_pass_args &args;
    int teams, end_tile;
    Step now, ahead; /* To be multiplied next, and to be copied next. */
    int stage = 0, parity = 0;

    static INLINE Barriers &barriers()
    {
        return *(Barriers *)dynamic_shared;
    }

    INLINE unsigned resident(int team) const
    {
        return shared_address(dynamic_shared) + VS_HOPPER_FIXED_BYTES +
               (args.stages + 1) * BIAS_BYTES +
               (args.resident ? team * args.chunks * QUERY_CHUNK_BYTES : 0);
    }

    INLINE unsigned rows(int which) const
    {
        int streamed = args.resident ? 0 : VS_HOPPER_TEAMS * QUERY_CHUNK_BYTES;
        return resident(VS_HOPPER_TEAMS) + which * args.stage_chunks * (ROW_CHUNK_BYTES + streamed);
    }

    /* Where a team's queries are, from `chunk`, the stage's first. */
    INLINE unsigned queries(int which, int team, int chunk) const
    {
        return args.resident
                   ? resident(team) + chunk * QUERY_CHUNK_BYTES
                   : rows(which) + args.stage_chunks * (ROW_CHUNK_BYTES + team * QUERY_CHUNK_BYTES);
    }

    INLINE void copy_queries(int which, int chunk, int chunks, unsigned barrier) const
    {
#pragma unroll 1
        for (int team = 0; team < teams; team++) {
            size_t tile = blockIdx.x * VS_HOPPER_TEAMS + team;
            bulk_copy(queries(which, team, chunk),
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
        int chunk_bytes = ROW_CHUNK_BYTES + (args.resident ? 0 : teams * QUERY_CHUNK_BYTES);
        unsigned filled = shared_address(&barriers().filled[which]);
        barrier_expect(filled, chunks * chunk_bytes + (ahead.chunk == 0 ? BIAS_BYTES : 0));
        bulk_copy(rows(which),
                  (const char *)args.rows + (tile * args.chunks + ahead.chunk) * ROW_CHUNK_BYTES,
                  chunks * ROW_CHUNK_BYTES, filled);
        if (ahead.chunk == 0)
            bulk_copy(shared_address(dynamic_shared) + ahead.bias_offset(),
                      args.bias + tile * VS_ROW_TILE, BIAS_BYTES, filled);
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
                barrier_expect(queries_filled, teams * args.chunks * QUERY_CHUNK_BYTES);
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
        unsigned last = 4 * teams - 1;
        if (lane_id() == 0 && atomicInc(&barriers().finished[which], last) == last)
            copy_ahead(which);
        __syncwarp();
        ahead.advance(args);
    }

    INLINE void multiply_tile(int team, Scores &scores)
    {
        int previous = 0;
        do {
            int chunks = min(args.stage_chunks, args.chunks - now.chunk);
            uint64_t left = describe(queries(stage, team, now.chunk), QUERY_CHUNK_BYTES);
            uint64_t right = describe(rows(stage), ROW_CHUNK_BYTES);
            barrier_wait(shared_address(&barriers().filled[stage]), parity);
            multiply_stage<VS_HOPPER_STAGE_CHUNKS>(scores, left, right, chunks, now.chunk);
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (now.chunk > 0)
                finish_with(previous);
            previous = stage;
            now.advance(args);
            if (++stage == args.stages) {
                stage = 0;
                parity ^= 1;
            }
        } while (now.chunk > 0);
        await_scores(scores);
        finish_with(previous);
    }
};

/* make(warp, query) gives what takes the scores of a warp, whose first query that is. */
template <class Make> INLINE void pass(const vs_pass_args &args, Make make)
{
    /* The shuffle tells the compiler that a whole warp has this value. */
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), team = warp / 4;
    int queries = args.count - blockIdx.x * VS_HOPPER_QUERIES;
    int teams = min((queries + VS_QUERY_TILE - 1) / VS_QUERY_TILE, (int)VS_HOPPER_TEAMS);
    Step first = {(int)blockIdx.y * args.slice_tiles};
    Pipeline ring = {args, teams, min(first.tile + args.slice_tiles, args.tiles), first, first};
    ring.start();
    if (team >= teams)
        return;

    auto taker = make(warp, blockIdx.x * VS_HOPPER_QUERIES + 16 * warp);
    Scores scores = {};
    while (ring.now.tile < ring.end_tile) {
        unsigned row = ring.now.tile * VS_ROW_TILE;
        const float2 *bias = (float2 *)(dynamic_shared + ring.now.bias_offset()) + lane_id() % 4;
        ring.multiply_tile(team, scores);
        taker.take(scores, row, [&](int n) { return bias[4 * n]; });
    }
    taker.finish();
}

template <bool SAMPLE> INLINE void collect(const vs_pass_args &args)
{
    if (is_made(args.choice))
        return;
    Queue *queues = (Queue *)(dynamic_shared + VS_HOPPER_BARRIER_BYTES);
    pass(args,
         [&](int warp, int query) { return Collector<1, 32, SAMPLE>(args, queues[warp], query); });
}

} // namespace hopper

KERNEL __launch_bounds__(VS_HOPPER_THREADS, 1) vs_hopper_sample(const vs_pass_args args)
{
    hopper::collect<true>(args);
}

KERNEL __launch_bounds__(VS_HOPPER_THREADS, 1) vs_hopper_scan(const vs_pass_args args)
{
    hopper::collect<false>(args);
}
