#include "conformance/readers.h"

static void *search_repeatedly(void *argument)
{
    reader *me = argument;
    voisin_search_params params = {.queries = me->queries,
                                   .k = me->found.k,
                                   .out_ids = ids_of(me->found),
                                   .out_distances = distances_of(me->found)};
    for (size_t i = 0, at = 0; i < 12; i++) {
        me->wrong += voisin_index_search(me->index, &params) != VOISIN_OK;
        while (at < COUNT(me->states) && !results_equal(me->found, me->states[at]))
            at++;
        me->wrong += at == COUNT(me->states);
    }
    return NULL;
}

void readers_start(reader *readers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        readers[i].found = results_create(readers[i].queries.rows, readers[i].states[0].k);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&readers[i].thread, NULL, search_repeatedly, &readers[i]),
                         0);
}

int readers_join(reader *readers, size_t count)
{
    int wrong = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(readers[i].thread, NULL);
        wrong += readers[i].wrong;
    }
    return wrong;
}
