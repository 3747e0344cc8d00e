#include "data/sampling/dataset.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "io/files.hpp"

namespace weft::data {
namespace {

std::vector<WeightedCorpus> only(std::unique_ptr<io::Corpus> corpus) {
  std::vector<WeightedCorpus> corpora;
  corpora.push_back({.corpus = std::move(corpus)});
  return corpora;
}

std::string file_name_of(const WeightedCorpus& weighted) { return fs::path(weighted.path).filename(); }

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

Dataset::Dataset(std::unique_ptr<io::Corpus> corpus, const SequenceOptions& options)
    : Dataset(only(std::move(corpus)), options) {}

Dataset::Dataset(std::vector<WeightedCorpus> corpora, const SequenceOptions& options)
    : is_weighted_(corpora.at(0).weight > 0), shuffle_key_(options.shuffle_key) {
  std::map<std::string, int> namesakes;
  for (const WeightedCorpus& weighted : corpora) ++namesakes[file_name_of(weighted)];
  std::vector<double> sequence_weights;
  double total = 0;
  for (WeightedCorpus& weighted : corpora) {
    SequenceSource sequences(std::move(weighted.corpus), options.seq_len, options.keeps_documents_apart,
                             options.truncates, options.are_pairs);
    // Sequences that are not full must come more often to give the same share of the tokens.
    sequence_weights.push_back(is_weighted_ ? weighted.weight / sequences.fill()
                                            : static_cast<double>(sequences.sequences()));
    const double share = sequence_weights.back() * sequences.fill();
    total += share;
    const std::string name = file_name_of(weighted);
    sources_.push_back({namesakes[name] == 1 ? name : weighted.path, share, std::move(sequences)});
  }
  const std::vector<int64_t> shares = whole_shares(sequence_weights);
  for (size_t i = 0; i < sources_.size(); ++i) {
    sources_[i].share /= total;
    state_.sources.push_back({sources_[i].sequences.corpus().identity(), corpora[i].path, shares[i]});
  }
  continue_from({}, 0);
}

int64_t Dataset::sequences_per_epoch() const {
  int64_t count = 0;
  for (const Source& source : sources_) count += source.sequences.sequences();
  return count;
}

const BlendState& Dataset::continue_from(const BlendState& before, int64_t number) {
  state_ = continue_blend(before, number, state_.sources);
  order_ = order_of(state_.sources);
  return state_;
}

double Dataset::epochs(size_t source, int64_t count) const {
  return static_cast<double>(state_.sources[source].start + order_.taken(source, count - state_.since)) /
         static_cast<double>(sources_[source].sequences.sequences());
}

Dataset::Place Dataset::place_of(int64_t number) const {
  WEFT_ASSERT(number >= state_.since);
  const BlendOrder::Turn turn = order_.turn(number - state_.since);
  const Source& source = sources_[turn.source];
  const SourceState& state = state_.sources[turn.source];
  const int64_t count = source.sequences.sequences();
  const int64_t epoch = (state.start + turn.position) / count;
  const int64_t index = (state.start + turn.position) % count;
  if (!shuffle_key_) return {source, epoch, index};
  const uint64_t key =
      state.shuffle == 0 ? *shuffle_key_ : subkey(subkey(*shuffle_key_, "source"), state.shuffle);
  return {source, epoch, permute(index, count, subkey(key, epoch))};
}

model::Sequence Dataset::sequence(int64_t number) const {
  const Place place = place_of(number);
  return place.source.sequences.sequence(place.sequence);
}

// Dealt round, the micro-batches that meet in an expert group are the same for any number of groups.
Range DpSampler::samples(int64_t sequences, int64_t index) const {
  if (exact)
    return Range{0, micro_batch}.shifted((index * dp_size + dp_rank) * micro_batch).overlap({0, sequences});
  const Range share = part_of(sequences, dp_size, dp_rank);
  return part_of(share.size(), micro_batches(sequences), index).shifted(share.begin);
}

std::vector<model::MicroBatch> sample_batch(const Dataset& dataset, Range numbers, const DpSampler& sampler) {
  return sample_batch([&](int64_t number) { return dataset.sequence(number); }, numbers, sampler);
}

std::vector<model::MicroBatch> sample_batch(const std::function<model::Sequence(int64_t)>& sequence_of,
                                            Range numbers, const DpSampler& sampler) {
  std::vector<model::MicroBatch> micro_batches(sampler.micro_batches(numbers.size()));
  for (int64_t i = 0; i < std::ssize(micro_batches); ++i) {
    const Range samples = sampler.samples(numbers.size(), i);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      micro_batches[i].push_back(sequence_of(numbers.begin + sample));
      micro_batches[i].back().sample = static_cast<int32_t>(sample);
    }
  }
  return micro_batches;
}

int64_t count_loss_tokens(const std::vector<model::MicroBatch>& micro_batches) {
  int64_t count = 0;
  for (const model::MicroBatch& sequences : micro_batches) {
    for (const model::Sequence& sequence : sequences) {
      count += std::ssize(sequence.targets) -
               std::count(sequence.targets.begin(), sequence.targets.end(), model::kIgnoreIndex);
    }
  }
  return count;
}

}  // namespace weft::data
