/* CUDA's operations for building a graph. */
#include "kernels/cuda/entries.h"
#include "kernels/cuda/linking_args.h"
#include "kernels/cuda/rows.h"

static int64_t most_edges(const voisin_device *device, voisin_type real, int64_t dim)
{
    (void)real;
    (void)dim;
    return vs_cuda_matrix_path(device) == VS_PATH_FALLBACK ? 0 : VS_PRUNE_THREADS / 2;
}

static voisin_status hash(voisin_stream *stream, const vs_rows *rows, voisin_range hashes)
{
    vs_cuda_linking_args args = {.stored = vs_matrix_of(&rows->stored),
                                 .hashes = vs_range_address(hashes),
                                 .dim = (int32_t)rows->stored.cols,
                                 .count = (int32_t)rows->stored.rows};
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_threads(&launches, VS_HASH_ROWS, rows->stored.rows * VS_HASH_LANES, &args);
    return vs_launches_end(&launches, "hashing rows");
}

static voisin_status prune(voisin_stream *stream, const vs_prune *job)
{
    vs_cuda_linking_args args = {
        .stored = vs_matrix_of(&job->rows->stored),
        .heads = job->heads.data,
        .found = job->found.data,
        .order = vs_cuda_address(job->order),
        .offsets = vs_cuda_address(job->offsets),
        .edges = job->edges.data,
        .lengths = vs_cuda_address(job->lengths),
        .metric = job->rows->metric,
        .dim = (int32_t)job->rows->stored.cols,
        .degree = (int32_t)job->edges.cols,
        .k = (int32_t)job->found.cols,
        .count = (int32_t)job->heads.rows,
        .first = (int32_t)job->first,
    };
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch(&launches, VS_PRUNE_EDGES, job->count, 1, 0, &args);
    return vs_launches_end(&launches, "choosing edges");
}

const vs_linking_kernels vs_cuda_linking = {most_edges, hash, prune};
