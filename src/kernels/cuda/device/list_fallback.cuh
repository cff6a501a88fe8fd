/* The fallback for IVF: every probed row gets its exact key, with no screen. It serves batches of a
 * few queries, which share no lists and so gain little from tensor cores. It also serves low
 * dimensions, and GPUs without tensor cores.
 *
 * A block takes one query and one slice of its rows, which are its probed lists laid end to end. */
#pragma once

#include "list_plan.cuh"
#include "pending.cuh"

namespace lists
{

/* Up to VS_THREADS of a query's probed lists, and the running total of their sizes. */
struct Probes {
    int lists[VS_THREADS], ends[VS_THREADS];

    /* Loads the probes from `first` on, and returns how many rows their lists have. */
    INLINE int load(const vs_cuda_list_args &args, int query, int first)
    {
        int list = probed(args, query, first + threadIdx.x), size = list_size(args, list), total;
        __syncthreads();
        lists[threadIdx.x] = list;
        ends[threadIdx.x] = block_running_sum(size, total);
        __syncthreads();
        return total;
    }

    /* -1 for a row that the query finds in another list. */
    INLINE int row(const vs_cuda_list_args &args, int query, int position) const
    {
        int probe = first_where(VS_THREADS, [&](int i) { return ends[i] > position; });
        int member = list_member(args, lists[probe], position - (probe ? ends[probe - 1] : 0));
        return is_repeat(args.probed, query, lists[probe], member) ? -1 : member;
    }
};

/* Returns the key of each lane's row, unless that is -1. The warp computes a few keys at a time. */
INLINE double key_of_own(const vs_cuda_batch_args &batch, int query, int row)
{
    int lanes = batch.base.lanes, together = 32 / lanes;
    unsigned all = __ballot_sync(ALL_LANES, row >= 0);
    int rank = lanes_before(all), count = __popc(all);
    double own = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += together) {
        int wanted = min(first + lane_id() / lanes, count - 1);
        int holder = first_where(31, [&](int lane) { return __popc(all << (31 - lane)) > wanted; });
        double key = exact_key(batch, query, __shfl_sync(ALL_LANES, row, holder));
        key = __shfl_sync(ALL_LANES, key, (rank - first) * lanes & 31);
        own = rank >= first && rank < first + together ? key : own;
    }
    return own;
}

INLINE void search_slice(const vs_cuda_list_args &args, Results &results, int slice, int slices)
{
    __shared__ Probes probes;
    const vs_cuda_batch_args &batch = args.batch;
    int query = results.query, rows = 0;
    int64_t total = 0;
    for (int first = 0; first < args.nprobe; first += VS_THREADS)
        total += rows = probes.load(args, query, first);

    int64_t from = total * slice / slices, to = total * (slice + 1) / slices;
    /* Adjacent positions go to different warps, so that every warp has work even in a short
     * slice. */
    int own = lane_id() * VS_WARPS + threadIdx.x / 32;
    for (int first = 0; first < args.nprobe && to > 0; first += VS_THREADS) {
        if (args.nprobe > VS_THREADS)
            rows = probes.load(args, query, first);
        int64_t end = min(to, (int64_t)rows);
        for (int64_t position = max(from, (int64_t)0); position < end; position += VS_THREADS) {
            int row = position + own < end ? probes.row(args, query, position + own) : -1;
            if (row >= 0 && (row == batch.self + query || !in_set(batch.base.allowed, row) ||
                             !passes(batch.filters, query, row)))
                row = -1;
            int64_t id = row >= 0 ? id_of(batch.base, row) : 0;
            results.offer(row >= 0, Entry::of(key_of_own(batch, query, row), id), true);
        }
        from -= rows;
        to -= rows;
    }
}

} // namespace lists

KERNEL __launch_bounds__(VS_THREADS, 4) vs_fallback_lists(const vs_cuda_list_args args)
{
    for_each_slice(args.batch, [&](Results &results, int slice, int slices) {
        lists::search_slice(args, results, slice, slices);
    });
}
