/* An index beside a plain reference of what it should hold. Each call here goes to both, or asks
 * the index and checks its answer against the reference. */
#ifndef TESTS_CONFORMANCE_MODEL_H
#define TESTS_CONFORMANCE_MODEL_H

#include "conformance/filters.h"

typedef struct model {
    voisin_device *device;
    voisin_index *index;
    voisin_index_params params;
    bool half;
    bool refined; /* It has codes and whole rows. */
    /* It is Auto, or its reranking may lose rows, so it is asked for exact results. */
    bool exact;
    bool estimated;  /* It has codes alone. `rows` are then the decoded ones. */
    double *origin;  /* That such codes are relative to, if there are no lists. */
    double *shifts;  /* For each such row, how its estimates differ from its decoded row's. */
    table centroids; /* None unless it is IVF. */
    table rows;      /* As they are stored, oldest first. */
    int64_t *ids, *lists;
    int64_t *spills; /* Each row's second list if the lists are spilled, and otherwise NULL. */
    int64_t next_id;
    bool positional;

    bool resident; /* Arrays go to the index in buffers of its device. */
    int64_t every; /* One query in this many is checked. */
    struct {
        voisin_buffer *buffer;
        void *host;
    } placed[8];
    int placed_count;
} model;

/* An empty index that will never hold more than `capacity` rows. The reference has to know which
 * lists a search looks in, so an `nprobe` of 0 becomes the root of their number. */
model model_create(voisin_device *on, voisin_index_params params, int64_t capacity);

/* The same on `device`, trained on the rows if it needs it, and holding them as float32. */
model model_of(const char *spec, voisin_metric metric, table rows, id_list ids);

void model_train(model *m, voisin_train_params params);

/* Rounds `rows` to `type`. */
void model_add(model *m, table rows, voisin_type type, id_list ids);
void model_upsert(model *m, table rows, voisin_type type, id_list ids);
void model_remove(model *m, id_list ids, bool renumber);
void model_remove_passing(model *m, const model_filter *filter);
void model_reset(model *m);

/* Goes on with `index`, which is on that device, and releases the one it had. */
void model_replace(model *m, voisin_device *on, voisin_index *index);

typedef struct question {
    table queries;
    voisin_type type; /* That they are given in. 0: float32. */
    int64_t k;
    double radius;
    int64_t nprobe;
    id_list allow; /* At most one of these three. */
    const model_filter *filter;
    const model_filter **filters; /* One for each query. */
} question;

results model_search(model *m, question asked);

/* Returns how many results there were. */
int64_t model_search_radius(model *m, question asked);

/* An id that no row has must give NaN. */
void model_fetch(model *m, id_list ids);

/* Checks the description, and the export of the rows from position `first` on. */
void model_export(model *m, int64_t first, int64_t count);

/* model_estimates.c, for a model that is `estimated`. */

/* Replaces the reference's rows, which have just been added, by the index's decoded ones. */
void adopt_decoded(model *m, int64_t first, int64_t count);

/* How far a value of a decoded row may differ between devices. */
double decoding_tolerance(const model *m, int64_t row);

/* Fails the test unless one query's results are the best admitted rows, as far as estimates can
 * tell. `radius` is NULL, or what they must be all the rows within. */
void assert_estimates(const model *m, const bool *admitted, const double *query,
                      const double *radius, results found);

/* The seeds from this one on give sequences on indexes of codes. */
#define FIRST_SEED_OF_CODES 1000000
/* And from this one on, on spilled lists and on Auto. */
#define FIRST_SEED_OF_SPILLS 2000000

/* test_model.c: seeded sequences that start on the first device, and move among them all. */
void run_sequences(voisin_device *const *devices, size_t device_count, int first_seed, int count);

id_list ids_below(int64_t count, int64_t limit); /* Random, so perhaps repeated. */
id_list ids_from(int64_t first, int64_t count, int64_t step);

#define NO_IDS ((id_list){0})

/* One of each kind of index. The IVF ones have 8 lists. */
extern const char *const kinds[4];

#endif
