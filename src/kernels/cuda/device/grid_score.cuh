/* What both scans of grid codes need to score a row: preparing the queries, quantising one for a
 * list, and unpacking a row's codes. */
#pragma once

#include <limits.h>

#include "grid_coding.cuh"
#include "list_plan.cuh"

namespace grid
{

constexpr int PAIR_LANES = 8; /* These many quantise one query for one list together. */

/* A query's side of the scores in one list. */
struct __align__(16) Pair
{
    vs_grid_terms terms;
    int start; /* The product is this, plus twice the sum of the query's codes times the row's. */
    float threshold;
    int query;
};
static_assert(sizeof(Pair) == 32, "the host sizes shared memory");

/* The sum of four unsigned bytes times four signed ones. */
INLINE int dot_bytes(uint32_t codes, uint32_t query, int sum)
{
#if __CUDA_ARCH__ >= 610
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(query));
#else
    for (int i = 0; i < 32; i += 8)
        sum += (int)(codes >> i & 255) * (int8_t)(query >> i);
#endif
    return sum;
}

/* Calls take(j, query, origin) with columns j to j + 3, for each of this lane's j below `end`. They
 * are zeros past the dimension. The loads have no branches between them, so that several are in
 * flight. */
template <class Take>
INLINE void each_four(const float *query, const float *origin, int dim, int end, Take take)
{
    constexpr int STEP = PAIR_LANES * 4, AHEAD = 4;
    int first = threadIdx.x % PAIR_LANES * 4;
    if (dim % 4) {
#pragma unroll 1
        for (int j = first; j < end; j += STEP) {
            auto at = [&](const float *from, int i) {
                return j + i < dim ? __ldg(from + j + i) : 0;
            };
            take(j, float4{at(query, 0), at(query, 1), at(query, 2), at(query, 3)},
                 float4{at(origin, 0), at(origin, 1), at(origin, 2), at(origin, 3)});
        }
        return;
    }
#pragma unroll 1
    for (; first < end; first += AHEAD * STEP) {
        float4 q[AHEAD] = {}, c[AHEAD] = {};
#pragma unroll
        for (int i = 0, j = first; i < AHEAD; i++, j += STEP) {
            if (j < dim) {
                q[i] = __ldg((const float4 *)(query + j));
                c[i] = __ldg((const float4 *)(origin + j));
            }
        }
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            take(first + i * STEP, q[i], c[i]);
    }
}

/* Writes the query's int8 codes, padded to whole steps. With `chunked` they are in the layout of
 * grid_tiles.cuh for wgmma. The whole warp must call this. It is not inlined, so that every kernel
 * gets the same roundings. */
__device__ __noinline__ Pair quantise_pair(vs_grid grid, bool l2, float caution, const float *query,
                                           float query_norm, const float *origin, int8_t *codes,
                                           bool chunked)
{
    const int dim = grid.dim, padded = (dim + VS_GRID_STEP - 1) / VS_GRID_STEP * VS_GRID_STEP;
    vs_grid_residual p = {};
    if (!l2) {
        each_four(query, origin, dim, dim, [&](int, float4 q, float4 c) {
            p.along = fmaf(q.x, c.x, fmaf(q.y, c.y, fmaf(q.z, c.z, fmaf(q.w, c.w, p.along))));
        });
        p.along = lanes_total(p.along, PAIR_LANES);
    }
    float minus = vs_grid_subtracts(grid, l2) ? -1 : -p.along, peak = 0, origin_square = 0;
    auto each_residual = [&](int end, auto take) {
        each_four(query, origin, dim, end, [&](int j, float4 q, float4 c) {
            const float centre[] = {c.x, c.y, c.z, c.w};
            const float values[] = {fmaf(minus, c.x, q.x), fmaf(minus, c.y, q.y),
                                    fmaf(minus, c.z, q.z), fmaf(minus, c.w, q.w)};
            take(j, values, centre);
        });
    };
    each_residual(dim, [&](int, const float *values, const float *centre) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            p.square = fmaf(values[i], values[i], p.square);
            origin_square = fmaf(centre[i], centre[i], origin_square);
            peak = fmaxf(peak, fabsf(values[i]));
        }
    });
    p.square = lanes_total(p.square, PAIR_LANES);
    peak = lanes_max(peak, PAIR_LANES);
    bool usable = p.square <= 0x1p124f && peak > 0x1p-100f;
    p.step = usable ? peak / 127 : 0;

    /* Adding 1.5 * 2^23 rounds to an integer, which is then in the low byte. */
    const float rounder = 0x1.8p23f, inverse = usable ? 127 / peak : 0;
    int sum = 0;
    each_residual(padded, [&](int j, const float *values, const float *) {
        unsigned bytes[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float rounded = fmaf(values[i], inverse, rounder);
            float missed = fmaf(rounder - rounded, p.step, values[i]);
            p.missed = fmaf(missed, missed, p.missed);
            bytes[i] = __float_as_uint(rounded);
        }
        unsigned word = __byte_perm(__byte_perm(bytes[0], bytes[1], 0x40),
                                    __byte_perm(bytes[2], bytes[3], 0x40), 0x5410);
        sum = dot_bytes(0x01010101, word, sum);
        int at = chunked ? (j / 64 * 4 + j / 4 % 4) * VS_GRID_QUERIES * 16 + j / 16 % 4 * 4 : j;
        if (j < padded)
            *(unsigned *)(codes + at) = word;
    });
    for (int gap = PAIR_LANES / 2; gap > 0; gap /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, gap);
    p.missed = sqrtf(lanes_total(p.missed, PAIR_LANES));
    p.query_norm = query_norm;
    p.origin_norm = sqrtf(lanes_total(origin_square, PAIR_LANES));
    return {vs_grid_terms_of(grid, l2, caution, p), (1 - (1 << grid.bits)) * sum};
}

INLINE Pair quantise_pair(const vs_cuda_grid_args &args, int query, int list, int8_t *codes,
                          bool chunked = false)
{
    return quantise_pair(args.grid, args.lists.batch.base.metric == VOISIN_METRIC_L2, args.caution,
                         args.rotated + (size_t)query * args.grid.dim, args.queries[query].norm,
                         args.origins + (size_t)list * args.grid.dim, codes, chunked);
}

/* One lane's 16 dimensions of a step of a row, as they are stored. The lane's place among the four
 * is threadIdx.x % 4. */
template <int BITS, bool ALIGNED> struct Piece {
    static constexpr int WORDS = (BITS + 1) / 2;
    uint32_t words[WORDS];

    /* `count` is the row's words of codes. Past those, any bits will do, since the query has zeros
     * there. If they are even, rows are ALIGNED to 8 bytes. */
    INLINE void load(const uint32_t *row, unsigned count, int step)
    {
        unsigned first = (step * 4 + threadIdx.x % 4) * BITS / 2;
#pragma unroll
        for (int i = 0; i < WORDS; i += 1 + ALIGNED) {
            if constexpr (ALIGNED)
                *(uint2 *)&words[i] = __ldg((const uint2 *)(row + min(first + i, count)));
            else
                words[i] = __ldg(row + min(first + i, count));
        }
    }

    /* The codes of dimensions 4 * i to 4 * i + 3, one in each byte. */
    INLINE uint32_t four(int i) const
    {
        int shift = BITS == 1 ? threadIdx.x % 2 * 4 + i : i * BITS % 8;
        return words[i * BITS / 8] >> shift & vs_grid_mask(BITS);
    }
};

/* Calls `body` with the Piece that suits the grid. */
template <class Body> INLINE void by_bits(vs_grid grid, Body body)
{
    bool aligned = vs_grid_words(grid) % 2 == 0;
    if (grid.bits == 1)
        body(Piece<1, false>());
    else if (grid.bits == 2)
        body(Piece<2, false>());
    else if (grid.bits == 4)
        aligned ? body(Piece<4, true>()) : body(Piece<4, false>());
    else
        aligned ? body(Piece<8, true>()) : body(Piece<8, false>());
}

/* A "member" is a row's number, with this bit set if the row is in its second list. -1 is none. */
constexpr int SPILLED = INT_MIN;

INLINE int number_of(int member)
{
    return member & ~SPILLED;
}

/* The codes of a member, or of some row if it is -1. */
INLINE const uint32_t *codes_of(const vs_cuda_grid_args &args, int member)
{
    const vs_cuda_matrix &stored = args.lists.batch.base.stored;
    const char *all = (const char *)(member < -1 ? args.spilled_codes : stored.data);
    return (const uint32_t *)(all + (member == -1 ? 0 : number_of(member)) * stored.stride);
}

INLINE int member_at(const vs_cuda_list_args &args, int list, int position)
{
    bool spilled = args.probed.sets && position >= spills_start(args, list);
    return list_member(args, list, position) | (spilled ? SPILLED : 0);
}

/* Whether a member may be one of a query's results. */
INLINE bool is_wanted(const vs_query_filter *filters, const vs_cuda_probed &probed, int query,
                      int member)
{
    return passes(filters, query, number_of(member)) &&
           !(member < 0 && probes_first_list(probed, query, number_of(member)));
}

/* A row's side of a score. A member of -1 gets scores of NaN. */
struct Factors {
    float offset, scale, error;

    /* The two words that hold them. */
    static INLINE uint2 load(const vs_cuda_grid_args &args, int member)
    {
        uint2 words = {0x7fffffff, 0};
        if (member != -1) {
            const uint32_t *at = codes_of(args, member) + vs_grid_words(args.grid);
            words = {__ldg(at), __ldg(at + 1)};
        }
        return words;
    }

    static INLINE Factors of(uint2 words)
    {
        return {__uint_as_float(words.x), vs_grid_scale(words.y), vs_grid_error(words.y)};
    }

    INLINE float score(const vs_grid_terms &terms, int start, int sum) const
    {
        return vs_grid_score(terms, offset, scale, error, (int)(start + 2u * sum));
    }
};

} // namespace grid

/* Each warp takes one query, whose exact copy vs_prepare has made. It rotates the query, and resets
 * its candidates. */
KERNEL __launch_bounds__(VS_THREADS) vs_grid_prepare(const vs_cuda_grid_args args)
{
    const vs_cuda_batch_args &batch = args.lists.batch;
    int query = thread_number() / 32, dim = args.grid.dim;
    if (query >= batch.count)
        return;
    double unit = 1, gain = 1, norm = batch.queries[query].norm;
    if (batch.base.metric == VOISIN_METRIC_COSINE) {
        gain = norm > 0 ? 1 / norm : 0;
    } else if (batch.base.metric == VOISIN_METRIC_IP && !args.grid.plain) {
        int highest = 0; /* The largest magnitude's high word. */
        for (int j = lane_id(); j < dim; j += 32)
            highest = max(highest, __double2hiint(fabs(load_double(batch.exact, query, j))));
        highest = -warp_min(-highest) >> 20;
        unit = highest ? __hiloint2double(highest << 20, 0) : 1;
        gain = 1 / unit;
    }
    grid::rotate(args.grid, batch.exact, query, gain, false, args.rotated + (size_t)query * dim);
    if (lane_id() == 0) {
        args.queries[query] = {unit, __double2float_ru(norm * gain)};
        if (batch.pending) {
            batch.candidate_counts[query] = 0;
            *batch.pending_count = 0;
        }
    }
}
