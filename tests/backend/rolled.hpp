// For files that emulate instructions: unrolled, their loops would take a minute to compile.
#pragma once

#include "base/compiler.hpp"

#undef DRYWOOD_UNROLL
#define DRYWOOD_UNROLL(count)
