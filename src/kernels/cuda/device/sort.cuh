/* Sorting a short list in shared or global memory, by a warp or a group together. */
#pragma once

#include "common.cuh"

struct Warp {
    static constexpr int SIZE = 32;
    static INLINE void sync()
    {
        __syncwarp();
    }
};

struct Block {
    static constexpr int SIZE = VS_THREADS;
    static INLINE void sync()
    {
        __syncthreads();
    }
};

/* A bitonic network whose comparators all point one way, so that those which reach past the end can
 * be left out. It waits for the team before and after. */
template <class Team, class Item, class Before>
INLINE void sort_list(Item *items, int count, Before before)
{
    Team::sync();
    for (int run = 1; run < count; run *= 2) {
        for (int gap = run; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x % Team::SIZE;; pair += Team::SIZE) {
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
            Team::sync();
        }
    }
}

template <class Team, class Item> INLINE void sort_list(Item *items, int count)
{
    sort_list<Team>(items, count, [](const Item &a, const Item &b) { return a < b; });
}

/* Where item `own` belongs among the first `count`; equal ones keep their order. */
template <class Item> INLINE int rank_of(const Item *items, int count, int own)
{
    Item mine = items[own];
    int rank = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++)
        rank += i < own ? !(mine < items[i]) : items[i] < mine;
    return rank;
}

/* Up to this many items, with a thread to each, counting takes less time than barriers do. */
constexpr int SHORT_LIST = 96;

template <class Team, class Item> INLINE void sort_short_list(Item *items, int count)
{
    int me = threadIdx.x % Team::SIZE;
    Team::sync();
    Item mine = me < count ? items[me] : Item{};
    int rank = me < count ? rank_of(items, count, me) : 0;
    Team::sync();
    if (me < count)
        items[rank] = mine;
    Team::sync();
}
