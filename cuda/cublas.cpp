// cuBLASLt is column-major. It sees each of our matrices as its transpose, so it is asked for
// cᵀ = op(b)ᵀ·op(a)ᵀ: its A is our b, its B our a, its C our addend and its D our c.
#include "cuda/cublas.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/error.hpp"
#include "core/hopper_plan.hpp"
#include "cuda/kernels/sm80/launchers.hpp"
#include "cuda/shared_library.hpp"

namespace weft::cuda {
namespace {

// A run has a few dozen shapes. Sampling has a new one for each length, and must not grow without end.
constexpr size_t kMaxPlans = 1024;
// No more is ever declared, so the algorithm, and with it the bits, do not depend on where a buffer landed.
constexpr uint32_t kAlignment = 16;

constexpr size_t kFirstVersionWithRowScales = 120900;

// The sizes that NVIDIA recommends.
uint64_t workspace_limit_bytes(int architecture) { return uint64_t{architecture >= 90 ? 32U : 4U} << 20; }

void require(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed in {} with status {}", what, int{status});
}

SharedLibrary load_cublas() {
  try {
    return SharedLibrary("libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR));
  } catch (const InputError& error) {
    refuse("{} (train.gemm = weft needs no cuBLASLt)", error.what());
  }
}

struct Api {
  SharedLibrary library = load_cublas();
  WEFT_IMPORT(cublasLtCreate);
  WEFT_IMPORT(cublasLtDestroy);
  WEFT_IMPORT(cublasLtGetVersion);
  WEFT_IMPORT(cublasLtMatmul);
  WEFT_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  WEFT_IMPORT(cublasLtMatmulDescCreate);
  WEFT_IMPORT(cublasLtMatmulDescDestroy);
  WEFT_IMPORT(cublasLtMatmulDescSetAttribute);
  WEFT_IMPORT(cublasLtMatmulPreferenceCreate);
  WEFT_IMPORT(cublasLtMatmulPreferenceDestroy);
  WEFT_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  WEFT_IMPORT(cublasLtMatrixLayoutCreate);
  WEFT_IMPORT(cublasLtMatrixLayoutDestroy);
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Create, class... Arguments>
Owned<Handle> make_owned(Create create, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  require(create(&handle, arguments...), "creating a descriptor");
  return {handle, destroy};
}

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::e4m3) return CUDA_R_8F_E4M3;
  if (dtype == DType::bf16) return CUDA_R_16BF;
  WEFT_ASSERT(dtype == DType::fp16 || dtype == DType::fp32);
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_32F;
}

// All that the choice of an algorithm may depend on.
struct Matrix {
  DType dtype;
  int64_t rows, cols, stride;

  explicit Matrix(const Tensor& tensor)
      : dtype(tensor.dtype), rows(tensor.rows), cols(tensor.cols), stride(tensor.stride) {}
  auto operator<=>(const Matrix&) const = default;
};

struct Problem {
  Matrix a, b, addend, c;
  bool transpose_a, transpose_b, has_bias;

  auto operator<=>(const Problem&) const = default;
};

struct Plan {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, addend, c;
  std::optional<cublasLtMatmulHeuristicResult_t> choice;
};

const Tensor& addend_or_c(const Matmul& call) { return call.addend ? call.addend : call.c; }

// The part of m, n and k that leaves the rows of every matrix a multiple of 16 bytes long. Sizes that only
// count rows may be anything.
struct Sizes {
  int64_t m, n, k;
};

Sizes aligned_sizes(const Matmul& call) {
  const int64_t unit = kAlignment / size_of(call.a.dtype);
  const auto cut = [&](int64_t size, bool along_rows) { return along_rows ? size / unit * unit : size; };
  return {cut(call.c.rows, call.transpose_a), cut(call.c.cols, true),
          cut(call.depth(), !call.transpose_a || call.transpose_b)};
}

Matmul part_of_gemm(const Matmul& call, Range m, Range n, Range k) {
  return {.a = call.a.slice(call.transpose_a ? Box{k, m} : Box{m, k}),
          .b = call.b.slice(call.transpose_b ? Box{n, k} : Box{k, n}),
          .c = call.c.slice({m, n}),
          .transpose_a = call.transpose_a,
          .transpose_b = call.transpose_b,
          .bias = call.bias ? call.bias.slice_cols(n) : Tensor{},
          .addend = call.addend ? call.addend.slice({m, n}) : Tensor{}};
}

}  // namespace

// A GEMM without scales is a `ScaledMatmul` that has none.
class Cublas::Library {
 public:
  explicit Library(int architecture) : workspace_bytes_(workspace_limit_bytes(architecture)) {}

  bool has_row_scales() const {
    return std::min<size_t>(CUBLAS_VERSION, api_.cublasLtGetVersion()) >= kFirstVersionWithRowScales;
  }

  void gemm_of_whole_rows(const Queue& queue, const Matmul& call) {
    const Plan& plan = plan_for({call});
    plan.choice ? launch(queue, plan, {call}) : sm80::gemm(queue, call);
  }

  const Plan& plan_for(const ScaledMatmul& scaled) {
    const Matmul& call = scaled.gemm;
    const Problem problem{.a = Matrix(call.a),
                          .b = Matrix(call.b),
                          .addend = Matrix(addend_or_c(call)),
                          .c = Matrix(call.c),
                          .transpose_a = call.transpose_a,
                          .transpose_b = call.transpose_b,
                          .has_bias = static_cast<bool>(call.bias)};
    if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
    if (plans_.size() >= kMaxPlans) plans_.clear();

    Plan made{describe(scaled), describe(problem.a), describe(problem.b), describe(problem.addend),
              describe(problem.c)};
    made.choice = choose(made);
    return plans_.emplace(problem, std::move(made)).first->second;
  }

  void launch(const Queue& queue, const Plan& plan, const ScaledMatmul& scaled) const {
    const Matmul& call = scaled.gemm;
    const size_t workspace_bytes = plan.choice->workspaceSize;
    const Tensor workspace =
        workspace_bytes == 0 ? Tensor{}
                             : queue.device.allocate(DType::fp32, 1, ceil_div(workspace_bytes, sizeof(float)),
                                                     Purpose::workspace);
    set_vectors(plan.operation, scaled);
    const float alpha = 1;
    const float beta = call.addend ? 1 : 0;
    // In place, the library wants one layout for both.
    const auto& addend_layout = addend_or_c(call).data == call.c.data ? plan.c : plan.addend;
    require(api_.cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, call.b.data, plan.b.get(),
                                call.a.data, plan.a.get(), &beta, addend_or_c(call).data, addend_layout.get(),
                                call.c.data, plan.c.get(), &plan.choice->algo, workspace.data,
                                workspace_bytes, queue.stream),
            "a GEMM");
  }

 private:
  template <class Value>
  void set(const Owned<cublasLtMatmulDesc_t>& operation, cublasLtMatmulDescAttributes_t attribute,
           Value value) const {
    require(api_.cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(Value)),
            "describing a GEMM");
  }

  void set_vectors(const Owned<cublasLtMatmulDesc_t>& operation, const ScaledMatmul& call) const {
    if (call.gemm.bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.gemm.bias.data);
    if (!call.a_scales) return;
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.b_scales.data);
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.a_scales.data);
  }

  Owned<cublasLtMatmulDesc_t> describe(const ScaledMatmul& scaled) const {
    const Matmul& call = scaled.gemm;
    auto operation = make_owned(api_.cublasLtMatmulDescCreate, api_.cublasLtMatmulDescDestroy,
                                CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (call.bias) set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
#if CUBLAS_VERSION >= 120900
    if (scaled.a_scales) {
      for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
        set(operation, mode, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
      set(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(scaled.is_wgrad() ? 0 : 1));
    }
#endif
    set_vectors(operation, scaled);
    return operation;
  }

  Owned<cublasLtMatrixLayout_t> describe(const Matrix& matrix) const {
    return make_owned(api_.cublasLtMatrixLayoutCreate, api_.cublasLtMatrixLayoutDestroy,
                      cuda_type(matrix.dtype), static_cast<uint64_t>(matrix.cols),
                      static_cast<uint64_t>(matrix.rows), matrix.stride);
  }

  std::optional<cublasLtMatmulHeuristicResult_t> choose(const Plan& plan) const {
    const auto preference =
        make_owned(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      require(api_.cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
              "stating a preference");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes_);
    // The other ways to join the parts of a split sum round each part to the type of c.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kAlignment);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.addend.get(), plan.c.get(),
        preference.get(), 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    require(status, "choosing an algorithm");
    if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    return best;
  }

  uint64_t workspace_bytes_;
  Api api_;
  Owned<cublasLtHandle_t> handle_ = make_owned(api_.cublasLtCreate, api_.cublasLtDestroy);
  std::map<Problem, Plan> plans_;
};

Cublas::Cublas(int architecture) : architecture_(architecture) {}
Cublas::~Cublas() = default;

Cublas::Library& Cublas::library() {
  if (!library_) library_ = std::make_unique<Library>(architecture_);
  return *library_;
}

void Cublas::gemm(const Queue& queue, const Matmul& call) {
  const auto [m, n, k] = aligned_sizes(call);
  const Range all_k{0, call.depth()};
  sm80::gemm(queue, part_of_gemm(call, {m, call.c.rows}, {0, call.c.cols}, all_k));
  sm80::gemm(queue, part_of_gemm(call, {0, m}, {n, call.c.cols}, all_k));
  Matmul main = part_of_gemm(call, {0, m}, {0, n}, {0, k});
  if (k == call.depth()) return library().gemm_of_whole_rows(queue, main);

  // The two parts of the sum meet in fp32, so that it is rounded once.
  const Tensor c = main.c;
  const Tensor sum = c.dtype == DType::fp32 ? c : queue.workspace(4 * m * n).reshape(m, n);
  Matmul tail = part_of_gemm(call, {0, m}, {0, n}, {k, call.depth()});
  if (tail.addend && tail.addend.dtype != DType::fp32) {
    queue.device.copy(tail.addend, sum);
    tail.addend = sum;
  }
  tail.c = main.c = main.addend = sum;
  main.bias = {};
  sm80::gemm(queue, tail);
  library().gemm_of_whole_rows(queue, main);
  if (c.dtype != DType::fp32) queue.device.copy(sum, c);
}

bool Cublas::supports(const Matmul& call) {
  const auto [m, n, k] = aligned_sizes(call);
  const auto is_aligned = [](const Tensor& x) { return x.has_aligned_rows(); };
  // The library's bias has the type of c.
  return m > 0 && n > 0 && k > 0 && (!call.bias || call.c.dtype == call.a.dtype) && is_aligned(call.a) &&
         is_aligned(call.b) && is_aligned(call.c) && is_aligned(call.addend) &&
         reinterpret_cast<uintptr_t>(call.bias.data) % kAlignment == 0;
}

bool Cublas::supports(const ScaledMatmul& call) {
  const Matmul& gemm = call.gemm;
  return architecture_ == hopper::kArchitecture && !call.offsets && !gemm.has_activation() &&
         gemm.c.size() > 0 && gemm.depth() > 0 && !(gemm.bias && call.is_wgrad()) &&
         library().has_row_scales() && library().plan_for(call).choice.has_value();
}

void Cublas::scaled_gemm(const Queue& queue, const ScaledMatmul& call) {
  library().launch(queue, library().plan_for(call), call);
}

}  // namespace weft::cuda
