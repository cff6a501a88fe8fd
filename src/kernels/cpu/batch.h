/* A batch holds the queries of one scan, converted and quantised, and each query's top k so far.
 * Flat and IVF scans share it, and differ only in which rows they score for which queries. The top
 * k by (key, id) does not depend on the order in which rows are offered, so the results are the
 * same however the work is split among threads. */
#ifndef VS_KERNELS_CPU_BATCH_H
#define VS_KERNELS_CPU_BATCH_H

#include "kernels/cpu/cpu.h"

typedef struct vs_cpu_query {
    bool finite;
    _Atomic bool busy;     /* A spin lock on `top_k`. */
    _Atomic double cutoff; /* A copy of top_k.cutoff that any thread may read without the lock. */
    /* The query in float32. NULL if the scan must use `doubles`: when float32 would change the
     * query, when the rows are float64, and up to VS_POINT_DIM dimensions. For grid codes it
     * is the rotated query, `norm` is its norm, and `gain` takes a score to a key. */
    const float *values;
    /* The query in float64: valid if `values` is NULL or the rows are short. */
    const double *doubles;
    double norm, gain; /* For ip and cosine. exact.h defines the gain. */
    int64_t self;      /* The row to exclude from this query's results, or -1. */
    vs_query_filter filter;
    const uint32_t *probed;       /* In a scan of spilled lists: the set of the query's lists. */
    vs_quantised_query quantised; /* With a screen. */
    vs_top_k top_k;
} vs_cpu_query;

typedef struct vs_cpu_batch {
    const vs_scan *scan;
    const vs_rows *rows;
    const uint32_t *allowed;
    const vs_level *level;
    vs_pool *pool;
    vs_cpu_quantiser quantiser; /* With a screen. */
    int64_t first, count;       /* The range of the scan's queries that this batch holds. */
    int64_t dim, depth;
    int64_t kept; /* The smaller of k and the number of rows. */
    bool shared;  /* Several threads may work for one query at once. */

    vs_cpu_query *queries;
    float *singles;   /* [query][dim]: float32 copies of queries that have another type. */
    double *doubles;  /* [query][dim]. NULL if no query can need float64. */
    int8_t *codes;    /* With a screen: laid out as in vs_cpu_tile. */
    uint16_t *starts; /* With a screen: laid out as in vs_cpu_tile. */
    vs_result *results;
    uint32_t *probed; /* [query][word]. */
    /* Each thread's own scratch, of `worker_bytes`. */
    char *workers;
    size_t worker_bytes;
    int64_t task_queries;
    vs_poller *poller;
    /* Optional: vs_batch_run calls this for each query, with `context`, before it writes it. */
    vs_task *conclude;
    void *context;
} vs_cpu_batch;

/* The scratch for a batch that holds `slots` queries at a time, and gives each thread
 * `worker_bytes`. It does not depend on whether the rows have a screen. */
size_t vs_batch_bytes(const voisin_device *device, const vs_scan *scan, int64_t slots,
                      size_t worker_bytes);

/* Sets up a batch of all the scan's queries. If there are fewer slots than queries, the batch can
 * only be used through vs_batch_part. */
void vs_batch_begin(vs_cpu_batch *batch, const voisin_device *device, const vs_scan *scan,
                    int64_t slots, size_t worker_bytes, void *scratch, vs_poller *poller);

/* A batch of `count` of the queries from `first` on, which uses the slots from `slot` on. */
vs_cpu_batch vs_batch_part(const vs_cpu_batch *batch, int64_t first, int64_t count, int64_t slot);

/* Prepares every query, runs the tasks, and writes every query's results. */
voisin_status vs_batch_run(vs_cpu_batch *batch, int64_t tasks, vs_task *run, void *context);

/* The first and last steps of vs_batch_run, for a thread that has the batch to itself. */
void vs_batch_prepare(const vs_cpu_batch *batch);
void vs_batch_write(const vs_cpu_batch *batch);

/* The exact key of a row of float32 or float64 values. */
static inline double vs_batch_key_of(const vs_cpu_batch *batch, const vs_cpu_query *query,
                                     const void *x, bool f64)
{
    voisin_metric metric = batch->rows->metric;
    double exact = query->values
                       ? batch->level->exact(metric, query->values, x, batch->dim)
                       : batch->level->exact_f64(metric, query->doubles, x, f64, batch->dim);
    return exact * query->gain;
}

/* The exact key of a stored row. `buffer` is for `dim` floats, in case the row must be decoded. */
static inline double vs_batch_key(const vs_cpu_batch *batch, const vs_cpu_query *query, int64_t row,
                                  float *buffer)
{
    vs_row stored = vs_row_of(batch->rows, row);
    const void *x = stored.f64 ? stored.values : vs_row_read(stored, 0, batch->dim, buffer);
    return vs_batch_key_of(batch, query, x, stored.f64);
}

/* Only a damaged row of a mapped file has a key that fails this, and that could not be sorted. */
static inline bool vs_key_is_sound(double key)
{
    return fabs(key) < 0x1p500;
}

static inline double vs_query_cutoff(const vs_cpu_query *query)
{
    return atomic_load_explicit(&query->cutoff, memory_order_relaxed);
}

void vs_query_lock(vs_cpu_query *query);

/* A thread may use a query's `top_k` between these two calls. */
static inline void vs_batch_lock(const vs_cpu_batch *batch, vs_cpu_query *query)
{
    if (batch->shared)
        vs_query_lock(query);
}

static inline void vs_batch_unlock(vs_cpu_query *query)
{
    atomic_store_explicit(&query->cutoff, query->top_k.cutoff, memory_order_relaxed);
    atomic_store_explicit(&query->busy, false, memory_order_release);
}

/* Offers a row to a query's top k, and returns whether the row entered. */
static inline bool vs_batch_offer(const vs_cpu_batch *batch, vs_cpu_query *query, int64_t row,
                                  double key)
{
    if (key > vs_query_cutoff(query) || row == query->self || !vs_key_is_sound(key))
        return false;
    int64_t id = vs_id_of(batch->rows, row);
    vs_batch_lock(batch, query);
    int64_t count = query->top_k.count;
    bool taken = vs_top_k_offer(&query->top_k, key, id) || query->top_k.count > count;
    vs_batch_unlock(query);
    return taken;
}

/* Lowers a query's cutoff to the key of its k-th best row so far, if it has k rows. */
void vs_batch_tighten(const vs_cpu_batch *batch, vs_cpu_query *query);

#endif
