/* The CPU's scan of grid codes. A task takes a run of visits (visits.h). For each list in it, the
 * task quantises the residuals of that list's queries, and then scores the list a block at a time.
 *
 * A block's panels are read in place if the segment has them, and are otherwise gathered from the
 * stored rows. A few queries each read the packed panels. For more, the block is unpacked once. */
#include "base/checked.h"
#include "kernels/cpu/filter.h"
#include "kernels/cpu/grid_cpu.h"
#include "kernels/cpu/pass.h"
#include "kernels/cpu/visits.h"

#define BLOCK_BYTES (20 << 10) /* Of unpacked panels, which should stay in the L1 cache. */
#define FETCH_BYTES (4 << 10)  /* A few queries gather about this much, and fetch as much ahead. */
#define AHEAD_BYTES 3000 /* Panels that are read in place are fetched at least this far ahead. */
#define PACKED_QUERIES 2 /* Unpacking pays for more queries than this. */
#define MOST_TASK_VISITS 2048
/* With this many queries, a list takes little time to read and unpack beside that to score it. */
#define GOOD_GROUP 48
#define SAMPLE_WORDS 64 /* Of the allowed set, to estimate its density. */

/* Byte offsets into one thread's scratch. */
typedef struct grid_worker_layout {
    size_t members, codes, residual, gathered, unpacked, scores, end;
} grid_worker_layout;

typedef struct grid_job {
    vs_cpu_batch batch;
    grid_worker_layout at;
    const vs_visit *visits;
    int64_t count, slices;
    vs_visit_runs runs;
    bool sparse; /* So few rows are allowed that gathering those beats reading panels in place. */
} grid_job;

/* A group of queries in one list, on one thread. */
typedef struct grid_pass {
    const grid_job *job;
    int worker;
    char *scratch;
    const vs_visit *visits;
    int count;
    int block_rows;
    bool spilled; /* The rows are in their second list. */
    int64_t pairs;
    int32_t next_list; /* Of the thread's next pass, or this one's again. */
    vs_masks masks[VS_TILE_QUERIES];
} grid_pass;

typedef struct grid_block {
    const uint32_t *panels;
    const int32_t *rows;     /* The row number at each of the panels' positions. */
    int first, end;          /* The positions that count. `first` is in the first panel. */
    const uint32_t *allowed; /* A set that the rows have yet to be tested against, or NULL. */
    size_t ahead;            /* As in vs_grid_tile. */
} grid_block;

static int depth_of(vs_grid grid)
{
    return vs_grid_words(grid) * (32 / grid.bits);
}

static int panels_in_cache(vs_grid grid)
{
    return VS_MIN(VS_MAX(BLOCK_BYTES / VS_PANEL_ROWS / depth_of(grid), 1), VS_BLOCK_PANELS);
}

static grid_worker_layout lay_out_worker(const vs_scan *scan)
{
    vs_grid grid = scan->rows->grid;
    size_t group = (size_t)VS_MIN(scan->queries.rows, vs_pass_max_queries(grid.dim));
    size_t panels = (size_t)panels_in_cache(grid) * sizeof(uint32_t);
    grid_worker_layout at = {0};
    at.members = vs_size_take(&at.end, group, sizeof(vs_grid_member));
    at.codes = vs_size_take(&at.end, group, (size_t)depth_of(grid));
    at.residual = vs_size_take(&at.end, (size_t)grid.dim, sizeof(float));
    at.gathered = vs_size_take(&at.end, vs_grid_panel_words(vs_grid_words(grid)), panels);
    at.unpacked = vs_size_take(&at.end, vs_grid_panel_words(depth_of(grid) / VS_STEP), panels);
    at.scores = vs_size_take(&at.end, VS_TILE_QUERIES, (size_t)VS_BLOCK_ROWS * sizeof(float));
    return at;
}

static size_t batch_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_batch_bytes(device, scan, scan->queries.rows, lay_out_worker(scan).end);
}

size_t vs_cpu_grid_scan_bytes(const voisin_device *device, const vs_scan *scan)
{
    return vs_size_add(batch_bytes(device, scan), vs_visits_bytes(scan));
}

static vs_cpu_query *query_of(const grid_pass *pass, int member)
{
    return &pass->job->batch.queries[pass->visits[member].query];
}

static void quantise_queries(const grid_pass *pass)
{
    const grid_job *job = pass->job;
    const vs_rows *rows = job->batch.rows;
    const float *origin = vs_row_at(&rows->centroids->origins, pass->visits->list);
    vs_grid_member *members = (vs_grid_member *)(pass->scratch + job->at.members);
    int8_t *codes = (int8_t *)(pass->scratch + job->at.codes);
    int depth = depth_of(rows->grid);
    for (int i = 0; i < pass->count; i++, codes += depth) {
        const vs_cpu_query *query = query_of(pass, i);
        if (query->probed && pass->count > 1)
            vs_fetch(query->probed, VS_MIN(vs_set_bytes(rows->centroids->stored.rows), 512));
        if (i + 1 < pass->count)
            vs_fetch(query_of(pass, i + 1)->values, VS_MIN((size_t)depth * 4, VS_STREAM_BYTES));
        memset(codes + rows->grid.dim, 0, (size_t)(depth - rows->grid.dim));
        members[i] = job->batch.level->grid->floats->quantise(
            rows->grid, rows->metric == VOISIN_METRIC_L2, job->batch.scan->caution, query->values,
            (float)query->norm, origin, (float *)(pass->scratch + job->at.residual), codes);
    }
}

static vs_block_set positions_of(const grid_block *block)
{
    vs_block_set set = {0};
    for (int first = 0; first < block->end; first += 64)
        set.word[first / 64] = UINT64_MAX >> VS_MAX(first + 64 - block->end, 0);
    set.word[0] &= UINT64_MAX << block->first;
    return set;
}

/* For l2 a score is NaN if the terms of its bound overflowed, and the bound is then 0. */
static void offer_kept(const grid_pass *pass, vs_cpu_query *query, const grid_block *block,
                       vs_block_set kept, const float *scores)
{
    if (!vs_block_set_any(&kept))
        return;
    const vs_cpu_batch *batch = &pass->job->batch;
    bool l2 = batch->rows->metric == VOISIN_METRIC_L2;
    vs_row_block numbers = {.rows = block->rows};
    kept = block->allowed ? vs_keep_in_set(block->allowed, &numbers, kept) : kept;
    kept = vs_keep_passing(&query->filter, &numbers, kept);
    kept = pass->spilled ? vs_keep_unprobed(batch->rows, query, &numbers, kept) : kept;
    vs_batch_lock(batch, query);
    for (int at; (at = vs_block_set_take(&kept)) >= 0;) {
        double key = l2 && !(scores[at] > 0) ? 0 : scores[at] * query->gain;
        if (vs_key_is_sound(key))
            vs_top_k_offer(&query->top_k, key, vs_id_of(batch->rows, block->rows[at]));
    }
    vs_batch_unlock(query);
}

static void score_block(grid_pass *pass, const grid_block *block)
{
    const grid_job *job = pass->job;
    const vs_grid_level *level = job->batch.level->grid;
    vs_grid grid = job->batch.rows->grid;
    vs_grid_tile tile = {
        .bits = grid.bits,
        .packed = grid.bits < 8,
        .words = vs_grid_words(grid),
        .depth = depth_of(grid),
        .rows = block->panels,
        .ahead = block->ahead,
        .panels = (int)vs_div_up(block->end, VS_PANEL_ROWS),
        .scores = (float *)(pass->scratch + job->at.scores),
    };
    if (pass->spilled && pass->count > VS_TILE_QUERIES)
        vs_fetch_labels(job->batch.rows, block->rows, block->end);
    if (tile.packed && pass->count > PACKED_QUERIES) {
        uint32_t *unpacked = (uint32_t *)(pass->scratch + job->at.unpacked);
        int steps = tile.depth / VS_STEP;
        for (int p = 0; p < tile.panels; p++)
            level->floats->unpack(grid.bits, tile.words, vs_grid_panel_at(&tile, p),
                                  unpacked + (size_t)p * vs_grid_panel_words(steps));
        tile.packed = false;
        tile.words = steps;
        tile.rows = unpacked;
        tile.ahead = 0;
    }
    vs_block_set live = positions_of(block);
    for (int first = 0; first < pass->count; first += tile.queries) {
        vs_grid_member *members = (vs_grid_member *)(pass->scratch + job->at.members) + first;
        tile.queries = tile.packed ? 1 : VS_MIN(pass->count - first, VS_TILE_QUERIES);
        tile.members = members;
        tile.codes = (int8_t *)(pass->scratch + job->at.codes) + (ptrdiff_t)first * tile.depth;
        /* Rounding is monotonic, so no float32 score within the cutoff is above its rounding. */
        for (int q = 0; q < tile.queries; q++) {
            const vs_cpu_query *query = query_of(pass, first + q);
            members[q].cutoff = (float)(vs_query_cutoff(query) / query->gain);
        }
        if (!level->score(&tile, pass->masks))
            continue;
        for (int q = 0; q < tile.queries; q++)
            offer_kept(pass, query_of(pass, first + q), block,
                       vs_block_set_masked(live, &pass->masks[q]), vs_grid_scores_at(&tile, q, 0));
    }
    pass->pairs += (int64_t)(block->end - block->first) * pass->count;
}

static bool stops(const grid_pass *pass)
{
    return vs_poller_stops(pass->job->batch.poller, pass->worker);
}

/* The panel that holds a position of a range. */
static const uint32_t *panel_of(const vs_rows *rows, vs_grid_range range, int64_t position)
{
    size_t words = vs_grid_panel_words(vs_grid_words(rows->grid));
    return range.panels + (size_t)position / VS_PANEL_ROWS * words;
}

/* Lists are scattered through memory. So for a few queries, the last panels of a range are a block
 * of their own, which prefetches the start of the next range in place of what lies beyond. */
static void scan_in_place(grid_pass *pass, vs_grid_range range, vs_grid_range next)
{
    const vs_cpu_batch *batch = &pass->job->batch;
    size_t bytes = vs_grid_panel_words(vs_grid_words(batch->rows->grid)) * sizeof(uint32_t);
    bool few = pass->count <= PACKED_QUERIES;
    int64_t lead = VS_MIN(AHEAD_BYTES / (int64_t)bytes + 1, VS_BLOCK_PANELS);
    int64_t tail = few ? (vs_div_up(range.end, VS_PANEL_ROWS) - lead) * VS_PANEL_ROWS : range.end;
    int64_t at = range.first / VS_PANEL_ROWS * VS_PANEL_ROWS,
            most = few ? VS_BLOCK_ROWS : pass->block_rows;
    for (int64_t end; at < range.end && !stops(pass); at = end) {
        end = at < tail ? VS_MIN(at + most, tail) : range.end;
        grid_block block = {panel_of(batch->rows, range, at),
                            range.rows + at,
                            (int)VS_MAX(range.first - at, 0),
                            (int)(end - at),
                            batch->allowed,
                            (size_t)lead * bytes};
        if (at >= tail)
            block.ahead =
                (uintptr_t)panel_of(batch->rows, next, next.first) - (uintptr_t)block.panels;
        if (!few || pass->spilled)
            vs_fetch(block.rows, (size_t)block.end * sizeof *block.rows);
        score_block(pass, &block);
    }
}

static const voisin_array *codes_of(const grid_pass *pass)
{
    const vs_rows *rows = pass->job->batch.rows;
    return pass->spilled ? &rows->spilled_codes : &rows->stored;
}

/* Takes a block of allowed rows from the front of the range, and starts to fetch them. Returns
 * their number. */
static int take_block(const grid_pass *pass, vs_grid_range *range, int32_t *numbers)
{
    const vs_cpu_batch *batch = &pass->job->batch;
    const voisin_array *stored = codes_of(pass);
    int count = 0, most = pass->block_rows;
    if (pass->count <= PACKED_QUERIES)
        most = VS_MIN(most,
                      (int)vs_round_up(FETCH_BYTES / (int64_t)stored->stride + 1, VS_PANEL_ROWS));
    for (; range->first < range->end && count < most; range->first++) {
        int32_t row = range->rows[range->first];
        if (vs_set_has(batch->allowed, row)) {
            numbers[count++] = row;
            vs_fetch(vs_row_at(stored, row), stored->stride);
        }
    }
    return count;
}

static void scan_gathering(grid_pass *pass, vs_grid_range range)
{
    const vs_cpu_batch *batch = &pass->job->batch;
    uint32_t *panels = (uint32_t *)(pass->scratch + pass->job->at.gathered);
    int32_t numbers[2][VS_BLOCK_ROWS];
    int count = take_block(pass, &range, numbers[0]);
    for (int side = 0; count > 0 && !stops(pass); side = !side) {
        vs_grid_gather(batch->level, codes_of(pass), numbers[side], count, panels);
        int next = take_block(pass, &range, numbers[!side]);
        score_block(pass, &(grid_block){panels, numbers[side], .end = count});
        count = next;
    }
}

static vs_grid_range slice_of(const grid_job *job, int segment, int32_t list, int64_t slice)
{
    vs_segment own = vs_scanned_segment(job->batch.rows, segment);
    vs_grid_range range = vs_grid_list_in(job->batch.rows, &own, list);
    int64_t count = range.end - range.first;
    range.end = range.first + count * (slice + 1) / job->slices;
    range.first += count * slice / job->slices;
    return range;
}

static void scan_slice(grid_pass *pass, int64_t slice)
{
    const grid_job *job = pass->job;
    const vs_rows *rows = job->batch.rows;
    int segments = vs_scanned_segments(job->batch.scan);
    int32_t list = pass->visits->list;
    bool quantised = false;
    vs_fetch(vs_row_at(&rows->centroids->origins, pass->next_list),
             VS_MIN(rows->centroids->origins.stride, VS_STREAM_BYTES));
    vs_grid_range next = segments ? slice_of(job, 0, list, slice) : (vs_grid_range){0};
    for (int i = 0; i < segments; i++) {
        vs_grid_range range = next;
        next = i + 1 < segments ? slice_of(job, i + 1, list, slice)
                                : slice_of(job, 0, pass->next_list, slice);
        pass->spilled = i >= rows->segment_count;
        if (range.first == range.end)
            continue;
        if (!quantised)
            quantise_queries(pass);
        quantised = true;
        if (range.panels && !job->sparse)
            scan_in_place(pass, range, next);
        else
            scan_gathering(pass, range);
    }
}

static void visit_task(void *context, int64_t task, int worker)
{
    const grid_job *job = context;
    const vs_cpu_batch *batch = &job->batch;
    grid_pass pass = {
        .job = job,
        .worker = worker,
        .scratch = batch->workers + (size_t)worker * batch->worker_bytes,
        .block_rows = panels_in_cache(batch->rows->grid) * VS_PANEL_ROWS,
    };
    int64_t run = task / job->slices, at = vs_visit_run_start(&job->runs, run),
            group = vs_pass_max_queries(batch->dim);
    for (int64_t end = vs_visit_run_start(&job->runs, run + 1); at < end; at += pass.count) {
        pass.visits = job->visits + at;
        pass.count = 1;
        while (pass.count < VS_MIN(group, end - at) &&
               pass.visits[pass.count].list == pass.visits->list)
            pass.count++;
        pass.next_list = pass.visits[at + pass.count < end ? pass.count : 0].list;
        scan_slice(&pass, task % job->slices);
        if (batch->poller->status != VOISIN_OK)
            return;
    }
    if (batch->scan->counts.buffer)
        atomic_fetch_add((_Atomic uint64_t *)vs_host_address(batch->scan->counts) +
                             VS_COUNT_SCREENED,
                         (uint64_t)pass.pairs);
}

static bool is_sparse(const uint32_t *allowed, int64_t rows)
{
    int64_t words = allowed ? VS_MIN(rows / 32, SAMPLE_WORDS) : 0, bits = 0;
    for (int64_t i = 0; i < words; i++)
        bits += __builtin_popcount(allowed[rows / 32 * i / words]);
    return bits < words * 32 / 4;
}

/* Returns the number of tasks. The queries of one list stay together in good groups. If that leaves
 * too few tasks, each list is also cut into slices, and a task takes one slice of its lists. */
static int64_t split_visits(grid_job *job)
{
    const vs_rows *rows = job->batch.rows;
    int64_t threads = vs_pool_active(job->batch.pool), lists = rows->centroids->stored.rows;
    int64_t tasks = vs_visit_tasks(&job->batch, job->count, VS_TASK_ELEMENTS);
    int64_t together = VS_MIN(vs_div_up(job->count, lists), GOOD_GROUP);
    int64_t size = VS_MIN(VS_MAX(vs_div_up(job->count, tasks), together), MOST_TASK_VISITS);
    job->runs = vs_visit_runs_of(job->batch.scan, job->count, size, VS_MIN(threads, tasks));
    int64_t runs = job->runs.count;
    job->slices = runs < 2 * threads ? VS_MAX(tasks / runs / 2, 1) : 1;
    return runs * job->slices;
}

voisin_status vs_cpu_grid_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    char *base = vs_range_address(scratch);
    vs_visit *visits = (vs_visit *)(base + batch_bytes(stream->device, scan));
    grid_job job = {.at = lay_out_worker(scan), .visits = visits};
    vs_poller poller;
    vs_batch_begin(&job.batch, stream->device, scan, scan->queries.rows, job.at.end, base, &poller);
    job.sparse = is_sparse(job.batch.allowed, scan->rows->stored.rows);
    job.count = job.batch.kept > 0 ? vs_visits_sort(scan, visits) : 0;
    return vs_batch_run(&job.batch, job.count > 0 ? split_visits(&job) : 0, visit_task, &job);
}
