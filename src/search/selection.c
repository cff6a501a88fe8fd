/* A selection is a list of rows if few pass, or few fail, and otherwise a set. It is made by
 * looking up the filter's ids if those are few, and otherwise by testing every row's id. */
#include "search/selection.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/status.h"
#include "runtime/stream.h"
#include "search/effort.h"
#include "search/filter.h"
#include "store/match.h"

/* Ids are read from the device this many at a time. It is a multiple of 32. */
#define ID_STEP 65536

/* Looking up one id takes about as long as testing this many rows. */
#define ROWS_PER_LOOKUP 32

/* A list of this many rows takes an eighth of the memory of a set. Every search copies a list, and
 * a longer one would cost more than the rows that a search of IVF lists visits. */
static int64_t most_listed(const vs_store *store)
{
    return vs_store_count(store) / 256 + 32;
}

static void forget_lists(vs_selection *selection)
{
    free(selection->sizes);
    voisin_buffer_release(selection->occupied, NULL);
    selection->sizes = NULL;
    selection->occupied = NULL;
}

/* Frees the selection, and takes it out of its list. */
static void drop(vs_selection **link)
{
    vs_selection *selection = *link;
    *link = selection->next;
    forget_lists(selection);
    voisin_buffer_release(selection->set, NULL);
    vs_epoch_release(selection->epoch);
    free(selection->list.rows);
    free(selection->words);
    free(selection);
}

/* A forked child abandons whatever another thread may have been halfway through changing. */
static void take_over(void *context, bool torn)
{
    vs_selections *selections = context;
    selections->first = torn ? NULL : selections->first;
}

void vs_selections_init(vs_selections *selections)
{
    selections->first = NULL;
    vs_fork_mutex_init(&selections->mutex, take_over, selections);
}

void vs_selections_destroy(vs_selections *selections)
{
    vs_fork_mutex_lock(&selections->mutex);
    while (selections->first)
        drop(&selections->first);
    vs_fork_mutex_unlock(&selections->mutex);
    vs_fork_mutex_destroy(&selections->mutex);
}

/* Word `i` of the set of the live rows, with no bits past the last row. */
static uint32_t live_word(const vs_store *store, int64_t i)
{
    int64_t left = store->rows.stored.rows - 32 * i;
    return (store->live ? store->live->bits[i] : UINT32_MAX) &
           (left < 32 ? (1u << left) - 1 : UINT32_MAX);
}

static voisin_status list_bits(vs_row_list *list, int64_t i, uint32_t word)
{
    for (; word; word &= word - 1)
        VS_TRY(vs_row_list_add(list, 32 * i + __builtin_ctz(word)));
    return VOISIN_OK;
}

/* The work of bringing one selection up to date. */
typedef struct update {
    vs_selection *selection;
    const voisin_filter *filter;
    const vs_store *store;
    voisin_stream *stream;
    /* The rows that have left it or joined it. They are noted only if it has a set on the device,
     * or sizes. */
    vs_row_list left, joined;
} update;

static bool notes_changes(const vs_selection *selection)
{
    return selection->set || selection->sizes;
}

static voisin_status list_if_unusual(void *context, int64_t id)
{
    update *work = context;
    if (id == -1 || voisin_filter_passes(work->filter, id) == work->filter->otherwise)
        return VOISIN_OK;
    return vs_store_rows_of(work->store, work->stream, id, &work->selection->list);
}

static voisin_status look_up_ids(update *work)
{
    vs_selection *selection = work->selection;
    selection->form = work->filter->otherwise ? VS_FILTER_EXCEPT : VS_FILTER_ONLY;
    VS_TRY(vs_filter_list(work->filter, list_if_unusual, work));
    vs_row_list_sort(&selection->list);
    return VOISIN_OK;
}

static voisin_status drop_dead_rows(update *work)
{
    vs_selection *selection = work->selection;
    const vs_live *live = work->store->live;
    int64_t kept = 0;
    for (int64_t i = 0; i < selection->list.count; i++) {
        int32_t row = selection->list.rows[i];
        if (vs_live_has(live, row))
            selection->list.rows[kept++] = row;
        else if (notes_changes(selection))
            VS_TRY(vs_row_list_add(&work->left, row));
    }
    selection->list.count = kept;
    for (int64_t i = 0; selection->words && 32 * i < selection->rows; i++) {
        uint32_t gone = selection->words[i] & ~live->bits[i];
        if (!gone)
            continue;
        selection->words[i] ^= gone;
        selection->count -= __builtin_popcount(gone);
        VS_TRY(list_bits(&work->left, i, gone));
    }
    return VOISIN_OK;
}

/* Tests the rows from `first` to below `end`, whose ids are in `ids` or else are their numbers. */
static voisin_status test_rows(update *work, int64_t first, int64_t end, const int64_t *ids)
{
    vs_selection *selection = work->selection;
    uint32_t flip = selection->form == VS_FILTER_EXCEPT ? UINT32_MAX : 0;
    for (int64_t row = first; row < end; row += 32 - row % 32) {
        int count = (int)VS_MIN(32 - row % 32, end - row);
        uint32_t word =
            vs_filter_test(work->filter, ids ? ids + row - first : NULL, row, count) ^ flip;
        word = word << row % 32 & live_word(work->store, row / 32);
        if (selection->words) {
            selection->words[row / 32] |= word;
            selection->count += __builtin_popcount(word);
        } else {
            VS_TRY(list_bits(&selection->list, row / 32, word));
        }
        if (notes_changes(selection))
            VS_TRY(list_bits(&work->joined, row / 32, word));
    }
    return VOISIN_OK;
}

static voisin_status test_new_rows(update *work)
{
    const vs_store *store = work->store;
    int64_t first = work->selection->rows, total = store->rows.stored.rows;
    if (!store->rows.ids.type || first == total)
        return test_rows(work, first, total, NULL);
    int64_t *ids = vs_realloc(NULL, (size_t)VS_MIN(total - first, ID_STEP), sizeof *ids);
    voisin_status status = ids ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t end; first < total && status == VOISIN_OK; first = end) {
        end = VS_MIN(first - first % 32 + ID_STEP, total);
        status =
            vs_store_read_column(store, work->stream, VS_COLUMN_IDS, NULL, first, end - first, ids);
        if (status == VOISIN_OK)
            status = test_rows(work, first, end, ids);
    }
    free(ids);
    return status;
}

/* A set covers the store's capacity, so it seldom has to grow. */
static size_t set_bytes(const vs_store *store)
{
    return vs_set_bytes(store->rows.capacity + 1);
}

static voisin_status grow_set(vs_selection *selection, const vs_store *store)
{
    if (voisin_buffer_size(selection->set) >= vs_set_bytes(store->rows.stored.rows + 1))
        return VOISIN_OK;
    uint32_t *words = vs_calloc(1, set_bytes(store));
    if (!words)
        return VOISIN_ERROR_MEMORY;
    if (selection->words)
        memcpy(words, selection->words, vs_set_bytes(selection->rows));
    free(selection->words);
    selection->words = words;
    selection->form = VS_FILTER_SET;
    voisin_buffer_release(selection->set, NULL);
    selection->set = NULL;
    return VOISIN_OK;
}

static vs_subset subset_for(vs_selection *selection, vs_selections *owner)
{
    if (selection->form == VS_FILTER_EXCEPT)
        return (vs_subset){.except = selection->list, .count = selection->count};
    return (vs_subset){selection, owner, .count = selection->count};
}

static voisin_status list_to_set(vs_selection *selection, const vs_store *store)
{
    uint32_t *words = vs_calloc(1, set_bytes(store));
    if (!words)
        return VOISIN_ERROR_MEMORY;
    vs_subset subset = subset_for(selection, NULL);
    vs_subset_write_set(&subset, store, words);
    free(selection->list.rows);
    selection->list = (vs_row_list){0};
    selection->words = words;
    selection->form = VS_FILTER_SET;
    return VOISIN_OK;
}

static voisin_status set_to_list(vs_selection *selection)
{
    for (int64_t i = 0; 32 * i < selection->rows; i++)
        VS_TRY(list_bits(&selection->list, i, selection->words[i]));
    free(selection->words);
    selection->words = NULL;
    selection->form = VS_FILTER_ONLY;
    return VOISIN_OK;
}

static voisin_status upload_set(const update *work)
{
    vs_selection *selection = work->selection;
    if (!selection->set) {
        VS_TRY(vs_buffer_pooled(work->stream, set_bytes(work->store), &selection->set));
        return vs_stream_finish(
            work->stream,
            voisin_buffer_write(work->stream, vs_range_all(selection->set), selection->words));
    }
    VS_TRY(vs_set_upload_rows(work->stream, selection->set, selection->words, work->left.rows,
                              work->left.count));
    return vs_set_upload_rows(work->stream, selection->set, selection->words, work->joined.rows,
                              work->joined.count);
}

static voisin_status recount_lists(const update *work, bool changed)
{
    vs_selection *selection = work->selection;
    VS_TRY(vs_list_sizes_change(selection->sizes, work->store, work->stream, work->left.rows, 0,
                                work->left.count, -1, &changed));
    VS_TRY(vs_list_sizes_change(selection->sizes, work->store, work->stream, work->joined.rows, 0,
                                work->joined.count, 1, &changed));
    selection->clears = vs_clears_any(selection->sizes, selection->count, work->store);
    if (!changed)
        return VOISIN_OK;
    voisin_buffer_release(selection->occupied, NULL);
    return vs_occupied_create(work->stream, selection->sizes->rows,
                              work->store->rows.centroids->stored.rows, &selection->occupied);
}

static voisin_status find_rows(update *work)
{
    vs_selection *selection = work->selection;
    if (!selection->form && work->filter->listed <= vs_store_count(work->store) / ROWS_PER_LOOKUP)
        return look_up_ids(work);
    if (selection->dead != work->store->dead && selection->form)
        VS_TRY(drop_dead_rows(work));
    if (selection->form == VS_FILTER_SET || !selection->form)
        VS_TRY(grow_set(selection, work->store));
    return test_new_rows(work);
}

static voisin_status bring_up_to_date(update *work)
{
    vs_selection *selection = work->selection;
    const vs_store *store = work->store;
    VS_TRY(find_rows(work));
    selection->rows = store->rows.stored.rows;
    selection->dead = store->dead;
    if (selection->form != VS_FILTER_SET) {
        int64_t listed = selection->list.count;
        selection->count =
            selection->form == VS_FILTER_ONLY ? listed : vs_store_count(store) - listed;
        VS_TRY(listed > most_listed(store) ? list_to_set(selection, store) : VOISIN_OK);
    } else if (!selection->set && selection->count <= most_listed(store)) {
        VS_TRY(set_to_list(selection));
    }
    VS_TRY(selection->words ? upload_set(work) : VOISIN_OK);
    return selection->sizes ? recount_lists(work, false) : VOISIN_OK;
}

/* The link to the selection for this epoch, or else the last link. It drops those of ended epochs.
 */
static vs_selection **find(vs_selections *selections, const vs_epoch *epoch)
{
    vs_selection **link = &selections->first;
    while (*link && (*link)->epoch != epoch) {
        if ((*link)->epoch->ended)
            drop(link);
        else
            link = &(*link)->next;
    }
    return link;
}

static voisin_status select_rows(voisin_filter *filter, const vs_store *store,
                                 voisin_stream *stream, vs_subset *out)
{
    vs_epoch *epoch = vs_store_epoch(store);
    if (!epoch)
        return VOISIN_ERROR_MEMORY;
    vs_fork_mutex_lock(&filter->selections.mutex);
    vs_selection **link = find(&filter->selections, epoch);
    if (!*link && (*link = vs_calloc(1, sizeof **link)))
        (*link)->epoch = epoch;
    else
        vs_epoch_release(epoch);

    update work = {.selection = *link, .filter = filter, .store = store, .stream = stream};
    voisin_status status = *link ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    if (*link && (!(*link)->form || (*link)->rows != store->rows.stored.rows ||
                  (*link)->dead != store->dead))
        status = bring_up_to_date(&work);
    if (status == VOISIN_OK)
        *out = subset_for(*link, &filter->selections);
    else if (*link)
        drop(link);
    vs_fork_mutex_unlock(&filter->selections.mutex);
    free(work.left.rows);
    free(work.joined.rows);
    return status;
}

static bool base_has(const vs_selection *base, int32_t row)
{
    if (base->words)
        return base->words[row / 32] >> row % 32 & 1;
    int32_t through = vs_count_through(base->list.rows, (int32_t)base->list.count, row);
    return through && base->list.rows[through - 1] == row;
}

/* For an AND: the operand that fails only a few ids, unless the whole filter lists only a few. Else
 * -1. */
static int short_denial(const voisin_filter *filter, const vs_store *store)
{
    for (int i = 0; i < 2 && filter->kind == VS_FILTER_AND && filter->listed > most_listed(store);
         i++)
        if (filter->operands[i]->otherwise && filter->operands[i]->listed <= most_listed(store))
            return i;
    return -1;
}

voisin_status vs_subset_of(voisin_filter *filter, const vs_store *store, voisin_stream *stream,
                           vs_subset *out)
{
    *out = (vs_subset){.count = vs_store_count(store)};
    if (!filter || out->count == 0)
        return VOISIN_OK;
    int denial = short_denial(filter, store);
    if (denial >= 0) {
        vs_subset denied;
        VS_TRY(select_rows(filter->operands[denial], store, stream, &denied));
        VS_TRY(select_rows(filter->operands[!denial], store, stream, out));
        if (out->base && !denied.base) {
            out->except = denied.except;
            for (int64_t i = 0; i < out->except.count; i++)
                out->count -= base_has(out->base, out->except.rows[i]);
            return VOISIN_OK;
        }
    }
    return select_rows(filter, store, stream, out);
}

static voisin_status match_rows(vs_selection *selection, vs_operand ids, const vs_store *store,
                                voisin_stream *stream, voisin_buffer **scratch)
{
    VS_TRY(vs_buffer_pooled(stream, set_bytes(store), &selection->set));
    VS_TRY(voisin_buffer_fill(stream, vs_range_all(selection->set), 0));
    if (ids.array.rows == 0)
        return VOISIN_OK;
    vs_match match = {.rows = &store->rows,
                      .among = vs_store_live(store),
                      .found = {selection->set, 0, vs_set_bytes(store->rows.stored.rows)}};
    size_t bytes = VS_MAX(vs_match_bytes(stream->device, match, ids), 1);
    if (voisin_buffer_size(*scratch) < bytes) {
        voisin_buffer_release(*scratch, stream);
        VS_TRY(vs_buffer_pooled(stream, bytes, scratch));
    }
    VS_TRY(vs_match_run(stream, match, ids, vs_range_all(*scratch)));
    return voisin_buffer_read(stream, selection->words, match.found);
}

voisin_status vs_subset_of_array(vs_selections *owner, vs_operand ids, const vs_store *store,
                                 voisin_stream *stream, voisin_buffer **scratch, vs_subset *out)
{
    vs_selection *selection = owner->first = vs_calloc(1, sizeof *selection);
    if (!selection)
        return VOISIN_ERROR_MEMORY;
    VS_TRY(grow_set(selection, store));
    VS_TRY(vs_stream_finish(stream, match_rows(selection, ids, store, stream, scratch)));
    for (int64_t i = 0; 32 * i < store->rows.stored.rows; i++)
        selection->count += __builtin_popcount(selection->words[i] &= live_word(store, i));
    *out = subset_for(selection, owner);
    return VOISIN_OK;
}

static voisin_status count_lists(vs_selection *base, const vs_store *store, voisin_stream *stream)
{
    base->sizes = vs_list_sizes_create(store);
    if (!base->sizes)
        return VOISIN_ERROR_MEMORY;
    update work = {.selection = base, .store = store, .stream = stream, .joined = base->list};
    VS_TRY(base->set ? vs_list_sizes_count(base->sizes, store, stream, vs_range_all(base->set))
                     : VOISIN_OK);
    return recount_lists(&work, true);
}

voisin_status vs_subset_count_lists(const vs_subset *subset, const vs_store *store,
                                    voisin_stream *stream)
{
    if (!subset->base)
        return VOISIN_OK;
    vs_fork_mutex_lock(&subset->owner->mutex);
    voisin_status status =
        subset->base->sizes ? VOISIN_OK : count_lists(subset->base, store, stream);
    if (status != VOISIN_OK)
        forget_lists(subset->base);
    vs_fork_mutex_unlock(&subset->owner->mutex);
    return status;
}

/* Appends the row unless the subset excepts it. `*next` is the first of its exceptions that is not
 * below the earlier rows. */
static int32_t *append_row(const vs_subset *subset, int64_t *next, int32_t *end, int64_t row)
{
    const vs_row_list *except = &subset->except;
    while (*next < except->count && except->rows[*next] < row)
        ++*next;
    if (*next == except->count || except->rows[*next] != row)
        *end++ = (int32_t)row;
    return end;
}

void vs_subset_write_rows(const vs_subset *subset, const vs_store *store, int32_t *rows)
{
    const vs_selection *base = subset->base;
    int64_t next = 0;
    for (int64_t i = 0; base && i < base->list.count; i++)
        rows = append_row(subset, &next, rows, base->list.rows[i]);
    for (int64_t i = 0; (!base || base->words) && 32 * i < store->rows.stored.rows; i++)
        for (uint32_t word = base ? base->words[i] : live_word(store, i); word; word &= word - 1)
            rows = append_row(subset, &next, rows, 32 * i + __builtin_ctz(word));
}

void vs_subset_write_set(const vs_subset *subset, const vs_store *store, uint32_t *words)
{
    const vs_selection *base = subset->base;
    size_t bytes = vs_set_bytes(store->rows.stored.rows);
    if (base && base->words)
        memcpy(words, base->words, bytes);
    else
        memset(words, 0, bytes);
    for (int64_t i = 0; !base && 32 * i < store->rows.stored.rows; i++)
        words[i] = live_word(store, i);
    for (int64_t i = 0; base && i < base->list.count; i++)
        words[base->list.rows[i] / 32] |= 1u << base->list.rows[i] % 32;
    for (int64_t i = 0; i < subset->except.count; i++)
        words[subset->except.rows[i] / 32] &= ~(1u << subset->except.rows[i] % 32);
}
