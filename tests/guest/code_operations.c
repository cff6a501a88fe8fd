/* The failure sweep's operations on indexes of codes. See operations.h.
 *
 * The sweep requires exact results of `index`. With 8-bit codes and whole rows, every search gives
 * those. Other indexes are `other`. */
#include "guest/operations.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define LISTS 3
#define HELD 200
#define EXACT "IVF3,RaBitQ8,Refine(Flat)"

static voisin_index_params params_for(const world *w, const char *spec, voisin_refine_on refine_on)
{
    return (voisin_index_params){w->task.rows.cols, spec, .nprobe = LISTS, .refine_on = refine_on};
}

static voisin_array ids_between(int64_t first, int64_t end)
{
    static int64_t ids[WORLD_ROWS];
    for (int64_t i = first; i < end; i++)
        ids[i] = i;
    return voisin_array_i64(ids + first, end - first, 1);
}

static voisin_status give_centroids(const world *w, voisin_index *index, const char *spec)
{
    voisin_train_params params = {.centroids =
                                      rows_between(w->task, 0, spec[0] == 'I' ? LISTS : 1)};
    return voisin_index_train(index, &params);
}

/* The ids are given, so that reranking on the host has to read them. */
static voisin_index *filled(world *w, voisin_device *on, const char *spec,
                            voisin_refine_on refine_on)
{
    voisin_index *index;
    voisin_index_params params = params_for(w, spec, refine_on);
    voisin_add_params rows = {rows_between(w->task, 0, HELD), .ids = ids_between(0, HELD)};
    assert_ok(voisin_index_create(on, &params, &index));
    assert_ok(give_centroids(w, index, spec));
    assert_ok(voisin_index_add(index, &rows));
    w->count = HELD;
    return index;
}

static void with_refine(world *w)
{
    with_device(w);
    w->index = filled(w, w->device, EXACT, VOISIN_REFINE_ON_DEVICE);
}

static void with_rows_on_host(world *w)
{
    with_device(w);
    w->index = filled(w, w->device, EXACT, VOISIN_REFINE_ON_HOST);
}

static void with_rows_on_disk(world *w)
{
    with_device(w);
    w->index = filled(w, w->device, EXACT, VOISIN_REFINE_ON_DISK);
}

static void with_codes_alone(world *w)
{
    with_device(w);
    w->other = filled(w, w->device, "RaBitQ2", VOISIN_REFINE_ON_DEFAULT);
}

static void with_one_bit(world *w)
{
    with_device(w);
    w->other = filled(w, w->device, "RaBitQ1,Refine(Flat)", VOISIN_REFINE_ON_HOST);
}

static void with_half_rows(world *w)
{
    with_device(w);
    w->other = filled(w, w->device, "SQ8,Refine(SQfp16)", VOISIN_REFINE_ON_HOST);
}

static void with_graph(world *w)
{
    with_device(w);
    w->other = filled(w, w->device, "Graph4,RaBitQ2", VOISIN_REFINE_ON_DEFAULT);
}

static voisin_status create(world *w)
{
    voisin_index_params params = params_for(w, "SQ8,Refine(Flat)", VOISIN_REFINE_ON_HOST);
    return MAKE(w->other, voisin_index_create(w->device, &params, &w->other));
}

static void with_untrained(world *w)
{
    with_device(w);
    assert_ok(create(w));
}

static voisin_status train(world *w)
{
    return voisin_index_train(w->other, &(voisin_train_params){.rows = w->task.rows, .rounds = 1});
}

static void with_untrained_pq(world *w)
{
    with_device(w);
    voisin_index_params params = params_for(w, "IVF3,PQ1x1", VOISIN_REFINE_ON_DEFAULT);
    assert_ok(voisin_index_create(w->device, &params, &w->other));
}

static voisin_status train_codebook(world *w)
{
    voisin_train_params params = {.rows = rows_between(w->task, 0, 20),
                                  .centroids = rows_between(w->task, 0, LISTS)};
    return voisin_index_train(w->other, &params);
}

static void with_pq(world *w)
{
    with_untrained_pq(w);
    voisin_train_params params = {.centroids = rows_between(w->task, 0, LISTS),
                                  .codebook = rows_between(w->task, 0, 2)};
    assert_ok(voisin_index_train(w->other, &params));
    assert_ok(
        voisin_index_add(w->other, &(voisin_add_params){.rows = rows_between(w->task, 0, HELD)}));
    w->count = HELD;
}

static voisin_status add_as(world *w, voisin_array rows)
{
    voisin_status status =
        voisin_index_add(w->index ? w->index : w->other, &(voisin_add_params){.rows = rows});
    w->count += status == VOISIN_OK ? rows.rows : 0;
    return status;
}

static voisin_status add_more(world *w)
{
    return add_as(w, rows_between(w->task, HELD, HELD + 150));
}

/* The task's values are float32, and this one is too, to within the tolerance of a search. */
static voisin_status add_float64(world *w)
{
    double row[32];
    memcpy(row, row_at(w->task.base, HELD), sizeof row);
    row[0] *= 1 + 0x1p-40;
    return add_as(w, voisin_array_f64(row, 1, w->task.rows.cols));
}

static void check_count(world *w)
{
    assert_int_equal(voisin_index_count(w->other), w->count);
}

static voisin_status replace_half(world *w)
{
    voisin_add_params again = {rows_between(w->task, 0, HELD / 2), .ids = ids_between(0, HELD / 2)};
    return voisin_index_upsert(w->index, &again);
}

static voisin_status search(world *w)
{
    voisin_search_params params = search_into(w->task, w->found);
    params.recall = 1;
    return voisin_index_search(w->index ? w->index : w->other, &params);
}

static void check_search(world *w)
{
    assert_solved(problem_prefix(w->task, w->count), w->found);
}

static void with_one_bit_and_filters(world *w)
{
    with_one_bit(w);
    assert_ok(voisin_filter_from_range(0, HELD - 2, &w->filters[0]));
}

/* At one bit the proven bound settles no query, so each is searched again for more candidates. */
static voisin_status search_again(world *w)
{
    voisin_search_params params = search_into(w->task, w->found);
    params.recall = 1;
    params.filters = (voisin_filter *[]){w->filters[0], NULL};
    return voisin_index_search(w->other, &params);
}

static voisin_status export_rows(world *w)
{
    static float rows[HELD * 32];
    voisin_export_params params = {.count = HELD,
                                   .out_rows = voisin_array_f32(rows, HELD, w->task.rows.cols)};
    return voisin_index_export(w->index ? w->index : w->other, &params);
}

static voisin_status copy_to_disk(world *w)
{
    voisin_copy_params params = {.refine_on = VOISIN_REFINE_ON_DISK};
    return MAKE(w->other, voisin_index_copy(w->index, w->device, &params, &w->other));
}

static void check_copy(world *w)
{
    assert_index_solves(w->other, problem_prefix(w->task, w->count));
}

static char path[64];

static bool write_out(void *descriptor, const void *bytes, size_t size)
{
    return write(*(int *)descriptor, bytes, size) == (ssize_t)size;
}

/* The file is in memory. It is made on the CPU, which computes. */
static void with_file(world *w)
{
    with_device(w);
    static int descriptor = -1;
    if (descriptor >= 0)
        close(descriptor);
    descriptor = memfd_create("index", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    voisin_device *cpu;
    assert_ok(voisin_device_open("cpu", &(voisin_device_params){.threads = 1}, &cpu));
    voisin_index *index = filled(w, cpu, EXACT, VOISIN_REFINE_ON_HOST);
    assert_ok(voisin_index_save(index, &(voisin_save_params){.writer = {write_out, &descriptor}}));
    voisin_index_release(index);
    voisin_device_release(cpu);
}

static voisin_status load(world *w)
{
    return MAKE(w->index,
                voisin_index_load(w->device, &(voisin_load_params){.path = path}, &w->index));
}

static voisin_status map(world *w)
{
    voisin_load_params params = {.path = path, .map = true};
    return MAKE(w->index, voisin_index_load(w->device, &params, &w->index));
}

const operation code_operations[] = {
    {"create with rows on the host", with_device, create, NULL, .any_shape = true},
    {"train codes", with_untrained, train, NULL, .any_shape = true},
    {"add to codes", with_codes_alone, add_more, check_count, .any_shape = true},
    {"add to a graph over codes", with_graph, add_more, check_count, .any_shape = true,
     .computed = true},
    {"add float16 whole rows", with_half_rows, add_more, check_count, .any_shape = true},
    {"add whole rows on disk", with_rows_on_disk, add_more, NULL, .any_shape = true},
    {"add float64 whole rows", with_rows_on_host, add_float64, NULL, .any_shape = true},
    {"compact whole rows on disk", with_rows_on_disk, replace_half, NULL, .any_shape = true,
     .computed = true},
    {"search codes", with_codes_alone, search, NULL, .any_shape = true},
    {"search and rerank", with_refine, search, check_search, .any_shape = true},
    {"rerank on the host", with_rows_on_host, search, check_search, .any_shape = true},
    {"search whole rows in pieces", with_one_bit, search, check_search, .any_shape = true},
    {"search for more candidates", with_one_bit_and_filters, search_again, NULL, .any_shape = true},
    {"decode", with_codes_alone, export_rows, NULL, .any_shape = true},
    {"copy whole rows to disk", with_rows_on_host, copy_to_disk, check_copy, .any_shape = true,
     .computed = true},
    {"train a codebook", with_untrained_pq, train_codebook, NULL, .any_shape = true,
     .computed = true},
    {"add to PQ", with_pq, add_more, check_count, .any_shape = true, .computed = true},
    {"search PQ", with_pq, search, NULL, .any_shape = true, .computed = true},
    {"decode PQ", with_pq, export_rows, NULL, .any_shape = true, .computed = true},
    {"load whole rows", with_file, load, NULL, .any_shape = true},
    {"map whole rows", with_file, map, NULL, .any_shape = true},
    {0},
};
