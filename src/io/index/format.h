/* What the formats of index files share. Their messages leave out the file's name. */
#ifndef VS_IO_INDEX_FORMAT_H
#define VS_IO_INDEX_FORMAT_H

#include "index/spec.h"
#include "io/byte_order.h"
#include "io/failure.h"
#include "io/index/source.h"
#include "io/sink.h"

/* Both formats are told by their first four bytes. */
#define VS_TAG_BYTES 4
#define VS_NATIVE_MAGIC "\x89VOISIN\n"

/* Refuses a file whose parts disagree. */
#define vs_damaged(...) vs_malformed("the file is damaged: " __VA_ARGS__)

typedef struct vs_saving {
    vs_snapshot *snapshot;
    vs_metadata metadata;
    voisin_id_map id_map;
    voisin_direct_map direct_map;
    bool omit_derived, fast_scan;
    int32_t quantizer_m, quantizer_ef;
    int threads; /* For deriving. 0: the default. */
    int64_t default_nprobe;
    vs_records batch; /* Host memory for `batch.count` rows. */
    void *centroids;
    uint8_t *code; /* For FAISS's format: one row, if it must be converted. */
    vs_graph_records graph;
    vs_sink sink;
} vs_saving;

/* A format's reader fills this in, in one of three ways: it gives the rows to a builder, it maps
 * them, or, with no device, it only checks them. The caller then makes the index, and frees the
 * rest.
 */
typedef struct vs_loading {
    vs_source source;
    voisin_device *device;
    size_t scratch_bytes;
    voisin_split split;
    voisin_refine_on refine_on;
    bool may_map;       /* The caller wants a mapping, and the source and the device allow one. */
    bool may_map_whole; /* Likewise, but the device is a GPU, so only whole rows can stay mapped. */
    voisin_device *host; /* From vs_device_host, for a GPU's mapped sections. */
    voisin_origin origin;
    vs_metadata metadata;
    vs_records batch;
    void *centroids;
    int64_t taken; /* The rows that have been handed over. */
    vs_builder *builder;
    voisin_buffer *sections[VS_SECTIONS]; /* With `origin.mapped`: see vs_index_from_sections. */
} vs_loading;

voisin_status vs_native_write(vs_saving *saving);

/* The file's first VS_TAG_BYTES have been read. */
voisin_status vs_native_read(vs_loading *loading);

/* Refuses what FAISS's format cannot hold, has float64 read as float32, and decides `id_map`. */
voisin_status vs_faiss_check(vs_saving *saving);
voisin_status vs_faiss_write(vs_saving *saving);
voisin_status vs_faiss_read(vs_loading *loading, const char *tag);

static inline size_t vs_row_bytes(const vs_metadata *metadata)
{
    return vs_column_shape(metadata, VS_COLUMN_CODES).stride;
}

/* The bytes in one value of a centroid. */
static inline size_t vs_centroid_width(const vs_metadata *metadata)
{
    return voisin_type_size(metadata->codec->real);
}

/* The number of values in all the centroids, and in the codebook after them. */
static inline size_t vs_centroid_values(const vs_metadata *metadata)
{
    return metadata->trained ? (size_t)vs_trained_rows(metadata) * (size_t)metadata->dim : 0;
}

/* Turns values of `width` bytes from the machine's byte order to little-endian, or back. */
void vs_order_bytes(void *values, size_t count, size_t width);

/* Gets ready for the rows, once the metadata and the centroids have been read. It makes a batch,
 * unless `batch_rows` is 0. */
voisin_status vs_loading_begin(vs_loading *loading, int64_t batch_rows);

/* Hands over the next rows. Without `ids`, they get their positions. */
voisin_status vs_loading_take(vs_loading *loading, const vs_records *records);

/* Hands over the whole rows of the rows from position `first` on, which have been handed over. */
voisin_status vs_loading_take_whole(vs_loading *loading, int64_t first, const vs_records *records);

/* Hands over the first `count` rows of the batch, and reports progress. */
voisin_status vs_loading_put(vs_loading *loading, int64_t count, bool with_ids);

/* Hands over the graph, if the file has one, after all the rows. */
voisin_status vs_loading_put_graph(vs_loading *loading, const vs_graph_records *graph);

/* Gives a mapped index a section in memory of its own, which the caller fills. */
voisin_status vs_loading_allocate(vs_loading *loading, vs_section section, size_t size);

/* What the builder calls invalid is the file's fault, not the caller's. */
voisin_status vs_blame_file(voisin_status status);

#endif
