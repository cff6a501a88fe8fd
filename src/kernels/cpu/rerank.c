/* The CPU's rerank: scores the survivors of the screen in float64, and offers them to their
 * queries. Two shortcuts help when the screen keeps many rows, and each is used only while recent
 * survivors show that it pays: a float32 estimate before the exact score, and one exact score for
 * all the identical rows of a block. Short rows can also be scored a whole block at a time. */
#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/filter.h"

/* The cap on a pass's `misses` and `ties`, so that both reflect only recent survivors. */
#define HISTORY 64

/* A stored row's values. If the row has to be decoded, they last only until the next call. */
static inline vs_reals read_row(const vs_cpu_pass *pass, vs_row row)
{
    return row.f64 ? vs_doubles(row.values)
                   : vs_floats(vs_row_read(row, 0, pass->batch->dim, pass->row));
}

/* Offers a row to a query, and returns whether it is within the cutoff. Such a row fails to enter
 * only by a tie. */
static inline bool offer(vs_cpu_pass *pass, vs_cpu_query *query, int64_t row, double key)
{
    if (!vs_key_is_sound(key))
        vs_doubt_rows(pass);
    if (!(key <= vs_query_cutoff(query)))
        return false;
    bool taken = vs_batch_offer(pass->batch, query, row, key);
    pass->ties += taken ? -(pass->ties > 0) : pass->ties < HISTORY;
    return true;
}

/* Drops the queued survivors whose float32 estimate proves that they are beyond the cutoff. */
static void filter_queue(vs_cpu_pass *pass)
{
    const vs_cpu_batch *batch = pass->batch;
    voisin_metric metric = batch->rows->metric;
    int64_t dim = batch->dim;
    int count = pass->queued, left = 0;
    /* The pass has a buffer for only one decoded row. */
    int together = vs_rows_need_decoding(batch->rows) ? 1 : count;
    vs_estimate pairs[VS_QUEUE_LENGTH];
    for (int first = 0; first < count; first += together) {
        for (int i = first; i < first + together; i++) {
            pairs[i].query = pass->queries[pass->queue[i].member]->values;
            pairs[i].row = read_row(pass, vs_row_of(batch->rows, pass->queue[i].row)).values;
        }
        batch->level->estimate(metric == VOISIN_METRIC_L2, dim, together, pairs + first);
    }
    for (int i = 0; i < count; i++) {
        const vs_cpu_query *query = pass->queries[pass->queue[i].member];
        pass->queue[left] = pass->queue[i];
        left += vs_least_key(metric, &pairs[i], query->norm, dim) <= vs_query_cutoff(query);
    }
    pass->queued = left;
}

VS_INLINE vs_block_set within_cutoff(voisin_metric metric, const vs_estimates *found,
                                     const vs_cpu_query *query)
{
    vs_block_set within = {0};
    double cutoff = vs_query_cutoff(query);
    for (int i = 0; i < found->count; i++) {
        /* For ip, the longest row's square spares most rows a root of their own. */
        vs_estimate one = {.sum = found->sums[i], .square = found->most_square};
        if (metric == VOISIN_METRIC_IP &&
            vs_least_key(metric, &one, query->norm, found->dim) > cutoff)
            continue;
        one.square = metric == VOISIN_METRIC_L2 ? 0 : found->squares[i];
        if (vs_least_key(metric, &one, query->norm, found->dim) <= cutoff)
            vs_block_set_flip(&within, i);
    }
    return within;
}

/* The bound is monotonic in the sum and in the square, so its least is at one of two corners. */
static bool all_beyond(voisin_metric metric, const vs_estimates *found, const vs_cpu_query *query)
{
    vs_estimate shortest = {.sum = found->best, .square = found->least_square};
    vs_estimate longest = {.sum = found->best, .square = found->most_square};
    double cutoff = vs_query_cutoff(query);
    return vs_least_key(metric, &shortest, query->norm, found->dim) > cutoff &&
           vs_least_key(metric, &longest, query->norm, found->dim) > cutoff;
}

vs_block_set vs_rerank_estimate(const vs_cpu_pass *pass, int member, const vs_row_block *block)
{
    const vs_cpu_batch *batch = pass->batch;
    const vs_cpu_query *query = pass->queries[member];
    voisin_metric metric = batch->rows->metric;
    float sums[VS_BLOCK_ROWS], squares[VS_BLOCK_ROWS];
    vs_estimates found = {metric == VOISIN_METRIC_L2,
                          batch->dim,
                          query->values,
                          vs_row_at(&batch->rows->stored, block->first),
                          batch->rows->stored.stride,
                          block->count,
                          sums,
                          .squares = squares};
    batch->level->estimate_rows(&found);
    return all_beyond(metric, &found, query) ? (vs_block_set){0}
                                             : VS_BY_METRIC(within_cutoff, metric, &found, query);
}

static void note_hits(vs_cpu_pass *pass, int survivors, int hits)
{
    pass->misses = VS_MIN(VS_MAX(pass->misses + survivors - 2 * hits, -HISTORY), HISTORY);
}

void vs_rerank_queue(vs_cpu_pass *pass)
{
    int count = pass->queued, hits = 0;
    if (pass->misses > 0 && pass->estimable)
        filter_queue(pass);
    for (int i = 0; i < pass->queued; i++) {
        vs_survivor next = pass->queue[i];
        vs_cpu_query *query = pass->queries[next.member];
        double key = vs_batch_key(pass->batch, query, next.row, pass->row);
        hits += offer(pass, query, next.row, key);
        vs_update_margin(pass, next.member);
    }
    note_hits(pass, count, hits);
    pass->queued = 0;
}

/* The keys are computed first, so that their loop has nothing to wait for. The query is then locked
 * only once. */
int vs_rerank_dense(vs_cpu_pass *pass, int member, const vs_row_block *block,
                    vs_block_set survivors)
{
    const vs_cpu_batch *batch = pass->batch;
    vs_cpu_query *query = pass->queries[member];
    const voisin_array stored = batch->rows->stored;
    const voisin_metric metric = batch->rows->metric;
    double (*exact)(voisin_metric, const float *, const float *, int64_t) = batch->level->exact;
    bool in_place = query->values && !vs_rows_need_decoding(batch->rows);
    vs_result scored[VS_BLOCK_ROWS];
    int count = 0, hits = 0, entered = 0;
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        for (uint64_t word = survivors.word[i]; word; word &= word - 1) {
            int64_t row = vs_block_row(block, 64 * i + __builtin_ctzll(word));
            double key = in_place
                             ? exact(metric, query->values, vs_code_at(&stored, row), stored.cols) *
                                   query->gain
                             : vs_batch_key(batch, query, row, pass->row);
            scored[count] = (vs_result){key, vs_id_of(batch->rows, row)};
            count += row != query->self;
        }
    }
    vs_batch_lock(batch, query);
    for (const vs_result *next = scored; next < scored + count; next++) {
        if (!(next->key <= query->top_k.cutoff) || !vs_key_is_sound(next->key))
            continue;
        int64_t before = query->top_k.count;
        hits++;
        entered +=
            vs_top_k_offer(&query->top_k, next->key, next->id) || query->top_k.count > before;
    }
    vs_batch_unlock(query);
    pass->ties = VS_MIN(VS_MAX(pass->ties + hits - 2 * entered, 0), HISTORY);
    note_hits(pass, count, hits);
    vs_update_margin(pass, member);
    return count;
}

/* A cheap fingerprint: identical rows have the same quantisation error, and other rows seldom
 * do. */
static float error_at(const vs_cpu_pass *pass, const vs_row_block *block, int position)
{
    return vs_panel_at(block->panels, pass->batch->depth, position / VS_PANEL_ROWS)
        ->error[position % VS_PANEL_ROWS];
}

/* Finds the block's live rows that are identical to the row at `position`, and records the set. */
static void find_duplicates(vs_cpu_pass *pass, const vs_row_block *block, int position)
{
    const vs_rows *rows = pass->batch->rows;
    vs_duplicates *duplicates = &pass->duplicates;
    vs_row row = vs_row_of(rows, vs_block_row(block, position));
    float error = error_at(pass, block, position);
    vs_block_set all = {0}, others = block->live;
    int least = position;
    for (int other; (other = vs_block_set_take(&others)) >= 0;) {
        if (other != position && error_at(pass, block, other) != error) /* It may be NaN. */
            continue;
        vs_row candidate = vs_row_of(rows, vs_block_row(block, other));
        if (candidate.centroid != row.centroid ||
            memcmp(candidate.values, row.values, pass->row_bytes) != 0)
            continue;
        vs_block_set_flip(&all, other);
        if (vs_id_of(rows, vs_block_row(block, other)) < vs_id_of(rows, vs_block_row(block, least)))
            least = other;
    }
    duplicates->sets[least] = all;
    for (int other; (other = vs_block_set_take(&all)) >= 0;) {
        vs_block_set_flip(&duplicates->known, other);
        duplicates->least[other] = (uint8_t)least;
    }
}

void vs_rerank_duplicates(vs_cpu_pass *pass, int member, const vs_row_block *block,
                          vs_block_set survivors)
{
    vs_cpu_query *query = pass->queries[member];
    vs_block_set kept = survivors;
    bool any = false;
    for (int position; (position = vs_block_set_take(&kept)) >= 0;) {
        if (!vs_block_set_has(&pass->duplicates.known, position))
            find_duplicates(pass, block, position);
        int least = pass->duplicates.least[position];
        vs_block_set others = pass->duplicates.sets[least];
        for (size_t i = 0; i < VS_COUNT(kept.word); i++)
            kept.word[i] &= ~others.word[i];
        vs_block_set_flip(&others, least);
        any |= vs_block_set_any(&others);
        pass->ties = any ? HISTORY : pass->ties * 3 / 4;

        /* If the duplicate with the lowest id is eligible and cannot enter, then none can. */
        int64_t row = vs_block_row(block, least);
        double key = vs_batch_key(pass->batch, query, row, pass->row);
        pass->counts[VS_COUNT_RERANKED]++;
        if (vs_block_set_has(&survivors, least) && row != query->self &&
            !vs_batch_offer(pass->batch, query, row, key))
            continue;
        for (size_t i = 0; i < VS_COUNT(others.word); i++)
            others.word[i] &= survivors.word[i];
        for (int other; (other = vs_block_set_take(&others)) >= 0;)
            vs_batch_offer(pass->batch, query, vs_block_row(block, other), key);
    }
    vs_update_margin(pass, member);
}

static double *cell_of(const vs_cpu_pass *pass, int position)
{
    int64_t cells = vs_column_cells(pass->batch->rows->metric, pass->batch->dim);
    return pass->columns + position / VS_PANEL_ROWS * cells + position % VS_PANEL_ROWS;
}

/* The last row is repeated to fill up its panel. */
vs_short_rows vs_rerank_transpose(const vs_cpu_pass *pass, const vs_row_block *block)
{
    const vs_rows *rows = pass->batch->rows;
    vs_short_rows columns = {rows->metric, (int)rows->stored.cols,
                             (int)vs_div_up(block->count, VS_PANEL_ROWS), pass->columns};
    for (int position = 0; position < columns.panels * VS_PANEL_ROWS; position++) {
        vs_row row = vs_row_of(rows, vs_block_row(block, VS_MIN(position, block->count - 1)));
        vs_reals values = read_row(pass, row);
        double *cell = cell_of(pass, position), square = 0;
        for (int j = 0; j < columns.dim; j++, cell += VS_PANEL_ROWS) {
            *cell = vs_real_at(values, j);
            square += *cell * *cell;
        }
        if (columns.metric != VOISIN_METRIC_L2)
            *cell = vs_row_weight(columns.metric, square);
    }
    return columns;
}

void vs_rerank_short(vs_cpu_pass *pass, int member, const vs_row_block *block,
                     const vs_short_rows *columns)
{
    const vs_cpu_batch *batch = pass->batch;
    vs_cpu_query *query = pass->queries[member];
    const double *values = query->doubles;
    vs_masks masks = {0};
    if (!batch->level->filter_short(columns, values, query->gain, vs_query_cutoff(query), &masks))
        return;
    vs_block_set kept =
        vs_keep_wanted(pass, member, block, vs_block_set_masked(block->live, &masks));
    for (int position; (position = vs_block_set_take(&kept)) >= 0;) {
        double exact =
            vs_exact_short(columns->metric, values, cell_of(pass, position), columns->dim);
        offer(pass, query, vs_block_row(block, position), exact * query->gain);
    }
    vs_update_margin(pass, member);
}

/* Four rows at a time, since each one's sum is a chain. A key that is not finite is offered. */
VS_INLINE vs_block_set score_in_place(voisin_metric metric, const vs_cpu_batch *batch,
                                      const vs_cpu_query *query, const vs_row_block *block,
                                      double *keys)
{
    const voisin_array stored = batch->rows->stored;
    double cutoff = vs_query_cutoff(query);
    vs_block_set within = {0};
    for (int first = 0; first < block->count; first += 4) {
        const float *rows[4];
        double sums[4] = {0}, squares[4] = {0};
        VS_UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = vs_code_at(&stored, vs_block_row(block, VS_MIN(first + i, block->count - 1)));
        for (int64_t j = 0; j < stored.cols; j++) {
            VS_UNROLL
            for (int i = 0; i < 4; i++) {
                sums[i] += vs_term(metric, query->doubles[j], rows[i][j]);
                squares[i] += (double)rows[i][j] * rows[i][j];
            }
        }
        uint64_t kept = 0;
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            double key = metric == VOISIN_METRIC_L2
                             ? sums[i]
                             : sums[i] * vs_row_weight(metric, squares[i]) * query->gain;
            keys[first + i] = key;
            kept |= (uint64_t) !((key > cutoff) & (key < INFINITY)) << i;
        }
        within.word[first / 64] |= kept << first % 64;
    }
    return within;
}

void vs_rerank_in_place(vs_cpu_pass *pass, int member, const vs_row_block *block)
{
    vs_cpu_query *query = pass->queries[member];
    double keys[VS_BLOCK_ROWS];
    vs_block_set kept =
        VS_BY_METRIC(score_in_place, pass->batch->rows->metric, pass->batch, query, block, keys);
    for (size_t i = 0; i < VS_COUNT(kept.word); i++)
        kept.word[i] &= block->live.word[i];
    kept = vs_keep_wanted(pass, member, block, kept);
    for (int position; (position = vs_block_set_take(&kept)) >= 0;)
        offer(pass, query, vs_block_row(block, position), keys[position]);
}
