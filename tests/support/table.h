/* Tables of numbers for tests: seeded data, and its encoding in each row type. */
#ifndef TESTS_SUPPORT_TABLE_H
#define TESTS_SUPPORT_TABLE_H

#include "support/test.h"

typedef struct table {
    int64_t rows, dim;
    double *values;
} table;

/* Memory that lasts until free_all, so that a failed assertion leaks nothing. Zeroed. Not for use
 * from several threads. */
void *allocate(size_t count, size_t size);
void free_all(void);

/* Frees early what has been allocated since a mark. */
size_t allocation_mark(void);
void free_since(size_t mark);

void seed_random(uint64_t seed);
uint64_t random_below(uint64_t limit);
double random_uniform(void);
double random_normal(void);

static inline double *row_at(table data, int64_t row)
{
    return data.values + row * data.dim;
}

table table_zeros(int64_t rows, int64_t dim);
table table_slice(table data, int64_t first, int64_t count);

/* centre + spread * N(0, 1) in each element. */
table table_normal(int64_t rows, int64_t dim, double centre, double spread);

/* Encodes the table on the host, with `padding` elements of 0xff bytes before the first row and
 * after each. Its values are first rounded to what a search will see. */
voisin_array table_encode(table data, voisin_type type, int64_t padding);

#endif
