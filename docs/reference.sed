# Prepares a header for Doxygen. A comment that stands by itself describes the file, and <x> in a comment is no HTML.
s|\n\n// |\n\n/// \\file\n/// |g
s|\n//( \|\n)|\n///\1|g
s|\n//( \|\n)|\n///\1|g
s|\n/// NOLINT[^\n]*||g
:tags
s|(///[^\n`]* )<([a-z_/.]+)>|\1`<\2>`|
t tags
