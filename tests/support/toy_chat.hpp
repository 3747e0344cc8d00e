// A chat template over the toy tokenizer. `show` puts the loss tokens between « and ».
#pragma once

#include "support/scratch.hpp"
#include "support/toy_tokenizer.hpp"
#include "text/chat/chat_encoder.hpp"

namespace weft::test {

struct ToyChat {
  explicit ToyChat(std::string_view text, std::string_view setting = "",
                   const char* file = "chat_template.jinja", const Json& rules = toy_rules())
      : tokenizer(text::tokenizer_from_files({{"tokenizer.json", rules.dump()}, {file, std::string(text)}},
                                             "toy", kEnd)),
        encoder(*tokenizer, setting) {}

  std::string show(std::string_view record) const {
    const text::MaskedIds result = encoder.encode(Json::parse(record, "chats, line 3"));
    std::string text;
    for (size_t at = 0; at < result.ids.size(); ++at) {
      if (result.loss_mask[at] && (at == 0 || !result.loss_mask[at - 1])) text += "«";
      text += tokenizer->decode({&result.ids[at], 1});
      if (result.loss_mask[at] && (at + 1 == result.ids.size() || !result.loss_mask[at + 1])) text += "»";
    }
    return text;
  }
  std::vector<std::string> remarks(std::string_view record) const {
    return encoder.encode(Json::parse(record, "chats, line 3")).remarks;
  }
  void expect_refused(std::string_view record, std::string_view message) const {
    expect_refusal([&] { show(record); }, message);
  }

  std::shared_ptr<const text::Tokenizer> tokenizer;
  text::ChatEncoder encoder;
};

// With the markers <u>, <a>, <r> and </r> beside <e>.
inline ToyChat marked_chat(std::string_view text) {
  Json added = Json::array();
  for (const char* marker : {"<e>", "<u>", "<a>", "<r>", "</r>"})
    added.push(Json::object().set("content", marker).set("special", true));
  return ToyChat(text, "", "chat_template.jinja", toy_rules().set("added_tokens", added));
}

}  // namespace weft::test
