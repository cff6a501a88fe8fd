/* The interface between the index layers and the back ends. Each back end (CPU, CUDA, Vulkan) fills
 * in one vs_kernels table, at the end of this file. The structs before it are the arguments of that
 * table's operations. These rules hold for all of them:
 *
 *   - The caller has checked every argument.
 *   - Arrays are in memory that the device can access. `stride` is never 0, and `data` is the
 *     address of the first row even when `buffer` is set. An array with no type is "absent", and
 *     one with no gaps between its rows is "packed".
 *   - An operation queues its work on the stream, and allocates nothing. If it needs scratch, the
 *     table also has a "sizer" that says how much.
 *
 * A "screen" scores rows approximately, and rules out those that an error bound proves cannot be
 * results. docs/internals/bounds.md derives the bounds. */
#ifndef VS_KERNELS_KERNELS_H
#define VS_KERNELS_KERNELS_H

#include <math.h>
#include <string.h>

#include <voisin/buffer.h>
#include <voisin/search.h>

#include "base/poll.h"

#ifdef __CUDACC__
#define VS_HOST_AND_DEVICE static inline __host__ __device__
#else
#define VS_HOST_AND_DEVICE static inline
#endif

/* Rows of up to this many dimensions are points: they can have spatial trees, and get no screen. */
#define VS_POINT_DIM 3
/* Rows of more dimensions, up to this many, can have "wide" trees beside their screen. */
#define VS_TREE_DIM 32

/* The value of a `first_bad` word when no row is bad. The caller sets the word to this
 * beforehand. */
#define VS_NO_BAD_ROW UINT32_MAX

/* What `match` writes to `oldest` for an id that no row has. */
#define VS_NO_ROW UINT32_MAX

/* Each segment has at least four times as many rows as all the later ones together, so an index
 * never has more segments than this. */
#define VS_MAX_SEGMENTS 16

/* A search structure over `count` consecutive rows from `first` on: a spatial tree or, in an IVF
 * index, the rows of each list. The buffer is in the back end's own layout. It is built once, and
 * never changed. */
typedef struct vs_segment {
    voisin_buffer *buffer;
    int64_t first, count;
    /* If the lists are spilled: the same structure, built from vs_spilled_rows. */
    voisin_buffer *spilled;
} vs_segment;

static inline vs_segment vs_spilled_segment(const vs_segment *segment)
{
    vs_segment spilled = *segment;
    spilled.buffer = segment->spilled;
    return spilled;
}

/* The format of grid codes: see grid.h. */
typedef struct vs_grid {
    int32_t dim;
    int16_t bits; /* For each dimension: 1, 2, 4 or 8. 0: the rows are not grid codes. */
    bool rotates;
    bool plain; /* For every metric, a residual is the row less its origin, as in FAISS. */
} vs_grid;

/* The format of product-quantised codes: see pq.h. */
typedef struct vs_pq {
    int32_t dim, parts;
    int16_t bits; /* For each part: 1 to 8. 0: the rows are not such codes. */
    bool even;    /* Each part is one dimension, and its entries are evenly spaced. */
} vs_pq;

#define VS_GRAPH_BUFFERS 5

/* A graph over the first `count` rows, in host memory whatever the device. kernels/graph.h has its
 * layout. */
typedef struct vs_graph {
    int64_t degree; /* 0: the index has no graph. */
    int64_t count, copies, entry_count;
    int64_t sketched,
        fitted; /* The rows that have sketches, and those when they were last refitted. */
    union {
        struct {
            voisin_buffer *edges, *marks;
            voisin_buffer *entries;  /* Their rows, as int32. */
            voisin_buffer *sketches; /* Optional. In the back end's own layout. */
            voisin_buffer *parents;  /* Optional, and not for kernels: see index/graph/reach.c. */
        };
        voisin_buffer *buffers[VS_GRAPH_BUFFERS];
    };
    size_t sizes[VS_GRAPH_BUFFERS]; /* What a rollback shrinks each buffer back to, or 0. */
} vs_graph;

/* How a scan walks a graph. */
typedef struct vs_graph_walk {
    int64_t ef; /* How many allowed rows a walk keeps. 0: the scan is a flat one. */
    const int32_t
        *absent; /* Optional: for each query, a row that its walk does not enter, or -1. */
    bool skips_copies;
    /* Optional, for grid codes: the whole rows, whose keys the results then have. */
    voisin_array whole;
    /* Set if the effort is to follow a filter. It gives the rows, allowed or not, that a walk must
     * keep for a query whose k-th result has this rank among all rows. */
    int64_t (*pool_for)(const struct vs_graph_walk *walk, int64_t k, int64_t rank);
    const void *context;
    double aim;
} vs_graph_walk;

/* The rows of an index, oldest first. Removed rows stay here until the index is compacted, and
 * every scan is told to skip them through its `allowed` set. */
typedef struct vs_rows {
    voisin_metric metric;
    /* The values, all finite: float32, float64, or packed float16 codes. float32 and float64 rows
     * may be the caller's own array, so they may have any stride, and only an element's
     * alignment. With a `grid`, they are packed int32 words of codes instead. For
     * hamming they are uint8, with any stride, and so are a scan's queries. */
    voisin_array stored;
    vs_grid grid;
    vs_pq pq;     /* With this, `stored` is packed uint8 codes. */
    bool refined; /* The index has whole rows too. */
    /* The CPU's segments hold a second copy of the codes, which is small beside whole rows that are
     * in memory. */
    bool copies_codes;
    /* One packed int64 for each row. An id is any value but -1. Ids may be in any order, and may
     * repeat. Absent: a row's id is its row number. */
    voisin_array ids;
    /* IVF only. `labels` is one packed int32 for each row: its list. `centroids` has one row for
     * each list. Centroids are packed, and are float32 if `stored` is float16. Their metric may
     * differ from the rows' metric. */
    voisin_array labels;
    const struct vs_rows *centroids;
    /* Spilled lists only, which never hold residuals or `pq` codes. `spills` is as `labels`, and
     * names another list. Grid codes depend on the list, so each row has a second code for it. */
    voisin_array spills, spilled_codes;
    /* Only in the centroids of grid codes: the centroids as a vs_rotate leaves them, with `unit`
     * unless the codes' metric is l2. */
    voisin_array origins;
    /* The centroids of product-quantised codes have `origins` too: themselves in float32, or zeros
     * unless the rows are residuals. No decoded residual is longer than their `reach`. */
    float reach;
    bool residual; /* A row's value is the float32 sum of its code and its list's centroid. */
    /* The screen's data, usually a quantised copy of the rows. It is in the back end's own layout,
     * and is sized for `capacity` rows. NULL: there is none, and scans read the stored rows. */
    voisin_buffer *screen;
    bool coarse; /* The screen is the back end's smaller and faster one, which keeps more rows. */
    int64_t capacity;
    /* Either no segments, or segments that cover all the rows in order, the largest first. IVF rows
     * always have segments. Those may depend on the screen, so they must be rebuilt if the screen
     * is. Trees are only for l2 rows of float32 or float64 in up to VS_TREE_DIM dimensions, and
     * hold their own copy of the rows. */
    vs_segment segments[VS_MAX_SEGMENTS];
    int segment_count;
    vs_graph graph;
} vs_rows;

static inline void *vs_row_at(const voisin_array *array, int64_t row)
{
    return (char *)array->data + (size_t)row * array->stride;
}

static inline int64_t vs_rows_dim(const vs_rows *rows)
{
    return rows->grid.bits ? rows->grid.dim : rows->pq.bits ? rows->pq.dim : rows->stored.cols;
}

static inline bool vs_rows_are_f64(const vs_rows *rows)
{
    return rows->stored.type == VOISIN_TYPE_F64;
}

/* Rows of spilled lists, as their second lists hold them. */
static inline vs_rows vs_spilled_rows(const vs_rows *rows)
{
    vs_rows spilled = *rows;
    spilled.labels = rows->spills;
    if (rows->grid.bits)
        spilled.stored = rows->spilled_codes;
    return spilled;
}

/* The centroids that the stored rows are residuals from, or NULL if they are not residuals. */
static inline const voisin_array *vs_origins_of(const vs_rows *rows)
{
    if (rows->pq.bits)
        return &rows->centroids->origins;
    return rows->residual ? &rows->centroids->stored : NULL;
}

/* A set of rows is a bitmap in a voisin_range: row r is bit r % 32 of 32-bit word r / 32. Bits past
 * the last row are undefined. A range with no buffer stands for the set of all rows. */
static inline size_t vs_set_bytes(int64_t rows)
{
    return (size_t)((rows + 31) / 32) * sizeof(uint32_t);
}

typedef enum vs_filter_form {
    VS_FILTER_NONE,   /* Every row passes. */
    VS_FILTER_SET,    /* `address` has a set of rows, and those pass. */
    VS_FILTER_ONLY,   /* `address` has a list of `count` ascending int32 rows, and those pass. */
    VS_FILTER_EXCEPT, /* Likewise, and all the other rows pass. */
} vs_filter_form;

/* One query's own filter, as it lies in device memory. A set ignores `count`. If a list's `count`
 * is 0, its `address` is not read. */
typedef struct vs_query_filter {
    uint64_t address; /* In the device's address space; a multiple of 4. */
    int32_t count;
    uint32_t form;
} vs_query_filter;

/* How many entries of an ascending list are at most `row`: a binary search that branches only on
 * `count`. */
VS_HOST_AND_DEVICE int32_t vs_count_through(const int32_t *list, int32_t count, int32_t row)
{
    int32_t through = 0;
    for (; count > 0; count /= 2)
        through += list[through + (count - 1) / 2] <= row ? count - count / 2 : 0;
    return through;
}

VS_HOST_AND_DEVICE bool vs_filter_passes(vs_query_filter filter, int32_t row)
{
    if (filter.form == VS_FILTER_NONE)
        return true;
    if (filter.form == VS_FILTER_SET)
        return ((const uint32_t *)(uintptr_t)filter.address)[(uint32_t)row / 32] >> (row & 31) & 1;
    const int32_t *list = (const int32_t *)(uintptr_t)filter.address;
    int32_t through = vs_count_through(list, filter.count, row);
    return (through > 0 && list[through - 1] == row) == (filter.form == VS_FILTER_ONLY);
}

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

/* Returns the bytes of a segment over `count` of the rows, at least one. Sets `*scratch` to the
 * bytes of scratch that building it needs. */
typedef size_t vs_segment_sizer(const voisin_device *device, const vs_rows *rows, int64_t count,
                                size_t *scratch);

/* Builds a segment into `segment->buffer`. The screen, if there is one, must be up to date. */
typedef voisin_status vs_segment_entry(voisin_stream *stream, const vs_rows *rows,
                                       const vs_segment *segment, voisin_range scratch);

/* Building and searching one kind of segment. */
typedef struct vs_segmenter {
    vs_segment_sizer *bytes;
    vs_segment_entry *build;
    vs_scanner scan; /* Gives the same bits as a flat scan of the same rows. */
} vs_segmenter;

/* Gathers rows: row i of `to` becomes row indices[i] of `from`. If the arrays have the same type,
 * which may be any, the bits are copied. Otherwise values are converted, rounding to nearest: int32
 * to int64, float32 to float16, or any of float16, float32 and float64 to float32 or float64. */
typedef struct vs_move {
    voisin_array from, to; /* `to` has at least one row, and does not overlap `from`. */
    voisin_array indices;  /* One packed int32 for each row of `to`. Absent: indices[i] is i. */
    /* Optional, for residuals. `labels` is a packed int32 for each row of `from`, which selects one
     * of the packed float32 `centroids`. That centroid is subtracted before rounding to float16, or
     * is added to a float16. Both are done in float32. */
    voisin_array labels, centroids;
    /* When rounding to float16: a uint32 that is lowered to `number + i` if row i of `to`
     * overflows. */
    voisin_range first_bad;
    int64_t number;
} vs_move;

/* Finds the rows that have the wanted ids. There is at least one row, and at least one id. */
typedef struct vs_match {
    const vs_rows *rows;
    voisin_range among;  /* The set of rows to consider. */
    voisin_array wanted; /* Packed int64 in one column. Any values, which may repeat. */
    voisin_range found;  /* Optional output: the set of the considered rows whose id is wanted. */
    /* Optional output: for each wanted id, a uint32 with its first row or VS_NO_ROW. */
    voisin_range oldest;
} vs_match;

/* Counts the rows in each list. It adds to its outputs, so the caller zeroes them first. */
typedef struct vs_tally {
    voisin_array labels;   /* One packed int32 for each row: its list. At least one row. */
    voisin_range among;    /* The set of rows to count. */
    voisin_range sizes;    /* Optional output: an int32 for each list. */
    voisin_range occupied; /* Optional output: the set of lists that have a counted row. */
} vs_tally;

/* Finds each point's nearest centroid, as a scan with k = 1 would. */
typedef struct vs_assign {
    /* At least one, with their screen up to date. They have no `ids` and no trees. */
    const vs_rows *centroids;
    voisin_array points; /* At least one, all finite, in float32 or float64. */
    /* The whole set of points, of which `points` is one batch. Required with `rough` or `again`. A
     * back end that fits a quantiser to the data fits it to these, so that the labels do not depend
     * on how the points are split into batches. */
    voisin_array population;
    /* Allows approximate labels. A label's centroid may then be farther than the nearest by up to
     * 1/64 of the squared distance, which for ip and cosine is the distance between directions.
     * Labels are still repeatable, and do not depend on which batch a point is in. */
    bool rough;
    /* Lets the back end reuse its quantised points. The scratch must be as the previous call left
     * it, and that call must have had the same points, and centroids of the same metric and
     * shape. */
    bool again;
    /* `labels` already holds a centroid for each point, which is usually about the nearest. That
     * affects only the time. */
    bool hinted;
    voisin_array labels; /* Output: one packed int32 for each point. */
    /* Optional output: for each point, a packed float64 with the distance to its centroid. */
    voisin_array distances;
} vs_assign;

/* The same job for `count` of the points, from `first` on. */
vs_assign vs_assign_slice(vs_assign assign, int64_t first, int64_t count);

/* The scan with k = 1 that does the same job as `assign`. */
vs_scan vs_scan_of(const vs_assign *assign);

/* A stable sort of the positions 0, 1, 2... by their labels. */
typedef struct vs_group {
    voisin_array labels; /* At least one packed int32, in one column, from 0 to below `groups`. */
    int64_t groups;
    voisin_range order; /* Output: the sorted positions, as int32. */
    /* Output: groups + 1 int32. Where each group begins in `order`, and then the total. */
    voisin_range offsets;
} vs_group;

/* Computes the mean of each group of points, with the accuracy of float64 sums, and with the same
 * bits on every run. For cosine, the points are normalised first. For ip and cosine the mean is
 * normalised too, unless it is zero. The mean of an empty group is left unchanged, and a group
 * whose weights are all 0 counts as empty. */
typedef struct vs_average {
    voisin_metric metric;
    /* As in vs_assign. May also be the float64 `distances` from a vs_assign. */
    voisin_array points;
    voisin_range order, offsets; /* The outputs of a vs_group. */
    voisin_array means;          /* Output: a packed row for each group, in the points' type. */
    /* One packed float64 for each point, from 0 to float32's largest value. Absent: all are 1. */
    voisin_array weights;
} vs_average;

/* One round of k-means seeding, which chooses candidates for the first centroids. It updates each
 * point's nearest candidate from the latest assignment, and then draws points to be the next
 * candidates. A point's "gap" is its squared distance from its nearest candidate. For cosine it is
 * 1 minus their cosine, and at least 0.
 *
 * With n = indices.rows, indices[i] is drawn from the points i, i + n, i + 2n and so on, with
 * probability in proportion to weight * gap. If all of those products are 0, any of the points may
 * be drawn. The same call always draws the same points. */
typedef struct vs_draw {
    voisin_metric metric; /* l2 or cosine. */
    /* The outputs of a vs_assign against the latest candidates, which are numbered from `first`.
     * Absent: there are no candidates yet, so every gap counts as 1 and only `indices` is
     * written. */
    voisin_array labels, distances;
    int32_t first;
    /* State that is kept between rounds, and is never absent. For each point, `nearest` is a packed
     * int32 with the number of its nearest candidate, and `log_gaps` a packed float32 with about
     * log2 of its gap. Both are replaced if the new gap is smaller, and always if `first` is 0. */
    voisin_array nearest, log_gaps;
    voisin_array weights; /* As in vs_average. */
    uint32_t seed;
    /* Output: packed int32. At least one, and no more than there are points. */
    voisin_array indices;
} vs_draw;

/* 32 random bits for one point of a draw. */
VS_HOST_AND_DEVICE uint32_t vs_draw_hash(uint32_t seed, uint32_t point)
{
    uint32_t hash = point;
    for (int round = 0; round < 3; round++) {
        hash = (hash + seed) * 0x9e3779b1u;
        hash ^= hash >> 15;
        seed = seed * 0x2c1b3c6du + 1;
    }
    return hash * 0x9e3779b1u;
}

/* Converts rows of any row type into `to`, which is float32 or float64. If `to` is absent, only
 * checks them. For each row i with a value that is not finite when rounded to float32, lowers the
 * uint32 at `first_bad` to `number + i`. If `first_bad` is large enough for a second uint32, that
 * one is lowered likewise for each row with a float64 value that float32 would change. */
typedef voisin_status vs_store_entry(voisin_stream *stream, const voisin_array *from,
                                     const voisin_array *to, voisin_range first_bad,
                                     int64_t number);

typedef voisin_status vs_move_entry(voisin_stream *stream, const vs_move *move);

typedef voisin_status vs_tally_entry(voisin_stream *stream, const vs_tally *tally);

/* The bytes of a screen for `rows->capacity` rows, which will serve `queries` queries (INT64_MAX
 * for an index). Returns 0 if a screen would cost more time than it saves. Reads no buffer. */
typedef size_t vs_screen_sizer(const voisin_device *device, const vs_rows *rows, int64_t queries);

/* Updates the screen for the stored rows from `first` on, of which there is at least one. If
 * `first` is 0, it fits the quantiser's centre and scale to the rows first. */
typedef voisin_status vs_screen_entry(voisin_stream *stream, const vs_rows *rows, int64_t first);

/* A coarse screen of these rows pays if a search for 10 reranks at most this many more than 10. -1
 * if such rows cannot have one. */
typedef int64_t vs_coarse_limiter(const voisin_device *device, const vs_rows *rows);

/* Whether trees would answer these queries sooner than a scan. That includes the time to build a
 * tree, unless `built`. An index passes INT64_MAX queries. */
typedef bool vs_tree_chooser(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                             bool built);

/* The same for rows of more than VS_POINT_DIM dimensions. It is false for rows that the back end's
 * trees cannot hold, and otherwise obeys the device's `trees`. It may read some rows, if they have
 * `data` and are not `built`. */
typedef bool vs_wide_tree_chooser(const voisin_device *device, const vs_rows *rows, int64_t queries,
                                  int64_t k, bool built);

/* Whether `assign` would label these points sooner than a scan, or the centroids' trees. */
typedef bool vs_assign_chooser(const voisin_device *device, const vs_assign *assign);

/* These operations take scratch as a scan does. Their sizers look only at shapes and types. */
typedef size_t vs_match_sizer(const voisin_device *device, const vs_match *match);
typedef voisin_status vs_match_entry(voisin_stream *stream, const vs_match *match,
                                     voisin_range scratch);
typedef size_t vs_assign_sizer(const voisin_device *device, const vs_assign *assign);
typedef voisin_status vs_assign_entry(voisin_stream *stream, const vs_assign *assign,
                                      voisin_range scratch);
typedef size_t vs_group_sizer(const voisin_device *device, const vs_group *group);
typedef voisin_status vs_group_entry(voisin_stream *stream, const vs_group *group,
                                     voisin_range scratch);
typedef size_t vs_average_sizer(const voisin_device *device, const vs_average *average);
typedef voisin_status vs_average_entry(voisin_stream *stream, const vs_average *average,
                                       voisin_range scratch);
typedef size_t vs_draw_sizer(const voisin_device *device, const vs_draw *draw);
typedef voisin_status vs_draw_entry(voisin_stream *stream, const vs_draw *draw,
                                    voisin_range scratch);

typedef struct vs_kernels {
    /* Batches of queries run fastest in multiples of this. */
    int64_t query_granule;
    /* The queries x rows x dimensions that take a few tenths of a second. Callers cut long work
     * into pieces of this size, and report progress after each. */
    double work_per_report;

    vs_store_entry *store;
    vs_move_entry *move;
    vs_screen_sizer *screen_bytes;
    vs_screen_entry *update_screen;
    vs_coarse_limiter *coarse_limit; /* NULL if the back end has no coarse screen. */
    /* A larger screen begins with the bytes of a smaller one, so a screen can grow without being
     * made anew. Only with such a screen may segments depend on it. */
    bool screen_extends;

    vs_scanner scan; /* The flat scan, of every row. Not for IVF. */
    /* The flat scan for hamming. Its rows have no screen, and it counts its pairs as screened. */
    vs_scanner hamming;
    vs_tree_chooser *tree_pays;
    vs_wide_tree_chooser *wide_tree_pays; /* NULL if the back end has no wide trees. */
    vs_segmenter trees;
    /* IVF. Its scan covers the lists that each query probes, and must accept rows with no
     * segments. */
    vs_segmenter lists;
    /* Searches a graph, and so gives only most of the best rows. It never has `exclude_self`. Zero
     * if the back end has none. */
    vs_scanner walk;

    vs_match_sizer *match_bytes;
    vs_match_entry *match;
    vs_tally_entry *tally;

    bool assign_quantises; /* `assign` quantises the centroids itself, so they need no screen. */
    vs_assign_chooser *assign_pays; /* NULL: it does unless the centroids have trees. */
    vs_assign_sizer *assign_bytes;
    vs_assign_entry *assign; /* NULL if the back end has no faster way than `scan`. */

    vs_group_sizer *group_bytes;
    vs_group_entry *group;
    vs_average_sizer *average_bytes;
    vs_average_entry *average;
    vs_draw_sizer *draw_bytes;
    vs_draw_entry *draw;

    const struct vs_cloud_kernels *clouds;    /* kernels/clouds.h specifies these. */
    const struct vs_grid_kernels *grid;       /* And kernels/grid.h these. NULL: it has none. */
    const struct vs_pq_kernels *pq;           /* Likewise kernels/pq.h. They need `grid` too. */
    const struct vs_linking_kernels *linking; /* And kernels/linking.h. NULL: the host links. */
} vs_kernels;

/* What each back end exports to kernels/device.c. */
typedef struct vs_backend {
    const vs_kernels *kernels;
    /* Chooses the code path of a device that has just been opened, from its hardware and the
     * environment, and stores the choice in `device->path`. */
    voisin_status (*choose_path)(voisin_device *device);
} vs_backend;

extern const vs_backend vs_cpu_backend;
extern const vs_backend vs_cuda_backend;
extern const vs_backend vs_vulkan_backend;

const vs_kernels *vs_kernels_of(const voisin_device *device);

/* The CPU device for what a GPU's indexes keep on the host, and for their work on it. It is opened
 * when it is first needed, and lives as long as the GPU's device. The caller gets no reference. */
voisin_status vs_device_host(voisin_device *gpu, voisin_device **out);

static inline const vs_scanner *vs_flat_scanner(const voisin_device *device, const vs_rows *rows)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    return rows->metric == VOISIN_METRIC_HAMMING ? &kernels->hamming : &kernels->scan;
}

/* Calls the table's `tree_pays`, unless the environment variable VOISIN_TREE has forced the
 * answer. */
bool vs_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                  bool built);

/* Likewise for l2 rows of any dimension. */
bool vs_any_tree_pays(const voisin_device *device, const vs_rows *rows, int64_t queries, int64_t k,
                      bool built);

#endif
