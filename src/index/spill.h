/* Spilled lists. Each row is also listed under a second centroid, which lies on the row's far side
 * from its first. So a query that the first list serves badly tends to probe the second. */
#ifndef VS_INDEX_SPILL_H
#define VS_INDEX_SPILL_H

#include "store/store.h"

/* Writes each point's two lists, as packed int32, and waits. The first is the one that vs_assign
 * gives. There are at least two centroids, and the points are as vs_assign takes them. */
voisin_status vs_spill_assign(voisin_stream *stream, const vs_rows *centroids, voisin_array points,
                              vs_operand labels, vs_operand spills, size_t scratch_limit);

/* The nprobe that reaches a recall, without spilling and with it. */
typedef struct vs_spill_efforts {
    int64_t plain, spilled;
} vs_spill_efforts;

typedef struct vs_list_trial {
    vs_spill_efforts at_aim;
    vs_spill_efforts at_tail; /* At a recall of 0.99, which tells more about the data. */
} vs_list_trial;

/* Measures those before any row has been added. The rows are a sample of the index's, and the
 * queries are not among them. Both are finite float32. */
voisin_status vs_spill_trial(voisin_stream *stream, const vs_rows *centroids, voisin_array rows,
                             voisin_array queries, double aim, size_t scratch_limit,
                             vs_list_trial *out);

#endif
