// Reads the next step's sequences while this step runs, so that a cold network file system does not idle the
// device.
#pragma once

#include <future>
#include <optional>

#include "data/sampling/dataset.hpp"

namespace weft::data {

class ReadAhead {
 public:
  // As `sample_batch`, on a thread. `data` must live until `loss_tokens` or `take` has returned.
  void start(const Dataset& data, Range numbers, const DpSampler& sampler);
  // Waits for the reading. Nothing if there is none, or if it failed: the error belongs to the step that
  // takes it.
  std::optional<int64_t> loss_tokens();
  // Nothing unless these very sequences were read.
  std::optional<std::vector<model::MicroBatch>> take(const Dataset& data, Range numbers);

 private:
  void finish();

  const Dataset* data_ = nullptr;
  Range numbers_;
  std::future<std::optional<std::vector<model::MicroBatch>>> reading_;
  std::optional<std::vector<model::MicroBatch>> read_;
};

}  // namespace weft::data
