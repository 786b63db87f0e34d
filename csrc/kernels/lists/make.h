// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#include "kernels/choice.h"
#include "kernels/products.h"
#include "kernels/spaced.h"

#define PYDL_MAKE_REAL , RandomIntegers, CheckRange, Choose, Trace, Cross
#define PYDL_MAKE_GENERIC , Spaced
