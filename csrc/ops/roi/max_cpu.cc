#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "generated/roi.h"
#include "ops/roi/geometry.h"
