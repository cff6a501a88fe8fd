/* CUDA's IVF lists: building a segment, and planning and launching one batch's scan of the lists.
 * list_args.h describes the layout. */
#include "kernels/cuda/batch.h"
#include "kernels/cuda/entries.h"

/* A query's sample has at least this fraction of the rows that it probes, and at least this many
 * rows for each result. */
#define SMALLEST_FRACTION (1.0 / 16)
#define SAMPLE_ROWS_PER_RESULT 64
/* Space for candidates: twice what would pass the threshold if the sample were no nearer to the
 * query than its other rows. */
#define CANDIDATES_PER_RESULT 6
/* For up to this many queries, the fallback is faster than launching the screen's kernels. */
#define FEW_QUERIES 2
/* A flat index of float16 codes is interleaved over this many lists. It is a prime, so that a
 * period in the rows' order is unlikely to line up with it. */
#define INTERLEAVED_LISTS 61
#define MOST_SPLITS 64
#define MOST_SLOT_BYTES ((size_t)8 << 20)

static size_t offset_bytes(const vs_rows *rows)
{
    size_t end = 0;
    vs_size_take(&end, (size_t)rows->centroids->stored.rows + 1, sizeof(int32_t));
    return end;
}

static vs_group grouping(const vs_rows *rows, const vs_segment *segment)
{
    size_t offsets = offset_bytes(rows);
    return (vs_group){
        .labels = vs_array_slice(rows->labels, segment->first, segment->count),
        .groups = rows->centroids->stored.rows,
        .offsets = {segment->buffer, 0, offsets},
        .order = {segment->buffer, offsets, (size_t)segment->count * sizeof(int32_t)},
    };
}

size_t vs_cuda_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                           size_t *scratch)
{
    vs_group group = grouping(rows, &(vs_segment){.count = count});
    *scratch = vs_cuda_group_bytes(device, &group);
    return group.offsets.size + group.order.size;
}

voisin_status vs_cuda_lists_build(voisin_stream *stream, const vs_rows *rows,
                                  const vs_segment *segment, voisin_range scratch)
{
    vs_group group = grouping(rows, segment);
    return vs_cuda_group(stream, &group, scratch);
}

/* The rows are sliced only if the result list is short enough for shared memory, where each block
 * can have its own. */
void vs_cuda_plan_slices(vs_cuda_batch_args *batch, size_t spare)
{
    batch->item_queries = 1;
    batch->fallback_blocks *= 2;
    batch->slot_capacity = VS_MAX(batch->keep, 1);
    batch->most_slices = vs_cuda_list_bytes(batch) ? batch->fallback_blocks : 1;
    int64_t most =
        VS_MIN((int64_t)batch->count * batch->most_slices, 4 * (int64_t)batch->fallback_blocks);
    if (batch->most_slices > 1)
        batch->slot_count = (int32_t)VS_MIN(most, (int64_t)VS_MIN(spare, MOST_SLOT_BYTES) /
                                                      VS_ENTRY_BYTES / batch->slot_capacity);
}

size_t vs_cuda_plan_sample(vs_cuda_batch_args *batch, int64_t capacity)
{
    batch->rank = batch->need;
    batch->capacity = (int32_t)VS_MIN(capacity, batch->base.count);
    batch->maxima_count = VS_THREADS;
    while (batch->maxima_count < VS_MIN(4 * (int64_t)batch->need, VS_LONGEST_LIST))
        batch->maxima_count *= 2;
    return VS_MAX((size_t)batch->maxima_count * sizeof(float),
                  (size_t)batch->capacity * sizeof(vs_cuda_candidate));
}

static size_t plan_sample(vs_cuda_list_args *args)
{
    int64_t need = args->batch.need,
            capacity = VS_MAX(CANDIDATES_PER_RESULT * need, VS_SPARE_CANDIDATES);
    args->sample_fraction = (float)VS_MAX(
        CANDIDATES_PER_RESULT / 2.0 * (double)need / (double)capacity, SMALLEST_FRACTION);
    args->sample_rows = SAMPLE_ROWS_PER_RESULT * need * vs_cuda_listings(args);
    return vs_cuda_plan_sample(&args->batch, capacity);
}

int64_t vs_cuda_plan_item_rows(vs_cuda_list_args *args, int blocks, int64_t shortest,
                               int64_t longest)
{
    int64_t pairs = (int64_t)args->batch.count * args->nprobe;
    int64_t query_sets = VS_MIN(args->lists, pairs) + pairs / VS_GATHER_TILE;
    int64_t typical = vs_div_up(args->batch.base.count * vs_cuda_listings(args), args->lists);
    int64_t rows = query_sets * typical / (8 * (int64_t)blocks);
    args->item_rows = (int32_t)VS_MIN(VS_MAX(rows, shortest), longest);
    return query_sets;
}

/* Returns the most items that there can be. */
static int64_t plan_items(vs_cuda_list_args *args, int blocks)
{
    const int64_t shortest = 2 * (int64_t)VS_GATHER_TILE;
    int64_t query_sets = vs_cuda_plan_item_rows(args, blocks, shortest, VS_ROUND_ROWS);
    args->most_splits = MOST_SPLITS;
    /* Each further split of a list takes `item_rows` of its rows, for each of its sets of queries.
     */
    int64_t further = vs_div_up(args->batch.count, VS_GATHER_TILE) *
                      (args->batch.base.count * vs_cuda_listings(args) / shortest);
    return VS_MIN(query_sets + further, query_sets * MOST_SPLITS);
}

bool vs_cuda_plan_lists(const voisin_device *device, const vs_scan *scan, vs_cuda_list_args *args)
{
    const vs_rows *centroids = scan->rows->centroids;
    int64_t interleaved = VS_MIN(scan->rows->stored.rows / VS_ROUND_ROWS + 1, INTERLEAVED_LISTS);
    *args = (vs_cuda_list_args){
        .probes = centroids ? scan->probes.data : NULL,
        .lists = (int32_t)(centroids ? centroids->stored.rows : interleaved),
        .nprobe = (int32_t)(centroids ? scan->probes.cols : interleaved),
        .probed.labels = scan->rows->labels.data,
        .probed.words =
            centroids && scan->spilled ? (int32_t)vs_div_up(centroids->stored.rows, 32) : 0,
    };
    return vs_cuda_batch(device, scan, &args->batch) &&
           scan->queries.rows * args->nprobe <= INT32_MAX / 2;
}

void vs_cuda_take_probed(char *start, size_t *end, vs_cuda_list_args *args)
{
    if (args->probed.words)
        args->probed.sets = vs_cuda_take(start, end, args->batch.count,
                                         (size_t)args->probed.words * sizeof(uint32_t));
}

void vs_launch_probed(vs_cuda_launches *launches, const vs_cuda_list_args *args)
{
    if (args->probed.words)
        vs_launch_threads(launches, VS_LIST_PROBED, 32 * (int64_t)args->batch.count, args);
}

bool vs_cuda_take_items(char *start, size_t *end, vs_cuda_list_args *args, int64_t items)
{
    int64_t pairs = (int64_t)args->batch.count * args->nprobe;
    args->counters = vs_cuda_take(start, end, 1, sizeof(vs_cuda_list_counters));
    args->tallies = vs_cuda_take(start, end, args->lists, 2 * sizeof(int32_t));
    args->ranks = vs_cuda_take(start, end, pairs, sizeof(int32_t));
    args->pairs = vs_cuda_take(start, end, pairs, sizeof(int32_t));
    for (int pass = 0; pass < 2; pass++)
        args->items[pass] = vs_cuda_take(start, end, items, sizeof(vs_cuda_list_item));
    return items <= INT32_MAX / 2;
}

/* Sizes the scratch. If `start` is set, also points the arguments into it. */
static size_t make_plan(const voisin_device *device, const vs_scan *scan, bool screened,
                        char *start, vs_cuda_list_args *args)
{
    vs_cuda_batch_args *batch = &args->batch;
    if (!vs_cuda_plan_lists(device, scan, args))
        return SIZE_MAX;
    batch->query_tile = 1;
    size_t end = 0, screen_bytes = screened ? (size_t)batch->count * plan_sample(args) : 0;
    if (screened)
        vs_cuda_plan_fallback(batch, screen_bytes, VS_MIN(scan->spare, MOST_SLOT_BYTES));
    else
        vs_cuda_plan_slices(batch, scan->spare);
    vs_cuda_take_slots(start, &end, batch, screen_bytes);
    vs_cuda_take_queries(start, &end, batch, screened ? vs_round_up(batch->count, VS_WARPS) : 0);
    vs_cuda_take_probed(start, &end, args);
    if (!screened)
        return end;
    int64_t items = plan_items(args, 2 * device->info.units);
    args->reached =
        vs_cuda_take(start, &end, (int64_t)batch->count * args->nprobe, sizeof(uint8_t));
    vs_cuda_take_crowd(start, &end, batch, vs_div_up(batch->count, VS_FALLBACK_QUERIES),
                       2 * (size_t)args->lists);
    return vs_cuda_take_items(start, &end, args, items) ? end : SIZE_MAX;
}

size_t vs_cuda_lists_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    vs_cuda_list_args args;
    size_t unscreened = make_plan(device, scan, false, NULL, &args);
    size_t screened = scan->rows->screen ? make_plan(device, scan, true, NULL, &args) : 0;
    return VS_MAX(screened, unscreened);
}

void vs_launch_list_plan(vs_cuda_launches *launches, const vs_cuda_list_args *args)
{
    const vs_cuda_batch_args *batch = &args->batch;
    vs_launch_fill(launches, args->counters, (size_t)(args->ranks - (int32_t *)args->counters), 0);
    vs_launch_threads(launches, VS_LIST_TALLY, 32 * (int64_t)batch->count, args);
    vs_launch_threads(launches, VS_LIST_PLAN, 32 * (int64_t)args->lists, args);
    vs_launch_threads(launches, VS_LIST_PAIRS, (int64_t)batch->count * args->nprobe, args);
}

static void launch_screen(vs_cuda_launches *launches, vs_cuda_list_args *args)
{
    vs_cuda_batch_args *batch = &args->batch;
    vs_launch_list_plan(launches, args);
    vs_launch_gathered(launches, args);
    vs_launch_threshold(launches, batch);
    args->pass = 1;
    vs_launch_gathered(launches, args);
    vs_launch_finish(launches, batch);
}

bool vs_cuda_is_few(const voisin_device *device, const vs_scan *scan, int64_t most)
{
    int64_t keep = VS_MIN(scan->output.k, scan->rows->stored.rows);
    return scan->queries.rows <= most && !(device->path & VS_PATH_FORCED) &&
           vs_list_capacity(keep, VS_THREADS) <= VS_SHARED_ENTRIES;
}

void vs_cuda_list_segments(const vs_scan *scan, vs_cuda_list_args *args)
{
    const vs_rows *rows = scan->rows;
    args->first_spilled = rows->segment_count;
    args->segment_count = rows->centroids ? vs_scanned_segments(scan) : 0;
    for (int i = 0; i < args->segment_count; i++) {
        vs_segment segment = vs_scanned_segment(rows, i);
        vs_group group = grouping(rows, &segment);
        args->segments[i] = (vs_cuda_list_segment){
            vs_range_address(group.offsets), vs_range_address(group.order), (int32_t)segment.first};
    }
}

voisin_status vs_cuda_lists_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    const vs_rows *rows = scan->rows;
    bool few = rows->centroids && vs_cuda_is_few(stream->device, scan, FEW_QUERIES);
    bool screened = rows->screen && rows->stored.rows && !few;
    vs_cuda_list_args args;
    make_plan(stream->device, scan, screened, vs_range_address(scratch), &args);
    vs_cuda_list_segments(scan, &args);

    vs_cuda_batch_args *batch = &args.batch;
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_PREPARE, 32 * (int64_t)batch->count, batch);
    vs_launch_probed(&launches, &args);
    if (screened)
        launch_screen(&launches, &args);
    vs_launch_count(&launches, scan, &args);
    if (screened) {
        vs_launch_sort_crowded(&launches, &args);
        vs_launch_fallback(&launches, &args);
    } else {
        vs_launch(&launches, VS_FALLBACK_LISTS, batch->fallback_blocks, 1,
                  vs_cuda_list_bytes(batch), &args);
        vs_launch_merge(&launches, batch);
    }
    return vs_launches_end(&launches, "searching lists");
}
