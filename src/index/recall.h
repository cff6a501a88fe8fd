/* What an IVF index has measured of its own recall, and the nprobe that follows from that. Recall
 * is measured at several values of k, called depths, and several of nprobe, called steps. */
#ifndef VS_INDEX_RECALL_H
#define VS_INDEX_RECALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a search aims at when its caller names no effort. */
#define VS_DEFAULT_RECALL 0.95

/* The k for which a description gives the effort and the recall. */
#define VS_USUAL_K 10

/* An index of fewer rows is not measured, and its searches look in every list. */
#define VS_FEWEST_MEASURED 1024

/* An index measures again once one row in this many has changed. Auto does so sooner, since its
 * rows may drift from those that it was trained on. So does a tuned index: see drift.h. */
#define VS_STALE_SHARE 2
#define VS_AUTO_STALE_SHARE 8

#define VS_TUNING_QUERIES 256

static inline size_t vs_tuning_bytes(int64_t dim)
{
    return VS_TUNING_QUERIES * (size_t)dim * sizeof(float);
}

#define VS_RECALL_DEPTHS 8
#define VS_RECALL_STEPS 48
#define VS_FULL_RECALL UINT16_MAX

typedef struct vs_recall {
    int64_t rows;    /* How many the index had when it was measured. 0: it has not been measured. */
    int64_t changes; /* Rows that have been added or removed since. */
    /* Recall at k = vs_recall_depth(d) and nprobe = vs_recall_step(s), as vs_recall_least gives it.
     */
    uint16_t curves[VS_RECALL_DEPTHS][VS_RECALL_STEPS];
    /* Of spilled lists: the curve at VS_USUAL_K if rows were in their first lists alone. */
    uint16_t unspilled[VS_RECALL_STEPS];
} vs_recall;

/* A recall that is likely to be reached, from its mean and its variance over `count` queries. Call
 * it in the default floating-point mode. */
double vs_recall_least(double mean, double variance, double count);

/* The scores that a row's copies get when the row is the query. */
typedef struct vs_copy_scores {
    double low, high;
} vs_copy_scores;

static inline bool vs_is_copy_score(vs_copy_scores copies, double score)
{
    return score >= copies.low && score <= copies.high;
}

/* Finds them from the row's exact results, which are sorted. Rows count as copies if they score
 * clearly more like the row itself than any other does. With an `own` row of -1 there are none. */
vs_copy_scores vs_copy_scores_of(const int32_t *rows, const double *scores, int count, int32_t own);

/* The k of a depth: 1, 3, 10, 30 and so on. */
int64_t vs_recall_depth(int depth);

/* The first depth that is at least k, or the last. */
int vs_recall_depth_for(int64_t k);

/* The nprobe of a step: 1, 2, 3, 4, 6, 8, 12 and so on, up to VOISIN_MAX_LISTS. */
int64_t vs_recall_step(int step);

/* The recall that the choice of lists must reach, for a search that asks for this one, or for the
 * default with 0. A rerank that the bound cuts short loses a few rows more, if the index is
 * `refined`. */
double vs_recall_aim(double asked, bool refined);

/* The fewest of `lists` that should reach the aim, where `allowed` of the index's `rows`
 * may be results. All of them if nothing has been measured. */
int64_t vs_recall_nprobe(const vs_recall *recall, double aim, int64_t lists, int64_t k,
                         int64_t allowed, int64_t rows);

/* The same for VS_USUAL_K and no filter, once spilled lists have lost their second entries. */
int64_t vs_recall_unspilled_nprobe(const vs_recall *recall, double aim, int64_t lists,
                                   int64_t rows);

/* The recall to expect of an unfiltered search; 0 if that is not known. */
double vs_recall_expected(const vs_recall *recall, int64_t lists, int64_t k, int64_t nprobe);

#endif
