/* What `voisin doctor` prints, for a person or as JSON. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include "machine.h"
#include "survey.h"

typedef struct cli_report {
    void (*begin)(const cli_machine *machine);
    /* The survey has a verdict for each of the machine's devices, or else a problem. */
    void (*library)(const cli_machine *machine, const char *path, const cli_survey *survey,
                    bool first);
    const char *end;
} cli_report;

extern const cli_report cli_report_text;
extern const cli_report cli_report_json;

#endif
