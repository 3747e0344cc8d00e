#include "hf/new_tokens.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::hf {
namespace {

class GrownTables final : public io::TensorSource {
 public:
  GrownTables(const io::TensorSource& stored, const model::DecoderConfig& model)
      : stored_(stored), tensors_(stored.tensors()) {
    for (io::TensorInfo& tensor : tensors_) {
      // A file saved without the head lacks the start of each name.
      for (const std::string& table : {model.names.token_embedding, model.names.head}) {
        if (model::is_named(table + ".weight", tensor.name) && tensor.shape.size() == 2)
          tensor.shape[0] = model.vocab_size;
      }
      if (model.layer_inputs && tensor.name == model.layer_inputs->table + ".weight" &&
          tensor.shape.size() == 2)
        tensor.shape[0] = model.layer_inputs->vocab_size;
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const io::TensorInfo& old = stored_.tensors()[&locate(name, box) - tensors_.data()];
    const Range kept = box.rows.overlap(old.whole().rows);
    if (!kept.empty()) stored_.read(name, {kept, box.cols}, dense_out);
    for (int64_t row = kept.size(); row < box.rows.size(); ++row)
      std::copy_n(&mean_row(old)[box.cols.begin], box.cols.size(), dense_out + row * box.cols.size());
  }

 private:
  const std::vector<float>& mean_row(const io::TensorInfo& table) const {
    std::vector<float>& mean = means_[table.name];
    if (!mean.empty()) return mean;
    std::vector<double> sums(table.cols());
    std::vector<float> values;
    for (const Box& box : cut_into_pieces(table.whole())) {
      values.resize(box.size());
      stored_.read(table.name, box, values.data());
      for (int64_t i = 0; i < box.size(); ++i) sums[box.cols.begin + i % box.cols.size()] += values[i];
    }
    for (const double sum : sums) mean.push_back(static_cast<float>(sum / static_cast<double>(table.rows())));
    return mean;
  }

  const io::TensorSource& stored_;
  std::vector<io::TensorInfo> tensors_;
  mutable std::map<std::string, std::vector<float>> means_;
};

}  // namespace

text::TokenizerFiles with_special_tokens(const text::Tokenizer& tokenizer,
                                         const std::vector<std::string>& tokens) {
  text::TokenizerFiles files = tokenizer.files();
  if (!files.contains(text::kRulesFile))
    refuse("data.special_tokens needs a tokenizer that has a {}", text::kRulesFile);
  Json rules = text::parse_tokenizer_file(files, text::kRulesFile),
       added = rules.has("added_tokens") ? rules["added_tokens"] : Json::array();
  int64_t next_id = tokenizer.vocab_size();
  std::set<std::string> seen;
  for (const std::string& token : tokens) {
    const std::optional<int32_t> id = tokenizer.id_of(token);
    if (!seen.insert(token).second || (id && tokenizer.is_added(*id))) continue;
    Json entry = Json::object().set("id", id ? *id : next_id++).set("content", token);
    for (const char* off : {"single_word", "lstrip", "rstrip", "normalized"}) entry.set(off, false);
    added.push(entry.set("special", true));
  }
  if (added.size() > rules["added_tokens"].size())
    files[text::kRulesFile] = rules.set("added_tokens", added).dump();
  return files;
}

std::unique_ptr<io::TensorSource> with_grown_tables(const io::TensorSource& stored,
                                                    const model::DecoderConfig& model) {
  return std::make_unique<GrownTables>(stored, model);
}

}  // namespace weft::hf
