// From preprocessed CUDA C++ to host C++ that prelude.h completes. Both throw std::runtime_error on what they lack.
#pragma once

#include <string>
#include <vector>

namespace stand_in {

std::string translate(const std::string& source);

// C++ statements that do what `code` does, where the variable `ptx_N` is the operand `%N`.
std::string translate_ptx(const std::string& code);

}  // namespace stand_in
