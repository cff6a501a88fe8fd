/* The epilogue of the marking pass, which multiplies the crowded queries of a flat index by every
 * row. A row's bit is set in a map if the row reaches the threshold of any query of that map. */
#pragma once

#include "crowd.cuh"
#include "fragments.cuh"

/* A block's part of a pass: one set of the `count` queries, against a run of tiles. */
struct Share {
    int set, count, first_tile, end_tile;

    /* The grid has a column for each set of queries, and a row for each slice of the tiles. */
    static INLINE Share of_grid(const vs_cuda_pass_args &args)
    {
        int first = blockIdx.y * args.slice_tiles;
        return {(int)blockIdx.x, args.count, first, min(first + args.slice_tiles, args.tiles)};
    }

    /* Only the device knows how many queries are pending, so the blocks divide the work themselves.
     * There are at least as many blocks as sets. A block that is left over gets no tiles. */
    static INLINE Share of_pending(const vs_cuda_mark_args &args, int set_queries)
    {
        int count = *args.pending_count, sets = max((count + set_queries - 1) / set_queries, 1);
        int slices = gridDim.x / sets, slice = blockIdx.x / sets;
        int64_t tiles = count && slice < slices ? args.pass.tiles : 0;
        return {(int)blockIdx.x % sets, count, (int)(tiles * slice / slices),
                (int)(tiles * (slice + 1) / slices)};
    }
};

template <int M, int N> struct Marker {
    uint32_t *map;
    float thresholds[2 * M];

    INLINE Marker(const vs_cuda_crowd &crowd, int count, int warp_query)
        : map(map_at(crowd, warp_query))
    {
#pragma unroll
        for (int line = 0; line < 2 * M; line++) {
            int query = warp_query + lane_id() / 4 + 8 * line;
            thresholds[line] = query < count ? crowd.thresholds[query] : CUDART_NAN_F;
        }
    }

    /* A span is one word of the map, and lane i writes that of span i. */
    INLINE void take(Fragments<M, N> &scores, unsigned first_row)
    {
        unsigned own = 0;
#pragma unroll
        for (int span = 0; span < N / 4; span++) {
            unsigned word = 0;
#pragma unroll
            for (int i = 0; i < 8; i++) {
                bool reached = false;
#pragma unroll
                for (int line = 0; line < 2 * M; line++)
                    reached |= score(scores, line, span, i) >= thresholds[line];
                if (reached)
                    word |= 1u << row_in_group(i);
            }
            word = warp_or(word << group_start(0));
            own = lane_id() == span ? word : own;
        }
        if (own)
            atomicOr(map + first_row / 32 + lane_id(), own);
        __syncwarp();
    }

    INLINE void finish() const
    {
    }
};
