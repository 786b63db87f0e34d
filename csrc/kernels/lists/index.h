// More contracts for table.h: include their headers, and put a comma before each name.
#pragma once

#include "kernels/class_losses.h"
#include "kernels/ctc.h"

#define PYDL_INDEX_REAL , LabelLoss, PickedLossBackward, SoftLoss, Ctc, CtcBackward
#define PYDL_INDEX_GENERIC
