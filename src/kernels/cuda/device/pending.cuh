/* What the flat and IVF fallbacks share. The pending queries are those that the fallback must
 * search. The host does not know how many there are, so each kernel works out for itself how many
 * slices to cut the rows into. With one slice, the fallback writes the results directly. With more,
 * each slice leaves a sorted list in a slot, and vs_merge merges them. */
#pragma once

#include "rerank.cuh"

INLINE int count_pending(const vs_cuda_batch_args &args)
{
    return args.pending ? *args.pending_count : args.count;
}

INLINE int pending_query(const vs_cuda_batch_args &args, int i)
{
    return args.crowd.maps ? args.crowd.sorted[i] : args.pending ? args.pending[i] : i;
}

/* The number of slices for each pending query. It is as many as the slots allow, up to a few items
 * of work for each block, and is then reduced if that leaves fewer blocks idle in the last
 * round. */
INLINE int count_slices(const vs_cuda_batch_args &args, int pending)
{
    int query_sets = (pending + args.item_queries - 1) / args.item_queries,
        blocks = args.fallback_blocks;
    /* Marked rows vary from set to set, and blocks take items as they come free. */
    if (args.crowd.maps)
        return max(
            min(min(args.slot_count / pending, args.most_slices), max(blocks / query_sets, 16)), 1);
    int most =
        max(min(min(args.slot_count / pending, args.most_slices), 4 * blocks / query_sets), 1);
    int rounds = (most * query_sets + blocks - 1) / blocks,
        fewer = (rounds - 1) * blocks / query_sets;
    return fewer > 0 && (rounds - 1) * most <= rounds * fewer ? fewer : most;
}

/* The body of a kernel whose blocks each take one pending query and one slice at a time.
 * search(results, slice, slices) offers that slice's rows. */
template <class Search> INLINE void for_each_slice(const vs_cuda_batch_args &batch, Search search)
{
    int pending = count_pending(batch), slices = pending ? count_slices(batch, pending) : 1;
    for (int item = blockIdx.x; item < pending * slices; item += gridDim.x) {
        Results results(batch, pending_query(batch, item / slices));
        search(results, item % slices, slices);
        if (slices == 1) {
            results.write();
            continue;
        }
        results.prune();
        for (int rank = threadIdx.x; rank < results.count; rank += VS_THREADS)
            ((Entry *)batch.slots)[(size_t)item * batch.slot_capacity + rank] =
                results.entries[rank];
        if (threadIdx.x == 0)
            batch.slot_counts[item] = results.count;
    }
}

/* Each block takes one pending query at a time. It reads the slices' lists rank by rank, so the
 * best entries come first. Once an entry from every list has been rejected, all later ones would be
 * too. */
KERNEL __launch_bounds__(VS_THREADS) vs_merge(const vs_cuda_batch_args args)
{
    int pending = count_pending(args), slices = pending ? count_slices(args, pending) : 1;
    for (int item = blockIdx.x; item < pending && slices > 1; item += gridDim.x) {
        Results results(args, pending_query(args, item));
        /* Each round's entry is loaded during the round before. */
        Entry next;
        int spare; /* Above 0 if the entry is in its list. */
        auto load = [&](int64_t first) {
            int64_t rank = (first + threadIdx.x) / slices;
            size_t slot = (size_t)item * slices + (first + threadIdx.x) % slices;
            next = ((Entry *)args.slots)[slot * args.slot_capacity +
                                         min(rank, (int64_t)args.slot_capacity - 1)];
            spare = args.slot_counts[slot] - rank;
        };
        load(0);
        int rejected = 0;
        for (int64_t first = 0; first < (int64_t)slices * args.keep && rejected < slices;
             first += VS_THREADS) {
            Entry entry = next;
            bool there = spare > 0;
            load(first + VS_THREADS);
            rejected = results.offer(there, entry, true) ? 0 : rejected + VS_THREADS;
        }
        results.write();
        __syncthreads();
    }
}
