/* The kernels on either side of a screen's full pass. Before it, vs_threshold chooses each query's
 * threshold. After it, vs_finish turns the query's candidates into results. Each block takes one
 * query. In a large batch, a warp takes each query's threshold, and finishes the easy queries. */
#pragma once

#include "crowd.cuh"
#include "quantise.cuh"
#include "rerank.cuh"
#include "select.cuh"

/* The lowest upper bound that a row can have and still be needed, given k rows with this lower
 * bound. */
INLINE float threshold_for(float lower, const vs_cuda_query &query)
{
    return fmaxf(__fsub_rd(lower, query.margin), query.floor);
}

/* Whether so many of a query's maxima reach a threshold that its candidates would overflow. A wrong
 * answer costs only time. */
template <class Threads>
INLINE bool expects_overflow(const vs_cuda_batch_args &args, const float *maxima, float threshold)
{
    /* The maxima are lower bounds. For l2 the query's margin is about as large as a row's width. */
    if (args.base.metric != VOISIN_METRIC_L2)
        threshold -= SCALED_LENGTH * SCALED_LENGTH * 0x1p-11;
    int own = 0, groups = args.maxima_count;
    for (int i = threadIdx.x % Threads::SIZE; i < groups; i += Threads::SIZE)
        own += maxima[i] >= threshold;
    int reached = Threads::sum(own);
    if (args.capacity >= args.base.count || reached < 2 * args.rank)
        return false;
    /* The sample of a flat index is random, and n of its rows miss e^(-n / groups) of the groups.
     */
    return reached == groups ||
           (args.base.screen.sample_tiles &&
            -log1pf(-(float)reached / groups) * groups * VS_SAMPLE_RUN > 1.25f * args.capacity);
}

template <class Threads> INLINE void choose_threshold(const vs_cuda_batch_args &args, int query)
{
    bool leads = threadIdx.x % Threads::SIZE == 0;
    vs_cuda_query info = args.queries[query];
    if (!info.finite)
        return;
    const float *maxima = args.maxima + (size_t)query * args.maxima_count;
    auto maximum = [&](int i) { return maxima[i]; };
    float lower = select_largest(Threads{}, args.maxima_count, args.rank, maximum);
    bool guessed = args.rank < args.need;
    /* Lower a guessed threshold slightly. If many rows are equal, the guess is the same as the
     * proven threshold, and must not fail vs_finish's check just because it was rounded
     * differently. */
    if (guessed)
        lower -= fabsf(lower) * 0x1p-20f + info.margin * 0x1p-4f;
    if (args.crowd.maps && args.need <= args.maxima_count &&
        expects_overflow<Threads>(args, maxima, threshold_for(lower, info))) {
        if (guessed)
            lower = select_largest(Threads{}, args.maxima_count, args.need, maximum);
        if (leads)
            args.candidate_counts[query] = EXPECTED_OVERFLOW;
    }
    if (leads)
        args.thresholds[query] = threshold_for(lower, info);
}

KERNEL __launch_bounds__(VS_THREADS) vs_threshold(const vs_cuda_batch_args args)
{
    choose_threshold<Block>(args, blockIdx.x);
}

KERNEL __launch_bounds__(VS_THREADS) vs_threshold_by_warp(const vs_cuda_batch_args args)
{
    if (thread_number() / 32 < args.count)
        choose_threshold<Warp>(args, thread_number() / 32);
}

/* One query's candidates, and the threshold that they prove. */
template <class Threads> struct Candidates {
    const vs_cuda_batch_args &args;
    int query;
    unsigned count;
    float proven;
    bool complete; /* Every result is among them. */

    INLINE Candidates(const vs_cuda_batch_args &batch, int which) : args(batch), query(which)
    {
        vs_cuda_query info = args.queries[query];
        count = args.rank ? args.candidate_counts[query] : info.finite ? args.base.count : 0;
        /* Candidates that overflowed prove a threshold too, with those that there was space for. */
        int held = count >= EXPECTED_OVERFLOW ? 0 : min(count, args.capacity);
        float used = args.thresholds[query];
        proven = args.rank >= args.need || count >= EXPECTED_OVERFLOW ? used : info.floor;
        if (held >= args.need) {
            float lower = select_largest(Threads{}, held, args.need, [&](int i) {
                vs_cuda_candidate one = (*this)[i];
                return lower_bound(args.base.screen, one.row, one.upper);
            });
            proven = fmaxf(threshold_for(lower, info), proven);
        }
        /* A guessed threshold was right if the candidates prove one that is no lower. */
        complete = !info.finite || (count <= args.capacity && proven >= used);
    }

    INLINE vs_cuda_candidate operator[](unsigned i) const
    {
        return args.rank ? args.candidates[(size_t)query * args.capacity + i]
                         : vs_cuda_candidate{args.maxima[(size_t)query * args.maxima_count + i], i};
    }

    /* The row of candidate i if it must be reranked, and otherwise -1. */
    INLINE int survivor(unsigned i) const
    {
        vs_cuda_candidate one = i < count ? (*this)[i] : vs_cuda_candidate{};
        return i < count && one.upper >= proven && one.row != args.self + query ? (int)one.row : -1;
    }
};

/* Each warp finishes one query, if its candidates are complete and few of them survive. */
KERNEL __launch_bounds__(VS_THREADS, 4) vs_finish_easy(const vs_cuda_batch_args args)
{
    constexpr int MOST = 2 * VS_WARP_RANK;
    __shared__ Entry entries[VS_WARPS][MOST + 32];
    int query = thread_number() / 32;
    if (query >= args.count)
        return;
    Candidates<Warp> candidates(args, query);
    if (!candidates.complete)
        return;
    List<Warp> list = {entries[threadIdx.x / 32], 0, 0};
    for (unsigned first = 0; first < candidates.count; first += 32) {
        int row = candidates.survivor(first + lane_id());
        unsigned lanes = __ballot_sync(ALL_LANES, row >= 0);
        if (row >= 0)
            list.entries[list.count + lanes_before(lanes)] = {0, row};
        list.count += __popc(lanes);
        if (list.count > MOST)
            return;
    }
    list.prune(args, query);
    list.write(args, query);
    if (lane_id() == 0)
        args.queries[query].finished = true;
}

/* If results may be in any order, those that the bounds prove need no keys. This puts them at the
 * head of the list, by their upper bounds. Returns what their lower bounds are above. */
INLINE float take_certain(const Candidates<Block> &candidates, Results &results)
{
    const vs_cuda_batch_args &args = candidates.args;
    __syncthreads();
    float rival = candidates.count <= args.need
                      ? -CUDART_INF_F
                      : select_largest(Block{}, candidates.count, args.need + 1, [&](int i) {
                            return fmaxf(candidates[i].upper, -CUDART_INF_F);
                        });
    float least = __fadd_ru(rival, args.queries[candidates.query].margin);
    for (unsigned first = 0; first < candidates.count; first += VS_THREADS) {
        int row = candidates.survivor(first + threadIdx.x), taken;
        float upper = row >= 0 ? candidates[first + threadIdx.x].upper : 0;
        bool certain = row >= 0 && lower_bound(args.base.screen, row, upper) > least;
        __syncthreads();
        int at = results.count + block_running_sum(certain, taken) - 1;
        if (certain)
            results.entries[at] = {LLONG_MIN + ~to_ordered(upper), id_of(args.base, row)};
        results.scored = results.count += taken;
    }
    results.pruned = false;
    __syncthreads();
    return least;
}

/* Reranks the candidates of the block's query that reach its proven threshold, and writes the
 * results. If the candidates may lack a result, leaves the query for later. */
INLINE void finish_query(const vs_cuda_batch_args &args)
{
    int query = blockIdx.x;
    if (args.queries[query].finished)
        return;
    /* With no threshold, the screen wrote every row's bound without testing any filter. */
    if (args.filters && !args.rank) {
        vs_query_filter filter = args.filters[query];
        for (int row = threadIdx.x; row < args.base.count; row += VS_THREADS)
            if (!passes(filter, row))
                args.maxima[(size_t)query * args.maxima_count + row] = -CUDART_INF_F;
        __syncthreads();
    }
    Candidates<Block> candidates(args, query);
    if (!candidates.complete)
        return defer(args, query, candidates.proven);
    Results results(args, query);
    bool any_order = args.any_order && args.need > VS_WARP_RANK;
    float certain = any_order ? take_certain(candidates, results) : 0;
    for (unsigned first = 0; first < candidates.count; first += VS_THREADS) {
        int row = candidates.survivor(first + threadIdx.x);
        if (any_order && row >= 0 &&
            lower_bound(args.base.screen, row, candidates[first + threadIdx.x].upper) > certain)
            row = -1;
        results.offer(row >= 0, {0, row}, false);
    }
    results.write();
}

KERNEL __launch_bounds__(VS_THREADS, 4) vs_finish(const vs_cuda_batch_args args)
{
    finish_query(args);
}

/* For a batch whose blocks each have a multiprocessor to themselves, and so need spill no
 * registers. */
KERNEL __launch_bounds__(VS_THREADS, 1) vs_finish_few(const vs_cuda_batch_args args)
{
    finish_query(args);
}

/* Adds each query's pairs to the scan's counts. It repeats the decisions of vs_finish, so that a
 * search without counts pays nothing for them. Flat rows are one list that every query probes. */
KERNEL __launch_bounds__(VS_THREADS) vs_count_pairs(const vs_cuda_list_args args)
{
    const vs_cuda_batch_args &batch = args.batch;
    if (!batch.queries[blockIdx.x].finite)
        return;
    auto add = [&](int which, int pairs) {
        pairs = warp_running_sum(pairs);
        if (lane_id() == 31 && pairs)
            atomicAdd(args.counts + which, (unsigned long long)pairs);
    };
    int rows = 0; /* This thread's part of the query's rows. */
    for (int probe = threadIdx.x; probe < args.nprobe; probe += VS_THREADS)
        rows += list_size(args, probed(args, blockIdx.x, probe));
    int reranked = -1;
    if (batch.quantised) {
        add(VS_COUNT_SCREENED,
            threadIdx.x == 0 && uses_sparse(args.sparse) ? *args.sparse.count : rows);
        Candidates<Block> candidates(batch, blockIdx.x);
        reranked += candidates.complete;
        for (unsigned i = threadIdx.x; candidates.complete && i < candidates.count; i += VS_THREADS)
            reranked += candidates[i].upper >= candidates.proven;
    }
    if (reranked >= 0)
        add(VS_COUNT_RERANKED, reranked);
    else if (!batch.crowd.maps) /* Otherwise the fallback counts the rows that are marked. */
        add(VS_COUNT_FALLBACK, rows);
}

/* For `assign`: the distance from each point to the row that `ids` names. `base.lanes` lanes take
 * one point. */
KERNEL __launch_bounds__(VS_THREADS) vs_label_distances(const vs_cuda_batch_args args)
{
    int lanes = args.base.lanes;
    int64_t point = thread_number() / lanes;
    int query = min(point, (int64_t)args.count - 1);
    double key = exact_key(args, query, *row_of<int32_t>(args.ids, query));
    if (point < args.count && threadIdx.x % lanes == 0)
        write_result({}, args.distances, query, 0, 0, distance_of(args.base, key));
}
