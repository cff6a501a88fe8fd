/* An index held still, to be read as records; and the copy that is made of those. */
#include "base/alloc.h"
#include "base/checked.h"
#include "index/index.h"

/* A copy passes through this much host memory. */
#define COPY_BYTES ((size_t)16 << 20)

struct vs_view {
    voisin_index *index;
    voisin_stream *stream;
};

voisin_status vs_view_open(voisin_index *index, vs_outline *outline, vs_view **out)
{
    *out = NULL;
    vs_view *view = vs_calloc(1, sizeof *view);
    voisin_status status =
        view ? voisin_stream_create(index->device, &view->stream) : VOISIN_ERROR_MEMORY;
    if (status != VOISIN_OK) {
        free(view);
        return status;
    }
    view->index = index;
    pthread_rwlock_rdlock(&index->gate);
    *outline = index->outline;
    *out = view;
    return VOISIN_OK;
}

void vs_view_close(vs_view *view)
{
    if (!view)
        return;
    pthread_rwlock_unlock(&view->index->gate);
    voisin_stream_release(view->stream);
    free(view);
}

voisin_status vs_view_centroids(vs_view *view, void *to)
{
    const vs_outline *outline = &view->index->outline;
    return vs_index_read_centroids(view->index, view->stream,
                                   vs_operand_host(view->index->device, vs_spec_real_type(outline),
                                                   to, outline->lists, outline->dim));
}

voisin_status vs_view_read(vs_view *view, const int32_t *positions, int64_t first,
                           const vs_records *to)
{
    const voisin_device *device = view->index->device;
    const vs_outline *outline = &view->index->outline;
    vs_reading reading = {
        .positions = positions,
        .first = first,
        .count = to->count,
        .rows = vs_operand_host(device, outline->stored, to->rows, to->count, outline->dim),
        .ids = vs_operand_host(device, VOISIN_TYPE_I64, to->ids, to->count, 1),
        .lists = vs_operand_host(device, VOISIN_TYPE_I32, outline->lists ? to->lists : NULL,
                                 to->count, 1),
    };
    return vs_index_read(view->index, view->stream, &reading);
}

static voisin_status open_copy(vs_view *view, const vs_outline *outline, voisin_device *device,
                               const voisin_copy_params *params, vs_intake **out)
{
    void *centroids = NULL;
    voisin_status status = VOISIN_OK;
    if (outline->lists && outline->trained) {
        centroids = vs_calloc((size_t)(outline->lists * outline->dim),
                              voisin_type_size(vs_spec_real_type(outline)));
        status = centroids ? vs_view_centroids(view, centroids) : VOISIN_ERROR_MEMORY;
    }
    size_t scratch = params->scratch_bytes ? params->scratch_bytes : view->index->scratch_limit;
    if (status == VOISIN_OK)
        status = vs_intake_open(device, outline, true, centroids, scratch, out);
    free(centroids);
    return status;
}

static voisin_status copy_records(vs_view *view, const vs_outline *outline, vs_intake *intake,
                                  const vs_meter *meter)
{
    size_t width = (size_t)outline->dim * voisin_type_size(outline->stored), end = 0;
    int64_t step = VS_MIN(outline->count, (int64_t)(COPY_BYTES / (width + sizeof(int64_t))));
    vs_size_take(&end, (size_t)step, width);
    size_t ids = vs_size_take(&end, (size_t)step, sizeof(int64_t));
    size_t lists = vs_size_take(&end, (size_t)step, sizeof(int32_t));
    char *memory = vs_alloc_aligned(end);
    if (!memory)
        return VOISIN_ERROR_MEMORY;
    vs_records records = {
        .rows = memory,
        .ids = outline->positional ? NULL : (int64_t *)(memory + ids),
        .lists = outline->lists ? (int32_t *)(memory + lists) : NULL,
    };
    voisin_status status = VOISIN_OK;
    for (int64_t first = 0; first < outline->count && status == VOISIN_OK; first += step) {
        records.count = VS_MIN(step, outline->count - first);
        status = vs_view_read(view, NULL, first, &records);
        if (status == VOISIN_OK)
            status = vs_intake_put(intake, &records);
        if (status == VOISIN_OK)
            status = vs_meter_report(meter, NULL, first + records.count, outline->count);
    }
    free(memory);
    return status;
}

voisin_status voisin_index_copy(voisin_index *index, voisin_device *device,
                                const voisin_copy_params *params, voisin_index **out)
{
    static const voisin_copy_params defaults;
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(index);
    VS_REQUIRE(device);
    params = params ? params : &defaults;
    VS_REQUIRE_KNOWN(params);

    vs_outline outline;
    vs_view *view = NULL;
    vs_intake *intake = NULL;
    vs_meter meter = vs_meter_of(params->progress, "the copy");
    VS_TRY(vs_view_open(index, &outline, &view));
    outline.split = params->split;
    voisin_status status = open_copy(view, &outline, device, params, &intake);
    if (status == VOISIN_OK)
        status = copy_records(view, &outline, intake, &meter);
    vs_view_close(view);
    if (status == VOISIN_OK)
        return vs_intake_finish(intake, out);
    vs_intake_discard(intake);
    return status;
}
