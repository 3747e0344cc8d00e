// The files of one job, and readers for their records.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "data/records/record_shape.hpp"
#include "io/records/records.hpp"

namespace weft::data {

class RawInput {
 public:
  RawInput(std::vector<io::RawFile> files, RecordShape shape)
      : files_(std::move(files)), shape_(std::move(shape)) {}

  const std::vector<io::RawFile>& files() const { return files_; }
  // That of the first record, or with `past_bad_records` of the first that has one. A pipe loses nothing by
  // being asked.
  RecordShape::Kind first_kind(bool past_bad_records);
  bool begins_with_conversation(bool past_bad_records = false) {
    return first_kind(past_bad_records) == RecordShape::Kind::conversation;
  }
  // Not for a text file. Parquet's other columns are read only for `conversations`.
  std::unique_ptr<io::RecordReader> open(size_t file, bool conversations, const io::ByteMeter& meter);

 private:
  std::vector<io::RawFile> files_;
  RecordShape shape_;
  std::map<size_t, std::unique_ptr<io::RecordReader>> open_pipes_;
};

}  // namespace weft::data
