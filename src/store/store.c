/* A store's memory: its drafts, and allocating, growing and freeing its columns and screen. */
#include "store/store.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "runtime/capture.h"
#include "runtime/stream.h"
#include "store/graph.h"

#define MAX_BUFFERS (VS_COLUMNS + 4 + 2 * VS_MAX_SEGMENTS + 2 * VS_GRAPH_BUFFERS)

vs_store vs_store_empty(voisin_metric metric, const vs_codec *codec, int64_t dim,
                        const vs_rows *centroids)
{
    vs_store store = {
        .codec = codec,
        .columns[VS_COLUMN_CODES].array = vs_codec_shape(codec, dim),
        .columns[VS_COLUMN_WHOLE].array = vs_codec_shape(codec->whole, dim),
        .rows = {.metric = metric,
                 .grid = vs_codec_grid(codec, dim),
                 .refined = codec->whole,
                 .copies_codes = codec->whole,
                 .centroids = centroids},
        .expected_queries = INT64_MAX,
        .expected_k = 1,
    };
    if (centroids)
        store.columns[VS_COLUMN_LABELS].array = vs_array_shape(VOISIN_TYPE_I32, 1);
    vs_store_resize(&store, 0);
    return store;
}

void vs_store_set_pq(vs_store *store, vs_pq pq)
{
    if (!pq.bits)
        return;
    store->rows.pq = pq;
    store->columns[VS_COLUMN_CODES].array = vs_array_shape(VOISIN_TYPE_U8, vs_pq_bytes(pq));
    vs_store_resize(store, 0);
}

void vs_store_spill(vs_store *store)
{
    const voisin_array *codes = &store->rows.stored;
    store->columns[VS_COLUMN_SPILLS].array = vs_array_shape(VOISIN_TYPE_I32, 1);
    if (store->rows.grid.bits)
        store->columns[VS_COLUMN_SPILLED_CODES].array = vs_array_shape(codes->type, codes->cols);
    vs_store_resize(store, 0);
}

vs_store vs_store_emptied(const vs_store *store, const vs_codec *codec)
{
    const vs_rows *rows = &store->rows;
    vs_store empty = vs_store_empty(rows->metric, codec, vs_rows_dim(rows), rows->centroids);
    vs_store_set_pq(&empty, rows->pq);
    if (rows->spills.type)
        vs_store_spill(&empty);
    empty.kind = store->kind;
    empty.host = store->host;
    empty.whole_on_disk = store->whole_on_disk;
    empty.rows.copies_codes &= !store->whole_on_disk;
    empty.rows.residual = rows->residual;
    empty.rows.graph.degree = rows->graph.degree;
    empty.expected_queries = store->expected_queries;
    empty.expected_k = store->expected_k;
    empty.filling = store->filling;
    empty.on_demand = store->on_demand;
    empty.ends_epoch = true;
    return empty;
}

vs_store vs_store_draft(const vs_store *store)
{
    vs_store draft = *store;
    draft.base = store;
    return draft;
}

void vs_store_borrow(vs_store *store, voisin_array rows)
{
    store->columns[VS_COLUMN_CODES] = (vs_column){rows, VS_BORROWED};
    vs_store_resize(store, rows.rows);
}

void vs_store_resize(vs_store *draft, int64_t count)
{
    vs_rows *rows = &draft->rows;
    rows->capacity = draft->columns[VS_COLUMN_CODES].array.rows;
    rows->stored = vs_array_slice(draft->columns[VS_COLUMN_CODES].array, 0, count);
    rows->ids = vs_array_slice(draft->columns[VS_COLUMN_IDS].array, 0, count);
    rows->labels = vs_array_slice(draft->columns[VS_COLUMN_LABELS].array, 0, count);
    rows->spills = vs_array_slice(draft->columns[VS_COLUMN_SPILLS].array, 0, count);
    rows->spilled_codes = vs_array_slice(draft->columns[VS_COLUMN_SPILLED_CODES].array, 0, count);
}

/* Lists the buffers that the store owns, among which some may be NULL, and returns their number. */
static int list_buffers(const vs_store *store, voisin_buffer *buffers[MAX_BUFFERS])
{
    int count = 0;
    for (const vs_column *column = store->columns; column < store->columns + VS_COLUMNS; column++)
        buffers[count++] = column->residence == VS_ON_DEVICE ? column->array.buffer : NULL;
    buffers[count++] = store->rows.screen;
    buffers[count++] = store->rows.origins.buffer;
    buffers[count++] = store->live_set;
    buffers[count++] = store->occupied;
    for (int i = 0; i < store->rows.segment_count; i++)
        buffers[count++] = store->rows.segments[i].buffer;
    for (int i = 0; store->rows.spills.type && i < store->rows.segment_count; i++)
        buffers[count++] = store->rows.segments[i].spilled;
    for (int i = 0; store->rows.graph.degree && i < VS_GRAPH_BUFFERS; i++) {
        buffers[count++] = store->rows.graph.buffers[i];
        buffers[count++] = store->compacted_graph.buffers[i];
    }
    return count;
}

static bool has_buffer(const vs_store *store, const voisin_buffer *buffer)
{
    voisin_buffer *buffers[MAX_BUFFERS];
    for (int i = store ? list_buffers(store, buffers) : 0; i-- > 0;)
        if (buffers[i] == buffer)
            return true;
    return false;
}

void vs_store_drop(const vs_store *draft, voisin_buffer *buffer, voisin_stream *stream)
{
    if (buffer && !has_buffer(draft->base, buffer))
        voisin_buffer_release(buffer, stream);
}

void vs_store_drop_segments(vs_store *draft, int first, voisin_stream *stream)
{
    for (vs_rows *rows = &draft->rows; rows->segment_count > first;) {
        const vs_segment *last = &rows->segments[--rows->segment_count];
        vs_store_drop(draft, last->buffer, stream);
        vs_store_drop(draft, last->spilled, stream);
    }
}

void vs_store_drop_derived(vs_store *draft, voisin_stream *stream)
{
    vs_store_drop_segments(draft, 0, stream);
    vs_store_drop(draft, draft->rows.screen, stream);
    draft->rows.screen = NULL;
    draft->stale |= VS_DERIVED_SCREEN | VS_DERIVED_SEGMENTS;
}

static void free_unshared(const vs_store *store, const vs_store *kept, voisin_stream *stream)
{
    voisin_buffer *buffers[MAX_BUFFERS];
    for (int i = list_buffers(store, buffers); i-- > 0;)
        if (buffers[i] && !has_buffer(kept, buffers[i]))
            voisin_buffer_release(buffers[i], stream);
    if (store->live != kept->live)
        free(store->live);
    if (store->sizes != kept->sizes)
        free(store->sizes);
    if (store->compaction != kept->compaction)
        vs_compaction_free(store->compaction, stream);
}

vs_epoch *vs_store_epoch(const vs_store *store)
{
    vs_epoch *known = store->on_demand->epoch;
    vs_epoch *made = known ? NULL : vs_calloc(1, sizeof *made);
    if (made) {
        made->references = 1;
        if (atomic_compare_exchange_strong(&store->on_demand->epoch, &known, made))
            known = made;
        else
            free(made);
    }
    if (known)
        known->references++;
    return known;
}

void vs_epoch_release(vs_epoch *epoch)
{
    if (epoch && --epoch->references == 0)
        free(epoch);
}

static void free_id_map(const vs_store *store)
{
    if (store->on_demand)
        vs_id_map_free(atomic_exchange(&store->on_demand->id_map, NULL));
}

void vs_store_end_epoch(const vs_store *store)
{
    free_id_map(store);
    vs_epoch *epoch = store->on_demand ? atomic_exchange(&store->on_demand->epoch, NULL) : NULL;
    if (epoch)
        epoch->ended = true;
    vs_epoch_release(epoch);
}

void vs_store_commit(vs_store *store, vs_store *draft, voisin_stream *stream)
{
    if (draft->ends_epoch)
        vs_store_end_epoch(store);
    free_unshared(store, draft, stream);
    free(draft->removed);
    free(draft->graph_undo.records);
    *store = *draft;
    store->graph_undo = (vs_graph_undo){0};
    store->base = NULL;
    store->removed = NULL;
    store->removed_count = store->overwritten = store->ends_epoch = 0;
}

size_t vs_store_screen_bytes(const vs_store *store, const voisin_device *device)
{
    return store->rows.capacity && !store->rows.grid.bits
               ? vs_kernels_of(device)->screen_bytes(device, &store->rows, store->expected_queries)
               : 0;
}

/* Undoes a draft's growing of a buffer in place. The buffer's address may have changed for good. */
static void shrink_back(voisin_buffer *buffer, size_t size, voisin_stream *stream)
{
    if (buffer && buffer->resizable && size && size < buffer->size)
        vs_buffer_resize(buffer, stream, size);
}

void vs_store_roll_back(vs_store *store, vs_store *draft, voisin_stream *stream)
{
    if (draft->removed_count && draft->live == store->live)
        vs_live_flip(store->live, draft->removed, draft->removed_count);
    free(draft->removed);
    vs_graph_roll_back(store, draft);
    free_unshared(draft, store, stream);
    if (draft->overwritten & VS_DERIVED_ID_MAP)
        free_id_map(store);
    if (store->rows.capacity == 0)
        return;
    store->stale |= draft->overwritten & ~(unsigned)VS_DERIVED_ID_MAP;
    for (int c = 0; c < VS_COLUMNS; c++) {
        voisin_array *array = &store->columns[c].array;
        if (array->buffer && array->buffer->resizable && array->offset == 0) {
            shrink_back(array->buffer, (size_t)array->rows * array->stride,
                        vs_column_stream(store, c, stream));
            array->data = array->buffer->address;
        }
    }
    vs_store_resize(store, store->rows.stored.rows);
    if (store->rows.screen)
        shrink_back(store->rows.screen, vs_store_screen_bytes(store, stream->device), stream);
}

void vs_store_clear(vs_store *store, voisin_stream *stream)
{
    vs_store empty = vs_store_emptied(store, store->codec);
    vs_store_commit(store, &empty, stream);
}

size_t vs_store_bytes(const vs_store *store)
{
    voisin_buffer *buffers[MAX_BUFFERS];
    size_t bytes = 0;
    for (int i = list_buffers(store, buffers); i-- > 0;)
        bytes += voisin_buffer_size(buffers[i]);
    return bytes - vs_store_host_bytes(store);
}

size_t vs_store_host_bytes(const vs_store *store)
{
    const vs_graph *graph = &store->rows.graph;
    size_t bytes = vs_store_whole_is_outside(store)
                       ? voisin_buffer_size(store->columns[VS_COLUMN_WHOLE].array.buffer)
                       : 0;
    if (graph->edges && graph->edges->device != store->rows.stored.buffer->device)
        for (int i = 0; i < VS_GRAPH_BUFFERS; i++)
            bytes += voisin_buffer_size(graph->buffers[i]) +
                     voisin_buffer_size(store->compacted_graph.buffers[i]);
    return bytes;
}

voisin_status vs_store_lend(const vs_store *store, voisin_stream *stream)
{
    voisin_buffer *buffers[MAX_BUFFERS];
    return vs_capture_hold(stream, buffers, list_buffers(store, buffers));
}

voisin_status vs_store_unshare(vs_store *store, voisin_stream *stream)
{
    voisin_buffer *buffers[MAX_BUFFERS];
    voisin_status status = VOISIN_OK;
    for (int i = list_buffers(store, buffers); i-- > 0 && status == VOISIN_OK;)
        status = vs_capture_unshare(buffers[i], stream);
    for (vs_column *column = store->columns; column < store->columns + VS_COLUMNS; column++) {
        voisin_array *array = &column->array;
        if (array->data && array->buffer)
            array->data = (char *)array->buffer->address + array->offset;
    }
    vs_store_resize(store, store->rows.stored.rows);
    return status;
}

voisin_status vs_store_fit(const vs_store *draft, voisin_stream *stream, voisin_buffer **buffer,
                           size_t size, bool keep)
{
    voisin_buffer *old = *buffer, *made = NULL;
    bool mapped = old && old->uncharged;
    if (old && old->size == size && !mapped)
        return VOISIN_OK;
    if (old && size && old->resizable && (keep || !mapped))
        return vs_buffer_resize(old, stream, size);
    if (!keep || !size) {
        vs_store_drop(draft, old, stream);
        *buffer = old = NULL;
    }
    /* A small index may never grow, and the heap has memory that needs no page faults. */
    bool may_grow = draft->on_demand && (old || !draft->rows.blank_screen);
    if (size)
        VS_TRY((may_grow ? vs_buffer_growable : vs_buffer_pooled)(stream, size, &made));
    size_t kept = old ? VS_MIN(old->size, size) : 0;
    voisin_status status = kept ? voisin_buffer_copy(stream, (voisin_range){made, 0, kept},
                                                     (voisin_range){old, 0, kept})
                                : VOISIN_OK;
    /* Outside a draft nothing could undo the copy's failure, so the old buffer stays until then. */
    if (kept && !draft->base)
        status = vs_stream_finish(stream, status);
    vs_store_drop(draft, status == VOISIN_OK ? old : made, stream);
    *buffer = status == VOISIN_OK ? made : old;
    return status;
}

static bool belongs_on_disk(const vs_store *store, int column)
{
    return column == VS_COLUMN_WHOLE && store->whole_on_disk;
}

/* Replaces a column with a copy of any rows that it has, packed, in memory or a file of its own. */
static voisin_status copy_column(vs_store *draft, voisin_stream *stream, int column,
                                 int64_t capacity)
{
    voisin_array *array = &draft->columns[column].array;
    voisin_buffer *made = NULL;
    size_t size = vs_size_mul((size_t)capacity, array->stride);
    VS_TRY(belongs_on_disk(draft, column) ? vs_buffer_on_disk(stream->device, size, &made)
                                          : vs_store_fit(draft, stream, &made, size, false));
    int64_t count = array->buffer ? draft->rows.stored.rows : 0;
    voisin_array copy = vs_array_at(made, 0, array->type, capacity, array->cols);
    voisin_status status = vs_stream_finish(
        stream, vs_rows_deliver(stream, (vs_move){.from = vs_array_slice(*array, 0, count)},
                                vs_operand_own(vs_array_slice(copy, 0, count))));
    vs_store_drop(draft, status == VOISIN_OK ? array->buffer : made, stream);
    *array = status == VOISIN_OK ? copy : *array;
    return status;
}

bool vs_store_is_inherited(const vs_store *store)
{
    const voisin_buffer *whole = store->columns[VS_COLUMN_WHOLE].array.buffer;
    return whole && whole->temp && !vs_buffer_is_own_file(whole);
}

size_t vs_store_mapped_bytes(const vs_store *store)
{
    size_t bytes = 0;
    for (int c = 0; c < VS_COLUMNS; c++) {
        const voisin_buffer *buffer = store->columns[c].array.buffer;
        bytes += buffer && !buffer->temp ? buffer->uncharged : 0;
    }
    return bytes;
}

voisin_status vs_store_unmap(vs_store *store, voisin_stream *stream)
{
    for (int c = 0; c < VS_COLUMNS; c++) {
        voisin_array *array = &store->columns[c].array;
        if (array->buffer && array->buffer->uncharged)
            VS_TRY(copy_column(store, vs_column_stream(store, c, stream), c, array->rows));
        vs_store_resize(store, store->rows.stored.rows);
    }
    return VOISIN_OK;
}

voisin_status vs_store_fit_column(vs_store *draft, voisin_stream *stream, int column,
                                  int64_t capacity)
{
    voisin_array *array = &draft->columns[column].array;
    if (!array->type)
        return VOISIN_OK;
    stream = vs_column_stream(draft, column, stream);
    if ((array->buffer && array->buffer->gaps) ||
        (belongs_on_disk(draft, column) && capacity && !vs_buffer_is_own_file(array->buffer)))
        return copy_column(draft, stream, column, capacity);
    VS_TRY(vs_store_fit(draft, stream, &array->buffer, vs_size_mul((size_t)capacity, array->stride),
                        true));
    array->data = voisin_buffer_address(array->buffer);
    array->rows = capacity;
    return VOISIN_OK;
}

static voisin_status fit_screen(vs_store *draft, voisin_stream *stream)
{
    size_t bytes = vs_store_screen_bytes(draft, stream->device);
    voisin_buffer **screen = &draft->rows.screen;
    if (!bytes != !*screen)
        draft->stale |= VS_DERIVED_SCREEN | VS_DERIVED_SEGMENTS;
    else if (bytes != voisin_buffer_size(*screen) && !vs_kernels_of(stream->device)->screen_extends)
        draft->stale |= VS_DERIVED_SCREEN;
    bool keep = !(draft->stale & VS_DERIVED_SCREEN) && !draft->rows.blank_screen;
    return vs_store_fit(draft, stream, screen, bytes, keep);
}

voisin_status vs_store_update_screen(vs_store *draft, voisin_stream *stream, int64_t first)
{
    vs_rows *rows = &draft->rows;
    VS_TRY(fit_screen(draft, stream));
    first = draft->stale & VS_DERIVED_SCREEN ? 0 : first;
    if (rows->screen && !rows->blank_screen && first < rows->stored.rows) {
        const vs_kernels *kernels = vs_kernels_of(stream->device);
        /* A search of lists reaches only the rows in them, so later rows in the screen do no harm.
         */
        if (has_buffer(draft->base, rows->screen) && (first == 0 || !rows->labels.type))
            draft->overwritten |= VS_DERIVED_SCREEN;
        /* Such a screen's segments hold rows that were quantised with its centre and scale. */
        if (first == 0 && kernels->screen_extends) {
            draft->stale |= VS_DERIVED_SEGMENTS;
            draft->overwritten |= draft->overwritten & VS_DERIVED_SCREEN ? VS_DERIVED_SEGMENTS : 0;
        }
        VS_TRY(kernels->update_screen(stream, rows, first));
    }
    if (rows->screen && first == 0 && rows->stored.rows)
        draft->fitted = rows->stored.rows;
    draft->stale &= ~(unsigned)VS_DERIVED_SCREEN;
    return VOISIN_OK;
}

static voisin_status convert(vs_store *draft, voisin_stream *stream, const vs_codec *codec,
                             int64_t capacity)
{
    int column = codec->whole ? VS_COLUMN_WHOLE : VS_COLUMN_CODES;
    voisin_array *values = &draft->columns[column].array;
    voisin_array old = vs_array_slice(*values, 0, draft->rows.stored.rows);
    *values = vs_array_shape(codec->real, old.cols);
    draft->codec = codec;
    vs_store_drop_derived(draft, stream);
    voisin_status status = vs_store_fit_column(draft, stream, column, capacity);
    if (status == VOISIN_OK)
        status = vs_rows_deliver(vs_column_stream(draft, column, stream), (vs_move){.from = old},
                                 vs_operand_own(vs_array_slice(*values, 0, old.rows)));
    vs_store_drop(draft, old.buffer, stream);
    return status;
}

voisin_status vs_store_reserve(vs_store *draft, voisin_stream *stream, const vs_codec *codec,
                               int64_t capacity)
{
    if (codec != draft->codec)
        VS_TRY(convert(draft, stream, codec, capacity));
    for (int c = 0; c < VS_COLUMNS; c++)
        VS_TRY(vs_store_fit_column(draft, stream, c, capacity));
    vs_store_resize(draft, draft->rows.stored.rows);
    if (draft->live && draft->live->words <= capacity / 32) {
        vs_live *larger = vs_live_copy(draft->live, capacity);
        if (!larger)
            return VOISIN_ERROR_MEMORY;
        if (!draft->base || draft->live != draft->base->live)
            free(draft->live);
        draft->live = larger;
        VS_TRY(vs_store_upload_live(draft, stream));
    }
    return fit_screen(draft, stream);
}

vs_coding vs_store_coding(const vs_store *store, int64_t first, int64_t count)
{
    const vs_rows *rows = &store->rows;
    vs_coding coding = {vs_array_slice(rows->stored, first, count), .grid = rows->grid,
                        .metric = rows->metric, .pq = rows->pq};
    bool packed = vs_codec_is_packed(store->codec);
    if (rows->residual || packed) {
        coding.labels = vs_array_slice(rows->labels, first, count);
        coding.centroids = packed ? rows->centroids->origins : rows->centroids->stored;
    }
    return coding;
}
