"""The detailed tables. Each is a module whose `rows(bench)` gives one."""
