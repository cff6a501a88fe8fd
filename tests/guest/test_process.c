/* Voisin and the process around it: loading, forks, process-wide state, cycles and exit. */
#include <fenv.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/faults.h"
#include "guest/guest.h"
#include "guest/usage.h"

#ifdef VS_HAVE_CUDA
#include <dlfcn.h>

#include "guest/host.h"
#endif

/* What a child, or an exit handler, inherits. */
static voisin_device *device;
static voisin_index *held_index;
static voisin_searcher *searcher;
static resident search;
static problem task;

static void open_handles(int threads)
{
    task = problem_create(3000, 16, 64, 3);
    device = open_target((voisin_device_params){.threads = threads});
    held_index = index_on(device, task.rows);
    assert_ok(voisin_searcher_create(held_index, NULL, &searcher));
    search = resident_create(device, task, voisin_searcher_stream(searcher));
    assert_ok(voisin_searcher_search(searcher, &search.params));
}

static void release_handles(void)
{
    voisin_device_release(device);
    voisin_index_release(held_index);
    voisin_buffer_release(search.buffer, voisin_searcher_stream(searcher));
    voisin_searcher_release(searcher);
}

static void cpu_use_loads_no_driver(void)
{
    live_a_life((voisin_device_params){0});
    assert_false(driver_is_loaded());
}

static void search_inherited_index(void)
{
    assert_index_solves(held_index, task);
    assert_ok(voisin_searcher_search(searcher, &search.params));
    use_everything(device, NULL);
    release_handles();
}

static void cpu_search_works_on_both_sides_of_a_fork(void)
{
#if defined(__SANITIZE_THREAD__) || defined(EMULATED)
    /* Neither ThreadSanitizer nor qemu-user can start threads in the fork of a threaded process. */
    open_handles(1);
#else
    open_handles(3);
#endif
    in_child(search_inherited_index);
    search_inherited_index();
}

/* A starting thread may hold a lock, such as an allocator's, that a fork would inherit. */
static void no_worker_is_still_starting_when_the_host_may_fork(void)
{
    delay_threads();
    open_handles(3);
    assert_int_equal(starting_threads(), 0);
    release_handles();
}

static sigset_t signal_mask(void)
{
    sigset_t mask;
    memset(&mask, 0, sizeof mask);
    assert_int_equal(pthread_sigmask(SIG_BLOCK, NULL, &mask), 0);
    return mask;
}

static char *environment_text(void)
{
    size_t size = 1;
    for (char **entry = environ; *entry; entry++)
        size += strlen(*entry) + 1;
    char *text = allocate(size, 1), *end = text;
    for (char **entry = environ; *entry; entry++)
        end += sprintf(end, "%s\n", *entry);
    return text;
}

static void signals_and_the_environment_stay_as_they_were(void)
{
    struct sigaction before[32], after;
    for (int number = 1; number < 32; number++)
        assert_int_equal(sigaction(number, NULL, &before[number]), 0);
    sigset_t mask = signal_mask();
    const char *environment = environment_text();

    live_a_life((voisin_device_params){0});
    for (int number = 1; number < 32; number++) {
        assert_int_equal(sigaction(number, NULL, &after), 0);
        assert_true(after.sa_handler == before[number].sa_handler);
        assert_int_equal(after.sa_flags, before[number].sa_flags);
    }
    sigset_t mask_after = signal_mask();
    assert_memory_equal(&mask, &mask_after, sizeof mask);
    assert_string_equal(environment, environment_text());
}

/* A worker that left the signal unblocked would get it, and the process would end. */
static void worker_threads_take_no_signals(void)
{
    open_handles(3);
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    assert_int_equal(pthread_sigmask(SIG_BLOCK, &one, NULL), 0);
    assert_int_equal(kill(getpid(), SIGUSR1), 0);
    assert_index_solves(held_index, task);
    assert_int_equal(sigtimedwait(&one, NULL, &(struct timespec){.tv_sec = 10}), SIGUSR1);
    release_handles();
}

/* A fault in a thread that blocks its signal ends the process, and no handler runs. */
static void worker_threads_leave_the_signals_of_faults_unblocked(void)
{
    open_handles(3);
    assert_index_solves(held_index, task);
    glob_t threads;
    assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &threads), 0);
    int workers = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        assert_non_null(file);
        unsigned long long blocked = 0;
        for (char line[256]; fgets(line, sizeof line, file);)
            if (strncmp(line, "SigBlk:", 7) == 0)
                blocked = strtoull(line + 7, NULL, 16);
        fclose(file);
        workers += blocked >> (SIGUSR1 - 1) & 1 && !(blocked >> (SIGBUS - 1) & 1) &&
                   !(blocked >> (SIGSEGV - 1) & 1);
    }
    globfree(&threads);
    assert_true(workers >= 2);
    release_handles();
}

/* Distances from float32's denormals to beyond its largest, found whole and in parts. */
static void the_callers_floating_point_mode_is_kept_and_changes_no_bit(void)
{
    table base = table_normal(3000, 100, 0, 1e-21), queries = table_normal(4, 100, 0, 1e-21);
    row_at(queries, 0)[0] = 1e30;
    voisin_knn_params params = {.base = table_encode(base, VOISIN_TYPE_F64, 0),
                                .queries = table_encode(queries, VOISIN_TYPE_F32, 0),
                                .k = 4};
    for (size_t budget = 0; budget <= MIB; budget += MIB) {
        results found[2];
        for (int hostile = 0; hostile < 2; hostile++) {
            found[hostile] = results_create(queries.rows, params.k);
            params.out_ids = ids_of(found[hostile]);
            params.out_distances = distances_of(found[hostile]);
            if (hostile) {
                fesetround(FE_TOWARDZERO);
                flush_denormals();
            }
            voisin_audit *before = snapshot();
            device = open_target((voisin_device_params){.memory_budget = budget, .threads = 2});
            assert_ok(voisin_knn(device, &params));
            voisin_device_release(device);
            assert_string_equal(findings_since(before).changes, "");
            fesetenv(FE_DFL_ENV);
        }
        assert_exact(base, queries, VOISIN_METRIC_L2, false, found[0]);
        assert_true(results_equal(found[0], found[1]));
    }
}

typedef struct holdings {
    usage host;
    int64_t gpu_free, handles;
} holdings;

static holdings measure_holdings(void)
{
    holdings now = {.host = measure_usage()};
#ifdef VS_HAVE_CUDA
    if (target != ON_CPU) {
        now.gpu_free = (int64_t)host_free_memory();
        now.handles = controls ? controls->report().handles : 0;
    }
#endif
    return now;
}

static void a_thousand_cycles_grow_nothing(void)
{
#ifdef VS_HAVE_CUDA
    if (target != ON_CPU)
        host_start();
#endif
    task = problem_create(300, 8, 4, 3);
    results first = results_create(4, 3), found = results_create(4, 3);
    holdings start = {0};
    for (int cycle = -20; cycle < 1000; cycle++) {
        if (cycle == 0)
            start = measure_holdings();
        device = open_target((voisin_device_params){.threads = 2});
        held_index = index_on(device, task.rows);
        voisin_search_params params = search_into(task, cycle < 0 ? first : found);
        assert_ok(voisin_index_search(held_index, &params));
        assert_true(cycle < 0 || results_equal(first, found));
        voisin_index_release(held_index);
        voisin_device_release(device);
    }
    holdings end = measure_holdings();
    printf("the heap grew by %lld bytes, and free GPU memory fell by %lld\n",
           (long long)(end.host.heap - start.host.heap),
           (long long)(start.gpu_free - end.gpu_free));
    assert_solved(task, found);
    assert_int_equal(end.host.allocations, start.host.allocations);
    assert_int_equal(end.host.files, start.host.files);
    assert_int_equal(end.host.threads, start.host.threads);
    assert_int_equal(end.handles, start.handles);
    assert_true(end.gpu_free >= start.gpu_free);
    /* Less than one smallest block a cycle: the driver and the C library keep caches. */
    assert_true(end.host.heap - start.host.heap < 32000);
}

static void exit_with_work_queued(void)
{
    open_handles(3);
    exit(EXIT_SUCCESS);
}

/* The handler is older than the driver's own, and so runs after the driver has shut down. */
static void release_in_an_exit_handler(void)
{
    assert_int_equal(atexit(release_handles), 0);
    exit_with_work_queued();
}

static void a_process_may_exit_with_live_handles(void)
{
    in_child(exit_with_work_queued);
    in_child(release_in_an_exit_handler);
}

static int exit_handlers;

/* The linker sends the library's calls here, and the tests'. */
int real_atexit(void (*handler)(void)) __asm__("__real_atexit");
int count_atexit(void (*handler)(void)) __asm__("__wrap_atexit");

int count_atexit(void (*handler)(void))
{
    exit_handlers++;
    return real_atexit(handler);
}

static void only_starting_vulkan_adds_exit_handlers(void)
{
    for (int life = 0; life < 2; life++) {
        live_a_life((voisin_device_params){0});
        assert_int_equal(exit_handlers, target == ON_VULKAN ? 4 : 0);
    }
}

static void live_a_default_life(void)
{
    live_a_life((voisin_device_params){0});
}

static void a_fork_can_start_a_gpu_after_cpu_use(void)
{
    assert_ok(voisin_device_open("cpu", &(voisin_device_params){.threads = 1}, &device));
    use_everything(device, NULL);
    voisin_device_release(device);
    in_child(live_a_default_life);
}

static void find_the_gpu_gone(void)
{
    assert_fails(VOISIN_ERROR_UNAVAILABLE, "forked",
                 voisin_device_open(target_name(), NULL, &device));
    /* A fork of a process that used only Vulkan may still start CUDA. */
    assert_ok(voisin_device_open(target == ON_VULKAN ? "cpu" : "auto",
                                 &(voisin_device_params){.threads = 1}, &device));
    assert_string_equal(voisin_device_describe(device)->name, "cpu");
    use_everything(device, NULL);
    voisin_device_release(device);
}

static void use_inherited_gpu_handles(void)
{
    const voisin_status gone = VOISIN_ERROR_UNAVAILABLE;
    results found = results_create(task.asked.rows, task.k);
    voisin_search_params on_host = search_into(task, found);
    voisin_knn_params knn = knn_into(task, found);
    voisin_buffer *buffer;
    voisin_searcher *clone;
    assert_fails(gone, "forked", voisin_index_search(held_index, &on_host));
    assert_fails(gone, "forked", voisin_searcher_search(searcher, &search.params));
    assert_fails(gone, "forked", voisin_searcher_clone(searcher, &clone));
    assert_fails(gone, "forked",
                 voisin_index_add(held_index, &(voisin_add_params){.rows = task.rows}));
    assert_fails(gone, "forked", voisin_knn(device, &knn));
    assert_fails(gone, "forked",
                 voisin_buffer_create(device, &(voisin_buffer_params){.size = 1}, &buffer));
    assert_fails(gone, "forked", voisin_stream_synchronize(search.params.stream));
    release_handles();
    find_the_gpu_gone();
#ifdef VS_HAVE_CUDA
    assert_true(!controls || !controls->take_misuse());
#endif
}

static void an_inherited_gpu_handle_fails_clearly(void)
{
#ifdef VS_HAVE_CUDA
    if (target != ON_VULKAN)
        host_load();
#endif
    open_handles(0);
    in_child(use_inherited_gpu_handles);
    assert_index_solves(held_index, task);
    release_handles();
}

#ifdef VS_HAVE_CUDA
static void a_fork_of_a_host_that_started_cuda_is_told_so(void)
{
    host_start();
    in_child(find_the_gpu_gone);
}

static bool forked_in_init;

static void fork_now(void)
{
    in_child(find_the_gpu_gone);
    forked_in_init = true;
}

static void a_fork_while_the_driver_starts_does_not_hang(void)
{
    host_load();
    controls->during_init(fork_now);
    live_a_default_life();
    assert_true(forked_in_init);
}

static void the_cuda_runtimes_last_error_stays_as_it_was(void)
{
    char name[32];
    snprintf(name, sizeof name, "libcudart.so.%d", CUDA_VERSION / 1000);
    void *runtime = dlopen(name, RTLD_NOW);
    if (!runtime)
        skip_because(dlerror());
    int (*set_device)(int) = (int (*)(int))dlsym(runtime, "cudaSetDevice");
    int (*take_error)(void) = (int (*)(void))dlsym(runtime, "cudaGetLastError");
    assert_int_equal(set_device(0), 0);
    for (int pending = 0; pending < 2; pending++) {
        int error = pending ? set_device(9999) : 0;
        assert_int_equal(error != 0, pending);
        live_a_default_life();
        assert_int_equal(take_error(), error);
    }
}
#endif

const guest_test process_tests[] = {
    TEST(cpu_use_loads_no_driver, ON_CPU),
    TEST(cpu_search_works_on_both_sides_of_a_fork, ON_CPU),
    TEST(no_worker_is_still_starting_when_the_host_may_fork, ON_CPU),
    TEST(signals_and_the_environment_stay_as_they_were, ON_ALL),
    TEST(worker_threads_take_no_signals, ON_CPU),
    TEST(worker_threads_leave_the_signals_of_faults_unblocked, ON_CPU),
    TEST(the_callers_floating_point_mode_is_kept_and_changes_no_bit, ON_CPU | ON_GPU | ON_VULKAN),
    TEST(a_thousand_cycles_grow_nothing, ON_CPU | ON_CUDA),
    TEST(a_process_may_exit_with_live_handles, ON_ALL),
    TEST(only_starting_vulkan_adds_exit_handlers, ON_ALL),
    TEST(a_fork_can_start_a_gpu_after_cpu_use, ON_CUDA | ON_VULKAN),
    TEST(an_inherited_gpu_handle_fails_clearly, ON_CUDA | ON_VULKAN),
#ifdef VS_HAVE_CUDA
    TEST(a_fork_of_a_host_that_started_cuda_is_told_so, ON_CUDA),
    TEST(a_fork_while_the_driver_starts_does_not_hang, ON_TEST_DRIVER),
    TEST(the_cuda_runtimes_last_error_stays_as_it_was, ON_GPU),
#endif
    {0},
};
