/* Threads that search an index while the test changes it. */
#ifndef TESTS_CONFORMANCE_READERS_H
#define TESTS_CONFORMANCE_READERS_H

#include <pthread.h>

#include "conformance/suite.h"

typedef struct reader {
    voisin_index *index;
    voisin_array queries;
    results states[3]; /* What the index answers before the changes and after each; then none. */
    results found;
    pthread_t thread;
    int wrong;
} reader;

void readers_start(reader *readers, size_t count);

/* Returns how many searches failed, saw none of the states, or saw one after a later one. */
int readers_join(reader *readers, size_t count);

#endif
