/* The CPU's vs_grid_kernels table, and its operations on single rows: rotating, encoding and
 * decoding. */
#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/grid_cpu.h"

/* A loop over rows. It has one of `rotate` and `coding`. */
typedef struct coding_job {
    void (*convert)(const struct coding_job *job, int64_t row);
    const vs_grid_floats *floats;
    const vs_rotate *rotate;
    const vs_grid_coding *coding;
    int64_t rows, task_rows;
} coding_job;

static void coding_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const coding_job *job = context;
    int64_t end = VS_MIN((task + 1) * job->task_rows, job->rows);
    for (int64_t row = task * job->task_rows; row < end; row++)
        job->convert(job, row);
}

static voisin_status run(const voisin_stream *stream, const voisin_array *values, coding_job job)
{
    job.floats = vs_level_of(stream->device)->grid->floats;
    job.rows = values->rows;
    job.task_rows = vs_task_items(values->cols);
    vs_pool_run(vs_cpu_pool(stream->device), vs_div_up(job.rows, job.task_rows), coding_task, &job);
    return VOISIN_OK;
}

/* `from` may be `to`. */
static void scale_row(vs_reals from, double gain, int dim, float *to)
{
    if (from.f64) {
        for (int j = 0; j < dim; j++)
            to[j] = (float)(((const double *)from.values)[j] * gain);
        return;
    }
    if (from.values != to)
        memcpy(to, from.values, (size_t)dim * sizeof *to);
    for (int j = 0; gain != 1 && j < dim; j++)
        to[j] = (float)(to[j] * gain);
}

/* The largest power of two that is at most the largest magnitude, or 1 if that is 0. */
static double unit_of(vs_reals values, int dim)
{
    double peak = 0;
    for (int j = 0; j < dim; j++) {
        double size = fabs(vs_real_at(values, j));
        peak = size > peak ? size : peak;
    }
    return peak > 0 ? ldexp(1, ilogb(VS_MAX(peak, DBL_MIN))) : 1;
}

double vs_grid_read_query(const vs_level *level, const vs_scan *scan, int64_t q, float *to)
{
    vs_grid grid = scan->rows->grid;
    if (!vs_row_to_f32(&scan->queries, q, to))
        return 0;
    vs_reals values = scan->queries.type == VOISIN_TYPE_F64
                          ? vs_doubles(vs_row_at(&scan->queries, q))
                          : vs_floats(to);
    double unit =
        scan->rows->metric == VOISIN_METRIC_IP && !grid.plain ? unit_of(values, grid.dim) : 1;
    scale_row(values,
              scan->rows->metric == VOISIN_METRIC_COSINE
                  ? vs_inverse_norm(vs_square(values, grid.dim))
                  : 1 / unit,
              grid.dim, to);
    level->grid->floats->rotate(grid, false, to);
    return unit;
}

static void rotate_row(const coding_job *job, int64_t row)
{
    const vs_rotate *rotate = job->rotate;
    int dim = rotate->grid.dim;
    vs_reals from = {vs_row_at(&rotate->from, row), rotate->from.type == VOISIN_TYPE_F64};
    float *to = vs_row_at(&rotate->to, row);
    scale_row(from, rotate->unit ? vs_inverse_norm(vs_square(from, dim)) : 1, dim, to);
    job->floats->rotate(rotate->grid, rotate->inverse, to);
}

static const float *origin_of(const vs_grid_coding *coding, int64_t row)
{
    return vs_row_at(&coding->origins, ((const int32_t *)coding->labels.data)[row]);
}

static void encode_row(const coding_job *job, int64_t row)
{
    const vs_grid_coding *coding = job->coding;
    bool in_range = job->floats->encode(coding->grid, coding->metric == VOISIN_METRIC_L2,
                                        vs_row_at(&coding->values, row), origin_of(coding, row),
                                        vs_row_at(&coding->codes, row));
    if (!in_range && coding->first_bad.buffer)
        vs_lower_word(vs_host_address(coding->first_bad), (uint32_t)row);
}

static void decode_row(const coding_job *job, int64_t i)
{
    const vs_grid_coding *coding = job->coding;
    int64_t row =
        coding->indices.type == VOISIN_TYPE_NONE ? i : ((const int32_t *)coding->indices.data)[i];
    const uint32_t *words = vs_row_at(&coding->codes, row);
    const uint32_t *factors = words + vs_grid_words(coding->grid);
    const float *origin = origin_of(coding, row);
    float along = vs_grid_subtracts(coding->grid, coding->metric == VOISIN_METRIC_L2)
                      ? 1
                      : vs_float_from_bits(factors[0]);
    float scale = vs_grid_scale(factors[1]), *values = vs_row_at(&coding->values, i);
    int bits = coding->grid.bits, top = (1 << bits) - 1, dim = coding->grid.dim;
    for (int j = 0; j < dim; words++) {
        for (int shift = 0; shift < 8; shift += bits) {
            for (int byte = 0; byte < 32 && j < dim; byte += 8, j++) {
                int code = (int)(*words >> (byte + shift) & (uint32_t)top);
                values[j] = along * origin[j] + scale * (float)(2 * code - top);
            }
        }
    }
}

static voisin_status rotate_rows(voisin_stream *stream, const vs_rotate *rotate)
{
    return run(stream, &rotate->to, (coding_job){.convert = rotate_row, .rotate = rotate});
}

static voisin_status encode_rows(voisin_stream *stream, const vs_grid_coding *coding)
{
    return run(stream, &coding->values, (coding_job){.convert = encode_row, .coding = coding});
}

static voisin_status decode_rows(voisin_stream *stream, const vs_grid_coding *coding)
{
    return run(stream, &coding->values, (coding_job){.convert = decode_row, .coding = coding});
}

const vs_grid_kernels vs_cpu_grid = {
    .rotate = rotate_rows,
    .encode = encode_rows,
    .decode = decode_rows,
    .lists = {vs_cpu_grid_lists_bytes,
              vs_cpu_grid_lists_build,
              {vs_cpu_grid_scan_bytes, vs_cpu_grid_scan}},
    .rerank_bytes = vs_cpu_grid_rerank_bytes,
    .rerank = vs_cpu_grid_rerank,
};
