// What is said about a record that is not used whole. See MaskedIds::remarks.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace weft::io {

using RecordRemarks = std::vector<std::string>;

inline void add_remark(RecordRemarks& remarks, std::string remark) {
  constexpr size_t kMostRemarks = 64;  // A record's keys may themselves be data.
  if (remarks.size() == kMostRemarks) remark = "more of their keys are not used";
  if (remarks.size() <= kMostRemarks && std::ranges::find(remarks, remark) == remarks.end())
    remarks.push_back(std::move(remark));
}

inline constexpr const char* kEmptyAnswerRemark = "the answer is empty, and that is learnt";

inline constexpr std::string_view kUnusedKeyStart = "the key ", kUnusedKeyEnd = " is not used";

// `owner` is "messages" or the like, or empty for a key of the record itself.
inline std::string unused_key_remark(std::string_view key, std::string_view owner = {}) {
  return fmt::format("{}\"{:.40}\"{}{}{}", kUnusedKeyStart, key, owner.empty() ? "" : " of their ", owner,
                     kUnusedKeyEnd);
}

inline void remark_unused_key(RecordRemarks& remarks, std::string_view key, std::string_view owner = {}) {
  add_remark(remarks, unused_key_remark(key, owner));
}

}  // namespace weft::io
