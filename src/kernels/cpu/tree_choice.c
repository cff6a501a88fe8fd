/* Whether the CPU's tree beats its scan. In more than three dimensions that depends on how many of
 * them the points fill, which is estimated from a sample. */
#include "base/checked.h"
#include "base/float_mode.h"
#include "kernels/cpu/tree.h"

/* Costs, in units of the time that a scan takes for one row. PRUNE_COST: pruning a top-k list, for
 * each of the k entries. SPLIT_COST: building a tree, for each row and each level of splits. */
#define PRUNE_COST 100
#define SPLIT_COST 12
/* The same for wide trees, against a scan of a batch through the screen. */
#define WIDE_SPLIT_COST 20

/* The dimension is estimated from the NEAREST of SAMPLED_ROWS rows to each of PROBES others. */
#define PROBES 16
#define NEAREST 10
#define SAMPLED_ROWS 1024

static int64_t bit_length(int64_t count)
{
    return 64 - __builtin_clzll((uint64_t)count | 1);
}

/* With a tree, each query saves a scan of the rows. A walk finds near rows first, so it also saves
 * about log2(rows / k) prunings of the top-k list. */
bool vs_cpu_tree_pays(const voisin_device *device, int64_t rows, int64_t queries, int64_t k,
                      bool built)
{
    (void)device;
    if (k > rows / 2)
        return false;
    int64_t saved = rows + PRUNE_COST * k * bit_length(rows / k);
    return built || queries >= vs_div_up(SPLIT_COST * rows * bit_length(rows), saved);
}

static bool read_random_row(const voisin_array *rows, uint64_t *random, double *to)
{
    return vs_row_to_f64(rows, vs_random_position(0, rows->rows, random), to);
}

/* `nearest` ascends. Duplicates of the probe say nothing about the dimension. */
static void note_distance(double nearest[NEAREST], double square)
{
    if (square == 0 || square >= nearest[NEAREST - 1])
        return;
    int at = NEAREST - 1;
    for (; at > 0 && square < nearest[at - 1]; at--)
        nearest[at] = nearest[at - 1];
    nearest[at] = square;
}

/* In m dimensions, the number of points within a distance r grows as r^m. This is the maximum
 * likelihood estimate of m (Levina and Bickel, 2004). It errs low above about 8. */
static double intrinsic_dimension(const voisin_array *rows)
{
    double probes[PROBES][VS_TREE_DIM], nearest[PROBES][NEAREST], row[VS_TREE_DIM];
    uint64_t random = 1;
    for (int p = 0; p < PROBES; p++) {
        bool finite = read_random_row(rows, &random, probes[p]);
        for (int i = 0; i < NEAREST; i++)
            nearest[p][i] = finite ? INFINITY : 0;
    }
    for (int i = 0; i < SAMPLED_ROWS; i++) {
        bool finite = read_random_row(rows, &random, row);
        for (int p = 0; finite && p < PROBES; p++) {
            double square = 0;
            for (int64_t axis = 0; axis < rows->cols; axis++)
                square += (row[axis] - probes[p][axis]) * (row[axis] - probes[p][axis]);
            note_distance(nearest[p], square);
        }
    }
    double logs = 0, count = 0;
    for (int p = 0; p < PROBES; p++) {
        double last = nearest[p][NEAREST - 1];
        for (int i = 0; i < NEAREST - 1 && last > 0 && last < INFINITY; i++, count++)
            logs += log(last / nearest[p][i]) / 2;
    }
    return count ? count / logs : 1;
}

/* The rows that a scan goes through in the time of one walk among normally distributed points.
 * The constants are fitted to times on AVX2. */
static double walk_cost(int64_t rows, double dim, int64_t k)
{
    return 900 * pow(1.8, VS_MAX(dim, 4) - 4) * pow((double)rows / 2000, 0.4) * ((double)k + 30) /
           40;
}

static bool repays_building(int64_t rows, double dim, int64_t queries, int64_t k)
{
    double saved = (double)rows + PRUNE_COST * (double)k - walk_cost(rows, dim, k);
    return (double)queries * saved > WIDE_SPLIT_COST * (double)(rows * bit_length(rows));
}

/* A built tree is always tried, since its search gives way to the scan if it turns out slower. */
static bool wide_tree_pays(const voisin_array *rows, int64_t queries, int64_t k, bool built)
{
    if (k > rows->rows / 4)
        return false;
    if (built || repays_building(rows->rows, (double)rows->cols, queries, k))
        return true;
    if (rows->rows < VS_FEWEST_ESTIMATED || !rows->data ||
        !repays_building(rows->rows, 4, queries, k))
        return false;
    /* Boxes fit a slanted surface loosely, and more so the more axes there are. */
    double dim = intrinsic_dimension(rows) * (1 + (double)rows->cols / 64) + 0.5;
    return repays_building(rows->rows, dim, queries, k);
}

bool vs_cpu_wide_tree_pays(const voisin_device *device, const vs_rows *rows, int64_t queries,
                           int64_t k, bool built)
{
    if (rows->stored.cols > VS_TREE_DIM || rows->stored.rows == 0 || device->trees < 0)
        return false;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    bool pays = device->trees > 0 || wide_tree_pays(&rows->stored, queries, k, built);
    vs_float_mode_leave(&callers);
    return pays;
}
