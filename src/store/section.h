/* The parts of an index that Voisin's files keep, each as one section. Every kind and every codec
 * has a set of the sections that it uses. io/index/table.c gives them their names. */
#ifndef VS_STORE_SECTION_H
#define VS_STORE_SECTION_H

/* In the order of a file. */
typedef enum vs_section {
    VS_SECTION_CENTROIDS,
    VS_SECTION_RECALL,
    VS_SECTION_TUNING,
    VS_SECTION_IDS,
    VS_SECTION_LABELS,
    VS_SECTION_SPILLS,
    VS_SECTION_SPILLED_CODES,
    VS_SECTION_EDGES,
    VS_SECTION_MARKS,
    VS_SECTION_CODES,
    VS_SECTION_WHOLE,
    /* The CPU derives these from the others. They are saved so that a mapped index need not. */
    VS_SECTION_SCREEN,
    VS_SECTION_LISTS,
    VS_SECTION_SPILLED_LISTS,
    VS_SECTION_TREE,
    VS_SECTION_SKETCHES,
    VS_SECTIONS,
    VS_FIRST_DERIVED = VS_SECTION_SCREEN,
} vs_section;

/* A set of sections is a union of these, as in VS_HAS(IDS) | VS_HAS(TREE). */
#define VS_HAS(section) (1u << VS_SECTION_##section)

#endif
