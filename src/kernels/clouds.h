/* The operations on batches of clouds: searching each cloud, and sampling its farthest points. The
 * rules at the top of kernels.h hold for them too. */
#ifndef VS_KERNELS_CLOUDS_H
#define VS_KERNELS_CLOUDS_H

#include "kernels/kernels.h"

/* A row's number then fits the 29 low bits that are zero in a key, and is never all ones. */
#define VS_MAX_CLOUD_ROWS ((1 << 29) - 1)

typedef struct vs_clouds {
    voisin_array points; /* float32 or float64. From 0 to VS_MAX_CLOUD_ROWS of them. */
    int64_t count;       /* From 1 to VS_MAX_CLOUD_ROWS. */
    int64_t largest;     /* No cloud has more points than this. */
    /* count + 1 packed int64, which rise from 0 to the number of points. Absent: every cloud has
     * `largest` points. */
    voisin_array offsets;
    /* Only if the table has `takes_any_input`: nobody has read the offsets, so they may hold
     * anything. If they are bad, every id is to be -1, and every distance NaN. */
    bool unread;
} vs_clouds;

/* A search of each cloud of `base` for the queries of the same cloud. Its results have the bits of
 * a vs_scan of that cloud. Ids are rows of `base` if it has offsets, and otherwise count from the
 * start of the cloud. */
typedef struct vs_cloud_search {
    voisin_metric metric;
    /* Of one type, and both with offsets or both without. There is at least one query. */
    vs_clouds base, queries;
    bool own;          /* The queries are `base`. */
    bool exclude_self; /* Only with `own`. */
    /* `base` may have rows that are not finite, and those are never results. A query that is not
     * finite gets NaN for its distances. */
    bool unchecked;
    vs_output output; /* Its ids are int64, and never absent. */
    vs_poll poll;     /* As in vs_scan. */
} vs_cloud_search;

/* Farthest-point sampling, as voisin/farthest.h specifies it. A point's "gap" is its key from the
 * nearest of the points chosen so far. Ids are counted as in a vs_cloud_search. */
typedef struct vs_cloud_sample {
    vs_clouds clouds; /* Points may be non-finite. */
    uint64_t start;
    voisin_array starts; /* In place of `start`: a packed int64 for each cloud. */
    voisin_array ids;    /* Output: a row of int64 for each cloud. */
    int64_t first_id;    /* Added to each id. */
    vs_poll poll;
} vs_cloud_sample;

typedef struct vs_cloud_kernels {
    /* An `unchecked` search that does not pay is far slower than a store's. So the caller should
     * check its points after all, and bring it here only if some are not finite. */
    bool prefers_checks;
    /* It takes `unread` offsets, and points that are not finite are harmless to any of its entries.
     */
    bool takes_any_input;
    /* Whether `search` beats searching the clouds one at a time, with the scans and trees of
     * kernels.h. It looks only at shapes and types. */
    bool (*search_pays)(const voisin_device *device, const vs_cloud_search *search);
    size_t (*search_bytes)(const voisin_device *device, const vs_cloud_search *search);
    voisin_status (*search)(voisin_stream *stream, const vs_cloud_search *search,
                            voisin_range scratch);
    size_t (*sample_bytes)(const voisin_device *device, const vs_cloud_sample *sample);
    voisin_status (*sample)(voisin_stream *stream, const vs_cloud_sample *sample,
                            voisin_range scratch);
} vs_cloud_kernels;

extern const vs_cloud_kernels vs_cpu_clouds, vs_cuda_clouds, vs_vulkan_clouds;

#endif
