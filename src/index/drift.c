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

static voisin_status try_newest(voisin_index *index, int64_t newest, double *recall)
{
    vs_watch *watch =
        vs_calloc(1, sizeof *watch + QUERIES * (size_t)index->metadata.dim * sizeof(float));
    if (!watch)
        return VOISIN_ERROR_MEMORY;
    watch->rows = (float *)(watch + 1);
    double recalls[VS_WATCH_DEPTHS] = {0};
    vs_progress upkeep = vs_index_upkeep(index);
    voisin_status status = vs_watch_sample(watch, index, newest, QUERIES);
    if (status == VOISIN_OK)
        status = vs_watch_recall(watch, index, &upkeep, recalls);
    *recall = recalls[VS_WATCH_DEPTHS - 1];
    free(watch);
    return status;
}

static bool has_drifted(voisin_index *index)
{
    const vs_metadata *metadata = &index->metadata;
    int64_t newest = VS_MIN(metadata->recall.changes, metadata->count);
    double recall = 0, aim = vs_recall_aim(metadata->aim, false);
    if (try_newest(index, newest, &recall) != VOISIN_OK)
        return true;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    volatile bool drifted =
        (aim - CHANCE - recall) * (double)newest > MOST_FALL * (double)metadata->count;
    vs_float_mode_leave(&callers);
    return drifted;
}

void vs_drift_check(voisin_index *index, int64_t earlier)
{
    vs_metadata *metadata = &index->metadata;
    int64_t step = metadata->recall.rows / TRIAL_SHARE;
    if (step == 0 || metadata->tuning || metadata->recall.changes / step <= earlier / step ||
        !vs_index_will_measure(metadata, metadata->count, metadata->recall.rows))
        return;
    vs_message message;
    vs_message_save(&message);
    if (has_drifted(index) && vs_index_measure_now(index) != VOISIN_OK)
        metadata->recall.rows = metadata->recall.changes = 0;
    vs_message_restore(&message);
}
