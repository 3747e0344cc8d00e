// Some templates write a tool's result inside the turn of the assistant that called it.
#pragma once

#include <vector>

#include "text/chat/fitting.hpp"
#include "text/chat/turn_shape.hpp"

namespace weft::text {

// The parts of the answers' turns that come from tools, with what the template puts around them.
std::vector<jinja::Span> results_inside_answers(const ChatTemplate& chat, const TurnShape& shape,
                                                const FittedConversation& fitted);

}  // namespace weft::text
