/* CUDA's operations on grid codes: planning and launching them. docs/internals/codes.md follows a
 * batch through the kernels. */
#include "kernels/cuda/batch.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/grid_args.h"

/* A query's sample is its nearest lists: at least one in this many of the rows that it probes, or
 * half as many if it probes MANY_LISTS, and at least SAMPLE_ROWS_PER_RESULT for each result. */
#define SAMPLE_SHARE 16
#define MANY_LISTS 256
#define SAMPLE_ROWS_PER_RESULT 32
/* A query that probes only this many lists, and long ones, samples one of their rows in STRIDE. */
#define FEW_LISTS 2
#define STRIDE 8
#define BLOCK_ROWS 256  /* The rows that a block multiplies at a time... */
#define BLOCK_GROUPS 64 /* ...which give each query this many of the sample's maxima. */
#define MOST_ITEM_ROWS 16384

static voisin_status rotate(voisin_stream *stream, const vs_rotate *rotate)
{
    vs_cuda_rotate_args args = {rotate->grid,
                                vs_matrix_of(&rotate->from),
                                vs_matrix_of(&rotate->to),
                                (int32_t)rotate->to.rows,
                                rotate->unit,
                                rotate->inverse};
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_GRID_ROTATE, 32 * rotate->to.rows, &args);
    return vs_launches_end(&launches, "rotating rows");
}

static voisin_status convert(voisin_stream *stream, const vs_grid_coding *coding,
                             vs_cuda_kernel kernel)
{
    vs_cuda_coding_args args = {
        .grid = coding->grid,
        .values = vs_matrix_of(&coding->values),
        .codes = vs_matrix_of(&coding->codes),
        .labels = coding->labels.data,
        .indices = coding->indices.data,
        .origins = coding->origins.data,
        .first_bad = vs_cuda_address(coding->first_bad),
        .count = (int32_t)coding->values.rows,
        .l2 = coding->metric == VOISIN_METRIC_L2,
    };
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, kernel, 32 * coding->values.rows, &args);
    return vs_launches_end(&launches, "converting codes");
}

static voisin_status encode(voisin_stream *stream, const vs_grid_coding *coding)
{
    return convert(stream, coding, VS_GRID_ENCODE);
}

static voisin_status decode(voisin_stream *stream, const vs_grid_coding *coding)
{
    return convert(stream, coding, VS_GRID_DECODE);
}

/* A pitch of 64 more than a multiple of 128 lets two queries be read without a bank conflict. */
static int32_t pitch_of(vs_grid grid)
{
    return (int32_t)vs_round_up(grid.dim, VS_GRID_STEP) | VS_GRID_STEP;
}

/* The queries that fit a block's shared memory, if possible with two blocks on a multiprocessor. 0
 * if the tensor cores cannot be used. */
static int32_t tile_of(const voisin_device *device, vs_grid grid)
{
    const int reserved = 1024; /* What the driver reserves for each block. */
    int limit = vs_cuda_gpu_of(device)->shared_bytes;
    int queries = ((limit - reserved) / 2 - VS_GRID_FIXED_BYTES) / pitch_of(grid);
    if (queries < VS_GRID_QUERIES / 2)
        queries = (limit - VS_GRID_FIXED_BYTES) / pitch_of(grid);
    queries = VS_MIN(queries / 8 * 8, VS_GRID_QUERIES);
    return vs_cuda_matrix_path(device) == VS_PATH_FALLBACK ? 0 : queries;
}

static size_t plan_sample(vs_cuda_grid_args *args)
{
    vs_cuda_list_args *lists = &args->lists;
    vs_cuda_batch_args *batch = &lists->batch;
    int64_t need = batch->need, typical = batch->base.count / lists->lists;
    int64_t share = lists->nprobe < MANY_LISTS ? SAMPLE_SHARE : 2 * SAMPLE_SHARE;
    lists->sample_fraction = 1 / (float)share;
    lists->sample_rows = SAMPLE_ROWS_PER_RESULT * need;
    args->stride =
        lists->nprobe <= FEW_LISTS && typical >= STRIDE * lists->sample_rows ? STRIDE : 1;
    lists->sample_rows *= args->stride * vs_cuda_listings(lists);
    int64_t sampled = VS_MAX(typical * lists->nprobe / share, typical / args->stride);
    args->group_tiles =
        (int32_t)VS_MAX(sampled / BLOCK_ROWS / vs_div_up(16 * need, BLOCK_GROUPS), 1);
    return vs_cuda_plan_sample(batch, VS_MAX(share * need, VS_SPARE_CANDIDATES));
}

/* Each item quantises its queries anew, so items are as long as still gives each block several.
 * Returns the most items that there can be. */
static int64_t plan_items(vs_cuda_list_args *args, int blocks)
{
    int64_t query_sets =
        vs_cuda_plan_item_rows(args, blocks, 4 * (int64_t)BLOCK_ROWS, MOST_ITEM_ROWS);
    int64_t typical = vs_div_up(args->batch.base.count * vs_cuda_listings(args), args->lists);
    args->most_splits = (int32_t)VS_MIN(VS_MIN(args->lists, 8) * typical / args->item_rows + 2,
                                        VS_MAX(64 * (int64_t)blocks / query_sets, 8));
    return query_sets * args->most_splits;
}

/* Sizes the scratch. If `start` is set, also points the arguments into it. */
static size_t make_plan(const voisin_device *device, const vs_scan *scan, bool may_tile,
                        char *start, vs_cuda_grid_args *args)
{
    const vs_rows *rows = scan->rows;
    *args = (vs_cuda_grid_args){.grid = rows->grid,
                                .caution = scan->caution,
                                .origins = rows->centroids->origins.data,
                                .spilled_codes = rows->spilled_codes.data,
                                .pitch = pitch_of(rows->grid),
                                .tile = may_tile && rows->stored.rows ? tile_of(device, rows->grid)
                                                                      : 0};
    vs_cuda_batch_args *batch = &args->lists.batch;
    if (!vs_cuda_plan_lists(device, scan, &args->lists))
        return SIZE_MAX;
    batch->base.dim = rows->grid.dim;
    vs_cuda_plan_slices(batch, scan->spare);
    size_t end = 0;
    vs_cuda_take_slots(start, &end, batch,
                       args->tile ? (size_t)batch->count * plan_sample(args) : 0);
    vs_cuda_take_queries(start, &end, batch, 0);
    args->rotated = vs_cuda_take(start, &end, batch->count, (size_t)rows->grid.dim * sizeof(float));
    args->queries = vs_cuda_take(start, &end, batch->count, sizeof(vs_cuda_grid_query));
    if (rows->grid.dim > VS_GRID_STREAM_DIM)
        args->long_queries = vs_cuda_take(start, &end, batch->fallback_blocks, (size_t)args->pitch);
    vs_cuda_take_probed(start, &end, &args->lists);
    if (!args->tile)
        return end;
    vs_cuda_take_thresholds(start, &end, batch, batch->count);
    int64_t items = plan_items(&args->lists, 2 * device->info.units);
    return vs_cuda_take_items(start, &end, &args->lists, items) ? end : SIZE_MAX;
}

static size_t scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    vs_cuda_grid_args args;
    return make_plan(device, scan, true, NULL, &args);
}

static void launch_tiles(vs_cuda_launches *launches, vs_cuda_grid_args *args)
{
    const vs_cuda_batch_args *batch = &args->lists.batch;
    const voisin_device *device = launches->stream->device;
    int64_t blocks = 2 * (int64_t)device->info.units;
    bool hopper = vs_cuda_matrix_path(device) == VS_PATH_HOPPER && args->tile == VS_GRID_QUERIES;
    vs_cuda_kernel sample = hopper ? VS_GRID_HOPPER_SAMPLE : VS_GRID_SAMPLE;
    size_t shared_bytes = VS_GRID_FIXED_BYTES + (size_t)args->tile * (size_t)args->pitch;
    vs_launch_list_plan(launches, &args->lists);
    vs_launch(launches, sample, blocks, 1, shared_bytes, args);
    vs_launch(launches, VS_THRESHOLD, batch->count, 1, 0, batch);
    vs_launch(launches, sample + 1, blocks, 1, shared_bytes, args);
    vs_launch(launches, VS_GRID_FINISH, batch->count, 1, vs_cuda_list_bytes(batch), args);
}

static voisin_status scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    vs_cuda_grid_args args;
    make_plan(stream->device, scan, !vs_cuda_is_few(stream->device, scan, VS_FEW_QUERIES),
              vs_range_address(scratch), &args);
    vs_cuda_list_segments(scan, &args.lists);
    vs_cuda_batch_args *batch = &args.lists.batch;
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_PREPARE, 32 * (int64_t)batch->count, batch);
    vs_launch_threads(&launches, VS_GRID_PREPARE, 32 * (int64_t)batch->count, &args);
    vs_launch_probed(&launches, &args.lists);
    if (args.tile)
        launch_tiles(&launches, &args);
    args.lists.counts = vs_cuda_address(scan->counts);
    if (args.lists.counts)
        vs_launch(&launches, VS_GRID_COUNT, batch->count, 1, 0, &args.lists);
    vs_launch(&launches, VS_GRID_STREAM, batch->fallback_blocks, 1, vs_cuda_list_bytes(batch),
              &args);
    vs_launch_merge(&launches, batch);
    return vs_launches_end(&launches, "searching codes");
}

static size_t plan_rerank(const voisin_device *device, const vs_rerank *rerank, char *start,
                          vs_cuda_rerank_args *args)
{
    *args = (vs_cuda_rerank_args){.candidates = rerank->candidates.data,
                                  .bounds = rerank->bounds.data,
                                  .settled = rerank->settled.data,
                                  .counts = vs_cuda_address(rerank->counts),
                                  .limit = vs_output_limit(&rerank->output),
                                  .depth = (int32_t)rerank->candidates.cols};
    vs_scan scan = {rerank->rows, rerank->queries, .output = rerank->output};
    size_t end = 0;
    if (!vs_cuda_batch(device, &scan, &args->batch))
        return SIZE_MAX;
    vs_cuda_take_queries(start, &end, &args->batch, 0);
    return end;
}

static size_t rerank_bytes(const voisin_device *device, const vs_rerank *rerank)
{
    vs_cuda_rerank_args args;
    return plan_rerank(device, rerank, NULL, &args);
}

static voisin_status rerank(voisin_stream *stream, const vs_rerank *rerank, voisin_range scratch)
{
    vs_cuda_rerank_args args;
    plan_rerank(stream->device, rerank, vs_range_address(scratch), &args);
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_PREPARE, 32 * rerank->queries.rows, &args.batch);
    vs_launch(&launches, VS_GRID_RERANK, rerank->queries.rows, 1, vs_cuda_list_bytes(&args.batch),
              &args);
    return vs_launches_end(&launches, "reranking candidates");
}

const vs_grid_kernels vs_cuda_grid = {
    .rotate = rotate,
    .encode = encode,
    .decode = decode,
    .lists = {vs_cuda_lists_bytes, vs_cuda_lists_build, {scan_bytes, scan}},
    .rerank_bytes = rerank_bytes,
    .rerank = rerank,
};
