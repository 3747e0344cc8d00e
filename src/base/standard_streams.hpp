// Standard input, output and error, for a process that was started without them.
#pragma once

namespace weft::inline base {

// Call it before any file is opened, or that file would take a closed stream's number and get the log. The
// log is then dropped, and writing a result to a closed standard output still fails.
void plug_closed_streams();

}  // namespace weft::inline base
