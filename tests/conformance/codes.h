/* What the tests of compressed codes share. */
#ifndef TESTS_CONFORMANCE_CODES_H
#define TESTS_CONFORMANCE_CODES_H

#include "conformance/suite.h"

/* Skips the test on a device that has no such codes. */
void require_codes(void);

/* Rows around `blobs` centres, which are N(0, apart^2). Row i belongs to centre i % blobs. */
table table_blobs(int64_t rows, int64_t dim, int64_t blobs, double apart, double spread);

/* A new index that has been trained on the rows, and holds them. */
voisin_index *filled(voisin_device *on, voisin_index_params params, voisin_array rows);

/* The share of the ids in `truth` that `found` has too. */
double recall_of(results found, results truth);

#endif
