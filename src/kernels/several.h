/* Opening a list of devices, or "all", as one handle. */
#ifndef VS_KERNELS_SEVERAL_H
#define VS_KERNELS_SEVERAL_H

#include <voisin/device.h>

/* The list or "all" that a name stands for, perhaps through VOISIN_DEVICE. NULL: one device. */
const char *vs_several_named(const char *name);

typedef voisin_status vs_opener(const char *name, const voisin_device_params *params,
                                voisin_device **out);

voisin_status vs_several_open(const char *names, const voisin_device_params *params,
                              vs_opener *open_one, voisin_device **out);

#endif
