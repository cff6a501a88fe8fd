/* A pass scores a group of queries against ranges of rows, on one thread, and offers the good rows
 * to each query's top k. It is the cache-blocking loop under both flat and IVF scans. */
#ifndef VS_KERNELS_CPU_PASS_H
#define VS_KERNELS_CPU_PASS_H

#include "kernels/cpu/batch.h"

/* The queries x rows x dimensions that make a task worth waking a thread. */
#define VS_TASK_ELEMENTS (1 << 17)

typedef struct vs_cpu_pass vs_cpu_pass;

/* The scratch that one thread needs for its passes: a multiple of 256. */
size_t vs_pass_bytes(const voisin_device *device, const vs_scan *scan);

/* The most queries in a group. */
int64_t vs_pass_max_queries(int64_t dim);

/* The rows in a block, which stays in cache while the group is scored against it. A multiple of
 * VS_PANEL_ROWS. */
int64_t vs_pass_block_rows(const vs_cpu_batch *batch);

/* How many of `rows` rows the first range of a pass should have, to suit the warm-up. A multiple of
 * VS_PANEL_ROWS, and 0 without a screen. */
int64_t vs_pass_warm_up_rows(const vs_cpu_batch *batch, int64_t rows);

/* Starts a pass with no queries, in the scratch of thread `worker`. */
vs_cpu_pass *vs_pass_begin(const vs_cpu_batch *batch, int worker);

/* Adds query q of the batch to the group. Add all the queries before scanning any rows. */
void vs_pass_add_query(vs_cpu_pass *pass, int64_t q);

/* Scans a range of rows. Ranges may come in any order. Some work may be deferred, but by the time
 * vs_pass_end returns, each query has been offered every allowed row that could enter its top k. */
void vs_pass_scan(vs_cpu_pass *pass, vs_row_range range);

/* Makes the ranges that follow those of rows in their second lists. */
void vs_pass_begin_spills(vs_cpu_pass *pass);

void vs_pass_end(vs_cpu_pass *pass);

#endif
