/* Large arrays on the host. */
#ifndef CLI_ROOM_H
#define CLI_ROOM_H

#include <voisin/voisin.h>

#include "message.h"

/* Whether the machine has this much. The system may grant more than it has, and kill the process
 * when it is touched. */
bool cli_memory_holds(double bytes);

/* Gives a packed array, which has its type and shape, zeroed memory that free() takes back. */
cli_status cli_array_allocate(voisin_array *array, const char *what);

#endif
