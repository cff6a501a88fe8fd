/* CUDA's `assign`, which finds each point's nearest centroid for k-means and IVF. The quantised
 * points stay in the scratch from one round of k-means to the next, so the quantiser is fitted to
 * the points, and each round's centroids are quantised with it. */
#include "kernels/cuda/batch.h"
#include "kernels/cuda/entries.h"

static bool is_screened(const voisin_device *device, const vs_assign *assign)
{
    return assign->points.cols > VS_POINT_DIM && vs_cuda_matrix_path(device) != VS_PATH_FALLBACK;
}

/* Sizes the scratch. If `start` is set, also points the arguments into it. */
static size_t make_plan(const voisin_device *device, const vs_assign *assign, char *start,
                        vs_cuda_batch_args *args)
{
    size_t end = 0;
    vs_rows centroids =
        *assign->centroids; /* They get a float16 screen here, whatever they have. */
    centroids.coarse = false;
    centroids.screen = NULL;
    vs_scan scan = vs_scan_of(assign);
    scan.rows = &centroids;
    vs_cuda_batch(device, &scan, args);
    args->exact = args->input;
    args->queries = vs_cuda_take(start, &end, args->count, sizeof(vs_cuda_query));
    args->hinted = is_screened(device, assign);
    vs_cuda_plan_fallback(args, 0, SIZE_MAX);
    vs_cuda_take_slots(start, &end, args, 0);
    if (!args->hinted)
        return end;

    bool tiled = vs_cuda_matrix_path(device) == VS_PATH_HOPPER;
    args->base.screen = vs_cuda_take_screen(start, &end, &args->base, args->base.count,
                                            tiled ? VS_ROW_TILE : 1, false);
    args->query_tile = tiled ? VS_QUERY_TILE : 1;
    args->quantised = vs_cuda_take(start, &end, vs_round_up(args->count, VS_QUERY_TILE),
                                   (size_t)args->base.chunks * VS_CHUNK_BYTES);
    args->pending = vs_cuda_take(start, &end, args->count, sizeof(uint32_t));
    args->pending_count = vs_cuda_take(start, &end, 1, sizeof(uint32_t));
    return end;
}

size_t vs_cuda_assign_bytes(const voisin_device *device, const vs_assign *assign)
{
    return make_plan(device, assign, NULL, &(vs_cuda_batch_args){0});
}

/* For ip and cosine, k-means keeps its centroids at unit length, so the quantiser is fitted to the
 * normalised points. */
static void launch_fit(vs_cuda_launches *launches, const vs_assign *assign, vs_cuda_rows base)
{
    if (assign->population.type != VOISIN_TYPE_NONE) {
        base.stored = vs_matrix_of(&assign->population);
        base.count = (int32_t)assign->population.rows;
        base.metric = base.metric == VOISIN_METRIC_L2 ? base.metric : VOISIN_METRIC_COSINE;
    }
    vs_launch_fit(launches, &base);
}

static void launch_screen(vs_cuda_launches *launches, vs_cuda_assign_args *args)
{
    const voisin_device *device = launches->stream->device;
    const vs_cuda_batch_args *batch = &args->batch;
    const vs_cuda_screen *screen = &batch->base.screen;
    args->pass = (vs_cuda_pass_args){
        .rows = screen->quantised,
        .bias = screen->bias,
        .queries = batch->quantised,
        .tiles = screen->tiles,
        .slice_tiles = screen->tiles,
        .chunks = batch->base.chunks,
        .count = batch->count,
    };
    vs_launch_fill(launches, batch->pending_count, 1, 0);
    vs_launch_quantise(launches, &batch->base, 0);
    if (vs_cuda_matrix_path(device) == VS_PATH_HOPPER)
        vs_launch(launches, VS_HOPPER_ASSIGN, vs_div_up(batch->count, VS_HOPPER_QUERIES), 1,
                  vs_plan_hopper(device, &args->pass), args);
    else
        vs_launch(launches, VS_TENSOR_ASSIGN, vs_div_up(batch->count, VS_GATHER_TILE), 1,
                  vs_plan_gather(device, 0, &args->pass.stages), args);
}

voisin_status vs_cuda_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch)
{
    vs_cuda_assign_args args = {.rough = assign->rough};
    vs_cuda_batch_args *batch = &args.batch;
    make_plan(stream->device, assign, vs_range_address(scratch), batch);
    int64_t count = batch->count;
    vs_cuda_launches launches = vs_launches_begin(stream);
    if (batch->quantised && !assign->again)
        launch_fit(&launches, assign, batch->base);
    if (!assign->again)
        vs_launch_threads(&launches, VS_PREPARE_POINTS,
                          vs_round_up(count, VS_QUERY_TILE) * VS_ROW_LANES, batch);
    if (batch->quantised)
        launch_screen(&launches, &args);
    vs_launch_fallback(&launches, &(vs_cuda_list_args){.batch = *batch});
    if (batch->quantised && batch->distances.data)
        vs_launch_threads(&launches, VS_LABEL_DISTANCES, count * batch->base.lanes, batch);
    return vs_launches_end(&launches, "assigning points");
}
