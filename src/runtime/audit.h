/* A snapshot is a list of facts in words. Each source adds its own, and one comparison serves all.
 */
#ifndef VS_RUNTIME_AUDIT_H
#define VS_RUNTIME_AUDIT_H

#include <voisin/audit.h>

typedef enum vs_fact_kind {
    VS_FACT_SETTING, /* Any difference is a change. */
    VS_FACT_STARTED, /* Listed while something runs: its start is a note, and its end a change. */
    VS_FACT_BYTES,   /* A difference is a note. */
} vs_fact_kind;

typedef struct vs_fact {
    vs_fact_kind kind;
    char subject[112]; /* "cuda:0: the stack limit". Facts are matched by it. */
    char value[64];    /* "1024 bytes". */
    /* Its value in a snapshot that does not list it. NULL: unknown, and so not compared. */
    const char *otherwise;
    size_t bytes;
} vs_fact;

/* Appends `fact` with this subject, after "owner: " if there is one, and this value. A lack of
 * memory fails the snapshot once it is complete. */
void vs_audit_add(voisin_audit *audit, vs_fact fact, const char *owner, const char *subject,
                  const char *format, ...) __attribute__((format(printf, 5, 6)));

#define VS_SETTING ((vs_fact){.kind = VS_FACT_SETTING})

void vs_audit_floating_point(voisin_audit *audit);

/* `library` is the CUDA driver, which the process had loaded already. */
voisin_status vs_audit_cuda(voisin_audit *audit, void *library);

#endif
