#pragma once

namespace derail {

/// From now on SIGINT and SIGTERM only set interrupted(), and break off waiting system calls.
void catch_interrupts();
bool interrupted();

}  // namespace derail
