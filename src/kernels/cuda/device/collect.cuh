/* The epilogue of the flat tensor-core screens: turns a warp's scores into maxima or candidates.
 * fragments.cuh defines lines, spans and groups.
 *
 * The hot loop pays at most one addition and one maximum for each score, and one comparison for
 * each group of 8. A group that passes the threshold is copied whole to the warp's queue in shared
 * memory. Only when the queue fills does the warp look at single scores and wait for global
 * atomics, with one lane for each queued group. That is also where a query's own filter is tested.
 */
#pragma once

#include "mark.cuh"

struct Queue {
    float4 scores[2][VS_QUEUE_RECORDS];
    uint2 origin[VS_QUEUE_RECORDS]; /* The query, and the group's first row. */
};
static_assert(sizeof(Queue) == VS_QUEUE_BYTES, "the host sizes shared memory");

/* Whether a block of the full pass has nothing to do. It takes `queries` queries. A batch of one
 * set does not spend a microsecond on asking. */
INLINE bool all_overflowed(const vs_cuda_pass_args &args, int queries)
{
    int query = blockIdx.x * queries + threadIdx.x;
    return gridDim.x > 1 &&
           __syncthreads_and(threadIdx.x >= queries || query >= args.count ||
                             has_overflowed(args.candidate_counts, query, args.capacity));
}

/* Of a group's `hits`, those whose rows pass a query's own filter. It is `passes`, for a whole warp
 * in step. */
INLINE unsigned passing(vs_query_filter filter, unsigned hits, unsigned first_row)
{
    const int32_t *words = (const int32_t *)filter.address;
    bool is_list = filter.form == VS_FILTER_ONLY || filter.form == VS_FILTER_EXCEPT;
    for (unsigned left = filter.form == VS_FILTER_NONE ? 0 : hits; __any_sync(ALL_LANES, left);
         left &= left - 1) {
        int i = __ffs(left) - 1, row = first_row + row_in_group(i), through = 0;
        for (int count = left && is_list ? filter.count : 0; __any_sync(ALL_LANES, count);
             count /= 2)
            through += count && words[through + (count - 1) / 2] <= row ? count - count / 2 : 0;
        int word = left && (!is_list || through) ? words[is_list ? through - 1 : row / 32] : -1;
        bool passes =
            is_list ? (word == row) == (filter.form == VS_FILTER_ONLY) : word >> row % 32 & 1;
        hits &= passes || !left ? ALL_LANES : ~(1u << i);
    }
    return hits;
}

/* With SAMPLE it writes maxima, and otherwise it collects candidates. BY_BITS is for GPUs that take
 * the maximum of three integers in one instruction. */
template <int M, int N, bool SAMPLE, bool BY_BITS = false> struct Collector {
    static constexpr int SPANS = N / 4, GROUPS = 2 * M * SPANS;
    using Scores = Fragments<M, N>;

    const vs_cuda_pass_args &args;
    Queue &queue;
    int first_query; /* The query of this lane's line 0. */
    int queued = 0;
    bool all_positive = true; /* The thresholds of the whole warp. */
    float thresholds[2 * M];

    INLINE Collector(const vs_cuda_pass_args &pass, Queue &own, int warp_query)
        : args(pass), queue(own), first_query(warp_query + lane_id() / 4)
    {
#pragma unroll
        for (int line = 0; line < 2 * M; line++) {
            int query = first_query + 8 * line;
            thresholds[line] = args.thresholds[query];
            if (!SAMPLE && has_overflowed(args.candidate_counts, query, args.capacity))
                thresholds[line] = CUDART_NAN_F;
            if (BY_BITS)
                all_positive &= __all_sync(ALL_LANES, __float_as_int(thresholds[line]) > 0);
        }
    }

    INLINE void take(Scores &scores, unsigned first_row)
    {
        if (SAMPLE && args.group_rows == 1)
            write_all(scores, first_row);
        else if (SAMPLE && args.filters)
            write_maxima<true>(scores, first_row);
        else if (SAMPLE)
            write_maxima<false>(scores, first_row);
        else
            collect(scores, first_row);
    }

    INLINE void write_all(const Scores &scores, unsigned first_row)
    {
#pragma unroll
        for (int line = 0; line < 2 * M; line++) {
            int query = first_query + 8 * line;
            float *all =
                args.maxima + (size_t)query * args.maxima_count + args.first_row + first_row;
#pragma unroll
            for (int n = 0; n < N && query < args.count; n++)
                ((float2 *)all)[4 * n + lane_id() % 4] = make_float2(
                    scores[line / 2][n][line % 2 * 2], scores[line / 2][n][line % 2 * 2 + 1]);
        }
    }

    template <bool FILTERED> INLINE void write_maxima(const Scores &scores, unsigned first_row)
    {
        /* The lanes that share one coarse maximum. */
        constexpr int SHARING = VS_COARSE_GROUP / (2 * N);
        int quad = lane_id() % 4;
        bool fine = args.group_rows == VS_FINE_GROUP;
#pragma unroll
        for (int line = 0; line < 2 * M; line++) {
            int query = first_query + 8 * line;
            float *maxima = args.maxima + (size_t)query * args.maxima_count;
            vs_query_filter filter = {};
            if (FILTERED && query < args.count)
                filter = args.filters[query];
            float best = -CUDART_INF_F;
#pragma unroll
            for (int span = 0; span < SPANS; span++) {
                auto row = [&](int i) {
                    return sampled_row_at(first_row + group_start(span) + row_in_group(i),
                                          args.tiles);
                };
                float group = FILTERED ? passing_maximum(scores, line, span, filter, row)
                                       : maximum(scores, line, span);
                best = fmaxf(best, group);
                if (fine && query < args.count)
                    maxima[first_row / VS_FINE_GROUP + 4 * span + quad] = group;
            }
            best = lanes_max(best, SHARING);
            if (!fine && query < args.count && quad % SHARING == 0)
                maxima[first_row / VS_COARSE_GROUP + quad / SHARING] = best;
        }
        if (FILTERED)
            __syncwarp(); /* The matrix instructions need the whole warp together. */
    }

    /* Against a positive threshold, scores compare as their bits do. A NaN may pass, since `drain`
     * tests each score again. */
    template <bool BITS> INLINE unsigned passing_groups(const Scores &scores) const
    {
        unsigned passed = 0;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            int line = group / SPANS, span = group % SPANS;
            if (BITS ? highest_bits(scores, line, span) >= __float_as_int(thresholds[line])
                     : maximum(scores, line, span) >= thresholds[line])
                passed |= 1u << group;
        }
        return passed;
    }

    INLINE void collect(const Scores &scores, unsigned first_row)
    {
        unsigned passed = BY_BITS && all_positive ? passing_groups<BY_BITS>(scores)
                                                  : passing_groups<false>(scores);
        for (unsigned left = warp_or(passed); left; left &= left - 1) {
            int group = __ffs(left) - 1;
            bool mine = passed >> group & 1;
            unsigned lanes = __ballot_sync(ALL_LANES, mine);
            if (mine) {
                int slot = queued + lanes_before(lanes);
                copy_group<0, GROUPS>(scores, group, slot);
                queue.origin[slot] = make_uint2(first_query + 8 * (group / SPANS),
                                                first_row + group_start(group % SPANS));
            }
            queued += __popc(lanes);
            if (queued > VS_QUEUE_RECORDS - 32)
                drain();
        }
    }

    /* Registers cannot be indexed at run time, so this branches to a separate set of stores for
     * each group. The stores are assembly, to stop the compiler from merging them back into one
     * with selects. */
    template <int FROM, int TO> INLINE void copy_group(const Scores &scores, int group, int slot)
    {
        if constexpr (TO - FROM > 1) {
            if (group < (FROM + TO) / 2)
                copy_group<FROM, (FROM + TO) / 2>(scores, group, slot);
            else
                copy_group<(FROM + TO) / 2, TO>(scores, group, slot);
        } else {
#pragma unroll
            for (int i = 0; i < 8; i += 2)
                asm volatile("st.shared.v2.f32 [%0], {%1, %2}; // %3" ::"r"(
                                 shared_address(&queue.scores[i / 4][slot]) + i % 4 * 4),
                             "f"(score(scores, FROM / SPANS, FROM % SPANS, i)),
                             "f"(score(scores, FROM / SPANS, FROM % SPANS, i + 1)), "n"(FROM)
                             : "memory");
        }
    }

    INLINE float queued_score(int slot, int i) const
    {
        return reinterpret_cast<const float *>(&queue.scores[i / 4][slot])[i % 4];
    }

    INLINE void finish()
    {
        drain();
    }

    /* Each lane takes one queued group, and one of its hits at a time. Every loop has the same
     * length in all the lanes. Otherwise the compiler could not keep the pipeline's state in the
     * registers that the warp shares, which costs a tenth of the speed. */
    INLINE void drain()
    {
        __syncwarp();
#pragma unroll 1
        for (int first = 0; first < queued; first += 32) {
            int slot = min(first + lane_id(), queued - 1);
            uint2 origin = queue.origin[slot];
            unsigned hits = 0, first_row = args.first_row + origin.y;
            float threshold =
                first + lane_id() < queued ? __ldg(args.thresholds + origin.x) : CUDART_NAN_F;
#pragma unroll
            for (int i = 0; i < 8; i++)
                hits |= (queued_score(slot, i) >= threshold) << i;
            if (args.filters)
                hits = passing(args.filters[origin.x], hits, first_row);
            unsigned at = hits ? atomicAdd(args.candidate_counts + origin.x, __popc(hits)) : 0;
            for (; __any_sync(ALL_LANES, hits); hits &= hits - 1, at++) {
                int i = __ffs(hits) - 1;
                if (hits && at < args.capacity)
                    args.candidates[(size_t)origin.x * args.capacity + at] = {
                        queued_score(slot, i), first_row + row_in_group(i)};
            }
        }
        queued = 0;
        __syncwarp();
    }
};

/* For int8: the step of the query in each of a lane's lines. */
template <bool INT8, int M> struct QuerySteps {
    float steps[2 * M];

    INLINE QuerySteps(const vs_cuda_pass_args &args, const Share &share, int warp_query)
    {
#pragma unroll
        for (int line = 0; line < 2 * M && INT8; line++)
            steps[line] =
                args.query_steps[min(warp_query + lane_id() / 4 + 8 * line, share.count - 1)];
    }

    INLINE float operator()(int line) const
    {
        return steps[line];
    }
};

/* A screen's three passes, for one type of vector. */
#define SCREEN_KERNELS(screen, threads, suffix, int8)                                              \
    KERNEL __launch_bounds__(threads, 1)                                                           \
        vs_##screen##_sample##suffix(const vs_cuda_pass_args args)                                 \
    {                                                                                              \
        screen::collect<int8, true>(args);                                                         \
    }                                                                                              \
    KERNEL __launch_bounds__(threads, 1) vs_##screen##_scan##suffix(const vs_cuda_pass_args args)  \
    {                                                                                              \
        screen::collect<int8, false>(args);                                                        \
    }                                                                                              \
    KERNEL __launch_bounds__(threads, 1) vs_##screen##_mark##suffix(const vs_cuda_mark_args args)  \
    {                                                                                              \
        screen::mark<int8>(args);                                                                  \
    }
