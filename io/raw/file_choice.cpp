#include "io/raw/file_choice.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "io/raw/raw_input.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr size_t kTextProbeBytes = 8192;

bool begins_as_utf8(std::string_view head, bool is_whole) {
  constexpr size_t kLongestCharacter = 4;
  while (!head.empty()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(head.data()),
                                                   std::ssize(head), &character);
    if (size < 0) return !is_whole && head.size() < kLongestCharacter;
    if (character == 0) return false;
    head.remove_prefix(size);
  }
  return true;
}

// For a file whose name says nothing. Empty if it is text.
std::string why_not_text(const fs::path& path) {
  if (raw_format(path)) return {};
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "not a regular file";
  // The .info and the .loss of a token file may well pass for text.
  if (fs::exists(fs::path(path).replace_extension(".idx"), ignored) &&
      fs::exists(fs::path(path).replace_extension(".bin"), ignored))
    return "part of a token file";
  const RawFile file = examine_file(path);
  ByteSourcePointer source = open_bytes(file);
  std::string_view head;
  try {
    if (has_packed_name(path)) source = unpack(std::move(source), file.name());
    source = as_utf8(std::move(source), file.name());
    head = source->peek(kTextProbeBytes).substr(0, kTextProbeBytes);
  } catch (const InputError&) {
    return "damaged, or not text";
  }
  if (!begins_as_utf8(head, head.size() < kTextProbeBytes)) return "not text in UTF-8";
  const std::string_view line = head.substr(0, head.find_first_of("\r\n"));
  const bool is_object = line.starts_with("{\"") && (line.ends_with('}') || line.size() == kTextProbeBytes);
  return is_object ? "JSON lines, it seems, but not named .jsonl" : "";
}

// What comes with a data set, and is not its data.
bool is_note(const fs::path& path) {
  const std::string name = folded(path.filename().native());
  return std::ranges::any_of(std::array{"readme", "license", "licence", "notice", "copying", "citation",
                                        "changelog", "checksum", "sha256sum", "md5sum", "requirements"},
                             [&](std::string_view note) {
                               return name.starts_with(note) && name.find_first_of(" ") == std::string::npos;
                             });
}

// Nothing if its first record cannot be read.
std::optional<RecordShape::Kind> first_kind_in(const fs::path& path, const RecordShape& shape) {
  try {
    return RawInput({examine_file(path)}, shape).first_kind(true);
  } catch (const InputError&) {
    return {};
  }
}

// .json and .csv files are as often settings or statistics.
bool is_surely_records(const fs::path& path) {
  const RawFormat format = raw_format(path).value_or(RawFormat::text);
  return format == RawFormat::json_lines || format == RawFormat::parquet || format == RawFormat::arrow ||
         (format == RawFormat::json && has_packed_name(path));
}

enum class FileRole : uint8_t { records, unknown_records, unreadable_records, txt, other };

FileRole role_of(const fs::path& path, const RecordShape& shape) {
  const std::optional<RawFormat> format = raw_format(path);
  if (!format) return FileRole::other;
  if (format == RawFormat::text) return FileRole::txt;
  if (is_surely_records(path)) return FileRole::records;
  const std::optional<RecordShape::Kind> kind = first_kind_in(path, shape);
  if (!kind) return FileRole::unreadable_records;
  return kind == RecordShape::Kind::unknown ? FileRole::unknown_records : FileRole::records;
}

void keep_one_kind(Listing& listing, const RecordShape& shape) {
  const std::vector<fs::path> all = std::exchange(listing.files, {});
  std::vector<FileRole> roles;
  const fs::path* first_records = nullptr;
  bool has_text = false;
  for (const fs::path& path : all) {
    roles.push_back(role_of(path, shape));
    if (roles.back() == FileRole::records && first_records == nullptr) first_records = &path;
    has_text = has_text || (roles.back() >= FileRole::txt && !is_note(path));
  }
  // With nothing else to read, doubtful records are taken, and then refused with their own reason.
  const bool takes_doubtful = first_records == nullptr && !has_text &&
                              std::ranges::any_of(roles, [](FileRole role) { return role < FileRole::txt; });
  const bool of_records = first_records != nullptr || takes_doubtful;
  const bool takes_txt = first_records == nullptr || !has_text ||
                         first_kind_in(*first_records, shape) != RecordShape::Kind::conversation;

  for (size_t i = 0; i < all.size(); ++i) {
    std::string why;
    if (roles[i] == FileRole::unknown_records && !takes_doubtful) {
      why = "no key or column that weft knows; data.columns or --columns names them";
    } else if (roles[i] == FileRole::unreadable_records && !takes_doubtful) {
      why = "not readable as records; name the file itself to be told why";
    } else if (of_records && (roles[i] == FileRole::other ||
                              (roles[i] == FileRole::txt && (!takes_txt || is_note(all[i]))))) {
      why = "not records, in a folder of records";
    } else {
      why = why_not_text(all[i]);
    }
    why.empty() ? listing.files.push_back(all[i]) : listing.pass_over(all[i], "passed over: " + why);
  }
}

enum class DataSplit : uint8_t { none, train, validation, test };

// By the last word of the path that names one. Source code has train.py and tests too, and no splits.
DataSplit split_of(const fs::path& path, const fs::path& folder) {
  if (!raw_format(path)) return DataSplit::none;
  const std::string name = folded(path.lexically_relative(folder).native());
  DataSplit split = DataSplit::none;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.size(), name.find_first_not_of("abcdefghijklmnopqrstuvwxyz", begin));
    const std::string word = name.substr(begin, end - begin);
    if (word == "train" || word == "training") split = DataSplit::train;
    if (word == "test" || word == "testing") split = DataSplit::test;
    if (word == "val" || word == "valid" || word == "validation" || word == "dev" || word == "eval")
      split = DataSplit::validation;
  }
  return split;
}

void keep_one_split(Listing& listing, const fs::path& path, bool for_validation) {
  fs::path folder = path;
  while (is_glob(folder)) folder = folder.parent_path();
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

}  // namespace

Listing choose_raw_files(const fs::path& path, Listing listing, const RecordShape& shape,
                         bool for_validation) {
  keep_one_kind(listing, shape);
  keep_one_split(listing, path, for_validation);
  if (!listing.files.empty()) return listing;
  std::string message = path.string() + (is_glob(path) ? " matches no data" : " is a folder with no data");
  for (const std::string& line : listing.lines()) message += "\n  " + line;
  refuse("{}", message);
}

void check_raw_file(const fs::path& path) {
  if (const std::string why = why_not_text(path); !why.empty()) {
    refuse(
        "{} is {}; weft reads text, .jsonl, .json, .csv and .tsv, perhaps with .gz, .zst, .xz or .bz2, and "
        ".parquet and .arrow",
        path.string(), why);
  }
}

}  // namespace weft
