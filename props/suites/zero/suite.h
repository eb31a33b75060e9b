#pragma once

#include "props/harness/suite.h"

namespace derail::props {

/// Call sequences on the engine, against the window contract. See docs/suite-zero.md.
const Suite& zero_suite();

/// Every sequence of up to `length` ops, followed by an update, on 2 ranks at each stage with gas
/// 1, with gas 2, and with unmanaged accumulation. `length` is at most 12.
Enumeration zero_enumeration(int length);

}  // namespace derail::props
