/* Another program's CUDA images, and which GPUs can run them. */
#ifndef CLI_IMAGE_H
#define CLI_IMAGE_H

#include <stdbool.h>

#define CLI_IMAGE_NAME_SIZE 24

/* CUDA versions are numbered as the driver does: 12080 is 12.8. */
typedef struct cli_image {
    bool ptx;
    int capability; /* 10 * major + minor. */
    char variant;   /* 'a' for that capability alone, 'f' for its family, or 0. */
    int needs;      /* For PTX, the oldest CUDA whose driver compiles it. */
} cli_image;

/* How well a GPU is served, from worst to best. */
typedef enum cli_fit {
    CLI_FIT_NONE,
    CLI_FIT_NEWER_DRIVER, /* By PTX, were the driver to know its version. */
    CLI_FIT_PTX,
    CLI_FIT_CUBIN,
    CLI_FIT_COUNT,
} cli_fit;

/* The CUDA version that brought in a version of the PTX language; 0 if every CUDA 12 has it. */
int cli_image_needs(int ptx_major, int ptx_minor);

cli_fit cli_image_fit(const cli_image *image, int capability, int driver);

/* As in "sm_90a" and "compute_75". */
void cli_image_name(const cli_image *image, char name[CLI_IMAGE_NAME_SIZE]);

/* Cubins first, each kind by capability. 0 for images of one name. */
int cli_image_compare(const cli_image *a, const cli_image *b);

#endif
