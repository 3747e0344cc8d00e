#include "train/data/dataset.hpp"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <map>
#include <utility>

#include "core/error.hpp"
#include "core/random.hpp"

namespace weft {
namespace {

std::vector<Ingredient> only(std::unique_ptr<Corpus> corpus) {
  std::vector<Ingredient> ingredients;
  ingredients.push_back({.corpus = std::move(corpus)});
  return ingredients;
}

std::string file_name_of(const Ingredient& ingredient) {
  return std::filesystem::path(ingredient.path).filename();
}

}  // namespace

// A Feistel network permutes the next even power of two. Walking on until the value is in range restricts it
// to [0, count), in fewer than four tries on average.
int64_t permute(int64_t index, int64_t count, uint64_t key) {
  constexpr int kRounds = 6;
  const int half_bits =
      std::max(2, (static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (subkey(subkey(key, round), right) & mask));
    }
    value = left << half_bits | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

Dataset::Dataset(std::unique_ptr<Corpus> corpus, const WindowOptions& options)
    : Dataset(only(std::move(corpus)), options) {}

Dataset::Dataset(std::vector<Ingredient> ingredients, const WindowOptions& options)
    : is_weighted_(ingredients.at(0).weight > 0), shuffle_key_(options.shuffle_key) {
  std::map<std::string, int> namesakes;
  for (const Ingredient& ingredient : ingredients) ++namesakes[file_name_of(ingredient)];
  std::vector<double> window_weights;
  double total = 0;
  for (Ingredient& ingredient : ingredients) {
    WindowSource windows(std::move(ingredient.corpus), options.seq_len, options.keeps_documents_apart,
                         options.truncates);
    // Windows that are not full must come more often to give the same share of the tokens.
    window_weights.push_back(is_weighted_ ? ingredient.weight / windows.fill()
                                          : static_cast<double>(windows.windows()));
    const double share = window_weights.back() * windows.fill();
    total += share;
    const std::string name = file_name_of(ingredient);
    sources_.push_back({namesakes[name] == 1 ? name : ingredient.path, share, std::move(windows)});
  }
  const std::vector<int64_t> shares = whole_shares(window_weights);
  for (size_t i = 0; i < sources_.size(); ++i) {
    sources_[i].share /= total;
    state_.sources.push_back({sources_[i].windows.corpus().identity(), ingredients[i].path, shares[i]});
  }
  continue_from({}, 0);
}

int64_t Dataset::windows_per_epoch() const {
  int64_t count = 0;
  for (const Source& source : sources_) count += source.windows.windows();
  return count;
}

const MixtureState& Dataset::continue_from(const MixtureState& before, int64_t number) {
  state_ = continue_mixture(before, number, state_.sources);
  order_ = order_of(state_.sources);
  return state_;
}

double Dataset::epochs(size_t source, int64_t count) const {
  return static_cast<double>(state_.sources[source].start + order_.taken(source, count - state_.since)) /
         static_cast<double>(sources_[source].windows.windows());
}

Dataset::Place Dataset::place_of(int64_t number) const {
  WEFT_ASSERT(number >= state_.since);
  const MixtureOrder::Turn turn = order_.turn(number - state_.since);
  const Source& source = sources_[turn.source];
  const SourceState& state = state_.sources[turn.source];
  const int64_t count = source.windows.windows();
  const int64_t epoch = (state.start + turn.position) / count;
  const int64_t index = (state.start + turn.position) % count;
  if (!shuffle_key_) return {source, epoch, index};
  const uint64_t key =
      state.shuffle == 0 ? *shuffle_key_ : subkey(subkey(*shuffle_key_, "source"), state.shuffle);
  return {source, epoch, permute(index, count, subkey(key, epoch))};
}

Window Dataset::window(int64_t number) const {
  const Place place = place_of(number);
  return place.source.windows.window(place.window);
}

std::vector<MicroBatch> deal(const Dataset& dataset, Range numbers, const Dealing& dealing) {
  return deal([&](int64_t number) { return dataset.window(number); }, numbers, dealing);
}

std::vector<MicroBatch> deal(const std::function<Window(int64_t)>& window_of, Range numbers,
                             const Dealing& dealing) {
  const Range share = part_of(numbers.size(), dealing.dp_size, dealing.dp_rank);
  std::vector<MicroBatch> micro_batches(
      ceil_div(ceil_div(numbers.size(), dealing.dp_size), dealing.micro_batch));
  for (int64_t i = 0; i < std::ssize(micro_batches); ++i) {
    const Range samples = part_of(share.size(), std::ssize(micro_batches), i).shifted(share.begin);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      micro_batches[i].push_back(window_of(numbers.begin + sample));
      micro_batches[i].back().sample = static_cast<int32_t>(sample);
    }
  }
  return micro_batches;
}

int64_t count_scored(const std::vector<MicroBatch>& micro_batches) {
  int64_t count = 0;
  for (const MicroBatch& windows : micro_batches) {
    for (const Window& window : windows) {
      count +=
          std::ssize(window.targets) - std::count(window.targets.begin(), window.targets.end(), kNotScored);
    }
  }
  return count;
}

}  // namespace weft
