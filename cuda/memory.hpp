// A GPU's memory, and copies to, from and within it.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "cuda/handles.hpp"

namespace weft::cuda {

std::unique_ptr<MemorySource> make_gpu_memory(bool pooled);
// For the device's own few words, which the allocator does not count.
std::shared_ptr<void> allocate_apart(int64_t bytes);

// The two tensors have one shape and type.
void copy_bytes(cudaStream_t stream, const Tensor& from, const Tensor& to, cudaMemcpyKind kind);
void zero_bytes(cudaStream_t stream, const Tensor& x);

// Uploads through pinned memory. A copy from ordinary memory may make the host wait for the stream.
class Uploader {
 public:
  explicit Uploader(cudaStream_t stream);

  void upload(const std::byte* host, const Tensor& to);

 private:
  std::byte* reserve(int64_t bytes);

  cudaStream_t stream_;
  // Two halves: one is filled while the copies from the other drain.
  std::unique_ptr<void, decltype(&cudaFreeHost)> pinned_;
  std::array<std::optional<Event>, 2> drained_;
  size_t half_ = 0;
  int64_t used_ = 0;
};

// Downloads through pinned memory, which lets the host go on before the copy is done.
class Downloader {
 public:
  explicit Downloader(cudaStream_t stream);

  // As `Device::download_while`, of which `meanwhile` must start no other.
  void download(const Tensor& from, void* host, const std::function<void()>& meanwhile);

 private:
  cudaStream_t stream_;
  // Pinning can wait for the device, and so for a collective. This holds the counts of any real mesh.
  int64_t pinned_bytes_ = 1 << 20;
  std::unique_ptr<void, decltype(&cudaFreeHost)> pinned_;
};

}  // namespace weft::cuda
