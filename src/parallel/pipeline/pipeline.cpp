#include "parallel/pipeline/pipeline.hpp"

#include <fmt/core.h>

#include <array>

namespace weft::parallel {
namespace {

using Kind = Action::Kind;

constexpr std::array kActionNames{"forward", "backward", "input backward", "weight backward"};

struct Arrival {
  Tensor tensor;
  Handle handle;
};

}  // namespace

Pipeline::Pipeline(Mesh& mesh, ParameterStore& store, const PipelineShape& shape, std::vector<Stage> stages,
                   Boundary boundary)
    : mesh_(mesh), store_(store), shape_(shape), stages_(std::move(stages)), boundary_(std::move(boundary)) {
  mesh.open_links(shape);
}

const std::vector<Instruction>& Pipeline::instructions(int micro_batches, bool trains) {
  std::vector<Instruction>& list = instructions_[{micro_batches, trains}];
  if (list.empty()) {
    const Actions actions =
        trains ? training_actions(shape_, micro_batches) : evaluation_actions(shape_, micro_batches);
    list = add_transfers(actions, shape_, micro_batches, mesh_.place().pp, store_.options().overlap);
  }
  return list;
}

std::vector<Tensor> Pipeline::run(int micro_batches, bool trains) {
  std::vector<Tensor> outputs(micro_batches);
  std::map<Message, Arrival> arrivals;
  std::map<Message, Handle> departures;
  std::map<std::pair<int, int>, Stage::Record> records;
  std::map<std::pair<int, int>, WgradQueue> queues;

  for (const auto& [action, receives_to_post, sends_to_await] : instructions(micro_batches, trains)) {
    for (const Message& message : receives_to_post) {
      const Tensor tensor = boundary_(std::max(sending_stage(message.link), receiving_stage(message.link)),
                                      message.micro_batch);
      Group& link = mesh_.link_to(shape_.rank_of(sending_stage(message.link)));
      arrivals[message] = {tensor, link.exchange({}, {{tensor, 1 - link.rank()}})};
    }
    for (const Message& message : sends_to_await) departures.extract(message).mapped().wait();
    Tensor tensor;
    if (const auto input = input_of(action, shape_.stages())) {
      arrivals.at(*input).handle.wait();
      tensor = arrivals.extract(*input).mapped().tensor;
    }

    const auto [kind, stage, micro_batch] = action;
    const std::pair key{stage, micro_batch};
    {
      const Span span(
          mesh_.timeline(), "compute",
          fmt::format("{} {} (stage {})", kActionNames.at(static_cast<size_t>(kind)), micro_batch, stage));
      if (kind == Kind::forward) {
        tensor = stages_[stage].forward(micro_batch, std::move(tensor), trains ? &records[key] : nullptr);
      } else if (kind == Kind::weight_backward) {
        queues.extract(key).mapped().run();
      } else {
        WgradQueue queue(kind == Kind::input_backward);
        tensor = stages_[stage].backward(micro_batch, std::move(records.extract(key).mapped()),
                                         std::move(tensor), queue);
        if (kind == Kind::input_backward) queues.emplace(key, std::move(queue));
      }
    }

    const auto output = output_of(action, shape_.stages());
    if (output && shape_.rank_of(receiving_stage(output->link)) != mesh_.place().pp) {
      Group& link = mesh_.link_to(shape_.rank_of(receiving_stage(output->link)));
      departures[*output] = link.exchange({{tensor, 1 - link.rank()}}, {});
    } else if (output) {
      arrivals[*output].tensor = tensor;
    } else if (kind == Kind::forward) {
      outputs[micro_batch] = tensor;
    }
    if (kind == Kind::input_backward) {
      const Span span(mesh_.timeline(), "compute", "urgent weight gradients");
      queues.at(key).run_urgent();
    }
  }
  for (auto& [message, handle] : departures) handle.wait();
  store_.weights().end_pass();
  return outputs;
}

std::vector<Tensor> Pipeline::train(int micro_batches) {
  store_.gradients().begin_step(micro_batches);
  std::vector<Tensor> outputs = run(micro_batches, true);
  store_.gradients().finish_step();
  return outputs;
}

std::vector<Tensor> Pipeline::evaluate(int micro_batches) { return run(micro_batches, false); }

}  // namespace weft::parallel
