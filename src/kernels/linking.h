/* The operations with which a GPU chooses the edges of a whole graph, and the rules that they share
 * with the host's pruner. docs/internals/graph.md describes the build. */
#ifndef VS_KERNELS_LINKING_H
#define VS_KERNELS_LINKING_H

#include "kernels/kernels.h"

/* Pruning has this many rounds. A candidate is passed over in a round if its squared distance from
 * the row is more than that round's factor times its squared distance from a chosen row. */
#define VS_SHADOW_ROUNDS 3
#define VS_SHADOW_FACTORS 1, 1.15, 1.4

/* A length in 16 bits: its exponent and 5 bits of its fraction. These sort as lengths do. */
#define VS_LENGTH_SHIFT 47

/* A row is offered a few rows from anywhere in its tile. They become long edges, if it has edges to
 * spare. In few dimensions it has, and there a walk needs them to cross the gaps between surfaces.
 */
#define VS_FAR_CANDIDATES 4
#define VS_GRAPH_TILE_ROWS 256

/* `heads` has `count` rows in the order of their tiles. */
VS_HOST_AND_DEVICE int32_t vs_far_candidate(const int32_t *heads, int64_t count, int64_t place,
                                            uint32_t which)
{
    int64_t span = count < VS_GRAPH_TILE_ROWS ? count : VS_GRAPH_TILE_ROWS,
            first = place - span / 2;
    first = first < 0 ? 0 : first > count - span ? count - span : first;
    return heads[first + vs_draw_hash(which, (uint32_t)heads[place]) % (uint32_t)span];
}

/* Chooses the edges of some heads, as kernels/cpu/graph_prune.c does. The same call gives the same
 * edges every time. All the arrays but the rows are packed int32. */
typedef struct vs_prune {
    const vs_rows *rows;  /* Not codes, other than float16, and not bits. */
    voisin_array heads;   /* All of them, in the order of their tiles. */
    int64_t first, count; /* The ones to prune. */
    voisin_array edges;   /* A row of them for each of the rows. */

    /* The first pass. Row i of `found` has the candidates of head `first + i`, without repeats, and
     * then -1. Each edge is written as 1 + its target, or 0 for none, so that `group` can sort the
     * edges by target. */
    voisin_array found;

    /* The second pass, which has no `found`. These are the outputs of that `group`. A head chooses
     * among its targets and the heads that point to it, and writes edges as a graph has them. */
    voisin_range order, offsets;
    voisin_range
        lengths; /* Output: a uint16 for each edge, the leading bits of its length in some unit. */
} vs_prune;

typedef struct vs_linking_kernels {
    /* The most edges that a row may have, with half as many candidates again. 0 if the device
     * cannot link such rows, which decode to float32 or float64. */
    int64_t (*most_edges)(const voisin_device *device, voisin_type real, int64_t dim);
    /* Writes a uint32 for each row, which is the same for identical rows. */
    voisin_status (*hash)(voisin_stream *stream, const vs_rows *rows, voisin_range hashes);
    voisin_status (*prune)(voisin_stream *stream, const vs_prune *prune);
} vs_linking_kernels;

#endif
