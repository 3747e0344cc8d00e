// Sampling text from a model, on one rank.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/device.hpp"
#include "hf/model_source.hpp"
#include "tools/generate/sampling.hpp"

namespace weft::tools {

struct Prompt {
  std::vector<int32_t> ids;
  std::vector<int32_t> stop_tokens;
  bool begins_text = false;  // What follows is a text of its own, such as an answer.
};

Prompt text_prompt(const hf::ModelSource& model, std::string_view text);
// The messages, and the opening of the assistant's turn. `template_setting` is as data.chat_template.
Prompt chat_prompt(const hf::ModelSource& model, const Json& messages, std::string_view template_setting);

// Gives `take` each new id, up to but without a stop token. A text that outgrows the model's positions is
// seen through a sliding window of its last tokens.
void generate_ids(Device& device, const hf::ModelSource& model, const Prompt& prompt,
                  const Sampling& sampling, const std::function<void(int32_t)>& take);
// The same as text, in pieces of whole characters.
void generate(Device& device, const hf::ModelSource& model, const Prompt& prompt, const Sampling& sampling,
              const std::function<void(std::string_view)>& emit);

}  // namespace weft::tools
