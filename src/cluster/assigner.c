#include "cluster/assigner.h"

#include "base/checked.h"
#include "base/status.h"
#include "search/request.h"

static bool is_scanned(const voisin_device *device, const vs_assign *assign)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    if (kernels->assign_pays)
        return !kernels->assign_pays(device, assign);
    return assign->centroids->segment_count || !kernels->assign;
}

static const vs_scanner *scanner_for(const vs_kernels *kernels, const vs_assign *assign)
{
    return assign->centroids->segment_count ? &kernels->trees.scan : &kernels->scan;
}

static size_t batch_bytes(const voisin_device *device, const vs_assign *assign, bool scanned)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    vs_scan scan = vs_scan_of(assign);
    return scanned ? scanner_for(kernels, assign)->bytes(device, &scan)
                   : kernels->assign_bytes(device, assign);
}

static voisin_status label_batch(voisin_stream *stream, const vs_assign *assign, bool scanned,
                                 voisin_range scratch)
{
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    vs_scan scan = vs_scan_of(assign);
    return scanned ? scanner_for(kernels, assign)->run(stream, &scan, scratch)
                   : kernels->assign(stream, assign, scratch);
}

static voisin_status find_scratch(vs_assigner *assigner, voisin_stream *stream,
                                  const vs_assign *assign, int64_t *batch)
{
    const voisin_device *device = stream->device;
    int64_t most = VS_MIN(assign->points.rows, VS_MAX_BATCH);
    double work = (double)assign->centroids->stored.rows * (double)assign->points.cols;
    if (assigner->progress.callback.report)
        most = VS_MIN(most, (int64_t)(vs_kernels_of(device)->work_per_report / work) + 1);
    for (*batch = most;; *batch = vs_div_up(*batch, 2)) {
        vs_assign part = vs_assign_slice(*assign, 0, *batch);
        size_t bytes = batch_bytes(device, &part, is_scanned(device, assign));
        if (assigner->scratch && voisin_buffer_size(assigner->scratch) >= bytes)
            return VOISIN_OK;
        if (bytes > assigner->limit && *batch > 1)
            continue;
        vs_assigner_clear(assigner, stream);
        voisin_status status = vs_buffer_pooled(stream, bytes, &assigner->scratch);
        if (status != VOISIN_ERROR_MEMORY || *batch == 1)
            return status;
        assigner->limit = bytes - (bytes > 0);
    }
}

voisin_status vs_assigner_run(vs_assigner *assigner, voisin_stream *stream, vs_assign assign)
{
    int64_t total = assign.points.rows, batch = 0;
    VS_TRY(find_scratch(assigner, stream, &assign, &batch));
    assign.again &= assigner->primed && batch == total;
    assigner->primed = batch == total;
    for (int64_t first = 0; first < total; first += batch) {
        if (first)
            VS_TRY(vs_progress_report(&assigner->progress, stream, first, total));
        vs_assign part = vs_assign_slice(assign, first, VS_MIN(batch, total - first));
        VS_TRY(label_batch(stream, &part, is_scanned(stream->device, &assign),
                           vs_range_all(assigner->scratch)));
    }
    assigner->progress.from = assigner->progress.to;
    return VOISIN_OK;
}

void vs_assigner_clear(vs_assigner *assigner, voisin_stream *stream)
{
    voisin_buffer_release(assigner->scratch, stream);
    assigner->scratch = NULL;
    assigner->primed = false;
}
