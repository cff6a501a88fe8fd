/* Making the sketches that guide a walk, of rows and of queries. graph.h has their layout.
 *
 * With c the centre, a row x has the residual r = x - c, and a query q the residual p = q - c. Then
 *
 *     |q - x|^2 / 2 = |r|^2 / 2 - p.r + |p|^2 / 2     and     -q.x = -c.r - p.r - q.c.
 *
 * In each, the first term is the row's bias, and the last is the same for every row. Only p.r is
 * estimated. A rotation makes the values of r nearly normal, so that one grid suits them all, and
 * the scale makes the estimate unbiased, as in RaBitQ. For cosine, rows and queries have unit
 * length. For ip, a query is brought to the length of a typical row. */
#include "kernels/cpu/exact.h"
#include "kernels/cpu/graph.h"

#define FEWEST_DIMENSIONS 33 /* Up to here a row is no more cache lines than two. */
#define SHORT_DEPTH 128
#define NORMAL_STEP 0.3352f /* The best width of 16 even cells for a standard normal value. */

typedef struct sketch_header {
    double unit; /* Residuals are multiplied by this, which brings a typical one to length 1. */
    double norm; /* Of a typical row. */
    /* `depth` values. They are followed by VS_SKETCH_ROUNDS x `depth` floats, the rotation's signs.
     */
    double centre[];
} sketch_header;

/* A thread's scratch. Each array has `depth` elements. */
typedef struct sketch_work {
    int64_t dim, depth;
    double *values;
    float *residual, *spare;
    int8_t *codes;
} sketch_work;

size_t vs_sketch_header_bytes(int64_t dim)
{
    return 64 + (size_t)vs_sketch_depth(dim) * (sizeof(double) + VS_SKETCH_ROUNDS * sizeof(float));
}

size_t vs_sketch_bytes(voisin_metric metric, int64_t dim, int64_t capacity)
{
    if (dim < FEWEST_DIMENSIONS || metric == VOISIN_METRIC_HAMMING)
        return 0;
    return vs_sketch_header_bytes(dim) + (size_t)capacity * vs_sketch_stride(dim);
}

size_t vs_sketch_scratch(int64_t dim)
{
    return (size_t)vs_sketch_depth(dim) * (sizeof(double) + 2 * sizeof(float) + 1);
}

static sketch_work work_in(void *scratch, int64_t dim)
{
    sketch_work work = {dim, vs_sketch_depth(dim), .values = scratch};
    work.residual = (float *)(work.values + work.depth);
    work.spare = work.residual + work.depth;
    work.codes = (int8_t *)(work.spare + work.depth);
    return work;
}

/* Sets `values` to the row, brought to `length` unless that is 0. Returns the factor for that. */
static double read_values(const sketch_work *work, vs_row row, double length)
{
    double *restrict values = work->values;
    if (row.f64) {
        memcpy(values, row.values, (size_t)work->dim * sizeof *values);
    } else {
        const float *floats = vs_row_read(row, 0, work->dim, work->spare);
        for (int64_t j = 0; j < work->dim; j++)
            values[j] = floats[j];
    }
    if (length == 0)
        return 1;
    double gain = length * vs_inverse_norm(vs_square(vs_doubles(values), work->dim));
    for (int64_t j = 0; j < work->dim; j++)
        values[j] *= gain;
    return gain;
}

static double row_length(const vs_rows *rows)
{
    return rows->metric == VOISIN_METRIC_COSINE;
}

void vs_sketch_fit(const vs_rows *rows, void *header, void *scratch)
{
    sketch_header *fitted = header;
    sketch_work work = work_in(scratch, rows->stored.cols);
    int64_t count = rows->stored.rows, samples = VS_MIN(count, VS_SKETCH_SAMPLES);
    memset(header, 0, vs_sketch_header_bytes(work.dim));
    double spread = 0, square = 0;
    for (int64_t i = 0; i < samples; i++) {
        read_values(&work, vs_row_of(rows, count * i / samples), row_length(rows));
        square += vs_square(vs_doubles(work.values), work.dim);
        for (int64_t j = 0; j < work.dim; j++) {
            double before = work.values[j] - fitted->centre[j];
            fitted->centre[j] += before / (double)(i + 1);
            spread += before * (work.values[j] - fitted->centre[j]);
        }
    }
    fitted->norm = square > 0 ? sqrt(square / (double)samples) : 1;
    fitted->unit = spread > 0 ? sqrt((double)samples / spread) : 1 / fitted->norm;
    float *signs = (float *)(fitted->centre + work.depth);
    for (int64_t j = 0; j < VS_SKETCH_ROUNDS * work.depth; j++)
        signs[j] = vs_draw_hash(1, (uint32_t)j) >> 31 ? -1.0f : 1.0f;
}

/* Turns `values` into their residual, in the header's unit, and sets `residual` to its rotation. */
static void find_residual(const vs_graph_kernels *kernels, const sketch_header *header,
                          const sketch_work *work)
{
    kernels->centre(work->values, header->centre, header->unit, work->dim, work->residual);
    memset(work->residual + work->dim, 0, (size_t)(work->depth - work->dim) * sizeof(float));
    kernels->rotate(work->residual, (const float *)(header->centre + work->depth), work->depth);
}

typedef struct sketch_job {
    const vs_graph_kernels *kernels;
    const vs_rows *rows;
    const sketch_header *header;
    int64_t first, task_rows;
    uint8_t *to;
    char *scratch;
} sketch_job;

static void encode(const sketch_job *job, const sketch_work *work, int64_t row, uint8_t *to)
{
    const sketch_header *header = job->header;
    int64_t depth = work->depth;
    read_values(work, vs_row_of(job->rows, row), row_length(job->rows));
    find_residual(job->kernels, header, work);
    const float *residual = work->residual;
    float square = job->kernels->dot(residual, residual, depth), *restrict levels = work->spare;
    float gain = square > 0 ? sqrtf((float)depth / square) / NORMAL_STEP : 0;
    int8_t *restrict codes = work->codes;
    for (int64_t j = 0; j < depth; j++) {
        int code = (int)vs_sketch_clamp(residual[j] * gain + 8, 15);
        codes[j] = (int8_t)code;
        levels[j] = (float)(2 * code - 15);
    }
    for (int64_t first = 0; first < depth; first += VS_SKETCH_BLOCK)
        for (int64_t j = 0; j < VS_SKETCH_BLOCK / 2; j++)
            *to++ = (uint8_t)(codes[first + j] | codes[first + VS_SKETCH_BLOCK / 2 + j] << 4);

    float along = job->kernels->dot(residual, levels, depth);
    vs_sketch_factors factors = {along > 0 ? square / along : 0, square / 2};
    if (job->rows->metric != VOISIN_METRIC_L2)
        factors.bias = (float)(-header->unit * vs_dot(vs_doubles(header->centre),
                                                      vs_doubles(work->values), work->dim));
    memset(to, 0, vs_sketch_stride(work->dim) - (size_t)depth / 2);
    memcpy(to, &factors, sizeof factors);
}

static void sketch_task(void *context, int64_t task, int worker)
{
    const sketch_job *job = context;
    int64_t dim = job->rows->stored.cols, first = job->first + task * job->task_rows;
    sketch_work work = work_in(job->scratch + (size_t)worker * vs_sketch_scratch(dim), dim);
    for (int64_t row = first; row < VS_MIN(first + job->task_rows, job->rows->stored.rows); row++)
        encode(job, &work, row, job->to + (size_t)(row - job->first) * vs_sketch_stride(dim));
}

void vs_sketch_rows(const voisin_device *device, const vs_rows *rows, int64_t first,
                    const void *header, uint8_t *to, void *scratch)
{
    sketch_job job = {.kernels = vs_graph_kernels_of(vs_level_of(device)),
                      .rows = rows,
                      .header = header,
                      .first = first,
                      .task_rows = vs_task_items(rows->stored.cols),
                      .scratch = scratch};
    job.to = to;
    vs_pool_run(vs_cpu_pool(device), vs_div_up(rows->stored.rows - first, job.task_rows),
                sketch_task, &job);
}

vs_sketch_query vs_sketch_query_of(const vs_level *level, const vs_rows *rows, vs_row query,
                                   void *scratch)
{
    const vs_graph_kernels *kernels = vs_graph_kernels_of(level);
    const sketch_header *header = rows->graph.sketches->address;
    sketch_work work = work_in(scratch, rows->stored.cols);
    vs_sketch_query made = {(const uint8_t *)header + vs_sketch_header_bytes(work.dim),
                            vs_sketch_stride(work.dim), work.depth, .codes = work.codes,
                            .slope = 1 / (header->unit * header->unit)};
    bool l2 = rows->metric == VOISIN_METRIC_L2, ip = rows->metric == VOISIN_METRIC_IP;
    double gain = read_values(&work, query, ip ? header->norm : row_length(rows));
    if (!l2) {
        double undo = !ip ? 1 : gain > 0 ? 1 / gain : 0;
        made.slope *= undo;
        made.intercept =
            -undo * vs_dot(vs_doubles(work.values), vs_doubles(header->centre), work.dim);
    }
    find_residual(kernels, header, &work);
    float square = kernels->dot(work.residual, work.residual, work.depth);
    if (l2) {
        made.intercept = made.slope * square;
        made.slope *= 2;
    }

    made.step = kernels->quantise(work.residual, work.depth, work.codes, &made.sum);
    made.factors = (size_t)work.depth / 2;
    made.lead = made.factors - VS_SKETCH_BLOCK / 2;
    made.norm = sqrtf(square);
    return made;
}

/* After the rotation, any of the dimensions are a fair sample of them all. */
vs_sketch_query vs_sketch_query_shortened(const vs_sketch_query *query, float *error)
{
    vs_sketch_query made = *query;
    *error = 0;
    if (query->depth / 2 < SHORT_DEPTH)
        return made;
    made.depth = SHORT_DEPTH;
    made.lead = SHORT_DEPTH / 2;
    made.step *= (float)query->depth / SHORT_DEPTH;
    made.sum = 0;
    for (int j = 0; j < SHORT_DEPTH; j++)
        made.sum += query->codes[j];
    *error = query->norm * sqrtf(1.0f / SHORT_DEPTH - 1 / (float)query->depth);
    return made;
}
