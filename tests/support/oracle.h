/* Results of a search, and checking them against a float64 brute force. */
#ifndef TESTS_SUPPORT_ORACLE_H
#define TESTS_SUPPORT_ORACLE_H

#include "support/table.h"

typedef struct results {
    int64_t queries, k;
    int64_t *ids;
    float *distances;
} results;

/* Poisoned, so that an element which is not written is noticed. */
results results_create(int64_t queries, int64_t k);
results results_slice(results all, int64_t first, int64_t count);

static inline voisin_array ids_of(results found)
{
    return voisin_array_i64(found.ids, found.queries, found.k);
}

static inline voisin_array distances_of(results found)
{
    return voisin_array_f32(found.distances, found.queries, found.k);
}

bool results_equal(results a, results b);

/* Fails the test unless the results are exact, in the sense of voisin/search.h. With
 * `exclude_self`, row i is no candidate for query i. */
void assert_exact(table base, table queries, voisin_metric metric, bool exclude_self,
                  results found);

/* The rows that one query may find. */
typedef struct candidates {
    table base;
    voisin_metric metric;
    const int64_t *ids;   /* NULL: a row's position. */
    const int64_t *by_id; /* With `ids`: the rows in the order of their ids. */
    const bool *admitted; /* NULL: all. */
} candidates;

/* The same for one query. */
void assert_best(candidates among, const double *query, results found);

/* Fails the test unless `found` is all of them within the radius, in order. */
void assert_within(candidates among, const double *query, double radius, results found);

/* How good a row is for a query, the lower the better, and by how much a search may be off. */
double key_of(const double *query, const double *row, int64_t dim, voisin_metric metric,
              double *tolerance);

#endif
