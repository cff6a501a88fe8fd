/* Reading version 1 of Voisin's format, which is no longer written. After the header come the
 * centroids, and then blocks of rows with their ids and labels. Each of these pieces is followed by
 * its checksum, and is not used until that has been compared. */
#include "base/checked.h"
#include "base/status.h"
#include "io/index/native.h"

/* One array of a block: `each` values of `width` bytes for every row. */
typedef struct block_column {
    const char *name;
    void *values;
    size_t each, width;
} block_column;

/* Lists the pieces of a block in the file's order, and returns how many there are. */
static int list_columns(const vs_metadata *metadata, const vs_records *batch,
                        block_column columns[VS_COLUMNS])
{
    static const int order[] = {VS_COLUMN_IDS, VS_COLUMN_LABELS, VS_COLUMN_CODES};
    static const char *const names[] = {"ids", "list numbers", "rows"};
    int count = 0;
    for (size_t i = 0; i < VS_COUNT(order); i++) {
        voisin_array shape = vs_column_shape(metadata, order[i]);
        if (shape.type && !(order[i] == VS_COLUMN_IDS && metadata->positional))
            columns[count++] = (block_column){names[i], batch->columns[order[i]],
                                              (size_t)shape.cols, voisin_type_size(shape.type)};
    }
    return count;
}

/* Checks the piece that was just read into `values`, and puts them in the machine's byte order. */
static voisin_status check_values(vs_source *source, const char *name, void *values, size_t count,
                                  size_t width, uint64_t *sum)
{
    VS_TRY(vs_piece_check(source, name, values, count * width, sum));
    vs_order_bytes(values, count, width);
    return VOISIN_OK;
}

/* The header gives the length of the file to the byte. */
static voisin_status check_length(vs_loading *loading, int64_t block_rows, bool measured)
{
    const vs_metadata *metadata = &loading->metadata;
    block_column columns[VS_COLUMNS];
    int column_count = list_columns(metadata, &loading->batch, columns);
    size_t record = 0;
    for (int i = 0; i < column_count; i++)
        record += columns[i].each * columns[i].width;
    if ((size_t)block_rows * record > VS_MOST_BLOCK_BYTES)
        return vs_damaged("its blocks have %zu bytes, and the most is %zu",
                          (size_t)block_rows * record, VS_MOST_BLOCK_BYTES);

    size_t centroids = vs_centroid_values(metadata) * vs_centroid_width(metadata);
    size_t sums = (size_t)(vs_div_up(metadata->count, block_rows) * column_count) +
                  (centroids > 0) + (measured ? 2 : 0);
    return vs_expect_end(&loading->source,
                         loading->source.offset + centroids + (measured ? VS_RECALL_BYTES : 0) +
                             (size_t)metadata->count * record + sums * VS_SUM_BYTES);
}

/* The recall is two pieces: its age, and its table. */
static voisin_status read_recall(vs_source *source, vs_recall *recall, uint64_t *sum)
{
    char bytes[VS_RECALL_BYTES], *table = bytes + VS_RECALL_AGE_BYTES;
    VS_TRY(vs_source_bytes(source, bytes, VS_RECALL_AGE_BYTES));
    VS_TRY(vs_piece_check(source, "recall", bytes, VS_RECALL_AGE_BYTES, sum));
    VS_TRY(vs_source_bytes(source, table, sizeof recall->curves));
    VS_TRY(vs_piece_check(source, "recall", table, sizeof recall->curves, sum));
    return vs_recall_decode(bytes, false, recall);
}

voisin_status vs_version_1_read(vs_loading *loading, int64_t block_rows, bool measured,
                                uint64_t sum)
{
    const vs_metadata *metadata = &loading->metadata;
    vs_source *source = &loading->source;
    VS_TRY(check_length(loading, block_rows, measured));
    size_t values = vs_centroid_values(metadata), width = vs_centroid_width(metadata);
    if (values > 0) {
        VS_TRY(vs_source_append(source, &loading->centroids, 0, values * width));
        VS_TRY(check_values(source, "centroids", loading->centroids, values, width, &sum));
    }
    if (measured)
        VS_TRY(read_recall(source, &loading->metadata.recall, &sum));
    VS_TRY(vs_loading_begin(loading, VS_MIN(block_rows, metadata->count)));

    block_column columns[VS_COLUMNS];
    int column_count = list_columns(metadata, &loading->batch, columns);
    for (int64_t first = 0; first < metadata->count; first += block_rows) {
        int64_t rows = VS_MIN(block_rows, metadata->count - first);
        for (const block_column *part = columns; part < columns + column_count; part++) {
            values = (size_t)rows * part->each;
            VS_TRY(vs_source_bytes(source, part->values, values * part->width));
            VS_TRY(check_values(source, part->name, part->values, values, part->width, &sum));
        }
        VS_TRY(vs_loading_put(loading, rows, !metadata->positional));
    }
    return VOISIN_OK;
}
