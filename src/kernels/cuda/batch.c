/* The planning and launching steps that batch.h declares. */
#include "kernels/cuda/batch.h"

/* More slots than the minimum let the fallback keep the GPU busy. It may spend as much on them as
 * the rows take, within these limits. */
#define FEWEST_SPARE_BYTES ((size_t)4 << 20)
#define MOST_SPARE_BYTES ((size_t)96 << 20)

bool vs_cuda_batch(const voisin_device *device, const vs_scan *scan, vs_cuda_batch_args *args)
{
    int64_t rows = scan->rows->stored.rows, keep = VS_MIN(scan->output.k, rows);
    if (vs_list_capacity(keep, VS_THREADS) > VS_LONGEST_LIST)
        return false;
    *args = (vs_cuda_batch_args){
        .base = vs_cuda_rows_of(scan->rows),
        .input = vs_matrix_of(&scan->queries),
        .ids = vs_matrix_of(&scan->output.ids),
        .distances = vs_matrix_of(&scan->output.distances),
        .epilogue = scan->output.epilogue,
        .radius = vs_output_limit(&scan->output),
        .k = scan->output.k,
        .self = scan->exclude_self ? scan->self : INT64_MIN,
        .filters = vs_cuda_address(scan->filters),
        .count = (int32_t)scan->queries.rows,
        .keep = (int32_t)keep,
        .need = (int32_t)VS_MIN(keep + scan->exclude_self, rows),
        /* It saves work but adds a step, which delays a batch that does not fill the GPU. */
        .any_order =
            scan->any_order && !scan->exclude_self && scan->queries.rows > device->info.units,
        .list_capacity = (int32_t)vs_list_capacity(keep, VS_THREADS),
        .fallback_blocks = 2 * device->info.units,
    };
    args->base.allowed = vs_cuda_address(scan->allowed);
    return true;
}

void vs_cuda_plan_fallback(vs_cuda_batch_args *args, size_t free_bytes, size_t limit)
{
    args->item_queries = VS_FALLBACK_QUERIES;
    args->slot_capacity = (int32_t)vs_list_capacity(args->keep, 32);
    /* Each slice has to find its own top k, so slices are several times longer than k. A hint gives
     * a good cutoff from the start, and so allows shorter ones. */
    int64_t shortest = (args->hinted ? 1 : 4) * (int64_t)VS_MAX(args->keep, VS_FALLBACK_ROWS);
    args->most_slices =
        (int32_t)VS_MAX(VS_MIN(args->base.count / shortest, args->fallback_blocks), 1);
    size_t spare = (size_t)args->base.count * (size_t)args->base.dim * sizeof(float);
    spare = VS_MIN(VS_MAX(spare, FEWEST_SPARE_BYTES), VS_MIN(MOST_SPARE_BYTES, limit));
    spare = VS_MAX(spare, free_bytes);
    /* With one slice, a block reuses the same slots for each of its items. */
    int64_t fewest = VS_MIN(args->count, (int64_t)args->fallback_blocks * VS_FALLBACK_QUERIES);
    int64_t affordable = (int64_t)(spare / ((size_t)args->slot_capacity * VS_ENTRY_BYTES));
    args->slot_count =
        (int32_t)VS_MIN(VS_MAX(affordable, fewest), (int64_t)args->count * args->most_slices);
}

void vs_cuda_take_slots(char *start, size_t *end, vs_cuda_batch_args *args, size_t screen_bytes)
{
    size_t slot_bytes = (size_t)args->slot_count * (size_t)args->slot_capacity * VS_ENTRY_BYTES;
    args->slots = vs_cuda_take(start, end, 1, VS_MAX(screen_bytes, slot_bytes));
    args->maxima = args->slots;
    args->candidates = args->slots;
    args->slot_counts = vs_cuda_take(start, end, args->slot_count, sizeof(int32_t));
}

void vs_cuda_take_queries(char *start, size_t *end, vs_cuda_batch_args *args, int64_t screened)
{
    size_t row_bytes = (size_t)args->base.chunks * VS_CHUNK_BYTES;
    args->exact.type = args->input.type == VOISIN_TYPE_F64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
    args->exact.stride =
        (size_t)vs_round_up(args->base.dim, 4) * voisin_type_size(args->exact.type);
    args->exact.data = vs_cuda_take(start, end, args->count, args->exact.stride);
    args->queries = vs_cuda_take(start, end, args->count, sizeof(vs_cuda_query));
    args->limits = vs_cuda_take(start, end, args->count, sizeof(uint32_t));
    args->lists = vs_cuda_take(start, end, vs_cuda_list_bytes(args) ? 0 : args->count,
                               (size_t)args->list_capacity * VS_ENTRY_BYTES);
    if (!screened)
        return;
    args->quantised = vs_cuda_take(start, end, screened, row_bytes);
    if (args->base.int8)
        args->steps = vs_cuda_take(start, end, screened, sizeof(float));
    vs_cuda_take_thresholds(start, end, args, screened);
}

void vs_cuda_take_thresholds(char *start, size_t *end, vs_cuda_batch_args *args, int64_t screened)
{
    args->thresholds = vs_cuda_take(start, end, screened, sizeof(float));
    args->candidate_counts = vs_cuda_take(start, end, screened, sizeof(uint32_t));
    args->pending = vs_cuda_take(start, end, args->count, sizeof(uint32_t));
    args->pending_count = vs_cuda_take(start, end, 1, sizeof(uint32_t));
    args->items_taken = vs_cuda_take(start, end, 1, sizeof(uint32_t));
}

void vs_cuda_take_crowd(char *start, size_t *end, vs_cuda_batch_args *args, int64_t maps,
                        size_t words)
{
    vs_cuda_crowd *crowd = &args->crowd;
    int64_t sets = vs_div_up(args->count, VS_FALLBACK_QUERIES);
    crowd->map_words = words;
    crowd->map_queries = (int32_t)(vs_div_up(sets, maps) * VS_FALLBACK_QUERIES);
    crowd->maps = vs_cuda_take(start, end, maps, words * sizeof(uint32_t));
    crowd->bucket_sizes = vs_cuda_take(start, end, VS_BUCKETS, sizeof(uint32_t));
    crowd->places = vs_cuda_take(start, end, args->count, sizeof(vs_cuda_place));
    crowd->sorted = vs_cuda_take(start, end, args->count, sizeof(uint32_t));
    crowd->thresholds = vs_cuda_take(start, end, args->count, sizeof(float));
}

/* A block takes one query sooner than a warp does, but eight times as many warps run at once. */
static bool suits_warps(const vs_cuda_batch_args *args)
{
    return args->need <= VS_WARP_RANK && args->count >= 4 * args->fallback_blocks;
}

void vs_launch_threshold(vs_cuda_launches *launches, const vs_cuda_batch_args *args)
{
    if (suits_warps(args))
        vs_launch_threads(launches, VS_THRESHOLD_BY_WARP, 32 * (int64_t)args->count, args);
    else
        vs_launch(launches, VS_THRESHOLD, args->count, 1, 0, args);
}

void vs_launch_finish(vs_cuda_launches *launches, const vs_cuda_batch_args *args)
{
    if (suits_warps(args) && (args->rank || !args->filters))
        vs_launch_threads(launches, VS_FINISH_EASY, 32 * (int64_t)args->count, args);
    bool few = args->count <= launches->stream->device->info.units;
    vs_launch(launches, few ? VS_FINISH_FEW : VS_FINISH, args->count, 1, vs_cuda_list_bytes(args),
              args);
}

void vs_launch_sort_crowded(vs_cuda_launches *launches, const vs_cuda_list_args *args)
{
    int64_t blocks = VS_MIN(vs_div_up(args->batch.count, VS_WARPS), args->batch.fallback_blocks);
    vs_launch(launches, VS_SORT_CROWDED, blocks, 1, 0, args);
}

void vs_launch_fallback(vs_cuda_launches *launches, const vs_cuda_list_args *args)
{
    const vs_cuda_batch_args *batch = &args->batch;
    bool f64 = batch->exact.type == VOISIN_TYPE_F64 || vs_cuda_rows_are_f64(&batch->base);
    vs_cuda_kernel kernel = f64 ? VS_FALLBACK_F64 : VS_FALLBACK;
    vs_launch(launches, batch->base.dim <= VS_POINT_DIM ? VS_FALLBACK_POINTS : kernel,
              batch->fallback_blocks, 1, 0, args);
    vs_launch_merge(launches, batch);
}

void vs_launch_gathered(vs_cuda_launches *launches, vs_cuda_list_args *args)
{
    const voisin_device *device = launches->stream->device;
    size_t shared_bytes = vs_plan_gather(device, VS_ROUND_BYTES, &args->stages);
    bool hopper = vs_cuda_matrix_path(device) == VS_PATH_HOPPER;
    vs_launch(launches,
              args->batch.base.int8           ? VS_LISTS_INT8
              : args->batch.base.book.entries ? hopper ? VS_HOPPER_PQ_LISTS : VS_TENSOR_PQ_LISTS
              : hopper                        ? VS_HOPPER_LISTS
                                              : VS_TENSOR_LISTS,
              2 * (int64_t)device->info.units, 1, shared_bytes, args);
}

void vs_launch_merge(vs_cuda_launches *launches, const vs_cuda_batch_args *args)
{
    if (args->most_slices > 1)
        vs_launch(launches, VS_MERGE, VS_MIN(args->count, 4 * (int64_t)args->fallback_blocks), 1,
                  vs_cuda_list_bytes(args), args);
}

void vs_launch_count(vs_cuda_launches *launches, const vs_scan *scan, vs_cuda_list_args *args)
{
    args->counts = vs_cuda_address(scan->counts);
    if (args->counts)
        vs_launch(launches, VS_COUNT_PAIRS, args->batch.count, 1, 0, args);
}

/* Keeps the queries in shared memory if that leaves enough stages to hide the memory latency. */
size_t vs_plan_hopper(const voisin_device *device, vs_cuda_pass_args *pass)
{
    int limit = vs_cuda_gpu_of(device)->shared_bytes;
    const int row_bytes = VS_ROW_TILE * VS_CHUNK_BYTES;
    int bias_bytes = (pass->query_steps ? 2 : 1) * VS_ROW_TILE * (int)sizeof(float);
    const int query_bytes = VS_HOPPER_QUERIES * VS_CHUNK_BYTES, fewest_chunks = 24;
    int fixed = VS_HOPPER_FIXED_BYTES + bias_bytes;
    pass->resident =
        fixed + pass->chunks * query_bytes + fewest_chunks * (row_bytes + bias_bytes / 4) <= limit;
    fixed += pass->resident ? pass->chunks * query_bytes : 0;
    pass->stage_chunks = VS_MIN(pass->chunks, VS_HOPPER_STAGE_CHUNKS);
    int stage = pass->stage_chunks * (row_bytes + (pass->resident ? 0 : query_bytes)) + bias_bytes;
    pass->stages = VS_MIN((limit - fixed) / stage, VS_HOPPER_MAX_STAGES);
    return (size_t)fixed + (size_t)pass->stages * (size_t)stage;
}

/* Aims at two blocks on a multiprocessor, if each can then have two stages. Otherwise plans for one
 * block, with as many stages as fit. */
size_t vs_plan_gather(const voisin_device *device, int fixed, int32_t *stages)
{
    const int reserved = 1024; /* What the driver reserves for each block. */
    int limit = vs_cuda_gpu_of(device)->shared_bytes;
    fixed += VS_GATHER_ALIGNMENT;
    *stages = ((limit - reserved) / 2 - fixed) / VS_GATHER_STAGE_BYTES;
    if (*stages < 2)
        *stages = (limit - fixed) / VS_GATHER_STAGE_BYTES;
    *stages = VS_MIN(*stages, VS_GATHER_MAX_STAGES);
    return (size_t)fixed + (size_t)*stages * VS_GATHER_STAGE_BYTES;
}
