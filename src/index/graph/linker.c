#include "index/graph/linker.h"

#include "base/alloc.h"
#include "runtime/stream.h"

#define TASK_ITEMS 32
#define LOAD_BYTES                                                                                 \
    ((size_t)8 << 20) /* Scattered rows come to the host this many bytes at a time. */

voisin_status vs_linker_open(vs_linker *linker)
{
    const vs_store *store = linker->store;
    VS_TRY(vs_graph_stream(store, linker->stream, &linker->host));
    linker->rows = store->rows;
    if (linker->host == linker->stream && store->codec->whole)
        linker->rows = (vs_rows){store->rows.metric,
                                 .stored = vs_array_slice(store->columns[VS_COLUMN_WHOLE].array, 0,
                                                          store->rows.stored.rows)};
    if (linker->host == linker->stream && !vs_rows_are_coded(&linker->rows))
        return VOISIN_OK;
    /* The system gives this memory only as it is written, so a small change takes little. Such
     * a change avoids a buffer, whose huge pages would each be zeroed for one row. */
    int64_t count = store->rows.stored.rows;
    linker->rows =
        (vs_rows){.metric = store->rows.metric,
                  .stored = vs_array_shape(store->codec->real, vs_rows_dim(&store->rows))};
    linker->rows.stored.rows = count;
    if (vs_device_links(linker) || (linker->draft && 2 * linker->graph->count > count))
        linker->rows.stored.data = linker->sparse =
            vs_realloc(NULL, (size_t)count, linker->rows.stored.stride);
    else
        linker->rows.stored.data = vs_linker_take(linker, count, linker->rows.stored.stride);
    linker->loaded = linker->rows.stored.data ? vs_calloc(vs_set_bytes(count), 1) : NULL;
    return linker->loaded ? VOISIN_OK : VOISIN_ERROR_MEMORY;
}

void vs_linker_close(vs_linker *linker)
{
    vs_device_edges_free(linker);
    voisin_buffer_release(linker->decoded, linker->stream);
    for (int i = 0; i < VS_LINKER_ARRAYS; i++)
        voisin_buffer_release(linker->arrays[i], NULL);
    free(linker->sparse);
    free(linker->loaded);
    vs_stream_return(linker->host, linker->stream);
}

void *vs_linker_take(vs_linker *linker, int64_t count, size_t size)
{
    voisin_buffer **buffer = linker->arrays;
    while (*buffer)
        buffer++;
    size_t bytes = vs_size_mul((size_t)VS_MAX(count, 1), size);
    return vs_buffer_growable(linker->host, bytes, buffer) == VOISIN_OK ? (*buffer)->address : NULL;
}

void vs_linker_give_back(vs_linker *linker, const void *array)
{
    for (int i = 0; i < VS_LINKER_ARRAYS; i++) {
        if (linker->arrays[i] && linker->arrays[i]->address == array) {
            voisin_buffer_release(linker->arrays[i], NULL);
            linker->arrays[i] = NULL;
        }
    }
}

static voisin_status read_rows(const vs_linker *linker, const int32_t *rows, int64_t first,
                               int64_t count, void *to)
{
    const voisin_array *copy = &linker->rows.stored;
    vs_reading reading = {
        rows, first, count, .by_number = true,
        .rows = vs_operand_host(linker->stream->device, copy->type, to, count, copy->cols)};
    return vs_store_read(linker->store, linker->stream, &reading);
}

voisin_status vs_linker_load_from(vs_linker *linker, int64_t first)
{
    const voisin_array *copy = &linker->rows.stored;
    if (!linker->loaded)
        return VOISIN_OK;
    for (int64_t row = first; row < copy->rows; row++)
        linker->loaded[row / 32] |= 1u << row % 32;
    VS_TRY(read_rows(linker, NULL, first, copy->rows - first, vs_row_at(copy, first)));
    if (first == 0) {
        free(linker->loaded);
        linker->loaded = NULL;
    }
    return VOISIN_OK;
}

voisin_status vs_linker_load(vs_linker *linker, const int32_t *rows, int64_t count)
{
    const voisin_array *copy = &linker->rows.stored;
    if (!linker->loaded)
        return VOISIN_OK;
    int64_t step = VS_MIN((int64_t)(LOAD_BYTES / copy->stride), count);
    char *stage = NULL;
    int32_t *missing = vs_realloc(NULL, (size_t)step + 1, sizeof *missing);
    voisin_status status = missing ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (const int32_t *next = rows; next < rows + count && status == VOISIN_OK;) {
        int64_t some = 0;
        for (; next < rows + count && some < step; next++) {
            if (*next < 0 || vs_set_has(linker->loaded, *next))
                continue;
            linker->loaded[*next / 32] |= 1u << *next % 32;
            missing[some++] = *next;
        }
        if (some && !stage)
            stage = vs_realloc(NULL, (size_t)some, copy->stride);
        if (some)
            status = stage ? read_rows(linker, missing, 0, some, stage) : VOISIN_ERROR_MEMORY;
        for (int64_t i = 0; i < some && status == VOISIN_OK; i++)
            memcpy(vs_row_at(copy, missing[i]), stage + (size_t)i * copy->stride, copy->stride);
    }
    free(stage);
    free(missing);
    return status;
}

voisin_status vs_linker_take_fresh(vs_linker *linker)
{
    const vs_store *store = linker->store;
    int64_t first = linker->graph->count, count = linker->rows.stored.rows - first;
    if (!vs_device_links(linker))
        VS_TRY(vs_linker_load_from(linker, first));
    bool coded = vs_rows_are_coded(&store->rows), on_host = linker->host == linker->stream;
    voisin_array *fresh = &linker->fresh.stored;
    linker->fresh.metric = store->rows.metric;
    *fresh = vs_array_slice(on_host ? linker->rows.stored : store->rows.stored, first, count);
    linker->fresh_codec = !coded                           ? store->codec
                          : on_host && store->codec->whole ? store->codec->whole
                                                           : vs_codec_flat(store->codec->real);
    if (on_host || !coded)
        return VOISIN_OK;
    VS_TRY(vs_array_create(linker->stream, store->codec->real, count, linker->rows.stored.cols,
                           fresh));
    linker->decoded = fresh->buffer;
    vs_reading reading = {NULL, first, count, .by_number = true, .rows = vs_operand_own(*fresh)};
    return vs_store_read(store, linker->stream, &reading);
}

voisin_status vs_linker_will_change(const vs_linker *linker, int32_t row)
{
    if (linker->draft) {
        VS_TRY(vs_graph_expect_changes(linker->draft, 1));
        vs_graph_will_change(linker->draft, row);
    }
    return VOISIN_OK;
}

bool vs_linker_same_rows(const vs_linker *linker, int32_t a, int32_t b)
{
    const voisin_array *stored = &linker->rows.stored;
    return memcmp(vs_code_at(stored, a), vs_code_at(stored, b), vs_array_row_bytes(stored)) == 0;
}

typedef struct linker_job {
    const vs_linker *linker;
    int64_t count;
    vs_linker_visit *visit;
    void *context;
    vs_poller poller;
} linker_job;

static void visit_task(void *context, int64_t task, int worker)
{
    linker_job *job = context;
    const vs_linker *linker = job->linker;
    if (vs_poller_stops(&job->poller, worker))
        return;
    size_t bytes = vs_pruner_bytes(linker->rows.stored.cols, linker->graph->degree);
    vs_pruner *pruner = vs_pruner_at(linker->pruners + (size_t)worker * bytes, linker->host->device,
                                     &linker->rows, linker->graph->degree);
    for (int64_t item = task * TASK_ITEMS; item < VS_MIN((task + 1) * TASK_ITEMS, job->count);
         item++)
        job->visit(job->context, item, pruner);
}

voisin_status vs_linker_each(vs_linker *linker, int64_t count, vs_linker_visit *visit,
                             void *context, const vs_progress *progress)
{
    vs_pool *pool = vs_cpu_pool(linker->host->device);
    if (!linker->pruners)
        linker->pruners =
            vs_linker_take(linker, vs_pool_threads(pool),
                           vs_pruner_bytes(linker->rows.stored.cols, linker->graph->degree));
    if (!linker->pruners)
        return VOISIN_ERROR_MEMORY;
    linker_job job = {linker, count, visit, .context = context};
    vs_progress_polls polls = {progress, 0};
    vs_poller_start(&job.poller, vs_progress_poll(&polls));
    return vs_pool_run_polled(pool, vs_div_up(count, TASK_ITEMS), visit_task, &job, &job.poller);
}
