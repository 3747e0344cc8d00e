// A part is a file of finished tokens, kept until all parts are joined. It is a series of blocks, then their
// hash. So it needs no sync: one that a crash has damaged is made again.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/digest.hpp"
#include "io/files.hpp"
#include "io/records/remarks.hpp"

namespace weft::data {

struct TokenBlock {
  std::string tokens;         // As the token file holds them.
  std::string loss;           // For conversations, a byte for each token.
  std::vector<int64_t> ends;  // The offsets in `tokens` at which documents end. The last may go on.
  io::Remarks remarks{};      // Their files count from the first of the span.
};

// Names the parts that one span of the input gives.
class PartNames {
 public:
  PartNames(const fs::path& folder, const std::string& span_key) : stem_(folder / span_key) {}

  fs::path path(int64_t part, bool last) const;
  // The part, if it is there, whether it is the last or not.
  std::optional<fs::path> find(int64_t part) const;
  static bool is_last(const fs::path& part) { return part.extension() == ".last"; }

 private:
  fs::path stem_;
};

class PartWriter {
 public:
  PartWriter(PartNames names, int64_t part);
  ~PartWriter();

  void append(const TokenBlock& block);
  void commit(bool last);

 private:
  PartNames names_;
  int64_t part_;
  fs::path draft_;
  std::unique_ptr<io::OutputFile> file_;
  Digest digest_;
};

// False if the part is damaged, which may show only after blocks have been visited.
bool read_part(const fs::path& path, const std::function<void(const TokenBlock&)>& visit);

// Removes the parts and unfinished parts whose span's key is accepted, and nothing else.
void remove_parts(const fs::path& folder,
                  const std::function<bool(const std::string& span_key, bool finished)>& accept);

}  // namespace weft::data
