#include "store/grid_codec.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"
#include "runtime/stream.h"

voisin_status vs_origins_create(voisin_stream *stream, vs_grid grid, voisin_metric metric,
                                vs_rows *centroids)
{
    VS_TRY(vs_array_create(stream, VOISIN_TYPE_F32, centroids->stored.rows, grid.dim,
                           &centroids->origins));
    vs_rotate rotate = {grid, centroids->stored, centroids->origins,
                        .unit = metric == VOISIN_METRIC_COSINE ||
                                (metric == VOISIN_METRIC_IP && !grid.plain)};
    return vs_kernels_of(stream->device)->grid->rotate(stream, &rotate);
}

static vs_grid_coding grid_coding(vs_coding coding, voisin_array values)
{
    return (vs_grid_coding){coding.grid,  coding.metric, values,
                            coding.codes, coding.labels, .origins = coding.centroids};
}

voisin_status vs_grid_encode(voisin_stream *stream, voisin_array rows, vs_coding to, int64_t number)
{
    const vs_grid_kernels *kernels = vs_kernels_of(stream->device)->grid;
    vs_rotate rotate = {to.grid, rows, rows, .unit = to.metric == VOISIN_METRIC_COSINE};
    if (rows.type != VOISIN_TYPE_F32)
        VS_TRY(vs_array_create(stream, VOISIN_TYPE_F32, rows.rows, rows.cols, &rotate.to));
    vs_grid_coding coding = grid_coding(to, rotate.to);
    uint32_t bad = VS_NO_BAD_ROW;
    voisin_status status = vs_flags_open(stream, 1, &coding.first_bad);
    if (status == VOISIN_OK)
        status = kernels->rotate(stream, &rotate);
    if (status == VOISIN_OK)
        status = kernels->encode(stream, &coding);
    if (rotate.to.buffer != rows.buffer)
        voisin_buffer_release(rotate.to.buffer, stream);
    VS_TRY(vs_flags_close(stream, coding.first_bad, status, &bad));
    if (bad == VS_NO_BAD_ROW)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID,
                   "row %" PRId64 " is out of range for compressed codes: %s. Scale the rows, or "
                   "use Flat",
                   number + bad,
                   to.metric == VOISIN_METRIC_L2
                       ? "it is over 1e18 from its centroid, or both are below 1e-15"
                       : "its length is over 1e18");
}

static voisin_status decode_step(voisin_stream *stream, vs_coding from, voisin_array indices,
                                 voisin_array stage)
{
    const vs_grid_kernels *kernels = vs_kernels_of(stream->device)->grid;
    vs_grid_coding coding = grid_coding(from, stage);
    coding.indices = indices;
    VS_TRY(kernels->decode(stream, &coding));
    return kernels->rotate(stream, &(vs_rotate){from.grid, stage, stage, .inverse = true});
}

voisin_status vs_grid_decode(voisin_stream *stream, vs_coding from, voisin_array indices,
                             vs_operand to)
{
    return vs_decode_in_steps(stream, decode_step, from, indices, to);
}
