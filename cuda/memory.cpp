#include "cuda/memory.hpp"

#include <cstring>
#include <vector>

#include "core/device_traits.hpp"

namespace weft::cuda {
namespace {

constexpr int64_t kHalfBytes = int64_t{4} << 20;

std::shared_ptr<void> try_allocate(int64_t bytes) {
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Or the next launch would report it.
    return nullptr;
  }
  check(status, "cudaMalloc");
  return {block, cudaFree};
}

class GpuMemory final : public MemorySource {
 public:
  explicit GpuMemory(bool pooled) : pooled_(pooled) {}

  // On a nearly full card it does without the spare room.
  std::span<std::byte> grow(int64_t bytes) override {
    for (const int64_t size : {gpu_span_bytes(bytes, held_bytes_), gpu_span_bytes(bytes, 0)}) {
      if (std::shared_ptr<void> span = try_allocate(size)) {
        held_bytes_ += size;
        return {static_cast<std::byte*>(spans_.emplace_back(std::move(span)).get()),
                static_cast<size_t>(size)};
      }
    }
    return {};
  }
  bool contiguous() const override { return false; }
  std::shared_ptr<void> unpooled(int64_t bytes) override { return pooled_ ? nullptr : try_allocate(bytes); }

 private:
  bool pooled_;
  int64_t held_bytes_ = 0;
  std::vector<std::shared_ptr<void>> spans_;
};

void* allocate_pinned(int64_t bytes) {
  void* block = nullptr;
  check(cudaMallocHost(&block, bytes), "cudaMallocHost");
  return block;
}

}  // namespace

std::unique_ptr<MemorySource> make_gpu_memory(bool pooled) { return std::make_unique<GpuMemory>(pooled); }

std::shared_ptr<void> allocate_apart(int64_t bytes) {
  std::shared_ptr<void> block = try_allocate(bytes);
  if (!block) check(cudaErrorMemoryAllocation, "cudaMalloc");
  return block;
}

void copy_bytes(cudaStream_t stream, const Tensor& from, const Tensor& to, cudaMemcpyKind kind) {
  if (to.size() == 0) return;
  const int64_t element = size_of(to.dtype);
  check(from.dense() && to.dense()
            ? cudaMemcpyAsync(to.data, from.data, to.bytes(), kind, stream)
            : cudaMemcpy2DAsync(to.data, to.stride * element, from.data, from.stride * element,
                                to.cols * element, to.rows, kind, stream),
        "a copy");
}

void zero_bytes(cudaStream_t stream, const Tensor& x) {
  if (x.size() == 0) return;
  const int64_t element = size_of(x.dtype);
  check(x.dense() ? cudaMemsetAsync(x.data, 0, x.bytes(), stream)
                  : cudaMemset2DAsync(x.data, x.stride * element, 0, x.cols * element, x.rows, stream),
        "cudaMemsetAsync");
}

Uploader::Uploader(cudaStream_t stream)
    : stream_(stream), pinned_(allocate_pinned(2 * kHalfBytes), cudaFreeHost) {}

std::byte* Uploader::reserve(int64_t bytes) {
  if (used_ + bytes > kHalfBytes) {
    drained_.at(half_) = record_event(stream_);
    half_ = 1 - half_;
    used_ = 0;
    if (drained_.at(half_)) wait_on_host(*drained_.at(half_));
  }
  std::byte* place = static_cast<std::byte*>(pinned_.get()) + half_ * kHalfBytes + used_;
  used_ += round_up(bytes, 256);
  return place;
}

void Uploader::upload(const std::byte* host, const Tensor& to) {
  if (to.size() == 0) return;
  for (const Box& box : cut_into_pieces({{0, to.rows}, {0, to.cols}}, kHalfBytes / size_of(to.dtype))) {
    const Tensor piece = to.slice(box);
    std::byte* staged = reserve(piece.bytes());
    std::memcpy(staged, host, piece.bytes());
    host += piece.bytes();
    copy_bytes(stream_, Tensor::borrow(staged, to.dtype, piece.rows, piece.cols), piece,
               cudaMemcpyHostToDevice);
  }
}

Downloader::Downloader(cudaStream_t stream)
    : stream_(stream), pinned_(allocate_pinned(pinned_bytes_), cudaFreeHost) {}

void Downloader::download(const Tensor& from, void* host, const std::function<void()>& meanwhile) {
  if (from.size() == 0) return meanwhile();
  if (pinned_bytes_ < from.bytes()) {
    pinned_.reset(allocate_pinned(from.bytes()));
    pinned_bytes_ = from.bytes();
  }
  copy_bytes(stream_, from, Tensor::borrow(pinned_.get(), from.dtype, from.rows, from.cols),
             cudaMemcpyDeviceToHost);
  const Event copied = record_event(stream_);
  meanwhile();
  wait_on_host(copied);
  std::memcpy(host, pinned_.get(), from.bytes());
}

}  // namespace weft::cuda
