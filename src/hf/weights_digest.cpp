#include "hf/weights_digest.hpp"

#include <fmt/ranges.h>

#include "base/digest.hpp"

namespace weft::hf {

std::string weights_digest(const io::TensorSource& weights, DType dtype) {
  constexpr int64_t kSampleElements = int64_t{1} << 20;
  Digest digest;
  std::vector<float> values;
  std::string bytes;
  for (const io::TensorInfo& tensor : weights.tensors()) {
    digest.add(fmt::format("{} {}:", tensor.name, fmt::join(tensor.shape, "x")));
    std::vector<Box> samples = cut_into_pieces(tensor.whole(), kSampleElements);
    if (samples.size() > 2) samples.erase(samples.begin() + 1, samples.end() - 1);
    for (const Box& box : samples) {
      values.resize(box.size());
      bytes.resize(box.size() * size_of(dtype));
      weights.read(tensor.name, box, values.data());
      narrow(values.data(), bytes.data(), dtype, box.size());
      digest.add(bytes);
    }
  }
  return digest.hex();
}

}  // namespace weft::hf
