/* The exact score of a query and a row, in float64. It defines every result on the CPU.
 *
 * The score is lower for a better row: the squared distance for l2, and otherwise the inner product
 * times the row's weight (-1 for ip, -1 / |x| for cosine). The row's key is that score times the
 * query's gain (1 / |q| for cosine, and otherwise 1).
 *
 * The order of operations is fixed, and none is fused. Each whole group of 16 dimensions is added
 * to 16 partial sums. Those are folded in halves, and the remaining dimensions are then added one
 * by one. */
#ifndef VS_KERNELS_CPU_EXACT_H
#define VS_KERNELS_CPU_EXACT_H

#include <math.h>

#include "kernels/cpu/level.h"

#define VS_SUMS 16

_Static_assert(VS_SUMS == VS_LONG_DIM, "a short row's dimensions are all added in turn");

/* 1 / |v| from |v|^2; 0 for the zero vector. */
VS_INLINE double vs_inverse_norm(double square)
{
    return square > 0 ? 1 / sqrt(square) : 0;
}

VS_INLINE double vs_row_weight(voisin_metric metric, double square)
{
    return metric == VOISIN_METRIC_COSINE ? -vs_inverse_norm(square) : -1;
}

VS_INLINE double vs_term(voisin_metric metric, double q, double x)
{
    return metric == VOISIN_METRIC_L2 ? (q - x) * (q - x) : q * x;
}

VS_INLINE double vs_fold(double sums[VS_SUMS])
{
    VS_UNROLL
    for (int width = VS_SUMS / 2; width > 0; width /= 2) {
        VS_UNROLL
        for (int i = 0; i < width; i++)
            sums[i] += sums[i + width];
    }
    return sums[0];
}

/* An array of float64 or of float32. `f64` is a compile-time constant wherever speed matters. */
typedef struct vs_reals {
    const void *values;
    bool f64;
} vs_reals;

VS_INLINE vs_reals vs_floats(const float *values)
{
    return (vs_reals){values, false};
}

VS_INLINE vs_reals vs_doubles(const double *values)
{
    return (vs_reals){values, true};
}

VS_INLINE double vs_real_at(vs_reals reals, int64_t j)
{
    return reals.f64 ? ((const double *)reals.values)[j] : ((const float *)reals.values)[j];
}

VS_INLINE double vs_dot(vs_reals a, vs_reals b, int64_t dim)
{
    double sums[VS_SUMS] = {0};
    int64_t j = 0;
    for (; j + VS_SUMS <= dim; j += VS_SUMS) {
        for (int i = 0; i < VS_SUMS; i++)
            sums[i] += vs_real_at(a, j + i) * vs_real_at(b, j + i);
    }
    double sum = vs_fold(sums);
    for (; j < dim; j++)
        sum += vs_real_at(a, j) * vs_real_at(b, j);
    return sum;
}

static inline double vs_square(vs_reals a, int64_t dim)
{
    return a.f64 ? vs_dot(vs_doubles(a.values), vs_doubles(a.values), dim)
                 : vs_dot(vs_floats(a.values), vs_floats(a.values), dim);
}

/* Finishes a score. `sum` and `square` are the folded sums of the terms and of the row's squares
 * before dimension `from`. */
VS_INLINE double vs_exact_rest(voisin_metric metric, vs_reals query, vs_reals row, int64_t from,
                               int64_t dim, double sum, double square)
{
    for (int64_t j = from; j < dim; j++) {
        sum += vs_term(metric, vs_real_at(query, j), vs_real_at(row, j));
        square += vs_real_at(row, j) * vs_real_at(row, j);
    }
    return metric == VOISIN_METRIC_L2 ? sum : sum * vs_row_weight(metric, square);
}

VS_INLINE double vs_exact_long(voisin_metric metric, vs_reals query, vs_reals row, int64_t dim)
{
    double sums[VS_SUMS] = {0}, squares[VS_SUMS] = {0};
    int64_t j = 0;
    for (; j + VS_SUMS <= dim; j += VS_SUMS) {
        for (int i = 0; i < VS_SUMS; i++) {
            double x = vs_real_at(row, j + i);
            sums[i] += vs_term(metric, vs_real_at(query, j + i), x);
            squares[i] += x * x;
        }
    }
    return vs_exact_rest(metric, query, row, j, dim, vs_fold(sums), vs_fold(squares));
}

/* The score of the short row whose first value is at `cell` in a vs_short_rows. */
VS_INLINE double vs_exact_short(voisin_metric metric, const double *query, const double *cell,
                                int dim)
{
    double sum = 0;
    for (int j = 0; j < dim; j++, cell += VS_PANEL_ROWS)
        sum += vs_term(metric, query[j], *cell);
    return metric == VOISIN_METRIC_L2 ? sum : sum * *cell;
}

/* A lower bound on a row's key, from its float32 estimate and the query's norm.
 * docs/internals/bounds.md derives it. */
VS_INLINE double vs_least_key(voisin_metric metric, const vs_estimate *row, double norm,
                              int64_t dim)
{
    double slack = ((double)dim / 4 + 16) * 0x1p-24, lost = (double)dim * 0x1p-149;
    if (!(fabsf(row->sum) + row->square < INFINITY))
        return -INFINITY;
    if (metric == VOISIN_METRIC_L2)
        return row->sum * (1 - slack) - lost;
    double size = norm * sqrt(row->square + lost);
    if (metric == VOISIN_METRIC_IP)
        return -(row->sum + lost + slack * size);
    return row->square > 0x1p-90 && norm > 0 ? -(row->sum + lost) / size - 2 * slack : -INFINITY;
}

VS_INLINE bool vs_check_finite(const float *values, int64_t count)
{
    /* Adding 1 to the exponent carries into the sign only if the exponent is all ones. */
    uint32_t carries = 0;
    _Pragma("GCC unroll 4") for (int64_t j = 0; j < count; j++) carries |=
        ((uint32_t)vs_load_word(values + j) & INT32_MAX) + ((uint32_t)1 << 23);
    return carries >> 31 == 0;
}

/* The number of doubles in one panel of a vs_short_rows. */
VS_INLINE int64_t vs_column_cells(voisin_metric metric, int64_t dim)
{
    return (dim + (metric != VOISIN_METRIC_L2)) * VS_PANEL_ROWS;
}

/* Calls `body(metric, ...)` with the metric as a constant, so that the body is specialised for
 * it. */
#define VS_BY_METRIC(body, metric, ...)                                                            \
    ((metric) == VOISIN_METRIC_L2   ? body(VOISIN_METRIC_L2, __VA_ARGS__)                          \
     : (metric) == VOISIN_METRIC_IP ? body(VOISIN_METRIC_IP, __VA_ARGS__)                          \
                                    : body(VOISIN_METRIC_COSINE, __VA_ARGS__))

#endif
