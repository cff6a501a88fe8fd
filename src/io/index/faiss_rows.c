/* Reading the rows and the lists of FAISS's files. In these files ids come after their rows. So
 * rows go into the index as they are read, and get their ids at the end. A mapped load skips the
 * rows, and leaves them where they are. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "index/index.h"
#include "io/index/faiss_parser.h"

/* Later in the file there are `extra` more bytes for each row. */
static voisin_status begin_rows(vs_faiss_parser *in, size_t extra)
{
    size_t record = in->held ? 0 : vs_faiss_code_bytes(in) + extra;
    VS_TRY(vs_source_promise(in->source, (size_t)in->metadata->count * record));
    in->rows_at = in->source->offset;
    in->loading->may_map &= !in->block_rows && !in->rabitq.bits;
    in->loading->origin.mapped = in->loading->may_map;
    return in->loading->may_map ? VOISIN_OK
                                : vs_loading_begin(in->loading, vs_records_step(in->metadata));
}

voisin_status vs_faiss_flush_rows(vs_faiss_parser *in)
{
    int64_t count = in->waiting;
    in->waiting = 0;
    return count > 0 ? vs_loading_put(in->loading, count, false) : VOISIN_OK;
}

/* Rows are taken from a list's blocks in order. `done` counts those before these. */
static voisin_status unpack_rows(vs_faiss_parser *in, size_t done, size_t count, uint8_t *to)
{
    vs_faiss_blocks blocks =
        vs_faiss_blocks_of(in->block_rows, in->rabitq, vs_faiss_code_bytes(in));
    size_t bytes = blocks.bytes, size = blocks.rows * bytes;
    for (size_t row = done; row < done + count; row++, to += bytes) {
        if (row % in->block_rows == 0)
            VS_TRY(in->block ? vs_source_bytes(in->source, in->block, size)
                             : vs_source_append(in->source, &in->block, 0, size));
        vs_faiss_unpack_row(blocks, in->block, row % in->block_rows, to);
    }
    return VOISIN_OK;
}

voisin_status vs_faiss_expect_blocks(const vs_faiss_parser *in, int64_t count)
{
    size_t padded = (size_t)vs_round_up(count, (int64_t)in->block_rows);
    return vs_faiss_expect(in->source, "the length of the blocks",
                           padded * vs_faiss_code_bytes(in));
}

/* Reads `count` rows of a list as the file has them, after the `done` before them. */
static voisin_status read_codes(vs_faiss_parser *in, size_t done, size_t count, void *to)
{
    size_t width = in->rabitq.bits ? 1 : voisin_type_size(in->metadata->codec->type);
    size_t bytes = count * vs_faiss_code_bytes(in);
    VS_TRY(in->block_rows ? unpack_rows(in, done, count, to)
                          : vs_source_bytes(in->source, to, bytes));
    vs_order_bytes(to, bytes / width, width);
    return VOISIN_OK;
}

static voisin_status read_rabitq(vs_faiss_parser *in, int32_t list, size_t done, size_t count,
                                 char *to)
{
    size_t bytes = vs_faiss_code_bytes(in);
    if (!in->codes && !(in->codes = vs_calloc((size_t)in->loading->batch.count, bytes)))
        return VOISIN_ERROR_MEMORY;
    if (!in->held)
        VS_TRY(read_codes(in, done, count, in->codes));
    const uint8_t *code = (const uint8_t *)in->codes + (in->held ? done * bytes : 0);
    const float *origin = (const float *)in->loading->centroids + list * in->metadata->dim;
    for (size_t row = 0; row < count; row++, code += bytes, to += vs_row_bytes(in->metadata))
        if (!vs_rabitq_import(in->rabitq, origin, code, (uint32_t *)to))
            return vs_damaged("a factor of a RaBitQ code is out of range");
    return VOISIN_OK;
}

static voisin_status read_rows(vs_faiss_parser *in, int64_t count, int32_t list)
{
    size_t done = 0;
    const vs_records *batch = &in->loading->batch;
    if (in->loading->origin.mapped)
        return vs_source_skip(in->source, (size_t)count * vs_row_bytes(in->metadata));
    while (count > 0) {
        int64_t rows = VS_MIN(count, batch->count - in->waiting);
        char *to = (char *)batch->rows + (size_t)in->waiting * vs_row_bytes(in->metadata);
        VS_TRY(in->rabitq.bits ? read_rabitq(in, list, done, (size_t)rows, to)
                               : read_codes(in, done, (size_t)rows, to));
        done += (size_t)rows;
        for (int64_t row = 0; batch->lists && row < rows; row++)
            batch->lists[in->waiting + row] = list;
        in->waiting += rows;
        count -= rows;
        if (in->waiting == batch->count)
            VS_TRY(vs_faiss_flush_rows(in));
    }
    return VOISIN_OK;
}

voisin_status vs_faiss_read_rows(vs_faiss_parser *in)
{
    VS_TRY(begin_rows(in, 0));
    return read_rows(in, in->metadata->count, 0);
}

static uint64_t list_number(const vs_faiss_parser *in, size_t entry)
{
    return in->sparse ? ((const uint64_t *)in->sizes)[2 * entry] : entry;
}

static uint64_t list_size(const vs_faiss_parser *in, size_t entry)
{
    return ((const uint64_t *)in->sizes)[in->sparse ? 2 * entry + 1 : entry];
}

static voisin_status read_sizes(vs_faiss_parser *in)
{
    size_t lists = (size_t)in->metadata->lists;
    char tag[VS_TAG_BYTES];
    vs_source_bytes(in->source, tag, sizeof tag);
    uint64_t length = vs_source_unsigned(in->source, 8);
    VS_TRY(in->source->status);
    in->sparse = vs_faiss_is(tag, "sprs");
    if (in->sparse ? length % 2 || length / 2 > lists
                   : !vs_faiss_is(tag, "full") || length != lists)
        return vs_damaged("its %zu lists have %" PRIu64 " sizes of type %s", lists, length,
                          vs_quote((vs_span){tag, tag + sizeof tag}).text);
    VS_TRY(vs_faiss_append(in->source, &in->sizes, 0, length, sizeof(uint64_t)));
    in->filled = in->sparse ? length / 2 : length;

    size_t total = 0;
    for (size_t i = 0; i < in->filled; i++) {
        if (list_number(in, i) >= lists || (i > 0 && list_number(in, i) <= list_number(in, i - 1)))
            return vs_damaged("list %" PRIu64 " is out of place", list_number(in, i));
        total = vs_size_add(total, list_size(in, i));
    }
    /* FAISS counts a row with NaN, but puts it in no list. */
    if (total > (size_t)in->stated)
        return vs_damaged("its lists hold %zu rows, and its header says %" PRId64, total,
                          in->stated);
    in->metadata->count = (int64_t)total;
    return VOISIN_OK;
}

/* Each list of a fast-scan class is its ids, and then its blocks. */
static voisin_status read_block_lists(vs_faiss_parser *in)
{
    vs_source *source = in->source;
    VS_TRY(vs_faiss_expect(source, "the number of lists", (size_t)in->metadata->lists));
    vs_source_skip(source, 8);
    VS_TRY(vs_faiss_expect(source, "the number of rows in a block", in->block_rows));
    VS_TRY(
        vs_faiss_expect(source, "the size of a block", in->block_rows * vs_faiss_code_bytes(in)));
    VS_TRY(begin_rows(in, sizeof(int64_t)));
    uint64_t done = 0;
    for (int32_t list = 0; list < in->metadata->lists; list++) {
        uint64_t count = vs_source_unsigned(source, 8);
        VS_TRY(source->status);
        if (count > (uint64_t)in->stated - done)
            return vs_damaged("its lists hold more than the %" PRId64 " rows that its header says",
                              in->stated);
        VS_TRY(vs_faiss_append(source, &in->ids, done, count, sizeof(int64_t)));
        VS_TRY(vs_faiss_expect_blocks(in, (int64_t)count));
        VS_TRY(read_rows(in, (int64_t)count, list));
        done += count;
    }
    if (done < (uint64_t)in->stated)
        return vs_damaged("its lists hold %" PRIu64 " rows, and its header says %" PRId64, done,
                          in->stated);
    return VOISIN_OK;
}

voisin_status vs_faiss_read_lists(vs_faiss_parser *in)
{
    char tag[VS_TAG_BYTES];
    VS_TRY(vs_source_bytes(in->source, tag, sizeof tag));
    if (in->block_rows && vs_faiss_is(tag, "ilbl"))
        return read_block_lists(in);
    if (in->block_rows || !vs_faiss_is(tag, "ilar"))
        return vs_faiss_refuse_lists(tag);
    VS_TRY(vs_faiss_expect(in->source, "the number of lists", (size_t)in->metadata->lists));
    VS_TRY(vs_faiss_expect(in->source, "the size of a code", vs_faiss_code_bytes(in)));
    VS_TRY(read_sizes(in));
    VS_TRY(begin_rows(in, sizeof(int64_t)));
    for (size_t i = 0, done = 0; i < in->filled; done += list_size(in, i++)) {
        VS_TRY(read_rows(in, (int64_t)list_size(in, i), (int32_t)list_number(in, i)));
        VS_TRY(vs_faiss_append(in->source, &in->ids, done, list_size(in, i), sizeof(int64_t)));
    }
    return VOISIN_OK;
}

static voisin_status copy_section(vs_loading *loading, vs_section section, const void *from,
                                  size_t size)
{
    if (!from || size == 0)
        return VOISIN_OK;
    VS_TRY(vs_loading_allocate(loading, section, size));
    memcpy(loading->sections[section]->address, from, size);
    return VOISIN_OK;
}

/* Each list's rows are followed by their ids. So a row lies further on, than if the rows were
 * packed, by one id for each row of the earlier lists. */
static voisin_status place_lists(const vs_faiss_parser *in, voisin_buffer *codes)
{
    size_t count = (size_t)in->metadata->count;
    VS_TRY(vs_loading_allocate(in->loading, VS_SECTION_LABELS, count * sizeof(int32_t)));
    int32_t *labels = in->loading->sections[VS_SECTION_LABELS]->address;
    codes->gaps = vs_calloc(count, sizeof *codes->gaps);
    if (!codes->gaps)
        return VOISIN_ERROR_MEMORY;
    for (size_t i = 0, first = 0; i < in->filled; first += list_size(in, i++)) {
        for (size_t row = first; row < first + list_size(in, i); row++) {
            labels[row] = (int32_t)list_number(in, i);
            codes->gaps[row] = (uint32_t)first;
        }
    }
    return VOISIN_OK;
}

/* Maps the rows, and copies the rest. */
static voisin_status make_sections(const vs_faiss_parser *in, const int64_t *ids)
{
    vs_loading *loading = in->loading;
    const vs_metadata *metadata = in->metadata;
    size_t count = (size_t)metadata->count;
    VS_TRY(copy_section(loading, VS_SECTION_CENTROIDS, loading->centroids,
                        vs_centroid_values(metadata) * sizeof(float)));
    if (count == 0)
        return VOISIN_OK;
    VS_TRY(copy_section(loading, VS_SECTION_IDS, ids, count * sizeof *ids));
    VS_TRY(copy_section(loading, VS_SECTION_EDGES, in->edges,
                        count * (size_t)metadata->degree * sizeof *in->edges));
    size_t record = vs_row_bytes(metadata) + (metadata->kind->has_lists ? sizeof *ids : 0);
    voisin_buffer **codes = &loading->sections[VS_SECTION_CODES];
    VS_TRY(vs_buffer_map(loading->device, &in->source->file, in->rows_at, count * record, codes));
    (*codes)->resizable = false;
    return metadata->kind->has_lists ? place_lists(in, *codes) : VOISIN_OK;
}

voisin_status vs_faiss_finish_rows(const vs_faiss_parser *in)
{
    const int64_t *ids = in->ids ? in->ids : in->map; /* NULL: each row's id is its position. */
    vs_loading *loading = in->loading;
    vs_metadata *metadata = in->metadata;
    if (!loading->origin.mapped)
        VS_TRY(vs_loading_put_graph(loading, &(vs_graph_records){.edges = in->edges}));
    if (loading->builder)
        return ids ? vs_builder_map_ids(loading->builder, ids) : VOISIN_OK;
    if (ids)
        VS_TRY(vs_ids_check(ids, metadata->count, 0, &metadata->next_id));
    metadata->positional = metadata->count ? !ids : metadata->positional;
    return loading->origin.mapped ? make_sections(in, ids) : VOISIN_OK;
}
