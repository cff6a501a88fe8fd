/* Which context Voisin works in, and that the caller's is put back. */
#include "guest/host.h"

static CUcontext expected;

static void expect_context(const char *step)
{
    if (host_current() != expected)
        fail_with("the current context is another after %s", step);
}

static void use_and_close(voisin_device *device)
{
    expect_context("opening");
    use_everything(device, expect_context);
    voisin_device_release(device);
    expect_context("closing");
}

static void no_current_context_stays_none(void)
{
    host_load();
    voisin_device *device = open_target((voisin_device_params){0});
    assert_true(host_primary_is_active(0));
    use_and_close(device);
    assert_false(host_primary_is_active(0));
}

/* The test ends by checking that the primary context is still beneath this one. */
static void the_callers_context_stack_is_put_back(void)
{
    host_start();
    CUcontext primary = host_current(), owner = NULL;
    assert_cuda(cu.context_create(&expected, 0, 0));
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_stream *stream;
    assert_ok(voisin_stream_create(device, &stream));
    assert_cuda(cu.stream_context(voisin_stream_native(stream), &owner));
    assert_ptr_equal(owner, primary);
    voisin_stream_release(stream);
    use_and_close(device);
    assert_cuda(cu.context_destroy(expected));
    assert_true(host_primary_is_active(0));
}

static void work_runs_in_a_context_that_is_handed_over(void)
{
    CUcontext given = NULL;
    CUstream native = NULL;
    host_load();
    assert_cuda(cu.init(0));
    assert_cuda(cu.context_create(&given, 0, 0));
    assert_cuda(cu.stream_create(&native, CU_STREAM_NON_BLOCKING));
    assert_cuda(cu.context_pop(&given));

    voisin_device *device = open_target((voisin_device_params){.native_context = given});
    voisin_stream *stream;
    assert_ok(voisin_stream_wrap(device, native, &stream));
    voisin_stream_release(stream);
    use_everything(device, expect_context);
    assert_false(host_primary_is_active(0));
    voisin_device_release(device);

    device = open_target((voisin_device_params){0});
    assert_fails(VOISIN_ERROR_INVALID, "another GPU or context",
                 voisin_stream_wrap(device, native, &stream));
    voisin_device_release(device);
    assert_cuda(cu.stream_destroy(native));
    assert_cuda(cu.context_destroy(given));
}

static void listing_devices_creates_no_context(void)
{
    host_load();
    size_t count = 0;
    assert_ok(voisin_device_list((voisin_device_info[8]){0}, 8, &count));
    assert_true(count >= 2);
    assert_false(host_primary_is_active(0));
    assert_true(!controls || controls->report().contexts_made[0] == 0);
}

static void no_other_gpu_is_touched(void)
{
    host_load();
    controls->set_gpus((test_gpu[]){{0}, {0}, {.units = 99}, {0}}, 4);
    assert_cuda(cu.init(0));
    assert_cuda(cu.context_create(&expected, 0, 1));
    voisin_device *device;
    assert_fails(
        VOISIN_ERROR_INVALID, "the given context is on another GPU",
        voisin_device_open("cuda:3", &(voisin_device_params){.native_context = expected}, &device));
    assert_ok(voisin_device_open("auto", NULL, &device));
    assert_string_equal(voisin_device_describe(device)->name, "cuda:2");
    use_and_close(device);

    test_report report = controls->report();
    assert_memory_equal(report.contexts_made, ((int[]){0, 1, 1, 0}), sizeof report.contexts_made);
    assert_true(report.image[2] && !report.image[1]);
    assert_cuda(cu.context_destroy(expected));
}

static void two_gpus_work_side_by_side(void)
{
    host_load();
    controls->set_gpus((test_gpu[]){{0}, {.no_pools = true}}, 2);
    problem task = problem_create(500, 8, 4, 3);
    voisin_device *devices[2];
    assert_ok(voisin_device_open("cuda:0", NULL, &devices[0]));
    assert_ok(voisin_device_open("cuda:1", NULL, &devices[1]));
    voisin_index *index = index_on(devices[0], task.rows);
    use_and_close(devices[1]);
    assert_true(host_primary_is_active(0) && !host_primary_is_active(1));
    assert_index_solves(index, task);
    voisin_index_release(index);
    use_and_close(devices[0]);
}

static void a_kernel_that_would_raise_the_stack_limit_is_refused(void)
{
    host_start();
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_image image = {VOISIN_IMAGE_PTX, 50, false, host_kernels, strlen(host_kernels) + 1};
    voisin_module_params params = {&image, 1, &(voisin_kernel){.name = "deep"}, 1, {0}};
    voisin_module *module;
    voisin_audit *before = snapshot();
    assert_fails(VOISIN_ERROR_UNSUPPORTED, "a stack frame of 4096 bytes",
                 voisin_module_load(device, &params, &module));
    assert_string_equal(findings_since(before).changes, "");
    voisin_device_release(device);
}

const guest_test context_tests[] = {
    TEST(no_current_context_stays_none, ON_CUDA),
    TEST(the_callers_context_stack_is_put_back, ON_CUDA),
    TEST(work_runs_in_a_context_that_is_handed_over, ON_CUDA),
    TEST(listing_devices_creates_no_context, ON_CUDA),
    TEST(no_other_gpu_is_touched, ON_TEST_DRIVER),
    TEST(two_gpus_work_side_by_side, ON_TEST_DRIVER),
    TEST(a_kernel_that_would_raise_the_stack_limit_is_refused, ON_CUDA),
    {0},
};
