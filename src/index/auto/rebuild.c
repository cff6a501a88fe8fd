/* Building an Auto index anew in another layout, and when that is done. */
#include "base/alloc.h"
#include "base/checked.h"
#include "cluster/sample.h"
#include "index/auto/auto.h"
#include "index/hubs.h"
#include "runtime/device.h"
#include "runtime/stream.h"

#define SAMPLE_ROWS_PER_LIST 128
/* The sample takes at most this share of the free memory, since training copies it. */
#define SAMPLE_SHARE 4
#define TRIAL_QUERIES 512

/* `old` is read through a stream of `fresh`, which is on the same devices and within a change. */
typedef struct rebuilding {
    const voisin_index *old;
    voisin_index *fresh;
    vs_operand coming;
} rebuilding;

/* Reads the rows at these positions, which ascend, and overwrites those. Positions from the old
 * index's count on are those of the coming rows. */
static voisin_status fill_sample(const rebuilding *work, const vs_member *home, int32_t *positions,
                                 voisin_array sample)
{
    int64_t held = work->old->metadata.count, old = 0;
    while (old < sample.rows && positions[old] < held)
        old++;
    vs_reading reading = {
        positions, .count = old,
        .rows = vs_operand_for(work->old->device, vs_operand_own(vs_array_slice(sample, 0, old)))};
    VS_TRY(voisin_stream_synchronize(home->stream));
    VS_TRY(work->old->ops->read(work->old, work->fresh->members->stream, &reading));
    if (old == sample.rows)
        return VOISIN_OK;
    for (int64_t i = old; i < sample.rows; i++)
        positions[i] -= (int32_t)held;
    voisin_array rest = vs_array_slice(sample, old, sample.rows - old), gathered = rest;
    if (work->coming.array.type != rest.type)
        VS_TRY(vs_array_create(home->stream, work->coming.array.type, rest.rows, rest.cols,
                               &gathered));
    voisin_status status = vs_gather_rows(home->stream, vs_operand_for(home->device, work->coming),
                                          positions + old, gathered);
    if (gathered.buffer == rest.buffer)
        return status;
    if (status == VOISIN_OK)
        status = vs_rows_convert(home->stream, vs_operand_own(gathered), &rest);
    voisin_buffer_release(gathered.buffer, home->stream);
    return status;
}

/* Training reports from 0 to 1, and this maps that into its part of the whole. */
static bool report_part(void *user, double done)
{
    const vs_progress *part = user;
    return part->callback.report(part->callback.user, part->from + (part->to - part->from) * done);
}

/* The caller releases the queries, even if this fails. */
static voisin_status take_queries(const rebuilding *work, const vs_member *home,
                                  voisin_array *queries)
{
    const vs_metadata *old = &work->old->metadata;
    if (old->tuning)
        return vs_tuning_upload(old, home->stream, queries);
    int32_t positions[TRIAL_QUERIES];
    int64_t runs = (old->count + work->coming.array.rows) / VS_HOLDOUT_RUN;
    int64_t count = VS_MIN(runs, TRIAL_QUERIES);
    vs_sample_positions(0, runs, count, positions);
    for (int64_t q = 0; q < count; q++)
        positions[q] = vs_held_out(positions[q]);
    VS_TRY(vs_array_create(home->stream, VOISIN_TYPE_F32, count, old->dim, queries));
    VS_TRY(vs_stream_finish(home->stream, fill_sample(work, home, positions, *queries)));
    return vs_rows_store(home->stream, vs_operand_own(*queries), &(voisin_array){0}, 0);
}

static voisin_status try_lists(const rebuilding *work, const vs_member *home, voisin_array sample,
                               vs_list_trial *trial)
{
    voisin_array queries = {0};
    voisin_status status = take_queries(work, home, &queries);
    if (status == VOISIN_OK)
        status = vs_spill_trial(home->stream, &home->centroids.rows, sample, queries,
                                vs_recall_aim(work->old->metadata.aim, false),
                                work->old->scratch_limit, trial);
    voisin_buffer_release(queries.buffer, home->stream);
    return status;
}

/* No row that will be at a held-out position is trained on, so the index can measure its recall.
 * With `trial`, the new lists are tried too. */
static voisin_status train(const rebuilding *work, vs_progress progress, vs_list_trial *trial)
{
    const vs_metadata *layout = &work->fresh->metadata;
    vs_member *home = vs_index_home(work->fresh, work->coming);
    voisin_memory_stats memory;
    VS_TRY(vs_device_memory(home->device, &memory));
    size_t most = (memory.available + memory.scratch) / SAMPLE_SHARE / sizeof(float);
    int64_t count = VS_MIN(SAMPLE_ROWS_PER_LIST * layout->lists, (int64_t)most / layout->dim);
    int64_t total = work->old->metadata.count + work->coming.array.rows;
    count = VS_MIN(VS_MAX(count, layout->lists), vs_trainable(total));
    voisin_array sample = {0}, centroids = {0};
    int32_t *positions = vs_realloc(NULL, (size_t)count, sizeof *positions);
    voisin_status status =
        positions ? vs_array_create(home->stream, VOISIN_TYPE_F32, count, layout->dim, &sample)
                  : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK) {
        vs_sample_trainable(0, total, count, positions);
        status = fill_sample(work, home, positions, sample);
    }
    voisin_train_params params = {
        .progress = {progress.callback.report ? report_part : NULL, &progress}};
    if (status == VOISIN_OK)
        status = layout->kind->train(home->stream, layout, &params, vs_operand_own(sample),
                                     VOISIN_TYPE_F32, &centroids);
    status = vs_stream_finish(home->stream, status);
    free(positions);
    if (status == VOISIN_OK)
        status = vs_index_set_centroids(work->fresh, vs_operand_own(centroids), (vs_operand){0},
                                        VOISIN_TYPE_F32);
    voisin_buffer_release(centroids.buffer, home->stream);
    if (status == VOISIN_OK && trial)
        status = try_lists(work, home, sample, trial);
    voisin_buffer_release(sample.buffer, home->stream);
    return status;
}

static voisin_status copy_rows(const rebuilding *work, const vs_progress *progress)
{
    const vs_metadata *old = &work->old->metadata;
    voisin_stream *stream = work->fresh->members->stream;
    VS_TRY(
        vs_index_append(work->fresh, (vs_addition){.reserve = old->count + work->coming.array.rows,
                                                   .tight = true}));
    voisin_array stage;
    VS_TRY(vs_stage_create(stream, old->codec->real, old->count / 16 + 1, old->dim, &stage));
    int64_t *ids = old->positional ? NULL : vs_realloc(NULL, (size_t)stage.rows, sizeof *ids);
    voisin_status status = ids || old->positional ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < old->count && status == VOISIN_OK; first += stage.rows) {
        int64_t count = VS_MIN(stage.rows, old->count - first);
        vs_reading reading = {.first = first,
                              .count = count,
                              .rows = vs_operand_own(vs_array_slice(stage, 0, count)),
                              .ids =
                                  vs_operand_host(stream->device, VOISIN_TYPE_I64, ids, count, 1)};
        status = work->old->ops->read(work->old, stream, &reading);
        if (status == VOISIN_OK)
            status = vs_index_append(work->fresh,
                                     (vs_addition){reading.rows, .ids = ids, .first_id = first});
        if (status == VOISIN_OK)
            status = vs_progress_report(progress, NULL, first + count, old->count);
    }
    free(ids);
    voisin_buffer_release(stage.buffer, stream);
    return status;
}

/* The add that follows measures the recall, if it is large. */
static voisin_status fill(const rebuilding *work, const vs_progress *progress)
{
    voisin_index *fresh = work->fresh;
    vs_progress parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = vs_progress_part(progress, i, 1, 3);
    int64_t count = work->old->metadata.count;
    if (count == 0)
        return VOISIN_OK;
    VS_EACH_MEMBER (member, fresh)
        member->store.filling = member->draft.filling = true;
    VS_TRY(copy_rows(work, &parts[0]));
    voisin_status status = VOISIN_OK;
    for (int i = 0; i < fresh->member_count && status == VOISIN_OK; i++) {
        vs_progress own = vs_progress_part(&parts[1], i, 1, fresh->member_count);
        status =
            vs_draft_finish_reporting(&fresh->members[i].draft, fresh->members[i].stream, &own);
    }
    vs_recall recall = {0};
    if (status == VOISIN_OK && work->coming.array.rows < count / VS_AUTO_STALE_SHARE)
        status = vs_index_measure(fresh, count, 0, &parts[2], &recall);
    fresh->metadata.recall = recall;
    return fresh->ops->commit(fresh, status);
}

#define EXCHANGE(type, a, b)                                                                       \
    do {                                                                                           \
        type kept = (a);                                                                           \
        (a) = (b);                                                                                 \
        (b) = kept;                                                                                \
    } while (0)

/* A store points into its member. */
static void settle(vs_member *member)
{
    member->store.on_demand = &member->on_demand;
    member->store.rows.centroids = member->store.rows.centroids ? &member->centroids.rows : NULL;
    member->reserved = 0;
}

/* Leaves `fresh` with the old layout. What never changes in the metadata is read without the lock,
 * and is not written here. */
static void exchange(voisin_index *index, voisin_index *fresh)
{
    for (int i = 0; i < index->member_count; i++) {
        vs_member *ours = &index->members[i], *theirs = &fresh->members[i];
        vs_store_end_epoch(&ours->store);
        vs_store_end_epoch(&theirs->store);
        EXCHANGE(vs_store, ours->store, theirs->store);
        EXCHANGE(vs_store, ours->centroids, theirs->centroids);
        settle(ours);
        settle(theirs);
    }
    EXCHANGE(struct vs_multi *, index->multi, fresh->multi);
    index->split = fresh->split;
    index->shard_count = fresh->shard_count;
    vs_metadata *metadata = &index->metadata;
    metadata->kind = fresh->metadata.kind;
    metadata->codec = fresh->metadata.codec;
    metadata->lists = fresh->metadata.lists;
    metadata->spilled = fresh->metadata.spilled;
    metadata->degree = fresh->metadata.degree;
    metadata->whole_on_host = fresh->metadata.whole_on_host;
    metadata->whole_on_disk = fresh->metadata.whole_on_disk;
    metadata->recall = fresh->metadata.recall;
    vs_hubs_forget(index);
}

/* The old rows are freed with `fresh`, so the searches that are queued on them must have ended. */
static voisin_status take_place(voisin_index *index, voisin_index *fresh)
{
    VS_TRY(vs_change_open(index, NULL));
    voisin_status status = VOISIN_OK;
    VS_EACH_MEMBER (member, index)
        status = vs_stream_finish(member->stream, status);
    if (status == VOISIN_OK)
        exchange(index, fresh);
    vs_change_close(index, NULL);
    return status;
}

/* Makes an index that is within a change. */
static voisin_status open_fresh(const voisin_index *old, const vs_metadata *layout,
                                voisin_index **out)
{
    voisin_index *fresh = NULL;
    VS_TRY(vs_index_create(old->device, layout, old->scratch_limit, &fresh));
    voisin_status status = vs_change_open(fresh, NULL);
    if (status == VOISIN_OK)
        *out = fresh;
    else
        voisin_index_release(fresh);
    return status;
}

/* Replaces the empty `fresh` with one of another layout, which takes its centroids. */
static voisin_status change_layout(rebuilding *work, const vs_metadata *layout)
{
    voisin_index *tried = work->fresh;
    VS_TRY(open_fresh(work->old, layout, &work->fresh));
    voisin_status status = VOISIN_OK;
    if (layout->kind->has_lists)
        status = vs_index_set_centroids(work->fresh,
                                        vs_operand_own(tried->members->centroids.rows.stored),
                                        (vs_operand){0}, VOISIN_TYPE_F32);
    vs_change_close(tried, NULL);
    voisin_index_release(tried);
    return status;
}

/* Sets `*needed` unless the trial finds that the old index is as good. */
static voisin_status build(rebuilding *work, bool revises, const vs_progress *progress,
                           bool *needed)
{
    vs_metadata layout = work->fresh->metadata;
    vs_list_trial trial = {0};
    layout.tuning = work->old->metadata.tuning;
    revises &= vs_auto_is_guess(&layout);
    if (layout.kind->train)
        VS_TRY(train(work, vs_progress_part(progress, 0, 1, 4), revises ? &trial : NULL));
    if (revises)
        VS_TRY(vs_auto_revise(work->old, work->coming.array.rows, trial, &layout));
    *needed = vs_auto_is_worth_building(work->old, &layout);
    if (!*needed)
        return VOISIN_OK;
    if (revises && !vs_auto_is_guess(&layout))
        VS_TRY(change_layout(work, &layout));
    vs_progress rest = vs_progress_part(progress, 1, 3, 4);
    return fill(work, &rest);
}

/* Gives the index this layout or, if it `revises`, a better one that a trial finds. There is
 * capacity for the `coming` rows too, on which it is also trained. The caller has passed the gate,
 * and does not hold the lock. A failure changes nothing. */
static voisin_status rebuild(voisin_index *index, const vs_metadata *layout, bool revises,
                             vs_operand coming, const vs_progress *progress)
{
    VS_TRY(vs_change_open(index, NULL)); /* This repairs what a failure has left. */
    vs_change_close(index, NULL);
    rebuilding work = {index, .coming = coming};
    VS_TRY(open_fresh(index, layout, &work.fresh));
    bool needed = false;
    voisin_status status = build(&work, revises, progress, &needed);
    vs_change_close(work.fresh, NULL);
    if (status == VOISIN_OK && needed)
        status = take_place(index, work.fresh);
    voisin_index_release(work.fresh);
    return status;
}

/* Rows that are not finite fail the training, and the add then names one. */
static voisin_status prepare(voisin_index *index, vs_operand rows, vs_progress *progress)
{
    vs_metadata layout;
    bool changes = false;
    VS_TRY(vs_auto_choose(index, rows.array.rows, &layout, &changes));
    voisin_status status = VOISIN_OK;
    if (changes) {
        int64_t tenths = index->metadata.count || layout.kind->train ? 5 : 0;
        vs_progress building = vs_progress_part(progress, 0, tenths, 10);
        *progress = vs_progress_part(progress, tenths, 10 - tenths, 10);
        status = rebuild(index, &layout, true, rows, &building);
        /* A row that the index holds may be out of range for codes. */
        vs_progress again = vs_progress_part(progress, 0, 0, 1);
        if (status == VOISIN_ERROR_INVALID && vs_auto_is_guess(&layout))
            status = rebuild(index, &layout, false, rows, &again);
    }
    if (status == VOISIN_ERROR_INVALID)
        return VOISIN_OK;
    if (status != VOISIN_ERROR_MEMORY)
        VS_TRY(status);
    if (layout.planned == index->metadata.planned && layout.turnover == index->metadata.turnover)
        return VOISIN_OK;
    vs_ticket ticket;
    VS_TRY(vs_index_lock(index, VS_LOCK_WRITE, &ticket));
    index->metadata.planned = layout.planned;
    index->metadata.turnover = layout.turnover;
    vs_index_unlock(index, ticket);
    return VOISIN_OK;
}

voisin_status vs_auto_prepare(voisin_index *index, vs_operand rows, voisin_stream *stream,
                              vs_progress *progress)
{
    if (!index->metadata.automatic || rows.array.rows == 0)
        return VOISIN_OK;
    VS_TRY(stream ? voisin_stream_synchronize(stream) : VOISIN_OK);
    VS_TRY(vs_gate_enter(index));
    voisin_status status = prepare(index, rows, progress);
    vs_gate_leave(index);
    return status;
}

/* Optional codes are on a CPU, unless a file has brought them to a GPU. */
bool vs_auto_drop_codes(voisin_index *index, vs_operand rows)
{
    if (!index->metadata.automatic || (rows.home && rows.home->info.kind != VOISIN_DEVICE_CPU))
        return false;
    vs_message refusal;
    vs_message_save(&refusal);
    bool dropped = false;
    if (vs_gate_enter(index) == VOISIN_OK) {
        vs_metadata layout = index->metadata;
        layout.codec = vs_codec_flat(layout.codec->real);
        dropped = vs_auto_codes_are_optional(&index->metadata) &&
                  vs_rows_check(&rows.array, 0) == VOISIN_OK &&
                  rebuild(index, &layout, false, rows, &(vs_progress){0}) == VOISIN_OK;
        vs_gate_leave(index);
    }
    vs_message_restore(&refusal);
    return dropped;
}

/* Returns whether it tried another layout. */
static bool review(voisin_index *index)
{
    vs_metadata layout;
    bool changes = false;
    vs_progress upkeep = vs_index_upkeep(index);
    return vs_auto_review(index, &layout, &changes) == VOISIN_OK && changes &&
           rebuild(index, &layout, true, (vs_operand){0}, &upkeep) == VOISIN_OK;
}

/* The rows are in by now, so a failure to rebuild is not the add's. */
voisin_status vs_auto_conclude(voisin_index *index, int64_t rows, voisin_status status)
{
    if (!index->metadata.automatic || (status != VOISIN_OK && status != VOISIN_ERROR_MEMORY))
        return status;
    vs_message outcome;
    vs_message_save(&outcome);
    if (vs_gate_enter(index) == VOISIN_OK) {
        if (status == VOISIN_ERROR_MEMORY) {
            vs_auto_advise(index, rows);
            vs_message_save(&outcome);
        }
        if (status == VOISIN_OK && review(index) && index->metadata.kind->has_lists)
            review(index); /* A graph has given way to lists, which may give way to a scan. */
        vs_gate_leave(index);
    }
    vs_message_restore(&outcome);
    return status;
}
