"""What Python and its scientific libraries have dropped or changed, for a program's own modules alone."""
