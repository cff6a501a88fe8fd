/* The CPU's cache-blocking loop: see pass.h. Rows are taken a block at a time, and the block stays
 * in the L1 cache while every query of the group is scored against it, in one of three ways:
 *
 *   - With a screen, the int8 kernel rules out most rows, and rerank.c scores the survivors.
 *   - Without one, short rows are transposed and scored in float64, a panel at a time.
 *   - Otherwise every pair goes straight to rerank.c.
 *
 * In all three, a row enters the top k only by the key that exact.h defines. */
#include "kernels/cpu/pass.h"

#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/filter.h"

/* A group's codes should fit in the L2 cache. */
#define GROUP_BYTES (192 << 10)
#define LEAST_GROUP_QUERIES 48

/* Costs, in units of the time to screen one pair. STREAM_COST: reading a quantised row from memory
 * in sequence. FETCH_COST: fetching a stored row, or copying a quantised one. EXACT_COST: scoring
 * one pair exactly. */
#define STREAM_COST 12
#define FETCH_COST 50
#define EXACT_COST 10

/* When the screen keeps more than 1 / CROWDED of a block of short rows, it is cheaper to score the
 * whole block in float64, as long as at least CROWDED queries share the transposition. */
#define CROWDED 8
/* When it keeps more than 1 / DENSE of a block, and most survivors are results, they skip the
 * queue. */
#define DENSE 4
/* After this many recent ties, the pass looks for identical rows. */
#define MANY_TIES 16

/* The warm-up takes ROWS_PER_RESULT rows for each of the k results, and no fewer than this. */
#define LEAST_WARM_UP_ROWS 1024
#define ROWS_PER_RESULT 64
/* The warm-up scores several tiles of queries in each read of its panels: one more tile for every
 * BYTES_PER_TILE of panels. */
#define BYTES_PER_TILE (48 << 10)
/* If the warm-up's panels are no larger than this, its stored rows stay in cache once the first few
 * queries have fetched them. */
#define CACHED_BYTES (256 << 10)

/* Byte offsets into a thread's scratch. The vs_cpu_pass comes first, at 0. */
typedef struct pass_layout {
    size_t codes, starts, panels, row, columns, sums, end;
} pass_layout;

static bool is_short(const vs_rows *rows)
{
    return rows->stored.cols < VS_LONG_DIM;
}

int64_t vs_pass_max_queries(int64_t dim)
{
    return VS_MIN(VS_MAX(GROUP_BYTES / dim, LEAST_GROUP_QUERIES), VS_GROUP_QUERIES);
}

static int64_t block_panels(const vs_level *level, size_t panel_bytes, int64_t tile)
{
    int64_t panels = level->block_bytes / (int64_t)panel_bytes / tile * tile;
    return VS_MIN(VS_MAX(panels, tile), VS_BLOCK_PANELS);
}

int64_t vs_pass_block_rows(const vs_cpu_batch *batch)
{
    const vs_level *level = batch->level;
    if (batch->rows->screen)
        return block_panels(level, vs_panel_bytes(batch->depth), level->tile_panels) *
               VS_PANEL_ROWS;
    size_t cells = (size_t)vs_column_cells(batch->rows->metric, batch->dim);
    size_t cell_bytes = is_short(batch->rows) ? sizeof(double) : sizeof(float);
    return block_panels(level, cells * cell_bytes, 1) * VS_PANEL_ROWS;
}

static pass_layout lay_out(const vs_level *level, const vs_scan *scan)
{
    int64_t dim = scan->rows->stored.cols, depth = vs_round_up(dim, VS_STEP);
    size_t members = (size_t)VS_MIN(vs_pass_max_queries(dim), scan->queries.rows);
    size_t panels = (size_t)block_panels(level, vs_panel_bytes(depth), level->tile_panels);
    size_t warm_up_rows =
        (size_t)vs_round_up(VS_MIN(scan->rows->stored.rows, VS_WARM_UP_ROWS), VS_COMPACT_STEP);
    pass_layout at = {0};
    vs_size_take(&at.end, 1, sizeof(vs_cpu_pass));
    at.codes = vs_size_take(&at.end, members, (size_t)depth);
    at.starts = vs_size_take(&at.end, members, (size_t)vs_start_count(depth) * sizeof(uint16_t));
    at.panels = vs_size_take(&at.end, scan->allowed.size ? panels : 0, vs_panel_bytes(depth));
    at.row = vs_size_take(&at.end, (size_t)dim, sizeof(float));
    at.columns = vs_size_take(&at.end, is_short(scan->rows) ? VS_BLOCK_PANELS : 0,
                              (size_t)vs_column_cells(scan->rows->metric, dim) * sizeof(double));
    at.sums = vs_size_take(&at.end, VS_MIN(members * warm_up_rows, VS_WARM_UP_SUMS) + warm_up_rows,
                           sizeof(float));
    return at;
}

size_t vs_pass_bytes(const voisin_device *device, const vs_scan *scan)
{
    return lay_out(vs_level_of(device), scan).end;
}

vs_cpu_pass *vs_pass_begin(const vs_cpu_batch *batch, int worker)
{
    char *base = batch->workers + (size_t)worker * batch->worker_bytes;
    pass_layout at = lay_out(batch->level, batch->scan);
    vs_cpu_pass *pass = (vs_cpu_pass *)base;
    pass->batch = batch;
    pass->block_rows = vs_pass_block_rows(batch);
    pass->seen = pass->count = pass->queued = pass->misses = pass->ties = pass->gathered = 0;
    pass->cold = pass->crowded = pass->spilled = false;
    memset(pass->counts, 0, sizeof pass->counts);
    pass->estimable = !is_short(batch->rows);
    pass->row_bytes = vs_array_row_bytes(&batch->rows->stored);
    pass->codes = (int8_t *)(base + at.codes);
    pass->starts = (uint16_t *)(base + at.starts);
    pass->gathered_panels = batch->rows->screen ? (vs_panel *)(base + at.panels) : NULL;
    pass->row = (float *)(base + at.row);
    pass->columns = (double *)(base + at.columns);
    pass->sums = (float *)(base + at.sums);
    return pass;
}

void vs_pass_add_query(vs_cpu_pass *pass, int64_t q)
{
    const vs_cpu_batch *batch = pass->batch;
    vs_cpu_query *query = &batch->queries[q];
    if (!query->finite) {
        vs_doubt_rows(pass);
        return;
    }
    int member = pass->count++;
    pass->queries[member] = query;
    pass->estimable &= query->values != NULL;
    pass->cold |= vs_query_cutoff(query) == INFINITY;
    if (!batch->rows->screen)
        return;
    int64_t depth = batch->depth, starts = vs_start_count(depth);
    memcpy(pass->codes + member * depth, batch->codes + q * depth, (size_t)depth);
    memcpy(pass->starts + member * starts, batch->starts + q * starts,
           (size_t)starts * sizeof *pass->starts);
    pass->bounds[member] = query->quantised.bound;
    pass->cutoffs[member] = NAN;
    vs_update_margin(pass, member);
}

/* A word with bits `first` to below `end` set. Either may be outside 0 to 64. */
static uint64_t bits_between(int64_t first, int64_t end)
{
    if (end <= 0 || first >= 64)
        return 0;
    return UINT64_MAX << VS_MAX(first, 0) & UINT64_MAX >> (64 - VS_MIN(end, 64));
}

/* Takes the next block, of at most `most` positions, off the front of a range. The block starts at
 * a panel boundary, so it may begin before the range does. Returns how many positions are live. */
static int take_block(const vs_cpu_pass *pass, vs_row_range *range, int64_t most,
                      vs_row_block *block)
{
    const vs_cpu_batch *batch = pass->batch;
    int64_t panel = range->first / VS_PANEL_ROWS, first = panel * VS_PANEL_ROWS;
    int before = (int)(range->first - first);
    block->rows = range->rows ? range->rows + first : NULL;
    block->panels = range->panels ? vs_panel_at(range->panels, batch->depth, panel) : NULL;
    block->first = first;
    block->count = (int)VS_MIN(most, range->end - first);
    for (int at = 0; at < VS_BLOCK_ROWS; at += 64)
        block->live.word[at / 64] = bits_between(before - at, block->count - at);
    range->first = first + block->count;
    if (!batch->allowed)
        return block->count - before;
    block->live = vs_keep_in_set(batch->allowed, block, block->live);
    return vs_block_set_count(&block->live);
}

/* The operands for screening a block against one tile of the members from `member` to below
 * `end`. */
static vs_cpu_tile make_tile(const vs_cpu_pass *pass, int member, int end,
                             const vs_row_block *block)
{
    const vs_cpu_batch *batch = pass->batch;
    return (vs_cpu_tile){
        .format = &batch->level->format,
        .depth = batch->depth,
        .rows = block->panels,
        .panels = (int)vs_div_up(block->count, VS_PANEL_ROWS),
        .queries = VS_MIN(batch->level->tile_queries, end - member),
        .bounds = pass->bounds + member,
        .codes = pass->codes + member * batch->depth,
        .starts = pass->starts + member * vs_start_count(batch->depth),
    };
}

/* Queues a member's survivors, and returns how many there are. `fetched` holds the block's rows
 * that have been prefetched already. */
static int enqueue_all(vs_cpu_pass *pass, int member, const vs_row_block *block, vs_block_set kept,
                       vs_block_set *fetched)
{
    int count = 0;
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        for (uint64_t word = kept.word[i]; word; word &= word - 1, count++) {
            int bit = __builtin_ctzll(word);
            vs_rerank_enqueue(pass, member, vs_block_row(block, 64 * i + bit),
                              !(fetched->word[i] >> bit & 1));
        }
        fetched->word[i] |= kept.word[i];
    }
    return count;
}

/* Prefetches the survivors that are not in `fetched` yet, and adds them to it. */
static void fetch_all(const vs_cpu_pass *pass, const vs_row_block *block, vs_block_set kept,
                      vs_block_set *fetched)
{
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        for (uint64_t word = kept.word[i] & ~fetched->word[i]; word; word &= word - 1)
            vs_row_fetch(&pass->batch->rows->stored,
                         vs_block_row(block, 64 * i + __builtin_ctzll(word)), pass->row_bytes);
        fetched->word[i] |= kept.word[i];
    }
}

/* Each tile of queries prefetches its part of the next block. Otherwise the first tile would wait
 * for the whole block, and memory would be idle during the other tiles. Prefetching past the last
 * panel is harmless. */
VS_INLINE void fetch_next(const vs_cpu_pass *pass, const vs_cpu_tile *tile, int member)
{
    size_t bytes = (size_t)tile->panels * vs_panel_bytes(tile->depth);
    size_t part = bytes / (size_t)pass->count;
    uintptr_t first = (uintptr_t)tile->rows + bytes + part * (size_t)member;
    for (size_t at = 0; at < part * (size_t)tile->queries; at += VS_STEP_BYTES)
        vs_fetch_far((const void *)(first + at));
}

/* A survivor's row cannot be prefetched until its number has been read. */
VS_INLINE void fetch_numbers(const int32_t *rows, int count)
{
    for (int at = 0; rows && at < count; at += VS_PANEL_ROWS)
        __builtin_prefetch(rows + at);
}

static void screen_block(vs_cpu_pass *pass, const vs_row_block *block)
{
    vs_masks masks[VS_TILE_QUERIES] = {0};
    vs_block_set fetched = {0};
    vs_short_rows columns = {0};
    int survivors = 0;
    bool may_filter = is_short(pass->batch->rows) && pass->count >= CROWDED;
    pass->duplicates.known = (vs_block_set){0};
    if (pass->batch->count > 1) /* One query is limited by the bytes that it reads. */
        fetch_numbers(block->rows, block->count);
    for (int member = 0; member < pass->count;) {
        vs_cpu_tile tile = make_tile(pass, member, pass->count, block);
        if (pass->count > tile.queries && block->panels != pass->gathered_panels)
            fetch_next(pass, &tile, member);
        bool any = pass->batch->level->screen(&tile, masks);
        for (int i = 0; any && i < tile.queries; i++) {
            vs_block_set kept = vs_block_set_masked(block->live, &masks[i]);
            if (!vs_block_set_any(&kept))
                continue;
            kept = vs_keep_wanted(pass, member + i, block, kept);
            if (pass->ties >= MANY_TIES) {
                vs_rerank_duplicates(pass, member + i, block, kept);
            } else if (may_filter && vs_block_set_count(&kept) * CROWDED > block->count) {
                columns = columns.values ? columns : vs_rerank_transpose(pass, block);
                vs_rerank_short(pass, member + i, block, &columns);
                pass->counts[VS_COUNT_RERANKED] += vs_block_set_count(&kept);
            } else if (vs_expects_hits(pass) && vs_block_set_count(&kept) * DENSE > block->count) {
                fetch_all(pass, block, kept, &fetched);
                survivors += vs_rerank_dense(pass, member + i, block, kept);
            } else {
                survivors += enqueue_all(pass, member + i, block, kept, &fetched);
            }
        }
        member += tile.queries;
    }
    vs_rerank_queue(pass);
    pass->crowded = survivors > 4 * block->count;
    pass->counts[VS_COUNT_SCREENED] += (int64_t)vs_block_set_count(&block->live) * pass->count;
    pass->counts[VS_COUNT_RERANKED] += survivors;
}

/* Queues the live rows for every member, with no screen. A whole block is first thinned by float32
 * estimates. After a sparse one the queue is not flushed, so that the rows of several are
 * prefetched together. */
static void enqueue_block(vs_cpu_pass *pass, const vs_row_block *block)
{
    vs_block_set fetched = {0};
    bool thins = pass->estimable && !block->rows && !vs_rows_need_decoding(pass->batch->rows) &&
                 vs_block_set_count(&block->live) == block->count;
    for (int member = 0; member < pass->count; member++) {
        const vs_query_filter *filter = &pass->queries[member]->filter;
        vs_block_set kept = vs_keep_wanted(pass, member, block, block->live);
        pass->counts[VS_COUNT_FALLBACK] += vs_block_set_count(&kept);
        if (thins && filter->form == VS_FILTER_NONE)
            kept = vs_rerank_estimate(pass, member, block);
        enqueue_all(pass, member, block, kept, &fetched);
    }
    if (thins)
        vs_rerank_queue(pass);
}

static void scan_short_block(vs_cpu_pass *pass, const vs_row_block *block)
{
    const vs_rows *rows = pass->batch->rows;
    if (pass->count <= VS_CHECKING_QUERIES && !vs_rows_need_decoding(rows) &&
        !vs_rows_are_f64(rows)) {
        for (int member = 0; member < pass->count; member++)
            vs_rerank_in_place(pass, member, block);
    } else {
        vs_short_rows columns = vs_rerank_transpose(pass, block);
        for (int member = 0; member < pass->count; member++)
            vs_rerank_short(pass, member, block, &columns);
    }
    pass->counts[VS_COUNT_FALLBACK] += (int64_t)vs_block_set_count(&block->live) * pass->count;
}

static void scan_block(vs_cpu_pass *pass, const vs_row_block *block)
{
    if (block->panels) {
        screen_block(pass, block);
    } else if (is_short(pass->batch->rows)) {
        scan_short_block(pass, block);
    } else {
        enqueue_block(pass, block);
    }
}

/* The number of rows for the next block. A block is screened with the cutoffs from before it, so
 * while a query has no cutoff the blocks start small. When most rows are reranked for several
 * queries, the block shrinks so that its stored rows fit in the cache too. */
static int64_t next_size(const vs_cpu_pass *pass)
{
    int64_t size = pass->block_rows;
    if (pass->crowded) {
        const vs_level *level = pass->batch->level;
        size =
            VS_MIN(size, block_panels(level, pass->row_bytes * VS_PANEL_ROWS, level->tile_panels) *
                             VS_PANEL_ROWS);
    }
    return pass->cold ? VS_MIN(size, vs_round_up(pass->seen + 1, VS_PANEL_ROWS)) : size;
}

static void scan_gathered(vs_cpu_pass *pass)
{
    vs_row_block block = {pass->gathered_rows, pass->gathered_panels, 0, pass->gathered, {{0}}};
    for (int at = 0; at < block.count; at += 64)
        block.live.word[at / 64] = bits_between(0, block.count - at);
    pass->gathered = 0;
    scan_block(pass, &block);
}

static void gather(vs_cpu_pass *pass, const vs_row_block *block)
{
    const vs_cpu_batch *batch = pass->batch;
    vs_block_set live = block->live;
    for (int position; (position = vs_block_set_take(&live)) >= 0;) {
        if (block->panels)
            vs_copy_quantised(&batch->quantiser, block->panels, position, pass->gathered_panels,
                              pass->gathered);
        pass->gathered_rows[pass->gathered++] = (int32_t)vs_block_row(block, position);
        if (pass->gathered >= next_size(pass))
            scan_gathered(pass);
    }
}

/* Scans a block of which the filter allows only `live` rows, in the cheapest of three ways: score
 * those rows exactly, gather them into a dense block, or screen the whole block. */
static void scan_partial_block(vs_cpu_pass *pass, const vs_row_block *block, int live)
{
    int queries = pass->count;
    int whole = block->count * (STREAM_COST + queries);
    int unscreened = live * (FETCH_COST + EXACT_COST * queries);
    int gathered =
        STREAM_COST * VS_MIN(live * VS_PANEL_ROWS, block->count) + live * (FETCH_COST + queries);
    if (block->panels ? unscreened <= VS_MIN(whole, gathered) : !is_short(pass->batch->rows))
        enqueue_block(pass, block);
    else if (!block->panels || gathered < whole)
        gather(pass, block);
    else
        scan_block(pass, block);
}

/* The warm-up gives each query its first cutoff. If the first n rows were scanned block by block,
 * then about k (1 + ln(n / k)) of them would be reranked and enter the top k, most only to be
 * displaced later. Instead, the warm-up stores the screen's sums for all n rows, reranks the rows
 * with about the k highest sums, and then tests the other sums against the resulting cutoff. */
typedef struct warm_up_state {
    vs_row_range range;
    int64_t first; /* The position of each query's first sum, at the start of a panel. */
    int count;     /* Sums for each query: a multiple of VS_COMPACT_STEP. */
    bool fetch;    /* The stored rows may not be in cache yet. */
    /* The sums that belong to no live row, and their indices. */
    int skipped;
    uint16_t *skipped_at, *found;
} warm_up_state;

int64_t vs_pass_warm_up_rows(const vs_cpu_batch *batch, int64_t rows)
{
    int64_t most =
        rows <= VS_WARM_UP_ROWS ? rows : VS_MAX(batch->kept * ROWS_PER_RESULT, LEAST_WARM_UP_ROWS);
    return batch->rows->screen ? vs_round_up(VS_MIN(most, VS_WARM_UP_ROWS), VS_COMPACT_STEP) : 0;
}

/* Lists the sums to skip: padding, and rows outside the range or `allowed`. Returns how many
 * remain. */
static int find_skipped(const vs_cpu_pass *pass, warm_up_state *warm)
{
    vs_row_range range = warm->range;
    int at = 0;
    while (range.first < range.end) {
        vs_row_block block;
        bool whole = take_block(pass, &range, (int64_t)VS_BLOCK_ROWS, &block) == block.count;
        for (int position = 0; !whole && position < block.count; position++) {
            warm->skipped_at[warm->skipped] = (uint16_t)(at + position);
            warm->skipped += !vs_block_set_has(&block.live, position);
        }
        at += block.count;
    }
    while (at < warm->count)
        warm->skipped_at[warm->skipped++] = (uint16_t)at++;
    return warm->count - warm->skipped;
}

/* Sets the sums of the rows that fail a query's own filter to -infinity. */
static void skip_failing(const vs_cpu_pass *pass, const vs_query_filter *filter,
                         const warm_up_state *warm, float *sums)
{
    for (vs_row_range range = warm->range; range.first < range.end; sums += (size_t)VS_BLOCK_ROWS) {
        vs_row_block block;
        take_block(pass, &range, (int64_t)VS_BLOCK_ROWS, &block);
        vs_block_set passing = vs_keep_passing(filter, &block, block.live);
        for (int i = 0; i < VS_BLOCK_ROWS / 64; i++)
            for (uint64_t word = block.live.word[i] & ~passing.word[i]; word; word &= word - 1)
                sums[64 * i + __builtin_ctzll(word)] = -INFINITY;
    }
}

/* Stores the screen's sums, without margins, for members `first` to below `end`. Skipped sums
 * become -infinity. */
static void find_sums(vs_cpu_pass *pass, const warm_up_state *warm, int first, int end)
{
    const vs_cpu_batch *batch = pass->batch;
    for (int member = first; member < end; member++) {
        pass->bounds[member].margin = 0;
        pass->cutoffs[member] = NAN;
    }
    for (int64_t at = warm->first; at < warm->range.end; at += pass->block_rows) {
        vs_row_block block = {.panels =
                                  vs_panel_at(warm->range.panels, batch->depth, at / VS_PANEL_ROWS),
                              .count = (int)VS_MIN(pass->block_rows, warm->range.end - at)};
        fetch_numbers(warm->range.rows ? warm->range.rows + at : NULL, block.count);
        for (int member = first; member < end; member += batch->level->tile_queries) {
            vs_cpu_tile tile = make_tile(pass, member, end, &block);
            tile.sums_stride = warm->count;
            tile.sums = pass->sums + (member - first) * tile.sums_stride + (at - warm->first);
            batch->level->screen(&tile, NULL);
        }
    }
    for (int64_t i = 0; i < end - first; i++) {
        for (int skipped = 0; skipped < warm->skipped; skipped++)
            pass->sums[i * warm->count + warm->skipped_at[skipped]] = -INFINITY;
        const vs_query_filter *filter = &pass->queries[first + i]->filter;
        if (filter->form != VS_FILTER_NONE)
            skip_failing(pass, filter, warm, pass->sums + i * warm->count);
    }
}

/* Lists in `found` the sums that are at or above `floor`. Only skipped sums are -infinity. */
static int find_rows(const vs_cpu_pass *pass, const warm_up_state *warm, const float *sums,
                     float floor)
{
    return pass->batch->level->compact(sums, warm->count, VS_MAX(floor, -FLT_MAX), warm->found);
}

/* Queues the rows in `found`, and sets their sums to -infinity so that they are not found again. */
static void enqueue_found(vs_cpu_pass *pass, const warm_up_state *warm, int member, float *sums,
                          int count)
{
    for (int i = 0; i < count; i++) {
        int64_t position = warm->first + warm->found[i];
        sums[warm->found[i]] = -INFINITY;
        vs_rerank_enqueue(pass, member, warm->range.rows ? warm->range.rows[position] : position,
                          warm->fetch);
    }
    pass->counts[VS_COUNT_RERANKED] += count;
}

/* Warms up members `first` to below `end`. Returns false, before reranking anything, if member 0
 * has many ties among its highest sums: the ordinary loop handles duplicates better. */
static bool warm_up_members(vs_cpu_pass *pass, const warm_up_state *warm, int first, int end)
{
    const vs_cpu_batch *batch = pass->batch;
    int wanted = (int)batch->kept + batch->scan->exclude_self;
    float *buffer = pass->sums + (int64_t)(end - first) * warm->count;
    find_sums(pass, warm, first, end);
    pass->misses = 0;
    for (int member = first; member < end; member++) {
        float *sums = pass->sums + (int64_t)(member - first) * warm->count;
        if (vs_query_cutoff(pass->queries[member]) < INFINITY)
            continue;
        int count = find_rows(pass, warm, sums,
                              batch->level->find_floor(sums, warm->count, wanted, buffer));
        if (member == 0 && count > 4 * wanted + warm->count / 8)
            return false;
        enqueue_found(pass, warm, member, sums, count);
    }
    vs_rerank_queue(pass);
    pass->misses = 1;
    for (int member = first; member < end; member++) {
        float *sums = pass->sums + (int64_t)(member - first) * warm->count;
        vs_batch_tighten(batch, pass->queries[member]);
        vs_update_margin(pass, member);
        enqueue_found(pass, warm, member, sums,
                      find_rows(pass, warm, sums, -pass->bounds[member].margin));
    }
    vs_rerank_queue(pass);
    return true;
}

/* Runs the warm-up on the leading rows of a range, and advances the range past them. Does nothing
 * if there are at most k live rows, or if under half of the rows are live. */
static void warm_up(vs_cpu_pass *pass, vs_row_range *range)
{
    const vs_cpu_batch *batch = pass->batch;
    warm_up_state warm = {.range = *range, .first = range->first / VS_PANEL_ROWS * VS_PANEL_ROWS};
    warm.range.end = VS_MIN(range->end, warm.first + VS_WARM_UP_ROWS);
    if (range->end - range->first <= batch->kept)
        return;
    warm.count = (int)vs_round_up(warm.range.end - warm.first, VS_COMPACT_STEP);
    warm.skipped_at = pass->positions[0];
    warm.found = pass->positions[1];
    int live = find_skipped(pass, &warm);
    if (live <= batch->kept || live < (warm.range.end - warm.first) / 2)
        return;

    size_t bytes = (size_t)warm.count / VS_PANEL_ROWS * vs_panel_bytes(batch->depth);
    int tile = batch->level->tile_queries;
    int together =
        tile * VS_MIN(1 + (int)(bytes / BYTES_PER_TILE), VS_WARM_UP_SUMS / warm.count / tile);
    for (int member = 0; member < pass->count; member += together) {
        warm.fetch = (int64_t)member * batch->kept < warm.count || bytes > CACHED_BYTES;
        if (warm_up_members(pass, &warm, member, VS_MIN(member + together, pass->count)))
            continue;
        for (int i = 0; i < pass->count; i++)
            vs_update_margin(pass, i);
        return;
    }
    pass->seen += live;
    pass->counts[VS_COUNT_SCREENED] += (int64_t)live * pass->count;
    range->first = warm.range.end;
}

void vs_pass_scan(vs_cpu_pass *pass, vs_row_range range)
{
    if (pass->cold && pass->seen == 0 && range.panels && !pass->spilled)
        warm_up(pass, &range);
    while (range.first < range.end && pass->count > 0) {
        vs_row_block block;
        int live = take_block(pass, &range, next_size(pass), &block);
        if (live > 0 && live < block.count && pass->batch->allowed)
            scan_partial_block(pass, &block, live);
        else if (live > 0)
            scan_block(pass, &block);
        pass->seen += live;
    }
}

void vs_pass_begin_spills(vs_cpu_pass *pass)
{
    if (pass->gathered > 0)
        scan_gathered(pass);
    pass->spilled = true;
}

void vs_pass_end(vs_cpu_pass *pass)
{
    if (pass->gathered > 0)
        scan_gathered(pass);
    vs_rerank_queue(pass);
    voisin_range counts = pass->batch->scan->counts;
    for (int i = 0; counts.buffer && i < VS_COUNTS; i++)
        atomic_fetch_add((_Atomic uint64_t *)vs_host_address(counts) + i,
                         (uint64_t)pass->counts[i]);
}
