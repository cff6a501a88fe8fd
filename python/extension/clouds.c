/* Python bindings for the calls on clouds: search without an index, and farthest-point sampling. */
#include "native.h"

VS_FUNCTION(knn)
{
    voisin_device *device;
    voisin_knn_params params = {0};
    vs_python_call call = {0};
    voisin_search_counts counts = {0};
    long long clouds, k;
    vs_radius radius;
    int metric, exclude_self, unchecked, split, counting;
    if (!PyArg_ParseTuple(args, "O&O&O&LO&O&LiO&ppiO&O&O&Op", vs_to_device, &device, vs_to_array,
                          &params.base, vs_to_array, &params.queries, &clouds, vs_to_array,
                          &params.offsets, vs_to_array, &params.query_offsets, &k, &metric,
                          vs_to_radius, &radius, &exclude_self, &unchecked, &split, vs_to_array,
                          &params.out_distances, vs_to_array, &params.out_ids, vs_to_stream,
                          &params.stream, &call.callback, &counting))
        return NULL;
    params.radius = radius.given;
    params.counts = counting ? &counts : NULL;
    params.clouds = clouds;
    params.k = k;
    params.metric = (voisin_metric)metric;
    params.exclude_self = exclude_self;
    params.unchecked = unchecked;
    params.split = (voisin_split)split;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_knn(device, &params);
    vs_call_end(&call);
    return vs_search_result(status, params.counts);
}

/* A search of one cloud with no options, which takes NumPy arrays themselves. Returns False, and
 * does nothing, if they need converting. */
VS_FUNCTION(knn_numpy)
{
    voisin_device *device;
    voisin_knn_params params = {0};
    vs_python_call call = {0};
    int metric;
    if (!PyArg_ParseTuple(args, "O&O&O&iO&O&O", vs_to_device, &device, vs_numpy_to_array,
                          &params.base, vs_numpy_to_array, &params.queries, &metric,
                          vs_numpy_to_array, &params.out_distances, vs_numpy_to_array,
                          &params.out_ids, &call.callback))
        return NULL;
    if (!vs_is_row_type(params.base.type) || !vs_is_row_type(params.queries.type))
        Py_RETURN_FALSE;
    params.k = params.out_ids.cols;
    params.metric = (voisin_metric)metric;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_knn(device, &params);
    vs_call_end(&call);
    return status == VOISIN_OK && !PyErr_Occurred() ? Py_NewRef(Py_True) : vs_none(status);
}

VS_FUNCTION(farthest)
{
    voisin_device *device;
    voisin_farthest_params params = {0};
    vs_python_call call = {0};
    long long clouds, count, start;
    int unchecked;
    if (!PyArg_ParseTuple(args, "O&O&LO&LLO&pO&O&O", vs_to_device, &device, vs_to_array,
                          &params.points, &clouds, vs_to_array, &params.offsets, &count, &start,
                          vs_to_array, &params.starts, &unchecked, vs_to_array, &params.out_ids,
                          vs_to_stream, &params.stream, &call.callback))
        return NULL;
    params.clouds = clouds;
    params.count = count;
    params.start = start;
    params.unchecked = unchecked;
    params.progress = vs_call_begin(&call);
    voisin_status status = voisin_farthest(device, &params);
    vs_call_end(&call);
    return vs_none(status);
}

PyMethodDef vs_cloud_functions[] = {
    {"knn", knn, METH_VARARGS, NULL},
    {"knn_numpy", knn_numpy, METH_VARARGS, NULL},
    {"farthest", farthest, METH_VARARGS, NULL},
    {0},
};
