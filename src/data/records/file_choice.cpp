#include "data/records/file_choice.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/records/raw_input.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::data {
namespace {

constexpr size_t kTextProbeBytes = 8192;
constexpr std::string_view kMisnamedRecords = "JSON lines, it seems, but not named .jsonl";

bool begins_as_utf8(std::string_view head, bool is_whole) {
  const size_t valid = text::valid_utf8_bytes(head);
  return !contains(head.substr(0, valid), '\0') &&
         head.size() - valid < (is_whole ? 1 : text::kLongestCharacterBytes);
}

// For a file whose name says nothing. Empty if it is text.
std::string why_not_text(const fs::path& path) {
  if (io::raw_format(path)) return {};
  std::error_code ignored;
  if (!io::is_file(path)) return "not a regular file";
  // The .info and the .loss of a token file may well pass for text.
  if (fs::exists(fs::path(path).replace_extension(".idx"), ignored) &&
      fs::exists(fs::path(path).replace_extension(".bin"), ignored))
    return "part of a token file";
  const io::RawFile file = io::examine_file(path);
  io::ByteSourcePointer source = io::open_bytes(file);
  std::string_view head;
  try {
    if (io::has_packed_name(path)) source = io::unpack(std::move(source), file.name());
    source = io::as_utf8(std::move(source), file.name());
    head = source->peek(kTextProbeBytes).substr(0, kTextProbeBytes);
  } catch (const InputError&) {
    return "damaged, or not text";
  }
  if (!begins_as_utf8(head, head.size() < kTextProbeBytes)) return "not text in UTF-8";
  const std::string_view line = head.substr(0, head.find_first_of("\r\n"));
  const bool is_object = line.starts_with("{\"") && (line.ends_with('}') || line.size() == kTextProbeBytes);
  return is_object ? std::string(kMisnamedRecords) : "";
}

// What comes with a data set, and is not its data.
bool is_note(const fs::path& path) {
  static const std::set<std::string> notes{"readme",     "license",  "licence",      "notice",
                                           "copying",    "citation", "changelog",    "checksums",
                                           "sha256sums", "md5sums",  "requirements", "cmakelists"};
  const std::string name = folded(path.filename().native());
  return notes.contains(name.substr(0, name.find_first_of(".-"))) || name.starts_with("readme_");
}

bool is_backup(const fs::path& path) {
  return path.native().ends_with('~') || path.extension() == ".bak" || path.extension() == ".orig";
}

enum class FileRole : uint8_t {
  records,
  rows,          // CSV with known columns. It is as often a table of results beside the data.
  unknown_data,  // Records or rows with no known key, or a spreadsheet's own format.
  broken_json,
  txt,
  other_text,
  left_out,  // For its own reason.
};

struct ListedFile {
  fs::path path;
  FileRole role = FileRole::left_out;
  std::string why{};  // If it is not read.
};

// .json and .csv files are as often settings or statistics, so their first records tell.
ListedFile examine_records(const fs::path& path, io::RawFormat format, const RecordShape& shape) {
  const bool is_json = format == io::RawFormat::json;
  if (is_json ? io::has_packed_name(path) : format != io::RawFormat::csv && format != io::RawFormat::tsv)
    return {path, FileRole::records};
  const std::string unknown = "no key or column that weft knows; data.columns or --columns names them";
  try {
    RawInput input({io::examine_file(path)}, shape);
    if (input.first_kind(true) != RecordShape::Kind::unknown)
      return {path, is_json ? FileRole::records : FileRole::rows};
    const auto reader = input.open(0, true, {});
    const io::Record* first = reader->peek(0);
    if (is_json && first != nullptr) io::parse_record(*first);
    const bool is_settings = is_json && first != nullptr && first->item == 0 && reader->peek(1) == nullptr;
    return is_settings ? ListedFile{path, FileRole::left_out, "one JSON object with no key that weft knows"}
                       : ListedFile{path, FileRole::unknown_data, unknown};
  } catch (const InputError&) {
    return {path, is_json ? FileRole::broken_json : FileRole::unknown_data,
            "not readable as records; name the file itself to be told why"};
  }
}

ListedFile examine_listed(const fs::path& path, const RecordShape& shape, const std::set<fs::path>& all) {
  if (io::has_packed_name(path) && all.contains(fs::path(path).replace_extension()))
    return {path, FileRole::left_out, "a packed copy of a file beside it"};
  if (path.filename() == "_SUCCESS") return {path, FileRole::left_out, "Spark's mark of a finished job"};
  if (is_backup(path)) return {path, FileRole::left_out, "an editor's backup"};
  const std::optional<io::RawFormat> format = io::raw_format(path);
  if (format)
    return format == io::RawFormat::text ? ListedFile{path, FileRole::txt}
                                         : examine_records(path, *format, shape);
  std::string why = why_not_text(path);
  if (why.empty()) return {path, FileRole::other_text};
  const std::string extension = folded(path.extension().native());
  const bool is_data = why == kMisnamedRecords || is_among(extension, {".xlsx", ".xls", ".ods"});
  return {path, is_data ? FileRole::unknown_data : FileRole::left_out, std::move(why)};
}

class FolderContents {
 public:
  FolderContents(const std::vector<fs::path>& paths, const RecordShape& shape) {
    const std::set<fs::path> all(paths.begin(), paths.end());
    for (const fs::path& path : paths) files_.push_back(examine_listed(path, shape, all));
    has_txt_ = count(FileRole::txt).files > 0;
    const Tally text = count(FileRole::other_text), unknown = count(FileRole::unknown_data),
                broken = count(FileRole::broken_json);
    takes_notes_ = !has_txt_ && (files_.size() == 1 || text.files > 0);  // As in a source tree.
    // A few small scripts beside data that weft cannot read are not what the user meant to train on.
    constexpr int64_t kMostSideFiles = 3;
    const bool text_is_aside =
        !has_txt_ && (text.files <= kMostSideFiles || text.bytes < unknown.bytes + broken.bytes);
    if (count(FileRole::records).files > 0) {
      main_role_ = FileRole::records;
    } else if (!has_txt_ && count(FileRole::rows).files > 0) {
      main_role_ = FileRole::rows;
    } else if (text_is_aside && unknown.files + broken.files > 0) {
      main_role_ = FileRole::unknown_data;
    }
    if (main_role_ != FileRole::records || !has_txt_) return;
    const fs::path& first = std::ranges::find(files_, FileRole::records, &ListedFile::role)->path;
    takes_txt_ = !RawInput({io::examine_file(first)}, shape).begins_with_conversation(true);
  }

  void choose(io::Listing& listing) const {
    for (const ListedFile& file : files_) {
      if (!takes(file)) {
        const char* why = file.role == FileRole::rows
                              ? "a table beside other data; list it as a source of its own"
                          : main_role_ == FileRole::txt ? "a note beside the data"
                                                        : "not records, in a folder of records";
        listing.pass_over(file.path, "passed over: " + (file.why.empty() ? why : file.why));
        continue;
      }
      // Data that weft cannot read is refused with its own reason, here or at its first record.
      if (file.role == FileRole::unknown_data) check_raw_file(file.path);
      if (file.role == FileRole::other_text && has_txt_)
        listing.pass_over(file.path, "read as text beside the .txt files; a glob picks fewer");
      listing.files.push_back(file.path);
    }
  }

 private:
  struct Tally {
    int64_t files = 0, bytes = 0;
  };

  // Without the notes.
  Tally count(FileRole role) const {
    Tally tally;
    for (const ListedFile& file : files_) {
      if (file.role != role || (role >= FileRole::txt && is_note(file.path))) continue;
      std::error_code unknown;
      const uintmax_t bytes = fs::file_size(file.path, unknown);
      ++tally.files;
      tally.bytes += unknown ? 0 : static_cast<int64_t>(bytes);
    }
    return tally;
  }

  bool takes(const ListedFile& file) const {
    const bool of_text = main_role_ == FileRole::txt;
    if (file.role == FileRole::broken_json) return !of_text && main_role_ != FileRole::rows;
    if (file.role == FileRole::txt) return of_text || (takes_txt_ && !is_note(file.path));
    if (file.role == FileRole::other_text) return of_text && (takes_notes_ || !is_note(file.path));
    return file.role == main_role_;
  }

  std::vector<ListedFile> files_;
  FileRole main_role_ = FileRole::txt;  // Which stands for any text.
  bool has_txt_ = false, takes_txt_ = false, takes_notes_ = false;
};

}  // namespace

io::Listing choose_raw_files(const fs::path& path, io::Listing listing, const RecordShape& shape,
                             bool for_validation) {
  FolderContents(std::exchange(listing.files, {}), shape).choose(listing);
  keep_one_split(listing, path, for_validation);
  if (!listing.files.empty()) return listing;
  std::string message =
      path.string() + (io::is_glob(path) ? " matches no data" : " is a folder with no data");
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

}  // namespace weft::data
