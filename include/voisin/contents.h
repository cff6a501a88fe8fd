/* Reading back what an index holds. Rows come as they are stored, so rounded in a float16 index.
 * A hamming index gives uint8, dim / 8 to a row, and zeros in place of NaN. Outputs may be on the
 * host or on the device, and each call returns with its work done. */
#ifndef VOISIN_CONTENTS_H
#define VOISIN_CONTENTS_H

#include <voisin/index.h>

typedef struct voisin_fetch_params {
    voisin_array ids;
    voisin_array out_rows; /* float32 or float64, ids x dim. */
    voisin_stream *stream;
    /* Optional, on the host: gets whether a row has each id. An id that none has is then no error,
     * and gets a row of NaN. `out_rows` may then be absent. */
    bool *out_found;
    bool newest; /* Of the rows that share an id, takes the newest instead of the oldest. */
    /* Optional, on the host: gets each row's position, as in voisin_export_params, or else -1. */
    int64_t *out_positions;
    uint64_t reserved[110];
} voisin_fetch_params;

typedef struct voisin_export_params {
    /* The rows at positions `first` to `first + count - 1`. The oldest row is at 0, and removed
     * rows have no position. */
    int64_t first, count;
    voisin_array out_rows;  /* float32 or float64, count x dim. Any output may be absent. */
    voisin_array out_ids;   /* int64, count x 1. */
    voisin_array out_lists; /* int64, count x 1: each row's list, in an IVF index. */
    /* float32 or float64, lists x dim, of a trained IVF index. Without IVF, "PlainRaBitQ" has one:
     * its centre. */
    voisin_array out_centroids;
    /* Optional: gets the number of rows in the index at that moment, for a caller whose other
     * threads may change it. Positions past the last row are then no error, and are not written. */
    int64_t *out_total;
    voisin_stream *stream;
    /* The rows as `encoded` in voisin_add_params, and the
     * `codebook` of voisin_train_params. */
    voisin_array out_codes, out_codebook;
    uint64_t reserved[82];
} voisin_export_params;

/* For each id, the oldest row that has it. The -1 of a missing result gets a row of NaN. Any other
 * id that no row has fails the call, which names it. The time follows the number of ids, once the
 * index has its id map: see index.h. */
VOISIN_API voisin_status voisin_index_fetch(voisin_index *index, const voisin_fetch_params *params);

VOISIN_API voisin_status voisin_index_export(voisin_index *index,
                                             const voisin_export_params *params);

#endif
