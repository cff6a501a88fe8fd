/* Voisin's own index files, as docs/reference/index-files.md lays them out. Version 2 is a header,
 * a table of sections, and then the sections. A section is cut into blocks, and is followed by a
 * checksum for each, so that several threads can check it.
 *
 * A "piece" is a run of bytes that one checksum follows, such as the header or the table. The seed
 * of every checksum depends on all the checksums of the earlier pieces and sections. */
#ifndef VS_IO_INDEX_NATIVE_H
#define VS_IO_INDEX_NATIVE_H

#include "base/pool.h"
#include "io/index/format.h"

#define VS_HEADER_BYTES 120
#define VS_SUM_BYTES 8
#define VS_NAME_BYTES 16
#define VS_ENTRY_BYTES 56
#define VS_MOST_SECTIONS 256
#define VS_MOST_BLOCK_BYTES ((size_t)16 << 20)
#define VS_RECALL_AGE_BYTES 16
#define VS_RECALL_BYTES (VS_RECALL_AGE_BYTES + sizeof((vs_recall *)0)->curves)
/* For spilled lists, the section goes on with one more curve. */
#define VS_SPILLED_RECALL_BYTES (VS_RECALL_BYTES + sizeof((vs_recall *)0)->unspilled)

/* A section's entry in the table. */
typedef struct vs_section_entry {
    char name[VS_NAME_BYTES]; /* Padded with zeros. */
    /* Not in the file: which section this is, or VS_SECTIONS if the reader has no use for it. */
    vs_section section;
    bool required;   /* A reader that does not know the section must refuse the file. */
    uint64_t layout; /* 0, unless it is derived. */
    size_t offset, size, block;
} vs_section_entry;

/* The offset after the checksum of a table of `count` entries. */
static inline size_t vs_table_end(int count)
{
    return VS_HEADER_BYTES + VS_SUM_BYTES + (size_t)count * VS_ENTRY_BYTES + VS_SUM_BYTES;
}

static inline size_t vs_section_blocks(const vs_section_entry *entry)
{
    return entry->size / entry->block + (entry->size % entry->block != 0);
}

/* The offset after a section's checksums. */
static inline size_t vs_section_end(const vs_section_entry *entry)
{
    return entry->offset + entry->size + vs_section_blocks(entry) * VS_SUM_BYTES;
}

/* header.c */

/* In each, `*sum` is the seed, and becomes the piece's checksum. The second is for a piece that has
 * just been read, and reads that checksum. */
void vs_piece_write(vs_sink *sink, const void *bytes, size_t size, uint64_t *sum);
voisin_status vs_piece_check(vs_source *source, const char *name, const void *bytes, size_t size,
                             uint64_t *sum);

/* Sets `*sum` to the header's checksum. */
void vs_header_write(vs_sink *sink, const vs_metadata *metadata, int sections, uint64_t *sum);

/* Records that the index ends at offset `end`, and refuses a regular file of any other length. */
voisin_status vs_expect_end(vs_source *source, size_t end);

voisin_status vs_refuse_checksum(const char *name, size_t first, size_t end);
voisin_status vs_refuse_newer(const char *what, const char *value);

void vs_recall_encode(const vs_recall *recall, char bytes[VS_SPILLED_RECALL_BYTES]);
voisin_status vs_recall_decode(const char *bytes, bool spilled, vs_recall *recall);

/* version_1.c and native_read.c. Each reads what follows a header whose checksum is `sum`. */

voisin_status vs_version_1_read(vs_loading *loading, int64_t block_rows, bool measured,
                                uint64_t sum);
voisin_status vs_sections_read(vs_loading *loading, int count, uint64_t sum);

/* table.c */

/* The column that a section holds, or -1. */
int vs_section_column(vs_section section);

/* Lists the sections of an index, gives each its place in the file, and returns their number.
 * Without a deriver, none is derived. */
int vs_table_plan(const vs_metadata *metadata, const vs_deriver *deriver, bool with_graph,
                  vs_section_entry entries[VS_SECTIONS]);

void vs_table_write(vs_sink *sink, const vs_section_entry *entries, int count, uint64_t *sum);

/* Reads the table, and checks it against the metadata and the file's length. A derived section is
 * of use only to a mapped load, and only if it has the device's layout. */
voisin_status vs_table_read(vs_loading *loading, vs_section_entry *entries, int count,
                            uint64_t *sum);

/* blocks.c */

/* Reads a file's sections one after the other, and checks them. */
typedef struct vs_section_reader {
    vs_source *source;
    uint64_t seed; /* Of the next section. */
    int threads;   /* 0: the default. */
    vs_pool *pool; /* Made when it is first needed. The reader's owner destroys it. */
} vs_section_reader;

/* Reads the next section, and gives it to the consumer, if there is one, some whole blocks at a
 * time. The consumer runs on the calling thread, while other threads read ahead. Checksums come
 * last, so it may be given damaged bytes. If it refuses them as malformed, this still reports
 * damage. */
voisin_status vs_section_read(vs_section_reader *reader, const vs_section_entry *entry,
                              vs_bytes_consumer *consumer, void *context);

/* Passes over the next section of a regular file. Checks `content` as its bytes, unless that is
 * NULL. */
voisin_status vs_section_skip(vs_section_reader *reader, const vs_section_entry *entry,
                              const char *content);

#endif
