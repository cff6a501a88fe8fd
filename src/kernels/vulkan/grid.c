/* Grid codes on Vulkan: rotating, encoding and decoding rows, and preparing queries for a scan. */
#include "kernels/vulkan/grid.h"

#define VALUES_EACH 16 /* Of a vector, for each thread of its team: see shaders/team.glsl. */
#define REDUCTION_WORK 8

_Static_assert(VS_GRID_FACTORS == 2, "shaders/grid.glsl has this number too");

/* Runs a shader with a team for each of `count` vectors. One value costs `units` of work. */
static void run_teams(vs_vulkan_work *work, vs_shader shader, int64_t count, int64_t dim,
                      int64_t units, vs_vulkan_cells *cells, size_t size)
{
    int64_t lanes = 1;
    while (lanes < VS_GROUP_THREADS && lanes * VALUES_EACH < dim)
        lanes *= 2;
    vs_work_cells(work, shader, count, lanes, (vs_div_up(dim, lanes) + REDUCTION_WORK) * units,
                  cells, size);
}

static void rotate_vectors(vs_vulkan_work *work, vs_grid grid, const voisin_array *from,
                           struct vs_vulkan_rotate_args args)
{
    args.from = vs_vulkan_matrix_of(from);
    args.dim = (vs_u32)grid.dim;
    args.rounds = grid.rotates ? VS_ROTATION_ROUNDS : 0;
    int64_t units = VS_CONVERT_WORK + args.rounds * (vs_rotation_log(grid.dim) / 4 + 1);
    run_teams(work, VS_SHADER_ROTATE, from->rows, grid.dim, units, &args.cells, sizeof args);
}

static voisin_status rotate_rows(voisin_stream *stream, const vs_rotate *rotate)
{
    vs_vulkan_work work = vs_work_begin(stream);
    rotate_vectors(&work, rotate->grid, &rotate->from,
                   (struct vs_vulkan_rotate_args){
                       .to = vs_start_of(&rotate->to),
                       .to_stride = rotate->to.stride,
                       .scaling = rotate->unit ? VS_SCALE_TO_UNIT_LENGTH : 0,
                       .inverse = rotate->inverse,
                   });
    return vs_dispatches_end(&work.series, "rotate rows");
}

static struct vs_vulkan_coding_args describe_coding(const vs_grid_coding *coding)
{
    return (struct vs_vulkan_coding_args){
        .values = vs_start_of(&coding->values),
        .codes = vs_start_of(&coding->codes),
        .code_stride = coding->codes.stride,
        .labels = vs_start_of(&coding->labels),
        .origins = vs_start_of(&coding->origins),
        .indices = vs_start_of(&coding->indices),
        .bad = vs_address_of(coding->first_bad),
        .dim = (vs_u32)coding->grid.dim,
        .bits = (vs_u32)coding->grid.bits,
        .metric = coding->metric,
        .plain = coding->grid.plain,
        .rotation_slack = vs_rotation_slack(coding->grid),
        .sum_slack = vs_sum_slack(coding->grid),
    };
}

static voisin_status encode(voisin_stream *stream, const vs_grid_coding *coding)
{
    struct vs_vulkan_coding_args args = describe_coding(coding);
    vs_vulkan_work work = vs_work_begin(stream);
    run_teams(&work, VS_SHADER_ENCODE, coding->values.rows, coding->grid.dim,
              vs_grid_tries(coding->grid.bits) + 2, &args.cells, sizeof args);
    return vs_dispatches_end(&work.series, "encode rows");
}

static voisin_status decode(voisin_stream *stream, const vs_grid_coding *coding)
{
    struct vs_vulkan_coding_args args = describe_coding(coding);
    vs_vulkan_work work = vs_work_begin(stream);
    vs_work_cells(&work, VS_SHADER_DECODE, coding->values.rows, coding->grid.dim, VS_CONVERT_WORK,
                  &args.cells, sizeof args);
    return vs_dispatches_end(&work.series, "decode rows");
}

int64_t vs_count_operands(const vs_rows *rows)
{
    if (rows->grid.bits)
        return vs_div_up((int64_t)2 * vs_grid_words(rows->grid), rows->grid.bits);
    return rows->metric == VOISIN_METRIC_HAMMING ? vs_div_up(rows->stored.cols, VS_QUAD_BYTES) : 0;
}

/* The visits come first, and then the rotated query. */
static int64_t visit_quads(const vs_rows *rows)
{
    return VS_VISIT_CODES_AT + vs_count_operands(rows);
}

int64_t vs_visits_quads(const vs_scan *scan)
{
    return scan->probes.cols * visit_quads(scan->rows) + vs_div_up(scan->rows->grid.dim, 4);
}

void vs_work_load_visits(vs_vulkan_work *work, const vs_scan *scan, int64_t first,
                         const vs_vulkan_round *round)
{
    const vs_rows *rows = scan->rows;
    voisin_array queries = vs_array_slice(scan->queries, first, round->queries);
    voisin_array probes = vs_array_slice(scan->probes, first, round->queries);
    struct vs_vulkan_visit_args args = {
        .records = round->records,
        .record_bytes = round->record_bytes,
        .probes = vs_start_of(&probes),
        .origins = vs_start_of(&rows->centroids->origins),
        .probe_count = (vs_u32)probes.cols,
        .visit_quads = (vs_u32)visit_quads(rows),
        .rotated_at = (vs_u32)(VS_QUERY_AT + probes.cols * visit_quads(rows)),
        .dim = (vs_u32)rows->grid.dim,
        .bits = (vs_u32)rows->grid.bits,
        .metric = rows->metric,
        .plain = rows->grid.plain,
        .caution = scan->caution,
        .rotation_slack = vs_rotation_slack(rows->grid),
        .sum_slack = vs_sum_slack(rows->grid),
    };
    rotate_vectors(work, rows->grid, &queries,
                   (struct vs_vulkan_rotate_args){
                       .to = round->records + (vs_u64)args.rotated_at * VS_QUAD_BYTES,
                       .to_stride = round->record_bytes,
                       .units = round->records + VS_WORD_UNIT * sizeof(vs_u32),
                       .scaling = rows->metric == VOISIN_METRIC_COSINE ? VS_SCALE_TO_UNIT_LENGTH
                                  : rows->metric == VOISIN_METRIC_IP && !rows->grid.plain
                                      ? VS_SCALE_BY_UNIT
                                      : 0,
                   });
    run_teams(work, VS_SHADER_VISIT, probes.rows * probes.cols, rows->grid.dim, 1, &args.cells,
              sizeof args);
}

const vs_grid_kernels vs_vulkan_grid = {
    .rotate = rotate_rows,
    .encode = encode,
    .decode = decode,
    .lists = {vs_vulkan_lists_bytes, vs_vulkan_lists_build, {vs_vulkan_scan_bytes, vs_vulkan_scan}},
    .rerank_bytes = vs_vulkan_rerank_bytes,
    .rerank = vs_vulkan_rerank,
};
