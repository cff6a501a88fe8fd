/* Each point's nearest centroid, on the tensor cores. The screen keeps the best two upper bounds.
 * If the first centroid's lower bound beats the second, it is the nearest; otherwise the point goes
 * down the plain path.
 *
 * Keeping a number beside every score would cost as much as the products. So a lane keeps the best
 * two of its groups' maxima, and the maximum at each of the 8 places in a group. The best score is
 * in the best group at the best place, and any other is in another group or at another place. */
#pragma once

#include "finish.cuh"
#include "picked.cuh"

struct Best {
    float first = -CUDART_INF_F, second = -CUDART_INF_F;
    unsigned where = 0;

    INLINE void offer(float score, unsigned place)
    {
        second = fmaxf(second, fminf(first, score));
        where = score > first ? place : where;
        first = fmaxf(first, score);
    }
};

template <int N> struct Nearest {
    const vs_assign_args &args;
    int first_point; /* The warp's. */
    Best groups[2];
    float places[2][8];

    INLINE Nearest(const vs_assign_args &assign, int point) : args(assign), first_point(point)
    {
#pragma unroll
        for (int i = 0; i < 16; i++)
            places[i / 8][i % 8] = -CUDART_INF_F;
    }

    template <class Bias> INLINE void take(Fragments<1, N> &scores, unsigned first_row, Bias bias)
    {
        add_biases(scores, bias);
#pragma unroll
        for (int group = 0; group < N / 2; group++) {
            int line = group % 2, span = group / 2;
            groups[line].offer(maximum(scores, line, span), first_row + 32 * span);
#pragma unroll
            for (int i = 0; i < 8; i++)
                places[line][i] = fmaxf(places[line][i], score(scores, line, span, i));
        }
    }

    /* The best two of a line, over the 4 lanes that share it. */
    INLINE Best gather(int line) const
    {
        Best best;
#pragma unroll
        for (int i = 0; i < 8; i++)
            best.offer(places[line][i], row_in_group(i));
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
        const vs_batch_args &batch = args.batch;
        Best both[2] = {gather(0), gather(1)};
        int line = lane_id() % 4, point = first_point + lane_id() / 4 + 8 * line;
        if (line > 1 || point >= batch.count)
            return;
        Best best = line ? both[1] : both[0];
        /* After a tie, the group and the place need not be of one score. */
        int label = min(best.where, batch.base.count - 1);
        vs_query facts = batch.queries[point];
        float bar = admitting(lower_bound(batch.base.screen, label, best.first), facts);
        bool near_enough = args.rough && best.second < best.first &&
                           64 * (best.second - bar) <= facts.ideal - best.first - facts.margin;
        *row_of<int32_t>(batch.ids, point) = label;
        if (!(best.second < bar || near_enough))
            batch.pending[atomicAdd(batch.pending_count, 1)] = point;
    }
};

KERNEL __launch_bounds__(VS_THREADS, 2) vs_tensor_assign(const vs_assign_args args)
{
    const vs_pass_args &pass = args.pass;
    int first = blockIdx.x * picked::TILE, rows = args.batch.base.count;
    Nearest<picked::TILE / 8> nearest(args, first + threadIdx.x / 32 * 16);
    picked::sweep<picked::ByWarp>(
        dynamic_shared, pass.stages,
        picked::vectors(pass.queries, 1, pass.chunks, min(pass.count - first, picked::TILE),
                        [&](int i) { return first + i; }),
        picked::vectors(pass.rows, 1, pass.chunks, (rows + picked::TILE - 1) & -picked::TILE,
                        [](int i) { return i; }),
        [&](picked::Scores &scores, int row) {
            const float2 *biases = (const float2 *)(pass.bias + row) + lane_id() % 4;
            nearest.take(scores, row, [&](int n) { return __ldg(biases + 4 * n); });
        });
    nearest.finish();
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "screen_hopper.cuh"

KERNEL __launch_bounds__(VS_HOPPER_THREADS, 1) vs_hopper_assign(const vs_assign_args args)
{
    hopper::pass(args.pass, [&](int, int point) { return Nearest<32>(args, point); });
}
#endif
