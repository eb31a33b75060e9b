#pragma once

// Learns what a command starts by running it, isolated, until its ranks are there. So derail parses
// no launcher's options. sim/job/python/start/probe.py is the other end.

#include <optional>
#include <string>

#include "sim/job/folders.h"
#include "sim/job/start/environment.h"
#include "sim/job/start/family.h"

namespace derail::sim::job {

struct ProbeOptions {
  Surroundings surroundings;
  int gpus = 1;
  /// Whether that is the user's --nproc. If not, CUDA_VISIBLE_DEVICES overrules it.
  bool has_nproc = false;
  /// Takes a script of the user's for the one rank as soon as it starts, if it is all the command.
  bool stops_at_script = false;
};

struct Probed {
  /// As it was started.
  Program command;
  /// It has all ranks, unless the command has ended first.
  Family family;
  /// How the command ended, if it did.
  std::optional<int> status;
  std::string output;
  bool has_stopped_at_script = false;
  /// How many rank 0 saw.
  int gpus = 1;
  /// How many its launcher expects. The family is that of one.
  int machines = 1;
};

/// Whether the user has named several. A script that sees them may start a rank for each.
bool names_several_gpus(const Variables& variables);

/// Throws UsageError for what cannot be taken, and Error.
Probed probe(const Words& command, const ProbeOptions& options, const JobFolders& folders);

}  // namespace derail::sim::job
