/* Which devices there are, and which of them "auto" and "all" may take. */
#ifndef VS_RUNTIME_CHOICE_H
#define VS_RUNTIME_CHOICE_H

#include "runtime/device.h"

/* The back ends of this build, and then NULL: the CPU, and the GPUs' in order of preference. */
extern const vs_driver *const vs_drivers[];

/* Fills `info`, and fails if the device is unusable. */
voisin_status vs_inspect(const vs_driver *driver, int ordinal, vs_resident *resident,
                         voisin_device_info *info);

/* The ordinal of the driver's strongest automatic GPU below `*strength`, which becomes that GPU's;
 * or -1. Start from INT64_MAX. */
int vs_next_strongest(const vs_driver *driver, vs_resident *resident, int64_t *strength);

#endif
