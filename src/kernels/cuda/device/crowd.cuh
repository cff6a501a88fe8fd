/* Crowded queries: those with more rows near their threshold than they have space for candidates.
 *
 * Such queries usually come together, since queries tend to fall where the rows are dense. So they
 * are sorted by locality, and cut into sets of VS_FALLBACK_QUERIES. The screen then marks the rows,
 * or the IVF lists, that any query of a set may need, and fallback.cuh scores only those. */
#pragma once

#include "list_plan.cuh"

/* The candidate count of a query that is expected to overflow, and so collects no candidates. No
 * true count reaches it. */
constexpr unsigned EXPECTED_OVERFLOW = 1u << 31;

/* Whether a query's candidates have overflowed. Other blocks may be adding to them. */
INLINE bool has_overflowed(const uint32_t *candidate_counts, int query, int capacity)
{
    return __ldcg(candidate_counts + query) > capacity;
}

/* Which side of each of VS_BUCKET_BITS random planes through the centre a query is on. Queries that
 * are too close for the screen to tell apart seldom differ in any. A warp calls this. */
INLINE unsigned bucket_of(const vs_cuda_batch_args &args, int query)
{
    float sum = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < args.base.chunks; chunk++) {
        uint4 values =
            ((const uint4 *)
                 args.quantised)[chunk_index(query, chunk, args.base.chunks, args.query_tile)];
        unsigned words[4] = {values.x, values.y, values.z, values.w};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int normal = vs_draw_hash(lane_id(), 4 * chunk + i);
            float2 pair = __half22float2(reinterpret_cast<__half2 &>(words[i]));
            sum += args.base.int8 ? __dp4a((int)words[i], normal, 0)
                                  : pair.x * (short)normal + pair.y * (normal >> 16);
        }
    }
    return __ballot_sync(ALL_LANES, sum > 0) % VS_BUCKETS;
}

/* A warp gives a pending query its position in the sorted order. For a flat index it copies the
 * query for the marking pass. */
INLINE void place_query(const vs_cuda_batch_args &args, int query, int position, float threshold)
{
    const vs_cuda_crowd &crowd = args.crowd;
    if (lane_id() == 0) {
        crowd.sorted[position] = query;
        crowd.thresholds[position] = threshold;
        if (crowd.steps)
            crowd.steps[position] = args.steps[query];
    }
    int chunks = crowd.quantised ? args.base.chunks : 0;
    for (int chunk = lane_id(); chunk < chunks; chunk += 32)
        ((uint4 *)crowd.quantised)[chunk_index(position, chunk, chunks, VS_QUERY_TILE)] =
            ((const uint4 *)args.quantised)[chunk_index(query, chunk, chunks, VS_QUERY_TILE)];
}

/* A block leaves its query for later. `threshold` is a proven one. The first query that needs each
 * map clears it. */
INLINE void defer(const vs_cuda_batch_args &args, int query, float threshold)
{
    __shared__ unsigned index;
    const vs_cuda_crowd &crowd = args.crowd;
    if (threadIdx.x == 0) {
        index = atomicAdd(args.pending_count, 1);
        args.pending[index] = query;
    }
    if (!crowd.maps)
        return;
    __syncthreads();
    if (threadIdx.x < 32 && !crowd.bucket_sizes) {
        place_query(args, query, index, threshold);
    } else if (threadIdx.x < 32) {
        unsigned bucket = bucket_of(args, query);
        if (threadIdx.x == 0)
            crowd.places[index] = {bucket, atomicAdd(crowd.bucket_sizes + bucket, 1), threshold};
    }
    if (index % crowd.map_queries == 0)
        for (size_t word = threadIdx.x; word < crowd.map_words; word += VS_THREADS)
            crowd.maps[index / crowd.map_queries * crowd.map_words + word] = 0;
}

/* The map of the pending query at a position in the sorted order. */
INLINE uint32_t *map_at(const vs_cuda_crowd &crowd, int position)
{
    return crowd.maps + position / crowd.map_queries * crowd.map_words;
}

/* A warp sets a query's bit in the map's entry for each list that had a row at its threshold. */
INLINE void mark_lists(const vs_cuda_list_args &args, int query, int position)
{
    unsigned long long *map = (unsigned long long *)map_at(args.batch.crowd, position);
    for (int probe = lane_id(); probe < args.nprobe; probe += 32) {
        int rank = args.ranks[(size_t)query * args.nprobe + probe];
        int list = probed(args, query, probe);
        if (rank >= 0 && args.reached[pair_position(args, list, rank)])
            atomicOr(map + list, 1ull << position % VS_FALLBACK_QUERIES);
    }
}

/* Sorts the pending queries by bucket. Every block adds up the buckets' sizes for itself, and then
 * each warp takes one query at a time. */
KERNEL __launch_bounds__(VS_THREADS) vs_sort_crowded(const vs_cuda_list_args args)
{
    __shared__ int starts[VS_BUCKETS];
    const vs_cuda_batch_args &batch = args.batch;
    const vs_cuda_crowd &crowd = batch.crowd;
    int pending = *batch.pending_count;
    if (blockIdx.x * VS_WARPS >= pending)
        return;
    constexpr int EACH = VS_BUCKETS / VS_THREADS;
    int own = 0, total;
    for (int i = threadIdx.x * EACH; i < (threadIdx.x + 1) * EACH; i++) {
        starts[i] = own;
        own += crowd.bucket_sizes[i];
    }
    int before = block_running_sum(own, total) - own;
    for (int i = threadIdx.x * EACH; i < (threadIdx.x + 1) * EACH; i++)
        starts[i] += before;
    __syncthreads();

    for (int index = thread_number() / 32; index < pending; index += gridDim.x * VS_WARPS) {
        vs_cuda_place place = crowd.places[index];
        int query = batch.pending[index], position = starts[place.bucket] + place.rank;
        place_query(batch, query, position, place.threshold);
        if (args.reached)
            mark_lists(args, query, position);
    }
}
