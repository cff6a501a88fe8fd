#include "cluster/groups.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/status.h"

static voisin_range range_of(voisin_array array)
{
    return (voisin_range){array.buffer, array.offset, (size_t)array.rows * array.stride};
}

static vs_group group_args(const vs_groups *groups, voisin_array labels)
{
    return (vs_group){labels, groups->count, range_of(groups->order), range_of(groups->offsets)};
}

static vs_average average_args(const vs_groups *groups, voisin_metric metric, voisin_array points,
                               voisin_array weights, voisin_array means)
{
    return (vs_average){metric, points, range_of(groups->order), range_of(groups->offsets),
                        means,  weights};
}

/* The kernels' size functions look only at shapes and types, so any buffer will do for the arrays.
 */
static size_t scratch_bytes(const vs_groups *groups)
{
    const voisin_device *device = groups->stream->device;
    const vs_kernels *kernels = vs_kernels_of(device);
    voisin_array means =
        vs_array_at(groups->work, 0, groups->points.type, groups->count, groups->points.cols);
    voisin_array column = vs_array_at(groups->work, 0, VOISIN_TYPE_F64, groups->points.rows, 1);
    vs_group sort = group_args(groups, groups->order);
    vs_average rows = average_args(groups, groups->metric, groups->points, groups->weights, means);
    vs_average values =
        average_args(groups, VOISIN_METRIC_L2, column, groups->weights, groups->averages);
    size_t bytes = kernels->average_bytes(device, &rows);
    bytes = VS_MAX(bytes, kernels->average_bytes(device, &values));
    return VS_MAX(bytes, kernels->group_bytes(device, &sort));
}

voisin_status vs_groups_open(vs_groups *groups)
{
    int64_t points = groups->points.rows, count = groups->count;
    size_t end = 0;
    size_t order = vs_size_take(&end, (size_t)points, sizeof(int32_t));
    size_t offsets = vs_size_take(&end, (size_t)count + 1, sizeof(int32_t));
    size_t averages = vs_size_take(&end, (size_t)count, sizeof(double));
    VS_TRY(vs_buffer_pooled(groups->stream, end, &groups->work));
    groups->order = vs_array_at(groups->work, order, VOISIN_TYPE_I32, points, 1);
    groups->offsets = vs_array_at(groups->work, offsets, VOISIN_TYPE_I32, count + 1, 1);
    groups->averages = vs_array_at(groups->work, averages, VOISIN_TYPE_F64, count, 1);
    groups->scratch.size = scratch_bytes(groups);
    VS_TRY(vs_buffer_pooled(groups->stream, groups->scratch.size, &groups->scratch.buffer));
    groups->bounds = vs_calloc((size_t)count + 1, 2 * sizeof *groups->bounds);
    groups->masses = vs_calloc((size_t)count, sizeof *groups->masses);
    return groups->bounds && groups->masses ? VOISIN_OK : VOISIN_ERROR_MEMORY;
}

void vs_groups_close(vs_groups *groups)
{
    voisin_buffer_release(groups->scratch.buffer, groups->stream);
    voisin_buffer_release(groups->work, groups->stream);
    free(groups->bounds);
    free(groups->masses);
}

/* Each group's mean of the values, or 0 if it is empty. */
static voisin_status read_averages(const vs_groups *groups, voisin_array values,
                                   voisin_array weights, double *to)
{
    voisin_stream *stream = groups->stream;
    vs_average average = average_args(groups, VOISIN_METRIC_L2, values, weights, groups->averages);
    VS_TRY(voisin_buffer_fill(stream, range_of(groups->averages), 0));
    VS_TRY(vs_kernels_of(stream->device)->average(stream, &average, groups->scratch));
    return vs_array_read(stream, to, groups->averages);
}

voisin_status vs_groups_sort(vs_groups *groups, voisin_array labels)
{
    int32_t *bounds = groups->bounds, *before = bounds + groups->count + 1;
    size_t bytes = range_of(groups->offsets).size;
    vs_group sort = group_args(groups, labels);
    memcpy(before, bounds, bytes);
    VS_TRY(vs_kernels_of(groups->stream->device)->group(groups->stream, &sort, groups->scratch));
    VS_TRY(vs_array_read(groups->stream, bounds, groups->offsets));
    groups->resized = memcmp(before, bounds, bytes) != 0;
    if (groups->weights.type)
        VS_TRY(read_averages(groups, groups->weights, (voisin_array){0}, groups->masses));
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int64_t i = 0; i < groups->count; i++)
        groups->masses[i] =
            (groups->weights.type ? groups->masses[i] : 1) * (bounds[i + 1] - bounds[i]);
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}

voisin_status vs_groups_average(const vs_groups *groups, voisin_array means)
{
    vs_average average =
        average_args(groups, groups->metric, groups->points, groups->weights, means);
    return vs_kernels_of(groups->stream->device)
        ->average(groups->stream, &average, groups->scratch);
}

/* The sum is made from the groups' means, so that only one value for each group comes to the host.
 */
voisin_status vs_groups_sum(const vs_groups *groups, voisin_array values, double *sum)
{
    double *averages = vs_calloc((size_t)groups->count, sizeof *averages);
    voisin_status status =
        averages ? read_averages(groups, values, groups->weights, averages) : VOISIN_ERROR_MEMORY;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    *sum = 0;
    for (int64_t i = 0; i < groups->count && status == VOISIN_OK; i++)
        *sum += averages[i] * groups->masses[i];
    vs_float_mode_leave(&callers);
    free(averages);
    return status;
}
