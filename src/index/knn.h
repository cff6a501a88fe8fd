/* Search without an index, as a part of another call. */
#ifndef VS_INDEX_KNN_H
#define VS_INDEX_KNN_H

#include "base/progress.h"

/* As voisin_knn, with this in place of the parameters' progress. */
voisin_status vs_knn(voisin_device *device, const voisin_knn_params *params, vs_progress progress);

#endif
