/* The two ways to search for groups of queries that each have their own subset of the rows: gather
 * those rows into a temporary store, or scan the whole store and give the kernels the filters. */
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "runtime/stream.h"
#include "search/filtered.h"
#include "search/segments.h"

/* The rows that a scan gives the kernels in a list for this subset. */
static int64_t listed_rows(const vs_subset *subset)
{
    return subset->base && !subset->base->set ? subset->count : subset->except.count;
}

size_t vs_group_bytes(const vs_query_group *group, const vs_store *store)
{
    if (!group->gathered)
        return (size_t)listed_rows(&group->subset) * sizeof(int32_t);
    size_t values = (size_t)vs_rows_dim(&store->rows) * (voisin_type_size(store->codec->real) + 2);
    return (size_t)group->subset.count * (values + 4 * sizeof(int64_t));
}

/* Fills `part` with the groups' rows. If it has lists, each group's rows are one list. `numbers` is
 * host memory for one number a row. */
static voisin_status gather_rows(vs_store *part, int64_t total, const vs_query_group *groups,
                                 int64_t count, const vs_store *store, voisin_stream *stream,
                                 int32_t *numbers)
{
    part->columns[VS_COLUMN_IDS].array = vs_array_shape(VOISIN_TYPE_I64, 1);
    VS_TRY(vs_store_reserve(part, stream, part->codec, total));
    vs_store_resize(part, total);
    for (int64_t group = 0, at = 0; group < count; at += groups[group++].subset.count)
        vs_subset_write_rows(&groups[group].subset, store, numbers + at);
    vs_reading reading = {numbers, .count = total, .by_number = true,
                          .rows = vs_operand_own(part->rows.stored),
                          .ids = vs_operand_own(part->rows.ids)};
    VS_TRY(vs_store_read(store, stream, &reading));
    if (!part->rows.centroids)
        return vs_prepare_once(part, stream, true);

    for (int64_t group = 0, at = 0; group < count; group++)
        for (int64_t end = at + groups[group].subset.count; at < end; at++)
            numbers[at] = (int32_t)group;
    VS_TRY(vs_array_write(stream, part->rows.labels, numbers));
    VS_TRY(vs_store_update_screen(part, stream, 0));
    return vs_segments_extend(part, stream, &vs_kernels_of(stream->device)->lists);
}

voisin_status vs_groups_gather(vs_request request, const vs_query_group *groups, int64_t count,
                               const vs_store *store, voisin_stream *stream,
                               voisin_buffer **scratch)
{
    int64_t total = 0, queries = request.queries.array.rows;
    for (int64_t group = 0; group < count; group++)
        total += groups[group].subset.count;
    /* Each query is told which list to probe, so these centroids need no values. */
    vs_rows lists = {.stored.rows = count};
    vs_store part = vs_store_empty(store->rows.metric, vs_codec_flat(store->codec->real),
                                   vs_rows_dim(&store->rows), count > 1 && total ? &lists : NULL);
    part.expected_queries = queries / count;
    part.expected_k = request.k;
    request.routing = (vs_routing){0};
    request.walk.ef = 0;

    int32_t *numbers =
        vs_realloc(NULL, (size_t)VS_MAX(total, count > 1 ? queries : 1), sizeof *numbers);
    voisin_status status = numbers ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    if (status == VOISIN_OK && total)
        status = gather_rows(&part, total, groups, count, store, stream, numbers);
    if (status == VOISIN_OK && part.rows.centroids) {
        for (int64_t group = 0, at = 0; group < count; group++)
            for (int64_t end = at + groups[group].queries; at < end; at++)
                numbers[at] = (int32_t)group;
        status = vs_indices_create(stream, numbers, queries, &request.routing.given);
    }
    request.scanner = part.rows.centroids
                          ? &vs_kernels_of(stream->device)->lists.scan
                          : vs_exact_scanner(&part.rows, stream->device, queries, request.k);
    if (status == VOISIN_OK)
        status = vs_request_run(&request, &part, stream, scratch);
    status = vs_stream_finish(stream, status);
    voisin_buffer_release(request.routing.given.buffer, stream);
    vs_store_clear(&part, stream);
    free(numbers);
    return status;
}

static voisin_buffer *occupied_of(const vs_subset *subset, const vs_store *store)
{
    return subset->base ? subset->base->occupied : store->occupied;
}

static voisin_range range_or_none(voisin_buffer *buffer)
{
    return buffer ? vs_range_all(buffer) : (voisin_range){0};
}

static vs_query_filter set_filter(const voisin_buffer *set)
{
    return set ? (vs_query_filter){(uintptr_t)set->address, 0, VS_FILTER_SET}
               : (vs_query_filter){0};
}

/* Writes to the host what is to be at `address` on the device: each query's filter of the rows,
 * then each one's filter of the lists, and then the rows that those filters list. */
static void write_filters(const vs_request *request, const vs_query_group *groups, int64_t count,
                          const vs_store *store, uint64_t address, vs_query_filter *filters)
{
    int64_t queries = request->queries.array.rows;
    int32_t *rows = (int32_t *)(filters + 2 * queries);
    for (int64_t group = 0, at = 0; group < count; group++) {
        const vs_subset *subset = &groups[group].subset;
        vs_query_filter own = {address + (uint64_t)((char *)rows - (char *)filters),
                               (int32_t)listed_rows(subset), VS_FILTER_ONLY};
        if (subset->base && !subset->base->set) {
            vs_subset_write_rows(subset, store, rows);
        } else if (own.count) {
            memcpy(rows, subset->except.rows, (size_t)own.count * sizeof *rows);
            own.form = VS_FILTER_EXCEPT;
        } else {
            own = set_filter(subset->base ? subset->base->set : NULL);
        }
        rows += own.count;
        for (int64_t end = at + groups[group].queries; at < end; at++) {
            filters[at] = own;
            filters[queries + at] =
                set_filter(request->routing.nprobe_for ? occupied_of(subset, store) : NULL);
        }
    }
}

/* A subset that all the queries have is made the scan's one set of rows, unless writing that would
 * take longer than it saves. It saves most for a few allowed rows, since the scan can then skip the
 * others without scoring them. */
static bool wants_one_set(const vs_request *request, const vs_query_group *groups, int64_t count,
                          const vs_store *store, const voisin_device *device)
{
    double work_per_row = groups->subset.base && !groups->subset.base->set ? 0.125 : 8;
    double work =
        vs_request_work(request, &store->rows, device) * (double)request->queries.array.rows;
    return count == 1 &&
           (!request->routing.centroids || work > work_per_row * (double)store->rows.stored.rows);
}

/* Puts what the kernels need in a new buffer, and points the request at it. */
static voisin_status upload(vs_request *request, const vs_query_group *groups, int64_t count,
                            const vs_store *store, voisin_stream *stream, voisin_buffer **buffer)
{
    bool one_set = wants_one_set(request, groups, count, store, stream->device);
    size_t table = (size_t)request->queries.array.rows * sizeof(vs_query_filter), bytes = 2 * table;
    for (int64_t group = 0; group < count; group++)
        bytes += (size_t)listed_rows(&groups[group].subset) * sizeof(int32_t);
    bytes = one_set ? vs_set_bytes(store->rows.stored.rows) : bytes;
    VS_TRY(vs_buffer_pooled(stream, bytes, buffer));
    void *host = vs_alloc_aligned(bytes);
    if (!host)
        return VOISIN_ERROR_MEMORY;
    if (one_set) {
        vs_subset_write_set(&groups->subset, store, host);
        request->among = vs_range_all(*buffer);
    } else {
        write_filters(request, groups, count, store, (uintptr_t)(*buffer)->address, host);
        request->among = range_or_none(vs_group_anchor(groups));
        request->own_filters = (voisin_range){*buffer, 0, table};
        if (count > 1 && request->routing.nprobe_for)
            request->routing.own_filters = (voisin_range){*buffer, table, table};
        if (request->scanner == &vs_kernels_of(stream->device)->trees.scan)
            request->scanner = vs_flat_scanner(stream->device, &store->rows);
    }
    voisin_status status =
        vs_stream_finish(stream, voisin_buffer_write(stream, vs_range_all(*buffer), host));
    free(host);
    return status;
}

voisin_status vs_groups_scan(vs_request request, const vs_query_group *groups, int64_t count,
                             const vs_store *store, voisin_stream *stream, voisin_buffer **scratch)
{
    const vs_subset *first = &groups->subset;
    vs_routing *routing = &request.routing;
    *(request.walk.ef ? &request.walk.ef : &routing->nprobe) = groups->nprobe;
    request.walk.deepest = groups->deepest;
    /* A search of all the lists has no need to choose, and its groups may not have counted theirs.
     */
    if (routing->centroids && routing->nprobe == routing->centroids->stored.rows)
        routing->nprobe_for = NULL;
    if (routing->nprobe_for && count == 1)
        routing->among = range_or_none(occupied_of(first, store));

    voisin_buffer *buffer = NULL;
    voisin_status status = VOISIN_OK;
    if (count == 1 && first->except.count == 0 && (!first->base || first->base->set))
        request.among = range_or_none(first->base ? first->base->set : NULL);
    else
        status = upload(&request, groups, count, store, stream, &buffer);
    request.among.size = request.among.buffer ? vs_set_bytes(store->rows.stored.rows) : 0;
    if (status == VOISIN_OK)
        status = vs_request_run(&request, store, stream, scratch);
    status = vs_stream_finish(stream, status);
    voisin_buffer_release(buffer, stream);
    return status;
}
