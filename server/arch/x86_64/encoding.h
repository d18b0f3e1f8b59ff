// Parts of the x86-64 encoding that several files recognise.
#pragma once

#include <string_view>

#include "base/bytes.h"

namespace omos::arch {

// With control-flow protection, this marks each place that an indirect branch may reach.
constexpr std::string_view endbr64 = "\xf3\x0f\x1e\xfa";

// Where the work of the function in `code` starts.
inline size_t past_endbr64(Bytes code) {
  return text_of(code).starts_with(endbr64) ? endbr64.size() : 0;
}

// ModRM is mod:2 reg:3 rm:3. With mod 0 and rm 5, a 32-bit distance from the instruction's end
// follows.
constexpr uint8_t modrm_without_reg = 0xc7;
constexpr uint8_t rip_relative_modrm = 0x05;
constexpr bool is_rip_relative(uint8_t modrm) {
  return (modrm & modrm_without_reg) == rip_relative_modrm;
}

}  // namespace omos::arch
