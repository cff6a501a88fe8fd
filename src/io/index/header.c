/* The header of Voisin's own index files, which every version of the format has, and the choice of
 * a reader by that version. */
#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"
#include "io/index/checksum.h"
#include "io/index/native.h"

#define VERSION 2
#define MAGIC_BYTES 8

/* The header's 64-bit fields, which follow the magic. */
enum {
    FIELD_VERSION,
    FIELD_KIND,
    FIELD_ROW_FORMAT,
    FIELD_METRIC,
    FIELD_ROUTING,
    FIELD_FLAGS,
    FIELD_DIM,
    FIELD_LISTS,  /* Or a graph's degree. */
    FIELD_NPROBE, /* Or its ef. */
    FIELD_COUNT,
    FIELD_NEXT_ID,
    FIELD_PARTS,   /* The number of sections. In version 1, the rows in a block. */
    FIELD_AIM,     /* From version 2: the bits of a float64. */
    FIELD_PLANNED, /* From version 2: for Auto, 1 more than the rows that it last planned for. */
    FIELDS,
};

_Static_assert(MAGIC_BYTES + 8 * FIELDS == VS_HEADER_BYTES,
               "a new setting needs a flag or a section");

enum {
    FLAG_TRAINED = 1,
    FLAG_POSITIONAL = 2,
    FLAG_WHOLE = 4,    /* Codes are not residuals, although this index could have them. */
    FLAG_MEASURED = 8, /* Version 1 only: the file has a recall table. */
    FLAG_ON_HOST = 16, /* From version 2: a GPU keeps the whole rows in host memory. */
    FLAG_SPILLED = 32, /* From version 2: each row is in a second list too. */
};

/* For PQ, the row format has the bits of a part, and the number of parts, from these bits on. */
#define PQ_BITS_AT 16
#define PQ_PARTS_AT 32

/* By `saved_as`. */
static const vs_kind *const saved_kinds[] = {&vs_kind_flat, &vs_kind_ivf, &vs_kind_graph};

void vs_piece_write(vs_sink *sink, const void *bytes, size_t size, uint64_t *sum)
{
    *sum = vs_checksum(bytes, size, *sum);
    vs_sink_bytes(sink, bytes, size);
    vs_sink_unsigned(sink, *sum, VS_SUM_BYTES);
}

voisin_status vs_refuse_checksum(const char *name, size_t first, size_t end)
{
    return vs_damaged("bytes %zu to %zu, its %s, do not match their checksum", first, end - 1,
                      name);
}

voisin_status vs_piece_check(vs_source *source, const char *name, const void *bytes, size_t size,
                             uint64_t *sum)
{
    size_t end = source->offset;
    uint64_t stated = vs_source_unsigned(source, VS_SUM_BYTES);
    VS_TRY(source->status);
    *sum = vs_checksum(bytes, size, *sum);
    return *sum == stated ? VOISIN_OK : vs_refuse_checksum(name, end - size, end);
}

voisin_status vs_refuse_newer(const char *what, const char *value)
{
    return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                   "the file is from a newer Voisin: this one, %s, does not know %s %s. Upgrade to "
                   "read it",
                   voisin_version(), what, value);
}

voisin_status vs_expect_end(vs_source *source, size_t end)
{
    VS_TRY(vs_source_promise(source, end - source->offset));
    if (source->sized && source->size > end)
        return vs_damaged("it has %zu bytes, and its header promises only %zu", source->size, end);
    return VOISIN_OK;
}

voisin_status vs_recall_decode(const char *bytes, bool spilled, vs_recall *recall)
{
    int64_t rows = (int64_t)vs_load_unsigned(bytes, 8, false);
    int64_t changes = (int64_t)vs_load_unsigned(bytes + 8, 8, false);
    if (rows < 1 || rows > VOISIN_MAX_ROWS || changes < 0 || changes > rows)
        return vs_damaged("its recall was measured at %" PRId64 " rows, %" PRId64 " changes ago",
                          rows, changes);
    recall->rows = rows;
    recall->changes = changes;
    memcpy(recall->curves, bytes + VS_RECALL_AGE_BYTES, sizeof recall->curves);
    vs_order_bytes(recall->curves, sizeof recall->curves / sizeof(uint16_t), sizeof(uint16_t));
    memcpy(recall->unspilled, bytes + VS_RECALL_BYTES, spilled ? sizeof recall->unspilled : 0);
    vs_order_bytes(recall->unspilled, VS_RECALL_STEPS, sizeof(uint16_t));
    return VOISIN_OK;
}

void vs_recall_encode(const vs_recall *recall, char bytes[VS_SPILLED_RECALL_BYTES])
{
    vs_store_unsigned(bytes, (uint64_t)recall->rows, 8);
    vs_store_unsigned(bytes + 8, (uint64_t)recall->changes, 8);
    memcpy(bytes + VS_RECALL_AGE_BYTES, recall->curves, sizeof recall->curves);
    memcpy(bytes + VS_RECALL_BYTES, recall->unspilled, sizeof recall->unspilled);
    vs_order_bytes(bytes + VS_RECALL_AGE_BYTES, (size_t)(VS_RECALL_DEPTHS + 1) * VS_RECALL_STEPS,
                   sizeof(uint16_t));
}

void vs_header_write(vs_sink *sink, const vs_metadata *metadata, int sections, uint64_t *sum)
{
    int64_t aim;
    memcpy(&aim, &metadata->aim, sizeof aim);
    const int64_t fields[FIELDS] = {
        [FIELD_VERSION] = VERSION,
        [FIELD_KIND] = (int64_t)metadata->kind->saved_as,
        [FIELD_ROW_FORMAT] = (int64_t)metadata->codec->saved_as | metadata->bits << PQ_BITS_AT |
                             metadata->parts << PQ_PARTS_AT,
        [FIELD_METRIC] = vs_named_metric(metadata),
        [FIELD_ROUTING] = metadata->routing,
        [FIELD_FLAGS] =
            (metadata->trained ? FLAG_TRAINED : 0) | (metadata->positional ? FLAG_POSITIONAL : 0) |
            (metadata->whole_on_host ? FLAG_ON_HOST : 0) | (metadata->spilled ? FLAG_SPILLED : 0) |
            (metadata->residual != vs_spec_allows_residual(metadata) ? FLAG_WHOLE : 0),
        [FIELD_DIM] = metadata->dim,
        [FIELD_LISTS] = metadata->kind->has_graph  ? metadata->degree
                        : vs_shows_lists(metadata) ? metadata->lists
                                                   : 0,
        [FIELD_NPROBE] = metadata->nprobe,
        [FIELD_COUNT] = metadata->count,
        [FIELD_NEXT_ID] = metadata->next_id,
        [FIELD_PARTS] = sections,
        [FIELD_AIM] = aim,
        [FIELD_PLANNED] = metadata->automatic ? metadata->planned + 1 : 0,
    };
    char header[VS_HEADER_BYTES] = VS_NATIVE_MAGIC;
    for (size_t i = 0; i < FIELDS; i++)
        vs_store_unsigned(header + MAGIC_BYTES + 8 * i, (uint64_t)fields[i], 8);
    *sum = 0;
    vs_piece_write(sink, header, sizeof header, sum);
}

static voisin_status newer(const char *what, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return vs_refuse_newer(what, text);
}

/* The header has passed its checksum, so an unknown value means a later release, and not damage. */
static voisin_status check_known(const uint64_t *fields)
{
    uint64_t flags =
        FLAG_TRAINED | FLAG_POSITIONAL | FLAG_WHOLE |
        (fields[FIELD_VERSION] == 1 ? FLAG_MEASURED : FLAG_MEASURED | FLAG_ON_HOST | FLAG_SPILLED);
    const struct {
        const char *name;
        uint64_t least, most;
    } known[FIELD_FLAGS + 1] = {
        [FIELD_VERSION] = {"format version", 1, VERSION},
        [FIELD_KIND] = {"index kind", 0, VS_COUNT(saved_kinds) - 1},
        [FIELD_ROW_FORMAT] = {"row format", 1, fields[FIELD_VERSION] == 1 ? 3 : UINT64_MAX},
        [FIELD_METRIC] = {"metric", VOISIN_METRIC_L2,
                          fields[FIELD_VERSION] == 1 ? VOISIN_METRIC_EUCLIDEAN
                                                     : VOISIN_METRIC_HAMMING},
        [FIELD_ROUTING] = {"routing", VOISIN_ROUTING_METRIC, VOISIN_ROUTING_IP},
        [FIELD_FLAGS] = {"the flags", 0, flags},
    };
    for (size_t i = 0; i < VS_COUNT(known); i++) {
        if (fields[i] < known[i].least)
            return vs_damaged("its %s is 0", known[i].name);
        if (fields[i] > known[i].most)
            return newer(known[i].name, fields[i]);
    }
    if (fields[FIELD_VERSION] > 1 && fields[FIELD_FLAGS] & FLAG_MEASURED)
        return newer("the flags", fields[FIELD_FLAGS]);
    for (size_t i = FIELD_AIM; i < FIELDS; i++)
        if (fields[i] && fields[FIELD_VERSION] == 1)
            return newer("the header field at byte", MAGIC_BYTES + 8 * i);
    return VOISIN_OK;
}

static voisin_status check_sizes(const uint64_t *fields)
{
    bool ivf = saved_kinds[fields[FIELD_KIND]]->has_lists;
    bool graph = saved_kinds[fields[FIELD_KIND]]->has_graph;
    bool trained = fields[FIELD_FLAGS] & FLAG_TRAINED, first = fields[FIELD_VERSION] == 1;
    const struct {
        int field;
        const char *name;
        uint64_t least, most;
    } limits[] = {
        {FIELD_DIM, "dimension", 1, VOISIN_MAX_DIM},
        {FIELD_LISTS, graph ? "degree" : "number of lists", graph ? VOISIN_MIN_DEGREE : ivf,
         graph ? VOISIN_MAX_DEGREE
         : ivf ? VOISIN_MAX_LISTS
               : 0},
        {FIELD_NPROBE, "nprobe", 0, fields[FIELD_PLANNED] ? 0 : INT64_MAX},
        {FIELD_AIM, "recall, as the bits of a float64,", 0, (uint64_t)1023 << 52},
        {FIELD_PLANNED, "planned number of rows", 0, trained ? (uint64_t)VOISIN_MAX_ROWS + 1 : 0},
        {FIELD_COUNT, "number of rows", 0, trained ? VOISIN_MAX_ROWS : 0},
        {FIELD_NEXT_ID, "next id", 0, INT64_MAX},
        {FIELD_PARTS, first ? "number of rows in a block" : "number of sections", first,
         first ? VS_MOST_BLOCK_BYTES : VS_MOST_SECTIONS},
    };
    for (size_t i = 0; i < VS_COUNT(limits); i++) {
        uint64_t value = fields[limits[i].field];
        if (value < limits[i].least || value > limits[i].most)
            return vs_damaged("its %s is %" PRIu64 ", not from %" PRIu64 " to %" PRIu64,
                              limits[i].name, value, limits[i].least, limits[i].most);
    }
    return VOISIN_OK;
}

voisin_status vs_native_read(vs_loading *loading)
{
    vs_source *source = &loading->source;
    char header[VS_HEADER_BYTES] = VS_NATIVE_MAGIC;
    VS_TRY(vs_source_bytes(source, header + VS_TAG_BYTES, sizeof header - VS_TAG_BYTES));
    uint64_t sum = 0;
    VS_TRY(vs_piece_check(source, "header", header, sizeof header, &sum));
    if (memcmp(header, VS_NATIVE_MAGIC, MAGIC_BYTES) != 0)
        return vs_damaged("it starts with %s",
                          vs_quote((vs_span){header, header + MAGIC_BYTES}).text);
    uint64_t fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = vs_load_unsigned(header + MAGIC_BYTES + 8 * i, 8, false);
    loading->origin.version = (int)VS_MIN(fields[FIELD_VERSION], INT32_MAX);
    VS_TRY(check_known(fields));
    VS_TRY(check_sizes(fields));

    const vs_codec *const *codec = vs_codecs;
    uint64_t format = fields[FIELD_ROW_FORMAT];
    while (*codec && (*codec)->saved_as != (uint16_t)format)
        codec++;
    if (!*codec || (format >> PQ_BITS_AT && (!(*codec)->has_codebook || (*codec)->ranges)))
        return newer("row format", fields[FIELD_ROW_FORMAT]);
    bool graph = saved_kinds[fields[FIELD_KIND]]->has_graph;
    loading->metadata = (vs_metadata){
        .dim = (int64_t)fields[FIELD_DIM],
        .metric = vs_metric_ranking((voisin_metric)fields[FIELD_METRIC]),
        .lengths = fields[FIELD_METRIC] == VOISIN_METRIC_EUCLIDEAN,
        .routing = (voisin_routing)fields[FIELD_ROUTING],
        .lists = graph ? 0 : (int64_t)fields[FIELD_LISTS],
        .degree = graph ? (int64_t)fields[FIELD_LISTS] : 0,
        .nprobe = (int64_t)fields[FIELD_NPROBE],
        .kind = saved_kinds[fields[FIELD_KIND]],
        .codec = *codec,
        .parts = (int64_t)(format >> PQ_PARTS_AT),
        .bits = (uint16_t)(format >> PQ_BITS_AT),
        .trained = fields[FIELD_FLAGS] & FLAG_TRAINED,
        .spilled = fields[FIELD_FLAGS] & FLAG_SPILLED,
        .positional = fields[FIELD_FLAGS] & FLAG_POSITIONAL,
        .whole_on_host = fields[FIELD_FLAGS] & FLAG_ON_HOST && (*codec)->whole,
        .count = (int64_t)fields[FIELD_COUNT],
        .next_id = (int64_t)fields[FIELD_NEXT_ID],
        .automatic = fields[FIELD_PLANNED] > 0,
        .planned = VS_MAX((int64_t)fields[FIELD_PLANNED] - 1, 0),
    };
    loading->metadata.turnover = VS_MAX(loading->metadata.count - loading->metadata.planned, 0);
    memcpy(&loading->metadata.aim, &fields[FIELD_AIM], sizeof loading->metadata.aim);
    loading->metadata.residual =
        vs_spec_allows_residual(&loading->metadata) && !(fields[FIELD_FLAGS] & FLAG_WHOLE);
    if (fields[FIELD_VERSION] == 1)
        return vs_version_1_read(loading, (int64_t)fields[FIELD_PARTS],
                                 fields[FIELD_FLAGS] & FLAG_MEASURED, sum);
    VS_TRY(vs_blame_file(vs_spec_check(&loading->metadata)));
    if (loading->metadata.automatic && loading->metadata.residual)
        return vs_damaged("it is an Auto index of residuals");
    return vs_sections_read(loading, (int)fields[FIELD_PARTS], sum);
}
