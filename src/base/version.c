#include <voisin/api.h>

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *voisin_version(void)
{
    return VERSION(VOISIN_VERSION_MAJOR, VOISIN_VERSION_MINOR, VOISIN_VERSION_PATCH);
}
