#include "data/sampling/read_ahead.hpp"

#include <utility>

namespace weft::data {

void ReadAhead::start(const Dataset& data, Range numbers, const DpSampler& sampler) {
  data_ = &data;
  numbers_ = numbers;
  reading_ = std::async(std::launch::async,
                        [&data, numbers, sampler]() -> std::optional<std::vector<model::MicroBatch>> {
                          try {
                            return sample_batch(data, numbers, sampler);
                          } catch (const std::exception&) {
                            return {};
                          }
                        });
}

void ReadAhead::finish() {
  if (reading_.valid()) read_ = reading_.get();
}

std::optional<int64_t> ReadAhead::loss_tokens() {
  finish();
  return read_ ? std::optional(count_loss_tokens(*read_)) : std::nullopt;
}

std::optional<std::vector<model::MicroBatch>> ReadAhead::take(const Dataset& data, Range numbers) {
  finish();
  if (&data != data_ || numbers != numbers_) read_.reset();
  return std::exchange(read_, {});
}

}  // namespace weft::data
