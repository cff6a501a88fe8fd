/* The CPU's vs_rerank, which gives the candidates from a scan of codes their exact keys. A thread
 * takes one query at a time, as a batch (batch.h) of its own. */
#include "base/checked.h"
#include "kernels/cpu/batch.h"
#include "kernels/cpu/grid_cpu.h"

/* The rows are scattered through memory, so about this much of them is fetched ahead. */
#define FETCH_BYTES 4096
#define MOST_FETCHED_ROWS 8

typedef struct rerank_job {
    const vs_rerank *rerank;
    vs_cpu_batch batch;
    int64_t task_queries;
} rerank_job;

static vs_scan scan_of(const vs_rerank *rerank)
{
    return (vs_scan){.rows = rerank->rows, .queries = rerank->queries, .output = rerank->output};
}

/* A thread's scratch is one decoded row. */
static size_t worker_bytes(const vs_rerank *rerank)
{
    return (size_t)vs_round_up(rerank->rows->stored.cols * (int64_t)sizeof(float), 256);
}

size_t vs_cpu_grid_rerank_bytes(const voisin_device *device, const vs_rerank *rerank)
{
    vs_scan scan = scan_of(rerank);
    return vs_batch_bytes(device, &scan, vs_pool_threads(vs_cpu_pool(device)),
                          worker_bytes(rerank));
}

/* Reranks the part's one query. Returns how many rows it scored, and says whether it settled. */
static int64_t rerank_query(const vs_rerank *rerank, const vs_cpu_batch *part, float *buffer,
                            int32_t *settled)
{
    const vs_rows *rows = rerank->rows;
    const int32_t *candidates = vs_row_at(&rerank->candidates, part->first);
    const double *bounds = rerank->bounds.type ? vs_row_at(&rerank->bounds, part->first) : NULL;
    const int64_t *ids = rerank->candidate_ids.type == VOISIN_TYPE_NONE
                             ? NULL
                             : vs_row_at(&rerank->candidate_ids, part->first);
    vs_top_k *top_k = &part->queries->top_k;
    size_t bytes = vs_array_row_bytes(&rows->stored);
    int64_t count = rerank->candidates.cols, fetched = 0;
    int64_t ahead = VS_MIN(FETCH_BYTES / (int64_t)bytes + 1, MOST_FETCHED_ROWS);
    /* Finding the k-th key takes time in proportion to k, so it is done this seldom. */
    int64_t interval = 1 + top_k->k / 8;
    double sign = rows->metric == VOISIN_METRIC_L2 ? 1 : -1, worst = top_k->cutoff;
    bool changed = false;
    *settled = 1;
    for (int64_t i = 0; i < count; i++) {
        if (candidates[i] < 0 || (bounds && sign * bounds[i] > worst))
            return i;
        for (; fetched <= VS_MIN(i + ahead, count - 1) && candidates[fetched] >= 0 &&
               (!bounds || sign * bounds[fetched] <= worst);
             fetched++)
            vs_row_fetch_all(&rows->stored, candidates[fetched], bytes);
        double key = vs_batch_key(part, part->queries, candidates[i], buffer);
        if (vs_key_is_sound(key) && key <= top_k->cutoff) {
            vs_top_k_offer(top_k, key, ids ? ids[i] : vs_id_of(rows, candidates[i]));
            changed = true;
        }
        if (bounds && changed && top_k->count >= top_k->k &&
            (i % interval == 0 || i + 2 >= count)) {
            vs_top_k_prune(top_k);
            worst = VS_MIN(worst, top_k->worst.key);
            changed = false;
        }
    }
    *settled = 0;
    return count;
}

static void rerank_task(void *context, int64_t task, int worker)
{
    const rerank_job *job = context;
    const vs_rerank *rerank = job->rerank;
    float *buffer = (float *)(job->batch.workers + (size_t)worker * job->batch.worker_bytes);
    int64_t end = VS_MIN((task + 1) * job->task_queries, job->batch.count), scored = 0;
    for (int64_t q = task * job->task_queries; q < end; q++) {
        vs_cpu_batch part = vs_batch_part(&job->batch, q, 1, worker);
        int32_t *settled = vs_row_at(&rerank->settled, q);
        vs_batch_prepare(&part);
        *settled = 1;
        if (part.queries->finite)
            scored += rerank_query(rerank, &part, buffer, settled);
        vs_batch_write(&part);
    }
    if (rerank->counts.buffer)
        atomic_fetch_add((_Atomic uint64_t *)vs_host_address(rerank->counts) + VS_COUNT_RERANKED,
                         (uint64_t)scored);
}

voisin_status vs_cpu_grid_rerank(voisin_stream *stream, const vs_rerank *rerank,
                                 voisin_range scratch)
{
    vs_scan scan = scan_of(rerank);
    vs_pool *pool = vs_cpu_pool(stream->device);
    rerank_job job = {.rerank = rerank};
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, &scan, vs_pool_threads(pool), worker_bytes(rerank),
                   vs_range_address(scratch), &poller);
    job.task_queries = vs_task_items(job.batch.dim * rerank->candidates.cols);
    vs_pool_run(pool, vs_div_up(job.batch.count, job.task_queries), rerank_task, &job);
    return VOISIN_OK;
}
