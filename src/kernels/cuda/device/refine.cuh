/* Exact scores, and lists of the best rows by them. Every path ends here, which is why all give the
 * same bits. */
#pragma once

#include "sort.cuh"

/* A lower key is better: it is the distance, or minus the similarity. */
struct __align__(16) Entry
{
    double key;
    int64_t id;

    INLINE bool operator<(const Entry &other) const
    {
        return key < other.key || (key == other.key && id < other.id);
    }
};
static_assert(sizeof(Entry) == VS_ENTRY_BYTES, "the host sizes the lists");

/* float32's precision with float64's range. Adding zero turns -0 into +0. */
INLINE double round_to_24_bits(double value)
{
    const long long dropped = (1ll << 29) - 1;
    long long bits = __double_as_longlong(value);
    return __longlong_as_double((bits + dropped / 2 + (bits >> 29 & 1)) & ~dropped) + 0.0;
}

/* Lanes that score one row: a lane to 16 dimensions or so. */
INLINE int lanes_per_row(int dim)
{
    return dim <= 16 ? 1 : min(32, 2 << (31 - __clz((dim - 1) / 16)));
}

/* A row's key. The whole warp calls this, `lanes` lanes to a row. */
INLINE double exact_key(const vs_batch_args &args, int query, int64_t row, int lanes)
{
    const vs_base &base = args.base;
    size_t offset = (size_t)query * base.chunks * VS_CHUNK_DIMS;
    double sum = 0, squares = 0;
    auto add = [&](double q, double x) {
        if (base.metric == VOISIN_METRIC_L2) {
            sum = fma(q - x, q - x, sum);
        } else {
            sum = fma(q, x, sum);
            squares = fma(x, x, squares);
        }
    };
    if (base.dim <= VS_WIDE_DIM) {
        for (int column = 0; column < base.dim; column++)
            add(((const double *)args.exact)[offset + column],
                load_double(base.stored, row, column));
    } else {
#pragma unroll 4
        for (int column = threadIdx.x % lanes * 4; column < base.dim; column += lanes * 4) {
            float4 x = load_four(row_of<float>(base.stored, row), column, base.dim);
            float4 q = *(const float4 *)((const float *)args.exact + offset + column);
            add(q.x, x.x);
            add(q.y, x.y);
            add(q.z, x.z);
            add(q.w, x.w);
        }
    }

    sum = lanes_sum(sum, lanes);
    if (base.metric == VOISIN_METRIC_COSINE) {
        double lengths = args.queries[query].norm * sqrt(lanes_sum(squares, lanes));
        sum = lengths > 0 ? sum / lengths : 0;
    }
    return round_to_24_bits(base.metric == VOISIN_METRIC_L2 ? sum : -sum);
}

/* A list in shared or global memory. Every thread of the team holds
 * the same counts and makes the same calls. */
template <class Team> struct List {
    Entry *entries;
    int count;
    int scored; /* Entries from here on have an id but no key yet. */

    /* Scores and sorts the entries, and keeps the best. */
    INLINE void settle(const vs_batch_args &args, int query)
    {
        Team::sync();
        int me = threadIdx.x % Team::SIZE, lanes = lanes_per_row(args.base.dim);
        for (int first = scored + me / 32 * (32 / lanes); first < count;
             first += Team::SIZE / lanes) {
            int at = first + lane_id() / lanes;
            double key = exact_key(args, query, entries[min(at, count - 1)].id, lanes);
            if (at < count && me % lanes == 0)
                entries[at].key = key;
        }
        sort_list<Team>(entries, count);
        count = scored = min(count, args.keep);
    }
};

INLINE void write_result(const vs_matrix &ids, const vs_matrix &distances, int query, int64_t rank,
                         int64_t id, double distance)
{
    if (ids.data)
        row_of<int64_t>(ids, query)[rank] = id;
    if (distances.type == VOISIN_TYPE_F32)
        row_of<float>(distances, query)[rank] = (float)distance;
    else if (distances.type == VOISIN_TYPE_F64)
        row_of<double>(distances, query)[rank] = distance;
}

/* A group's list of one query's results. */
struct Results : List<Block> {
    const vs_batch_args &args;
    int query;

    INLINE Results(const vs_batch_args &batch, int which) : args(batch), query(which)
    {
        entries = args.list_room <= VS_SHARED_ENTRIES
                      ? (Entry *)dynamic_shared
                      : (Entry *)args.lists + (size_t)query * args.list_room;
        count = scored = 0;
    }

    /* Each thread offers one entry or none. `keyed` is the same for all offers to one list. */
    INLINE void offer(bool wanted, Entry entry, bool keyed)
    {
        __shared__ int offers[VS_WARPS];
        unsigned lanes = __ballot_sync(ALL_LANES, wanted);
        if (lane_id() == 0)
            offers[threadIdx.x / 32] = __popc(lanes);
        __syncthreads();
        int at = count + lanes_before(lanes);
        for (int warp = 0; warp < VS_WARPS; warp++) {
            at += warp < threadIdx.x / 32 ? offers[warp] : 0;
            count += offers[warp];
        }
        if (wanted)
            entries[at] = entry;
        if (keyed)
            scored = count;
        __syncthreads();
        if (count + VS_THREADS > args.list_room)
            settle(args, query);
    }

    INLINE void write()
    {
        settle(args, query);
        for (int64_t rank = threadIdx.x; rank < args.k; rank += VS_THREADS) {
            Entry entry = rank < count ? entries[rank] : Entry{CUDART_INF, -1};
            double value = args.base.metric == VOISIN_METRIC_L2 ? entry.key : 0.0 - entry.key;
            write_result(args.ids, args.distances, query, rank, entry.id, value);
        }
    }
};
