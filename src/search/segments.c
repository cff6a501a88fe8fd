#include "search/segments.h"

#include "base/checked.h"
#include "base/status.h"
#include "runtime/buffer.h"
#include "runtime/stream.h"

/* A segment is kept if it has this many times the rows that come after it. A larger ratio leaves
 * fewer segments to search, but rebuilds each row more often. VS_MAX_SEGMENTS assumes 4. */
#define KEEP_RATIO 4

/* If there is no memory to build one segment over all the rows, this many are built. */
#define PIECES 8

/* The row after those that the first `count` segments cover. */
static int64_t end_of(const vs_rows *rows, int count)
{
    return count ? rows->segments[count - 1].first + rows->segments[count - 1].count : 0;
}

static voisin_status fill(voisin_stream *stream, const vs_segmenter *segmenter, const vs_rows *rows,
                          const vs_segment *segment, voisin_buffer *scratch)
{
    VS_TRY(segmenter->build(stream, rows, segment, vs_range_all(scratch)));
    if (!segment->spilled)
        return VOISIN_OK;
    vs_rows spilled_rows = vs_spilled_rows(rows);
    vs_segment spilled = vs_spilled_segment(segment);
    return segmenter->build(stream, &spilled_rows, &spilled, vs_range_all(scratch));
}

/* Replaces the segments from number `at` on with one that ends before row `end`. The first of them
 * is overwritten if it can be resized, so that a large segment needs no second copy. If the memory
 * cannot be had, nothing changes. */
static voisin_status build(vs_store *draft, voisin_stream *stream, const vs_segmenter *segmenter,
                           int at, int64_t end)
{
    vs_rows *rows = &draft->rows;
    voisin_buffer *old = at < rows->segment_count ? rows->segments[at].buffer : NULL,
                  *scratch = NULL;
    bool in_place = old && old->resizable && !old->uncharged;
    vs_segment segment = {in_place ? old : NULL, end_of(rows, at), .count = end - end_of(rows, at)};
    size_t scratch_bytes = 0;
    size_t bytes = segmenter->bytes(stream->device, rows, segment.count, &scratch_bytes);
    VS_TRY(vs_buffer_pooled(stream, scratch_bytes, &scratch));
    voisin_status status =
        vs_store_fit(draft, stream, &segment.spilled, rows->spills.type ? bytes : 0, false);
    if (status == VOISIN_OK)
        status = vs_store_fit(draft, stream, &segment.buffer, bytes, false);
    if (status == VOISIN_OK) {
        draft->overwritten |= in_place ? VS_DERIVED_SEGMENTS : 0;
        vs_store_drop_segments(draft, at + in_place, stream);
        vs_store_drop(draft, in_place ? rows->segments[at].spilled : NULL, stream);
        rows->segments[at] = segment;
        rows->segment_count = at + 1;
        status = fill(stream, segmenter, rows, &segment, scratch);
    } else {
        voisin_buffer_release(segment.spilled, stream);
    }
    voisin_buffer_release(scratch, stream);
    return status;
}

static voisin_status rebuild(vs_store *draft, voisin_stream *stream, const vs_segmenter *segmenter)
{
    int64_t total = draft->rows.stored.rows;
    vs_store_drop_segments(draft, 1, stream);
    voisin_status status = build(draft, stream, segmenter, 0, total);
    if (status != VOISIN_ERROR_MEMORY || total < PIECES)
        return status;
    vs_store_drop_segments(draft, 0, stream);
    for (int i = 0; i < PIECES; i++)
        VS_TRY(build(draft, stream, segmenter, i, total * (i + 1) / PIECES));
    return VOISIN_OK;
}

/* If there is no memory to merge all the segments that are due, fewer are merged. */
voisin_status vs_segments_extend(vs_store *draft, voisin_stream *stream,
                                 const vs_segmenter *segmenter)
{
    if (draft->stale & VS_DERIVED_SEGMENTS)
        return rebuild(draft, stream, segmenter);
    const vs_rows *rows = &draft->rows;
    int64_t total = rows->stored.rows;
    voisin_status status = VOISIN_OK;
    for (int at = 0; at <= VS_MIN(rows->segment_count, VS_MAX_SEGMENTS - 1) &&
                     end_of(rows, rows->segment_count) < total;
         at++) {
        if (at < rows->segment_count &&
            rows->segments[at].count >= KEEP_RATIO * (total - end_of(rows, at + 1)))
            continue;
        status = build(draft, stream, segmenter, at, total);
        if (status != VOISIN_ERROR_MEMORY)
            break;
    }
    return status;
}

const vs_segmenter *vs_trees_if_worthwhile(const vs_store *store, const voisin_device *device)
{
    const vs_rows *rows = &store->rows;
    bool pays = rows->segment_count ||
                vs_any_tree_pays(device, rows, store->expected_queries, store->expected_k, false);
    return pays ? &vs_kernels_of(device)->trees : NULL;
}

const vs_scanner *vs_exact_scanner(const vs_rows *rows, const voisin_device *device,
                                   int64_t queries, int64_t k)
{
    const vs_kernels *kernels = vs_kernels_of(device);
    bool by_tree = rows->segment_count && vs_any_tree_pays(device, rows, queries, k, true);
    return by_tree ? &kernels->trees.scan : vs_flat_scanner(device, rows);
}

voisin_status vs_nearest_lists(vs_request request, const vs_rows *centroids, voisin_stream *stream,
                               voisin_buffer **scratch)
{
    request.by_number = true;
    request.scanner =
        vs_exact_scanner(centroids, stream->device, request.queries.array.rows, request.k);
    return vs_stream_finish(
        stream, vs_request_run(&request, &(vs_store){.rows = *centroids}, stream, scratch));
}

voisin_status vs_prepare_once(vs_store *store, voisin_stream *stream, bool screened)
{
    if (screened)
        VS_TRY(vs_store_update_screen(store, stream, 0));
    bool suits = vs_trees_suit(store->rows.metric, store->codec, store->rows.stored.cols);
    const vs_segmenter *trees = suits ? vs_trees_if_worthwhile(store, stream->device) : NULL;
    return trees ? vs_segments_extend(store, stream, trees) : VOISIN_OK;
}
