/* The queries of one scan, ready to meet rows, and the best rows that each has met. Flat and IVF
 * scans differ only in which queries meet which rows in between. The best k by (key, id) do not
 * depend on the order in which rows are met, so no split of that work changes a bit. */
#ifndef VS_KERNELS_CPU_BATCH_H
#define VS_KERNELS_CPU_BATCH_H

#include "kernels/cpu/cpu.h"

typedef struct vs_query {
    bool finite;
    _Atomic bool busy;     /* A thread is changing `best`. */
    _Atomic double cutoff; /* That of `best`, for any thread to read. */
    double gain;           /* See measure.h. */
    int64_t self;          /* The row to pass over, or -1. */
    vs_bound bound;        /* With a screen. */
    vs_best best;
} vs_query;

typedef struct vs_batch {
    const vs_scan *scan;
    const vs_rows *rows;
    const uint32_t *allowed;
    const vs_level *level;
    vs_pool *pool;
    vs_frame frame; /* With a screen. */
    int64_t count, dim, depth;
    int64_t kept; /* Results that a query can have. */
    bool shared;  /* Several threads may work for one query at once. */

    vs_query *each;
    double *values;   /* [query][dim]. Undefined, like the codes, for one that is not finite. */
    int8_t *codes;    /* With a screen, as in vs_tile. */
    uint16_t *starts; /* Likewise. */
    vs_result *results;
    char *workers;
    size_t worker_bytes;
    int64_t task_queries;
} vs_batch;

/* It does not depend on whether the rows have their screen yet. */
size_t vs_batch_bytes(const voisin_device *device, const vs_scan *scan);

void vs_batch_begin(vs_batch *batch, const voisin_device *device, const vs_scan *scan,
                    void *scratch);

/* Offers a query one row, with its measure before the gain. */
void vs_batch_offer(const vs_batch *batch, vs_query *query, int64_t row, double measure);

/* Writes every query's results. */
void vs_batch_finish(vs_batch *batch);

static inline double vs_query_cutoff(const vs_query *query)
{
    return atomic_load_explicit(&query->cutoff, memory_order_relaxed);
}

#endif
