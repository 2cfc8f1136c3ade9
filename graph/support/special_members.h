#pragma once

/// Defines what `DODIFF_DECLARE_SPECIAL_MEMBERS` declares, as the compiler would.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define DODIFF_DEFINE_SPECIAL_MEMBERS(Class, ...)              \
  Class::Class(const Class&) __VA_ARGS__ = default;            \
  Class::Class(Class&&) noexcept = default;                    \
  Class& Class::operator=(const Class&) __VA_ARGS__ = default; \
  Class& Class::operator=(Class&&) noexcept = default;         \
  Class::~Class() = default
// NOLINTEND(bugprone-macro-parentheses)
