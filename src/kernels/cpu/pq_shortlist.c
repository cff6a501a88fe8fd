#include "kernels/cpu/pq_shortlist.h"

static float *merits_of(const vs_shortlisting *access)
{
    return (float *)(access->list + 1);
}

static int32_t *rows_of(const vs_shortlisting *access)
{
    return (int32_t *)merits_of(access) + vs_shortlist_capacity(access->batch->kept);
}

/* Rounding is monotonic, so no float32 merit within the cutoff is below this. */
static float floor_of(const vs_shortlisting *access)
{
    return VS_MAX(-(float)access->query->top_k.cutoff, -FLT_MAX);
}

/* Lowers the cutoff to what k of the rows are sure to be within, and drops the rows beyond it. */
static void prune(const vs_shortlisting *access)
{
    vs_shortlist *list = access->list;
    float *merits = merits_of(access);
    int32_t *rows = rows_of(access);
    int count = list->count, padded = (int)vs_round_up(count, VS_COMPACT_STEP), above = 0;
    int64_t k = access->batch->kept;
    if (count >= k && list->doubt < INFINITY) {
        for (int i = count; i < padded; i++)
            merits[i] = -INFINITY;
        float kth = access->batch->level->find_floor(merits, padded, (int)k, access->peaks);
        for (int i = 0; i < padded; i++)
            above += merits[i] >= kth;
        double *cutoff = &access->query->top_k.cutoff;
        *cutoff = above >= k ? VS_MIN(*cutoff, (double)list->doubt - kth) : *cutoff;
    }
    float floor = floor_of(access);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        merits[kept] = merits[i];
        rows[kept] = rows[i];
        kept += merits[i] >= floor;
    }
    list->count = kept;
    list->fresh = 0;
}

/* Whether two rows decode to the same values. Thousands may, and no merit can tell them apart. */
static inline bool are_alike(const vs_rows *rows, int32_t one, int32_t other)
{
    const int32_t *labels = rows->labels.data;
    const char *a = vs_code_at(&rows->stored, one), *b = vs_code_at(&rows->stored, other);
    int bytes = vs_pq_bytes(rows->pq), at = 0;
    bool same = !rows->residual || labels[one] == labels[other];
    for (; at + 8 <= bytes; at += 8)
        same &= memcmp(a + at, b + at, 8) == 0;
    for (; at < bytes; at++)
        same &= a[at] == b[at];
    return same;
}

static inline void offer(const vs_shortlisting *access, double key, int32_t row)
{
    if (vs_key_is_sound(key))
        vs_top_k_offer(&access->query->top_k, key, vs_id_of(access->batch->rows, row));
}

static inline double integral_key(float merit)
{
    int32_t below = (int32_t)merit;
    return (double)(((float)below > merit) - below);
}

static void rerank(vs_shortlisting *access)
{
    if (access->integral) {
        for (int i = 0; i < access->list->count; i++)
            offer(access, integral_key(merits_of(access)[i]), rows_of(access)[i]);
        *access->list = (vs_shortlist){.crowded = true};
        return;
    }
    const vs_rows *stored = access->batch->rows;
    const float *entries = vs_codebook_of(stored, VS_CODEBOOK_ENTRIES);
    const int32_t *rows = rows_of(access), *labels = stored->labels.data;
    int count = access->list->count;
    for (int i = 0; i < count; i++) {
        const char *code = vs_code_at(&stored->stored, rows[i]);
        __builtin_prefetch(code);
        __builtin_prefetch(code + stored->stored.stride - 1);
        if (stored->residual)
            __builtin_prefetch(labels + rows[i]);
    }
    const float *merits = merits_of(access);
    vs_shortlist emptied = {0};
    double key = 0;
    for (int i = 0; i < count; i++) {
        if (i > 0 && merits[i] == merits[i - 1] && are_alike(stored, rows[i], rows[i - 1])) {
            emptied = (vs_shortlist){.crowded = true, rows[i], merits[i], key};
        } else {
            const float *origin =
                stored->residual ? vs_row_at(&stored->centroids->origins, labels[rows[i]]) : NULL;
            access->batch->level->pq->decode(stored->pq, vs_code_at(&stored->stored, rows[i]),
                                             entries, origin, access->row);
            key = vs_batch_key_of(access->batch, access->query, access->row, false);
            access->reranked++;
        }
        offer(access, key, rows[i]);
    }
    *access->list = emptied;
}

/* Takes the block's rows whose merits reach `floor`. */
static void take(vs_shortlisting *access, vs_merits block, float floor)
{
    const vs_cpu_batch *batch = access->batch;
    const vs_cpu_query *query = access->query;
    vs_shortlist *list = access->list;
    int capacity = vs_shortlist_capacity(batch->kept);
    uint16_t found[VS_PQ_BLOCK_ROWS];
    int count = batch->level->compact(block.merits, (int)vs_round_up(block.count, VS_COMPACT_STEP),
                                      VS_MAX(floor, floor_of(access)), found);
    for (int i = 0; i < count; i++) {
        int32_t row = block.rows[found[i]];
        float merit = block.merits[found[i]];
        block.merits[found[i]] = -INFINITY;
        if (row == query->self || !vs_set_has(batch->allowed, row) ||
            !vs_filter_passes(query->filter, row))
            continue;
        if (list->crowded && (access->integral || (merit == list->twin_merit &&
                                                   are_alike(batch->rows, row, list->twin)))) {
            offer(access, access->integral ? integral_key(merit) : list->twin_key, row);
            continue;
        }
        float doubt = block.gains ? block.doubt * block.gains[found[i]] : block.doubt;
        list->doubt = VS_MAX(list->doubt, merit < INFINITY && doubt >= 0 ? doubt : INFINITY);
        merits_of(access)[list->count] = merit;
        rows_of(access)[list->count++] = row;
        list->fresh++;
        if (list->count < capacity)
            continue;
        prune(access);
        if (list->count > capacity * 3 / 4)
            rerank(access);
    }
    if (list->fresh >= batch->kept)
        prune(access);
}

/* A query with no cutoff takes the block's best rows first. */
void vs_shortlist_offer(vs_shortlisting *access, vs_merits block)
{
    const vs_cpu_batch *batch = access->batch;
    vs_batch_lock(batch, access->query);
    if (access->query->top_k.cutoff == INFINITY && block.count > batch->kept)
        take(access, block,
             batch->level->find_floor(block.merits, (int)vs_round_up(block.count, VS_COMPACT_STEP),
                                      (int)batch->kept, access->peaks));
    take(access, block, -INFINITY);
    vs_batch_unlock(access->query);
}

void vs_shortlist_finish(vs_shortlisting *access)
{
    if (access->list->fresh)
        prune(access);
    rerank(access);
}
