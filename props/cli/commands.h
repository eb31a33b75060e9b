#pragma once

namespace derail::cli {

class Command;

/// The whole program. Returns its exit status.
int run(int argc, char** argv);

void add_run_command(Command& derail);
void add_check_command(Command& derail);
void add_ckpt_command(Command& derail);
void add_replay_command(Command& derail);
void add_zoo_command(Command& derail);
void add_crash_command(Command& derail);
void add_train_command(Command& derail);
void add_loop_command(Command& derail);
void add_conform_command(Command& derail);

}  // namespace derail::cli
