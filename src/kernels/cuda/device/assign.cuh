/* Finds each point's nearest centroid on the tensor cores. Points take the role of queries, and
 * centroids that of rows. The screen keeps each point's two highest upper bounds. If the first
 * centroid's lower bound beats the second upper bound, that centroid is the nearest. Otherwise the
 * point goes to the fallback.
 *
 * Tracking a row number for every score would cost as much as the products. So a lane tracks only
 * the best two of its groups' maxima (see fragments.cuh), and the maximum in each of a group's 8
 * columns. The best score is in the best group and the best column, and any other score is in
 * another group or another column. */
#pragma once

#include "finish.cuh"
#include "gather.cuh"

struct TopTwo {
    float first = -CUDART_INF_F, second = -CUDART_INF_F;
    unsigned where = 0;

    INLINE void offer(float score, unsigned position)
    {
        second = fmaxf(second, fminf(first, score));
        where = score > first ? position : where;
        first = fmaxf(first, score);
    }
};

template <int N> struct Nearest {
    const vs_cuda_assign_args &args;
    int first_point; /* The first of the warp's 16 points. */
    TopTwo groups[2];
    float columns[2][8];

    INLINE Nearest(const vs_cuda_assign_args &assign, int point) : args(assign), first_point(point)
    {
#pragma unroll
        for (int i = 0; i < 16; i++)
            columns[i / 8][i % 8] = -CUDART_INF_F;
    }

    INLINE void take(Fragments<1, N> &scores, unsigned first_row)
    {
#pragma unroll
        for (int group = 0; group < N / 2; group++) {
            int line = group % 2, span = group / 2;
            groups[line].offer(maximum(scores, line, span), first_row + 32 * span);
#pragma unroll
            for (int i = 0; i < 8; i++)
                columns[line][i] = fmaxf(columns[line][i], score(scores, line, span, i));
        }
    }

    /* The best two scores of one line, over the 4 lanes that share its point. */
    INLINE TopTwo reduce(int line) const
    {
        TopTwo best;
#pragma unroll
        for (int i = 0; i < 8; i++)
            best.offer(columns[line][i], row_in_group(i));
        best.second = fmaxf(best.second, groups[line].second);
        best.where += groups[line].where + group_start(0);
#pragma unroll
        for (int step = 1; step < 4; step *= 2) {
            best.second = fmaxf(best.second, __shfl_xor_sync(ALL_LANES, best.second, step));
            best.offer(__shfl_xor_sync(ALL_LANES, best.first, step),
                       __shfl_xor_sync(ALL_LANES, best.where, step));
        }
        return best;
    }

    INLINE void finish() const
    {
        const vs_cuda_batch_args &batch = args.batch;
        TopTwo both[2] = {reduce(0), reduce(1)};
        int line = lane_id() % 4, point = first_point + lane_id() / 4 + 8 * line;
        if (line > 1 || point >= batch.count)
            return;
        TopTwo best = line ? both[1] : both[0];
        /* After a tie, the best group and the best column may come from different scores, and name
         * no row. */
        int label = min(best.where, batch.base.count - 1);
        vs_cuda_query info = batch.queries[point];
        float threshold = threshold_for(lower_bound(batch.base.screen, label, best.first), info);
        bool near_enough = args.rough && best.second < best.first &&
                           64 * (best.second - threshold) <= info.ideal - best.first - info.margin;
        *row_of<int32_t>(batch.ids, point) = label;
        if (!(best.second < threshold || near_enough))
            batch.pending[atomicAdd(batch.pending_count, 1)] = point;
    }
};

KERNEL __launch_bounds__(VS_THREADS, 2) vs_tensor_assign(const vs_cuda_assign_args args)
{
    const vs_cuda_pass_args &pass = args.pass;
    int first = blockIdx.x * gather::TILE, rows = args.batch.base.count;
    Nearest<gather::TILE / 8> nearest(args, first + threadIdx.x / 32 * 16);
    gather::pass<gather::ByWarp<false>>(
        dynamic_shared, pass.stages,
        gather::vectors(pass.queries, 1, pass.chunks, min(pass.count - first, gather::TILE),
                        [&](int i) { return first + i; }),
        gather::vectors(pass.rows, 1, pass.chunks, (rows + gather::TILE - 1) & -gather::TILE,
                        [](int i) { return i; }),
        [&](gather::Scores &scores, int row) {
            const float2 *biases = (const float2 *)(pass.bias + row) + lane_id() % 4;
            add_biases(scores, [&](int n) { return __ldg(biases + 4 * n); });
            nearest.take(scores, row);
        });
    nearest.finish();
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "screen_hopper.cuh"

KERNEL __launch_bounds__(VS_HOPPER_THREADS, 1) vs_hopper_assign(const vs_cuda_assign_args args)
{
    hopper::pass<false>(args.pass, Share::of_grid(args.pass),
                        [&](int, int point) { return Nearest<32>(args, point); });
}
#endif
