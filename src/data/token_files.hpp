// Finding token files, telling their formats apart, and checking that they go together.
#pragma once

#include <vector>

#include "data/open_corpus.hpp"

namespace weft::data {

// The .bin or .ds that `path` is the name, the prefix or the index of, if that or its index exists.
std::optional<fs::path> find_token_file(const fs::path& path);
// The same for each of `files`, in name order and without repeats.
std::vector<fs::path> token_files_among(const std::vector<fs::path>& files);
// Whether `file` is one of those, or its index or the like.
bool is_part_of_token_file(const fs::path& file, const std::vector<fs::path>& token_files);

std::unique_ptr<io::Corpus> open_token_file(const fs::path& file, const CorpusOptions& options);
// The files, of one format, in the order given. `name` is their folder, and `remarks` are about it.
std::unique_ptr<io::Corpus> open_token_files(const std::vector<fs::path>& files, const fs::path& name,
                                             std::vector<std::string> remarks, const CorpusOptions& options);

}  // namespace weft::data
