// The chat templates that data.chat_template can name, for models that have none.
#include "text/chat/template_source.hpp"

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/print.hpp"

namespace weft::text {
namespace {

constexpr std::string_view kNoTools = R"(
{%- if tools or messages | selectattr('tool_calls') | list %}
  {{- raise_exception('it has no form for tools; use the template file of a model that has') }}
{%- endif %})";

constexpr std::string_view kChatMl = R"(
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ end_of_turn ~ '\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}
)";

// Only the answers to the last question keep their reasoning.
constexpr std::string_view kQwen3 = R"(
{%- set question = namespace(at=messages | length) %}
{%- for turn in messages %}
  {%- if turn.role == 'user' %}{% set question.at = loop.index0 %}{% endif %}
{%- endfor %}
{%- for turn in messages %}
  {%- set said, thought = turn.content, turn.reasoning_content or '' %}
  {%- if turn.role == 'assistant' %}
    {%- if turn.reasoning_content is not string and '</think>' in said %}
      {%- set parts = said.split('</think>') %}
      {%- set said, thought = parts[-1].lstrip('\n'), parts[0].split('<think>')[-1].strip('\n') %}
    {%- endif %}
    {%- if loop.index0 > question.at and (thought or loop.last) %}
      {%- set said = '<think>\n' ~ thought.strip('\n') ~ '\n</think>\n\n' ~ said.lstrip('\n') %}
    {%- endif %}
  {%- endif %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ said ~ end_of_turn ~ '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' ~ ('<think>\n\n</think>\n\n' if enable_thinking is false) }}
{%- endif %}
)";

constexpr std::string_view kLlama3 = R"(
{%- macro header(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}{% endmacro %}
{{- bos_token or '' }}
{%- for turn in messages %}
  {{- header(turn.role) ~ turn.content | trim ~ end_of_turn }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }}
)";

constexpr std::string_view kMistral = R"(
{%- set has_system = messages[0].role == 'system' %}
{{- bos_token or '' }}
{%- for turn in (messages[1:] if has_system else messages) %}
  {%- if turn.role != ('user' if loop.index is odd else 'assistant') %}
    {{- raise_exception('after any system message, user and assistant must take turns') }}
  {%- elif turn.role == 'user' %}
    {{- opening ~ (messages[0].content ~ '\n\n' if has_system and loop.first) ~ turn.content ~ closing }}
  {%- else %}
    {{- gap ~ (turn.content | trim if trims else turn.content) ~ end_of_turn }}
  {%- endif %}
{%- endfor %}
)";

// Mistral's spaces changed with each of its tokenizers.
std::string_view mistral_spacing(const Tokenizer& tokenizer) {
  if (!tokenizer.id_of("[INST]")) return "' [INST] ', ' [/INST]', ' ', false";  // 7B v0.1 and v0.2, Mixtral
  if (tokenizer.id_of("▁")) return "'[INST] ', '[/INST]', ' ', true";           // 7B v0.3
  return "'[INST]', '[/INST]', '', false";                                      // Nemo
}

std::string end_of_turn_text(std::string_view name, const Tokenizer& tokenizer) {
  const char* marker = name == "llama3" ? "<|eot_id|>" : name == "mistral" ? "</s>" : "<|im_end|>";
  if (tokenizer.id_of(marker)) return marker;
  const std::optional<int32_t> end = tokenizer.end_token();
  if (!end) {
    refuse(
        "data.chat_template is \"{}\", but the tokenizer has neither {} nor an end token to close a turn; "
        "name an eos_token in tokenizer_config.json",
        name, marker);
  }
  return tokenizer.decode({&*end, 1});
}

}  // namespace

bool is_builtin_template(std::string_view name) {
  return is_among(name, {"chatml", "qwen3", "llama3", "mistral"});
}

std::string builtin_template(std::string_view name, const Tokenizer& tokenizer) {
  std::string text = "{%- set end_of_turn = " + jinja::to_json(end_of_turn_text(name, tokenizer), {}) + " %}";
  if (name == "mistral") {
    text.append("\n{%- set opening, closing, gap, trims = ").append(mistral_spacing(tokenizer)).append(" %}");
  }
  text += kNoTools;
  text += name == "chatml" ? kChatMl : name == "qwen3" ? kQwen3 : name == "llama3" ? kLlama3 : kMistral;
  return text;
}

}  // namespace weft::text
