// cuBLASLt is column-major. It sees each of our matrices as its transpose, so it is asked for
// cᵀ = op(b)ᵀ·op(a)ᵀ: its A is our b, its B our a, its C our addend and its D our c.
#include "cuda/cublas.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "core/error.hpp"
#include "cuda/kernels/launchers.hpp"
#include "cuda/shared_library.hpp"

namespace weft::cuda {
namespace {

// A run has a few dozen shapes. Sampling has a new one for each length, and must not grow without end.
constexpr size_t kMaxPlans = 1024;
// No more is ever declared, so the algorithm, and with it the bits, do not depend on where a buffer landed.
constexpr uint32_t kFullAlignment = 16;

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
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_32F;
}

uint32_t alignment_of(uintptr_t bytes) {
  const uintptr_t capped = bytes | kFullAlignment;
  return static_cast<uint32_t>(capped & (~capped + 1));
}

// All that the choice of an algorithm may depend on.
struct Matrix {
  DType dtype;
  int64_t rows, cols, stride;
  uint32_t alignment;  // Of every row, in bytes.

  explicit Matrix(const Tensor& tensor)
      : dtype(tensor.dtype),
        rows(tensor.rows),
        cols(tensor.cols),
        stride(std::max(tensor.stride, tensor.cols)),
        alignment(alignment_of(reinterpret_cast<uintptr_t>(tensor.data) | stride * size_of(dtype))) {}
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

bool within_reach(const Matmul& call) {
  if (call.depth() == 0) return false;
  // The library's bias, and the input of `activate`, have the type of c.
  if ((call.bias || call.activated) && call.c.dtype != call.a.dtype) return false;
  // There is no way to declare a bias that is less aligned than the kernels expect.
  return alignment_of(reinterpret_cast<uintptr_t>(call.bias.data)) == kFullAlignment;
}

}  // namespace

class Cublas::Planner {
 public:
  const Plan& plan(const Queue& queue, const Matmul& call) {
    const Problem problem{.a = Matrix(call.a),
                          .b = Matrix(call.b),
                          .addend = Matrix(addend_or_c(call)),
                          .c = Matrix(call.c),
                          .transpose_a = call.transpose_a,
                          .transpose_b = call.transpose_b,
                          .has_bias = static_cast<bool>(call.bias)};
    if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
    if (plans_.size() >= kMaxPlans) plans_.clear();

    Plan made{describe(call), describe(problem.a), describe(problem.b), describe(problem.addend),
              describe(problem.c)};
    made.choice = choose(made, problem, workspace_limit_bytes(queue.architecture));
    return plans_.emplace(problem, std::move(made)).first->second;
  }

  void launch(const Queue& queue, const Plan& plan, const Matmul& call) const {
    const size_t workspace_bytes = plan.choice->workspaceSize;
    const Tensor workspace =
        workspace_bytes == 0 ? Tensor{}
                             : queue.device.allocate(DType::fp32, 1, ceil_div(workspace_bytes, sizeof(float)),
                                                     Purpose::workspace);
    if (call.bias) set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.data);
    const float alpha = 1;
    const float beta = call.addend ? 1 : 0;
    // In place, the library wants one layout for both.
    const auto& addend_layout = addend_or_c(call).data == call.c.data ? plan.c : plan.addend;
    require(api_.cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, call.b.data, plan.b.get(),
                                call.a.data, plan.a.get(), &beta, addend_or_c(call).data, addend_layout.get(),
                                call.c.data, plan.c.get(), &plan.choice->algo, workspace.data,
                                workspace_bytes, queue.stream),
            "a matrix product");
  }

 private:
  template <class Value>
  void set(const Owned<cublasLtMatmulDesc_t>& operation, cublasLtMatmulDescAttributes_t attribute,
           Value value) const {
    require(api_.cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(Value)),
            "describing a product");
  }

  Owned<cublasLtMatmulDesc_t> describe(const Matmul& call) const {
    auto operation = make_owned(api_.cublasLtMatmulDescCreate, api_.cublasLtMatmulDescDestroy,
                                CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (call.bias) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.data);
    }
    return operation;
  }

  Owned<cublasLtMatrixLayout_t> describe(const Matrix& matrix) const {
    return make_owned(api_.cublasLtMatrixLayoutCreate, api_.cublasLtMatrixLayoutDestroy,
                      cuda_type(matrix.dtype), static_cast<uint64_t>(matrix.cols),
                      static_cast<uint64_t>(matrix.rows), matrix.stride);
  }

  std::optional<cublasLtMatmulHeuristicResult_t> choose(const Plan& plan, const Problem& problem,
                                                        uint64_t workspace_bytes) const {
    const auto preference =
        make_owned(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      require(api_.cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
              "stating a preference");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // The other ways to join the parts of a split sum round each part to the type of c.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.addend.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment);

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

  Api api_;
  Owned<cublasLtHandle_t> handle_ = make_owned(api_.cublasLtCreate, api_.cublasLtDestroy);
  std::map<Problem, Plan> plans_;
};

Cublas::Cublas() : planner_(std::make_unique<Planner>()) {}
Cublas::~Cublas() = default;

bool Cublas::try_matmul(const Queue& queue, const Matmul& call) {
  if (!within_reach(call)) return false;
  const Plan& plan = planner_->plan(queue, call);
  if (!plan.choice) return false;
  planner_->launch(queue, plan, call);
  // The library's own activations see the sum before it is rounded, which recomputation could not repeat.
  if (call.activated) activate(queue, {.activation = call.activation, .x = call.c, .y = call.activated});
  return true;
}

}  // namespace weft::cuda
