/* Plans one batch and queues its kernels. Nothing here reads the device: what a later kernel must
 * know of an earlier one, it reads there. */
#include "kernels/cuda/scan.h"

#include <math.h>

#include "base/checked.h"
#include "kernels/cuda/module.h"
#include "kernels/cuda/rows.h"
#include "runtime/buffer.h"

/* How often a guessed threshold may prove too high, which sends its query down the plain path. */
#define GUESS_FAILURE 1e-6
/* Candidates a query has room for even when few are expected: duplicates and crowds come unseen. */
#define SPARE_ROOM 2048
/* What the plain path may take beyond one slot a query, to keep the GPU busy: as much as the rows
 * take, within these limits. */
#define FEWEST_SPARE_BYTES ((size_t)4 << 20)
#define MOST_SPARE_BYTES ((size_t)96 << 20)

/* The smallest rank in the sample that the `need` best rows are most unlikely to fill. They number
 * `mean` there on average, and Chernoff's bound on reaching r is e^(r - mean) (mean / r)^r. */
static int64_t sample_rank(int64_t need)
{
    double mean = (double)need / VS_SAMPLE_RUN, rank = ceil(mean + 4 * sqrt(mean));
    while (rank - mean + rank * log(mean / rank) > log(GUESS_FAILURE))
        rank++;
    return VS_MIN((int64_t)rank, need);
}

typedef struct plan {
    vs_batch_args args;
    bool fine; /* The sample's maxima are of small groups. */
    size_t bytes;
} plan;

/* Two of the best rows in one group give one maximum and so a lower threshold. With twice as many
 * groups as the rank, that costs at most 40% more candidates. */
static void plan_screen(plan *batch)
{
    vs_batch_args *args = &batch->args;
    int64_t rows = args->base.count, sampled = rows / VS_SAMPLE_RUN, rank = sample_rank(args->need);
    if (sampled / VS_FINE_GROUP < 2 * rank) {
        args->room = (int32_t)rows;
        return;
    }
    batch->fine = sampled / VS_COARSE_GROUP < 8 * rank;
    args->rank = (int32_t)rank;
    double most = 1.5 * VS_SAMPLE_RUN * ((double)rank + 6 * sqrt((double)rank) + 12);
    args->room = (int32_t)VS_MIN(rows, VS_MAX((int64_t)most, VS_MIN(rows / 4, SPARE_ROOM)));
}

static int32_t count_groups(const plan *batch, int coarse_group)
{
    return batch->args.base.screen.sample_tiles *
           (VS_ROW_TILE / (batch->fine ? VS_FINE_GROUP : coarse_group));
}

/* The maxima, then the candidates, then the plain path's slots use the same memory: each is dead
 * before the next is written. */
static size_t plan_shared_part(plan *batch, int units)
{
    vs_batch_args *args = &batch->args;
    size_t count = (size_t)args->count, slot_bytes = (size_t)args->slot_room * VS_ENTRY_BYTES;
    size_t groups = args->rank ? (size_t)count_groups(batch, VS_FEW_COARSE_GROUP) : 0;
    size_t screen_bytes =
        count * VS_MAX(groups * sizeof(float), (size_t)args->room * sizeof(vs_candidate));

    args->plain_groups = 2 * units;
    int64_t shortest = 4 * (int64_t)VS_MAX(args->keep, VS_PLAIN_ROWS);
    args->most_slices = (int32_t)VS_MAX(VS_MIN(args->base.count / shortest, args->plain_groups), 1);
    size_t spare = (size_t)args->base.count * (size_t)args->base.dim * sizeof(float);
    spare = VS_MIN(VS_MAX(spare, FEWEST_SPARE_BYTES), MOST_SPARE_BYTES);
    size_t affordable = VS_MAX(VS_MAX(screen_bytes, spare) / slot_bytes, count);
    args->slot_count = (int32_t)VS_MIN(affordable, count * (size_t)args->most_slices);
    return VS_MAX(screen_bytes, (size_t)args->slot_count * slot_bytes);
}

/* Sizes everything for `count` queries; with `start`, also places it. */
static plan make_plan(const voisin_device *device, const vs_rows *rows, int64_t count, int64_t k,
                      char *start)
{
    plan batch = {.args = {.base = vs_cuda_base(rows), .k = k, .count = (int32_t)count}};
    vs_batch_args *args = &batch.args;
    args->keep = (int32_t)VS_MIN(k, args->base.count);
    if (vs_list_room(args->keep, VS_THREADS) > VS_LONGEST_LIST)
        return (plan){.bytes = SIZE_MAX};
    args->list_room = (int32_t)vs_list_room(args->keep, VS_THREADS);
    args->slot_room = (int32_t)vs_list_room(args->keep, 32);
    args->need = VS_MIN(args->keep + 1, args->base.count);
    if (rows->screen)
        plan_screen(&batch);

    size_t *end = &batch.bytes, padded_dim = (size_t)args->base.chunks * VS_CHUNK_DIMS;
    int64_t narrowed = rows->screen ? vs_round_up(count, VS_TENSOR_QUERIES) : 0;
    int64_t listed = args->list_room > VS_SHARED_ENTRIES ? count : 0;
    size_t real = args->base.dim <= VS_WIDE_DIM ? sizeof(double) : sizeof(float);
    args->slots = vs_cuda_carve(start, end, 1, plan_shared_part(&batch, device->info.units));
    args->maxima = args->slots;
    args->candidates = args->slots;
    args->queries = vs_cuda_carve(start, end, count, sizeof(vs_query));
    args->exact = vs_cuda_carve(start, end, count, padded_dim * real);
    args->narrow = vs_cuda_carve(start, end, narrowed, padded_dim * sizeof(uint16_t));
    args->thresholds = vs_cuda_carve(start, end, narrowed, sizeof(float));
    args->candidate_counts = vs_cuda_carve(start, end, narrowed, sizeof(uint32_t));
    args->lists = vs_cuda_carve(start, end, listed, (size_t)args->list_room * VS_ENTRY_BYTES);
    args->pending = vs_cuda_carve(start, end, count, sizeof(uint32_t));
    args->pending_count = vs_cuda_carve(start, end, 1, sizeof(uint32_t));
    args->slot_counts = vs_cuda_carve(start, end, args->slot_count, sizeof(int32_t));
    return batch;
}

size_t vs_cuda_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return make_plan(device, scan->rows, scan->queries.rows, scan->k, NULL).bytes;
}

/* How one of the screens is launched. */
typedef struct screen {
    vs_cuda_kernel sample; /* Its scan is the next. */
    int queries;           /* In a group. */
    int coarse_group;
    int resident_groups; /* On one multiprocessor at a time. */
    size_t shared_bytes;
} screen;

/* Keeps the queries in shared memory if that leaves enough stages to cover the memory's latency. */
static size_t plan_hopper(vs_pass_args *pass, int limit)
{
    const int row_bytes = VS_ROW_TILE * VS_CHUNK_BYTES, bias_bytes = VS_ROW_TILE * sizeof(float);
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

static screen choose_screen(const voisin_device *device, vs_pass_args *pass)
{
    int path = device->path & ~VS_PATH_FORCED;
    if (path == VS_PATH_FEW || (pass->count <= VS_FEW_QUERIES && !(device->path & VS_PATH_FORCED)))
        return (screen){VS_FEW_SAMPLE, VS_FEW_QUERIES, VS_FEW_COARSE_GROUP, 4, 0};
    if (path == VS_PATH_TENSOR)
        return (screen){VS_TENSOR_SAMPLE, VS_TENSOR_QUERIES, VS_COARSE_GROUP, 1, VS_TENSOR_SHARED};
    return (screen){VS_HOPPER_SAMPLE, VS_HOPPER_QUERIES, VS_COARSE_GROUP, 1,
                    plan_hopper(pass, vs_gpu_of(device)->shared_bytes)};
}

/* Groups run in waves, and one that is partly empty takes as long as a full one. So the rows are
 * cut into the number of slices that ends soonest, with a tile's time to start each group. Groups
 * of one slice run together, and read its rows from memory once between them. */
static void launch_pass(vs_launches *launches, const screen *kind, vs_cuda_kernel kernel,
                        vs_pass_args *pass)
{
    const int most_waves = 32;
    int64_t wave = (int64_t)launches->stream->device->info.units * kind->resident_groups;
    int64_t blocks = VS_MAX(vs_div_up(pass->count, kind->queries), 1);
    int64_t best_time = INT64_MAX, best_slices = 1;
    for (int waves = 1; waves <= most_waves; waves++) {
        int64_t tiles = VS_MAX(vs_div_up(pass->tiles, VS_MAX(waves * wave / blocks, 1)), 1);
        int64_t slices = vs_div_up(pass->tiles, tiles);
        int64_t time = vs_div_up(blocks * slices, wave) * (tiles + 1);
        if (time < best_time) {
            best_time = time;
            best_slices = slices;
            pass->slice_tiles = (int32_t)tiles;
        }
    }
    vs_launch(launches, kernel, blocks, best_slices, kind->shared_bytes, pass);
}

static void launch_screen(vs_launches *launches, plan *batch)
{
    vs_batch_args *args = &batch->args;
    vs_pass_args pass = {
        .queries = args->narrow,
        .chunks = args->base.chunks,
        .count = args->count,
        .maxima = args->maxima,
        .fine = batch->fine,
        .thresholds = args->thresholds,
        .candidates = args->candidates,
        .candidate_counts = args->candidate_counts,
        .room = args->room,
    };
    screen kind = choose_screen(launches->stream->device, &pass);
    if (args->rank) {
        pass.rows = args->base.screen.sample;
        pass.bias = args->base.screen.sample_bias;
        pass.tiles = args->base.screen.sample_tiles;
        pass.groups = args->groups = count_groups(batch, kind.coarse_group);
        launch_pass(launches, &kind, kind.sample, &pass);
        vs_launch(launches, VS_THRESHOLD, args->count, 1, 0, args);
    }
    pass.rows = args->base.screen.narrow;
    pass.bias = args->base.screen.bias;
    pass.tiles = (int32_t)vs_div_up(args->base.count, VS_ROW_TILE);
    launch_pass(launches, &kind, kind.sample + 1, &pass);
}

voisin_status vs_cuda_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    int64_t count = scan->queries.rows;
    plan batch = make_plan(stream->device, scan->rows, count, scan->k, vs_range_address(scratch));
    vs_batch_args *args = &batch.args;
    args->input = vs_matrix_of(&scan->queries);
    args->ids = vs_matrix_of(&scan->ids);
    args->distances = vs_matrix_of(&scan->distances);
    args->self = scan->exclude_self ? scan->self : INT64_MIN;
    if (!scan->exclude_self) {
        args->need = args->keep;
        args->rank = VS_MIN(args->rank, args->need);
    }
    size_t list_bytes =
        args->list_room <= VS_SHARED_ENTRIES ? (size_t)args->list_room * VS_ENTRY_BYTES : 0;

    vs_launches launches = vs_launches_begin(stream);
    int64_t prepared = scan->rows->screen ? vs_round_up(count, VS_TENSOR_QUERIES) : count;
    vs_launch(&launches, VS_PREPARE, vs_div_up(prepared, VS_WARPS), 1, 0, args);
    if (scan->rows->screen) {
        launch_screen(&launches, &batch);
        vs_launch(&launches, VS_FINISH, count, 1, list_bytes, args);
    }
    vs_launch(&launches, args->base.dim <= VS_WIDE_DIM ? VS_PLAIN_WIDE : VS_PLAIN,
              args->plain_groups, 1, 0, args);
    vs_launch(&launches, VS_MERGE, VS_MIN(count, 4 * (int64_t)args->plain_groups), 1, list_bytes,
              args);
    return vs_launches_end(&launches, "searching");
}
