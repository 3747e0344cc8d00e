#include "data/records/raw_input.hpp"

#include "base/error.hpp"

namespace weft::data {

RecordShape::Kind RawInput::first_kind(bool past_bad_records) {
  using Kind = RecordShape::Kind;
  // They are held in memory.
  constexpr size_t kMostLeadingBadRecords = 1000;
  for (size_t file = 0; file < files_.size(); ++file) {
    if (files_[file].format() == io::RawFormat::text) return Kind::text;
    std::unique_ptr<io::RecordReader> opened =
        open(file, shape_.may_lack_columns() || !shape_.columns().contains("text"), {});
    io::RecordReader& reader = *opened;
    if (files_[file].is_pipe()) open_pipes_[file] = std::move(opened);
    for (size_t ahead = 0; const io::Record* record = reader.peek(ahead); ++ahead) {
      Kind kind = Kind::unknown;
      try {
        io::use_record(files_[file], *record, [&](const Json& object) { kind = shape_.kind_of(object); });
      } catch (const InputError&) {
        if (!past_bad_records) throw;
      }
      if (kind != Kind::unknown || !past_bad_records || ahead == kMostLeadingBadRecords) return kind;
    }
  }
  return Kind::unknown;
}

std::unique_ptr<io::RecordReader> RawInput::open(size_t file, bool conversations,
                                                 const io::ByteMeter& meter) {
  if (auto pipe = open_pipes_.extract(file)) return std::move(pipe.mapped());
  if (!io::is_table(files_[file].format()))
    return read_records(files_[file], io::open_bytes(files_[file], 0, meter));
  const auto wants = [this, conversations](const std::string& key) {
    return conversations || shape_.text_needs(key);
  };
  return read_table(files_[file], wants, meter);
}

}  // namespace weft::data
