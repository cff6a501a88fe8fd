/* Queries that are searched without a screen. The host does not know how many they are, so each
 * kernel works out how to slice their rows. A query with one slice gets its results at once; with
 * more, each leaves a sorted list in a slot, and those are merged here. */
#pragma once

#include "refine.cuh"

INLINE int count_pending(const vs_batch_args &args)
{
    return args.pending ? *args.pending_count : args.count;
}

INLINE int pending_query(const vs_batch_args &args, int i)
{
    return args.pending ? args.pending[i] : i;
}

/* Slices of the rows for each pending query: as many as the slots allow, up to a few items for each
 * group, and then fewer if that leaves less of the last round idle. */
INLINE int count_slices(const vs_batch_args &args, int pending)
{
    int blocks = (pending + args.together - 1) / args.together, groups = args.plain_groups;
    int most = max(min(min(args.slot_count / pending, args.most_slices), 4 * groups / blocks), 1);
    int rounds = (most * blocks + groups - 1) / groups, fewer = (rounds - 1) * groups / blocks;
    return fewer > 0 && (rounds - 1) * most <= rounds * fewer ? fewer : most;
}

/* A group to a pending query. Its slices' lists are read rank by rank, so that the best entries
 * come first; once an entry of every list has been turned away, the rest would be too. */
KERNEL __launch_bounds__(VS_THREADS) vs_merge(const vs_batch_args args)
{
    int pending = count_pending(args), slices = pending ? count_slices(args, pending) : 1;
    for (int item = blockIdx.x; item < pending && slices > 1; item += gridDim.x) {
        Results results(args, pending_query(args, item));
        int refused = 0;
        for (int64_t first = 0; first < (int64_t)slices * args.keep && refused < slices;
             first += VS_THREADS) {
            int64_t rank = (first + threadIdx.x) / slices;
            size_t slot = (size_t)item * slices + (first + threadIdx.x) % slices;
            bool there = rank < args.slot_counts[slot];
            Entry entry = there ? ((Entry *)args.slots)[slot * args.slot_room + rank] : Entry{};
            refused = results.offer(there, entry, true) ? 0 : refused + VS_THREADS;
        }
        results.write();
        __syncthreads();
    }
}
