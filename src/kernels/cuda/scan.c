/* CUDA's scan of a flat index: plans the scratch for one batch of queries, and launches its
 * kernels. */
#include <math.h>

#include "kernels/cuda/batch.h"
#include "kernels/cuda/entries.h"

/* The chance that a guessed threshold proves too high, which sends its query to the fallback. */
#define GUESS_FAILURE 1e-6
/* With an allowed set, rows are scanned this many at a time, to keep the masked copy of their
 * biases small. */
#define MASKED_ROWS (1 << 22)
/* Gathering one row takes less time than scanning this many. */
#define ROWS_PER_GATHER 16
/* Among fewer rows than this, a sample of single rows does not repay its launches, unless the batch
 * has MANY_QUERIES and each needs a whole block to select among its rows. */
#define FEWEST_SINGLY_SAMPLED 8192
#define MANY_QUERIES 512
/* Beyond this many bytes of maps for each query, several sets of crowded queries share a map. */
#define MAP_BYTES_PER_QUERY 4096

/* The rank in the sample to take the threshold from: the smallest r such that r of the `need` best
 * rows are very unlikely to be in the sample. The sample has `mean` of them on average, and
 * Chernoff's bound on the chance of r or more is e^(r - mean) (mean / r)^r. */
static int64_t sample_rank(int64_t need)
{
    double mean = (double)need / VS_SAMPLE_RUN, rank = ceil(mean + 4 * sqrt(mean));
    while (rank - mean + rank * log(mean / rank) > log(GUESS_FAILURE))
        rank++;
    return VS_MIN((int64_t)rank, need);
}

typedef struct cuda_scan_plan {
    vs_cuda_batch_args args;
    int group_rows; /* Of the sample pass: 1, a fine group, or 0 for the screen's coarse group. */
    float *masked;
    vs_cuda_sparse_filter sparse;
    vs_cuda_list_counters *counters; /* The sparse filter's count is the next word after them. */
    size_t bytes;
} cuda_scan_plan;

/* Chooses the threshold's rank, the size of the sample's groups, and the space for candidates. If
 * two of the best rows fall in one group, they give one maximum, and the threshold comes out lower.
 * With at least twice as many groups as the rank, that costs at most 40% more candidates. An index
 * too small for that many groups samples single rows, which cannot be filtered. If a threshold
 * would pass over an eighth of its rows, it gets none. */
static void plan_screen(cuda_scan_plan *batch, bool has_own_filters)
{
    vs_cuda_batch_args *args = &batch->args;
    int64_t rows = args->base.count, sampled = rows / VS_SAMPLE_RUN, rank = sample_rank(args->need);
    bool single = sampled / VS_FINE_GROUP < 2 * rank;
    bool repays =
        rows >= FEWEST_SINGLY_SAMPLED || (args->count >= MANY_QUERIES && args->need > VS_WARP_RANK);
    if (single && (has_own_filters || sampled < 8 * rank || !repays)) {
        args->capacity = (int32_t)rows;
        args->maxima_count = (uint32_t)vs_round_up(rows, VS_ROW_TILE);
        return;
    }
    batch->group_rows = single ? 1 : sampled / VS_COARSE_GROUP < 8 * rank ? VS_FINE_GROUP : 0;
    args->rank = (int32_t)rank;
    double most =
        (args->base.int8 ? 3 : 1.5) * VS_SAMPLE_RUN * ((double)rank + 6 * sqrt((double)rank) + 12);
    args->capacity =
        (int32_t)VS_MIN(rows, VS_MAX((int64_t)most, VS_MIN(rows / 4, VS_SPARE_CANDIDATES)));
}

static uint32_t count_maxima(const cuda_scan_plan *batch, int coarse_group)
{
    return (uint32_t)batch->args.base.screen.sample_tiles *
           (VS_ROW_TILE / (batch->group_rows ? batch->group_rows : coarse_group));
}

/* Whether every row is a candidate, in which case no query can need the fallback. */
static bool keeps_all_rows(const cuda_scan_plan *batch)
{
    return batch->args.capacity > 0 && batch->args.rank == 0;
}

/* Hopper's tensor cores keep up with memory, which `few` does only for one or two queries. */
static bool uses_few(const voisin_device *device, int64_t queries)
{
    int64_t most = vs_cuda_matrix_path(device) == VS_PATH_HOPPER ? 2 : VS_FEW_QUERIES;
    return (device->path & ~VS_PATH_FORCED) == VS_PATH_FEW ||
           (queries <= most && !(device->path & VS_PATH_FORCED));
}

/* A few queries get no maps, because marking would take them about as long as the fallback does. */
static void plan_crowd(const voisin_device *device, const vs_scan *scan, char *start, size_t *end,
                       vs_cuda_batch_args *args)
{
    size_t bytes = vs_set_bytes(vs_round_up(args->base.count, VS_ROW_TILE));
    if (!args->rank || uses_few(device, args->count) || bytes > scan->spare)
        return;
    int64_t maps = VS_MIN(vs_div_up(args->count, VS_FALLBACK_QUERIES),
                          (int64_t)((size_t)args->count * MAP_BYTES_PER_QUERY / bytes) + 1);
    vs_cuda_take_crowd(start, end, args, maps, bytes / sizeof(uint32_t));
    if (args->count <= VS_HOPPER_QUERIES)
        args->crowd.bucket_sizes = NULL;
    int64_t padded = vs_round_up(args->count, VS_TENSOR_QUERIES);
    args->crowd.quantised =
        vs_cuda_take(start, end, padded, (size_t)args->base.chunks * VS_CHUNK_BYTES);
    if (args->base.int8)
        args->crowd.steps = vs_cuda_take(start, end, padded, sizeof(float));
}

/* Sizes the scratch. If `start` is set, also points the arguments into it. */
static cuda_scan_plan make_plan(const voisin_device *device, const vs_scan *scan, char *start)
{
    cuda_scan_plan batch = {0};
    vs_cuda_batch_args *args = &batch.args;
    if (!vs_cuda_batch(device, scan, args))
        return (cuda_scan_plan){.bytes = SIZE_MAX};
    bool screened = scan->rows->screen;
    if (screened)
        plan_screen(&batch, scan->filters.size);
    args->query_tile = VS_QUERY_TILE;

    size_t *end = &batch.bytes;
    size_t maxima_count =
        (size_t)(args->rank ? count_maxima(&batch, VS_FEW_COARSE_GROUP) : args->maxima_count);
    size_t listed = args->rank ? (size_t)args->capacity * sizeof(vs_cuda_candidate) : 0;
    size_t screen_bytes = (size_t)args->count * VS_MAX(maxima_count * sizeof(float), listed);
    /* A smaller batch may keep every row's bound, and must fit the same scratch. */
    if (args->rank && args->base.count < FEWEST_SINGLY_SAMPLED)
        screen_bytes = VS_MAX(screen_bytes, (size_t)VS_MIN(args->count, MANY_QUERIES) *
                                                (size_t)vs_round_up(args->base.count, VS_ROW_TILE) *
                                                sizeof(float));
    if (!keeps_all_rows(&batch))
        vs_cuda_plan_fallback(args, screen_bytes, scan->spare);
    vs_cuda_take_slots(start, end, args, screen_bytes);
    vs_cuda_take_queries(start, end, args,
                         screened ? vs_round_up(args->count, VS_TENSOR_QUERIES) : 0);
    plan_crowd(device, scan, start, end, args);
    if (screened && scan->allowed.buffer) {
        const vs_cuda_screen *screen = &args->base.screen;
        int64_t tiles =
            VS_MAX(VS_MIN(screen->tiles, MASKED_ROWS / VS_ROW_TILE), screen->sample_tiles);
        batch.masked = vs_cuda_take(start, end, tiles * VS_ROW_TILE, sizeof(float));
    }
    if (scan->allowed.buffer && args->rank && vs_cuda_matrix_path(device) != VS_PATH_FALLBACK) {
        batch.sparse.capacity = args->base.count / ROWS_PER_GATHER;
        batch.sparse.rows = vs_cuda_take(start, end, batch.sparse.capacity, sizeof(int32_t));
        batch.counters =
            vs_cuda_take(start, end, 1, sizeof(vs_cuda_list_counters) + sizeof(int32_t));
        batch.sparse.count = start ? (int32_t *)(batch.counters + 1) : NULL;
    }
    return batch;
}

static bool uses_list_kernels(const vs_scan *scan)
{
    return scan->rows->screen && vs_cuda_reads_codes(scan->rows);
}

size_t vs_cuda_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return uses_list_kernels(scan) ? vs_cuda_lists_scan_bytes(device, scan)
                                   : make_plan(device, scan, NULL).bytes;
}

/* How one of the screens is launched. */
typedef struct screen_launch {
    vs_cuda_kernel sample; /* The full pass and the marking pass are next in the list. */
    int queries;           /* In a block. */
    int coarse_group;
    int resident_blocks; /* On one multiprocessor at a time. */
    size_t shared_bytes;
} screen_launch;

static screen_launch choose_screen(const voisin_device *device, vs_cuda_pass_args *pass)
{
    bool int8 = pass->query_steps;
    if (uses_few(device, pass->count))
        return (screen_launch){int8 ? VS_FEW_SAMPLE_INT8 : VS_FEW_SAMPLE, VS_FEW_QUERIES,
                               VS_FEW_COARSE_GROUP, 4, 0};
    if (vs_cuda_matrix_path(device) == VS_PATH_TENSOR)
        return (screen_launch){int8 ? VS_TENSOR_SAMPLE_INT8 : VS_TENSOR_SAMPLE, VS_TENSOR_QUERIES,
                               VS_COARSE_GROUP, 1, VS_TENSOR_SHARED};
    return (screen_launch){int8 ? VS_HOPPER_SAMPLE_INT8 : VS_HOPPER_SAMPLE, VS_HOPPER_QUERIES,
                           VS_COARSE_GROUP, 1, vs_plan_hopper(device, pass)};
}

/* Blocks run in waves, and a partly filled wave takes as long as a full one. So this cuts the rows
 * into the number of slices that finishes soonest, counting one tile's time to start each block.
 * The blocks of one slice run together, so its rows are read from memory only once. */
static void launch_pass(vs_cuda_launches *launches, const screen_launch *kind,
                        vs_cuda_kernel kernel, vs_cuda_pass_args *pass)
{
    const int most_waves = 32;
    int64_t wave = (int64_t)launches->stream->device->info.units * kind->resident_blocks;
    int64_t query_sets = VS_MAX(vs_div_up(pass->count, kind->queries), 1);
    int64_t best_time = INT64_MAX, best_slices = 1;
    for (int waves = 1; waves <= most_waves; waves++) {
        int64_t tiles = VS_MAX(vs_div_up(pass->tiles, VS_MAX(waves * wave / query_sets, 1)), 1);
        int64_t slices = vs_div_up(pass->tiles, tiles);
        int64_t time = vs_div_up(query_sets * slices, wave) * (tiles + 1);
        if (time < best_time) {
            best_time = time;
            best_slices = slices;
            pass->slice_tiles = (int32_t)tiles;
        }
    }
    vs_launch(launches, kernel, query_sets, best_slices, kind->shared_bytes, pass);
}

/* Returns the biases for a pass over the sample, or over the rows from `first` on. With a filter,
 * they are a masked copy. */
static const float *mask(vs_cuda_launches *launches, const cuda_scan_plan *batch, bool sample,
                         int64_t first, int64_t tiles)
{
    const vs_cuda_rows *base = &batch->args.base;
    if (!base->allowed)
        return sample ? base->screen.sample_bias : base->screen.bias + first;
    int64_t rows = tiles * VS_ROW_TILE * (sample ? VS_SAMPLE_RUN : 1);
    vs_cuda_mask_args args = {*base,        first,
                              first + rows, batch->masked,
                              sample,       sample ? (vs_cuda_sparse_filter){0} : batch->sparse};
    vs_launch_threads(launches, VS_MASK, rows, &args);
    return batch->masked;
}

/* Only the device knows how many rows the filter allows. So both this gathered pass and the full
 * pass are launched, and one of them returns at once. */
static void launch_sparse(vs_cuda_launches *launches, const cuda_scan_plan *batch)
{
    vs_cuda_mask_args set = {.base = batch->args.base, .sparse = batch->sparse};
    vs_cuda_list_args gathered = {
        .batch = batch->args, .sparse = batch->sparse, .counters = batch->counters, .pass = 1};
    vs_launch_fill(launches, batch->counters, sizeof(vs_cuda_list_counters) / sizeof(int32_t) + 1,
                   0);
    vs_launch_threads(launches, VS_COMPACT_FILTER, vs_div_up(set.base.count, 32), &set);
    vs_launch_gathered(launches, &gathered);
}

static void launch_screen(vs_cuda_launches *launches, cuda_scan_plan *batch)
{
    vs_cuda_batch_args *args = &batch->args;
    vs_cuda_pass_args pass = {
        .queries = args->quantised,
        .query_steps = args->steps,
        .chunks = args->base.chunks,
        .count = args->count,
        .filters = args->rank ? args->filters : NULL,
        .maxima = args->maxima,
        .maxima_count = args->maxima_count,
        .group_rows = 1,
        .thresholds = args->thresholds,
        .candidates = args->candidates,
        .candidate_counts = args->candidate_counts,
        .capacity = args->capacity,
    };
    screen_launch kind = choose_screen(launches->stream->device, &pass);
    if (args->rank) {
        pass.rows = args->base.screen.sample;
        pass.row_steps = args->base.screen.sample_steps;
        pass.tiles = args->base.screen.sample_tiles;
        pass.bias = mask(launches, batch, true, 0, pass.tiles);
        pass.group_rows = batch->group_rows ? batch->group_rows : kind.coarse_group;
        pass.maxima_count = args->maxima_count = count_maxima(batch, kind.coarse_group);
        launch_pass(launches, &kind, kind.sample, &pass);
        vs_launch_threshold(launches, args);
    }
    pass.sparse = batch->sparse;
    if (pass.sparse.count)
        launch_sparse(launches, batch);
    int64_t rows = args->base.count, step = args->base.allowed ? MASKED_ROWS : rows;
    for (int64_t first = 0; first < rows; first += step) {
        pass.first_row = (uint32_t)first;
        pass.rows =
            (const char *)args->base.screen.quantised + first * pass.chunks * VS_CHUNK_BYTES;
        pass.row_steps = args->base.int8 ? args->base.screen.steps + first : NULL;
        pass.tiles = (int32_t)vs_div_up(VS_MIN(step, rows - first), VS_ROW_TILE);
        pass.bias = mask(launches, batch, false, first, pass.tiles);
        launch_pass(launches, &kind, args->rank ? kind.sample + 1 : kind.sample, &pass);
    }
}

/* The pass usually has nothing to do, and each wave of blocks then still costs a microsecond or so.
 * So only a large batch gets the several waves that keep the GPU evenly busy. */
static void launch_marking(vs_cuda_launches *launches, const vs_cuda_batch_args *args)
{
    const int sets_per_wave = 6, most_waves = 16;
    const voisin_device *device = launches->stream->device;
    vs_cuda_mark_args mark = {
        .pass = {.rows = args->base.screen.quantised,
                 .bias = args->base.screen.bias,
                 .queries = args->crowd.quantised,
                 .row_steps = args->base.screen.steps,
                 .query_steps = args->crowd.steps,
                 .tiles = (int32_t)vs_div_up(args->base.count, VS_ROW_TILE),
                 .chunks = args->base.chunks,
                 .count = args->count},
        .crowd = args->crowd,
        .pending_count = args->pending_count,
    };
    screen_launch kind = choose_screen(device, &mark.pass);
    int64_t sets = vs_div_up(args->count, kind.queries);
    int64_t blocks = VS_MIN(vs_div_up(sets, sets_per_wave), most_waves) * device->info.units;
    vs_launch(launches, kind.sample + 2, VS_MAX(VS_MIN(blocks, sets * mark.pass.tiles), sets), 1,
              kind.shared_bytes, &mark);
}

voisin_status vs_cuda_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    if (uses_list_kernels(scan))
        return vs_cuda_lists_scan(stream, scan, scratch);
    cuda_scan_plan batch = make_plan(stream->device, scan, vs_range_address(scratch));
    vs_cuda_batch_args *args = &batch.args;
    int64_t prepared = args->quantised ? vs_round_up(args->count, VS_TENSOR_QUERIES) : args->count;
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_PREPARE, 32 * prepared, args);
    if (args->quantised) {
        launch_screen(&launches, &batch);
        vs_launch_finish(&launches, args);
    }
    vs_cuda_list_args whole = {.batch = *args, .sparse = batch.sparse, .lists = 1, .nprobe = 1};
    vs_launch_count(&launches, scan, &whole);
    if (args->crowd.bucket_sizes)
        vs_launch_sort_crowded(&launches, &whole);
    if (args->crowd.maps)
        launch_marking(&launches, args);
    if (!keeps_all_rows(&batch))
        vs_launch_fallback(&launches, &whole);
    return vs_launches_end(&launches, "searching");
}
