// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#include "kernels/arrange.h"
#include "kernels/grid.h"
#include "kernels/resample.h"

#define PYDL_COPY_REAL , Spread, Resample, GridSample
#define PYDL_COPY_GENERIC , Triangle, TriangleIndices, RunNumbers
