// Memory for CppAD. This comes before its headers, in a library's one source file.
#pragma once

#include <cppad/configure.hpp>
#include <cstdlib>
#include <new>

// A vector that straddles two cache lines is slow. So large blocks start on a line, and the header that CppAD's
// allocator puts before its data fills one.
constexpr size_t LINE = 64;
#undef CPPAD_PADDING_BLOCK_T
#define CPPAD_PADDING_BLOCK_T char padding[LINE - 3 * sizeof(size_t)];

void *operator new(size_t size) {
    void *block = nullptr;
    if (size < 16 * LINE) block = std::malloc(size ? size : 1);
    else if (posix_memalign(&block, LINE, size)) block = nullptr;
    if (!block) throw std::bad_alloc();
    return block;
}
__attribute__((noinline)) void operator delete(void *block) noexcept { std::free(block); }
__attribute__((noinline)) void operator delete(void *block, size_t) noexcept { std::free(block); }
