/* A vector is read a span at a time, twice: once to choose its scale, and once to round it and to
 * measure what the rounding lost. The loops keep 16 partial results, so that compilers vectorise
 * them without reordering any sum. */
#include "kernels/cpu/narrow.h"

#include "base/checked.h"
#include "kernels/cpu/measure.h"

/* These keep each term of the screen's sum within float32's normal range. A vector with a larger
 * square has no bound; one too small for the largest inverse scale gets few codes, or none. */
#define LARGEST_SQUARE 0x1p72
#define LARGEST_INVERSE 0x1p44
#define LARGEST_MARGIN 0x1p120

/* Shares of a term that cover every float32, and every float64, rounding on the way to it. */
#define SLACK_32 0x1p-19
#define SLACK_64 0x1p-30

/* Rounding moves a full lane's sum of squares by about 100. */
#define LANE_AIM (INT16_MAX - 400)

static const float origin[VS_SPAN];

/* The vector (values * gain - centre) * scale. */
typedef struct vector {
    const float *values;
    const float *centre; /* NULL: the origin. */
    int64_t dim;
    double gain, scale;
} vector;

typedef struct extent {
    double square;
    double lane;   /* The largest sum of squares of a lane. */
    float largest; /* Element, in size. */
} extent;

/* Lengths are in units of the vector's scale. */
typedef struct narrowed {
    double square; /* Of the vector itself. */
    float inverse; /* Of the scale. 0: the vector has no bound, and its codes are zeros. */
    double norm;   /* Of the codes. */
    double error;  /* At least the norm of what was lost, with slack for the screen's own sum. */
    bool lanes_fit;
} narrowed;

/* Reads the span from `first` on, padded with zeros to whole groups of VS_SUMS: that many. */
VS_INLINE int read_span(const vector *from, int64_t first, double span[restrict VS_SPAN])
{
    int count = (int)VS_MIN(VS_SPAN, from->dim - first);
    int padded = (count + VS_SUMS - 1) / VS_SUMS * VS_SUMS;
    const float *values = from->values + first;
    const float *centre = from->centre ? from->centre + first : origin;
    double gain = from->gain, scale = from->scale;
    memset(span + padded - VS_SUMS, 0, VS_SUMS * sizeof *span);
    for (int j = 0; j < count; j++)
        span[j] = (values[j] * gain - centre[j]) * scale;
    return padded;
}

static extent survey(const vector *from)
{
    extent found = {0};
    float largest[VS_SUMS] = {0};
    for (int64_t first = 0; first < from->dim; first += VS_SPAN) {
        double span[VS_SPAN], squares[VS_SUMS] = {0}, lanes[2] = {0};
        int count = read_span(from, first, span);
        for (int j = 0; j < count; j += VS_SUMS) {
            for (int i = 0; i < VS_SUMS; i++) {
                float size = fabsf((float)span[j + i]);
                largest[i] = VS_MAX(largest[i], size);
                squares[i] += span[j + i] * span[j + i];
            }
        }
        for (int i = 0; i < VS_SUMS; i++)
            lanes[i / 2 % 2] += squares[i];
        found.square += lanes[0] + lanes[1];
        found.lane = VS_MAX(found.lane, VS_MAX(lanes[0], lanes[1]));
    }
    for (int i = 0; i < VS_SUMS; i++)
        found.largest = VS_MAX(found.largest, largest[i]);
    return found;
}

/* Writes the codes for `result->inverse`, plus `zero`, with `stride` bytes from step to step. */
static void round_codes(const vector *from, int zero, uint8_t *codes, size_t stride,
                        narrowed *result)
{
    float inverse = result->inverse;
    double kept = 0, lost = 0;
    result->lanes_fit = true;
    for (int64_t first = 0; first < from->dim; first += VS_SPAN) {
        double span[VS_SPAN];
        uint8_t bytes[VS_SPAN];
        float squares[VS_SUMS] = {0}, losses[VS_SUMS] = {0}, lanes[2] = {0}, loss = 0;
        int count = read_span(from, first, span);
        for (int j = 0; j < count; j += VS_SUMS) {
            for (int i = 0; i < VS_SUMS; i++) {
                float value = (float)span[j + i] * inverse;
                float code = (value + 0x1.8p23f) - 0x1.8p23f; /* The nearest integer. */
                bytes[j + i] = (uint8_t)((int)code + zero);
                squares[i] += code * code;
                losses[i] += (value - code) * (value - code);
            }
        }
        for (int i = 0; i < VS_SUMS; i++) {
            lanes[i / 2 % 2] += squares[i];
            loss += losses[i];
        }
        result->lanes_fit &= lanes[0] <= INT16_MAX && lanes[1] <= INT16_MAX;
        kept += lanes[0] + lanes[1];
        lost += loss;
        for (int j = 0; j < count && first + j < from->dim; j += VS_STEP, codes += stride)
            memcpy(codes, bytes + j, VS_STEP);
    }
    result->norm = sqrt(kept);
    result->error =
        sqrt(lost) * (1 + 0x1p-10) + SLACK_32 * (1 + result->norm + sqrt(result->square) * inverse);
}

static narrowed narrow(const vector *from, const vs_format *format, int zero, uint8_t *codes,
                       size_t stride)
{
    extent size = survey(from);
    narrowed result = {.square = size.square};
    if (size.square > LARGEST_SQUARE) {
        for (int64_t j = 0; j < from->dim; j += VS_STEP, codes += stride)
            memset(codes, zero, VS_STEP);
        return result;
    }

    double inverse = format->limit / VS_MAX((double)size.largest, format->limit / LARGEST_INVERSE);
    if (format->short_lanes && size.lane * inverse * inverse > LANE_AIM)
        inverse = sqrt(LANE_AIM / size.lane);
    for (result.inverse = (float)inverse;; result.inverse *= 0.97f) {
        round_codes(from, zero, codes, stride, &result);
        if (result.lanes_fit || !format->short_lanes)
            return result;
    }
}

static double dot(const float *a, const float *b, int64_t dim)
{
    double sums[VS_SUMS] = {0};
    int64_t j = 0;
    for (; j + VS_SUMS <= dim; j += VS_SUMS) {
        for (int i = 0; i < VS_SUMS; i++)
            sums[i] += (double)a[j + i] * b[j + i];
    }
    double sum = vs_fold(sums);
    for (; j < dim; j++)
        sum += (double)a[j] * b[j];
    return sum;
}

double vs_frame_gain(const vs_frame *frame, const float *row)
{
    return frame->metric == VOISIN_METRIC_COSINE ? vs_inverse_norm(dot(row, row, frame->dim)) : 1;
}

static vector centred(const vs_frame *frame, const float *row)
{
    return (vector){row, frame->centre, frame->dim, vs_frame_gain(frame, row), frame->scale};
}

double vs_frame_square(const vs_frame *frame, const float *row)
{
    vector from = centred(frame, row);
    return survey(&from).square;
}

void vs_panel_clear(const vs_frame *frame, vs_panel *panel)
{
    memset(panel, 0, sizeof *panel);
    memset(panel->codes, frame->format->zero,
           (size_t)vs_round_up(frame->dim, VS_STEP) * VS_PANEL_ROWS);
}

void vs_narrow_row(const vs_frame *frame, const float *row, vs_panel *panel, int slot)
{
    vector from = centred(frame, row);
    narrowed result = narrow(&from, frame->format, frame->format->zero,
                             panel->codes + (size_t)slot * VS_STEP, VS_STEP_BYTES);
    double scale = result.inverse > 0 ? 1.0 / result.inverse : 0;
    panel->scale[slot] = (float)scale;
    panel->norm[slot] = (float)(scale * result.norm);
    panel->error[slot] = (float)(scale * result.error);
    if (result.inverse == 0)
        panel->bias[slot] = INFINITY;
    else if (frame->metric == VOISIN_METRIC_L2 && result.square > 1 / LARGEST_SQUARE)
        panel->bias[slot] = (float)(-result.square / 2 * (1 - SLACK_32));
    else
        panel->bias[slot] = 0;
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
    vector from = {query, frame->centre, dim, 1, frame->scale};
    if (frame->metric != VOISIN_METRIC_L2) {
        double square = dot(query, query, dim);
        from = (vector){query, NULL, dim, square > 0 ? vs_inverse_norm(square) : 1, 1};
    }
    narrowed result = narrow(&from, frame->format, 0, (uint8_t *)codes, VS_STEP);
    int32_t start = find_starts(codes, vs_round_up(dim, VS_STEP), frame->format->zero, starts);
    if (result.inverse == 0)
        return (vs_bound){.probe = {.inverse = 1}, .slope = 1, .intercept = INFINITY};

    double inverse = result.inverse, unit = inverse * frame->scale;
    vs_bound bound = {.probe = {.error = (float)result.error,
                                .norm = (float)(sqrt(result.square) * inverse),
                                .inverse = result.inverse,
                                .start = start}};
    if (frame->metric == VOISIN_METRIC_L2) {
        bound.slope = unit * frame->scale / 2;
        bound.intercept = -inverse * result.square / 2 * (1 - SLACK_64);
    } else {
        bool cosine = frame->metric == VOISIN_METRIC_COSINE;
        double slack = SLACK_64 * (sqrt(dot(frame->centre, frame->centre, dim)) + cosine);
        bound.slope = cosine ? unit : unit * from.gain;
        bound.intercept = unit * (from.gain * dot(query, frame->centre, dim) + slack);
    }
    return bound;
}

float vs_bound_margin(const vs_bound *bound, double cutoff)
{
    double margin = bound->slope * (cutoff + fabs(cutoff) * SLACK_64) + bound->intercept;
    margin += fabs(margin) * SLACK_32;
    return margin > LARGEST_MARGIN ? INFINITY : (float)VS_MAX(margin, -LARGEST_MARGIN);
}
