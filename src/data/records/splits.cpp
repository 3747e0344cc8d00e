// Keeping a data set's test and validation files out of training.
#include "data/records/file_choice.hpp"

#include <cctype>
#include <set>
#include <utility>

#include "base/strings.hpp"
#include "io/records/raw_files.hpp"

namespace weft::data {
namespace {

enum class DataSplit : uint8_t { none, train, validation, test };

DataSplit split_named(std::string word) {
  for (const std::string_view ending : {"set", "data"}) {
    if (word.ends_with(ending)) word.resize(word.size() - ending.size());
  }
  if (word == "train" || word == "training") return DataSplit::train;
  if (word == "test" || word == "testing") return DataSplit::test;
  return is_among(word, {"val", "valid", "validation", "dev", "eval"}) ? DataSplit::validation
                                                                       : DataSplit::none;
}

// Without the words that number shards and versions, as in "train-01-of-08_v2".
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words{""};
  for (const char letter : folded(name)) {
    std::islower(static_cast<unsigned char>(letter)) != 0 ? words.back().push_back(letter)
                                                          : words.push_back("");
  }
  std::erase_if(words, [](const std::string& word) { return word.size() < 3; });
  return words;
}

// A folder outranks the files in it.
DataSplit split_of(const fs::path& file, const fs::path& folder) {
  const fs::path name = io::has_packed_name(file) ? file.stem() : file.filename();
  const bool is_text = io::raw_format(file).value_or(io::RawFormat::text) == io::RawFormat::text;
  // Source code has train.py and tests too, and no splits.
  const bool is_prose =
      is_among(folded(name.extension().native()), {".txt", ".text", ".md", ".raw", ".tokens"});
  if (is_text && !is_prose) return DataSplit::none;
  for (const fs::path& part : file.lexically_relative(folder).parent_path() / name.stem()) {
    const std::vector<std::string> words = words_of_name(part.native());
    for (size_t at = 0; at < words.size(); ++at) {
      // A text is often named by its title, which may have any word in it.
      if (is_text && at > 0 && at + 1 < words.size()) continue;
      if (const DataSplit split = split_named(words[at]); split != DataSplit::none) return split;
    }
  }
  return DataSplit::none;
}

}  // namespace

void keep_one_split(io::Listing& listing, const fs::path& path, bool for_validation) {
  fs::path folder = path;
  while (io::is_glob(folder)) folder = folder.parent_path();
  std::set<DataSplit> splits;
  for (const fs::path& file : listing.files) splits.insert(split_of(file, folder));
  if (splits.size() < 2 || *splits.rbegin() <= DataSplit::train) return;

  const bool chooses = folder == path && splits.contains(DataSplit::train);
  const DataSplit held_out = splits.contains(DataSplit::validation) ? DataSplit::validation : DataSplit::test;
  for (const fs::path& file : std::exchange(listing.files, {})) {
    const DataSplit split = split_of(file, folder);
    const bool belongs = for_validation ? split == held_out : split <= DataSplit::train;
    if (belongs || !chooses) listing.files.push_back(file);
    if (belongs || (for_validation && !chooses)) continue;
    listing.pass_over(file, !chooses         ? "read, though named like a test or validation split"
                            : for_validation ? "passed over as another split; a glob takes all"
                                             : "passed over as a test or validation split; a glob takes all");
  }
}

}  // namespace weft::data
