// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#define PYDL_COPY_REAL
#define PYDL_COPY_GENERIC
