// A promise between two parts of weft. It is checked in every build.
#pragma once

namespace weft::inline base {

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace weft::inline base

#define WEFT_ASSERT(condition) ((condition) ? void() : ::weft::fail_assertion(#condition, __FILE__, __LINE__))
