/* The interface between the index layers and the back ends. Each back end (CPU, CUDA, Vulkan) fills
 * in one vs_kernels table, at the end of this file. The structs before it, and those of rows.h and
 * scan.h, are the arguments of that table's operations. These rules hold for all of them:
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

#include "kernels/scan.h"

/* The value of a `first_bad` word when no row is bad. The caller sets the word to this
 * beforehand. */
#define VS_NO_BAD_ROW UINT32_MAX

/* What `match` writes to `oldest` for an id that no row has. */
#define VS_NO_ROW UINT32_MAX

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

/* Counts the rows in each list. It adds to `sizes`, so the caller zeroes them first. */
typedef struct vs_tally {
    voisin_array labels; /* One packed int32 for each row: its list. At least one row. */
    voisin_range among;  /* The set of rows to count. */
    voisin_range sizes;  /* An int32 for each list. */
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
