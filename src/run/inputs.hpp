// Opening the model and the data that a run's settings name.
#pragma once

#include <optional>

#include "data/sampling/dataset.hpp"
#include "hf/model_source.hpp"
#include "options/options.hpp"

namespace weft::run {

// The checkpoint of train.out if one is given, and otherwise model.from or model.config; with
// data.tokenizer if it is given.
hf::ModelSource open_model(const options::Options& options,
                           std::optional<io::CheckpointReader> own_checkpoint);

bool has_validation(const options::Options& options);
bool is_synthetic(const std::vector<options::DataSource>& sources);  // Any of them.

data::Dataset open_training_data(const options::Options& options, const hf::ModelSource& model);
data::Dataset open_validation_data(const options::Options& options, const hf::ModelSource& model);

// Gives the model the chat template and the end-of-turn token of the data's conversations, to save with it.
void adopt_conversations(const options::Options& options, const data::Dataset& data, hf::ModelSource& model);

// For people: a line for each source, its remarks, and one on its conversations. With `sequences_at_end`, the
// count taken when the run ends, they give each source's epochs.
std::vector<std::string> describe_data(const data::Dataset& data,
                                       std::optional<int64_t> sequences_at_end = {});

}  // namespace weft::run
