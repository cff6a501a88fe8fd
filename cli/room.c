#include "room.h"

#include <stdlib.h>
#include <unistd.h>

bool cli_memory_holds(double bytes)
{
    return bytes < (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
}

cli_status cli_array_allocate(voisin_array *array, const char *what)
{
    size_t width = voisin_type_size(array->type);
    double bytes = (double)array->rows * (double)array->cols * (double)width;
    array->data =
        cli_memory_holds(bytes) ? calloc((size_t)(array->rows * array->cols) + 1, width) : NULL;
    return array->data ? CLI_DONE
                       : cli_fail("out of memory: %s need %.1f GiB", what, bytes / 0x1p30);
}
