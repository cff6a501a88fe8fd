/* A search of rows by a back end: what it is asked, and how it writes its results. The rules at the
 * top of kernels.h apply. */
#ifndef VS_KERNELS_SCAN_H
#define VS_KERNELS_SCAN_H

#include <math.h>
#include <string.h>

#include "base/poll.h"
#include "kernels/rows.h"

typedef enum vs_output_form {
    VS_OUTPUT_TOP_K,
    /* The top k, of which the caller needs only the rows within `radius`. A scan may leave out the
     * other rows, but does not have to. */
    VS_OUTPUT_WITHIN_RADIUS,
} vs_output_form;

/* What happens to each result as it is written. Zeros change nothing. */
typedef struct vs_epilogue {
    double limit;     /* With `cuts`, a result is missing unless its key is below this. */
    int64_t first_id; /* Added to each id. */
    bool cuts;
    bool lengths; /* For l2: distances are written as their square roots. */
} vs_epilogue;

/* The square root of a key, rounded to 24 significant bits. A root is never halfway between two. */
VS_HOST_AND_DEVICE double vs_length_of(double key)
{
    double root = sqrt(key);
    uint64_t bits;
    memcpy(&bits, &root, sizeof bits);
    bits = (bits + (1u << 28)) >> 29 << 29;
    memcpy(&root, &bits, sizeof root);
    return root;
}

/* A missing result is id -1 with an infinite key, before and after. */
VS_HOST_AND_DEVICE void vs_epilogue_apply(const vs_epilogue *epilogue, int64_t *id, double *key)
{
    if (epilogue->cuts && *key >= epilogue->limit) {
        *id = -1;
        *key = INFINITY;
    }
    if (epilogue->lengths)
        *key = vs_length_of(*key);
    *id += *id == -1 ? 0 : epilogue->first_id;
}

/* Where a scan writes its results. Each array has one row for each query. */
typedef struct vs_output {
    vs_output_form form;
    int64_t k; /* The arrays' columns: at least 1, and perhaps far more than the index has rows. */
    double radius;    /* A distance, or minus a similarity. Within float32's range. */
    voisin_array ids; /* int64 or absent. May be int32 if the rows have no `ids`. */
    /* float32, float64 or absent. float64 has the same 24 significant bits, but cannot overflow. */
    voisin_array distances;
    vs_epilogue epilogue;
} vs_output;

/* The distance, or minus the similarity, beyond which no row is needed. */
static inline double vs_output_limit(const vs_output *output)
{
    return output->form == VS_OUTPUT_WITHIN_RADIUS ? output->radius : INFINITY;
}

/* The same for hamming, as the highest distance that is needed. */
static inline int32_t vs_hamming_limit(const vs_output *output)
{
    return (int32_t)fmax(fmin(vs_output_limit(output), VOISIN_MAX_DIM), -1);
}

/* The indices into a vs_scan's `counts`. voisin_search_counts defines the three. */
enum {
    VS_COUNT_SCREENED,
    VS_COUNT_RERANKED,
    VS_COUNT_FALLBACK,
    VS_COUNTS
};

/* A search of the rows for one batch of queries.
 *
 * A row's key is its distance, or minus its similarity. The key is computed in float64, in an order
 * that depends only on the dimension, and then rounded to 24 significant bits (to nearest, ties to
 * even) with no limit on the exponent. The results are the k lowest by (key, id), so they are the
 * same bits whichever code path the scan takes. */
typedef struct vs_scan {
    const vs_rows *rows;  /* There may be no rows. */
    voisin_array queries; /* At least one, of any row type. They may be non-finite. */
    vs_output output;
    bool exclude_self; /* Query i excludes row `self + i`, which may be out of range. */
    int64_t self;
    /* A search of a point cloud in itself: there is one tree, and the queries are exactly its
     * points. The scan can then take them from the tree, already sorted. */
    bool own;
    /* The results need only be roughly in order, as a query's lists do. They have no distances. */
    bool any_order;
    voisin_range allowed; /* The set of rows that may be results. */
    /* Optional, and not for trees: a vs_query_filter for each query, aligned to 8 bytes. A result
     * must be in `allowed` and pass its query's filter too. The sizer looks only at whether `size`
     * is 0. */
    voisin_range filters;
    /* The most scratch that the sizer may ask for beyond what the scan needs, to make it faster. */
    size_t spare;
    /* IVF only: the lists that each query probes, as packed int32, roughly the nearest first, and
     * without repeats. A query that has fewer lists than there are columns is padded with -1. A
     * query that is not finite has -1 in every column. */
    voisin_array probes;
    /* The lists include the rows that are spilled to them. A query that probes both of a row's
     * lists takes the row from its first alone. */
    bool spilled;
    /* If the poll has a `check`, a scan whose time depends on the data may wait for its work, and
     * poll while it waits. If the poll cancels it, the scan soon stops and fails, and the outputs
     * are undefined. */
    vs_poll poll;
    voisin_range counts; /* Optional: VS_COUNTS uint64 counters, which the scan adds to. */
    /* For grid codes. With 0, a key is an estimate. With 1 it is a proven lower bound, and in
     * between it is the estimate less that share of the row's error. */
    float caution;
    vs_graph_walk walk;
    /* Optional, for the CPU's flat scan of all the float32 rows for up to VS_CHECKING_QUERIES, with
     * no screen. The rows need not be finite then. It sets this unless it has seen that they are.
     */
    bool *doubts_rows;
} vs_scan;

#define VS_CHECKING_QUERIES 4

/* A scan of lists reads the rows' segments, and then any spilled ones. */
static inline int vs_scanned_segments(const vs_scan *scan)
{
    return scan->rows->segment_count * (1 + scan->spilled);
}

static inline vs_segment vs_scanned_segment(const vs_rows *rows, int i)
{
    return i < rows->segment_count ? rows->segments[i]
                                   : vs_spilled_segment(&rows->segments[i - rows->segment_count]);
}

/* Whether the rows or the queries are float64, so that the scan must not round either to float32.
 */
static inline bool vs_scan_is_f64(const vs_scan *scan)
{
    return vs_rows_are_f64(scan->rows) || scan->queries.type == VOISIN_TYPE_F64;
}

/* The bytes of scratch for this scan, which are also enough for the same scan with fewer queries.
 * SIZE_MAX on overflow. The result does not depend on the output arrays, or on the addresses of the
 * queries, the probes and the allowed set. It does depend on the size of the allowed set, and on
 * the probes' columns. */
typedef size_t vs_scan_sizer(const voisin_device *device, const vs_scan *scan);

/* Runs a scan, and writes every element of the outputs. The scratch is aligned to 256 bytes, and
 * may hold anything. */
typedef voisin_status vs_scan_entry(voisin_stream *stream, const vs_scan *scan,
                                    voisin_range scratch);

typedef struct vs_scanner {
    vs_scan_sizer *bytes;
    vs_scan_entry *run;
} vs_scanner;

#endif
