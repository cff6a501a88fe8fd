/* Giving each point its nearest centroid. */
#include "base/checked.h"
#include "kernels/cpu/tree.h"

#define BATCH_POINTS 8192

static vs_scan batch_at(const vs_assign *assign, int64_t first)
{
    int64_t count = VS_MIN(assign->points.rows - first, BATCH_POINTS);
    return (vs_scan){
        .rows = assign->centroids,
        .queries = vs_array_slice(assign->points, first, count),
        .k = 1,
        .ids = vs_array_slice(assign->labels, first, count),
        .distances = vs_array_slice(assign->distances, first, count),
    };
}

size_t vs_cpu_assign_bytes(const voisin_device *device, const vs_assign *assign)
{
    vs_scan scan = batch_at(assign, 0);
    return VS_MAX(vs_cpu_scan_bytes(device, &scan), vs_cpu_tree_scan_bytes(device, &scan));
}

voisin_status vs_cpu_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch)
{
    for (int64_t first = 0; first < assign->points.rows; first += BATCH_POINTS) {
        vs_scan scan = batch_at(assign, first);
        if (assign->centroids->segment_count)
            vs_cpu_tree_scan(stream, &scan, scratch);
        else
            vs_cpu_scan(stream, &scan, scratch);
    }
    return VOISIN_OK;
}
