/* The screen for a few queries, whose time is all in reading the quantised rows.
 *
 * A block takes up to VS_FEW_QUERIES queries and one slice of the rows. Each thread takes one row
 * of each tile, so a warp's loads of a chunk are contiguous. It uses no tensor cores and no shared
 * memory. */
#pragma once

#include "common.cuh"

namespace few
{

constexpr int IN_FLIGHT = 8; /* Chunks that a thread loads before it uses the first. */

INLINE float add_products(float sum, uint4 a, uint4 b)
{
    unsigned left[4] = {a.x, a.y, a.z, a.w}, right[4] = {b.x, b.y, b.z, b.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 x = __half22float2(reinterpret_cast<__half2 &>(left[i]));
        float2 y = __half22float2(reinterpret_cast<__half2 &>(right[i]));
        sum = fmaf(x.y, y.y, fmaf(x.x, y.x, sum));
    }
    return sum;
}

INLINE int add_products(int sum, uint4 a, uint4 b)
{
    sum = __dp4a((int)a.y, (int)b.y, __dp4a((int)a.x, (int)b.x, sum));
    return __dp4a((int)a.w, (int)b.w, __dp4a((int)a.z, (int)b.z, sum));
}

template <class Sum>
INLINE void multiply(const vs_cuda_pass_args &args, unsigned row, int first_query, int queries,
                     Sum (&sums)[VS_FEW_QUERIES])
{
    const uint4 *x = (const uint4 *)args.rows + chunk_index(row, 0, args.chunks, VS_ROW_TILE);
    const uint4 *q =
        (const uint4 *)args.queries + chunk_index(first_query, 0, args.chunks, VS_QUERY_TILE);
    for (int chunk = 0; chunk < args.chunks; chunk += IN_FLIGHT) {
        uint4 loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            loaded[i] = chunk + i < args.chunks ? __ldcs(x + (chunk + i) * VS_ROW_TILE) : uint4{};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
#pragma unroll
            for (int j = 0; j < VS_FEW_QUERIES; j++)
                if (j < queries && chunk + i < args.chunks)
                    sums[j] = add_products(sums[j], loaded[i],
                                           __ldg(q + (chunk + i) * VS_QUERY_TILE + j));
    }
}

/* Sums are int for int8 vectors, and float for float16. */
template <class Sum, bool SAMPLE> INLINE void pass(const vs_cuda_pass_args &args)
{
    if (uses_sparse(args.sparse))
        return;
    int first_query = blockIdx.x * VS_FEW_QUERIES;
    int queries = min(args.count - first_query, (int)VS_FEW_QUERIES);
    int first_tile = blockIdx.y * args.slice_tiles;
    int end_tile = min(first_tile + args.slice_tiles, args.tiles);

    for (int tile = first_tile; tile < end_tile; tile++) {
        unsigned row = tile * VS_ROW_TILE + threadIdx.x;
        float bias = args.bias[row], step = args.row_steps ? args.row_steps[row] : 0;
        Sum sums[VS_FEW_QUERIES] = {};
        multiply(args, row, first_query, queries, sums);
#pragma unroll
        for (int j = 0; j < VS_FEW_QUERIES; j++) {
            if (j >= queries)
                break;
            size_t query = first_query + j;
            float score =
                (args.row_steps ? sums[j] * step * args.query_steps[query] : sums[j]) + bias;
            if (SAMPLE) {
                if (args.filters && score > -CUDART_INF_F &&
                    !passes(args.filters[query], sampled_row_at(row, args.tiles)))
                    score = -CUDART_INF_F;
                score = lanes_max(score, args.group_rows);
                if (row % args.group_rows == 0)
                    args.maxima[query * args.maxima_count +
                                (args.first_row + row) / args.group_rows] = score;
            } else if (score >= args.thresholds[query] &&
                       passes(args.filters, query, args.first_row + row)) {
                unsigned at = atomicAdd(args.candidate_counts + query, 1);
                if (at < args.capacity)
                    args.candidates[query * args.capacity + at] = {score, args.first_row + row};
            }
        }
    }
}

} // namespace few

KERNEL __launch_bounds__(VS_THREADS, 4) vs_few_sample(const vs_cuda_pass_args args)
{
    few::pass<float, true>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 4) vs_few_scan(const vs_cuda_pass_args args)
{
    few::pass<float, false>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 4) vs_few_sample_int8(const vs_cuda_pass_args args)
{
    few::pass<int, true>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 4) vs_few_scan_int8(const vs_cuda_pass_args args)
{
    few::pass<int, false>(args);
}
