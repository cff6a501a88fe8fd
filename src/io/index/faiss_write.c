/* Writing FAISS's files, with the bytes that FAISS itself would write for the same index. */
#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "io/index/faiss_codes.h"

#define UNUSED_FIELD (1 << 20)
#define QUERY_BITS 8 /* To which a RaBitQ class rounds a query. */

/* The rows of an IVF index, list by list. */
typedef struct grouping {
    int64_t lists;      /* 0 where all are empty: an untrained index may name millions. */
    int64_t *starts;    /* List l is elements starts[l] to starts[l + 1] - 1... */
    int32_t *positions; /* ...of these... */
    int64_t *ids;       /* ...and of these. */
} grouping;

voisin_status vs_faiss_check(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    if (metadata->metric == VOISIN_METRIC_COSINE)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "FAISS's format has no cosine metric; use Voisin's format, or an ip index "
                       "of rows scaled to length 1");
    if (metadata->codec->faiss_quantizer == VS_FAISS_LACKS)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "FAISS's format cannot hold Voisin's %s codes; use Voisin's format",
                       metadata->codec->name);
    if (metadata->kind->has_graph && (metadata->codec->grid.bits || saving->fast_scan))
        return vs_fail(VOISIN_ERROR_UNSUPPORTED, "a graph over RaBitQ or fast-scan codes cannot be "
                                                 "written in FAISS's format; use Voisin's format");
    if (saving->fast_scan && metadata->bits != 4 && !metadata->codec->grid.plain)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "`fast_scan` is only for PQ with 4 bits, and PlainRaBitQ");
    if (metadata->lengths)
        return vs_fail(
            VOISIN_ERROR_UNSUPPORTED,
            "FAISS's format has no euclidean metric; use Voisin's format, or an l2 index");
    vs_snapshot_round(saving->snapshot, &saving->metadata);
    bool needs_map = !vs_shows_lists(metadata) && !metadata->positional && metadata->count > 0;
    if (saving->id_map == VOISIN_ID_MAP_AUTO)
        saving->id_map = needs_map ? VOISIN_ID_MAP_2 : VOISIN_ID_MAP_NONE;
    if (saving->id_map == VOISIN_ID_MAP_NONE && needs_map)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the ids are not the rows' positions, so FAISS's format needs an IDMap");
    return VOISIN_OK;
}

static void write_size(vs_sink *sink, int64_t value)
{
    vs_sink_unsigned(sink, (uint64_t)value, 8);
}

static void write_values(vs_sink *sink, void *values, int64_t count, size_t width)
{
    vs_order_bytes(values, (size_t)count, width);
    vs_sink_bytes(sink, values, (size_t)count * width);
}

static bool is_binary(const vs_metadata *metadata)
{
    return metadata->metric == VOISIN_METRIC_HAMMING;
}

static void write_header(vs_sink *sink, const char *tag, const vs_metadata *metadata)
{
    vs_sink_bytes(sink, tag, VS_TAG_BYTES);
    if (is_binary(metadata))
        vs_sink_unsigned(sink, 8 * (uint64_t)metadata->dim, 4);
    vs_sink_unsigned(sink, (uint64_t)metadata->dim, 4);
    write_size(sink, metadata->count);
    for (int i = 0; i < 2 && !is_binary(metadata); i++)
        write_size(sink, UNUSED_FIELD);
    vs_sink_unsigned(sink, metadata->trained, 1);
    vs_sink_unsigned(sink, vs_faiss_metric(metadata), 4);
}

/* All of an IndexFlat but its values. */
static void begin_flat(vs_sink *sink, const vs_metadata *metadata)
{
    const char *tag = metadata->metric == VOISIN_METRIC_IP ? "IxFI" : "IxF2";
    write_header(sink, is_binary(metadata) ? "IBxF" : tag, metadata);
    write_size(sink, metadata->count * metadata->dim);
}

/* The range statistic is that of the extremes, with an argument of 0. */
static void write_scalar_quantizer(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    vs_sink_unsigned(sink, (uint64_t)metadata->codec->faiss_quantizer, 4);
    vs_sink_unsigned(sink, 0, 8);
    write_size(sink, metadata->dim);
    write_size(sink, (int64_t)vs_row_bytes(metadata));
    vs_faiss_write_ranges(saving);
}

static int64_t code_bytes(const vs_metadata *metadata)
{
    return (int64_t)(metadata->codec->grid.plain ? vs_rabitq_bytes(vs_rabitq_of(metadata))
                                                 : vs_row_bytes(metadata));
}

/* Row `number` of some stored rows of a list, as FAISS's code. A failure goes to the sink. */
static const uint8_t *code_of(vs_saving *saving, int64_t list, const void *rows, int64_t number)
{
    const vs_metadata *metadata = &saving->metadata;
    const void *row = (const char *)rows + (size_t)number * vs_row_bytes(metadata);
    if (!saving->code)
        return row;
    const float *origin = (const float *)saving->centroids + list * metadata->dim;
    if (!vs_rabitq_export(vs_rabitq_of(metadata), origin, row, saving->code) &&
        saving->sink.status == VOISIN_OK)
        saving->sink.status = vs_fail(VOISIN_ERROR_UNSUPPORTED, VS_RABITQ_TOO_LONG);
    return saving->code;
}

static void write_rows(vs_saving *saving, int64_t list, void *rows, int64_t count)
{
    voisin_array shape = vs_column_shape(&saving->metadata, VS_COLUMN_CODES);
    if (!saving->code)
        write_values(&saving->sink, rows, count * shape.cols, voisin_type_size(shape.type));
    for (int64_t row = 0; saving->code && row < count; row++)
        vs_sink_bytes(&saving->sink, code_of(saving, list, rows, row),
                      (size_t)code_bytes(&saving->metadata));
}

/* Writes a vector of fast-scan blocks: of a list's rows at `positions` or, with NULL, of all in
 * order. */
static voisin_status write_blocks(vs_saving *saving, int64_t list, const int32_t *positions,
                                  int64_t total)
{
    vs_faiss_blocks blocks =
        vs_faiss_blocks_of(VS_FAISS_BLOCK_ROWS, vs_rabitq_of(&saving->metadata),
                           (size_t)code_bytes(&saving->metadata));
    size_t size = blocks.rows * blocks.bytes;
    uint8_t *block = vs_calloc(size, 1);
    voisin_status status = block ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    write_size(&saving->sink, vs_div_up(total, VS_FAISS_BLOCK_ROWS) * (int64_t)size);
    vs_records part = {.rows = saving->batch.rows};
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += part.count) {
        part.count = VS_MIN(saving->batch.count, total - first);
        status =
            vs_snapshot_read(saving->snapshot, positions ? positions + first : NULL, first, &part);
        for (int64_t row = first; row < first + part.count && status == VOISIN_OK; row++) {
            vs_faiss_pack_row(blocks, block, (size_t)row % VS_FAISS_BLOCK_ROWS,
                              code_of(saving, list, part.rows, row - first));
            if ((row + 1) % VS_FAISS_BLOCK_ROWS && row + 1 < total)
                continue;
            vs_sink_bytes(&saving->sink, block, size);
            memset(block, 0, size);
            status = saving->sink.status;
        }
    }
    free(block);
    return status;
}

/* Writes every row, or every id, from the oldest on. */
static voisin_status write_in_order(vs_saving *saving, bool ids)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    vs_records part = {.rows = ids ? NULL : saving->batch.rows,
                       .ids = ids ? saving->batch.ids : NULL};
    for (int64_t first = 0; first < metadata->count; first += part.count) {
        VS_TRY(sink->status);
        part.count = VS_MIN(saving->batch.count, metadata->count - first);
        VS_TRY(vs_snapshot_read(saving->snapshot, NULL, first, &part));
        if (ids) {
            write_values(sink, part.ids, part.count, sizeof *part.ids);
        } else {
            sink->done = (double)first / (double)metadata->count;
            write_rows(saving, 0, part.rows, part.count);
        }
    }
    return sink->status;
}

/* The zeros leave the choice of a kernel, and of a way of searching, to FAISS. */
static voisin_status write_pq(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    int64_t bytes = (int64_t)vs_row_bytes(metadata);
    write_header(sink, saving->fast_scan ? "IPfs" : "IxPq", metadata);
    vs_faiss_write_product_quantizer(saving);
    if (saving->fast_scan) {
        vs_sink_unsigned(sink, 0, 4);
        vs_sink_unsigned(sink, VS_FAISS_BLOCK_ROWS, 4);
        vs_sink_unsigned(sink, 0, 4);
        write_size(sink, vs_round_up(metadata->count, VS_FAISS_BLOCK_ROWS));
        write_size(sink, 2 * bytes);
        return write_blocks(saving, 0, NULL, metadata->count);
    }
    write_size(sink, metadata->count * bytes);
    VS_TRY(write_in_order(saving, false));
    vs_sink_unsigned(sink, 0, 5);
    vs_sink_unsigned(sink, (uint64_t)(metadata->parts * metadata->bits + 1), 4);
    return VOISIN_OK;
}

/* The tag of a RaBitQ class, from its three: for fast scans, for one bit, and for more. */
static const char *rabitq_tag(const vs_saving *saving, const char *tags)
{
    size_t which = saving->fast_scan ? 0 : saving->metadata.codec->grid.bits == 1 ? 1 : 2;
    return tags + which * (VS_TAG_BYTES + 1);
}

static void write_rabitq_quantizer(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    write_size(&saving->sink, metadata->dim);
    write_size(&saving->sink, code_bytes(metadata));
    vs_sink_unsigned(&saving->sink, vs_faiss_metric(metadata), 4);
    if (saving->fast_scan || metadata->codec->grid.bits > 1)
        write_size(&saving->sink, metadata->codec->grid.bits);
}

/* Writes the first `count` values of the centroids, and leaves them as they were. */
static void write_centroids(vs_saving *saving, int64_t count)
{
    write_values(&saving->sink, saving->centroids, count, sizeof(float));
    vs_order_bytes(saving->centroids, (size_t)count, sizeof(float));
}

static voisin_status write_rabitq(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    write_header(sink, rabitq_tag(saving, "Irfn Ixrq Ixrr"), metadata);
    write_rabitq_quantizer(saving);
    if (!saving->fast_scan) {
        write_size(sink, metadata->count * code_bytes(metadata));
        VS_TRY(write_in_order(saving, false));
    }
    write_size(sink, (int64_t)vs_centroid_values(metadata));
    write_centroids(saving, (int64_t)vs_centroid_values(metadata));
    vs_sink_unsigned(sink, QUERY_BITS, 1);
    if (!saving->fast_scan)
        return VOISIN_OK;
    vs_sink_unsigned(sink, VS_FAISS_BLOCK_ROWS, 4);
    write_size(sink, vs_round_up(metadata->count, VS_FAISS_BLOCK_ROWS));
    write_size(sink, 2 * (int64_t)vs_rabitq_sign_bytes(vs_rabitq_of(metadata)));
    write_size(sink, code_bytes(metadata));
    return write_blocks(saving, 0, NULL, metadata->count);
}

static voisin_status write_flat(vs_saving *saving)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    if (metadata->parts)
        return write_pq(saving);
    if (saving->code)
        return write_rabitq(saving);
    if (metadata->codec->faiss_quantizer >= 0) {
        write_header(sink, "IxSQ", metadata);
        write_scalar_quantizer(saving);
        write_size(sink, metadata->count * (int64_t)vs_row_bytes(metadata));
    } else {
        begin_flat(sink, metadata);
    }
    return write_in_order(saving, false);
}

/* A counting sort in two passes over the index, which keeps each list in the order of its rows.
 * Inside an IDMap, a row's id is its position. */
static voisin_status group_rows(vs_saving *saving, grouping *groups)
{
    const vs_metadata *metadata = &saving->metadata;
    groups->lists = metadata->count ? metadata->lists : 0;
    groups->starts = vs_calloc((size_t)groups->lists + 2, sizeof *groups->starts);
    groups->positions = vs_calloc((size_t)metadata->count, sizeof *groups->positions);
    groups->ids = vs_calloc((size_t)metadata->count, sizeof *groups->ids);
    if (!groups->starts || !groups->positions || !groups->ids)
        return VOISIN_ERROR_MEMORY;

    vs_records part = {.lists = saving->batch.lists};
    for (int64_t first = 0; first < metadata->count; first += part.count) {
        part.count = VS_MIN(saving->batch.count, metadata->count - first);
        VS_TRY(vs_snapshot_read(saving->snapshot, NULL, first, &part));
        for (int64_t row = 0; row < part.count; row++)
            groups->starts[part.lists[row] + 2]++;
    }
    for (int64_t list = 2; list <= groups->lists; list++)
        groups->starts[list] += groups->starts[list - 1];

    part.ids = saving->id_map == VOISIN_ID_MAP_NONE ? saving->batch.ids : NULL;
    for (int64_t first = 0; first < metadata->count; first += part.count) {
        part.count = VS_MIN(saving->batch.count, metadata->count - first);
        VS_TRY(vs_snapshot_read(saving->snapshot, NULL, first, &part));
        for (int64_t row = 0; row < part.count; row++) {
            int64_t place = groups->starts[part.lists[row] + 1]++;
            groups->positions[place] = (int32_t)(first + row);
            groups->ids[place] = part.ids ? part.ids[row] : first + row;
        }
    }
    return VOISIN_OK;
}

static void write_sizes(vs_sink *sink, const int64_t *starts, int64_t lists)
{
    int64_t filled = 0;
    for (int64_t list = 0; list < lists; list++)
        filled += starts[list + 1] > starts[list];
    bool sparse = filled <= lists / 2;
    vs_sink_bytes(sink, sparse ? "sprs" : "full", VS_TAG_BYTES);
    write_size(sink, sparse ? 2 * filled : lists);
    for (int64_t list = 0; list < lists; list++) {
        int64_t size = starts[list + 1] - starts[list];
        if (sparse && size > 0)
            write_size(sink, list);
        if (!sparse || size > 0)
            write_size(sink, size);
    }
}

/* Each list is its rows and then their ids. A batch may hold many lists, or part of one. */
static voisin_status write_lists(vs_saving *saving, const grouping *groups)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    vs_records part = {.rows = saving->batch.rows};
    int64_t first = 0; /* Of the batch. */
    for (int64_t list = 0; list < groups->lists; list++) {
        int64_t start = groups->starts[list], end = groups->starts[list + 1];
        for (int64_t at = start, rows; at < end; at += rows) {
            VS_TRY(sink->status);
            if (at == first + part.count) {
                first = at;
                part.count = VS_MIN(saving->batch.count, metadata->count - first);
                VS_TRY(vs_snapshot_read(saving->snapshot, groups->positions + first, 0, &part));
                sink->done = (double)first / (double)metadata->count;
            }
            rows = VS_MIN(end, first + part.count) - at;
            write_rows(saving, list,
                       (char *)part.rows + (size_t)(at - first) * vs_row_bytes(metadata), rows);
        }
        write_values(sink, groups->ids + start, end - start, sizeof *groups->ids);
    }
    return sink->status;
}

static voisin_status write_block_lists(vs_saving *saving, const grouping *groups)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    vs_sink_bytes(sink, "ilbl", VS_TAG_BYTES);
    write_size(sink, metadata->lists);
    write_size(sink, -1);
    write_size(sink, VS_FAISS_BLOCK_ROWS);
    write_size(sink, VS_FAISS_BLOCK_ROWS * code_bytes(metadata));
    for (int64_t list = 0; list < metadata->lists; list++) {
        int64_t start = groups->lists ? groups->starts[list] : 0;
        int64_t count = groups->lists ? groups->starts[list + 1] - start : 0;
        write_size(sink, count);
        write_values(sink, groups->ids + start, count, sizeof *groups->ids);
        VS_TRY(write_blocks(saving, list, groups->positions + start, count));
    }
    return sink->status;
}

/* A direct map's entry for a row: its list in the upper half, and its place there in the lower. */
static int64_t direct_entry(const grouping *groups, int64_t list, int64_t at)
{
    return list << 32 | (at - groups->starts[list]);
}

/* Gives each id's entry. Returns false unless the ids are 0 to count - 1, each once. */
static bool fill_direct_array(const grouping *groups, int64_t count, int64_t *entries)
{
    memset(entries, 0xff, (size_t)count * sizeof *entries);
    for (int64_t list = 0; list < groups->lists; list++)
        for (int64_t at = groups->starts[list]; at < groups->starts[list + 1]; at++) {
            int64_t id = groups->ids[at];
            if (id < 0 || id >= count || entries[id] >= 0)
                return false;
            entries[id] = direct_entry(groups, list, at);
        }
    return true;
}

/* Gives pairs of an id and its entry, oldest row first: of a repeated id, FAISS keeps the last. */
static void fill_direct_pairs(const grouping *groups, int64_t *pairs)
{
    for (int64_t list = 0; list < groups->lists; list++)
        for (int64_t at = groups->starts[list]; at < groups->starts[list + 1]; at++) {
            int64_t *pair = pairs + 2 * (int64_t)groups->positions[at];
            pair[0] = groups->ids[at];
            pair[1] = direct_entry(groups, list, at);
        }
}

/* The map's type, its array, and for a hash table its pairs. */
static voisin_status write_direct_map(vs_saving *saving, const grouping *groups)
{
    vs_sink *sink = &saving->sink;
    voisin_direct_map type = saving->direct_map;
    int64_t count = type == VOISIN_DIRECT_MAP_NONE ? 0 : saving->metadata.count;
    int64_t *values = vs_calloc((size_t)count, 2 * sizeof *values);
    if (!values)
        return VOISIN_ERROR_MEMORY;
    if (type == VOISIN_DIRECT_MAP_ARRAY && !fill_direct_array(groups, count, values))
        type = VOISIN_DIRECT_MAP_HASHTABLE;
    vs_sink_unsigned(sink, type, 1);
    if (type == VOISIN_DIRECT_MAP_HASHTABLE) {
        fill_direct_pairs(groups, values);
        write_size(sink, 0);
    }
    write_size(sink, count);
    write_values(sink, values, type == VOISIN_DIRECT_MAP_HASHTABLE ? 2 * count : count,
                 sizeof *values);
    free(values);
    return VOISIN_OK;
}

static bool pass_on(void *sink, const void *bytes, size_t size)
{
    vs_sink_bytes(sink, bytes, size);
    return ((vs_sink *)sink)->status == VOISIN_OK;
}

/* Builds a graph of the centroids, and writes that. */
static voisin_status write_graph_quantizer(vs_saving *saving, const vs_metadata *quantizer)
{
    char spec[VS_SPEC_BYTES];
    snprintf(spec, sizeof spec, "Graph%lld", 2LL * saving->quantizer_m);
    voisin_index_params settings = {.dim = quantizer->dim,
                                    .spec = spec,
                                    .metric = quantizer->metric,
                                    .ef = VS_MAX(saving->quantizer_ef, 1)};
    voisin_add_params rows = {.rows = voisin_array_of(VOISIN_TYPE_F32, saving->centroids,
                                                      quantizer->count, quantizer->dim)};
    voisin_save_params file = {.writer = {pass_on, &saving->sink}, .format = VOISIN_FORMAT_FAISS};
    voisin_device *cpu = NULL;
    voisin_index *graph = NULL;
    VS_TRY(voisin_device_open("cpu", &(voisin_device_params){.threads = saving->threads}, &cpu));
    voisin_status status = voisin_index_create(cpu, &settings, &graph);
    if (status == VOISIN_OK && quantizer->count)
        status = voisin_index_add(graph, &rows);
    if (status == VOISIN_OK)
        status = voisin_index_save(graph, &file);
    voisin_index_release(graph);
    voisin_device_release(cpu);
    return saving->sink.status == VOISIN_OK ? status : saving->sink.status;
}

static void write_ivf_pq(vs_saving *saving)
{
    vs_sink *sink = &saving->sink;
    int64_t bytes = (int64_t)vs_row_bytes(&saving->metadata);
    vs_sink_unsigned(sink, saving->metadata.residual, 1);
    write_size(sink, bytes);
    if (saving->fast_scan) {
        vs_sink_unsigned(sink, VS_FAISS_BLOCK_ROWS, 4);
        write_size(sink, 2 * bytes);
        vs_sink_unsigned(sink, 0, 4);
        write_size(sink, 0);
    }
    vs_faiss_write_product_quantizer(saving);
}

static void write_ivf_rabitq(vs_saving *saving)
{
    vs_sink *sink = &saving->sink;
    write_rabitq_quantizer(saving);
    if (!saving->fast_scan)
        write_size(sink, code_bytes(&saving->metadata));
    vs_sink_unsigned(sink, true, 1);
    if (saving->fast_scan) {
        write_size(sink, code_bytes(&saving->metadata));
        vs_sink_unsigned(sink, VS_FAISS_BLOCK_ROWS, 4);
        write_size(sink, 0);
        write_size(sink, 2 * (int64_t)vs_rabitq_sign_bytes(vs_rabitq_of(&saving->metadata)));
        vs_sink_unsigned(sink, 0, 4);
    }
    vs_sink_unsigned(sink, QUERY_BITS, 1 + saving->fast_scan);
}

static voisin_status write_ivf(vs_saving *saving, const grouping *groups)
{
    const vs_metadata *metadata = &saving->metadata;
    vs_sink *sink = &saving->sink;
    bool quantized = metadata->codec->faiss_quantizer >= 0;
    write_header(sink,
                 saving->code        ? rabitq_tag(saving, "Iwrn Iwrq Iwrr")
                 : saving->fast_scan ? "IwPf"
                 : metadata->parts   ? "IwPQ"
                 : quantized         ? "IwSq"
                                     : "IwFl",
                 metadata);
    write_size(sink, metadata->lists);
    write_size(sink, metadata->nprobe ? metadata->nprobe : saving->default_nprobe);

    vs_metadata quantizer = {
        .dim = metadata->dim,
        .metric = vs_spec_routing(metadata),
        .trained = true,
        .count = metadata->trained ? metadata->lists : 0,
    };
    if (saving->quantizer_m) {
        VS_TRY(write_graph_quantizer(saving, &quantizer));
    } else {
        begin_flat(sink, &quantizer);
        write_centroids(saving, quantizer.count * quantizer.dim);
    }
    VS_TRY(write_direct_map(saving, groups));
    if (metadata->parts)
        write_ivf_pq(saving);
    if (saving->code)
        write_ivf_rabitq(saving);
    if (saving->fast_scan)
        return write_block_lists(saving, groups);
    if (quantized) {
        write_scalar_quantizer(saving);
        write_size(sink, (int64_t)vs_row_bytes(metadata));
        vs_sink_unsigned(sink, metadata->residual, 1);
    }
    vs_sink_bytes(sink, "ilar", VS_TAG_BYTES);
    write_size(sink, metadata->lists);
    write_size(sink, code_bytes(metadata));
    write_sizes(sink, groups->starts, groups->lists);
    return write_lists(saving, groups);
}

static voisin_status write_index(vs_saving *saving)
{
    if (saving->metadata.kind->has_graph) {
        bool quantized = saving->metadata.codec->faiss_quantizer >= 0;
        write_header(&saving->sink,
                     is_binary(&saving->metadata) ? "IBHf"
                     : saving->metadata.parts     ? "IHNp"
                     : quantized                  ? "IHNs"
                                                  : "IHNf",
                     &saving->metadata);
        VS_TRY(vs_faiss_write_graph(saving));
    }
    if (!vs_shows_lists(&saving->metadata))
        return write_flat(saving);
    grouping groups;
    voisin_status status = group_rows(saving, &groups);
    if (status == VOISIN_OK)
        status = write_ivf(saving, &groups);
    free(groups.starts);
    free(groups.positions);
    free(groups.ids);
    return status;
}

static voisin_status write_with_ids(vs_saving *saving)
{
    if (saving->id_map == VOISIN_ID_MAP_NONE)
        return write_index(saving);
    static const char *const tags[2][2] = {{"IxMp", "IxM2"}, {"IBMp", "IBM2"}};
    write_header(&saving->sink,
                 tags[is_binary(&saving->metadata)][saving->id_map != VOISIN_ID_MAP_1],
                 &saving->metadata);
    VS_TRY(write_index(saving));
    write_size(&saving->sink, saving->metadata.count);
    return write_in_order(saving, true);
}

voisin_status vs_faiss_write(vs_saving *saving)
{
    if (saving->metadata.codec->grid.plain &&
        !(saving->code = vs_calloc((size_t)code_bytes(&saving->metadata), 1)))
        return VOISIN_ERROR_MEMORY;
    voisin_status status = write_with_ids(saving);
    free(saving->code);
    return status;
}
