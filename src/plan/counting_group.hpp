// Groups with no other ranks behind them. They hold a call's tensors as real ones do, and count its bytes.
#pragma once

#include <map>
#include <string>

#include "parallel/mesh.hpp"

namespace weft::plan {

// What one rank sends, under the groups' names.
using SentBytes = std::map<std::string, int64_t>;

// `sent` must outlive the groups, and keep its entries.
parallel::SizedGroupMaker counting_groups(SentBytes& sent);

}  // namespace weft::plan
