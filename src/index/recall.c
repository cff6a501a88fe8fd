/* An effort is computed in integers, so that the caller's rounding mode cannot change an effort. */
#include "index/recall.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/float_mode.h"

/* Taking away one row in this many hardly changes recall, so it does not cost the next depth's
 * effort. */
#define SLIGHT_SHARE 32
/* Rows are a query's copies if the next row's squared distance is this many times theirs. Such a
 * gap after several rows is less likely by chance, so the factor is its root, down to a least. */
#define FIRST_GAP 4
#define LEAST_GAP 1.25
#define ROWS_FOR_LEAST_GAP 7
/* More rows than this are a cluster, in which new queries are expected to fall, unless they are
 * nearly identical. */
#define LARGEST_GROUP 32
#define IDENTICAL_GAP 32

double vs_recall_aim(double asked, bool refined)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    double aim = asked ? asked : VS_DEFAULT_RECALL;
    volatile double raised = refined ? aim + (1 - aim) / 16 : aim;
    vs_float_mode_leave(&callers);
    return raised;
}

/* It takes off one standard error, or as much more as makes a shortfall of 0.01 unlikely. */
double vs_recall_least(double mean, double variance, double count)
{
    double error = sqrt(fmax(variance, 0) / count);
    return fmax(mean - fmax(error, 2.5 * error - 0.008), 0);
}

static double gap_after(int rows)
{
    if (rows >= ROWS_FOR_LEAST_GAP)
        return rows > LARGEST_GROUP ? IDENTICAL_GAP : LEAST_GAP;
    return pow(FIRST_GAP, 1.0 / VS_MAX(rows, 1));
}

/* Goes outwards from the row's own score, since with ip longer rows may rank before it. */
static double reach_of_copies(const double *scores, int count, int own)
{
    double reach = 0, last = 0;
    for (int before = own - 1, after = own + 1; after < count && isfinite(scores[after]); after++) {
        double next = fabs(scores[after] - scores[own]);
        double gap = gap_after(after - own - 1);
        for (; before >= 0 && fabs(scores[before] - scores[own]) * gap < next; before--)
            last = fmax(last, fabs(scores[before] - scores[own]));
        reach = next > gap * last ? last : reach;
        last = VS_MAX(last, next);
    }
    return reach;
}

vs_copy_scores vs_copy_scores_of(const int32_t *rows, const double *scores, int count, int32_t own)
{
    int at = 0;
    while (at < count && rows[at] != own)
        at++;
    /* A row's copies can crowd it out of its own results. */
    if (own < 0 || (at == count && scores[0] != scores[count - 1]))
        return (vs_copy_scores){INFINITY, -INFINITY};
    at = VS_MIN(at, count - 1);
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    double reach = reach_of_copies(scores, count, at);
    volatile vs_copy_scores copies = {scores[at] - reach, scores[at] + reach};
    vs_float_mode_leave(&callers);
    return copies;
}

int64_t vs_recall_depth(int depth)
{
    static const int64_t depths[VS_RECALL_DEPTHS] = {1, 3, 10, 30, 100, 300, 1000, 3000};
    return depths[depth];
}

int64_t vs_recall_step(int step)
{
    return step == 0 ? 1 : (int64_t)(3 - step % 2) << (step - 1) / 2;
}

int vs_recall_depth_for(int64_t k)
{
    int depth = 0;
    while (depth < VS_RECALL_DEPTHS - 1 && vs_recall_depth(depth) < k)
        depth++;
    return depth;
}

/* Whether the rise to a step is far above the one before it. One row that many queries need does
 * that, and it may be found anywhere between the two steps. */
static bool jumps(const uint16_t *curve, int step)
{
    return step >= 2 && curve[step - 2] > 0 &&
           curve[step] - curve[step - 1] >
               2 * (curve[step - 1] - curve[step - 2]) + VS_FULL_RECALL / 100;
}

/* A curve is otherwise concave, so a straight line between two steps errs on the safe side. Beyond
 * the last depth, the effort is taken to grow in proportion to k. */
static int64_t nprobe_for(const vs_recall *recall, double share, int64_t lists, int64_t k)
{
    const int64_t aim = ((int64_t)(share * 0x1p32) * VS_FULL_RECALL >> 32) + 1;
    int depth = vs_recall_depth_for(k), step = 0;
    const uint16_t *curve = recall->curves[depth];
    while (step < VS_RECALL_STEPS && curve[step] < aim)
        step++;
    if (step == VS_RECALL_STEPS)
        return lists;
    int64_t nprobe = VS_MIN(vs_recall_step(step), lists);
    if (step > 0 && vs_recall_step(step - 1) < nprobe && !jumps(curve, step)) {
        int64_t below = vs_recall_step(step - 1);
        nprobe = below + vs_div_up((nprobe - below) * (aim - curve[step - 1]),
                                   curve[step] - curve[step - 1]);
    }
    return vs_div_up(nprobe * VS_MAX(k, vs_recall_depth(depth)), vs_recall_depth(depth));
}

/* The k nearest of a share s of the rows lie as far out as the k / s nearest of all. Rows that a
 * filter allows may also lie together, away from the query, so a search never scans fewer of them
 * than it would scan rows without the filter. */
int64_t vs_recall_nprobe(const vs_recall *recall, double aim, int64_t lists, int64_t k,
                         int64_t allowed, int64_t rows)
{
    allowed = VS_MIN(allowed, rows);
    if (recall->rows == 0 || k >= allowed)
        return lists;
    int64_t rank = vs_div_up(k * VS_MAX(rows, recall->rows), allowed + allowed / SLIGHT_SHARE);
    int64_t deeper = nprobe_for(recall, aim, lists, VS_MAX(rank, k));
    int64_t wider = vs_div_up(VS_MIN(nprobe_for(recall, aim, lists, k), lists) * rows, allowed);
    return VS_MIN(VS_MAX(deeper, wider), lists);
}

int64_t vs_recall_unspilled_nprobe(const vs_recall *recall, double aim, int64_t lists, int64_t rows)
{
    vs_recall plain = *recall;
    memcpy(plain.curves[vs_recall_depth_for(VS_USUAL_K)], plain.unspilled, sizeof plain.unspilled);
    plain.rows = VS_MIN(plain.rows, rows); /* No other depth was measured. */
    return vs_recall_nprobe(&plain, aim, lists, VS_USUAL_K, rows, rows);
}

double vs_recall_expected(const vs_recall *recall, int64_t lists, int64_t k, int64_t nprobe)
{
    if (nprobe >= lists)
        return 1;
    if (recall->rows == 0)
        return 0;
    const uint16_t *curve = recall->curves[vs_recall_depth_for(k)];
    int step = 0;
    while (vs_recall_step(step + 1) <= nprobe)
        step++;
    int64_t below = vs_recall_step(step), span = VS_MIN(vs_recall_step(step + 1), lists) - below;
    int64_t value = curve[step] + (curve[step + 1] - curve[step]) * (nprobe - below) / span;
    return (double)value / VS_FULL_RECALL;
}
