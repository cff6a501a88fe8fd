#include "support/oracle.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

results results_create(int64_t queries, int64_t k)
{
    size_t count = (size_t)(queries * k);
    results found = {queries, k, allocate(count, sizeof(int64_t)), allocate(count, sizeof(float))};
    memset(found.ids, 0x7e, count * sizeof(int64_t));
    memset(found.distances, 0xff, count * sizeof(float));
    return found;
}

results results_slice(results all, int64_t first, int64_t count)
{
    return (results){count, all.k, all.ids + first * all.k, all.distances + first * all.k};
}

bool results_equal(results a, results b)
{
    size_t count = (size_t)(a.queries * a.k);
    return a.queries == b.queries && a.k == b.k && !memcmp(a.ids, b.ids, count * sizeof *a.ids) &&
           !memcmp(a.distances, b.distances, count * sizeof *a.distances);
}

typedef struct truth {
    double key; /* Lower is better. */
    double tolerance;
    bool returned;
} truth;

static truth measure(const double *q, const double *x, int64_t dim, voisin_metric metric)
{
    double unit = (double)(dim + 2) * 0x1p-24, sum = 0, qq = 0, xx = 0;
    if (metric == VOISIN_METRIC_L2) {
        for (int64_t i = 0; i < dim; i++)
            sum += (q[i] - x[i]) * (q[i] - x[i]);
        return (truth){.key = sum, .tolerance = unit * sum};
    }
    for (int64_t i = 0; i < dim; i++) {
        sum += q[i] * x[i];
        qq += q[i] * q[i];
        xx += x[i] * x[i];
    }
    double lengths = sqrt(qq) * sqrt(xx);
    if (metric == VOISIN_METRIC_IP)
        return (truth){.key = -sum, .tolerance = unit * lengths};
    return (truth){.key = lengths > 0 ? -sum / lengths : 0, .tolerance = lengths > 0 ? unit : 0};
}

typedef struct check {
    table base;
    voisin_metric metric;
    int64_t query;
    truth *rows;
} check;

#define expect(condition, what, rank, id)                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_with("%" PRId64 " x %" PRId64 ", metric %d, query %" PRId64 ", rank %" PRId64     \
                      ", id %" PRId64 ": %s",                                                      \
                      c->base.rows, c->base.dim, (int)c->metric, c->query, (int64_t)(rank),        \
                      (int64_t)(id), (what));                                                      \
    } while (0)

/* Whether row `a` may be ranked ahead of row `b`. */
static bool may_precede(const check *c, int64_t a, int64_t b)
{
    truth first = c->rows[a], second = c->rows[b];
    if (first.key == second.key &&
        (first.tolerance + second.tolerance == 0 ||
         !memcmp(row_at(c->base, a), row_at(c->base, b), (size_t)c->base.dim * sizeof(double))))
        return a < b;
    return first.key <= second.key + fmax(first.tolerance, second.tolerance);
}

static void check_ranks(const check *c, results found, int64_t count)
{
    double sign = c->metric == VOISIN_METRIC_L2 ? 1 : -1;
    for (int64_t rank = 0; rank < found.k; rank++) {
        int64_t id = found.ids[rank];
        double key = sign * found.distances[rank];
        if (rank >= count) {
            expect(id == -1 && key == INFINITY, "a missing result is not -1 at infinity", rank, id);
            continue;
        }
        expect(id >= 0 && id < c->base.rows, "no such row", rank, id);
        truth *row = &c->rows[id];
        expect(!row->returned, "returned twice, or the query itself", rank, id);
        row->returned = true;
        expect(key >= (float)(row->key - row->tolerance) &&
                   key <= (float)(row->key + row->tolerance),
               "wrong distance", rank, id);
        if (rank == 0)
            continue;
        double before = sign * found.distances[rank - 1];
        bool in_range = fabs(key) >= FLT_MIN && fabs(key) <= FLT_MAX;
        expect(before <= key && may_precede(c, found.ids[rank - 1], id), "out of order", rank, id);
        expect(before < key || !in_range || found.ids[rank - 1] < id,
               "equal distances are not ordered by id", rank, id);
    }
}

void assert_exact(table base, table queries, voisin_metric metric, bool exclude_self, results found)
{
    assert_int_equal(found.queries, queries.rows);
    check state = {base, metric, 0, allocate((size_t)base.rows, sizeof(truth))}, *c = &state;
    for (; c->query < queries.rows; c->query++) {
        const double *q = row_at(queries, c->query);
        int64_t count = base.rows - exclude_self < found.k ? base.rows - exclude_self : found.k;
        for (int64_t i = 0; i < base.dim; i++)
            count = isfinite((float)q[i]) ? count : 0;
        for (int64_t id = 0; id < base.rows; id++)
            c->rows[id] = measure(q, row_at(base, id), base.dim, metric);
        if (exclude_self)
            c->rows[c->query].returned = true;

        results one = results_slice(found, c->query, 1);
        check_ranks(c, one, count);
        for (int64_t id = 0; id < base.rows && count > 0; id++)
            expect(c->rows[id].returned || may_precede(c, one.ids[count - 1], id),
                   "a better row was missed", count - 1, id);
    }
}
