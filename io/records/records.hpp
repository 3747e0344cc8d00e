// Cutting files into records. One thread does that, and many then parse the records.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "base/json.hpp"
#include "io/records/byte_source.hpp"
#include "io/records/remarks.hpp"

namespace weft::io {

constexpr int64_t kRecordLimitBytes = int64_t{128} << 20;
// Each costs over 100 bytes once parsed. Ids, labels and a mask for a million tokens fit.
constexpr int64_t kRecordLimitValues = 4'000'000;

struct Record {
  std::string json;
  int64_t line = 0, counted_from = 0, item = 0;  // As in RecordPlace.
  std::string fault{};                           // What its reader found wrong with it, if anything.
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  std::optional<Record> next();
  // Null past the end.
  const Record* peek(size_t ahead);

 private:
  virtual std::optional<Record> produce() = 0;

  std::deque<Record> held_;
};

// JSON lines or an array of objects, perhaps packed. A .json file may also hold objects that span lines.
std::unique_ptr<RecordReader> read_records(const RawFile& file, ByteSourcePointer source);

// Parquet, Arrow, CSV or TSV. Parquet's other columns are not decoded. Refuses, with the cure, if the module
// in io/arrow cannot be loaded.
std::unique_ptr<RecordReader> read_table(const RawFile& file,
                                         std::function<bool(const std::string&)> wants_column,
                                         const ByteMeter& meter);

// True for JSON lines in plain UTF-8, where a reader can start anywhere.
bool can_read_ranges(const RawFile& file);
// The lines that begin in bytes [begin, end).
std::unique_ptr<RecordReader> read_record_range(const RawFile& file, int64_t begin, int64_t end);

// Gives `use` the record as an object. Whatever is refused, by the parser or by `use`, is refused with the
// file and line. For that `use` is called a second time, so it must change nothing before it refuses.
void use_record(const RawFile& file, const Record& record, const std::function<void(const Json&)>& use);
// Its refusal names no place, which could take a pass over the file. `reason_for_refusal` words it.
Json parse_record(const Record& record);
std::string reason_for_refusal(const InputError& error);

// Makes the place's line count from the start of its file.
void resolve_line(const RawFile& file, RecordPlace& place);
// "a.jsonl, line 3", for a resolved place.
std::string describe_place(const RawFile& file, const RecordPlace& place);

}  // namespace weft::io
