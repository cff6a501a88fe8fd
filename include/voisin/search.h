/* What a search means, and the search that needs no index.
 *
 * Results. Each query gets its k best rows, best first. Equal distances are ordered by id. Where
 * there are fewer than k rows, or the query holds NaN or infinity, the missing results are id -1 at
 * +infinity for a distance and -infinity for a similarity. Search is exact: against a float64 brute
 * force over the stored rows, ranks differ only between distances within (d + 2) * 2^-24 of the
 * distance (l2) or of |q||x|. On one device and build, a query gives the same bits in any batch and
 * with any number of threads. Distances have 24 significant bits. One that is beyond float32's
 * range is ranked by its true value, which a float64 output keeps; a float32 output has infinity or
 * zero.
 *
 * Rows and queries may be float32, float64, float16, bfloat16, uint8 or int8. float64 keeps its
 * precision. A float64 value beyond float32's range counts as infinite.
 *
 * Streams. Work is ordered on the call's `stream`. A search on a stream whose arrays are all on the
 * GPU, and which has no progress callback, only enqueues: keep the arrays alive until the stream
 * has done it. A search with Refine waits, since it reads back which queries need more candidates.
 * Every other call returns with its work done. With no stream the library uses one of
 * its own, so inputs on the GPU must be complete before the call. A stream that is capturing a
 * CUDA graph is refused, except by an `unchecked` call (see voisin_knn) and by voisin_index_search.
 *
 * Several devices. With a handle for several, a pointer may be to any of its CUDA GPUs. A `stream`
 * is the first member's: the call waits for it, and returns with its work done. Inputs on other
 * members must be complete before the call. */
#ifndef VOISIN_SEARCH_H
#define VOISIN_SEARCH_H

#include <voisin/array.h>
#include <voisin/status.h>

#define VOISIN_MAX_DIM 65536
#define VOISIN_MAX_ROWS 2147483647 /* In one index. */

typedef enum voisin_metric {
    VOISIN_METRIC_L2 = 0,     /* Squared distance, ascending. */
    VOISIN_METRIC_IP = 1,     /* Inner product, descending. */
    VOISIN_METRIC_COSINE = 2, /* Descending; a zero vector has cosine 0. */
    /* l2, with distances and radii as lengths. Rows are ranked by their squared distances, so two
     * equal lengths need not be in order of id. k-means refuses it. */
    VOISIN_METRIC_EUCLIDEAN = 3,
    /* The number of bits that differ, ascending. Rows and queries are uint8, with 8 bits packed in
     * each, up to VOISIN_MAX_DIM bits. An index has no lists or codes, and its `dim` counts bits.
     * k-means refuses it, and so does an `unchecked` search. */
    VOISIN_METRIC_HAMMING = 4,
} voisin_metric;

/* How rows are spread over a handle for several devices. One device ignores it. */
typedef enum voisin_split {
    VOISIN_SPLIT_AUTO = 0,     /* Replicas for as long as the rows fit every member, then shards. */
    VOISIN_SPLIT_REPLICAS = 1, /* Each has all the rows, and takes queries as fast as it can. */
    VOISIN_SPLIT_SHARDS = 2,   /* Each has a share by its free memory, and sees every query. */
} voisin_split;

/* Called on the caller's thread with the part of the work that is done, from 0 to 1. Returning
 * false stops the call with VOISIN_ERROR_CANCELLED; outputs are then partly written. It must not
 * call into the index that it reports on. */
typedef struct voisin_progress {
    bool (*report)(void *user, double done);
    void *user;
} voisin_progress;

/* The work that a search did, in pairs of a query and a row. A fast search screens every pair that
 * it visits, reranks a small part of those, and has no fallback. A search through a tree counts
 * nothing, and neither does an IVF index's search of its centroids.
 *
 * The counts are for diagnosis, and may vary between devices and between runs. Every allowed row
 * that a finite query visits adds 1 to `screened`, to `fallback`, or to both if the screen failed
 * for that query. Removed and filtered rows may be counted too. */
typedef struct voisin_search_counts {
    uint64_t screened; /* Scored approximately, with a bound on the error. */
    uint64_t reranked; /* Scored again, from the stored rows, because that bound could not rule them
                          out. */
    /* Scored from the stored rows with no help from a screen, which is many times slower for each
     * pair. The search had too few queries, rows or dimensions to repay a screen. Or, on CUDA, one
     * of a very few queries had too many rows at nearly the same distance; in a larger batch, and
     * on the CPU and Vulkan, such rows raise `reranked` instead. Vulkan screens every pair, so it
     * has no fallback. */
    uint64_t fallback;
    uint64_t reserved[13];
} voisin_search_counts;

typedef struct voisin_knn_params {
    voisin_array base;          /* A row's id is its position. */
    voisin_array queries;       /* Absent: every row of `base` is a query. */
    int64_t k;                  /* At least 1; no limit but memory. */
    voisin_array out_ids;       /* int64, queries x k. */
    voisin_array out_distances; /* float32 or float64, queries x k. Either may be absent. */
    voisin_metric metric;
    bool exclude_self; /* With no `queries`: row i is no candidate for query i. Its copies are. */
    voisin_split split;
    voisin_stream *stream;
    voisin_progress progress;
    voisin_search_counts *counts; /* Optional: the call adds to them, and so waits for its work. */
    /* A batch of clouds of one size: `base` is this many, one after another, and so are the
     * queries. Each query searches only its own cloud, and ids count from that cloud's first row.
     */
    int64_t clouds;
    /* In place of `clouds`, a ragged batch: cloud i is rows offsets[i] to offsets[i + 1] - 1 of
     * `base`, and ids are rows of `base`. One column of int64, on the host or the device, that
     * rises from 0 to the number of rows. A cloud may be empty. */
    voisin_array offsets;
    voisin_array query_offsets; /* The same for `queries`, if there are those and `offsets`. */
    /* Optional: results must be nearer than this, or for ip and cosine more similar. The others are
     * missing. It is in the metric's units, so it is a squared distance for l2. */
    const double *radius;
    bool unchecked; /* See voisin_knn. */
    uint64_t reserved[76];
} voisin_knn_params;

/* Finds the k nearest rows of `base` for each query. float32 and float64 rows that the device can
 * read are searched in place. Other rows are copied to it, in parts when they do not fit at once.
 *
 * A row of `base` with NaN or infinity fails the call, so it waits for its stream once, to read
 * that check, even when the search itself is only enqueued. It also waits to read offsets that are
 * on the device.
 *
 * An `unchecked` call does not wait for either. A row that is not finite is then no query's
 * neighbour, and a query that is not finite gets -1 and NaN. Bad offsets on a GPU give every query
 * -1 and NaN. If such a call only enqueues, a CUDA graph can capture it, and the graph owns its
 * scratch. Each cloud must fit on the device, and have fewer than 2^29 rows. On Vulkan the call may
 * still wait, and a cloud with such rows is searched by brute force.
 *
 * A batch gives the same results as a call for each cloud. Several devices share out its clouds. */
VOISIN_API voisin_status voisin_knn(voisin_device *device, const voisin_knn_params *params);

#endif
