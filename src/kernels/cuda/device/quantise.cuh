/* Quantising rows and queries to float16 or int8, and the bounds on the resulting error, which
 * docs/internals/bounds.md derives. Bounds are computed in float64, where no finite float32 input
 * can overflow or underflow, and are rounded outward. */
#pragma once

#include "row.cuh"
#include "sort.cuh"

/* A typical vector is scaled to about this length. That is 2^10 below float16's largest value, and
 * leaves the elements well above its subnormals. */
constexpr double SCALED_LENGTH = 64;
constexpr float HALF_MAX = 65504;
/* Tensor cores align a subnormal as if it were this large, so the bounds add this to each length.
 */
constexpr double HALF_LEAST_NORMAL = 0x1p-14;
/* The scale is at most 2 to this power. Only float64 rows could need a larger one, and a scaled
 * row's square would then overflow. */
constexpr int LARGEST_SCALE_POWER = 160;

/* The relative error of a float32 sum of products on tensor cores, which truncate. */
INLINE double accumulation_error(int dim)
{
    return (dim + VS_STEP_DIMS) * 0x1p-22;
}

/* One vector's part of the l2 error bound, for a row or a query. */
INLINE double l2_slack(const vs_cuda_rows &base, double length, double error)
{
    double balance = base.screen.quantiser->balance;
    double reach = length + error + HALF_LEAST_NORMAL;
    return (balance + accumulation_error(base.dim) + 0x1p-19) * reach * reach / 2 +
           error * error / (2 * balance);
}

/* A row's error bound for ip and cosine, against any query of length SCALED_LENGTH. */
INLINE double product_slack(const vs_cuda_rows &base, double length, double error,
                            double centre_length)
{
    double query_error = base.int8 ? 0 : 0x1p-11 + sqrt((double)base.dim) * 0x1p-25 / SCALED_LENGTH;
    double relative = (query_error + accumulation_error(base.dim)) * (1 + 0x1p-10) + 0x1p-20;
    double reach = length + error + HALF_LEAST_NORMAL;
    return SCALED_LENGTH * (error + relative * reach + 0x1p-23 * centre_length) +
           (base.int8 ? base.screen.quantiser->balance * reach * reach / 2 : 0);
}

/* A query's part of the bound. For ip and cosine, that of a float16 query is in the rows' part. */
INLINE double query_slack(const vs_cuda_rows &base, double length, double error)
{
    if (base.metric == VOISIN_METRIC_L2)
        return l2_slack(base, length, error);
    return base.int8 ? error * error / (2 * base.screen.quantiser->balance) : 0;
}

/* Widens a bound to cover the float32 additions that use it, and their underflow. */
INLINE double padded(double slack)
{
    return slack * (1 + 0x1p-18) + 0x1p-100;
}

INLINE float lower_bound(const vs_cuda_screen &screen, int64_t row, float upper)
{
    float width = screen.width[row];
    return isfinite(width + upper) ? __fsub_rd(upper, width) : -CUDART_INF_F;
}

/* The norm of a row, which `lanes` lanes compute together. */
INLINE double row_length(Row row, int dim, int lanes)
{
    double sum = 0;
    for (int column = threadIdx.x % lanes * 4; column < dim; column += lanes * 4) {
        double x[4];
        row.values(column, dim, x);
        sum += x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3];
    }
    return sqrt(lanes_sum(sum, lanes));
}

INLINE double inverse(double length)
{
    return length > 0 ? 1 / length : 0;
}

struct Quantised {
    double length; /* The vector's norm before rounding. */
    double error;  /* The norm of the rounding error. */
    float step;    /* For int8. */
};

/* The vector scale * (weight * row - centre), with zeros from `dim` on. */
struct Scaled {
    Row row;
    int dim;
    double weight;
    const double *centre;
    double scale;

    INLINE void four(int first, double (&values)[4]) const
    {
        row.values(first, dim, values);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values[i] =
                scale * (weight * values[i] - (centre && first + i < dim ? centre[first + i] : 0));
    }
};

/* The step that gives the largest element a code of 127, within float16's range. */
INLINE float int8_step(const Scaled &vector, int lanes)
{
    float peak = 0;
    for (int column = threadIdx.x % lanes * 4; column < vector.dim; column += lanes * 4) {
        double x[4];
        vector.four(column, x);
        peak = fmaxf(peak, (float)fmax(fmax(fabs(x[0]), fabs(x[1])), fmax(fabs(x[2]), fabs(x[3]))));
    }
    return fminf(fmaxf(lanes_max(peak, lanes), (float)HALF_LEAST_NORMAL), HALF_MAX) / 127;
}

/* Rounds a vector to the screen's type, and calls put(chunk, values) for each chunk. `lanes` lanes
 * work together. A value that is out of range is clamped, and the bound still holds because the
 * error is measured. */
template <bool INT8, class Put>
INLINE Quantised quantise_as(const Scaled &vector, int chunks, int lanes, Put put)
{
    constexpr int BITS = INT8 ? 8 : 16, DIMS = 8 * VS_CHUNK_BYTES / BITS;
    double squares = 0, errors = 0;
    float step = INT8 ? int8_step(vector, lanes) : 1, inverse_step = 1 / step;
    for (int chunk = threadIdx.x % lanes; chunk < chunks; chunk += lanes) {
        unsigned words[4] = {};
#pragma unroll
        for (int first = 0; first < DIMS; first += 4) {
            double x[4];
            vector.four(chunk * DIMS + first, x);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float most = INT8 ? 127 : HALF_MAX;
                float value = fminf(fmaxf((float)x[i] * inverse_step, -most), most);
                unsigned code =
                    INT8 ? __float2int_rn(value) & 0xff : __half_as_ushort(__float2half_rn(value));
                double error = x[i] - (double)step * (INT8 ? (float)(int8_t)code
                                                           : __half2float(__ushort_as_half(code)));
                squares += x[i] * x[i];
                errors += error * error;
                words[(first + i) * BITS / 32] |= code << (first + i) * BITS % 32;
            }
        }
        put(chunk, make_uint4(words[0], words[1], words[2], words[3]));
    }
    return {sqrt(lanes_sum(squares, lanes)), sqrt(lanes_sum(errors, lanes)), step};
}

template <class Put>
INLINE Quantised quantise(const vs_cuda_rows &base, const Scaled &vector, int lanes, Put put)
{
    return base.int8 ? quantise_as<true>(vector, base.chunks, lanes, put)
                     : quantise_as<false>(vector, base.chunks, lanes, put);
}

INLINE int fitted_count(const vs_cuda_rows &base)
{
    return min(base.count, (int)VS_FIT_ROWS);
}

INLINE Row fitted_row(const vs_cuda_rows &base, int i)
{
    return Row(base, (int64_t)i * base.count / fitted_count(base));
}

/* Whether values[threadIdx.x] is the one that sorts to position `rank` among the first `count`. */
INLINE bool holds_rank(const double *values, int count, int rank)
{
    return threadIdx.x < count && rank_of(values, count, threadIdx.x) == rank;
}

/* Each block finds one dimension's median, with a thread for each fitted row. Unlike a mean, a
 * median is not moved by a few outliers. */
KERNEL __launch_bounds__(VS_THREADS) vs_fit_centre(const vs_cuda_quantise_args args)
{
    __shared__ double values[VS_FIT_ROWS];
    const vs_cuda_rows &base = args.base;
    int count = fitted_count(base), me = threadIdx.x;
    if (me < count)
        values[me] = fitted_row(base, me).value(blockIdx.x) *
                     (base.metric == VOISIN_METRIC_COSINE ? base.screen.quantiser->weights[me] : 1);
    __syncthreads();
    if (holds_rank(values, count, count / 2))
        base.screen.centre[blockIdx.x] = values[me];
}

/* One block, with a thread for each fitted row. The scale takes the median of their non-zero
 * distances from the centre to between SCALED_LENGTH / 2 and SCALED_LENGTH. */
KERNEL __launch_bounds__(VS_THREADS) vs_fit_scale(const vs_cuda_quantise_args args)
{
    __shared__ double lengths[VS_FIT_ROWS];
    const vs_cuda_rows &base = args.base;
    vs_cuda_quantiser *quantiser = base.screen.quantiser;
    int count = fitted_count(base), me = threadIdx.x;
    double peak = 0;
    if (me < count) {
        Row row = fitted_row(base, me);
        double weight =
            !args.weigh && base.metric == VOISIN_METRIC_COSINE ? quantiser->weights[me] : 1;
        double sum = 0;
#pragma unroll 8
        for (int column = 0; column < base.dim; column++) {
            double value =
                weight * row.value(column) - (args.weigh ? 0 : base.screen.centre[column]);
            sum += value * value;
            peak = fmax(peak, fabs(value));
        }
        lengths[me] = sqrt(sum);
    }
    __syncthreads();
    if (args.weigh) {
        if (me < count)
            quantiser->weights[me] = inverse(lengths[me]);
        return;
    }

    int zeros = __syncthreads_count(me < count && lengths[me] == 0);
    /* The mean relative error of int8, in units of 2^-16, if each element's is uniform in its step.
     */
    int int8_error =
        Block::sum(me < count
                       ? (int)(0x1p16 * peak / 127 * sqrt(base.dim / 12.0) * inverse(lengths[me]))
                       : 0) /
        max(count - zeros, 1);
    if (!holds_rank(lengths, count, min((zeros + count) / 2, count - 1)))
        return;
    double length = lengths[me], squares = 0;
#pragma unroll 8
    for (int column = 0; column < base.dim; column++)
        squares += base.screen.centre[column] * base.screen.centre[column];
    quantiser->scale =
        length > 0 ? ldexp(SCALED_LENGTH / 2, min(-ilogb(length), LARGEST_SCALE_POWER)) : 1;
    quantiser->centre_norm = sqrt(squares);
    /* Stored codes are not centred, so their accumulation error grows with their distance from the
     * origin. */
    double reach = 1 + (base.centroids || length == 0 ? 0 : 2 * quantiser->centre_norm / length);
    quantiser->balance = fmin(fmax(base.screen.gain ? accumulation_error(base.dim) * reach
                                   : base.int8      ? int8_error * 0x1p-16
                                                    : 0,
                                   0x1p-12),
                              1.0);
}

/* A row's position in the sample, or -1 if it is not sampled. A hash picks one row from each run,
 * so that no period in the rows' order can bias the sample. Successive runs go to different tiles:
 * rows that were added together may be alike, and should not share one maximum. */
INLINE int64_t sample_position(int64_t row, int sample_tiles)
{
    unsigned run = row / VS_SAMPLE_RUN;
    if (!sample_tiles || row != sampled_row_of(run))
        return -1;
    return (int64_t)(run % sample_tiles) * VS_ROW_TILE + run / sample_tiles;
}

/* A row's score is its product plus `middle`, give or take `slack`. */
struct Bound {
    double middle, slack;

    INLINE Bound(const vs_cuda_rows &base, Quantised size, double centre_length)
    {
        bool l2 = base.metric == VOISIN_METRIC_L2;
        middle = l2 ? -size.length * size.length / 2 : 0;
        slack = padded(l2 ? l2_slack(base, size.length, size.error)
                          : product_slack(base, size.length, size.error, centre_length));
        /* Hopper's tensor cores add the products of a tile to its biases. */
        if (base.screen.tile_rows > 1 && !base.int8)
            slack += accumulation_error(base.dim) * (slack - middle);
    }

    INLINE float bias() const
    {
        return __double2float_ru(middle + slack);
    }

    INLINE float width() const
    {
        return __double2float_ru(2 * slack);
    }
};

/* VS_ROW_LANES lanes take one row, so that a warp reads and writes whole 128-byte lines. */
KERNEL __launch_bounds__(VS_THREADS) vs_quantise_rows(const vs_cuda_quantise_args args)
{
    const vs_cuda_rows &base = args.base;
    const vs_cuda_screen &screen = base.screen;
    int64_t row = args.first + thread_number() / VS_ROW_LANES;
    bool real = row < base.count;
    bool in_tiles = row < args.end && row < (int64_t)screen.tiles * VS_ROW_TILE;
    int64_t position = row < args.end ? sample_position(row, screen.sample_tiles) : -1;
    Row values(base, real ? row : 0);
    int dim = real ? base.dim : 0;

    double scale = screen.quantiser->scale, weight = 1;
    if (base.metric == VOISIN_METRIC_COSINE)
        weight = inverse(row_length(values, dim, VS_ROW_LANES));
    Quantised size = quantise(
        base, {values, dim, weight, screen.centre, scale}, VS_ROW_LANES,
        [&](int chunk, uint4 codes) {
            if (in_tiles)
                ((uint4 *)
                     screen.quantised)[chunk_index(row, chunk, base.chunks, screen.tile_rows)] =
                    codes;
            if (position >= 0)
                ((uint4 *)screen.sample)[chunk_index(position, chunk, base.chunks, VS_ROW_TILE)] =
                    codes;
        });
    if (threadIdx.x % VS_ROW_LANES)
        return;

    Bound bound(base, size, scale * screen.quantiser->centre_norm);
    if (in_tiles) {
        screen.bias[row] = real ? bound.bias() : -CUDART_INF_F;
        screen.width[row] = bound.width();
    }
    if (in_tiles && base.int8)
        screen.steps[row] = size.step;
    if (position >= 0 && base.int8)
        screen.sample_steps[position] = size.step;
    if (position >= 0)
        screen.sample_bias[position] =
            real ? __double2float_rd(bound.middle - bound.slack) : -CUDART_INF_F;
}
