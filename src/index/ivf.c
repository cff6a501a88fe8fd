/* The IVF kind. Each row is in the list of its nearest centroid, and a query looks in the `nprobe`
 * lists whose centroids are nearest to it. If the lists are spilled, each row is in a second list
 * too, which spill.c chooses. */
#include "index/ivf.h"

#include "base/checked.h"

const vs_segmenter *vs_ivf_segmenter(const vs_store *store, const voisin_device *device)
{
    return vs_lists_of(&store->rows, device);
}

/* For a search that has no filter: the nprobe that reaches the aim, and finds k rows. */
static int64_t chosen_nprobe(const vs_store *store, const vs_metadata *metadata, int64_t k,
                             double aim)
{
    int64_t for_recall = vs_recall_nprobe(&metadata->recall, aim, metadata->lists, k,
                                          metadata->count, metadata->count);
    return VS_MAX(for_recall, vs_lists_for(store->sizes, k));
}

/* The filter is assumed to allow the same share of the other shards' rows as of this store's. */
static int64_t filtered_nprobe(const vs_routing *routing, const vs_store *store, int64_t k,
                               int64_t allowed)
{
    const vs_metadata *metadata = routing->context;
    int64_t count = vs_store_count(store);
    int64_t in_index = VS_MIN(allowed, count) * metadata->count / VS_MAX(count, 1);
    return vs_recall_nprobe(&metadata->recall, routing->aim, metadata->lists, k, in_index,
                            metadata->count);
}

static void plan(vs_request *request, const vs_store *store, const vs_metadata *metadata,
                 const voisin_device *device)
{
    bool chooses = vs_chooses_effort(metadata, request->nprobe, request->recall);
    bool unmeasured = chooses && vs_is_unmeasured_shard(store, metadata);
    double aim = vs_recall_aim(request->recall, store->rows.refined);
    int64_t nprobe = unmeasured        ? metadata->lists
                     : chooses         ? chosen_nprobe(store, metadata, request->k, aim)
                     : request->nprobe ? request->nprobe
                                       : metadata->nprobe;
    request->scanner = &vs_lists_of(&store->rows, device)->scan;
    request->routing =
        (vs_routing){store->rows.centroids, .nprobe = VS_MIN(nprobe, metadata->lists), .aim = aim};
    if (!chooses || unmeasured)
        return;
    request->routing.nprobe_for = filtered_nprobe;
    request->routing.context = metadata;
    if (store->occupied)
        request->routing.among = vs_range_all(store->occupied);
}

static void describe(const vs_store *store, const vs_metadata *metadata, voisin_index_info *info)
{
    double aim = vs_recall_aim(metadata->aim, store->rows.refined);
    int64_t nprobe =
        metadata->nprobe ? metadata->nprobe : chosen_nprobe(store, metadata, VS_USUAL_K, aim);
    info->nprobe = VS_MAX(info->nprobe, nprobe);
    info->recall = vs_recall_expected(&metadata->recall, metadata->lists, VS_USUAL_K, info->nprobe);
}

const vs_kind vs_kind_ivf = {
    .saved_as = 1,
    .sections = VS_HAS(CENTROIDS) | VS_HAS(RECALL) | VS_HAS(IDS) | VS_HAS(LABELS) | VS_HAS(SCREEN) |
                VS_HAS(LISTS),
    .has_lists = true,
    .train = vs_ivf_train,
    .segmenter = vs_ivf_segmenter,
    .update = vs_store_count_lists,
    .plan = plan,
    .measure = vs_ivf_measure,
    .describe = describe,
};
