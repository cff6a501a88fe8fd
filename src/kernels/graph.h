/* The layout of a vs_graph, which rows.h declares. docs/internals/graph.md describes the design.
 *
 * `edges` has `degree` int32 for each row: the rows that it points to, and then VS_NO_EDGE. Of a
 * set of identical rows only one, the "head", is a node of the graph. The others are its "copies".
 * No edge points to a copy, and a copy's first edge is VS_COPY.
 *
 * `marks` has a uint32 for each row. Its top bit is set if the row is an "entry", at which walks
 * start. The other bits are 1 + the next row in the chain from a head through its copies, or 0.
 *
 * Every head can be reached from an entry. The edges of a mapped file are not checked until the
 * graph is changed, so a walk treats any number that is not a row as VS_NO_EDGE. */
#ifndef VS_KERNELS_GRAPH_H
#define VS_KERNELS_GRAPH_H

#include "kernels/kernels.h"
#include "runtime/buffer.h"

#define VS_NO_EDGE (-1)
#define VS_COPY (-2)
#define VS_ENTRY 0x80000000u

/* A walk keeps no more rows than this. Beyond it, keeping them in order takes longer than a scan.
 */
#define VS_MOST_KEPT 16384
#define VS_NO_WALK (VS_MOST_KEPT + 1) /* An ef that makes a search exact. */

/* Whether the rows are grid codes or product-quantised codes. */
static inline bool vs_rows_are_coded(const vs_rows *rows)
{
    return rows->grid.bits || rows->pq.bits;
}

static inline int32_t *vs_edges_of(const vs_graph *graph, int64_t row)
{
    return (int32_t *)graph->edges->address + row * graph->degree;
}

static inline uint32_t *vs_marks_of(const vs_graph *graph)
{
    return graph->marks->address;
}

static inline bool vs_is_copy(const vs_graph *graph, int64_t row)
{
    return *vs_edges_of(graph, row) == VS_COPY;
}

/* -1 at the end of the chain. */
static inline int32_t vs_next_copy(const vs_graph *graph, int64_t row)
{
    return (int32_t)(vs_marks_of(graph)[row] & ~VS_ENTRY) - 1;
}

static inline int vs_edge_count(const vs_graph *graph, int64_t row)
{
    const int32_t *edges = vs_edges_of(graph, row);
    int count = 0;
    while (count < graph->degree && edges[count] >= 0)
        count++;
    return count;
}

/* Whether a walk is faster than an exact search, if `allowed` of the rows may be results. A walk
 * scores about `degree` rows for each that it keeps, and passes many that are not allowed. An exact
 * search either streams all the rows, or gathers the allowed ones. The answer is for one query, so
 * that a query has the same results in any batch. */
static inline bool vs_walk_pays(const vs_graph *graph, int64_t ef, int64_t allowed)
{
    if (ef < 1 || ef >= allowed || ef > VS_MOST_KEPT)
        return false;
    int64_t kept = ef * graph->count / allowed, scored = kept * graph->degree;
    return kept <= VS_MOST_KEPT / 2 && scored < graph->count / 2 && scored < 8 * allowed;
}

#endif
