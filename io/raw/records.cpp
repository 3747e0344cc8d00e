#include "io/raw/records.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "io/python_json.hpp"
#include "io/text_decoder.hpp"

namespace weft {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";
constexpr size_t kSniffBytes = 4096;

char first_visible(ByteSource& source) {
  const std::string_view head = source.peek(kSniffBytes).substr(0, kSniffBytes);
  const size_t at = head.find_first_not_of(kJsonSpace);
  return at == std::string_view::npos ? ' ' : head[at];
}

// It may take a pass over the file, so it is for messages alone.
int64_t true_line(const RawFile& file, const Record& record) {
  int64_t line = record.line;
  if (record.counted_from == 0) return line;
  const ByteSourcePointer source = open_bytes(file);
  for (int64_t left = record.counted_from; left > 0;) {
    const std::string_view block = source->next().substr(0, left);
    if (block.empty()) break;
    line += std::ranges::count(block, '\n');
    left -= std::ssize(block);
  }
  return line;
}

void extend_record(const RawFile& file, Record& record, std::string_view more) {
  if (std::ssize(record.json) + std::ssize(more) > kRecordLimitBytes) {
    refuse(
        "{}, line {}: the record is larger than {}, the limit; split it, or give a long text as a .txt file",
        file.name(), true_line(file, record), format_bytes(kRecordLimitBytes));
  }
  record.json += more;
}

class LineReader final : public RecordReader {
 public:
  // `source` stands at byte `offset`. Lines that begin at `end` or later are left to another reader.
  LineReader(RawFile file, ByteSourcePointer source, int64_t offset = 0,
             int64_t end = std::numeric_limits<int64_t>::max())
      : file_(std::move(file)), source_(std::move(source)), start_(offset), offset_(offset), end_(end) {}

  void skip_line() {
    for (bool ended = false; !ended && offset_ < end_;) take_piece(ended);
  }

 private:
  std::optional<Record> produce() override {
    while (offset_ < end_) {
      Record record{.line = line_, .counted_from = start_};
      for (bool ended = false; !ended;) extend_record(file_, record, take_piece(ended));
      if (record.json.find_first_not_of(kJsonSpace) != std::string::npos) return record;
    }
    return std::nullopt;
  }

  // As much of the current line as is at hand.
  std::string_view take_piece(bool& ended) {
    if (block_.empty()) block_ = source_->next();
    if (block_.empty()) end_ = offset_;
    const size_t line_end = block_.find('\n');
    ended = block_.empty() || line_end != std::string_view::npos;
    const std::string_view piece = block_.substr(0, line_end);
    const size_t taken = std::min(block_.size(), piece.size() + 1);
    block_.remove_prefix(taken);
    offset_ += static_cast<int64_t>(taken);
    line_ += ended ? 1 : 0;
    return piece;
  }

  RawFile file_;
  ByteSourcePointer source_;
  std::string_view block_;
  int64_t start_, offset_, end_;
  int64_t line_ = 1;
};

// Finds where an object ends by its brackets alone. A broken one ends early, and the parser says what is
// wrong.
class ObjectScanner {
 public:
  bool ends_with(char byte) {
    if (in_string_) {
      if (!escaped_ && byte == '"') in_string_ = false;
      escaped_ = !escaped_ && byte == '\\';
      return byte == '\n';
    }
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    if (byte == '}' || byte == ']') --depth_;
    return depth_ == 0 || depth_ > Json::kMaxDepth;
  }
  bool in_string() const { return in_string_; }

 private:
  int depth_ = 0;
  bool in_string_ = false, escaped_ = false;
};

// The objects of one array, or objects that simply follow each other.
class ObjectReader final : public RecordReader {
 public:
  ObjectReader(RawFile file, ByteSourcePointer source) : file_(std::move(file)), source_(std::move(source)) {}

 private:
  static constexpr int kEnd = -1;

  std::optional<Record> produce() override {
    if (!std::exchange(started_, true)) in_array_ = take('[');
    if (in_array_ && take(']')) {
      in_array_ = false;
      if (upcoming() != kEnd) refuse_here("nothing after the end of the array");
    }
    if (!in_array_ && upcoming() == kEnd) return std::nullopt;
    if (in_array_ && items_ > 0 && !take(',')) refuse_here("a comma or the end of the array");
    if (upcoming() != '{') refuse_here(R"(an object, such as {"text": "..."})");

    Record record{.line = line_, .item = in_array_ ? ++items_ : 0};
    ObjectScanner scanner;
    for (bool ended = false; !ended && fill();) {
      size_t size = 0;
      while (!ended && size < block_.size()) ended = scanner.ends_with(block_[size++]);
      extend_record(file_, record, block_.substr(0, size));
      block_.remove_prefix(size);
    }
    line_ += std::ranges::count(record.json, '\n');
    return record;
  }

  bool fill() {
    if (block_.empty()) block_ = source_->next();
    return !block_.empty();
  }

  // The next byte that is not white space.
  int upcoming() {
    for (; fill(); block_.remove_prefix(1)) {
      if (kJsonSpace.find(block_.front()) == std::string_view::npos)
        return static_cast<uint8_t>(block_.front());
      if (block_.front() == '\n') ++line_;
    }
    return kEnd;
  }

  bool take(char wanted) {
    if (upcoming() != wanted) return false;
    block_.remove_prefix(1);
    return true;
  }

  [[noreturn]] void refuse_here(std::string_view wanted) {
    const int byte = upcoming();
    const std::string found = byte == kEnd               ? "the end of the file"
                              : byte > ' ' && byte < 127 ? fmt::format("'{}'", static_cast<char>(byte))
                                                         : fmt::format("the byte 0x{:02x}", byte);
    refuse("{}, line {}: found {}, and expected {}", file_.name(), line_, found, wanted);
  }

  RawFile file_;
  ByteSourcePointer source_;
  std::string_view block_;
  int64_t line_ = 1, items_ = 0;
  bool started_ = false, in_array_ = false;
};

bool has_too_many_values(std::string_view json) {
  if (std::ssize(json) <= kRecordLimitValues) return false;
  ObjectScanner scanner;
  int64_t values = 0;
  for (const char byte : json) {
    scanner.ends_with(byte);
    if (!scanner.in_string() && (byte == ',' || byte == '[' || byte == '{')) ++values;
  }
  return values > kRecordLimitValues;
}

// What the parser cannot be left to find. It would take a zero byte for the end of the text.
void check_before_parsing(std::string_view json, std::string_view place) {
  if (json.find('\0') != std::string_view::npos) {
    refuse("{}: the record holds a zero byte; is the file binary, or UTF-16 with no mark? Save it as UTF-8",
           place);
  }
  if (has_too_many_values(json)) {
    refuse("{}: the record holds more than {} values, the limit", place, format_count(kRecordLimitValues));
  }
}

// pandas writes NaN for a missing value.
Json parse_record(std::string_view json, std::string_view place) {
  const bool is_finite =
      json.find("NaN") == std::string_view::npos && json.find("Infinity") == std::string_view::npos;
  return is_finite ? Json::parse(json, place) : Json::parse(replace_non_finite(json, "null", "1e308"), place);
}

void use_object(std::string_view json, std::string_view place, const std::function<void(const Json&)>& use) {
  const Json object = parse_record(json, place);
  if (!object.is_object()) refuse(R"({}: a record must be an object, such as {{"text": "..."}})", place);
  use(object);
}

// Goes through a refused record again, this time knowing its place.
void explain_refusal(const RawFile& file, const Record& record, const std::function<void(const Json&)>& use) {
  const bool is_row = file.format() == RawFormat::parquet;
  const int64_t line = true_line(file, record);
  const std::string item = record.item > 0 ? fmt::format(" (record {})", record.item) : "";
  const std::string place = fmt::format("{}, {} {}{}", file.name(), is_row ? "row" : "line", line, item);
  check_before_parsing(record.json, place);
  try {
    Json::parse(record.json, file.name(), line);
  } catch (const InputError& error) {
    if (is_row) refuse("{}: the text is not valid UTF-8", place);
    refuse("{}{}", error.what(), item);
  }
  try {
    use_object(record.json, place, use);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(place) != std::string_view::npos) throw;
    refuse("{}: {}", place, error.what());
  }
}

}  // namespace

std::optional<Record> RecordReader::next() { return held_ ? std::exchange(held_, std::nullopt) : produce(); }

const std::optional<Record>& RecordReader::peek() {
  if (!held_) held_ = produce();
  return held_;
}

std::unique_ptr<RecordReader> read_records(const RawFile& file, ByteSourcePointer source) {
  source = as_utf8(unpack(std::move(source), file.name()), file.name());
  if (file.format() == RawFormat::json || first_visible(*source) == '[') {
    return std::make_unique<ObjectReader>(file, std::move(source));
  }
  return std::make_unique<LineReader>(file, std::move(source));
}

bool can_read_ranges(const RawFile& file) {
  if (file.is_pipe() || file.format() != RawFormat::json_lines) return false;
  const ByteSourcePointer source = open_bytes(file);
  if (source->peek(3).starts_with(kUtf8Mark)) source->skip(3);
  return first_visible(*source) == '{';
}

std::unique_ptr<RecordReader> read_record_range(const RawFile& file, int64_t begin, int64_t end) {
  // The byte before tells whether a line begins at `begin`.
  int64_t offset = std::max<int64_t>(begin - 1, 0);
  ByteSourcePointer source = open_bytes(file, offset);
  if (begin == 0 && source->peek(3).starts_with(kUtf8Mark)) {
    source->skip(3);
    offset = 3;
  }
  auto reader = std::make_unique<LineReader>(file, std::move(source), offset, end);
  if (begin > 0) reader->skip_line();
  return reader;
}

void use_record(const RawFile& file, const Record& record, const std::function<void(const Json&)>& use) {
  try {
    check_before_parsing(record.json, "");
    use_object(record.json, "", use);
  } catch (const InputError&) {
    explain_refusal(file, record, use);
    throw;
  }
}

}  // namespace weft
