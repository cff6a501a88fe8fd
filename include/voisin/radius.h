/* Radius search: every row within a distance of each query, however many there are. */
#ifndef VOISIN_RADIUS_H
#define VOISIN_RADIUS_H

#include <voisin/index.h>

typedef struct voisin_radius_params {
    voisin_array queries;
    /* Strict, and in the metric's units: a distance below it, which for l2 is squared, or a
     * similarity above it. It is compared with the float32 distances that a k-nearest search gives
     * or, if it is beyond float32's range, with the float64 ones. Not NaN. */
    double radius;
    int64_t nprobe;     /* As in voisin_search_params. */
    voisin_array allow; /* Likewise, as one column. */
    voisin_stream *stream;
    voisin_progress progress;
    bool float64;          /* The result has `distances_f64` in place of `distances`. */
    voisin_filter *filter; /* As in voisin_search_params. */
    voisin_filter *const *filters;
    int64_t ef;    /* As in voisin_search_params. */
    double recall; /* Likewise. */
    /* The ids and distances stay in the device's memory, and voisin_matches_copy gives them. */
    bool on_device;
    uint64_t reserved[103];
} voisin_radius_params;

/* Host memory that the library owns. Query q's results are elements offsets[q] to
 * offsets[q + 1] - 1 of `ids` and `distances`, best first and equal distances by id. After a search
 * with `on_device`, only `queries` and `offsets` are set. */
typedef struct voisin_matches {
    int64_t queries;
    const int64_t *offsets; /* queries + 1 of them. */
    const int64_t *ids;
    const float *distances;
    const double *distances_f64;
    uint64_t reserved[7];
} voisin_matches;

/* Returns with its work done. The result outlives the index and the device's handle. */
VOISIN_API voisin_status voisin_index_search_radius(voisin_index *index,
                                                    const voisin_radius_params *params,
                                                    voisin_matches **out);

/* Copies the results of a search with `on_device`, and returns with its work done. Each array has
 * one column and offsets[queries] rows, on the host or on the device. Ids are int64, and distances
 * float32 or float64. Either array, and the stream, may be NULL. */
VOISIN_API voisin_status voisin_matches_copy(const voisin_matches *matches,
                                             const voisin_array *out_ids,
                                             const voisin_array *out_distances,
                                             voisin_stream *stream);

VOISIN_API void voisin_matches_release(voisin_matches *matches);

#endif
