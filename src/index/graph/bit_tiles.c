/* Tiles for new rows of bits, which have no IVF lists. They are made and searched on the host. As
 * in k-means, each row belongs to its nearest centre, and each bit of a centre follows the majority
 * of its rows. */
#include "cluster/sample.h"
#include "index/graph/linker.h"
#include "kernels/cpu/hamming.h"

#define PROBES 8 /* A row finds its candidates in this many tiles. */
#define CAPACITY (4 * VOISIN_MAX_DEGREE)

/* The nearest rows so far, in the order in which they were met. Of rows that tie, the first stay.
 */
typedef struct nearest_rows {
    int k, count;
    int32_t limit; /* A row must be nearer than this. */
    int32_t distances[CAPACITY + VS_BIT_BLOCK_ROWS], rows[CAPACITY + VS_BIT_BLOCK_ROWS];
} nearest_rows;

static int count_below(const nearest_rows *best, int32_t limit)
{
    int count = 0;
    for (int i = 0; i < best->count; i++)
        count += best->distances[i] < limit;
    return count;
}

static void keep_nearest(nearest_rows *best)
{
    if (best->count <= best->k)
        return;
    int32_t low = INT32_MAX, high = 0;
    for (int i = 0; i < best->count; i++) {
        low = VS_MIN(low, best->distances[i]);
        high = VS_MAX(high, best->distances[i]);
    }
    while (low < high) {
        int32_t middle = (low + high) / 2;
        bool enough = count_below(best, middle + 1) >= best->k;
        high = enough ? middle : high;
        low = enough ? low : middle + 1;
    }
    int kept = 0, ties = best->k - count_below(best, low);
    for (int i = 0; i < best->count; i++) {
        int32_t distance = best->distances[kept] = best->distances[i];
        best->rows[kept] = best->rows[i];
        ties -= distance == low;
        kept += (distance < low) | ((distance == low) & (ties >= 0));
    }
    best->count = kept;
    best->limit = low;
}

/* Keeps the k nearest, and writes them to `sorted`, the nearest first. */
static void sort_nearest(nearest_rows *best, int32_t *sorted)
{
    keep_nearest(best);
    for (int i = 0; i < best->count; i++)
        best->distances[i] = best->distances[i] * CAPACITY + i;
    for (int i = 0; i < best->count; i++)
        sorted[count_below(best, best->distances[i])] = best->rows[i];
}

static void begin_nearest(nearest_rows *best, int64_t k)
{
    best->k = (int)k;
    best->count = 0;
    best->limit = INT32_MAX;
}

/* Offers rows `first` to below `end` of a packed table. */
static void scan(const vs_bit_tiles *t, const uint8_t *query, const uint8_t *table, int32_t first,
                 int32_t end, nearest_rows *best)
{
    int32_t distances[VS_BIT_BLOCK_ROWS];
    for (vs_bit_rows block; first < end; first += block.count) {
        block = (vs_bit_rows){table + (size_t)first * t->bytes, t->bytes, t->bytes,
                              VS_MIN(end - first, VS_BIT_BLOCK_ROWS)};
        int32_t limit = best->limit, count = best->count;
        if (t->kernels->by_rows(query, &block, distances) >= limit)
            continue;
        for (int i = 0; i < block.count; i++) {
            best->distances[count] = distances[i];
            best->rows[count] = first + i;
            count += distances[i] < limit;
        }
        best->count = count;
        if (count >= VS_MIN(4 * best->k, CAPACITY))
            keep_nearest(best);
    }
}

static const uint8_t *bits_of(const vs_bit_tiles *t, int32_t row)
{
    return vs_row_at(&t->linker->rows.stored, row);
}

typedef struct labelling {
    const vs_bit_tiles *tiles;
    const int32_t *rows;
    int32_t *labels;
} labelling;

static void label_row(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    const labelling *job = context;
    const vs_bit_tiles *t = job->tiles;
    nearest_rows best;
    begin_nearest(&best, 1);
    scan(t, bits_of(t, job->rows[item]), t->centres, 0, (int32_t)t->count, &best);
    sort_nearest(&best, &job->labels[item]);
}

/* Writes the rows to `sorted` in the order of their tiles, and sets `offsets`. `sorted` is followed
 * by space for as many labels. */
static voisin_status sort_rows(vs_bit_tiles *t, const int32_t *rows, int64_t count, int32_t *sorted,
                               const vs_progress *progress)
{
    labelling job = {t, rows, sorted + count};
    VS_TRY(vs_linker_each(t->linker, count, label_row, &job, progress));
    vs_sort_by_label(job.labels, 0, count, t->count, sorted, t->offsets);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = rows[sorted[i]];
    return VOISIN_OK;
}

/* A bit on which the rows are evenly split stays as it is. */
static void move_centre(void *context, int64_t tile, vs_pruner *pruner)
{
    (void)pruner;
    const labelling *job = context;
    const vs_bit_tiles *t = job->tiles;
    uint8_t *centre = t->centres + (size_t)tile * t->bytes;
    for (size_t at = 0; at < t->bytes; at++) {
        int32_t leads[8] = {0};
        for (int32_t i = t->offsets[tile]; i < t->offsets[tile + 1]; i++)
            for (int bit = 0, byte = bits_of(t, job->rows[i])[at]; bit < 8; bit++)
                leads[bit] += 2 * (byte >> bit & 1) - 1;
        for (int bit = 0; bit < 8; bit++)
            if (leads[bit])
                centre[at] = (uint8_t)((centre[at] & ~(1 << bit)) | (leads[bit] > 0) << bit);
    }
}

/* `work` has space for three numbers for each head. */
static voisin_status train(vs_bit_tiles *t, const int32_t *heads, int64_t count, int32_t *work)
{
    vs_sample_positions(1, count, t->count, work);
    for (int64_t tile = 0; tile < t->count; tile++)
        memcpy(t->centres + (size_t)tile * t->bytes, bits_of(t, heads[work[tile]]), t->bytes);
    int64_t samples = VS_MIN(count, VS_TILE_SAMPLES * t->count);
    vs_sample_positions(0, count, samples, work);
    for (int64_t i = 0; i < samples; i++)
        work[i] = heads[work[i]];
    labelling job = {t, .rows = work + samples};
    for (int round = 0; round < VS_TILE_ROUNDS && t->count > 1; round++) {
        VS_TRY(sort_rows(t, work, samples, work + samples, &(vs_progress){0}));
        VS_TRY(vs_linker_each(t->linker, t->count, move_centre, &job, &(vs_progress){0}));
    }
    return VOISIN_OK;
}

voisin_status vs_bit_tiles_make(vs_bit_tiles *t, int32_t *heads, int64_t count,
                                const vs_progress *progress)
{
    vs_linker *linker = t->linker;
    t->kernels = vs_bit_kernels_of(vs_level_of(linker->host->device));
    t->bytes = (size_t)linker->rows.stored.cols;
    t->offsets = vs_linker_take(linker, t->count + 1 + count, sizeof(int32_t) + t->bytes);
    int32_t *work = t->offsets ? vs_linker_take(linker, 3 * count, sizeof *work) : NULL;
    if (!work)
        return VOISIN_ERROR_MEMORY;
    t->centres = (uint8_t *)(t->offsets + t->count + 1);
    t->rows = t->centres + (size_t)t->count * t->bytes;
    VS_TRY(train(t, heads, count, work));
    VS_TRY(sort_rows(t, heads, count, work, progress));
    t->heads = memcpy(heads, work, (size_t)count * sizeof *heads);
    for (int64_t i = 0; i < count; i++)
        memcpy(t->rows + (size_t)i * t->bytes, bits_of(t, heads[i]), t->bytes);
    vs_linker_give_back(linker, work);
    return VOISIN_OK;
}

void vs_bit_tiles_search(const vs_bit_tiles *t, int64_t place, int64_t k, int32_t *found)
{
    const uint8_t *query = t->rows + (size_t)place * t->bytes;
    int32_t tiles[PROBES] = {0};
    nearest_rows best;
    begin_nearest(&best, PROBES);
    scan(t, query, t->centres, 0, (int32_t)t->count, &best);
    sort_nearest(&best, tiles);
    int probes = best.count;
    begin_nearest(&best, k);
    for (int i = 0; i < probes; i++)
        scan(t, query, t->rows, t->offsets[tiles[i]], t->offsets[tiles[i] + 1], &best);
    sort_nearest(&best, found);
    for (int64_t i = 0; i < k; i++)
        found[i] = i < best.count ? t->heads[found[i]] : -1;
}
