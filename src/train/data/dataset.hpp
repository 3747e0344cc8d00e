// One corpus, or a mixture of several, as an endless series of windows. The n-th window is a function of the
// seed and n alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "train/data/mixture_order.hpp"
#include "train/data/window_source.hpp"

namespace weft {

// Where `index` goes in the permutation of [0, count) that `key` names. Needs no table.
int64_t permute(int64_t index, int64_t count, uint64_t key);

struct WindowOptions {
  int64_t seq_len = 0;
  bool keeps_documents_apart = false;
  std::optional<uint64_t> shuffle_key;
  bool truncates = false;  // Conversations that are too long.
};

struct Ingredient {
  std::unique_ptr<Corpus> corpus;
  std::string path;
  double weight = 0;  // Its share of the tokens. If all are 0, the sizes decide.
};

class Dataset {
 public:
  struct Source {
    std::string name;  // Its file's name, or the whole path if another has that name too.
    double share = 1;  // Of the tokens.
    WindowSource windows;
  };

  // Refuses a corpus that gives no window.
  Dataset(std::vector<Ingredient> ingredients, const WindowOptions& options);
  Dataset(std::unique_ptr<Corpus> corpus, const WindowOptions& options);

  const std::vector<Source>& sources() const { return sources_; }
  bool is_weighted() const { return is_weighted_; }
  // Of all sources together.
  int64_t windows_per_epoch() const;

  // Goes on at window `number` of a run whose order was `before` until then. Returns the state to save.
  const MixtureState& continue_from(const MixtureState& before, int64_t number);
  // The passes over a source that the run has made once it has taken `count` windows.
  double epochs(size_t source, int64_t count) const;

  Window window(int64_t number) const;

  struct Place {
    const Source& source;
    int64_t epoch;   // From 0.
    int64_t window;  // Of that source.
  };
  Place place_of(int64_t number) const;

 private:
  std::vector<Source> sources_;
  bool is_weighted_ = false;
  std::optional<uint64_t> shuffle_key_;
  MixtureState state_;
  MixtureOrder order_{std::vector<int64_t>{1}};
};

// How a pass's windows are dealt out.
struct Dealing {
  int dp_rank = 0;
  int dp_size = 1;
  int64_t micro_batch = 1;
};

// This rank's share of the windows `numbers`. All ranks get equally many micro-batches, of nearly equal
// sizes.
std::vector<MicroBatch> deal(const Dataset& dataset, Range numbers, const Dealing& dealing);
std::vector<MicroBatch> deal(const std::function<Window(int64_t)>& window_of, Range numbers,
                             const Dealing& dealing);

int64_t count_scored(const std::vector<MicroBatch>& micro_batches);

}  // namespace weft
