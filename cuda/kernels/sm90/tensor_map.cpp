#include "cuda/kernels/sm90/tensor_map.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda::sm90 {
namespace {

// From the driver at run time, since a program that links libcuda cannot start without one.
auto find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), kName);
#endif
  if (function == nullptr) fail("the NVIDIA driver lacks {}", kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

CUtensorMap encode_map(const Planes& planes, int rank, int box_rows, int line_bytes) {
  static const auto encode = find_encoder();
  const Matrix& x = planes.first;
  // The encoder refuses empty tensors. No box of theirs is inside the map.
  const auto extent = [](int size) { return static_cast<cuuint64_t>(std::max(1, size)); };
  const auto bytes = [&](int64_t elements) { return static_cast<cuuint64_t>(elements * x.element_bytes()); };
  const std::array extents{extent(x.cols), extent(x.rows), extent(planes.count)};
  const std::array strides{bytes(x.stride), bytes(planes.count > 1 ? planes.stride : x.stride)};
  const std::array<cuuint32_t, 3> box{static_cast<cuuint32_t>(line_bytes / x.element_bytes()),
                                      static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 3> every{1, 1, 1};
  // Only additions look at the type.
  const auto type = x.is_fp32()              ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                    : x.dtype == DType::e4m3 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                             : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  CUtensorMap map;
  const CUresult status = encode(&map, type, rank, x.data, extents.data(), strides.data(), box.data(),
                                 every.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 line_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("CUDA has no tensor map for {} by {} elements with a stride of {} (status {})", x.rows, x.cols,
         x.stride, int{status});
  }
  return map;
}

}  // namespace

Planes planes_of(const Tensor& x, int64_t count) {
  const Matrix first = matrix_of(x.slice_rows({0, x.rows / count}));
  return {first, static_cast<int>(count), first.rows * first.stride};
}

Planes from_any_row(const Matrix& x) { return {x, x.rows, x.stride}; }

Planes before_any_row(const Matrix& x) {
  Matrix view = x;
  view.data = static_cast<char*>(x.data) - 16 * x.stride * x.element_bytes();
  view.rows = 16;
  return {view, x.rows + 1, x.stride};
}

CUtensorMap tensor_map(const Matrix& x, int box_rows, int line_bytes) {
  return encode_map({x}, 2, box_rows, line_bytes);
}

CUtensorMap tensor_map(const Planes& x, int box_rows, int line_bytes) {
  return encode_map(x, 3, box_rows, line_bytes);
}

}  // namespace weft::cuda::sm90
