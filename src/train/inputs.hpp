// Opening the model and the data that a run's settings name.
#pragma once

#include <optional>

#include "train/data/dataset.hpp"
#include "train/models/model_source.hpp"
#include "train/settings/options.hpp"

namespace weft {

// The checkpoint of train.out if one is given, and otherwise model.from or model.config; with
// data.tokenizer if it is given.
ModelSource open_model(const Options& options, std::optional<CheckpointReader> own_checkpoint);

bool has_validation(const Options& options);
bool is_synthetic(const std::vector<DataSource>& sources);  // Any of them.

Dataset open_training_data(const Options& options, const ModelSource& model);
Dataset open_validation_data(const Options& options, const ModelSource& model);

// Gives the model the chat template and the end-of-turn token of the data's conversations, to save with it.
void adopt_conversations(const Options& options, const Dataset& data, ModelSource& model);

// For people: a line for each source, its remarks, and one on its conversations. With `windows_at_end`, the
// count taken when the run ends, they give each source's epochs.
std::vector<std::string> describe_data(const Dataset& data, std::optional<int64_t> windows_at_end = {});

}  // namespace weft
