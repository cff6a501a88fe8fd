#include "index/forest.h"

#include "base/status.h"
#include "index/operand.h"

/* A tree stays if it has this many times the rows that come after it. A larger number leaves fewer
 * trees to search, and builds each row into a new one more often. VS_MAX_TREES counts on 4. */
#define STAYING_RATIO 4

voisin_status vs_forest_build(const vs_rows *rows, voisin_stream *stream, vs_tree *out)
{
    int64_t total = rows->stored.rows, first = 0;
    for (int i = 0; i < rows->tree_count; i++) {
        int64_t end = first + rows->trees[i].count;
        if (rows->trees[i].count < STAYING_RATIO * (total - end))
            break;
        first = end;
    }

    const vs_kernels *kernels = vs_kernels_of(stream->device);
    vs_tree tree = {.first = first, .count = total - first};
    voisin_array covered = vs_array_slice(rows->stored, tree.first, tree.count);
    size_t scratch_bytes = 0;
    VS_TRY(vs_buffer_pooled(stream, kernels->tree_bytes(stream->device, &covered, &scratch_bytes),
                            &tree.buffer));
    voisin_buffer *scratch = NULL;
    voisin_status status = vs_buffer_pooled(stream, scratch_bytes, &scratch);
    if (status == VOISIN_OK)
        status = kernels->tree_build(stream, &covered, &tree, vs_range_all(scratch));
    voisin_buffer_release(scratch, stream);
    if (status == VOISIN_OK)
        *out = tree;
    else
        voisin_buffer_release(tree.buffer, stream);
    return status;
}

void vs_forest_adopt(vs_rows *rows, voisin_stream *stream, vs_tree tree)
{
    vs_forest_cut(rows, stream, tree.first);
    rows->trees[rows->tree_count++] = tree;
}

void vs_forest_cut(vs_rows *rows, voisin_stream *stream, int64_t first)
{
    while (rows->tree_count && rows->trees[rows->tree_count - 1].first >= first)
        voisin_buffer_release(rows->trees[--rows->tree_count].buffer, stream);
}

void vs_forest_move(vs_rows *to, vs_rows *from)
{
    for (int i = 0; i < from->tree_count; i++)
        to->trees[i] = from->trees[i];
    to->tree_count = from->tree_count;
    from->tree_count = 0;
}
