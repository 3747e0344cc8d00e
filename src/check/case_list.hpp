// How a family of operations adds its cases: each body is written once, and runs in several types and
// layouts.
#pragma once

#include <fmt/core.h>

#include <array>
#include <span>

#include "check/kernel_cases.hpp"
#include "check/trial.hpp"

namespace weft::check {

using Variants = std::span<const Variant>;

inline constexpr std::array<Variant, 9> kEveryVariant{{
    {DType::fp32, Layout::dense},
    {DType::fp32, Layout::padded},
    {DType::fp32, Layout::misaligned},
    {DType::bf16, Layout::dense},
    {DType::bf16, Layout::padded},
    {DType::bf16, Layout::misaligned},
    {DType::fp16, Layout::dense},
    {DType::fp16, Layout::padded},
    {DType::fp16, Layout::misaligned},
}};
inline constexpr Variants kFp32Variants = Variants(kEveryVariant).first(3);
// For costly cases: every type on the aligned fast paths, and both element sizes off them.
inline constexpr std::array<Variant, 5> kMainVariants{{
    {DType::fp32, Layout::padded},
    {DType::fp32, Layout::misaligned},
    {DType::bf16, Layout::dense},
    {DType::bf16, Layout::misaligned},
    {DType::fp16, Layout::padded},
}};

// For large cases that are there for a GPU's 16-bit fast paths.
inline constexpr std::array<Variant, 2> kAlignedVariants{
    {{DType::bf16, Layout::padded}, {DType::fp16, Layout::padded}}};

struct Shape {
  int64_t rows = 0;
  int64_t cols = 0;

  std::string name() const { return fmt::format("{} by {}", rows, cols); }
};

// Empty both ways, less than one vector, whole vectors, and ragged ends past several blocks either way.
inline constexpr std::array<Shape, 7> kShapes{
    {{0, 8}, {3, 0}, {1, 1}, {5, 7}, {16, 128}, {261, 19}, {3, 1031}}};

// An optional operand that may share the memory of another.
enum class Optional : uint8_t { none, separate, in_place };
enum class Output : uint8_t { separate, over_input, over_addend };

class CaseList {
 public:
  // One case for each variant, which calls check(trial, arguments...).
  void add(const std::string& kernel, const std::string& name, Variants variants, auto check,
           auto... arguments) {
    insert(kernel, name, variants,
           [check, ... kept = std::move(arguments)](Trial& trial) { check(trial, kept...); });
  }
  const std::vector<KernelCase>& cases() const { return cases_; }

 private:
  using Body = std::function<void(Trial&)>;
  void insert(const std::string& kernel, const std::string& name, Variants variants, const Body& body);

  std::vector<KernelCase> cases_;
};

void add_memory_cases(CaseList& list);
void add_matmul_cases(CaseList& list);
void add_fp8_cases(CaseList& list);
void add_pointwise_cases(CaseList& list);
void add_norm_cases(CaseList& list);
void add_lookup_cases(CaseList& list);
void add_attention_cases(CaseList& list);
void add_loss_cases(CaseList& list);
void add_expert_cases(CaseList& list);
void add_scoring_cases(CaseList& list);
void add_delta_net_cases(CaseList& list);
void add_fixed_point_cases(CaseList& list);
void add_optimizer_cases(CaseList& list);

}  // namespace weft::check
