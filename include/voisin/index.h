/* Indexes: rows kept on a device, ready to be searched many times. search.h says what results mean
 * and how calls use streams.
 *
 * Any number of threads may search one index. A change excludes other calls while it runs, and is
 * ordered after the searches that are pending on every stream. */
#ifndef VOISIN_INDEX_H
#define VOISIN_INDEX_H

#include <voisin/search.h>

typedef struct voisin_index voisin_index;

typedef struct voisin_index_params {
    int64_t dim;      /* 1 to VOISIN_MAX_DIM. */
    const char *spec; /* The kind, as a FAISS factory string. NULL: "Flat", which is exact. */
    voisin_metric metric;
    /* The most scratch that one search takes, unless a single query needs more. 0: 256 MiB. It
     * takes less when less is free, and the index keeps it for the next search, unless one
     * of its own adds or searches needs the memory. */
    size_t scratch_bytes;
    uint64_t reserved[16];
} voisin_index_params;

typedef struct voisin_add_params {
    voisin_array rows; /* Copied. A row's id is the number of rows added before it. */
    voisin_stream *stream;
    uint64_t reserved[16];
} voisin_add_params;

typedef struct voisin_search_params {
    voisin_array queries;
    int64_t k;                  /* At least 1; no limit but memory. */
    voisin_array out_ids;       /* int64, queries x k. */
    voisin_array out_distances; /* float32, queries x k. Either output may be absent. */
    voisin_stream *stream;
    voisin_progress progress;
    uint64_t reserved[16];
} voisin_search_params;

VOISIN_API voisin_status voisin_index_create(voisin_device *device,
                                             const voisin_index_params *params, voisin_index **out);

/* Drops the caller's reference. Does not wait: searches that are already queued still finish. */
VOISIN_API void voisin_index_release(voisin_index *index);

VOISIN_API int64_t voisin_index_count(voisin_index *index);

/* Adds all the rows or none. A row with NaN or infinity fails the call, which names it. */
VOISIN_API voisin_status voisin_index_add(voisin_index *index, const voisin_add_params *params);

VOISIN_API voisin_status voisin_index_search(voisin_index *index,
                                             const voisin_search_params *params);

#endif
