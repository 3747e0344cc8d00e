#include "tools/verify/verify_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>

namespace weft::tools {
namespace {

constexpr int64_t kRoundElements = 16 * kPieceElements;  // From all ranks together.
// Of the model's root mean square gradient. Below it, what is left of a sum is mostly its terms' rounding.
constexpr double kFloorShare = 0.01;

using TensorsOf = const parallel::BucketTensors& (*)(parallel::ParameterStore&);
const parallel::BucketTensors& masters_of(parallel::ParameterStore& store) {
  return store.weights().masters();
}
const parallel::BucketTensors& gradients_of(parallel::ParameterStore& store) {
  return store.gradients().reduced();
}

struct Header {
  int64_t id = 0;
  Box box;
};

// On rank 0, calls `receive(header, dense values)` for all that the ranks own.
template <class Receive>
void stream_to_leader(job::Job& job, parallel::ParameterStore& store, const parallel::BucketTensors& tensors,
                      const Receive& receive) {
  const int64_t quota = std::clamp<int64_t>(kRoundElements / job.size(), 1, kPieceElements);
  std::deque<std::pair<Header, Tensor>> waiting;
  for (const parallel::Piece& piece : store.buckets().owned_pieces(quota)) {
    if (const Tensor view = piece.in(tensors)) waiting.emplace_back(Header{piece.id, piece.box}, view);
  }
  std::vector<float> values;
  while (job.sum(std::ssize(waiting)) > 0) {
    std::string message;
    for (int64_t room = quota; !waiting.empty() && waiting.front().second.size() <= room;
         waiting.pop_front()) {
      const auto& [header, view] = waiting.front();
      room -= view.size();
      values.resize(view.size());
      store.device().download(parallel::as_fp32(store.device(), view), values.data());
      message.append(reinterpret_cast<const char*>(&header), sizeof header);
      message.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    }
    for (const std::string& received : job.gather(message)) {
      for (size_t at = 0; at < received.size(); at += sizeof(Header) + values.size() * sizeof(float)) {
        Header header;
        std::memcpy(&header, &received[at], sizeof header);
        values.resize(header.box.size());
        std::memcpy(values.data(), &received[at + sizeof header], values.size() * sizeof(float));
        receive(header, values);
      }
    }
  }
}

// Calls `pair(id, view of the whole model, the layout's dense values for it)` on rank 0.
template <class Pair>
void pair_up(job::Job& job, parallel::ParameterStore& layout, parallel::ParameterStore* whole,
             TensorsOf tensors_in, const Pair& pair) {
  std::vector<std::vector<parallel::Piece>> pieces(layout.parameter_count());
  if (whole != nullptr) {
    for (const parallel::Piece& piece : whole->buckets().held_pieces()) pieces[piece.id].push_back(piece);
  }
  std::vector<float> part;
  stream_to_leader(
      job, layout, tensors_in(layout), [&](const Header& header, const std::vector<float>& values) {
        const auto& [id, box] = header;
        for (const parallel::Piece& piece : pieces[id]) {
          const Box shared = piece.box.overlap(box);
          if (shared.size() == 0) continue;
          part.clear();
          for (int64_t row = shared.rows.begin; row < shared.rows.end; ++row) {
            const float* first =
                &values[(row - box.rows.begin) * box.cols.size() + shared.cols.begin - box.cols.begin];
            part.insert(part.end(), first, first + shared.cols.size());
          }
          const Box inside{shared.rows.shifted(-piece.box.rows.begin),
                           shared.cols.shifted(-piece.box.cols.begin)};
          pair(piece.id, piece.in(tensors_in(*whole)).slice(inside), part);
        }
      });
}

struct Squares {
  double error = 0;
  double reference = 0;
  int64_t count = 0;

  double mean_reference() const { return reference / static_cast<double>(std::max<int64_t>(1, count)); }
};

std::vector<double> relative_errors(const parallel::ParameterStore& store,
                                    const std::vector<Squares>& squares) {
  Squares model;
  std::map<std::string, double> mean_squares;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    model.reference += squares[id].reference;
    model.count += squares[id].count;
    mean_squares[store.spec(id).name] = squares[id].mean_reference();
  }
  std::vector<double> errors;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    const parallel::ParameterSpec& spec = store.spec(id);
    const Squares& own = squares[id];
    double scale = std::max(own.mean_reference(), kFloorShare * kFloorShare * model.mean_reference());
    // A bias sums the same terms as its weight does, so it has rounding of that size even where the terms
    // cancel, as those of a key bias do.
    if (spec.name.ends_with(".bias"))
      scale = std::max(scale, mean_squares[spec.name.substr(0, spec.name.rfind('.')) + ".weight"]);
    if (!spec.frozen && own.count != spec.rows() * spec.cols()) {
      errors.push_back(INFINITY);
    } else {
      errors.push_back(own.error == 0 ? 0 : std::sqrt(own.error / static_cast<double>(own.count) / scale));
    }
  }
  return errors;
}

}  // namespace

void copy_weights(job::Job& job, parallel::ParameterStore& layout, parallel::ParameterStore* whole) {
  pair_up(job, layout, whole, masters_of,
          [&](parallel::ParameterId /*id*/, const Tensor& view, const std::vector<float>& values) {
            parallel::fill_as_fp32(layout.device(), view,
                                   [&](const Tensor& wide) { layout.device().upload(values.data(), wide); });
          });
  if (whole != nullptr) whole->weights().publish_masters();
}

std::vector<double> gradient_errors(job::Job& job, const ScaledGradients& layout,
                                    const ScaledGradients& whole) {
  std::vector<Squares> squares(layout.store->parameter_count());
  std::vector<float> wanted;
  pair_up(job, *layout.store, whole.store, gradients_of,
          [&](parallel::ParameterId id, const Tensor& view, const std::vector<float>& values) {
            wanted.resize(values.size());
            layout.store->device().download(view, wanted.data());
            Squares& sums = squares[id];
            for (size_t i = 0; i < values.size(); ++i) {
              const double want = wanted[i] / whole.loss_scale;
              const double error = values[i] / layout.loss_scale - want;
              sums.error += error * error;
              sums.reference += want * want;
            }
            sums.count += view.size();
          });
  return whole.store != nullptr ? relative_errors(*layout.store, squares) : std::vector<double>{};
}

}  // namespace weft::tools
