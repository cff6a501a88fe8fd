/* Devices, buffers, streams, events and modules. */
#include <errno.h>

#include "conformance/affine.h"
#include "conformance/suite.h"

#ifdef HAVE_CUDA
#include "affine_images.h"
#endif
#ifdef HAVE_VULKAN
#include "affine_shaders.h"
#endif

static void the_device_is_listed_as_it_opened(void **state)
{
    (void)state;
    const voisin_device_info *own = voisin_device_describe(device);
    voisin_device_info infos[32];
    size_t count = 0, found = 0;
    assert_ok(voisin_device_list(infos, COUNT(infos), &count));
    assert_string_equal(infos[0].name, "cpu");
    for (size_t i = 0; i < count && i < COUNT(infos); i++)
        found += !strcmp(infos[i].name, own->name) && !*infos[i].problem &&
                 infos[i].memory == own->memory;
    assert_int_equal(found, 1);
    assert_true(own->memory > 0 && (own->units > 0 || own->kind == VOISIN_DEVICE_VULKAN));
}

static void device_names_that_mean_nothing_are_refused(void **state)
{
    (void)state;
    const char *names[] = {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cpux"};
    voisin_device *other = device;
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_fails(VOISIN_ERROR_INVALID, "is not one of",
                     voisin_device_open(names[i], NULL, &other));
        assert_null(other);
    }
    assert_fails(VOISIN_ERROR_UNAVAILABLE, "cuda", voisin_device_open("cuda:999", NULL, &other));
    assert_fails(VOISIN_ERROR_INVALID, "threads is -1",
                 voisin_device_open("cpu", &(voisin_device_params){.threads = -1}, &other));
}

static void the_environment_replaces_auto(void **state)
{
    (void)state;
    voisin_device *other;
    setenv("VOISIN_DEVICE", "CPU", 1);
    assert_ok(voisin_device_open("auto", NULL, &other));
    assert_string_equal(voisin_device_describe(other)->name, "cpu");
    voisin_device_release(other);
    setenv("VOISIN_DEVICE", "abacus", 1);
    assert_fails(VOISIN_ERROR_INVALID, "VOISIN_DEVICE \"abacus\"",
                 voisin_device_open(NULL, NULL, &other));
    unsetenv("VOISIN_DEVICE");
    assert_ok(voisin_device_open(NULL, NULL, &other));
    const voisin_device_info *own = voisin_device_describe(device);
    assert_false(voisin_device_describe(other)->software);
    if (own->kind != VOISIN_DEVICE_CPU && !own->software)
        assert_int_not_equal(voisin_device_describe(other)->kind, VOISIN_DEVICE_CPU);
    voisin_device_release(other);
}

static void buffers_of_every_kind_hold_their_bytes(void **state)
{
    (void)state;
    const uint32_t written[] = {1, 2, 3}, expected[] = {7, 1, 2, 3, 7, 2, 3, 7};
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    for (uint32_t i = 0; i < 16; i++) {
        voisin_buffer_params params = {
            .size = sizeof expected, .flags = i / 2, .stream = i % 2 ? stream : NULL};
        voisin_buffer *buffer;
        uint32_t read[COUNT(expected)] = {0};
        assert_ok(voisin_buffer_create(device, &params, &buffer));
        assert_int_equal(voisin_buffer_size(buffer), sizeof expected);
        assert_int_equal((uintptr_t)voisin_buffer_address(buffer) % 256, 0);
        assert_ok(voisin_buffer_fill(stream, (voisin_range){buffer, 0, 32}, 7));
        assert_ok(voisin_buffer_write(stream, (voisin_range){buffer, 4, 12}, written));
        assert_ok(voisin_buffer_copy(stream, (voisin_range){buffer, 20, 8},
                                     (voisin_range){buffer, 8, 8}));
        assert_ok(voisin_buffer_read(stream, read, (voisin_range){buffer, 0, 32}));
        assert_ok(voisin_stream_synchronize(stream));
        assert_memory_equal(read, expected, sizeof expected);

        uint32_t *host = voisin_buffer_host_pointer(buffer);
        assert_int_equal(host != NULL, (params.flags & ~VOISIN_BUFFER_DEDICATED) != 0);
        if (host && params.flags & VOISIN_BUFFER_HOST_READABLE)
            assert_memory_equal(host, expected, sizeof expected);
        if (host && params.flags & VOISIN_BUFFER_HOST_WRITABLE) {
            host[7] = 42;
            assert_ok(voisin_buffer_read(stream, read, (voisin_range){buffer, 28, 4}));
            assert_ok(voisin_stream_synchronize(stream));
            assert_int_equal(read[0], 42);
        }
        voisin_buffer_release(buffer, params.stream);
    }
    voisin_stream_release(stream);
}

static void a_request_too_large_fails_and_the_next_succeeds(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= VOISIN_BUFFER_DEDICATED; flags++) {
        voisin_buffer *buffer = (voisin_buffer *)state;
        voisin_buffer_params params = {.size = SIZE_MAX / 2, .flags = flags};
        assert_int_equal(voisin_status_errno(voisin_buffer_create(device, &params, &buffer)),
                         -ENOMEM);
        assert_null(buffer);
        params.size = 1 << 20;
        assert_ok(voisin_buffer_create(device, &params, &buffer));
        voisin_buffer_release(buffer, NULL);
    }
}

static void unsound_ranges_and_flags_are_refused(void **state)
{
    (void)state;
    voisin_device *other = open_again((voisin_device_params){0});
    voisin_stream *stream, *foreign;
    voisin_buffer *buffer;
    char bytes[16] = "";
    assert_fails(VOISIN_ERROR_UNSUPPORTED, "flags 0x40",
                 voisin_buffer_create(device, &(voisin_buffer_params){.flags = 65}, &buffer));
    assert_ok(voisin_stream_create(device, &stream));
    assert_ok(voisin_stream_create(other, &foreign));
    assert_ok(voisin_buffer_create(device, &(voisin_buffer_params){.size = 16}, &buffer));
    voisin_range all = {buffer, 0, 16};
    assert_fails(VOISIN_ERROR_INVALID, "runs past",
                 voisin_buffer_write(stream, (voisin_range){buffer, 1, 16}, bytes));
    assert_fails(VOISIN_ERROR_INVALID, "runs past",
                 voisin_buffer_read(stream, bytes, (voisin_range){buffer, SIZE_MAX, 2}));
    assert_fails(VOISIN_ERROR_INVALID, "multiples of 4",
                 voisin_buffer_fill(stream, (voisin_range){buffer, 2, 4}, 0));
    assert_fails(VOISIN_ERROR_INVALID, "overlap", voisin_buffer_copy(stream, all, all));
    assert_fails(VOISIN_ERROR_INVALID, "another device", voisin_buffer_fill(foreign, all, 0));
    assert_ok(voisin_buffer_write(stream, (voisin_range){buffer, 16, 0}, NULL));
    voisin_device_release(other);
    voisin_buffer_release(buffer, foreign);
    voisin_stream_release(foreign);
    voisin_stream_release(stream);
}

static void an_event_orders_two_streams_and_times_them(void **state)
{
    (void)state;
    voisin_stream *first, *second;
    voisin_event *start, *filled, *untimed;
    voisin_buffer *buffer;
    bool done = false;
    assert_ok(voisin_stream_create(device, &first));
    assert_ok(voisin_stream_wrap(device, NULL, &second));
    assert_ok(voisin_event_create(device, &(voisin_event_params){.timed = true}, &start));
    assert_ok(voisin_event_create(device, &(voisin_event_params){.timed = true}, &filled));
    assert_ok(voisin_event_create(device, NULL, &untimed));
    assert_ok(voisin_event_query(untimed, &done));
    assert_true(done);

    size_t size = 16 << 20;
    uint32_t last = 0;
    assert_ok(voisin_buffer_create(device, &(voisin_buffer_params){.size = size}, &buffer));
    assert_ok(voisin_event_record(start, first));
    for (uint32_t word = 1; word <= 20; word++)
        assert_ok(voisin_buffer_fill(first, (voisin_range){buffer, 0, size}, word));
    assert_ok(voisin_event_record(filled, first));
    assert_ok(voisin_stream_wait(second, filled));
    assert_ok(voisin_buffer_read(second, &last, (voisin_range){buffer, size - 4, 4}));
    assert_ok(voisin_event_record(untimed, second));
    assert_ok(voisin_event_synchronize(untimed));
    assert_int_equal(last, 20);

    double milliseconds = 0;
    assert_ok(voisin_event_elapsed(start, filled, &milliseconds));
    assert_true(milliseconds > 0);
    assert_fails(VOISIN_ERROR_INVALID, "timed",
                 voisin_event_elapsed(start, untimed, &milliseconds));
    voisin_buffer_release(buffer, second);
    voisin_stream_release(first);
    voisin_stream_release(second);
    voisin_event_release(start);
    voisin_event_release(filled);
    voisin_event_release(untimed);
}

static void affine(void *const *ranges, const void *constants, const uint32_t group[3])
{
    const affine_constants *c = constants;
    uint32_t first =
        ((group[2] * c->groups[1] + group[1]) * c->groups[0] + group[0]) * AFFINE_THREADS;
    for (uint32_t at = first; at < first + AFFINE_THREADS; at++)
        ((uint32_t *)ranges[1])[at] = c->scale * ((const uint32_t *)ranges[0])[at] + group[2];
}

/* Every back end's images, of which a device must pass over the others'. */
static size_t gather_images(voisin_image *images)
{
    size_t count = 0;
#ifdef HAVE_VULKAN
    for (size_t i = 0; i < COUNT(affine_shaders); i++)
        images[count++] = affine_shaders[i];
#endif
#ifdef HAVE_CUDA
    for (size_t i = 0; i < COUNT(affine_images); i++)
        images[count++] = affine_images[i];
#endif
    (void)images;
    return count;
}

static void a_module_runs_its_kernel_over_a_grid(void **state)
{
    (void)state;
    enum {
        LAYER = 5 * 3 * AFFINE_THREADS,
        SIZE = 2 * LAYER
    };
    voisin_kernel kernels[] = {{.name = "absent"},
                               {.name = "affine", .cpu = affine, .threads = {AFFINE_THREADS}}};
    voisin_image images[64];
    voisin_module_params params = {.images = images,
                                   .image_count = gather_images(images),
                                   .kernels = kernels,
                                   .kernel_count = 2};
    voisin_module *module;
    assert_int_not_equal(voisin_module_load(device, &params, &module), VOISIN_OK);
    assert_non_null(strstr(voisin_last_error(), "\"absent\""));
    kernels[0].optional = true;
    assert_ok(voisin_module_load(device, &params, &module));

    uint32_t *values = allocate((size_t)2 * SIZE, sizeof *values);
    for (uint32_t i = 0; i < SIZE; i++)
        values[i] = i;
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    size_t bytes = SIZE * sizeof *values;
    voisin_buffer *buffer = upload(stream, values, 2 * bytes);
    voisin_range ranges[] = {{buffer, 0, bytes}, {buffer, bytes, bytes}};
    voisin_launch_params launch = {.kernel = 1,
                                   .groups = {5, 3, 2},
                                   .ranges = ranges,
                                   .range_count = 2,
                                   .constants = &(affine_constants){3, {5, 3}},
                                   .constants_size = sizeof(affine_constants)};
    assert_ok(voisin_module_launch(module, stream, &launch));
    assert_ok(voisin_buffer_read(stream, values, ranges[1]));
    assert_ok(voisin_stream_synchronize(stream));
    for (uint32_t i = 0; i < SIZE; i++)
        assert_int_equal(values[i], 3 * i + i / LAYER);

    ranges[1].size++;
    assert_fails(VOISIN_ERROR_INVALID, "runs past", voisin_module_launch(module, stream, &launch));
    launch.constants_size = 129;
    assert_fails(VOISIN_ERROR_INVALID, "128 bytes", voisin_module_launch(module, stream, &launch));
    launch.kernel = 0;
    assert_fails(VOISIN_ERROR_INVALID, "no kernel 0",
                 voisin_module_launch(module, stream, &launch));
    voisin_module_release(module);
    voisin_buffer_release(buffer, stream);
    voisin_stream_release(stream);
}

int run_runtime_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_device_is_listed_as_it_opened),
        TEST(device_names_that_mean_nothing_are_refused),
        TEST(the_environment_replaces_auto),
        TEST(buffers_of_every_kind_hold_their_bytes),
        TEST(a_request_too_large_fails_and_the_next_succeeds),
        TEST(unsound_ranges_and_flags_are_refused),
        TEST(an_event_orders_two_streams_and_times_them),
        TEST(a_module_runs_its_kernel_over_a_grid),
    };
    return cmocka_run_group_tests_name("runtime", tests, NULL, NULL);
}
