/* Reading the sections of a Voisin file. An ordinary load checks every one, and streams the codes
 * into a builder. A mapped load makes a buffer over each, and reads as little as it can. */
#include "base/alloc.h"
#include "base/checked.h"
#include "base/pages.h"
#include "io/index/native.h"

/* A section that is collected in host memory. */
typedef struct held_section {
    char *bytes;
    size_t size, capacity;
    size_t promised;
} held_section;

/* The codes are streamed, and so are any whole rows, which follow them. The sections before the
 * codes are held, since a code goes in with its id and its label. */
typedef struct streamed_load {
    vs_loading *loading;
    held_section held[VS_SECTION_CODES];
    int64_t whole_rows; /* That have been handed over. */
} streamed_load;

/* Memory is taken as bytes arrive, so a false size cannot cause a huge allocation. */
static voisin_status hold(void *context, void *bytes, size_t size)
{
    held_section *to = context;
    if (to->size + size > to->capacity) {
        size_t capacity = VS_MIN(to->promised, 8 * (to->size + size));
        char *larger = vs_realloc(to->bytes, capacity, 1);
        if (!larger)
            return VOISIN_ERROR_MEMORY;
        to->bytes = larger;
        to->capacity = capacity;
    }
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
    return VOISIN_OK;
}

static void order_held(held_section *held, size_t width)
{
    vs_order_bytes(held->bytes, held->size / width, width);
}

static voisin_status begin_rows(streamed_load *load)
{
    vs_loading *loading = load->loading;
    held_section *held = load->held;
    if (held[VS_SECTION_RECALL].bytes)
        VS_TRY(vs_recall_decode(held[VS_SECTION_RECALL].bytes, loading->metadata.spilled,
                                &loading->metadata.recall));
    order_held(&held[VS_SECTION_CENTROIDS], vs_centroid_width(&loading->metadata));
    order_held(&held[VS_SECTION_IDS], sizeof(int64_t));
    order_held(&held[VS_SECTION_LABELS], sizeof(int32_t));
    order_held(&held[VS_SECTION_SPILLS], sizeof(int32_t));
    order_held(&held[VS_SECTION_SPILLED_CODES], sizeof(int32_t));
    order_held(&held[VS_SECTION_EDGES], sizeof(int32_t));
    order_held(&held[VS_SECTION_MARKS], sizeof(uint32_t));
    order_held(&held[VS_SECTION_TUNING], sizeof(float));
    loading->metadata.tuning = (float *)held[VS_SECTION_TUNING].bytes;
    loading->centroids = held[VS_SECTION_CENTROIDS].bytes;
    held[VS_SECTION_CENTROIDS].bytes = NULL;
    voisin_status status = vs_loading_begin(loading, 0);
    loading->metadata.tuning = NULL; /* The index has made its own copy. */
    return status;
}

/* Some bytes of a column's section, as records that have that column alone. */
static vs_records records_of(const vs_metadata *metadata, int column, void *bytes, size_t size)
{
    voisin_array shape = vs_column_shape(metadata, column);
    size_t width = voisin_type_size(shape.type);
    vs_order_bytes(bytes, size / width, width);
    vs_records records = {.count = (int64_t)(size / shape.stride)};
    records.columns[column] = bytes;
    return records;
}

static voisin_status take_codes(void *context, void *bytes, size_t size)
{
    const streamed_load *load = context;
    vs_loading *loading = load->loading;
    vs_records records = records_of(&loading->metadata, VS_COLUMN_CODES, bytes, size);
    for (vs_section section = 0; section < VS_SECTION_CODES; section++) {
        int column = vs_section_column(section);
        if (column >= 0 && load->held[section].bytes)
            records.columns[column] =
                load->held[section].bytes +
                (size_t)loading->taken * vs_column_shape(&loading->metadata, column).stride;
    }
    return vs_loading_take(loading, &records);
}

static voisin_status take_whole(void *context, void *bytes, size_t size)
{
    streamed_load *load = context;
    vs_records records = records_of(&load->loading->metadata, VS_COLUMN_WHOLE, bytes, size);
    load->whole_rows += records.count;
    return vs_loading_take_whole(load->loading, load->whole_rows - records.count, &records);
}

static voisin_status stream_section(streamed_load *load, vs_section_reader *reader,
                                    const vs_section_entry *entry)
{
    if (entry->section >= VS_SECTION_WHOLE)
        return vs_section_read(reader, entry,
                               entry->section == VS_SECTION_WHOLE ? take_whole : NULL, load);
    if (entry->section == VS_SECTION_CODES) {
        VS_TRY(begin_rows(load));
        return vs_section_read(reader, entry, take_codes, load);
    }
    load->held[entry->section].promised = entry->size;
    return vs_section_read(reader, entry, hold, &load->held[entry->section]);
}

static voisin_status stream_sections(vs_loading *loading, vs_section_reader *reader,
                                     const vs_section_entry *entries, int count)
{
    streamed_load load = {.loading = loading};
    voisin_status status = VOISIN_OK;
    for (int i = 0; i < count && status == VOISIN_OK; i++)
        status = stream_section(&load, reader, &entries[i]);
    if (status == VOISIN_OK && loading->metadata.count == 0)
        status = begin_rows(&load);
    vs_graph_records graph = {(int32_t *)load.held[VS_SECTION_EDGES].bytes,
                              (uint32_t *)load.held[VS_SECTION_MARKS].bytes};
    if (status == VOISIN_OK)
        status = vs_loading_put_graph(loading, &graph);
    for (size_t i = 0; i < VS_COUNT(load.held); i++)
        free(load.held[i].bytes);
    return status;
}

/* A section that is not aligned is small, and is copied. Checksums are compared for the sections
 * that opening reads in full anyway. */
static voisin_status map_section(vs_loading *loading, vs_section_reader *reader,
                                 const vs_section_entry *entry)
{
    vs_section section = entry->section;
    if (section == VS_SECTIONS)
        return vs_section_skip(reader, entry, NULL);
    voisin_buffer **buffer = &loading->sections[section];
    bool aligned = entry->offset % VS_MAP_ALIGNMENT == 0;
    if (aligned) {
        VS_TRY(vs_buffer_map(loading->host ? loading->host : loading->device, &loading->source.file,
                             entry->offset, entry->size, buffer));
    } else {
        VS_TRY(vs_loading_allocate(loading, section, entry->size));
        VS_TRY(vs_source_read_at(&loading->source, entry->offset, (*buffer)->address, entry->size));
    }
    bool checked = !aligned || section == VS_SECTION_CENTROIDS || section == VS_SECTION_RECALL ||
                   section == VS_SECTION_TUNING || section == VS_SECTION_LABELS ||
                   section == VS_SECTION_SPILLS || section == VS_SECTION_MARKS;
    VS_TRY(vs_section_skip(reader, entry, checked ? (*buffer)->address : NULL));
    if (section == VS_SECTION_TUNING)
        loading->metadata.tuning = (*buffer)->address;
    return section == VS_SECTION_RECALL
               ? vs_recall_decode((*buffer)->address, loading->metadata.spilled,
                                  &loading->metadata.recall)
               : VOISIN_OK;
}

voisin_status vs_sections_read(vs_loading *loading, int count, uint64_t sum)
{
    VS_TRY(vs_spec_choose_holder(loading->refine_on, &loading->metadata));
    if (loading->may_map_whole && loading->metadata.codec->whole &&
        loading->refine_on != VOISIN_REFINE_ON_DEVICE) {
        VS_TRY(vs_device_host(loading->device, &loading->host));
        loading->may_map = true;
    }
    vs_section_entry *entries = vs_calloc((size_t)count, sizeof *entries);
    if (!entries)
        return VOISIN_ERROR_MEMORY;
    vs_section_reader reader = {&loading->source, sum,
                                .threads = voisin_device_threads(loading->device)};
    voisin_status status = vs_table_read(loading, entries, count, &reader.seed);
    loading->origin.mapped = loading->may_map;
    for (int i = 0; loading->may_map && i < count && status == VOISIN_OK; i++)
        status = map_section(loading, &reader, &entries[i]);
    if (!loading->may_map && status == VOISIN_OK)
        status = stream_sections(loading, &reader, entries, count);
    vs_pool_destroy(reader.pool);
    free(entries);
    return status;
}
