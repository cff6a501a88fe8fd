/* Decides which of several devices get an index's new rows, by how much memory each has. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "index/multi/multi.h"
#include "runtime/device.h"

/* Replicas become shards while this share of a member's memory is still free. The member that
 * keeps their rows then has it for searches, while the others fill. */
#define SEARCH_SHARE 4

typedef struct member_memory {
    size_t available, held; /* Bytes: free on the device, and in the store. */
    int64_t rows, spare;    /* Rows: in the store, and those that it can add without growing. */
} member_memory;

static voisin_status survey(const voisin_index *index, const vs_codec *codec,
                            member_memory *memories)
{
    for (int i = 0; i < index->member_count; i++) {
        const vs_store *store = &index->members[i].store;
        const vs_rows *rows = &store->rows;
        voisin_memory_stats memory;
        VS_TRY(vs_device_memory(index->members[i].device, &memory));
        memories[i] = (member_memory){
            .available = memory.available + memory.scratch,
            .held = vs_store_bytes(store),
            .rows = vs_store_count(store),
            .spare = codec == store->codec ? rows->capacity - rows->stored.rows : 0,
        };
    }
    return VOISIN_OK;
}

/* The most rows that a store can hold in this many bytes. */
static int64_t rows_in(const vs_member *member, const vs_codec *codec, size_t bytes)
{
    int64_t fits = 0;
    for (int64_t too_many = (int64_t)VOISIN_MAX_ROWS + 1; too_many - fits > 1;) {
        int64_t middle = fits + (too_many - fits) / 2;
        if (vs_draft_estimate(&member->store, member->device, codec, middle) <= bytes)
            fits = middle;
        else
            too_many = middle;
    }
    return fits;
}

/* The most rows that the member can add. A store that cannot grow in place needs its new memory
 * beside the old. */
static int64_t most_for(const vs_member *member, const vs_codec *codec, const member_memory *space)
{
    bool in_place = member->device->resizable_from && codec == member->store.codec;
    int64_t by_growing =
        rows_in(member, codec, space->available + (in_place ? space->held : 0)) - space->rows;
    return VS_MAX(space->spare, by_growing);
}

voisin_status vs_replicas_fit(voisin_index *index, const vs_codec *codec, int64_t count, bool *fit)
{
    member_memory memories[VOISIN_MAX_MEMBERS];
    VS_TRY(survey(index, codec, memories));
    *fit = true;
    for (int i = 0; i < index->member_count; i++) {
        member_memory *space = &memories[i];
        size_t all = space->available + space->held;
        size_t kept = VS_MIN(all / SEARCH_SHARE, all / VS_SPARE_SHARE + index->scratch_limit);
        space->available -= VS_MIN(kept, space->available);
        space->held = all - kept - space->available;
        *fit &= space->spare >= count || most_for(&index->members[i], codec, space) >= count;
    }
    return VOISIN_OK;
}

/* Raises the members' `counts` by up to `count` rows in all, each in proportion to how far it is
 * below its limit. Returns how many rows are left over. */
static int64_t fill(int64_t *counts, const int64_t *limits, int members, int64_t count)
{
    int64_t lacking = 0;
    for (int i = 0; i < members; i++)
        lacking += VS_MAX(limits[i] - counts[i], 0);
    int64_t given = VS_MIN(count, lacking), left = count - given;
    for (int i = 0; i < members && lacking; i++) {
        int64_t lack = VS_MAX(limits[i] - counts[i], 0), part = given * lack / lacking;
        counts[i] += part;
        given -= part;
        lacking -= lack;
    }
    return left;
}

/* If spare capacity is enough for the new rows, it is used. Otherwise they go where they bring each
 * member's number of rows closest to being in proportion to its memory. Returns whether they all
 * fit. */
static bool divide_rows(const voisin_index *index, const vs_codec *codec,
                        const member_memory *memories, int64_t count, const int64_t *limits,
                        int64_t *counts)
{
    int members = index->member_count;
    int64_t spare[VOISIN_MAX_MEMBERS] = {0}, all_spare = 0;
    for (int i = 0; i < members; i++) {
        counts[i] = 0;
        all_spare += spare[i] = VS_MIN(memories[i].spare, limits[i]);
    }
    if (all_spare >= count)
        return fill(counts, spare, members, count) == 0;

    int64_t sizes[VOISIN_MAX_MEMBERS] = {0}, most[VOISIN_MAX_MEMBERS] = {0},
            fair[VOISIN_MAX_MEMBERS] = {0};
    for (int i = 0; i < members; i++) {
        sizes[i] = rows_in(&index->members[i], codec, memories[i].available + memories[i].held);
        most[i] = most_for(&index->members[i], codec, &memories[i]);
        most[i] = VS_MIN(most[i], limits[i]);
    }
    fill(fair, sizes, members, index->metadata.count + count);
    for (int i = 0; i < members; i++)
        fair[i] = VS_MIN(fair[i] - memories[i].rows, most[i]);
    return fill(counts, most, members, fill(counts, fair, members, count)) == 0;
}

/* Replicas become shards without moving a row: the member with the most memory keeps them all, and
 * the others start empty. This updates the survey as if that had happened, and returns that member.
 */
static int survey_as_shards(member_memory *memories, int members)
{
    int keeper = 0;
    for (int i = 1; i < members; i++)
        if (memories[i].available + memories[i].held >
            memories[keeper].available + memories[keeper].held)
            keeper = i;
    for (int i = 0; i < members; i++)
        if (i != keeper)
            memories[i] = (member_memory){.available = memories[i].available + memories[i].held};
    return keeper;
}

static void become_shards(voisin_index *index, int keeper)
{
    for (int i = 0; i < index->member_count; i++) {
        vs_member *member = &index->members[i];
        if (i != keeper)
            member->draft = vs_store_emptied(&member->store, index->metadata.codec);
    }
    vs_members_commit(index, VOISIN_OK);
    vs_set_sharded(index, true);
    vs_extents_push(&index->multi->extents, keeper, 0, index->metadata.count);
    index->multi->converted = true;
}

voisin_status vs_shards_place(voisin_index *index, const vs_codec *codec, int64_t count,
                              const int64_t *limits, int64_t *counts)
{
    member_memory memories[VOISIN_MAX_MEMBERS];
    VS_TRY(survey(index, codec, memories));
    int keeper = vs_is_sharded(index) ? -1 : survey_as_shards(memories, index->member_count);
    if (divide_rows(index, codec, memories, count, limits, counts)) {
        if (keeper >= 0)
            become_shards(index, keeper);
        return VOISIN_OK;
    }

    int64_t fitting = 0;
    for (int i = 0; i < index->member_count; i++)
        fitting += counts[i];
    return vs_fail(VOISIN_ERROR_MEMORY,
                   "out of memory: within their budgets, the %d devices have room for %" PRId64
                   " more rows, not %" PRId64,
                   index->member_count, fitting, count);
}

/* Copies the keeper's rows to an empty member, by way of `block`. */
static voisin_status refill(const vs_member *keeper, vs_member *member, vs_records block)
{
    const vs_store *from = &keeper->store;
    int64_t total = vs_store_count(from);
    member->draft.filling = true;
    VS_TRY(vs_draft_append(&member->draft, member->stream,
                           &(vs_addition){.codec = from->codec, .reserve = total, .tight = true}));
    block.ids = member->metadata->positional ? NULL : block.ids;
    for (int64_t first = 0; first < total; first += block.count) {
        block.count = VS_MIN(block.count, total - first);
        vs_reading reading = vs_records_reading(&block, keeper->metadata, keeper->device, first);
        vs_addition addition = {.rows = vs_operand_for(member->device, reading.rows),
                                .codec = from->codec,
                                .ids = block.ids,
                                .first_id = first,
                                .encoded = true,
                                .lists = block.lists,
                                .spills = block.spills,
                                .whole = block.whole,
                                .spilled_codes = block.spilled_codes};
        VS_TRY(vs_store_read(from, keeper->stream, &reading));
        VS_TRY(vs_draft_append(&member->draft, member->stream, &addition));
    }
    return vs_draft_finish(&member->draft, member->stream);
}

void vs_replicas_restore(voisin_index *index)
{
    if (index->metadata.count == 0)
        return;
    vs_message failure;
    vs_message_save(&failure);
    const vs_member *keeper = &index->members[index->multi->extents.list->member];
    vs_records block = {0};
    voisin_status status =
        vs_records_create(&block, &index->metadata, vs_records_step(&index->metadata));
    for (int i = 0; i < index->member_count && status == VOISIN_OK; i++)
        if (&index->members[i] != keeper)
            status = refill(keeper, &index->members[i], block);
    if (vs_members_commit(index, status) == VOISIN_OK)
        vs_set_sharded(index, false);
    free(block.rows);
    vs_message_restore(&failure);
}
