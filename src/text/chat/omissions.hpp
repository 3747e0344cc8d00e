// What a template leaves out of a conversation.
//
// A template may rewrite what it writes, so a value that is missing from its text proves nothing. The
// conversation is written once more with a numbered tag in each value in doubt, and the tags are looked for.
#pragma once

#include "io/records/record_remarks.hpp"
#include "text/chat/fitting.hpp"

namespace weft::text {

void remark_omissions(const ChatTemplate& chat, const FittedConversation& fitted, io::RecordRemarks& remarks);

}  // namespace weft::text
