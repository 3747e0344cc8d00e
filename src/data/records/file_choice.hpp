// Which files of a folder or a glob are the data. See docs/tokenize.md.
#pragma once

#include <filesystem>

#include "data/records/record_shape.hpp"
#include "io/records/folder_walk.hpp"

namespace weft::data {

// Keeps the records, or else the text files, and of a folder with several splits the one that is asked for.
// Every other file is counted. Refuses a choice of nothing. `path` is what was listed.
io::Listing choose_raw_files(const std::filesystem::path& path, io::Listing listing, const RecordShape& shape,
                             bool for_validation);

// Refuses a file that was named by itself, and is not of a kind that weft reads.
void check_raw_file(const std::filesystem::path& path);

}  // namespace weft::data
