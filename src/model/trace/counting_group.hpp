// Groups with no other ranks behind them. They hold a call's tensors as real ones do, and log the call.
#pragma once

#include "model/trace/call_log.hpp"

namespace weft::model {

// `log` must outlive the groups.
parallel::SizedGroupMaker counting_groups(CallLog& log);

}  // namespace weft::model
