#include "tests/support/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>

#include "model/os/process.h"
#include "tests/support/paths.h"

namespace derail::testing {

Program::Program(const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment) {
  std::vector<std::string> words = {"env"};
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, output_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, 2, output_.write("err", "").c_str(), O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&pid_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::runtime_error("cannot start " + arguments.at(0));
}

Program::~Program() {
  if (waited_) return;
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::string Program::out_so_far() const { return file_bytes(output_ / "out"); }
std::string Program::err_so_far() const { return file_bytes(output_ / "err"); }

Finished Program::wait() {
  int status = 0;
  ::waitpid(pid_, &status, 0);
  waited_ = true;
  return {exit_code_of(status), out_so_far(), err_so_far()};
}

Finished run_derail(std::vector<std::string> arguments,
                    const std::vector<std::string>& environment) {
  arguments.insert(arguments.begin(), build_path("derail"));
  return Program(arguments, environment).wait();
}

}  // namespace derail::testing
