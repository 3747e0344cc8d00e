// One corpus, or a blend of several, as an endless series of sequences. The n-th sequence is a function of
// the seed and n alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "data/sampling/blend_order.hpp"
#include "data/sampling/sequence_source.hpp"

namespace weft::data {

// Where `index` goes in the permutation of [0, count) that `key` names. Needs no table.
int64_t permute(int64_t index, int64_t count, uint64_t key);

struct SequenceOptions {
  int64_t seq_len = 0;
  bool keeps_documents_apart = false;
  std::optional<uint64_t> shuffle_key;
  bool truncates = false;  // Conversations that are too long.
  bool are_pairs = false;  // The corpora are from `open_pairs`.
};

struct WeightedCorpus {
  std::unique_ptr<io::Corpus> corpus;
  std::string path;
  double weight = 0;  // Its share of the tokens. If all are 0, the sizes decide.
};

class Dataset {
 public:
  struct Source {
    std::string name;  // Its file's name, or the whole path if another has that name too.
    double share = 1;  // Of the tokens.
    SequenceSource sequences;
  };

  // Refuses a corpus that gives no sequence.
  Dataset(std::vector<WeightedCorpus> corpora, const SequenceOptions& options);
  Dataset(std::unique_ptr<io::Corpus> corpus, const SequenceOptions& options);

  const std::vector<Source>& sources() const { return sources_; }
  bool is_weighted() const { return is_weighted_; }
  // Of all sources together.
  int64_t sequences_per_epoch() const;

  // Goes on at sequence `number` of a run whose order was `before` until then. Returns the state to save.
  const BlendState& continue_from(const BlendState& before, int64_t number);
  // The passes over a source that the run has made once it has taken `count` sequences.
  double epochs(size_t source, int64_t count) const;

  model::Sequence sequence(int64_t number) const;

  struct Place {
    const Source& source;
    int64_t epoch;     // From 0.
    int64_t sequence;  // Of that source.
  };
  Place place_of(int64_t number) const;

 private:
  std::vector<Source> sources_;
  bool is_weighted_ = false;
  std::optional<uint64_t> shuffle_key_;
  BlendState state_;
  BlendOrder order_{std::vector<int64_t>{1}};
};

// How a step's sequences are shared among the data-parallel ranks.
struct DpSampler {
  int dp_rank = 0;
  int dp_size = 1;
  int64_t micro_batch = 1;
  // The step is cut into full micro-batches whatever the ranks, and those are dealt round. Otherwise a rank's
  // are of nearly equal sizes.
  bool exact = false;

  // All ranks get equally many, some of which may be empty.
  int64_t micro_batches(int64_t sequences) const { return ceil_div(sequences, dp_size * micro_batch); }
  // Of a step's `sequences`, those in one of this rank's micro-batches.
  Range samples(int64_t sequences, int64_t index) const;
};

// This rank's share of the sequences `numbers`.
std::vector<model::MicroBatch> sample_batch(const Dataset& dataset, Range numbers, const DpSampler& sampler);
std::vector<model::MicroBatch> sample_batch(const std::function<model::Sequence(int64_t)>& sequence_of,
                                            Range numbers, const DpSampler& sampler);

int64_t count_loss_tokens(const std::vector<model::MicroBatch>& micro_batches);

}  // namespace weft::data
