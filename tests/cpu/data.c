#include "cpu/data.h"

#include <float.h>
#include <math.h>

#include "support/test.h"

static uint64_t state;

void data_seed(uint64_t seed)
{
    state = seed;
}

/* The upper bits of a linear congruential generator. */
static uint32_t next_word(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

int64_t data_between(int64_t low, int64_t high)
{
    return low + (int64_t)((uint64_t)next_word() * (uint64_t)(high - low + 1) >> 32);
}

double data_normal(void)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += next_word() * 0x1p-31 - 1;
    return sum;
}

void *data_alloc(size_t bytes)
{
    static void *memory; /* GCC 12 takes a local one for a dangling pointer. */
    if (posix_memalign(&memory, 256, bytes ? bytes : 1) != 0)
        fail_with("no memory for %zu bytes", bytes);
    return memset(memory, DATA_POISON, bytes);
}

static double power_of_two(int low, int high)
{
    return ldexp(1, (int)data_between(low, high));
}

/* `size` and `sign` are the row's own. */
static double draw(data_kind kind, int64_t column, double size, double sign)
{
    switch (kind) {
    case DATA_FAR:
        return 1e6 + data_normal();
    case DATA_TINY:
        return 1e-40 * data_normal();
    case DATA_HUGE:
        return 2e38 * data_normal();
    case DATA_MIXED_ROWS:
    case DATA_WIDE:
        return size * data_normal();
    case DATA_MIXED:
        return power_of_two(-133, 127) * data_normal();
    case DATA_SPARSE:
        return data_between(0, 31) == 0 ? data_normal() : 0;
    case DATA_INTEGERS:
        return (double)data_between(0, 1);
    case DATA_HALFWAY:
        /* The first value sets the scale to 1 for a limit of 127, or of 90. */
        return sign * (column ? (double)data_between(0, 2) + 0.499 : size > 1 ? 127 : 90);
    case DATA_CLUSTERS:
        return 1000 * sign + data_normal();
    default:
        return data_normal();
    }
}

float *data_rows(data_kind kind, int64_t rows, int64_t dim)
{
    float *values = data_alloc((size_t)(rows * dim) * sizeof *values);
    for (int64_t i = 0; i < rows; i++) {
        double size = kind == DATA_MIXED_ROWS ? power_of_two(-133, 127) : power_of_two(-44, 44);
        double sign = (double)data_between(-1, 1);
        for (int64_t j = 0; j < dim; j++)
            values[i * dim + j] = (float)fmax(fmin(draw(kind, j, size, sign), FLT_MAX), -FLT_MAX);
    }
    return values;
}

double data_key(voisin_metric metric, const float *query, const float *row, int64_t dim)
{
    double distance = 0, product = 0, query_square = 0, row_square = 0;
    for (int64_t j = 0; j < dim; j++) {
        double q = query[j], x = row[j];
        distance += (q - x) * (q - x);
        product += q * x;
        query_square += q * q;
        row_square += x * x;
    }
    if (metric == VOISIN_METRIC_L2)
        return distance;
    if (metric == VOISIN_METRIC_IP || product == 0)
        return -product;
    return -product / sqrt(query_square) / sqrt(row_square);
}
