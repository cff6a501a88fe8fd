/* A request is one search of one store: its checked arguments, and how the index's kind has planned
 * it. */
#ifndef VS_SEARCH_REQUEST_H
#define VS_SEARCH_REQUEST_H

#include <voisin/filter.h>

#include "base/progress.h"
#include "store/store.h"

#define VS_DEFAULT_SCRATCH ((size_t)256 << 20)

/* Kernels count a batch's queries in 32 bits, and gain nothing from more than this. */
#define VS_MAX_BATCH (1 << 24)

/* The first stage of a search of lists: a search of the centroids gives each query its lists. */
typedef struct vs_routing {
    const vs_rows *centroids; /* NULL: the request has no such stage. */
    int64_t nprobe;           /* From 1 to the number of lists. */
    voisin_range among;       /* The set of the lists to choose from. */
    voisin_range own_filters; /* Optional: each query's own choice of lists, as in a vs_scan. */
    voisin_array given;       /* In place of `centroids`: the probes themselves, on the device. */
    /* Set if the effort is to follow a filter. Routing then chooses among the lists that have an
     * allowed row, and this function gives the nprobe that reaches `aim` among that many
     * allowed rows. */
    int64_t (*nprobe_for)(const struct vs_routing *routing, const vs_store *store, int64_t k,
                          int64_t allowed);
    const void *context;
    double aim; /* The recall that the choice of lists is to reach. */
} vs_routing;

typedef struct vs_request {
    vs_operand queries, ids, distances;
    int64_t k;
    vs_output_form form; /* With `radius`, as in vs_output. */
    double radius;
    vs_epilogue epilogue;
    int64_t nprobe; /* Or a graph's ef, as the caller gave it. */
    double recall;  /* Likewise. 0: the default. */
    /* At most one of these four is given. filtered.h runs a request with any but the first, and
     * with the first too if the effort is to follow it. */
    vs_operand allow; /* Ids, which a kernel matches against every row. */
    voisin_filter *filter;
    voisin_filter *const *filters; /* One for each query, or NULL for a query that has none. */
    voisin_array candidates;       /* On the host: a row of ids for each query. */

    voisin_range among; /* If it has a buffer: a set of rows to search in place of the live ones. */
    voisin_range own_filters; /* Optional: the `filters` of a vs_scan. */
    bool exclude_self;        /* Query i skips row `self + i`. */
    int64_t self;
    /* The results are row numbers in place of ids, and they come from the codes even if the store
     * has whole rows too. */
    bool by_number;
    float caution;     /* As in vs_scan. */
    bool *doubts_rows; /* Likewise. */
    size_t scratch_limit;
    vs_progress progress;
    voisin_search_counts *counts; /* Optional. */
    bool captured;                /* The stream is capturing a graph, so nothing may wait for it. */

    /* The plan. */
    const vs_scanner *scanner;
    vs_routing routing;
    vs_graph_walk walk;
} vs_request;

/* request.c */

voisin_status vs_metric_check(voisin_metric metric);

/* If the metric is hamming, checks that an input is packed bits. `bytes` is the length of a row, or
 * 0 where any will do. Messages call the input `name`. */
voisin_status vs_bits_check(voisin_metric metric, const voisin_array *array, const char *name,
                            int64_t bytes);

/* Checks the arguments that every search has, and starts a request with them. */
voisin_status vs_request_check(voisin_device *device, const voisin_array *queries, int64_t dim,
                               int64_t k, const voisin_array *ids, const voisin_array *distances,
                               vs_request *out);

/* Makes the request give only the results within a radius, which is in the units of its distances.
 * Set `epilogue.lengths` first. */
voisin_status vs_request_cut(vs_request *request, voisin_metric metric, double radius);

/* The filter arguments of a public call. */
typedef struct vs_filter_arguments {
    const voisin_array *allow;
    voisin_filter *filter;
    voisin_filter *const *filters;
} vs_filter_arguments;

/* Checks them, and adds them to a request for an index of `rows` rows. A short `allow` on the host
 * is made into a filter, `*made`, which the caller releases. */
voisin_status vs_request_filter(vs_request *request, voisin_device *device, voisin_stream *stream,
                                vs_filter_arguments given, int64_t rows, voisin_filter **made);

/* Whether the request uses host memory, so that its call must wait for the stream. */
static inline bool vs_request_uses_host(const vs_request *request)
{
    return request->queries.on_host || request->ids.on_host || request->distances.on_host ||
           request->allow.on_host || request->filter || request->filters ||
           request->candidates.type;
}

/* The request for queries [first, first + count). */
vs_request vs_request_slice(const vs_request *request, int64_t first, int64_t count);

/* The request with its arrays as another device sees them. */
vs_request vs_request_for(const voisin_device *device, vs_request request);

/* The time that one query of a planned request takes, as a number of a scan's multiplications. */
double vs_request_work(const vs_request *request, const vs_rows *rows, const voisin_device *device);

/* If the request has `counts`: allocates zeroed counters on the stream's device, as a vs_scan takes
 * them. Call vs_counts_close afterwards, even if this fails. */
voisin_status vs_counts_open(const vs_request *request, voisin_stream *stream,
                             voisin_range *counts);

/* If there are counters: waits, adds them to the request's if `status` is VOISIN_OK, and frees
 * them.
 */
voisin_status vs_counts_close(const vs_request *request, voisin_stream *stream, voisin_range counts,
                              voisin_status status);

/* scan.c */

/* Queues a planned request. `*scratch` is NULL or a buffer that is free for work on `stream`. It is
 * replaced if it is too small. */
voisin_status vs_request_run(const vs_request *request, const vs_store *store,
                             voisin_stream *stream, voisin_buffer **scratch);

#endif
