#include "index/watch.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/metric.h"
#include "cluster/sample.h"
#include "kernels/graph.h"
#include "store/id_map.h"

#define QUERIES VS_TUNING_QUERIES
#define RESULTS (VS_WATCH_RESULTS + 1) /* One may be the query's own row. */
/* A new row is scored as it was given, and found as it is stored, which may be as float16. */
#define SCORE_SLACK 0x1p-11f

static const int depths[VS_WATCH_DEPTHS] = {1, VS_USUAL_K};

/* A search for some of the queries. */
typedef struct findings {
    int count, numbers[QUERIES];
    int64_t k; /* The results of a query are this far apart. */
    int64_t ids[QUERIES * RESULTS];
    float scores[QUERIES * RESULTS];
    float rows[];
} findings;

voisin_status vs_watch_sample(vs_watch *watch, const voisin_index *index, int64_t newest, int most)
{
    const vs_metadata *metadata = &index->metadata;
    int32_t positions[QUERIES];
    int64_t ids[QUERIES] = {0}, count = VS_MIN(newest, most);
    vs_sample_positions(0, newest, count, positions);
    for (int64_t q = 0; q < count; q++)
        positions[q] += (int32_t)(metadata->count - newest);
    vs_reading reading = {
        positions, .count = count,
        .rows = vs_operand_host(index->device, VOISIN_TYPE_F32, watch->rows, count, metadata->dim),
        .ids = vs_operand_host(index->device, VOISIN_TYPE_I64, ids, count, 1)};
    VS_TRY(index->ops->read(index, index->members->stream, &reading));
    watch->count = (int)count;
    for (int q = 0; q < watch->count; q++)
        watch->each[q].own_id = ids[q];
    return VOISIN_OK;
}

void vs_watch_tune(vs_watch *watch, const vs_metadata *metadata)
{
    if (!metadata->tuning)
        return;
    watch->count = (int)vs_tuning_count(metadata);
    memcpy(watch->rows, metadata->tuning, vs_tuning_bytes(metadata->dim));
    for (int q = 0; q < watch->count; q++)
        watch->each[q].own_id = -1;
}

/* Below the last known result there may be unknown ones, so a row that ranks there is left out. */
static void insert(vs_watched_query *query, int64_t id, float score)
{
    if (id == query->own_id || query->known == 0 || !(score > query->scores[query->known - 1]))
        return;
    query->known = VS_MIN(query->known + 1, VS_WATCH_RESULTS);
    int at = query->known - 1;
    for (; at > 0 && query->scores[at - 1] < score; at--) {
        query->ids[at] = query->ids[at - 1];
        query->scores[at] = query->scores[at - 1];
    }
    query->ids[at] = id;
    query->scores[at] = score;
    query->current &= at >= VS_USUAL_K;
}

void vs_watch_add(vs_watch *watch, const vs_addition *addition, const int64_t *positions,
                  const float *scores)
{
    for (int i = 0; i < watch->count * VS_WATCH_RESULTS; i++) {
        int64_t position = positions[i];
        if (position >= 0)
            insert(&watch->each[i / VS_WATCH_RESULTS],
                   addition->ids ? addition->ids[position] : addition->first_id + position,
                   scores[i]);
    }
}

static int drop_removed(vs_watched_query *query, const vs_id_map *removed)
{
    int kept = 0, lost = 0;
    for (int i = 0; i < query->known; i++) {
        bool gone = vs_id_map_first(removed, query->ids[i]) >= 0;
        lost += gone && i < VS_USUAL_K;
        query->ids[kept] = query->ids[i];
        query->scores[kept] = query->scores[i];
        kept += !gone;
    }
    query->known = kept;
    query->current &= !lost;
    return lost;
}

voisin_status vs_watch_remove(vs_watch *watch, const int64_t *ids, int64_t count)
{
    vs_id_map *removed = vs_id_map_create(count);
    voisin_status status = removed ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t i = 0; i < count && status == VOISIN_OK; i++)
        if (ids[i] != -1 && vs_id_map_first(removed, ids[i]) < 0)
            status = vs_id_map_add(removed, ids[i], (int32_t)i);
    for (int q = 0; q < watch->count && status == VOISIN_OK; q++)
        watch->lost += drop_removed(&watch->each[q], removed);
    vs_id_map_free(removed);
    return status;
}

void vs_watch_doubt(vs_watch *watch, int64_t queries)
{
    for (int64_t i = 0; i < VS_MIN(queries, watch->count); i++) {
        watch->each[watch->turn].current = false;
        watch->turn = (watch->turn + 1) % watch->count;
    }
}

/* Chooses the queries that have too few known results or, with `any`, all that are not current. */
static void choose(const vs_watch *watch, int64_t dim, bool any, findings *found)
{
    found->count = 0;
    for (int q = 0; q < watch->count; q++) {
        if (any ? watch->each[q].current : watch->each[q].known >= VS_USUAL_K)
            continue;
        memcpy(found->rows + found->count * dim, watch->rows + q * dim,
               (size_t)dim * sizeof *found->rows);
        found->numbers[found->count++] = q;
    }
}

/* Gives each query `k` results besides its own row. */
static voisin_status search(const vs_watch *watch, voisin_index *index, int64_t k, int64_t effort,
                            const vs_progress *progress, findings *found)
{
    if (found->count == 0)
        return VOISIN_OK;
    voisin_device *device = index->device;
    int64_t count = found->count;
    found->k = k + 1;
    vs_request request = {
        .queries =
            vs_operand_host(device, VOISIN_TYPE_F32, found->rows, count, index->metadata.dim),
        .ids = vs_operand_host(device, VOISIN_TYPE_I64, found->ids, count, found->k),
        .distances = vs_operand_host(device, VOISIN_TYPE_F32, found->scores, count, found->k),
        .k = found->k,
        .nprobe = effort,
        .scratch_limit = index->scratch_limit,
        .progress = *progress};
    VS_TRY(index->ops->search(index, &request, NULL, index->members->stream, false));
    for (int i = 0; i < count; i++) {
        int64_t *ids = found->ids + i * found->k, own = 0;
        float *scores = found->scores + i * found->k;
        while (own < k && ids[own] != watch->each[found->numbers[i]].own_id)
            own++;
        memmove(ids + own, ids + own + 1, (size_t)(k - own) * sizeof *ids);
        memmove(scores + own, scores + own + 1, (size_t)(k - own) * sizeof *scores);
        for (int64_t rank = 0; rank < k && vs_metric_of(index->metadata.metric)->sign > 0; rank++)
            scores[rank] = -scores[rank];
    }
    return VOISIN_OK;
}

static findings *create_findings(const voisin_index *index, int64_t queries)
{
    return vs_realloc(NULL, 1,
                      sizeof(findings) + (size_t)(queries * index->metadata.dim) * sizeof(float));
}

static int64_t exhaustive_effort(const vs_metadata *metadata)
{
    return metadata->kind->has_graph ? VS_NO_WALK : metadata->lists;
}

static int64_t default_effort(const vs_metadata *metadata, int64_t k)
{
    double aim = vs_recall_aim(metadata->aim, metadata->codec->whole && !metadata->kind->has_graph);
    return vs_recall_nprobe(&metadata->recall, aim, exhaustive_effort(metadata), k, metadata->count,
                            metadata->count);
}

static voisin_status read_winners(const vs_watch *watch, voisin_index *index, findings *found,
                                  float *rows, int64_t *count)
{
    const vs_metadata *metadata = &index->metadata;
    voisin_stream *stream = index->members->stream;
    choose(watch, metadata->dim, true, found);
    VS_TRY(search(watch, index, 1, default_effort(metadata, 1), &(vs_progress){0}, found));
    for (int i = 0; i < found->count; i++) {
        found->ids[*count] = found->ids[i * found->k];
        *count += found->ids[*count] != -1;
    }
    if (*count == 0)
        return VOISIN_OK;
    int32_t positions[QUERIES];
    VS_TRY(index->ops->find(index, stream,
                            vs_operand_host(index->device, VOISIN_TYPE_I64, found->ids, *count, 1),
                            false, positions));
    vs_reading reading = {
        positions, .count = *count,
        .rows = vs_operand_host(index->device, VOISIN_TYPE_F32, rows, *count, metadata->dim)};
    return index->ops->read(index, stream, &reading);
}

voisin_status vs_watch_read_winners(const vs_watch *watch, voisin_index *index, float *rows,
                                    int64_t *count)
{
    *count = 0;
    findings *found = create_findings(index, watch->count);
    voisin_status status =
        found ? read_winners(watch, index, found, rows, count) : VOISIN_ERROR_MEMORY;
    free(found);
    return status;
}

static void take_as_true(vs_watch *watch, const findings *found)
{
    for (int i = 0; i < found->count; i++) {
        vs_watched_query *query = &watch->each[found->numbers[i]];
        memcpy(query->ids, found->ids + i * found->k, sizeof query->ids);
        memcpy(query->scores, found->scores + i * found->k, sizeof query->scores);
        query->known = VS_WATCH_RESULTS;
        query->current = false;
    }
}

/* A row that ties with the true k-th counts. */
static void count_hits(vs_watch *watch, const findings *found, int depth)
{
    float slack = watch->follows_adds ? SCORE_SLACK : 0;
    for (int i = 0; i < found->count; i++) {
        vs_watched_query *query = &watch->each[found->numbers[i]];
        float last = query->scores[depths[depth] - 1];
        query->hits[depth] = 0;
        for (int rank = 0; rank < depths[depth]; rank++)
            query->hits[depth] +=
                !(found->scores[i * found->k + rank] < last - slack * fabsf(last));
    }
}

static voisin_status update(vs_watch *watch, voisin_index *index, const vs_progress *progress,
                            findings *found)
{
    const vs_metadata *metadata = &index->metadata;
    choose(watch, metadata->dim, false, found);
    VS_TRY(search(watch, index, VS_WATCH_RESULTS, exhaustive_effort(metadata), progress, found));
    take_as_true(watch, found);
    choose(watch, metadata->dim, true, found);
    for (int depth = 0; depth < VS_WATCH_DEPTHS; depth++) {
        int64_t effort = default_effort(metadata, depths[depth]);
        VS_TRY(search(watch, index, depths[depth], effort, progress, found));
        vs_float_mode callers;
        vs_float_mode_enter(&callers);
        count_hits(watch, found, depth);
        vs_float_mode_leave(&callers);
    }
    for (int q = 0; q < watch->count; q++)
        watch->each[q].current = true;
    return VOISIN_OK;
}

voisin_status vs_watch_recall(vs_watch *watch, voisin_index *index, const vs_progress *progress,
                              double recalls[VS_WATCH_DEPTHS])
{
    int64_t due = 0;
    for (int q = 0; q < watch->count; q++)
        due += !watch->each[q].current || watch->each[q].known < VS_USUAL_K;
    if (due) {
        findings *found = create_findings(index, due);
        voisin_status status = found ? update(watch, index, progress, found) : VOISIN_ERROR_MEMORY;
        free(found);
        VS_TRY(status);
    }
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (int depth = 0; depth < VS_WATCH_DEPTHS; depth++) {
        int hits = 0;
        for (int q = 0; q < watch->count; q++)
            hits += watch->each[q].hits[depth];
        recalls[depth] = (double)hits / (watch->count * depths[depth]);
    }
    vs_float_mode_leave(&callers);
    return VOISIN_OK;
}
