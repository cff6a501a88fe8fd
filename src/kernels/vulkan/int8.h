/* Vulkan's int8 screen, which runs before the rounds of a scan. It leaves each query either a few
 * marked candidates, or pending, for those rounds to search in float32. */
#ifndef VS_KERNELS_VULKAN_INT8_H
#define VS_KERNELS_VULKAN_INT8_H

#include "kernels/vulkan/work.h"

size_t vs_int8_vector_bytes(int64_t dim);

/* The threads of a team that works on one vector. Each takes about 16 dimensions. */
int64_t vs_int8_lanes(int64_t dim);

/* The address of the first int8 vector in the rows' screen. */
vs_u64 vs_int8_rows_of(const vs_rows *rows);

/* Makes packed int8 queries of finite float32 points, for the screen of `rows`. */
void vs_int8_quantise_points(vs_vulkan_work *work, const vs_rows *rows, const voisin_array *points,
                             vs_u64 to);

typedef struct vs_int8_plan {
    int64_t quads; /* That it takes in each record. 0: the scan does not use the screen. */
    int64_t scanned, need;
    int64_t run; /* The sample has about one of this many rows. */
    int64_t group_rows, maxima, capacity;
} vs_int8_plan;

vs_int8_plan vs_int8_plan_of(const vs_scan *scan);

/* Whether so many queries repay the screen's dispatches. */
bool vs_int8_pays(const voisin_device *device, const vs_scan *scan, const vs_int8_plan *plan,
                  int64_t queries);

/* One block of queries, whose records have been cleared and loaded. */
typedef struct vs_int8_block {
    vs_vulkan_work *work;
    const vs_scan *scan;
    vs_int8_plan plan;
    vs_vulkan_round round;
    int64_t query_at;
    bool by_thread; /* There are enough queries to give each only one thread. */
} vs_int8_block;

void vs_int8_quantise_queries(const vs_int8_block *block);

/* Each takes the `visits` and `probes` of vs_vulkan_mark_args. The first sets the queries'
 * thresholds. The second marks their candidates, and `pending` is as in vs_vulkan_select_args. */
void vs_int8_sample(const vs_int8_block *block, vs_u64 visits, int64_t probes);
void vs_int8_scan(const vs_int8_block *block, vs_u64 visits, int64_t probes, vs_u64 pending);

/* Before a round of a flat index: fills the bitmaps of the rows that the pending queries reach. */
void vs_int8_reach(const vs_int8_block *block, const vs_vulkan_round *round, int64_t tiles,
                   vs_u64 pending);

/* The quad of a record where its candidates begin. */
int64_t vs_int8_candidates_at(const vs_int8_block *block);

#endif
