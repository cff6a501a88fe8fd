/* The scan of grid codes on the tensor cores. A block takes an item of work that list_plan.cuh has
 * made: some of a list's queries, and a run of its rows. It quantises up to 64 of those queries
 * into shared memory. Each warp then takes 32 rows at a time, as grid_multiply.cuh describes. */
#pragma once

#include "grid_multiply.cuh"
#include "list_screen.cuh"

namespace grid
{

constexpr int BLOCK_ROWS = 32 * VS_WARPS;

struct QueuedRow {
    int query;
    vs_cuda_candidate candidate;
};

struct TileMemory {
    Pair pairs[VS_GRID_QUERIES];
    QueuedRow queues[VS_WARPS][VS_GRID_QUEUE];
    int item;
    __align__(128) int8_t codes[1]; /* [query][pitch]. */
};
static_assert(offsetof(TileMemory, codes) == VS_GRID_FIXED_BYTES, "the host sizes shared memory");

/* Moves a warp's queue to its queries' candidates. */
__device__ __noinline__ void drain(const QueuedRow *queue, int count,
                                   const vs_query_filter *filters, vs_cuda_probed probed,
                                   uint32_t *counts, vs_cuda_candidate *candidates, int capacity)
{
    __syncwarp();
    for (int i = lane_id(); i < count; i += 32) {
        QueuedRow hit = queue[i];
        if (!is_wanted(filters, probed, hit.query, hit.candidate.row))
            continue;
        hit.candidate.row = number_of(hit.candidate.row);
        unsigned at = atomicAdd(counts + hit.query, 1);
        if (at < capacity)
            candidates[(size_t)hit.query * capacity + at] = hit.candidate;
    }
    __syncwarp();
}

__device__ __noinline__ bool is_refused(const vs_query_filter *filters, int query, int row)
{
    return row < 0 || !passes(filters[query], row);
}

/* Shows the compiler that a value is the same in every lane. It issues wgmma one at a time within
 * any loop that might diverge. */
INLINE int uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* The value from the lane that fetched this lane's r-th row. */
template <class Value> INLINE Value from_holder(Value own, int r)
{
    return __shfl_sync(ALL_LANES, own, lane_id() / 4 + 8 * r);
}

/* The block's pass over an item's rows, for the queries that are in shared memory. */
template <bool SAMPLE, bool HOPPER> struct Pass {
    const vs_cuda_grid_args &args;
    const vs_cuda_batch_args &batch;
    TileMemory &shared;
    vs_cuda_list_item item;
    int octets;
    bool is_cold; /* The block has not read these rows yet. */
    int first_begin = args.lists.segments[0].offsets[item.list];
    int first_size = args.lists.segments[0].offsets[item.list + 1] - first_begin;
    int queued = 0;

    /* The member that this lane fetches for the warp, or -1. In the first segment, which has most
     * of the rows, nothing waits for that load here. */
    INLINE int fetch(int tile) const
    {
        unsigned place = tile * BLOCK_ROWS + threadIdx.x;
        int64_t position = item.from + (int64_t)place;
        if (SAMPLE && args.stride > 1)
            position = item.from + (int64_t)place * args.stride +
                       (place * 0x9e3779b1u >> 16) % args.stride;
        if (position >= item.to)
            return -1;
        if (position < first_size)
            return __ldg(args.lists.segments[0].members + first_begin + position);
        return member_at(args.lists, item.list, position);
    }

    /* Returns -1 for a row that is not allowed. Otherwise starts to load the row's codes. */
    INLINE int admit(int member) const
    {
        if (member == -1 || !in_set(batch.base.allowed, number_of(member)))
            return -1;
        const char *codes = (const char *)codes_of(args, member);
        int last = min((int)batch.base.stored.stride, 512) - 4;
        for (int at = 0; at < last + 128 && is_cold; at += 128)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(codes + min(at, last)));
        return member;
    }

    INLINE void drain()
    {
        grid::drain(shared.queues[threadIdx.x / 32], queued, batch.filters, args.lists.probed,
                    batch.candidate_counts, batch.candidates, batch.capacity);
        queued = 0;
    }

    INLINE void collect(const Pair &pair, const int (&rows)[LANE_ROWS],
                        const float (&scores)[LANE_ROWS])
    {
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            bool hit = scores[r] <= pair.threshold;
            unsigned hits = __ballot_sync(ALL_LANES, hit);
            if (hit)
                shared.queues[threadIdx.x / 32][queued + lanes_before(hits)] = {
                    pair.query, {-scores[r], (uint32_t)rows[r]}};
            queued += __popc(hits);
        }
        if (queued > VS_GRID_QUEUE - 32 * LANE_ROWS)
            drain();
    }

    INLINE void score(int own, uint2 own_factors, const Sums &sums, float (&least)[OCTETS][2])
    {
        Factors factors[LANE_ROWS];
        int rows[LANE_ROWS];
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            rows[r] = from_holder(own, r);
            factors[r] =
                Factors::of({from_holder(own_factors.x, r), from_holder(own_factors.y, r)});
        }
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            if (i / 2 >= octets)
                break;
            Pair pair = shared.pairs[i / 2 * 8 + lane_id() % 4 * 2 + i % 2];
            float scores[LANE_ROWS], lowest = CUDART_INF_F;
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++) {
                scores[r] = factors[r].score(pair.terms, pair.start, sums[i / 2][r][i % 2]);
                if (SAMPLE && batch.filters && is_refused(batch.filters, pair.query, rows[r]))
                    scores[r] = CUDART_INF_F;
                lowest = fminf(lowest, scores[r]);
            }
            if (SAMPLE)
                least[i / 2][i % 2] = fminf(least[i / 2][i % 2], lowest);
            else if (__any_sync(ALL_LANES, lowest <= pair.threshold))
                collect(pair, rows, scores);
        }
    }

    /* Each maximum stands for different rows, so the k-th highest is a proven threshold. */
    INLINE void write_maxima(int tile, float (&least)[OCTETS][2]) const
    {
        unsigned group = vs_draw_hash(item.list, item.from + tile * VS_WARPS + threadIdx.x / 32);
        unsigned bin = ((group >> 8) * 8 + lane_id() / 4) & (batch.maxima_count - 1);
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            const Pair &pair = shared.pairs[i / 2 * 8 + lane_id() % 4 * 2 + i % 2];
            if (least[i / 2][i % 2] < CUDART_INF_F && pair.threshold == 0)
                lists::raise_to(batch.maxima + (size_t)pair.query * batch.maxima_count + bin,
                                0.0f - least[i / 2][i % 2]);
            least[i / 2][i % 2] = CUDART_INF_F;
        }
    }

    INLINE void run()
    {
        int places = (item.to - item.from - 1) / (SAMPLE ? args.stride : 1) + 1;
        int before =
            threadIdx.x & (HOPPER ? ~127 : ~31); /* The threads that do not keep step with this. */
        int tiles = uniform((places - before + BLOCK_ROWS - 1) / BLOCK_ROWS);
        float least[OCTETS][2];
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++)
            least[i / 2][i % 2] = CUDART_INF_F;
        int next = fetch(1), own = admit(fetch(0));
        for (int tile = 0; tile < tiles; tile++) {
            next = admit(next);
            int later = fetch(tile + 2), rows[LANE_ROWS];
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++)
                rows[r] = from_holder(own, r);
            if (HOPPER || __any_sync(ALL_LANES, own != -1)) {
                uint2 factors = Factors::load(args, own);
                Sums sums = {};
                by_bits(args.grid, [&](auto codes) {
                    multiply_rows<HOPPER, decltype(codes)>(args, rows, octets, shared.codes, sums);
                });
                score(own, factors, sums, least);
            }
            if (SAMPLE && (tile + 1 == tiles || (tile + 1) % args.group_tiles == 0))
                write_maxima(tile, least);
            own = next;
            next = later;
        }
        if (queued)
            drain();
    }
};

/* Quantises `count` of the item's queries. The rest of the last 8 repeat one of those, with a
 * threshold of NaN. In the sample pass, the others have a threshold of 0. */
template <bool SAMPLE, bool HOPPER>
INLINE void load_queries(const vs_cuda_grid_args &args, TileMemory &shared, int list, int first,
                         int count)
{
    const vs_cuda_batch_args &batch = args.lists.batch;
    for (int slot = threadIdx.x / PAIR_LANES; slot < (count + 7) / 8 * 8;
         slot += VS_THREADS / PAIR_LANES) {
        int query = args.lists.pairs[first + min(slot, count - 1)];
        float threshold = SAMPLE ? 0 : -batch.thresholds[query];
        Pair pair = quantise_pair(args, query, list,
                                  shared.codes + slot * (HOPPER ? 16 : args.pitch), HOPPER);
        /* An l2 key is at least 0, so all the scores below that tie. */
        if (batch.base.metric == VOISIN_METRIC_L2)
            threshold = fmaxf(threshold, 0);
        pair.query = query;
        pair.threshold = slot < count ? threshold : CUDART_NAN_F;
        if (threadIdx.x % PAIR_LANES == 0)
            shared.pairs[slot] = pair;
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (HOPPER)
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

template <bool SAMPLE, bool HOPPER> INLINE void scan_items(const vs_cuda_grid_args &args)
{
    TileMemory &shared = *(TileMemory *)dynamic_shared;
    const vs_cuda_list_args &lists = args.lists;
    for (;;) {
        if (threadIdx.x == 0)
            shared.item = atomicAdd(&lists.counters->taken[!SAMPLE], 1);
        __syncthreads();
        if (uniform(shared.item >= lists.counters->items[!SAMPLE]))
            return;
        vs_cuda_list_item item = lists.items[!SAMPLE][shared.item];
        item.pairs = uniform(item.pairs);
        for (int first = 0; first < item.pairs; first += args.tile) {
            int count = min(item.pairs - first, args.tile);
            load_queries<SAMPLE, HOPPER>(args, shared, item.list, item.first_pair + first, count);
            __syncthreads();
            Pass<SAMPLE, HOPPER>{args, lists.batch, shared, item, (count + 7) / 8, first == 0}
                .run();
            __syncthreads();
        }
    }
}

} // namespace grid

KERNEL __launch_bounds__(VS_THREADS, 2) vs_grid_sample(const vs_cuda_grid_args args)
{
    grid::scan_items<true, false>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 2) vs_grid_scan(const vs_cuda_grid_args args)
{
    grid::scan_items<false, false>(args);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
KERNEL __launch_bounds__(VS_THREADS, 2) vs_grid_hopper_sample(const vs_cuda_grid_args args)
{
    grid::scan_items<true, true>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 2) vs_grid_hopper_scan(const vs_cuda_grid_args args)
{
    grid::scan_items<false, true>(args);
}
#endif
