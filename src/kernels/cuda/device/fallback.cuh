/* The fallback: a scan of the stored rows that needs no tensor cores. It serves the queries that
 * the screen failed for, with only the rows that crowd.cuh marks for them. For a flat index it also
 * serves low dimensions, and GPUs without tensor cores.
 *
 * The host does not know how many queries are pending, so a fixed number of blocks loop over the
 * items of work. An item is 64 queries against one slice of the rows, taken 128 rows at a time.
 * Each warp owns 8 of the queries, and each lane 4 of the rows. Sums are in float32, or in float64
 * for points and for float64 data. If a row's lower bound may beat a query's k-th best so far, the
 * row goes into that query's list for the slice, where it gets its exact key.
 *
 * An l2 sum is of squared differences. But if a warp's queries are near each other, as crowded ones
 * are, it takes a third fewer operations to "centre" every vector on the first, and multiply. */
#pragma once

#include "fallback_rows.cuh"
#include "pending.cuh"
#include "select.cuh"

namespace fallback
{

constexpr int WARP_QUERIES = VS_FALLBACK_QUERIES / VS_WARPS, LANE_ROWS = VS_FALLBACK_ROWS / 32;

template <class Real> struct Precision;

template <> struct Precision<float> {
    static constexpr float UNIT = 0x1p-23f, LARGEST = FLT_MAX;
    static constexpr float TINY = 0x1p-120f; /* More than a sum can lose to underflow. */
};

template <> struct Precision<double> {
    static constexpr double UNIT = 0x1p-50, LARGEST = DBL_MAX, TINY = 0x1p-1000;
};

template <class Real> struct __align__(16) Real4
{
    Real at[4];
};

/* DEPTH dimensions are in shared memory at a time. */
template <class Real, int DEPTH> struct Shared {
    struct FallbackTile {
        /* The padding spreads a warp's 16-byte reads of different rows over the banks. */
        __align__(16) Real rows[VS_FALLBACK_ROWS][DEPTH + 16 / sizeof(Real)];
        __align__(16) Real queries[VS_FALLBACK_QUERIES][DEPTH];
    };
    union {
        FallbackTile tile;
        Duplicates duplicates;
    };
    FallbackRound round;
    /* For l2: the squared distance from the first query of the warp. Otherwise the norm. */
    Real norms[VS_FALLBACK_QUERIES];
    Real limits[VS_FALLBACK_QUERIES]; /* No row with this key or a higher one can enter. */
    int numbers[VS_FALLBACK_QUERIES]; /* Each one's number in the batch, or -1 for none. */
    int counts[VS_FALLBACK_QUERIES], scored[VS_FALLBACK_QUERIES];
};

/* A lower or an upper bound on the row's key, or NaN if the sums are outside the range where the
 * bound holds. */
template <bool UPPER, class Real>
INLINE Real bound_key(voisin_metric metric, int dim, Real sum, Real query_norm, Real row_norm)
{
    using P = Precision<Real>;
    Real error = (dim + 8) * (UPPER ? P::UNIT : -P::UNIT), tiny = UPPER ? P::TINY : -P::TINY;
    if (metric == VOISIN_METRIC_L2)
        return fmax((UPPER ? sum : fmin(sum, P::LARGEST)) * (1 + error) + tiny, (Real)0);
    /* The query is zero, or is float64 and too small to square. The exact key is then this same
     * sum. */
    if (query_norm == 0)
        return UPPER ? CUDART_NAN_F : metric == VOISIN_METRIC_IP ? -sum : 0;
    Real lengths = query_norm * row_norm;
    if (!(lengths < P::LARGEST / 2))
        return CUDART_NAN_F;
    if (metric == VOISIN_METRIC_IP)
        return -sum + error * lengths + tiny;
    bool in_range = query_norm > (Real)0x1p-40 && row_norm > (Real)0x1p-40;
    return in_range ? -sum / lengths + 2 * error : CUDART_NAN_F;
}

template <class Real, int DEPTH> struct Item {
    const vs_cuda_list_args &all;
    const vs_cuda_batch_args &args;
    Shared<Real, DEPTH> &shared;
    size_t first_slot; /* Query i of the item has slot first_slot + i * slices. */
    int slices;
    int mine = threadIdx.x / 32 * WARP_QUERIES;
    Real sums[WARP_QUERIES][LANE_ROWS], squares[LANE_ROWS];
    bool centred; /* Of the current tile. Its l2 sums are then lowered by their error. */

    /* The error of a centred sum, over the squared lengths of its two vectors. */
    INLINE Real centring_error() const
    {
        return 2 * (args.base.dim + 8) * Precision<Real>::UNIT;
    }

    /* Whether that error would be small beside the limit of each of the warp's queries. A centred
     * sum that overflows is then beyond those limits. */
    INLINE bool may_centre() const
    {
        int query = mine + lane_id() % WARP_QUERIES;
        Real limit = shared.limits[query];
        bool near = centring_error() * shared.norms[query] <= limit * (Real)0x1p-11 &&
                    limit < (Real)0x1p100;
        return sizeof(Real) == sizeof(float) && args.base.metric == VOISIN_METRIC_L2 &&
               __all_sync(ALL_LANES, near || shared.numbers[query] < 0);
    }

    /* Four lanes take one query. */
    INLINE void measure_queries()
    {
        int query = mine + lane_id() / 4, number = shared.numbers[query];
        Real sum = 0;
        for (int column = lane_id() % 4; number >= 0 && column < args.base.dim; column += 4) {
            Real gap = row_of<float>(args.exact, number)[column] -
                       row_of<float>(args.exact, shared.numbers[mine])[column];
            sum = fma(gap, gap, sum);
        }
        sum = lanes_sum(sum, 4);
        if (lane_id() % 4 == 0)
            shared.norms[query] = sum;
        __syncwarp();
    }

    INLINE void accumulate_centred(int columns)
    {
#pragma unroll 1
        for (int column = 0; column < columns; column += 4) {
            Real4<Real> centre = *(Real4<Real> *)&shared.tile.queries[mine][column], x[LANE_ROWS];
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++) {
                x[r] = *(Real4<Real> *)&shared.tile.rows[32 * r + lane_id()][column];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    x[r].at[i] -= centre.at[i];
                    squares[r] = fma(x[r].at[i], x[r].at[i], squares[r]);
                }
            }
#pragma unroll
            for (int j = 1; j < WARP_QUERIES; j++) {
                Real4<Real> q = *(Real4<Real> *)&shared.tile.queries[mine + j][column];
#pragma unroll
                for (int i = 0; i < 4; i++)
#pragma unroll
                    for (int r = 0; r < LANE_ROWS; r++)
                        sums[j][r] = fma(q.at[i] - centre.at[i], x[r].at[i], sums[j][r]);
            }
        }
    }

    INLINE void lower_centred_sums()
    {
        Real kept = 1 - centring_error();
#pragma unroll
        for (int j = 0; j < WARP_QUERIES; j++)
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++)
                sums[j][r] = fma(shared.norms[mine + j] + squares[r], kept, -2 * sums[j][r]);
    }

    template <bool L2> INLINE void accumulate(int columns)
    {
#pragma unroll 1
        for (int column = 0; column < columns; column += 4) {
            Real4<Real> x[LANE_ROWS];
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++) {
                x[r] = *(Real4<Real> *)&shared.tile.rows[32 * r + lane_id()][column];
#pragma unroll
                for (int i = 0; i < 4 && !L2; i++)
                    squares[r] = fma(x[r].at[i], x[r].at[i], squares[r]);
            }
#pragma unroll
            for (int j = 0; j < WARP_QUERIES; j++) {
                Real4<Real> q = *(Real4<Real> *)&shared.tile.queries[mine + j][column];
#pragma unroll
                for (int i = 0; i < 4; i++)
#pragma unroll
                    for (int r = 0; r < LANE_ROWS; r++)
                        sums[j][r] =
                            L2 ? fma(q.at[i] - x[r].at[i], q.at[i] - x[r].at[i], sums[j][r])
                               : fma(q.at[i], x[r].at[i], sums[j][r]);
            }
        }
    }

    /* Bit LANE_ROWS * j + r: row r may enter the list of query j. */
    template <voisin_metric METRIC> INLINE unsigned promising() const
    {
        unsigned bits = 0;
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            Real row_norm = sqrt(squares[r] + Precision<Real>::TINY);
#pragma unroll
            for (int j = 0; j < WARP_QUERIES; j++)
                if (!(bound_key<false>(METRIC, args.base.dim, sums[j][r], shared.norms[mine + j],
                                       row_norm) >= shared.limits[mine + j]))
                    bits |= 1u << (LANE_ROWS * j + r);
        }
        return bits;
    }

    /* The query has k rows whose keys are at most `key`. In other slices, ties always enter. */
    INLINE void lower_limit(int query, double key, bool ties_enter)
    {
        Real limit = ties_enter ? limit_above<Real>(key) : round_up<Real>(key);
        shared.limits[query] = fmin(shared.limits[query], limit);
        if (args.limits)
            atomicMin(args.limits + shared.numbers[query], to_ordered(limit_above<float>(key)));
    }

    INLINE void take_hints()
    {
#pragma unroll 1
        for (int query = mine; query < mine + WARP_QUERIES && shared.numbers[query] >= 0; query++) {
            int number = shared.numbers[query];
            double key = exact_key(args, number, *row_of<int32_t>(args.ids, number));
            if (lane_id() == 0)
                lower_limit(query, key, true);
        }
        __syncwarp();
    }

    /* Appends each lane's row, if `wanted`, to a query's list. `last` ends the slice. */
    INLINE void append(int query, bool wanted, int64_t row, bool last)
    {
        size_t slot = first_slot + (size_t)query * slices;
        List<Warp> list = {(Entry *)args.slots + slot * args.slot_capacity, shared.counts[query],
                           shared.scored[query]};
        unsigned lanes = __ballot_sync(ALL_LANES, wanted);
        if (wanted)
            list.entries[list.count + lanes_before(lanes)] = {0, row};
        list.count += __popc(lanes);
        if (last || list.count + 32 > args.slot_capacity) {
            list.prune(args, shared.numbers[query]);
            /* A flat index's rows come in ascending order, so a later row that ties loses, unless
             * rows have their own ids. */
            if (list.count == args.keep && args.keep > 0 && lane_id() == 0)
                lower_limit(query, list.entries[list.count - 1].key(),
                            args.base.ids || all.reached);
            if (last && slices == 1)
                list.write(args, shared.numbers[query]);
        }
        __syncwarp();
        if (lane_id() == 0) {
            shared.counts[query] = list.count;
            shared.scored[query] = list.scored;
            if (last)
                args.slot_counts[slot] = list.count;
        }
        __syncwarp();
    }

    /* Takes a query's bits from `promising`, and returns those that are still set after its own
     * filter. If they are many, their upper bounds first prove a lower limit. */
    INLINE unsigned thin(int j, unsigned bits, const int *rows)
    {
        const vs_cuda_rows &base = args.base;
        int query = mine + j, number = shared.numbers[query], count = 0;
#pragma unroll 1
        for (int r = 0; r < LANE_ROWS; r++) {
            int row = bits >> r & 1 ? rows[32 * r + lane_id()] : -1;
            if (row >= 0 && (row == args.self + number || !passes(args.filters, number, row) ||
                             is_repeat(all.probed, number, shared.round.list, row)))
                bits ^= 1u << r;
            count += __popc(__ballot_sync(ALL_LANES, bits >> r & 1));
        }
        if (count / 2 <= args.keep)
            return bits;

        Real lower[LANE_ROWS];
        unsigned upper[LANE_ROWS];
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            Real sum = 0, row_norm = sqrt(squares[r] + Precision<Real>::TINY);
#pragma unroll
            for (int i = 0; i < WARP_QUERIES; i++)
                sum = i == j ? sums[i][r] : sum;
            lower[r] = bound_key<false>(base.metric, base.dim, sum, shared.norms[query], row_norm);
            if (centred)
                sum += 2 * centring_error() * (shared.norms[query] + squares[r]);
            Real key = bound_key<true>(base.metric, base.dim, sum, shared.norms[query], row_norm);
            upper[r] =
                to_ordered(bits >> r & 1 && !isnan(key) ? round_up<float>(key) : CUDART_INF_F);
        }
        float key = from_ordered(warp_select(upper, args.keep));
        if (lane_id() == 0 && isfinite(key))
            lower_limit(query, key, true);
        __syncwarp();
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++)
            bits &= ~((lower[r] >= shared.limits[query]) << r);
        return bits;
    }

    /* Scores the first VS_FALLBACK_ROWS of `count` rows. `live` is laid out as `promising` is. */
    INLINE void scan_tile(const int *rows, int count, unsigned live)
    {
        const vs_cuda_rows &base = args.base;
        centred = may_centre();
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++) {
            squares[r] = 0;
#pragma unroll
            for (int j = 0; j < WARP_QUERIES; j++)
                sums[j][r] = 0;
        }
        for (int column = 0; column < base.dim; column += DEPTH) {
            __syncthreads();
            load_tile<DEPTH>(shared.tile.rows, base, base.stored, column,
                             [&](int i) { return i < count ? rows[i] : -1; });
            load_tile<DEPTH>(shared.tile.queries, base, args.exact, column,
                             [&](int i) { return shared.numbers[i]; });
            __syncthreads();
            int columns = live ? min(base.dim - column, DEPTH) : 0;
            if (centred)
                accumulate_centred(columns);
            else if (base.metric == VOISIN_METRIC_L2)
                accumulate<true>(columns);
            else
                accumulate<false>(columns);
        }
        if (!live)
            return;

        if (centred)
            lower_centred_sums();
        unsigned bits = base.metric == VOISIN_METRIC_L2   ? promising<VOISIN_METRIC_L2>()
                        : base.metric == VOISIN_METRIC_IP ? promising<VOISIN_METRIC_IP>()
                                                          : promising<VOISIN_METRIC_COSINE>();
        constexpr unsigned OF_QUERY = (1u << LANE_ROWS) - 1, OF_ROW = ALL_LANES / OF_QUERY;
#pragma unroll
        for (int r = 0; r < LANE_ROWS; r++)
            bits &= 32 * r + lane_id() < count ? live : ~(OF_ROW << r);
        for (unsigned left = warp_or(bits); left;) {
            int j = (__ffs(left) - 1) / LANE_ROWS, shift = j * LANE_ROWS;
            bits = bits & ~(OF_QUERY << shift) | thin(j, bits >> shift & OF_QUERY, rows) << shift;
            left &= ~(OF_QUERY << shift);
        }
        for (unsigned left = warp_or(bits); left; left &= left - 1) {
            int bit = __ffs(left) - 1;
            bool wanted = bits >> bit & 1;
            append(mine + bit / LANE_ROWS, wanted,
                   wanted ? rows[bit % LANE_ROWS * 32 + lane_id()] : 0, false);
        }
    }

    /* Takes the limits that the queries' other slices have found. */
    INLINE void share_limits()
    {
        int query = mine + lane_id();
        if (args.limits && lane_id() < WARP_QUERIES && shared.numbers[query] >= 0)
            shared.limits[query] =
                fmin(shared.limits[query],
                     (Real)from_ordered(__ldcg(args.limits + shared.numbers[query])));
        __syncwarp();
    }

    INLINE void scan_round(unsigned finite)
    {
        FallbackRound &round = shared.round;
        if (args.base.screen.bias && !args.hinted && !args.filters)
            drop_duplicates(args.base, args.need, round, shared.duplicates);
        unsigned live =
            finite & __ballot_sync(ALL_LANES, round.queries >> (mine + lane_id() / LANE_ROWS) & 1);
        if (all.counts && args.crowd.maps && lane_id() == 0)
            atomicAdd(all.counts + VS_COUNT_RERANKED,
                      (unsigned long long)(__popc(live) / LANE_ROWS * round.count));
        share_limits();
        for (int first = 0; first < round.count; first += VS_FALLBACK_ROWS)
            scan_tile(round.rows + first, round.count - first, live);
    }

    INLINE void run(int first_pending, int pending, int slice)
    {
        constexpr int TILE_WORDS = VS_FALLBACK_ROWS / 32;
        int64_t words = ((int64_t)args.base.count + 31) / 32;
        auto boundary = [&](int which) {
            return (int)min((words + TILE_WORDS - 1) / TILE_WORDS * which / slices * TILE_WORDS,
                            words);
        };
        __syncthreads();
        if (threadIdx.x < VS_FALLBACK_QUERIES) {
            int me = threadIdx.x;
            int number =
                first_pending + me < pending ? pending_query(args, first_pending + me) : -1;
            shared.numbers[me] = number;
            shared.norms[me] = number >= 0 ? round_up<Real>(args.queries[number].norm) : 0;
            shared.limits[me] = CUDART_INF_F;
            shared.counts[me] = shared.scored[me] = 0;
        }
        if (threadIdx.x == 0) {
            shared.round.queries = ~0ull;
            shared.round.word = boundary(slice);
            shared.round.list = -1;
            shared.round.piece = 0;
        }
        __syncthreads();
        int number = shared.numbers[mine + lane_id() / LANE_ROWS];
        unsigned finite = __ballot_sync(ALL_LANES, number >= 0 && args.queries[number].finite);
        if (sizeof(Real) == sizeof(float) && args.base.metric == VOISIN_METRIC_L2)
            measure_queries();
        if (args.hinted)
            take_hints();

        const uint32_t *map = args.crowd.maps ? map_at(args.crowd, first_pending) : nullptr;
        int end = boundary(slice + 1);
        while (all.reached ? next_piece(all, map, slice, slices, shared.round)
                           : next_rows(args.base, map, end, shared.round))
            scan_round(finite);
#pragma unroll 1
        for (int query = mine; query < mine + WARP_QUERIES; query++)
            if (shared.numbers[query] >= 0)
                append(query, false, 0, true);
    }
};

template <class Real, int DEPTH> INLINE void scan(const vs_cuda_list_args &all)
{
    __shared__ Shared<Real, DEPTH> shared;
    const vs_cuda_batch_args &args = all.batch;
    int pending = count_pending(args);
    if (pending == 0)
        return;
    int slices = count_slices(args, pending);
    int query_sets = (pending + VS_FALLBACK_QUERIES - 1) / VS_FALLBACK_QUERIES;
    __shared__ int next;
    for (int item = blockIdx.x; item < query_sets * slices; item = next) {
        int first = item % query_sets * VS_FALLBACK_QUERIES, slice = item / query_sets;
        size_t slot =
            slices == 1 ? blockIdx.x * VS_FALLBACK_QUERIES : (size_t)first * slices + slice;
        Item<Real, DEPTH>{all, args, shared, slot, slices}.run(first, pending, slice);
        if (threadIdx.x == 0)
            next = gridDim.x + (args.crowd.maps ? atomicAdd(args.items_taken, 1) : item);
        __syncthreads();
    }
}

} // namespace fallback

KERNEL __launch_bounds__(VS_THREADS, 2) vs_fallback(const vs_cuda_list_args args)
{
    fallback::scan<float, 32>(args);
}

/* For rows of up to VS_POINT_DIM dimensions, of any type. */
KERNEL __launch_bounds__(VS_THREADS, 2) vs_fallback_points(const vs_cuda_list_args args)
{
    fallback::scan<double, 4>(args);
}

KERNEL __launch_bounds__(VS_THREADS, 2) vs_fallback_f64(const vs_cuda_list_args args)
{
    fallback::scan<double, 16>(args);
}
