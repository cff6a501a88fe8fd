/* Giving a store a graph that was made elsewhere: in a file, or in the index that it is a copy of.
 */
#include <inttypes.h>

#include "base/alloc.h"
#include "index/graph/linker.h"

/* Sets `*copies` to the number of rows that a chain leads to. */
static voisin_status check_marks(const uint32_t *marks, int64_t count, int64_t *copies)
{
    uint32_t highest = 0;
    int64_t chained = 0;
    for (int64_t row = 0; row < count; row++) {
        highest = VS_MAX(highest, marks[row] & ~VS_ENTRY);
        chained += (marks[row] & ~VS_ENTRY) != 0;
    }
    *copies = chained;
    if (highest > count)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "its graph calls row %" PRIu32 " a copy, but there are %" PRId64 " rows",
                       highest - 1, count);
    return VOISIN_OK;
}

/* Each copy must be in one chain. `pending` starts as the set of copies, and ends empty. */
static bool chains_are_sound(const vs_graph_records *records, int64_t count, int64_t degree,
                             int64_t copies, uint32_t *pending)
{
    for (int64_t head = 0; head < count && records->marks; head++) {
        uint32_t next = records->marks[head] & ~VS_ENTRY;
        for (bool is_head = next && records->edges[head * degree] != VS_COPY; is_head && next;) {
            uint32_t row = next - 1;
            if (!vs_set_has(pending, row) || records->marks[row] >= VS_ENTRY)
                return false;
            pending[row / 32] ^= 1u << row % 32;
            copies--;
            next = records->marks[row];
        }
    }
    return copies == 0;
}

static voisin_status check_edges(const vs_graph_records *records, int64_t count, int64_t degree,
                                 uint32_t *copies)
{
    int64_t copy_count = 0;
    for (int64_t row = 0; row < count; row++) {
        bool copy = records->edges[row * degree] == VS_COPY;
        copies[row / 32] |= (uint32_t)copy << row % 32;
        copy_count += copy;
    }
    for (int64_t row = 0; row < count; row++) {
        const int32_t *edges = records->edges + row * degree;
        int64_t i = vs_set_has(copies, row);
        if (i == 0)
            while (i < degree && (uint32_t)edges[i] < count &&
                   !(copy_count && vs_set_has(copies, edges[i])))
                i++;
        while (i < degree && edges[i] == VS_NO_EDGE)
            i++;
        if (i < degree)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "edge %" PRId64 " of row %" PRId64 " in its graph cannot be %d", i, row,
                           edges[i]);
    }
    if (!chains_are_sound(records, count, degree, copy_count, copies))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the chains of identical rows in its graph are broken");
    return VOISIN_OK;
}

voisin_status vs_graph_check(const vs_graph_records *records, int64_t count, int64_t degree)
{
    int64_t chained = 0;
    if (records->marks)
        VS_TRY(check_marks(records->marks, count, &chained));
    uint32_t *copies = vs_calloc(vs_set_bytes(count), 1);
    voisin_status status =
        copies ? check_edges(records, count, degree, copies) : VOISIN_ERROR_MEMORY;
    free(copies);
    return status;
}

/* A graph that has no marks, as FAISS's have none, gets entries and is made reachable. Parents are
 * otherwise left until the graph is changed. */
static voisin_status take_in(vs_linker *linker, bool marked)
{
    vs_graph *graph = linker->graph;
    int64_t count = linker->store->rows.stored.rows;
    if (marked) {
        VS_TRY(check_marks(vs_marks_of(graph), count, &graph->copies));
        return vs_graph_take_in(linker->draft, linker->host, graph, 0, count);
    }
    memset(vs_marks_of(graph), 0, (size_t)count * sizeof(uint32_t));
    VS_TRY(vs_choose_entries(linker, 0, count));
    return vs_reach_all(linker, 0, count);
}

voisin_status vs_graph_adopt(vs_store *draft, voisin_stream *stream,
                             const vs_graph_records *records)
{
    vs_graph *graph = &draft->rows.graph;
    size_t bytes = (size_t)draft->rows.stored.rows * sizeof(int32_t);
    vs_linker linker = {draft, graph, draft, .stream = stream};
    voisin_status status =
        records->marks ? vs_graph_stream(draft, stream, &linker.host) : vs_linker_open(&linker);
    if (status == VOISIN_OK)
        status = vs_graph_reserve(draft, linker.host, graph, draft->rows.stored.rows);
    if (status == VOISIN_OK) {
        memcpy(graph->edges->address, records->edges, bytes * (size_t)graph->degree);
        if (records->marks)
            memcpy(graph->marks->address, records->marks, bytes);
        status = take_in(&linker, records->marks != NULL);
    }
    vs_linker_close(&linker);
    return status;
}

static void take_section(vs_graph *graph, voisin_buffer **buffer, voisin_buffer **section)
{
    *buffer = *section;
    graph->sizes[buffer - graph->buffers] = (*section)->size;
    *section = NULL;
}

voisin_status vs_graph_map(vs_store *draft, voisin_stream *stream,
                           voisin_buffer *sections[VS_SECTIONS])
{
    vs_graph *graph = &draft->rows.graph;
    int64_t count = draft->rows.stored.rows;
    if (!sections[VS_SECTION_EDGES])
        return VOISIN_OK;
    if (!sections[VS_SECTION_MARKS] || stream->device->info.kind != VOISIN_DEVICE_CPU) {
        vs_graph_records records = {sections[VS_SECTION_EDGES]->address,
                                    voisin_buffer_address(sections[VS_SECTION_MARKS])};
        VS_TRY(vs_graph_check(&records, count, graph->degree));
        return vs_graph_adopt(draft, stream, &records);
    }
    take_section(graph, &graph->edges, &sections[VS_SECTION_EDGES]);
    take_section(graph, &graph->marks, &sections[VS_SECTION_MARKS]);
    voisin_buffer **sketches = &sections[VS_SECTION_SKETCHES];
    if (*sketches &&
        (*sketches)->size == vs_sketch_bytes(draft->rows.metric, draft->rows.stored.cols, count)) {
        take_section(graph, &graph->sketches, sketches);
        graph->sketched = graph->fitted = count;
    }
    return take_in(&(vs_linker){draft, graph, draft, stream, .host = stream}, true);
}
