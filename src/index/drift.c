#include "index/drift.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "index/watch.h"

/* There is a trial each time that one row in this many has changed. */
#define TRIAL_SHARE 32
#define QUERIES 32
/* About the standard error of so few queries' recall. */
#define CHANCE 0.02
/* The index is measured once the new rows take this much off the recall of all. */
#define MOST_FALL 0.003

static voisin_status try_newest(voisin_index *index, int64_t newest, const vs_progress *progress,
                                double *recall)
{
    vs_watch *watch =
        vs_calloc(1, sizeof *watch + QUERIES * (size_t)index->metadata.dim * sizeof(float));
    if (!watch)
        return VOISIN_ERROR_MEMORY;
    watch->rows = (float *)(watch + 1);
    double recalls[VS_WATCH_DEPTHS] = {0};
    voisin_status status = vs_watch_sample(watch, index, newest, QUERIES);
    if (status == VOISIN_OK)
        status = vs_watch_recall(watch, index, progress, recalls);
    *recall = recalls[VS_WATCH_DEPTHS - 1];
    free(watch);
    return status;
}

/* A trial that fails counts as a drift, unless it was cancelled. */
static voisin_status measure_if_drifted(voisin_index *index, const vs_progress *progress)
{
    const vs_metadata *metadata = &index->metadata;
    int64_t newest = VS_MIN(metadata->recall.changes, metadata->count);
    double recall = 0, aim = vs_recall_aim(metadata->aim, false);
    voisin_status status = try_newest(index, newest, progress, &recall);
    if (status == VOISIN_ERROR_CANCELLED)
        return status;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    volatile bool drifted =
        (aim - CHANCE - recall) * (double)newest > MOST_FALL * (double)metadata->count;
    vs_float_mode_leave(&callers);
    return drifted || status != VOISIN_OK ? vs_index_measure_now(index, progress) : VOISIN_OK;
}

void vs_drift_check(voisin_index *index, int64_t earlier, vs_progress progress)
{
    vs_metadata *metadata = &index->metadata;
    int64_t step = metadata->recall.rows / TRIAL_SHARE;
    if (step == 0 || metadata->tuning || metadata->recall.changes / step <= earlier / step ||
        !vs_index_will_measure(metadata, metadata->count, metadata->recall.rows))
        return;
    vs_message message;
    vs_message_save(&message);
    if (measure_if_drifted(index, &progress) != VOISIN_OK)
        metadata->recall.rows = metadata->recall.changes = 0;
    vs_message_restore(&message);
}
