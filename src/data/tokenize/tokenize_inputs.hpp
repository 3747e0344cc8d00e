// The job of `weft tokenize`: from the names that were typed to a token file.
#pragma once

#include "data/tokenize/record_encoder.hpp"
#include "job/job.hpp"

namespace weft::data {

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
