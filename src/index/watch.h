/* A sample of queries that tells the recall which an index gives them. With ip, their true results
 * can be kept up to date as the index changes, which seldom needs an exact search. Every call is
 * made within a change, and sees the rows that have been committed. */
#ifndef VS_INDEX_WATCH_H
#define VS_INDEX_WATCH_H

#include "index/index.h"

/* The results that are kept for each query. Those beyond VS_USUAL_K replace removed ones. */
#define VS_WATCH_RESULTS 24
#define VS_WATCH_DEPTHS 2 /* Recall is known for k = 1, and for VS_USUAL_K. */

typedef struct vs_watched_query {
    int64_t own_id; /* A query that is a row does not count as its own result. */
    int known;      /* Its first so many results are the true ones. */
    int64_t ids[VS_WATCH_RESULTS];
    float scores[VS_WATCH_RESULTS]; /* Higher is better, in any metric. */
    bool current;                   /* A search at the default effort still finds `hits` of them. */
    int hits[VS_WATCH_DEPTHS];
} vs_watched_query;

typedef struct vs_watch {
    int count, turn;
    bool follows_adds; /* vs_watch_add is going to be called. */
    int64_t lost;      /* The results within VS_USUAL_K that have been removed. */
    float *rows;       /* The queries, on the host. */
    vs_watched_query each[VS_TUNING_QUERIES];
} vs_watch;

/* Takes up to `most` of the index's `newest` rows as the queries, with no results yet. `rows` must
 * have space for them, and `most` is at most VS_TUNING_QUERIES. */
voisin_status vs_watch_sample(vs_watch *watch, const voisin_index *index, int64_t newest, int most);

/* Replaces them with the index's tuning queries, if it has any. */
void vs_watch_tune(vs_watch *watch, const vs_metadata *metadata);

/* Reads the row that a search gives each query first, to the host, and sets `*count` to their
 * number. `rows` must have space for vs_tuning_bytes. */
voisin_status vs_watch_read_winners(const vs_watch *watch, voisin_index *index, float *rows,
                                    int64_t *count);

/* Takes in each query's best rows of an add: VS_WATCH_RESULTS positions in it, and their scores. */
void vs_watch_add(vs_watch *watch, const vs_addition *addition, const int64_t *positions,
                  const float *scores);

voisin_status vs_watch_remove(vs_watch *watch, const int64_t *ids, int64_t count);

/* Has the next so many queries searched again, in turn, though their results are the same. */
void vs_watch_doubt(vs_watch *watch, int64_t queries);

/* Searches for the queries that need it, and gives the recall for each of the two k. */
voisin_status vs_watch_recall(vs_watch *watch, voisin_index *index, const vs_progress *progress,
                              double recalls[VS_WATCH_DEPTHS]);

#endif
