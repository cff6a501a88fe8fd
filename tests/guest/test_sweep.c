/* Fails every host allocation and every driver call of each operation in turn, once and from then
 * on. Each trial starts from nothing, and must end with nothing. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "guest/faults.h"
#include "guest/operations.h"

#ifdef VS_HAVE_CUDA
#include "guest/host.h"
#endif
#ifdef VS_HAVE_VULKAN
#include "guest/vulkan/spy.h"
#endif

typedef enum fault_kind {
    HOST_MEMORY,
    DRIVER_ERROR,
    DRIVER_MEMORY,
    DEVICE_LOST,
} fault_kind;

typedef struct fault {
    fault_kind kind;
    int64_t nth;
    bool persist;
} fault;

typedef struct outcome {
    bool reached; /* The operation made enough calls to reach the planted failure. */
    const char *call;
    voisin_status status;
    char message[256];
} outcome;

static char trial[160];
static int64_t trials;

#define expect(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_with("%s: not true: %s (%s)", trial, #condition, voisin_last_error());            \
    } while (0)

static outcome run_on_failing_host(const operation *op, world *w, fault planted)
{
    fail_allocation(planted.nth, planted.persist);
    outcome result = {.status = op->run(w)};
    result.reached = failed_allocations() > 0;
    fail_allocation(0, false);
    return result;
}

#ifdef VS_HAVE_CUDA
/* Later calls fail with another code, so that a message which is not the first failure's shows. */
static outcome run_on_failing_cuda(const operation *op, world *w, fault planted)
{
    bool full = planted.kind == DRIVER_MEMORY;
    CUresult later = full ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_LAUNCH_FAILED;
    controls->fail_call(planted.nth, full ? later : CUDA_ERROR_UNKNOWN,
                        planted.persist ? later : CUDA_SUCCESS);
    outcome result = {.status = op->run(w)};
    test_report report = controls->report();
    controls->fail_call(0, CUDA_SUCCESS, CUDA_SUCCESS);
    result.reached = report.failures > 0;
    result.call = report.failed;
    expect(report.stack_depth == 1 && !report.relaxed);
    return result;
}

static int cuda_handles(void)
{
    const char *misuse = controls ? controls->take_misuse() : NULL;
    if (misuse)
        fail_with("%s: %s", trial, misuse);
    return controls ? controls->report().handles : 0;
}
#else
#define run_on_failing_cuda run_on_failing_host
#define cuda_handles() 0
#endif

#ifdef VS_HAVE_VULKAN
static outcome run_on_failing_vulkan(const operation *op, world *w, fault planted)
{
    static const VkResult codes[][2] = {
        [DRIVER_ERROR] = {VK_ERROR_UNKNOWN, VK_ERROR_INITIALIZATION_FAILED},
        [DRIVER_MEMORY] = {VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_OUT_OF_DEVICE_MEMORY},
        [DEVICE_LOST] = {VK_ERROR_DEVICE_LOST, VK_ERROR_DEVICE_LOST},
    };
    spy_fail_call(planted.nth, codes[planted.kind][0],
                  planted.persist ? codes[planted.kind][1] : VK_SUCCESS);
    outcome result = {.status = op->run(w)};
    result.reached = spy_look().failures > 0;
    result.call = spy_look().failed;
    spy_fail_call(0, VK_SUCCESS, VK_SUCCESS);
    return result;
}

#define vulkan_handles() spy_look().handles
#else
#define run_on_failing_vulkan run_on_failing_host
#define vulkan_handles() 0
#endif

static outcome run_with(const operation *op, world *w, fault planted)
{
    if (planted.kind == HOST_MEMORY)
        return run_on_failing_host(op, w, planted);
    if (target == ON_VULKAN)
        return run_on_failing_vulkan(op, w, planted);
    return run_on_failing_cuda(op, w, planted);
}

static int live_handles(void)
{
    int handles = cuda_handles();
    return handles + vulkan_handles();
}

/* After a failure the objects are as they were, and the same call succeeds. */
static void check_recovery(const operation *op, world *w, bool failed)
{
    if (failed && w->index)
        assert_index_solves(w->index, problem_prefix(w->task, w->count));
    if (failed)
        expect(op->run(w) == VOISIN_OK);
    if (op->check)
        op->check(w);
    if (w->index)
        assert_index_solves(w->index, problem_prefix(w->task, w->count));
}

static outcome try_once(const operation *op, problem task, fault planted)
{
    static const char *const kinds[] = {"host allocation", "driver call", "driver allocation",
                                        "loss at call"};
    snprintf(trial, sizeof trial, "%s, %" PRId64 " dimensions, %s %" PRId64 "%s", op->name,
             task.rows.cols, kinds[planted.kind], planted.nth, planted.persist ? " onward" : "");
    trials++;
    int64_t allocations = live_allocations();
    int handles = live_handles();
    world w = {.task = task, .found = results_create(task.asked.rows, task.k)};
    if (op->prepare)
        op->prepare(&w);

    outcome result = run_with(op, &w, planted);
    if (result.status != VOISIN_OK) {
        bool full = planted.kind == HOST_MEMORY || planted.kind == DRIVER_MEMORY;
        snprintf(result.message, sizeof result.message, "%s", voisin_last_error());
        expect(result.reached);
        expect(result.status == (full ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_DEVICE));
    }
    /* A lost device can only be released. The next trial opens it again. */
    if (planted.kind != DEVICE_LOST)
        check_recovery(op, &w, result.status != VOISIN_OK);
    world_release(&w);
    free_all();
    expect(live_allocations() == allocations);
    expect(live_handles() == handles);
    return result;
}

/* 0, or about the most calls of one operation that are failed, evenly spread. */
static int64_t most_calls;

/* A trial takes tens of milliseconds on lavapipe, and ten under a sanitizer. So VOISIN_TEST_SWEEP
 * may limit the number of trials. */
static inline void limit_trials(void)
{
    const char *asked = getenv("VOISIN_TEST_SWEEP");
    most_calls = asked ? strtol(asked, NULL, 10) : 0;
}

static int64_t stride_for(const operation *op, problem task, fault_kind kind)
{
    int64_t stride = 1;
    while (most_calls && try_once(op, task, (fault){kind, stride * most_calls + 1, false}).reached)
        /* Odd, so that it does not hit the same call in each turn of a loop. */
        stride = 2 * stride + 1;
    return stride;
}

/* Returns how many of the operation's calls it failed. */
static int64_t sweep(const operation *op, problem task, fault_kind kind)
{
    const char *cause = kind == HOST_MEMORY ? "out of " : target == ON_VULKAN ? "(-13)" : "(999)";
    int64_t stride = stride_for(op, task, kind);
    for (int64_t nth = 1 + stride / 2;; nth += stride) {
        outcome once = try_once(op, task, (fault){kind, nth, false});
        if (!once.reached)
            return (nth - 1) / stride;
        expect(once.status == VOISIN_OK || strstr(once.message, cause));
        outcome onward = try_once(op, task, (fault){kind, nth, true});
        expect(once.status == VOISIN_OK || strstr(onward.message, cause));
        if (once.call && (strstr(once.call, "Alloc") || strstr(once.call, "Load") ||
                          strstr(once.call, "MemCreate") || strstr(once.call, "MemSetAccess"))) {
            try_once(op, task, (fault){DRIVER_MEMORY, nth, false});
            try_once(op, task, (fault){DRIVER_MEMORY, nth, true});
        }
        if (once.call && (strstr(once.call, "vkQueueSubmit") || strstr(once.call, "vkWait")))
            try_once(op, task, (fault){DEVICE_LOST, nth, true});
    }
}

/* Each trial ends with free_all, which this memory outlives. */
static void *keep(const void *data, int64_t count, size_t size, char **end)
{
    void *kept = memcpy(*end, data, (size_t)count * size);
    *end += (size_t)count * size;
    return kept;
}

static const operation *const of_search[] = {
    operations,         index_operations, change_operations,
    large_operations,   file_operations,  cloud_operations,
    capture_operations, bit_operations,   NULL};

static const operation *const of_auto[] = {auto_operations, NULL};

/* Sweeps with rows that are scanned, and with `trees` also with points that go in a tree. */
static void sweep_everything(const operation *const *lists, fault_kind kind, bool trees)
{
    static double memory[WORLD_ROWS * 64];
    int64_t calls = 0;
    /* The spy gives every Vulkan device the same queue. */
    bool threads = kind == HOST_MEMORY && target != ON_VULKAN;
    /* Fails on purpose, to allocate the thread's message before counting. */
    voisin_audit_take(NULL);
    setenv("VOISIN_TREE", "always", 1);
    for (int64_t dim = 32; dim; dim = dim > 3 && trees ? 3 : 0) {
        problem task = problem_create(WORLD_ROWS, dim, 2, 3);
        char *end = (char *)memory;
        task.base.values = keep(task.base.values, WORLD_ROWS * dim, sizeof(double), &end);
        task.queries.values = keep(task.queries.values, 2 * dim, sizeof(double), &end);
        task.rows.data = keep(task.rows.data, WORLD_ROWS * dim, sizeof(float), &end);
        task.asked.data = keep(task.asked.data, 2 * dim, sizeof(float), &end);
        free_all();
        for (const operation *const *list = lists; *list; list++)
            for (const operation *op = *list; op->name; op++)
                if ((dim > 3 || !op->any_shape) && (threads || !op->threaded) &&
                    (target != ON_TEST_DRIVER || !op->computed))
                    calls += sweep(op, task, kind);
    }
    printf("%" PRId64 " calls failed in turn, in %" PRId64 " trials\n", calls, trials);
    assert_true(calls > (lists == of_search ? 50 : lists == of_auto ? 3 : 20));
}

static void every_host_allocation_may_fail(void)
{
#ifdef VS_HAVE_CUDA
    if (target != ON_CPU)
        host_start();
#endif
    sweep_everything(of_search, HOST_MEMORY, true);
}

static void every_allocation_of_a_mapped_index_may_fail(void)
{
    sweep_everything((const operation *const[]){mapped_operations, NULL}, HOST_MEMORY, true);
}

static const operation *const of_codes[] = {code_operations, spill_operations, NULL};

static void every_allocation_for_codes_may_fail(void)
{
#ifdef VS_HAVE_CUDA
    if (target != ON_CPU)
        host_start();
#endif
    sweep_everything(of_codes, HOST_MEMORY, false);
}

/* A trial builds an index of two million values, so only a few allocations are failed unless
 * VOISIN_TEST_SWEEP asks for more. */
static void allocations_may_fail_while_auto_reorganises(void)
{
    limit_trials();
    most_calls = most_calls ? most_calls : 8;
    sweep_everything(of_auto, HOST_MEMORY, false);
}

static void *fail_with_no_memory(void *messages)
{
    voisin_device *device;
    fail_allocation(1, true);
    voisin_status status = voisin_device_open("cpu", NULL, &device);
    fail_allocation(0, false);
    int used = sprintf(messages, "%d %s; ", (int)status, voisin_last_error());
    voisin_audit_take(NULL);
    snprintf((char *)messages + used, 128, "%s", voisin_last_error());
    return NULL;
}

static void a_threads_first_message_may_find_no_memory(void)
{
    char messages[2048] = "";
    int64_t allocations = live_allocations();
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_with_no_memory, messages), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_string_equal(messages, "2 out of host memory, even for this message; "
                                  "voisin_audit_take: `out` is NULL");
    assert_int_equal(live_allocations(), allocations);
}

#ifdef VS_HAVE_CUDA
static void every_driver_call_may_fail(void)
{
    host_start();
    limit_trials();
    sweep_everything(of_search, DRIVER_ERROR, true);
}

static void every_driver_call_for_codes_may_fail(void)
{
    host_start();
    limit_trials();
    sweep_everything(of_codes, DRIVER_ERROR, false);
}

static void every_call_may_fail_on_a_gpu_without_pools(void)
{
    host_load();
    controls->set_gpus(&(test_gpu){.no_pools = true}, 1);
    host_start();
    sweep_everything(of_search, HOST_MEMORY, false);
    limit_trials();
    sweep_everything(of_search, DRIVER_ERROR, false);
}
#endif

#ifdef VS_HAVE_VULKAN
static void every_call_of_the_vulkan_runtime_may_fail(void)
{
    const operation *const of_runtime[] = {vulkan_operations, NULL};
    spy_start();
    spy_recycle();
    sweep_everything(of_runtime, DRIVER_ERROR, false);
    sweep_everything(of_runtime, HOST_MEMORY, false);
}

static void sweep_search_on_vulkan(fault_kind kind)
{
    limit_trials();
    spy_start();
    spy_recycle();
    sweep_everything(of_search, kind, true);
}

static void every_host_allocation_may_fail_on_vulkan(void)
{
    sweep_search_on_vulkan(HOST_MEMORY);
}

static void every_call_for_codes_may_fail_on_vulkan(void)
{
    limit_trials();
    spy_start();
    spy_recycle();
    sweep_everything(of_codes, HOST_MEMORY, false);
    sweep_everything(of_codes, DRIVER_ERROR, false);
}

static void every_vulkan_call_may_fail(void)
{
    sweep_search_on_vulkan(DRIVER_ERROR);
}
#endif

const guest_test sweep_tests[] = {
    TEST(every_host_allocation_may_fail, ON_CPU | ON_CUDA),
    TEST(every_allocation_of_a_mapped_index_may_fail, ON_CPU),
    TEST(every_allocation_for_codes_may_fail, ON_CPU | ON_CUDA),
    TEST(allocations_may_fail_while_auto_reorganises, ON_CPU),
    TEST(a_threads_first_message_may_find_no_memory, ON_CPU),
#ifdef VS_HAVE_CUDA
    TEST(every_driver_call_may_fail, ON_TEST_DRIVER),
    TEST(every_driver_call_for_codes_may_fail, ON_TEST_DRIVER),
    TEST(every_call_may_fail_on_a_gpu_without_pools, ON_TEST_DRIVER),
#endif
#ifdef VS_HAVE_VULKAN
    TEST(every_call_of_the_vulkan_runtime_may_fail, ON_VULKAN),
    TEST(every_host_allocation_may_fail_on_vulkan, ON_VULKAN),
    TEST(every_call_for_codes_may_fail_on_vulkan, ON_VULKAN),
    TEST(every_vulkan_call_may_fail, ON_VULKAN),
#endif
    {0},
};
