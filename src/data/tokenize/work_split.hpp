// Dividing the input into spans, which can be read independently, and assigning those to ranks. The spans do
// not depend on the number of ranks, so a job may be finished by another number than began it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/records/raw_files.hpp"

namespace weft::data {

struct InputSpan {
  enum class Kind : uint8_t {
    files,      // Several small files, or one that can be read only from its start.
    range,      // The lines that begin in bytes [begin, begin + bytes) of one file.
    long_text,  // One document that is too large to hold.
  };

  Kind kind = Kind::files;
  size_t first_file = 0, file_count = 1;
  int64_t begin = 0, bytes = 0;
};

// About how much input goes into one part.
int64_t choose_part_bytes(const std::vector<io::RawFile>& files);
// `ranged` has a byte for each file, which is not 0 if it can be read in ranges.
std::vector<InputSpan> cut_into_spans(const std::vector<io::RawFile>& files, const std::string& ranged,
                                      int64_t part_bytes);

// All of a span's team read it from the start, and each encodes every `team`th part, beginning with `member`.
struct SpanShare {
  size_t span = 0;
  int member = 0, team = 1;
};

// This rank's work, in the order of the input. Pipes go to rank 0, which alone has standard input.
std::vector<SpanShare> assign_spans(const std::vector<io::RawFile>& files,
                                    const std::vector<InputSpan>& spans, int64_t part_bytes, int rank,
                                    int ranks);

}  // namespace weft::data
