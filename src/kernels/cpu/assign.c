/* The CPU's `assign`, for centroids so few that scoring them all in float32 takes less time than
 * quantising a point does. If a point's best score is far enough above its second, an error bound
 * proves the label. Otherwise the point gets every centroid's exact key. So the labels are a
 * scan's. docs/internals/bounds.md derives the bound. */
#include "base/checked.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/quad.h"

/* Keeping a centroid's score among the best two costs about as much as this many dimensions. */
#define DIMS_PER_SCORE 6
/* A scan takes about as long for each point as this many multiplications of one lane do. */
#define WORK_PER_LANE 1024
#define TINY 0x1p-120 /* More than a float32 sum can lose to underflow. */

typedef struct assign_job {
    const vs_assign *assign;
    const vs_level *level;
    const voisin_array *exact; /* The stored centroids. */
    voisin_metric metric;
    int64_t dim, task_points;
    bool f64;       /* The points or the centroids are. */
    double *centre; /* What is subtracted from both before they are rounded to float32. */
    float *centroids;
    double longest; /* At least the squared length of each of `centroids`. */
    char *workers;
    size_t worker_bytes, bytes;
} assign_job;

bool vs_cpu_assign_pays(const voisin_device *device, const vs_assign *assign)
{
    const voisin_array *centroids = &assign->centroids->stored;
    return assign->points.rows >= VS_NEAREST_POINTS && !vs_rows_need_decoding(assign->centroids) &&
           centroids->rows * (centroids->cols + DIMS_PER_SCORE) <=
               (int64_t)WORK_PER_LANE * vs_level_of(device)->lanes;
}

/* Sizes the scratch. If `start` is set, also points the job into it. */
static assign_job plan(const voisin_device *device, const vs_assign *assign, char *start)
{
    assign_job job = {assign, vs_level_of(device), &assign->centroids->stored,
                      assign->centroids->metric, .dim = assign->points.cols};
    size_t dim = (size_t)job.dim;
    job.f64 = assign->points.type == VOISIN_TYPE_F64 || job.exact->type == VOISIN_TYPE_F64;
    job.task_points = vs_round_up(vs_task_items(job.dim), VS_NEAREST_POINTS);
    vs_size_take(&job.worker_bytes, dim, VS_NEAREST_POINTS * sizeof(float) + sizeof(double));
    size_t centre = vs_size_take(&job.bytes, dim, sizeof(double));
    size_t centroids =
        vs_size_take(&job.bytes, (size_t)vs_round_up(job.exact->rows, VS_NEAREST_CENTROIDS),
                     dim * sizeof(float));
    size_t workers =
        vs_size_take(&job.bytes, (size_t)vs_pool_threads(vs_cpu_pool(device)), job.worker_bytes);
    if (start) {
        job.centre = (double *)(start + centre);
        job.centroids = (float *)(start + centroids);
        job.workers = start + workers;
    }
    return job;
}

size_t vs_cpu_assign_bytes(const voisin_device *device, const vs_assign *assign)
{
    return plan(device, assign, NULL).bytes;
}

static vs_reals reals_at(const voisin_array *array, int64_t row)
{
    return (vs_reals){vs_row_at(array, row), array->type == VOISIN_TYPE_F64};
}

static void round_centroids(void *context, int64_t task, int worker)
{
    (void)task, (void)worker;
    assign_job *job = context;
    bool centred = job->f64 && job->metric == VOISIN_METRIC_L2;
    for (int64_t j = 0; j < job->dim; j++)
        job->centre[j] = centred ? vs_real_at(reals_at(job->exact, 0), j) : 0;
    job->longest = TINY;
    for (int64_t i = 0; i < vs_round_up(job->exact->rows, VS_NEAREST_CENTROIDS); i++) {
        vs_reals row = reals_at(job->exact, VS_MIN(i, job->exact->rows - 1));
        double square = vs_square(row, job->dim);
        double gain = job->metric == VOISIN_METRIC_COSINE ? vs_inverse_norm(square) : 1;
        for (int64_t j = 0; j < job->dim; j++)
            job->centroids[i * job->dim + j] = (float)(vs_real_at(row, j) * gain - job->centre[j]);
        job->longest = fmax(job->longest, job->metric == VOISIN_METRIC_COSINE ? 1 : square);
    }
}

static void transpose(const assign_job *job, const int64_t *rows, float *restrict columns)
{
    const voisin_array *points = &job->assign->points;
    int64_t dim = job->dim, whole = job->f64 ? 0 : dim & -4;
    for (int64_t first = 0; first < VS_NEAREST_POINTS; first += 4) {
        const float *values[4];
        VS_UNROLL
        for (int i = 0; i < 4; i++)
            values[i] = vs_row_at(points, rows[first + i]);
        for (int64_t j = 0; j < whole; j += 4) {
            quad square[4];
            __builtin_prefetch(
                (const void *)((uintptr_t)(values[0] + 4 * j) + VS_NEAREST_POINTS * points->stride),
                0, 2);
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                memcpy(&square[i], values[i] + j, sizeof *square);
            transpose_quads(square);
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                memcpy(columns + (j + i) * VS_NEAREST_POINTS + first, &square[i], sizeof *square);
        }
    }
    for (int64_t j = whole; j < dim; j++)
        for (int64_t i = 0; i < VS_NEAREST_POINTS; i++)
            columns[j * VS_NEAREST_POINTS + i] =
                (float)(vs_real_at(reals_at(points, rows[i]), j) - job->centre[j]);
}

VS_INLINE bool have_equal_values(vs_reals one, vs_reals other, int64_t dim)
{
    int differ = 0;
    for (int64_t j = 0; j < dim; j++)
        differ |= vs_real_at(one, j) != vs_real_at(other, j);
    return !differ;
}

/* Zeros of either sign are equal. */
static inline bool are_identical(const voisin_array *points, int64_t a, int64_t b)
{
    vs_reals one = reals_at(points, a), other = reals_at(points, b);
    if (vs_real_at(one, 0) != vs_real_at(other, 0))
        return false;
    return one.f64
               ? have_equal_values(vs_doubles(one.values), vs_doubles(other.values), points->cols)
               : have_equal_values(vs_floats(one.values), vs_floats(other.values), points->cols);
}

static bool is_proven(const assign_job *job, const vs_nearest *found, int64_t i)
{
    double error = ((double)job->dim + 8) * 0x1p-23, square = found->squares[i];
    double best = found->best[i], second = VS_MAX(found->second[i], -FLT_MAX), gap = best - second;
    if (found->l2)
        return gap > error * -(best + second) + 0x1p-21 * square + 2 * TINY;
    double lengths = (square + TINY) * job->longest;
    return lengths < 0x1p240 && gap > 4 * TINY && gap * gap > 8 * error * error * lengths;
}

/* The lowest key among centroids `*label` to below `end`. Sets `*label` to the first that has it.
 * `doubles` is scratch for the point. */
static double lowest_key(const assign_job *job, int64_t row, int32_t *label, int64_t end,
                         double *doubles)
{
    vs_reals point = reals_at(&job->assign->points, row);
    double lowest = INFINITY, gain = 1;
    if (job->metric == VOISIN_METRIC_COSINE)
        gain = vs_inverse_norm(vs_square(point, job->dim));
    if (job->f64)
        vs_row_to_f64(&job->assign->points, row, doubles);
    for (int32_t i = *label; i < end; i++) {
        vs_reals x = reals_at(job->exact, i);
        double exact = job->f64
                           ? job->level->exact_f64(job->metric, doubles, x.values, x.f64, job->dim)
                           : job->level->exact(job->metric, point.values, x.values, job->dim);
        double key = vs_round_key(exact * gain);
        *label = key < lowest ? i : *label;
        lowest = VS_MIN(key, lowest);
    }
    return lowest;
}

static void assign_task(void *context, int64_t task, int worker)
{
    const assign_job *job = context;
    const voisin_array *points = &job->assign->points;
    float *columns = (float *)(job->workers + (size_t)worker * job->worker_bytes);
    double *doubles = (double *)(columns + job->dim * VS_NEAREST_POINTS);
    double *distances = job->assign->distances.data;
    int32_t *labels = job->assign->labels.data;
    vs_nearest found = {.l2 = job->metric == VOISIN_METRIC_L2,
                        .wants_squares = job->f64 || job->metric != VOISIN_METRIC_L2,
                        .dim = job->dim,
                        .count = (int)job->exact->rows,
                        .centroids = job->centroids,
                        .columns = columns};
    int64_t end = VS_MIN((task + 1) * job->task_points, points->rows);
    /* A point that was not proven, or that the next one repeated. Its duplicates get its label. */
    int64_t common = -1;
    for (int64_t next = task * job->task_points; next < end;) {
        int64_t rows[VS_NEAREST_POINTS], count = 0;
        for (; next < end && count < VS_NEAREST_POINTS; next++) {
            if (common < 0 || !are_identical(points, next, common)) {
                rows[count++] = next;
                continue;
            }
            labels[next] = labels[common];
            if (distances)
                distances[next] = distances[common];
        }
        if (count == 0)
            break;
        for (int64_t i = count; i < VS_NEAREST_POINTS; i++)
            rows[i] = rows[0];
        transpose(job, rows, columns);
        job->level->nearest(&found);
        for (int64_t i = 0; i < count; i++) {
            int64_t row = rows[i];
            bool proven = is_proven(job, &found, i),
                 repeated = i > 0 && found.best[i] == found.best[i - 1] &&
                            are_identical(points, row, rows[i - 1]);
            labels[row] = proven ? found.labels[i] : repeated ? labels[rows[i - 1]] : 0;
            if (!proven && !repeated)
                lowest_key(job, row, &labels[row], found.count, doubles);
            common = repeated || !proven ? row : common;
            if (distances) {
                double key = lowest_key(job, row, &labels[row], labels[row] + 1, doubles);
                distances[row] = found.l2 ? key : 0 - key;
            }
        }
    }
}

voisin_status vs_cpu_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch)
{
    vs_pool *pool = vs_cpu_pool(stream->device);
    assign_job job = plan(stream->device, assign, vs_host_address(scratch));
    vs_pool_run(pool, 1, round_centroids, &job);
    vs_pool_run(pool, vs_div_up(assign->points.rows, job.task_points), assign_task, &job);
    return VOISIN_OK;
}
