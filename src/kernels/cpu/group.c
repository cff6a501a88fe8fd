/* The CPU's `tally`, `group` and `average`: counting and sorting rows by label, and finding the
 * mean of each label's points.
 *
 * For the means, the sorted points are cut into chunks of a fixed length, so that the order of the
 * additions does not depend on the number of threads. A first step finishes the groups that lie
 * within one chunk, and leaves partial sums for the others. A second step adds up each remaining
 * group's partial sums, in order. */
#include "base/checked.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/exact.h"

#define CHUNK_POINTS 256
#define FETCH_AHEAD 8

typedef struct average_job {
    const vs_average *average;
    const int32_t *order, *offsets;
    int64_t count, chunks, task_chunks;
    /* [chunk][2][dim + 1]: the partial sums of the group that began before the chunk, and of the
     * last group that begins in it. Element `dim` is the sum of the weights. */
    double *sums;
} average_job;

void vs_sort_by_label(const int32_t *labels, int64_t first, int64_t count, int64_t groups,
                      int32_t *order, int32_t *offsets)
{
    memset(offsets, 0, (size_t)(groups + 1) * sizeof *offsets);
    for (int64_t i = first; i < first + count; i++)
        offsets[labels[i]]++;
    for (int64_t group = 1; group <= groups; group++)
        offsets[group] += offsets[group - 1];
    for (int64_t i = first + count - 1; i >= first; i--)
        order[--offsets[labels[i]]] = (int32_t)i;
}

voisin_status vs_cpu_tally(voisin_stream *stream, const vs_tally *tally)
{
    (void)stream;
    const int32_t *labels = tally->labels.data;
    const uint32_t *among = vs_set_words(tally->among);
    int32_t *sizes = vs_host_address(tally->sizes);
    for (int64_t first = 0; first < tally->labels.rows; first += 32) {
        uint32_t bits = UINT32_MAX >> VS_MAX(first + 32 - tally->labels.rows, 0);
        for (bits &= among ? among[first / 32] : bits; bits; bits &= bits - 1)
            sizes[labels[first + __builtin_ctz(bits)]]++;
    }
    return VOISIN_OK;
}

size_t vs_cpu_group_bytes(const voisin_device *device, const vs_group *group)
{
    (void)device, (void)group;
    return 0;
}

voisin_status vs_cpu_group(voisin_stream *stream, const vs_group *group, voisin_range scratch)
{
    (void)stream, (void)scratch;
    vs_sort_by_label(group->labels.data, 0, group->labels.rows, group->groups,
                     vs_host_address(group->order), vs_host_address(group->offsets));
    return VOISIN_OK;
}

size_t vs_cpu_average_bytes(const voisin_device *device, const vs_average *average)
{
    (void)device;
    size_t end = 0;
    vs_size_take(&end, (size_t)vs_div_up(average->points.rows, CHUNK_POINTS),
                 2 * (size_t)(average->points.cols + 1) * sizeof(double));
    return end;
}

static double *sum_of(const average_job *job, int64_t chunk, bool begun_here)
{
    return job->sums + (2 * chunk + begun_here) * (job->average->points.cols + 1);
}

/* The group that this position of `order` belongs to. */
static int64_t group_at(const average_job *job, int64_t position)
{
    int64_t low = 0, high = job->average->means.rows;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (job->offsets[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

VS_INLINE void add_values(vs_reals values, int64_t dim, bool unit, double weight,
                          double *restrict sum)
{
    double gain = unit ? weight * vs_inverse_norm(vs_square(values, dim)) : weight;
    for (int64_t j = 0; j < dim; j++)
        sum[j] += vs_real_at(values, j) * gain;
    sum[dim] += weight;
}

static void add_point(const vs_average *average, int64_t row, double *sum)
{
    const voisin_array *points = &average->points;
    const double *weights = average->weights.data;
    double weight = weights ? weights[row] : 1;
    bool unit = average->metric == VOISIN_METRIC_COSINE;
    if (points->type == VOISIN_TYPE_F32)
        add_values(vs_floats(vs_row_at(points, row)), points->cols, unit, weight, sum);
    else
        add_values(vs_doubles(vs_row_at(points, row)), points->cols, unit, weight, sum);
}

/* Four float32 points of weight 1, with the same roundings as one at a time. */
static void add_four(const voisin_array *points, const int32_t *rows, double *restrict sum)
{
    const float *a = vs_row_at(points, rows[0]), *b = vs_row_at(points, rows[1]);
    const float *c = vs_row_at(points, rows[2]), *d = vs_row_at(points, rows[3]);
    for (int64_t j = 0; j < points->cols; j++)
        sum[j] = sum[j] + a[j] + b[j] + c[j] + d[j];
    sum[points->cols] += 4;
}

static void write_mean(const average_job *job, int64_t group, const double *sum)
{
    const voisin_array *means = &job->average->means;
    double square = 0, weight = sum[means->cols];
    if (weight == 0)
        return;
    for (int64_t j = 0; job->average->metric != VOISIN_METRIC_L2 && j < means->cols; j++)
        square += sum[j] * sum[j];
    double divisor = square > 0 ? sqrt(square) : weight;
    void *mean = vs_row_at(means, group);
    for (int64_t j = 0; j < means->cols; j++) {
        if (means->type == VOISIN_TYPE_F32)
            ((float *)mean)[j] = (float)(sum[j] / divisor);
        else
            ((double *)mean)[j] = sum[j] / divisor;
    }
}

static void sum_chunk(const average_job *job, int64_t chunk)
{
    const voisin_array *points = &job->average->points;
    size_t bytes = vs_array_row_bytes(points);
    bool plain = points->type == VOISIN_TYPE_F32 && !job->average->weights.data &&
                 job->average->metric != VOISIN_METRIC_COSINE;
    int64_t first = chunk * CHUNK_POINTS, end = VS_MIN(first + CHUNK_POINTS, job->count);
    for (int64_t position = first, group = group_at(job, first); position < end; group++) {
        int64_t begins = job->offsets[group], ends = job->offsets[group + 1];
        if (begins == ends)
            continue;
        double *sum = sum_of(job, chunk, begins >= first);
        memset(sum, 0, (size_t)(points->cols + 1) * sizeof *sum);
        for (; plain && position + 4 <= VS_MIN(ends, end); position += 4) {
            for (int64_t at = position + FETCH_AHEAD;
                 at < VS_MIN(position + FETCH_AHEAD + 4, job->count); at++)
                vs_row_fetch(points, job->order[at], bytes);
            add_four(points, job->order + position, sum);
        }
        for (; position < VS_MIN(ends, end); position++) {
            if (position + FETCH_AHEAD < job->count)
                vs_row_fetch(points, job->order[position + FETCH_AHEAD], bytes);
            add_point(job->average, job->order[position], sum);
        }
        if (begins >= first && ends <= end)
            write_mean(job, group, sum);
    }
}

/* Finishes the group that begins in this chunk and goes on beyond it, if there is one. */
static void join_chunks(const average_job *job, int64_t chunk)
{
    int64_t first = chunk * CHUNK_POINTS, end = VS_MIN(first + CHUNK_POINTS, job->count);
    int64_t group = group_at(job, end - 1), ends = job->offsets[group + 1];
    if (job->offsets[group] < first || ends <= end)
        return;
    double *sum = sum_of(job, chunk, true);
    for (int64_t next = chunk + 1; next * CHUNK_POINTS < ends; next++) {
        const double *more = sum_of(job, next, false);
        for (int64_t j = 0; j <= job->average->points.cols; j++)
            sum[j] += more[j];
    }
    write_mean(job, group, sum);
}

static void sum_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const average_job *job = context;
    int64_t end = VS_MIN((task + 1) * job->task_chunks, job->chunks);
    for (int64_t chunk = task * job->task_chunks; chunk < end; chunk++)
        sum_chunk(job, chunk);
}

static void join_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const average_job *job = context;
    int64_t end = VS_MIN((task + 1) * job->task_chunks, job->chunks);
    for (int64_t chunk = task * job->task_chunks; chunk < end; chunk++)
        join_chunks(job, chunk);
}

voisin_status vs_cpu_average(voisin_stream *stream, const vs_average *average, voisin_range scratch)
{
    vs_pool *pool = vs_cpu_pool(stream->device);
    average_job job = {
        .average = average,
        .order = vs_host_address(average->order),
        .offsets = vs_host_address(average->offsets),
        .sums = vs_host_address(scratch),
        .task_chunks = vs_task_items(CHUNK_POINTS * average->points.cols),
    };
    job.count = job.offsets[average->means.rows];
    job.chunks = vs_div_up(job.count, CHUNK_POINTS);
    vs_pool_run(pool, vs_div_up(job.chunks, job.task_chunks), sum_task, &job);
    job.task_chunks = vs_task_items(average->points.cols);
    vs_pool_run(pool, vs_div_up(job.chunks, job.task_chunks), join_task, &job);
    return VOISIN_OK;
}
