#pragma once

// What a job's call on a file means beyond the kernel: its virtual time, the model of the disk, and
// the room that it takes.

#include "sim/job/disk_mirror.h"
#include "sim/job/linux/file_calls.h"
#include "sim/job/log.h"

namespace derail::sim::job {

int errno_of(Effect effect);

/// After a call that has changed a file. `disk` may be null.
void follow_change(const FileCall& call, const RunFiles& files, DiskMirror* disk, Duration now);

/// Throws Error if `result`, of a call that no fault struck, shows that derail's own disk is full.
void require_room(std::int64_t result);
/// The same for a job that has ended. It also writes where no call is watched, as in its TMPDIR.
void require_room(const RunFiles& files, const JobLog& log);

}  // namespace derail::sim::job
