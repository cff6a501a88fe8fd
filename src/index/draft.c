/* Appending to a store's rows and renumbering them, and keeping what is derived from them up to
 * date. That is the screen, which is a quantised copy of the rows, and the segments, which are
 * trees or IVF lists over runs of rows. */
#include "index/draft.h"

#include "base/checked.h"
#include "cluster/assigner.h"
#include "index/postponed.h"
#include "index/spill.h"
#include "runtime/stream.h"
#include "search/coarse.h"
#include "search/segments.h"

/* Storing one element of a row, and quantising it for the screen, takes about as long as this many
 * multiplications in a search. */
#define STORE_WORK 256
#define FEWEST_SPARE_ROWS 64 /* Unless it has fewer rows than that. */
/* A large stage holds at most this share of the rows that are added. */
#define LARGE_STAGE_SHARE 16

static const vs_segmenter *segmenter_of(const vs_store *store, const voisin_device *device)
{
    return store->kind->segmenter ? store->kind->segmenter(store, device) : NULL;
}

/* Brings the segments and the sizes of lists up to date from row `first` on, or wholly if stale. */
static voisin_status organise(vs_store *draft, voisin_stream *stream, const vs_segmenter *segmenter,
                              int64_t first)
{
    if (segmenter)
        VS_TRY(vs_segments_extend(draft, stream, segmenter));
    if (draft->stale & VS_DERIVED_COUNTS) {
        VS_TRY(vs_store_upload_live(draft, stream));
        first = 0;
    }
    return draft->kind->update && first < draft->rows.stored.rows
               ? draft->kind->update(draft, stream, first)
               : VOISIN_OK;
}

/* Brings all that is derived up to date: for the rows from `first` on, and whatever is stale. */
static voisin_status derive(vs_store *draft, voisin_stream *stream, int64_t first)
{
    if (draft->filling)
        return VOISIN_OK;
    voisin_status status = vs_update_best_screen(draft, stream, first);
    if (status == VOISIN_OK && draft->rows.stored.rows)
        status = organise(draft, stream, segmenter_of(draft, stream->device), first);
    return status;
}

/* Waits for a draft's work. `stale` is cleared only now, since any of that work may yet fail. */
static voisin_status complete(vs_store *draft, voisin_stream *stream, voisin_status status)
{
    VS_TRY(vs_stream_finish(stream, status));
    draft->stale = 0;
    return VOISIN_OK;
}

typedef struct appending {
    const vs_addition *addition;
    const vs_store *draft;
    voisin_stream *stream;
    int64_t first;            /* The store's row that the addition starts at. */
    voisin_array stage;       /* For a lossy codec: float32 rows that are yet to be encoded. */
    voisin_array whole_stage; /* For lossy whole rows: their codes, on the way to their column. */
    vs_assigner assigner;
} appending;

static voisin_status write_whole(const appending *work, int64_t first, vs_operand rows)
{
    voisin_array to = vs_array_slice(work->draft->columns[VS_COLUMN_WHOLE].array,
                                     work->first + first, rows.array.rows);
    return vs_operand_copy(work->stream, vs_operand_for(work->stream->device, vs_operand_own(to)),
                           rows);
}

/* Leaves the rows as they are stored, so that their codes' bound holds for those. */
static voisin_status put_whole(const appending *work, int64_t first, voisin_array rows)
{
    const vs_codec *codec = work->draft->codec->whole;
    vs_coding coding = {.codes =
                            codec->encode ? vs_array_slice(work->whole_stage, 0, rows.rows) : rows};
    if (codec->encode) {
        VS_TRY(codec->encode(work->stream, rows, coding, work->addition->number + first));
        VS_TRY(codec->decode(work->stream, coding, (voisin_array){0}, vs_operand_own(rows)));
    }
    return write_whole(work, first, vs_operand_own(coding.codes));
}

/* Encoding overwrites its rows, so this encodes a copy. `coding` is that for their first lists. */
static voisin_status encode_spilled(const appending *work, voisin_array rows, vs_coding coding,
                                    int64_t first)
{
    const vs_rows *all = &work->draft->rows;
    coding.codes = vs_array_slice(all->spilled_codes, work->first + first, rows.rows);
    coding.labels = vs_array_slice(all->spills, work->first + first, rows.rows);
    voisin_array copy;
    VS_TRY(vs_array_create(work->stream, rows.type, rows.rows, rows.cols, &copy));
    voisin_status status =
        vs_operand_copy(work->stream, vs_operand_own(copy), vs_operand_own(rows));
    if (status == VOISIN_OK)
        status =
            work->draft->codec->encode(work->stream, copy, coding, work->addition->number + first);
    voisin_buffer_release(copy.buffer, work->stream);
    return status;
}

static voisin_status put_labels(appending *work, int64_t first, voisin_array points)
{
    const vs_rows *rows = &work->draft->rows;
    vs_assign assign = {.centroids = rows->centroids,
                        .points = points,
                        .labels = vs_array_slice(rows->labels, work->first + first, points.rows)};
    if (!rows->spills.type)
        return vs_assigner_run(&work->assigner, work->stream, assign);
    voisin_array spills = vs_array_slice(rows->spills, work->first + first, points.rows);
    return vs_spill_assign(work->stream, rows->centroids, points, vs_operand_own(assign.labels),
                           vs_operand_own(spills), work->addition->scratch_limit);
}

/* Converts, checks, labels and encodes some rows of the addition. */
static voisin_status put_step(appending *work, int64_t first, int64_t count)
{
    const vs_store *draft = work->draft;
    vs_coding coding = vs_store_coding(draft, work->first + first, count);
    voisin_array real = work->stage.type ? vs_array_slice(work->stage, 0, count) : coding.codes;
    int64_t number = work->addition->number + first;
    VS_TRY(vs_rows_store(work->stream, vs_operand_slice(work->addition->rows, first, count), &real,
                         number));
    if (draft->codec->whole)
        VS_TRY(put_whole(work, first, real));
    if (draft->kind->has_lists)
        VS_TRY(put_labels(work, first, real));
    if (!draft->codec->encode)
        return VOISIN_OK;
    if (draft->rows.spilled_codes.type)
        VS_TRY(encode_spilled(work, real, coding, first));
    return draft->codec->encode(work->stream, real, coding, number);
}

/* Rows are added a step at a time. A step's rows must fit the staging array, if there is one, and
 * must be few enough for frequent progress reports. */
static int64_t rows_per_step(const appending *work)
{
    const vs_rows *rows = &work->draft->rows;
    int64_t step = work->stage.type ? work->stage.rows : work->addition->rows.array.rows;
    if (!work->addition->progress.callback.report)
        return step;
    int64_t lists = work->draft->kind->has_lists ? rows->centroids->stored.rows : 0;
    double row = (double)vs_rows_dim(rows) * (double)(lists + STORE_WORK);
    return VS_MIN(step, (int64_t)(vs_kernels_of(work->stream->device)->work_per_report / row) + 1);
}

/* A GPU labels rows fastest in large steps, so it gets a larger stage where memory allows. */
static voisin_status create_stages(appending *work)
{
    const voisin_array *rows = &work->addition->rows.array;
    const vs_codec *codec = work->draft->codec;
    int64_t large = (int64_t)(work->addition->scratch_limit / 2 / voisin_type_size(codec->real));
    large = VS_MIN(large / rows->cols, rows->rows / LARGE_STAGE_SHARE);
    VS_TRY(vs_stage_create(work->stream, codec->real, rows->rows, rows->cols, &work->stage));
    voisin_array small = work->stage;
    if (work->stream->device->info.kind != VOISIN_DEVICE_CPU && large > 2 * small.rows &&
        vs_array_create(work->stream, codec->real, large, rows->cols, &work->stage) == VOISIN_OK)
        voisin_buffer_release(small.buffer, work->stream);
    if (!codec->whole || !codec->whole->encode)
        return VOISIN_OK;
    return vs_array_create(work->stream, codec->whole->type, work->stage.rows, rows->cols,
                           &work->whole_stage);
}

/* The caller makes the last progress report, once the whole change is ready. */
static voisin_status put_rows(appending *work)
{
    const voisin_array *rows = &work->addition->rows.array;
    voisin_status status = work->draft->codec->encode ? create_stages(work) : VOISIN_OK;
    int64_t step = rows_per_step(work);
    for (int64_t first = 0; first < rows->rows && status == VOISIN_OK; first += step) {
        if (first)
            status = vs_progress_report(&work->addition->progress, work->stream, first, rows->rows);
        if (status == VOISIN_OK)
            status = put_step(work, first, VS_MIN(step, rows->rows - first));
    }
    vs_assigner_clear(&work->assigner, work->stream);
    voisin_buffer_release(work->stage.buffer, work->stream);
    voisin_buffer_release(work->whole_stage.buffer, work->stream);
    return status;
}

static voisin_status put_codes(const appending *work)
{
    const vs_rows *rows = &work->draft->rows;
    const vs_addition *addition = work->addition;
    int64_t count = addition->rows.array.rows;
    VS_TRY(vs_operand_copy(work->stream,
                           vs_operand_own(vs_array_slice(rows->stored, work->first, count)),
                           addition->rows));
    voisin_array whole = work->draft->columns[VS_COLUMN_WHOLE].array;
    if (addition->whole)
        VS_TRY(write_whole(
            work, 0,
            vs_operand_host(work->stream->device, whole.type, addition->whole, count, whole.cols)));
    const void *given[] = {addition->lists, addition->spills, addition->spilled_codes};
    const voisin_array columns[] = {rows->labels, rows->spills, rows->spilled_codes};
    for (size_t i = 0; i < VS_COUNT(given); i++)
        if (given[i])
            VS_TRY(vs_array_write(work->stream, vs_array_slice(columns[i], work->first, count),
                                  given[i]));
    return VOISIN_OK;
}

/* Spare capacity keeps the total cost of many small appends linear. It can be little on a device
 * whose large stores grow in place. Elsewhere it is a quarter, which keeps a store within 1.3 times
 * its rows. */
static int64_t ample_capacity(const vs_store *store, const voisin_device *device)
{
    int64_t capacity = store->rows.capacity;
    int64_t more = capacity / (device->resizable_from ? VS_SPARE_SHARE : 4);
    return VS_MIN(capacity + VS_MAX(more, VS_MIN(capacity, FEWEST_SPARE_ROWS)), VOISIN_MAX_ROWS);
}

static voisin_status append(vs_store *draft, voisin_stream *stream, const vs_addition *addition)
{
    const vs_rows *rows = &draft->rows;
    int64_t first = rows->stored.rows, count = addition->rows.array.rows;
    int64_t needed = first + count + addition->reserve;
    if (needed > VOISIN_MAX_ROWS)
        return vs_fail(VOISIN_ERROR_MEMORY,
                       "out of row numbers, since removed rows still have some");
    if (needed > rows->capacity && !addition->tight)
        needed = VS_MAX(needed, ample_capacity(draft, stream->device));
    vs_postponed_decide(draft, addition->may_postpone, VS_MAX(needed, rows->capacity));
    if (first == 0 && needed > rows->capacity && addition->codec == draft->codec)
        vs_foresee_screen(draft, stream->device, needed);
    if (needed > rows->capacity || addition->codec != draft->codec || vs_store_is_inherited(draft))
        VS_TRY(vs_store_reserve(draft, stream, addition->codec, VS_MAX(needed, rows->capacity)));
    if (count == 0)
        return derive(draft, stream, first);

    appending work = {addition, draft, stream, first, .assigner.limit = addition->scratch_limit};
    vs_store_resize(draft, first + count);
    VS_TRY(addition->encoded ? put_codes(&work) : put_rows(&work));
    VS_TRY(vs_store_set_ids(draft, stream, first, addition->ids, addition->first_id));
    /* The screen's centre and scale are fitted anew each time the rows have doubled. */
    draft->fitted = draft->fitted ? draft->fitted : first;
    if (first + count >= 2 * draft->fitted)
        draft->stale |= VS_DERIVED_SCREEN;
    return derive(draft, stream, first);
}

voisin_status vs_draft_append(vs_store *draft, voisin_stream *stream, const vs_addition *addition)
{
    if (addition->rows.array.rows + addition->reserve == 0)
        return VOISIN_OK;
    if (!draft->kind->extend || draft->filling)
        return complete(draft, stream, append(draft, stream, addition));
    vs_addition storing = *addition;
    storing.progress = vs_progress_part(&addition->progress, 0, 1, 32);
    vs_progress extending = vs_progress_part(&addition->progress, 1, 31, 32);
    VS_TRY(complete(draft, stream, append(draft, stream, &storing)));
    return draft->kind->extend(draft, stream, addition->scratch_limit, &extending);
}

/* Trees break ties by the ids that their rows had when they were built. */
voisin_status vs_draft_renumber(vs_store *draft, voisin_stream *stream, const int64_t *ids)
{
    VS_TRY(vs_store_renumber(draft, stream, ids));
    draft->stale |= draft->kind->segments_copy_rows ? VS_DERIVED_SEGMENTS : 0;
    return complete(draft, stream, derive(draft, stream, draft->rows.stored.rows));
}

voisin_status vs_draft_extend(vs_store *draft, voisin_stream *stream)
{
    const vs_kind *kind = draft->kind;
    return kind->extend ? kind->extend(draft, stream, VS_DEFAULT_SCRATCH, &(vs_progress){0})
                        : VOISIN_OK;
}

voisin_status vs_draft_finish(vs_store *draft, voisin_stream *stream)
{
    return vs_draft_finish_reporting(draft, stream, &(vs_progress){0});
}

voisin_status vs_draft_finish_reporting(vs_store *draft, voisin_stream *stream,
                                        const vs_progress *progress)
{
    draft->filling = false;
    draft->stale |= VS_DERIVED_SCREEN | VS_DERIVED_SEGMENTS | VS_DERIVED_COUNTS;
    VS_TRY(complete(draft, stream, derive(draft, stream, 0)));
    return draft->kind->extend ? draft->kind->extend(draft, stream, VS_DEFAULT_SCRATCH, progress)
                               : VOISIN_OK;
}

voisin_status vs_draft_repair(vs_store *store, voisin_stream *stream, bool last_resort)
{
    if (store->compaction)
        VS_TRY(vs_store_compact(store, stream, 0));
    unsigned stale = store->stale;
    int64_t end = store->rows.stored.rows;
    voisin_status status = stale ? complete(store, stream, derive(store, stream, end)) : VOISIN_OK;
    if (status == VOISIN_ERROR_MEMORY && last_resort) {
        vs_store_drop_derived(store, stream);
        const vs_segmenter *lists =
            store->kind->has_lists ? segmenter_of(store, stream->device) : NULL;
        status = complete(store, stream, end ? organise(store, stream, lists, end) : VOISIN_OK);
    }
    store->stale |= status == VOISIN_OK ? 0 : stale;
    store->overwritten = 0;
    return status;
}

voisin_status vs_draft_end(vs_store *store, vs_store *draft, voisin_stream *stream,
                           voisin_status status)
{
    if (status == VOISIN_OK) {
        vs_store_commit(store, draft, stream);
    } else {
        vs_message failure;
        vs_message_save(&failure);
        vs_store_roll_back(store, draft, stream);
        vs_draft_repair(store, stream, false);
        vs_message_restore(&failure);
    }
    *draft = vs_store_draft(store);
    return status;
}

size_t vs_draft_estimate(const vs_store *store, const voisin_device *device, const vs_codec *codec,
                         int64_t count)
{
    vs_store full = vs_store_emptied(store, codec);
    const vs_rows *rows = &full.rows;
    full.columns[VS_COLUMN_CODES].array.rows = count;
    vs_store_resize(&full, count);
    size_t scratch = 0;
    size_t bytes = (size_t)count * (rows->stored.stride + rows->labels.stride + sizeof(int64_t));
    bytes += (size_t)count * (rows->spills.stride + rows->spilled_codes.stride);
    bytes += vs_store_whole_is_outside(&full)
                 ? 0
                 : (size_t)count * full.columns[VS_COLUMN_WHOLE].array.stride;
    size_t screen_bytes = vs_store_screen_bytes(&full, device);
    voisin_buffer screen = {0}; /* Segments may have more to hold if there is one. */
    full.rows.screen = screen_bytes ? &screen : NULL;
    bytes += screen_bytes;
    if (rows->graph.degree && vs_kernels_of(device)->walk.run)
        bytes += (size_t)count * (size_t)(4 * rows->graph.degree + rows->stored.cols / 2 + 72);
    const vs_segmenter *segmenter = segmenter_of(&full, device);
    if (segmenter)
        bytes += (rows->spills.type ? 2 : 1) * segmenter->bytes(device, rows, count, &scratch);
    return bytes + scratch;
}
