// What the files of the stand-in's libcuda share.
#pragma once

#include <functional>

#include "device.h"

namespace stand_in {

struct Stream;
using Work = std::function<Result()>;

// Why no call can succeed: the thread has no context, or a kernel has faulted.
Result state();
void stick(Result result);

Result enqueue(Stream* stream, bool is_valid, Work work);
// Waits for every stream, or for those that the default stream waits for.
Result drain_all(bool non_blocking_too);
Result refuse_if_capturing();

}  // namespace stand_in
