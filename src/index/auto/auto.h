/* An Auto index chooses its own "layout": a kind, a codec and their sizes, as a spec would name
 * them. At any moment it is an ordinary index of that layout. When its rows have outgrown the
 * layout, it builds another index beside itself, and takes that one's place.
 *
 * Searches go on while it builds. Changes wait at the index's `gate`, which only Auto uses. */
#ifndef VS_INDEX_AUTO_AUTO_H
#define VS_INDEX_AUTO_AUTO_H

#include "index/index.h"
#include "index/spill.h"

/* choice.c. The caller of each has passed the gate. */

/* Sets `*layout` to the metadata that suits the index once it has `more` more rows. `*changes` gets
 * whether the index should be rebuilt for that. */
voisin_status vs_auto_choose(const voisin_index *index, int64_t more, vs_metadata *layout,
                             bool *changes);

/* Only lists are trained, so only they gain from being built again as they are. */
bool vs_auto_is_worth_building(const voisin_index *index, const vs_metadata *layout);

/* Whether a layout is only a first guess, which vs_auto_revise replaces once its lists have been
 * trained and tried. */
bool vs_auto_is_guess(const vs_metadata *layout);
voisin_status vs_auto_revise(const voisin_index *index, int64_t more, vs_list_trial trial,
                             vs_metadata *layout);

/* Whether the layout has codes only for speed, and not for want of memory. */
static inline bool vs_auto_codes_are_optional(const vs_metadata *layout)
{
    return layout->codec->whole && !layout->whole_on_host;
}

/* The same as vs_auto_choose after an add, when the index has measured its recall. */
voisin_status vs_auto_review(const voisin_index *index, vs_metadata *layout, bool *changes);

/* For an add that has run out of memory: adds to the thread's message a lossy spec that would fit.
 */
void vs_auto_advise(const voisin_index *index, int64_t more);

/* rebuild.c */

/* Each passes the gate itself. Without the memory to rebuild, an index keeps its layout. */

/* Before an add of these rows. It leaves the add its own part of `*progress`. */
voisin_status vs_auto_prepare(voisin_index *index, vs_operand rows, voisin_stream *stream,
                              vs_progress *progress);

/* If that add was refused, though the rows are finite, they may be out of range for codes. This
 * drops optional codes then, and returns whether it did. It keeps the thread's message. */
bool vs_auto_drop_codes(voisin_index *index, vs_operand rows);

/* After that add, whose status it returns. */
voisin_status vs_auto_conclude(voisin_index *index, int64_t rows, voisin_status status);

#endif
