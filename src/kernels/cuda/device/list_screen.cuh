/* The screen over IVF lists, on the tensor cores. Each block takes items of work (list_plan.cuh)
 * until none is left, and multiplies an item's queries by its rows with gather.cuh.
 *
 * The sample pass fills each query's maxima. Each maximum is a bin that holds the highest lower
 * bound of the rows that map to it, so no two bins come from the same row. vs_threshold takes the
 * threshold from the bins. The full pass then collects the rows that reach it, from all the query's
 * lists, and notes which lists have any. Both passes leave out the rows that fail the query's own
 * filter. */
#pragma once

#include "codes.cuh"
#include "crowd.cuh"
#include "gather.cuh"

namespace lists
{

constexpr int SPANS = gather::TILE / 32;

struct Hit {
    float upper;
    uint16_t query, row; /* Indices into the round's `queries` and `rows`. */
};

/* A block's shared state for one round: the item's queries, and the allowed rows among the next
 * VS_ROUND_ROWS members of its list. */
struct Round {
    int item, row_count, hit_count, list;
    int queries[gather::TILE];
    int rows[VS_ROUND_ROWS];
    float biases[VS_ROUND_ROWS];
    /* For float16 codes: see vs_cuda_screen. For int8, these are the rows' and the queries' steps.
     */
    float gains[VS_ROUND_ROWS], offsets[gather::TILE];
    Hit hits[VS_ROUND_HITS];
};
static_assert(sizeof(Round) == VS_ROUND_BYTES, "the host sizes shared memory");

INLINE void look_up(const vs_cuda_list_args &args, Round &round, int list, int from, int count)
{
    constexpr int EACH = VS_ROUND_ROWS / VS_THREADS;
    const vs_cuda_rows &base = args.batch.base;
    int rows[EACH];
    float biases[EACH], gains[EACH];
    const float *factors = base.int8 ? base.screen.steps : base.screen.gain;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        int at = i * VS_THREADS + threadIdx.x;
        rows[i] = at >= count         ? -1
                  : args.sparse.count ? args.sparse.rows[from + at]
                                      : list_member(args, list, from + at);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        float bias = base.screen.bias[max(rows[i], 0)];
        biases[i] = args.pass ? bias : lower_bound(base.screen, max(rows[i], 0), bias);
        gains[i] = factors ? factors[max(rows[i], 0)] : 0;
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
    if (threadIdx.x < (-round.row_count & (gather::TILE - 1)))
        round.biases[round.row_count + threadIdx.x] = -CUDART_INF_F;
}

/* An atomic maximum of floats. Positive floats sort as their bits do, and negative ones in
 * reverse. */
INLINE void raise_to(float *bin, float value)
{
    if (__float_as_int(value) >= 0)
        atomicMax((int *)bin, __float_as_int(value));
    else
        atomicMin((unsigned *)bin, __float_as_uint(value));
}

INLINE void deliver(const vs_cuda_list_args &args, const Round &round, Hit hit)
{
    const vs_cuda_batch_args &batch = args.batch;
    size_t query = round.queries[hit.query];
    if (!passes(batch.filters, query, round.rows[hit.row]) ||
        is_repeat(args.probed, query, round.list, round.rows[hit.row]))
        return;
    unsigned at = atomicAdd(batch.candidate_counts + query, 1);
    if (at < batch.capacity)
        batch.candidates[query * batch.capacity + at] = {hit.upper, (uint32_t)round.rows[hit.row]};
}

/* Consumes the scores of a lane's two queries. */
struct ListConsumer {
    const vs_cuda_list_args &args;
    Round &round;
    const vs_cuda_batch_args &batch = args.batch;
    int own = threadIdx.x / 32 * 16 + lane_id() / 4;
    float thresholds[2];
    /* A bit for each query: its candidates have overflowed, and some row has reached its threshold.
     */
    unsigned overflowed = 0, reached = 0;

    /* `unit` undoes the scaling of a codebook. */
    INLINE void finish_products(gather::Scores &scores, int first_row, float unit) const
    {
        const float2 *gains = (const float2 *)(round.gains + first_row) + lane_id() % 4;
        float offsets[2] = {round.offsets[own], round.offsets[own + 8]};
#pragma unroll
        for (int n = 0; n < gather::TILE / 8; n++) {
            float2 pair = gains[4 * n];
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[0][n][i] =
                    fmaf(scores[0][n][i], unit, offsets[i / 2]) * (i % 2 ? pair.y : pair.x);
        }
    }

    template <bool FILTERED>
    INLINE void keep_maxima(const gather::Scores &scores, int first_row, unsigned first_bin) const
    {
#pragma unroll
        for (int group = 0; group < 2 * SPANS; group++) {
            int line = group / SPANS, span = group % SPANS, query = round.queries[own + 8 * line];
            unsigned bin = (first_bin + 4 * span + lane_id() % 4) & (batch.maxima_count - 1);
            auto row = [&](int i) {
                return round.rows[first_row + group_start(span) + row_in_group(i)];
            };
            float best = FILTERED && query >= 0
                             ? passing_maximum(scores, line, span,
                                               vs_query_filter(batch.filters[query]), row)
                             : maximum(scores, line, span);
            if (query >= 0 && best > -CUDART_INF_F)
                raise_to(batch.maxima + (size_t)query * batch.maxima_count + bin, best);
        }
    }

    INLINE void collect(const gather::Scores &scores, int first_row)
    {
#pragma unroll
        for (int group = 0; group < 2 * SPANS; group++) {
            int line = group / SPANS, span = group % SPANS;
            if (!(maximum(scores, line, span) >= thresholds[line]))
                continue;
            reached |= 1u << line;
            if (overflowed >> line & 1)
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
                    deliver(args, round, hit);
            }
        }
    }
};

template <class Multiplier, bool CODED>
INLINE void run_round(const vs_cuda_list_args &args, Round &round, const vs_cuda_list_item &item,
                      int from)
{
    const vs_cuda_batch_args &batch = args.batch;
    look_up(args, round, item.list, from, item.to - from);
    ListConsumer consumer = {args, round};
#pragma unroll
    for (int line = 0; line < 2; line++) {
        int query = round.queries[consumer.own + 8 * line];
        consumer.thresholds[line] = query >= 0 ? batch.thresholds[query] : CUDART_NAN_F;
        consumer.overflowed |=
            (query >= 0 && has_overflowed(batch.candidate_counts, query, batch.capacity)) << line;
    }
    /* Each list starts at a different bin, so that short lists do not all share the first few. */
    unsigned first_bin = (item.list * 0x9e3779b1u >> 8) + from / VS_FINE_GROUP;
    const vs_cuda_rows &base = batch.base;
    bool codes = CODED || base.screen.gain;
    auto rows = [&] {
        if constexpr (CODED)
            return gather::CodedRows{base, round.rows, round.row_count};
        else
            return gather::vectors(codes ? base.stored.data : base.screen.quantised,
                                   base.screen.tile_rows,
                                   codes ? base.dim / VS_CHUNK_DIMS : base.chunks, round.row_count,
                                   [numbers = round.rows](int i) { return numbers[i]; });
    };
    gather::pass<Multiplier>(
        &round + 1, args.stages,
        gather::vectors(batch.quantised, batch.query_tile, base.chunks, item.pairs,
                        [&](int i) { return round.queries[i]; }),
        rows(), [&](gather::Scores &scores, int row) {
            auto of_rows = [&](const float *values) {
                return [pairs = (const float2 *)(values + row) + lane_id() % 4](int n) {
                    return pairs[4 * n];
                };
            };
            if constexpr (Multiplier::INTEGERS) {
                scale_and_add_biases(
                    scores, [&](int line) { return round.offsets[consumer.own + 8 * line]; },
                    of_rows(round.gains), of_rows(round.biases));
            } else {
                if (codes)
                    consumer.finish_products(scores, row, CODED ? base.book.inverse_scale : 1);
                add_biases(scores, of_rows(round.biases));
            }
            if (args.pass)
                consumer.collect(scores, row);
            else if (batch.filters)
                consumer.keep_maxima<true>(scores, row, first_bin + row / VS_FINE_GROUP);
            else
                consumer.keep_maxima<false>(scores, row, first_bin + row / VS_FINE_GROUP);
        });
#pragma unroll
    for (int line = 0; line < 2; line++)
        if (args.reached && consumer.reached >> line & 1)
            args.reached[item.first_pair + consumer.own + 8 * line] = true;
    __syncthreads();
    for (int i = threadIdx.x; i < min(round.hit_count, (int)VS_ROUND_HITS); i += VS_THREADS)
        deliver(args, round, round.hits[i]);
    __syncthreads();
}

/* The items of a pass. A sparse filter acts as one list that every query probes, and its items are
 * computed here, a few for each block. */
struct Items {
    const vs_cuda_list_args &args;
    int count, query_sets, rows, step;

    INLINE Items(const vs_cuda_list_args &all) : args(all), count(args.counters->items[args.pass])
    {
        if (!uses_sparse(args.sparse))
            return;
        query_sets = (args.batch.count + gather::TILE - 1) / gather::TILE;
        rows = *args.sparse.count;
        int tiles = (int64_t)rows * query_sets / (8 * gridDim.x * gather::TILE);
        step = min(tiles, rows / gather::TILE) * gather::TILE + gather::TILE;
        count = (rows + step - 1) / step * query_sets;
    }

    INLINE vs_cuda_list_item operator[](int which) const
    {
        if (!args.sparse.count)
            return (args.pass ? args.items[1] : args.items[0])[which];
        int first = which % query_sets * gather::TILE, from = which / query_sets * step;
        return {0, first, min(args.batch.count - first, gather::TILE), from,
                min(from + step, rows)};
    }
};

template <class Multiplier, bool CODED = false> INLINE void pass(const vs_cuda_list_args &args)
{
    Round &round = *(Round *)dynamic_shared;
    Items items(args);
    int me = threadIdx.x;
    for (int which = blockIdx.x; which < items.count; which = round.item) {
        vs_cuda_list_item item = items[which];
        int next = me == 0 ? gridDim.x + atomicAdd(&args.counters->taken[args.pass], 1) : 0;
        if (me == 0)
            round.list = item.list;
        if (me < gather::TILE)
            round.queries[me] = me >= item.pairs ? -1
                                : args.pairs     ? args.pairs[item.first_pair + me]
                                                 : item.first_pair + me;
        if (Multiplier::INTEGERS && me < item.pairs)
            round.offsets[me] = args.batch.steps[round.queries[me]];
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
            run_round<Multiplier, CODED>(args, round, item, from);
        }
        if (me == 0)
            round.item = next;
        __syncthreads();
    }
}

} // namespace lists

KERNEL __launch_bounds__(VS_THREADS, 2) vs_tensor_lists(const vs_cuda_list_args args)
{
    lists::pass<gather::ByWarp<false>>(args);
}

/* Only a sparse filter gathers int8 rows. */
KERNEL __launch_bounds__(VS_THREADS, 2) vs_lists_int8(const vs_cuda_list_args args)
{
    lists::pass<gather::ByWarp<true>>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 2) vs_tensor_pq_lists(const vs_cuda_list_args args)
{
    lists::pass<gather::ByWarp<false>, true>(args);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
KERNEL __launch_bounds__(VS_THREADS, 2) vs_hopper_lists(const vs_cuda_list_args args)
{
    lists::pass<gather::ByWarpgroup>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 2) vs_hopper_pq_lists(const vs_cuda_list_args args)
{
    lists::pass<gather::ByWarpgroup, true>(args);
}
#endif
