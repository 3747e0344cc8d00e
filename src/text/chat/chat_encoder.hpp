// Conversations to token ids, and their loss mask. See docs/reference/models.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

class ChatFormat;

struct MaskedIds {
  std::vector<int32_t> ids;
  std::vector<uint8_t> loss_mask;  // For each id, 1 if it is a loss token.
  // What of the record was not used, or is doubtful, each said once and fit to follow "12 records: ". They
  // hold no data beyond a key's name, so that equal ones can be counted.
  std::vector<std::string> remarks{};
};

// Whether `record` has `messages`, `conversations`, `prompt` with `completion`, or `input_ids`.
bool is_conversation(const Json& record);

// Immutable, so threads may share one. The tokenizer must outlive it.
class ChatEncoder {
 public:
  // `setting` is data.chat_template: empty for the model's own, a built-in name, or a file. If the model's
  // own is missing or unusable, that is refused only when a record needs it.
  ChatEncoder(const Tokenizer& tokenizer, std::string_view setting);

  // The ids are complete: no end token is to be added. Refusals open with `record.where()`.
  MaskedIds encode(const Json& record) const;
  // A list of messages, followed by the opening of the assistant's turn.
  std::vector<int32_t> encode_prompt(const Json& messages) const;

  // The token that closes an assistant's turn, if there is a usable template and it has one.
  std::optional<int32_t> end_of_turn() const;
  // The template, joined with any for tools: see `joined_templates`. Empty if there is none.
  const std::string& template_text() const { return text_; }
  // Hex digits that change with anything, beyond the tokenizer's own fingerprint, that changes the result.
  std::string fingerprint() const { return fingerprint_; }
  // What `fingerprint` was in release e96c9fd, for the same folder and setting. It must never change.
  std::string first_rules_fingerprint() const;

 private:
  struct Format {
    std::shared_ptr<const ChatFormat> format;
    std::string why_none;
    const ChatFormat& get() const;
  };

  const Tokenizer* tokenizer_;
  std::string setting_;
  std::string text_;
  std::string fingerprint_;
  Format plain_, with_tools_;
};

}  // namespace weft::text
