/* See result_list.h. A list on a device needs no kernel of its own: `match` finds its missing
 * results, and `move` gathers its runs. */
#include "search/result_list.h"

#include <string.h>

#include "arrays/transfer.h"
#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "base/status.h"
#include "runtime/stream.h"
#include "store/match.h"

#define RESULT_BYTES sizeof(int64_t) /* Of an id, and of a float64 distance. */

vs_operand vs_result_matrix(const vs_result_list *list, voisin_array column, int64_t rows,
                            int64_t cols)
{
    return list->on_device
               ? vs_operand_own(vs_array_at(column.buffer, 0, column.type, rows, cols))
               : vs_operand_host(list->stream->device, column.type, column.data, rows, cols);
}

static vs_operand slice(const vs_result_list *list, voisin_array column, int64_t first,
                        int64_t count)
{
    return vs_operand_slice(vs_result_matrix(list, column, column.rows, 1), first, count);
}

static voisin_status grow(vs_result_list *list, voisin_array *column, voisin_type type,
                          int64_t capacity)
{
    if (!list->on_device) {
        /* Not in huge pages, which a virtual machine can take five times as long to supply. */
        void *data = vs_realloc(column->data, (size_t)capacity, voisin_type_size(type));
        if (!data)
            return VOISIN_ERROR_MEMORY;
        *column = voisin_array_of(type, data, capacity, 1);
        return VOISIN_OK;
    }
    voisin_array larger, smaller = *column;
    VS_TRY(vs_array_create(list->stream, type, capacity, 1, &larger));
    *column = larger;
    voisin_status status = list->count
                               ? vs_operand_copy(list->stream, slice(list, larger, 0, list->count),
                                                 slice(list, smaller, 0, list->count))
                               : VOISIN_OK;
    voisin_buffer_release(smaller.buffer, list->stream);
    return status;
}

voisin_status vs_result_list_reserve(vs_result_list *list, int64_t capacity)
{
    int64_t now = list->distances.rows;
    if (capacity <= now && now > 0)
        return VOISIN_OK;
    capacity = VS_MAX(capacity, now + now / 2 + 1);
    VS_TRY(grow(list, &list->ids, VOISIN_TYPE_I64, capacity));
    return grow(list, &list->distances, list->rounds ? VOISIN_TYPE_F32 : VOISIN_TYPE_F64, capacity);
}

void vs_result_list_free(vs_result_list *list)
{
    if (list->on_device) {
        voisin_buffer_release(list->ids.buffer, list->stream);
        voisin_buffer_release(list->distances.buffer, list->stream);
    } else {
        free(list->ids.data);
        free(list->distances.data);
    }
    *list = (vs_result_list){list->stream, list->on_device, .count = 0};
}

/* Reads the set of the first `count` results that are missing. */
static voisin_status find_missing(const vs_result_list *list, int64_t count, uint32_t *set)
{
    static const int64_t missing = -1;
    voisin_stream *stream = list->stream;
    vs_operand wanted = vs_operand_host(stream->device, VOISIN_TYPE_I64, &missing, 1, 1);
    vs_rows rows = {.stored = slice(list, list->distances, 0, count).array,
                    .ids = slice(list, list->ids, 0, count).array};
    vs_match match = {.rows = &rows, .found = {list->ids.buffer, 0, vs_set_bytes(count)}};
    size_t end = 0, bytes = vs_match_bytes(stream->device, match, wanted);
    vs_size_take(&end, 1, match.found.size);
    size_t scratch = vs_size_take(&end, 1, bytes);
    VS_TRY(vs_buffer_pooled(stream, end, &match.found.buffer));
    voisin_status status =
        vs_match_run(stream, match, wanted, (voisin_range){match.found.buffer, scratch, bytes});
    if (status == VOISIN_OK)
        status = voisin_buffer_read(stream, set, match.found);
    voisin_buffer_release(match.found.buffer, stream);
    return vs_stream_finish(stream, status);
}

voisin_status vs_result_list_measure(const vs_result_list *list, int64_t queries, int64_t k,
                                     vs_result_run *runs)
{
    uint32_t *set = list->on_device ? vs_alloc_aligned(vs_set_bytes(queries * k)) : NULL;
    voisin_status status = !list->on_device ? VOISIN_OK
                           : set            ? find_missing(list, queries * k, set)
                                            : VOISIN_ERROR_MEMORY;
    for (int64_t query = 0; query < queries && status == VOISIN_OK; query++) {
        int64_t low = query * k;
        for (int64_t high = low + k; low < high;) {
            int64_t at = low + (high - low) / 2;
            if (set ? set[at / 32] >> at % 32 & 1 : ((const int64_t *)list->ids.data)[at] == -1)
                high = at;
            else
                low = at + 1;
        }
        runs[query] = (vs_result_run){query * k, low - query * k};
    }
    free(set);
    return status;
}

static void copy_runs(char *to, const char *from, const vs_result_run *runs, int64_t count)
{
    for (const vs_result_run *run = runs; run < runs + count; run++) {
        if (run->length <= 0)
            continue;
        memcpy(to, from + (size_t)run->start * RESULT_BYTES, (size_t)run->length * RESULT_BYTES);
        to += (size_t)run->length * RESULT_BYTES;
    }
}

static void round_runs(float *to, const double *from, const vs_result_run *runs, int64_t count)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    for (const vs_result_run *run = runs; run < runs + count; run++)
        for (int64_t i = 0; i < run->length; i++)
            *to++ = (float)from[run->start + i];
    vs_float_mode_leave(&callers);
}

static voisin_status append_from_host(const vs_result_list *to, voisin_array column,
                                      voisin_array from, const vs_result_run *runs, int64_t count,
                                      int64_t total)
{
    voisin_array end = slice(to, column, to->count, total).array;
    if (end.type == VOISIN_TYPE_F32) {
        round_runs(end.data, from.data, runs, count);
        return VOISIN_OK;
    }
    char *packed = to->on_device ? vs_realloc(NULL, (size_t)total, RESULT_BYTES) : end.data;
    if (!packed)
        return VOISIN_ERROR_MEMORY;
    copy_runs(packed, from.data, runs, count);
    if (!to->on_device)
        return VOISIN_OK;
    voisin_status status = vs_array_write(to->stream, end, packed);
    free(packed);
    return status;
}

static voisin_status append_from_device(const vs_result_list *to, const vs_result_list *from,
                                        const vs_result_run *runs, int64_t count, int64_t total)
{
    if (from->count > INT32_MAX)
        return vs_fail(
            VOISIN_ERROR_MEMORY,
            "one batch of queries has over 2^31 matches, which is too many to keep on %s",
            to->stream->device->info.name);
    int32_t *indices = vs_realloc(NULL, (size_t)total, sizeof *indices), *next = indices;
    if (!indices)
        return VOISIN_ERROR_MEMORY;
    for (const vs_result_run *run = runs; run < runs + count; run++)
        for (int64_t i = 0; i < run->length; i++)
            *next++ = (int32_t)(run->start + i);
    vs_move move = {.from = slice(from, from->ids, 0, from->count).array};
    voisin_status status = vs_indices_create(to->stream, indices, total, &move.indices);
    free(indices);
    VS_TRY(status);
    status = vs_rows_deliver(to->stream, move, slice(to, to->ids, to->count, total));
    move.from = slice(from, from->distances, 0, from->count).array;
    if (status == VOISIN_OK)
        status = vs_rows_deliver(to->stream, move, slice(to, to->distances, to->count, total));
    voisin_buffer_release(move.indices.buffer, to->stream);
    return to->on_device ? status : vs_stream_finish(to->stream, status);
}

voisin_status vs_result_list_append(vs_result_list *to, const vs_result_list *from,
                                    const vs_result_run *runs, int64_t count)
{
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++)
        total += VS_MAX(runs[i].length, 0);
    if (total == 0)
        return VOISIN_OK;
    VS_TRY(vs_result_list_reserve(to, to->count + total));
    if (from->on_device) {
        VS_TRY(append_from_device(to, from, runs, count, total));
    } else {
        VS_TRY(append_from_host(to, to->ids, from->ids, runs, count, total));
        VS_TRY(append_from_host(to, to->distances, from->distances, runs, count, total));
    }
    to->count += total;
    return VOISIN_OK;
}
