// The files of one job, and readers for their records.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/raw/record_shape.hpp"
#include "io/raw/records.hpp"

namespace weft {

class RawInput {
 public:
  RawInput(std::vector<RawFile> files, RecordShape shape)
      : files_(std::move(files)), shape_(std::move(shape)) {}

  const std::vector<RawFile>& files() const { return files_; }
  // That of the first record, or with `past_bad_records` of the first that has one. A pipe loses nothing by
  // being asked.
  RecordShape::Kind first_kind(bool past_bad_records);
  bool begins_with_conversation(bool past_bad_records = false) {
    return first_kind(past_bad_records) == RecordShape::Kind::conversation;
  }
  // Not for a text file. Parquet's other columns are read only for `conversations`.
  std::unique_ptr<RecordReader> open(size_t file, bool conversations, const ByteMeter& meter);

 private:
  std::vector<RawFile> files_;
  RecordShape shape_;
  std::map<size_t, std::unique_ptr<RecordReader>> open_pipes_;
};

}  // namespace weft
