// Pooling of images and volumes that have a single channel.
#pragma once

#include "cpu/backend.h"
#include "kernels/pool.h"

namespace pydl::cpu::PYDL_COPY {

void pool_planes(const Context& context, const MaxPool& pool);
void pool_planes(const Context& context, const AvgPool& pool);

}  // namespace pydl::cpu::PYDL_COPY
