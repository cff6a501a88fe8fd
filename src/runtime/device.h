/* Opening devices, and what the runtime's objects and the layers above need from one. */
#ifndef VS_RUNTIME_DEVICE_H
#define VS_RUNTIME_DEVICE_H

#include "base/status.h"
#include "runtime/driver.h"

/* Gives the module that a kind of device loads at open, or NULL for none. A GPU that can run none
 * of its images is unusable. */
typedef const voisin_module_params *vs_resident(voisin_device_kind kind);

voisin_status vs_device_open(const char *name, const voisin_device_params *params,
                             vs_resident *resident, voisin_device **out);
voisin_status vs_device_list(vs_resident *resident, voisin_device_info *infos, size_t capacity,
                             size_t *count);

/* Describes the entry of the other GPU back end that is the same card, usable or not. */
voisin_status vs_device_twin(const voisin_device_info *info, vs_resident *resident,
                             voisin_device_info *twin);

/* voisin_device_memory_stats of this member alone. */
voisin_status vs_device_memory(voisin_device *device, voisin_memory_stats *out);

voisin_device *vs_device_retain(voisin_device *device);

/* Refuses an object, named by `what`, whose device is `owner` and not `device`. */
voisin_status vs_device_owns(const voisin_device *device, const voisin_device *owner,
                             const char *what);

#endif
