/* Counts the CUDA images in a library's bytes, and the fatbins that each GPU can run.
 *
 * nvcc leaves one fatbin for each source file: the same kernels, as an image for each target. A
 * kernel can be launched on a GPU if any image of its own fatbin fits that GPU. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include "elf_file.h"
#include "image.h"

#define CLI_MOST_TARGETS 256

typedef struct cli_tally {
    cli_image image;
    size_t count;
} cli_tally;

typedef struct cli_holdings {
    size_t fatbins;                      /* Those that hold a cubin or PTX. */
    cli_tally targets[CLI_MOST_TARGETS]; /* In the order of cli_image_compare. */
    size_t target_count;
} cli_holdings;

typedef struct cli_verdict {
    int capability;                /* Set by the caller. */
    size_t fatbins[CLI_FIT_COUNT]; /* By their best image. */
    int needs;                     /* The driver that would run all of CLI_FIT_NEWER_DRIVER. */
} cli_verdict;

/* The caller sets the first three fields. */
typedef struct cli_survey {
    int driver;
    cli_verdict *verdicts;
    size_t verdict_count;
    cli_holdings linked; /* In the fatbin section, where nvcc puts them and cuobjdump looks. */
    cli_holdings loose;  /* Among the library's other data, for its own code to load. */
    char problem[160];
} cli_survey;

/* False if the file cannot be made sense of: `problem` then says why, and the counts mean nothing.
 */
bool cli_survey_take(cli_bytes file, cli_survey *survey);

static inline size_t cli_survey_fatbins(const cli_survey *survey)
{
    return survey->linked.fatbins + survey->loose.fatbins;
}

static inline size_t cli_verdict_runnable(const cli_verdict *verdict)
{
    return verdict->fatbins[CLI_FIT_CUBIN] + verdict->fatbins[CLI_FIT_PTX];
}

#endif
