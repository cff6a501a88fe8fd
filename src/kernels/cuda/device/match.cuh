/* Finding rows by their ids, through an open hash table of the wanted ones that is at most half
 * full. A thread to an id, or to a row. */
#pragma once

#include "common.cuh"
#include "kernels/cuda/table_args.h"

namespace match
{

constexpr uint32_t EMPTY = UINT32_MAX;

/* Every bit of an id reaches every bit of its slot, so that no stride between ids crowds them. */
INLINE uint32_t home(const vs_match_args &args, uint64_t id)
{
    id = (id ^ id >> 32) * 0x9e3779b97f4a7c15u;
    id = (id ^ id >> 29) * 0xbf58476d1ce4e5b9u;
    return (uint32_t)(id >> 32 ^ id) & args.mask;
}

/* The slot that has this id, or else the empty one that would. */
INLINE uint32_t find(const vs_match_args &args, int64_t id)
{
    uint32_t slot = home(args, id);
    while (args.places[slot] != EMPTY && args.wanted[args.places[slot]] != id)
        slot = (slot + 1) & args.mask;
    return slot;
}

} // namespace match

KERNEL __launch_bounds__(VS_THREADS) vs_match_insert(const vs_match_args args)
{
    int64_t place = thread_number();
    if (place >= args.count)
        return;
    int64_t id = args.wanted[place];
    for (uint32_t slot = match::home(args, id);; slot = (slot + 1) & args.mask) {
        uint32_t holder = atomicCAS(args.places + slot, match::EMPTY, (uint32_t)place);
        if (holder == match::EMPTY || args.wanted[holder] == id)
            return;
    }
}

KERNEL __launch_bounds__(VS_THREADS) vs_match_rows(const vs_match_args args)
{
    int64_t row = thread_number();
    bool wanted = false;
    if (row < args.rows && in_set(args.among, row)) {
        uint32_t slot = match::find(args, args.row_ids ? args.row_ids[row] : row);
        wanted = args.places[slot] != match::EMPTY;
        if (wanted && args.oldest)
            atomicMin(args.first_rows + slot, (uint32_t)row);
    }
    unsigned word = __ballot_sync(ALL_LANES, wanted);
    if (args.found && row < args.rows && lane_id() == 0)
        args.found[row / 32] = word;
}

KERNEL __launch_bounds__(VS_THREADS) vs_match_oldest(const vs_match_args args)
{
    int64_t place = thread_number();
    if (place < args.count)
        args.oldest[place] = args.first_rows[match::find(args, args.wanted[place])];
}
