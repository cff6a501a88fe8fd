/* Threads and processes: mutexes, condition variables, thread-local values, and noticing a fork.
 * Code outside src/base uses these names, and never the operating system's own. */
#ifndef VS_BASE_THREAD_H
#define VS_BASE_THREAD_H

#include <stdbool.h>
#include <stdint.h>

/* Each system's header has vs_mutex, vs_condition, vs_once, vs_thread and vs_thread_key, whose
 * calls behave as pthreads' do. VS_EXIT_ENDS_THREADS is whether exit() ends the other threads
 * before it runs a library's atexit handlers.
 *
 * A key names one pointer in each thread, which starts as NULL. The library uses keys in place of
 * _Thread_local, because glibc aborts when it cannot allocate the thread-local storage of a library
 * that was loaded with dlopen. `destroy`, unless NULL, is given each pointer as its thread ends.
 * Creating and setting return false when the system runs out of keys or memory. */
#ifdef _WIN32
#include "base/windows/thread.h"
#else
#include "base/posix/thread.h"
#endif

/* vs_condition_wait with a time limit. Returns false if the time ran out. */
bool vs_condition_wait_for(vs_condition *condition, vs_mutex *mutex, double seconds);

/* Starts a thread that blocks every signal but those of faults, so that the host program's signal
 * handlers run on its own threads. Returns false if the system refuses. */
bool vs_thread_start(vs_thread *thread, void *(*run)(void *), void *argument);
void vs_thread_join(vs_thread thread);
void vs_thread_yield(void);

/* Has `run` called when the calling thread ends or calls exit(); in the second case, before every
 * atexit handler. Only glibc offers this. Elsewhere `run` is never called. */
void vs_thread_add_destructor(void (*run)(void *unused));

/* Whether the caller is the process's first thread. False where the system cannot tell. */
bool vs_thread_is_main(void);

/* Always positive. A forked child has a different id from its parent. */
int64_t vs_process_id(void);

/* Lets a forked child notice that it inherited some state, and repair that state before using it.
 * The child has none of the parent's other threads, which may have held the state's mutex. */
typedef struct vs_fork_guard {
    _Atomic int64_t process; /* Id of the owning process; negated while a child takes over. */
} vs_fork_guard;

void vs_fork_guard_init(vs_fork_guard *guard);

/* In a forked child, the first call runs `take_over`, and calls on other threads wait for it to
 * return. Every other call does nothing. */
void vs_fork_guard_check(vs_fork_guard *guard, void (*take_over)(void *context), void *context);

/* Whether this is a forked child that has not yet taken the state over. */
bool vs_fork_guard_is_inherited(vs_fork_guard *guard);

#endif
