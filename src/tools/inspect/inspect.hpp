// What `weft inspect` finds out.
#pragma once

#include "base/json.hpp"
#include "io/files.hpp"
#include "options/options.hpp"

namespace weft::tools {

// Facts about a run folder, checkpoint, model or token file. With `checks`, every byte of a checkpoint is
// read.
Json describe_path(const fs::path& path, bool checks);

// {"step", "batch" (its number in the original order, for data.skip), "windows"}. A sequence has its
// "source", "source_name", "scored_tokens", and "spans" of {"text", "ids", "scored"}, which are its inputs
// and its last target. Without a tokenizer the text is their ids.
Json describe_step(const fs::path& run_folder, int64_t step);
// The same for the run that a run file would start. It logs the start-up lines on the data, reads no weights,
// and writes nothing but the token cache.
Json describe_planned_step(options::Options options, int64_t step);

}  // namespace weft::tools
