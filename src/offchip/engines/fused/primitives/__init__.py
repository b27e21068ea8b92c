"""The kinds of work that have a kernel of their own. A file describes one."""
