/* Identical rows have the same key for every query. So a row is no query's result if k allowed
 * copies of it have lower ids, or k + 1 with `exclude_self`. A sample of the rows finds those that
 * have many copies. Only if there are any do the other steps read the rows. */
#include "kernels/vulkan/duplicates.h"

#include "kernels/vulkan/grid.h"
#include "kernels/vulkan/int8.h"

#define FEWEST_ROWS 1024
/* Finding the copies takes a pass over the rows, so the scan must be worth more than this many. */
#define FEWEST_PASSES 4
/* About k ln k copies remain, so there must be many more rows than k. */
#define ROWS_PER_RESULT 64
#define ROWS_PER_TABLE_WORD 8
#define FEWEST_TABLE_WORDS 4096

typedef struct duplicates_plan {
    int64_t need, slots;
    int64_t steps;     /* The most loop iterations of a thread. */
    size_t set, bytes; /* Before the set come the word for `found`, and the slots. */
} duplicates_plan;

static duplicates_plan make_plan(const voisin_device *device, const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    int64_t count = rows->stored.rows;
    double passes = (double)scan->queries.rows;
    if (rows->centroids)
        passes *= (double)scan->probes.cols / (double)rows->centroids->stored.rows;
    if (count < FEWEST_ROWS || passes <= FEWEST_PASSES || scan->filters.size ||
        scan->output.k > count / ROWS_PER_RESULT || vs_count_operands(rows))
        return (duplicates_plan){0};
    duplicates_plan plan = {.need = scan->output.k + scan->exclude_self};
    int64_t slot_words = VS_WITNESSES_AT + plan.need;
    plan.slots = VS_MAX(count / ROWS_PER_TABLE_WORD, FEWEST_TABLE_WORDS) / slot_words;
    plan.steps = 32 * (2 * rows->stored.cols + VS_MAX(rows->stored.cols, plan.need) + 16);
    vs_size_take(&plan.bytes, (size_t)(1 + plan.slots * slot_words), sizeof(vs_u32));
    plan.set = vs_size_take(&plan.bytes, 1, vs_set_bytes(count));
    return plan.steps <= vs_budget_of(device).iterations && plan.bytes <= scan->spare
               ? plan
               : (duplicates_plan){0};
}

size_t vs_duplicates_bytes(const voisin_device *device, const vs_scan *scan)
{
    return make_plan(device, scan).bytes;
}

voisin_range vs_work_drop_duplicates(vs_vulkan_work *work, const vs_scan *scan,
                                     voisin_range scratch)
{
    const vs_rows *rows = scan->rows;
    duplicates_plan plan = make_plan(work->series.stream->device, scan);
    voisin_range set = {scratch.buffer, scratch.offset + plan.set, vs_set_bytes(rows->stored.rows)};
    struct vs_vulkan_duplicates_args args = {
        .stored = vs_vulkan_matrix_of(&rows->stored),
        .int8_rows = rows->screen ? vs_int8_rows_of(rows) : 0,
        .ids = vs_start_of(&rows->ids),
        .labels = vs_start_of(&rows->labels),
        .spills = scan->spilled ? vs_start_of(&rows->spills) : 0,
        .allowed = vs_address_of(scan->allowed),
        .found = vs_address_of(scratch),
        .slots = vs_address_of(scratch) + sizeof(vs_u32),
        .set = vs_address_of(set),
        .int8_bytes = (vs_u32)vs_int8_vector_bytes(rows->stored.cols),
        .rows = (vs_u32)rows->stored.rows,
        .need = (vs_u32)plan.need,
        .slot_count = (vs_u32)plan.slots,
    };
    vs_work_clear(work, scratch, 0, plan.set);
    for (vs_shader shader = VS_SHADER_FIND_ORIGINALS; shader <= VS_SHADER_DROP_COPIES; shader++)
        vs_work_cells(work, shader, vs_div_up(rows->stored.rows, 32), 1, plan.steps / 4,
                      &args.cells, sizeof args);
    return set;
}
