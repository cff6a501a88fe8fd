/* The extension module voisin._native: one Python function for each C call that the package uses.
 *
 * A handle is a capsule. An array is the tuple (type, rows, cols, stride, address), or None; the
 * Python side keeps its memory alive. python/voisin/_native.pyi has the signatures. */
#ifndef VS_PYTHON_NATIVE_H
#define VS_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <voisin/voisin.h>

#define VS_DEVICE "voisin.device"
#define VS_STREAM "voisin.stream"
#define VS_INDEX "voisin.index"

#define VS_FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

#define VS_WITHOUT_GIL(statement)                                                                  \
    do {                                                                                           \
        PyThreadState *paused = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(paused);                                                              \
    } while (0)

extern PyMethodDef vs_runtime_functions[], vs_search_functions[], vs_index_functions[],
    vs_file_functions[], vs_array_functions[], vs_filter_functions[], vs_cloud_functions[],
    vs_code_functions[];

/* Converters for PyArg_ParseTuple's "O&". A stream or an array may be None. */
int vs_to_device(PyObject *object, void *device);
int vs_to_stream(PyObject *object, void *stream);
int vs_to_index(PyObject *object, void *index);
int vs_to_array(PyObject *object, void *array);
/* From a NumPy array. The result is absent if the library cannot read its type or layout. */
int vs_numpy_to_array(PyObject *object, void *out);

static inline bool vs_is_row_type(voisin_type type)
{
    return type >= VOISIN_TYPE_F32 && type <= VOISIN_TYPE_I8;
}

/* The rows that a call is limited to. At most one field is set. */
typedef struct vs_allowed {
    voisin_array ids;
    voisin_filter *filter;
    voisin_filter **filters; /* For PyMem_Free. */
} vs_allowed;

/* From None, an array, a filter, or a list with a filter or None for each query. */
bool vs_to_allowed(PyObject *object, vs_allowed *out);

/* A str from the library's text, which may quote a file name or content that is not UTF-8. */
PyObject *vs_text(const char *text);

/* Raises the library's last error, unless a callback has raised its own. Returns NULL. */
PyObject *vs_raise(voisin_status status);

/* Returns None on success, and otherwise raises as vs_raise does. */
PyObject *vs_none(voisin_status status);

/* Raises a search's failure, or returns its counts as a tuple, or None if there are none. */
PyObject *vs_search_result(voisin_status status, const voisin_search_counts *counts);

typedef struct vs_radius {
    const double *given; /* `value`, or NULL for None. */
    double value;
} vs_radius;

int vs_to_radius(PyObject *object, void *out);

/* A capsule that owns `pointer`. If the capsule cannot be made, `pointer` is released. */
PyObject *vs_handle(void *pointer, const char *name, void (*release)(void *));

/* Returns a capsule that owns a newly made index, or raises if `status` is a failure. */
PyObject *vs_index_handle(voisin_status status, voisin_index *index);

/* A library call that runs without the GIL, and whose callbacks may run Python code. */
typedef struct vs_python_call {
    PyObject
        *callback; /* None; True to poll for Ctrl-C; or a progress function, which also polls. */
    const voisin_index *index; /* The index that the call locks, or NULL. */
    PyThreadState *thread;
    double last_poll;             /* When Ctrl-C was last polled for, in seconds. */
    struct vs_python_call *outer; /* The call whose callback made this call, or NULL. */
} vs_python_call;

/* Call once, at import. On failure it sets an exception and returns false. */
bool vs_calls_prepare(void);

/* Releases the GIL, and returns the progress callback for the call's parameters. */
voisin_progress vs_call_begin(vs_python_call *call);
void vs_call_end(vs_python_call *call);

/* A callback takes the GIL with vs_call_resume, and releases it with vs_call_pause, which returns
 * false if a Python exception is set. */
void vs_call_resume(vs_python_call *call);
bool vs_call_pause(vs_python_call *call);

/* The voisin_interrupt callback of every device: polls for Ctrl-C. */
bool vs_wait_is_interrupted(void *unused);

/* Notes that this thread is about to use `index`. Returns false if it is inside a callback of a
 * call on that index. */
bool vs_call_enter(voisin_index *index);

#endif
