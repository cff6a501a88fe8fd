/* Vulkan's scan, of a flat index or of IVF lists. Queries are taken in blocks, and each block goes
 * through the tiles of rows in rounds. In a round, the marking shader screens every pair in float32
 * and marks those that may be results. If the queries have their own filters, the marks that fail
 * them are cleared. A collector shader then computes the marked pairs' exact keys, and merges them
 * into the result lists. Grid codes and bits have marking shaders and keys of their own. Where the
 * int8 screen runs first, the rounds search only the queries that it leaves pending.
 *
 * The host never reads from the device, so each round is sized for the worst case, in which every
 * pair is marked. */
#include "kernels/vulkan/crowd.h"
#include "kernels/vulkan/duplicates.h"
#include "kernels/vulkan/grid.h"
#include "kernels/vulkan/group.h"
#include "kernels/vulkan/scan_plan.h"

#define THREAD_KEEP 256 /* The largest k for collect_by_thread.comp. */
/* Collecting by thread beats collecting by workgroup when there are enough queries to fill the
 * device once for every this many results. */
#define RESULTS_PER_FILL 32

/* Each round has this many times as many tiles as all the rounds before it, and so marks about
 * GROWTH * k rows for each query. */
#define GROWTH 4

#define MARK_QUERIES 64 /* In one workgroup of the marking shader. */
/* With this many queries for a tile, a workgroup takes twice MARK_QUERIES. */
#define DOUBLING_QUERIES 1024

/* The state of one block of queries while its dispatches are recorded. */
typedef struct query_block {
    vs_vulkan_work *work;
    const vs_vulkan_scan_plan *plan;
    struct vs_vulkan_mark_args mark;
    struct vs_vulkan_collect_args collect;
    vs_u64 counts;  /* The address of the scan's counts, or 0. */
    vs_u64 filters; /* The address of the block's first vs_query_filter, or 0. */
    vs_u64 labels;  /* While the rows are spilled ones: the address of their first lists. */
    /* A tile's best rows prove a cutoff. Not so with those filters, which the marking shader does
     * not test, and not for codes. */
    bool tiles_cut;
    vs_int8_block int8;
    bool gathers; /* The marking shader takes only the rows that the int8 screen reaches. */
    vs_shader marker, collector;
    int64_t marker_groups, fewest_marker_groups;
    int64_t collector_threads, thread_work; /* What one tile costs the collector, at worst. */
    int64_t first_round, longest_round, tiles_done;
} query_block;

/* Whether the marking shader can load the stored rows as whole quads, with no decoding. This is the
 * only host code that tests the storage format. Other rows are read through shaders/row.glsl. */
static bool is_in_quads(const voisin_array *stored)
{
    return voisin_type_size(stored->type) >= sizeof(float) && stored->cols % 4 == 0 &&
           (vs_start_of(stored) | stored->stride) % VS_QUAD_BYTES == 0;
}

/* Chooses the marking shader, and its workgroups for each tile. Some IVF lists get more queries
 * than others, and only the device knows which. So each tile gets enough workgroups for twice the
 * average, and each workgroup loops until the tile's queries are done. */
static void choose_marker(query_block *at, const vs_scan *scan, int64_t count)
{
    const voisin_array *stored = &scan->rows->stored;
    const vs_rows *centroids = scan->rows->centroids;
    int64_t per_tile =
        centroids ? vs_div_up(count * scan->probes.cols, centroids->stored.rows) : count;
    bool aligned = is_in_quads(stored);
    /* The doubled shader keeps 128 sums in each thread. GPUs whose drivers report their
     * multiprocessors have enough registers for that. */
    const voisin_device_info *info = &at->work->series.stream->device->info;
    bool doubled = aligned && per_tile >= DOUBLING_QUERIES && info->units && !info->software;
    int64_t each = MARK_QUERIES << doubled;
    at->marker = (at->plan->f64_marks ? VS_SHADER_MARK_F64 : VS_SHADER_MARK) + aligned + doubled;

    int64_t iterations = vs_div_up(vs_rows_dim(scan->rows), VS_STEP_COLS) + VS_TILE_CUTOFF_K + 2;
    if (at->plan->operands) {
        at->marker = scan->rows->grid.bits ? VS_SHADER_MARK_GRID : VS_SHADER_MARK_HAMMING;
        each = MARK_QUERIES;
        iterations = 2 * at->plan->operands + 6;
    }
    int64_t needed = vs_div_up(count, each);
    int64_t fewest = vs_div_up(needed, at->work->budget.iterations / iterations);
    at->fewest_marker_groups = fewest;
    at->marker_groups = VS_MIN(VS_MAX(vs_div_up(2 * per_tile, each), fewest), needed);
}

/* Chooses the collector, and limits a round's tiles by what each may cost it in work and in loop
 * iterations. */
static void choose_collector(query_block *at, const vs_scan *scan, int64_t count)
{
    const vs_budget *budget = &at->work->budget;
    const int64_t search_steps = 12;
    int64_t dim = vs_rows_dim(scan->rows), keep = at->plan->keep;
    int64_t key_steps = vs_div_up(dim, at->plan->f64_keys ? 2 : 4) + 6,
            list_steps = vs_div_up(keep, VS_GROUP_THREADS);
    if (at->plan->operands)
        key_steps = at->plan->operands + vs_sort_passes(count) + 6;
    int64_t by_thread = VS_TILE_ROWS * (key_steps + search_steps), steps = 1;
    bool fills_device = count >= budget->saturating_threads * vs_div_up(keep, RESULTS_PER_FILL);
    if (keep > VS_GROUP_KEEP) {
        at->collector = VS_SHADER_COLLECT_ALL;
    } else if (keep <= THREAD_KEEP && fills_device && by_thread <= budget->iterations) {
        at->collector = VS_SHADER_COLLECT_BY_THREAD;
        steps = by_thread;
    } else {
        at->collector = VS_SHADER_COLLECT_BY_GROUP;
        steps = key_steps + (int64_t)4 * VS_TILE_ROWS + search_steps * list_steps;
    }
    int64_t rows_each = at->collector == VS_SHADER_COLLECT_BY_THREAD ? VS_TILE_ROWS : 1;
    at->collector_threads = VS_MAX(count * VS_TILE_ROWS / rows_each, budget->saturating_threads);
    at->thread_work = rows_each * at->plan->pair_work;
    int64_t affordable = VS_MIN(budget->work / (at->collector_threads * at->thread_work),
                                budget->iterations / steps);
    at->longest_round = VS_MAX(VS_MIN(affordable, at->plan->tile_capacity), 1);

    /* The first round starts with no cutoff, so it is short, unless its tiles set their own. */
    const vs_rows *centroids = scan->rows->centroids;
    at->first_round =
        at->tiles_cut && keep <= VS_TILE_CUTOFF_K ? GROWTH : vs_div_up(2 * keep, VS_TILE_ROWS);
    if (centroids)
        at->first_round *= VS_MAX(centroids->stored.rows / VS_MAX(scan->probes.cols, 1), 1);
    if (at->tiles_cut && keep == 1 && at->collector == VS_SHADER_COLLECT_BY_THREAD)
        at->first_round = at->longest_round;
}

/* Tiles are visited with a stride of about 0.618 of their number, which scatters them. Otherwise,
 * if rows were sorted from far to near, every row would beat all those before it. The stride is
 * capped so that the shader's product fits in 32 bits. */
static int64_t tile_step(int64_t tiles)
{
    int64_t step = VS_MIN(tiles * 618 / 1000 + 1, UINT16_MAX);
    while (vs_common_divisor(tiles, step) != 1)
        step--;
    return step;
}

static void filter_marks(query_block *at, int64_t tiles)
{
    struct vs_vulkan_filter_args args = {at->mark.round, at->filters, at->labels, at->mark.visits,
                                         .probes = at->mark.probes};
    vs_dispatch(&at->work->series, VS_SHADER_FILTER,
                vs_div_up(args.round.queries, VS_GROUP_THREADS), tiles, &args, sizeof args);
}

/* Runs between the marking shader and the collector, which clears the marks. */
static void count_pairs(query_block *at, int64_t tiles)
{
    const struct vs_vulkan_mark_args *mark = &at->mark;
    struct vs_vulkan_count_args args = {
        .round = mark->round,
        .offsets = mark->visits + (vs_u64)mark->round.queries * mark->probes * sizeof(vs_u32),
        .screened = at->counts + VS_COUNT_SCREENED * sizeof(uint64_t),
        .reranked = at->plan->operands ? 0 : at->counts + VS_COUNT_RERANKED * sizeof(uint64_t),
    };
    vs_dispatch(&at->work->series, VS_SHADER_COUNT_PAIRS,
                vs_div_up(args.round.queries, VS_GROUP_THREADS), tiles, &args, sizeof args);
}

static void collect(query_block *at, int64_t tiles)
{
    struct vs_vulkan_collect_args *args = &at->collect;
    const vs_vulkan_scan_plan *plan = at->plan;
    int64_t count = args->round.queries, across = count, down = 1;
    if (at->collector == VS_SHADER_COLLECT_BY_THREAD)
        across = vs_div_up(count, VS_GROUP_THREADS);
    if (at->collector == VS_SHADER_COLLECT_ALL) {
        across = tiles;
        down = count;
    }
    args->tiles = (vs_u32)tiles;
    vs_dispatch(&at->work->series, at->collector + (plan->operands ? 2 : plan->f64_keys), across,
                down, args, sizeof *args);
    if (at->collector != VS_SHADER_COLLECT_ALL)
        return;

    vs_u64 records = args->round.records;
    int64_t spare_at = 2 * plan->list_at + plan->list_capacity - args->list_at;
    vs_u64 sorted = vs_work_sort(
        at->work, VS_SHADER_MERGE_ENTRIES, records + (vs_u64)args->list_at * VS_QUAD_BYTES,
        records + (vs_u64)spare_at * VS_QUAD_BYTES, plan->keep + tiles * VS_TILE_ROWS, count,
        args->round.record_bytes);
    args->list_at = (vs_u32)((sorted - records) / VS_QUAD_BYTES);
}

/* Runs the rounds over `total` tiles. The best `need` rows of one tile prove a cutoff, but that
 * beats the result lists' own cutoffs only in the first round, or for IVF. */
static void run_rounds(query_block *at, int64_t total, int64_t need)
{
    vs_vulkan_round *round = &at->mark.round;
    int64_t step = tile_step(total);
    round->tile_step = (vs_u32)step;
    round->tile_total = (vs_u32)total;
    for (int64_t done = 0, tiles; done < total; done += tiles, at->tiles_done += tiles) {
        tiles = VS_MAX(GROWTH * at->tiles_done, at->first_round);
        tiles = VS_MIN(VS_MIN(tiles, at->longest_round), total - done);
        round->first_tile = (vs_u32)(done * step % total);
        bool early = at->tiles_done < at->first_round || round->segment;
        at->mark.cutoff_rank =
            at->tiles_cut && need <= VS_TILE_CUTOFF_K && early ? (vs_u32)need : 0;
        at->mark.worst_at = at->collect.list_at;
        if (at->collector != VS_SHADER_COLLECT_BY_THREAD)
            at->mark.worst_at += at->collect.keep - 1;
        at->collect.round = *round;

        vs_work_spend(at->work, at->collector_threads, tiles * at->thread_work);
        if (at->gathers)
            vs_int8_reach(&at->int8, round, tiles, at->mark.visits);
        vs_dispatch(&at->work->series, at->marker, at->marker_groups,
                    vs_div_up(tiles, at->gathers ? VS_SPAN_TILES : 1), &at->mark, sizeof at->mark);
        if (at->filters || at->labels)
            filter_marks(at, tiles);
        if (at->counts)
            count_pairs(at, tiles);
        collect(at, tiles);
    }
}

/* Finds which of the block's queries visit each list. */
static void group_probes(query_block *at, vs_u64 probes, int64_t nprobe, int64_t lists)
{
    vs_u64 scratch = at->mark.round.records;
    int64_t visits = at->mark.round.queries * nprobe;
    at->mark.visits = at->collect.visits = scratch + at->plan->visits;
    at->mark.probes = at->collect.probes = (vs_u32)nprobe;
    struct vs_vulkan_group_args args = {
        .labels = probes,
        .order = at->mark.visits,
        .offsets = at->mark.visits + (vs_u64)visits * sizeof(vs_u32),
        .count = (vs_u32)visits,
        .groups = (vs_u32)lists,
    };
    vs_work_group(at->work, args, scratch + at->plan->grouping);
}

/* The sample of an IVF query is its nearest lists. Their numbers are copied to where the visits
 * will be. */
static void sample_lists(query_block *at, const vs_int8_block *int8, const voisin_array *probes)
{
    voisin_array nearest = *probes;
    nearest.cols = VS_MIN(VS_MAX(vs_div_up(probes->cols, int8->plan.run), 3), probes->cols);
    vs_u64 scratch = int8->round.records, copy = scratch + at->plan->visits;
    struct vs_vulkan_convert_args args = {.from = vs_vulkan_matrix_of(&nearest),
                                          .to = {copy, (vs_u64)nearest.cols * sizeof(int32_t),
                                                 VOISIN_TYPE_I32, (vs_u32)nearest.cols}};
    vs_work_cells(at->work, VS_SHADER_CONVERT, nearest.rows, nearest.cols, VS_CONVERT_WORK,
                  &args.cells, sizeof args);
    int64_t lists = int8->scan->rows->centroids->stored.rows;
    group_probes(at, copy, nearest.cols, lists);
    vs_int8_sample(int8, at->mark.visits, nearest.cols);
    if (nearest.cols < probes->cols)
        group_probes(at, vs_start_of(probes), probes->cols, lists);
}

/* Sets the rounds to search for the pending queries alone. They usually have nothing to do, so they
 * get only enough workgroups to fill the device. */
static void turn_to_pending(query_block *at, const vs_rows *rows, vs_u64 pending)
{
    int64_t count = at->mark.round.queries;
    bool gaps = rows->metric == VOISIN_METRIC_L2;
    at->mark.pending = pending + (vs_u64)(count + 1) * sizeof(vs_u32);
    at->mark.centred = false;
    at->marker += gaps ? VS_SHADER_MARK_GAPS - VS_SHADER_MARK : 0;
    if (rows->centroids)
        return;
    at->mark.visits = pending;
    at->mark.probes = 1;
    int64_t filling = vs_div_up(at->work->budget.saturating_threads / 16, at->longest_round);
    at->marker_groups = VS_MIN(at->marker_groups, VS_MAX(filling, at->fewest_marker_groups));
    at->gathers = vs_crowd_pays(rows, count);
    if (!at->gathers)
        return;
    vs_crowd_sort(&at->int8, pending, at->mark.round.records + at->plan->crowd);
    at->marker = (gaps ? VS_SHADER_GATHER_GAPS : VS_SHADER_GATHER) + is_in_quads(&rows->stored);
    at->marker_groups = vs_div_up(count, VS_SET_QUERIES);
    at->longest_round = VS_MIN(at->longest_round, VS_CROWD_TILES);
}

/* Runs the int8 screen, and reranks its candidates as if they were the rows of one round. */
static void screen_in_int8(query_block *at, const vs_scan *scan, const voisin_array *probes,
                           voisin_range scratch)
{
    const vs_vulkan_scan_plan *plan = at->plan;
    vs_int8_block int8 = {at->work,
                          scan,
                          plan->int8,
                          at->mark.round,
                          plan->marks_at - plan->int8.quads,
                          at->collector == VS_SHADER_COLLECT_BY_THREAD};
    int8.plan.capacity = VS_MIN(int8.plan.capacity, at->longest_round * VS_TILE_ROWS);
    size_t list_bytes = int8.round.queries * sizeof(vs_u32);
    vs_u64 pending = int8.round.records + plan->pending;
    vs_work_clear(at->work, scratch, plan->pending + list_bytes,
                  vs_pending_bytes(scan->rows, int8.round.queries) - list_bytes);
    vs_int8_quantise_queries(&int8);
    if (scan->rows->centroids)
        sample_lists(at, &int8, probes);
    else
        vs_int8_sample(&int8, 0, 0);
    vs_int8_scan(&int8, at->mark.visits, at->mark.probes, pending);

    int64_t tiles = int8.plan.capacity / VS_TILE_ROWS;
    at->collect.round = int8.round;
    at->collect.round.tile_total = 1;
    at->collect.candidates_at = (vs_u32)vs_int8_candidates_at(&int8);
    vs_work_spend(at->work, at->collector_threads, tiles * at->thread_work);
    collect(at, tiles);
    at->collect.candidates_at = 0;
    at->int8 = int8;
    turn_to_pending(at, scan->rows, pending);
}

static vs_vulkan_round describe_round(const vs_rows *rows, const vs_vulkan_scan_plan *plan,
                                      vs_u64 records, int64_t count)
{
    const voisin_array *centroids = vs_origins_of(rows);
    vs_vulkan_matrix stored = vs_vulkan_matrix_of(&rows->stored);
    if (rows->pq.bits) {
        stored.type = (vs_u32)(VS_TYPE_PQ + rows->pq.bits + 256 * (rows->pq.dim / rows->pq.parts));
        stored.cols = (vs_u32)rows->pq.dim;
    }
    return (vs_vulkan_round){
        .stored = stored,
        .centroids = centroids ? vs_start_of(centroids) : 0,
        .records = records,
        .record_bytes = (vs_u64)plan->record_quads * VS_QUAD_BYTES,
        .metric = rows->metric,
        .rows = (vs_u32)rows->stored.rows,
        .queries = (vs_u32)count,
        .marks_at = (vs_u32)plan->marks_at,
        .bits = (vs_u32)rows->grid.bits,
    };
}

static void search_block(vs_vulkan_work *work, const vs_scan *scan, const vs_vulkan_scan_plan *plan,
                         voisin_range scratch, int64_t first, int64_t count)
{
    const vs_rows *rows = scan->rows;
    voisin_array queries = vs_array_slice(scan->queries, first, count);
    vs_vulkan_round round = describe_round(rows, plan, vs_address_of(scratch), count);
    query_block at = {
        .work = work,
        .plan = plan,
        .counts = vs_address_of(scan->counts),
        .filters = scan->filters.size
                       ? vs_address_of(scan->filters) + (vs_u64)first * sizeof(vs_query_filter)
                       : 0,
        .tiles_cut = !scan->filters.size && !plan->operands,
        .mark = {.round = round,
                 .allowed = vs_address_of(scan->allowed),
                 .centred = rows->metric == VOISIN_METRIC_L2},
        .collect = {.ids = vs_start_of(&rows->ids),
                    .self = vs_self_of(scan, first),
                    .list_at = (vs_u32)plan->list_at,
                    .keep = (vs_u32)plan->keep},
    };
    choose_marker(&at, scan, count);
    choose_collector(&at, scan, count);

    vs_work_clear(work, scratch, 0, (size_t)count * round.record_bytes);
    if (rows->grid.bits)
        vs_work_load_visits(work, scan, first, &round);
    else if (plan->operands)
        vs_work_load_queries(work, &queries, &round, VOISIN_TYPE_U8, VS_QUERY_AT);
    else if (!plan->f64_marks)
        vs_work_load_queries(work, &queries, &round, VOISIN_TYPE_F32, VS_QUERY_AT);
    if (plan->f64_keys)
        vs_work_load_queries(work, &queries, &round, VOISIN_TYPE_F64, VS_F64_QUERY_AT);
    int64_t need = plan->keep + scan->exclude_self;
    voisin_array probes = vs_array_slice(scan->probes, first, count);
    if (vs_int8_pays(work->series.stream->device, scan, &plan->int8, count))
        screen_in_int8(&at, scan, &probes, scratch);
    else if (rows->centroids)
        group_probes(&at, vs_start_of(&probes), probes.cols, rows->centroids->stored.rows);
    if (rows->centroids) {
        for (int i = 0; i < vs_scanned_segments(scan); i++) {
            vs_segment segment = vs_scanned_segment(rows, i);
            at.mark.round.segment = vs_vulkan_address(segment.buffer->address);
            at.labels = i >= rows->segment_count ? vs_start_of(&rows->labels) : 0;
            if (at.labels && rows->grid.bits)
                at.mark.round.stored = vs_vulkan_matrix_of(&rows->spilled_codes);
            run_rounds(&at, vs_count_tiles(rows, segment.count), need);
        }
    } else {
        run_rounds(&at, vs_count_tiles(rows, rows->stored.rows), need);
    }
    vs_work_finish(work, scan, first,
                   (vs_vulkan_results){.records = round.records,
                                       .record_bytes = round.record_bytes,
                                       .count = count,
                                       .keep = plan->keep,
                                       .list_at = at.collect.list_at,
                                       .heaps = at.collector == VS_SHADER_COLLECT_BY_THREAD});
}

voisin_status vs_vulkan_scan(voisin_stream *stream, const vs_scan *scan, voisin_range scratch)
{
    vs_vulkan_scan_plan plan = vs_vulkan_plan_scan(stream->device, scan);
    int64_t total = scan->queries.rows, step = vs_div_up(total, vs_div_up(total, plan.block));
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_watch(&work, scan->poll);
    vs_scan thinned = *scan;
    if (plan.duplicates)
        thinned.allowed =
            vs_work_drop_duplicates(&work, scan,
                                    (voisin_range){scratch.buffer, scratch.offset + plan.duplicates,
                                                   plan.bytes - plan.duplicates});
    for (int64_t first = 0; first < total; first += step)
        search_block(&work, &thinned, &plan, scratch, first, VS_MIN(step, total - first));
    return vs_dispatches_end(&work.series, "search");
}
