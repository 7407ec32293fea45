#include "hpm6750.h"
