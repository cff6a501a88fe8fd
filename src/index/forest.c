#include "index/forest.h"

#include "base/status.h"
#include "index/operand.h"

/* A tree stays if it has this many times the rows that come after it. A larger number leaves fewer
 * trees to search, and builds each row into a new one more often. VS_MAX_SEGMENTS counts on 4. */
#define STAYING_RATIO 4

voisin_status vs_forest_build(const vs_rows *rows, voisin_stream *stream, vs_segment *out)
{
    int64_t total = rows->stored.rows, first = 0;
    for (int i = 0; i < rows->segment_count; i++) {
        int64_t end = first + rows->segments[i].count;
        if (rows->segments[i].count < STAYING_RATIO * (total - end))
            break;
        first = end;
    }

    const vs_kernels *kernels = vs_kernels_of(stream->device);
    vs_segment tree = {.first = first, .count = total - first};
    size_t scratch_bytes = 0;
    VS_TRY(vs_buffer_pooled(stream,
                            kernels->trees.bytes(stream->device, rows, tree.count, &scratch_bytes),
                            &tree.buffer));
    voisin_buffer *scratch = NULL;
    voisin_status status = vs_buffer_pooled(stream, scratch_bytes, &scratch);
    if (status == VOISIN_OK)
        status = kernels->trees.build(stream, rows, &tree, vs_range_all(scratch));
    voisin_buffer_release(scratch, stream);
    if (status == VOISIN_OK)
        *out = tree;
    else
        voisin_buffer_release(tree.buffer, stream);
    return status;
}

void vs_forest_adopt(vs_rows *rows, voisin_stream *stream, vs_segment tree)
{
    vs_forest_cut(rows, stream, tree.first);
    rows->segments[rows->segment_count++] = tree;
}

void vs_forest_cut(vs_rows *rows, voisin_stream *stream, int64_t first)
{
    while (rows->segment_count && rows->segments[rows->segment_count - 1].first >= first)
        voisin_buffer_release(rows->segments[--rows->segment_count].buffer, stream);
}

void vs_forest_move(vs_rows *to, vs_rows *from)
{
    for (int i = 0; i < from->segment_count; i++)
        to->segments[i] = from->segments[i];
    to->segment_count = from->segment_count;
    from->segment_count = 0;
}
