#pragma once

namespace derail {

/// From now on SIGINT and SIGTERM only set interrupted(), and break off waiting system calls.
void catch_interrupts();
bool interrupted();
/// The first of those signals that came, or 0.
int interrupting_signal();

}  // namespace derail
