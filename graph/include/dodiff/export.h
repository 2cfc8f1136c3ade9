#pragma once

/// Marks what the shared library exports. Everything else is hidden.
#define DODIFF_API __attribute__((visibility("default")))

/// Declares the copies, moves and destructor of a class that nearly all code passes around. Defined inline, they would
/// be compiled again in each file that uses the class, and take much of its compile time.
/// A second argument, `noexcept`, says that copies do not throw.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define DODIFF_DECLARE_SPECIAL_MEMBERS(Class, ...) \
  Class(const Class&) __VA_ARGS__;                 \
  Class(Class&&) noexcept;                         \
  Class& operator=(const Class&) __VA_ARGS__;      \
  Class& operator=(Class&&) noexcept;              \
  ~Class()
// NOLINTEND(bugprone-macro-parentheses)
