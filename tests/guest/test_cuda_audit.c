/* The audit, with faults planted in CUDA. */
#include "guest/host.h"

static void the_audit_starts_nothing_and_notes_what_others_start(void)
{
    voisin_audit *before = snapshot();
    assert_false(driver_is_loaded());
    host_load();
    assert_string_equal(findings_since(before).notes, "");
    int count = 0;
    assert_int_equal(cu.device_count(&count), CUDA_ERROR_NOT_INITIALIZED);

    before = snapshot();
    assert_cuda(cu.init(0));
    findings found = findings_since(before);
    assert_string_equal(found.notes, "cuda: the driver was not started and is now started\n");
    assert_int_equal(found.change_count, 0);
    assert_false(host_primary_is_active(0));
    assert_true(!controls || controls->report().contexts_made[0] == 0);

    CUcontext primary = NULL;
    before = snapshot();
    assert_cuda(cu.primary_retain(&primary, 0));
    found = findings_since(before);
    assert_string_equal(found.notes,
                        "cuda:0: the primary context was inactive and is now active\n");
    assert_int_equal(found.change_count, 0);
    assert_null(host_current());

    /* The snapshots hold no reference. */
    before = snapshot();
    assert_cuda(cu.primary_release(0));
    assert_string_equal(findings_since(before).changes,
                        "cuda:0: the primary context was active and is now inactive\n");
}

static void the_audit_sees_no_change_in_a_hosts_context(void)
{
    host_start();
    assert_cuda(cu.context_set_limit(CU_LIMIT_STACK_SIZE, 1536));
    assert_cuda(cu.context_set_cache(CU_FUNC_CACHE_PREFER_L1));
    voisin_audit *before = snapshot();
    live_a_life((voisin_device_params){0});
    assert_string_equal(findings_since(before).changes, "");
}

/* Voisin's launches could raise a stack limit that is still the default, and not a larger one. */
static void the_audit_sees_no_change_in_a_fresh_context(void)
{
    host_start();
    voisin_audit *before = snapshot();
    live_a_life((voisin_device_params){0});
    findings found = findings_since(before);
    assert_string_equal(found.changes, "");
    print_message("notes: %s\n", found.notes);
}

static void assert_one_change(voisin_audit *before, const char *words)
{
    findings found = findings_since(before);
    assert_holds(found.changes, words);
    assert_int_equal(found.change_count, 1);
}

static void the_audit_catches_a_context_left_current(void)
{
    voisin_audit *before = snapshot();
    host_start();
    assert_one_change(before, "cuda: this thread's current context was none and is now the primary "
                              "context of cuda:0\n");
    CUcontext stray = NULL;
    before = snapshot();
    assert_cuda(cu.context_create(&stray, 0, 0));
    assert_one_change(before, "was the primary context of cuda:0 and is now context 0x");
    assert_ptr_equal(host_current(), stray);
    assert_cuda(cu.context_destroy(stray));

    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    before = snapshot();
    assert_cuda(cu.capture_mode(&mode));
    assert_one_change(before, "capture mode was global and is now thread-local");
    assert_cuda(cu.capture_mode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static void the_audit_catches_changed_settings(void)
{
    host_start();
    voisin_audit *before = snapshot();
    launch_deep_kernel();
    assert_one_change(before, "cuda:0: the stack limit was 1024 bytes and is now 4096 bytes\n");

    before = snapshot();
    assert_cuda(cu.context_set_limit(CU_LIMIT_MALLOC_HEAP_SIZE, 16 * MIB));
    assert_one_change(before, "the heap for malloc in kernels was");

    before = snapshot();
    assert_cuda(cu.context_set_cache(CU_FUNC_CACHE_PREFER_SHARED));
    assert_one_change(before, "was \"no preference\" and is now \"prefer shared memory\"");

    before = snapshot();
    assert_cuda(cu.primary_set_flags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    assert_one_change(before, "the primary context's set of flags was");

    CUmemoryPool pool = NULL;
    assert_cuda(cu.device_pool(&pool, 0));
    before = snapshot();
    assert_cuda(cu.pool_set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){4096}));
    assert_one_change(before, "release threshold was 0 bytes and is now 4096 bytes");

    int on = 0;
    assert_cuda(cu.pool_get(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &on));
    before = snapshot();
    assert_cuda(cu.pool_set(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &(int){!on}));
    assert_one_change(before, "opportunistic reuse was");
}

static void the_audit_catches_a_replaced_pool(void)
{
    host_start();
    CUmemoryPool pool = NULL;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    assert_cuda(cu.pool_create(&pool, &properties));
    voisin_audit *before = snapshot();
    assert_cuda(cu.device_set_pool(0, pool));
    assert_one_change(before, "cuda:0: the current pool was 0x");
    assert_cuda(cu.pool_destroy(pool));
}

static void the_audit_catches_a_reset(void)
{
    CUcontext primary = NULL;
    host_load();
    assert_cuda(cu.init(0));
    assert_cuda(cu.primary_retain(&primary, 0));
    voisin_audit *before = snapshot();
    assert_cuda(cu.primary_release(0));
    assert_cuda(cu.primary_retain(&primary, 0));
    assert_one_change(before, "which a reset renews");
    assert_cuda(cu.primary_release(0));
}

static void the_audit_notes_a_leak(void)
{
    host_start();
    voisin_audit *before = snapshot();
    void *leak = host_upload(NULL, 64 * MIB);
    findings found = findings_since(before);
    assert_int_equal(found.change_count, 0);
    assert_string_equal(found.notes, "cuda:0: free memory fell by 64 MiB\n");
    assert_cuda(cu.free((CUdeviceptr)leak));
}

static void a_fault_is_caught_by_the_audit_and_returned_by_every_call(void)
{
    host_start();
    problem task = problem_create(500, 8, 4, 3);
    voisin_search_params params = search_into(task, results_create(4, 3));
    voisin_device *device = open_target((voisin_device_params){0});
    voisin_index *index = index_on(device, task.rows);
    voisin_audit *before = snapshot();
    launch_faulty_kernel();
    assert_one_change(before, "cuda:0: the context's sticky error was none and is now "
                              "CUDA_ERROR_ILLEGAL_ADDRESS (700)\n");
    assert_fails(VOISIN_ERROR_DEVICE, "(700)", voisin_index_search(index, &params));
    assert_fails(VOISIN_ERROR_DEVICE, "(700)",
                 voisin_index_add(index, &(voisin_add_params){.rows = task.rows}));
    voisin_index_release(index);
    voisin_device_release(device);
}

const guest_test cuda_audit_tests[] = {
    TEST(the_audit_starts_nothing_and_notes_what_others_start, ON_CUDA),
    TEST(the_audit_sees_no_change_in_a_hosts_context, ON_CUDA),
    TEST(the_audit_sees_no_change_in_a_fresh_context, ON_CUDA),
    TEST(the_audit_catches_a_context_left_current, ON_CUDA),
    TEST(the_audit_catches_changed_settings, ON_CUDA),
    TEST(the_audit_catches_a_replaced_pool, ON_GPU),
    TEST(the_audit_catches_a_reset, ON_CUDA),
    TEST(the_audit_notes_a_leak, ON_CUDA),
    TEST(a_fault_is_caught_by_the_audit_and_returned_by_every_call, ON_CUDA),
    {0},
};
