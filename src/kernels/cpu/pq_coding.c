/* The CPU's vs_pq_kernels table: encoding and decoding rows, and building a segment.
 *
 * A segment holds the offset of each list, the row numbers sorted by list, and in that order what
 * vs_pq_range describes. Lists are not padded, so one may begin or end within a slab. */
#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/pq_cpu.h"

#define TASK_ROWS 1024
#define PIECE 64 /* The encoder holds this many dimensions of its rows on the stack. */

typedef struct pq_coding_job {
    const vs_pq_level *level;
    const vs_pq_coding *coding;
    int64_t task_rows;
} pq_coding_job;

static const float *origin_of(const vs_pq_coding *coding, int64_t row)
{
    const int32_t *labels = coding->labels.data;
    return labels ? vs_row_at(&coding->origins, labels[row]) : NULL;
}

/* The bits must have been cleared. */
static void put_code(uint8_t *codes, int bits, int part, int code)
{
    int bit = part * bits;
    codes[bit >> 3] |= (uint8_t)(code << (bit & 7));
    if ((bit & 7) + bits > 8)
        codes[(bit >> 3) + 1] |= (uint8_t)(code >> (8 - (bit & 7)));
}

static void encode_evenly(const vs_pq_coding *coding, int64_t row)
{
    const float *values = vs_row_at(&coding->values, row), *origin = origin_of(coding, row);
    const float *low = coding->book.data, *range = low + coding->pq.dim;
    uint8_t *codes = vs_row_at(&coding->codes, row);
    for (int j = 0, bits = coding->pq.bits; j < coding->pq.dim; j++)
        put_code(codes, bits, j,
                 vs_pq_even_code(bits, values[j] - (origin ? origin[j] : 0), low[j], range[j]));
}

/* For a part that is wider than a PIECE. */
static int nearest_entry(const vs_pq_coding *coding, int64_t row, int first, int width)
{
    const float *values = vs_row_at(&coding->values, row), *origin = origin_of(coding, row);
    uint32_t best = UINT32_MAX;
    for (uint32_t number = 0; number < 1u << coding->pq.bits; number += 2) {
        const float *a = vs_row_at(&coding->book, number), *b = a + coding->pq.dim;
        float sums[2] = {0};
        for (int j = first; j < first + width; j++) {
            float value = values[j] - (origin ? origin[j] : 0);
            sums[0] += (value - a[j]) * (value - a[j]);
            sums[1] += (value - b[j]) * (value - b[j]);
        }
        uint32_t ranks[2];
        memcpy(ranks, sums, sizeof ranks);
        best = VS_MIN(best, (ranks[0] & ~VS_PQ_RANK_MASK) | number);
        best = VS_MIN(best, (ranks[1] & ~VS_PQ_RANK_MASK) | (number + 1));
    }
    return (int)(best & VS_PQ_RANK_MASK);
}

static void encode_rows(const pq_coding_job *job, int64_t first, int count)
{
    const vs_pq_coding *coding = job->coding;
    vs_pq pq = coding->pq;
    int width = pq.dim / pq.parts, together = VS_MAX(PIECE / width, 1);
    _Alignas(64) float piece[PIECE][VS_PQ_ENCODE_ROWS];
    _Alignas(64) int32_t codes[VS_PQ_ENCODE_ROWS];
    for (int part = 0; part < pq.parts; part++) {
        int column = part * width, within = part % together * width;
        for (int i = 0; i < VS_PQ_ENCODE_ROWS && within == 0 && width <= PIECE; i++) {
            int64_t row = first + VS_MIN(i, count - 1);
            const float *values = vs_row_at(&coding->values, row), *origin = origin_of(coding, row);
            for (int j = 0; j < VS_MIN(together * width, pq.dim - column); j++)
                piece[j][i] = values[column + j] - (origin ? origin[column + j] : 0);
        }
        if (width <= PIECE)
            job->level->encode(piece[within], width, (const float *)coding->book.data + column,
                               (size_t)pq.dim, 1 << pq.bits, codes);
        for (int i = 0; i < count; i++)
            put_code(vs_row_at(&coding->codes, first + i), pq.bits, part,
                     width <= PIECE ? codes[i] : nearest_entry(coding, first + i, column, width));
    }
}

static void encode_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const pq_coding_job *job = context;
    const vs_pq_coding *coding = job->coding;
    int64_t first = task * job->task_rows,
            end = VS_MIN(first + job->task_rows, coding->values.rows);
    for (int64_t row = first; row < end; row++) {
        memset(vs_row_at(&coding->codes, row), 0, (size_t)vs_pq_bytes(coding->pq));
        if (coding->pq.even)
            encode_evenly(coding, row);
    }
    for (int64_t row = first; row < end && !coding->pq.even; row += VS_PQ_ENCODE_ROWS)
        encode_rows(job, row, (int)VS_MIN(end - row, VS_PQ_ENCODE_ROWS));
}

static void decode_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const pq_coding_job *job = context;
    const vs_pq_coding *coding = job->coding;
    const int32_t *indices = coding->indices.data;
    int64_t end = VS_MIN((task + 1) * job->task_rows, coding->values.rows);
    for (int64_t i = task * job->task_rows; i < end; i++) {
        int64_t row = indices ? indices[i] : i;
        job->level->decode(coding->pq, vs_code_at(&coding->codes, row), coding->book.data,
                           origin_of(coding, row), vs_row_at(&coding->values, i));
    }
}

static voisin_status run(voisin_stream *stream, const vs_pq_coding *coding, vs_task *task)
{
    pq_coding_job job = {vs_level_of(stream->device)->pq, coding,
                         vs_round_up(vs_task_items(coding->pq.dim), VS_PQ_ENCODE_ROWS)};
    vs_pool_run(vs_cpu_pool(stream->device), vs_div_up(coding->values.rows, job.task_rows), task,
                &job);
    return VOISIN_OK;
}

static voisin_status encode(voisin_stream *stream, const vs_pq_coding *coding)
{
    return run(stream, coding, encode_task);
}

static voisin_status decode(voisin_stream *stream, const vs_pq_coding *coding)
{
    return run(stream, coding, decode_task);
}

/* Byte offsets into a segment. The lists' offsets come first, at 0. An absent part is at 0 too. */
typedef struct pq_layout {
    size_t rows, terms, slabs, end;
} pq_layout;

static pq_layout lay_out(const vs_rows *rows, int64_t count)
{
    size_t padded = (size_t)vs_round_up(count, VS_COMPACT_STEP);
    pq_layout at = {0};
    vs_size_take(&at.end, (size_t)rows->centroids->stored.rows + 1, sizeof(int32_t));
    at.rows = vs_size_take(&at.end, padded, sizeof(int32_t));
    if (rows->metric == VOISIN_METRIC_COSINE ||
        (rows->metric == VOISIN_METRIC_L2 && rows->pq.bits != 4))
        at.terms = vs_size_take(&at.end, padded, sizeof(float));
    if (rows->pq.bits == 4)
        at.slabs = vs_size_take(&at.end, padded, (size_t)vs_pq_bytes(rows->pq));
    return at;
}

static size_t row_bytes(const vs_rows *rows)
{
    return (size_t)vs_round_up(rows->pq.dim, 64) * sizeof(float);
}

static size_t segment_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                            size_t *scratch)
{
    *scratch = (size_t)vs_pool_threads(vs_cpu_pool(device)) * row_bytes(rows);
    return lay_out(rows, count).end;
}

vs_pq_range vs_pq_list_in(const vs_rows *rows, const vs_segment *segment, int32_t list)
{
    pq_layout at = lay_out(rows, segment->count);
    const uint8_t *base = segment->buffer->address;
    const int32_t *offsets = (const int32_t *)base;
    return (vs_pq_range){(const int32_t *)(base + at.rows),
                         at.terms ? (const float *)(base + at.terms) : NULL,
                         at.slabs ? base + at.slabs : NULL, offsets[list], offsets[list + 1]};
}

typedef struct pq_segment_job {
    const vs_pq_level *level;
    const vs_rows *rows;
    pq_layout at;
    uint8_t *base;
    int64_t count;
    char *scratch;
} pq_segment_job;

static float term_of(const pq_segment_job *job, int32_t row, float *values)
{
    const vs_rows *rows = job->rows;
    const float *origin =
        vs_row_at(&rows->centroids->origins, ((const int32_t *)rows->labels.data)[row]);
    bool l2 = rows->metric == VOISIN_METRIC_L2;
    int dim = rows->pq.dim;
    const uint8_t *codes = vs_code_at(&rows->stored, row);
    const float *entries = vs_codebook_of(rows, VS_CODEBOOK_ENTRIES);
    double term;
    if (l2 && rows->pq.even && rows->pq.bits == 8) {
        term = job->level->even_term(dim, codes, entries, origin);
    } else {
        job->level->decode(rows->pq, codes, entries, l2 ? NULL : origin, values);
        term =
            l2 ? job->level->dot(values, values, dim) + 2.0 * job->level->dot(values, origin, dim)
               : vs_inverse_norm(vs_square(vs_floats(values), dim));
    }
    return fabs(term) < 0x1p100 && (l2 || term > 0x1p-100) ? (float)term : NAN;
}

static void segment_task(void *context, int64_t task, int worker)
{
    const pq_segment_job *job = context;
    int32_t *order = (int32_t *)(job->base + job->at.rows);
    float *values = (float *)(job->scratch + (size_t)worker * row_bytes(job->rows));
    size_t bytes = (size_t)vs_pq_bytes(job->rows->pq);
    int64_t end = VS_MIN((task + 1) * TASK_ROWS, vs_round_up(job->count, VS_COMPACT_STEP));
    for (int64_t at = task * TASK_ROWS; at < end; at++) {
        if (at >= job->count)
            order[at] = order[job->count - 1];
        if (job->at.terms)
            ((float *)(job->base + job->at.terms))[at] = term_of(job, order[at], values);
        if (!job->at.slabs)
            continue;
        const uint8_t *codes = vs_code_at(&job->rows->stored, order[at]);
        int place = (int)(at % VS_PQ_SLAB_ROWS);
        uint8_t *slab = job->base + job->at.slabs + (size_t)(at - place) * bytes +
                        vs_pq_slot(job->level, place);
        for (size_t byte = 0; byte < bytes; byte++)
            slab[byte * VS_PQ_SLAB_ROWS] = codes[byte];
    }
}

static voisin_status build_segment(voisin_stream *stream, const vs_rows *rows,
                                   const vs_segment *segment, voisin_range scratch)
{
    pq_segment_job job = {
        vs_level_of(stream->device)->pq, rows,           lay_out(rows, segment->count),
        segment->buffer->address,        segment->count, vs_range_address(scratch)};
    vs_sort_by_label(rows->labels.data, segment->first, segment->count,
                     rows->centroids->stored.rows, (int32_t *)(job.base + job.at.rows),
                     (int32_t *)job.base);
    vs_pool_run(vs_cpu_pool(stream->device), vs_div_up(job.count, TASK_ROWS), segment_task, &job);
    return VOISIN_OK;
}

static const vs_segmenter lists = {
    segment_bytes, build_segment, {vs_cpu_pq_scan_bytes, vs_cpu_pq_scan}};

const vs_pq_kernels vs_cpu_pq = {encode, decode, &lists};
