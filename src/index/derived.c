/* Computing, for a file, what a CPU derives from an index's rows: the screen, and one segment over
 * all the rows. The result is what an ordinary load of that file would build on this machine.
 *
 * The work is done on a CPU device of its own, so it takes nothing from the index's budget. Panels
 * are quantised a batch at a time. A segment is built whole: that needs 8 bytes for each row of an
 * IVF index, and for a tree the points and the tree. */
#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "index/kind.h"
#include "kernels/cpu/graph.h"
#include "kernels/cpu/saved.h"

struct vs_deriver {
    vs_snapshot *snapshot;
    const vs_metadata *metadata;
    voisin_device *cpu;
    voisin_stream *stream;
    vs_rows centroids;
    /* The shape of the whole index, with no columns. Its screen, if any, is only the header. */
    vs_rows rows;
    const vs_segmenter *segmenter;
    size_t screen_bytes, segment_bytes;

    vs_bytes_consumer *consumer;
    void *context;
    size_t left; /* Of the section that is being given to the consumer. */
};

uint64_t vs_derived_layout(const voisin_device *cpu, vs_section section)
{
    if (section == VS_SECTION_SKETCHES)
        return VS_SKETCH_VERSION;
    return section == VS_SECTION_TREE ? VS_TREE_VERSION : vs_screen_layout(cpu);
}

/* Padding goes into the file too, so it must be zero. */
static voisin_status create_zeroed(voisin_stream *stream, size_t size, voisin_buffer **out)
{
    VS_TRY(vs_buffer_pooled(stream, size, out));
    memset((*out)->address, 0, size);
    return VOISIN_OK;
}

static voisin_status find_sizes(vs_deriver *deriver)
{
    const vs_metadata *metadata = deriver->metadata;
    const vs_kind *kind = metadata->kind;
    if (vs_codec_is_packed(metadata->codec)) /* Their lists are small, and quick to build. */
        return VOISIN_OK;
    vs_store store = vs_store_empty(metadata->metric, metadata->codec, metadata->dim,
                                    kind->has_lists ? &deriver->centroids : NULL);
    store.rows.residual = metadata->residual;
    store.columns[VS_COLUMN_CODES].array.rows = metadata->count;
    if (!metadata->positional)
        store.columns[VS_COLUMN_IDS].array = vs_column_shape(metadata, VS_COLUMN_IDS);
    vs_store_resize(&store, metadata->count);
    deriver->segmenter = kind->segmenter ? kind->segmenter(&store, deriver->cpu) : NULL;

    vs_rows *rows = &deriver->rows;
    *rows = store.rows;
    deriver->screen_bytes = vs_cpu_screen_bytes(deriver->cpu, rows, store.expected_queries);
    if (deriver->screen_bytes)
        VS_TRY(create_zeroed(deriver->stream, vs_screen_header_bytes(rows), &rows->screen));
    size_t scratch = 0;
    if (deriver->segmenter)
        deriver->segment_bytes =
            deriver->segmenter->bytes(deriver->cpu, rows, metadata->count, &scratch);
    return VOISIN_OK;
}

voisin_status vs_deriver_open(vs_snapshot *snapshot, const vs_metadata *metadata,
                              const void *centroids, int threads, vs_deriver **out)
{
    vs_deriver *deriver = *out = vs_calloc(1, sizeof *deriver);
    if (!deriver)
        return VOISIN_ERROR_MEMORY;
    deriver->snapshot = snapshot;
    deriver->metadata = metadata;
    VS_TRY(voisin_device_open("cpu", &(voisin_device_params){.threads = threads}, &deriver->cpu));
    VS_TRY(voisin_stream_create(deriver->cpu, &deriver->stream));
    deriver->centroids.stored = vs_operand_host(deriver->cpu, metadata->codec->real, centroids,
                                                metadata->lists, metadata->dim)
                                    .array;
    return find_sizes(deriver);
}

void vs_deriver_close(vs_deriver *deriver)
{
    if (!deriver)
        return;
    voisin_buffer_release(deriver->rows.screen, NULL);
    voisin_stream_release(deriver->stream);
    voisin_device_release(deriver->cpu);
    free(deriver);
}

size_t vs_deriver_size(const vs_deriver *deriver, vs_section section, uint64_t *layout)
{
    *layout = vs_derived_layout(deriver->cpu, section);
    if (section == VS_SECTION_SPILLED_LISTS)
        return deriver->metadata->spilled ? deriver->segment_bytes : 0;
    if (!(deriver->metadata->kind->sections >> section & 1))
        return 0;
    if (section == VS_SECTION_SKETCHES)
        return vs_sketch_bytes(deriver->metadata->metric, deriver->metadata->dim,
                               deriver->metadata->count);
    return section == VS_SECTION_SCREEN ? deriver->screen_bytes : deriver->segment_bytes;
}

static voisin_status emit(vs_deriver *deriver, void *bytes, size_t size)
{
    deriver->left -= size;
    return deriver->consumer(deriver->context, bytes, size);
}

/* The records, as the kernels see rows. */
static vs_rows rows_of(const vs_deriver *deriver, const vs_records *records)
{
    vs_rows rows = deriver->rows;
    rows.stored.rows = rows.ids.rows = rows.labels.rows = records->count;
    rows.stored.data = records->rows;
    rows.ids.data = records->ids;
    rows.labels.data = records->lists;
    return rows;
}

/* Reads evenly spaced rows. The caller frees them, even after a failure. */
static voisin_status read_sample(const vs_deriver *deriver, int64_t most, vs_records *sample)
{
    const vs_metadata *metadata = deriver->metadata;
    VS_TRY(vs_records_create(sample, metadata, VS_MIN(metadata->count, most)));
    int32_t positions[VS_MAX(VS_SCREEN_SAMPLES, VS_SKETCH_SAMPLES)];
    for (int64_t i = 0; i < sample->count; i++)
        positions[i] = (int32_t)(metadata->count * i / sample->count);
    return vs_snapshot_read(deriver->snapshot, positions, 0, sample);
}

static voisin_status emit_header(vs_deriver *deriver)
{
    vs_records sample = {0};
    voisin_status status =
        read_sample(deriver, vs_screen_samples(deriver->metadata->count), &sample);
    if (status == VOISIN_OK) {
        vs_rows rows = rows_of(deriver, &sample);
        vs_screen_fit(deriver->cpu, &rows, sample.count);
        status = emit(deriver, rows.screen->address, rows.screen->size);
    }
    free(sample.rows);
    return status;
}

/* Quantises the rows at the positions in `order` or, if that is NULL, all the rows in turn. */
static voisin_status emit_panels(vs_deriver *deriver, const int32_t *order)
{
    const vs_metadata *metadata = deriver->metadata;
    int64_t step = vs_round_up(vs_records_step(metadata), VS_PANEL_ROWS);
    size_t panel_bytes = vs_panel_bytes(vs_round_up(metadata->dim, VS_STEP));
    vs_records batch;
    VS_TRY(vs_records_create(&batch, metadata, step));
    batch.ids = NULL;
    batch.spills = NULL;
    batch.lists = metadata->residual ? batch.lists : NULL;
    vs_panel *panels = vs_alloc_aligned((size_t)(step / VS_PANEL_ROWS) * panel_bytes);
    voisin_status status = panels ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < metadata->count && status == VOISIN_OK; first += step) {
        batch.count = VS_MIN(step, metadata->count - first);
        status = order ? vs_snapshot_read(deriver->snapshot, order + first, 0, &batch)
                       : vs_snapshot_read(deriver->snapshot, NULL, first, &batch);
        if (status != VOISIN_OK)
            break;
        vs_rows rows = rows_of(deriver, &batch);
        vs_screen_quantise(deriver->cpu, &rows, (vs_row_range){NULL, panels, 0, batch.count});
        status = emit(deriver, panels, (size_t)vs_div_up(batch.count, VS_PANEL_ROWS) * panel_bytes);
    }
    free(panels);
    free(batch.rows);
    return status;
}

/* Allocates and reads one whole column, a step at a time so that the index's device needs little.
 */
static voisin_status read_column(const vs_deriver *deriver, int column, vs_records *all)
{
    const vs_metadata *metadata = deriver->metadata;
    size_t stride = vs_column_shape(metadata, column).stride;
    char *values = all->columns[column] = vs_realloc(NULL, (size_t)all->count, stride);
    if (!values)
        return VOISIN_ERROR_MEMORY;
    vs_records part = {0};
    for (int64_t first = 0; first < all->count; first += part.count) {
        part.count = VS_MIN(vs_records_step(metadata), all->count - first);
        part.columns[column] = values + (size_t)first * stride;
        VS_TRY(vs_snapshot_read(deriver->snapshot, NULL, first, &part));
    }
    return VOISIN_OK;
}

/* Builds the segment as if there were no screen. That leaves out only the panels at its end. */
static voisin_status build_segment(const vs_deriver *deriver, bool spilled, vs_records *all,
                                   vs_segment *segment)
{
    const vs_metadata *metadata = deriver->metadata;
    bool has_lists = metadata->kind->has_lists;
    int labels = spilled ? VS_COLUMN_SPILLS : VS_COLUMN_LABELS;
    VS_TRY(read_column(deriver, has_lists ? labels : VS_COLUMN_CODES, all));
    if (!has_lists && !metadata->positional)
        VS_TRY(read_column(deriver, VS_COLUMN_IDS, all));
    vs_rows rows = rows_of(deriver, all);
    rows.labels.data = all->columns[labels];
    rows.screen = NULL;
    size_t scratch_bytes = 0;
    size_t bytes = deriver->segmenter->bytes(deriver->cpu, &rows, all->count, &scratch_bytes);
    VS_TRY(create_zeroed(deriver->stream, bytes, &segment->buffer));
    voisin_buffer *scratch = NULL;
    VS_TRY(vs_buffer_pooled(deriver->stream, scratch_bytes, &scratch));
    voisin_status status =
        deriver->segmenter->build(deriver->stream, &rows, segment, vs_range_all(scratch));
    voisin_buffer_release(scratch, NULL);
    return status;
}

static voisin_status emit_segment(vs_deriver *deriver, bool spilled)
{
    vs_records all = {.count = deriver->metadata->count};
    vs_segment segment = {.count = all.count};
    voisin_status status = build_segment(deriver, spilled, &all, &segment);
    for (int column = 0; column < VS_COLUMNS; column++)
        free(all.columns[column]);
    if (status == VOISIN_OK)
        status = emit(deriver, segment.buffer->address, segment.buffer->size);
    if (status == VOISIN_OK && deriver->rows.screen)
        status = emit_panels(deriver, vs_lists_order(&deriver->rows, &segment));
    voisin_buffer_release(segment.buffer, NULL);
    return status;
}

/* `memory` has space for the header, a batch's sketches and the threads' scratch. */
static voisin_status sketch_batches(vs_deriver *deriver, vs_records batch, uint8_t *memory)
{
    const vs_metadata *metadata = deriver->metadata;
    size_t header = vs_sketch_header_bytes(metadata->dim), stride = vs_sketch_stride(metadata->dim);
    uint8_t *scratch =
        memory + vs_sketch_bytes(deriver->metadata->metric, metadata->dim, batch.count);
    vs_records sample = {0};
    voisin_status status = read_sample(deriver, VS_SKETCH_SAMPLES, &sample);
    if (status == VOISIN_OK) {
        vs_rows rows = rows_of(deriver, &sample);
        vs_float_mode callers;
        vs_float_mode_enter(&callers);
        vs_sketch_fit(&rows, memory, scratch);
        vs_float_mode_leave(&callers);
    }
    free(sample.rows);
    VS_TRY(status == VOISIN_OK ? emit(deriver, memory, header) : status);
    batch.ids = NULL;
    for (int64_t first = 0; first < metadata->count; first += batch.count) {
        batch.count = VS_MIN(batch.count, metadata->count - first);
        VS_TRY(vs_snapshot_read(deriver->snapshot, NULL, first, &batch));
        vs_rows rows = rows_of(deriver, &batch);
        vs_sketch_rows(deriver->cpu, &rows, 0, memory, memory + header, scratch);
        VS_TRY(emit(deriver, memory + header, (size_t)batch.count * stride));
    }
    return VOISIN_OK;
}

static voisin_status emit_sketches(vs_deriver *deriver)
{
    int64_t dim = deriver->metadata->dim;
    size_t threads = (size_t)vs_pool_threads(vs_cpu_pool(deriver->cpu));
    vs_records batch;
    VS_TRY(vs_records_create(&batch, deriver->metadata,
                             vs_round_up(vs_records_step(deriver->metadata), 2)));
    uint8_t *memory =
        vs_alloc_aligned(vs_sketch_bytes(deriver->metadata->metric, dim, batch.count) +
                         threads * vs_sketch_scratch(dim));
    voisin_status status = memory ? sketch_batches(deriver, batch, memory) : VOISIN_ERROR_MEMORY;
    free(memory);
    free(batch.rows);
    return status;
}

voisin_status vs_deriver_run(vs_deriver *deriver, vs_section section, vs_bytes_consumer *consumer,
                             void *context)
{
    deriver->consumer = consumer;
    deriver->context = context;
    if (section == VS_SECTION_SKETCHES)
        return emit_sketches(deriver);
    bool is_screen = section == VS_SECTION_SCREEN;
    deriver->left = is_screen ? deriver->screen_bytes : deriver->segment_bytes;
    VS_TRY(is_screen ? emit_header(deriver)
                     : emit_segment(deriver, section == VS_SECTION_SPILLED_LISTS));
    if (is_screen && !deriver->metadata->kind->has_lists)
        VS_TRY(emit_panels(deriver, NULL));
    /* A segment's size is rounded up after its panels. */
    char zeros[VS_ALIGNMENT] = "";
    while (deriver->left > 0)
        VS_TRY(emit(deriver, zeros, VS_MIN(deriver->left, sizeof zeros)));
    return VOISIN_OK;
}
