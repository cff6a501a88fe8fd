/* The index behind the handle, which its searchers share. */
#ifndef VS_INDEX_INDEX_H
#define VS_INDEX_INDEX_H

#include <voisin/index.h>

#include "index/flat.h"
#include "index/lane.h"

struct voisin_index {
    voisin_device *device;
    _Atomic int64_t references; /* The caller's, and one for each searcher. */
    int64_t dim;
    size_t scratch_limit;
    pthread_rwlock_t lock;
    vs_flat flat;
    vs_lanes lanes;
};

/* What a search uses besides its arguments. */
typedef struct vs_seat {
    vs_lane *lane;         /* A reserved lane. NULL: any that is free. */
    voisin_stream *stream; /* For a search that names none. NULL: one for the call. */
    size_t scratch_limit;
} vs_seat;

voisin_status vs_index_search(voisin_index *index, const voisin_search_params *params,
                              vs_seat seat);

#endif
