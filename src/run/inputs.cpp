#include "run/inputs.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "data/open_corpus.hpp"
#include "data/preference_pairs.hpp"
#include "data/sampling/document_filter.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "options/resolve_tuning.hpp"
#include "run/state/resume.hpp"

namespace weft::run {
namespace {

std::optional<int32_t> delimiter_of(const hf::ModelSource& model) {
  const model::DecoderConfig& config = model.config();
  if (!config.end_tokens.empty() && config.end_tokens.front() < config.vocab_size)
    return config.end_tokens.front();
  const hf::ModelTokenizer::Pointer tokenizer = model.own_tokenizer.readable();
  return tokenizer ? tokenizer->end_token() : std::nullopt;
}

void check_synthetic(const std::vector<options::DataSource>& sources, const options::Options& options,
                     std::string_view key) {
  if (!is_synthetic(sources)) return;
  if (options.data.valid_fraction > 0)
    refuse("data.valid_fraction cannot divide \"synthetic\" data, which has no end; give data.valid instead");
  if (key == "data.train" && sources.size() > 1 && sources[0].weight == 0)
    refuse(
        "data.train mixes \"synthetic\" data, which has no end, with other data; give each source a weight");
}

bool keeps_first_rules(const options::Options& options, const hf::ModelSource& model) {
  const bool resumes =
      model.checkpoint() != nullptr &&
      model.path() == io::CheckpointFolder(options.train.out).path_of(model.checkpoint()->step());
  return resumes && options.data.columns.empty() &&
         has_first_rules(read_run_state(*model.checkpoint()).settings);
}

data::Dataset open_data(const std::vector<options::DataSource>& sources, const options::Options& options,
                        const hf::ModelSource& model, bool for_training) {
  const uint64_t key = subkey(options.train.seed, for_training ? "training data" : "validation data");
  data::SequenceOptions sequences{.seq_len = options.data.seq_len,
                                  .keeps_documents_apart = options.data.attention == "document",
                                  .truncates = options.data.too_long == "truncate",
                                  .are_pairs = options.train.objective == "dpo"};
  if (for_training && options.data.shuffle) sequences.shuffle_key = subkey(key, "order");
  const bool holds_out = !for_training && options.data.valid.empty();
  const data::CorpusOptions reading{.vocab_size = model.config().vocab_size,
                                    .seed = key,
                                    .tokenizer = [&] { return model.tokenizer(); },
                                    .chat_template = options.data.chat_template,
                                    .delimiter = delimiter_of(model),
                                    .columns = options.data.columns,
                                    .may_lack_columns = sources.size() > 1 || (!for_training && !holds_out),
                                    .skips_bad_records = options.data.bad_records == "skip",
                                    .for_validation = !for_training && !holds_out,
                                    .keeps_first_rules = keeps_first_rules(options, model)};
  const data::DocumentFilter filter{options.data.min_length, options.data.valid_fraction, holds_out,
                                    options.data.seq_len + 1};
  std::vector<data::WeightedCorpus> corpora;
  for (const auto& [path, weight] : sources) {
    std::unique_ptr<io::Corpus> corpus =
        sequences.are_pairs ? data::open_pairs(path, reading, sequences.seq_len + 1, sequences.truncates)
                            : data::open_corpus(path, reading);
    if (path != "synthetic") {
      corpus = data::filter_documents(std::move(corpus), filter);
    } else if (const int64_t length = corpus->document_start(1); length < filter.min_length) {
      refuse("data.min_length is {}, but each \"synthetic\" document has {} tokens; lower it",
             filter.min_length, length);
    }
    corpora.push_back({std::move(corpus), path, weight});
  }
  return {std::move(corpora), sequences};
}

}  // namespace

hf::ModelSource open_model(const options::Options& options,
                           std::optional<io::CheckpointReader> own_checkpoint) {
  const std::filesystem::path &from = options.model.from, &config = options.model.config;
  if (from.empty() && config.empty()) {
    refuse(
        "the run names no model; give model.from (a model to start from) or model.config (for fresh "
        "weights)");
  }
  const hf::ModelEdits edits{.overrides = options.model.override,
                             .tokenizer = options.data.tokenizer,
                             .resumes = own_checkpoint.has_value(),
                             .keeps_adapter = own_checkpoint || options.model.carry != "weights",
                             .special_tokens = options.data.special_tokens};
  hf::ModelSource model = own_checkpoint ? hf::ModelSource::from_checkpoint(std::move(*own_checkpoint), edits)
                          : from.empty() ? hf::ModelSource::from_config(config, edits)
                                         : hf::ModelSource::open(from, edits);
  options::apply_tuning(options, model, edits.keeps_adapter);
  return model;
}

bool has_validation(const options::Options& options) {
  return !options.data.valid.empty() || options.data.valid_fraction > 0;
}

bool is_synthetic(const std::vector<options::DataSource>& sources) {
  return std::ranges::any_of(sources,
                             [](const options::DataSource& source) { return source.path == "synthetic"; });
}

data::Dataset open_training_data(const options::Options& options, const hf::ModelSource& model) {
  if (options.data.train.empty())
    refuse("data.train is missing; give a token file, a .txt or .jsonl file, a folder, or \"synthetic\"");
  check_synthetic(options.data.train, options, "data.train");
  return open_data(options.data.train, options, model, true);
}

data::Dataset open_validation_data(const options::Options& options, const hf::ModelSource& model) {
  const std::vector<options::DataSource>& sources =
      options.data.valid_fraction > 0 ? options.data.train : options.data.valid;
  if (sources.empty())
    refuse(
        "data.valid is missing; give the data to score, or data.valid_fraction to hold out some of "
        "data.train");
  check_synthetic(sources, options, "data.valid");
  const int64_t most_sequences = options.train.eval_windows;
  if (is_synthetic(sources) && most_sequences == 0)
    refuse("data.valid is \"synthetic\", which has no end; give train.eval_windows too");
  if (most_sequences > 0 && most_sequences < std::ssize(sources)) {
    refuse("train.eval_windows is {}, but validation has {} sources; give it at least one sequence for each",
           most_sequences, sources.size());
  }
  return open_data(sources, options, model, false);
}

void adopt_conversations(const options::Options& options, const data::Dataset& data, hf::ModelSource& model) {
  const io::Corpus* first = nullptr;
  for (const data::Dataset::Source& source : data.sources()) {
    const io::Corpus& corpus = source.sequences.corpus();
    if (!corpus.holds_conversations()) continue;
    // Ready ids come with no template, so they give way to conversations that have one.
    if (first == nullptr || (!first->end_of_turn() && corpus.end_of_turn())) first = &corpus;
    if (corpus.end_of_turn() && corpus.end_of_turn() != first->end_of_turn()) {
      refuse(
          "data.train mixes conversations whose turns end with different tokens; tokenize them with one chat "
          "template.\n  {}\n  {}",
          first->description(), corpus.description());
    }
  }
  if (first == nullptr && options.data.chat_template.empty()) return;
  model.own_tokenizer.adopt_chat_template(options.data.chat_template,
                                          first != nullptr ? first->chat_template() : "");
  if (first != nullptr && first->end_of_turn())
    model.generation.stop_at(*first->end_of_turn(), model.config_file.json);
}

std::vector<std::string> describe_data(const data::Dataset& data, std::optional<int64_t> sequences_at_end) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < data.sources().size(); ++i) {
    const data::Dataset::Source& source = data.sources()[i];
    std::string line = source.sequences.corpus().description();
    if (sequences_at_end && data.sources().size() > 1)
      line += fmt::format("; {:.3g}% of the blend", 100 * source.share);
    if (sequences_at_end && source.name != "synthetic") {
      const double epochs = data.epochs(i, *sequences_at_end);
      line += epochs < 1 ? fmt::format("; {:.3g} epochs", epochs) : fmt::format("; {:.2f} epochs", epochs);
    }
    lines.push_back(line);
    for (const std::string& remark : source.sequences.corpus().remarks()) lines.push_back("  " + remark);
    if (std::string report = source.sequences.packing_report(); !report.empty())
      lines.push_back(std::move(report));
  }
  return lines;
}

}  // namespace weft::run
