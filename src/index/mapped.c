/* Making an index whose memory is mapped from a file. Its store is an ordinary one with no spare
 * capacity, so a change that adds rows must first grow or copy the buffers, and never writes to the
 * file.
 *
 * Most of the file is not read, and may be damaged. So what a search uses as an address or a loop
 * bound is checked here, and the CPU's kernels put up with any bits in the rows and the panels. */
#include "base/checked.h"
#include "index/graph/graph.h"
#include "index/index.h"
#include "kernels/cpu/graph.h"
#include "kernels/cpu/saved.h"

static voisin_buffer *take(voisin_buffer **section)
{
    voisin_buffer *buffer = *section;
    *section = NULL;
    return buffer;
}

/* A column that belongs on a GPU is copied there. */
static voisin_status take_column(vs_store *draft, voisin_stream *stream, int column,
                                 voisin_array shape, int64_t count, voisin_buffer **section)
{
    voisin_array *array = &draft->columns[column].array;
    if (!*section)
        return VOISIN_OK;
    if ((*section)->device == vs_column_stream(draft, column, stream)->device) {
        *array = vs_array_at(take(section), 0, shape.type, count, shape.cols);
        return VOISIN_OK;
    }
    *array = shape;
    VS_TRY(vs_store_fit_column(draft, stream, column, count));
    return vs_array_write(stream, *array, (*section)->address);
}

/* The centroids' own screen is always derived. It is small, and an add relies on it to give every
 * row a list. */
static voisin_status take_centroids(vs_member *member, const vs_metadata *metadata,
                                    voisin_buffer **section)
{
    VS_TRY(vs_centroids_check((*section)->address, metadata));
    int64_t lists = metadata->lists, rows = vs_trained_rows(metadata);
    vs_operand all = vs_operand_host(member->device, metadata->codec->real, (*section)->address,
                                     rows, metadata->dim);
    vs_store draft = vs_store_emptied(&member->centroids, vs_codec_flat(metadata->codec->real));
    voisin_status status =
        take_column(&draft, member->stream, VS_COLUMN_CODES,
                    vs_codec_shape(draft.codec, metadata->dim), metadata->lists, section);
    vs_store_resize(&draft, metadata->lists);
    if (status == VOISIN_OK)
        status = vs_draft_finish(&draft, member->stream);
    if (status == VOISIN_OK)
        status =
            vs_member_prepare_centroids(member, &draft, vs_operand_slice(all, lists, rows - lists));
    return vs_draft_end(&member->centroids, &draft, member->stream, status);
}

/* Takes the file's screen and segment, if it has just what this device would derive. Sets `*taken`
 * to whether it did. */
static voisin_status take_derived(vs_member *member, voisin_buffer *sections[VS_SECTIONS],
                                  bool *taken)
{
    vs_store *draft = &member->draft;
    const vs_kind *kind = draft->kind;
    /* Files have no wide trees, so such an index is scanned until it is changed. */
    bool unsaved = kind->segments_copy_rows && !(kind->sections & VS_HAS(TREE));
    const vs_segmenter *segmenter =
        kind->segmenter && !unsaved ? kind->segmenter(draft, member->device) : NULL;
    voisin_buffer **saved = &sections[kind->has_lists ? VS_SECTION_LISTS : VS_SECTION_TREE];
    vs_rows rows = draft->rows;
    rows.screen = sections[VS_SECTION_SCREEN];
    vs_segment segment = {*saved, 0, rows.stored.rows, sections[VS_SECTION_SPILLED_LISTS]};
    vs_segment spilled = vs_spilled_segment(&segment);
    size_t scratch = 0;
    *taken = voisin_buffer_size(rows.screen) ==
                 vs_cpu_screen_bytes(member->device, &rows, draft->expected_queries) &&
             voisin_buffer_size(*saved) ==
                 (segmenter ? segmenter->bytes(member->device, &rows, segment.count, &scratch) : 0);
    *taken &= !rows.spills.type || voisin_buffer_size(spilled.buffer) == voisin_buffer_size(*saved);
    if (!*taken)
        return VOISIN_OK;
    if (segmenter && !(kind->has_lists ? vs_lists_are_safe : vs_tree_is_safe)(&rows, &segment))
        return vs_fail(VOISIN_ERROR_INVALID, "its section '%s' does not fit its rows",
                       kind->has_lists ? "lists" : "tree");
    if (spilled.buffer && !vs_lists_are_safe(&rows, &spilled))
        return vs_fail(VOISIN_ERROR_INVALID, "its section 'spilled lists' does not fit its rows");
    take(&sections[VS_SECTION_SPILLED_LISTS]);
    draft->rows.screen = take(&sections[VS_SECTION_SCREEN]);
    if (take(saved))
        draft->rows.segments[draft->rows.segment_count++] = segment;
    return kind->update ? kind->update(draft, member->stream, 0) : VOISIN_OK;
}

/* The memory for deriving a screen, or a tree. */
static size_t private_bytes(const vs_store *draft, const voisin_device *device)
{
    const voisin_array *stored = &draft->rows.stored;
    const vs_segmenter *segmenter =
        draft->kind->segmenter ? draft->kind->segmenter(draft, device) : NULL;
    size_t scratch = 0;
    size_t bytes = segmenter ? segmenter->bytes(device, &draft->rows, stored->rows, &scratch) : 0;
    if (!draft->rows.grid.bits &&
        vs_cpu_screen_bytes(device, &draft->rows, draft->expected_queries))
        bytes += (size_t)vs_div_up(stored->rows, VS_PANEL_ROWS) *
                 vs_panel_bytes(vs_round_up(stored->cols, VS_STEP));
    return (draft->rows.spills.type ? 2 : 1) * bytes + scratch;
}

/* Rows whose screen or tree would take much of the memory go without, and are scanned whole. */
static voisin_status derive_privately(vs_member *member)
{
    vs_store *draft = &member->draft;
    if (!vs_member_can_spare(member, private_bytes(draft, member->device)))
        draft->expected_queries = 0;
    return vs_draft_finish(draft, member->stream);
}

/* Files have nothing that is derived from packed codes. The CPU's lists have a second copy of the
 * codes only if that can be spared. */
static voisin_status derive_from_codes(vs_member *member)
{
    vs_store *draft = &member->draft;
    draft->rows.copies_codes &= member->device->info.kind == VOISIN_DEVICE_CPU &&
                                vs_member_can_spare(member, private_bytes(draft, member->device));
    voisin_status status = vs_draft_finish(draft, member->stream);
    if (status != VOISIN_ERROR_MEMORY || !draft->rows.copies_codes)
        return status;
    draft->rows.copies_codes = false;
    return vs_draft_finish(draft, member->stream);
}

static voisin_status take_rows(vs_member *member, const vs_metadata *metadata,
                               voisin_buffer *sections[VS_SECTIONS])
{
    static const vs_section holding[VS_COLUMNS] = {
        [VS_COLUMN_CODES] = VS_SECTION_CODES,
        [VS_COLUMN_IDS] = VS_SECTION_IDS,
        [VS_COLUMN_LABELS] = VS_SECTION_LABELS,
        [VS_COLUMN_WHOLE] = VS_SECTION_WHOLE,
        [VS_COLUMN_SPILLS] = VS_SECTION_SPILLS,
        [VS_COLUMN_SPILLED_CODES] = VS_SECTION_SPILLED_CODES};
    vs_store *draft = &member->draft;
    vs_records labels = {.count = metadata->count,
                         .lists = voisin_buffer_address(sections[VS_SECTION_LABELS]),
                         .spills = voisin_buffer_address(sections[VS_SECTION_SPILLS])};
    VS_TRY(vs_records_check(&labels, metadata, 0, NULL));
    for (int column = 0; column < VS_COLUMNS; column++)
        VS_TRY(take_column(draft, member->stream, column, vs_column_shape(metadata, column),
                           metadata->count, &sections[holding[column]]));
    vs_store_resize(draft, metadata->count);
    VS_TRY(vs_graph_map(draft, member->stream, sections));
    if (vs_codec_is_packed(draft->codec))
        return derive_from_codes(member);
    bool taken = false;
    VS_TRY(take_derived(member, sections, &taken));
    if (!taken)
        return derive_privately(member);
    /* Extending a graph that has all it needs would only make its sections writable. */
    const vs_graph *graph = &draft->rows.graph;
    bool sketched =
        graph->sketches || !vs_sketch_bytes(metadata->metric, metadata->dim, metadata->count);
    return vs_store_is_linked(draft) && sketched ? VOISIN_OK
                                                 : vs_draft_extend(draft, member->stream);
}

static voisin_status fill_index(voisin_index *index, const vs_metadata *saved,
                                voisin_buffer *sections[VS_SECTIONS])
{
    vs_metadata *metadata = &index->metadata;
    if (sections[VS_SECTION_CENTROIDS]) {
        VS_TRY(take_centroids(index->members, saved, &sections[VS_SECTION_CENTROIDS]));
        metadata->trained = true;
    }
    bool builds_graph = saved->kind->has_graph && !sections[VS_SECTION_EDGES];
    if (saved->count > 0)
        VS_TRY(vs_member_commit(index->members, take_rows(index->members, saved, sections)));
    metadata->count = saved->count;
    metadata->next_id = VS_MAX(saved->next_id, saved->count);
    metadata->positional = saved->positional;
    metadata->recall = builds_graph ? (vs_recall){0} : saved->recall;
    vs_recall recall;
    VS_TRY(vs_index_measure(index, metadata->count, 0, &(vs_progress){0}, &recall));
    metadata->recall = recall;
    return VOISIN_OK;
}

voisin_status vs_index_from_sections(voisin_device *device, const vs_metadata *metadata,
                                     voisin_buffer *sections[VS_SECTIONS], size_t scratch_bytes,
                                     voisin_index **out)
{
    voisin_index *index = NULL;
    vs_metadata settings = *metadata;
    settings.whole_on_host |= device->info.kind != VOISIN_DEVICE_CPU && sections[VS_SECTION_WHOLE];
    VS_TRY(vs_index_create(device, &settings, scratch_bytes, &index));
    voisin_status status = vs_change_begin(index, NULL);
    if (status == VOISIN_OK) {
        status = fill_index(index, metadata, sections);
        vs_change_end(index, NULL);
    }
    if (status == VOISIN_OK)
        *out = index;
    else
        voisin_index_release(index);
    return status;
}
