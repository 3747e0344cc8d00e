// Which files of a folder or a glob are the data. See docs/tokenize.md.
#pragma once

#include <filesystem>

#include "io/raw/folder_walk.hpp"
#include "io/raw/record_shape.hpp"

namespace weft {

// Keeps the records, or else the text files, and of a folder with several splits the one that is asked for.
// Every other file is counted. Refuses a choice of nothing. `path` is what was listed.
Listing choose_raw_files(const std::filesystem::path& path, Listing listing, const RecordShape& shape,
                         bool for_validation);

// Refuses a file that was named by itself, and is not of a kind that weft reads.
void check_raw_file(const std::filesystem::path& path);

}  // namespace weft
