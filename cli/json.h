/* Writing JSON to standard output. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

/* A string in printable ASCII alone, with U+FFFD for each byte that is not UTF-8. An empty text is
 * null. */
void cli_json_text(const char *text);

#endif
