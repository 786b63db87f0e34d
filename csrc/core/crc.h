// A short cut to the CRC-32 of a long message, which zlib alone works out far more slowly than memory is read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pydl {

// A message of under 5 KB that takes the CRC from `crc` to where `message` takes it.
std::string shorten_for_crc(std::string_view message, uint32_t crc);

}  // namespace pydl
