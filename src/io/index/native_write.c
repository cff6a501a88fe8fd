/* Writing Voisin's own index files. The sizes of all sections are known before the first byte, so a
 * file is written from front to back, with one pass over the index for each section. */
#include "base/alloc.h"
#include "base/checked.h"
#include "io/index/checksum.h"
#include "io/index/native.h"

typedef struct section_writer {
    vs_saving *saving;
    vs_deriver *deriver;
    size_t offset, file_size;
    uint64_t seed;

    /* The section that is being written. */
    const vs_section_entry *entry;
    char *sums; /* Of its blocks, as the file has them. */
    size_t blocks_done;
    char *partial; /* The start of a block that has come in parts. */
    size_t partial_size;
} section_writer;

static void write_block(section_writer *writer, const char *bytes, size_t size)
{
    size_t block = writer->blocks_done++;
    vs_store_unsigned(writer->sums + block * VS_SUM_BYTES,
                      vs_checksum(bytes, size, writer->seed + block), VS_SUM_BYTES);
    writer->saving->sink.done = (double)writer->offset / (double)writer->file_size;
    vs_sink_bytes(&writer->saving->sink, bytes, size);
    writer->offset += size;
}

/* Takes the section's next bytes, in any number. */
static voisin_status write_bytes(void *context, void *bytes, size_t size)
{
    section_writer *writer = context;
    const vs_section_entry *entry = writer->entry;
    for (const char *at = bytes, *end = at + size; at < end;) {
        size_t whole = VS_MIN(entry->block, entry->offset + entry->size - writer->offset);
        size_t part = VS_MIN((size_t)(end - at), whole - writer->partial_size);
        if (part < whole) {
            memcpy(writer->partial + writer->partial_size, at, part);
            writer->partial_size = (writer->partial_size + part) % whole;
        }
        if (writer->partial_size == 0)
            write_block(writer, part < whole ? writer->partial : at, whole);
        at += part;
    }
    return writer->saving->sink.status;
}

static voisin_status write_values(section_writer *writer, void *values, size_t count, size_t width)
{
    vs_order_bytes(values, count, width);
    return write_bytes(writer, values, count * width);
}

static voisin_status write_column(section_writer *writer, int column)
{
    const vs_saving *saving = writer->saving;
    int64_t total = saving->metadata.count;
    voisin_array shape = vs_column_shape(&saving->metadata, column);
    vs_records part = {0};
    part.columns[column] = saving->batch.columns[column];
    for (int64_t first = 0; first < total; first += part.count) {
        part.count = VS_MIN(saving->batch.count, total - first);
        VS_TRY(vs_snapshot_read(saving->snapshot, NULL, first, &part));
        VS_TRY(write_values(writer, part.columns[column], (size_t)(part.count * shape.cols),
                            voisin_type_size(shape.type)));
    }
    return VOISIN_OK;
}

/* The words are the index's own, so a big-endian machine swaps a copy of each. */
static voisin_status write_words(section_writer *writer, const void *words)
{
    size_t size = writer->entry->size, step = VS_BIG_ENDIAN ? sizeof(uint32_t) : size;
    for (const char *at = words; at < (const char *)words + size; at += step) {
        uint32_t word;
        memcpy(&word, at, sizeof word);
        VS_TRY(VS_BIG_ENDIAN ? write_values(writer, &word, 1, sizeof word)
                             : write_bytes(writer, (void *)at, size));
    }
    return VOISIN_OK;
}

static voisin_status write_content(section_writer *writer, vs_section section)
{
    const vs_metadata *metadata = &writer->saving->metadata;
    if (section >= VS_FIRST_DERIVED)
        return vs_deriver_run(writer->deriver, section, write_bytes, writer);
    if (section == VS_SECTION_CENTROIDS)
        return write_values(writer, writer->saving->centroids, vs_centroid_values(metadata),
                            vs_centroid_width(metadata));
    if (section == VS_SECTION_TUNING)
        return write_words(writer, metadata->tuning);
    if (section == VS_SECTION_EDGES)
        return write_words(writer, writer->saving->graph.edges);
    if (section == VS_SECTION_MARKS)
        return write_words(writer, writer->saving->graph.marks);
    if (section != VS_SECTION_RECALL)
        return write_column(writer, vs_section_column(section));
    char recall[VS_SPILLED_RECALL_BYTES];
    vs_recall_encode(&metadata->recall, recall);
    return write_bytes(writer, recall, writer->entry->size);
}

static voisin_status write_section(section_writer *writer, const vs_section_entry *entry)
{
    vs_sink *sink = &writer->saving->sink;
    size_t sums_size = vs_section_blocks(entry) * VS_SUM_BYTES;
    writer->sums = vs_realloc(NULL, sums_size + VS_MIN(entry->block, entry->size), 1);
    if (!writer->sums)
        return VOISIN_ERROR_MEMORY;
    writer->partial = writer->sums + sums_size;
    writer->entry = entry;
    writer->blocks_done = 0;
    for (; writer->offset < entry->offset; writer->offset++)
        vs_sink_unsigned(sink, 0, 1);
    voisin_status status = write_content(writer, entry->section);
    if (status == VOISIN_OK) {
        vs_sink_bytes(sink, writer->sums, sums_size);
        writer->seed = vs_checksum(writer->sums, sums_size, writer->seed);
        writer->offset += sums_size;
    }
    free(writer->sums);
    writer->entry = NULL;
    return status;
}

static voisin_status write_file(section_writer *writer)
{
    vs_saving *saving = writer->saving;
    vs_section_entry entries[VS_SECTIONS];
    int count =
        vs_table_plan(&saving->metadata, writer->deriver, saving->graph.edges != NULL, entries);
    vs_header_write(&saving->sink, &saving->metadata, count, &writer->seed);
    vs_table_write(&saving->sink, entries, count, &writer->seed);
    writer->offset = vs_table_end(count);
    for (int i = 0; i < count; i++) {
        writer->file_size = vs_section_end(&entries[count - 1]);
        VS_TRY(write_section(writer, &entries[i]));
    }
    return saving->sink.status;
}

voisin_status vs_native_write(vs_saving *saving)
{
    section_writer writer = {.saving = saving};
    voisin_status status = VOISIN_OK;
    /* Derived sections are as they lie in memory, and files are little-endian. */
    if (!saving->omit_derived && saving->metadata.count > 0 && !VS_BIG_ENDIAN)
        status = vs_deriver_open(saving->snapshot, &saving->metadata, saving->centroids,
                                 saving->threads, &writer.deriver);
    if (status == VOISIN_OK)
        status = write_file(&writer);
    vs_deriver_close(writer.deriver);
    return status;
}
