// One rank's share of a job. One thread reads records and writes parts, in order, and the others encode.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "data/records/raw_input.hpp"
#include "data/tokenize/record_encoder.hpp"
#include "data/tokenize/work_split.hpp"
#include "io/files.hpp"

namespace weft::data {

// A place in the input, so that ranks can agree on which error came first: a span, and a record in it.
using InputPlace = int64_t;
constexpr int kRecordPlaceBits = 38;
constexpr InputPlace kNoPlace = std::numeric_limits<InputPlace>::max();

// Shared with the thread that talks to the other ranks.
struct RankProgress {
  std::atomic<int64_t> bytes = 0;         // Of the input, as it lies on disk.
  std::atomic<int64_t> reused_bytes = 0;  // Those among them whose parts were all there.
  std::atomic<int64_t> tokens = 0;
  std::atomic<int64_t> reused_parts = 0;
  std::atomic<InputPlace> failed_at = 0;          // Set before an error is thrown.
  std::atomic<InputPlace> stop_after = kNoPlace;  // Work past another's error is useless.
};

struct PartList {
  fs::path folder;
  int64_t part_bytes = 0;
  std::vector<InputSpan> spans;
  std::vector<std::string> keys;  // For each span. It changes with the span's files and with the settings.

  PartNames names(size_t span) const { return {folder, keys[span]}; }
};

// Writes those of this rank's parts that are missing. Throws the error that comes first in the input.
void write_parts(RawInput& input, const RecordEncoder& encoder, const PartList& parts,
                 const std::vector<SpanShare>& shares, int threads, RankProgress& progress);

}  // namespace weft::data
