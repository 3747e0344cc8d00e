// Whose export a model folder is.
//
// An export carries a marker with the digests of its weights and of its step's row in metrics.jsonl. The row
// holds a measured speed, so no other run has it; it moves with the run folder, and outlasts the checkpoint.
// Release e96c9fd wrote no marker, so its exports are known by their weights alone.
#pragma once

#include <filesystem>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"

namespace weft::run {

// `folder` has just got the checkpoint's weights.
void mark_export(const std::filesystem::path& folder, const io::CheckpointReader& checkpoint,
                 bool is_adapter = false);

// Whether `folder` holds an export of any step of the run that saved `checkpoint`. In doubt it does not.
bool holds_own_export(const std::filesystem::path& folder, const io::CheckpointReader& checkpoint);

// Where the run's model.from may lie: as recorded, and as seen from a run folder that has moved.
std::vector<std::filesystem::path> base_model_paths(const io::CheckpointReader& checkpoint);

// Keeps the digests of a checkpoint that may have an export with no marker, for when it is gone.
void remember_weights(const std::filesystem::path& run_folder, int64_t step);

}  // namespace weft::run
