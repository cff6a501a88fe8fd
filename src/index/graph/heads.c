/* Finding the sets of identical rows among a graph's new ones. Rows are hashed, and only those
 * whose hashes repeat are compared. */
#include "index/graph/linker.h"

#define FETCH_AHEAD 16
#define CLEAR_ROWS 512

typedef struct hash_job {
    const voisin_array *rows;
    int64_t first;
    uint32_t *hashes;
} hash_job;

static void hash_row(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    const hash_job *job = context;
    const char *bytes = vs_code_at(job->rows, job->first + item);
    uint64_t hash = 0;
    for (size_t size = vs_array_row_bytes(job->rows), at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        if (at + sizeof word <= size)
            memcpy(&word, bytes + at, sizeof word);
        else
            memcpy(&word, bytes + at, size - at);
        hash = ((hash ^ hash >> 32) + word) * 0x9e3779b97f4a7c15u;
    }
    job->hashes[item] = (uint32_t)((hash ^ hash >> 29) * 0xd1342543de82ef95u >> 32);
}

static void clear_rows(void *context, int64_t item, vs_pruner *pruner)
{
    (void)pruner;
    const vs_linker *linker = context;
    const vs_graph *graph = linker->graph;
    int64_t first = graph->count + item * CLEAR_ROWS;
    size_t rows = (size_t)VS_MIN(CLEAR_ROWS, linker->rows.stored.rows - first);
    memset(vs_edges_of(graph, first), 0xff, rows * (size_t)graph->degree * sizeof(int32_t));
    memset(vs_marks_of(graph) + first, 0, rows * sizeof(uint32_t));
}

/* A hash table of new rows. Each slot has the last so far of a set of rows, or -1. */
typedef struct row_table {
    const vs_linker *linker;
    int32_t *slots;
    uint64_t size;
    const uint32_t *hashes;
} row_table;

/* Puts the row in the table, and returns the row that it replaces, or -1. Rows are of one set if
 * they have the same hash and, with `compares`, the same values. */
static inline int32_t put(const row_table *table, int32_t row, bool compares)
{
    int64_t first = table->linker->graph->count;
    uint32_t hash = table->hashes[row - first];
    uint64_t slot = hash * table->size >> 32;
    int32_t other;
    while ((other = table->slots[slot]) >= 0 &&
           (table->hashes[other - first] != hash ||
            (compares && !vs_linker_same_rows(table->linker, other, row))))
        slot = slot + 1 < table->size ? slot + 1 : 0;
    table->slots[slot] = row;
    return other;
}

/* Lists the rows whose hash is not theirs alone, in order. It uses the marks, and leaves them 0. */
static int64_t list_suspects(const row_table *table, int32_t *suspects)
{
    const vs_graph *graph = table->linker->graph;
    int64_t first = graph->count, end = table->linker->rows.stored.rows, count = 0;
    uint32_t *marks = vs_marks_of(graph);
    memset(table->slots, 0xff, table->size * sizeof *table->slots);
    for (int32_t row = (int32_t)first; row < end; row++) {
        if (row + (int64_t)FETCH_AHEAD < end)
            __builtin_prefetch(table->slots +
                               (table->hashes[row - first + FETCH_AHEAD] * table->size >> 32));
        int32_t other = put(table, row, false);
        if (other >= 0)
            marks[other] = marks[row] = 1;
    }
    for (int32_t row = (int32_t)first; row < end; row++) {
        if (marks[row])
            suspects[count++] = row;
        marks[row] = 0;
    }
    return count;
}

voisin_status vs_find_heads(vs_linker *linker, int32_t *heads, int64_t *count)
{
    const vs_graph *graph = linker->graph;
    int64_t first = graph->count, rows = linker->rows.stored.rows - first;
    row_table table = {linker, vs_linker_take(linker, 3 * rows, sizeof *table.slots),
                       .size = 2 * (uint64_t)rows};
    if (!table.slots)
        return VOISIN_ERROR_MEMORY;
    hash_job job = {&linker->rows.stored, first, (uint32_t *)table.slots + table.size};
    table.hashes = job.hashes;
    VS_TRY(vs_device_links(linker)
               ? vs_device_hash(linker, job.hashes)
               : vs_linker_each(linker, rows, hash_row, &job, &(vs_progress){0}));
    VS_TRY(
        vs_linker_each(linker, vs_div_up(rows, CLEAR_ROWS), clear_rows, linker, &(vs_progress){0}));
    int64_t suspects = list_suspects(&table, heads);
    VS_TRY(vs_linker_load(linker, heads, suspects));
    table.size = 2 * (uint64_t)suspects;
    memset(table.slots, 0xff, table.size * sizeof *table.slots);
    int64_t copies = 0;
    for (int64_t i = 0; i < suspects; i++) {
        int32_t row = heads[i], other = put(&table, row, true);
        if (other >= 0) {
            vs_marks_of(graph)[other] = (uint32_t)row + 1;
            *vs_edges_of(graph, row) = VS_COPY;
            heads[copies++] = row;
        }
    }
    int32_t *next_copy = memcpy(table.slots, heads, (size_t)copies * sizeof *heads);
    next_copy[copies] = -1;
    for (int32_t row = (int32_t)first; row < first + rows; row++) {
        if (row == *next_copy)
            next_copy++;
        else
            heads[(*count)++] = row;
    }
    vs_linker_give_back(linker, table.slots);
    return VOISIN_OK;
}
