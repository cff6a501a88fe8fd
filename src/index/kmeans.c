#include <voisin/kmeans.h>

#include <inttypes.h>

#include "index/clustering.h"
#include "index/index.h"
#include "runtime/stream.h"

#define DEFAULT_ROUNDS 20

typedef struct operands {
    vs_operand points, start, centroids, labels;
} operands;

static voisin_status check(voisin_device *device, const voisin_kmeans_params *params, operands *out)
{
    const voisin_array *points = &params->points, *start = &params->start;
    *out = (operands){0};
    VS_TRY(vs_metric_check(params->metric));
    VS_TRY(vs_stream_check(device, params->stream));
    VS_TRY(vs_operand_rows(device, points, "points", 0, &out->points));
    if (points->rows > VOISIN_MAX_ROWS)
        return vs_fail(VOISIN_ERROR_INVALID, "points: %" PRId64 " rows; there may be up to %d",
                       points->rows, VOISIN_MAX_ROWS);
    if (params->k < 1 || params->k > points->rows)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "k is %" PRId64 "; it must be from 1 to the number of points, %" PRId64,
                       params->k, points->rows);
    if (params->rounds < 0 || params->rounds > INT32_MAX)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "rounds is %" PRId64 "; it must be 1 to %d, or 0 for the default",
                       params->rounds, INT32_MAX);
    if (!vs_array_absent(start)) {
        if (start->rows != params->k || start->cols != points->cols)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "start: the array is %" PRId64 " x %" PRId64
                           "; it must be k x dim, %" PRId64 " x %" PRId64,
                           start->rows, start->cols, params->k, points->cols);
        VS_TRY(vs_operand_rows(device, start, "start", 0, &out->start));
    }
    vs_shape centroids = {VOISIN_TYPE_NONE, params->k, points->cols, "k x dim"};
    vs_shape labels = {VOISIN_TYPE_I64, points->rows, 1, "points x 1"};
    VS_TRY(vs_operand_output(device, &params->out_centroids, "out_centroids", centroids,
                             &out->centroids));
    return vs_operand_output(device, &params->out_labels, "out_labels", labels, &out->labels);
}

static voisin_status cluster(vs_clustering *run, const voisin_kmeans_params *params,
                             const operands *given)
{
    int64_t rounds = params->rounds ? params->rounds : DEFAULT_ROUNDS;
    vs_meter meter = vs_meter_of(params->progress, "k-means");
    vs_meter refining = vs_meter_part(&meter, 0, rounds, rounds + 1);
    VS_TRY(vs_clustering_open(run, given->points, vs_real_type(&params->points), params->k));
    VS_TRY(vs_clustering_start(run, given->start, params->seed));
    VS_TRY(vs_clustering_refine(run, rounds, params->out_history, &refining));
    run->labeller.meter = vs_meter_part(&meter, rounds, 1, rounds + 1);
    VS_TRY(vs_clustering_finish(run, params->out_objective));
    vs_labeller_clear(&run->labeller, run->stream);
    VS_TRY(vs_rows_deliver(run->stream, (vs_move){.from = run->means}, given->centroids));
    VS_TRY(vs_rows_deliver(run->stream, (vs_move){.from = run->labels}, given->labels));
    return vs_meter_report(&meter, run->stream, 1, 1);
}

voisin_status voisin_kmeans(voisin_device *device, const voisin_kmeans_params *params)
{
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    operands given;
    VS_TRY(check(device, params, &given));
    vs_clustering run = {.metric = params->metric};
    voisin_stream *stream = params->stream;
    if (given.points.home && given.points.home != device) {
        VS_TRY(stream ? voisin_stream_synchronize(stream) : VOISIN_OK);
        stream = NULL;
        device = given.points.home;
        given = (operands){
            vs_operand_for(device, given.points), vs_operand_for(device, given.start),
            vs_operand_for(device, given.centroids), vs_operand_for(device, given.labels)};
    }
    VS_TRY(vs_stream_obtain(device, stream, &run.stream));
    voisin_status status = vs_stream_settle(run.stream, cluster(&run, params, &given));
    vs_clustering_close(&run);
    voisin_buffer_release(run.means.buffer, run.stream);
    vs_stream_return(run.stream, stream);
    return status;
}
