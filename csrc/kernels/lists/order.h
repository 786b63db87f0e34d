// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#include "kernels/distance.h"
#include "kernels/statistics.h"

#define PYDL_ORDER_REAL , NanSum, Variance, Distances, DistanceGradient, DistancesFromProducts
#define PYDL_ORDER_GENERIC , ScanFromEnd, LogScan, Median, Mode, DropRepeats, Histogram
