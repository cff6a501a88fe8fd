/* The operations that search needs from a device: one table for each kind of device.
 *
 * The index has checked every argument. Arrays here are ones that the device can reach: `stride` is
 * never 0, and `data` is the address of the first row even when `buffer` is set. Operations queue
 * their work on the stream and allocate nothing. docs/exactness.md derives the bounds. */
#ifndef VS_KERNELS_KERNELS_H
#define VS_KERNELS_KERNELS_H

#include <voisin/buffer.h>
#include <voisin/search.h>

/* Up to this many dimensions, float64 rows and queries keep their precision. Above it they are
 * rounded to float32 before anything else is done with them. */
#define VS_WIDE_DIM 3

/* What `store` leaves in `first_bad` when every row is finite. */
#define VS_NO_BAD_ROW UINT32_MAX

/* Each tree has at least four times the rows of all after it, so there are never more. */
#define VS_MAX_TREES 16

/* A spatial tree over a run of l2 rows of up to VS_WIDE_DIM dimensions, in the back end's own
 * layout. It holds a copy of them, of the type that is stored. */
typedef struct vs_tree {
    voisin_buffer *buffer;
    int64_t first, count;
} vs_tree;

/* The rows of a flat index. */
typedef struct vs_rows {
    voisin_metric metric;
    /* Finite. float32, or up to VS_WIDE_DIM either that or float64. They may be the caller's own
     * rows, with any stride and no more than an element's alignment. */
    voisin_array stored;
    /* The narrow copy, in the back end's own layout, sized for `capacity` rows. NULL: none, and
     * scans read the stored rows. */
    voisin_buffer *screen;
    int64_t capacity;
    /* None, or trees that cover the rows in order, the largest first. */
    vs_tree trees[VS_MAX_TREES];
    int tree_count;
} vs_rows;

/* One batch of queries against all the rows.
 *
 * A row's score is computed in float64, in an order that depends on the dimension alone, and then
 * rounded to 24 significant bits (to nearest, ties to even) with no limit on the exponent. Results
 * are the best k by (that value, id): so they are the same bits however the scan got to them. */
typedef struct vs_scan {
    const vs_rows *rows;  /* Perhaps none. */
    voisin_array queries; /* At least one; of any row type; perhaps not finite. */
    int64_t k;            /* Columns of the outputs: at least 1, and perhaps far above the rows. */
    bool exclude_self;    /* Query i passes over row `self + i`, which may be out of range. */
    int64_t self;
    bool own;         /* The queries are all the points of the one tree, which has them in order. */
    voisin_array ids; /* int64, or absent. */
    voisin_array distances; /* float32; or float64, which keeps the exponent; or absent. */
} vs_scan;

typedef struct vs_scanner {
    /* Bytes of scratch that `run` needs for this scan, or for one with fewer queries; SIZE_MAX on
     * overflow. It looks at neither the outputs nor where the queries are. */
    size_t (*bytes)(const voisin_device *device, const vs_scan *scan);

    /* Writes every element of the outputs. The scratch is aligned to 256 bytes, and undefined. */
    voisin_status (*run)(voisin_stream *stream, const vs_scan *scan, voisin_range scratch);
} vs_scanner;

typedef struct vs_kernels {
    /* Batches of queries run best in multiples of this. */
    int64_t query_granule;
    /* Queries x rows x dimensions that take a few tenths of a second: how often to report. */
    double work_per_report;

    /* Copies rows of any row type into `to`, which is float32 or float64; with `to` absent, only
     * checks them. For each row i with a value that is not finite once rounded to float32, lowers
     * the uint32 at `first_bad` to `number + i`. */
    voisin_status (*store)(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                           voisin_range first_bad, int64_t number);

    /* Bytes of a screen for `capacity` rows that `queries` queries will use (INT64_MAX for an
     * index). 0 where a screen would not repay making it. */
    size_t (*screen_bytes)(const voisin_device *device, int64_t dim, int64_t capacity,
                           int64_t queries);

    /* Brings the screen up to date with the stored rows from `first` on; there is at least one.
     * From 0, it first fits the centre and scale to the rows. */
    voisin_status (*derive)(voisin_stream *stream, const vs_rows *rows, int64_t first);

    vs_scanner scan; /* Goes over every row. */

    /* Whether trees answer these queries sooner than `scan` does, counting the time to build one
     * unless they are `built`. An index asks about INT64_MAX queries. */
    bool (*tree_pays)(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                      bool built);

    /* Bytes of a tree over these rows, which are at least one, and of the scratch to build it. */
    size_t (*tree_bytes)(const voisin_device *device, const voisin_array *rows, size_t *scratch);

    /* Fills `tree->buffer` from `rows`, whose ids count from `tree->first`. */
    voisin_status (*tree_build)(voisin_stream *stream, const voisin_array *rows,
                                const vs_tree *tree, voisin_range scratch);

    vs_scanner tree_scan; /* Goes through the trees, and gives the same bits as `scan`. */
} vs_kernels;

/* What each back end gives to kernels/device.c. */
typedef struct vs_backend {
    const vs_kernels *kernels;
    /* Chooses among the back end's code paths for a device that has just opened, by the hardware
     * and the environment, and leaves the choice in `device->path`. */
    voisin_status (*choose_path)(voisin_device *device);
} vs_backend;

extern const vs_backend vs_cpu_backend;
extern const vs_backend vs_cuda_backend;

const vs_kernels *vs_kernels_of(const voisin_device *device);

/* The table's `tree_pays`, unless the environment's VOISIN_TREE has settled it. */
bool vs_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                  bool built);

#endif
