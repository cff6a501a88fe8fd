/* The public call that writes vector files and search results. It writes several outputs as one
 * transaction: all are checked, then all are written, and only then do they replace older files. */
#include <voisin/file.h>

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "io/failure.h"
#include "io/overwrite.h"
#include "io/vectors/format.h"

/* An unnamed file holds a descriptor until the end of the call, and descriptors are limited. So
 * only this many outputs are unnamed files, and the rest get hidden names. */
#define MAX_KEPT_OPEN 64

typedef struct write_job {
    const voisin_output *output;
    const vs_vector_format *format;
    voisin_type type; /* The element type in the file. */
    vs_atomic_file target;
} write_job;

static voisin_status check_array(const voisin_array *array, const char *name, bool check_only)
{
    size_t size = voisin_type_size(array->type);
    if (size == 0)
        return vs_fail(VOISIN_ERROR_INVALID, "`%s` is %s", name, voisin_type_name(array->type));
    size_t packed = vs_size_mul((size_t)array->cols, size);
    if (array->rows < 0 || array->cols < 1 ||
        vs_size_mul((size_t)array->rows, VS_MAX(packed, array->stride)) > VS_SIZE_LIMIT)
        return vs_fail(VOISIN_ERROR_INVALID, "`%s` cannot be %" PRId64 " x %" PRId64, name,
                       array->rows, array->cols);
    if (array->buffer || (!array->data && array->rows > 0 && !check_only))
        return vs_fail(VOISIN_ERROR_INVALID, "`%s` must point to host memory", name);
    if ((array->stride && array->stride < packed) || array->stride % size ||
        (uintptr_t)array->data % size)
        return vs_fail(VOISIN_ERROR_INVALID, "the rows of `%s` overlap or are not aligned", name);
    return VOISIN_OK;
}

static voisin_status check_arrays(const voisin_output *output, bool check_only)
{
    const voisin_array *rows = &output->rows;
    const voisin_array *distances = &output->distances;
    VS_TRY(check_array(rows, "rows", check_only));
    if (distances->type == VOISIN_TYPE_NONE)
        return VOISIN_OK;
    if (rows->type != VOISIN_TYPE_I64 || distances->type != VOISIN_TYPE_F32 ||
        distances->rows != rows->rows || distances->cols != rows->cols)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "`distances` must be float32, beside int64 `rows` of the same shape");
    return check_array(distances, "distances", check_only);
}

static voisin_status check_offsets(const write_job *job, bool check_only)
{
    const voisin_output *output = job->output;
    const voisin_array *offsets = &output->offsets;
    if (offsets->type == VOISIN_TYPE_NONE)
        return VOISIN_OK;
    VS_TRY(check_array(offsets, "offsets", check_only));
    if (job->format->write != vs_csv_write || output->distances.type == VOISIN_TYPE_NONE ||
        output->rows.cols != 1 || offsets->type != VOISIN_TYPE_I64 || offsets->rows < 1 ||
        offsets->cols != 1 || offsets->stride > sizeof(int64_t))
        return vs_fail(VOISIN_ERROR_INVALID, "`offsets` must be a packed int64 column, beside one "
                                             "column of ids and one of distances, for a CSV table");
    const int64_t *values = offsets->data;
    for (int64_t i = 0; i < offsets->rows && !check_only; i++)
        if ((i == 0 ? values[i] != 0 : values[i] < values[i - 1]) ||
            (i == offsets->rows - 1 && values[i] != output->rows.rows))
            return vs_fail(VOISIN_ERROR_INVALID, "`offsets` must rise from 0 to the number of ids");
    return VOISIN_OK;
}

static voisin_status check_ids_fit(const voisin_array *ids, const char *extension)
{
    for (int64_t row = 0; row < ids->rows; row++) {
        const int64_t *values = (const void *)vs_array_row(ids, row);
        for (int64_t col = 0; col < ids->cols; col++)
            if (values[col] < INT32_MIN || values[col] > INT32_MAX)
                return vs_fail(VOISIN_ERROR_INVALID,
                               "row %" PRId64 ": id %" PRId64
                               " does not fit the 32 bits of .%s; use .npy or .csv",
                               row, values[col], extension);
    }
    return VOISIN_OK;
}

static voisin_status prepare(write_job *job, bool check_only)
{
    const voisin_output *output = job->output;
    const voisin_array *rows = &output->rows;
    VS_TRY(check_arrays(output, check_only));
    if (output->stream) {
        job->target.in_place = true;
    } else {
        VS_TRY(vs_atomic_file_find(&job->target, output->path));
        job->format = vs_format_of(output->path);
    }
    if (!job->format && job->target.in_place)
        job->format = vs_format_of(".csv");
    if (!job->format || !vs_format_holds(job->format, rows->type))
        return vs_fail(VOISIN_ERROR_INVALID, "the extension must name a format for %s values: %s",
                       voisin_type_name(rows->type), vs_format_list(rows->type).text);
    VS_TRY(vs_refuse_overwriting_index(&job->target));
    VS_TRY(check_offsets(job, check_only));

    bool fixed_type = job->format->type != VOISIN_TYPE_NONE;
    job->type = fixed_type ? job->format->type : rows->type;
    if (fixed_type &&
        (rows->cols > INT32_MAX || (job->format->write == vs_bin_write && rows->rows > UINT32_MAX)))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the shape %" PRId64 " x %" PRId64
                       " does not fit the 32 bits of .%s; use .npy",
                       rows->rows, rows->cols, job->format->extension);
    if (job->type != rows->type && !check_only)
        return check_ids_fit(rows, job->format->extension);
    return VOISIN_OK;
}

static voisin_status prepare_all(write_job *jobs, const voisin_write_params *params)
{
    for (size_t i = 0; i < params->output_count; i++) {
        const char *path = params->outputs[i].path;
        jobs[i].output = &params->outputs[i];
        VS_TRY(vs_name_failure(path, prepare(&jobs[i], params->check_only)));
        for (size_t j = 0; j < i; j++)
            if (vs_atomic_file_same(&jobs[j].target, &jobs[i].target))
                return vs_fail(VOISIN_ERROR_INVALID, "%s and %s are the same file",
                               params->outputs[j].path, path);
    }
    return VOISIN_OK;
}

static voisin_status encode(write_job *job, vs_sink *sink, size_t index, size_t count)
{
    const voisin_output *output = job->output;
    if (!output->stream)
        VS_TRY(vs_atomic_file_open(&job->target, index < MAX_KEPT_OPEN));
    sink->stream = output->stream ? output->stream : job->target.stream;
    sink->share = 1 / ((double)count * (double)VS_MAX(output->rows.rows, 1));
    job->format->write(sink, output, job->type);
    vs_sink_flush(sink);
    VS_TRY(sink->status);
    return output->stream ? VOISIN_OK : vs_atomic_file_sync(&job->target);
}

static voisin_status write_all(write_job *jobs, size_t count, vs_sink *sink)
{
    /* Streams, pipes and devices cannot be undone, so they are written after all the regular
     * files. */
    for (int in_place = 0; in_place <= 1; in_place++)
        for (size_t i = 0; i < count; i++)
            if (jobs[i].target.in_place == in_place)
                VS_TRY(vs_name_failure(jobs[i].output->path, encode(&jobs[i], sink, i, count)));
    for (size_t i = 0; i < count; i++)
        VS_TRY(vs_name_failure(jobs[i].output->path,
                               vs_atomic_file_publish(&jobs[i].target, i + 1 < count)));
    return VOISIN_OK;
}

static voisin_status run(write_job *jobs, const voisin_write_params *params)
{
    vs_sink *sink = vs_calloc(1, sizeof *sink);
    if (!sink)
        return VOISIN_ERROR_MEMORY;
    sink->progress = params->progress;
    vs_signal_mask signals;
    vs_write_signals_block(&signals);
    vs_float_mode environment;
    vs_float_mode_enter(&environment);

    voisin_status status = write_all(jobs, params->output_count, sink);
    for (size_t i = 0; i < params->output_count; i++)
        vs_atomic_file_finish(&jobs[i].target, status == VOISIN_OK);
    for (size_t i = 0; i < params->output_count; i++)
        vs_atomic_file_sync_folder(&jobs[i].target);

    vs_float_mode_leave(&environment);
    vs_write_signals_restore(&signals);
    free(sink);
    return status;
}

voisin_status voisin_file_write(const voisin_write_params *params)
{
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    if (params->output_count == 0)
        return VOISIN_OK;
    VS_REQUIRE(params->outputs);
    for (size_t i = 0; i < params->output_count; i++) {
        const voisin_output *output = &params->outputs[i];
        VS_REQUIRE(output->path);
        VS_REQUIRE_KNOWN(output);
    }
    write_job *jobs = vs_calloc(params->output_count, sizeof *jobs);
    if (!jobs)
        return VOISIN_ERROR_MEMORY;
    voisin_status status = prepare_all(jobs, params);
    if (status == VOISIN_OK && !params->check_only)
        status = run(jobs, params);
    free(jobs);
    return status;
}
