/* The graph kind. Each row has edges to rows near it, and a CPU answers a query by walking along
 * them. Wherever a scan of every row is faster, which on a GPU is always, the search is that of the
 * flat kind. A graph over packed codes is a kind of its own, since its rows are those of the
 * centred kind, whose search it then has.
 */
#include <math.h>

#include "base/checked.h"
#include "index/graph/graph.h"
#include "index/ivf.h"

/* Every graph is measured up to this recall, if it can reach it. */
#define HIGHEST_MEASURED 0.99

/* The ef of a search that names this effort or this recall, or 0 for a scan. */
static int64_t choose_ef(const vs_store *store, const vs_metadata *metadata, int64_t given,
                         double recall, int64_t k)
{
    if (!vs_store_is_linked(store))
        return 0;
    int64_t ef = given ? given : metadata->nprobe;
    bool chooses = vs_chooses_effort(metadata, given, recall);
    if (chooses && vs_is_unmeasured_shard(store, metadata))
        return 0;
    if (chooses)
        ef = vs_recall_nprobe(&metadata->recall, vs_recall_aim(recall, false), VS_NO_WALK, k,
                              metadata->count, metadata->count);
    ef = VS_MAX(ef, k);
    return vs_walk_pays(&store->rows.graph, ef, vs_store_count(store)) ? ef : 0;
}

void vs_graph_plan(vs_request *request, const vs_store *store, const voisin_device *device,
                   int64_t ef)
{
    request->walk.ef = ef;
    if (ef)
        request->scanner = &vs_kernels_of(device)->walk;
    else if (vs_rows_are_coded(&store->rows))
        vs_kind_centred.plan(request, store, NULL, device);
    else
        request->scanner = vs_flat_scanner(device, &store->rows);
}

/* What a search for as many rows as `rank` would miss may be among the k that are allowed, so its
 * aim is higher. Between the depths that were measured, the pool grows by equal factors. */
static int64_t pool_for(const vs_graph_walk *walk, int64_t k, int64_t rank)
{
    const vs_metadata *metadata = walk->context;
    int64_t depth = VS_MAX(vs_recall_depth(vs_recall_depth_for(rank)), rank);
    double raised = 1 - (1 - walk->aim) * (double)k / (double)rank;
    int64_t deep =
        vs_recall_nprobe(&metadata->recall, fmax(fmin(raised, HIGHEST_MEASURED), walk->aim),
                         VS_NO_WALK, depth, metadata->count, metadata->count);
    double way = log((double)rank / (double)k) / log((double)depth / (double)k);
    return (int64_t)((double)walk->ef * pow((double)deep / (double)walk->ef, way));
}

static void plan(vs_request *request, const vs_store *store, const vs_metadata *metadata,
                 const voisin_device *device)
{
    bool walks = vs_kernels_of(device)->walk.run;
    if (vs_chooses_effort(metadata, request->nprobe, request->recall))
        request->walk =
            (vs_graph_walk){.pool_for = pool_for,
                            .context = metadata,
                            .aim = request->recall ? request->recall : VS_DEFAULT_RECALL};
    vs_graph_plan(request, store, device,
                  walks ? choose_ef(store, metadata, request->nprobe, request->recall, request->k)
                        : 0);
}

/* After a compaction, the store itself gets its sketches, or a new graph if it had too few rows
 * left for a repair. It goes without until the next add if memory is short, or if a mapped file had
 * rows that are not finite. That makes searches slow, but not wrong. */
static voisin_status update(vs_store *draft, voisin_stream *stream, int64_t first)
{
    (void)first;
    if (draft->base)
        return VOISIN_OK;
    voisin_status status = vs_graph_extend(draft, stream, VS_DEFAULT_SCRATCH, &(vs_progress){0});
    if (status != VOISIN_OK && !vs_store_is_linked(draft))
        vs_graph_drop(draft, &draft->rows.graph);
    return status == VOISIN_ERROR_MEMORY || status == VOISIN_ERROR_INVALID ? VOISIN_OK : status;
}

static voisin_status update_coded(vs_store *draft, voisin_stream *stream, int64_t first)
{
    VS_TRY(vs_store_count_lists(draft, stream, first));
    return update(draft, stream, first);
}

static void describe(const vs_store *store, const vs_metadata *metadata, voisin_index_info *info)
{
    const voisin_buffer *rows = store->rows.stored.buffer;
    int64_t ef =
        rows && vs_kernels_of(rows->device)->walk.run
            ? choose_ef(store, metadata, 0, metadata->nprobe ? 0 : metadata->aim, VS_USUAL_K)
            : 0;
    info->ef = metadata->nprobe ? metadata->nprobe : VS_MAX(info->ef, ef);
    if (ef)
        info->recall = vs_recall_expected(&metadata->recall, VS_NO_WALK, VS_USUAL_K, ef);
}

const vs_kind vs_kind_graph = {
    .saved_as = 2,
    .sections = VS_HAS(RECALL) | VS_HAS(IDS) | VS_HAS(EDGES) | VS_HAS(MARKS) | VS_HAS(SCREEN) |
                VS_HAS(SKETCHES),
    .has_graph = true,
    .update = update,
    .extend = vs_graph_extend,
    .plan = plan,
    .measure = vs_graph_measure,
    .describe = describe,
};

const vs_kind vs_kind_coded_graph = {
    .saved_as = 2,
    .sections = VS_HAS(CENTROIDS) | VS_HAS(RECALL) | VS_HAS(IDS) | VS_HAS(LABELS) | VS_HAS(EDGES) |
                VS_HAS(MARKS),
    .has_lists = true,
    .has_graph = true,
    .train = vs_ivf_train,
    .segmenter = vs_ivf_segmenter,
    .update = update_coded,
    .extend = vs_graph_extend,
    .plan = plan,
    .measure = vs_graph_measure,
    .describe = describe,
};
