/* The blocking loop: a group of queries against runs of rows, on one thread. */
#ifndef VS_KERNELS_CPU_SWEEP_H
#define VS_KERNELS_CPU_SWEEP_H

#include "kernels/cpu/batch.h"

/* Queries x rows x dimensions that repay waking a thread. */
#define VS_TASK_ELEMENTS (1 << 17)

typedef struct vs_sweep vs_sweep;

/* Of one thread's state: a multiple of 256. */
size_t vs_sweep_bytes(const vs_level *level, const vs_scan *scan);

/* The most queries in a group. */
int64_t vs_sweep_queries(int64_t dim);

/* Rows that the loop holds in cache while the queries pass: a number of whole panels. */
int64_t vs_sweep_block(const vs_batch *batch);

/* How many of these rows a sweep is best begun with, in one run: whole panels, perhaps none. */
int64_t vs_sweep_opening(const vs_batch *batch, int64_t rows);

/* With an empty group. */
vs_sweep *vs_sweep_begin(const vs_batch *batch, int worker);

/* Adds a query to the group, before any rows are met. */
void vs_sweep_join(vs_sweep *sweep, int64_t q);

/* By the end of the sweep, each query has been offered every allowed row at these places that might
 * enter its best. Runs may come in any order. */
void vs_sweep_places(vs_sweep *sweep, vs_places places);

void vs_sweep_end(vs_sweep *sweep);

#endif
