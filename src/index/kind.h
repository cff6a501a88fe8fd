/* A kind of index decides what is built over a store's rows, and how a search uses that. Each kind
 * is one file that fills this table. A function that a kind has no use for is NULL. */
#ifndef VS_INDEX_KIND_H
#define VS_INDEX_KIND_H

#include "index/records.h"
#include "search/request.h"

typedef struct vs_kind {
    uint64_t saved_as; /* Its number in Voisin's files. */
    unsigned sections; /* The set of its sections there, beside those of the codec. */
    /* The index has centroids, and each row a label that names its list. Files keep both. */
    bool has_lists;
    bool has_graph; /* Each row has edges to rows near it. */
    /* Segments hold their own copy of the rows, ordered by id, so new ids need new segments. */
    bool segments_copy_rows;

    /* Finds the centroids, as a new array of type `real` on the stream's device. The caller
     * releases it, even if this fails. */
    voisin_status (*train)(voisin_stream *stream, const vs_metadata *metadata,
                           const voisin_train_params *params, vs_operand rows, voisin_type real,
                           voisin_array *centroids);

    /* What builds this store's segments, or NULL for none. */
    const vs_segmenter *(*segmenter)(const vs_store *store, const voisin_device *device);

    /* Updates what else the kind keeps about the rows from `first` on, of which there is one at
     * least. */
    voisin_status (*update)(vs_store *draft, voisin_stream *stream, int64_t first);

    /* Follows every append to a draft, a reservation included, once all else is up to date. */
    voisin_status (*extend)(vs_store *draft, voisin_stream *stream, size_t scratch_limit,
                            const vs_progress *progress);

    /* Fills in the request's plan for one store. */
    void (*plan)(vs_request *request, const vs_store *store, const vs_metadata *metadata,
                 const voisin_device *device);

    /* Of an approximate kind: lowers `recall` to what searches of this store reach. */
    voisin_status (*measure)(const vs_store *store, const vs_metadata *metadata,
                             voisin_stream *stream, size_t scratch_limit,
                             const vs_progress *progress, vs_recall *recall);

    /* Raises `nprobe` to what a default search of this store takes, and sets `recall` to match. */
    void (*describe)(const vs_store *store, const vs_metadata *metadata, voisin_index_info *info);
} vs_kind;

extern const vs_kind vs_kind_flat, vs_kind_tree, vs_kind_ivf, vs_kind_centred, vs_kind_graph,
    vs_kind_coded_graph;

/* How many `tuning` queries the metadata has, if it has any. */
int64_t vs_tuning_count(const vs_metadata *metadata);

/* For `measure`: a new array of the metadata's `tuning` queries. The caller releases it, even if
 * this fails. */
voisin_status vs_tuning_upload(const vs_metadata *metadata, voisin_stream *stream,
                               voisin_array *queries);

/* The kind for exact search: trees if such rows can have them, and otherwise flat. */
const vs_kind *vs_kind_exact(voisin_metric metric, const vs_codec *codec, int64_t dim);

/* The same, but rows of more than VS_POINT_DIM dimensions may get trees too. Not for centroids. */
const vs_kind *vs_kind_exact_or_wide(voisin_metric metric, const vs_codec *codec, int64_t dim);

/* Whether the store is a shard that has too few rows to be measured. What the other shards need
 * says nothing of it, so it is searched whole. */
static inline bool vs_is_unmeasured_shard(const vs_store *store, const vs_metadata *metadata)
{
    int64_t count = vs_store_count(store);
    return count > 0 && count < metadata->count && count < VS_FEWEST_MEASURED;
}

/* Whether the index itself chooses the effort of a search that names this `nprobe` and `recall`. */
static inline bool vs_chooses_effort(const vs_metadata *metadata, int64_t nprobe, double recall)
{
    return metadata->kind->measure && !nprobe && (recall > 0 || !metadata->nprobe);
}

/* Whether users see the index as IVF. The centred kind's one list is its own affair. */
static inline bool vs_shows_lists(const vs_metadata *metadata)
{
    return metadata->kind == &vs_kind_ivf;
}

#endif
