/* The state of one thread's walks, and the pool of the best rows that a walk has scored. It is only
 * for graph_walk.c, which walks, and graph_scan.c, which gives it its queries. */
#ifndef VS_KERNELS_CPU_GRAPH_WALK_H
#define VS_KERNELS_CPU_GRAPH_WALK_H

#include "kernels/cpu/graph_codes.h"

/* An item of the pool is 64 bits: the leading bits of a key, a row number, and these two flags. */
enum {
    EXPANDED = 1,
    ALLOWED = 2,
    FLAG_BITS = 2,
};

typedef struct graph_walk {
    const vs_cpu_batch *batch;
    const vs_graph *graph;
    const vs_graph_kernels *kernels;
    vs_cpu_query *query;
    int64_t ef;
    int64_t least; /* The pool keeps this many rows, even if more than ef of them are allowed. */
    bool filtered, exact;
    const uint8_t *bits;          /* For hamming: the query. */
    vs_coder *coder;              /* For rows that are codes. */
    int64_t number;               /* Of the query, in the scan. */
    vs_sketch_query sketch;       /* Unless `exact`. */
    const vs_absent_rows *absent; /* Optional. */

    uint64_t *pool, low_bits; /* The bits of an item that are not its key. */
    int64_t size, capacity, allowed, hops;
    int64_t next;  /* The items before this one have all been expanded. */
    double cutoff; /* A row with a higher key cannot enter the pool. */

    /* A hash table of scored rows, in which a new row overwrites an old one. A row that is scored
     * again does no harm, so the table's size does not change the results. A row's low bits are its
     * slot, which holds the rest of them. */
    uint16_t *seen;
    int seen_bits;
    float *decoded, *entry_scores;
    void *sketch_scratch;
    uint64_t counts[VS_COUNTS];
} graph_walk;

/* Returns whether `query` has its results. If not, it needs a scan. */
bool vs_walk_search(graph_walk *walk);

/* The bits of keys, changed so that their order as integers is that of the keys. */
static inline uint64_t ordered_bits(double key)
{
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    return bits ^ ((0 - (bits >> 63)) | (uint64_t)1 << 63);
}

/* The highest key that an item can stand for. */
static inline double key_of(const graph_walk *walk, uint64_t item)
{
    item |= walk->low_bits;
    item ^= ((item >> 63) - 1) | (uint64_t)1 << 63;
    double key;
    memcpy(&key, &item, sizeof key);
    return key;
}

static inline int32_t row_of(const graph_walk *walk, uint64_t item)
{
    return (int32_t)((item & walk->low_bits) >> FLAG_BITS);
}

static inline bool is_allowed(const graph_walk *walk, int32_t row)
{
    const vs_query_filter *filter = &walk->query->filter;
    const void *address = (const void *)(uintptr_t)filter->address;
    if (!vs_set_has(walk->batch->allowed, row))
        return false;
    if (filter->form == VS_FILTER_NONE || filter->form == VS_FILTER_SET)
        return filter->form == VS_FILTER_NONE || vs_set_has(address, row);
    int32_t through = vs_count_through(address, filter->count, row);
    bool listed = through > 0 && ((const int32_t *)address)[through - 1] == row;
    return listed == (filter->form == VS_FILTER_ONLY);
}

VS_INLINE void fetch_edges(const graph_walk *walk, int32_t row)
{
    for (int64_t at = 0; at < walk->graph->degree; at += 16)
        __builtin_prefetch(vs_edges_of(walk->graph, row) + at);
}

static inline uint64_t item_of(const graph_walk *walk, int32_t row, double key)
{
    return (ordered_bits(key) & ~walk->low_bits) | (uint64_t)row << FLAG_BITS;
}

/* Drops what is beyond both the ef-th allowed row and `least`, or beyond the capacity. */
static inline void trim(graph_walk *walk)
{
    if (!walk->filtered)
        walk->size = walk->allowed = VS_MIN(walk->size, walk->ef);
    while ((walk->allowed > walk->ef && walk->size > walk->least) || walk->size > walk->capacity)
        walk->allowed -= (walk->pool[--walk->size] & ALLOWED) != 0;
    if (walk->allowed < walk->ef || walk->size < walk->least)
        return;
    while (walk->size > walk->least && !(walk->pool[walk->size - 1] & ALLOWED))
        walk->size--;
    walk->cutoff = key_of(walk, walk->pool[walk->size - 1]);
}

/* Merges one step's items into the pool. Their binary searches do not wait for one another, and no
 * item of the pool moves twice. */
static inline void merge(graph_walk *walk, uint64_t *items, int count)
{
    uint64_t *pool = walk->pool, last = UINT64_MAX;
    int32_t places[VOISIN_MAX_DEGREE];
    for (int i = 1; i < count; i++) {
        uint64_t item = items[i]; /* NOLINT(clang-analyzer-core.*): `count` items are set */
        for (int j = 0; j < i; j++) {
            uint64_t other = items[j];
            items[j] = VS_MIN(item, other);
            item = VS_MAX(item, other);
        }
        items[i] = item;
    }
    for (int i = 0; i < count; i++) {
        int64_t at = 0;
        for (int64_t left = walk->size; left > 0; left /= 2)
            at += (left - left / 2) & -(int64_t)(pool[at + (left - 1) / 2] < items[i]);
        places[i] = (int32_t)at;
    }
    int kept = 0;
    pool[walk->size] = UINT64_MAX;
    for (int i = 0; i < count; i++) {
        uint64_t item = items[i];
        if (pool[places[i]] >> FLAG_BITS == item >> FLAG_BITS || item == last)
            continue;
        last = item;
        bool allowed = !walk->filtered || is_allowed(walk, row_of(walk, item));
        walk->allowed += allowed;
        places[kept] = places[i];
        items[kept++] = item | (allowed ? ALLOWED : 0);
    }
    if (kept == 0)
        return;
    if (places[0] <= walk->next + 1)
        fetch_edges(walk, row_of(walk, items[0]));
    walk->next = VS_MIN(walk->next, places[0]);
    for (int64_t i = kept - 1, end = walk->size; i >= 0; end = places[i--]) {
        memmove(pool + places[i] + i + 1, pool + places[i],
                (size_t)(end - places[i]) * sizeof *pool);
        pool[places[i] + i] = items[i];
    }
    walk->size += kept;
    trim(walk);
}

#endif
