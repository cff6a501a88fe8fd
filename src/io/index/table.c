/* The table of sections in Voisin's files: which sections an index has, where each lies, and what a
 * reader makes of a table that it is given. */
#include <inttypes.h>

#include "base/checked.h"
#include "base/pages.h"
#include "io/index/native.h"

/* A section of this size starts where it can be mapped. A smaller one is cheap to copy, and is not
 * padded, so that a tiny index makes a tiny file. */
#define ALIGNED_FROM ((size_t)4 * VS_MAP_ALIGNMENT)
#define BLOCK_BYTES ((size_t)1 << 20)

/* An entry's 64-bit fields, which follow its name. */
enum {
    ENTRY_REQUIRED,
    ENTRY_LAYOUT,
    ENTRY_OFFSET,
    ENTRY_SIZE,
    ENTRY_BLOCK,
    ENTRY_FIELDS,
};

_Static_assert(VS_NAME_BYTES + 8 * ENTRY_FIELDS == VS_ENTRY_BYTES, "an entry has no spare bytes");

static const char names[VS_SECTIONS][VS_NAME_BYTES] = {
    [VS_SECTION_CENTROIDS] = "centroids",
    [VS_SECTION_RECALL] = "recall",
    [VS_SECTION_TUNING] = "queries",
    [VS_SECTION_IDS] = "ids",
    [VS_SECTION_LABELS] = "labels",
    [VS_SECTION_EDGES] = "edges",
    [VS_SECTION_MARKS] = "marks",
    [VS_SECTION_CODES] = "codes",
    [VS_SECTION_WHOLE] = "rows",
    [VS_SECTION_SCREEN] = "screen",
    [VS_SECTION_LISTS] = "lists",
    [VS_SECTION_TREE] = "tree",
    [VS_SECTION_SKETCHES] = "sketches",
    [VS_SECTION_SPILLS] = "spills",
    [VS_SECTION_SPILLED_CODES] = "spilled codes",
    [VS_SECTION_SPILLED_LISTS] = "spilled lists",
};

int vs_section_column(vs_section section)
{
    return section == VS_SECTION_IDS             ? VS_COLUMN_IDS
           : section == VS_SECTION_LABELS        ? VS_COLUMN_LABELS
           : section == VS_SECTION_SPILLS        ? VS_COLUMN_SPILLS
           : section == VS_SECTION_SPILLED_CODES ? VS_COLUMN_SPILLED_CODES
           : section == VS_SECTION_CODES         ? VS_COLUMN_CODES
           : section == VS_SECTION_WHOLE         ? VS_COLUMN_WHOLE
                                                 : -1;
}

static bool is_of_graph(vs_section section)
{
    return section == VS_SECTION_EDGES || section == VS_SECTION_MARKS;
}

/* A reader measures the recall, and builds the graph, that a file lacks. */
static bool is_required(vs_section section)
{
    return section < VS_FIRST_DERIVED && section != VS_SECTION_RECALL &&
           section != VS_SECTION_TUNING && !is_of_graph(section);
}

static bool may_have(const vs_metadata *metadata, vs_section section)
{
    if (section == VS_SECTION_SPILLS || section == VS_SECTION_SPILLED_LISTS)
        return metadata->spilled;
    if (section == VS_SECTION_SPILLED_CODES)
        return metadata->spilled && metadata->codec->grid.bits;
    return (metadata->kind->sections | metadata->codec->sections | VS_HAS(TUNING)) >> section & 1;
}

/* A block of a column holds whole rows. */
static size_t block_unit(const vs_metadata *metadata, vs_section section)
{
    int column = vs_section_column(section);
    return column < 0 || !may_have(metadata, section) ? 1
                                                      : vs_column_shape(metadata, column).stride;
}

/* The size of a section that is not derived, or 0 if the index cannot have it. */
static size_t implied_size(const vs_metadata *metadata, vs_section section)
{
    if (!may_have(metadata, section) || (section == VS_SECTION_IDS && metadata->positional))
        return 0;
    if (section == VS_SECTION_CENTROIDS)
        return vs_centroid_values(metadata) * vs_centroid_width(metadata);
    if (section == VS_SECTION_RECALL)
        return metadata->spilled ? VS_SPILLED_RECALL_BYTES : VS_RECALL_BYTES;
    if (section == VS_SECTION_TUNING)
        return vs_tuning_bytes(metadata->dim);
    if (is_of_graph(section))
        return (size_t)metadata->count * sizeof(int32_t) *
               (size_t)(section == VS_SECTION_EDGES ? metadata->degree : 1);
    return (size_t)metadata->count * block_unit(metadata, section);
}

int vs_table_plan(const vs_metadata *metadata, const vs_deriver *deriver, bool with_graph,
                  vs_section_entry entries[VS_SECTIONS])
{
    int count = 0;
    for (vs_section section = 0; section < VS_SECTIONS; section++) {
        size_t unit = block_unit(metadata, section);
        vs_section_entry entry = {.required = is_required(section),
                                  .block = BLOCK_BYTES / unit * unit,
                                  .section = section};
        memcpy(entry.name, names[section], VS_NAME_BYTES);
        if (section >= VS_FIRST_DERIVED)
            entry.size = deriver ? vs_deriver_size(deriver, section, &entry.layout) : 0;
        else if (section == VS_SECTION_RECALL   ? metadata->recall.rows > 0
                 : section == VS_SECTION_TUNING ? metadata->tuning != NULL
                                                : with_graph || !is_of_graph(section))
            entry.size = implied_size(metadata, section);
        if (entry.size > 0)
            entries[count++] = entry;
    }
    size_t end = vs_table_end(count);
    for (vs_section_entry *entry = entries; entry < entries + count; entry++) {
        entry->offset = end + (entry->size >= ALIGNED_FROM ? -end % VS_MAP_ALIGNMENT : 0);
        end = vs_section_end(entry);
    }
    return count;
}

void vs_table_write(vs_sink *sink, const vs_section_entry *entries, int count, uint64_t *sum)
{
    char table[VS_SECTIONS * VS_ENTRY_BYTES] = "", *at = table;
    for (const vs_section_entry *entry = entries; entry < entries + count; entry++) {
        const uint64_t fields[ENTRY_FIELDS] = {entry->required, entry->layout, entry->offset,
                                               entry->size, entry->block};
        memcpy(at, entry->name, VS_NAME_BYTES);
        at += VS_NAME_BYTES;
        for (int i = 0; i < ENTRY_FIELDS; i++, at += 8)
            vs_store_unsigned(at, fields[i], 8);
    }
    vs_piece_write(sink, table, (size_t)(at - table), sum);
}

static vs_quoted quoted_name(const vs_section_entry *entry)
{
    const char *end = memchr(entry->name, 0, VS_NAME_BYTES);
    return vs_quote((vs_span){entry->name, end ? end : entry->name + VS_NAME_BYTES});
}

/* `after` is the offset at which the previous section, or the table, ends. */
static voisin_status parse_entry(const char *bytes, size_t after, vs_section_entry *entry)
{
    uint64_t fields[ENTRY_FIELDS];
    for (size_t i = 0; i < ENTRY_FIELDS; i++)
        fields[i] = vs_load_unsigned(bytes + VS_NAME_BYTES + 8 * i, 8, false);
    *entry = (vs_section_entry){.required = fields[ENTRY_REQUIRED] != 0,
                                .layout = fields[ENTRY_LAYOUT],
                                .offset = fields[ENTRY_OFFSET],
                                .size = fields[ENTRY_SIZE],
                                .block = fields[ENTRY_BLOCK]};
    memcpy(entry->name, bytes, VS_NAME_BYTES);
    const uint64_t most = (uint64_t)1 << 56;
    if (fields[ENTRY_OFFSET] < after || fields[ENTRY_OFFSET] > most || fields[ENTRY_SIZE] == 0 ||
        fields[ENTRY_SIZE] > most || fields[ENTRY_BLOCK] == 0 ||
        fields[ENTRY_BLOCK] > VS_MOST_BLOCK_BYTES)
        return vs_damaged("its section %s cannot have %" PRIu64 " bytes at offset %" PRIu64
                          ", in blocks of %" PRIu64,
                          quoted_name(entry).text, fields[ENTRY_SIZE], fields[ENTRY_OFFSET],
                          fields[ENTRY_BLOCK]);
    return VOISIN_OK;
}

/* Which section an entry is, going by its name and its layout. VS_SECTIONS if it is none. */
static vs_section identify(const vs_loading *loading, const vs_section_entry *entry)
{
    vs_section section = 0;
    while (section < VS_SECTIONS && memcmp(entry->name, names[section], VS_NAME_BYTES) != 0)
        section++;
    if (section < VS_FIRST_DERIVED)
        return entry->layout == 0 ? section : VS_SECTIONS;
    bool usable = section < VS_SECTIONS && !entry->required && loading->may_map &&
                  !vs_codec_is_packed(loading->metadata.codec) &&
                  may_have(&loading->metadata, section) &&
                  entry->layout == vs_derived_layout(loading->device, section);
    return usable ? section : VS_SECTIONS;
}

/* The sections that a reader knows come in their order, once each, and with the sizes that the
 * header implies. */
static voisin_status check_known(const vs_metadata *metadata, const vs_section_entry *entries,
                                 int count)
{
    unsigned seen = 0;
    for (const vs_section_entry *entry = entries; entry < entries + count; entry++) {
        vs_section section = entry->section;
        if (section == VS_SECTIONS)
            continue;
        if (seen >> section)
            return vs_damaged("its section %s is out of place", quoted_name(entry).text);
        seen |= 1u << section;
        if (section < VS_FIRST_DERIVED && entry->size != implied_size(metadata, section))
            return vs_damaged("its section %s has %zu bytes, where its header implies %zu",
                              quoted_name(entry).text, entry->size,
                              implied_size(metadata, section));
        if (entry->block % block_unit(metadata, section))
            return vs_damaged("the blocks of its section %s do not hold whole rows",
                              quoted_name(entry).text);
    }
    for (vs_section section = 0; section < VS_FIRST_DERIVED; section++)
        if (is_required(section) && implied_size(metadata, section) && !(seen >> section & 1))
            return vs_damaged("it has no section '%s'", names[section]);
    return VOISIN_OK;
}

voisin_status vs_table_read(vs_loading *loading, vs_section_entry *entries, int count,
                            uint64_t *sum)
{
    vs_source *source = &loading->source;
    char table[VS_MOST_SECTIONS * VS_ENTRY_BYTES];
    size_t size = (size_t)count * VS_ENTRY_BYTES;
    VS_TRY(vs_source_bytes(source, table, size));
    VS_TRY(vs_piece_check(source, "table of sections", table, size, sum));

    size_t end = source->offset;
    for (int i = 0; i < count; i++) {
        vs_section_entry *entry = &entries[i];
        VS_TRY(parse_entry(table + (size_t)i * VS_ENTRY_BYTES, end, entry));
        end = vs_section_end(entry);
        entry->section = identify(loading, entry);
        if (entry->section == VS_SECTIONS && entry->required)
            return vs_refuse_newer(entry->layout ? "the layout of the section" : "the section",
                                   quoted_name(entry).text);
    }
    VS_TRY(check_known(&loading->metadata, entries, count));
    return vs_expect_end(source, end);
}
