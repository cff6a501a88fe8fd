#include "index/clouds.h"

#include <inttypes.h>

#include "arrays/transfer.h"
#include "base/alloc.h"
#include "base/checked.h"
#include "index/multi/workers.h"
#include "runtime/device.h"
#include "runtime/stream.h"

voisin_status vs_clouds_check(voisin_device *device, int64_t clouds, const voisin_array *offsets,
                              const char *name, vs_cloud_batch *batch)
{
    int64_t rows = batch->points.array.rows;
    batch->name = name;
    int64_t named = vs_array_absent(offsets) || offsets->rows < 1 ? clouds : offsets->rows - 1;
    if (named < 0 || named > VS_MAX_CLOUD_ROWS)
        return vs_fail(VOISIN_ERROR_INVALID, "%" PRId64 " clouds; a batch has from 0 to %d", named,
                       VS_MAX_CLOUD_ROWS);
    if (vs_array_absent(offsets)) {
        batch->count = VS_MAX(clouds, 1);
        if (rows % batch->count)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "%" PRId64 " rows are not %" PRId64 " clouds of one size", rows, clouds);
        return VOISIN_OK;
    }
    if (clouds)
        return vs_fail(VOISIN_ERROR_INVALID, "give either clouds or %s, not both", name);
    VS_TRY(vs_operand_ids(device, offsets, name, &batch->offsets));
    batch->count = offsets->rows - 1;
    if (batch->count < (rows > 0))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: there are %" PRId64
                       "; give each cloud's first row, and then the number "
                       "of rows",
                       name, offsets->rows);
    return VOISIN_OK;
}

static voisin_status read_offsets(voisin_stream *stream, vs_cloud_batch *batch)
{
    VS_TRY(vs_ids_to_host(stream->device, stream, batch->offsets, &batch->bounds));
    const int64_t *bounds = batch->bounds;
    int64_t rows = batch->points.array.rows;
    if (bounds[0] != 0 || bounds[batch->count] != rows)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "%s: they run from %" PRId64 " to %" PRId64
                       "; they must run from 0 to the number of rows, %" PRId64,
                       batch->name, bounds[0], bounds[batch->count], rows);
    for (int64_t i = 1; i <= batch->count; i++) {
        if (bounds[i] < bounds[i - 1])
            return vs_fail(VOISIN_ERROR_INVALID,
                           "%s: element %" PRId64 " is %" PRId64
                           ", which is below the one before it, %" PRId64,
                           batch->name, i, bounds[i], bounds[i - 1]);
    }
    return VOISIN_OK;
}

static bool is_unread(const vs_cloud_batch *batch)
{
    return batch && batch->offsets.array.type && !batch->bounds;
}

int64_t vs_clouds_row(const vs_cloud_batch *batch, int64_t cloud)
{
    if (batch->bounds)
        return batch->bounds[cloud];
    int64_t rows = batch->points.array.rows;
    return cloud == batch->count ? rows : rows / batch->count * cloud;
}

vs_operand vs_clouds_points(const vs_cloud_batch *batch, vs_cloud_part part)
{
    int64_t first = vs_clouds_row(batch, part.first);
    int64_t count = vs_clouds_row(batch, part.first + part.count) - first;
    return vs_operand_for(part.stream->device, vs_operand_slice(batch->points, first, count));
}

vs_clouds vs_clouds_shape(const vs_cloud_batch *batch, vs_cloud_part part, voisin_type type)
{
    vs_clouds clouds = {.points = vs_array_shape(type, batch->points.array.cols),
                        .count = part.count,
                        .unread = is_unread(batch)};
    clouds.points.rows = vs_clouds_points(batch, part).array.rows;
    clouds.largest = clouds.unread ? clouds.points.rows : clouds.points.rows / part.count;
    for (int64_t i = part.first; batch->bounds && i < part.first + part.count; i++)
        clouds.largest = VS_MAX(clouds.largest, batch->bounds[i + 1] - batch->bounds[i]);
    if (batch->offsets.array.type)
        clouds.offsets = vs_array_shape(VOISIN_TYPE_I64, 1);
    return clouds;
}

/* Runs the clouds of `whole` in parts. A part that will not do is halved, and the one after a
 * success is twice as long, so a few large clouds do not break up the small ones around them. */
static voisin_status run_in_parts(const vs_cloud_job *job, vs_cloud_part whole)
{
    bool divisible = !is_unread(job->batches[0]) && !is_unread(job->batches[1]);
    vs_cloud_part part = whole;
    for (int64_t end = whole.first + whole.count; part.first < end;) {
        part.count = VS_MIN(part.count, end - part.first);
        part.progress =
            vs_progress_part(&whole.progress, part.first - whole.first, part.count, whole.count);
        bool can_halve = divisible && part.count > 1;
        if (!can_halve || job->suits(job->context, part)) {
            voisin_status status = job->run(job->context, part);
            if (status == VOISIN_OK) {
                part.first += part.count;
                part.count *= 2;
                continue;
            }
            if (status != VOISIN_ERROR_MEMORY || !can_halve)
                return status;
        }
        part.count /= 2;
    }
    return VOISIN_OK;
}

typedef struct shared_job {
    const vs_cloud_job *job;
    voisin_device *device;
    int members;
} shared_job;

/* The first cloud of a member. Members get about equal numbers of rows. */
static int64_t first_of_member(const shared_job *shared, int member)
{
    const vs_cloud_batch *batch = shared->job->batches[0];
    if (member == shared->members)
        return batch->count;
    int64_t row = batch->points.array.rows * member / shared->members, cloud = 0;
    while (vs_clouds_row(batch, cloud) < row)
        cloud++;
    return cloud;
}

static voisin_status run_member(void *context, int member, const vs_progress *progress)
{
    const shared_job *shared = context;
    voisin_device *device = shared->device;
    for (int i = 0; i < member; i++)
        device = device->next;
    vs_cloud_part part = {.first = first_of_member(shared, member), .progress = *progress};
    part.count = first_of_member(shared, member + 1) - part.first;
    VS_TRY(voisin_stream_create(device, &part.stream));
    voisin_status status = vs_stream_finish(part.stream, run_in_parts(shared->job, part));
    voisin_stream_release(part.stream);
    return status;
}

static voisin_status run_on_members(const vs_cloud_job *job, voisin_stream *stream)
{
    shared_job shared = {job, stream->device, 0};
    vs_member_set members = 0;
    for (const voisin_device *member = stream->device; member; member = member->next)
        members |= (vs_member_set)1 << shared.members++;
    VS_TRY(voisin_stream_synchronize(stream));
    VS_TRY(vs_workers_run(members, run_member, &shared, &job->progress));
    return vs_progress_report(&job->progress, NULL, 1, 1);
}

static bool only_enqueues(const voisin_device *device, const vs_cloud_job *job)
{
    bool enqueues =
        job->stream && !device->next && !job->uses_host && !job->progress.callback.report;
    for (size_t i = 0; i < VS_COUNT(job->batches) && job->batches[i]; i++)
        enqueues &= !job->batches[i]->points.on_host && !job->batches[i]->offsets.on_host;
    return enqueues;
}

static voisin_status run_job(const vs_cloud_job *job, voisin_stream *stream, bool reads_offsets)
{
    for (size_t i = 0; i < VS_COUNT(job->batches) && job->batches[i]; i++) {
        if (reads_offsets && job->batches[i]->offsets.array.type)
            VS_TRY(read_offsets(stream, job->batches[i]));
    }
    vs_cloud_part whole = {0, job->batches[0]->count, stream, job->progress};
    return stream->device->next && whole.count > 1 ? run_on_members(job, stream)
                                                   : run_in_parts(job, whole);
}

voisin_status vs_clouds_run(voisin_device *device, const vs_cloud_job *job)
{
    bool enqueues = only_enqueues(device, job);
    bool never_waits = enqueues && job->unchecked && vs_kernels_of(device)->clouds->takes_any_input;
    VS_TRY(never_waits ? vs_device_owns(device, job->stream->device, "the stream")
                       : vs_stream_check(device, job->stream));
    voisin_stream *stream = NULL;
    VS_TRY(vs_stream_obtain(device, job->stream, &stream));
    voisin_status status = run_job(job, stream, !never_waits);
    if (status != VOISIN_OK || !enqueues)
        status = vs_stream_finish(stream, status);
    vs_stream_return(stream, job->stream);
    for (size_t i = 0; i < VS_COUNT(job->batches) && job->batches[i]; i++)
        free(job->batches[i]->bounds);
    return status;
}

voisin_status vs_stage_array(vs_staging *staging, voisin_type type, int64_t rows, int64_t cols,
                             voisin_array *out)
{
    VS_TRY(vs_array_create(staging->stream, type, rows, cols, out));
    staging->buffers[staging->count++] = out->buffer;
    return VOISIN_OK;
}

voisin_status vs_stage_scratch(vs_staging *staging, size_t bytes, voisin_range *out)
{
    VS_TRY(vs_buffer_pooled(staging->stream, bytes, &staging->buffers[staging->count]));
    *out = vs_range_all(staging->buffers[staging->count++]);
    return VOISIN_OK;
}

voisin_status vs_stage_column(vs_staging *staging, vs_operand column, voisin_array *out)
{
    column = vs_operand_for(staging->stream->device, column);
    *out = column.array;
    if (!column.on_host && column.array.stride == sizeof(int64_t))
        return VOISIN_OK;
    VS_TRY(vs_stage_array(staging, VOISIN_TYPE_I64, column.array.rows, 1, out));
    return vs_operand_copy(staging->stream, vs_operand_own(*out), column);
}

/* The kernels' offsets count from the part's first row. */
static voisin_status stage_offsets(vs_staging *staging, const vs_cloud_batch *batch,
                                   vs_cloud_part part, voisin_array *out)
{
    if (part.count == batch->count)
        return vs_stage_column(staging, batch->offsets, out);
    VS_TRY(vs_stage_array(staging, VOISIN_TYPE_I64, part.count + 1, 1, out));
    int64_t *moved = vs_calloc((size_t)out->rows, sizeof *moved);
    if (!moved)
        return VOISIN_ERROR_MEMORY;
    for (int64_t i = 0; i <= part.count; i++)
        moved[i] = batch->bounds[part.first + i] - batch->bounds[part.first];
    voisin_status status = vs_array_write(staging->stream, *out, moved);
    free(moved);
    return status;
}

voisin_status vs_stage_clouds(vs_staging *staging, const vs_cloud_batch *batch, vs_cloud_part part,
                              bool check, vs_clouds *clouds)
{
    if (batch->offsets.array.type)
        VS_TRY(stage_offsets(staging, batch, part, &clouds->offsets));
    vs_operand points = vs_clouds_points(batch, part);
    int64_t number = vs_clouds_row(batch, part.first);
    if (points.array.rows == 0)
        return VOISIN_OK;
    if (!points.on_host && points.array.type == clouds->points.type) {
        clouds->points = points.array;
        if (check && vs_kernels_of(staging->stream->device)->clouds->takes_any_input)
            return vs_queued_check_begin(staging->stream, points, number, &staging->check);
        return check ? vs_rows_store(staging->stream, points, &(voisin_array){0}, number)
                     : VOISIN_OK;
    }
    VS_TRY(vs_stage_array(staging, clouds->points.type, points.array.rows, points.array.cols,
                          &clouds->points));
    return check ? vs_rows_store(staging->stream, points, &clouds->points, number)
                 : vs_rows_convert(staging->stream, points, &clouds->points);
}

voisin_status vs_stage_output(vs_staging *staging, vs_operand output, voisin_array *out)
{
    *out = output.array;
    return output.on_host ? vs_stage_array(staging, out->type, out->rows, out->cols, out)
                          : VOISIN_OK;
}

voisin_status vs_stage_deliver(vs_staging *staging, vs_operand output, voisin_array staged)
{
    return output.on_host ? vs_operand_copy(staging->stream, output, vs_operand_own(staged))
                          : VOISIN_OK;
}

voisin_status vs_staging_end(vs_staging *staging, voisin_status status)
{
    while (staging->count)
        voisin_buffer_release(staging->buffers[--staging->count], staging->stream);
    return staging->check.type ? vs_queued_check_end(staging->stream, &staging->check, status)
                               : status;
}
