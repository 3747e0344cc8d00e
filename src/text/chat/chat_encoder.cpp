#include "text/chat/chat_encoder.hpp"

#include <algorithm>
#include <functional>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "text/chat/chat_format.hpp"
#include "text/chat/loss_marks.hpp"
#include "text/chat/message.hpp"
#include "text/chat/template_source.hpp"
#include "text/jinja/print.hpp"

namespace weft::text {
namespace {

// Raise it when the same record would give other ids or marks, so that cached tokens are made again.
constexpr const char* kChatRulesVersion = "3";
constexpr int64_t kIgnoredLabel = -100;

MaskedIds read_ready_ids(const Json& record, int64_t vocab_size) {
  const std::vector<Json> ids = record["input_ids"].items();
  if (ids.empty()) refuse("{} is empty", record["input_ids"].where());
  const auto column = [&](std::string_view key) {
    std::vector<Json> items = record[key].items();
    if (record.has(key) && items.size() != ids.size()) {
      refuse("{} has {} entries, but input_ids has {}", record[key].where(), items.size(), ids.size());
    }
    return items;
  };
  const std::vector<Json> labels = column("labels");
  const std::vector<Json> attended = column("attention_mask");
  const std::vector<std::string> keys = record.keys();
  std::vector<std::string_view> used{"input_ids", "labels", "attention_mask"};
  std::vector<std::vector<Json>> masks;
  for (const std::string& key : keys) {
    if (!is_token_mask(key) || !record[key].is_array()) continue;
    std::vector<Json> mask = record[key].items();
    const auto is_flag = [](const Json& entry) { return as_flag(entry).has_value(); };
    if (mask.size() != ids.size() || !std::ranges::all_of(mask, is_flag)) continue;
    used.emplace_back(key);
    masks.push_back(std::move(mask));
  }
  MaskedIds result;
  remark_other_keys(record, used, result.remarks);
  for (size_t at = 0; at < ids.size(); ++at) {
    if (!attended.empty() && attended[at].as_int() == 0) continue;  // Padding.
    const int64_t id = ids[at].as_int();
    if (id < 0 || id >= vocab_size) {
      refuse("{} is {}, but the tokenizer's ids are 0 to {}", ids[at].where(), id, vocab_size - 1);
    }
    const int64_t label = labels.empty() ? id : labels[at].as_int();
    if (label != id && label != kIgnoredLabel) {
      refuse("{} is {}; a label is the id at the same place ({}), not shifted, or -100", labels[at].where(),
             label, id);
    }
    result.ids.push_back(static_cast<int32_t>(id));
    const auto keeps = [&](const std::vector<Json>& mask) { return as_flag(mask[at]) == true; };
    result.loss_mask.push_back(std::ranges::all_of(masks, keeps) && label == id);
  }
  return result;
}

MaskedIds encode_completion(const Json& record, const Tokenizer& tokenizer) {
  const std::optional<int32_t> end = tokenizer.end_token();
  if (!end) {
    refuse(
        "{}: the tokenizer has no end token to close the completion; name an eos_token in "
        "tokenizer_config.json",
        record.where());
  }
  MaskedIds result;
  const std::string system = system_text(record, result.remarks);
  const std::string prompt = (system.empty() ? "" : system + "\n\n") + record.get_string("prompt");
  const std::string whole = prompt + record.get_string("completion");
  require_valid_text(whole, record.where());
  if (whole.size() == prompt.size()) add_remark(result.remarks, io::kEmptyAnswerRemark);
  result.ids = tokenizer.encode(whole, record.where());
  // A token that joins the prompt's last bytes to the completion's first is trained on.
  const std::vector<int32_t> prompt_ids = tokenizer.encode(prompt, record.where());
  result.loss_mask.assign(std::ranges::mismatch(prompt_ids, result.ids).in1 - prompt_ids.begin(), 0);
  if (result.ids.size() == result.loss_mask.size() || result.ids.back() != *end) result.ids.push_back(*end);
  result.loss_mask.resize(result.ids.size(), 1);
  remark_other_keys(record, {"system", "prompt", "completion"}, result.remarks);
  return result;
}

}  // namespace

bool is_conversation(const Json& record) {
  return record.is_object() &&
         (record.has("messages") || record.has("conversations") || record.has("input_ids") ||
          (record.has("prompt") && record.has("completion")));
}

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer, std::string_view setting)
    : tokenizer_(&tokenizer), setting_(setting) {
  Digest digest;
  digest.add(kChatRulesVersion);
  TemplateSource source;
  Dict special_tokens;
  // The model's own template may be of no use to the records at hand.
  const auto attempt = [&](Format& format, const std::function<void()>& work) {
    try {
      work();
    } catch (const InputError& error) {
      if (!setting.empty()) throw;
      format.why_none = error.what();
    }
  };
  const auto compile = [&](const std::string& name, const std::string& text) {
    return std::make_shared<const ChatFormat>(ChatTemplate(name, text, special_tokens), tokenizer);
  };
  attempt(plain_, [&] {
    source = find_chat_template(tokenizer, setting);
    special_tokens = special_token_variables(tokenizer);
    text_ = joined_templates(source);
    digest.add(text_).add(jinja::to_json(special_tokens, {}));
    if (source.text.empty()) {
      refuse(
          "the model has no chat template; set data.chat_template to chatml, qwen3, llama3, mistral or a "
          "template file");
    }
    plain_.format = compile(source.name, source.text);
  });
  if (source.tool_use.empty()) {
    with_tools_ = plain_;
  } else {
    attempt(with_tools_, [&] { with_tools_.format = compile(source.tool_use_name, source.tool_use); });
  }
  fingerprint_ = digest.hex();
}

const ChatFormat& ChatEncoder::Format::get() const {
  if (!format) refuse("{}", why_none);
  return *format;
}

MaskedIds ChatEncoder::encode(const Json& record) const {
  if (!is_conversation(record)) {
    refuse("{} is not a conversation; it needs messages, conversations, prompt and completion, or input_ids",
           record.where());
  }
  refuse_marks_that_cannot_be_obeyed(record);
  if (record.has("input_ids")) return read_ready_ids(record, tokenizer_->vocab_size());
  if (!record.has("messages") && !record.has("conversations") && record["prompt"].is_string() &&
      !record["completion"].is_array()) {
    return encode_completion(record, *tokenizer_);
  }
  RecordRemarks remarks;
  Conversation conversation = read_conversation(record, remarks);
  const Format& chat = conversation.variables.has("tools") ? with_tools_ : plain_;
  try {
    return chat.get().encode(std::move(conversation), std::move(remarks));
  } catch (const InputError& error) {
    refuse("{}: {}", record.where(), error.what());
  }
}

std::vector<int32_t> ChatEncoder::encode_prompt(const Json& messages) const {
  const ChatFormat& chat = plain_.get();
  Conversation conversation;
  RecordRemarks unheard;
  conversation.add_messages(messages, false, unheard);
  return tokenizer_->encode_bare(chat.write_prompt(std::move(conversation)), "the prompt");
}

std::optional<int32_t> ChatEncoder::end_of_turn() const {
  const std::shared_ptr<const ChatFormat>& format = plain_.format ? plain_.format : with_tools_.format;
  return format ? format->end_of_turn() : std::nullopt;
}

}  // namespace weft::text
