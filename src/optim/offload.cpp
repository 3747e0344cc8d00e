#include "optim/offload.hpp"

#include <array>
#include <cmath>

namespace weft::optim {
namespace {

constexpr int64_t kChunkElements = int64_t{4} << 20;

std::vector<AdamW::Slice> chunks_of(const AdamW& call) {
  std::vector<AdamW::Slice> chunks;
  for (const AdamW::Slice& slice : call.slices) {
    for (const Box& box : cut_into_pieces({{0, 1}, {0, slice.master.cols}}, kChunkElements)) {
      chunks.push_back({slice.master.slice(box), slice.exp_avg.slice(box), slice.exp_avg_sq.slice(box),
                        slice.gradient.slice(box), slice.rounded.slice(box), slice.weight_decay});
    }
  }
  return chunks;
}

}  // namespace

void adamw_on_host(Device& device, Device& host, const AdamW& call) {
  float factor = 0;
  device.download(call.factor, &factor);
  if (std::isnan(factor)) return;
  AdamW on_host = call;
  on_host.factor = Tensor::borrow(&factor, DType::fp32, 1, 1);

  const std::vector<AdamW::Slice> chunks = chunks_of(call);
  std::array<Tensor, 2> gradients;
  const auto update = [&](size_t i) {
    AdamW::Slice chunk = chunks[i];
    const DType type = chunk.rounded.dtype;
    chunk.gradient = std::move(gradients.at(i % 2));
    chunk.rounded =
        type == DType::fp32 ? Tensor{} : host.allocate(type, 1, chunk.master.cols, Purpose::workspace);
    on_host.slices = {chunk};
    host.adamw(on_host);
    device.upload(chunk.rounded ? chunk.rounded.data : chunk.master.data, chunks[i].rounded);
  };
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Tensor& arriving = gradients.at(i % 2) =
        host.allocate(DType::fp32, 1, chunks[i].gradient.cols, Purpose::workspace);
    device.download_while(chunks[i].gradient, arriving.data, [&] {
      if (i > 0) update(i - 1);
    });
  }
  if (!chunks.empty()) update(chunks.size() - 1);
}

}  // namespace weft::optim
