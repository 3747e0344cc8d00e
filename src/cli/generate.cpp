// weft generate
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/log.hpp"
#include "cli/command.hpp"
#include "options/typed_path.hpp"
#include "text/chat/message.hpp"
#include "tools/generate/generation.hpp"

namespace weft::cli {
namespace {

tools::Sampling sampling_from_flags(const Arguments& arguments) {
  const tools::Sampling sampling{.max_tokens = arguments.count("max-tokens", 128),
                                 .temperature = arguments.number("temperature", 1),
                                 .top_k = arguments.count("top-k", 0),
                                 .top_p = arguments.number("top-p", 1),
                                 .seed = static_cast<uint64_t>(arguments.count("seed", 0))};
  if (sampling.top_p > 1)
    refuse("--top-p is {}; it must be from 0 to 1, such as 0.9", arguments.flags.at("top-p"));
  return sampling;
}

tools::Prompt prompt_from_flags(const Arguments& arguments, const hf::ModelSource& model) {
  if (!arguments.has("chat")) return tools::text_prompt(model, arguments.flags.at("prompt"));
  Json messages = Json::array();
  for (const auto& [flag, role] : {std::pair{"system", "system"}, {"prompt", "user"}}) {
    if (arguments.has(flag)) messages.push(text::message_of(role, arguments.flags.at(flag)));
  }
  return tools::chat_prompt(model, messages, arguments.find("chat-template").value_or(""));
}

void print_at_once(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", std::strerror(errno));
}

int run_generate(const Arguments& arguments, Runtime& runtime) {
  if (!arguments.has("prompt")) refuse("--prompt is missing; give the text to continue");
  for (const char* flag : {"system", "chat-template"}) {
    if (arguments.has(flag) && !arguments.has("chat"))
      refuse("--{} applies only to a chat; add --chat", flag);
  }
  const tools::Sampling sampling = sampling_from_flags(arguments);
  hf::ModelEdits edits;
  if (arguments.has("tokenizer")) edits.tokenizer = options::mended_path(arguments.flags.at("tokenizer"));
  const hf::ModelSource model = hf::ModelSource::open(arguments.operands[0], edits);
  const tools::Prompt prompt = prompt_from_flags(arguments, model);
  const engine::Machine machine = runtime.open_machine(request_from_flags(arguments));
  if (!machine.job.leads()) return 0;
  if (!model.warning().empty()) log_line("warning: " + model.warning());
  tools::generate(machine.device, model, prompt, sampling, print_at_once);
  if (isatty(STDOUT_FILENO) != 0) std::putchar('\n');
  return 0;
}

}  // namespace

Command generate_command() {
  return {.name = "generate",
          .summary = "Continue a text, or answer a message, with a run folder, checkpoint or model.",
          .examples = {"weft generate runs/run --prompt \"Once upon a time\"",
                       "weft generate my-model --chat --prompt \"Why is the sky blue?\" --top-p 0.9"},
          .operands = {"MODEL"},
          .flags = {{"prompt", "TEXT", "the text to continue"},
                    {"chat", "", "take the prompt as a user's message, and print the answer"},
                    {"system", "TEXT", "with --chat: a system message"},
                    {"chat-template", "NAME", "with --chat: as data.chat_template (default: the model's)"},
                    {"max-tokens", "N", "the most tokens to write (default 128)"},
                    {"temperature", "T", "0 always takes the likeliest token (default 1)"},
                    {"top-k", "K", "draw from the K likeliest tokens (default 0: all)"},
                    {"top-p", "P", "draw from the likeliest tokens that add up to P (default 1)"},
                    {"seed", "N", "another seed gives another sample (default 0)"},
                    {"tokenizer", "PATH",
                     "a tokenizer.json, its folder, a Hub name or \"bytes\" (default: the model's)"},
                    {"device", "D", "auto (the default), cpu or cuda"}},
          .collective = true,
          .run = run_generate};
}

}  // namespace weft::cli
