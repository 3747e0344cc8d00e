#include "train/inputs.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/weights/checkpoint_folder.hpp"
#include "train/data/document_filter.hpp"
#include "train/state/resume.hpp"

namespace weft {
namespace {

std::optional<int32_t> delimiter_of(const ModelSource& model) {
  const DecoderConfig& config = model.config();
  if (!config.end_tokens.empty() && config.end_tokens.front() < config.vocab_size)
    return config.end_tokens.front();
  try {
    return model.tokenizer() ? model.tokenizer()->end_token() : std::nullopt;
  } catch (const InputError&) {
    return {};  // Token files can do without a tokenizer that weft does not read.
  }
}

void check_synthetic(const std::vector<DataSource>& sources, const Options& options, std::string_view key) {
  if (!is_synthetic(sources)) return;
  if (options.data.valid_fraction > 0)
    refuse("data.valid_fraction cannot divide \"synthetic\" data, which has no end; give data.valid instead");
  if (key == "data.train" && sources.size() > 1 && sources[0].weight == 0)
    refuse(
        "data.train mixes \"synthetic\" data, which has no end, with other data; give each source a weight");
}

bool keeps_first_rules(const Options& options, const ModelSource& model) {
  const bool resumes =
      model.checkpoint() != nullptr &&
      model.path() == CheckpointFolder(options.train.out).path_of(model.checkpoint()->step());
  return resumes && options.data.columns.empty() &&
         has_first_rules(read_run_state(*model.checkpoint()).settings);
}

Dataset open_data(const std::vector<DataSource>& sources, const Options& options, const ModelSource& model,
                  bool for_training) {
  const uint64_t key = subkey(options.train.seed, for_training ? "training data" : "validation data");
  WindowOptions windows{.seq_len = options.data.seq_len,
                        .keeps_documents_apart = options.data.attention == "document",
                        .truncates = options.data.too_long == "truncate"};
  if (for_training && options.data.shuffle) windows.shuffle_key = subkey(key, "order");
  const bool holds_out = !for_training && options.data.valid.empty();
  const CorpusOptions reading{.vocab_size = model.config().vocab_size,
                              .seed = key,
                              .tokenizer = [&] { return model.tokenizer(); },
                              .chat_template = options.data.chat_template,
                              .delimiter = delimiter_of(model),
                              .columns = options.data.columns,
                              .may_lack_columns = sources.size() > 1 || (!for_training && !holds_out),
                              .skips_bad_records = options.data.bad_records == "skip",
                              .for_validation = !for_training && !holds_out,
                              .keeps_first_rules = keeps_first_rules(options, model)};
  const DocumentFilter filter{options.data.min_length, options.data.valid_fraction, holds_out,
                              options.data.seq_len + 1};
  std::vector<Ingredient> ingredients;
  for (const auto& [path, weight] : sources) {
    std::unique_ptr<Corpus> corpus = open_corpus(path, reading);
    if (path != "synthetic") {
      corpus = filter_documents(std::move(corpus), filter);
    } else if (const int64_t length = corpus->document_start(1); length < filter.min_length) {
      refuse("data.min_length is {}, but each \"synthetic\" document has {} tokens; lower it",
             filter.min_length, length);
    }
    ingredients.push_back({std::move(corpus), path, weight});
  }
  return {std::move(ingredients), windows};
}

}  // namespace

ModelSource open_model(const Options& options, std::optional<CheckpointReader> own_checkpoint) {
  const std::filesystem::path &from = options.model.from, &config = options.model.config;
  if (from.empty() && config.empty()) {
    refuse(
        "the run names no model; give model.from (a model to start from) or model.config (for fresh "
        "weights)");
  }
  const bool resumes = own_checkpoint.has_value();
  ModelSource model = own_checkpoint ? ModelSource::from_checkpoint(std::move(*own_checkpoint))
                      : from.empty() ? ModelSource::from_config(config)
                                     : ModelSource::open(from);
  if (resumes) model.undo_saved_overrides();
  model.override_config(options.model.override);
  if (!options.data.tokenizer.empty()) model.replace_tokenizer(options.data.tokenizer);
  return model;
}

bool has_validation(const Options& options) {
  return !options.data.valid.empty() || options.data.valid_fraction > 0;
}

bool is_synthetic(const std::vector<DataSource>& sources) {
  return std::ranges::any_of(sources, [](const DataSource& source) { return source.path == "synthetic"; });
}

Dataset open_training_data(const Options& options, const ModelSource& model) {
  if (options.data.train.empty())
    refuse("data.train is missing; give a token file, a .txt or .jsonl file, a folder, or \"synthetic\"");
  check_synthetic(options.data.train, options, "data.train");
  return open_data(options.data.train, options, model, true);
}

Dataset open_validation_data(const Options& options, const ModelSource& model) {
  const std::vector<DataSource>& sources =
      options.data.valid_fraction > 0 ? options.data.train : options.data.valid;
  if (sources.empty())
    refuse(
        "data.valid is missing; give the data to score, or data.valid_fraction to hold out some of "
        "data.train");
  check_synthetic(sources, options, "data.valid");
  const int64_t most_windows = options.train.eval_windows;
  if (is_synthetic(sources) && most_windows == 0)
    refuse("data.valid is \"synthetic\", which has no end; give train.eval_windows too");
  if (most_windows > 0 && most_windows < std::ssize(sources)) {
    refuse("train.eval_windows is {}, but validation has {} sources; give it at least one window for each",
           most_windows, sources.size());
  }
  return open_data(sources, options, model, false);
}

void adopt_conversations(const Options& options, const Dataset& data, ModelSource& model) {
  const Corpus* first = nullptr;
  for (const Dataset::Source& source : data.sources()) {
    const Corpus& corpus = source.windows.corpus();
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
  if (first != nullptr) {
    model.adopt_chat(options.data.chat_template, first->end_of_turn(), first->chat_template());
  } else if (!options.data.chat_template.empty()) {
    model.adopt_chat(options.data.chat_template, {});
  }
}

std::vector<std::string> describe_data(const Dataset& data, std::optional<int64_t> windows_at_end) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < data.sources().size(); ++i) {
    const Dataset::Source& source = data.sources()[i];
    std::string line = source.windows.corpus().description();
    if (windows_at_end && data.sources().size() > 1)
      line += fmt::format("; {:.3g}% of the mixture", 100 * source.share);
    if (windows_at_end && source.name != "synthetic") {
      const double epochs = data.epochs(i, *windows_at_end);
      line += epochs < 1 ? fmt::format("; {:.3g} epochs", epochs) : fmt::format("; {:.2f} epochs", epochs);
    }
    lines.push_back(line);
    for (const std::string& remark : source.windows.corpus().remarks()) lines.push_back("  " + remark);
    if (source.windows.corpus().holds_conversations()) lines.push_back(source.windows.packing_report());
  }
  return lines;
}

}  // namespace weft
