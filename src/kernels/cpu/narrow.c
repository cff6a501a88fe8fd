/* A vector is read a span at a time, twice: once to choose its scale, and once to round it and to
 * measure what the rounding lost. The loops are flat ones that compilers vectorise. */
#include "kernels/cpu/narrow.h"

#include "base/checked.h"
#include "base/type.h"
#include "kernels/cpu/measure.h"

/* These keep each term of the screen's sum within float32's normal range. A vector with a larger
 * square has no bound; one too small for the largest inverse scale gets few codes, or none. */
#define LARGEST_SQUARE 0x1p72
#define LARGEST_INVERSE 0x1p44
#define LARGEST_MARGIN 0x1p120

/* Shares of a term that cover every float32, and every float64, rounding on the way to it. */
#define SLACK_32 0x1p-17
#define SLACK_64 0x1p-30

/* Rounding moves a full lane's sum of squares by about 100. */
#define LANE_AIM (INT16_MAX - 400)

typedef float step __attribute__((vector_size(VS_STEP * sizeof(float))));

static const float origin[VS_SPAN];

/* The vector (values * gain - centre) * scale. */
typedef struct vector {
    vs_row row;
    const float *centre; /* NULL: the origin. */
    int64_t dim;
    double gain, scale;
} vector;

/* Sums of squares over the spans so far. */
typedef struct squares {
    double all;
    float lane; /* The largest of any one lane. */
} squares;

/* Lengths are in units of the vector's scale. */
typedef struct narrowed {
    double square; /* At most the vector's own, in the frame's units. */
    float inverse; /* Of the scale. 0: the vector has no bound, and its codes are zeros. */
    double norm;   /* Of the codes. */
    double error;  /* At least the norm of what was lost, with slack for the screen's own sum. */
} narrowed;

/* Reads the span from `first` on, padded with zeros to whole pairs of steps, and returns its
 * length. Each element is rounded to float32 once, but for underflow; or it is infinite. */
static int read_span(const vector *from, int64_t first, float span[restrict VS_SPAN])
{
    int count = (int)VS_MIN(VS_SPAN, from->dim - first);
    int padded = (count + 2 * VS_STEP - 1) & -(2 * VS_STEP);
    float room[VS_SPAN];
    const float *values = vs_row_read(from->row, first, count, room);
    const float *centre = from->centre ? from->centre + first : origin;
    double gain = from->gain, scale = from->scale;
    memset(span + padded - (ptrdiff_t)2 * VS_STEP, 0, 2 * sizeof(step));
    if (gain == 1 && scale >= 0x1p-100 && scale <= 0x1p100) {
        for (int j = 0; j < count; j++)
            span[j] = (values[j] - centre[j]) * (float)scale;
    } else {
        for (int j = 0; j < count; j++)
            span[j] = (float)((values[j] * gain - centre[j]) * scale);
    }
    return padded;
}

/* No square goes through more than 19 roundings, and those of codes through none. */
VS_INLINE void add_squares(squares *sums, const float *span, int count)
{
    step even = {0}, odd = {0};
    for (int j = 0; j < count; j += 2 * VS_STEP) {
        step a, b;
        memcpy(&a, span + j, sizeof a);
        memcpy(&b, span + j + VS_STEP, sizeof b);
        even += a * a;
        odd += b * b;
    }
    even += odd;
    float front = even[0] + even[1], back = even[2] + even[3];
    sums->all += (double)front + back;
    sums->lane = VS_MAX(sums->lane, VS_MAX(front, back));
}

/* Returns the size of the largest element. */
static float survey(const vector *from, squares *sums)
{
    int32_t largest = 0; /* Sizes are in the order of their bits. */
    for (int64_t first = 0; first < from->dim; first += VS_SPAN) {
        float span[VS_SPAN];
        int count = read_span(from, first, span);
        add_squares(sums, span, count);
        for (int j = 0; j < count; j++) {
            int32_t size = vs_load_word(span + j) & INT32_MAX;
            largest = VS_MAX(largest, size);
        }
    }
    return vs_float_from_bits((uint32_t)largest);
}

/* Writes the codes for `result->inverse`, plus `zero`, with `stride` bytes from step to step.
 * Returns whether their lanes are short. */
static bool round_codes(const vector *from, int zero, uint8_t *codes, size_t stride,
                        narrowed *result)
{
    float inverse = result->inverse;
    squares kept = {0}, lost = {0};
    for (int64_t first = 0; first < from->dim; first += VS_SPAN) {
        float span[VS_SPAN], rounded[VS_SPAN];
        uint8_t bytes[VS_SPAN];
        int count = read_span(from, first, span);
        for (int j = 0; j < count; j++) {
            float value = span[j] * inverse;
            rounded[j] = (value + 0x1.8p23f) - 0x1.8p23f; /* The nearest integer. */
            span[j] = value - rounded[j];
            bytes[j] = (uint8_t)((int)rounded[j] + zero);
        }
        add_squares(&kept, rounded, count);
        add_squares(&lost, span, count);
        for (int j = 0; j < count && first + j < from->dim; j += VS_STEP, codes += stride)
            memcpy(codes, bytes + j, VS_STEP);
    }
    double error = sqrt(lost.all);
    result->norm = sqrt(kept.all);
    result->error = error + SLACK_32 * (1 + result->norm + error);
    return kept.lane <= INT16_MAX;
}

static narrowed narrow(const vector *from, const vs_format *format, int zero, uint8_t *codes,
                       size_t stride)
{
    squares sums = {0};
    double largest = survey(from, &sums);
    narrowed result = {0};
    if (sums.all > LARGEST_SQUARE) {
        for (int64_t j = 0; j < from->dim; j += VS_STEP, codes += stride)
            memset(codes, zero, VS_STEP);
        return result;
    }
    if (sums.all > 1 / LARGEST_SQUARE)
        result.square = sums.all * (1 - SLACK_32);

    double inverse = format->limit / VS_MAX(largest, format->limit / LARGEST_INVERSE);
    if (format->short_lanes && sums.lane * inverse * inverse > LANE_AIM)
        inverse = sqrt(LANE_AIM / (double)sums.lane);
    result.inverse = (float)inverse;
    while (!round_codes(from, zero, codes, stride, &result) && format->short_lanes)
        result.inverse *= 0.97f;
    return result;
}

double vs_frame_gain(const vs_frame *frame, vs_row row)
{
    if (frame->metric != VOISIN_METRIC_COSINE)
        return 1;
    double square = 0;
    for (int64_t first = 0; first < frame->dim; first += VS_SPAN) {
        float room[VS_SPAN];
        int64_t count = VS_MIN(VS_SPAN, frame->dim - first);
        const float *values = vs_row_read(row, first, count, room);
        square += vs_dot(values, values, count);
    }
    return vs_inverse_norm(square);
}

void vs_panel_clear(const vs_frame *frame, vs_panel *panel)
{
    memset(panel, 0, sizeof *panel);
    memset(panel->codes, frame->format->zero,
           (size_t)vs_round_up(frame->dim, VS_STEP) * VS_PANEL_ROWS);
}

void vs_narrow_row(const vs_frame *frame, vs_row row, vs_panel *panel, int slot)
{
    vector from = {row, frame->centre, frame->dim, vs_frame_gain(frame, row), frame->scale};
    narrowed result = narrow(&from, frame->format, frame->format->zero,
                             panel->codes + (size_t)slot * VS_STEP, VS_STEP_BYTES);
    double scale = result.inverse > 0 ? 1.0 / result.inverse : 0;
    panel->scale[slot] = (float)scale;
    panel->norm[slot] = (float)(scale * result.norm);
    panel->error[slot] = (float)(scale * result.error);
    if (result.inverse == 0)
        panel->bias[slot] = INFINITY;
    else
        panel->bias[slot] = frame->metric == VOISIN_METRIC_L2 ? (float)(-result.square / 2) : 0;
}

/* Returns the probe's `start`. */
static int32_t find_starts(const int8_t *codes, int64_t depth, int zero, uint16_t *starts)
{
    int32_t total = 0;
    for (int64_t first = 0; first < depth; first += VS_SPAN) {
        int32_t lanes[2] = {0};
        for (int64_t j = first; j < VS_MIN(first + VS_SPAN, depth); j += VS_STEP) {
            lanes[0] += codes[j] + codes[j + 1];
            lanes[1] += codes[j + 2] + codes[j + 3];
        }
        *starts++ = (uint16_t)(-zero * lanes[0]);
        *starts++ = (uint16_t)(-zero * lanes[1]);
        total += lanes[0] + lanes[1];
    }
    return -zero * total;
}

vs_bound vs_narrow_query(const vs_frame *frame, const float *query, int8_t *codes, uint16_t *starts)
{
    int64_t dim = frame->dim;
    vector from = {{.values = query}, frame->centre, dim, 1, frame->scale};
    if (frame->metric != VOISIN_METRIC_L2) {
        double square = vs_dot(query, query, dim);
        from = (vector){{.values = query}, NULL, dim, square > 0 ? vs_inverse_norm(square) : 1, 1};
    }
    narrowed result = narrow(&from, frame->format, 0, (uint8_t *)codes, VS_STEP);
    int32_t start = find_starts(codes, vs_round_up(dim, VS_STEP), frame->format->zero, starts);
    if (result.inverse == 0)
        return (vs_bound){.probe = {.inverse = 1}, .slope = 1, .intercept = INFINITY};

    double inverse = result.inverse, unit = inverse * frame->scale;
    vs_bound bound = {.probe = {.error = (float)result.error,
                                .norm = (float)(result.norm + result.error),
                                .inverse = result.inverse,
                                .start = start}};
    if (frame->metric == VOISIN_METRIC_L2) {
        bound.slope = unit * frame->scale / 2;
        bound.intercept = -inverse * result.square / 2;
    } else {
        bool cosine = frame->metric == VOISIN_METRIC_COSINE;
        double slack = SLACK_64 * (sqrt(vs_dot(frame->centre, frame->centre, dim)) + cosine);
        bound.slope = cosine ? unit : unit * from.gain;
        bound.intercept = unit * (from.gain * vs_dot(query, frame->centre, dim) + slack);
    }
    return bound;
}

float vs_bound_margin(const vs_bound *bound, double cutoff)
{
    double margin = bound->slope * (cutoff + fabs(cutoff) * SLACK_64) + bound->intercept;
    margin += fabs(margin) * SLACK_32;
    return margin > LARGEST_MARGIN ? INFINITY : (float)VS_MAX(margin, -LARGEST_MARGIN);
}
