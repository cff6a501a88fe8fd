/* Releases the GIL around library calls, and takes it back in their callbacks, to report progress
 * and to poll for Ctrl-C.
 *
 * This is the only file of the extension that calls the operating system: for thread-specific
 * keys and a monotonic clock. */
#include "native.h"

#ifdef _WIN32
#include <windows.h>

typedef DWORD thread_key;
#define key_create(key) ((*(key) = TlsAlloc()) != TLS_OUT_OF_INDEXES)
#define key_get TlsGetValue
#define key_set TlsSetValue

static double now(void)
{
    return 1e-3 * (double)GetTickCount64();
}
#else
#include <pthread.h>
#include <time.h>

typedef pthread_key_t thread_key;
#define key_create(key) (pthread_key_create(key, NULL) == 0)
#define key_get pthread_getspecific
#define key_set pthread_setspecific

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
#endif

/* Taking the GIL from a busy thread costs up to 5 ms, so Ctrl-C is polled only this often. */
#define SIGNAL_SECONDS 0.05

/* For each thread, the innermost call whose callback it is running, and the index that it last
 * gave to the library. */
static thread_key resumed, entered;

bool vs_calls_prepare(void)
{
    static bool prepared;
    prepared = prepared || (key_create(&resumed) && key_create(&entered));
    if (!prepared)
        PyErr_SetString(PyExc_ImportError, "the process has used up its thread-specific keys");
    return prepared;
}

void vs_call_resume(vs_python_call *call)
{
    PyEval_RestoreThread(call->thread);
    call->outer = key_get(resumed);
    key_set(resumed, call);
}

bool vs_call_pause(vs_python_call *call)
{
    key_set(resumed, call->outer);
    key_set(entered, (void *)call->index);
    bool ok = !PyErr_Occurred();
    PyEval_SaveThread();
    return ok;
}

bool vs_call_enter(voisin_index *index)
{
    for (const vs_python_call *call = key_get(resumed); call; call = call->outer)
        if (call->index == index)
            return false;
    key_set(entered, index);
    return true;
}

/* Runs Python's signal handlers only if Ctrl-C was pressed. Handlers of other signals are left
 * until the call ends, because they may want to use the index that the call has locked. */
static void poll_ctrl_c(void)
{
    if (!PyErr_Occurred() && PyOS_InterruptOccurred()) {
        PyErr_SetInterrupt();
        PyErr_CheckSignals();
    }
}

/* Runs on a thread that released the GIL and now waits for an index's lock, or holds it.
 * PyGILState_Ensure restores that thread's own state. Python delivers signals to the main thread
 * only. */
bool vs_wait_is_interrupted(void *unused)
{
    (void)unused;
    PyGILState_STATE state = PyGILState_Ensure();
    vs_python_call call = {.index = key_get(entered), .outer = key_get(resumed)};
    key_set(resumed, &call);
    poll_ctrl_c();
    key_set(resumed, call.outer);
    key_set(entered, (void *)call.index);
    bool raised = PyErr_Occurred() != NULL;
    PyGILState_Release(state);
    return raised;
}

static bool report(void *user, double done)
{
    vs_python_call *call = user;
    if (call->callback == Py_True && now() - call->last_poll < SIGNAL_SECONDS)
        return true;
    vs_call_resume(call);
    poll_ctrl_c();
    if (!PyErr_Occurred() && call->callback != Py_True)
        Py_XDECREF(PyObject_CallFunction(call->callback, "d", done));
    call->last_poll = now();
    return vs_call_pause(call);
}

voisin_progress vs_call_begin(vs_python_call *call)
{
    call->thread = PyEval_SaveThread();
    if (!call->callback || call->callback == Py_None)
        return (voisin_progress){0};
    call->last_poll = now();
    return (voisin_progress){report, call};
}

void vs_call_end(vs_python_call *call)
{
    PyEval_RestoreThread(call->thread);
}
