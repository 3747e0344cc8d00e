// Turning raw files into a token file, on every thread of every rank. The ranks write parts into a folder
// that they share, and rank 0 joins them. The result depends on neither count.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "data/records/raw_input.hpp"
#include "data/tokenize/record_encoder.hpp"
#include "io/files.hpp"
#include "job/job.hpp"

namespace weft::data {

struct TokenizeOutput {
  fs::path prefix;
  fs::path parts;  // An existing folder. Parts that fit the input and the encoder are reused.
  std::function<std::string()> info{};  // Makes the text of PREFIX.info, if there is to be one.
  int threads = 1;
  int64_t part_bytes = 0;  // 0 chooses by the size of the input.
};

struct TokenizeTotals {
  int64_t documents = 0, tokens = 0, loss_tokens = 0, reused_parts = 0;
  io::Remarks remarks{};
};

// For people, a line each.
std::vector<std::string> describe_remarks(const io::Remarks& remarks, const std::vector<io::RawFile>& files);

// All ranks call it, and all throw the same error, which leaves an older token file as it was. The totals are
// rank 0's. The parts are left for the caller to remove, but for those that a refused file makes useless.
TokenizeTotals tokenize_files(job::Job& job, RawInput& input, const RecordEncoder& encoder,
                              const TokenizeOutput& output);

// The job of `weft tokenize`.
struct TokenizeRequest {
  std::vector<std::string> inputs;  // Files, folders, globs, or "-" for standard input.
  fs::path prefix;
  std::string tokenizer_name;  // For PREFIX.info.
  EncodingSettings encoding;
  int threads = 1;
  std::function<void(RecordShape::Kind)> check_kind;  // May refuse what the input begins with.
};

// All ranks call it, and all throw the same error. Rank 0 logs what was written.
void tokenize_inputs(job::Job& job, const text::Tokenizer& tokenizer, const TokenizeRequest& request);

}  // namespace weft::data
