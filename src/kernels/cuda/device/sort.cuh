/* Sorts a short list in shared or global memory. The `Threads` that cooperate are a Warp or a
 * Block. */
#pragma once

#include "common.cuh"

struct Warp {
    static constexpr int SIZE = 32;
    static INLINE void sync()
    {
        __syncwarp();
    }
    static INLINE int sum(int value)
    {
        return __shfl_sync(ALL_LANES, warp_running_sum(value), 31);
    }
};

struct Block {
    static constexpr int SIZE = VS_THREADS;
    static INLINE void sync()
    {
        __syncthreads();
    }
    static INLINE int sum(int value)
    {
        int total;
        block_running_sum(value, total);
        return total;
    }
};

/* A bitonic network whose comparators all point the same way, so those that reach past the end can
 * be skipped. It synchronises the threads before and after. */
template <class Threads, class Item, class Before>
INLINE void sort_list(Item *items, int count, Before before)
{
    Threads::sync();
    for (int run = 1; run < count; run *= 2) {
        for (int gap = run; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x % Threads::SIZE;; pair += Threads::SIZE) {
                int low = 2 * pair - (pair & (gap - 1));
                int high = low ^ (gap == run ? 2 * gap - 1 : gap);
                if (low >= count)
                    break;
                if (high >= count)
                    continue;
                Item first = items[low], second = items[high];
                if (before(second, first)) {
                    items[low] = second;
                    items[high] = first;
                }
            }
            /* While the gap is at most a warp's width, each warp keeps to its own items. */
            if ((gap > 1 ? gap : 2 * run) > 32 || (gap == 1 && 2 * run >= count))
                Threads::sync();
            else
                __syncwarp();
        }
    }
}

template <class Threads, class Item> INLINE void sort_list(Item *items, int count)
{
    sort_list<Threads>(items, count, [](const Item &a, const Item &b) { return a < b; });
}

/* The position that item `own` sorts to among the first `count`. Equal items keep their order. */
template <class Item> INLINE int rank_of(const Item *items, int count, int own)
{
    Item mine = items[own];
    int rank = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++)
        rank += i < own ? !(mine < items[i]) : items[i] < mine;
    return rank;
}

/* Up to this many items, ranking each by counting is faster than the bitonic network's barriers. */
constexpr int SHORT_LIST = 96;

template <class Threads, class Item> INLINE void sort_short_list(Item *items, int count)
{
    int me = threadIdx.x % Threads::SIZE;
    Threads::sync();
    Item mine = me < count ? items[me] : Item{};
    int rank = me < count ? rank_of(items, count, me) : 0;
    Threads::sync();
    if (me < count)
        items[rank] = mine;
    Threads::sync();
}
