/* The kernels that give grid codes' results, each with a block for a query: selecting among the
 * candidates of grid_tiles.cuh, the streaming scan, and the rerank from whole rows. */
#pragma once

#include "finish.cuh"
#include "grid_score.cuh"
#include "list_fallback.cuh"

namespace grid
{

INLINE Entry entry_of(const vs_cuda_grid_args &args, int query, float score, int row)
{
    const vs_cuda_rows &base = args.lists.batch.base;
    score = base.metric == VOISIN_METRIC_L2 ? fmaxf(score, 0) : score;
    return Entry::of(score * args.queries[query].unit + 0.0, id_of(base, row));
}

/* The score of each lane's member, or NaN for -1. Four lanes read a row together, and each
 * four take their own rows in turn. */
template <class Codes>
INLINE float score_of_own(const vs_cuda_grid_args &args, const Pair &pair, const int8_t *query,
                          int own)
{
    const uint32_t *rows[4];
    int words = vs_grid_words(args.grid), sums[4] = {}, sum = 0;
    uint2 factors = Factors::load(args, own);
#pragma unroll
    for (int r = 0; r < 4; r++)
        rows[r] = codes_of(args, __shfl_sync(ALL_LANES, own, r, 4));
#pragma unroll 2
    for (int step = 0; step * VS_GRID_STEP < args.grid.dim; step++) {
        uint4 q = ((const uint4 *)query)[4 * step + threadIdx.x % 4];
#pragma unroll
        for (int r = 0; r < 4; r++) {
            Codes codes;
            codes.load(rows[r], words, step);
            sums[r] = dot_bytes(codes.four(0), q.x, dot_bytes(codes.four(1), q.y, sums[r]));
            sums[r] = dot_bytes(codes.four(2), q.z, dot_bytes(codes.four(3), q.w, sums[r]));
        }
    }
#pragma unroll
    for (int r = 0; r < 4; r++) {
        sums[r] += __shfl_xor_sync(ALL_LANES, sums[r], 1);
        sums[r] += __shfl_xor_sync(ALL_LANES, sums[r], 2);
        sum = threadIdx.x % 4 == r ? sums[r] : sum;
    }
    return Factors::of(factors).score(pair.terms, pair.start, sum);
}

INLINE void stream_list(const vs_cuda_grid_args &args, Results &results, int list, int from, int to)
{
    __shared__ __align__(16) int8_t short_query[VS_GRID_STREAM_DIM];
    __shared__ Pair pair;
    const vs_cuda_batch_args &batch = args.lists.batch;
    int query = results.query;
    int8_t *codes =
        args.long_queries ? args.long_queries + (size_t)blockIdx.x * args.pitch : short_query;
    if (threadIdx.x < 32) { /* Each 8 of these lanes write the same values. */
        Pair own = quantise_pair(args, query, list, codes);
        if (threadIdx.x == 0)
            pair = own;
    }
    __syncthreads();
    for (int64_t first = from; first < to; first += VS_THREADS) {
        int member =
            first + threadIdx.x < to ? member_at(args.lists, list, first + threadIdx.x) : -1;
        if (member != -1 && !(in_set(batch.base.allowed, number_of(member)) &&
                              is_wanted(batch.filters, args.lists.probed, query, member)))
            member = -1;
        float score = CUDART_NAN_F;
        if (__any_sync(ALL_LANES, member != -1))
            by_bits(args.grid, [&](auto piece) {
                score = score_of_own<decltype(piece)>(args, pair, codes, member);
            });
        bool there = score < CUDART_INF_F;
        Entry entry = there ? entry_of(args, query, score, number_of(member)) : Entry::missing();
        if (__syncthreads_or(there && entry < results.worst))
            results.offer(there, entry, true);
    }
}

/* A slice is a part of the query's probed lists laid end to end. */
INLINE void stream_slice(const vs_cuda_grid_args &args, Results &results, int slice, int slices)
{
    __shared__ lists::Probes probes;
    const vs_cuda_list_args &lists = args.lists;
    int rows = 0;
    int64_t total = 0;
    for (int first = 0; first < lists.nprobe; first += VS_THREADS)
        total += rows = probes.load(lists, results.query, first);
    int64_t from = total * slice / slices, to = total * (slice + 1) / slices;
    for (int first = 0; first < lists.nprobe && to > 0; first += VS_THREADS) {
        if (lists.nprobe > VS_THREADS)
            rows = probes.load(lists, results.query, first);
        int i = first_where(VS_THREADS, [&](int probe) { return probes.ends[probe] > from; });
        for (; i < VS_THREADS; i++) {
            int start = i ? probes.ends[i - 1] : 0;
            if (start >= min(to, (int64_t)rows))
                break;
            int begin = max(from, (int64_t)start), end = min(to, (int64_t)probes.ends[i]);
            if (begin < end)
                stream_list(args, results, probes.lists[i], begin - start, end - start);
        }
        from -= rows;
        to -= rows;
    }
}

} // namespace grid

/* Serves batches of a few queries, queries whose candidates overflowed, and GPUs without tensor
 * cores. pending.cuh describes its slices. */
KERNEL __launch_bounds__(VS_THREADS, 2) vs_grid_stream(const vs_cuda_grid_args args)
{
    for_each_slice(args.lists.batch, [&](Results &results, int slice, int slices) {
        grid::stream_slice(args, results, slice, slices);
    });
}

/* The candidates' scores are final, so only the best k and those that tie with them are sorted. */
KERNEL __launch_bounds__(VS_THREADS) vs_grid_finish(const vs_cuda_grid_args args)
{
    const vs_cuda_batch_args &batch = args.lists.batch;
    int query = blockIdx.x;
    unsigned count = batch.candidate_counts[query];
    if (count > batch.capacity) {
        if (threadIdx.x == 0)
            batch.pending[atomicAdd(batch.pending_count, 1)] = query;
        return;
    }
    const vs_cuda_candidate *candidates = batch.candidates + (size_t)query * batch.capacity;
    float least = -CUDART_INF_F;
    if (count > batch.keep)
        least =
            select_largest(Block{}, count, batch.keep, [&](int i) { return candidates[i].upper; });
    least = batch.base.metric == VOISIN_METRIC_L2 ? fminf(least, 0) : least;
    Results results(batch, query);
    for (unsigned first = 0; first < count; first += VS_THREADS) {
        vs_cuda_candidate one = candidates[min(first + threadIdx.x, count - 1)];
        bool wanted = first + threadIdx.x < count && one.upper >= least;
        results.offer(wanted, wanted ? grid::entry_of(args, query, -one.upper, one.row) : Entry{},
                      true);
    }
    results.write();
}

/* Adds each query's pairs to the scan's counts. */
KERNEL __launch_bounds__(VS_THREADS) vs_grid_count(const vs_cuda_list_args args)
{
    int rows = 0, total;
    for (int probe = threadIdx.x; probe < args.nprobe; probe += VS_THREADS)
        rows += list_size(args, probed(args, blockIdx.x, probe));
    block_running_sum(rows, total);
    if (threadIdx.x == 0)
        atomicAdd(args.counts + VS_COUNT_SCREENED, (unsigned long long)total);
}

/* The first k candidates are all needed. After those it takes a quarter of k at a time, or 16. */
KERNEL __launch_bounds__(VS_THREADS) vs_grid_rerank(const vs_cuda_rerank_args args)
{
    const vs_cuda_batch_args &batch = args.batch;
    int query = blockIdx.x, taken = 0;
    const int32_t *candidates = args.candidates + (size_t)query * args.depth;
    const double *bounds = args.bounds + (size_t)query * args.depth;
    Results results(batch, query);
    auto is_ruled_out = [&](int i) {
        return candidates[i] < 0 ||
               distance_of(batch.base, bounds[i]) > fmin(results.worst.key(), args.limit);
    };
    int reranked = 0;
    while (taken < args.depth && !is_ruled_out(taken)) {
        int step = min(max(max(batch.keep - taken, batch.keep / 4), 16), (int)VS_THREADS);
        step = min(step, args.depth - taken);
        int at = taken + min((int)threadIdx.x, step - 1);
        reranked +=
            results.offer(threadIdx.x < step && !is_ruled_out(at), {0, candidates[at]}, false);
        taken += step;
        if (taken >= batch.keep)
            results.prune();
    }
    results.write();
    if (threadIdx.x != 0)
        return;
    args.settled[query] = is_ruled_out(args.depth - 1);
    if (args.counts)
        atomicAdd(args.counts + VS_COUNT_RERANKED, (unsigned long long)reranked);
}
