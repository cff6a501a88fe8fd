#include "results.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "room.h"

static cli_status allocate(cli_results *results, int64_t rows, int64_t cols)
{
    results->ids = voisin_array_i64(NULL, rows, cols);
    results->distances = voisin_array_f32(NULL, rows, cols);
    CLI_TRY(cli_array_allocate(&results->ids, "the results"));
    return cli_array_allocate(&results->distances, "the results");
}

/* Moves `count` results, which may overlap. */
static void move(cli_results *to, int64_t at, const int64_t *ids, const float *distances,
                 int64_t count)
{
    if (count > 0) {
        memmove((int64_t *)to->ids.data + at, ids, (size_t)count * sizeof *ids);
        memmove((float *)to->distances.data + at, distances, (size_t)count * sizeof *distances);
    }
}

cli_status cli_results_create(cli_results *results, int64_t queries, int64_t k, const char *remedy)
{
    double bytes = (double)queries * (double)k * (sizeof(int64_t) + sizeof(float));
    if (!cli_memory_holds(bytes))
        return cli_fail("%" PRId64 " neighbours for each of %" PRId64
                        " quer%s need %.1f GiB, which "
                        "is more memory than there is; %s, or split the queries",
                        k, queries, queries == 1 ? "y" : "ies", bytes / 0x1p30, remedy);
    return allocate(results, queries, k);
}

cli_status cli_results_copy(cli_results *results, const voisin_matches *matches)
{
    int64_t count = matches->offsets[matches->queries];
    results->offsets = voisin_array_i64(NULL, matches->queries + 1, 1);
    CLI_TRY(cli_array_allocate(&results->offsets, "the results"));
    CLI_TRY(allocate(results, count, 1));
    memcpy(results->offsets.data, matches->offsets,
           (size_t)results->offsets.rows * sizeof(int64_t));
    move(results, 0, matches->ids, matches->distances, count);
    return CLI_DONE;
}

cli_status cli_results_pad(cli_results *padded, const cli_results *ragged, voisin_metric metric)
{
    const int64_t *offsets = ragged->offsets.data;
    int64_t queries = ragged->offsets.rows - 1;
    int64_t k = 1;
    for (int64_t query = 0; query < queries; query++)
        if (k < offsets[query + 1] - offsets[query])
            k = offsets[query + 1] - offsets[query];
    CLI_TRY(cli_results_create(padded, queries, k, "write only the CSV table"));
    for (int64_t i = 0; i < queries * k; i++) {
        ((int64_t *)padded->ids.data)[i] = -1;
        ((float *)padded->distances.data)[i] = metric == VOISIN_METRIC_L2 ? INFINITY : -INFINITY;
    }
    for (int64_t query = 0; query < queries; query++)
        move(padded, query * k, cli_row(&ragged->ids, offsets[query]),
             cli_row(&ragged->distances, offsets[query]), offsets[query + 1] - offsets[query]);
    return CLI_DONE;
}

/* Of an exported row, which is float32 or float64. */
static double squared_length(const voisin_array *rows, int64_t row)
{
    const void *values = cli_row(rows, row);
    double sum = 0;
    for (int64_t col = 0; col < rows->cols; col++) {
        double value = rows->type == VOISIN_TYPE_F64 ? ((const double *)values)[col]
                                                     : ((const float *)values)[col];
        sum += value * value;
    }
    return sum;
}

/* The rank of the row among its own results, or `count`. Where other rows have its id, it is told
 * by its distance from itself; one that ties with it looks the same, so either may go. */
static int64_t find_self(const cli_input *base, int64_t row, voisin_metric metric,
                         const int64_t *ids, const float *distances, int64_t count)
{
    int64_t id = base->ids ? base->ids[row] : row;
    bool shared = base->ids && ((row > 0 && base->ids[row - 1] == id) ||
                                (row + 1 < base->rows.rows && base->ids[row + 1] == id));
    double own = 0, slack = INFINITY;
    if (shared && metric != VOISIN_METRIC_L2) {
        own = squared_length(&base->rows, row);
        own = metric == VOISIN_METRIC_IP ? own : own > 0;
        slack = own * (double)(base->rows.cols + 2) * 0x1p-23 + 0x1p-149;
    }
    int64_t found = count;
    for (int64_t rank = count; rank-- > 0;) {
        double gap = distances[rank] == (float)own ? 0 : fabs(distances[rank] - own);
        if (ids[rank] == id && gap <= slack) {
            found = rank;
            slack = gap;
        }
    }
    return found;
}

void cli_results_drop_selves(cli_results *results, const cli_input *base, voisin_metric metric)
{
    int64_t *offsets = results->offsets.data;
    int64_t from = 0, to = 0;
    for (int64_t row = 0; row < base->rows.rows; row++) {
        const int64_t *ids = (const int64_t *)results->ids.data + from;
        const float *distances = (const float *)results->distances.data + from;
        int64_t count = offsets ? offsets[row + 1] - from : results->ids.cols;
        int64_t self = find_self(base, row, metric, ids, distances, count);
        int64_t kept = offsets && self == count ? count : count - 1;
        int64_t before = self < kept ? self : kept;
        move(results, to, ids, distances, before);
        move(results, to + before, ids + count - (kept - before),
             distances + count - (kept - before), kept - before);
        from += count;
        to += kept;
        if (offsets)
            offsets[row + 1] = to;
    }
    if (offsets)
        results->ids.rows = results->distances.rows = to;
    else
        results->ids.cols = --results->distances.cols;
}

void cli_results_free(cli_results *results)
{
    free(results->ids.data);
    free(results->distances.data);
    free(results->offsets.data);
}
