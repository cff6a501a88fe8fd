/* Search without an index. The rows are taken whole where they fit, and otherwise part by part. */
#include "base/checked.h"
#include "index/flat.h"
#include "index/merger.h"
#include "runtime/device.h"
#include "runtime/stream.h"

/* Rows that must be copied are taken this much at a time, so that a mapped file of bytes does not
 * become four times its size in float32. Larger parts are no faster. */
#define PART_BYTES ((int64_t)4 << 30)
#define FEWEST_PART_ROWS 256

typedef struct knn {
    const voisin_knn_params *params;
    vs_operand base;
    vs_job job;
    voisin_stream *stream;
} knn;

static voisin_status search_part(const knn *call, vs_job job, int64_t first, int64_t count)
{
    vs_operand rows = vs_operand_slice(call->base, first, count);
    vs_flat flat = vs_flat_empty(call->params->metric, rows.array.cols);
    flat.queries = job.queries.array.rows;
    flat.k = job.k;
    flat.number = first;
    VS_TRY(count && vs_flat_can_borrow(rows) ? vs_flat_borrow(&flat, call->stream, rows)
                                             : vs_flat_append(&flat, call->stream, rows));
    if (call->params->queries.type == VOISIN_TYPE_NONE && count == call->base.array.rows)
        job.queries = (vs_operand){.array = flat.rows.stored};
    job.self = -first;

    voisin_buffer *scratch = NULL;
    voisin_status status = vs_job_run(&job, &flat.rows, call->stream, &scratch);
    voisin_buffer_release(scratch, call->stream);
    vs_flat_clear(&flat, call->stream);
    if (status == VOISIN_OK && call->params->stream && !vs_job_uses_host(&job))
        return VOISIN_OK;
    return vs_stream_settle(call->stream, status);
}

static voisin_status search_in_parts(const knn *call, int64_t step)
{
    int64_t total = call->base.array.rows;
    vs_merger best;
    voisin_status status = vs_merger_init(&best, &call->job, call->params->metric);
    vs_job job = vs_merger_redirect(&best, call->stream->device, call->job);
    for (int64_t first = 0; first < total && status == VOISIN_OK;) {
        int64_t count = VS_MIN(step, total - first);
        job.progress_from = (double)first / (double)total;
        job.progress_to = (double)(first + count) / (double)total;
        status = search_part(call, job, first, count);
        if (status == VOISIN_OK) {
            vs_merger_take(&best, first);
            first += count;
        } else if (status == VOISIN_ERROR_MEMORY && count > FEWEST_PART_ROWS) {
            step = vs_div_up(count, 2);
            status = VOISIN_OK;
        }
    }
    if (status == VOISIN_OK)
        status = vs_merger_deliver(&best, &call->job, call->stream);
    vs_merger_free(&best);
    return status;
}

static voisin_status search(const knn *call)
{
    int64_t total = call->base.array.rows, step = VOISIN_MAX_ROWS;
    if (!vs_flat_can_borrow(call->base))
        step = PART_BYTES / (int64_t)sizeof(float) / call->base.array.cols;
    if (total > step)
        return search_in_parts(call, step);
    voisin_status status = search_part(call, call->job, 0, total);
    if (status == VOISIN_ERROR_MEMORY && total > FEWEST_PART_ROWS)
        return search_in_parts(call, vs_div_up(total, 2));
    return status;
}

voisin_status voisin_knn(voisin_device *device, const voisin_knn_params *params)
{
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    VS_TRY(vs_metric_check(params->metric));
    VS_TRY(vs_stream_check(device, params->stream));
    const voisin_array *queries = &params->queries;
    if (queries->type == VOISIN_TYPE_NONE && !queries->data && !queries->buffer)
        queries = &params->base;
    else if (params->exclude_self)
        return vs_fail(
            VOISIN_ERROR_INVALID,
            "exclude_self is for searching the rows against themselves: give no queries");

    knn call = {.params = params, .stream = params->stream};
    VS_TRY(vs_operand_rows(device, &params->base, "base", 0, &call.base));
    VS_TRY(vs_job_check(device, queries, params->base.cols, params->k, &params->out_ids,
                        &params->out_distances, &call.job));
    call.job.exclude_self = params->exclude_self;
    call.job.progress = params->progress;

    if (!params->stream)
        VS_TRY(voisin_stream_create(device, &call.stream));
    voisin_status status = search(&call);
    if (!params->stream)
        voisin_stream_release(call.stream);
    return status;
}
