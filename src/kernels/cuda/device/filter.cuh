/* A filter over flat rows. The screens know nothing of it: rows that it leaves out get the bias of
 * padding. Where it allows only a few, those are picked, as the members of an IVF list are. */
#pragma once

#include "narrow.cuh"

/* A thread to a row. */
KERNEL __launch_bounds__(VS_THREADS) vs_mask(const vs_mask_args args)
{
    const vs_screen &screen = args.base.screen;
    int64_t row = args.first + thread_number();
    int64_t place = args.sample ? sample_place(row, screen.sample_tiles) : row - args.first;
    if (row >= args.end || place < 0 || is_made(args.choice))
        return;
    bool allowed = row < args.base.count && in_set(args.base.allowed, row);
    args.masked[place] = !allowed      ? -CUDART_INF_F
                         : args.sample ? screen.sample_bias[place]
                                       : screen.bias[row];
}

/* A thread to a word of the set. The count starts at zero. */
KERNEL __launch_bounds__(VS_THREADS) vs_choose(const vs_mask_args args)
{
    const vs_choice &choice = args.choice;
    int64_t first = 32 * thread_number(), left = args.base.count - first;
    unsigned word = left > 0 ? args.base.allowed[first / 32] : 0;
    word &= left > 0 && left < 32 ? (1u << left) - 1 : ALL_LANES;
    int through = warp_running_sum(__popc(word));
    int start = lane_id() == 31 && through ? atomicAdd(choice.count, through) : 0;
    int at = __shfl_sync(ALL_LANES, start, 31) + through - __popc(word);
    for (; word && at < choice.room; word &= word - 1)
        choice.rows[at++] = first + __ffs(word) - 1;
}
