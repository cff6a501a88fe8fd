/* Keeps the device's copy of the live set, and the sizes of an IVF store's lists, up to date. With
 * those sizes, a search can promise k results without reading anything back from the device. */
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "runtime/stream.h"
#include "store/store.h"

/* Up to this many rows, reading their labels is cheaper than having a kernel count them. */
#define FEW_ROWS 4096
/* One copy to the device takes about as long as copying this many more words of a set would. */
#define WORDS_PER_COPY 4096

voisin_status vs_set_upload_rows(voisin_stream *stream, voisin_buffer *set, const uint32_t *words,
                                 const int32_t *rows, int64_t count)
{
    voisin_status status = VOISIN_OK;
    for (int64_t i = 0; i < count && status == VOISIN_OK;) {
        size_t first = (size_t)rows[i] / 32, last = first;
        for (; i < count && (size_t)rows[i] / 32 <= last + WORDS_PER_COPY; i++)
            last = (size_t)rows[i] / 32;
        voisin_range range = {set, first * sizeof *words, (last + 1 - first) * sizeof *words};
        status = voisin_buffer_write(stream, range, words + first);
    }
    return vs_stream_finish(stream, status);
}

voisin_status vs_store_upload_live(vs_store *draft, voisin_stream *stream)
{
    vs_store_drop(draft, draft->live_set, stream);
    draft->live_set = NULL;
    if (!draft->live)
        return VOISIN_OK;
    VS_TRY(
        vs_buffer_pooled(stream, (size_t)draft->live->words * sizeof(uint32_t), &draft->live_set));
    return vs_stream_finish(
        stream, voisin_buffer_write(stream, vs_range_all(draft->live_set), draft->live->bits));
}

voisin_status vs_occupied_create(voisin_stream *stream, const int32_t *counts, int64_t lists,
                                 voisin_buffer **set)
{
    *set = NULL;
    uint32_t *words = vs_calloc(1, vs_set_bytes(lists));
    if (!words)
        return VOISIN_ERROR_MEMORY;
    bool all = true;
    for (int64_t list = 0; list < lists; list++) {
        words[list / 32] |= (uint32_t)(counts[list] > 0) << list % 32;
        all &= counts[list] > 0;
    }
    voisin_status status = all ? VOISIN_OK : vs_buffer_pooled(stream, vs_set_bytes(lists), set);
    if (*set)
        status = vs_stream_finish(stream, voisin_buffer_write(stream, vs_range_all(*set), words));
    free(words);
    return status;
}

static voisin_status renew_occupied(vs_store *draft, voisin_stream *stream)
{
    vs_store_drop(draft, draft->occupied, stream);
    return vs_occupied_create(stream, draft->sizes->rows, draft->rows.centroids->stored.rows,
                              &draft->occupied);
}

/* Returns whether the list became empty, or stopped being so. */
static bool change_size(vs_list_sizes *sizes, int64_t list, int32_t change)
{
    int32_t before = sizes->rows[list], after = before + change;
    if (before > 0)
        sizes->by_size[31 - __builtin_clz((uint32_t)before)]--;
    if (after > 0)
        sizes->by_size[31 - __builtin_clz((uint32_t)after)]++;
    sizes->rows[list] = after;
    sizes->occupied += (after > 0) - (before > 0);
    return (after > 0) != (before > 0);
}

vs_list_sizes *vs_list_sizes_create(const vs_store *store)
{
    return vs_calloc(1, sizeof(vs_list_sizes) +
                            (size_t)store->rows.centroids->stored.rows * sizeof(int32_t));
}

voisin_status vs_list_sizes_change(vs_list_sizes *sizes, const vs_store *store,
                                   voisin_stream *stream, const int32_t *rows, int64_t first,
                                   int64_t count, int32_t change, bool *changed)
{
    int32_t *labels = vs_realloc(NULL, (size_t)count, sizeof *labels);
    voisin_status status =
        labels ? vs_store_read_column(store, stream, VS_COLUMN_LABELS, rows, first, count, labels)
               : VOISIN_ERROR_MEMORY;
    for (int64_t i = 0; i < count && status == VOISIN_OK; i++)
        if ((uint32_t)labels[i] < store->rows.centroids->stored.rows)
            *changed |= change_size(sizes, labels[i], change);
    free(labels);
    return status;
}

static voisin_status count_few(vs_store *draft, voisin_stream *stream, const int32_t *rows,
                               int64_t first, int64_t count, int32_t change)
{
    bool changed = false;
    VS_TRY(vs_list_sizes_change(draft->sizes, draft, stream, rows, first, count, change, &changed));
    draft->overwritten |= VS_DERIVED_COUNTS;
    return changed ? renew_occupied(draft, stream) : VOISIN_OK;
}

static voisin_status tally(const vs_store *store, voisin_stream *stream, int64_t first,
                           voisin_range among, int32_t *rows)
{
    const vs_rows *all = &store->rows;
    vs_tally counting = {
        .labels = vs_array_slice(all->labels, first, all->stored.rows - first),
        .among = among,
        .sizes.size = (size_t)all->centroids->stored.rows * sizeof *rows,
    };
    VS_TRY(vs_buffer_pooled(stream, counting.sizes.size, &counting.sizes.buffer));
    voisin_status status = voisin_buffer_fill(stream, counting.sizes, 0);
    if (status == VOISIN_OK)
        status = vs_kernels_of(stream->device)->tally(stream, &counting);
    if (status == VOISIN_OK)
        status = voisin_buffer_read(stream, rows, counting.sizes);
    voisin_buffer_release(counting.sizes.buffer, stream);
    return vs_stream_finish(stream, status);
}

voisin_status vs_list_sizes_count(vs_list_sizes *sizes, const vs_store *store,
                                  voisin_stream *stream, voisin_range among)
{
    VS_TRY(tally(store, stream, 0, among, sizes->rows));
    for (int64_t list = 0; list < store->rows.centroids->stored.rows; list++) {
        int32_t size = sizes->rows[list];
        sizes->rows[list] = 0;
        change_size(sizes, list, size);
    }
    return VOISIN_OK;
}

static voisin_status count_many(vs_store *draft, voisin_stream *stream, int64_t first)
{
    int64_t lists = draft->rows.centroids->stored.rows;
    size_t bytes = sizeof *draft->sizes + (size_t)lists * sizeof(int32_t);
    if (!draft->sizes && !(draft->sizes = vs_list_sizes_create(draft)))
        return VOISIN_ERROR_MEMORY;
    int32_t *counts = vs_calloc((size_t)lists, sizeof *counts);
    voisin_range among = first ? (voisin_range){0} : vs_store_live(draft);
    voisin_status status =
        counts ? tally(draft, stream, first, among, counts) : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK) {
        draft->overwritten |= VS_DERIVED_COUNTS;
        if (first == 0)
            memset(draft->sizes, 0, bytes);
        for (int64_t list = 0; list < lists; list++)
            change_size(draft->sizes, list, counts[list]);
        status = renew_occupied(draft, stream);
    }
    free(counts);
    return status;
}

voisin_status vs_store_count_lists(vs_store *draft, voisin_stream *stream, int64_t first)
{
    int64_t count = draft->rows.stored.rows - first;
    return first && count <= FEW_ROWS ? count_few(draft, stream, NULL, first, count, 1)
                                      : count_many(draft, stream, first);
}

voisin_status vs_store_count_removed(vs_store *draft, voisin_stream *stream)
{
    const int32_t *rows = draft->removed;
    int64_t count = draft->removed_count;
    draft->overwritten |= draft->live_set ? VS_DERIVED_COUNTS : 0;
    VS_TRY(draft->live_set
               ? vs_set_upload_rows(stream, draft->live_set, draft->live->bits, rows, count)
               : vs_store_upload_live(draft, stream));
    if (!draft->sizes)
        return VOISIN_OK;
    return count <= FEW_ROWS ? count_few(draft, stream, rows, 0, count, -1)
                             : count_many(draft, stream, 0);
}

/* The worst case is that a query's nearest lists are the smallest. */
int64_t vs_lists_for(const vs_list_sizes *sizes, int64_t k)
{
    int64_t lists = 0;
    for (size_t b = 0; sizes && b < VS_COUNT(sizes->by_size) && k > 0; b++) {
        int64_t taken = VS_MIN(vs_div_up(k, (int64_t)1 << b), sizes->by_size[b]);
        lists += taken;
        k -= taken << b;
    }
    return lists;
}
