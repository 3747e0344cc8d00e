// A parameter's one declaration, the shard of it that a tensor rank holds, and the list of all parameters.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/range.hpp"
#include "core/ops/nf4.hpp"

namespace weft::parallel {

using ParameterId = int;
// The parameters that one layer uses. They are fetched together, and their gradients are finished together.
using UnitId = int;

enum class Axis : uint8_t { none, rows, cols };

// How the tensor ranks hold a parameter. A vector is one row.
struct Placement {
  Axis axis = Axis::none;
  // The distinct shards along the axis. Each is held by tp / shards consecutive ranks.
  int shards = 1;
  // If the axis holds several matrices, as a fused Q, K and V, their sizes. Each is cut on its own.
  std::vector<int64_t> sections{};
  // Each holder of a shard computes only part of its gradient, so the holders must add theirs up.
  bool partial_gradient = false;
  // For an expert's weight, the one rank of each expert group that has it.
  int expert_rank = -1;
};

// constant + init_std · (a standard normal draw)
struct Initializer {
  float constant = 0;
  float init_std = 0;
  int64_t zero_row = -1;  // An embedding's padding row.
};

// What a parameter is to the model, for rules that treat kinds differently. A tied head is an embedding.
enum class Role : uint8_t {
  embedding,
  hidden,
  norm,
  bias,  // Or any other vector.
  router,
  head,
  adapter,
  other,   // It decays as a matrix does, but is none of the above: a convolution, or an expert's bias.
  buffer,  // No gradient moves it. Every rank that uses it has all of it, in fp32.
};

constexpr int kMuonIterations = 5;

struct ParameterSpec {
  std::string name;            // As in the Hugging Face model, and in checkpoints.
  std::vector<int64_t> shape;  // Global, with one or two dimensions.
  Role role = Role::hidden;
  Initializer initializer;
  Placement placement;
  bool input_major = false;  // A linear layer's matrix that is stored [in, out].
  // The store's options decide these.
  bool frozen = false;  // It gets no update.
  bool nf4 = false;     // Its values have been through NF4.
  bool takes_muon = false;

  bool never_changes() const { return frozen && role != Role::buffer; }
  bool is_matrix() const { return shape.size() == 2; }
  int64_t rows() const { return is_matrix() ? shape[0] : 1; }
  int64_t cols() const { return shape.back(); }
  // Of its Newton-Schulz iterations.
  double muon_flops() const {
    const auto side = static_cast<double>(std::min(rows(), cols()));
    return kMuonIterations * 2 * side * side * (2 * static_cast<double>(std::max(rows(), cols())) + side);
  }
};

// What one tensor rank holds: its shard of each fused matrix, end to end along the placement's axis.
struct LocalShape {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<Box> boxes;   // Those shards, in the global tensor,
  std::vector<Box> places;  // and in the local matrix.

  LocalShape(const ParameterSpec& spec, int tp_rank, int tp_size);
  int64_t size() const { return rows * cols; }
};

// How a matrix is multiplied in an fp8 run.
struct Fp8Use {
  int blocks = 0;            // The matrices that it is joined with make so many, such as experts. 0 is bf16.
  bool input_major = false;  // So fprop takes the transposed copy, and dgrad the plain one.
  bool is_unfit = false;     // It stays in bf16 only because of its size.
};

// Every rank declares the whole model, in one order.
class ParameterRegistry {
 public:
  struct Entry {
    ParameterSpec spec;
    LocalShape local;
    std::vector<UnitId> units;
    ParameterId leader = 0;  // The first of those that it is joined with, or itself.
    Fp8Use fp8{};
    // A frozen expert in a stack of which others are trained. It lies among them, and its gradient is thrown
    // away.
    bool lies_with_trained = false;

    // It has no gradient, no master copy and no optimiser state.
    bool is_stateless() const { return spec.frozen && !lies_with_trained; }
    bool is_packed() const { return spec.nf4 && is_stateless(); }
    int64_t outputs() const { return spec.input_major ? local.cols : local.rows; }
    int64_t inputs() const { return spec.input_major ? local.rows : local.cols; }
    // In its bucket. Packed, it is a row of words for each output.
    int64_t stored_rows() const { return is_packed() ? outputs() : local.rows; }
    int64_t stored_cols() const { return is_packed() ? nf4_row_words(inputs()) : local.cols; }
    int64_t stored_size() const { return stored_rows() * stored_cols(); }

    // Parameters can lie together only if this is the same: who holds them, and who sums their gradients.
    auto treatment() const {
      const Placement& placement = spec.placement;
      return std::tuple{
          placement.shards, placement.partial_gradient, placement.expert_rank, is_stateless(), is_packed(),
          spec.takes_muon,  spec.role == Role::buffer};
    }
  };

  UnitId add_unit(int pipeline_rank);
  void share(UnitId unit, ParameterId id) { entries_[id].units.push_back(unit); }
  void set_fp8_use(ParameterId id, Fp8Use use) { entries_[id].fp8 = use; }
  void keep_with_trained(ParameterId id) { entries_[id].lies_with_trained = entries_[id].spec.frozen; }
  // Keeps these, in rising order, end to end in one bucket, however large that becomes. Only a change of
  // treatment parts them. Returns those that stay together.
  std::vector<std::vector<ParameterId>> join(std::span<const ParameterId> ids);

  int parameter_count() const { return static_cast<int>(entries_.size()); }
  int unit_count() const { return static_cast<int>(pipeline_ranks_.size()); }
  const Entry& entry(ParameterId id) const { return entries_[id]; }
  const ParameterSpec& spec(ParameterId id) const { return entries_[id].spec; }
  const LocalShape& local_shape(ParameterId id) const { return entries_[id].local; }
  int pipeline_rank(UnitId unit) const { return pipeline_ranks_[unit]; }
  // The count of units if none has a trained parameter.
  UnitId first_trained_unit() const;

 protected:
  ParameterId add(UnitId unit, const ParameterSpec& spec, int tp_rank, int tp_size);

 private:
  std::vector<Entry> entries_;
  std::vector<int> pipeline_ranks_;
};

}  // namespace weft::parallel
