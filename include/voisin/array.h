/* Arrays: one description for every input and output of a search. An array owns nothing. */
#ifndef VOISIN_ARRAY_H
#define VOISIN_ARRAY_H

#include <voisin/api.h>

typedef enum voisin_type {
    VOISIN_TYPE_NONE = 0, /* The array is absent. */
    VOISIN_TYPE_F32 = 1,
    VOISIN_TYPE_F64 = 2,
    VOISIN_TYPE_F16 = 3,
    VOISIN_TYPE_BF16 = 4,
    VOISIN_TYPE_U8 = 5,
    VOISIN_TYPE_I8 = 6,
    VOISIN_TYPE_I32 = 7, /* Ids in files; not a row type. */
    VOISIN_TYPE_I64 = 8, /* Ids; not a row type. */
} voisin_type;

/* `rows` rows of `cols` adjacent elements, in the machine's byte order. The start and the stride
 * are multiples of the element's size. */
typedef struct voisin_array {
    voisin_type type;
    int64_t rows;
    int64_t cols;
    size_t stride; /* Bytes from one row to the next. 0: the rows are packed. */
    /* Either a pointer, to host memory or, for a CUDA device, to that GPU's memory... */
    void *data;
    /* ...or a buffer of the device, and the offset in bytes of the first row. */
    voisin_buffer *buffer;
    size_t offset;
} voisin_array;

/* Bytes in an element; 0 for a value that is not a type. */
VOISIN_API size_t voisin_type_size(voisin_type type);

/* "float32", "uint8" and so on. */
VOISIN_API const char *voisin_type_name(voisin_type type);

/* Packed rows at a pointer. The library writes only to arrays that it is given as outputs. */
static inline voisin_array voisin_array_of(voisin_type type, const void *data, int64_t rows,
                                           int64_t cols)
{
    voisin_array array = {type, rows, cols, 0, (void *)data, NULL, 0};
    return array;
}

/* Packed rows at the start of a buffer. */
static inline voisin_array voisin_array_in(voisin_type type, voisin_buffer *buffer, int64_t rows,
                                           int64_t cols)
{
    voisin_array array = {type, rows, cols, 0, NULL, buffer, 0};
    return array;
}

static inline voisin_array voisin_array_f32(const float *data, int64_t rows, int64_t cols)
{
    return voisin_array_of(VOISIN_TYPE_F32, data, rows, cols);
}

static inline voisin_array voisin_array_f64(const double *data, int64_t rows, int64_t cols)
{
    return voisin_array_of(VOISIN_TYPE_F64, data, rows, cols);
}

static inline voisin_array voisin_array_i64(const int64_t *data, int64_t rows, int64_t cols)
{
    return voisin_array_of(VOISIN_TYPE_I64, data, rows, cols);
}

#endif
