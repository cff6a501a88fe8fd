/* NVIDIA does not publish the layout of a fatbin; the tests hold this one to cuobjdump. Numbers are
 * little-endian. Only payloads are ever compressed, and none is read here.
 *
 *     fatbin:  u32 magic, u16 version, u16 header size, u64 size of the entries that follow
 *     entry:   u16 kind, u16, u32 header size, u64 payload size, u64, u16 minor and u16 major
 *              version of the payload's format, u32 capability, u64, u64 flags, and more */
#include "survey.h"

#include <stdio.h>
#include <string.h>

enum {
    FATBIN_ENTRIES_SIZE = 8,
    FATBIN_HEADER = 16,
    ENTRY_KIND = 0,
    ENTRY_HEADER_SIZE = 4,
    ENTRY_PAYLOAD_SIZE = 8,
    ENTRY_MINOR = 24,
    ENTRY_MAJOR = 26,
    ENTRY_CAPABILITY = 28,
    ENTRY_FLAGS = 40,
    ENTRY_LEAST_HEADER = 48,
};

/* Other kinds, such as code for link-time optimisation, are not for a driver to run. */
#define KIND_PTX 1
#define KIND_CUBIN 2
#define KIND_OTHER_CUBIN 16 /* cuobjdump lists it as one. */
#define FLAG_SPECIFIC (1 << 20)
#define FLAG_FAMILY (1 << 21)

/* The magic, version 1, and the header's size. */
static const unsigned char opening[] = {0x50, 0xed, 0x55, 0xba, 1, 0, FATBIN_HEADER, 0};

static void skip(cli_bytes *bytes, size_t size)
{
    bytes->data += size;
    bytes->size -= size;
}

/* Takes one entry off the front, or returns what is wrong with it. An entry that is not an image
 * gives capability 0. */
static const char *take_entry(cli_bytes *entries, cli_image *image)
{
    *image = (cli_image){0};
    if (entries->size < ENTRY_LEAST_HEADER)
        return "ends inside an entry's header";
    cli_bytes entry = *entries, payload;
    uint64_t header_size = cli_bytes_number(entry, ENTRY_HEADER_SIZE, 4);
    if (header_size < ENTRY_LEAST_HEADER)
        return "has an entry whose header is too small";
    if (!cli_bytes_part(entry, header_size, cli_bytes_number(entry, ENTRY_PAYLOAD_SIZE, 8),
                        &payload))
        return "has an entry that runs past its end";

    uint64_t kind = cli_bytes_number(entry, ENTRY_KIND, 2);
    if (kind == KIND_PTX || kind == KIND_CUBIN || kind == KIND_OTHER_CUBIN) {
        uint64_t capability = cli_bytes_number(entry, ENTRY_CAPABILITY, 4);
        uint64_t flags = cli_bytes_number(entry, ENTRY_FLAGS, 8);
        if (capability < 10 || capability > 9999)
            return "has an image whose capability no GPU has";
        image->ptx = kind == KIND_PTX;
        image->capability = (int)capability;
        image->variant = (char)(flags & FLAG_SPECIFIC ? 'a' : flags & FLAG_FAMILY ? 'f' : 0);
        if (image->ptx)
            image->needs = cli_image_needs((int)cli_bytes_number(entry, ENTRY_MAJOR, 2),
                                           (int)cli_bytes_number(entry, ENTRY_MINOR, 2));
    }
    skip(entries, (size_t)header_size + payload.size);
    return NULL;
}

/* Takes one fatbin off the front and checks its entries. When it returns what is wrong, it has
 * still taken all that it looked at, so that a search for fatbins never goes back. */
static const char *take_fatbin(cli_bytes *rest, cli_bytes *entries)
{
    cli_bytes fatbin = *rest;
    skip(rest, 1);
    if (fatbin.size < FATBIN_HEADER || memcmp(fatbin.data, opening, sizeof opening) != 0)
        return "has no header of a known kind";
    if (!cli_bytes_part(fatbin, FATBIN_HEADER, cli_bytes_number(fatbin, FATBIN_ENTRIES_SIZE, 8),
                        entries))
        return "runs past the end of its section";

    const char *problem = NULL;
    cli_bytes unread = *entries;
    for (cli_image image; unread.size && !problem;)
        problem = take_entry(&unread, &image);
    skip(rest, (size_t)(unread.data - rest->data));
    return problem;
}

static bool count_image(cli_holdings *holdings, const cli_image *image)
{
    cli_tally *at = holdings->targets, *end = at + holdings->target_count;
    while (at < end && cli_image_compare(&at->image, image) < 0)
        at++;
    if (at == end || cli_image_compare(&at->image, image) != 0) {
        if (holdings->target_count == CLI_MOST_TARGETS)
            return false;
        memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
        *at = (cli_tally){.image = *image};
        holdings->target_count++;
    }
    at->count++;
    return true;
}

static void judge(cli_bytes entries, int driver, cli_verdict *verdict)
{
    cli_fit best = CLI_FIT_NONE;
    int needs = 0;
    for (cli_image image; entries.size && !take_entry(&entries, &image);) {
        cli_fit fit =
            image.capability ? cli_image_fit(&image, verdict->capability, driver) : CLI_FIT_NONE;
        if (fit > best || (fit == best && image.needs < needs)) {
            best = fit;
            needs = image.needs;
        }
    }
    verdict->fatbins[best]++;
    if (best == CLI_FIT_NEWER_DRIVER && needs > verdict->needs)
        verdict->needs = needs;
}

static const char *count_fatbin(cli_bytes entries, cli_survey *survey, cli_holdings *holdings)
{
    bool any = false;
    cli_image image;
    for (cli_bytes unread = entries; unread.size && !take_entry(&unread, &image);) {
        if (image.capability && !count_image(holdings, &image))
            return "adds more targets than there are GPUs";
        any = any || image.capability;
    }
    holdings->fatbins += any;
    for (size_t i = 0; any && i < survey->verdict_count; i++)
        judge(entries, survey->driver, &survey->verdicts[i]);
    return NULL;
}

static bool fail(cli_survey *survey, const char *problem)
{
    snprintf(survey->problem, sizeof survey->problem, "%s", problem);
    return false;
}

static bool fail_at(cli_survey *survey, size_t offset, const char *problem)
{
    snprintf(survey->problem, sizeof survey->problem, "damaged: the fatbin at byte %zu %s", offset,
             problem);
    return false;
}

/* A fatbin section holds nothing else but the zeros that align them. */
static bool read_linked(cli_bytes file, cli_bytes rest, cli_survey *survey)
{
    while (rest.size) {
        if (!*rest.data) {
            skip(&rest, 1);
            continue;
        }
        size_t offset = (size_t)(rest.data - file.data);
        cli_bytes entries;
        const char *problem = take_fatbin(&rest, &entries);
        if (!problem)
            problem = count_fatbin(entries, survey, &survey->linked);
        if (problem)
            return fail_at(survey, offset, problem);
    }
    return true;
}

/* Anywhere else, what only starts like a fatbin is some other data. */
static bool read_loose(cli_bytes file, cli_bytes rest, cli_survey *survey)
{
    const unsigned char *found;
    while ((found = memmem(rest.data, rest.size, opening, sizeof opening))) {
        skip(&rest, (size_t)(found - rest.data));
        cli_bytes entries;
        if (take_fatbin(&rest, &entries))
            continue;
        const char *problem = count_fatbin(entries, survey, &survey->loose);
        if (problem)
            return fail_at(survey, (size_t)(found - file.data), problem);
    }
    return true;
}

bool cli_survey_take(cli_bytes file, cli_survey *survey)
{
    static const char linked[] = ".nv_fatbin", relocatable[] = "__nv_relfatbin";
    survey->linked = survey->loose = (cli_holdings){0};
    survey->problem[0] = '\0';
    for (size_t i = 0; i < survey->verdict_count; i++)
        survey->verdicts[i] = (cli_verdict){.capability = survey->verdicts[i].capability};
    cli_elf elf;
    const char *problem = cli_elf_read(file, &elf);
    if (problem)
        return fail(survey, problem);

    /* Relocatable code is the device linker's input: it counts only while there is no output. */
    const char *wanted = relocatable;
    for (size_t i = 0; i < elf.section_count; i++)
        if (strcmp(cli_elf_section(&elf, i).name, linked) == 0)
            wanted = linked;

    bool sound = true;
    for (size_t i = 0; i < elf.section_count && sound; i++) {
        cli_section section = cli_elf_section(&elf, i);
        if (strcmp(section.name, wanted) == 0)
            sound = section.absent
                        ? fail(survey, "its fatbins were left out, as from a file of debug symbols")
                        : read_linked(file, section.content, survey);
        else if (section.data && strcmp(section.name, relocatable) != 0)
            sound = read_loose(file, section.content, survey);
    }
    return sound;
}
