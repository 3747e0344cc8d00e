// Whether a run can keep its work in train.out. For rank 0 alone: NFS would tell the other nodes for a minute
// more that the folder is missing.
#pragma once

#include "options/options.hpp"

namespace weft::run {

// Refuses a train.out in which the run would overwrite something of the user's. Changes nothing.
void check_train_out(const options::Options& options);

// Refuses a run folder, or a place for its checkpoints, that takes no new file. The run folder must exist.
// Marks storage behind a link, so that a later start can tell it from an empty mount point.
void check_writable(const options::Options& options);

}  // namespace weft::run
