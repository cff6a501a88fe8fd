/* A libFuzzer target for what `voisin doctor` reads libraries with. Good samples are the files that
 * test_doctor.py leaves under pytest's --basetemp. */
#include "io/fuzz.h"
#include "survey.h"

#define GPU_COUNT 3

/* Every image takes bytes of its own, and is counted under one name. */
static void check(const cli_holdings *holdings, size_t file_size)
{
    size_t images = 0;
    for (size_t i = 0; i < holdings->target_count; i++) {
        const cli_tally *tally = &holdings->targets[i];
        char name[CLI_IMAGE_NAME_SIZE];
        cli_image_name(&tally->image, name);
        require(tally->count > 0 && name[0] == (tally->image.ptx ? 'c' : 's'));
        require(i == 0 || cli_image_compare(&tally[-1].image, &tally->image) < 0);
        images += tally->count;
    }
    require(holdings->fatbins <= images && images <= file_size / 48);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cli_verdict verdicts[GPU_COUNT] = {{.capability = 61}, {.capability = 90}, {.capability = 103}};
    cli_survey survey = {.driver = 12080, .verdicts = verdicts, .verdict_count = GPU_COUNT};
    bool sound = cli_survey_take((cli_bytes){data, size}, &survey);
    require(sound == !survey.problem[0]);
    if (!sound)
        return 0;
    check(&survey.linked, size);
    check(&survey.loose, size);
    for (const cli_verdict *verdict = verdicts; verdict < verdicts + GPU_COUNT; verdict++) {
        size_t ahead = verdict->fatbins[CLI_FIT_NEWER_DRIVER];
        require(cli_verdict_runnable(verdict) + ahead + verdict->fatbins[CLI_FIT_NONE] ==
                cli_survey_fatbins(&survey));
        require(ahead ? verdict->needs > survey.driver : verdict->needs == 0);
    }
    return 0;
}
