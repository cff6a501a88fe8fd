/* Reading FAISS's files. They have no checksum, so every size is compared with the others that
 * imply it. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "io/index/faiss_parser.h"

/* What every class starts with. */
typedef struct faiss_header {
    int64_t dim, count;
    bool trained;
    voisin_metric metric;
} faiss_header;

static voisin_status skip_vector(vs_source *source, size_t width)
{
    return vs_source_skip(source, vs_size_mul(vs_source_unsigned(source, 8), width));
}

static voisin_status check_limit(const char *name, uint64_t value, uint64_t least, uint64_t most)
{
    if (value < least || value > INT64_MAX)
        return vs_damaged("it has %" PRId64 " %s", (int64_t)value, name);
    if (value > most)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED, "it has %" PRIu64 " %s, and the limit is %" PRIu64,
                       value, name, most);
    return VOISIN_OK;
}

static voisin_status read_header(vs_source *source, faiss_header *out)
{
    uint64_t dim = vs_source_unsigned(source, 4);
    uint64_t count = vs_source_unsigned(source, 8);
    vs_source_skip(source, 16);
    bool trained = vs_source_unsigned(source, 1);
    uint64_t metric = vs_source_unsigned(source, 4);
    VS_TRY(source->status);
    VS_TRY(check_limit("dimensions", dim, 1, VOISIN_MAX_DIM));
    VS_TRY(check_limit("rows", count, 0, VOISIN_MAX_ROWS));
    *out = (faiss_header){(int64_t)dim, (int64_t)count, trained,
                          metric == VS_FAISS_METRIC_IP ? VOISIN_METRIC_IP : VOISIN_METRIC_L2};
    return metric > VS_FAISS_METRIC_L2 ? vs_faiss_refuse_metric(metric) : VOISIN_OK;
}

/* What the binary classes start with. The result's `dim` counts bytes. */
static voisin_status read_binary_header(vs_source *source, faiss_header *out)
{
    uint64_t bits = vs_source_unsigned(source, 4), bytes = vs_source_unsigned(source, 4);
    uint64_t count = vs_source_unsigned(source, 8);
    VS_TRY(vs_source_skip(source, 5));
    VS_TRY(check_limit("dimensions", bits, 8, VOISIN_MAX_DIM));
    VS_TRY(check_limit("rows", count, 0, VOISIN_MAX_ROWS));
    if (bits != 8 * bytes)
        return vs_damaged("its rows have %" PRIu64 " bits in %" PRIu64 " bytes", bits, bytes);
    *out = (faiss_header){(int64_t)bytes, (int64_t)count, true, VOISIN_METRIC_HAMMING};
    return VOISIN_OK;
}

static bool is_flat(const char *tag)
{
    return vs_faiss_is_among(tag, "IxF2 IxFI IxFl");
}

/* Packed codes are always in lists, and need the training that the header speaks of. */
static void begin_packed(const vs_faiss_parser *in)
{
    vs_metadata *metadata = in->metadata;
    if (!vs_codec_is_packed(metadata->codec))
        return;
    metadata->trained &= in->said_trained || in->stated > 0;
    if (!metadata->trained) {
        free(in->loading->centroids);
        in->loading->centroids = NULL;
    }
    if (metadata->kind->has_lists)
        return;
    metadata->kind = metadata->kind->has_graph ? &vs_kind_coded_graph : &vs_kind_centred;
    metadata->lists = 1;
    in->loading->may_map = false;
}

static voisin_status read_scalar_quantizer(vs_faiss_parser *in)
{
    uint64_t type = vs_source_unsigned(in->source, 4);
    VS_TRY(vs_source_skip(in->source, 8));
    const vs_codec *const *codec = vs_codecs;
    while (*codec && (*codec)->faiss_quantizer != (int64_t)type)
        codec++;
    if (!*codec)
        return vs_faiss_refuse_codes(type);
    in->metadata->codec = *codec;
    begin_packed(in);
    VS_TRY(
        vs_faiss_expect(in->source, "the scalar quantizer's dimension", (size_t)in->metadata->dim));
    VS_TRY(vs_faiss_expect(in->source, "the size of a code", vs_row_bytes(in->metadata)));
    return vs_faiss_read_ranges(in->loading);
}

static voisin_status read_product_quantizer(vs_faiss_parser *in)
{
    in->metadata->codec = vs_codec_product();
    begin_packed(in);
    VS_TRY(vs_faiss_read_product_quantizer(in->loading));
    if (in->block_rows && in->metadata->bits != 4)
        return vs_damaged("its fast-scan codes have %" PRId64 " bits", in->metadata->bits);
    return VOISIN_OK;
}

static voisin_status read_block_rows(vs_faiss_parser *in)
{
    uint64_t rows = vs_source_unsigned(in->source, 4);
    VS_TRY(in->source->status);
    if (rows == 0 || rows % VS_FAISS_BLOCK_ROWS || rows > INT32_MAX)
        return vs_damaged("its blocks have %" PRIu64 " rows", rows);
    in->block_rows = rows;
    in->loading->origin.fast_scan = true;
    return VOISIN_OK;
}

/* IndexFlat counts its values, and IndexScalarQuantizer its bytes. */
static voisin_status read_flat(vs_faiss_parser *in, bool quantized)
{
    if (quantized)
        VS_TRY(read_scalar_quantizer(in));
    size_t each = quantized ? vs_row_bytes(in->metadata) : (size_t)in->metadata->dim;
    VS_TRY(
        vs_faiss_expect(in->source, "the length of the rows", (size_t)in->metadata->count * each));
    return vs_faiss_read_rows(in);
}

/* IndexPQ ends in its way of searching, and two settings of the polysemous ways. */
static voisin_status read_pq(vs_faiss_parser *in)
{
    VS_TRY(read_product_quantizer(in));
    VS_TRY(vs_faiss_expect(in->source, "the length of the rows",
                           (size_t)in->metadata->count * vs_row_bytes(in->metadata)));
    VS_TRY(vs_faiss_read_rows(in));
    uint64_t way = vs_source_unsigned(in->source, 4);
    VS_TRY(vs_source_skip(in->source, 5));
    return way == 0 ? VOISIN_OK
                    : vs_fail(VOISIN_ERROR_UNSUPPORTED,
                              "FAISS's IndexPQ is not supported with search_type %" PRIu64
                              ", only with ST_PQ",
                              way);
}

/* What is skipped chooses among FAISS's kernels, or follows from the rest. */
static voisin_status read_fast_scan(vs_faiss_parser *in)
{
    in->block_rows = VS_FAISS_BLOCK_ROWS;
    VS_TRY(read_product_quantizer(in));
    vs_source_skip(in->source, 4);
    VS_TRY(read_block_rows(in));
    vs_source_skip(in->source, 20);
    VS_TRY(vs_faiss_expect_blocks(in, in->metadata->count));
    return vs_faiss_read_rows(in);
}

/* A RaBitQuantizer. Only the first layout, which is for one bit, leaves out the number of bits. */
static voisin_status read_rabitq_quantizer(vs_faiss_parser *in, const char *tag)
{
    vs_metadata *metadata = in->metadata;
    VS_TRY(vs_faiss_expect(in->source, "the RaBitQ quantizer's dimension", (size_t)metadata->dim));
    vs_source_skip(in->source, 8);
    uint64_t metric = vs_source_unsigned(in->source, 4);
    uint64_t bits = tag[3] == 'q' ? 1 : vs_source_unsigned(in->source, 8);
    VS_TRY(in->source->status);
    if (bits < 1 || bits > VS_RABITQ_MOST_BITS || metric != vs_faiss_metric(metadata))
        return vs_damaged("its RaBitQ quantizer has %" PRIu64 " bits, and the metric %" PRIu64,
                          bits, metric);
    metadata->codec = vs_codec_plain_rabitq((int)bits);
    begin_packed(in);
    in->rabitq = vs_rabitq_of(metadata);
    in->rabitq.bits = (int)bits;
    return VOISIN_OK;
}

static voisin_status read_centre(vs_faiss_parser *in)
{
    size_t dim = (size_t)in->metadata->dim;
    if (!in->metadata->trained)
        return skip_vector(in->source, sizeof(float));
    VS_TRY(vs_faiss_expect(in->source, "the length of the centre", dim));
    return vs_faiss_append(in->source, &in->loading->centroids, 0, dim, sizeof(float));
}

/* IndexRaBitQ has its codes before the centre that they need. It ends in the bits of a query. */
static voisin_status read_rabitq(vs_faiss_parser *in, const char *tag)
{
    VS_TRY(read_rabitq_quantizer(in, tag));
    size_t bytes = (size_t)in->metadata->count * vs_faiss_code_bytes(in);
    VS_TRY(vs_faiss_expect(in->source, "the length of the rows", bytes));
    VS_TRY(vs_source_append(in->source, &in->codes, 0, bytes));
    in->held = true;
    VS_TRY(read_centre(in));
    VS_TRY(vs_source_skip(in->source, 1));
    return vs_faiss_read_rows(in);
}

static voisin_status read_rabitq_fast_scan(vs_faiss_parser *in, const char *tag)
{
    VS_TRY(read_rabitq_quantizer(in, tag));
    VS_TRY(read_centre(in));
    vs_source_skip(in->source, 1);
    VS_TRY(read_block_rows(in));
    vs_source_skip(in->source, 24);
    VS_TRY(vs_faiss_expect_blocks(in, in->metadata->count));
    return vs_faiss_read_rows(in);
}

static bool is_hnsw(const char *tag)
{
    return vs_faiss_is_among(tag, "IHNf IHNs IHNp IHNc IHc2");
}

/* Checks an HNSW quantizer's graph and drops it, since an exact search of the centroids is about as
 * fast. `tag` becomes that of the flat index that has them. */
static voisin_status skip_quantizer_graph(vs_faiss_parser *in, char *tag)
{
    faiss_header graph;
    VS_TRY(read_header(in->source, &graph));
    vs_metadata settings = {.count = graph.count};
    int32_t *edges = NULL;
    voisin_status status = vs_faiss_read_graph(in->source, &settings, &edges);
    free(edges);
    VS_TRY(status);
    in->loading->origin.quantizer_m = (int32_t)settings.degree / 2;
    in->loading->origin.quantizer_ef = (int32_t)settings.nprobe;
    return vs_source_bytes(in->source, tag, VS_TAG_BYTES);
}

/* If the quantizer has a centroid for each list, the index is trained whatever its own flag says,
 * since float16 codes need no training. */
static voisin_status read_quantizer(vs_faiss_parser *in)
{
    vs_metadata *metadata = in->metadata;
    char tag[VS_TAG_BYTES];
    VS_TRY(vs_source_bytes(in->source, tag, sizeof tag));
    if (vs_faiss_is(tag, "IHNf"))
        VS_TRY(skip_quantizer_graph(in, tag));
    if (!is_flat(tag))
        return vs_faiss_refuse_class("quantizer", tag);
    faiss_header quantizer;
    VS_TRY(read_header(in->source, &quantizer));
    metadata->trained = quantizer.count == metadata->lists;
    if (quantizer.dim != metadata->dim ||
        (!metadata->trained && (in->said_trained || metadata->count)))
        return vs_damaged("its quantizer is %" PRId64 " x %" PRId64 ", not %" PRId64 " x %" PRId64,
                          quantizer.count, quantizer.dim, metadata->lists, metadata->dim);
    if (quantizer.metric != metadata->metric)
        metadata->routing =
            quantizer.metric == VOISIN_METRIC_IP ? VOISIN_ROUTING_IP : VOISIN_ROUTING_L2;

    size_t values = (size_t)(quantizer.count * quantizer.dim);
    VS_TRY(vs_faiss_expect(in->source, "the length of the centroids", values));
    if (!metadata->trained)
        return vs_source_skip(in->source, values * sizeof(float));
    return vs_faiss_append(in->source, &in->loading->centroids, 0, values, sizeof(float));
}

/* The direct map only tells where each id is, and the lists tell that too. */
static voisin_status skip_direct_map(vs_source *source, voisin_origin *origin)
{
    uint64_t type = vs_source_unsigned(source, 1);
    if (type > VOISIN_DIRECT_MAP_HASHTABLE)
        return vs_damaged("its direct map is of type %" PRIu64, type);
    origin->direct_map = type;
    skip_vector(source, sizeof(int64_t));
    if (type == VOISIN_DIRECT_MAP_HASHTABLE)
        skip_vector(source, 2 * sizeof(int64_t));
    return source->status;
}

/* The size of a code comes before the quantizer that implies it, and again in the lists. */
static voisin_status read_ivf_pq(vs_faiss_parser *in, bool fast_scan)
{
    in->metadata->residual = vs_source_unsigned(in->source, 1);
    vs_source_skip(in->source, 8);
    if (fast_scan) {
        VS_TRY(read_block_rows(in));
        vs_source_skip(in->source, 20);
    }
    return read_product_quantizer(in);
}

static voisin_status read_ivf_rabitq(vs_faiss_parser *in, const char *tag)
{
    bool fast_scan = vs_faiss_is(tag, "Iwrn");
    VS_TRY(read_rabitq_quantizer(in, tag));
    vs_source_skip(in->source, fast_scan ? 0 : 8);
    bool residual = vs_source_unsigned(in->source, 1);
    VS_TRY(vs_source_skip(in->source, fast_scan ? 8 : 1));
    if (!residual)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "FAISS's IndexIVFRaBitQ is not supported without by_residual");
    if (fast_scan)
        VS_TRY(read_block_rows(in));
    return vs_source_skip(in->source, fast_scan ? 22 : 0);
}

static voisin_status read_ivf(vs_faiss_parser *in, const char *tag)
{
    vs_metadata *metadata = in->metadata;
    uint64_t lists = vs_source_unsigned(in->source, 8);
    uint64_t nprobe = vs_source_unsigned(in->source, 8);
    VS_TRY(in->source->status);
    VS_TRY(check_limit("lists", lists, 1, VOISIN_MAX_LISTS));
    metadata->lists = (int64_t)lists;
    metadata->nprobe = (int64_t)VS_MIN(nprobe, INT64_MAX);
    metadata->positional = metadata->count == 0;
    VS_TRY(read_quantizer(in));
    VS_TRY(skip_direct_map(in->source, &in->loading->origin));
    if (vs_faiss_is_among(tag, "Iwrq Iwrr Iwrn"))
        VS_TRY(read_ivf_rabitq(in, tag));
    if (vs_faiss_is_among(tag, "IwPQ IwPf"))
        VS_TRY(read_ivf_pq(in, vs_faiss_is(tag, "IwPf")));
    if (vs_faiss_is(tag, "IwSq")) {
        VS_TRY(read_scalar_quantizer(in));
        VS_TRY(vs_faiss_expect(in->source, "the size of a code", vs_row_bytes(metadata)));
        metadata->residual = vs_source_unsigned(in->source, 1);
    }
    return vs_faiss_read_lists(in);
}

static voisin_status check_storage(const vs_metadata *metadata, faiss_header storage)
{
    if (storage.dim != metadata->dim || storage.count != metadata->count)
        return vs_damaged("its graph is %" PRId64 " x %" PRId64 ", and its rows %" PRId64
                          " x %" PRId64,
                          metadata->count, metadata->dim, storage.count, storage.dim);
    return VOISIN_OK;
}

/* The graph is followed by a flat index of the rows. IndexHNSWCagra has settings of its own first.
 */
static voisin_status read_hnsw(vs_faiss_parser *in, const char *tag)
{
    const vs_metadata *metadata = in->metadata;
    vs_source_skip(in->source, vs_faiss_is(tag, "IHNc") ? 6 : vs_faiss_is(tag, "IHc2") ? 10 : 0);
    VS_TRY(vs_faiss_read_graph(in->source, in->metadata, &in->edges));
    char inner[VS_TAG_BYTES];
    VS_TRY(vs_source_bytes(in->source, inner, sizeof inner));
    if (vs_faiss_is(inner, "null"))
        return vs_fail(VOISIN_ERROR_UNSUPPORTED, "the graph was written without its rows");
    if (!is_flat(inner) && !vs_faiss_is_among(inner, "IxSQ IxPq"))
        return vs_faiss_refuse_class("storage", inner);
    faiss_header storage;
    VS_TRY(read_header(in->source, &storage));
    VS_TRY(check_storage(metadata, storage));
    /* FAISS searches by the metric of the rows, which some programs set apart from the graph's. */
    in->metadata->metric = storage.metric;
    return vs_faiss_is(inner, "IxPq") ? read_pq(in) : read_flat(in, !is_flat(inner));
}

/* What follows the graph of an IndexBinaryHNSW. */
static voisin_status read_binary_storage(const vs_faiss_parser *in)
{
    char tag[VS_TAG_BYTES];
    faiss_header storage;
    VS_TRY(vs_source_bytes(in->source, tag, sizeof tag));
    if (!vs_faiss_is(tag, "IBxF"))
        return vs_faiss_refuse_class("storage", tag);
    VS_TRY(read_binary_header(in->source, &storage));
    return check_storage(in->metadata, storage);
}

static voisin_status read_binary(vs_faiss_parser *in, bool graph, bool mapped)
{
    faiss_header index;
    VS_TRY(read_binary_header(in->source, &index));
    *in->metadata = (vs_metadata){
        .dim = index.dim,
        .metric = index.metric,
        .kind = graph ? &vs_kind_graph : &vs_kind_flat,
        .codec = vs_codec_flat(VOISIN_TYPE_U8),
        .trained = true,
        .positional = !mapped || index.count == 0,
        .count = index.count,
        .next_id = index.count,
    };
    in->stated = index.count;
    if (graph) {
        VS_TRY(vs_faiss_read_graph(in->source, in->metadata, &in->edges));
        VS_TRY(read_binary_storage(in));
    }
    VS_TRY(read_flat(in, false));
    return vs_faiss_flush_rows(in);
}

static voisin_status read_index(vs_faiss_parser *in, const char *tag, bool mapped)
{
    if (vs_faiss_is(tag, "IBxF") || vs_faiss_is(tag, "IBHf"))
        return read_binary(in, vs_faiss_is(tag, "IBHf"), mapped);
    bool ivf = vs_faiss_is_among(tag, "IwFl IwSq IwPQ IwPf Iwrq Iwrr Iwrn");
    if (!ivf && !vs_faiss_is_among(tag, "IxSQ IxPq IPfs Ixrq Ixrr Irfn") && !is_flat(tag) &&
        !is_hnsw(tag))
        return vs_faiss_refuse_class(mapped ? "inner index" : "index", tag);
    faiss_header index;
    VS_TRY(read_header(in->source, &index));
    *in->metadata = (vs_metadata){
        .dim = index.dim,
        .metric = index.metric,
        .kind = ivf            ? &vs_kind_ivf
                : is_hnsw(tag) ? &vs_kind_graph
                               : &vs_kind_flat,
        .codec = vs_codec_flat(VOISIN_TYPE_F32),
        .trained = true,
        .positional = !mapped || index.count == 0,
        .count = index.count,
        .next_id = index.count,
    };
    in->said_trained = index.trained;
    in->stated = index.count;
    VS_TRY(ivf                                   ? read_ivf(in, tag)
           : vs_faiss_is(tag, "IxPq")            ? read_pq(in)
           : vs_faiss_is(tag, "IPfs")            ? read_fast_scan(in)
           : vs_faiss_is_among(tag, "Ixrq Ixrr") ? read_rabitq(in, tag)
           : vs_faiss_is(tag, "Irfn")            ? read_rabitq_fast_scan(in, tag)
           : is_hnsw(tag)                        ? read_hnsw(in, tag)
                                                 : read_flat(in, !is_flat(tag)));
    /* Lists that hold too few rows may mean rows with NaN, or a damaged size. With a damaged size,
     * the file does not end here. */
    const vs_source *source = in->source;
    if (in->metadata->count < in->stated && !mapped && source->sized &&
        source->offset < source->size)
        return vs_damaged("its lists hold %" PRId64 " rows, and its header says %" PRId64,
                          in->metadata->count, in->stated);
    return vs_faiss_flush_rows(in);
}

/* The inner index's ids are positions in the IDMap's array of ids. */
static voisin_status read_id_map(vs_faiss_parser *in, bool binary)
{
    faiss_header outer;
    char tag[VS_TAG_BYTES];
    VS_TRY((binary ? read_binary_header : read_header)(in->source, &outer));
    VS_TRY(vs_source_bytes(in->source, tag, sizeof tag));
    VS_TRY(read_index(in, tag, true));
    int64_t count = in->stated;
    if (binary != (in->metadata->metric == VOISIN_METRIC_HAMMING))
        return vs_damaged("only one of its IDMap and the index in that is binary");
    if (outer.dim != in->metadata->dim || outer.count != count)
        return vs_damaged("its IDMap is %" PRId64 " x %" PRId64 ", and the index in that %" PRId64
                          " x %" PRId64,
                          outer.count, outer.dim, count, in->metadata->dim);
    VS_TRY(vs_faiss_expect(in->source, "the length of the IDMap", (size_t)count));
    VS_TRY(vs_faiss_append(in->source, &in->map, 0, (size_t)count, sizeof(int64_t)));

    int64_t *ids = in->ids;
    for (int64_t row = 0; ids && row < in->metadata->count; row++) {
        if (ids[row] < 0 || ids[row] >= count)
            return vs_damaged("a list has the id %" PRId64 ", which is not among the %" PRId64
                              " of its IDMap",
                              ids[row], count);
        ids[row] = ((const int64_t *)in->map)[ids[row]];
    }
    return VOISIN_OK;
}

voisin_status vs_faiss_read(vs_loading *loading, const char *tag)
{
    vs_faiss_parser in = {
        .loading = loading, .source = &loading->source, .metadata = &loading->metadata};
    loading->origin.id_map = vs_faiss_is(tag, "IxMp") || vs_faiss_is(tag, "IBMp") ? VOISIN_ID_MAP_1
                             : vs_faiss_is(tag, "IxM2") || vs_faiss_is(tag, "IBM2")
                                 ? VOISIN_ID_MAP_2
                                 : VOISIN_ID_MAP_NONE;
    voisin_status status = loading->origin.id_map == VOISIN_ID_MAP_NONE
                               ? read_index(&in, tag, false)
                               : read_id_map(&in, tag[1] == 'B');
    if (status == VOISIN_OK)
        status = vs_blame_file(vs_faiss_finish_rows(&in));
    free(in.sizes);
    free(in.ids);
    free(in.map);
    free(in.block);
    free(in.codes);
    free(in.edges);
    return status;
}
