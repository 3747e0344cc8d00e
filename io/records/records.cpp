#include "io/records/records.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/python_json.hpp"
#include "base/strings.hpp"
#include "io/wide_text.hpp"

namespace weft::io {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";
constexpr size_t kSniffBytes = 4096;

char first_visible(ByteSource& source) {
  const std::string_view head = source.peek(kSniffBytes).substr(0, kSniffBytes);
  const size_t at = head.find_first_not_of(kJsonSpace);
  return at == std::string_view::npos ? ' ' : head[at];
}

// False once the record is too large, which is then its fault.
bool extend_record(Record& record, std::string_view more) {
  if (std::ssize(record.json) + std::ssize(more) > kRecordLimitBytes) {
    record.json = {};
    record.fault =
        fmt::format("the record is larger than {}, the limit; split it, or give a long text as a .txt file",
                    format_bytes(kRecordLimitBytes));
    return false;
  }
  record.json += more;
  return true;
}

class LineReader final : public RecordReader {
 public:
  // `source` stands at byte `offset`. Lines that begin at `end` or later are left to another reader.
  explicit LineReader(ByteSourcePointer source, int64_t offset = 0,
                      int64_t end = std::numeric_limits<int64_t>::max())
      : source_(std::move(source)), start_(offset), offset_(offset), end_(end) {}

  void skip_line() {
    for (bool ended = false; !ended && offset_ < end_;) take_piece(ended);
  }

 private:
  std::optional<Record> produce() override {
    if (std::exchange(in_long_line_, false)) skip_line();
    while (offset_ < end_) {
      Record record{.line = line_, .counted_from = start_};
      for (bool ended = false; !ended;) {
        if (extend_record(record, take_piece(ended))) continue;
        in_long_line_ = !ended;
        return record;
      }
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

  ByteSourcePointer source_;
  std::string_view block_;
  int64_t start_, offset_, end_;
  int64_t line_ = 1;
  bool in_long_line_ = false;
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
    if (in_array_ && upcoming() != '{' && upcoming() != '[' && upcoming() != ']' && upcoming() != kEnd)
      return take_scalar();
    if (upcoming() != '{' && !(in_array_ && upcoming() == '['))
      refuse_here(R"(an object, such as {"text": "..."})");

    Record record{.line = line_, .item = in_array_ ? ++items_ : 0};
    ObjectScanner scanner;
    for (bool ended = false; !ended && fill();) {
      size_t size = 0;
      while (!ended && size < block_.size()) ended = scanner.ends_with(block_[size++]);
      if (!extend_record(record, block_.substr(0, size)))
        refuse("{}, line {}: {}", file_.name(), line_, record.fault);
      block_.remove_prefix(size);
    }
    line_ += std::ranges::count(record.json, '\n');
    return record;
  }

  // A null among the objects is one bad record, and the array goes on.
  Record take_scalar() {
    Record record{.json = "null", .line = line_, .item = ++items_};
    for (ObjectScanner scanner;
         fill() && (scanner.in_string() || (block_.front() != ',' && block_.front() != ']'));
         block_.remove_prefix(1)) {
      scanner.ends_with(block_.front());
      if (block_.front() == '\n') ++line_;
    }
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
void check_before_parsing(const Record& record, std::string_view place) {
  if (!record.fault.empty()) refuse("{}: {}", place, record.fault);
  if (contains(record.json, '\0')) {
    refuse("{}: the record holds a zero byte; is the file binary, or UTF-16 with no mark? Save it as UTF-8",
           place);
  }
  if (has_too_many_values(record.json)) {
    refuse("{}: the record holds more than {} values, the limit", place, format_count(kRecordLimitValues));
  }
}

// pandas writes NaN for a missing value.
Json parse_values(const std::string& json, std::string_view origin, int64_t line = 1) {
  if (!contains(json, "NaN") && !contains(json, "Infinity")) {
    return Json::parse(json, origin, line);
  }
  return Json::parse(replace_non_finite(json, "null", "1e308"), origin, line);
}

Json parse_object(const Record& record, std::string_view place) {
  check_before_parsing(record, place);
  Json object = parse_values(record.json, place);
  if (!object.is_object()) refuse(R"({}: a record must be an object, such as {{"text": "..."}})", place);
  return object;
}

// Goes through a refused record again, this time knowing its place.
void explain_refusal(const RawFile& file, const Record& record, const std::function<void(const Json&)>& use) {
  RecordPlace start{0, record.line, record.counted_from, record.item};
  resolve_line(file, start);
  const std::string place = describe_place(file, start);
  check_before_parsing(record, place);
  try {
    parse_values(record.json, file.name(), start.line);
  } catch (const InputError& error) {
    if (is_table(file.format())) refuse("{}: a JSON column is {}", place, reason_for_refusal(error));
    refuse("{}{}", error.what(), record.item > 0 ? fmt::format(" (record {})", record.item) : "");
  }
  try {
    use(parse_object(record, place));
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(place) != std::string_view::npos) throw;
    refuse("{}: {}", place, error.what());
  }
}

}  // namespace

std::optional<Record> RecordReader::next() {
  if (held_.empty()) return produce();
  Record record = std::move(held_.front());
  held_.pop_front();
  return record;
}

const Record* RecordReader::peek(size_t ahead) {
  while (held_.size() <= ahead) {
    std::optional<Record> record = produce();
    if (!record) return nullptr;
    held_.push_back(std::move(*record));
  }
  return &held_[ahead];
}

std::unique_ptr<RecordReader> read_records(const RawFile& file, ByteSourcePointer source) {
  source = as_utf8(unpack(std::move(source), file.name()), file.name());
  if (file.format() == RawFormat::json || first_visible(*source) == '[') {
    return std::make_unique<ObjectReader>(file, std::move(source));
  }
  return std::make_unique<LineReader>(std::move(source));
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
  auto reader = std::make_unique<LineReader>(std::move(source), offset, end);
  if (begin > 0) reader->skip_line();
  return reader;
}

void use_record(const RawFile& file, const Record& record, const std::function<void(const Json&)>& use) {
  try {
    use(parse_record(record));
  } catch (const InputError&) {
    explain_refusal(file, record, use);
    throw;
  }
}

Json parse_record(const Record& record) { return parse_object(record, ""); }

std::string reason_for_refusal(const InputError& error) {
  std::string_view reason = error.what();
  if (const size_t at = reason.find("not valid JSON"); at != std::string_view::npos) reason.remove_prefix(at);
  while (reason.starts_with(": ")) reason.remove_prefix(2);
  return std::string(reason);
}

void resolve_line(const RawFile& file, RecordPlace& place) {
  if (place.counted_from == 0) return;
  const ByteSourcePointer source = open_bytes(file);
  for (int64_t left = std::exchange(place.counted_from, 0); left > 0;) {
    const std::string_view block = source->next().substr(0, left);
    if (block.empty()) break;
    place.line += std::ranges::count(block, '\n');
    left -= std::ssize(block);
  }
}

std::string describe_place(const RawFile& file, const RecordPlace& place) {
  if (place.line == 0) return file.name();
  return fmt::format("{}, {} {}{}", file.name(), is_table(file.format()) ? "row" : "line", place.line,
                     place.item > 0 ? fmt::format(" (record {})", place.item) : "");
}

}  // namespace weft::io
