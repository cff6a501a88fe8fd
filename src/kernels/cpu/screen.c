/* The CPU's screen, which is an int8 copy of an index's rows: its size, fitting its quantiser to
 * the rows, and quantising rows as they are added.
 *
 * The buffer holds a header with the quantiser's scale and centre, padded to 64 bytes, and then the
 * panels. An IVF index has only the header here, and keeps its panels in its segments. */
#include <math.h>

#include "base/checked.h"
#include "kernels/cpu/exact.h"
#include "kernels/cpu/saved.h"

#define TASK_COLUMNS 256
#define FETCH_AHEAD 8
/* The scale is at most 2 to this power. Only float64 rows could need a larger one. */
#define LARGEST_SCALE_POWER 160

/* Fitting takes about as long for each sampled row as quantising this many. */
#define ROWS_PER_SAMPLE 32
#define FEWEST_SAMPLES 7

/* Quantising a row takes about as long as the screen saves over this many queries. A row also has a
 * fixed cost, which takes DIM_QUERIES / dim more. */
#define FEWEST_QUERIES 16
#define DIM_QUERIES 320
#define FEWEST_QUERIES_IF_SHORT 100
#define FEWEST_SHORT_ROWS 128

typedef struct screen_header {
    double scale;
    float centre[]; /* Followed by the quantiser's `centre_low`, if it has one. */
} screen_header;

typedef struct fit_job {
    const vs_rows *rows;
    vs_cpu_quantiser quantiser;
    screen_header *header;
    int samples;
    vs_row sample[VS_SCREEN_SAMPLES];
    double gains[VS_SCREEN_SAMPLES];
} fit_job;

typedef struct quantise_job {
    const vs_rows *rows;
    vs_cpu_quantiser quantiser;
    vs_row_range range;
    int64_t task_rows; /* A multiple of VS_PANEL_ROWS. */
} quantise_job;

static bool has_low_centre(const vs_rows *rows)
{
    return vs_rows_are_f64(rows) && rows->metric == VOISIN_METRIC_L2;
}

size_t vs_screen_header_bytes(const vs_rows *rows)
{
    int64_t floats = rows->stored.cols * (1 + has_low_centre(rows));
    return (size_t)vs_round_up((int64_t)sizeof(screen_header) + floats * (int64_t)sizeof(float),
                               64);
}

size_t vs_cpu_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries)
{
    if (rows->pq.bits)
        return 0;
    (void)device;
    int64_t dim = rows->stored.cols, capacity = rows->capacity;
    bool is_short = dim < VS_LONG_DIM;
    if (rows->metric == VOISIN_METRIC_HAMMING || dim <= VS_POINT_DIM ||
        queries < (is_short ? FEWEST_QUERIES_IF_SHORT : FEWEST_QUERIES + DIM_QUERIES / dim))
        return 0;
    size_t panels = vs_size_mul((size_t)vs_div_up(capacity, VS_PANEL_ROWS),
                                vs_panel_bytes(vs_round_up(dim, VS_STEP)));
    size_t bytes = vs_size_add(vs_screen_header_bytes(rows), panels);
    /* A small index gets no screen, because its panels would be mostly empty. For rows that are not
     * short, the screen must add less than 60% to their size in float32. */
    size_t raw = vs_size_mul((size_t)capacity, (size_t)dim * sizeof(float));
    if (is_short ? capacity < FEWEST_SHORT_ROWS : bytes >= raw / 5 * 3)
        return 0;
    return rows->centroids ? vs_screen_header_bytes(rows) : bytes;
}

vs_cpu_quantiser vs_screen_quantiser(const vs_level *level, const vs_rows *rows)
{
    const screen_header *head = rows->screen->address;
    int64_t dim = rows->stored.cols;
    const float *low = has_low_centre(rows) ? head->centre + dim : NULL;
    return (vs_cpu_quantiser){level, rows->metric, dim, head->centre, head->scale, low};
}

const vs_panel *vs_screen_panels(const vs_rows *rows)
{
    return (vs_panel *)((char *)rows->screen->address + vs_screen_header_bytes(rows));
}

/* Hoare's quickselect, which reorders the values. There must be at least one. */
static double median(double *values, int count)
{
    int middle = count / 2;
    for (int low = 0, high = count - 1; low < high;) {
        double pivot = values[middle];
        int i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (values[j] > pivot)
                j--;
            if (i <= j) {
                double held = values[i];
                values[i++] = values[j];
                values[j--] = held;
            }
        }
        if (j < middle)
            low = i;
        if (i > middle)
            high = j;
    }
    return values[middle];
}

static vs_row sample_row(const fit_job *job, int sample)
{
    return vs_row_of(job->rows, job->rows->stored.rows * sample / job->samples);
}

static double sample_value(const fit_job *job, int sample, int64_t column)
{
    return vs_row_value(job->sample[sample], column) * job->gains[sample];
}

static void find_gains(void *context, int64_t task, int worker)
{
    (void)task, (void)worker;
    fit_job *job = context;
    for (int i = 0; i < job->samples; i++) {
        job->sample[i] = sample_row(job, i);
        job->gains[i] = vs_quantiser_gain(&job->quantiser, job->sample[i]);
    }
}

/* The centre is each column's median over the sample, so one huge row does not move it. */
static void fit_centre(void *context, int64_t task, int worker)
{
    (void)worker;
    const fit_job *job = context;
    int64_t first = task * TASK_COLUMNS, end = VS_MIN(first + TASK_COLUMNS, job->quantiser.dim);
    for (int64_t j = first; j < end; j++) {
        double column[VS_SCREEN_SAMPLES] = {0};
        for (int i = 0; i < job->samples; i++)
            column[i] = sample_value(job, i, j);
        double middle = median(column, job->samples);
        float *centre = job->header->centre;
        centre[j] = (float)middle;
        if (job->quantiser.centre_low)
            centre[job->quantiser.dim + j] = (float)(middle - centre[j]);
    }
}

/* The scale takes the sample's median distance from the centre to about 1. Rows at the centre are
 * left out, and if all rows are there, the centre's largest element is used instead. For cosine,
 * rows have unit length already. */
static void fit_scale(void *context, int64_t task, int worker)
{
    (void)task, (void)worker;
    const fit_job *job = context;
    const vs_cpu_quantiser *quantiser = &job->quantiser;
    double squares[VS_SCREEN_SAMPLES] = {0}, typical = 0;
    int count = 0;
    for (int i = 0; i < job->samples; i++) {
        for (int64_t j = 0; j < quantiser->dim; j++) {
            double centre =
                quantiser->centre[j] + (quantiser->centre_low ? quantiser->centre_low[j] : 0.0);
            squares[count] += vs_term(VOISIN_METRIC_L2, sample_value(job, i, j), centre);
        }
        count += squares[count] > 0;
    }
    if (count > 0 && quantiser->metric != VOISIN_METRIC_COSINE)
        typical = sqrt(median(squares, count));
    for (int64_t j = 0; count == 0 && j < quantiser->dim; j++)
        typical = fmax(typical, fabsf(quantiser->centre[j]));
    job->header->scale = typical > 0 ? ldexp(1, VS_MIN(-ilogb(typical), LARGEST_SCALE_POWER)) : 1;
}

static void quantise_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const quantise_job *job = context;
    const vs_row_range *range = &job->range;
    size_t bytes = vs_array_row_bytes(&job->rows->stored);
    int64_t depth = vs_round_up(job->quantiser.dim, VS_STEP);
    int64_t start = (range->first / job->task_rows + task) * job->task_rows;
    int64_t end = VS_MIN(start + job->task_rows, range->end);
    for (int64_t position = VS_MAX(start, range->first); position < end; position++) {
        vs_panel *panel = (vs_panel *)vs_panel_at(range->panels, depth, position / VS_PANEL_ROWS);
        int slot = (int)(position % VS_PANEL_ROWS);
        if (slot == 0)
            vs_panel_clear(&job->quantiser, panel);
        if (range->rows && position + FETCH_AHEAD < end)
            vs_row_fetch(&job->rows->stored, range->rows[position + FETCH_AHEAD], bytes);
        vs_quantise_row(&job->quantiser,
                        vs_row_of(job->rows, range->rows ? range->rows[position] : position), panel,
                        slot);
    }
}

void vs_screen_quantise(const voisin_device *device, const vs_rows *rows, vs_row_range range)
{
    quantise_job job = {rows, vs_screen_quantiser(vs_level_of(device), rows), range,
                        vs_round_up(vs_task_items(rows->stored.cols), VS_PANEL_ROWS)};
    vs_pool_run(vs_cpu_pool(device),
                vs_div_up(range.end, job.task_rows) - range.first / job.task_rows, quantise_task,
                &job);
}

int64_t vs_screen_samples(int64_t count)
{
    int64_t samples = VS_MAX(count / ROWS_PER_SAMPLE | 1, FEWEST_SAMPLES);
    return VS_MIN(VS_MIN(samples, count), VS_SCREEN_SAMPLES);
}

void vs_screen_fit(const voisin_device *device, const vs_rows *rows, int64_t samples)
{
    vs_pool *pool = vs_cpu_pool(device);
    fit_job job = {
        .rows = rows,
        .quantiser = vs_screen_quantiser(vs_level_of(device), rows),
        .header = rows->screen->address,
        .samples = (int)samples,
    };
    vs_pool_run(pool, 1, find_gains, &job);
    vs_pool_run(pool, vs_div_up(rows->stored.cols, TASK_COLUMNS), fit_centre, &job);
    vs_pool_run(pool, 1, fit_scale, &job);
}

voisin_status vs_cpu_update_screen(voisin_stream *stream, const vs_rows *rows, int64_t first)
{
    if (first == 0)
        vs_screen_fit(stream->device, rows, vs_screen_samples(rows->stored.rows));
    if (!rows->centroids)
        vs_screen_quantise(stream->device, rows,
                           (vs_row_range){NULL, vs_screen_panels(rows), first, rows->stored.rows});
    return VOISIN_OK;
}
