/* A segment of grid codes on the CPU. It holds the offset of each list, and the row numbers sorted
 * by list. With `copies_codes`, it also holds the codes as panels, in that order. Lists
 * are not padded, so one may begin or end within a panel. */
#include "base/checked.h"
#include "kernels/cpu/grid_cpu.h"

#define TASK_ROWS 4096

/* Byte offsets into a segment. The lists' offsets come first, at 0. */
typedef struct grid_layout {
    size_t rows, panels, end;
} grid_layout;

typedef struct gather_job {
    const vs_level *level;
    const vs_rows *rows;
    const int32_t *order;
    int64_t count;
    uint32_t *panels;
} gather_job;

static grid_layout lay_out(const vs_rows *rows, int64_t count)
{
    grid_layout at = {0};
    vs_size_take(&at.end, (size_t)rows->centroids->stored.rows + 1, sizeof(int32_t));
    at.rows = vs_size_take(&at.end, (size_t)count, sizeof(int32_t));
    at.panels =
        vs_size_take(&at.end, rows->copies_codes ? (size_t)vs_div_up(count, VS_PANEL_ROWS) : 0,
                     vs_grid_panel_words(vs_grid_words(rows->grid)) * sizeof(uint32_t));
    return at;
}

size_t vs_cpu_grid_lists_bytes(const voisin_device *device, const vs_rows *rows, int64_t count,
                               size_t *scratch)
{
    (void)device;
    *scratch = 0;
    return lay_out(rows, count).end;
}

void vs_grid_gather(const vs_level *level, const voisin_array *codes, const int32_t *numbers,
                    int64_t count, uint32_t *panels)
{
    int words = (int)codes->cols - VS_GRID_FACTORS;
    for (int64_t first = 0; first < count; first += VS_PANEL_ROWS) {
        const uint32_t *stored[VS_PANEL_ROWS];
        for (int i = 0; i < VS_PANEL_ROWS; i++)
            stored[i] = vs_row_at(codes, numbers[VS_MIN(first + i, count - 1)]);
        level->grid->floats->transpose(stored, words + VS_GRID_FACTORS, panels);
        panels += vs_grid_panel_words(words);
    }
}

static void gather_task(void *context, int64_t task, int worker)
{
    (void)worker;
    const gather_job *job = context;
    int64_t first = task * TASK_ROWS;
    size_t words = vs_grid_panel_words(vs_grid_words(job->rows->grid));
    vs_grid_gather(job->level, &job->rows->stored, job->order + first,
                   VS_MIN(TASK_ROWS, job->count - first),
                   job->panels + (size_t)first / VS_PANEL_ROWS * words);
}

voisin_status vs_cpu_grid_lists_build(voisin_stream *stream, const vs_rows *rows,
                                      const vs_segment *segment, voisin_range scratch)
{
    (void)scratch;
    grid_layout at = lay_out(rows, segment->count);
    char *base = segment->buffer->address;
    int32_t *order = (int32_t *)(base + at.rows);
    vs_sort_by_label(rows->labels.data, segment->first, segment->count,
                     rows->centroids->stored.rows, order, (int32_t *)base);
    if (rows->copies_codes) {
        gather_job job = {vs_level_of(stream->device), rows, order, segment->count,
                          (uint32_t *)(base + at.panels)};
        vs_pool_run(vs_cpu_pool(stream->device), vs_div_up(job.count, TASK_ROWS), gather_task,
                    &job);
    }
    return VOISIN_OK;
}

vs_grid_range vs_grid_list_in(const vs_rows *rows, const vs_segment *segment, int32_t list)
{
    grid_layout at = lay_out(rows, segment->count);
    const char *base = segment->buffer->address;
    const int32_t *offsets = (const int32_t *)base;
    return (vs_grid_range){(const int32_t *)(base + at.rows),
                           rows->copies_codes ? (const uint32_t *)(base + at.panels) : NULL,
                           offsets[list], offsets[list + 1]};
}
