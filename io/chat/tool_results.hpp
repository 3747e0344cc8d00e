// Some templates write a tool's result inside the turn of the assistant that called it.
#pragma once

#include <vector>

#include "io/chat/fitting.hpp"
#include "io/chat/turn_shape.hpp"

namespace weft {

// The parts of the answers' turns that come from tools, with what the template puts around them.
std::vector<jinja::Span> results_inside_answers(const ChatTemplate& chat, const TurnShape& shape,
                                                const FittedConversation& fitted);

}  // namespace weft
