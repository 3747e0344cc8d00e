// Curves for TensorBoard: a folder with one event file for each start of a run.
#pragma once

#include <cstdint>

#include "base/json.hpp"
#include "io/files.hpp"

namespace weft::io {

class EventFile {
 public:
  // Adds a file to the folder, and tells TensorBoard to drop the earlier files' points after `steps_done`.
  // `settings` is an object of numbers, booleans and strings, for the HParams tab.
  EventFile(const fs::path& folder, int64_t steps_done, const Json& settings);

  // A point at the row's "step" for each of its other numbers. Nested ones get tags such as "expert_load/0".
  void append(const Json& row);

 private:
  OutputFile file_;
};

}  // namespace weft::io
