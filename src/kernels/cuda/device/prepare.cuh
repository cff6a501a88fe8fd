/* The first kernel of a batch: converts, checks and quantises the queries, or for `assign` the
 * points. */
#pragma once

#include "codes.cuh"

/* Writes a query's exact copy, and returns whether the query is finite. If not, the copy is
 * zeros. */
template <class Real>
INLINE bool copy_query(const vs_cuda_batch_args &args, int query, double &norm)
{
    Real *exact = row_of<Real>(args.exact, query);
    double sum = 0;
    bool finite = true;
#pragma unroll 4
    for (int column = lane_id(); column < args.base.dim; column += 32) {
        Real value = (Real)load_double(args.input, query, column);
        finite &= isfinite((float)value);
        sum += (double)value * value;
        exact[column] = value;
    }
    finite = __all_sync(ALL_LANES, finite);
    for (int column = lane_id(); !finite && column < args.base.dim; column += 32)
        exact[column] = 0;
    norm = finite ? sqrt(lanes_sum(sum, 32)) : 0;
    return finite;
}

/* Quantises a query from its exact copy, and sets its margin. A query that is not finite becomes
 * zeros. Returns the query's length after centring and scaling. */
INLINE double quantise_query(const vs_cuda_batch_args &args, int query, vs_cuda_query &info,
                             int lanes)
{
    const vs_cuda_rows &base = args.base;
    bool l2 = base.metric == VOISIN_METRIC_L2;
    Quantised size = quantise(
        base,
        {Row(args.exact, query), info.finite ? base.dim : 0, 1, l2 ? base.screen.centre : nullptr,
         l2 ? base.screen.quantiser->scale : SCALED_LENGTH * inverse(info.norm)},
        lanes, [&](int chunk, uint4 codes) {
            ((uint4 *)args.quantised)[chunk_index(query, chunk, base.chunks, args.query_tile)] =
                codes;
        });
    if (l2 || base.int8)
        info.margin = __double2float_ru(2 * padded(query_slack(base, size.length, size.error)));
    if (base.int8 && threadIdx.x % lanes == 0)
        args.steps[query] = size.step;
    return size.length;
}

/* The threshold for a scan's radius, as docs/internals/bounds.md derives it. `length` is from
 * quantise_query. A warp calls this. */
INLINE float radius_threshold(const vs_cuda_batch_args &args, int query, const vs_cuda_query &info,
                              double length)
{
    const vs_cuda_rows &base = args.base;
    const vs_cuda_quantiser &quantiser = *base.screen.quantiser;
    double score;
    if (base.metric == VOISIN_METRIC_L2) {
        score = (length * length - quantiser.scale * quantiser.scale * args.radius) / 2;
    } else {
        if (info.norm == 0)
            return -FLT_MAX;
        const double *centre = base.screen.gain ? centre_of_codes(base) : base.screen.centre;
        double sum = 0;
        for (int column = lane_id(); centre && column < base.dim; column += 32)
            sum += Row(args.exact, query).value(column) * centre[column];
        double least = base.metric == VOISIN_METRIC_IP ? -args.radius / info.norm : -args.radius;
        double rounding = 0x1p-30 * (fabs(least) + (centre ? quantiser.centre_norm : 0));
        score = SCALED_LENGTH * (centre ? quantiser.scale : SCALED_LENGTH) *
                (least - lanes_sum(sum, 32) / info.norm - rounding);
    }
    return fmaxf(__double2float_rd(score - info.margin), -FLT_MAX);
}

/* Each warp takes one query: copies it, quantises it if there is a screen, and resets its counters.
 * With a screen, the grid also covers the padding in the last tile of queries. */
KERNEL __launch_bounds__(VS_THREADS) vs_prepare(const vs_cuda_batch_args args)
{
    int query = thread_number() / 32;
    bool real = query < args.count;
    vs_cuda_query info = {};
    if (real)
        info.finite = args.exact.type == VOISIN_TYPE_F64
                          ? copy_query<double>(args, query, info.norm)
                          : copy_query<float>(args, query, info.norm);
    __syncwarp();
    info.floor = -FLT_MAX;
    if (args.quantised) {
        double length = quantise_query(args, query, info, 32);
        if (info.finite && isfinite(args.radius))
            info.floor = radius_threshold(args, query, info, length);
    }
    if (args.crowd.bucket_sizes)
        for (int64_t i = thread_number(); i < VS_BUCKETS; i += (int64_t)gridDim.x * VS_THREADS)
            args.crowd.bucket_sizes[i] = 0;

    if (lane_id() != 0)
        return;
    if (real) {
        args.queries[query] = info;
        args.limits[query] = to_ordered(limit_above<float>(args.radius));
    }
    if (!args.quantised)
        return;
    args.thresholds[query] = info.finite ? info.floor : CUDART_NAN_F;
    args.candidate_counts[query] = 0;
    if (query == 0)
        *args.pending_count = *args.items_taken = 0;
}

/* VS_ROW_LANES lanes take one point. Points are finite, and need no exact copy. The grid covers
 * whole tiles. */
KERNEL __launch_bounds__(VS_THREADS) vs_prepare_points(const vs_cuda_batch_args args)
{
    const vs_cuda_rows &base = args.base;
    int point = thread_number() / VS_ROW_LANES, lane = threadIdx.x % VS_ROW_LANES;
    vs_cuda_query info = {};
    info.finite = point < args.count;
    info.floor = -FLT_MAX;
    double squares = 0, towards_centre = 0;
    auto add = [&](double value, int column) {
        squares += value * value;
        towards_centre +=
            args.quantised && column < base.dim ? value * base.screen.centre[column] : 0;
    };
    int dim = info.finite && base.metric != VOISIN_METRIC_L2 ? base.dim : 0;
    for (int column = 4 * lane; column < dim; column += 4 * VS_ROW_LANES) {
        double x[4];
        Row(args.exact, point).values(column, dim, x);
#pragma unroll
        for (int i = 0; i < 4; i++)
            add(x[i], column + i);
    }
    info.norm = sqrt(lanes_sum(squares, VS_ROW_LANES));
    towards_centre = lanes_sum(towards_centre, VS_ROW_LANES) * inverse(info.norm);
    if (args.quantised) {
        double length = quantise_query(args, point, info, VS_ROW_LANES);
        info.ideal = base.metric == VOISIN_METRIC_L2
                         ? length * length / 2
                         : length * base.screen.quantiser->scale * (1 - towards_centre);
    }
    if (info.finite && lane == 0)
        args.queries[point] = info;
}
