/* Threads and processes, with POSIX calls. */
#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

bool vs_condition_wait_for(vs_condition *condition, vs_mutex *mutex, double seconds)
{
    struct timespec end = {0};
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(seconds * 1e9);
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    return pthread_cond_timedwait(condition, mutex, &end) == 0;
}

bool vs_thread_start(vs_thread *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, callers;
    sigfillset(&all);
    /* A thread that faults with that signal blocked kills the process, whatever handler it has. */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGFPE);
    sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

void vs_thread_join(vs_thread thread)
{
    pthread_join(thread, NULL);
}

void vs_thread_yield(void)
{
    sched_yield();
}

void vs_thread_add_destructor(void (*run)(void *unused))
{
#ifdef __GLIBC__
    /* C++ compilers register the destructors of thread_local objects with this function. Its last
     * argument is any address in the library that must stay loaded until they have run. */
    int add_destructor(void (*)(void *), void *, void *) __asm__("__cxa_thread_atexit_impl");
    static char in_this_library;
    add_destructor(run, NULL, &in_this_library);
#else
    (void)run;
#endif
}

bool vs_thread_is_main(void)
{
#ifdef __linux__
    return syscall(SYS_gettid) == getpid();
#else
    return false;
#endif
}

/* getpid is a system call, and a search asks for the id several times. So the id is cached in a
 * page that Linux zeroes in a forked child. NULL where there is no such page. */
static _Atomic int64_t *cached_id;
static vs_once cached_id_once = VS_ONCE_INIT;

static void map_cached_id(void)
{
#ifdef MADV_WIPEONFORK
    size_t size = sizeof *cached_id;
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return;
    /* An emulator may accept any advice and ignore it. So MADV_WIPEONFORK is trusted only if the
     * system rejects advice that is invalid. */
    if (madvise(page, size, -1) != 0 && madvise(page, size, MADV_WIPEONFORK) == 0)
        cached_id = page;
    else
        munmap(page, size);
#endif
}

int64_t vs_process_id(void)
{
    vs_run_once(&cached_id_once, map_cached_id);
    if (!cached_id)
        return getpid();
    if (!*cached_id)
        *cached_id = getpid();
    return *cached_id;
}
