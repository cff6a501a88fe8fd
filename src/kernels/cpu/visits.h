/* A visit is one query probing one list. A scan of lists sorts its visits by list, so that a list
 * is read once for all its queries. The visits to each query's nearest list come first, because
 * they set the cutoff for the other lists. lists.c has the code. */
#ifndef VS_KERNELS_CPU_VISITS_H
#define VS_KERNELS_CPU_VISITS_H

#include "kernels/cpu/batch.h"

typedef struct vs_visit {
    int32_t query, list;
} vs_visit;

/* The scratch for vs_visits_sort. */
size_t vs_visits_bytes(const vs_scan *scan);

/* Leaves the scan's visits at the start of the scratch, and returns their number. */
int64_t vs_visits_sort(const vs_scan *scan, vs_visit *scratch);

/* How many tasks would balance the threads' load, if none is to read under `least` elements. */
int64_t vs_visit_tasks(const vs_cpu_batch *batch, int64_t visits, int64_t least);

/* How visits are cut into runs, of which a task takes one. */
typedef struct vs_visit_runs {
    int64_t count, visits, size;
    int64_t early_count, early_visits, early_size; /* The first runs are shorter. */
} vs_visit_runs;

/* Runs of up to `size` visits. Those to the nearest lists are shared among all the threads, or the
 * others would start on far lists before their queries had cutoffs. */
vs_visit_runs vs_visit_runs_of(const vs_scan *scan, int64_t visits, int64_t size, int64_t threads);

/* The first visit of a run. After the last run, the number of visits. */
int64_t vs_visit_run_start(const vs_visit_runs *runs, int64_t run);

#endif
