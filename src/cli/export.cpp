// weft export
#include "cli/command.hpp"
#include "options/resolve_layout.hpp"
#include "tools/export/model_export.hpp"

namespace weft::cli {
namespace {

int run_export(const Arguments& arguments, Runtime& /*runtime*/) {
  std::optional<DType> dtype;
  if (arguments.has("dtype")) {
    const std::string& name = arguments.flags.at("dtype");
    for (const DType known : {DType::fp32, DType::bf16, DType::fp16}) {
      if (name == name_of(known)) dtype = known;
    }
    if (!dtype)
      refuse("\"{}\" is not a precision that weights are exported in; use fp32, bf16 or fp16", name);
  }
  tools::export_model(arguments.operands[0], arguments.operands[1], dtype, arguments.has("force"),
                      arguments.has("adapter"));
  return 0;
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .summary = "Write a checkpoint as a Hugging Face model folder.",
          .examples = {"weft export runs/run my-model",
                       "weft export runs/run/checkpoints/step-000400 my-adapter --adapter"},
          .operands = {"RUN_DIR|CHECKPOINT", "OUT_DIR"},
          .flags = {{"dtype",
                     "TYPE",
                     "fp32, bf16 or fp16 (default: the run's precision, and bf16 for fp8)",
                     {"fp32", "bf16", "fp16"}},
                    {"adapter", "", "write a LoRA run's adapter as a PEFT folder, and not the merged model"},
                    {"force", "", "write even over another model in OUT_DIR"}},
          .run = run_export};
}

}  // namespace weft::cli
