// What is said about a record that is not used whole. See ScoredIds::remarks.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace weft {

using RecordRemarks = std::vector<std::string>;

inline void add_remark(RecordRemarks& remarks, std::string remark) {
  constexpr size_t kMostRemarks = 64;  // A record's keys may themselves be data.
  if (remarks.size() == kMostRemarks) remark = "more of their keys are not used";
  if (remarks.size() <= kMostRemarks && std::ranges::find(remarks, remark) == remarks.end())
    remarks.push_back(std::move(remark));
}

}  // namespace weft
