#include "optim/muon.hpp"

#include <algorithm>
#include <cmath>

namespace weft::optim {
namespace {

constexpr float kLinear = 3.4445F, kCubic = -4.775F, kQuintic = 2.0315F;
constexpr double kLeastNorm = 1e-7;
constexpr double kAdamWRms = 0.2;  // Of a typical update of AdamW, over its learning rate.

// Calls `pair(part of the shard, the same part of the whole)`. shard: [1, local.size()]
template <class Pair>
void pair_boxes(const parallel::LocalShape& local, const Tensor& shard, const Tensor& whole,
                const Pair& pair) {
  const Tensor matrix = shard.reshape(local.rows, local.cols);
  for (size_t i = 0; i < local.boxes.size(); ++i)
    pair(matrix.slice(local.places[i]), whole.slice(local.boxes[i]));
}

}  // namespace

Muon::Muon(parallel::ParameterStore& store) : store_(store), device_(store.device()) {
  for (int bucket = 0; bucket < store.buckets().size(); ++bucket) {
    for (const parallel::ParameterId id : store.buckets()[bucket].parameters) {
      const parallel::ParameterSpec& spec = store.spec(id);
      if (spec.takes_muon && !spec.frozen)
        matrices_.at(spec.placement.expert_rank < 0 ? 0 : 1).push_back({id, bucket});
    }
  }
  // A round lasts as long as its largest matrix.
  for (std::vector<Matrix>& list : matrices_) {
    std::ranges::sort(list, {}, [&](const Matrix& matrix) {
      return std::pair{-store.spec(matrix.id).muon_flops(), matrix.id};
    });
  }
}

void Muon::update(const Step& step) {
  for (const std::vector<Matrix>& list : matrices_) {
    if (list.empty()) continue;
    const size_t ranks = static_cast<size_t>(store_.buckets()[list.front().bucket].replicas->shard->size()) *
                         store_.mesh().tp().size();
    for (size_t first = 0; first < list.size(); first += ranks)
      update_round(std::span(list).subspan(first, std::min(ranks, list.size() - first)), step);
  }
}

void Muon::edit_state(const Tensor& view, const std::function<void(const Tensor&)>& change) const {
  if (store_.host() == nullptr) return change(view);
  const Tensor copy = device_.allocate(DType::fp32, 1, view.cols, Purpose::workspace);
  device_.upload(view.data, copy);
  change(copy);
  device_.download(copy, view.data);
}

void Muon::update_round(std::span<const Matrix> matrices, const Step& step) {
  const auto momentum = static_cast<float>(step.momentum), rest = static_cast<float>(1 - step.momentum);
  std::vector<Direction> round;
  for (const Matrix& matrix : matrices) {
    const Range in_bucket = store_.buckets()[matrix.bucket].held,
                own = store_.buckets().place_of(matrix.id).overlap(in_bucket);
    // Zeros, since a step that is skipped writes nothing.
    const Direction& direction = round.emplace_back(
        Direction{matrix, own.empty() ? Range{} : own.shifted(-in_bucket.begin),
                  device_.zeros(DType::fp32, 1, own.empty() ? 0 : own.size(), Purpose::workspace)});
    if (own.empty()) continue;
    const Tensor gradient = store_.gradients().reduced()[matrix.bucket].slice_cols(direction.held);
    edit_state(step.momenta[matrix.bucket].slice_cols(direction.held), [&](const Tensor& mean) {
      for (const Tensor& y : {mean, direction.part})
        device_.scale_add({gradient, y, rest, step.factor, mean, momentum});
    });
  }
  move_parts(round, Way::gather);
  orthogonalize_shards(round);
  move_parts(round, Way::scatter);

  const parallel::BucketTensors& masters = store_.weights().masters();
  for (const Direction& direction : round) {
    if (direction.held.empty()) continue;
    const auto [id, bucket] = direction.matrix;
    const parallel::ParameterSpec& spec = store_.spec(id);
    const double lr = step.lr * step.rates[id].lr_scale,
                 size = kAdamWRms * std::sqrt(std::max(spec.rows(), spec.cols()));
    const Tensor weights = store_.weights().held()[bucket].slice_cols(direction.held);
    edit_state(masters[bucket].slice_cols(direction.held), [&](const Tensor& master) {
      device_.scale_add({direction.part, master, static_cast<float>(-lr * size), step.gate, master,
                         static_cast<float>(1 - lr * step.rates[id].weight_decay)});
      if (master.data != weights.data) device_.copy(master, weights);
    });
  }
}

// Within the shard group, whose rank i % size has the turn of matrix i. At ZeRO 0 each rank holds everything.
void Muon::move_parts(std::vector<Direction>& round, Way way) const {
  Group& group = *store_.buckets()[round.front().matrix.bucket].replicas->shard;
  std::vector<Transfer> of_parts, of_shards;
  for (int i = 0; i < std::ssize(round); ++i) {
    auto& [matrix, held, part, shard] = round[i];
    const parallel::Bucket& bucket = store_.buckets()[matrix.bucket];
    const Range place = store_.buckets().place_of(matrix.id);
    const bool travels = bucket.zero > 0 || way == Way::scatter;
    if (i % group.size() != group.rank()) {
      if (travels && !held.empty()) of_parts.push_back({part, i % group.size()});
      continue;
    }
    if (way == Way::gather)
      shard = part.cols == place.size() ? part
                                        : device_.allocate(DType::fp32, 1, place.size(), Purpose::workspace);
    for (int rank = 0; travels && rank < group.size(); ++rank) {
      const Range theirs = place.overlap(bucket.zero > 0 ? part_of(bucket.size, group.size(), rank) : place);
      if (theirs.empty()) continue;
      const Tensor view = shard.slice_cols(theirs.shifted(-place.begin));
      if (rank != group.rank()) {
        of_shards.push_back({view, rank});
      } else if (view.data != part.data) {
        way == Way::gather ? device_.copy(part, view) : device_.copy(view, part);
      }
    }
  }
  (way == Way::gather ? group.exchange(of_parts, of_shards) : group.exchange(of_shards, of_parts)).wait();
}

// The tensor ranks have the shards of the same matrices, and take one of those each.
void Muon::orthogonalize_shards(const std::vector<Direction>& round) const {
  Group& group = store_.mesh().tp();
  std::vector<Transfer> to_others, from_others;
  const Direction* own = nullptr;
  int turn = 0;
  for (const Direction& direction : round) {
    if (!direction.shard) continue;
    if (turn == group.rank()) {
      own = &direction;
    } else {
      to_others.push_back({direction.shard, turn});
    }
    ++turn;
  }
  const parallel::ParameterSpec* spec = own != nullptr ? &store_.spec(own->matrix.id) : nullptr;
  const auto shape_on = [&](int rank) { return parallel::LocalShape(*spec, rank, group.size()); };
  for (int rank = 0; spec != nullptr && rank < group.size(); ++rank) {
    if (rank != group.rank())
      from_others.push_back(
          {device_.allocate(DType::fp32, 1, shape_on(rank).size(), Purpose::workspace), rank});
  }
  group.exchange(to_others, from_others).wait();
  if (spec != nullptr) {
    std::vector<Transfer> shards = from_others;
    shards.push_back({own->shard, group.rank()});
    const bool is_whole = own->shard.cols == spec->rows() * spec->cols();
    const Tensor whole = is_whole
                             ? own->shard.reshape(spec->rows(), spec->cols())
                             : device_.allocate(DType::fp32, spec->rows(), spec->cols(), Purpose::workspace);
    for (const auto& [shard, rank] : shards) {
      if (!is_whole)
        pair_boxes(shape_on(rank), shard, whole,
                   [&](const Tensor& from, const Tensor& to) { device_.copy(from, to); });
    }
    const Tensor result = orthogonalized(whole);
    for (const auto& [shard, rank] : shards)
      pair_boxes(shape_on(rank), shard, result,
                 [&](const Tensor& to, const Tensor& from) { device_.copy(from, to); });
  }
  group.exchange(from_others, to_others).wait();
}

// x: fp32, overwritten. The result is in the compute type. A tall matrix takes the transposed formulas.
Tensor Muon::orthogonalized(const Tensor& x) const {
  const auto matrix = [&](int64_t rows, int64_t cols) {
    return device_.allocate(store_.options().compute_type, rows, cols, Purpose::workspace);
  };
  const Tensor squares = device_.zeros(DType::fp64, 1, 1, Purpose::workspace);
  const Tensor inverse_norm = device_.allocate(DType::fp32, 1, 1, Purpose::workspace);
  device_.add_squares({{x.flat()}, squares});
  // With this loss scale the clip factor is 1 / max(norm, kLeastNorm).
  device_.gradient_factor(
      {.squares = squares, .loss = squares, .factor = inverse_norm, .loss_scale = kLeastNorm, .max_norm = 1});
  device_.scale_add({.x = x, .y = x, .factor = inverse_norm});

  const bool is_tall = x.rows > x.cols;
  const int64_t side = std::min(x.rows, x.cols);
  Tensor now = matrix(x.rows, x.cols), next = matrix(x.rows, x.cols);
  const Tensor gram = matrix(side, side), polynomial = matrix(side, side);
  device_.copy(x, now);
  // Hopper's GEMM has a transposed a only into fp32.
  const Tensor sums = is_tall ? x.slice_rows({0, side}) : gram;
  for (int i = 0; i < parallel::kMuonIterations; ++i, std::swap(now, next)) {
    device_.matmul({.a = now, .b = now, .c = sums, .transpose_a = is_tall, .transpose_b = !is_tall});
    if (is_tall) device_.copy(sums, gram);
    device_.matmul({.a = gram, .b = gram, .c = polynomial});
    device_.scale_add(
        {.x = polynomial, .y = polynomial, .x_scale = kQuintic, .addend = gram, .addend_scale = kCubic});
    device_.scale_add({.x = now, .y = next, .x_scale = kLinear});
    device_.matmul(
        {.a = is_tall ? now : polynomial, .b = is_tall ? polynomial : now, .c = next, .addend = next});
  }
  return now;
}

}  // namespace weft::optim
