/* The operations of the failure sweep, which runs each one many times and makes a different
 * allocation or driver call fail each time. Each such run is a trial. To cover a new feature, add
 * an entry to `operations`. */
#ifndef TESTS_GUEST_OPERATIONS_H
#define TESTS_GUEST_OPERATIONS_H

#include "guest/guest.h"

/* The objects of one trial. world_release frees those that are not NULL. */
typedef struct world {
    problem task;
    int64_t count; /* Rows of the task that the index should hold. */
    voisin_device *device;
    voisin_index *index;
    voisin_index *other; /* Of any kind: the sweep does not check it. */
    voisin_matches *matches;
    voisin_filter *filters[2];
    voisin_searcher *searcher, *clone;
    voisin_stream *stream;
    voisin_buffer *buffer;
    voisin_event *event;
    voisin_module *module;
    voisin_audit *audit;
    resident search;
    results found;
} world;

/* The number of rows in the task. Their width depends on the shape being swept. */
#define WORLD_ROWS 900

typedef struct operation {
    const char *name;
    void (*prepare)(world *w); /* Runs first, with no failure planted. May be NULL. */
    /* Makes one call and returns its status; it asserts nothing. After a failure it is made again,
     * and must succeed. */
    voisin_status (*run)(world *w);
    /* After a success. May be NULL. The sweep itself checks the index, after a failure too. */
    void (*check)(world *w);
    bool any_shape; /* It never looks at the rows, so one shape of them is enough. */
    bool threaded;  /* Its driver calls come in no fixed order, so only allocations are failed. */
    bool computed;  /* It fails unless kernels compute, so it is not for the test driver. */
} operation;

/* Each list ends with {0}. The last has the runtime's calls that only Vulkan needs swept. */
extern const operation operations[], index_operations[], large_operations[], vulkan_operations[];

extern const operation cloud_operations[], change_operations[], file_operations[];
extern const operation bit_operations[];
extern const operation code_operations[], spill_operations[], auto_operations[];
extern const operation capture_operations[];
extern const operation mapped_operations[]; /* For the CPU alone. */

/* Runs a call that makes a handle, which must be NULL if and only if the call fails. */
#define MAKE(handle, call) ((handle) = (void *)w, handle_or_failure((call), &(handle)))
voisin_status handle_or_failure(voisin_status status, const void *handle);

/* Preparations. */
void with_device(world *w);
void with_index(world *w);
void with_queued_searches(world *w);

void world_release(world *w);

#endif
