/* An index as plain records on the host, exactly as they are stored: how it is saved, loaded and
 * copied between devices. */
#ifndef VS_INDEX_RECORDS_H
#define VS_INDEX_RECORDS_H

#include <voisin/index.h>

#include "base/metric.h"
#include "index/recall.h"
#include "store/store.h"

/* All of an index but its rows and centroids. */
typedef struct vs_metadata {
    const struct vs_kind *kind;
    const vs_codec *codec;
    int64_t dim;
    voisin_metric metric; /* Never euclidean, which is l2 with `lengths`. */
    voisin_routing routing;
    int64_t lists;       /* 0 for a kind with none. */
    int64_t degree;      /* 0 unless it is a graph. */
    int64_t parts, bits; /* Of the codec PQ, and otherwise 0. */
    int64_t nprobe;      /* Or a graph's ef, as the user set it. 0: the index chooses. */

    bool spilled;       /* Each row is in a second list too. */
    bool residual;      /* A code is of the row's difference from its list's centroid. */
    bool whole_on_host; /* On a GPU, the codec's whole rows are in host memory. */
    bool whole_on_disk; /* As well as `whole_on_host`: they are in a temporary file, on any device.
                         */
    bool lengths;       /* Distances are euclidean. */
    bool automatic;     /* The index is Auto, and the settings here are what it has chosen. */
    bool trained;
    bool positional; /* Each row's id is its position. */
    int64_t count, next_id;
    voisin_split split; /* As the user set it. Files do not keep it. */
    vs_recall recall;
    double aim; /* The recall for searches that name nothing, as the user set it, or 0. */
    /* NULL, or vs_tuning_bytes of queries to measure recall with. Those past the last are NaN. An
     * index owns its copy. */
    float *tuning;

    int64_t planned;  /* The rows that Auto had when it last chose. */
    int64_t turnover; /* The rows that have been added since. Files do not keep it. */
} vs_metadata;

/* The format of the index's product-quantised codes. Its `bits` are 0 if it has none. */
static inline vs_pq vs_pq_of(const vs_metadata *metadata)
{
    int32_t dim = (int32_t)metadata->dim;
    if (metadata->codec->ranges)
        return (vs_pq){dim, dim, (int16_t)metadata->codec->bits, true};
    return (vs_pq){dim, (int32_t)metadata->parts, (int16_t)metadata->bits, false};
}

static inline vs_rabitq vs_rabitq_of(const vs_metadata *metadata)
{
    return (vs_rabitq){vs_codec_grid(metadata->codec, metadata->dim), metadata->codec->grid.bits,
                       metadata->metric == VOISIN_METRIC_L2};
}

/* Wherever a trained index's "centroids" are on the host, the parameters of its codebook follow
 * them, as further rows. */
static inline int64_t vs_trained_rows(const vs_metadata *metadata)
{
    return metadata->lists + vs_pq_parameter_rows(vs_pq_of(metadata));
}

/* The metric as the user names it. */
static inline voisin_metric vs_named_metric(const vs_metadata *metadata)
{
    return metadata->lengths ? VOISIN_METRIC_EUCLIDEAN : metadata->metric;
}

/* Packed host arrays of `count` rows, one for each column. */
typedef struct vs_records {
    int64_t count;
    union {
        struct {
            void *rows; /* Their codes. */
            int64_t *ids;
            int32_t *lists;  /* NULL for a kind with none. */
            void *whole;     /* NULL for a codec with no whole rows. */
            int32_t *spills; /* These two are NULL for an index without their columns. */
            void *spilled_codes;
        };
        void *columns[VS_COLUMNS];
    };
} vs_records;

/* A graph over all the rows, laid out as kernels/graph.h says. */
typedef struct vs_graph_records {
    const int32_t *edges;  /* NULL: there is no graph, and whoever gets the rows builds one. */
    const uint32_t *marks; /* NULL: no row is a copy, and the entries are yet to be chosen. */
} vs_graph_records;

/* The type and width of a column's entries, as an array of no rows. Absent for a column that
 * the index does not have. */
voisin_array vs_column_shape(const vs_metadata *metadata, int column);

/* How many of the index's rows go between the host and the device at once: a few MiB of them, and
 * at least one. */
int64_t vs_records_step(const vs_metadata *metadata);

/* Allocates records for `count` rows, in one block that free(records->rows) frees. */
voisin_status vs_records_create(vs_records *records, const vs_metadata *metadata, int64_t count);

/* A reading on `device`, from position `first` on, into each array of `to` that is not NULL. */
vs_reading vs_records_reading(const vs_records *to, const vs_metadata *metadata,
                              const voisin_device *device, int64_t first);

/* Checks each array of the records that is not NULL, and refuses with VOISIN_ERROR_INVALID.
 * Messages call the first row `number`. With ids, it raises `*next_id` above them. */
voisin_status vs_records_check(const vs_records *records, const vs_metadata *metadata,
                               int64_t number, int64_t *next_id);

/* Likewise for the centroids of a trained IVF index. */
voisin_status vs_centroids_check(const void *centroids, const vs_metadata *metadata);

/* snapshot.c */

/* A snapshot lets an index be read as records. Changes to the index wait until the snapshot is
 * closed, which the thread that opened it must do.
 */
typedef struct vs_snapshot vs_snapshot;

voisin_status vs_snapshot_open(voisin_index *index, vs_metadata *metadata, vs_snapshot **out);
void vs_snapshot_close(vs_snapshot *snapshot);

/* From now on the snapshot rounds float64 rows and centroids to float32. It updates `metadata` to
 * match. */
void vs_snapshot_round(vs_snapshot *snapshot, vs_metadata *metadata);

/* Of a trained IVF index. */
voisin_status vs_snapshot_centroids(vs_snapshot *snapshot, void *to);

/* Fills each array of `to` that is not NULL with the rows at `positions` or, when that is NULL,
 * with those from position `first` on. The oldest row is at 0, and removed rows have none. */
voisin_status vs_snapshot_read(vs_snapshot *snapshot, const int32_t *positions, int64_t first,
                               const vs_records *to);

/* The records last until the snapshot is closed. An index in shards has none. */
voisin_status vs_snapshot_graph(vs_snapshot *snapshot, vs_graph_records *out);

/* builder.c */

/* A builder makes an index from records. It checks all that it is given, which may come from a
 * damaged file, and refuses with VOISIN_ERROR_INVALID. After a failure only vs_builder_discard may
 * be called. */
typedef struct vs_builder vs_builder;

/* If `certain`, the caller really has `metadata->count` rows, and memory for them is taken at once.
 * Otherwise that count may be false, and memory is taken as records come. `centroids` are for a
 * trained IVF index. */
voisin_status vs_builder_open(voisin_device *device, const vs_metadata *metadata, bool certain,
                              const void *centroids, size_t scratch_bytes, vs_builder **out);

/* Appends records. `ids` is NULL for rows whose ids are their positions. `whole` is NULL if the
 * whole rows come later. */
voisin_status vs_builder_put(vs_builder *builder, const vs_records *records);

/* Gives the rows from position `first` on, which have been put, the `whole` of these records. */
voisin_status vs_builder_put_whole(vs_builder *builder, int64_t first, const vs_records *records);

/* For formats that give ids after the rows: a row whose id is i, which must be below the number of
 * rows put, gets the id map[i]. */
voisin_status vs_builder_map_ids(vs_builder *builder, const int64_t *map);

/* Gives the index its graph, once it has all its rows. Shards ignore it, and build their own. */
voisin_status vs_builder_put_graph(vs_builder *builder, const vs_graph_records *records);

/* Makes the index searchable, with no spare capacity, and a next id above all its ids. It frees the
 * builder, even if it fails. */
voisin_status vs_builder_finish(vs_builder *builder, voisin_index **out);

void vs_builder_discard(vs_builder *builder);

/* derived.c */

/* A deriver computes the sections that the CPU derives from an index's rows, for a file. It reads
 * the rows from a snapshot, so the result does not depend on the index's devices or its history. */
typedef struct vs_deriver vs_deriver;

/* Takes the next bytes of a section. */
typedef voisin_status vs_bytes_consumer(void *context, void *bytes, size_t size);

/* The layout (see kernels/cpu/saved.h) that a derived section has on a CPU device. */
uint64_t vs_derived_layout(const voisin_device *cpu, vs_section section);

/* For an index that has rows. The arguments must outlive the deriver. Close it after a failure too.
 */
voisin_status vs_deriver_open(vs_snapshot *snapshot, const vs_metadata *metadata,
                              const void *centroids, int threads, vs_deriver **out);
void vs_deriver_close(vs_deriver *deriver);

/* Returns the bytes of a derived section, which are 0 if the index has none, and sets its layout.
 */
size_t vs_deriver_size(const vs_deriver *deriver, vs_section section, uint64_t *layout);

/* Gives all of a section to the consumer, in order. Run the sections in their order too. */
voisin_status vs_deriver_run(vs_deriver *deriver, vs_section section, vs_bytes_consumer *consumer,
                             void *context);

/* mapped.c */

/* Makes an index, on one device, whose memory is the given buffers of a CPU: usually mappings of a
 * file. A GPU's index must have whole rows, and copies every other section to the GPU.
 * There is one for each section but the recall, or NULL if it is absent. Those that are not derived
 * have the sizes that the metadata implies. The index takes the buffers that it uses, and sets
 * their entries to NULL. The caller releases the rest, after a failure too.
 *
 * It checks all that is used as an address or a loop bound, and refuses with VOISIN_ERROR_INVALID.
 * It reads neither the rows nor the ids, unless it has to derive something from them. */
voisin_status vs_index_from_sections(voisin_device *device, const vs_metadata *metadata,
                                     voisin_buffer *sections[VS_SECTIONS], size_t scratch_bytes,
                                     voisin_index **out);

#endif
