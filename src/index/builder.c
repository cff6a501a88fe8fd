/* Making an index from records. The builder holds one long change open on an index that nobody else
 * can see yet. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/graph/graph.h"
#include "index/multi/multi.h"
#include "runtime/stream.h"

/* If the number of rows is uncertain, memory for all of them is taken once one in this many has
 * come. Growing step by step would need twice the index's memory at the end. */
#define BELIEVED_SHARE 8

struct vs_builder {
    voisin_index *index;
    int64_t claimed; /* An uncertain number of rows that no memory has been taken for yet, or 0. */
    int64_t next_id;
    bool positional; /* As the given metadata says. */
    bool given_ids;
    vs_recall recall;
};

static voisin_status begin(voisin_index *index, const vs_metadata *metadata, bool certain,
                           const void *centroids)
{
    if (metadata->next_id < 0 ||
        (certain && (metadata->count < 0 || metadata->count > VOISIN_MAX_ROWS)))
        return vs_fail(VOISIN_ERROR_INVALID,
                       "an index cannot have %" PRId64 " rows and %" PRId64 " for its next id",
                       metadata->count, metadata->next_id);
    if (metadata->kind->has_lists && metadata->trained) {
        VS_REQUIRE(centroids);
        voisin_type real = metadata->codec->real;
        int64_t lists = metadata->lists, rows = vs_trained_rows(metadata);
        vs_operand all = vs_operand_host(index->device, real, centroids, rows, metadata->dim);
        VS_TRY(vs_index_set_centroids(index, vs_operand_slice(all, 0, lists),
                                      vs_operand_slice(all, lists, rows - lists), real));
    }
    if (!certain || metadata->count == 0)
        return VOISIN_OK;
    VS_TRY(vs_index_ready(index, "hold rows"));
    return vs_index_append(index, (vs_addition){.reserve = metadata->count, .tight = true});
}

voisin_status vs_builder_open(voisin_device *device, const vs_metadata *metadata, bool certain,
                              const void *centroids, size_t scratch_bytes, vs_builder **out)
{
    *out = NULL;
    vs_builder *builder = vs_calloc(1, sizeof *builder);
    if (!builder)
        return VOISIN_ERROR_MEMORY;
    *builder = (vs_builder){.next_id = metadata->next_id,
                            .positional = metadata->positional,
                            .recall = metadata->recall};
    builder->claimed = certain || metadata->count > VOISIN_MAX_ROWS ? 0 : metadata->count;
    voisin_index *index = NULL;
    voisin_status status = vs_index_create(device, metadata, scratch_bytes, &index);
    for (int i = 0; index && i < index->member_count; i++)
        index->members[i].store.filling = true;
    if (status == VOISIN_OK)
        status = vs_change_begin(index, NULL);
    if (status == VOISIN_OK)
        builder->index = index;
    else
        voisin_index_release(index);
    if (builder->index)
        status = begin(builder->index, metadata, certain, centroids);
    if (status == VOISIN_OK)
        *out = builder;
    else
        vs_builder_discard(builder);
    return status;
}

/* One device checks that all the rows are finite in one pass at the end, which is far faster than
 * the calling thread. A shard could not tell the number of a bad row. Packed codes have few floats.
 */
static bool checks_rows_on_device(const voisin_index *index)
{
    return index->member_count == 1 && !vs_codec_is_packed(index->metadata.codec);
}

voisin_status vs_builder_put(vs_builder *builder, const vs_records *records)
{
    voisin_index *index = builder->index;
    const vs_metadata *metadata = &index->metadata;
    if (records->count == 0)
        return VOISIN_OK;
    voisin_array shape = vs_column_shape(metadata, VS_COLUMN_CODES);
    vs_addition addition = {
        .rows =
            vs_operand_host(index->device, shape.type, records->rows, records->count, shape.cols),
        .ids = records->ids,
        .first_id = metadata->count,
        .encoded = true,
        .lists = records->lists,
        .spills = records->spills,
        .whole = records->whole,
        .spilled_codes = records->spilled_codes,
    };
    VS_TRY(vs_index_ready(index, "hold rows"));
    if (metadata->kind->has_lists)
        VS_REQUIRE(records->lists);
    vs_records checked = *records;
    checked.rows = checks_rows_on_device(index) ? NULL : checked.rows;
    VS_TRY(vs_records_check(&checked, metadata, metadata->count, &builder->next_id));
    builder->given_ids |= records->ids != NULL;
    int64_t count = metadata->count + records->count;
    if (count <= builder->claimed && count >= builder->claimed / BELIEVED_SHARE) {
        vs_addition all = {.reserve = builder->claimed - metadata->count, .tight = true};
        builder->claimed = 0;
        voisin_status status = vs_index_append(index, all);
        if (status != VOISIN_ERROR_MEMORY)
            VS_TRY(status);
    }
    return vs_index_append(index, addition);
}

static voisin_status write_whole(vs_member *member, int64_t first, int64_t count, const char *rows)
{
    voisin_array to = vs_array_slice(member->store.columns[VS_COLUMN_WHOLE].array, first, count);
    voisin_stream *stream = vs_column_stream(&member->store, VS_COLUMN_WHOLE, member->stream);
    return vs_stream_finish(stream, vs_array_write(stream, to, rows));
}

voisin_status vs_builder_put_whole(vs_builder *builder, int64_t first, const vs_records *records)
{
    voisin_index *index = builder->index;
    size_t stride = vs_column_shape(&index->metadata, VS_COLUMN_WHOLE).stride;
    VS_TRY(vs_records_check(records, &index->metadata, first, &builder->next_id));
    const vs_extent all = {.count = index->metadata.count};
    for (int64_t at = first, end = first + records->count, count; at < end; at += count) {
        const vs_extent *extent =
            vs_is_sharded(index) ? vs_extents_find(&index->multi->extents, at, false) : &all;
        count = VS_MIN(end, extent->first + extent->count) - at;
        for (int i = 0; i < index->member_count; i++)
            if (extent == &all || extent->member == i)
                VS_TRY(write_whole(&index->members[i], extent->local + at - extent->first, count,
                                   (const char *)records->whole + (size_t)(at - first) * stride));
    }
    return VOISIN_OK;
}

static voisin_status map_member(vs_member *member, const int64_t *map, int64_t total, int64_t *ids)
{
    int64_t count = vs_store_count(&member->store);
    vs_reading reading = {.count = count,
                          .ids = vs_operand_host(member->device, VOISIN_TYPE_I64, ids, count, 1)};
    VS_TRY(vs_store_read(&member->store, member->stream, &reading));
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= total)
            return vs_fail(VOISIN_ERROR_INVALID,
                           "a row has the number %" PRId64 ", but there are ids for %" PRId64,
                           ids[i], total);
        ids[i] = map[ids[i]];
    }
    return vs_store_set_ids(&member->draft, member->stream, 0, ids, 0);
}

voisin_status vs_builder_map_ids(vs_builder *builder, const int64_t *map)
{
    voisin_index *index = builder->index;
    int64_t total = index->metadata.count;
    VS_TRY(vs_ids_check(map, total, 0, &builder->next_id));
    int64_t *ids = vs_calloc((size_t)total, sizeof *ids);
    voisin_status status = ids ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int i = 0; i < index->member_count && status == VOISIN_OK; i++)
        status = map_member(&index->members[i], map, total, ids);
    free(ids);
    builder->given_ids = true;
    return index->ops->commit(index, status);
}

voisin_status vs_builder_put_graph(vs_builder *builder, const vs_graph_records *records)
{
    voisin_index *index = builder->index;
    const vs_metadata *metadata = &index->metadata;
    if (!records->edges || metadata->count == 0)
        return VOISIN_OK;
    VS_TRY(vs_graph_check(records, metadata->count, metadata->degree));
    voisin_status status = VOISIN_OK;
    VS_EACH_MEMBER (member, index)
        if (status == VOISIN_OK && vs_store_count(&member->draft) == metadata->count)
            status = vs_graph_adopt(&member->draft, member->stream, records);
    return index->ops->commit(index, status);
}

static voisin_status finish_member(vs_member *member)
{
    VS_TRY(vs_member_compact(member, 0));
    return vs_draft_finish(&member->draft, member->stream);
}

voisin_status vs_builder_finish(vs_builder *builder, voisin_index **out)
{
    voisin_index *index = builder->index;
    vs_metadata *metadata = &index->metadata;
    voisin_status status = VOISIN_OK;
    if (checks_rows_on_device(index) && metadata->count > 0)
        status =
            vs_rows_store(index->members->stream, vs_operand_own(index->members->store.rows.stored),
                          &(voisin_array){0}, 0);
    for (int i = 0; i < index->member_count && status == VOISIN_OK; i++) {
        /* What was measured on another graph says nothing of one that is about to be built. */
        const vs_store *store = &index->members[i].store;
        if (metadata->kind->has_graph && vs_store_count(store) && !vs_store_is_linked(store))
            builder->recall.rows = 0;
        status = finish_member(&index->members[i]);
    }
    metadata->recall = builder->recall;
    if (status == VOISIN_OK)
        status = vs_index_measure(index, metadata->count, 0, &(vs_progress){0}, &builder->recall);
    *out = NULL;
    if (index->ops->commit(index, status) == VOISIN_OK) {
        metadata->recall = builder->recall;
        metadata->next_id = VS_MAX(builder->next_id, metadata->count);
        metadata->positional = metadata->count ? !builder->given_ids : builder->positional;
        atomic_fetch_add(&index->references, 1);
        *out = index;
    }
    vs_builder_discard(builder);
    return status;
}

void vs_builder_discard(vs_builder *builder)
{
    if (!builder)
        return;
    if (builder->index)
        vs_change_end(builder->index, NULL);
    voisin_index_release(builder->index);
    free(builder);
}
