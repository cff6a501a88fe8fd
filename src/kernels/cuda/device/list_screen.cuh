/* The screen over IVF lists, list by list on the tensor cores. Groups take items until none is
 * left. The sample's pass leaves lower bounds of distinct rows in each query's bins, from which its
 * threshold comes; the full pass collects the rows that reach that, from all of its lists. */
#pragma once

#include "codes.cuh"
#include "list_plan.cuh"
#include "picked.cuh"

namespace lists
{

constexpr int SPANS = picked::TILE / 32;

struct Hit {
    float upper;
    uint16_t query, row; /* Places in the round. */
};

/* An item's queries, and those of its next members that are allowed. */
struct Round {
    int item, row_count, hit_count, unused;
    int queries[picked::TILE];
    int rows[VS_ROUND_ROWS];
    float biases[VS_ROUND_ROWS];
    float gains[VS_ROUND_ROWS], offsets[picked::TILE]; /* For codes: see vs_screen. */
    Hit hits[VS_ROUND_HITS];
};
static_assert(sizeof(Round) == VS_ROUND_BYTES, "the host sizes shared memory");

INLINE void look_up(const vs_list_args &args, Round &round, int list, int from, int count)
{
    constexpr int EACH = VS_ROUND_ROWS / VS_THREADS;
    const vs_base &base = args.batch.base;
    int rows[EACH];
    float biases[EACH], gains[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        int at = i * VS_THREADS + threadIdx.x;
        rows[i] = at >= count         ? -1
                  : args.choice.count ? args.choice.rows[from + at]
                                      : list_member(args, list, from + at);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        float bias = base.screen.bias[max(rows[i], 0)];
        biases[i] = args.pass ? bias : lower_bound(base.screen, max(rows[i], 0), bias);
        gains[i] = base.screen.gain ? base.screen.gain[max(rows[i], 0)] : 0;
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        bool wanted = rows[i] >= 0 && in_set(base.allowed, rows[i]);
        unsigned lanes = __ballot_sync(ALL_LANES, wanted);
        int first = lane_id() == 0 ? atomicAdd(&round.row_count, __popc(lanes)) : 0;
        int at = __shfl_sync(ALL_LANES, first, 0) + lanes_before(lanes);
        if (wanted) {
            round.rows[at] = rows[i];
            round.biases[at] = biases[i];
            round.gains[at] = gains[i];
        }
    }
    __syncthreads();
    if (threadIdx.x < (-round.row_count & (picked::TILE - 1)))
        round.biases[round.row_count + threadIdx.x] = -CUDART_INF_F;
}

/* Floats of one sign order as their bits do, or the other way round. */
INLINE void raise_to(float *bin, float value)
{
    if (__float_as_int(value) >= 0)
        atomicMax((int *)bin, __float_as_int(value));
    else
        atomicMin((unsigned *)bin, __float_as_uint(value));
}

INLINE void deliver(const vs_batch_args &batch, const Round &round, Hit hit)
{
    size_t query = round.queries[hit.query];
    unsigned at = atomicAdd(batch.candidate_counts + query, 1);
    if (at < batch.room)
        batch.candidates[query * batch.room + at] = {hit.upper, (uint32_t)round.rows[hit.row]};
}

/* A lane's two queries. */
struct Taker {
    const vs_batch_args &batch;
    Round &round;
    int own = threadIdx.x / 32 * 16 + lane_id() / 4;
    float thresholds[2];

    INLINE void finish_products(picked::Scores &scores, int first_row) const
    {
        const float2 *gains = (const float2 *)(round.gains + first_row) + lane_id() % 4;
        float offsets[2] = {round.offsets[own], round.offsets[own + 8]};
#pragma unroll
        for (int n = 0; n < picked::TILE / 8; n++) {
            float2 pair = gains[4 * n];
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[0][n][i] = (scores[0][n][i] + offsets[i / 2]) * (i % 2 ? pair.y : pair.x);
        }
    }

    INLINE void keep_maxima(const picked::Scores &scores, unsigned first_bin) const
    {
#pragma unroll
        for (int group = 0; group < 2 * SPANS; group++) {
            int line = group / SPANS, span = group % SPANS, query = round.queries[own + 8 * line];
            unsigned bin = (first_bin + 4 * span + lane_id() % 4) & (batch.groups - 1);
            float best = maximum(scores, line, span);
            if (query >= 0 && best > -CUDART_INF_F)
                raise_to(batch.maxima + (size_t)query * batch.groups + bin, best);
        }
    }

    INLINE void collect(const picked::Scores &scores, int first_row) const
    {
#pragma unroll
        for (int group = 0; group < 2 * SPANS; group++) {
            int line = group / SPANS, span = group % SPANS;
            if (!(maximum(scores, line, span) >= thresholds[line]))
                continue;
            unsigned passed = 0;
#pragma unroll
            for (int i = 0; i < 8; i++)
                passed |= (score(scores, line, span, i) >= thresholds[line]) << i;
            for (; passed; passed &= passed - 1) {
                int which = __ffs(passed) - 1;
                Hit hit = {0, (uint16_t)(own + 8 * line),
                           (uint16_t)(first_row + group_start(span) + row_in_group(which))};
#pragma unroll
                for (int i = 0; i < 8; i++)
                    hit.upper = i == which ? score(scores, line, span, i) : hit.upper;
                int at = atomicAdd(&round.hit_count, 1);
                if (at < VS_ROUND_HITS)
                    round.hits[at] = hit;
                else
                    deliver(batch, round, hit);
            }
        }
    }
};

template <class Multiplier>
INLINE void run_round(const vs_list_args &args, Round &round, const vs_list_item &item, int from)
{
    const vs_batch_args &batch = args.batch;
    look_up(args, round, item.list, from, item.to - from);
    Taker taker = {batch, round};
#pragma unroll
    for (int line = 0; line < 2; line++) {
        int query = round.queries[taker.own + 8 * line];
        taker.thresholds[line] = query >= 0 ? batch.thresholds[query] : CUDART_NAN_F;
    }
    /* Each list starts at another bin, so that short ones do not all share the first few. */
    unsigned first_bin = (item.list * 0x9e3779b1u >> 8) + from / VS_FINE_GROUP;
    const vs_base &base = batch.base;
    bool codes = base.screen.gain;
    picked::sweep<Multiplier>(
        &round + 1, args.stages,
        picked::vectors(batch.narrow, batch.query_tile, base.chunks, item.pairs,
                        [&](int i) { return round.queries[i]; }),
        picked::vectors(codes ? base.stored.data : base.screen.narrow, base.screen.tile_rows,
                        codes ? base.dim / VS_CHUNK_DIMS : base.chunks, round.row_count,
                        [&](int i) { return round.rows[i]; }),
        [&](picked::Scores &scores, int row) {
            if (codes)
                taker.finish_products(scores, row);
            const float2 *biases = (const float2 *)(round.biases + row) + lane_id() % 4;
            add_biases(scores, [&](int n) { return biases[4 * n]; });
            if (args.pass)
                taker.collect(scores, row);
            else
                taker.keep_maxima(scores, first_bin + row / VS_FINE_GROUP);
        });
    __syncthreads();
    for (int i = threadIdx.x; i < min(round.hit_count, (int)VS_ROUND_HITS); i += VS_THREADS)
        deliver(batch, round, round.hits[i]);
    __syncthreads();
}

/* A filter's choice is one list that every query probes, and is cut into a few items for each
 * group. */
struct Items {
    const vs_list_args &args;
    int count, blocks, rows, step;

    INLINE Items(const vs_list_args &all) : args(all), count(args.counters->items[args.pass])
    {
        if (!is_made(args.choice))
            return;
        blocks = (args.batch.count + picked::TILE - 1) / picked::TILE;
        rows = *args.choice.count;
        int tiles = (int64_t)rows * blocks / (8 * gridDim.x * picked::TILE);
        step = min(tiles, rows / picked::TILE) * picked::TILE + picked::TILE;
        count = (rows + step - 1) / step * blocks;
    }

    INLINE vs_list_item operator[](int which) const
    {
        if (!args.choice.count)
            return (args.pass ? args.items[1] : args.items[0])[which];
        int first = which % blocks * picked::TILE, from = which / blocks * step;
        return {0, first, min(args.batch.count - first, picked::TILE), from,
                min(from + step, rows)};
    }
};

template <class Multiplier> INLINE void pass(const vs_list_args &args)
{
    Round &round = *(Round *)dynamic_shared;
    Items items(args);
    int me = threadIdx.x;
    for (int which = blockIdx.x; which < items.count; which = round.item) {
        vs_list_item item = items[which];
        int next = me == 0 ? gridDim.x + atomicAdd(&args.counters->taken[args.pass], 1) : 0;
        if (me < picked::TILE)
            round.queries[me] = me >= item.pairs ? -1
                                : args.pairs     ? args.pairs[item.first_pair + me]
                                                 : item.first_pair + me;
        if (args.batch.base.screen.gain) {
            __syncthreads();
            float offset = offset_product(args.batch, round.queries[me / 2], item.list);
            if (me % 2 == 0)
                round.offsets[me / 2] = offset;
        }
        for (int64_t from = item.from; from < item.to; from += VS_ROUND_ROWS) {
            if (me == 0)
                round.row_count = round.hit_count = 0;
            __syncthreads();
            run_round<Multiplier>(args, round, item, from);
        }
        if (me == 0)
            round.item = next;
        __syncthreads();
    }
}

} // namespace lists

KERNEL __launch_bounds__(VS_THREADS, 2) vs_tensor_lists(const vs_list_args args)
{
    lists::pass<picked::ByWarp>(args);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
KERNEL __launch_bounds__(VS_THREADS, 2) vs_hopper_lists(const vs_list_args args)
{
    lists::pass<picked::ByWarpgroup>(args);
}
#endif
