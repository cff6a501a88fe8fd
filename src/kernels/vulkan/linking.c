/* Vulkan's operations for building a graph. */
#include "kernels/linking.h"

#include "kernels/vulkan/linking_args.h"
#include "kernels/vulkan/work.h"

#define MOST_TURNS 64
#define FEWEST_TURNS 2
#define USUAL_TURNS 2 /* For the budget of work. */

_Static_assert(sizeof(struct vs_vulkan_linking_args) <= VOISIN_MAX_CONSTANTS,
               "the arguments fit the push constants that every device has");

/* A thread reads the dimensions twice to measure, and up to five times to compare. */
static int64_t turn_iterations(int64_t dim)
{
    return 7 * (vs_round_up(dim, VS_PRUNE_DEPTH) * 9 / 4) + (int64_t)16 * VS_GROUP_THREADS;
}

static int64_t most_turns(const voisin_device *device, int64_t dim)
{
    return VS_MIN(vs_budget_of(device).iterations / turn_iterations(dim), MOST_TURNS);
}

/* The shaders have no float64, and a software device runs them far slower than the host's pruner.
 */
static int64_t most_edges(const voisin_device *device, voisin_type real, int64_t dim)
{
    if (device->info.software && !(device->path & VS_VULKAN_FORCED))
        return 0;
    return real == VOISIN_TYPE_F32 && most_turns(device, dim) >= FEWEST_TURNS ? VS_GROUP_THREADS / 2
                                                                              : 0;
}

static voisin_status hash(voisin_stream *stream, const vs_rows *rows, voisin_range hashes)
{
    struct vs_vulkan_linking_args args = {.stored = vs_vulkan_matrix_of(&rows->stored),
                                          .outputs = vs_address_of(hashes)};
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_cells(&work, VS_SHADER_HASH_ROWS, rows->stored.rows, 1, rows->stored.cols, &args.cells,
                  sizeof args);
    return vs_dispatches_end(&work.series, "hash rows");
}

static voisin_status prune(voisin_stream *stream, const vs_prune *job)
{
    int64_t dim = job->rows->stored.cols;
    struct vs_vulkan_linking_args args = {
        .stored = vs_vulkan_matrix_of(&job->rows->stored),
        .heads = vs_start_of(&job->heads),
        .found = vs_start_of(&job->found),
        .order = vs_address_of(job->order),
        .offsets = vs_address_of(job->offsets),
        .edges = vs_start_of(&job->edges),
        .outputs = vs_address_of(job->lengths),
        .metric = job->rows->metric,
        .degree = (vs_u32)job->edges.cols,
        .k = (vs_u32)job->found.cols,
        .count = (vs_u32)job->heads.rows,
        .first = (vs_u32)job->first,
        .most_turns = (vs_u32)most_turns(stream->device, dim),
    };
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_cells(&work, VS_SHADER_PRUNE_EDGES, job->count, VS_GROUP_THREADS,
                  USUAL_TURNS * (dim + VS_GROUP_THREADS), &args.cells, sizeof args);
    return vs_dispatches_end(&work.series, "choose edges");
}

const vs_linking_kernels vs_vulkan_linking = {most_edges, hash, prune};
