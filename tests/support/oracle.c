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

/* Sanitizers make this a large part of the run, and it reads only the test's own tables. */
__attribute__((no_sanitize("address", "undefined"))) static truth
measure(const double *q, const double *x, int64_t dim, voisin_metric metric)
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

double key_of(const double *query, const double *row, int64_t dim, voisin_metric metric,
              double *tolerance)
{
    truth measured = measure(query, row, dim, metric);
    *tolerance = measured.tolerance;
    return measured.key;
}

typedef struct check {
    table base;
    voisin_metric metric;
    const int64_t *ids, *by_id;
    int64_t query;
    truth *rows; /* A row that is no candidate counts as returned. */
} check;

static int64_t id_of(const check *c, int64_t row)
{
    return c->ids ? c->ids[row] : row;
}

/* The best row with this id that has not been returned, or -1. */
static int64_t row_of(const check *c, int64_t id)
{
    if (!c->ids)
        return id >= 0 && id < c->base.rows && !c->rows[id].returned ? id : -1;
    int64_t at = 0, best = -1;
    for (int64_t end = c->base.rows; at < end;) {
        int64_t middle = (at + end) / 2;
        if (c->ids[c->by_id[middle]] < id)
            at = middle + 1;
        else
            end = middle;
    }
    for (; at < c->base.rows && c->ids[c->by_id[at]] == id; at++) {
        const truth *row = &c->rows[c->by_id[at]];
        if (!row->returned && (best < 0 || row->key < c->rows[best].key))
            best = c->by_id[at];
    }
    return best;
}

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
        return id_of(c, a) <= id_of(c, b);
    return first.key <= second.key + fmax(first.tolerance, second.tolerance);
}

/* Returns how many candidates there are. */
static int64_t measure_all(const check *c, const double *query, const bool *admitted)
{
    bool finite = true;
    for (int64_t i = 0; i < c->base.dim; i++)
        finite &= isfinite((float)query[i]) != 0;
    int64_t count = 0;
    for (int64_t row = 0; row < c->base.rows; row++) {
        c->rows[row] = (truth){.returned = true};
        if (finite && (!admitted || admitted[row])) {
            c->rows[row] = measure(query, row_at(c->base, row), c->base.dim, c->metric);
            count++;
        }
    }
    return count;
}

static void check_ranks(const check *c, results found, int64_t available)
{
    double sign = c->metric == VOISIN_METRIC_L2 ? 1 : -1;
    int64_t last = -1;
    for (int64_t rank = 0; rank < found.k; rank++) {
        int64_t id = found.ids[rank], row = row_of(c, id), previous = last;
        double key = sign * found.distances[rank];
        if (rank >= available) {
            expect(id == -1 && key == INFINITY, "a missing result is not -1 at infinity", rank, id);
            continue;
        }
        expect(row >= 0, "no such row, no candidate, or returned twice", rank, id);
        truth *real = &c->rows[last = row];
        real->returned = true;
        expect(key >= (float)(real->key - real->tolerance) &&
                   key <= (float)(real->key + real->tolerance),
               "wrong distance", rank, id);
        if (rank == 0)
            continue;
        double before = sign * found.distances[rank - 1];
        bool in_range = fabs(key) >= FLT_MIN && fabs(key) <= FLT_MAX;
        expect(before <= key && may_precede(c, previous, row), "out of order", rank, id);
        expect(before < key || !in_range || found.ids[rank - 1] <= id,
               "equal distances are not ordered by id", rank, id);
    }
    for (int64_t row = 0; row < c->base.rows && last >= 0; row++)
        expect(c->rows[row].returned || may_precede(c, last, row), "a better row was missed",
               found.k - 1, id_of(c, row));
}

void assert_exact(table base, table queries, voisin_metric metric, bool exclude_self, results found)
{
    assert_int_equal(found.queries, queries.rows);
    check c = {.base = base, .metric = metric, .rows = allocate((size_t)base.rows, sizeof(truth))};
    for (; c.query < queries.rows; c.query++) {
        int64_t available = measure_all(&c, row_at(queries, c.query), NULL);
        if (exclude_self && available) {
            c.rows[c.query].returned = true;
            available--;
        }
        check_ranks(&c, results_slice(found, c.query, 1), available);
    }
}

static check check_among(candidates among)
{
    return (check){.base = among.base,
                   .metric = among.metric,
                   .ids = among.ids,
                   .by_id = among.by_id,
                   .rows = allocate((size_t)among.base.rows, sizeof(truth))};
}

void assert_best(candidates among, const double *query, results found)
{
    size_t mark = allocation_mark();
    check c = check_among(among);
    check_ranks(&c, found, measure_all(&c, query, among.admitted));
    free_since(mark);
}

void assert_within(candidates among, const double *query, double radius, results found)
{
    size_t mark = allocation_mark();
    check state = check_among(among), *c = &state;
    double sign = c->metric == VOISIN_METRIC_L2 ? 1 : -1;
    expect(found.k <= measure_all(c, query, among.admitted), "too many results", found.k, -1);
    check_ranks(c, found, found.k);
    for (int64_t rank = 0; rank < found.k; rank++)
        expect(sign * found.distances[rank] < sign * radius, "outside", rank, found.ids[rank]);
    for (int64_t row = 0; row < c->base.rows; row++)
        expect(c->rows[row].returned ||
                   (float)(c->rows[row].key + c->rows[row].tolerance) >= sign * radius,
               "a row inside the radius was missed", found.k, id_of(c, row));
    free_since(mark);
}
