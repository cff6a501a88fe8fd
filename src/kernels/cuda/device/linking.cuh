/* Choosing a graph's edges, as kernels/linking.h specifies. A block takes one row, and each thread
 * one of its candidates.
 *
 * The block sorts the candidates, and holds each as its distance from the row and its direction, a
 * unit vector in float16. Tensor cores multiply every pair of directions. That gives each candidate
 * a bit for each nearer one that would shadow it, and one warp then chooses from the bits alone. */
#pragma once

#include "fragments.cuh"
#include "kernels/cuda/linking_args.h"
#include "row.cuh"

namespace linking
{

constexpr int MOST = VS_PRUNE_THREADS, WARPS = MOST / 32;
constexpr int LANES = 8;    /* The lanes that measure one candidate. */
constexpr int DEPTH = 64;   /* The dimensions that are in shared memory at once. */
constexpr int TOGETHER = 3; /* The tiles of 16 x 16 pairs that a warp multiplies at once. */

struct EdgeCandidates {
    int rows[MOST];
    bool pinned[MOST];
    double keys[MOST], lengths[MOST], inverses[MOST];
    double gains[MOST];   /* What brings each to unit length, unless the metric is l2. */
    float relative[MOST]; /* Each one's length, as a share of the greatest. */
    unsigned chosen[WARPS];
    /* Bit j of [round][i] is set if candidate j would shadow candidate i in that round. */
    __align__(16) uint16_t shadows[VS_SHADOW_ROUNDS][MOST][MOST / 16];
    __align__(16) __half directions[MOST][DEPTH + 8];
};

/* How many of the threads before this one have `flag` set. It is a barrier too. */
INLINE int threads_before(bool flag, int &total)
{
    __shared__ int counts[WARPS];
    unsigned lanes = __ballot_sync(ALL_LANES, flag);
    __syncthreads();
    if (lane_id() == 0)
        counts[threadIdx.x / 32] = __popc(lanes);
    __syncthreads();
    int before = lanes_before(lanes);
    total = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        before += warp < threadIdx.x / 32 ? counts[warp] : 0;
        total += counts[warp];
    }
    return before;
}

INLINE void load(const Row &row, int column, int dim, double (&to)[4])
{
    row.values(column, dim, to);
}

INLINE void load(const Row &row, int column, int dim, float (&to)[4])
{
    float4 x = row.four(column, dim);
    to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
}

/* The squared length of gain * row - own_gain * own, or with `ALONE` of the row. */
template <bool ALONE, class Real>
INLINE Real square_of(const Row &row, Real gain, const Row &own, Real own_gain, int dim)
{
    Real sum = 0, x[4], y[4];
#pragma unroll 2
    for (int column = threadIdx.x % LANES * 4; column < dim; column += 4 * LANES) {
        load(row, column, dim, x);
        if (!ALONE)
            load(own, column, dim, y);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Real gap = ALONE ? x[i] : gain * x[i] - own_gain * y[i];
            sum += gap * gap;
        }
    }
    for (int step = LANES / 2; step > 0; step /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, step);
    return sum;
}

struct Pruner {
    const vs_cuda_linking_args &args;
    EdgeCandidates &list;
    int row, count = 0;
    double own_gain = 1;

    /* Each thread offers a different row, or -1. There must be space for them all. */
    INLINE void offer(int candidate, bool pinned)
    {
        bool is_new = candidate >= 0 && candidate != row;
        for (int i = 0; i < count && is_new; i++) {
            is_new = list.rows[i] != candidate;
            if (!is_new && pinned)
                list.pinned[i] = true;
        }
        int added, at = count + threads_before(is_new, added);
        if (is_new)
            list.rows[at] = candidate, list.pinned[at] = pinned;
        count += added;
        __syncthreads();
    }

    /* Returns whether a sum of squares in float32 would have overflowed or lost its precision. */
    template <class Real> INLINE bool measure()
    {
        bool l2 = args.metric == VOISIN_METRIC_L2, fails = false;
        auto root = [&](Real square) {
            fails |= !(square > 0x1p-80f && square < 0x1p80f);
            return square < CUDART_INF_F ? sqrt(square) : 0;
        };
        Row own(args.stored, row);
        Real own_norm = l2 ? 1 : root(square_of<true, Real>(own, 1, own, 0, args.dim));
        own_gain = own_norm > 0 ? 1 / own_norm : 0;
        for (int i = threadIdx.x / LANES; i - lane_id() / LANES < count; i += MOST / LANES) {
            Row other(args.stored, list.rows[min(i, count - 1)]);
            Real norm = l2 ? 1 : root(square_of<true, Real>(other, 1, own, 0, args.dim));
            Real gain = norm > 0 ? 1 / norm : 0;
            Real length = root(square_of<false, Real>(other, gain, own, own_gain, args.dim));
            if (i < count && threadIdx.x % LANES == 0) {
                list.gains[i] = gain;
                list.lengths[i] = length;
                list.keys[i] =
                    args.metric == VOISIN_METRIC_IP ? norm * (length * length / 2 - 1) : length;
            }
        }
        return __syncthreads_or(fails);
    }

    /* Orders the candidates by key and then by row. */
    INLINE void sort()
    {
        int me = threadIdx.x, place = 0, own = 0;
        double length = 0, longest = 0, gain = 0;
        bool pinned = false;
        if (me < count) {
            double key = list.keys[me];
            own = list.rows[me], pinned = list.pinned[me];
            length = list.lengths[me], gain = list.gains[me];
            for (int i = 0; i < count; i++) {
                place += list.keys[i] < key || (list.keys[i] == key && list.rows[i] < own);
                longest = fmax(longest, list.lengths[i]);
            }
        }
        __syncthreads();
        if (me < count) {
            list.rows[place] = own, list.pinned[place] = pinned, list.gains[place] = gain;
            list.lengths[place] = length;
            list.inverses[place] = length > DBL_MIN ? 1 / length : 0;
            list.relative[place] = length > 0 ? (float)(length / longest) : 0;
        }
        for (int round = 0; round < VS_SHADOW_ROUNDS; round++)
            *(uint4 *)list.shadows[round][me] = uint4{};
        __syncthreads();
    }

    template <class Real> INLINE void load_directions(int first_column)
    {
        int column = threadIdx.x % (DEPTH / 4) * 4;
        Real x[4], y[4], origin_gain = own_gain;
        load(Row(args.stored, row), first_column + column, args.dim, y);
#pragma unroll 2
        for (int i = threadIdx.x / (DEPTH / 4); i < count; i += MOST / (DEPTH / 4)) {
            load(Row(args.stored, list.rows[i]), first_column + column, args.dim, x);
            Real gain = list.gains[i], inverse = list.inverses[i];
#pragma unroll
            for (int j = 0; j < 4; j++)
                x[j] = (gain * x[j] - origin_gain * y[j]) * inverse;
            __half2 *to = (__half2 *)&list.directions[i][column];
            to[0] = __floats2half2_rn(x[0], x[1]);
            to[1] = __floats2half2_rn(x[2], x[3]);
        }
    }

    /* `cosines` are a lane's part of the tile of candidates from `far` on, against those from
     * `near` on. */
    INLINE void mark_shadows(const float (&cosines)[2][4], int far, int near)
    {
        const float factors[] = {VS_SHADOW_FACTORS};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int i = far + 8 * half + lane_id() / 4;
            float own = list.relative[min(i, count - 1)];
            uint64_t bits = 0;
#pragma unroll
            for (int which = 0; which < 4; which++) {
                int bit = which / 2 * 8 + lane_id() % 4 * 2 + which % 2;
                if (near + bit >= i || i >= count)
                    continue;
                float other = list.relative[near + bit], ratio = __fdividef(other, own);
                float gap = 1 + ratio * (ratio - 2 * cosines[which / 2][2 * half + which % 2]);
#pragma unroll
                for (int round = 0; round < VS_SHADOW_ROUNDS; round++)
                    bits |= (uint64_t)(own > 0 ? gap < 1 / factors[round] : other == 0)
                            << (16 * round + bit);
            }
            bits |= __shfl_xor_sync(ALL_LANES, bits, 1);
            bits |= __shfl_xor_sync(ALL_LANES, bits, 2);
            if (lane_id() % 4 < VS_SHADOW_ROUNDS)
                list.shadows[lane_id() % 4][i][near / 16] = bits >> lane_id() % 4 * 16;
        }
    }

    /* The tiles on and below the diagonal are numbered row by row. */
    INLINE void compare_pairs(bool precise)
    {
        int side = (count + 15) / 16, tiles = side * (side + 1) / 2;
        unsigned base = shared_address(&list.directions[lane_id() % 16][lane_id() / 16 * 8]);
        for (int first = 0; first < tiles; first += WARPS * TOGETHER) {
            float cosines[TOGETHER][2][4] = {};
            int far[TOGETHER], near[TOGETHER];
#pragma unroll
            for (int t = 0; t < TOGETHER; t++)
                for (far[t] = 0, near[t] = first + t * WARPS + threadIdx.x / 32; near[t] > far[t];)
                    near[t] -= ++far[t];
            for (int column = 0; column < args.dim; column += DEPTH) {
                precise ? load_directions<double>(column) : load_directions<float>(column);
                __syncthreads();
#pragma unroll
                for (int t = 0; t < TOGETHER; t++) {
                    constexpr unsigned TILE_BYTES = 16 * sizeof list.directions[0];
#pragma unroll
                    for (int at = 0; at < 2 * DEPTH && far[t] < side; at += 32) {
                        uint4 a = load_matrices(base + far[t] * TILE_BYTES + at);
                        uint4 b = load_matrices(base + near[t] * TILE_BYTES + at);
                        multiply_fragment(cosines[t][0], a, b.x, b.z);
                        multiply_fragment(cosines[t][1], a, b.y, b.w);
                    }
                }
                __syncthreads();
            }
#pragma unroll
            for (int t = 0; t < TOGETHER; t++)
                if (far[t] < side)
                    mark_shadows(cosines[t], 16 * far[t], 16 * near[t]);
        }
        __syncthreads();
    }

    /* For one warp. Lane l follows candidate l of each word of 32. */
    INLINE void take_unshadowed()
    {
        unsigned chosen[WARPS];
        int left = args.degree;
#pragma unroll
        for (int word = 0; word < WARPS; word++) {
            int i = 32 * word + lane_id();
            chosen[word] = __ballot_sync(ALL_LANES, i < count && list.pinned[i]);
            left -= __popc(chosen[word]);
        }
        for (int round = 0; round < VS_SHADOW_ROUNDS; round++) {
#pragma unroll
            for (int word = 0; word < WARPS; word++) {
                int i = 32 * word + lane_id();
                const unsigned *by = (const unsigned *)list.shadows[round][i];
                bool open = i < count && !(chosen[word] >> lane_id() & 1);
#pragma unroll
                for (int nearer = 0; nearer <= word; nearer++)
                    open &= !(by[nearer] & chosen[nearer]);
                unsigned closers = by[word] | 1u << lane_id();
                for (unsigned lanes; left > 0 && (lanes = __ballot_sync(ALL_LANES, open)); left--) {
                    chosen[word] |= lanes & -lanes;
                    open &= !(closers & lanes & -lanes);
                }
            }
        }
#pragma unroll
        for (int word = 0; word < WARPS; word++)
            if (lane_id() == 0)
                list.chosen[word] = chosen[word];
    }

    /* Keeps only the chosen candidates, the nearest first. */
    INLINE void choose()
    {
        bool precise = args.stored.type == VOISIN_TYPE_F64 || measure<float>();
        if (precise)
            measure<double>();
        sort();
        compare_pairs(precise);
        if (threadIdx.x < 32)
            take_unshadowed();
        __syncthreads();
        int me = threadIdx.x, own = list.rows[me];
        bool chosen = list.chosen[me / 32] >> lane_id() & 1, pinned = chosen && list.pinned[me];
        double length = list.lengths[me];
        int at = threads_before(chosen, count);
        if (chosen)
            list.rows[at] = own, list.pinned[at] = pinned, list.lengths[at] = length;
        __syncthreads();
    }
};

} // namespace linking

KERNEL __launch_bounds__(VS_PRUNE_THREADS, 5) vs_prune_edges(const vs_cuda_linking_args args)
{
    __shared__ linking::EdgeCandidates list;
    int me = threadIdx.x, place = args.first + blockIdx.x, next = 0, end = 0, pins = 0;
    linking::Pruner pruner = {args, list, args.heads[place]};
    int32_t *edges = args.edges + (size_t)pruner.row * args.degree;
    if (args.found) {
        pruner.offer(me < args.k ? args.found[(size_t)blockIdx.x * args.k + me] : -1, false);
        int far = me < VS_FAR_CANDIDATES ? vs_far_candidate(args.heads, args.count, place, me) : -1;
        pruner.offer(lanes_before(__match_any_sync(ALL_LANES, far)) ? -1 : far, false);
    } else {
        pruner.offer(me < args.degree ? edges[me] - 1 : -1, false);
        next = args.offsets[pruner.row + 1], end = args.offsets[pruner.row + 2];
    }
    do {
        /* As far as a quarter of its edges go, a row takes each row whose nearest it is. */
        int some = min(end - next, linking::MOST - pruner.count), more;
        if (some > 0) {
            int edge = me < some ? args.order[next + me] : -1;
            bool nearest = edge >= 0 && edge % args.degree == 0;
            int before = pins + linking::threads_before(nearest, more);
            pruner.offer(edge >= 0 ? edge / args.degree : -1, nearest && before < args.degree / 4);
            pins += more, next += some;
        }
        pruner.choose();
    } while (next < end);

    if (me < args.degree)
        edges[me] = (me < pruner.count ? list.rows[me] : -1) + (args.found != nullptr);
    if (args.lengths && me < args.degree)
        args.lengths[(size_t)pruner.row * args.degree + me] =
            me < pruner.count ? __double_as_longlong(list.lengths[me]) >> VS_LENGTH_SHIFT : 0;
}

/* The hash is a sum over the row's values, so VS_HASH_LANES lanes can share it. */
KERNEL __launch_bounds__(VS_THREADS) vs_hash_rows(const vs_cuda_linking_args args)
{
    int64_t row = thread_number() / VS_HASH_LANES;
    uint64_t sum = 0;
    for (int j = threadIdx.x % VS_HASH_LANES; j < args.dim && row < args.count;
         j += VS_HASH_LANES) {
        uint64_t word = __double_as_longlong(load_double(args.stored, row, j));
        word = ((word ^ word >> 32) + j * 0xd1342543de82ef95u) * 0x9e3779b97f4a7c15u;
        sum += (word ^ word >> 29) * 0xd1342543de82ef95u;
    }
    for (int step = VS_HASH_LANES / 2; step > 0; step /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, step);
    if (row < args.count && threadIdx.x % VS_HASH_LANES == 0)
        args.hashes[row] = sum >> 32;
}
