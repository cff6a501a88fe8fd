/* The CPU's `store`, which converts rows of any type to float32 or float64, and finds the rows that
 * are not finite. */
#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "base/type.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/exact.h"

/* A row that is only checked is converted this many elements at a time, on the stack. */
#define PIECE 128
/* Values are checked after each this many are copied, while they are in the L1 cache. */
#define CACHED_VALUES 4096

typedef struct store_job {
    const vs_level *level;
    const voisin_array *from, *to;
    _Atomic uint32_t *first_bad, *first_rounded; /* `first_rounded` may be NULL. */
    int64_t number;
    int64_t task_rows;
} store_job;

static bool convert(voisin_type type, const void *from, int64_t count, float *restrict to)
{
    switch (type) {
    case VOISIN_TYPE_F32:
        memcpy(to, from, (size_t)count * sizeof *to);
        break;
    case VOISIN_TYPE_F64:
        for (int64_t j = 0; j < count; j++)
            to[j] = (float)((const double *)from)[j];
        break;
    case VOISIN_TYPE_F16:
        for (int64_t j = 0; j < count; j++)
            to[j] = vs_f16_to_float(((const uint16_t *)from)[j]);
        break;
    case VOISIN_TYPE_BF16:
        for (int64_t j = 0; j < count; j++)
            to[j] = vs_bf16_to_float(((const uint16_t *)from)[j]);
        break;
    case VOISIN_TYPE_U8:
        for (int64_t j = 0; j < count; j++)
            to[j] = ((const uint8_t *)from)[j];
        break;
    default:
        for (int64_t j = 0; j < count; j++)
            to[j] = ((const int8_t *)from)[j];
    }
    return vs_check_finite(to, count);
}

bool vs_row_to_f32(const voisin_array *from, int64_t row, float *to)
{
    return convert(from->type, vs_row_at(from, row), from->cols, to);
}

bool vs_row_to_f64(const voisin_array *from, int64_t row, double *to)
{
    const void *values = vs_row_at(from, row);
    if (from->type == VOISIN_TYPE_F64) {
        memcpy(to, values, (size_t)from->cols * sizeof *to);
    } else if (from->type == VOISIN_TYPE_F32) {
        for (int64_t j = 0; j < from->cols; j++) {
            float value; /* A mapped row may start at any byte. */
            memcpy(&value, (const char *)values + (size_t)j * sizeof value, sizeof value);
            to[j] = value;
        }
    } else {
        for (int64_t j = 0; j < from->cols; j++)
            to[j] = vs_type_load(from->type, values, j);
    }
    int bad = 0;
    for (int64_t j = 0; j < from->cols; j++)
        bad |= !(fabsf((float)to[j]) <= FLT_MAX);
    return !bad;
}

static bool fits_f32(const double *values, int64_t count)
{
    int changed = 0;
    for (int64_t j = 0; j < count; j++)
        changed |= (float)values[j] != values[j];
    return !changed;
}

bool vs_row_is_finite(const voisin_array *from, int64_t row)
{
    const char *values = vs_row_at(from, row);
    if (from->type == VOISIN_TYPE_F32)
        return vs_check_finite((const float *)values, from->cols);
    size_t size = voisin_type_size(from->type);
    for (int64_t j = 0; j < from->cols; j += PIECE) {
        float piece[PIECE];
        if (!convert(from->type, values + (size_t)j * size, VS_MIN(PIECE, from->cols - j), piece))
            return false;
    }
    return true;
}

static bool store_row(const store_job *job, int64_t row)
{
    if (!job->to || job->to->type == VOISIN_TYPE_NONE)
        return vs_row_is_finite(job->from, row);
    if (job->to->type == VOISIN_TYPE_F64)
        return vs_row_to_f64(job->from, row, vs_row_at(job->to, row));
    return vs_row_to_f32(job->from, row, vs_row_at(job->to, row));
}

static bool is_packed_f32(const voisin_array *array)
{
    return array->type == VOISIN_TYPE_F32 && array->stride == vs_array_row_bytes(array);
}

/* The short way for packed float32 rows. Returns false if they are others, or are not all finite.
 */
static bool store_together(const store_job *job, int64_t first, int64_t end)
{
    bool copies = job->to && job->to->type != VOISIN_TYPE_NONE;
    if (!is_packed_f32(job->from) || (copies && !is_packed_f32(job->to)))
        return false;
    const float *from = vs_row_at(job->from, first);
    int64_t total = (end - first) * job->from->cols;
    if (!copies)
        return job->level->all_finite(from, total);
    float *to = vs_row_at(job->to, first);
    for (int64_t at = 0; at < total; at += CACHED_VALUES) {
        int64_t count = VS_MIN(CACHED_VALUES, total - at);
        memmove(to + at, from + at, (size_t)count * sizeof *to);
        if (!job->level->all_finite(to + at, count))
            return false;
    }
    return true;
}

static void store_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const store_job *job = context;
    int64_t first = task * job->task_rows, end = VS_MIN(first + job->task_rows, job->from->rows);
    if (store_together(job, first, end))
        return;
    for (int64_t row = first; row < end; row++) {
        if (!store_row(job, row))
            vs_lower_word(job->first_bad, (uint32_t)(job->number + row));
        if (job->first_rounded && !fits_f32(vs_row_at(job->from, row), job->from->cols))
            vs_lower_word(job->first_rounded, (uint32_t)(job->number + row));
    }
}

voisin_status vs_cpu_store(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                           voisin_range first_bad, int64_t number)
{
    _Atomic uint32_t *words = vs_range_address(first_bad);
    bool compares = first_bad.size > sizeof *words && from->type == VOISIN_TYPE_F64;
    store_job job = {
        vs_level_of(stream->device),  from, to, words, compares ? words + 1 : NULL, number,
        8 * vs_task_items(from->cols)};
    vs_pool_run(vs_cpu_pool(stream->device), vs_div_up(from->rows, job.task_rows), store_task,
                &job);
    return VOISIN_OK;
}
