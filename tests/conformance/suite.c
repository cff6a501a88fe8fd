#include <stdio.h>
#include <unistd.h>

#include "conformance/filters.h"

voisin_device *device;

int before_test(void **state)
{
    seed_random(2026);
    *state = (void *)voisin_device_memory_used(device);
    return 0;
}

int after_test(void **state)
{
    release_filters();
    free_all();
    return voisin_device_memory_used(device) != (size_t)*state;
}

void skip_test(void **state)
{
    (void)state;
    skip();
}

int64_t sized(int64_t count, int64_t on_software)
{
    bool slow = voisin_device_describe(device)->software || getenv("VOISIN_TEST_SMALL");
    return slow && !getenv("VOISIN_TEST_SCALE") ? on_software : count;
}

bool screens_gathered_rows(void)
{
    const voisin_device_info *info = voisin_device_describe(device);
    const char *path = getenv("VOISIN_CUDA_PATH"), *capability = strchr(info->image, '_');
    if (info->kind != VOISIN_DEVICE_CUDA)
        return true;
    if (path && *path)
        return strcmp(path, "few") != 0 && strcmp(path, "plain") != 0;
    return capability && strtol(capability + 1, NULL, 10) >= 75;
}

voisin_device *open_again(voisin_device_params params)
{
    voisin_device *other;
    assert_ok(voisin_device_open(voisin_device_describe(device)->name, &params, &other));
    return other;
}

voisin_device *open_list(const char *format, size_t budget)
{
    const char *own = voisin_device_describe(device)->name;
    char names[160];
    size_t used = 0;
    for (; *format && used < 120; format++) {
        if (*format == '#')
            used += (size_t)sprintf(names + used, "%s", own);
        else
            names[used++] = *format;
    }
    names[used] = 0;
    voisin_device *several;
    voisin_device_params params = {.memory_budget = budget, .threads = 1};
    assert_ok(voisin_device_open(names, &params, &several));
    return several;
}

void fill_screen(voisin_index *index)
{
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    if (voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU && !info.picks_nprobe &&
        info.metric != VOISIN_METRIC_HAMMING)
        search_index(index, as_f32(table_zeros(SCREEN_QUERIES, info.dim)), 1);
}

voisin_index *index_of(voisin_array rows, voisin_metric metric)
{
    voisin_index *index;
    assert_ok(voisin_index_create(
        device, &(voisin_index_params){.dim = rows.cols, .metric = metric}, &index));
    assert_ok(voisin_index_add(index, &(voisin_add_params){.rows = rows}));
    fill_screen(index);
    return index;
}

results ask(voisin_index *index, voisin_search_params params)
{
    results found = results_create(params.queries.rows, params.k);
    params.out_ids = ids_of(found);
    params.out_distances = distances_of(found);
    assert_ok(voisin_index_search(index, &params));
    return found;
}

results search_index(voisin_index *index, voisin_array queries, int64_t k)
{
    results found = results_create(queries.rows, k);
    voisin_search_params params = {
        .queries = queries, .k = k, .out_ids = ids_of(found), .out_distances = distances_of(found)};
    assert_ok(voisin_index_search(index, &params));
    return found;
}

results search_rows(voisin_device *on, voisin_knn_params params)
{
    results found =
        results_create(params.queries.type ? params.queries.rows : params.base.rows, params.k);
    params.out_ids = ids_of(found);
    params.out_distances = distances_of(found);
    assert_ok(voisin_knn(on, &params));
    return found;
}

void check_search(table base, table queries, voisin_metric metric, int64_t k)
{
    voisin_knn_params params = {
        .base = table_encode(base, VOISIN_TYPE_F32, 0),
        .queries = table_encode(queries, VOISIN_TYPE_F32, 0),
        .k = k,
        .metric = metric,
    };
    voisin_index *index = index_of(params.base, metric);
    results indexed = search_index(index, params.queries, k);
    voisin_index_release(index);
    assert_exact(base, queries, metric, false, indexed);
    results direct = search_rows(device, params);
    if (!results_equal(indexed, direct)) {
        assert_exact(base, queries, metric, false, direct);
        fail_with("an index and voisin_knn give different bits");
    }
}

voisin_buffer *upload(voisin_stream *stream, const void *data, size_t size)
{
    voisin_buffer *buffer;
    assert_ok(voisin_buffer_create(device, &(voisin_buffer_params){.size = size, .stream = stream},
                                   &buffer));
    assert_ok(voisin_buffer_write(stream, (voisin_range){buffer, 0, size}, data));
    return buffer;
}

static bool write_bytes(void *user, const void *bytes, size_t size)
{
    saved *file = user;
    if (file->size + size > file->room) {
        file->room = 2 * (file->size + size);
        file->bytes = memcpy(allocate(file->room, 1), file->bytes, file->size);
    }
    memcpy(file->bytes + file->size, bytes, size);
    file->size += size;
    return true;
}

saved save(voisin_index *index)
{
    saved file = {.bytes = allocate(0, 1)};
    assert_ok(voisin_index_save(index, &(voisin_save_params){.writer = {write_bytes, &file}}));
    return file;
}

static int64_t read_bytes(void *user, void *bytes, size_t size)
{
    saved *file = user;
    size = size < file->size - file->read ? size : file->size - file->read;
    memcpy(bytes, file->bytes + file->read, size);
    file->read += size;
    return (int64_t)size;
}

voisin_index *load(voisin_device *on, saved file, voisin_split split)
{
    voisin_index *index;
    voisin_load_params params = {.reader = {read_bytes, &file}, .split = split};
    assert_ok(voisin_index_load(on, &params, &index));
    return index;
}

voisin_index *map(voisin_device *on, saved file)
{
    char path[] = "/tmp/voisin-conformance-XXXXXX";
    int descriptor = mkstemp(path);
    assert_true(descriptor >= 0 && write(descriptor, file.bytes, file.size) == (ssize_t)file.size);
    close(descriptor);
    voisin_index *index;
    voisin_origin origin = {0};
    voisin_status status = voisin_index_load(
        on, &(voisin_load_params){.path = path, .map = true, .out_origin = &origin}, &index);
    unlink(path);
    assert_ok(status);
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    bool can_map = voisin_device_describe(on)->kind == VOISIN_DEVICE_CPU || info.refine_on;
    assert_int_equal(origin.mapped, can_map && !voisin_device_member(on, 1));
    return index;
}

bool watch(void *user, double done)
{
    watcher *seen = user;
    seen->fell |= done <= seen->last;
    seen->last = done;
    return ++seen->calls != seen->stop_at;
}

/* Each argument picks tests by a pattern, such as "duplicates*". */
int main(int argc, char **argv)
{
    const char *name = getenv("VOISIN_TEST_DEVICE"), *level = getenv("VOISIN_SIMD");
    voisin_status status = voisin_device_open(name ? name : "cpu", NULL, &device);
    if (status != VOISIN_OK) {
        bool absent = status == VOISIN_ERROR_UNAVAILABLE || status == VOISIN_ERROR_UNSUPPORTED;
        printf("%s: %s\n", absent ? "skipped" : "failed", voisin_last_error());
        return absent ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    const voisin_device_info *info = voisin_device_describe(device);
    if (info->kind == VOISIN_DEVICE_CPU && level && strcmp(level, info->image) != 0) {
        printf("skipped: this processor cannot run %s\n", level);
        voisin_device_release(device);
        return EXIT_SKIPPED;
    }
    printf("%s (%s), running %s\n", info->name, info->model, info->image);
    int failed = 0;
    for (int i = argc > 1; i < argc; i++) {
        cmocka_set_test_filter(i ? argv[i] : "*");
        failed += run_runtime_tests() + run_result_tests() + run_array_tests() + run_index_tests() +
                  run_cloud_tests() + run_ivf_tests() + run_float16_tests() + run_auto_tests() +
                  run_code_tests() + run_refine_tests() + run_float64_tests() + run_recall_tests() +
                  run_id_tests() + run_radius_tests() + run_kmeans_tests() + run_model_tests() +
                  run_device_tests() + run_count_tests() + run_postponed_tests() +
                  run_signed_id_tests() + run_filter_tests() + run_change_tests() +
                  run_batch_tests() + run_farthest_tests() + run_hamming_tests() +
                  run_graph_tests() + run_pq_tests() + run_int8_tests() + run_spill_tests() +
                  run_coded_graph_tests();
    }
    voisin_device_release(device);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
