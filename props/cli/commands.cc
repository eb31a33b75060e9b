#include "props/cli/commands.h"

#include "props/cli/command.h"

namespace derail::cli {

int run(int argc, char** argv) {
  return Command::run_program(argc, argv, [](Command& derail) {
    add_run_command(derail);
    add_replay_command(derail);
    add_crash_command(derail);
    add_conform_command(derail);
    add_ckpt_command(derail);
    add_check_command(derail);
    add_zoo_command(derail);
    add_loop_command(derail);
    add_train_command(derail);
  });
}

}  // namespace derail::cli
