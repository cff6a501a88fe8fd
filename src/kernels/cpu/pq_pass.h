/* A pass scores one list of product-quantised codes for a group of queries, a block at a time. One
 * of four methods gives each row a sum in float32. The sum gives the row's "merit", which is at
 * least minus its key, and the rows whose merit reaches the query's cutoff go to its shortlist
 * (pq_shortlist.h). docs/internals/product-codes.md derives the bound. */
#ifndef VS_KERNELS_CPU_PQ_PASS_H
#define VS_KERNELS_CPU_PQ_PASS_H

#include "kernels/cpu/pass.h"
#include "kernels/cpu/pq_shortlist.h"
#include "kernels/cpu/visits.h"

#define BLOCK_ROWS VS_PQ_BLOCK_ROWS
#define PADDED_ROWS (BLOCK_ROWS + VS_COMPACT_STEP)

typedef enum pq_method {
    BY_SLABS,   /* 4-bit codes: a table of bytes, looked up by shuffles. */
    BY_TABLE,   /* A table of floats for each query. */
    BY_WEIGHTS, /* Codes of an even format are multiplied as numbers. */
    BY_PANELS,  /* Many queries: the rows are decoded once, and multiplied by them all. */
} pq_method;

/* Byte offsets into one thread's scratch. */
typedef struct pq_worker_layout {
    size_t queries, members, sums, floor, row, table, bytes, panel, end;
} pq_worker_layout;

/* A query's side of the merits in one list. */
typedef struct pq_member {
    vs_pq_terms terms;
    float doubt;          /* As in vs_merits. */
    const uint8_t *bytes; /* BY_SLABS: the table. */
    int shift;
} pq_member;

/* What the job keeps for each query, which starts as zeros. The query's shortlist follows it, and
 * then any table of bytes that does not depend on the list. */
typedef struct pq_query {
    bool prepared, integral; /* The latter as in vs_shortlisting. */
    pq_member member;        /* Without residuals, it is the same in every list. */
    vs_pq_rounding rounding;
} pq_query;

typedef struct pq_job {
    vs_cpu_batch batch;
    const vs_pq_level *level;
    vs_pq pq;
    const float *entries, *columns;
    bool own_tables; /* BY_SLABS: each visit has its own table. */
    bool integral;   /* BY_SLABS: a query of integers has integers as its keys. */
    pq_worker_layout at;
    pq_method method;
    char *states; /* Each query's pq_query. */
    size_t state_bytes;
    const vs_visit *visits;
    int64_t count, slices;
    vs_visit_runs runs;
} pq_job;

/* A group of queries in one list, on one thread. Only BY_PANELS and BY_SLABS have more than one. */
typedef struct pq_pass {
    const pq_job *job;
    int worker;
    float *queries, *sums, *floor, *row, *table, *panel;
    uint8_t *bytes;
    pq_member *members;
    const vs_visit *visits;
    int count;
    const float *origin;
    int32_t tabulated; /* The query that `table` is for, or -1. */
    float table_start; /* BY_WEIGHTS: the query's product with the first entry. */
    uint64_t counts[VS_COUNTS];
} pq_pass;

static inline size_t table_at(const vs_scan *scan)
{
    size_t list = vs_shortlist_bytes(VS_MIN(scan->output.k, scan->rows->stored.rows));
    return (size_t)vs_round_up((int64_t)(sizeof(pq_query) + list), 64);
}

static inline pq_query *state_of(const pq_job *job, int64_t query)
{
    return (pq_query *)(job->states + (size_t)query * job->state_bytes);
}

static inline vs_shortlisting shortlist_of(const pq_pass *pass, int64_t query)
{
    const vs_cpu_batch *batch = &pass->job->batch;
    return (vs_shortlisting){batch,
                             &batch->queries[query],
                             (vs_shortlist *)(state_of(pass->job, query) + 1),
                             state_of(pass->job, query)->integral,
                             pass->row,
                             .peaks = pass->floor};
}

static inline bool stops(const pq_pass *pass)
{
    return vs_poller_stops(pass->job->batch.poller, pass->worker);
}

/* Adding 2^23 to a smaller number rounds it to an integer, and no larger one has a fraction. */
static inline bool are_integers(const float *values, int64_t count)
{
    for (int64_t first = 0; first < count; first += 64) {
        int others = 0;
        for (int64_t i = first; i < VS_MIN(first + 64, count); i++)
            others |= (fabsf(values[i]) + 0x1p23f) - 0x1p23f != fabsf(values[i]);
        if (others)
            return false;
    }
    return true;
}

/* Scores one of the job's slices of the list that the pass visits. */
void vs_pq_scan_slice(pq_pass *pass, int64_t slice);

#endif
