#pragma once

#include <stdexcept>

namespace derail {

/// An operating error: bad input, failed storage, a lost peer. Its text names the thing, the cause
/// and, where there is one, the way out.
///
/// Code that recovers catches this type and nothing wider, so that programmer errors and whatever
/// stops a task pass through.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked for something that cannot be: a malformed file, a call out of order.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace derail
