// Which files of a folder or a glob are the data. See docs/reference/formats.md.
#pragma once

#include "data/records/record_shape.hpp"
#include "io/files.hpp"
#include "io/records/folder_walk.hpp"

namespace weft::data {

// Keeps the records, or else the text files, and of a folder with several splits the one that is asked for.
// Every other file is counted. Refuses a choice of nothing. `path` is what was listed.
io::Listing choose_raw_files(const fs::path& path, io::Listing listing, const RecordShape& shape,
                             bool for_validation);

// Refuses a file that was named by itself, and is not of a kind that weft reads.
void check_raw_file(const fs::path& path);

// Of a folder with a training split and others, keeps the one that is asked for, and counts the rest. Of a
// glob it keeps all, and only remarks. `path` is what was listed.
void keep_one_split(io::Listing& listing, const fs::path& path, bool for_validation);

}  // namespace weft::data
