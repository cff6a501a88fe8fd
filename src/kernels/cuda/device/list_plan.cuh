/* Turning each query's lists into each list's queries, and those into items of work. Their order
 * depends on atomics, and no result depends on it. */
#pragma once

#include "common.cuh"
#include "kernels/cuda/list_args.h"

/* 0 for a probe of -1. */
INLINE int list_size(const vs_list_args &args, int list)
{
    if (!args.probes)
        return list < 0
                   ? 0
                   : (int)(((int64_t)args.batch.base.count - list + args.lists - 1) / args.lists);
    int size = 0;
    for (int i = 0; i < args.shelf_count && list >= 0; i++)
        size += args.shelves[i].offsets[list + 1] - args.shelves[i].offsets[list];
    return size;
}

/* The row at a place in a list. */
INLINE int list_member(const vs_list_args &args, int list, int place)
{
    if (!args.probes)
        return place * args.lists + list;
    for (int i = 0;; i++) {
        int begin = args.shelves[i].offsets[list], size = args.shelves[i].offsets[list + 1] - begin;
        if (place < size)
            return args.shelves[i].first + args.shelves[i].members[begin + place];
        place -= size;
    }
}

/* The list of a query's probe; -1 past the last. */
INLINE int probed(const vs_list_args &args, int query, int probe)
{
    return probe >= args.nprobe ? -1
           : args.probes        ? args.probes[(size_t)query * args.nprobe + probe]
                                : probe;
}

/* A warp to a query. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_tally(const vs_list_args args)
{
    int query = thread_number() / 32, total = 0, before = 0;
    if (query >= args.batch.count)
        return;
    for (int bin = lane_id(); bin < args.batch.groups; bin += 32)
        args.batch.maxima[(size_t)query * args.batch.groups + bin] = -CUDART_INF_F;
    for (int probe = lane_id(); probe < args.nprobe; probe += 32)
        total += list_size(args, probed(args, query, probe));
    total = __shfl_sync(ALL_LANES, warp_running_sum(total), 31);
    int64_t wanted = max((int64_t)(total * args.sample_share), args.sample_rows);

    for (int probe = lane_id(); probe - lane_id() < args.nprobe; probe += 32) {
        int list = probed(args, query, probe), size = list_size(args, list);
        int through = before + warp_running_sum(size), later = through - size >= wanted;
        before = __shfl_sync(ALL_LANES, through, 31);
        if (probe < args.nprobe)
            args.ranks[(size_t)query * args.nprobe + probe] =
                size ? 2 * atomicAdd(args.tallies + 2 * list + later, 1) + later : -1;
    }
}

/* A warp to a list. Its items are adjacent, so that its rows are read from memory once. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_plan(const vs_list_args args)
{
    int list = thread_number() / 32;
    if (list >= args.lists)
        return;
    int sampled = args.tallies[2 * list], all = sampled + args.tallies[2 * list + 1];
    if (all == 0)
        return;
    auto take = [](int32_t *counter, int count) {
        return __shfl_sync(ALL_LANES, lane_id() == 0 ? atomicAdd(counter, count) : 0, 0);
    };
    __syncwarp();
    int start = take(&args.counters->pairs, all);
    if (lane_id() < 2)
        args.tallies[2 * list + lane_id()] = start + lane_id() * sampled;

    int size = list_size(args, list), tiles = (size - 1) / VS_PICKED_TILE + 1;
    int splits = min((size - 1) / args.item_rows + 1, args.most_splits);
    auto boundary = [&](int64_t split) {
        return (int)min(tiles * split / splits * VS_PICKED_TILE, (int64_t)size);
    };
#pragma unroll
    for (int pass = 0; pass < 2; pass++) {
        int pairs = pass ? all : sampled, blocks = (pairs + VS_PICKED_TILE - 1) / VS_PICKED_TILE;
        vs_list_item *items = args.items[pass] + take(&args.counters->items[pass], blocks * splits);
        for (int i = lane_id(); i < blocks * splits; i += 32) {
            int first = i % blocks * VS_PICKED_TILE, split = i / blocks;
            items[i] = {list, start + first, min(pairs - first, (int)VS_PICKED_TILE),
                        boundary(split), boundary(split + 1)};
        }
    }
}

/* A thread to a pair. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_pairs(const vs_list_args args)
{
    int64_t pair = thread_number();
    int rank = pair < (int64_t)args.batch.count * args.nprobe ? args.ranks[pair] : -1;
    if (rank < 0)
        return;
    int query = (int)pair / args.nprobe, list = probed(args, query, (int)pair % args.nprobe);
    args.pairs[args.tallies[2 * list + rank % 2] + rank / 2] = query;
}
