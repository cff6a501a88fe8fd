/* The steps of a build that a GPU does itself, if it has the kernels of kernels/linking.h. The rows
 * then stay on the GPU, and only the finished edges come to the host. Where the GPU's memory is too
 * short for a step, the host does it. */
#include "index/graph/linker.h"
#include "kernels/linking.h"
#include "runtime/stream.h"

bool vs_device_links(const vs_linker *linker)
{
    const voisin_device *device = linker->stream->device;
    const vs_linking_kernels *kernels = vs_kernels_of(device)->linking;
    const vs_rows *rows = &linker->store->rows;
    int64_t degree = linker->graph->degree;
    return kernels && linker->draft && linker->graph->count == 0 &&
           rows->metric != VOISIN_METRIC_HAMMING &&
           degree <= kernels->most_edges(device, linker->store->codec->real, vs_rows_dim(rows)) &&
           rows->stored.rows * degree < INT32_MAX;
}

voisin_status vs_device_hash(const vs_linker *linker, uint32_t *hashes)
{
    voisin_stream *stream = linker->stream;
    const vs_rows *rows = &linker->fresh;
    voisin_array array;
    VS_TRY(vs_array_create(stream, VOISIN_TYPE_I32, rows->stored.rows, 1, &array));
    voisin_status status =
        vs_kernels_of(stream->device)->linking->hash(stream, rows, vs_range_all(array.buffer));
    if (status == VOISIN_OK)
        status = vs_array_read(stream, hashes, array);
    voisin_buffer_release(array.buffer, stream);
    return status;
}

void vs_device_edges_free(vs_linker *linker)
{
    voisin_buffer_release(linker->device_edges.buffer, linker->stream);
    voisin_buffer_release(linker->device_heads.buffer, linker->stream);
    linker->device_edges = linker->device_heads = (voisin_array){0};
}

/* The edges are made only if as much memory again is left for the searches. */
voisin_status vs_device_edges_create(vs_linker *linker, const int32_t *heads, int64_t count)
{
    voisin_stream *stream = linker->stream;
    voisin_buffer *spare = NULL;
    voisin_array *edges = &linker->device_edges;
    voisin_status status = vs_indices_create(stream, heads, count, &linker->device_heads);
    if (status == VOISIN_OK)
        status = vs_array_create(stream, VOISIN_TYPE_I32, linker->rows.stored.rows,
                                 linker->graph->degree, edges);
    if (status == VOISIN_OK)
        status = vs_buffer_pooled(stream, edges->buffer->size, &spare);
    voisin_buffer_release(spare, stream);
    if (status == VOISIN_OK)
        return voisin_buffer_fill(stream, vs_range_all(edges->buffer), 0);
    vs_device_edges_free(linker);
    return status == VOISIN_ERROR_MEMORY ? VOISIN_OK : status;
}

static voisin_status prune(const vs_linker *linker, vs_prune job)
{
    job.rows = &linker->fresh;
    job.heads = linker->device_heads;
    job.edges = linker->device_edges;
    return vs_kernels_of(linker->stream->device)->linking->prune(linker->stream, &job);
}

voisin_status vs_device_choose(const vs_linker *linker, int64_t first, voisin_array found)
{
    return prune(linker, (vs_prune){.first = first, .count = found.rows, .found = found});
}

/* Moves the edges to the graph. After only the first pass, each is 1 + its target. */
static voisin_status download(vs_linker *linker, bool finished)
{
    const vs_graph *graph = linker->graph;
    int64_t rows = linker->device_edges.rows;
    int32_t *edges = vs_edges_of(graph, 0);
    VS_TRY(vs_array_read(linker->stream, edges, linker->device_edges));
    for (int64_t i = 0; !finished && i < rows * graph->degree; i++)
        edges[i]--;
    for (int64_t row = 0; linker->device_heads.rows < rows && row < rows; row++) {
        int32_t copy = vs_next_copy(graph, row);
        if (copy >= 0) {
            memset(vs_edges_of(graph, copy), 0xff, (size_t)graph->degree * sizeof *edges);
            *vs_edges_of(graph, copy) = VS_COPY;
        }
    }
    vs_device_edges_free(linker);
    return VOISIN_OK;
}

static voisin_status prune_all(vs_linker *linker, vs_prune job, const vs_progress *progress)
{
    int64_t total = linker->device_heads.rows, step = total;
    if (progress->callback.report)
        step = VS_MAX(total / 8, 4096);
    for (; job.first < total; job.first += step) {
        job.count = VS_MIN(step, total - job.first);
        VS_TRY(prune(linker, job));
        VS_TRY(vs_progress_report(progress, linker->stream, job.first + job.count, total));
    }
    linker->lengths = vs_linker_take(linker, (int64_t)job.lengths.size, 1);
    if (!linker->lengths)
        return VOISIN_ERROR_MEMORY;
    return vs_stream_finish(linker->stream,
                            voisin_buffer_read(linker->stream, linker->lengths, job.lengths));
}

static voisin_range take_range(size_t *end, size_t size)
{
    return (voisin_range){NULL, vs_size_take(end, 1, size), size};
}

voisin_status vs_device_reverse(vs_linker *linker, const vs_progress *progress, bool *done)
{
    voisin_stream *stream = linker->stream;
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    voisin_buffer *edges = linker->device_edges.buffer, *work = NULL;
    int64_t rows = linker->device_edges.rows, total = rows * linker->graph->degree;
    vs_group group = {vs_array_at(edges, 0, VOISIN_TYPE_I32, total, 1), .groups = rows + 1};
    size_t end = 0;
    /* The lengths are written over the sort's scratch. */
    size_t length_bytes = (size_t)vs_round_up(total, 2) * sizeof *linker->lengths;
    voisin_range scratch =
        take_range(&end, VS_MAX(kernels->group_bytes(stream->device, &group), length_bytes));
    group.order = take_range(&end, (size_t)total * sizeof(int32_t));
    group.offsets = take_range(&end, (size_t)(rows + 2) * sizeof(int32_t));
    voisin_status status = vs_buffer_pooled(stream, end, &work);
    *done = status == VOISIN_OK;
    if (!*done)
        return status == VOISIN_ERROR_MEMORY ? download(linker, false) : status;
    scratch.buffer = group.order.buffer = group.offsets.buffer = work;
    status = kernels->group(stream, &group, scratch);
    vs_prune job = {
        .order = group.order, .offsets = group.offsets, .lengths = {work, 0, length_bytes}};
    if (status == VOISIN_OK)
        status = prune_all(linker, job, progress);
    voisin_buffer_release(work, stream);
    return status == VOISIN_OK ? download(linker, true) : status;
}
