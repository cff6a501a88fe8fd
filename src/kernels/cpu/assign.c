/* Giving each point its nearest centroid: a search with k = 1. Its opening measures one or two
 * centroids for each point, so rough labels would be no cheaper; and narrowing a point takes about
 * as long as fetching a narrow copy would, so nothing is kept from call to call. */
#include "base/checked.h"
#include "kernels/cpu/tree.h"

static vs_scan search_for(const vs_assign *assign)
{
    return (vs_scan){.rows = assign->centroids,
                     .queries = assign->points,
                     .k = 1,
                     .ids = assign->labels,
                     .distances = assign->distances};
}

size_t vs_cpu_assign_bytes(const voisin_device *device, const vs_assign *assign)
{
    vs_scan scan = search_for(assign);
    size_t trees = assign->points.cols <= VS_WIDE_DIM ? vs_cpu_tree_scan_bytes(device, &scan) : 0;
    return VS_MAX(vs_cpu_scan_bytes(device, &scan), trees);
}

voisin_status vs_cpu_assign(voisin_stream *stream, const vs_assign *assign, voisin_range scratch)
{
    vs_scan scan = search_for(assign);
    return assign->centroids->segment_count ? vs_cpu_tree_scan(stream, &scan, scratch)
                                            : vs_cpu_scan(stream, &scan, scratch);
}
