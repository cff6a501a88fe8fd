/* Indexes: rows kept on a device, ready to be searched many times. search.h says what results mean
 * and how calls use streams.
 *
 * Any number of threads may search one index. A change excludes other calls while it runs, and is
 * ordered after the searches that are pending on every stream. A change that fails or is cancelled
 * leaves the index as it was.
 *
 * A forked child can use a CPU index, unless another thread was changing it at the fork: its calls
 * then fail with a message that says so.
 * An id is any int64 but -1. A list of ids is an int64 array of one column, on the host or on the
 * device. The first call that looks up a few given ids builds a map of them in host memory, of 21
 * to 43 bytes a row, and later changes keep it up to date. Default ids need no map until rows have
 * been removed and compacted. */
#ifndef VOISIN_INDEX_H
#define VOISIN_INDEX_H

#include <voisin/filter.h>
#include <voisin/search.h>

#define VOISIN_MAX_LISTS 16777216
#define VOISIN_MIN_DEGREE 4 /* The m of "Graph<m>". */
#define VOISIN_MAX_DEGREE 256

typedef struct voisin_index voisin_index;

/* What picks the list of a row, and the lists that a query looks in. */
typedef enum voisin_routing {
    VOISIN_ROUTING_METRIC = 0, /* The index's own metric. */
    VOISIN_ROUTING_L2 = 1,
    VOISIN_ROUTING_IP = 2,
} voisin_routing;

/* Whether the lists of "IVF,SQfp16" keep each row as its difference from the list's centroid. */
typedef enum voisin_residual {
    /* Where l2 picks the lists. Other centroids have unit length, and a difference from one would
     * leave a short row no bits. */
    VOISIN_RESIDUAL_AUTO = 0,
    VOISIN_RESIDUAL_NO = 1,
    VOISIN_RESIDUAL_YES = 2, /* As FAISS does by default. Refused for cosine. */
} voisin_residual;

/* Where an index keeps the whole rows of its "Refine". Its codes are on its device. */
typedef enum voisin_refine_on {
    /* The device or, for a copy or a file, where the original had them. */
    VOISIN_REFINE_ON_DEFAULT = 0,
    VOISIN_REFINE_ON_DEVICE = 1,
    /* Host memory, outside the device's budget, where the CPU's threads rerank. Each replica has
     * its own copy. On the CPU it is the same as the device. */
    VOISIN_REFINE_ON_HOST = 2,
    /* A temporary file in TMPDIR, or else in /var/tmp, which may be larger than memory. It is
     * outside the budget on the CPU too. A saved index records this as the host. */
    VOISIN_REFINE_ON_DISK = 3,
} voisin_refine_on;

typedef struct voisin_index_params {
    int64_t dim; /* 1 to VOISIN_MAX_DIM. For hamming it counts bits, and is a multiple of 8. */
    /* The kind, as a FAISS factory string in any letter case. NULL: "Flat".
     *
     *     Auto              whichever of the others suits its size and its device, as it grows
     *     Flat              exact
     *     SQfp16            exact over rows rounded to float16
     *     IVF1024,Flat      rows in 1,024 lists, of which a query looks in `nprobe`
     *     IVF1024,SQfp16    the same, each row kept as float16: see voisin_residual
     *     IVF1024_Spill,Flat   each row is in a second list too, so that fewer need probing
     *     RaBitQ4           1, 2, 4 or 8 bits for each dimension. Distances are estimates
     *     SQ8               like RaBitQ8, but the rows are not rotated first
     *     PQ32, PQ32x4      product quantisation: 32 parts of 8 bits, or of 1 to 7
     *     PlainRaBitQ4      FAISS's form of RaBitQ4, which does not rotate the rows
     *     IVF1024,RaBitQ4   such codes in lists
     *     RaBitQ4,Refine(Flat)   such codes, and whole rows to rerank from: Flat or SQfp16
     *     Graph32           a graph with up to 32 edges a row, which a CPU walks. A GPU scans
     *     Graph32,SQfp16    the same, over rows rounded to float16. Any other codes may follow too
     */
    const char *spec;
    voisin_metric metric;
    voisin_routing routing; /* IVF alone. */
    /* For searches that name none. 0: the index measures its own recall as it grows, and each
     * search looks in enough lists to reach 0.95, and to give k rows whenever k are allowed. */
    int64_t nprobe;
    /* The most scratch that one search takes; where a single query needs more, the most beyond
     * that. 0: 256 MiB. A search takes less when less is free. The device keeps the scratch for the
     * next search of any of its indexes, until an allocation needs the memory, an index is
     * released, or voisin_device_trim is called. */
    size_t scratch_bytes;
    voisin_split split;
    voisin_residual residual;
    int64_t ef;         /* Graph alone: what `nprobe` is to IVF. See voisin_search_params. */
    uint64_t refine_on; /* A voisin_refine_on. */
    /* What searches aim at if they name neither a recall nor an effort: above 0 and up to 1. 0:
     * 0.95. Copies and files keep it. It is a share of what a search of every stored row finds, so
     * the true recall of codes without Refine is lower. */
    double recall;
    uint64_t reserved[119];
} voisin_index_params;

typedef struct voisin_index_info {
    char spec[128]; /* In FAISS's spelling. */
    int64_t dim;
    voisin_metric metric;
    voisin_routing routing;
    /* What holds its rows and centroids without loss: float32, or float64 once it has been given
     * a value that float32 would round, or any float64 in up to 3 dimensions. */
    voisin_type type;
    bool trained;       /* Rows can be added. Only IVF, RaBitQ, SQ8 and PQ need training. */
    bool positional;    /* Each row's id is known to be its position, the oldest being 0. */
    int64_t lists;      /* 0 unless it is IVF. */
    int64_t nprobe;     /* For searches with k = 10 that name none; 0 unless it is IVF. */
    int64_t count;      /* Rows. */
    int64_t next_id;    /* Of the next row that is added without one. */
    size_t bytes;       /* Of device memory at rest, without search scratch. */
    voisin_split split; /* Replicas or shards, as it is now; VOISIN_SPLIT_AUTO on one device. */
    bool residual;      /* Rows are kept as differences from their centroids. */
    bool picks_nprobe;  /* No `nprobe` is set, so each search gets the effort that it needs. */
    /* The recall to expect of those searches, for queries like the rows. 1 where every row is
     * searched; 0 if it is unknown, as it is while an `nprobe` is set, and for codes alone. */
    double recall;
    int64_t degree; /* The most edges that a row has; 0 unless it is a graph. */
    /* As `nprobe`, for a graph. 0 if the index has chosen to scan every row. `picks_nprobe` and
     * `recall` then speak of `ef`. */
    int64_t ef;
    uint64_t refine_on; /* A voisin_refine_on, which is the default only if there is no Refine. */
    /* Of whole rows on disk, and of whole rows or a graph that a GPU keeps on the host. Not in
     * `bytes`. */
    size_t host_bytes;
    double aim; /* The `recall` of voisin_index_params. */
    /* The spec that the index has now. It differs from `spec` only for Auto, and the other fields
     * describe this one. */
    char layout[64];
    uint64_t reserved[89];
} voisin_index_info;

typedef struct voisin_train_params {
    /* At least one for each list. Beyond 256 for each, a seeded sample of that many is used. One
     * row in 16 is held out of training. If the same rows are then added in the same order, the
     * index measures its recall with those. */
    voisin_array rows;
    voisin_array centroids; /* In place of `rows`: one for each list, taken as they are. */
    int64_t rounds;         /* Of k-means. 0: 10. In a long training, early ones take fewer rows. */
    uint64_t seed;
    voisin_stream *stream;
    voisin_progress progress;
    /* PQ alone, in place of training one: 2^bits rows. Row e is entry e of every part, side by
     * side. For FAISS's scalar quantizers it is two rows: each dimension's lowest value, and its
     * range. With such codes, `rows` may come beside `centroids`, and then train only the codebook.
     */
    voisin_array codebook;
    uint64_t reserved[102];
} voisin_train_params;

typedef struct voisin_tune_params {
    /* At least 100, of which the index keeps up to 256. Absent: the index goes back to measuring
     * with its own rows. */
    voisin_array queries;
    voisin_stream *stream;
    voisin_progress progress;
    uint64_t reserved[118];
} voisin_tune_params;

typedef struct voisin_add_params {
    voisin_array rows; /* Copied. */
    /* One for each row. In an add they may repeat, and may be absent: they then count on from
     * `next_id`, which is above every id that the index has held. */
    voisin_array ids;
    voisin_stream *stream;
    voisin_progress progress;
    int64_t *out_first_id; /* Optional: gets the first row's id, if `ids` is absent. */
    int64_t *out_replaced; /* Optional: gets the number of rows that an upsert removed. */
    /* For an index with a codebook, or of PlainRaBitQ: `rows` are codes, as uint8 in FAISS's
     * layout. `lists` then has each row's list, on the host, which is 0 without IVF. PlainRaBitQ's
     * codes must be on the host too. */
    bool encoded;
    const int32_t *lists;
    uint64_t reserved[107];
} voisin_add_params;

typedef struct voisin_remove_params {
    voisin_array ids; /* Every row that has one of them goes. An id that none has is ignored. */
    /* Afterwards each row's id is its position, and new rows go on from there, as in a FAISS
     * IndexFlat. This takes time for every row that stays. */
    bool renumber;
    voisin_stream *stream;
    voisin_filter *filter; /* In place of `ids`: every row whose id passes goes. */
    uint64_t reserved[118];
} voisin_remove_params;

typedef struct voisin_search_params {
    voisin_array queries;
    int64_t k;                  /* At least 1; no limit but memory. */
    voisin_array out_ids;       /* int64, queries x k. */
    voisin_array out_distances; /* float32 or float64, queries x k. Either may be absent. */
    int64_t nprobe; /* IVF alone: the lists to look in, all if it has fewer. 0: the index's. */
    /* Only rows with these ids are searched. Absent: all rows. It is one column for all the
     * queries, or a wider matrix in host memory with a row for each. With `allow`, a search of IVF
     * that only enqueues probes every list, unless an nprobe is named. */
    voisin_array allow;
    voisin_stream *stream;
    voisin_progress progress;
    voisin_search_counts *counts; /* Optional: the call adds to them, and so waits for its work. */
    /* Either may take the place of `allow`, and the call then waits for its work. Only rows whose
     * ids pass are searched. `filters` has one for each query, or NULL for a query that has none.
     */
    voisin_filter *filter;
    voisin_filter *const *filters;
    /* Graph alone: how many of the nearest rows so far the walk keeps, and at least k. More is
     * slower and finds more. Where a scan of every row is faster, it is used. 0: the index's. */
    int64_t ef;
    /* In place of `nprobe` and `ef`: the recall to aim at, above 0 and up to 1. With 1 the search
     * is exact, on every index that keeps whole rows. 0: the index's effort. */
    double recall;
    const double *radius; /* Optional: as in voisin_knn_params. */
    uint64_t reserved[89];
} voisin_search_params;

typedef struct voisin_copy_params {
    size_t scratch_bytes; /* As in voisin_index_params. 0: the original's. */
    voisin_split split;
    voisin_progress progress;
    uint64_t refine_on; /* A voisin_refine_on. */
    uint64_t reserved[123];
} voisin_copy_params;

VOISIN_API voisin_status voisin_index_create(voisin_device *device,
                                             const voisin_index_params *params, voisin_index **out);

/* A new index on `device` with the same training, rows, ids and settings. `params` may be NULL. */
VOISIN_API voisin_status voisin_index_copy(voisin_index *index, voisin_device *device,
                                           const voisin_copy_params *params, voisin_index **out);

/* Drops the caller's reference. Does not wait: searches that are already queued still finish. */
VOISIN_API void voisin_index_release(voisin_index *index);

VOISIN_API int64_t voisin_index_count(voisin_index *index);

/* The index as it is at one moment. */
VOISIN_API voisin_status voisin_index_describe(voisin_index *index, voisin_index_info *out);

/* Changes the `nprobe` of voisin_index_params, which copies and files keep. With 0, the index
 * measures its recall if it has not yet. */
VOISIN_API voisin_status voisin_index_set_nprobe(voisin_index *index, int64_t nprobe);

/* Likewise for the `ef` of a graph. */
VOISIN_API voisin_status voisin_index_set_ef(voisin_index *index, int64_t ef);

/* Changes the `recall` of voisin_index_params, and ends any setting of nprobe or ef. */
VOISIN_API voisin_status voisin_index_set_recall(voisin_index *index, double recall);

/* Has the index measure its recall with these queries, now and as it changes, in place of its own
 * rows. That is for queries that are unlike the rows, as questions are unlike documents. Copies and
 * files keep them. It ends any setting of nprobe or ef. */
VOISIN_API voisin_status voisin_index_tune(voisin_index *index, const voisin_tune_params *params);

/* Sets the id of the next row that is added without one, which is at least the number of rows. Ids
 * that were given may then be repeated. */
VOISIN_API voisin_status voisin_index_set_next_id(voisin_index *index, int64_t next_id);

/* Finds the centroids of an IVF index that holds no rows, in place of any that it has. RaBitQ and
 * SQ8 without IVF have one centroid. For other kinds it checks the arguments and does nothing. */
VOISIN_API voisin_status voisin_index_train(voisin_index *index, const voisin_train_params *params);

/* Adds all the rows or none. A row with NaN or infinity, or one that is out of its codes' range,
 * fails the call, which names it. */
VOISIN_API voisin_status voisin_index_add(voisin_index *index, const voisin_add_params *params);

/* Adds the rows, and removes every older row that has one of their ids, as one change: no search
 * sees an id missing or twice. The ids must all differ. The new rows are the index's newest. */
VOISIN_API voisin_status voisin_index_upsert(voisin_index *index, const voisin_add_params *params);

/* Takes the memory for `rows` rows in all, and keeps it when rows are removed, until a reset or the
 * next such call. The index must be trained. */
VOISIN_API voisin_status voisin_index_reserve(voisin_index *index, int64_t rows);

/* `removed`, which may be NULL, gets the number of rows. Their memory is given back once they are a
 * quarter of the index, and reused sooner if the index is full. That needs no second copy. */
VOISIN_API voisin_status voisin_index_remove(voisin_index *index,
                                             const voisin_remove_params *params, int64_t *removed);

/* Removes every row and frees their memory. Ids count from 0 again, and the training stays. */
VOISIN_API voisin_status voisin_index_reset(voisin_index *index);

/* A CUDA graph can capture a search that only enqueues. Its replays search the rows as they were at
 * the capture. The graph keeps that memory, so the index's next change first copies the index. */
VOISIN_API voisin_status voisin_index_search(voisin_index *index,
                                             const voisin_search_params *params);

#endif
