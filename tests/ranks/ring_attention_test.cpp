// Ring attention by itself: ColossalAI's cases, larger rings, and float64. One launch of 8 ranks runs them
// all. Its first ranks form each ring, and all of them share the work on the references.
#include "parallel/context/ring_attention.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "harness.hpp"
#include "support/exact_attention.hpp"

namespace weft::test {
namespace {

constexpr int kHeads = 5;
constexpr int kHeadDim = 128;
constexpr int64_t kAttentionWidth = int64_t{kHeads} * kHeadDim;

using Values = std::vector<float>;      // [2 samples · length, columns]
using Results = std::array<Values, 5>;  // out, lse, dq, dk, dv
constexpr std::array kNames{"out", "lse", "dq", "dk", "dv"};
constexpr std::array<int64_t, 5> kColumns{kAttentionWidth, kHeads, kAttentionWidth, kAttentionWidth,
                                          kAttentionWidth};
using Slope = std::function<Values(const Values& out, const std::vector<int32_t>& places)>;

// The simulator is some thousand times slower than a GPU.
int64_t length_or(int64_t full, int64_t simulated) {
  return machine().device.description().find("Simulated") == std::string::npos ? full : simulated;
}

struct Problem {
  int64_t length;
  std::vector<parallel::Document> documents;
  Values q, k, v, dout;

  Problem(int64_t tokens, std::vector<parallel::Document> parts)
      : length(tokens), documents(std::move(parts)) {
    uint64_t key = 0;
    for (Values* values : {&q, &k, &v, &dout}) {
      const Tensor normal = machine().device.allocate(DType::fp32, 2 * length, kAttentionWidth);
      machine().device.fill_normal({.x = normal, .key = ++key});
      // Both 16-bit types hold these exactly, so one float64 reference serves both.
      *values = download(upload(download(upload(download(normal), DType::bf16, 1, normal.size())),
                                DType::fp16, 1, normal.size()));
    }
  }

  Values rows_at(const Values& all, const std::vector<int32_t>& places,
                 int64_t columns = kAttentionWidth) const {
    Values rows;
    for (size_t i = 0; i < places.size(); i += 2) {
      const auto row = all.begin() + (places[i] * length + places[i + 1]) * columns;
      rows.insert(rows.end(), row, row + columns);
    }
    return rows;
  }
  Results zeros() const {
    Results results;
    for (size_t i = 0; i < results.size(); ++i) results[i].resize(2 * length * kColumns[i]);
    return results;
  }
};

Results summed_over_ranks(Results results) {
  const std::unique_ptr<Group> everyone = machine().job.split(0, machine().job.rank());
  for (Values& values : results)
    everyone->all_reduce(Tensor::borrow(values.data(), DType::fp32, 1, std::ssize(values))).wait();
  return results;
}

struct Share {
  std::vector<int32_t> places;
  Results results;
};

Share attend(parallel::Mesh& mesh, const Problem& problem, const std::vector<parallel::Document>& documents,
             DType dtype, const Slope& slope) {
  Device& device = machine().device;
  parallel::ParameterStore store(device, mesh, {.compute_type = dtype});
  const parallel::ParallelContext context{device, mesh, store};
  parallel::TokenLayout layout(device, mesh, documents);
  const std::unique_ptr<parallel::AttentionBackend> ring = make_attention(context, layout);
  const std::vector<int32_t> places = layout.zigzag().places(mesh.place().cp);
  const int64_t rows = std::ssize(places) / 2;
  const auto own = [&](const Values& all) {
    return upload(problem.rows_at(all, places), dtype, rows, kAttentionWidth);
  };
  const AttentionInputs in{.q = own(problem.q),
                           .k = own(problem.k),
                           .v = own(problem.v),
                           .head_dim = kHeadDim,
                           .scale = 1 / std::sqrt(float{kHeadDim})};
  const auto wide = [&] { return context.activation(rows, kAttentionWidth); };
  const Attention forward{in, wide(), device.allocate(DType::fp32, rows, kHeads)};
  ring->forward(0, forward, 0);
  const Tensor dout = upload(slope(download(forward.out), places), dtype, rows, kAttentionWidth);
  const AttentionBackward backward{in,     dout,   forward.lse, device.allocate_like(forward.lse),
                                   wide(), wide(), wide()};
  device.attention_delta({forward.out, dout, backward.delta});
  ring->backward(backward, 0);
  return {places,
          {download(forward.out), download(forward.lse), download(backward.dq), download(backward.dk),
           download(backward.dv)}};
}

// Nothing on the ranks that are not in the ring.
Share on_ring(int size, int inner, const Problem& problem, DType dtype, const Slope& slope) {
  const int rank = machine().job.rank();
  parallel::Mesh mesh({.cp = size, .inner_ring = inner}, rank % size,
                      [&](int color, int key, const GroupUse& use) {
                        return machine().make_group(rank < size ? color : size + rank, key, use);
                      });
  return rank < size ? attend(mesh, problem, problem.documents, dtype, slope) : Share{};
}

// Ranks 0 and 1 take a sample each.
Results in_one_process(const Problem& problem, DType dtype, const Slope& slope) {
  std::vector<parallel::Document> own = problem.documents;
  std::erase_if(own,
                [](const parallel::Document& document) { return document.sample != machine().job.rank(); });
  parallel::Mesh mesh({}, 0, nullptr);
  const Share share = attend(mesh, problem, own, dtype, slope);
  Results all = problem.zeros();
  for (size_t i = 0; i < all.size() && !own.empty(); ++i) {
    std::copy(share.results[i].begin(), share.results[i].end(),
              all[i].begin() + own[0].sample * problem.length * kColumns[i]);
  }
  return summed_over_ranks(all);
}

Results in_float64(const Problem& problem) {
  Results all = problem.zeros();
  int task = 0;
  for (const auto& [sample, offsets] : problem.documents) {
    for (int64_t head = 0; head < kHeads; ++head) {
      if (task++ % machine().job.size() != machine().job.rank()) continue;
      const int64_t row = sample * problem.length + offsets.begin;
      const int64_t at = row * kAttentionWidth + head * kHeadDim;
      ExactAttention{
          offsets.size(), kHeadDim,       kAttentionWidth,   kHeads,      &problem.q[at],
          &problem.k[at], &problem.v[at], &problem.dout[at], &all[0][at], &all[1][row * kHeads + head],
          &all[2][at],    &all[3][at],    &all[4][at]}
          .compute();
    }
  }
  return summed_over_ranks(all);
}

double relative_l2_error(const Values& got, const Values& want) {
  const auto squared_gap = [](double a, double b) { return (a - b) * (a - b); };
  const double error =
      std::inner_product(got.begin(), got.end(), want.begin(), 0.0, std::plus(), squared_gap);
  return got.empty() ? 0 : std::sqrt(error / std::inner_product(want.begin(), want.end(), want.begin(), 0.0));
}

using Rings = std::vector<std::pair<int, int>>;

void expect_close_to_one_process(const Problem& problem, const Rings& rings, const Slope& slope) {
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    const Results reference = in_one_process(problem, dtype, slope);
    for (const auto& [size, inner] : rings) {
      const Share share = on_ring(size, inner, problem, dtype, slope);
      for (size_t i = 0; i < reference.size(); ++i) {
        SCOPED_TRACE(fmt::format("{} in {}, W={} I={}", kNames[i], name_of(dtype), size, inner));
        expect_close(share.results[i], problem.rows_at(reference[i], share.places, kColumns[i]),
                     {7e-3, 7e-3});
      }
    }
  }
}

void expect_close_to_float64(const Problem& problem, const Rings& rings) {
  const Results reference = in_float64(problem);
  const Slope random = [&](const Values& /*out*/, const std::vector<int32_t>& places) {
    return problem.rows_at(problem.dout, places);
  };
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    for (const auto& [size, inner] : rings) {
      const Share share = on_ring(size, inner, problem, dtype, random);
      for (size_t i = 0; i < reference.size(); ++i) {
        EXPECT_LE(
            relative_l2_error(share.results[i], problem.rows_at(reference[i], share.places, kColumns[i])),
            1e-2)
            << kNames[i] << " in " << name_of(dtype) << ", W=" << size << " I=" << inner;
      }
    }
  }
}

void expect_right_for_the_sum_of_outputs(const Problem& problem, const Rings& rings) {
  expect_close_to_one_process(
      problem, rings, [](const Values& out, const auto& /*places*/) { return Values(out.size(), 1); });
  expect_close_to_float64(problem, rings);
}

Problem dense(int64_t length) { return {length, {{0, {0, length}}, {1, {0, length}}}}; }

Rings larger_rings() { return {{6, 2}, {6, 3}, {8, 2}, {8, 4}}; }

TEST(Ring, dense) { expect_right_for_the_sum_of_outputs(dense(length_or(4096, 72)), {{2, 2}, {4, 2}}); }

TEST(Ring, dense_on_larger_rings) {
  expect_right_for_the_sum_of_outputs(dense(length_or(1008, 48)), larger_rings());
}

TEST(Ring, packed_on_larger_rings) {
  const int64_t length = length_or(1008, 48);
  const std::vector<parallel::Document> documents{{0, {0, 1}},
                                                  {0, {1, length / 3}},
                                                  {0, {length / 3, length}},
                                                  {1, {0, length / 2 + 5}},
                                                  {1, {length / 2 + 5, length - 7}},
                                                  {1, {length - 7, length}}};
  expect_right_for_the_sum_of_outputs({length, documents}, larger_rings());
}

TEST(Ring, padded_then_packed) {
  const int64_t length = length_or(4096, 72);
  const int64_t valid = length / 2;
  Problem padded(length, {{0, {0, valid}}, {1, {0, valid}}});
  expect_close_to_float64(padded, {{2, 2}});

  Problem packed = padded;
  packed.documents[1] = {0, {valid, length}};
  std::copy_n(padded.q.begin() + length * kAttentionWidth, valid * kAttentionWidth,
              packed.q.begin() + valid * kAttentionWidth);
  for (const int rank : {0, 1}) {
    EXPECT_TRUE(padded.rows_at(padded.q, parallel::Zigzag(padded.documents, 2).places(rank)) ==
                packed.rows_at(packed.q, parallel::Zigzag(packed.documents, 2).places(rank)));
  }
  // Each rank's loss is the mean over its `valid` tokens of (the sum of the token's outputs − 1)².
  const Slope slope = [&](Values out, const auto& /*places*/) {
    for (auto row = out.begin(); row != out.end(); row += kAttentionWidth) {
      std::fill_n(row, kAttentionWidth,
                  2 * (std::accumulate(row, row + kAttentionWidth, 0.0) - 1) / static_cast<double>(valid));
    }
    return out;
  };
  for (Problem* problem : {&padded, &packed}) {
    problem->k = problem->v = problem->q;
    expect_close_to_one_process(*problem, {{2, 2}}, slope);
  }
}

TEST(Ring, huge_scores_and_queries_that_see_no_key_give_no_nan) {
  Problem problem(11, {{0, {0, 1}}, {0, {1, 11}}, {1, {0, 3}}});
  for (float& value : problem.q) value *= 4096;
  const Slope slope = [](const Values& out, const auto& /*places*/) { return Values(out.size(), 1); };
  const Results reference = in_one_process(problem, DType::bf16, slope);
  const Share share = on_ring(8, 2, problem, DType::bf16, slope);
  expect_close(share.results[0], problem.rows_at(reference[0], share.places), {7e-3, 7e-3});
  for (const Values& values : share.results) {
    EXPECT_TRUE(std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }));
  }
}

}  // namespace
}  // namespace weft::test
