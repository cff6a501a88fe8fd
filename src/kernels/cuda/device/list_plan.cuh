/* Plans an IVF scan on the device. It turns each query's probed lists into each list's queries, and
 * cuts those into items of work. Their order depends on atomics, but no result depends on their
 * order. */
#pragma once

#include "common.cuh"
#include "kernels/cuda/list_args.h"

/* The number of a list's rows in the first segments, or 0 if `list` is -1. */
INLINE int list_size(const vs_cuda_list_args &args, int list, int segments)
{
    if (!args.probes)
        return list < 0
                   ? 0
                   : (int)(((int64_t)args.batch.base.count - list + args.lists - 1) / args.lists);
    int size = 0;
    for (int i = 0; i < segments && list >= 0; i++)
        size += args.segments[i].offsets[list + 1] - args.segments[i].offsets[list];
    return size;
}

INLINE int list_size(const vs_cuda_list_args &args, int list)
{
    return list_size(args, list, args.segment_count);
}

/* The position in a list of the first row that is spilled to it, or else its size. */
INLINE int spills_start(const vs_cuda_list_args &args, int list)
{
    return list_size(args, list, args.first_spilled);
}

/* Whether a query probes the first list of a row. */
INLINE bool probes_first_list(const vs_cuda_probed &probed, int query, int row)
{
    int list = probed.labels[row];
    return probed.sets[(size_t)query * probed.words + list / 32] >> list % 32 & 1;
}

/* Whether a row of this list is spilled to it, and the query also finds it in its first list. */
INLINE bool is_repeat(const vs_cuda_probed &probed, int query, int list, int row)
{
    return probed.sets && probed.labels[row] != list && probes_first_list(probed, query, row);
}

/* The row number of the member at a position in a list. */
INLINE int list_member(const vs_cuda_list_args &args, int list, int position)
{
    if (!args.probes)
        return position * args.lists + list;
    for (int i = 0;; i++) {
        int begin = args.segments[i].offsets[list],
            size = args.segments[i].offsets[list + 1] - begin;
        if (position < size)
            return args.segments[i].first + args.segments[i].members[begin + position];
        position -= size;
    }
}

/* The list that a query's probe names, or -1 past its last probe. */
INLINE int probed(const vs_cuda_list_args &args, int query, int probe)
{
    return probe >= args.nprobe ? -1
           : args.probes        ? args.probes[(size_t)query * args.nprobe + probe]
                                : probe;
}

/* Each warp makes one query's set of lists. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_probed(const vs_cuda_list_args args)
{
    int query = thread_number() / 32;
    if (query >= args.batch.count)
        return;
    uint32_t *set = args.probed.sets + (size_t)query * args.probed.words;
    for (int word = lane_id(); word < args.probed.words; word += 32)
        set[word] = 0;
    __syncwarp();
    for (int probe = lane_id(); probe < args.nprobe; probe += 32) {
        int list = probed(args, query, probe);
        if (list >= 0)
            atomicOr(set + list / 32, 1u << list % 32);
    }
}

/* Each warp takes one query. It resets the query's maxima, decides which of its lists are its
 * sample, and counts its pairs in their lists' tallies. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_tally(const vs_cuda_list_args args)
{
    int query = thread_number() / 32, total = 0, before = 0;
    if (query >= args.batch.count)
        return;
    for (int bin = lane_id(); bin < args.batch.maxima_count; bin += 32)
        args.batch.maxima[(size_t)query * args.batch.maxima_count + bin] = -CUDART_INF_F;
    for (int probe = lane_id(); probe < args.nprobe; probe += 32)
        total += list_size(args, probed(args, query, probe));
    total = __shfl_sync(ALL_LANES, warp_running_sum(total), 31);
    int64_t wanted = max((int64_t)(total * args.sample_fraction), args.sample_rows);

    for (int probe = lane_id(); probe - lane_id() < args.nprobe; probe += 32) {
        int list = probed(args, query, probe), size = list_size(args, list);
        int through = before + warp_running_sum(size), later = through - size >= wanted;
        before = __shfl_sync(ALL_LANES, through, 31);
        if (probe < args.nprobe)
            args.ranks[(size_t)query * args.nprobe + probe] =
                size ? 2 * atomicAdd(args.tallies + 2 * list + later, 1) + later : -1;
    }
}

/* Each warp takes one list, and writes its items for both passes. They are adjacent, so that they
 * run together and the list's rows are read from memory once. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_plan(const vs_cuda_list_args args)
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

#pragma unroll
    for (int pass = 0; pass < 2; pass++) {
        /* No two maxima may come from one row, so the sample leaves out the spilled ones. */
        int size = pass ? list_size(args, list) : spills_start(args, list);
        int tiles = (size - 1) / VS_GATHER_TILE + 1;
        int splits = min((size - 1) / args.item_rows + 1, args.most_splits);
        auto boundary = [&](int64_t split) {
            return (int)min(tiles * split / splits * VS_GATHER_TILE, (int64_t)size);
        };
        int pairs = pass   ? all
                    : size ? sampled
                           : 0,
            query_sets = (pairs + VS_GATHER_TILE - 1) / VS_GATHER_TILE;
        vs_cuda_list_item *items =
            args.items[pass] + take(&args.counters->items[pass], query_sets * splits);
        for (int i = lane_id(); i < query_sets * splits; i += 32) {
            int first = i % query_sets * VS_GATHER_TILE, split = i / query_sets;
            items[i] = {list, start + first, min(pairs - first, (int)VS_GATHER_TILE),
                        boundary(split), boundary(split + 1)};
        }
    }
}

/* The index in `pairs` of a pair of this list, from its entry in `ranks`. */
INLINE int pair_position(const vs_cuda_list_args &args, int list, int rank)
{
    return args.tallies[2 * list + rank % 2] + rank / 2;
}

/* Each thread takes one pair, and writes its query into the list's part of `pairs`. */
KERNEL __launch_bounds__(VS_THREADS) vs_list_pairs(const vs_cuda_list_args args)
{
    int64_t pair = thread_number();
    int rank = pair < (int64_t)args.batch.count * args.nprobe ? args.ranks[pair] : -1;
    if (rank < 0)
        return;
    int query = (int)pair / args.nprobe, list = probed(args, query, (int)pair % args.nprobe);
    int position = pair_position(args, list, rank);
    args.pairs[position] = query;
    if (args.reached)
        args.reached[position] = false;
}
