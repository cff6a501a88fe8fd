#include "index/flat.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/status.h"
#include "index/forest.h"
#include "runtime/stream.h"

/* Host rows that need converting pass through this much device memory. */
#define STAGE_BYTES ((size_t)16 << 20)

voisin_status vs_metric_check(voisin_metric metric)
{
    if (metric == VOISIN_METRIC_L2 || metric == VOISIN_METRIC_IP || metric == VOISIN_METRIC_COSINE)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_INVALID, "metric %d is not l2, ip or cosine", (int)metric);
}

vs_flat vs_flat_empty(voisin_metric metric, int64_t dim)
{
    voisin_array none = {.type = VOISIN_TYPE_F32, .cols = dim, .stride = (size_t)dim * 4};
    return (vs_flat){.rows = {.metric = metric, .stored = none}, .queries = INT64_MAX, .k = 1};
}

/* Empties `flat` without freeing anything. */
static void forget(vs_flat *flat)
{
    flat->rows = vs_flat_empty(flat->rows.metric, flat->rows.stored.cols).rows;
    flat->owned = NULL;
}

static voisin_type stored_type(const voisin_array *rows)
{
    bool wide = rows->type == VOISIN_TYPE_F64 && rows->cols <= VS_WIDE_DIM;
    return wide ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
}

static voisin_status store_through_stage(voisin_stream *stream, vs_operand from,
                                         const voisin_array *to, voisin_range first_bad)
{
    const voisin_array *rows = &from.array;
    size_t width = vs_array_row_bytes(rows);
    int64_t step = VS_MIN(rows->rows, (int64_t)(STAGE_BYTES / width));
    voisin_buffer *stage = NULL;
    voisin_status status;
    while ((status = vs_buffer_pooled(stream, (size_t)step * width, &stage)) ==
               VOISIN_ERROR_MEMORY &&
           step > 1)
        step /= 2;

    for (int64_t first = 0; first < rows->rows && status == VOISIN_OK; first += step) {
        int64_t count = VS_MIN(step, rows->rows - first);
        vs_operand staged = {.array = vs_array_at(stage, 0, rows->type, count, rows->cols)};
        voisin_array part = vs_array_slice(*to, first, count);
        status = vs_operand_copy(stream, staged, vs_operand_slice(from, first, count));
        if (status == VOISIN_OK)
            status = vs_kernels_of(stream->device)
                         ->store(stream, &staged.array, &part, first_bad, first);
    }
    voisin_buffer_release(stage, stream);
    return status;
}

static voisin_status queue_store(voisin_stream *stream, vs_operand from, const voisin_array *to,
                                 voisin_range first_bad)
{
    const vs_kernels *kernels = vs_kernels_of(stream->device);
    VS_TRY(voisin_buffer_fill(stream, first_bad, VS_NO_BAD_ROW));
    if (!from.on_host)
        return kernels->store(stream, &from.array, to, first_bad, 0);
    if (from.array.type != to->type)
        return store_through_stage(stream, from, to, first_bad);
    VS_TRY(vs_operand_copy(stream, (vs_operand){.array = *to}, from));
    return kernels->store(stream, to, &(voisin_array){0}, first_bad, 0);
}

/* Copies the rows to `to`, unless that is absent, and waits to learn whether all are finite. */
static voisin_status store(voisin_stream *stream, vs_operand from, const voisin_array *to,
                           int64_t number)
{
    uint32_t bad = VS_NO_BAD_ROW;
    voisin_buffer *flag = NULL;
    VS_TRY(vs_buffer_pooled(stream, sizeof bad, &flag));
    voisin_status status = queue_store(stream, from, to, vs_range_all(flag));
    if (status == VOISIN_OK)
        status = voisin_buffer_read(stream, &bad, vs_range_all(flag));
    voisin_buffer_release(flag, stream);
    VS_TRY(vs_stream_settle(stream, status));
    if (bad != VS_NO_BAD_ROW)
        return vs_fail(
            VOISIN_ERROR_INVALID, "row %" PRId64 " holds NaN or infinity%s", number + bad,
            from.array.type == VOISIN_TYPE_F64 ? ", or a value too large for float32" : "");
    return VOISIN_OK;
}

static voisin_status create_screen(vs_flat *flat, voisin_stream *stream)
{
    size_t bytes =
        vs_kernels_of(stream->device)->screen_bytes(stream->device, &flat->rows, flat->queries);
    return bytes ? vs_buffer_pooled(stream, bytes, &flat->rows.screen) : VOISIN_OK;
}

/* Gives an empty `flat` memory for `capacity` rows. */
static voisin_status reserve(vs_flat *flat, voisin_stream *stream, voisin_type type,
                             int64_t capacity)
{
    int64_t dim = flat->rows.stored.cols;
    VS_TRY(
        vs_buffer_pooled(stream, (size_t)(capacity * dim) * voisin_type_size(type), &flat->owned));
    flat->rows.stored = vs_array_at(flat->owned, 0, type, 0, dim);
    flat->rows.capacity = capacity;
    voisin_status status = create_screen(flat, stream);
    if (status != VOISIN_OK)
        vs_flat_clear(flat, stream);
    return status;
}

/* Stores rows in the spare capacity, and counts them if they are sound. */
static voisin_status extend(vs_flat *flat, voisin_stream *stream, vs_operand rows)
{
    voisin_array *stored = &flat->rows.stored;
    voisin_array spare = vs_array_slice(*stored, stored->rows, rows.array.rows);
    VS_TRY(store(stream, rows, &spare, flat->number));
    stored->rows += rows.array.rows;
    return VOISIN_OK;
}

static bool wants_trees(const vs_flat *flat, const voisin_device *device)
{
    const vs_rows *rows = &flat->rows;
    return rows->metric == VOISIN_METRIC_L2 && rows->stored.cols <= VS_WIDE_DIM &&
           (rows->segment_count ||
            vs_tree_pays(device, rows->stored.rows, flat->queries, flat->k, false));
}

/* Brings the trees, or the screen from row `first` on, up to date. A failure leaves the trees as
 * they were. */
static voisin_status derive(vs_flat *flat, voisin_stream *stream, int64_t first, bool wait)
{
    vs_segment tree = {0};
    if (wants_trees(flat, stream->device))
        VS_TRY(vs_forest_build(&flat->rows, stream, &tree));
    else if (flat->rows.screen)
        VS_TRY(vs_kernels_of(stream->device)->derive(stream, &flat->rows, first));
    voisin_status status = wait ? voisin_stream_synchronize(stream) : VOISIN_OK;
    if (status == VOISIN_OK && tree.buffer)
        vs_forest_adopt(&flat->rows, stream, tree);
    else
        voisin_buffer_release(tree.buffer, stream);
    return status;
}

static voisin_status append_in_place(vs_flat *flat, voisin_stream *stream, vs_operand rows)
{
    int64_t count = flat->rows.stored.rows;
    VS_TRY(extend(flat, stream, rows));
    voisin_status status = derive(flat, stream, count, true);
    if (status != VOISIN_OK)
        flat->rows.stored.rows = count;
    if (status != VOISIN_OK && flat->rows.screen) {
        /* The screen may list some of the new rows. Without it searches are slower but right, and
         * the next append, finding no capacity, makes a new one. */
        voisin_buffer_release(flat->rows.screen, stream);
        flat->rows.screen = NULL;
        flat->rows.capacity = count;
    }
    return status;
}

/* Growing by half keeps many small appends linear in all, and fits the screen's centre and scale
 * anew whenever the rows may have changed much. */
static voisin_status append_growing(vs_flat *flat, voisin_stream *stream, vs_operand rows,
                                    voisin_type type)
{
    const voisin_array *old = &flat->rows.stored;
    int64_t needed = old->rows + rows.array.rows;
    int64_t roomy = VS_MIN(old->rows + old->rows / 2, VOISIN_MAX_ROWS);
    vs_flat grown = *flat;
    forget(&grown);
    if (roomy <= needed || reserve(&grown, stream, type, roomy) != VOISIN_OK)
        VS_TRY(reserve(&grown, stream, type, needed));

    voisin_status status = VOISIN_OK;
    if (old->rows)
        status = extend(&grown, stream, (vs_operand){.array = *old});
    if (status == VOISIN_OK)
        status = extend(&grown, stream, rows);
    /* Trees have their own copy of the rows, so they move over unless its type is out of date. */
    bool move_trees = status == VOISIN_OK && type == old->type;
    if (move_trees)
        vs_forest_move(&grown.rows, &flat->rows);
    if (status == VOISIN_OK)
        status = derive(&grown, stream, 0, true);
    if (move_trees && status != VOISIN_OK)
        vs_forest_move(&flat->rows, &grown.rows);
    vs_flat_clear(status == VOISIN_OK ? flat : &grown, stream);
    if (status == VOISIN_OK)
        *flat = grown;
    return status;
}

voisin_status vs_flat_append(vs_flat *flat, voisin_stream *stream, vs_operand rows)
{
    const voisin_array *stored = &flat->rows.stored;
    if (rows.array.rows == 0)
        return VOISIN_OK;
    if (rows.array.rows > VOISIN_MAX_ROWS - stored->rows)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "an index holds at most %d rows, not %" PRId64 " and %" PRId64 " more",
                       VOISIN_MAX_ROWS, stored->rows, rows.array.rows);
    voisin_type type = stored->type == VOISIN_TYPE_F64 ? stored->type : stored_type(&rows.array);
    if (type == stored->type && stored->rows + rows.array.rows <= flat->rows.capacity)
        return append_in_place(flat, stream, rows);
    return append_growing(flat, stream, rows, type);
}

bool vs_flat_can_borrow(vs_operand rows)
{
    return !rows.on_host && rows.array.type == stored_type(&rows.array);
}

voisin_status vs_flat_borrow(vs_flat *flat, voisin_stream *stream, vs_operand rows)
{
    flat->rows.stored = rows.array;
    flat->rows.capacity = rows.array.rows;
    voisin_status status = create_screen(flat, stream);
    if (status == VOISIN_OK)
        status = store(stream, rows, &(voisin_array){0}, flat->number);
    if (status == VOISIN_OK)
        status = derive(flat, stream, 0, false);
    if (status != VOISIN_OK)
        vs_flat_clear(flat, stream);
    return status;
}

void vs_flat_clear(vs_flat *flat, voisin_stream *stream)
{
    voisin_buffer_release(flat->rows.screen, stream);
    voisin_buffer_release(flat->owned, stream);
    vs_forest_cut(&flat->rows, stream, 0);
    forget(flat);
}
