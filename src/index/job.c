#include "index/job.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"

/* Kernels count a batch's queries in 32 bits, and gain nothing from more than this. */
#define MAX_BATCH (1 << 24)
/* A tree takes about as long to find one neighbour as a scan takes for this many multiplications.
 */
#define TREE_WORK 4000

voisin_status vs_job_check(voisin_device *device, const voisin_array *queries, int64_t dim,
                           int64_t k, const voisin_array *ids, const voisin_array *distances,
                           vs_job *out)
{
    *out = (vs_job){.k = k, .scratch_limit = VS_DEFAULT_SCRATCH, .progress_to = 1};
    if (k < 1)
        return vs_fail(VOISIN_ERROR_INVALID, "k is %" PRId64 "; it must be at least 1", k);
    VS_TRY(vs_operand_rows(device, queries, "queries", dim, &out->queries));
    VS_TRY(vs_operand_output(device, ids, "out_ids", VOISIN_TYPE_I64, queries->rows, k, &out->ids));
    VS_TRY(vs_operand_output(device, distances, "out_distances", VOISIN_TYPE_F32, queries->rows, k,
                             &out->distances));
    if (ids->type == VOISIN_TYPE_NONE && distances->type == VOISIN_TYPE_NONE)
        return vs_fail(VOISIN_ERROR_INVALID, "neither out_ids nor out_distances is given");
    return VOISIN_OK;
}

static const vs_scanner *scanner_for(const vs_job *job, const vs_rows *rows,
                                     const voisin_device *device)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    bool by_tree = rows->segment_count &&
                   vs_tree_pays(device, rows->stored.rows, job->queries.array.rows, job->k, true);
    return by_tree ? &kernels->trees.scan : &kernels->scan;
}

/* Only a job's one batch can be its rows' own: others would share a scratch sized for it. */
static bool is_own(const vs_job *job, const vs_rows *rows, int64_t batch)
{
    const voisin_array *queries = &job->queries.array, *stored = &rows->stored;
    return rows->segment_count == 1 && batch == queries->rows && queries->rows == stored->rows &&
           queries->data == stored->data && queries->type == stored->type &&
           queries->stride == stored->stride;
}

/* The scratch of one batch: the scan's own, then a place for each array that is on the host. */
typedef struct layout {
    int64_t batch;
    size_t queries, ids, distances, bytes;
} layout;

static size_t take_stage(size_t *end, const vs_operand *operand, int64_t batch)
{
    return vs_size_take(end, operand->on_host ? (size_t)batch : 0,
                        vs_array_row_bytes(&operand->array));
}

static layout lay_out(const vs_job *job, const vs_rows *rows, const voisin_device *device,
                      int64_t batch)
{
    layout plan = {.batch = batch};
    vs_scan scan = {
        .rows = rows,
        .queries = vs_array_slice(job->queries.array, 0, batch),
        .k = job->k,
        .own = is_own(job, rows, batch),
    };
    vs_size_take(&plan.bytes, 1, scanner_for(job, rows, device)->bytes(device, &scan));
    plan.queries = take_stage(&plan.bytes, &job->queries, batch);
    plan.ids = take_stage(&plan.bytes, &job->ids, batch);
    plan.distances = take_stage(&plan.bytes, &job->distances, batch);
    return plan;
}

/* The fewest batches that fit `limit`, of about equal size; one query at a time if none fits. */
static layout plan_batches(const vs_job *job, const vs_rows *rows, const voisin_device *device,
                           size_t limit)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    int64_t total = job->queries.array.rows, granule = kernels->query_granule;
    int64_t most = VS_MIN(total, MAX_BATCH);
    double work = (double)rows->stored.rows * (double)rows->stored.cols;
    if (scanner_for(job, rows, device) == &kernels->trees.scan)
        work = TREE_WORK * (double)job->k;
    if (job->progress.report && work * (double)most > kernels->work_per_report)
        most = VS_MIN(most, vs_round_up((int64_t)(kernels->work_per_report / work) + 1, granule));

    if (lay_out(job, rows, device, most).bytes > limit) {
        int64_t fits = 1;
        for (int64_t too_many = most; too_many - fits > 1;) {
            int64_t middle = fits + (too_many - fits) / 2;
            if (lay_out(job, rows, device, middle).bytes <= limit)
                fits = middle;
            else
                too_many = middle;
        }
        most = fits > granule ? fits - fits % granule : fits;
    }
    int64_t even = vs_round_up(vs_div_up(total, vs_div_up(total, most)), granule);
    return lay_out(job, rows, device, VS_MIN(most, even));
}

/* Takes less, for smaller batches, for as long as the device has too little. */
static voisin_status find_scratch(const vs_job *job, const vs_rows *rows, voisin_stream *stream,
                                  voisin_buffer **scratch, layout *plan)
{
    for (size_t limit = job->scratch_limit;; limit = plan->bytes / 2) {
        *plan = plan_batches(job, rows, stream->device, limit);
        if (*scratch && voisin_buffer_size(*scratch) >= plan->bytes)
            return VOISIN_OK;
        voisin_buffer_release(*scratch, stream);
        voisin_status status = vs_buffer_pooled(stream, plan->bytes, scratch);
        if (status != VOISIN_ERROR_MEMORY || plan->batch == 1)
            return status;
    }
}

/* Where the kernels find an operand: in place, or in its part of the scratch. */
static vs_operand on_device(vs_operand operand, voisin_buffer *scratch, size_t offset)
{
    const voisin_array *array = &operand.array;
    if (!operand.on_host)
        return operand;
    return (vs_operand){.array =
                            vs_array_at(scratch, offset, array->type, array->rows, array->cols)};
}

static voisin_status run_batch(const vs_job *job, const vs_rows *rows, voisin_stream *stream,
                               voisin_buffer *scratch, const layout *plan, int64_t first,
                               int64_t count)
{
    vs_operand queries = vs_operand_slice(job->queries, first, count);
    vs_operand ids = vs_operand_slice(job->ids, first, count);
    vs_operand distances = vs_operand_slice(job->distances, first, count);
    vs_operand near_queries = on_device(queries, scratch, plan->queries);
    vs_operand near_ids = on_device(ids, scratch, plan->ids);
    vs_operand near_distances = on_device(distances, scratch, plan->distances);
    vs_scan scan = {
        .rows = rows,
        .queries = near_queries.array,
        .k = job->k,
        .exclude_self = job->exclude_self,
        .self = job->self + first,
        .own = is_own(job, rows, count),
        .ids = near_ids.array,
        .distances = near_distances.array,
    };

    if (queries.on_host)
        VS_TRY(vs_operand_copy(stream, near_queries, queries));
    VS_TRY(scanner_for(job, rows, stream->device)
               ->run(stream, &scan, (voisin_range){scratch, 0, plan->queries}));
    if (ids.on_host)
        VS_TRY(vs_operand_copy(stream, ids, near_ids));
    if (distances.on_host)
        VS_TRY(vs_operand_copy(stream, distances, near_distances));
    return VOISIN_OK;
}

static voisin_status report(const vs_job *job, voisin_stream *stream, int64_t done)
{
    if (!job->progress.report)
        return VOISIN_OK;
    VS_TRY(voisin_stream_synchronize(stream));
    double part = (double)done / (double)job->queries.array.rows;
    if (!job->progress.report(job->progress.user,
                              job->progress_from * (1 - part) + job->progress_to * part))
        return vs_fail(VOISIN_ERROR_CANCELLED, "the search was cancelled");
    return VOISIN_OK;
}

voisin_status vs_job_run(const vs_job *job, const vs_rows *rows, voisin_stream *stream,
                         voisin_buffer **scratch)
{
    int64_t total = job->queries.array.rows;
    if (total == 0)
        return VOISIN_OK;
    layout plan;
    VS_TRY(find_scratch(job, rows, stream, scratch, &plan));
    for (int64_t first = 0; first < total; first += plan.batch) {
        int64_t count = VS_MIN(plan.batch, total - first);
        VS_TRY(run_batch(job, rows, stream, *scratch, &plan, first, count));
        VS_TRY(report(job, stream, first + count));
    }
    return VOISIN_OK;
}
