/* Python bindings for files: saving, loading and verifying an index, by path or through a Python
 * read or write function, and opening a file of vectors. */
#include "native.h"

/* The most bytes that are copied into one bytes object. */
#define CHUNK_BYTES ((size_t)16 << 20)

typedef struct python_file {
    vs_python_call call;
    PyObject *function;
} python_file;

static Py_ssize_t chunk_size(size_t size)
{
    return (Py_ssize_t)(size < CHUNK_BYTES ? size : CHUNK_BYTES);
}

static bool write_bytes(void *user, const void *bytes, size_t size)
{
    python_file *to = user;
    vs_call_resume(&to->call);
    for (size_t done = 0; done < size && !PyErr_Occurred(); done += CHUNK_BYTES)
        Py_XDECREF(PyObject_CallFunction(to->function, "y#", (const char *)bytes + done,
                                         chunk_size(size - done)));
    return vs_call_pause(&to->call);
}

static int64_t read_bytes(void *user, void *bytes, size_t size)
{
    python_file *from = user;
    vs_call_resume(&from->call);
    Py_ssize_t requested = chunk_size(size), given = 0;
    PyObject *chunk =
        PyErr_Occurred() ? NULL : PyObject_CallFunction(from->function, "n", requested);
    char *start = NULL;
    if (chunk && PyBytes_AsStringAndSize(chunk, &start, &given) == 0) {
        if (given <= requested)
            memcpy(bytes, start, (size_t)given);
        else
            PyErr_Format(PyExc_OSError, "a reader that was asked for %zd bytes gave %zd", requested,
                         given);
    }
    Py_XDECREF(chunk);
    return vs_call_pause(&from->call) ? given : -1;
}

/* `user` is the array of the bytes that have not been read yet. */
static int64_t read_array(void *user, void *bytes, size_t size)
{
    voisin_array *left = user;
    size_t taken = size < (size_t)left->rows ? size : (size_t)left->rows;
    if (taken)
        memcpy(bytes, left->data, taken);
    left->data = (char *)left->data + taken;
    left->rows -= (int64_t)taken;
    return (int64_t)taken;
}

VS_FUNCTION(index_save)
{
    voisin_index *index;
    voisin_save_params params = {0};
    python_file to = {0};
    int format, id_map, direct_map, derived, fast_scan;
    if (!PyArg_ParseTuple(args, "O&yOii(ipii)pO", vs_to_index, &index, &params.path, &to.function,
                          &format, &id_map, &direct_map, &fast_scan, &params.quantizer_m,
                          &params.quantizer_ef, &derived, &to.call.callback))
        return NULL;
    if (to.function != Py_None)
        params.writer = (voisin_writer){write_bytes, &to};
    params.format = (voisin_format)format;
    params.id_map = (voisin_id_map)id_map;
    params.direct_map = (uint64_t)direct_map;
    params.fast_scan = fast_scan;
    params.omit_derived = !derived;
    to.call.index = index;
    params.progress = vs_call_begin(&to.call);
    voisin_status status = voisin_index_save(index, &params);
    vs_call_end(&to.call);
    return vs_none(status);
}

/* In place of a read function, it takes the view of a whole file's packed bytes. Returns the index,
 * the voisin_id_map of its file, the FaissDetails of that, and whether it is mapped. */
VS_FUNCTION(index_load)
{
    voisin_device *device;
    voisin_origin origin = {0};
    voisin_load_params params = {.out_origin = &origin};
    python_file from = {0};
    Py_ssize_t scratch;
    int refine_on, split, map;
    if (!PyArg_ParseTuple(args, "O&yOinipO", vs_to_device, &device, &params.path, &from.function,
                          &refine_on, &scratch, &split, &map, &from.call.callback))
        return NULL;
    voisin_array content = {0};
    if (PyCallable_Check(from.function))
        params.reader = (voisin_reader){read_bytes, &from};
    else if (!vs_to_array(from.function, &content))
        return NULL;
    else if (content.type)
        params.reader = (voisin_reader){read_array, &content};
    params.scratch_bytes = (size_t)scratch;
    params.split = (voisin_split)split;
    params.map = map;
    params.refine_on = (uint64_t)refine_on;
    voisin_index *index = NULL;
    params.progress = vs_call_begin(&from.call);
    voisin_status status = voisin_index_load(device, &params, &index);
    vs_call_end(&from.call);
    return Py_BuildValue("Ni(iOii)O", vs_index_handle(status, index), (int)origin.id_map,
                         (int)origin.direct_map, origin.fast_scan ? Py_True : Py_False,
                         origin.quantizer_m, origin.quantizer_ef,
                         origin.mapped ? Py_True : Py_False);
}

VS_FUNCTION(index_verify)
{
    voisin_verify_params params = {0};
    python_file from = {0};
    if (!PyArg_ParseTuple(args, "yOO", &params.path, &from.function, &from.call.callback))
        return NULL;
    if (from.function != Py_None)
        params.reader = (voisin_reader){read_bytes, &from};
    params.progress = vs_call_begin(&from.call);
    voisin_status status = voisin_index_verify(&params);
    vs_call_end(&from.call);
    return vs_none(status);
}

static void release_file(void *file)
{
    voisin_file_release(file);
}

/* Returns the file, its rows and its notes. */
VS_FUNCTION(file_open)
{
    const char *path;
    voisin_file_params params = {0};
    vs_python_call call = {0};
    int map;
    if (!PyArg_ParseTuple(args, "yzpO", &path, &params.columns, &map, &call.callback))
        return NULL;
    params.map = map;
    voisin_file *file = NULL;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_file_open(path, &params, &file);
    vs_call_end(&call);
    if (status != VOISIN_OK)
        return vs_raise(status);
    voisin_array rows = voisin_file_describe(file)->rows;
    PyObject *notes = vs_text(voisin_file_describe(file)->notes);
    return Py_BuildValue("N(iLLnN)N", vs_handle(file, "voisin.file", release_file), (int)rows.type,
                         (long long)rows.rows, (long long)rows.cols, (Py_ssize_t)rows.stride,
                         PyLong_FromVoidPtr(rows.data), notes);
}

PyMethodDef vs_file_functions[] = {
    {"index_save", index_save, METH_VARARGS, NULL},
    {"index_load", index_load, METH_VARARGS, NULL},
    {"index_verify", index_verify, METH_VARARGS, NULL},
    {"file_open", file_open, METH_VARARGS, NULL},
    {0},
};
