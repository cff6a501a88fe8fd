/* The conformance suite: the same tests, through the public interface, on whichever device
 * VOISIN_TEST_DEVICE names. CTest runs it once for each device and code path. */
#ifndef TESTS_CONFORMANCE_SUITE_H
#define TESTS_CONFORMANCE_SUITE_H

#include "support/oracle.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH_METRIC(metric)                                                                    \
    for (voisin_metric metric = VOISIN_METRIC_L2; (metric) <= VOISIN_METRIC_COSINE; (metric)++)

/* Each test starts from one seed, and must give back all the device memory that it took. */
#define TEST(name) cmocka_unit_test_setup_teardown(name, before_test, after_test)
/* For a long test of the code above the kernels. It is left out of a run with VOISIN_TEST_VARIANT
 * set, which repeats the suite only to reach other kernels. */
#define HOST_TEST(name)                                                                            \
    {                                                                                              \
#name, getenv("VOISIN_TEST_VARIANT") ? skip_test : (name), before_test, after_test, NULL   \
    }
void skip_test(void **state);
int before_test(void **state);
int after_test(void **state);

extern voisin_device *device;

/* How much data a slow test takes. A software GPU, which is far slower than the CPU, gets the
 * second number unless VOISIN_TEST_SCALE is set. So does any device with VOISIN_TEST_SMALL. */
int64_t sized(int64_t count, int64_t on_software);

/* False on CUDA without tensor cores, or if VOISIN_CUDA_PATH keeps them from gathered rows. */
bool screens_gathered_rows(void);

/* The same device again, with other parameters. */
voisin_device *open_again(voisin_device_params params);

/* A list of devices, such as "cpu,#", in which # is the suite's. Each has one thread. */
voisin_device *open_list(const char *format, size_t budget);

/* A small index on a CPU fills its screen after this many queries. fill_screen asks them, so that a
 * test with fewer of its own still tests the screen. */
#define SCREEN_QUERIES 24
void fill_screen(voisin_index *index);

/* A new index on `device` that holds `rows`, and has its screen. */
voisin_index *index_of(voisin_array rows, voisin_metric metric);

results search_index(voisin_index *index, voisin_array queries, int64_t k);

/* Each fills in the outputs of `params` and runs it. */
results ask(voisin_index *index, voisin_search_params params);
results search_rows(voisin_device *on, voisin_knn_params params);

/* Searches as float32 through an index and through voisin_knn. Both must be exact, and equal. */
void check_search(table base, table queries, voisin_metric metric, int64_t k);

/* A buffer with a copy of `size` bytes. */
voisin_buffer *upload(voisin_stream *stream, const void *data, size_t size);

static inline voisin_array as_f32(table data)
{
    return table_encode(data, VOISIN_TYPE_F32, 0);
}

static inline voisin_index_info describe(voisin_index *index)
{
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    return info;
}

static inline voisin_status add(voisin_index *index, voisin_array rows)
{
    return voisin_index_add(index, &(voisin_add_params){.rows = rows});
}

/* An index file in memory, which lasts as long as allocate's does. */
typedef struct saved {
    char *bytes;
    size_t size, room, read;
} saved;

saved save(voisin_index *index);
voisin_index *load(voisin_device *on, saved file, voisin_split split);
/* Through a temporary file. Only a single CPU maps it, or a single GPU an index with Refine. */
voisin_index *map(voisin_device *on, saved file);

/* A progress callback that cancels at call `stop_at`, if that is not 0. */
typedef struct watcher {
    int calls, stop_at;
    double last;
    bool fell; /* A report was not above the one before. */
} watcher;

bool watch(void *user, double done);

int run_runtime_tests(void);
int run_result_tests(void);
int run_array_tests(void);
int run_index_tests(void);
int run_cloud_tests(void);
int run_batch_tests(void);
int run_farthest_tests(void);
int run_ivf_tests(void);
int run_spill_tests(void);
int run_int8_tests(void);
int run_float16_tests(void);
int run_auto_tests(void);
int run_code_tests(void);
int run_refine_tests(void);
int run_float64_tests(void);
int run_recall_tests(void);
int run_graph_tests(void);
int run_coded_graph_tests(void);
int run_id_tests(void);
int run_signed_id_tests(void);
int run_radius_tests(void);
int run_hamming_tests(void);
int run_kmeans_tests(void);
int run_model_tests(void);
int run_device_tests(void);
int run_count_tests(void);
int run_postponed_tests(void);
int run_pq_tests(void);
int run_filter_tests(void);
int run_change_tests(void);

#endif
