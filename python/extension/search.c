/* Python bindings for the searches of an index, and for k-means. */
#include "native.h"

PyObject *vs_search_result(voisin_status status, const voisin_search_counts *counts)
{
    if (!counts || status != VOISIN_OK || PyErr_Occurred())
        return vs_none(status);
    return Py_BuildValue("KKK", (unsigned long long)counts->screened,
                         (unsigned long long)counts->reranked,
                         (unsigned long long)counts->fallback);
}

int vs_to_radius(PyObject *object, void *out)
{
    vs_radius *radius = out;
    radius->given = object == Py_None ? NULL : &radius->value;
    radius->value = radius->given ? PyFloat_AsDouble(object) : 0;
    return !PyErr_Occurred();
}

VS_FUNCTION(index_search)
{
    voisin_index *index;
    voisin_search_params params = {0};
    vs_python_call call = {0};
    voisin_search_counts counts = {0};
    long long k, nprobe, ef;
    int counting;
    PyObject *allow;
    vs_allowed allowed;
    vs_radius radius;
    if (!PyArg_ParseTuple(args, "O&O&LO&(LLd)OO&O&O&Op", vs_to_index, &index, vs_to_array,
                          &params.queries, &k, vs_to_radius, &radius, &nprobe, &ef, &params.recall,
                          &allow, vs_to_array, &params.out_distances, vs_to_array, &params.out_ids,
                          vs_to_stream, &params.stream, &call.callback, &counting) ||
        !vs_to_allowed(allow, &allowed))
        return NULL;
    params.allow = allowed.ids;
    params.filter = allowed.filter;
    params.filters = allowed.filters;
    params.counts = counting ? &counts : NULL;
    params.k = k;
    params.radius = radius.given;
    params.ef = ef;
    params.nprobe = nprobe;
    call.index = index;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_index_search(index, &params);
    vs_call_end(&call);
    PyMem_Free(allowed.filters);
    return vs_search_result(status, params.counts);
}

/* A search with no filter and no counts, which takes NumPy arrays themselves. Returns False, and
 * does nothing, if the queries need converting. */
VS_FUNCTION(index_search_numpy)
{
    voisin_index *index;
    voisin_search_params params = {0};
    vs_python_call call = {0};
    long long nprobe, ef;
    vs_radius radius;
    if (!PyArg_ParseTuple(args, "O&O&O&(LLd)O&O&O", vs_to_index, &index, vs_numpy_to_array,
                          &params.queries, vs_to_radius, &radius, &nprobe, &ef, &params.recall,
                          vs_numpy_to_array, &params.out_distances, vs_numpy_to_array,
                          &params.out_ids, &call.callback))
        return NULL;
    if (!vs_is_row_type(params.queries.type))
        Py_RETURN_FALSE;
    params.k = params.out_ids.cols;
    params.radius = radius.given;
    params.ef = ef;
    params.nprobe = nprobe;
    call.index = index;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_index_search(index, &params);
    vs_call_end(&call);
    return status == VOISIN_OK && !PyErr_Occurred() ? Py_NewRef(Py_True) : vs_none(status);
}

#define MATCHES "voisin.matches"

static void release_matches(void *matches)
{
    voisin_matches_release(matches);
}

/* Returns a capsule that owns the matches, their number, and the addresses of their offsets,
 * distances and ids. */
VS_FUNCTION(index_search_radius)
{
    voisin_index *index;
    voisin_radius_params params = {0};
    vs_python_call call = {0};
    long long nprobe, ef;
    int float64, on_device;
    PyObject *allow;
    vs_allowed allowed;
    if (!PyArg_ParseTuple(args, "O&O&d(LLd)OppO&O", vs_to_index, &index, vs_to_array,
                          &params.queries, &params.radius, &nprobe, &ef, &params.recall, &allow,
                          &float64, &on_device, vs_to_stream, &params.stream, &call.callback) ||
        !vs_to_allowed(allow, &allowed))
        return NULL;
    params.allow = allowed.ids;
    params.filter = allowed.filter;
    params.filters = allowed.filters;
    params.float64 = float64;
    params.on_device = on_device;
    params.ef = ef;
    params.nprobe = nprobe;
    call.index = index;
    voisin_matches *matches = NULL;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_index_search_radius(index, &params, &matches);
    vs_call_end(&call);
    PyMem_Free(allowed.filters);
    if (status != VOISIN_OK)
        return vs_raise(status);
    voisin_matches found = *matches;
    long long count = found.offsets[found.queries];
    return Py_BuildValue(
        "NLNNN", vs_handle(matches, MATCHES, release_matches), count,
        PyLong_FromVoidPtr((void *)found.offsets),
        PyLong_FromVoidPtr(float64 ? (void *)found.distances_f64 : (void *)found.distances),
        PyLong_FromVoidPtr((void *)found.ids));
}

VS_FUNCTION(matches_copy)
{
    PyObject *capsule;
    voisin_array distances, ids;
    voisin_stream *stream;
    if (!PyArg_ParseTuple(args, "OO&O&O&", &capsule, vs_to_array, &distances, vs_to_array, &ids,
                          vs_to_stream, &stream))
        return NULL;
    const voisin_matches *matches = PyCapsule_GetPointer(capsule, MATCHES);
    if (!matches)
        return NULL;
    voisin_status status;
    VS_WITHOUT_GIL(status = voisin_matches_copy(matches, &ids, &distances, stream));
    return vs_none(status);
}

/* Returns the objective, and the number of rounds that ran. */
VS_FUNCTION(kmeans)
{
    voisin_device *device;
    double objective = 0;
    int64_t ran = 0;
    voisin_kmeans_params params = {.out_objective = &objective, .out_rounds = &ran};
    voisin_array history = {0};
    vs_python_call call = {0};
    long long k, rounds, restarts;
    unsigned long long seed;
    int metric, random_start;
    if (!PyArg_ParseTuple(args, "O&O&LLKiO&pdLO&O&O&O&O&O", vs_to_device, &device, vs_to_array,
                          &params.points, &k, &rounds, &seed, &metric, vs_to_array, &params.start,
                          &random_start, &params.tolerance, &restarts, vs_to_array, &params.weights,
                          vs_to_array, &params.out_centroids, vs_to_array, &params.out_labels,
                          vs_to_array, &history, vs_to_stream, &params.stream, &call.callback))
        return NULL;
    params.k = k;
    params.rounds = rounds;
    params.seed = seed;
    params.random_start = random_start;
    params.restarts = restarts;
    params.metric = (voisin_metric)metric;
    params.out_history = history.data;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_kmeans(device, &params);
    vs_call_end(&call);
    return status == VOISIN_OK ? Py_BuildValue("dL", objective, (long long)ran) : vs_raise(status);
}

PyMethodDef vs_search_functions[] = {
    {"index_search", index_search, METH_VARARGS, NULL},
    {"index_search_numpy", index_search_numpy, METH_VARARGS, NULL},
    {"index_search_radius", index_search_radius, METH_VARARGS, NULL},
    {"matches_copy", matches_copy, METH_VARARGS, NULL},
    {"kmeans", kmeans, METH_VARARGS, NULL},
    {0},
};
