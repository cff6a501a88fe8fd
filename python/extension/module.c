/* Initialises voisin._native, and converts the handles, arrays and errors that all its functions
 * use. */
#include "native.h"

int vs_to_device(PyObject *object, void *device)
{
    return (*(voisin_device **)device = PyCapsule_GetPointer(object, VS_DEVICE)) != NULL;
}

int vs_to_stream(PyObject *object, void *stream)
{
    return object == Py_None ||
           (*(voisin_stream **)stream = PyCapsule_GetPointer(object, VS_STREAM)) != NULL;
}

int vs_to_index(PyObject *object, void *index)
{
    voisin_index *found = PyCapsule_GetPointer(object, VS_INDEX);
    if (found && !vs_call_enter(found)) {
        PyErr_SetString(PyExc_RuntimeError,
                        "an index cannot be used by a callback or signal handler that interrupts "
                        "one of its own calls");
        return 0;
    }
    *(voisin_index **)index = found;
    return found != NULL;
}

int vs_to_array(PyObject *object, void *array)
{
    if (object == Py_None)
        return 1;
    int type;
    long long rows, cols;
    Py_ssize_t stride;
    unsigned long long address;
    if (!PyArg_ParseTuple(object, "iLLnK", &type, &rows, &cols, &stride, &address))
        return 0;
    *(voisin_array *)array = (voisin_array){
        .type = (voisin_type)type,
        .rows = rows,
        .cols = cols,
        .stride = (size_t)stride,
        .data = (void *)(uintptr_t)address,
    };
    return 1;
}

PyObject *vs_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *vs_raise(voisin_status status)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *message = vs_text(voisin_last_error());
    PyObject *errors = message ? PyImport_ImportModule("voisin._errors") : NULL;
    PyObject *class =
        errors ? PyObject_CallMethod(errors, "class_of", "iO", (int)status, message) : NULL;
    if (class)
        PyErr_SetObject(class, message);
    Py_XDECREF(class);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *vs_none(voisin_status status)
{
    return status == VOISIN_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : vs_raise(status);
}

static void destroy_handle(PyObject *capsule)
{
    void (*release)(void *) = (void (*)(void *))PyCapsule_GetContext(capsule);
    release(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *vs_handle(void *pointer, const char *name, void (*release)(void *))
{
    PyObject *capsule = PyCapsule_New(pointer, name, destroy_handle);
    if (capsule)
        PyCapsule_SetContext(capsule, (void *)release);
    else
        release(pointer);
    return capsule;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "voisin._native"};
    PyMethodDef *tables[] = {vs_runtime_functions, vs_search_functions, vs_index_functions,
                             vs_file_functions,    vs_array_functions,  vs_filter_functions,
                             vs_cloud_functions,   vs_code_functions,   NULL};
    PyObject *module = vs_calls_prepare() ? PyModule_Create(&definition) : NULL;
    int failed = !module || PyModule_AddStringConstant(module, "version", voisin_version());
    for (PyMethodDef **table = tables; *table && !failed; table++)
        failed = PyModule_AddFunctions(module, *table);
#ifdef Py_GIL_DISABLED
    failed = failed || PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (failed)
        Py_CLEAR(module);
    return module;
}
