/* A codebook is trained by k-means on all its parts at once. The device's encoder assigns the
 * points, which is nearly all of the work, and the host moves the entries. An even format needs
 * only the extremes of each dimension. */
#include "cluster/codebook.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "cluster/assigner.h"
#include "cluster/sample.h"
#include "kernels/pq.h"
#include "runtime/stream.h"

#define ROWS_PER_ENTRY 256
#define FEWEST_ROWS 16384
#define MOST_RESIDUAL_ROWS 131072 /* For an even format, whose rows must each be given a list. */
#define STEP_VALUES (4 << 20)
/* Early rounds move the entries much farther than the noise of a small sample does, so each takes
 * one point in THINNING, or as many more as leave enough for each entry. */
#define ROUNDS 24
#define THIN_ROUNDS 18
#define THINNING 4
#define THIN_ROWS_PER_ENTRY 16
#define RESEED_TRIES 16

typedef struct codebook_run {
    const vs_codebook_training *training;
    voisin_stream *stream;
    vs_pq pq;
    vs_assigner assigner;
    voisin_array points, labels, codes, book; /* On the device. */
    float *values;                            /* The host's copy of the points. */
    float *origins;
    int32_t *lists, *counts;
    uint8_t *assigned;
    double *sums;
} codebook_run;

static void make_residual(const codebook_run *run, int64_t point)
{
    int dim = run->pq.dim;
    float *values = run->values + point * dim;
    double square = 0;
    for (int j = 0; j < dim && run->training->unit; j++)
        square += (double)values[j] * values[j];
    for (int j = 0; j < dim && square > 0; j++)
        values[j] = (float)(values[j] / sqrt(square));
    for (int j = 0; j < dim && run->origins; j++)
        values[j] -= run->origins[(int64_t)run->lists[point] * dim + j];
}

/* Leaves what the encoder would see of these rows in `values`. */
static voisin_status take_rows(codebook_run *run, vs_operand rows)
{
    int64_t count = rows.array.rows;
    voisin_array points = vs_array_slice(run->points, 0, count);
    VS_TRY(vs_rows_store(run->stream, rows, &points, 0));
    if (run->origins) {
        vs_assign assign = {run->training->centroids, points,
                            .labels = vs_array_slice(run->labels, 0, count)};
        VS_TRY(vs_assigner_run(&run->assigner, run->stream, assign));
        VS_TRY(vs_array_read(run->stream, run->lists, assign.labels));
    }
    VS_TRY(vs_array_read(run->stream, run->values, points));
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int64_t point = 0; point < count; point++)
        make_residual(run, point);
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

static voisin_status find_ranges(codebook_run *run, vs_operand rows, bool uniform, float *low)
{
    int dim = run->pq.dim;
    float *high = low + dim;
    for (int j = 0; j < dim; j++) {
        low[j] = INFINITY;
        high[j] = -INFINITY;
    }
    for (int64_t first = 0, total = rows.array.rows; first < total; first += run->points.rows) {
        int64_t count = VS_MIN(run->points.rows, total - first);
        VS_TRY(take_rows(run, vs_operand_slice(rows, first, count)));
        for (const float *row = run->values; row < run->values + count * dim; row += dim) {
            for (int j = 0; j < dim; j++) {
                low[j] = VS_MIN(low[j], row[j]);
                high[j] = VS_MAX(high[j], row[j]);
            }
        }
        VS_TRY(vs_progress_report(&run->training->progress, NULL, first + count, total));
    }
    for (int j = 1; j < dim && uniform; j++) {
        low[0] = VS_MIN(low[0], low[j]);
        high[0] = VS_MAX(high[0], high[j]);
    }
    for (int j = dim - 1; j >= 0; j--) {
        low[j] = low[uniform ? 0 : j];
        high[j] = high[uniform ? 0 : j] - low[j];
    }
    return VOISIN_OK;
}

/* The points of one round: `count` of them, `step` apart from `first` on. */
typedef struct codebook_round {
    int64_t first, step, count;
    uint32_t seed;
} codebook_round;

static const float *point_of(const codebook_run *run, codebook_round round, int64_t i)
{
    return run->values + (round.first + i * round.step) * run->pq.dim;
}

/* Moves an entry that no point chose onto the worst served of a few points. */
static void reseed(const codebook_run *run, codebook_round round, int part, int entry,
                   float *entries)
{
    int64_t dim = run->pq.dim, width = dim / run->pq.parts;
    double worst = 0;
    for (uint32_t try_number = 0; try_number < RESEED_TRIES; try_number++) {
        int64_t i =
            vs_draw_hash(round.seed + try_number, (uint32_t)(part << 8 | entry)) % round.count;
        int code = vs_pq_code(run->pq.bits, run->assigned + i * vs_pq_bytes(run->pq), part);
        const float *point = point_of(run, round, i) + part * width;
        const float *own = entries + code * dim + part * width;
        double square = 0;
        for (int64_t j = 0; j < width; j++)
            square += ((double)point[j] - own[j]) * ((double)point[j] - own[j]);
        if (square > worst)
            memcpy(entries + entry * dim + part * width, point, (size_t)width * sizeof *point);
        worst = VS_MAX(worst, square);
    }
}

static void move_entries(const codebook_run *run, codebook_round round, float *entries)
{
    vs_pq pq = run->pq;
    int64_t dim = pq.dim, width = dim / pq.parts, count = (int64_t)1 << pq.bits;
    memset(run->sums, 0, (size_t)(count * dim) * sizeof *run->sums);
    memset(run->counts, 0, (size_t)(count * pq.parts) * sizeof *run->counts);
    for (int64_t i = 0; i < round.count; i++) {
        const float *point = point_of(run, round, i);
        const uint8_t *codes = run->assigned + i * vs_pq_bytes(pq);
        for (int part = 0; part < pq.parts; part++, point += width) {
            int64_t cell = part * count + vs_pq_code(pq.bits, codes, part);
            run->counts[cell]++;
            for (int64_t j = 0; j < width; j++)
                run->sums[cell * width + j] += point[j];
        }
    }
    for (int64_t cell = 0; cell < count * pq.parts; cell++)
        for (int64_t j = 0; j < width && run->counts[cell]; j++)
            entries[cell % count * dim + cell / count * width + j] =
                (float)(run->sums[cell * width + j] / run->counts[cell]);
    for (int64_t cell = 0; cell < count * pq.parts; cell++)
        if (!run->counts[cell])
            reseed(run, round, (int)(cell / count), (int)(cell % count), entries);
}

static voisin_status run_round(const codebook_run *run, codebook_round round, float *entries)
{
    vs_pq_coding coding = {run->pq, vs_array_slice(run->points, round.first, round.count),
                           vs_array_slice(run->codes, 0, round.count), .book = run->book};
    coding.values.stride *= (size_t)round.step;
    VS_TRY(vs_array_write(run->stream, run->book, entries));
    VS_TRY(vs_kernels_of(run->stream->device)->pq->encode(run->stream, &coding));
    VS_TRY(vs_array_read(run->stream, run->assigned, coding.codes));
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    move_entries(run, round, entries);
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

static voisin_status find_entries(codebook_run *run, vs_operand rows, float *entries)
{
    vs_pq pq = run->pq;
    int64_t total = rows.array.rows, count = (int64_t)1 << pq.bits;
    run->sums = vs_calloc((size_t)(count * pq.dim), sizeof *run->sums);
    run->counts = vs_calloc((size_t)(count * pq.parts), sizeof *run->counts);
    run->assigned = vs_calloc((size_t)total, (size_t)vs_pq_bytes(pq));
    if (!run->sums || !run->counts || !run->assigned)
        return VOISIN_ERROR_MEMORY;
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_U8, total, vs_pq_bytes(pq), &run->codes));
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_F32, count, pq.dim, &run->book));
    VS_TRY(take_rows(run, rows));
    VS_TRY(vs_array_write(run->stream, run->points, run->values));

    int32_t starts[1 << VS_PQ_MOST_BITS];
    vs_sample_positions(run->training->seed, total, VS_MIN(count, total), starts);
    for (int64_t e = 0; e < count; e++)
        memcpy(entries + e * pq.dim, run->values + (int64_t)starts[e % total] * pq.dim,
               run->book.stride);
    for (int64_t number = 0; number < ROUNDS; number++) {
        int64_t most = number < THIN_ROUNDS ? THINNING : 1;
        int64_t step = VS_MIN(VS_MAX(total / count / THIN_ROWS_PER_ENTRY, 1), most);
        codebook_round round = {number % step, step, total / step,
                                vs_draw_hash((uint32_t)run->training->seed, (uint32_t)number)};
        VS_TRY(run_round(run, round, entries));
        VS_TRY(vs_progress_report(&run->training->progress, NULL, number + 1, ROUNDS));
    }
    return VOISIN_OK;
}

static voisin_status train(codebook_run *run, vs_operand rows, float *parameters)
{
    vs_pq pq = run->pq;
    const vs_rows *centroids = run->training->centroids;
    int64_t count = VS_MIN(rows.array.rows, pq.even ? STEP_VALUES / pq.dim : INT64_MAX);
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_F32, count, pq.dim, &run->points));
    VS_TRY(vs_array_create(run->stream, VOISIN_TYPE_I32, count, 1, &run->labels));
    run->values = vs_realloc(NULL, (size_t)count, run->points.stride);
    run->lists = vs_calloc((size_t)count, sizeof *run->lists);
    if (!run->values || !run->lists)
        return VOISIN_ERROR_MEMORY;
    if (centroids) {
        run->origins = vs_realloc(NULL, (size_t)centroids->stored.rows, run->points.stride);
        if (!run->origins)
            return VOISIN_ERROR_MEMORY;
        VS_TRY(vs_array_read(run->stream, run->origins, centroids->stored));
    }
    return pq.even ? find_ranges(run, rows, run->training->uniform, parameters)
                   : find_entries(run, rows, parameters);
}

voisin_status vs_codebook_train(const vs_codebook_training *training, vs_operand rows,
                                float *parameters)
{
    voisin_stream *stream = training->stream;
    vs_pq pq = training->pq;
    codebook_run run = {training, stream, pq, .assigner.limit = training->scratch_limit};
    int64_t most = !pq.even              ? VS_MAX(ROWS_PER_ENTRY << pq.bits, FEWEST_ROWS)
                   : training->centroids ? MOST_RESIDUAL_ROWS
                                         : INT64_MAX;
    voisin_array sample = {0};
    voisin_status status = rows.on_host ? vs_rows_check(&rows.array, 0)
                                        : vs_rows_store(stream, rows, &(voisin_array){0}, 0);
    if (status == VOISIN_OK && rows.array.rows > most) {
        status = vs_array_create(stream, rows.array.type, most, pq.dim, &sample);
        if (status == VOISIN_OK)
            status = vs_sample_rows(stream, rows, training->seed + 1, false, sample);
    }
    if (status == VOISIN_OK)
        status = train(&run, sample.type ? vs_operand_own(sample) : rows, parameters);
    status = vs_stream_finish(stream, status);
    vs_assigner_clear(&run.assigner, stream);
    const voisin_array arrays[] = {sample, run.points, run.labels, run.codes, run.book};
    for (size_t i = 0; i < VS_COUNT(arrays); i++)
        voisin_buffer_release(arrays[i].buffer, stream);
    void *const memory[] = {run.values, run.origins, run.lists, run.counts, run.assigned, run.sums};
    for (size_t i = 0; i < VS_COUNT(memory); i++)
        free(memory[i]);
    return status;
}
