// Keeping a data set's test and validation files out of training.
#pragma once

#include <filesystem>

#include "io/records/folder_walk.hpp"

namespace weft::data {

// Of a folder with a training split and others, keeps the one that is asked for, and counts the rest. Of a
// glob it keeps all, and only remarks. `path` is what was listed.
void keep_one_split(io::Listing& listing, const std::filesystem::path& path, bool for_validation);

}  // namespace weft::data
