// Which folders an export may write to.
#pragma once

#include <filesystem>

#include "hf/model_source.hpp"

namespace weft::tools {

// The path without its detours through folders that do not exist. Creating "new/../base" would lead into a
// folder that no check could see before.
std::filesystem::path export_folder(const std::filesystem::path& typed);

// Refuses a folder that holds any model but an earlier export of the same run, or a run or checkpoint.
// `model` is a checkpoint. Changes nothing.
void check_export_target(const std::filesystem::path& folder, const hf::ModelSource& model);

}  // namespace weft::tools
