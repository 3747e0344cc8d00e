// The stand-in cuBLASLt: descriptors, their checks, and a product queued on the caller's stream.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <optional>
#include <tuple>

#include "cublaslt/product.hpp"
#include "cudart/counters.hpp"
#include "cudart/fault.hpp"
#include "cudart/settings.hpp"
#include "cudart/streams.hpp"

using namespace weft::gpusim;

namespace {

struct Context {
  int device = 0;
};

struct Description {
  bool transposes_a = false;
  bool transposes_b = false;
  bool adds_bias = false;
  const void* bias = nullptr;
  std::optional<cudaDataType> bias_type;
  std::array<bool, 2> has_row_scales{};  // Of A and B. Otherwise each has one scale.
  std::array<const void*, 2> scales{};
  bool accumulates_fast = false;
};

// Also serves as the algorithm, which relies on all that the preference promised.
struct Preference {
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // Of A, B, C and D, in bytes.
  uint64_t workspace_bytes = 0;
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

constexpr uint64_t workspace_alignment = 256;

Lock enter(const char* function) {
  Lock lock = lock_simulator();
  ++counters().calls[function];
  return lock;
}

// Handles are serial numbers, so a destroyed one never comes back to life.
template <class Object>
std::map<const void*, Object>& live() {
  static auto* objects = new std::map<const void*, Object>;
  return *objects;
}

template <class Object, class Handle>
cublasStatus_t create(Handle* handle, const Object& object) {
  static uintptr_t created = 0;
  *handle = reinterpret_cast<Handle>(++created);
  live<Object>()[*handle] = object;
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
Object& lookup(const void* handle, const char* caller) {
  const auto found = live<Object>().find(handle);
  if (found == live<Object>().end()) fault("{}: {} is not a live handle", caller, handle);
  return found->second;
}

template <class Object>
cublasStatus_t destroy(const void* handle, const char* caller) {
  const Lock lock = enter(caller);
  lookup<Object>(handle, caller);
  live<Object>().erase(handle);
  return CUBLAS_STATUS_SUCCESS;
}

struct Attribute {
  const char* caller;
  int number;
  const void* bytes;
  size_t size;

  template <class Value>
  Value as() const {
    if (size != sizeof(Value))
      fault("{}: attribute {} takes {} bytes, not {}", caller, number, sizeof(Value), size);
    Value value;
    std::memcpy(static_cast<void*>(&value), bytes, size);
    return value;
  }

  // False for `off` and true for `on`.
  bool as_switch(int32_t off, int32_t on) const {
    const auto value = as<int32_t>();
    if (value != off && value != on)
      fault("{}: value {} of attribute {} is not simulated", caller, value, number);
    return value == on;
  }

  [[noreturn]] void reject() const { fault("{}: attribute {} is not simulated", caller, number); }
};

bool is_fp8(const Matrix& matrix) { return element_bytes(matrix.layout.type) == 1; }

// What an H200 answered, with cuBLASLt 13.1. The manual has scales for each row only on that architecture.
cublasStatus_t fp8_status(const Description& description, const Product& product, const char* caller) {
  const auto [a_has_rows, b_has_rows] = description.has_row_scales;
  if (!is_fp8(product.a)) {
    if (a_has_rows || b_has_rows || description.scales != decltype(description.scales){})
      fault("{}: scales are simulated only for FP8", caller);
    return CUBLAS_STATUS_SUCCESS;
  }
  if (a_has_rows != b_has_rows) return CUBLAS_STATUS_INVALID_VALUE;
  const auto is_off_16 = [](const void* scales) { return reinterpret_cast<uintptr_t>(scales) % 16 != 0; };
  const auto is_e5m2 = [](const Matrix& matrix) { return matrix.layout.type == CUDA_R_8F_E5M2; };
  if (settings().architecture < 89 || (a_has_rows && settings().architecture != 90) ||
      !product.a.transposed || product.b.transposed || (is_e5m2(product.a) && is_e5m2(product.b)) ||
      std::ranges::any_of(description.scales, is_off_16) || product.a.columns() % 16 != 0 ||
      product.a.layout.leading % 16 != 0 || product.b.layout.leading % 16 != 0 || product.d.rows() % 8 != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!a_has_rows || is_e5m2(product.a) || is_e5m2(product.b) ||
      std::ranges::count(description.scales, nullptr) > 0)
    fault("{}: of FP8, only e4m3 with a scale for each row is simulated", caller);
  return CUBLAS_STATUS_SUCCESS;
}

// With shapes and types checked, and no data yet but the bias and the scales.
Product describe_product(const Description& description, const std::array<cublasLtMatrixLayout_t, 4>& layouts,
                         const char* caller) {
  const auto layout = [&](int operand) { return lookup<Layout>(layouts[operand], caller); };
  Product product{.a = {nullptr, layout(0), description.transposes_a},
                  .b = {nullptr, layout(1), description.transposes_b},
                  .c = {nullptr, layout(2)},
                  .d = {nullptr, layout(3)}};
  const auto& [a, b, c, d] = std::tie(product.a, product.b, product.c, product.d);
  if (a.columns() != b.rows() || a.rows() != d.rows() || b.columns() != d.columns() || c.rows() != d.rows() ||
      c.columns() != d.columns())
    fault("{}: the shapes do not fit: ({} x {}) ({} x {}) + ({} x {}) = ({} x {})", caller, a.rows(),
          a.columns(), b.rows(), b.columns(), c.rows(), c.columns(), d.rows(), d.columns());
  const cudaDataType output = d.layout.type;
  const bool types_fit =
      is_fp8(a) ? is_fp8(b) && !is_fp8(d) && !(description.adds_bias && output == CUDA_R_32F)
                : a.layout.type == b.layout.type && (output == a.layout.type || output == CUDA_R_32F);
  if (!types_fit || c.layout.type != output || description.bias_type.value_or(output) != output)
    fault("{}: A and B must share a type, and C, D and the bias must all have that type or fp32", caller);
  product.a_scales = {description.scales[0], {CUDA_R_32F, d.rows(), 1, d.rows()}};
  product.b_scales = {description.scales[1], {CUDA_R_32F, d.columns(), 1, d.columns()}};
  product.accumulates_fast = description.accumulates_fast && is_fp8(a);
  if (description.adds_bias) product.bias = {description.bias, {output, d.rows(), 1, d.rows()}};
  return product;
}

void check_alignment(const void* pointer, uint64_t alignment, std::string_view name) {
  if (reinterpret_cast<uintptr_t>(pointer) % alignment != 0)
    fault("cublasLtMatmul: misaligned: {} is at {}, and must be at a multiple of {}", name, pointer,
          alignment);
}

float host_scalar(const void* pointer) {
  if (pointer == nullptr || space_of(pointer) == Space::device)
    fault("cublasLtMatmul: alpha and beta must be on the host");
  return *static_cast<const float*>(pointer);
}

// The real library's fast kernels move 16 bytes at a time, and other products take several times as long.
bool is_unaligned(const Product& product) {
  const auto unaligned = [](const Matrix& matrix) {
    const Region region = matrix.region();
    return (region.address() | region.width | region.pitch) % 16 != 0;
  };
  return unaligned(product.a) || unaligned(product.b) || unaligned(product.d) ||
         (product.beta != 0 && unaligned(product.c)) ||
         (product.bias.data != nullptr && unaligned(product.bias));
}

std::vector<Access> accesses_of(const Product& product) {
  std::vector<Access> accesses{{product.a.region(), false}, {product.b.region(), false}};
  for (const Matrix* vector : {&product.bias, &product.a_scales, &product.b_scales}) {
    if (vector->data != nullptr) accesses.push_back({vector->region(), false});
  }
  const bool in_place = product.c.data == product.d.data && product.c.layout == product.d.layout;
  if (product.beta != 0 && !in_place) accesses.push_back({product.c.region(), false});
  for (const Access& input : accesses)
    if (overlap(input.region, product.d.region())) fault("cublasLtMatmul: D overlaps an input");
  accesses.push_back({product.d.region(), true});
  return accesses;
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

// Except for the refusals of FP8, whatever would be another status is a fault.
const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "not supported, or an invalid value";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  const Lock lock = enter(__func__);
  return create(lightHandle, Context{current_device()});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return destroy<Context>(lightHandle, __func__);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  const Lock lock = enter(__func__);
  if (rows == 0 || cols == 0 || ld < static_cast<int64_t>(rows))
    fault("{}: a {} x {} matrix with leading dimension {} is empty or overlaps itself", __func__, rows, cols,
          ld);
  return create(matLayout, Layout{type, rows, cols, static_cast<uint64_t>(ld)});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void* buf,
                                                size_t sizeInBytes) {
  const Lock lock = enter(__func__);
  lookup<Layout>(matLayout, __func__);
  const Attribute attribute{__func__, attr, buf, sizeInBytes};
  if (attr != CUBLASLT_MATRIX_LAYOUT_ORDER) attribute.reject();
  attribute.as_switch(CUBLASLT_ORDER_COL, CUBLASLT_ORDER_COL);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Layout>(matLayout, __func__);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  const Lock lock = enter(__func__);
  if (computeType != CUBLAS_COMPUTE_32F || scaleType != CUDA_R_32F)
    fault("{}: use CUBLAS_COMPUTE_32F with fp32 scales; TF32 and other shortcuts are not allowed", __func__);
  return create(matmulDesc, Description{});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  const Lock lock = enter(__func__);
  auto& description = lookup<Description>(matmulDesc, __func__);
  const Attribute attribute{__func__, attr, buf, sizeInBytes};
  switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      description.transposes_a = attribute.as_switch(CUBLAS_OP_N, CUBLAS_OP_T);
      break;
    case CUBLASLT_MATMUL_DESC_TRANSB:
      description.transposes_b = attribute.as_switch(CUBLAS_OP_N, CUBLAS_OP_T);
      break;
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      description.adds_bias = attribute.as_switch(CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS);
      break;
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      description.bias = attribute.as<const void*>();
      break;
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      description.bias_type = attribute.as<cudaDataType>();
      break;
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      description.scales.at(attr - CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) = attribute.as<const void*>();
      break;
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      description.accumulates_fast = attribute.as<int8_t>() != 0;
      break;
#if CUBLAS_VERSION >= 120900
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
      description.has_row_scales.at(attr - CUBLASLT_MATMUL_DESC_A_SCALE_MODE) = attribute.as_switch(
          CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      break;
#endif
    default:
      attribute.reject();
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Description>(matmulDesc, __func__);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  const Lock lock = enter(__func__);
  return create(pref, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  const Lock lock = enter(__func__);
  auto& preference = lookup<Preference>(pref, __func__);
  const Attribute attribute{__func__, attr, buf, sizeInBytes};
  switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      preference.workspace_bytes = attribute.as<uint64_t>();
      break;
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      preference.alignments.at(attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) = attribute.as<uint32_t>();
      break;
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      // The product here never splits its sums, which every mask allows.
      if (attribute.as<uint32_t>() > CUBLASLT_REDUCTION_SCHEME_MASK) attribute.reject();
      break;
    default:
      attribute.reject();
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Preference>(pref, __func__);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  const Lock lock = enter(__func__);
  lookup<Context>(lightHandle, __func__);
  const Description& description = lookup<Description>(operationDesc, __func__);
  const Product product = describe_product(description, {Adesc, Bdesc, Cdesc, Ddesc}, __func__);
  *returnAlgoCount = 0;
  if (const cublasStatus_t status = fp8_status(description, product, __func__)) return status;
  if (requestedAlgoCount < 1) fault("{}: ask for at least one algorithm", __func__);
  Preference promised = lookup<Preference>(preference, __func__);
  // Room for a sum in eight parts. More would only have the simulator fill memory that nothing uses.
  promised.workspace_bytes =
      std::min(promised.workspace_bytes, 8 * sizeof(float) * product.d.rows() * product.d.columns());
  heuristicResultsArray[0] = {.workspaceSize = promised.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&heuristicResultsArray[0].algo, &promised, sizeof promised);
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  const Lock lock = enter(__func__);
  const Description& description = lookup<Description>(computeDesc, __func__);
  if (description.adds_bias && description.bias == nullptr) fault("{}: the bias pointer is null", __func__);
  Product product = describe_product(description, {Adesc, Bdesc, Cdesc, Ddesc}, __func__);
  if (const cublasStatus_t status = fp8_status(description, product, __func__)) return status;
  if (is_fp8(product.a))
    ++counters().calls[product.accumulates_fast ? "cublasLtMatmul, FP8, fast" : "cublasLtMatmul, FP8"];
  std::tie(product.a.data, product.b.data, product.c.data, product.d.data) = std::tie(A, B, C, D);
  product.alpha = host_scalar(alpha);
  product.beta = host_scalar(beta);

  Preference promised;
  if (algo != nullptr) std::memcpy(static_cast<void*>(&promised), algo, sizeof promised);
  const std::array operands{&product.a, &product.b, &product.c, &product.d};
  for (size_t i = 0; i < operands.size(); ++i) {
    const uint64_t least = element_bytes(operands[i]->layout.type);
    check_alignment(operands[i]->data, std::max<uint64_t>(least, promised.alignments[i]),
                    std::string(1, "ABCD"[i]));
  }
  check_alignment(product.bias.data, element_bytes(product.d.layout.type), "the bias");
  check_alignment(workspace, workspace_alignment, "the workspace");
  if (workspaceSizeInBytes < promised.workspace_bytes)
    fault("{}: the workspace has {} bytes, and the algorithm was promised {}", __func__, workspaceSizeInBytes,
          promised.workspace_bytes);

  if (is_unaligned(product)) ++counters().calls["cublasLtMatmul, unaligned"];
  std::vector<Access> accesses = accesses_of(product);
  accesses.push_back({{workspace, workspaceSizeInBytes}, true});
  const int device = lookup<Context>(lightHandle, __func__).device;
  enqueue(stream_on_device(stream, device, __func__), __func__, accesses, [product] {
    compute(product);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
