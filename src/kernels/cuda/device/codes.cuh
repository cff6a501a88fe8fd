/* The screen of float16 rows, which keeps no copy of them: only each row's bound and gain. */
#pragma once

#include "narrow.cuh"

/* Below this length of a centroid's offset, and between these gains, no float32 step of a score
 * overflows, or loses more to underflow than a slack's padding. Other rows are always refined. */
constexpr double LONGEST_OFFSET = 0x1p60, LEAST_GAIN = 0x1p-60, MOST_GAIN = 0x1p30;

/* A gain for each row cannot scale a centre too, so cosine has none. */
INLINE const double *centre_of_codes(const vs_base &base)
{
    return base.metric == VOISIN_METRIC_COSINE ? nullptr : base.screen.centre;
}

INLINE float code_offset(const float *centroid, const double *centre, int column)
{
    return (centroid ? centroid[column] : 0) - (centre ? (float)centre[column] : 0);
}

/* A narrow query's product with a list's offset, by two lanes together. It is finite. */
INLINE float offset_product(const vs_batch_args &batch, int query, int list)
{
    const vs_base &base = batch.base;
    const float *centroid = base.centroids ? base.centroids + (size_t)list * base.dim : nullptr;
    const double *centre = centre_of_codes(base);
    float sum = 0;
    for (int chunk = threadIdx.x % 2; chunk * VS_CHUNK_DIMS < base.dim && query >= 0; chunk += 2) {
        uint4 halves = ((const uint4 *)batch.narrow)[(size_t)query * base.chunks + chunk];
#pragma unroll
        for (int i = 0; i < VS_CHUNK_DIMS; i++)
            sum = fmaf(__half2float(((const __half *)&halves)[i]),
                       code_offset(centroid, centre, chunk * VS_CHUNK_DIMS + i), sum);
    }
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    return fminf(fmaxf(sum, -0x1p90f), 0x1p90f);
}

/* VS_NARROW_LANES lanes to a row. */
KERNEL __launch_bounds__(VS_THREADS) vs_bound_codes(const vs_derive_args args)
{
    const vs_base &base = args.base;
    int64_t row = args.first + thread_number() / VS_NARROW_LANES;
    Row values(base, min(row, (int64_t)base.count - 1));
    const double *centre = centre_of_codes(base);
    double scale = centre ? base.screen.frame->scale
                          : NARROW_LENGTH * inverse(row_length(values, base.dim, VS_NARROW_LANES));
    float gain = (float)scale;

    double squares = 0, errors = 0, codes = 0, offsets = 0;
    for (int column = threadIdx.x % VS_NARROW_LANES; column < base.dim; column += VS_NARROW_LANES) {
        double code = __half2float(((const __half *)values.data)[column]);
        double offset = code_offset(values.centroid, centre, column);
        double exact = scale * (values.at(column) - (centre ? centre[column] : 0));
        double error = exact - gain * (code + offset);
        squares += exact * exact;
        errors += error * error;
        codes += code * code;
        offsets += offset * offset;
    }
    auto length = [](double sum) { return sqrt(lanes_sum(sum, VS_NARROW_LANES)); };
    double offset_length = length(offsets);
    /* The two products may cancel, so their sums' error is not relative to the row's length. */
    double summing =
        (accumulation_error(base.dim) + 0x1p-22) * gain * (length(codes) + offset_length);
    Bound bound(base, {length(squares), length(errors) + summing},
                centre ? scale * base.screen.frame->centre_norm : 0);
    if (row >= base.count || threadIdx.x % VS_NARROW_LANES)
        return;
    bool sound =
        offset_length < LONGEST_OFFSET && scale < MOST_GAIN && (scale > LEAST_GAIN || scale == 0);
    base.screen.gain[row] = sound ? gain : 0;
    base.screen.bias[row] = sound ? bound.bias() : CUDART_INF_F;
    base.screen.width[row] = sound ? bound.width() : CUDART_INF_F;
}
