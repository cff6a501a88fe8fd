/* The graph in FAISS's HNSW files. HNSW has levels. Level 0 has every row, and is what Voisin calls
 * the graph. The sparse levels above it lead FAISS to a good start, as Voisin's entries do.
 *
 * So a reader checks all the levels, and keeps only level 0. A writer puts the entries on level 1,
 * a share of each level on the next, and links each level by building a small graph of its rows. */
#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "io/index/faiss.h"
#include "kernels/graph.h"

#define MOST_LEVELS 64 /* FAISS has 29 at most. */
#define EF_CONSTRUCTION 40
#define UNMEASURED_EF 64
#define LEVEL_RATIO 16

/* Reads a vector, whose length must be from `least` to `most`. The caller frees it. */
static voisin_status read_vector(vs_source *source, const char *name, size_t least, size_t most,
                                 size_t width, void **values, size_t *length)
{
    uint64_t stated = vs_source_unsigned(source, 8);
    VS_TRY(source->status);
    if (stated < least || stated > most)
        return vs_damaged("its graph cannot have %" PRIu64 " %s", stated, name);
    *length = stated;
    VS_TRY(vs_source_append(source, values, 0, vs_size_mul(stated, width)));
    vs_order_bytes(*values, stated, width);
    return VOISIN_OK;
}

/* A row with l levels has widths[l] neighbours in all, from neighbours[offsets[row]] on. */
typedef struct hnsw_vectors {
    void *odds, *widths, *levels, *offsets, *neighbours;
    size_t width_count;
} hnsw_vectors;

static voisin_status check_layout(const hnsw_vectors *hnsw, int64_t count)
{
    const int32_t *widths = hnsw->widths, *levels = hnsw->levels;
    const uint64_t *offsets = hnsw->offsets;
    for (size_t level = 0; level < hnsw->width_count; level++)
        if (level ? widths[level] <= widths[level - 1] : widths[0] != 0)
            return vs_damaged("level %zu of its graph starts at neighbour %d", level,
                              widths[level]);
    for (int64_t row = 0; row < count; row++)
        if (levels[row] < 1 || (size_t)levels[row] >= hnsw->width_count || offsets[0] != 0 ||
            offsets[row + 1] - offsets[row] != (uint64_t)widths[levels[row]])
            return vs_damaged("the %d levels of row %" PRId64
                              " in its graph do not fit its offsets",
                              levels[row], row);
    return VOISIN_OK;
}

/* As in FAISS, a level's neighbours end at the first -1. Any beyond the greatest degree are
 * dropped. */
static voisin_status take_edges(const hnsw_vectors *hnsw, const vs_metadata *metadata,
                                int32_t *edges)
{
    const uint64_t *offsets = hnsw->offsets;
    int64_t width = ((const int32_t *)hnsw->widths)[1], degree = metadata->degree;
    for (int64_t row = 0; row < metadata->count; row++, edges += degree) {
        const int32_t *own = (const int32_t *)hnsw->neighbours + offsets[row];
        for (uint64_t i = 0; i < offsets[row + 1] - offsets[row]; i++)
            if (own[i] < -1 || own[i] >= metadata->count)
                return vs_damaged("row %" PRId64 " has an edge to row %d, but there are %" PRId64
                                  " rows",
                                  row, own[i], metadata->count);
        for (int64_t i = 0; i < degree; i++)
            edges[i] = i < width && (i == 0 || edges[i - 1] >= 0) ? own[i] : VS_NO_EDGE;
    }
    return VOISIN_OK;
}

static voisin_status read_graph(vs_source *source, vs_metadata *metadata, hnsw_vectors *hnsw,
                                int32_t **edges)
{
    size_t count = (size_t)metadata->count, length = 0;
    VS_TRY(read_vector(source, "probabilities", 0, MOST_LEVELS, 8, &hnsw->odds, &length));
    VS_TRY(read_vector(source, "levels", 2, MOST_LEVELS, 4, &hnsw->widths, &hnsw->width_count));
    VS_TRY(read_vector(source, "rows", count, count, 4, &hnsw->levels, &length));
    VS_TRY(read_vector(source, "offsets", count + 1, count + 1, 8, &hnsw->offsets, &length));
    VS_TRY(check_layout(hnsw, metadata->count));
    size_t total = ((const uint64_t *)hnsw->offsets)[count];
    VS_TRY(read_vector(source, "edges", total, total, 4, &hnsw->neighbours, &length));
    int32_t start = (int32_t)vs_source_unsigned(source, 4);
    vs_source_skip(source, 8); /* The top level, and efConstruction. */
    int32_t ef = (int32_t)vs_source_unsigned(source, 4);
    VS_TRY(vs_source_skip(source, 4));
    if (start < -1 || start >= metadata->count)
        return vs_damaged("its graph starts at row %d, but there are %zu rows", start, count);

    int32_t width = ((const int32_t *)hnsw->widths)[1];
    metadata->degree = VS_MIN(VS_MAX(width, VOISIN_MIN_DEGREE), VOISIN_MAX_DEGREE);
    metadata->nprobe = VS_MAX(ef, 1);
    *edges = vs_calloc(count, (size_t)metadata->degree * sizeof **edges);
    return *edges ? take_edges(hnsw, metadata, *edges) : VOISIN_ERROR_MEMORY;
}

voisin_status vs_faiss_read_graph(vs_source *source, vs_metadata *metadata, int32_t **edges)
{
    hnsw_vectors hnsw = {0};
    voisin_status status = read_graph(source, metadata, &hnsw, edges);
    free(hnsw.odds);
    free(hnsw.widths);
    free(hnsw.levels);
    free(hnsw.offsets);
    free(hnsw.neighbours);
    return status;
}

/* A level above 0. */
typedef struct hnsw_level {
    int64_t count, written;
    int32_t *rows;  /* Ascending. */
    int32_t *edges; /* `upper_width` for each of them, in the same block of memory. */
} hnsw_level;

typedef struct hnsw_writer {
    vs_saving *saving;
    int64_t upper_width; /* What FAISS calls M. */
    int32_t *heads;      /* Of each row's chain. */
    uint8_t *heights;    /* The levels that each row is on. */
    int level_count;
    hnsw_level levels[MOST_LEVELS]; /* From level 1 on. */
} hnsw_writer;

static voisin_status build_level(const hnsw_writer *writer, const hnsw_level *level,
                                 voisin_index **index)
{
    const vs_saving *saving = writer->saving;
    vs_metadata metadata = saving->metadata;
    metadata.degree = VS_MAX(writer->upper_width, VOISIN_MIN_DEGREE);
    metadata.nprobe = 1; /* So that it does not measure itself. */
    metadata.count = metadata.next_id = level->count;
    voisin_device *cpu = NULL;
    vs_builder *builder = NULL;
    VS_TRY(voisin_device_open("cpu", &(voisin_device_params){.threads = saving->threads}, &cpu));
    voisin_status status = vs_builder_open(cpu, &metadata, true, saving->centroids, 0, &builder);
    voisin_device_release(cpu);
    vs_records part = {.rows = saving->batch.rows, .lists = saving->batch.lists};
    for (int64_t first = 0; first < level->count && status == VOISIN_OK; first += part.count) {
        part.count = VS_MIN(saving->batch.count, level->count - first);
        status = vs_snapshot_read(saving->snapshot, level->rows + first, 0, &part);
        if (status == VOISIN_OK)
            status = vs_builder_put(builder, &part);
    }
    if (status == VOISIN_OK)
        return vs_builder_finish(builder, index);
    vs_builder_discard(builder);
    return status;
}

static voisin_status link_level(const hnsw_writer *writer, const hnsw_level *level)
{
    voisin_index *index = NULL;
    vs_snapshot *snapshot = NULL;
    vs_metadata metadata;
    vs_graph_records graph;
    VS_TRY(build_level(writer, level, &index));
    voisin_status status = vs_snapshot_open(index, &metadata, &snapshot);
    if (status == VOISIN_OK)
        status = vs_snapshot_graph(snapshot, &graph);
    for (int64_t i = 0; i < level->count * writer->upper_width && status == VOISIN_OK; i++) {
        int32_t edge =
            graph.edges[i / writer->upper_width * metadata.degree + i % writer->upper_width];
        level->edges[i] = edge < 0 ? -1 : level->rows[edge];
    }
    vs_snapshot_close(snapshot);
    voisin_index_release(index);
    return status;
}

static voisin_status make_levels(hnsw_writer *writer)
{
    const uint32_t *marks = writer->saving->graph.marks;
    int64_t total = writer->saving->metadata.count, count = 0;
    for (int32_t row = 0; row < total; row++) {
        writer->heights[row] = 1 + (marks[row] >= VS_ENTRY);
        count += marks[row] >= VS_ENTRY;
        if (writer->saving->graph.edges[row * writer->saving->metadata.degree] != VS_COPY)
            for (uint32_t next = (uint32_t)row + 1; next; next = marks[next - 1] & ~VS_ENTRY)
                writer->heads[next - 1] = row;
    }
    for (; count > 0; count /= LEVEL_RATIO) {
        hnsw_level *level = &writer->levels[writer->level_count++];
        level->rows = vs_calloc((size_t)count, (size_t)(writer->upper_width + 1) * sizeof(int32_t));
        if (!level->rows)
            return VOISIN_ERROR_MEMORY;
        level->edges = level->rows + count;
        for (int32_t row = 0; level->count < count; row++) {
            if (writer->heights[row] <= writer->level_count)
                continue;
            level->rows[level->count++] = row;
            writer->heights[row] += level->count % LEVEL_RATIO == 0;
        }
        VS_TRY(link_level(writer, level));
    }
    return VOISIN_OK;
}

static int64_t width_through(const hnsw_writer *writer, int levels)
{
    return levels ? writer->saving->metadata.degree + (levels - 1) * writer->upper_width : 0;
}

/* FAISS draws the levels of the rows that it adds with these probabilities. */
static void write_shape(const hnsw_writer *writer, vs_sink *sink)
{
    double odds[MOST_LEVELS], m = (double)writer->upper_width;
    int count = 0;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (odds[0] = 1 - 1 / m; odds[count] >= 1e-9 || count <= writer->level_count; count++)
        odds[count + 1] = odds[count] / m;
    vs_float_mode_leave(&callers);
    vs_sink_unsigned(sink, (uint64_t)count, 8);
    vs_order_bytes(odds, (size_t)count, sizeof *odds);
    vs_sink_bytes(sink, odds, (size_t)count * sizeof *odds);
    vs_sink_unsigned(sink, (uint64_t)count + 1, 8);
    for (int levels = 0; levels <= count; levels++)
        vs_sink_unsigned(sink, (uint64_t)width_through(writer, levels), 4);
}

/* FAISS knows no copies. So each row of a chain has its head's edges, and one to the next row. */
static void write_row(hnsw_writer *writer, vs_sink *sink, int32_t row)
{
    const vs_graph_records *graph = &writer->saving->graph;
    int64_t degree = writer->saving->metadata.degree, last = 0;
    int32_t edges[VOISIN_MAX_DEGREE], next = (int32_t)(graph->marks[row] & ~VS_ENTRY) - 1;
    memcpy(edges, graph->edges + writer->heads[row] * degree, (size_t)degree * sizeof *edges);
    while (last < degree - 1 && edges[last] >= 0)
        last++;
    edges[last] = next >= 0 ? next : edges[last];
    vs_order_bytes(edges, (size_t)degree, sizeof *edges);
    vs_sink_bytes(sink, edges, (size_t)degree * sizeof *edges);
    for (hnsw_level *level = writer->levels; level < writer->levels + writer->heights[row] - 1;
         level++) {
        const int32_t *upper = level->edges + level->written++ * writer->upper_width;
        for (int64_t i = 0; i < writer->upper_width; i++)
            vs_sink_unsigned(sink, (uint32_t)upper[i], 4);
    }
}

static void write_graph(hnsw_writer *writer)
{
    vs_saving *saving = writer->saving;
    vs_sink *sink = &saving->sink;
    int64_t count = saving->metadata.count, offset = 0;
    write_shape(writer, sink);
    vs_sink_unsigned(sink, (uint64_t)count, 8);
    for (int64_t row = 0; row < count; row++)
        vs_sink_unsigned(sink, writer->heights[row], 4);
    vs_sink_unsigned(sink, (uint64_t)count + 1, 8);
    for (int64_t row = 0; row <= count; row++) {
        vs_sink_unsigned(sink, (uint64_t)offset, 8);
        offset += row < count ? width_through(writer, writer->heights[row]) : 0;
    }
    vs_sink_unsigned(sink, (uint64_t)offset, 8);
    for (int32_t row = 0; row < count && sink->status == VOISIN_OK; row++)
        write_row(writer, sink, row);

    int top = count ? writer->level_count : -1;
    int64_t ef = saving->metadata.nprobe ? saving->metadata.nprobe : saving->default_nprobe;
    const int64_t fields[] = {top > 0 ? *writer->levels[top - 1].rows : top, top, EF_CONSTRUCTION,
                              ef ? VS_MIN(ef, INT32_MAX) : UNMEASURED_EF, 1};
    for (size_t i = 0; i < VS_COUNT(fields); i++)
        vs_sink_unsigned(sink, (uint32_t)fields[i], 4);
}

voisin_status vs_faiss_write_graph(vs_saving *saving)
{
    size_t count = (size_t)saving->metadata.count;
    if (count && !saving->graph.edges)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                       "FAISS's format needs one graph, and each shard has its own. Copy the index "
                       "to one device first");
    hnsw_writer writer = {saving, saving->metadata.degree / 2,
                          .heads = vs_calloc(count, sizeof *writer.heads + 1)};
    if (!writer.heads)
        return VOISIN_ERROR_MEMORY;
    writer.heights = (uint8_t *)(writer.heads + count);
    voisin_status status = make_levels(&writer);
    if (status == VOISIN_OK)
        write_graph(&writer);
    for (int level = 0; level < writer.level_count; level++)
        free(writer.levels[level].rows);
    free(writer.heads);
    return status == VOISIN_OK ? saving->sink.status : status;
}
