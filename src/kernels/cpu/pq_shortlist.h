/* The rows of a scan of product-quantised codes that wait for their exact keys. A row's merit
 * bounds its key on both sides, so the rows in a query's shortlist lower its cutoff, and rule each
 * other out. Little more than k of them are ever decoded. */
#ifndef VS_KERNELS_CPU_PQ_SHORTLIST_H
#define VS_KERNELS_CPU_PQ_SHORTLIST_H

#include "base/checked.h"
#include "kernels/cpu/batch.h"
#include "kernels/cpu/pq_cpu.h"

/* One query's, which starts as zeros. A thread uses it under the query's lock. */
typedef struct vs_shortlist {
    int count, fresh; /* `fresh` of the rows have come since it was last pruned. */
    float doubt;      /* The most by which a merit is above minus its row's key. */
    /* Rows have filled it that no merit tells apart. Unless the keys are integers, `twin` is one.
     */
    bool crowded;
    int32_t twin;
    float twin_merit;
    double twin_key;
    /* The merits of vs_shortlist_capacity rows follow, and then their row numbers. */
} vs_shortlist;

#define VS_SHORTLIST_MOST 4096

static inline int vs_shortlist_capacity(int64_t k)
{
    return (int)vs_round_up(VS_MIN(3 * k + 16, VS_SHORTLIST_MOST), VS_COMPACT_STEP);
}

static inline size_t vs_shortlist_bytes(int64_t k)
{
    return sizeof(vs_shortlist) + (size_t)vs_shortlist_capacity(k) * 2 * sizeof(float);
}

/* One thread's access to one query's shortlist. */
typedef struct vs_shortlisting {
    const vs_cpu_batch *batch;
    vs_cpu_query *query;
    vs_shortlist *list;
    /* The keys are integers and the doubt is below 1, so a merit gives its row's key. */
    bool integral;
    float *row;   /* Scratch for a decoded row... */
    float *peaks; /* ...and for VS_SHORTLIST_MOST floats. */
    uint64_t reranked;
} vs_shortlisting;

/* Rows to offer. `merits` is padded with minus infinity to a multiple of VS_COMPACT_STEP, and is
 * overwritten. A row's doubt is `doubt`, times its gain if there are `gains`. */
typedef struct vs_merits {
    float *merits;
    const int32_t *rows;
    const float *gains;
    int count; /* At most VS_PQ_BLOCK_ROWS. */
    float doubt;
} vs_merits;

void vs_shortlist_offer(vs_shortlisting *access, vs_merits block);

/* Gives the rows that are still needed their exact keys, and moves them to the query's top k. */
void vs_shortlist_finish(vs_shortlisting *access);

#endif
