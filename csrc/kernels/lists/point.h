// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#include "kernels/elementwise.h"

#define PYDL_POINT_REAL , MapTotal
#define PYDL_POINT_GENERIC
