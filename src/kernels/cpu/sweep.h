/* The blocking loop: a group of queries against ranges of rows, on one thread. */
#ifndef VS_KERNELS_CPU_SWEEP_H
#define VS_KERNELS_CPU_SWEEP_H

#include "kernels/cpu/best.h"
#include "kernels/cpu/cpu.h"

#define VS_GROUP_QUERIES 384
#define VS_QUEUE_LENGTH 64

typedef struct vs_query {
    bool finite;
    double gain;    /* See measure.h. */
    int64_t self;   /* The row to pass over, or -1. */
    vs_bound bound; /* With a screen. */
} vs_query;

/* Queries that are ready to meet rows. One that is not finite has zeros for its values. */
typedef struct vs_queries {
    int64_t count;
    vs_query *each;
    double *values;   /* [query][dim]. */
    int8_t *codes;    /* With a screen, as in vs_tile; */
    uint16_t *starts; /* else NULL. */
} vs_queries;

typedef struct vs_survivor {
    int32_t query, row;
} vs_survivor;

/* One thread's state. It is too large for a stack, and aligned to 64 bytes. */
typedef struct vs_sweep {
    const vs_level *level;
    const vs_rows *rows;
    vs_queries group; /* At most VS_GROUP_QUERIES. */
    vs_best *best;    /* One for each of them. */
    int64_t block;    /* Rows. */
    int64_t seen;     /* Rows. */
    int queued;
    vs_survivor queue[VS_QUEUE_LENGTH];
    vs_probe probes[VS_GROUP_QUERIES];
    _Alignas(64) double columns[]; /* For short rows. */
} vs_sweep;

size_t vs_sweep_bytes(const vs_rows *rows);

/* Rows that the loop holds in cache while the queries pass: a number of whole panels. */
int64_t vs_sweep_block(const vs_level *level, const vs_rows *rows);

void vs_sweep_begin(vs_sweep *sweep, const vs_level *level, const vs_rows *rows, vs_queries group,
                    vs_best *best);

/* Offers each query every row from `first` to `end` that might enter its best. `first` begins a
 * panel. Ranges may come in any order. */
void vs_sweep_rows(vs_sweep *sweep, int64_t first, int64_t end);

#endif
