/* Reads the type and layout of an array: of NumPy's through its array interface, and of any other
 * through a DLPack capsule, of version 1 or the unversioned protocol before it.
 *
 * A DLPack capsule is never renamed as "used", so it still owns its tensor. The tensor lives as
 * long as the capsule does, and the capsule's destructor releases it. */
#include "native.h"

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* In elements. NULL: packed, the last axis varying fastest. */
    uint64_t byte_offset;
} dl_tensor;

/* An unversioned capsule points to a struct that starts with its dl_tensor. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
};

static const dl_tensor *tensor_in(PyObject *capsule)
{
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
        return PyCapsule_GetPointer(capsule, "dltensor");
    const dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed->major == 1)
        return &managed->tensor;
    PyErr_Format(PyExc_BufferError, "the array is of DLPack %u; this release reads version 1",
                 (unsigned)managed->major);
    return NULL;
}

static voisin_type type_of(const dl_tensor *tensor)
{
    static const struct {
        uint8_t code, bits;
        voisin_type type;
    } known[] = {
        {DL_FLOAT, 32, VOISIN_TYPE_F32},   {DL_INT, 64, VOISIN_TYPE_I64},
        {DL_FLOAT, 64, VOISIN_TYPE_F64},   {DL_FLOAT, 16, VOISIN_TYPE_F16},
        {DL_BFLOAT, 16, VOISIN_TYPE_BF16}, {DL_UINT, 8, VOISIN_TYPE_U8},
        {DL_INT, 8, VOISIN_TYPE_I8},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].code == tensor->code && known[i].bits == tensor->bits && tensor->lanes == 1)
            return known[i].type;
    return VOISIN_TYPE_NONE;
}

/* A matrix, or a vector as one column. It is absent if the library cannot read the tensor's type or
 * layout. */
static voisin_array array_of(const dl_tensor *tensor)
{
    voisin_type type = type_of(tensor);
    if (type == VOISIN_TYPE_NONE || tensor->ndim < 1 || tensor->ndim > 2)
        return (voisin_array){0};

    bool matrix = tensor->ndim == 2;
    long long rows = tensor->shape[0], cols = matrix ? tensor->shape[1] : 1;
    long long stride = tensor->strides && rows > 1 ? tensor->strides[0] : cols;
    long long size = (long long)voisin_type_size(type);
    unsigned long long address = (uintptr_t)tensor->data + tensor->byte_offset;
    bool adjacent = cols < 2 || !tensor->strides || tensor->strides[1] == 1;
    if (rows && cols && (!adjacent || stride < cols || address % (unsigned long long)size))
        return (voisin_array){0};
    return (voisin_array){.type = type,
                          .rows = rows,
                          .cols = cols,
                          .stride = (size_t)(stride * size),
                          .data = (void *)(uintptr_t)address};
}

/* The array's tuple, or None if it is absent. */
static PyObject *view_of(voisin_array array)
{
    if (array.type == VOISIN_TYPE_NONE)
        Py_RETURN_NONE;
    return Py_BuildValue("iLLLK", (int)array.type, (long long)array.rows, (long long)array.cols,
                         (long long)array.stride, (unsigned long long)(uintptr_t)array.data);
}

VS_FUNCTION(dlpack_view)
{
    const dl_tensor *tensor = tensor_in(args);
    return tensor ? view_of(array_of(tensor)) : NULL;
}

/* NumPy's PyArrayInterface, and two of its flags. */
typedef struct numpy_interface {
    int two, ndim;
    char kind;
    int item_size, flags;
    const Py_intptr_t *shape, *strides; /* The strides are in bytes. */
    void *data;
} numpy_interface;

enum {
    NUMPY_ALIGNED = 0x100,
    NUMPY_NOT_SWAPPED = 0x200
};

static voisin_array array_of_numpy(const numpy_interface *array)
{
    int needed = NUMPY_ALIGNED | NUMPY_NOT_SWAPPED;
    if (array->ndim > 2 || (array->flags & needed) != needed || array->item_size > 8 ||
        (array->kind != 'f' && array->kind != 'i' && array->kind != 'u'))
        return (voisin_array){0};
    int64_t shape[2] = {0}, strides[2] = {0};
    for (int i = 0; i < array->ndim; i++) {
        shape[i] = array->shape[i];
        strides[i] =
            array->strides[i] % array->item_size ? -1 : array->strides[i] / array->item_size;
    }
    uint8_t code = array->kind == 'f' ? DL_FLOAT : array->kind == 'i' ? DL_INT : DL_UINT;
    return array_of(&(dl_tensor){array->data, .ndim = array->ndim, .code = code,
                                 .bits = (uint8_t)(8 * array->item_size), .lanes = 1,
                                 .shape = shape, .strides = strides});
}

/* This is several times as fast as DLPack, which before NumPy 2.1 also refuses read-only arrays. */
int vs_numpy_to_array(PyObject *object, void *out)
{
    static PyObject *_Atomic interned;
    PyObject *name = interned;
    if (!name)
        interned = name = PyUnicode_InternFromString("__array_struct__");
    PyObject *capsule = name ? PyObject_GetAttr(object, name) : NULL;
    const numpy_interface *array = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (array)
        *(voisin_array *)out = array_of_numpy(array);
    Py_XDECREF(capsule);
    return array != NULL;
}

VS_FUNCTION(numpy_view)
{
    voisin_array array;
    return vs_numpy_to_array(args, &array) ? view_of(array) : NULL;
}

/* Replaces infinities with the largest finite values, in a writable NumPy array of float32. This is
 * ten times as fast as NumPy's `clip` of a few results. Returns False for any other array. */
VS_FUNCTION(numpy_make_finite)
{
    voisin_array array;
    if (!vs_numpy_to_array(args, &array))
        return NULL;
    if (array.type != VOISIN_TYPE_F32)
        Py_RETURN_FALSE;
    for (int64_t row = 0; row < array.rows; row++) {
        uint32_t *bits = (uint32_t *)((char *)array.data + (size_t)row * array.stride);
        for (int64_t j = 0; j < array.cols; j++)
            bits[j] -= (bits[j] & INT32_MAX) == 0x7f800000;
    }
    Py_RETURN_TRUE;
}

VS_FUNCTION(dlpack_ndim)
{
    const dl_tensor *tensor = tensor_in(args);
    return tensor ? PyLong_FromLong(tensor->ndim) : NULL;
}

static PyObject *tuple_of(const int64_t *values, int count, long long factor)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i] * factor);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Returns the address, the shape and the strides in bytes of a bfloat16 tensor, which NumPy cannot
 * import. Returns None for any other type. */
VS_FUNCTION(dlpack_bfloat16)
{
    const dl_tensor *tensor = tensor_in(args);
    if (!tensor)
        return NULL;
    if (type_of(tensor) != VOISIN_TYPE_BF16)
        Py_RETURN_NONE;
    unsigned long long address = (uintptr_t)tensor->data + tensor->byte_offset;
    return Py_BuildValue("KNN", address, tuple_of(tensor->shape, tensor->ndim, 1),
                         tensor->strides ? tuple_of(tensor->strides, tensor->ndim, 2)
                                         : Py_NewRef(Py_None));
}

PyMethodDef vs_array_functions[] = {
    {"dlpack_bfloat16", dlpack_bfloat16, METH_O, NULL},
    {"numpy_view", numpy_view, METH_O, NULL},
    {"numpy_make_finite", numpy_make_finite, METH_O, NULL},
    {"dlpack_view", dlpack_view, METH_O, NULL},
    {"dlpack_ndim", dlpack_ndim, METH_O, NULL},
    {0},
};
