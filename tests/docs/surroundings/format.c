#include "common.h"

int main(void)
{
    voisin_device *device = open_device();
    float *rows = random_rows(5, 8);
    voisin_index *index = flat_index(device, voisin_array_f32(rows, 3, 8));
    OK(voisin_index_save(index, &(voisin_save_params){.path = "base.faiss"}));
    index = flat_index(device, voisin_array_f32(rows, 5, 8));
#include "index-files-1.inc"
    assert(voisin_index_count(index) == 3);
    OK(voisin_index_load(device, &(voisin_load_params){.path = "base.voisin"}, &index));
    assert(voisin_index_count(index) == 5);
}
