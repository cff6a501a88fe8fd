/* A stable radix sort of positions by label, from the lowest digit up, and counting rows by label.
 * In the sort, each block owns a tile of positions, and each warp a contiguous part of that
 * tile. */
#pragma once

#include "common.cuh"
#include "kernels/cuda/row_args.h"

namespace grouping
{

static_assert(VS_DIGITS == VS_THREADS, "a thread to each digit");
constexpr int EACH = VS_GROUP_TILE / VS_THREADS;

struct ThreadItems {
    int positions[EACH], digits[EACH]; /* Past the last position, the digit is -1. */

    INLINE ThreadItems(const vs_cuda_group_args &args)
    {
        int64_t first = (int64_t)blockIdx.x * VS_GROUP_TILE + threadIdx.x / 32 * 32 * EACH;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int64_t at = first + 32 * i + lane_id();
            positions[i] = at >= args.count ? -1 : args.in ? args.in[at] : (int)at;
        }
#pragma unroll
        for (int i = 0; i < EACH; i++)
            digits[i] =
                positions[i] < 0 ? -1 : args.labels[positions[i]] >> args.shift & (VS_DIGITS - 1);
    }
};

/* The lanes that have the same digit as this one. */
INLINE unsigned lanes_with(int digit)
{
    unsigned lanes = __ballot_sync(ALL_LANES, digit >= 0);
#pragma unroll
    for (int bit = 0; bit < VS_DIGIT_BITS; bit++) {
        unsigned set = __ballot_sync(ALL_LANES, digit >> bit & 1);
        lanes &= digit >> bit & 1 ? set : ~set;
    }
    return lanes;
}

} // namespace grouping

/* Each block counts the digits in its tile. */
KERNEL __launch_bounds__(VS_THREADS) vs_group_count(const vs_cuda_group_args args)
{
    __shared__ int counts[VS_DIGITS];
    counts[threadIdx.x] = 0;
    grouping::ThreadItems items(args);
    __syncthreads();
#pragma unroll
    for (int digit : items.digits)
        if (digit >= 0)
            atomicAdd(&counts[digit], 1);
    __syncthreads();
    args.counts[(size_t)threadIdx.x * args.tiles + blockIdx.x] = counts[threadIdx.x];
}

/* Each block takes one digit, and replaces the tiles' counts with their exclusive prefix sums. */
KERNEL __launch_bounds__(VS_THREADS) vs_group_sum(const vs_cuda_group_args args)
{
    int *counts = args.counts + (size_t)blockIdx.x * args.tiles, before = 0;
    for (int tile = threadIdx.x; tile - threadIdx.x < args.tiles; tile += VS_THREADS) {
        int own = tile < args.tiles ? counts[tile] : 0, all, through = block_running_sum(own, all);
        if (tile < args.tiles)
            counts[tile] = before + through - own;
        before += all;
        __syncthreads();
    }
    if (threadIdx.x == 0)
        args.totals[blockIdx.x] = before;
}

/* Each block writes its tile's positions to where they sort by this digit, keeping equal ones in
 * order. */
KERNEL __launch_bounds__(VS_THREADS) vs_group_place(const vs_cuda_group_args args)
{
    __shared__ int counts[VS_WARPS][VS_DIGITS];
    int me = threadIdx.x, *mine = counts[me / 32], ranks[grouping::EACH];
    for (int digit = lane_id(); digit < VS_DIGITS; digit += 32)
        mine[digit] = 0;
    grouping::ThreadItems items(args);
#pragma unroll
    for (int i = 0; i < grouping::EACH; i++) {
        int digit = items.digits[i];
        unsigned lanes = grouping::lanes_with(digit);
        __syncwarp();
        ranks[i] = digit >= 0 ? mine[digit] + lanes_before(lanes) : 0;
        __syncwarp();
        if (digit >= 0 && lanes_before(lanes) == 0)
            mine[digit] += __popc(lanes);
    }

    int all, total = args.totals[me];
    int start =
        block_running_sum(total, all) - total + args.counts[(size_t)me * args.tiles + blockIdx.x];
    for (int warp = 0; warp < VS_WARPS; warp++) {
        int count = counts[warp][me];
        counts[warp][me] = start;
        start += count;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < grouping::EACH; i++)
        if (items.digits[i] >= 0)
            args.out[mine[items.digits[i]] + ranks[i]] = items.positions[i];
}

/* Each thread finds where one label begins in the sorted order. */
KERNEL __launch_bounds__(VS_THREADS) vs_group_offsets(const vs_cuda_group_args args)
{
    int64_t label = thread_number();
    if (label <= args.groups)
        args.offsets[label] =
            first_where(args.count, [&](int at) { return args.labels[args.out[at]] >= label; });
}

/* Each thread takes one row. */
KERNEL __launch_bounds__(VS_THREADS) vs_tally_rows(const vs_cuda_tally_args args)
{
    int64_t row = thread_number();
    if (row < args.count && in_set(args.among, row))
        atomicAdd(args.sizes + args.labels[row], 1);
}
