/* An index's rows as a back end sees them, with their segments, and sets and filters of rows. The
 * rules at the top of kernels.h apply. */
#ifndef VS_KERNELS_ROWS_H
#define VS_KERNELS_ROWS_H

#include <voisin/buffer.h>
#include <voisin/search.h>

#ifdef __CUDACC__
#define VS_HOST_AND_DEVICE static inline __host__ __device__
#else
#define VS_HOST_AND_DEVICE static inline
#endif

/* Rows of up to this many dimensions are points: they can have spatial trees, and get no screen. */
#define VS_POINT_DIM 3
/* Rows of more dimensions, up to this many, can have "wide" trees beside their screen. */
#define VS_TREE_DIM 32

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

#define VS_MOST_ABSENT 101

/* Rows that a walk does not enter, so that a query which is one of them looks like a new one. */
typedef struct vs_absent_rows {
    int32_t count, rows[VS_MOST_ABSENT];
} vs_absent_rows;

/* How a scan walks a graph. */
typedef struct vs_graph_walk {
    int64_t ef; /* How many allowed rows a walk keeps. 0: the scan is a flat one. */
    const vs_absent_rows *absent; /* Optional: one for each query. */
    bool skips_copies;
    /* Optional, for grid codes: the whole rows, whose keys the results then have. */
    voisin_array whole;
    /* Set if the effort is to follow a filter. It gives the rows, allowed or not, that a walk must
     * keep for a query whose k-th result has this rank among all rows. */
    int64_t (*pool_for)(const struct vs_graph_walk *walk, int64_t k, int64_t rank);
    const void *context;
    double aim;
    int64_t deepest; /* If not 0, a query whose k-th result ranks behind this is left to a scan. */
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
    /* The screen holds nothing yet. No scan is given such a screen. See index/postponed.h. */
    bool blank_screen;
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

#endif
