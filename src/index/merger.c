#include "index/merger.h"

#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "index/mode.h"
#include "runtime/stream.h"

voisin_status vs_merger_init(vs_merger *best, const vs_job *job, voisin_metric metric)
{
    *best = (vs_merger){
        .queries = job->queries.array.rows, .k = job->k, .ascending = metric == VOISIN_METRIC_L2};
    size_t count = vs_size_mul((size_t)best->queries, (size_t)best->k);
    best->ids = vs_calloc(count, sizeof *best->ids);
    best->part_ids = vs_calloc(count, sizeof *best->part_ids);
    best->scores = vs_calloc(count, sizeof *best->scores);
    best->part_scores = vs_calloc(count, sizeof *best->part_scores);
    if (!best->ids || !best->part_ids || !best->scores || !best->part_scores)
        return VOISIN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        best->ids[i] = -1;
        best->scores[i] = best->ascending ? INFINITY : -INFINITY;
    }
    return VOISIN_OK;
}

void vs_merger_free(vs_merger *best)
{
    free(best->ids);
    free(best->part_ids);
    free(best->scores);
    free(best->part_scores);
}

static vs_operand host_table(const vs_merger *best, const voisin_device *device, voisin_type type,
                             void *data)
{
    return vs_operand_host(device, type, data, best->queries, best->k);
}

vs_job vs_merger_redirect(const vs_merger *best, const voisin_device *device, vs_job job)
{
    job.ids = host_table(best, device, VOISIN_TYPE_I64, best->part_ids);
    job.distances = host_table(best, device, VOISIN_TYPE_F64, best->part_scores);
    return job;
}

/* A tie goes to the result that is kept already, whose id is lower. Missing ones are infinite. */
static bool beats(const vs_merger *best, double fresh, double kept)
{
    return best->ascending ? fresh < kept : fresh > kept;
}

void vs_merger_take(vs_merger *best, int64_t first)
{
    for (int64_t query = 0; query < best->queries; query++) {
        int64_t *ids = best->ids + query * best->k;
        double *scores = best->scores + query * best->k;
        const int64_t *part_ids = best->part_ids + query * best->k;
        const double *part_scores = best->part_scores + query * best->k;

        /* Count what each side gives, then merge from the back, in place. */
        int64_t kept = 0, fresh = 0;
        while (kept + fresh < best->k) {
            if (beats(best, part_scores[fresh], scores[kept]))
                fresh++;
            else
                kept++;
        }
        while (fresh > 0) {
            int64_t to = kept + fresh - 1;
            if (kept > 0 && beats(best, part_scores[fresh - 1], scores[kept - 1])) {
                kept--;
                ids[to] = ids[kept];
                scores[to] = scores[kept];
            } else {
                fresh--;
                ids[to] = part_ids[fresh] + first;
                scores[to] = part_scores[fresh];
            }
        }
    }
}

voisin_status vs_merger_deliver(vs_merger *best, const vs_job *job, voisin_stream *stream)
{
    float *distances = (float *)best->part_scores;
    fenv_t callers;
    vs_mode_enter(&callers);
    for (int64_t i = 0; i < best->queries * best->k; i++)
        distances[i] = (float)best->scores[i];
    vs_mode_leave(&callers);

    voisin_status status = VOISIN_OK;
    if (job->ids.array.type != VOISIN_TYPE_NONE)
        status = vs_operand_copy(stream, job->ids,
                                 host_table(best, stream->device, VOISIN_TYPE_I64, best->ids));
    if (status == VOISIN_OK && job->distances.array.type != VOISIN_TYPE_NONE)
        status = vs_operand_copy(stream, job->distances,
                                 host_table(best, stream->device, VOISIN_TYPE_F32, distances));
    return vs_stream_settle(stream, status);
}
